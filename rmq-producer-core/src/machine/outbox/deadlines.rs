//! Every open message's deadline, with no timer for each.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::Instant;

use slotmap::SlotMap;

use crate::machine::common::{MessageKey, earlier};

/// Equal deadlines expire by the sequence in the middle.
type Entry = (Instant, u64, MessageKey);

/// A settled message is not looked for: its entry is dropped when it comes first, or when such
/// entries outnumber the rest.
#[derive(Default)]
pub(super) struct Deadlines {
    /// Nearly all come in order, and settle in order too.
    in_order: VecDeque<Entry>,
    others: BinaryHeap<Reverse<Entry>>,
}

impl Deadlines {
    #[inline]
    pub(super) fn insert(&mut self, deadline: Instant, sequence: u64, key: MessageKey) {
        match self.in_order.back() {
            Some((last, ..)) if deadline < *last => {
                self.others.push(Reverse((deadline, sequence, key)))
            }
            _ => self.in_order.push_back((deadline, sequence, key)),
        }
    }

    #[inline]
    pub(super) fn next(&self) -> Option<Instant> {
        self.first().map(|(deadline, ..)| *deadline)
    }

    /// The next message whose deadline has passed. It may have settled already.
    #[inline]
    pub(super) fn pop_due(&mut self, now: Instant) -> Option<MessageKey> {
        let first = *self.first().filter(|(deadline, ..)| *deadline <= now)?;
        if self.in_order.front() == Some(&first) {
            self.in_order.pop_front();
        } else {
            self.others.pop();
        }
        Some(first.2)
    }

    #[inline]
    pub(super) fn forget_settled<V>(&mut self, open: &SlotMap<MessageKey, V>) {
        let is_open = |(.., key): &Entry| open.contains_key(*key);
        while self.in_order.front().is_some_and(|entry| !is_open(entry)) {
            self.in_order.pop_front();
        }
        if open.is_empty() {
            self.others.clear();
        } else if self.in_order.len() + self.others.len() > 4 * open.len() + 64 {
            self.in_order.retain(is_open);
            self.others.retain(|Reverse(entry)| is_open(entry));
        }
    }

    #[inline]
    fn first(&self) -> Option<&Entry> {
        let other = self.others.peek().map(|Reverse(entry)| entry);
        earlier(self.in_order.front(), other)
    }
}
