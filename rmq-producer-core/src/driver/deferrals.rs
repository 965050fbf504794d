//! Wake-ups that are left to the runtime for later, and the limit on how late they may be.

use std::time::{Duration, Instant};

/// One may be stuck behind a task that keeps its thread. So a timer starts a turn after this long.
const LATEST: Duration = Duration::from_millis(4);
/// If even that is late, the runtime is overloaded. Nothing is left to it for this many times as long.
const DISTRUST: u32 = 20;
const LONGEST_DISTRUST: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Deferrals {
    /// When the next turn must begin, if this one has left something for later.
    due_at: Option<Instant>,
    resume_at: Option<Instant>,
}

impl Deferrals {
    #[inline]
    pub(super) fn begin_turn(&mut self, now: Instant) {
        if let Some(due_at) = self.due_at.take().filter(|due_at| *due_at + LATEST < now) {
            self.resume_at = Some(now + ((now - due_at) * DISTRUST).min(LONGEST_DISTRUST));
        }
    }

    /// Calls `defer`, unless that has lately taken too long. Returns whether it has deferred.
    pub(super) fn try_defer(&mut self, now: Instant, defer: impl FnOnce() -> bool) -> bool {
        let is_deferred = self.resume_at.is_none_or(|time| time <= now) && defer();
        if is_deferred {
            self.due_at = Some(now + LATEST);
        }
        is_deferred
    }

    pub(super) fn next_timeout(&self) -> Option<Instant> {
        self.due_at
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_overloaded_runtime_is_left_nothing_for_a_while() {
        let (mut deferrals, start) = (Deferrals::default(), Instant::now());
        let mut turn = |millis| {
            let now = start + Duration::from_millis(millis);
            deferrals.begin_turn(now);
            deferrals.try_defer(now, || true)
        };
        assert_eq!([0, 5, 109, 2108, 2109].map(&mut turn), [true, true, false, false, true]);
    }
}
