//! What the outbox keeps for each topic.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::lanes::{LaneKey, Lanes};
use crate::machine::common::{LaneId, TopicId, TopicRoute};
use crate::machine::policy::Spread;
use crate::prepare::Prepared;

#[derive(Default)]
pub(super) struct TopicLanes {
    by_key: FxHashMap<LaneKey, LaneId>,
    /// The lane that was last asked for, which the next message mostly wants too.
    last: Option<LaneId>,
    /// The ordered lane of each position in the publish list.
    by_position: Vec<Option<LaneId>>,
    route: Option<Arc<TopicRoute>>,
    pub(super) spread: Spread,
    /// Open messages and requests in flight.
    pub(super) uses: usize,
    /// Whether a broker has stored a single message with no key.
    pub(super) takes_keyless: bool,
    /// Set when a broker has refused a larger merged request.
    pub(super) merge_limit: Option<usize>,
    /// The sequence of the last message that came before the name servers last answered.
    pub(super) looked_up_through: u64,
}

impl TopicLanes {
    /// The lane with this key, made if need be.
    #[inline(always)]
    pub(super) fn lane(&mut self, lanes: &mut Lanes, topic: TopicId, key: LaneKey) -> LaneId {
        if let Some(last) = self.last.filter(|last| lanes[*last].key == key) {
            return last;
        }
        let id = self.by_key.entry(key).or_insert_with_key(|key| lanes.add(topic, key.clone()));
        *self.last.insert(*id)
    }

    /// The lane that the route gives an ordering key.
    #[inline]
    pub(super) fn ordered_lane(
        &mut self,
        lanes: &mut Lanes,
        topic: TopicId,
        prepared: &Prepared,
    ) -> LaneId {
        let route = self.route.as_ref().filter(|route| route.is_confirmed);
        let Some((route, at)) =
            route.and_then(|it| Some((it, prepared.queue_index(it.queues.len())?)))
        else {
            return self.lane(lanes, topic, LaneKey::Unrouted);
        };
        if let Some(lane) = self.by_position[at] {
            return lane;
        }
        let lane = self.lane(lanes, topic, LaneKey::Ordered(route.queues[at].clone()));
        *self.by_position[at].insert(lane)
    }

    /// Returns whether messages are placed differently from now on.
    pub(super) fn set_route(&mut self, route: Arc<TopicRoute>, start: usize) -> bool {
        let has_changed = self.route.as_ref().is_none_or(|old| !old.places_like(&route));
        if has_changed {
            self.spread = Spread::new(&route, start);
            self.by_position = vec![None; route.queues.len()];
        }
        self.route = Some(route);
        has_changed
    }

    /// In the order that they were made, so that every run is the same.
    pub(super) fn lanes(&self) -> Vec<LaneId> {
        let mut lanes: Vec<_> = self.by_key.values().copied().collect();
        lanes.sort_unstable();
        lanes
    }
}
