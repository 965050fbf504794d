//! Ordering keys whose open messages lie where the route no longer puts them, and their move.

use std::collections::{BTreeMap, BTreeSet, VecDeque, btree_map};
use std::time::Duration;

use smol_str::SmolStr;

use super::gaps::ordering_key;
use super::lanes::{LaneKey, Lanes};
use super::messages::{Entry, Messages, Place};
use super::topic::TopicLanes;
use crate::error::Stored;
use crate::machine::common::{Context, LaneId, TopicId, TopicRoute};
use crate::prepare::Prepared;

/// After its route has changed, a key has this long to run empty where it is.
const REROUTE_AFTER: Duration = Duration::from_secs(5);

/// A key and a group of one name may lie in different queues, so the hash is part of the name.
type PinKey = (TopicId, SmolStr, Option<usize>);

/// Each key's lane, and how many messages hold it there. A tree, since users' keys may be chosen to
/// collide.
#[derive(Default)]
pub(super) struct Pins(BTreeMap<PinKey, (LaneId, usize)>);

impl Pins {
    /// The lane that the key's open messages hold it to.
    #[inline]
    pub(super) fn lane(&self, topic: TopicId, prepared: &Prepared) -> Option<LaneId> {
        if self.0.is_empty() {
            return None;
        }
        self.0.get(&pin_key(topic, prepared)?).map(|(lane, _)| *lane)
    }

    pub(super) fn pin<T>(&mut self, topic: TopicId, entry: &mut Entry<T>) {
        if !std::mem::replace(&mut entry.is_pinned, true)
            && let Some(key) = pin_key(topic, &entry.pending.prepared)
        {
            self.0.entry(key).or_insert((entry.lane, 0)).1 += 1;
        }
    }

    #[inline]
    pub(super) fn unpin<T>(&mut self, topic: TopicId, entry: &mut Entry<T>) {
        if std::mem::take(&mut entry.is_pinned)
            && let Some(key) = pin_key(topic, &entry.pending.prepared)
            && let btree_map::Entry::Occupied(mut pin) = self.0.entry(key)
        {
            pin.get_mut().1 -= 1;
            if pin.get().1 == 0 {
                pin.remove();
            }
        }
    }

    /// Holds the lane's keys to it for now, and plans their move to where `route` puts them.
    pub(super) fn hold_lane<T>(
        &mut self,
        cx: &Context,
        (messages, lanes): (&mut Messages<T>, &mut Lanes),
        id: LaneId,
        route: &TopicRoute,
    ) {
        let lane = &mut lanes[id];
        let LaneKey::Ordered(queue) = &lane.key else { return };
        let time = if route.position(queue).is_some() { cx.now + REROUTE_AFTER } else { cx.now };
        lane.reroute_at = Some(lane.reroute_at.map_or(time, |planned| planned.min(time)));
        for key in lane.sent.iter().chain(&lane.waiting) {
            if let Some(entry) = messages.get_mut(*key) {
                self.pin(lane.topic, entry);
            }
        }
    }

    /// Moves the lane's keys to where the route puts them. A key stays while one of its messages
    /// may be stored where it is, since consumers would see its next messages first.
    pub(super) fn reroute<T>(
        &mut self,
        cx: &Context,
        (messages, lanes): (&mut Messages<T>, &mut Lanes),
        id: LaneId,
        topic_lanes: &mut TopicLanes,
    ) {
        let topic = lanes[id].topic;
        let (mut staying, mut held) = (Vec::new(), BTreeSet::new());
        while let Some(key) = messages.head(&mut lanes[id]) {
            messages[key].leave(&mut lanes[id], Place::Pausing);
            let entry = &mut messages[key];
            let name = ordering_key(&entry.pending.prepared).cloned();
            if entry.pending.stored() != Stored::No {
                held.insert(name.clone());
            }
            let lane = topic_lanes.ordered_lane(lanes, topic, &entry.pending.prepared);
            if held.contains(&name) || !lanes[lane].is_ordered() {
                staying.push(key);
                continue;
            }
            self.unpin(topic, entry);
            if lane == id {
                staying.push(key);
            } else {
                messages.join((cx, lanes), (lane, key), VecDeque::push_back);
            }
        }
        lanes[id].reroute_at = (!held.is_empty()).then_some(cx.now);
        messages.refill(lanes, id, staying);
    }
}

fn pin_key(topic: TopicId, prepared: &Prepared) -> Option<PinKey> {
    Some((topic, ordering_key(prepared)?.clone(), prepared.queue_index(1 << 30)))
}
