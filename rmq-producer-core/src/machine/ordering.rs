//! Ordering keys: which queue each is tied to, and which are paused.
//!
//! A broker may store two pipelined requests in either order, so an ordered lane has one request
//! in flight. It gets its rate from merging instead.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use rmq_proto::QueueHash;
use smol_str::SmolStr;

use super::intake::{Pending, Place};
use super::lane::LaneKey;
use super::{Core, LaneId, MessageKey, TopicId};
use crate::message::Placement;
use crate::{Error, SendStyle};

/// After its route has changed, a key has this long to run empty by itself.
const MOVE_AFTER: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Ordering {
    /// The keys that have open messages. Trees, since users' keys may be chosen to collide.
    pins: BTreeMap<(TopicId, SmolStr), Pin>,
    /// For each paused key and its topic, the sequence of the first message that failed.
    paused: BTreeMap<SmolStr, BTreeMap<TopicId, u64>>,
    /// Lanes that may hold messages of a key that has just been paused.
    unswept: Vec<LaneId>,
}

struct Pin {
    hash: Option<QueueHash>,
    lane: LaneId,
    open_messages: usize,
    /// The sequences of messages that were behind a failed one when the key was resumed. Some may
    /// still be in flight, and must not be retried.
    behind_gap: Range<u64>,
}

impl Ordering {
    pub(super) fn paused_count(&self) -> usize {
        self.paused.len()
    }

    pub(super) fn paused_topics(&self) -> impl Iterator<Item = TopicId> {
        self.paused.values().flat_map(|topics| topics.keys().copied())
    }

    #[inline]
    fn paused_since(&self, topic: TopicId, key: &str) -> Option<u64> {
        self.paused.get(key)?.get(&topic).copied()
    }
}

impl<T> Core<T> {
    /// Lets messages with this ordering key be sent again, on every topic. Returns whether it was
    /// paused. Messages that were waiting behind the failed one have failed, and stay so.
    pub fn resume(&mut self, key: &str) -> bool {
        self.fail_paused_messages();
        let Some((key, topics)) = self.ordering.paused.remove_entry(key) else { return false };
        for (topic, since) in topics {
            if let Some(pin) = self.ordering.pins.get_mut(&(topic, key.clone())) {
                let start =
                    if pin.behind_gap.is_empty() { since } else { since.min(pin.behind_gap.start) };
                pin.behind_gap = start..self.accepted + 1;
            }
        }
        true
    }

    /// The ordering keys that wait to be [resumed](Self::resume), sorted.
    pub fn paused_keys(&self) -> Vec<String> {
        self.ordering.paused.keys().map(SmolStr::to_string).collect()
    }

    /// A key that always has messages open would never follow its route, and never leave a broker
    /// that is being drained. So its callers wait once, until its lane is empty.
    pub(super) fn release_stale_pins(&mut self) {
        for ((topic, _), pin) in &self.ordering.pins {
            let topic = &self.topics[*topic];
            let Some(route) = topic
                .route
                .as_ref()
                .filter(|_| self.clock.now - topic.queues_changed_at >= MOVE_AFTER)
            else {
                continue;
            };
            let queue = pin
                .hash
                .and_then(|hash| hash.index(route.queues.len()))
                .map(|index| &route.queues[index]);
            if !matches!(&self.lanes[pin.lane].key, LaneKey::Ordered(pinned) if Some(pinned) == queue)
            {
                self.admission.drain(pin.lane);
            }
        }
    }

    #[inline]
    pub(super) fn check_not_paused(
        &self,
        topic: TopicId,
        key: &str,
        style: SendStyle,
    ) -> Result<(), Error> {
        if self.ordering.paused_since(topic, key).is_some() {
            Err(Error::KeyPaused { key: key.to_owned() })
        } else if style == SendStyle::Enqueue
            && self.ordering.paused.len() >= self.settings.max_held_messages
        {
            Err(Error::TooManyPausedKeys)
        } else {
            Ok(())
        }
    }

    /// The lane where the key's open messages are, or else the one that the route gives it.
    pub(super) fn ordered_lane(
        &mut self,
        topic: TopicId,
        key: &SmolStr,
        hash: Option<QueueHash>,
    ) -> LaneId {
        if let Some(pin) = self.ordering.pins.get(&(topic, key.clone())) {
            return pin.lane;
        }
        let queues = self.topics[topic].route.as_ref().map_or(&[][..], |route| &route.queues);
        let lane_key = hash
            .and_then(|hash| hash.index(queues.len()))
            .map_or(LaneKey::Unrouted, |index| LaneKey::Ordered(queues[index].clone()));
        self.lane(topic, lane_key)
    }

    #[inline]
    pub(super) fn pin_ordering_key(&mut self, key: MessageKey) {
        let pending = &self.messages[key];
        if let Some(pin) = self.pin_of(pending) {
            self.ordering
                .pins
                .entry(pin)
                .or_insert(Pin {
                    lane: pending.lane,
                    hash: pending.prepared.queue_hash,
                    open_messages: 0,
                    behind_gap: 0..0,
                })
                .open_messages += 1;
        }
    }

    #[inline]
    pub(super) fn unpin_ordering_key(&mut self, pending: &Pending<T>) {
        use std::collections::btree_map::Entry;
        if let Some(Entry::Occupied(mut pin)) =
            self.pin_of(pending).map(|pin| self.ordering.pins.entry(pin))
        {
            pin.get_mut().open_messages -= 1;
            if pin.get().open_messages == 0 {
                pin.remove();
            }
        }
    }

    /// Gives the messages that waited for the topic's route their queues.
    pub(super) fn route_ordered_messages(&mut self, topic: TopicId) {
        let Some(&unrouted) = self.topics[topic].lanes.get(&LaneKey::Unrouted) else { return };
        self.fail_paused_messages();
        while let Some(key) = self.lane_head(unrouted) {
            self.leave_lane(unrouted, Place::Moving);
            if let Placement::OrderingKey(ordering_key) =
                self.messages[key].prepared.placement().clone()
            {
                let lane =
                    self.ordered_lane(topic, &ordering_key, self.messages[key].prepared.queue_hash);
                self.join_lane(lane, key);
                self.pin_ordering_key(key);
            }
        }
    }

    /// A caller of `send` sees its failure before it sends more. One of `enqueue` may not, so the
    /// key stops rather than leave a gap that nobody notices.
    pub(super) fn pause_ordering_key(&mut self, failed: &Pending<T>) {
        let Placement::OrderingKey(key) = failed.prepared.placement() else { return };
        if failed.prepared.style != SendStyle::Enqueue {
            return;
        }
        let topics = self.ordering.paused.entry(key.clone()).or_default();
        let since = topics.entry(self.lanes[failed.lane].topic).or_insert(u64::MAX);
        if failed.sequence < *since {
            *since = failed.sequence;
            if !self.ordering.unswept.contains(&failed.lane) {
                self.ordering.unswept.push(failed.lane);
            }
            self.may_dispatch = true;
        }
    }

    /// Why the message may not be sent, if it comes after a failed one of its key.
    pub(super) fn paused_cause(&self, key: MessageKey) -> Option<Error> {
        let pending = self.messages.get(key)?;
        let Placement::OrderingKey(key) = pending.prepared.placement() else { return None };
        let topic = self.lanes[pending.lane].topic;
        let is_paused =
            self.ordering.paused_since(topic, key).is_some_and(|since| since < pending.sequence);
        let pin = self.ordering.pins.get(&(topic, key.clone()));
        let was_paused = pin.is_some_and(|pin| pin.behind_gap.contains(&pending.sequence));
        (is_paused || was_paused).then(|| Error::KeyPaused { key: key.to_string() })
    }

    /// One sweep serves all the keys of a lane that were paused together.
    #[inline]
    pub(super) fn fail_paused_messages(&mut self) {
        while let Some(lane) = self.ordering.unswept.pop() {
            for key in self.lanes[lane].waiting.clone() {
                if let Some(cause) = self.paused_cause(key) {
                    self.fail(key, cause);
                }
            }
        }
    }

    #[inline]
    fn pin_of(&self, pending: &Pending<T>) -> Option<(TopicId, SmolStr)> {
        let Placement::OrderingKey(key) = pending.prepared.placement() else { return None };
        let lane = &self.lanes[pending.lane];
        lane.is_ordered().then(|| (lane.topic, key.clone()))
    }
}
