//! When callers are told: at once, or many in one go on a runtime that has a cheap moment for that.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Instant;

use super::deferrals::Deferrals;
use super::host::Host;
use super::inbox::{AnswerSender, Completion};
use super::outcomes::deliver;
use super::shared::Shared;
use super::sync::{Mutex, lock};
use crate::error::Error;
use crate::machine::{Answer, Settled};

/// This many callers who each wait for their own outcome are a crowd.
const CROWD: usize = 3;

/// What one turn has to tell. Answers come last, since a flush speaks for the outcomes.
#[derive(Default)]
pub(super) struct Mail {
    pub(super) settled: VecDeque<Settled<Completion>>,
    pub(super) answers: Vec<(AnswerSender, Result<Answer, Error>)>,
}

impl Mail {
    #[inline]
    fn len(&self) -> usize {
        self.settled.len() + self.answers.len()
    }

    /// Goes by its first few items.
    #[inline]
    fn is_for_crowd(&self) -> bool {
        let awaited = || self.settled.iter().take(CROWD).filter(|it| it.is_awaited).count();
        self.len() >= CROWD && self.answers.len() + awaited() >= CROWD
    }

    #[inline]
    fn deliver(&mut self, shared: &Arc<Shared>) {
        deliver(shared, &mut self.settled);
        if !self.answers.is_empty() {
            self.answers.drain(..).for_each(|(sender, answer)| drop(sender.send(answer)));
        }
    }
}

/// Mail that is delivered when the runtime wakes it. It stays locked until all is delivered, so
/// that later mail cannot overtake. Callers never take this lock.
struct Deferred {
    mail: Mutex<Mail>,
    shared: Arc<Shared>,
}

impl Wake for Deferred {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        lock(&self.mail).deliver(&self.shared);
    }
}

pub(super) struct Courier {
    /// Empty between turns.
    pub(super) mail: Mail,
    deferred: Arc<Deferred>,
    has_deferred_mail: bool,
    deferrals: Deferrals,
    /// Whether the last mail was for a crowd.
    has_told_crowd: bool,
}

impl Courier {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self {
            mail: Mail::default(),
            deferred: Arc::new(Deferred { mail: Mutex::default(), shared }),
            has_deferred_mail: false,
            deferrals: Deferrals::default(),
            has_told_crowd: false,
        }
    }

    #[inline]
    pub(super) fn begin_turn(&mut self, now: Instant) {
        self.deferrals.begin_turn(now);
    }

    /// Delivers the turn's mail, or leaves that to the runtime. Returns how much there was.
    #[inline]
    pub(super) fn dispatch(&mut self, now: Instant, host: &impl Host) -> usize {
        self.deliver_deferred();
        let count = self.mail.len();
        if count == 0 {
            return 0;
        }
        self.has_told_crowd = self.mail.is_for_crowd();
        let defer = || {
            std::mem::swap(&mut *lock(&self.deferred.mail), &mut self.mail);
            self.has_deferred_mail = true;
            host.wake_later(&self.deferred.clone().into())
        };
        if !(self.has_told_crowd && self.deferrals.try_defer(now, defer)) {
            self.deliver_deferred();
            self.mail.deliver(&self.deferred.shared);
        }
        count
    }

    /// Returns when all is delivered. Nothing more of this turn is left to the runtime.
    pub(super) fn finish(&mut self) {
        self.deliver_deferred();
        self.has_told_crowd = false;
    }

    /// Has the runtime wake the task after a crowd that has been told. Returns whether it will.
    pub(super) fn wake_after_crowd(
        &mut self,
        now: Instant,
        host: &impl Host,
        task: &Waker,
    ) -> bool {
        self.has_told_crowd && self.deferrals.try_defer(now, || host.wake_later(task))
    }

    #[inline]
    pub(super) fn next_timeout(&self) -> Option<Instant> {
        self.deferrals.next_timeout()
    }

    #[inline]
    fn deliver_deferred(&mut self) {
        if std::mem::take(&mut self.has_deferred_mail) {
            self.deferred.wake_by_ref();
        }
    }
}
