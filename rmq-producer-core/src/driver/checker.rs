//! Running the user's checker: on tasks of its own, for a limited time, with its panics contained.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use rmq_proto::TransactionState;

use super::open_transaction::OpenTransaction;
use super::runtime::{BoxFuture, run_blocking, unless};
use super::shared::Shared;
use crate::error::Error;
use crate::inbound::{Check, HalfMessage};
use crate::log::log;
use crate::user_code::catch;

type Ask = dyn Fn(HalfMessage) -> BoxFuture<TransactionState> + Send + Sync;

/// Dropping it cancels the checks that are running.
pub(super) struct Checker {
    ask: Arc<Ask>,
    /// Each check's deadline, and what tells it of that.
    running: VecDeque<(Instant, oneshot::Sender<()>)>,
}

impl Checker {
    pub(super) fn new<F: Future<Output = TransactionState> + Send + 'static>(
        checker: impl Fn(HalfMessage) -> F + Send + Sync + 'static,
    ) -> Self {
        Self { ask: Arc::new(move |half| Box::pin(checker(half))), running: VecDeque::new() }
    }

    /// The task for one check. Whatever keeps the checker from answering leaves the transaction
    /// unknown.
    pub(super) fn begin(
        &mut self,
        now: Instant,
        shared: &Arc<Shared>,
        check: Box<Check>,
    ) -> BoxFuture<()> {
        let (timer, timed_out) = oneshot::async_channel();
        self.running.retain(|(_, timer)| !timer.is_closed());
        self.running.push_back((now + shared.settings().check_timeout, timer));

        let (ask, shared, open) =
            (self.ask.clone(), shared.clone(), OpenTransaction::new(shared, check.id()));
        Box::pin(async move {
            let mut logs = Vec::new();
            match unless(timed_out, verdict(&shared, ask, check)).await {
                Ok(Ok(state)) => return drop(open.end(state, String::new()).await),
                Ok(Err(error)) => log!(logs, ERROR, "check failed", id = open.id(), error = error),
                Err(Ok(())) => log!(logs, ERROR, "the checker took too long", id = open.id()),
                Err(Err(_closed)) => return,
            }
            shared.log(logs);
        })
    }

    /// Ends the checks whose time is up, and gives the next one's deadline.
    #[inline]
    pub(super) fn expire(&mut self, now: Instant) -> Option<Instant> {
        while let Some((_, timer)) =
            self.running.pop_front_if(|(deadline, timer)| *deadline <= now || timer.is_closed())
        {
            let _ = timer.send(());
        }
        self.running.front().map(|(deadline, _)| *deadline)
    }
}

async fn verdict(
    shared: &Shared,
    ask: Arc<Ask>,
    check: Box<Check>,
) -> Result<TransactionState, Error> {
    let half = if check.packed.is_compressed() {
        run_blocking(&*shared.threads, || check.unpack()).await.ok_or(Error::Closed)??
    } else {
        check.unpack()?
    };
    let mut verdict = catch(|| ask(half))?;
    poll_fn(|cx| match catch(|| verdict.as_mut().poll(cx)) {
        Ok(poll) => poll.map(Ok),
        Err(panic) => Poll::Ready(Err(panic.into())),
    })
    .await
}
