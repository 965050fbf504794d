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
        let since_epoch = self.since_epoch_at(instant);
        since_epoch.as_secs() * 1000 + u64::from(since_epoch.subsec_millis())
    }

    /// When the millisecond that `instant` lies in is over.
    pub(crate) fn next_millisecond(&self, instant: Instant) -> Instant {
        let gone = self.since_epoch_at(instant).subsec_nanos() % 1_000_000;
        instant + Duration::from_nanos((1_000_000 - gone).into())
    }

    #[inline]
    fn since_epoch_at(&self, instant: Instant) -> Duration {
        if instant >= self.anchor {
            self.since_epoch + (instant - self.anchor)
        } else {
            self.since_epoch.saturating_sub(self.anchor - instant)
        }
    }
}
