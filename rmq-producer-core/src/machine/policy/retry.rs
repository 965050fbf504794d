//! Whether a message is sent again, and when.

use std::time::{Duration, Instant};

use super::backoff::Backoff;
use super::verdict::{Cause, Verdict};
use crate::config::Settings;
use crate::error::{Attempt, Stored};
use crate::machine::common::Pending;
use crate::prepare::{Class, Prepared};
use crate::style::SendStyle;

/// Less under a short timeout. A long one is no reason to wait longer.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// Between attempts that meet no master, and so cost nothing.
const NO_MASTER: Backoff = Backoff::millis(50, 400);

/// The wait before a message's next attempt.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Pause {
    /// It ends here if the broker has shown by then that it works again.
    pub(crate) shortest: Duration,
    /// With no such sign it ends here, so that the attempts span the timeout.
    pub(crate) longest: Duration,
}

impl Pause {
    /// Records a failed attempt in the message's history, and gives the pause before the next, or
    /// `None` if there is to be none. `has_other_broker` says whether the history leaves a working
    /// broker untried.
    pub(crate) fn after_failure<T>(
        settings: &Settings,
        now: Instant,
        pending: &mut Pending<T>,
        (attempt, verdict): (&Attempt, Verdict),
        has_other_broker: impl FnOnce(&[Attempt]) -> bool,
    ) -> Option<Self> {
        // Like a failed connect, such an attempt has not reached the broker that is wanted.
        let is_free = matches!(verdict.cause, Cause::Unsent | Cause::NotMaster);
        let history = pending.history_mut();
        // Whatever kept it from another broker the last time may do so again.
        let is_repeat = is_free && history.attempts.iter().any(|earlier| earlier.is_like(attempt));
        if is_free {
            history.free += 1;
            history.attempts.retain(|earlier| !earlier.is_like(attempt));
        } else {
            history.used += 1;
        }
        history.attempts.push(attempt.clone());
        history.stored = history.stored.max(verdict.stored);

        let (used, free) = (history.used, history.free);
        let has_other_broker = !is_repeat && has_other_broker(&history.attempts);
        let is_worth_it = match pending.prepared.style {
            SendStyle::Oneway => verdict.cause == Cause::Unsent,
            _ if verdict.stored != Stored::No && !may_be_copied(&pending.prepared) => false,
            SendStyle::Transaction => verdict.is_retryable(),
            _ if verdict.cause == Cause::NotDurable => {
                settings.retry_not_durable && has_other_broker
            }
            _ => {
                verdict.is_retryable()
                    || attempt.code().is_some_and(|code| settings.retry_codes.contains(&code))
            }
        };
        let left = pending.deadline.saturating_duration_since(now);
        // The broker's own reason says more than a time-out would.
        let is_last = if is_free {
            left <= pending.prepared.timeout / 8
        } else {
            used >= settings.max_attempts
        };
        if !is_worth_it || is_last {
            return None;
        }
        Some(if has_other_broker || verdict.cause == Cause::GoAway {
            Self::default()
        } else if is_free {
            let pause = NO_MASTER.after(free).min(left / 2);
            Self { shortest: pause, longest: pause }
        } else {
            Self::stretched(used, settings.max_attempts, pending.prepared.timeout, left)
        })
    }

    fn stretched(used: u8, max_attempts: u8, timeout: Duration, left: Duration) -> Self {
        let first = (timeout / 30).min(FIRST_PAUSE);
        let remaining = u32::from(max_attempts - used);
        let share = left * 2 / (2 * remaining + 1);
        let shortest = (if used == 1 { first } else { first * 8 }).min(left / 2).min(share);
        // One hiccup must not cost a long wait, so the first pause stretches only if it is the last.
        Self { shortest, longest: if used == 1 && remaining > 1 { shortest } else { share } }
    }
}

/// False for what a second copy would break: both halves would be committed, and a timer's recall
/// handle reaches one copy only.
#[inline]
pub(crate) fn may_be_copied(prepared: &Prepared) -> bool {
    prepared.style != SendStyle::Transaction && prepared.class != Class::Timer
}

/// How long a message that has `time` waits for a silent broker before it may be sent again. It is
/// over half, so that no broker that answers within half the timeout causes a duplicate.
#[inline]
pub(crate) fn resend_after(time: Duration) -> Duration {
    time * 11 / 20
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When each attempt is made, if all fail at once and nothing recovers.
    fn schedule(max_attempts: u8, timeout: Duration) -> Vec<u128> {
        let mut elapsed = Duration::ZERO;
        let later = (1..max_attempts).map(|used| {
            elapsed += Pause::stretched(used, max_attempts, timeout, timeout - elapsed).longest;
            elapsed.as_millis()
        });
        later.collect()
    }

    #[test]
    fn attempts_span_the_timeout() {
        assert_eq!(schedule(3, Duration::from_secs(3)), [100, 2033]);
        assert_eq!(schedule(3, Duration::from_mins(1)), [100, 40_033]);
        assert_eq!(schedule(2, Duration::from_secs(3)), [2000]);
        let last = schedule(255, Duration::from_secs(3)).pop().unwrap();
        assert!((2250..3000).contains(&last), "{last}");
    }
}
