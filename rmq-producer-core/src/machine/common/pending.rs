//! A message or a batch, from its acceptance to its outcome.

use std::time::Instant;

use rmq_proto::MessageId;

use super::feedback::Load;
use crate::error::{Attempt, Stored};
use crate::one_or_many::OneOrMany;
use crate::prepare::Prepared;
use crate::receipt::Receipts;

pub(crate) struct Pending<T> {
    pub(crate) prepared: Prepared,
    /// One for each message.
    pub(crate) ids: OneOrMany<MessageId>,
    pub(crate) sender: Sender<T>,
    pub(crate) accepted_at: Instant,
    pub(crate) deadline: Instant,
    /// Absent until something goes wrong.
    pub(crate) history: Option<Box<History>>,
}

pub(crate) enum Sender<T> {
    User {
        token: T,
        load: Load,
    },
    Tracer {
        records: u64,
    },
    /// It has settled, and only its box is left.
    Nobody,
}

/// The box of a message that has succeeded, for another to use. It holds nothing of the user's.
///
/// The caller who takes it frees its old properties, which spares the task a contended free.
pub(crate) struct Spare<T>(Box<Pending<T>>);

impl<T> Spare<T> {
    /// At most this many are kept.
    pub(crate) const MOST: usize = 2048;

    /// `None` if what is left of a [spent](Prepared::spend) message is too large to keep.
    #[inline]
    pub(crate) fn of(pending: Box<Pending<T>>) -> Option<Self> {
        (pending.history.is_none() && pending.prepared.is_small()).then_some(Self(pending))
    }
}

impl<T> Sender<T> {
    /// A user whom admission has yet to charge.
    #[inline(always)]
    pub(crate) fn user(token: T) -> Self {
        Self::User { token, load: Load::default() }
    }
}

#[derive(Default)]
pub(crate) struct History {
    pub(crate) attempts: Vec<Attempt>,
    /// How many attempts count toward `max_attempts`.
    pub(crate) used: u8,
    /// How many were free, since they met no master.
    pub(crate) free: u32,
    /// The most that any attempt may have done. It never falls.
    pub(crate) stored: Stored,
    /// From an attempt that was stored, but not durably.
    pub(crate) receipts: Receipts,
}

impl<T> Pending<T> {
    /// It has yet to be [accepted](Self::accept). Boxed from the start, since it is handed on a
    /// dozen times.
    #[inline(always)]
    pub(crate) fn new(prepared: Prepared, sender: Sender<T>, spare: Option<Spare<T>>) -> Box<Self> {
        if let Some(Spare(mut boxed)) = spare {
            (boxed.prepared, boxed.sender) = (prepared, sender);
            return boxed;
        }
        let (ids, accepted_at, deadline) =
            (OneOrMany::default(), prepared.called_at, prepared.called_at);
        Box::new(Self { prepared, ids, sender, accepted_at, deadline, history: None })
    }

    /// Gives each message its id, and starts the time that is left.
    #[inline]
    pub(crate) fn accept(&mut self, now: Instant, mut new_id: impl FnMut() -> MessageId) {
        self.ids =
            self.prepared.parts.map(|part| part.message.get_id().unwrap_or_else(&mut new_id));
        self.accepted_at = now;
        self.deadline = self.prepared.deadline().unwrap_or_else(|| now + self.prepared.timeout);
    }

    #[inline]
    pub(crate) fn attempts(&self) -> &[Attempt] {
        self.history.as_ref().map_or(&[], |history| &history.attempts)
    }

    #[inline]
    pub(crate) fn attempts_used(&self) -> u8 {
        self.history.as_ref().map_or(0, |history| history.used)
    }

    #[inline]
    pub(crate) fn stored(&self) -> Stored {
        self.history.as_ref().map_or(Stored::No, |history| history.stored)
    }

    pub(crate) fn history_mut(&mut self) -> &mut History {
        self.history.get_or_insert_default()
    }
}
