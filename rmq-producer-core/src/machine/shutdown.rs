//! The phases of closing: drain, say goodbye, let go.

use std::time::Instant;

use super::common::{Context, Timer};
use crate::error::Error;
use crate::log::log;

#[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd)]
pub(crate) enum Phase {
    #[default]
    Running,
    /// Accepted messages, transaction ends and then trace records are seen to their outcome.
    Draining,
    /// Brokers have been sent an unregister request. Its response shows that they have read all
    /// that came before it; closing sooner could reset the connection and lose one-way frames.
    Leaving,
    Closed,
}

#[derive(Default)]
pub(crate) struct Shutdown {
    phase: Phase,
    deadline: Option<Instant>,
    /// Users' messages that have failed since closing began.
    failures: usize,
    open_goodbyes: usize,
    result: Option<Result<(), Error>>,
}

impl Shutdown {
    #[inline]
    pub(crate) fn phase(&self) -> Phase {
        self.phase
    }

    pub(crate) fn wants_connections(&self) -> bool {
        self.phase < Phase::Leaving
    }

    /// Begins to drain, or brings the deadline forward.
    pub(crate) fn begin(&mut self, cx: &mut Context, deadline: Option<Instant>) {
        if self.phase == Phase::Running {
            self.phase = Phase::Draining;
        }
        self.deadline = self.deadline.into_iter().chain(deadline).min();
        self.deadline.inspect(|deadline| cx.timers.set(Timer::Close, *deadline));
    }

    pub(crate) fn leave(&mut self, cx: &mut Context, goodbyes: usize, deadline: Instant) {
        (self.phase, self.open_goodbyes) = (Phase::Leaving, goodbyes);
        self.begin(cx, Some(deadline));
    }

    pub(crate) fn goodbye_ended(&mut self) {
        self.open_goodbyes = self.open_goodbyes.saturating_sub(1);
    }

    pub(crate) fn message_failed(&mut self, count: usize) {
        self.failures += if self.phase == Phase::Running { 0 } else { count };
    }

    /// Whether there is nothing left to wait for, or no time left to wait.
    pub(crate) fn is_over(&self, now: Instant) -> bool {
        let has_left = self.phase == Phase::Leaving && self.open_goodbyes == 0;
        self.phase != Phase::Closed && (has_left || self.deadline.is_some_and(|it| it <= now))
    }

    pub(crate) fn finish(&mut self, cx: &mut Context) {
        let count = self.failures;
        if count > 0 {
            log!(cx.logs, WARN, "messages failed while the producer was closing", count = count);
        }
        self.phase = Phase::Closed;
        self.result = Some(if count > 0 { Err(Error::Undelivered { count }) } else { Ok(()) });
    }

    pub(crate) fn has_result(&self) -> bool {
        self.result.is_some()
    }

    /// How closing went, once.
    pub(crate) fn take_result(&mut self) -> Option<Result<(), Error>> {
        self.result.take()
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_deadline_only_comes_forward_and_only_later_failures_count() {
        let (mut shutdown, mut cx) = (Shutdown::default(), Context::for_test(|config| config));
        let [soon, late] = [1, 9].map(|seconds| cx.now + Duration::from_secs(seconds));
        shutdown.message_failed(5);
        [Some(soon), Some(late), None].into_iter().for_each(|it| shutdown.begin(&mut cx, it));
        shutdown.message_failed(2);
        assert!(!shutdown.is_over(cx.now) && shutdown.is_over(soon));
        shutdown.finish(&mut cx);
        assert_matches!(shutdown.take_result(), Some(Err(Error::Undelivered { count: 2 })));
    }
}
