//! Which brokers a lane's messages can reach, as the routes and the brokers stand.

use crate::machine::brokers::Brokers;
use crate::machine::common::BrokerId;
use crate::machine::outbox::{Lane, LaneKey};
use crate::machine::routes::Routes;
use crate::stats::Health;

#[derive(Clone, Copy)]
pub(crate) struct Reach<'a> {
    pub(crate) lane: &'a Lane,
    pub(crate) routes: &'a Routes,
    pub(crate) brokers: &'a Brokers,
}

impl<'a> Reach<'a> {
    /// The broker of a lane that has no choice.
    #[inline]
    pub(crate) fn fixed_broker(self) -> Option<BrokerId> {
        let (queue, route) = (self.lane.queue()?, self.routes[self.lane.topic()].route()?);
        match (route.position(queue), self.lane.key()) {
            (Some(position), _) => route.hosts[position],
            // A key that cannot follow the route yet keeps its queue.
            (None, LaneKey::Ordered(_)) => self.brokers.id(&queue.broker),
            (None, _) => None,
        }
    }

    pub(crate) fn brokers(self) -> impl Iterator<Item = BrokerId> + 'a {
        let has_choice = matches!(self.lane.key(), LaneKey::Any { .. });
        let route = self.routes[self.lane.topic()].route().filter(|_| has_choice);
        route.into_iter().flat_map(|route| &*route.writable).copied().chain(self.fixed_broker())
    }

    /// Those of [`brokers`](Self::brokers) that are not known to be down.
    pub(crate) fn working_brokers(self) -> impl Iterator<Item = BrokerId> + 'a {
        self.brokers().filter(|id| self.brokers[*id].health() < Health::Unresponsive)
    }
}
