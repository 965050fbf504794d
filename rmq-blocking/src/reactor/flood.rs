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
    /// When it last looked, and when I/O was last due.
    times: Mutex<Option<(Instant, Instant)>>,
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
        let (flood, io_at) = match *times {
            Some((_, io_at)) if now < io_at + SPAN => (Some(Flood::GoesOn), io_at),
            Some((looked_at, _)) if now < looked_at + SPAN => (Some(Flood::IoIsDue), now),
            _ => (None, now),
        };
        *times = Some((now, io_at));
        flood
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn floods(micros_apart: u64) -> Vec<Flood> {
        let (gauge, start) = (FloodGauge::default(), Instant::now());
        let at = |index: u64| start + Duration::from_micros(index * micros_apart);
        (0..800).filter_map(|index| gauge.count(|| at(index))).collect()
    }

    #[test]
    fn only_a_fast_stream_is_a_flood() {
        assert_eq!(floods(3), [Flood::GoesOn, Flood::GoesOn, Flood::IoIsDue].repeat(2));
        assert_eq!(floods(10), []);
    }
}
