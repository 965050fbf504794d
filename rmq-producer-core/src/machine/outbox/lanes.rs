//! Lanes, where messages wait for a request to leave in, and the order in which they are served.
//!
//! A lane that cannot send is not looked at again until what it waits for has happened.

use std::collections::VecDeque;
use std::time::Instant;

use slotmap::{SecondaryMap, SlotMap};

use crate::machine::common::{BrokerId, LaneId, MessageKey, TopicId};
use crate::prepare::Class;
use crate::receipt::Queue;

/// What the messages of a lane have in common. Those that would hold each other up wait apart.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum LaneKey {
    /// The queue is chosen when the request leaves. Retries name the broker that failed them.
    Any {
        kind: LaneKind,
        avoid: Option<BrokerId>,
    },
    Chosen {
        kind: LaneKind,
        queue: Queue,
    },
    /// All ordering keys of one queue. A broker may store two pipelined requests in either order,
    /// so it has one in flight, and gets its rate from merging.
    Ordered(Queue),
    /// Ordering keys whose queue cannot be told until the route comes.
    Unrouted,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct LaneKind {
    pub(super) class: Class,
    /// Whether its messages are compressed while they wait.
    pub(super) is_compressing: bool,
}

pub(crate) struct Lane {
    pub(super) topic: TopicId,
    pub(super) key: LaneKey,
    /// May hold messages that have settled since, by expiry or by a late response.
    pub(super) waiting: VecDeque<MessageKey>,
    /// The number and the size of those that have not.
    pub(super) count: usize,
    pub(super) bytes: usize,
    /// An ordered lane's messages in flight.
    pub(super) sent: Vec<MessageKey>,
    /// Whether an ordered lane's first messages are between two attempts.
    pub(super) is_pausing: bool,
    /// When an ordered lane's keys follow a route that has changed.
    pub(super) reroute_at: Option<Instant>,
    /// The sequence of the last message that may not linger.
    pub(super) hurry_through: u64,
    in_flight: Vec<(BrokerId, InFlight)>,
    is_ready: bool,
    parked_at: Vec<BrokerId>,
}

/// A lane's unanswered requests at one broker.
#[derive(Clone, Copy, Default)]
pub(crate) struct InFlight {
    pub(crate) requests: u32,
    pub(crate) weight: usize,
}

impl Lane {
    pub(crate) fn topic(&self) -> TopicId {
        self.topic
    }

    pub(crate) fn key(&self) -> &LaneKey {
        &self.key
    }

    /// The queue of a lane that has no choice.
    pub(crate) fn queue(&self) -> Option<&Queue> {
        match &self.key {
            LaneKey::Chosen { queue, .. } | LaneKey::Ordered(queue) => Some(queue),
            LaneKey::Any { .. } | LaneKey::Unrouted => None,
        }
    }

    /// How many messages wait, and their size.
    pub(crate) fn backlog(&self) -> (usize, usize) {
        (self.count, self.bytes)
    }

    #[inline]
    pub(crate) fn in_flight_at(&self, broker: BrokerId) -> InFlight {
        self.in_flight.iter().find(|(id, _)| *id == broker).map_or_default(|it| it.1)
    }

    pub(super) fn is_ordered(&self) -> bool {
        matches!(self.key, LaneKey::Ordered(_))
    }

    pub(super) fn has_in_flight(&self) -> bool {
        !self.in_flight.is_empty()
    }

    #[inline]
    pub(super) fn request_left(&mut self, broker: BrokerId, weight: usize) {
        match self.in_flight.iter_mut().find(|(id, _)| *id == broker) {
            Some((_, it)) => (it.requests, it.weight) = (it.requests + 1, it.weight + weight),
            None => self.in_flight.push((broker, InFlight { requests: 1, weight })),
        }
    }

    #[inline]
    pub(super) fn request_ended(&mut self, broker: BrokerId, weight: usize) {
        if let Some((_, it)) = self.in_flight.iter_mut().find(|(id, _)| *id == broker) {
            (it.requests, it.weight) = (it.requests - 1, it.weight - weight);
        }
        self.in_flight.retain(|(_, it)| it.requests > 0);
        self.sent.clear();
    }
}

#[derive(Default)]
pub(super) struct Lanes {
    lanes: SlotMap<LaneId, Lane>,
    /// The lanes that may be able to send, in the order that they are served.
    ready: VecDeque<LaneId>,
    /// The lanes that wait for each broker. Some may have emptied since.
    parked: SecondaryMap<BrokerId, VecDeque<LaneId>>,
}

impl std::ops::Index<LaneId> for Lanes {
    type Output = Lane;

    #[inline]
    fn index(&self, id: LaneId) -> &Lane {
        &self.lanes[id]
    }
}

impl std::ops::IndexMut<LaneId> for Lanes {
    #[inline]
    fn index_mut(&mut self, id: LaneId) -> &mut Lane {
        &mut self.lanes[id]
    }
}

impl Lanes {
    pub(super) fn add(&mut self, topic: TopicId, key: LaneKey) -> LaneId {
        self.lanes.insert(Lane {
            topic,
            key,
            waiting: VecDeque::new(),
            count: 0,
            bytes: 0,
            sent: Vec::new(),
            is_pausing: false,
            reroute_at: None,
            hurry_through: 0,
            in_flight: Vec::new(),
            is_ready: false,
            parked_at: Vec::new(),
        })
    }

    pub(super) fn remove(&mut self, id: LaneId) {
        self.lanes.remove(id);
    }

    pub(super) fn get_mut(&mut self, id: LaneId) -> Option<&mut Lane> {
        self.lanes.get_mut(id)
    }

    /// Has the lane looked at again.
    #[inline]
    pub(super) fn wake(&mut self, id: LaneId) {
        let Some(lane) = self.lanes.get_mut(id).filter(|lane| !lane.waiting.is_empty()) else {
            return;
        };
        if !std::mem::replace(&mut lane.is_ready, true) {
            self.ready.push_back(id);
        }
    }

    #[inline]
    pub(super) fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    #[inline]
    pub(super) fn pop_ready(&mut self) -> Option<LaneId> {
        loop {
            let id = self.ready.pop_front()?;
            if let Some(lane) = self.lanes.get_mut(id) {
                lane.is_ready = false;
                return Some(id);
            }
        }
    }

    pub(super) fn park(&mut self, id: LaneId, broker: BrokerId) {
        let lane = &mut self.lanes[id];
        if let Some(parked) =
            self.parked.entry(broker).filter(|_| !lane.parked_at.contains(&broker))
        {
            lane.parked_at.push(broker);
            parked.or_default().push_back(id);
        }
    }

    /// The lane that has waited longest for `broker`.
    pub(super) fn unpark(&mut self, broker: BrokerId) -> Option<LaneId> {
        loop {
            let id = self.parked.get_mut(broker)?.pop_front()?;
            if let Some(lane) = self.lanes.get_mut(id) {
                lane.parked_at.retain(|other| *other != broker);
                return Some(id);
            }
        }
    }

    #[inline]
    pub(super) fn parked_count(&self, broker: BrokerId) -> usize {
        self.parked.get(broker).map_or(0, VecDeque::len)
    }

    /// The lanes that have messages waiting for `broker`.
    pub(super) fn parked(&self, broker: BrokerId) -> impl Iterator<Item = &Lane> {
        let ids = self.parked.get(broker).into_iter().flatten();
        ids.filter_map(|id| self.lanes.get(*id)).filter(|lane| lane.count > 0)
    }
}
