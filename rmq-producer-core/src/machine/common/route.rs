//! A topic's route, in the form that messages are placed by. It never changes once made.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use super::keys::BrokerId;
use crate::one_or_many::OneOrMany;
use crate::receipt::Queue;

/// Where a topic's list of queues comes from.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum RouteKind {
    /// From the masters that are there now.
    Plain,
    /// From `orderTopicConf`, whichever masters are there.
    Ordered,
    /// From a static topic's mapping. A queue keeps its id when it changes broker.
    Static,
}

#[derive(Debug)]
pub(crate) struct TopicRoute {
    /// The publish list.
    pub(crate) queues: Arc<[Queue]>,
    /// The broker of each of `queues`. Only a fixed list has queues whose broker is away.
    pub(crate) hosts: Vec<Option<BrokerId>>,
    /// `hosts` without gaps and repeats.
    pub(crate) writable: OneOrMany<BrokerId>,
    /// Every master, read-only ones too.
    pub(crate) masters: Vec<BrokerId>,
    pub(crate) kind: RouteKind,
    /// Whether every name server has had its say, so that ordering keys may be placed by it.
    pub(crate) is_confirmed: bool,
    positions: FxHashMap<Queue, usize>,
}

impl TopicRoute {
    pub(crate) fn new(
        queues: Arc<[Queue]>,
        hosts: Vec<Option<BrokerId>>,
        masters: Vec<BrokerId>,
        kind: RouteKind,
        is_confirmed: bool,
    ) -> Self {
        let writable = hosts.iter().flatten().copied().collect::<BTreeSet<_>>();
        let positions = queues.iter().enumerate().map(|(at, queue)| (identity(queue, kind), at));
        Self {
            positions: positions.collect(),
            writable: writable.into_iter().collect(),
            queues,
            hosts,
            masters,
            kind,
            is_confirmed,
        }
    }

    /// Where `queue` stands in the publish list.
    #[inline]
    pub(crate) fn position(&self, queue: &Queue) -> Option<usize> {
        self.positions.get(&identity(queue, self.kind)).copied()
    }

    /// Whether both send every message to the same place.
    pub(crate) fn places_like(&self, other: &Self) -> bool {
        self.queues == other.queues && self.hosts == other.hosts
    }

    /// A plain route with `per_broker` queues on each of `brokers`, which are named by position.
    #[cfg(test)]
    pub(crate) fn for_test(brokers: &[BrokerId], per_broker: u32) -> Arc<Self> {
        let all = brokers.iter().enumerate().flat_map(|(name, broker)| {
            (0..per_broker).map(move |id| (Queue::new(name.to_string(), id), Some(*broker)))
        });
        let (queues, hosts): (Vec<_>, _) = all.unzip();
        Arc::new(Self::new(queues.into(), hosts, brokers.to_vec(), RouteKind::Plain, true))
    }
}

fn identity(queue: &Queue, kind: RouteKind) -> Queue {
    match kind {
        RouteKind::Static => Queue { broker: SmolStr::default(), id: queue.id },
        RouteKind::Plain | RouteKind::Ordered => queue.clone(),
    }
}
