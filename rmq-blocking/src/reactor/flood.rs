//! Telling when messages are enqueued so fast that their caller had better do the I/O.
//!
//! Handing each to a thread on another core costs more than writing it.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use super::sync::lock;

/// A flood is this many messages within [`SPAN`]. Its caller does the I/O once in each such time.
const MESSAGES: usize = 128;
const SPAN: Duration = Duration::from_millis(1);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Flood {
    GoesOn,
    IoIsDue,
}

#[derive(Default)]
pub(super) struct FloodGauge {
    count: AtomicUsize,
    times: Mutex<Times>,
}

#[derive(Default)]
struct Times {
    looked_at: Option<Instant>,
    io_was_due_at: Option<Instant>,
}

impl FloodGauge {
    /// Counts a message. It looks for a flood once in each [`MESSAGES`].
    #[inline]
    pub(super) fn count(&self, now: impl FnOnce() -> Instant) -> Option<Flood> {
        let looks = self.count.fetch_add(1, Ordering::Relaxed).is_multiple_of(MESSAGES);
        if looks { self.look(now()) } else { None }
    }

    fn look(&self, now: Instant) -> Option<Flood> {
        let mut times = lock(&self.times);
        let is_recent = |time: Option<Instant>| time.is_some_and(|time| now < time + SPAN);
        if !is_recent(times.looked_at.replace(now)) {
            None
        } else if is_recent(times.io_was_due_at) {
            Some(Flood::GoesOn)
        } else {
            times.io_was_due_at = Some(now);
            Some(Flood::IoIsDue)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn floods(micros: impl Fn(u64) -> u64) -> Vec<Flood> {
        let (gauge, start) = (FloodGauge::default(), Instant::now());
        let at = |index| start + Duration::from_micros(micros(index));
        (0..800).filter_map(|index| gauge.count(|| at(index))).collect()
    }

    #[test]
    fn only_a_fast_stream_is_a_flood() {
        let expected = [Flood::IoIsDue, Flood::GoesOn, Flood::GoesOn].repeat(2);
        assert_eq!(floods(|index| index * 3), expected);
        assert_eq!(floods(|index| index * 10), []);
    }

    #[test]
    fn each_short_burst_does_its_io() {
        assert_eq!(floods(|index| index / 256 * 1500), [Flood::IoIsDue; 3]);
    }
}
