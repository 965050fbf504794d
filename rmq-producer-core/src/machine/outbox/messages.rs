//! The open messages, and their places in the lanes.

use std::collections::VecDeque;
use std::time::Instant;

use slotmap::SlotMap;

use super::deadlines::Deadlines;
use super::flushes::Flushes;
use super::lanes::{Lane, Lanes};
use crate::machine::common::{Call, ConnectionId, Context, LaneId, MessageKey, Pending, Sender};

pub(super) struct Entry<T> {
    pub(super) pending: Box<Pending<T>>,
    /// Counts acceptances.
    pub(super) sequence: u64,
    /// Its size as entries of a batch.
    pub(super) size: usize,
    /// The lane that it waits in, or last left from.
    pub(super) lane: LaneId,
    pub(super) place: Place,
    /// Whether it holds its ordering key to its lane.
    pub(super) is_pinned: bool,
    /// Whether an earlier message of its key failed while it was in flight.
    pub(super) is_behind_gap: bool,
}

impl<T> Entry<T> {
    /// Takes the lane's [first](Messages::head) message out of it.
    #[inline(always)]
    pub(super) fn leave(&mut self, lane: &mut Lane, place: Place) {
        lane.waiting.pop_front();
        (lane.count, lane.bytes, self.place) = (lane.count - 1, lane.bytes - self.size, place);
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Place {
    Waiting,
    /// Out of its lane, between two attempts.
    Pausing,
    Sent {
        connection: ConnectionId,
        queue_id: u32,
    },
}

/// Keeps each lane's count, the deadlines and the flushes true as messages come, move and go.
pub(super) struct Messages<T> {
    entries: SlotMap<MessageKey, Entry<T>>,
    deadlines: Deadlines,
    flushes: Flushes,
    last_sequence: u64,
}

impl<T> Default for Messages<T> {
    fn default() -> Self {
        let (entries, deadlines, flushes, last_sequence) = Default::default();
        Self { entries, deadlines, flushes, last_sequence }
    }
}

impl<T> std::ops::Index<MessageKey> for Messages<T> {
    type Output = Entry<T>;

    #[inline]
    fn index(&self, key: MessageKey) -> &Entry<T> {
        &self.entries[key]
    }
}

impl<T> std::ops::IndexMut<MessageKey> for Messages<T> {
    #[inline]
    fn index_mut(&mut self, key: MessageKey) -> &mut Entry<T> {
        &mut self.entries[key]
    }
}

impl<T> Messages<T> {
    #[inline]
    pub(super) fn get(&self, key: MessageKey) -> Option<&Entry<T>> {
        self.entries.get(key)
    }

    pub(super) fn get_mut(&mut self, key: MessageKey) -> Option<&mut Entry<T>> {
        self.entries.get_mut(key)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn last_sequence(&self) -> u64 {
        self.last_sequence
    }

    /// Oldest first.
    pub(super) fn keys(&self) -> Vec<MessageKey> {
        let mut keys: Vec<_> = self.entries.keys().collect();
        keys.sort_unstable_by_key(|key| self.entries[*key].sequence);
        keys
    }

    /// Opens a message, which has yet to [`join`](Self::join) `lane`.
    #[inline(always)]
    pub(super) fn insert(&mut self, pending: Box<Pending<T>>, lane: LaneId) -> MessageKey {
        self.last_sequence += 1;
        if matches!(pending.sender, Sender::User { .. }) {
            self.flushes.message_opened();
        }
        let (sequence, deadline) = (self.last_sequence, pending.deadline);
        let (size, place) = (pending.prepared.wire_size(), Place::Pausing);
        let entry =
            Entry { pending, sequence, size, lane, place, is_pinned: false, is_behind_gap: false };
        let key = self.entries.insert(entry);
        self.deadlines.insert(deadline, sequence, key);
        key
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, lanes: &mut Lanes, key: MessageKey) -> Option<Entry<T>> {
        let entry = self.entries.remove(key)?;
        if entry.place == Place::Waiting {
            let lane = &mut lanes[entry.lane];
            (lane.count, lane.bytes) = (lane.count - 1, lane.bytes - entry.size);
            lanes.wake(entry.lane);
        }
        if matches!(entry.pending.sender, Sender::User { .. }) {
            self.flushes.message_ended(entry.sequence);
        }
        Some(entry)
    }

    /// Counts a message as waiting in `id`, where `put` gives it its place.
    #[inline]
    pub(super) fn join(
        &mut self,
        (cx, lanes): (&Context, &mut Lanes),
        (id, key): (LaneId, MessageKey),
        put: impl FnOnce(&mut VecDeque<MessageKey>, MessageKey),
    ) {
        let (lane, entry) = (&mut lanes[id], &mut self.entries[key]);
        (entry.lane, entry.place) = (id, Place::Waiting);
        put(&mut lane.waiting, key);
        // A lane that is held up stays so when it grows, unless it now fills a request.
        let full = cx.settings.max_merge_bytes;
        let mut is_news = lane.count == 0 || (lane.bytes < full && lane.bytes + entry.size >= full);
        (lane.count, lane.bytes) = (lane.count + 1, lane.bytes + entry.size);

        let (linger, pending) = (cx.settings.linger, &entry.pending);
        if !linger.is_zero() && pending.deadline < pending.accepted_at + linger * 3 / 2 {
            (lane.hurry_through, is_news) = (lane.hurry_through.max(entry.sequence), true);
        }
        if is_news {
            lanes.wake(id);
        }
    }

    /// The first message of the lane that is still open.
    #[inline]
    pub(super) fn head(&self, lane: &mut Lane) -> Option<MessageKey> {
        let waiting = &mut lane.waiting;
        loop {
            let key = *waiting.front()?;
            if self.entries.contains_key(key) {
                return Some(key);
            }
            waiting.pop_front();
        }
    }

    /// Puts back into an emptied lane messages that it held, which is no news to it.
    pub(super) fn refill(&mut self, lanes: &mut Lanes, id: LaneId, keys: Vec<MessageKey>) {
        let lane = &mut lanes[id];
        for key in &keys {
            self.entries[*key].place = Place::Waiting;
            lane.bytes += self.entries[*key].size;
        }
        (lane.count, lane.waiting) = (keys.len(), keys.into());
    }

    /// A waiting message has been compressed.
    pub(super) fn resize(&mut self, lanes: &mut Lanes, key: MessageKey) {
        let entry = &mut self.entries[key];
        let old = std::mem::replace(&mut entry.size, entry.pending.prepared.wire_size());
        lanes[entry.lane].bytes -= old - entry.size;
        lanes.wake(entry.lane);
    }

    /// It may be that of a message which has settled.
    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.next()
    }

    #[inline]
    pub(super) fn pop_expired(&mut self, now: Instant) -> Option<MessageKey> {
        std::iter::from_fn(|| self.deadlines.pop_due(now))
            .find(|key| self.entries.contains_key(*key))
    }

    pub(super) fn forget_settled(&mut self) {
        self.deadlines.forget_settled(&self.entries);
    }

    pub(super) fn flush(&mut self, call: Call) {
        self.flushes.add(call, self.last_sequence);
    }

    pub(super) fn is_flushing(&self) -> bool {
        !self.flushes.is_empty()
    }

    pub(super) fn pop_flushed(&mut self) -> Option<Call> {
        self.flushes.pop_done()
    }
}
