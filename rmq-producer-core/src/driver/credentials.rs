//! Asking the user's provider for credentials: at the start, and again before they expire.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use rmq_proto::Credentials;

use super::runtime::{BoxFuture, Threads, run_blocking};
use crate::config::{Lease, Provider};
use crate::error::Error;
use crate::user_code::{Panic, UserCode, catch};

/// The provider is left alone for this long at least. After each failure in a row that doubles.
const MIN_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(5);

/// Has one call of the provider under way at most.
pub(super) struct Renewal {
    provider: Arc<Provider>,
    state: State,
    pause: Duration,
}

enum State {
    Due(Instant),
    Asking { since: Instant, answer: BoxFuture<Option<Result<Lease, String>>> },
}

impl Renewal {
    pub(super) fn new(UserCode(provider): UserCode<Provider>, now: Instant) -> Self {
        Self { provider, state: State::Due(now), pause: MIN_PAUSE }
    }

    /// Asks the provider if it is time, and gives its answer once there is one.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        threads: &dyn Threads,
        now: Instant,
    ) -> Poll<Result<Credentials, Error>> {
        if self.next_timeout().is_some_and(|due| due <= now) {
            let provider = self.provider.clone();
            let ask = move || {
                catch(&*provider).unwrap_or_else(|Panic(text)| Err(format!("it panicked: {text}")))
            };
            self.state = State::Asking { since: now, answer: Box::pin(run_blocking(threads, ask)) };
        }
        let State::Asking { since, answer } = &mut self.state else { return Poll::Pending };
        let answer = std::task::ready!(answer.as_mut().poll(cx))
            .unwrap_or_else(|| Err("the runtime had no thread for it".into()));

        // The second half of the lifetime is left for a provider that is slow or fails.
        let renew_at = *since + answer.as_ref().map_or(Duration::ZERO, |lease| lease.lifetime / 2);
        if renew_at > now {
            self.pause = MIN_PAUSE;
        }
        self.state = State::Due(renew_at.max(now + self.pause));
        self.pause = (self.pause * 2).min(MAX_PAUSE);
        Poll::Ready(
            answer.map(|it| it.credentials).map_err(|reason| Error::NoCredentials { reason }),
        )
    }

    pub(super) fn next_timeout(&self) -> Option<Instant> {
        match self.state {
            State::Due(due) => Some(due),
            State::Asking { .. } => None,
        }
    }
}
