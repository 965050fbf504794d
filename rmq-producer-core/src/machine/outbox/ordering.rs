//! What is known of ordering keys beyond what the route says: few keys have anything here.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use smol_str::SmolStr;

use crate::machine::common::{LaneId, TopicId};
use crate::message::Placement;
use crate::prepare::Prepared;

/// A key and a group of one name may lie in different queues, so the hash is part of the name.
type PinKey = (TopicId, SmolStr, Option<usize>);

/// Trees, since users' keys may be chosen to collide.
#[derive(Default)]
pub(super) struct Ordering {
    /// The keys whose open messages lie where the route no longer puts them, with their number.
    pins: BTreeMap<PinKey, (LaneId, usize)>,
    /// For each paused key and its topic, the sequence of the first message that failed.
    paused: BTreeMap<SmolStr, BTreeMap<TopicId, u64>>,
    /// Lanes that may hold messages of a key that has just been paused.
    unswept: Vec<LaneId>,
}

pub(super) fn ordering_key(prepared: &Prepared) -> Option<&SmolStr> {
    match prepared.placement() {
        Placement::OrderingKey(key) => Some(key),
        _ => None,
    }
}

fn pin_key(topic: TopicId, prepared: &Prepared) -> Option<PinKey> {
    Some((topic, ordering_key(prepared)?.clone(), prepared.queue_index(1 << 30)))
}

impl Ordering {
    /// The lane that the key's open messages hold it to.
    #[inline]
    pub(super) fn pinned_lane(&self, topic: TopicId, prepared: &Prepared) -> Option<LaneId> {
        if self.pins.is_empty() {
            return None;
        }
        self.pins.get(&pin_key(topic, prepared)?).map(|(lane, _)| *lane)
    }

    pub(super) fn pin(&mut self, topic: TopicId, prepared: &Prepared, lane: LaneId) {
        if let Some(key) = pin_key(topic, prepared) {
            self.pins.entry(key).or_insert((lane, 0)).1 += 1;
        }
    }

    pub(super) fn unpin(&mut self, topic: TopicId, prepared: &Prepared) {
        if let Some(Entry::Occupied(mut pin)) =
            pin_key(topic, prepared).map(|it| self.pins.entry(it))
        {
            pin.get_mut().1 -= 1;
            if pin.get().1 == 0 {
                pin.remove();
            }
        }
    }

    /// The message with `sequence` has failed in `lane`. Returns whether its key was not paused.
    pub(super) fn pause(
        &mut self,
        topic: TopicId,
        key: &SmolStr,
        sequence: u64,
        lane: LaneId,
    ) -> bool {
        let since = self.paused.entry(key.clone()).or_default().entry(topic).or_insert(u64::MAX);
        let is_new = *since == u64::MAX;
        if sequence < *since {
            *since = sequence;
            self.unswept.extend(Some(lane).filter(|lane| !self.unswept.contains(lane)));
        }
        is_new
    }

    pub(super) fn resume(&mut self, key: &str) {
        self.paused.remove(key);
    }

    /// Whether the message with `sequence` comes after a failed one of its key.
    #[inline]
    pub(super) fn is_behind_gap(&self, topic: TopicId, prepared: &Prepared, sequence: u64) -> bool {
        let since = || self.paused.get(ordering_key(prepared)?)?.get(&topic);
        !self.paused.is_empty() && since().is_some_and(|since| *since < sequence)
    }

    pub(super) fn pop_unswept(&mut self) -> Option<LaneId> {
        self.unswept.pop()
    }

    pub(super) fn paused_topics(&self) -> impl Iterator<Item = TopicId> {
        self.paused.values().flat_map(|topics| topics.keys().copied())
    }
}
