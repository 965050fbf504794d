//! Filling a request from a lane: which messages may share one.

use std::time::{Duration, Instant};

use rmq_proto::Version;
use smol_str::SmolStr;

use super::lanes::Lane;
use super::messages::{Entry, Messages, Place};
use super::request::Sending;
use crate::error::Stored;
use crate::machine::common::{Context, MessageKey, Pending, Sender};
use crate::one_or_many::OneOrMany;
use crate::prepare::{Class, Prepared};

/// A request that is being filled.
pub(super) struct Gathering<F> {
    pub(super) sending: Sending,
    /// How many messages it may take.
    most: usize,
    /// A compaction topic refuses a message with no key, but not inside a batch.
    takes_keyless: bool,
    /// The time that a message with a given timeout must have left.
    needed: F,
    /// The last timeout that was seen, and the deadline that is too near for it.
    cutoff: Option<(Duration, Instant)>,
    /// Those of its first message.
    class: Class,
    group: Option<SmolStr>,
    /// Its size if no body is compressed.
    plain_size: usize,
}

impl<F: Fn(Duration) -> Duration> Gathering<F> {
    #[inline]
    pub(super) fn new(sending: Sending, most: usize, takes_keyless: bool, needed: F) -> Self {
        let (cutoff, class, group) = (None, Class::Alone, None);
        Self { sending, most, takes_keyless, needed, cutoff, class, group, plain_size: 0 }
    }

    /// Takes messages from the front of `lane`. Gives the one that it stops at, if that has too
    /// little time left.
    #[inline]
    pub(super) fn fill<T>(
        &mut self,
        cx: &mut Context,
        messages: &mut Messages<T>,
        lane: &mut Lane,
    ) -> Option<MessageKey> {
        let target = self.sending.target;
        let place = Place::Sent { connection: target.connection, queue_id: target.queue_id };
        while self.sending.count < self.most {
            let key = messages.head(lane)?;
            let entry = &mut messages[key];
            if self.is_late(cx.now, &entry.pending) {
                return Some(key);
            }
            let (may_merge, is_first) =
                (self.may_merge(&entry.pending.prepared), self.sending.count == 0);
            if is_first {
                self.begin(entry);
                if may_merge {
                    let expected = lane.count.min(self.most).min(target.size_limit / entry.size);
                    self.sending.messages = OneOrMany::with_capacity(expected);
                }
            } else if !(may_merge && self.make_room(entry)) {
                break;
            }
            self.add(cx.now, key, &entry.pending);
            entry.leave(lane, place);
            if let Sender::User { load, .. } = &mut entry.pending.sender
                && load.weight > 0
            {
                let (weight, change) = (std::mem::take(&mut load.weight), cx.feedback.of(load));
                (change.left, change.written) = (change.left + weight, change.written + weight);
            }
            if !may_merge {
                break;
            }
        }
        None
    }

    #[inline(always)]
    fn is_late<T>(&mut self, now: Instant, pending: &Pending<T>) -> bool {
        let timeout = pending.prepared.timeout;
        let (_, cutoff) = match self.cutoff {
            Some(known) if known.0 == timeout => known,
            _ => *self.cutoff.insert((timeout, now + (self.needed)(timeout))),
        };
        pending.deadline <= cutoff
    }

    /// A body that awaits compression must stay in its lane, where its size can change.
    #[inline(always)]
    fn may_merge(&self, prepared: &Prepared) -> bool {
        matches!(prepared.class, Class::Mergeable { .. })
            && !prepared.should_compress()
            && (self.takes_keyless || prepared.first().message.has_keys)
    }

    #[inline]
    fn begin<T>(&mut self, first: &Entry<T>) {
        let prepared = &first.pending.prepared;
        (self.class, self.group) = (prepared.class, prepared.message_group().map(SmolStr::new));
        (self.sending.size, self.plain_size) = (first.size, first.size + prepared.first().saving());
    }

    /// Counts the size of a message, unless it may not follow the first.
    #[inline(always)]
    fn make_room<T>(&mut self, next: &Entry<T>) -> bool {
        let prepared = &next.pending.prepared;
        let plain_size = self.plain_size + next.size + prepared.first().saving();
        // Only an ordered lane has several classes and groups, since it cannot sort them apart.
        let is_alike = self.class == prepared.class;
        let has_mixed_codecs = self.sending.has_mixed_codecs || !is_alike;
        let size = if has_mixed_codecs { plain_size } else { self.sending.size + next.size };
        let is_other_group = match (&self.group, prepared.message_group()) {
            (None, None) => false,
            (Some(one), Some(other)) => one != other,
            _ => return false,
        };
        if size > self.sending.target.size_limit
            || !(is_alike || self.class.plain() == prepared.class.plain())
            || (is_other_group && !self.may_mix_groups())
        {
            return false;
        }
        (self.sending.size, self.plain_size) = (size, plain_size);
        self.sending.has_mixed_codecs = has_mixed_codecs;
        self.sending.has_mixed_groups |= is_other_group;
        true
    }

    #[inline(always)]
    fn add<T>(&mut self, now: Instant, key: MessageKey, pending: &Pending<T>) {
        let sending = &mut self.sending;
        sending.count += pending.ids.len();
        sending.last_deadline = sending.last_deadline.max(pending.deadline);
        // What may be stored already has no duplicate to avoid, and makes do with the time left.
        let time = match pending.stored() {
            Stored::No => pending.prepared.timeout,
            _ => pending.deadline - now,
        };
        if time != sending.times.0 {
            sending.times = (sending.times.0.min(time), sending.times.1.max(time));
        }
        sending.attempts_used = sending.attempts_used.max(pending.attempts_used());
        sending.messages.push(key);
    }

    /// A proxy demands a group in the header, and brokers before 5.3.4 give it to every entry.
    fn may_mix_groups(&self) -> bool {
        self.sending.drops_header()
            || self.sending.target.version.is_some_and(|it| it < Version::V5_0_0)
    }
}
