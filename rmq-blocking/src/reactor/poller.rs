//! The leader's wait for sockets and timers.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::sources::{Sources, UNPARK};

/// The longest that a leader polls tasks without a look at the sockets.
const STALE_AFTER: Duration = Duration::from_millis(2);

pub(super) struct Poller {
    poll: mio::Poll,
    events: mio::Events,
    polled_at: Instant,
    sources: Arc<Sources>,
}

/// Ends the current or the next [`Poller::park`].
pub(super) struct Unparker(mio::Waker);

impl Poller {
    pub(super) fn new() -> io::Result<(Self, Unparker)> {
        let poll = mio::Poll::new()?;
        let unparker = Unparker(mio::Waker::new(poll.registry(), UNPARK)?);
        let sources = Arc::new(Sources::new(poll.registry().try_clone()?));
        let events = mio::Events::with_capacity(64);
        Ok((Self { poll, events, polled_at: Instant::now(), sources }, unparker))
    }

    pub(super) fn sources(&self) -> Arc<Sources> {
        self.sources.clone()
    }

    pub(super) fn is_stale(&self) -> bool {
        self.polled_at.elapsed() > STALE_AFTER
    }

    /// Waits for a socket, a timer or the [`Unparker`]. Follow it with [`dispatch`](Self::dispatch).
    pub(super) fn park(&mut self) {
        let timer = self.sources.next_timer();
        self.poll(timer.map(|timer| timer.saturating_duration_since(Instant::now())));
    }

    /// Wakes whoever waits for what the last poll found.
    pub(super) fn dispatch(&self) {
        self.sources.dispatch(&self.events, self.polled_at);
    }

    /// Polls and dispatches, with no wait.
    pub(super) fn refresh(&mut self) {
        self.poll(Some(Duration::ZERO));
        self.dispatch();
    }

    fn poll(&mut self, timeout: Option<Duration>) {
        retry_interrupted(timeout, |timeout| self.poll.poll(&mut self.events, timeout));
        self.polled_at = Instant::now();
    }
}

impl Unparker {
    pub(super) fn unpark(&self) {
        self.0.wake().expect("the poller outlives its waker's use");
    }
}

/// A poll that a signal interrupts reports no events, and a process that was stopped may have many.
/// They must be seen before its timers fire. A valid poller fails in no other way.
fn retry_interrupted(
    mut timeout: Option<Duration>,
    mut poll: impl FnMut(Option<Duration>) -> io::Result<()>,
) {
    while poll(timeout).is_err_and(|error| error.kind() == io::ErrorKind::Interrupted) {
        timeout = Some(Duration::ZERO);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interrupted_poll_is_made_again_with_no_wait() {
        let mut timeouts = Vec::new();
        retry_interrupted(None, |timeout| {
            timeouts.push(timeout);
            if timeouts.len() < 3 { Err(io::ErrorKind::Interrupted.into()) } else { Ok(()) }
        });
        assert_eq!(timeouts, [None, Some(Duration::ZERO), Some(Duration::ZERO)]);
    }
}
