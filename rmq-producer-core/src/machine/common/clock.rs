//! The time of day, as the driver last told it.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

/// Ids keep milliseconds since the epoch in 47 bits, which last into the seventh millennium.
pub(crate) const LATEST_MILLIS: u64 = 1 << 47;

/// An instant, and the time of day at that instant.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct WallClock {
    anchor: Instant,
    since_epoch: Duration,
}

impl WallClock {
    pub(crate) fn new(anchor: Instant, wall: SystemTime) -> Self {
        let since_epoch = wall.duration_since(UNIX_EPOCH).unwrap_or_default();
        Self { anchor, since_epoch: since_epoch.min(Duration::from_millis(LATEST_MILLIS)) }
    }

    /// Milliseconds since the epoch at `instant`.
    #[inline]
    pub(crate) fn epoch_millis(&self, instant: Instant) -> u64 {
        millis(self.since_epoch_at(instant))
    }

    /// The same, and when that millisecond is over.
    pub(crate) fn millisecond(&self, instant: Instant) -> (u64, Instant) {
        let since_epoch = self.since_epoch_at(instant);
        let left = 1_000_000 - since_epoch.subsec_nanos() % 1_000_000;
        (millis(since_epoch), instant + Duration::from_nanos(left.into()))
    }

    #[inline(always)]
    fn since_epoch_at(&self, instant: Instant) -> Duration {
        if instant >= self.anchor {
            self.since_epoch + (instant - self.anchor)
        } else {
            self.since_epoch.saturating_sub(self.anchor - instant)
        }
    }
}

/// With no 128-bit arithmetic.
#[inline]
pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_secs() * 1000 + u64::from(duration.subsec_millis())
}
