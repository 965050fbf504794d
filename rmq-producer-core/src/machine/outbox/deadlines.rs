//! Every open message's deadline, with no timer for each.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Instant;

use slotmap::SlotMap;

use crate::machine::common::MessageKey;

/// Deadlines mostly come in order, which makes a push constant time. A settled message is not
/// looked for: its entry is dropped when such entries outnumber the rest.
#[derive(Default)]
pub(super) struct Deadlines(BinaryHeap<Reverse<(Instant, u64, MessageKey)>>);

impl Deadlines {
    /// Equal deadlines expire by `sequence`.
    #[inline]
    pub(super) fn insert(&mut self, deadline: Instant, sequence: u64, key: MessageKey) {
        self.0.push(Reverse((deadline, sequence, key)));
    }

    #[inline]
    pub(super) fn next(&self) -> Option<Instant> {
        self.0.peek().map(|Reverse((deadline, ..))| *deadline)
    }

    /// The next message whose deadline has passed. It may have settled already.
    pub(super) fn pop_due(&mut self, now: Instant) -> Option<MessageKey> {
        self.next().filter(|next| *next <= now)?;
        self.0.pop().map(|Reverse((.., key))| key)
    }

    pub(super) fn forget_settled<V>(&mut self, open: &SlotMap<MessageKey, V>) {
        if open.is_empty() {
            self.0.clear();
        } else if self.0.len() > 4 * open.len() + 64 {
            self.0.retain(|Reverse((.., key))| open.contains_key(*key));
        }
    }
}
