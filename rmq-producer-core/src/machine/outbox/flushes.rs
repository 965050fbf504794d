//! Flushes, each of which waits for the messages accepted before it.

use std::collections::VecDeque;

use crate::machine::common::Call;

/// Each counts only the messages since the flush before it, so a message is counted once.
#[derive(Default)]
pub(super) struct Flushes {
    waiting: VecDeque<Flush>,
    /// Open messages that came after the last flush.
    uncovered: usize,
}

struct Flush {
    call: Call,
    /// The sequence of the last message that it covers.
    through: u64,
    open: usize,
}

impl Flushes {
    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(super) fn add(&mut self, call: Call, through: u64) {
        self.waiting.push_back(Flush { call, through, open: std::mem::take(&mut self.uncovered) });
    }

    #[inline]
    pub(super) fn message_opened(&mut self) {
        self.uncovered += 1;
    }

    #[inline]
    pub(super) fn message_ended(&mut self, sequence: u64) {
        if self.waiting.is_empty() {
            return self.uncovered -= 1;
        }
        let index = self.waiting.partition_point(|flush| flush.through < sequence);
        *self.waiting.get_mut(index).map_or(&mut self.uncovered, |flush| &mut flush.open) -= 1;
    }

    #[inline]
    pub(super) fn pop_done(&mut self) -> Option<Call> {
        self.waiting.pop_front_if(|flush| flush.open == 0).map(|flush| flush.call)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flush_waits_for_all_before_it_and_nothing_after() {
        let (mut flushes, mut calls) = (Flushes::default(), slotmap::SlotMap::with_key());
        let [first, second] = [1, 2].map(|sequence| {
            let call = calls.insert(());
            flushes.message_opened();
            flushes.add(call, sequence);
            call
        });
        flushes.message_opened();
        flushes.message_ended(2);
        assert_eq!(flushes.pop_done(), None);
        flushes.message_ended(1);
        assert_eq!([flushes.pop_done(), flushes.pop_done()], [Some(first), Some(second)]);
    }
}
