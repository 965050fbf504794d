//! The task's one timer, and when it may judge something late.

use std::pin::Pin;
use std::task::Context;
use std::time::{Duration, Instant};

/// A timer that is later than this may have been stopped with its process. A sleep of this length
/// has the runtime look at its sockets.
const GRACE: Duration = Duration::from_millis(2);

/// `S` is the runtime's sleep.
pub(super) struct Alarm<S> {
    /// May ring early: it is replaced only by an earlier one, so it is rarely touched.
    sleep: Option<(Instant, S)>,
    grace_until: Option<Instant>,
}

/// What a turn may do about things that are due.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Judgement {
    Now,
    /// A runtime that has been stopped may fire timers before it has looked at its sockets.
    NotYet,
    /// After every socket has been read.
    AfterReading,
}

impl<S: Future<Output = ()> + Unpin> Alarm<S> {
    pub(super) fn new() -> Self {
        Self { sleep: None, grace_until: None }
    }

    /// `timeout` is the machine's next one, if it awaits responses.
    #[inline]
    pub(super) fn begin_turn(&mut self, now: Instant, timeout: Option<Instant>) -> Judgement {
        match self.grace_until {
            Some(until) if now < until => Judgement::NotYet,
            Some(_) => {
                self.grace_until = None;
                Judgement::AfterReading
            }
            None if timeout.is_some_and(|timeout| timeout + GRACE < now) => {
                self.grace_until = Some(now + GRACE);
                Judgement::NotYet
            }
            None => Judgement::Now,
        }
    }

    #[inline]
    pub(super) fn set(
        &mut self,
        cx: &mut Context<'_>,
        timeout: Option<Instant>,
        sleep: impl FnOnce(Instant) -> S,
    ) {
        let is_sooner =
            |deadline: &Instant| self.sleep.as_ref().is_none_or(|(set, _)| deadline < set);
        if let Some(deadline) = self.grace_until.or(timeout).filter(is_sooner) {
            self.sleep = Some((deadline, sleep(deadline)));
        }
        if self.sleep.take_if(|(_, sleep)| Pin::new(sleep).poll(cx).is_ready()).is_some() {
            cx.waker().wake_by_ref();
        }
    }
}
