//! The time that a cluster goes by.

use std::time::{Instant, SystemTime};

#[derive(Clone)]
pub(crate) struct Clock {
    /// One moment, as an instant and as a date.
    anchor: (Instant, SystemTime),
    #[cfg(feature = "tokio")]
    pub(crate) runtime: Option<tokio::runtime::Handle>,
}

impl Default for Clock {
    fn default() -> Self {
        Self {
            anchor: (Instant::now(), SystemTime::now()),
            #[cfg(feature = "tokio")]
            runtime: None,
        }
    }
}

impl Clock {
    /// Whether brokers act when their time comes, and not only when a test tells them to.
    pub(crate) fn drives_brokers(&self) -> bool {
        #[cfg(feature = "tokio")]
        return self.runtime.is_some();
        #[cfg(not(feature = "tokio"))]
        false
    }

    pub(crate) fn now(&self) -> Instant {
        #[cfg(feature = "tokio")]
        if let Some(runtime) = &self.runtime {
            let _context = runtime.enter();
            return tokio::time::Instant::now().into_std();
        }
        Instant::now()
    }

    pub(crate) fn wall(&self) -> SystemTime {
        let (now, (instant, wall)) = (self.now(), self.anchor);
        // A paused clock may have stopped before the anchor.
        wall + now.saturating_duration_since(instant) - instant.saturating_duration_since(now)
    }

    pub(crate) fn epoch_millis(&self) -> u64 {
        self.wall().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64
    }
}
