//! Waking many callers in one go, on a runtime that has a cheap moment for that.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Wake, Waker};

use super::inbox::{AnswerSender, Completion};
use super::outcomes::deliver;
use super::shared::Shared;
use super::sync::{Mutex, lock};
use crate::error::Error;
use crate::machine::{Answer, Settled};

/// The least that makes each [`Audience`].
const CROWD: usize = 3;
const STREAM: usize = 32;

/// Whom a turn's mail is for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Audience {
    Few,
    /// Callers who each wait for their own outcome.
    Crowd,
    /// A loop of `enqueue`, or a few of them.
    Stream,
}

/// What one turn has to tell. Answers come last, since a flush speaks for the outcomes.
#[derive(Default)]
pub(super) struct Mail {
    pub(super) settled: VecDeque<Settled<Completion>>,
    pub(super) answers: Vec<(AnswerSender, Result<Answer, Error>)>,
}

impl Mail {
    pub(super) fn len(&self) -> usize {
        self.settled.len() + self.answers.len()
    }

    /// Goes by its first few items.
    #[inline]
    pub(super) fn audience(&self) -> Audience {
        let awaited = || self.settled.iter().take(CROWD).filter(|it| it.is_awaited).count();
        match self.len() {
            CROWD.. if self.answers.len() + awaited() >= CROWD => Audience::Crowd,
            STREAM.. => Audience::Stream,
            _ => Audience::Few,
        }
    }

    pub(super) fn deliver(&mut self, shared: &Arc<Shared>) {
        if !self.settled.is_empty() {
            deliver(shared, &mut self.settled);
        }
        if !self.answers.is_empty() {
            self.answers.drain(..).for_each(|(sender, answer)| drop(sender.send(answer)));
        }
    }
}

/// Delivers one turn's mail when the runtime wakes it, or else at the task's next turn.
pub(super) struct Courier {
    bag: Arc<Bag>,
    waker: Waker,
    may_have_mail: bool,
}

/// It stays locked until all is delivered, so that later mail cannot overtake. Callers never take
/// this lock.
struct Bag(Mutex<Mail>, Arc<Shared>);

impl Wake for Bag {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        lock(&self.0).deliver(&self.1);
    }
}

impl Courier {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        let bag = Arc::new(Bag(Mutex::default(), shared));
        Self { waker: bag.clone().into(), bag, may_have_mail: false }
    }

    /// Takes all of `mail`, and gives the waker that delivers it.
    pub(super) fn take(&mut self, mail: &mut Mail) -> &Waker {
        self.finish();
        std::mem::swap(&mut *lock(&self.bag.0), mail);
        self.may_have_mail = true;
        &self.waker
    }

    /// Returns when all that it has taken is delivered.
    #[inline]
    pub(super) fn finish(&mut self) {
        if std::mem::take(&mut self.may_have_mail) {
            self.waker.wake_by_ref();
        }
    }
}
