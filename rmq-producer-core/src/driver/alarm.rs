//! The task's one timer, and when it may judge something late.

use std::pin::Pin;
use std::task::Context;
use std::time::{Duration, Instant};

/// After a gap this long between turns, the process may have been stopped.
const GAP: Duration = Duration::from_millis(20);
/// A sleep of this length has the runtime look at its sockets.
const GRACE: Duration = Duration::from_millis(2);

/// `S` is the runtime's sleep.
pub(super) struct Alarm<S> {
    /// May ring early: it is replaced only by an earlier one, so it is rarely touched.
    sleep: Option<(Instant, S)>,
    last_turn: Instant,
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
    pub(super) fn new(now: Instant) -> Self {
        Self { sleep: None, last_turn: now, grace_until: None }
    }

    /// `is_at_stake` says whether something is due while responses are awaited.
    pub(super) fn begin_turn(
        &mut self,
        now: Instant,
        is_at_stake: impl FnOnce() -> bool,
    ) -> Judgement {
        let gap = now.saturating_duration_since(std::mem::replace(&mut self.last_turn, now));
        match self.grace_until {
            Some(until) if now < until => Judgement::NotYet,
            Some(_) => {
                self.grace_until = None;
                Judgement::AfterReading
            }
            None if gap > GAP && is_at_stake() => {
                self.grace_until = Some(now + GRACE);
                Judgement::NotYet
            }
            None => Judgement::Now,
        }
    }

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
