//! What every component may use: names, time, and the values that pass between them.

mod clock;
mod feedback;
mod half;
mod ids;
mod keys;
mod pending;
mod route;
mod timers;

use std::sync::Arc;
use std::time::Instant;

pub(crate) use self::clock::{LATEST_MILLIS, WallClock, millis};
pub(crate) use self::feedback::{Change, Feedback, Load, Notice, Size};
pub(crate) use self::half::{Half, TransactionId};
pub(crate) use self::ids::IdSource;
pub(crate) use self::keys::{AccountId, BrokerId, LaneId, MessageKey, RequestId, RetryId, TopicId};
pub use self::keys::{Call, ConnectionId, Ticket};
pub(crate) use self::pending::{Pending, Sender, Spare};
pub(crate) use self::route::{RouteKind, TopicRoute};
pub(crate) use self::timers::{Position, Timers, earlier};
use crate::config::Settings;
use crate::log::Log;

/// What is due when a timer fires. Those due at the same time fire in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Timer {
    /// Connecting has taken too long, or a retired connection may have drained.
    Connection(ConnectionId),
    /// A response is late, or no longer of use.
    Request(RequestId),
    /// A broker owes a response, and is probed.
    Silence(BrokerId),
    Reconnect(BrokerId),
    /// A slow or failing broker has been avoided for long enough.
    Avoidance(BrokerId),
    Heartbeats,
    Discovery,
    /// The next lookup may begin, or the next name server be asked.
    Lookup(TopicId),
    /// Routes are refreshed, and unused topics and brokers forgotten.
    Refresh,
    /// The pause between two attempts may be over.
    Retry(RetryId),
    /// A lane has lingered, or waited, for long enough.
    Lane(LaneId),
    Call(Call),
    Traces,
    Close,
}

/// What a component is lent for the length of a call.
pub(crate) struct Context {
    pub(crate) settings: Arc<Settings>,
    /// Never goes back, though callers on several threads may report times out of order.
    pub(crate) now: Instant,
    pub(crate) wall: WallClock,
    pub(crate) timers: Timers<Timer>,
    pub(crate) logs: Vec<Log>,
    pub(crate) feedback: Feedback,
}

impl Context {
    pub(crate) fn new(settings: Arc<Settings>, now: Instant, wall: WallClock) -> Self {
        let (timers, logs, feedback) = Default::default();
        Self { settings, now, wall, timers, logs, feedback }
    }

    /// Default settings, changed by `set`, for a component's own tests.
    #[cfg(test)]
    #[allow(clippy::disallowed_methods, reason = "an `Instant` can be had in no other way")]
    pub(crate) fn for_test(set: impl FnOnce(crate::Config) -> crate::Config) -> Self {
        let config = set(crate::Config::new("group", "127.0.0.1:1;127.0.0.1:2"));
        let (settings, now) = (Settings::new(config, 0).unwrap(), Instant::now());
        Self::new(Arc::new(settings), now, WallClock::new(now, std::time::UNIX_EPOCH))
    }

    /// Jumps to the next timer, and gives it.
    #[cfg(test)]
    pub(crate) fn next_timer(&mut self) -> Option<Timer> {
        self.now = self.now.max(self.timers.next()?);
        self.timers.pop_due(self.now)
    }
}
