//! What name servers list for a topic, and how the words of several are put together.

use std::collections::{BTreeMap, BTreeSet};

use rmq_proto::Address;
use rmq_proto::route::{FixedQueue, Route, RouteQueue};
use smol_str::SmolStr;

use crate::machine::common::{BrokerId, RouteKind, TopicRoute};
use crate::receipt::Queue;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Listing {
    masters: BTreeMap<SmolStr, Master>,
    /// Brokers that have only replicas.
    masterless: BTreeSet<SmolStr>,
    /// A static topic's queue whose broker nobody names has an empty name.
    queues: Vec<Queue>,
    kind: RouteKind,
}

#[derive(Debug, Clone, PartialEq)]
struct Master {
    cluster: String,
    address: Address,
}

impl From<Route> for Listing {
    fn from(route: Route) -> Self {
        let listed = |queue: &RouteQueue| Queue::new(&route.masters[queue.master].name, queue.id);
        let fixed = |it: &FixedQueue| Queue::new(it.broker.as_deref().unwrap_or_default(), it.id);
        let (queues, kind) = match (&route.fixed_queues[..], route.is_static) {
            ([], _) => (route.queues.iter().map(listed).collect(), RouteKind::Plain),
            (queues, false) => (queues.iter().map(fixed).collect(), RouteKind::Ordered),
            (queues, true) => (queues.iter().map(fixed).collect(), RouteKind::Static),
        };
        let masters = route.masters.into_iter().map(|master| {
            (master.name.into(), Master { cluster: master.cluster, address: master.address })
        });
        let masterless = route.masterless.into_iter().map(Into::into).collect();
        Self { masters: masters.collect(), masterless, queues, kind }
    }
}

impl Listing {
    /// Whether it leaves out a master that `old` has queues on.
    pub(super) fn lacks_master_of(&self, old: &Self) -> bool {
        let is_dropped = |name| old.masters.contains_key(name) && !self.masters.contains_key(name);
        old.queues.iter().any(|queue| is_dropped(&queue.broker))
    }

    /// Takes over the masters that only `other` lists, with their queues.
    pub(super) fn adopt(&mut self, other: &Self) {
        let is_new = |name: &SmolStr| !self.masters.contains_key(name);
        match (self.kind, other.kind) {
            (RouteKind::Plain, RouteKind::Plain) => {
                let queues = other.queues.iter().filter(|queue| is_new(&queue.broker));
                self.queues.extend(queues.cloned());
                self.queues.sort_by(|a, b| a.broker.cmp(&b.broker));
            }
            (RouteKind::Static, _) => self.name_queues_like(other),
            _ => {}
        }
        for (name, master) in &other.masters {
            self.masters.entry(name.clone()).or_insert_with(|| master.clone());
        }
    }

    /// Fills in the brokers of a static topic's queues that only `other` knows.
    pub(super) fn name_queues_like(&mut self, other: &Self) {
        for (queue, known) in self.queues.iter_mut().zip(&other.queues) {
            if queue.broker.is_empty() && queue.id == known.id {
                queue.broker = known.broker.clone();
            }
        }
    }

    /// The same brokers, wherever `other` says that they are now.
    pub(super) fn with_addresses_of(&self, other: &Self) -> Self {
        let mut listing = self.clone();
        for (name, master) in &mut listing.masters {
            master.clone_from(other.masters.get(name).unwrap_or(&master.clone()));
        }
        listing
    }

    /// The brokers that have queues of the topic, or would have with a master.
    pub(super) fn owners(&self) -> impl Iterator<Item = &SmolStr> {
        self.queues.iter().map(|queue| &queue.broker).chain(&self.masterless)
    }

    pub(super) fn clusters(&self) -> BTreeSet<&str> {
        self.masters.values().map(|master| &*master.cluster).collect()
    }

    /// `learn` gives each master its id.
    pub(super) fn resolve(
        &self,
        is_confirmed: bool,
        mut learn: impl FnMut(&SmolStr, &Address) -> BrokerId,
    ) -> TopicRoute {
        let ids: BTreeMap<_, _> = self
            .masters
            .iter()
            .map(|(name, master)| (name, learn(name, &master.address)))
            .collect();
        let hosts = self.queues.iter().map(|queue| ids.get(&queue.broker).copied()).collect();
        let masters = ids.into_values().collect();
        TopicRoute::new(self.queues[..].into(), hosts, masters, self.kind, is_confirmed)
    }
}
