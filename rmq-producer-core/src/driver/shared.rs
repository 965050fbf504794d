//! What a producer's handles and its task have in common.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use bytes::Bytes;
use rmq_proto::compress::Compressor;

use super::inbox::{Command, Inbox};
use super::mailbox::Mailbox;
use super::runtime::Threads;
use super::sync::{AtomicUsize, Mutex, lock};
use super::worker::{Urgency, Worker};
use crate::config::Settings;
use crate::error::{Error, SendError};
use crate::intercept::Observation;
use crate::log::Log;
use crate::machine::{Admission, Answer, CallKind, Size};
use crate::prepare::{Preparer, Spent};
use crate::stats::Stats;
use crate::style::SendStyle;
use crate::user_code::contain;

/// Log events are dropped while the subscriber is this many turns behind.
const MAX_LOG_BACKLOG: usize = 4096;
/// Refusals take no room, so past this many they go unheard.
const MAX_REFUSAL_BACKLOG: usize = 1 << 16;
/// Bodies that wait to be dropped take no room up to this size, or an eighth of the limit.
const FREE_SPENT_BYTES: usize = 1 << 20;

pub(super) struct Shared {
    pub(super) preparer: Preparer,
    pub(super) threads: Box<dyn Threads>,
    pub(super) inbox: Mailbox<Inbox>,
    #[cfg(feature = "metrics")]
    pub(super) metrics: super::metrics::Metrics,
    /// Runs callbacks and `after_send`.
    callbacks: Arc<Worker>,
    /// Runs the subscriber and destructors, which a slow callback must not hold up.
    cleanup: Arc<Worker>,
    /// What waits there to be dropped, and the room that it has retained.
    spent: Mutex<(Spent, Size)>,
    /// The size of that, and of what is being dropped.
    spent_bytes: AtomicUsize,
    /// The size of the bodies in reports of refusals, which have no room of their own.
    refused_bytes: AtomicUsize,
    /// One for each thread that has ever compressed at the same time as the others.
    compressors: Mutex<Vec<Compressor>>,
}

impl Shared {
    pub(super) fn new(preparer: Preparer, admission: Admission, threads: Box<dyn Threads>) -> Self {
        Self {
            preparer,
            threads,
            inbox: Mailbox::new(Inbox::new(admission)),
            #[cfg(feature = "metrics")]
            metrics: Default::default(),
            callbacks: Arc::default(),
            cleanup: Arc::default(),
            spent: Mutex::default(),
            spent_bytes: AtomicUsize::new(0),
            refused_bytes: AtomicUsize::new(0),
            compressors: Mutex::default(),
        }
    }

    #[inline]
    pub(super) fn settings(&self) -> &Settings {
        &self.preparer.0
    }

    /// The deadline of a call that is made now.
    pub(super) fn deadline(&self) -> Instant {
        self.threads.now() + self.settings().timeout
    }

    /// Changes the inbox, and wakes the task if that has given it work.
    #[inline(always)]
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut Inbox) -> T) -> T {
        self.inbox.post(change, Inbox::has_work)
    }

    pub(super) fn command(&self, command: Command) {
        drop(self.update(|inbox| inbox.push(command)));
    }

    /// The call is made at once, and stands even if the future is dropped.
    pub(super) fn call(
        &self,
        kind: CallKind,
    ) -> impl Future<Output = Result<Answer, Error>> + Send + use<> {
        let (sender, answer) = oneshot::async_channel();
        self.command(Command::Call(kind, Some(sender)));
        async { answer.await.unwrap_or(Err(Error::Closed)) }
    }

    pub(super) fn stats(&self) -> Stats {
        let inbox = &self.inbox.lock().value;
        let mut stats = inbox.stats.clone();
        inbox.admission.update_stats(&mut stats);
        stats
    }

    pub(super) fn with_compressor<T>(&self, work: impl FnOnce(&mut Compressor) -> T) -> T {
        let idle = lock(&self.compressors).pop();
        let mut compressor = idle.unwrap_or_else(|| self.preparer.compressor());
        let result = work(&mut compressor);
        lock(&self.compressors).push(compressor);
        result
    }

    /// Whether the caller is user code that this producer runs, which must never wait for its like.
    pub(super) fn is_reentrant(&self) -> bool {
        #[cfg(feature = "metrics")]
        if self.metrics.worker.is_caller() {
            return true;
        }
        self.callbacks.is_caller() || self.cleanup.is_caller()
    }

    /// Runs `job` after all earlier callbacks.
    pub(super) fn run_callbacks(&self, job: impl FnOnce() + Send + 'static) {
        self.run(&self.callbacks, Urgency::Now, job);
    }

    /// User code has finished with messages that had settled.
    pub(super) fn free_retained(&self, size: Size) {
        if !size.is_zero() {
            self.update(|inbox| inbox.admission.free_retained(size));
        }
    }

    /// Hands log events to the subscriber that the calling thread has.
    #[cold]
    pub(super) fn log(&self, logs: Vec<Log>) {
        if self.cleanup.backlog() < MAX_LOG_BACKLOG {
            let subscriber = tracing::dispatcher::get_default(Clone::clone);
            let emit = || logs.into_iter().for_each(Log::emit);
            self.run(&self.cleanup, Urgency::Now, move || {
                tracing::dispatcher::with_default(&subscriber, emit)
            });
        }
    }

    /// Drops a value whose destructor may be the user's.
    #[cold]
    pub(super) fn discard(&self, value: impl Send + 'static) {
        self.run(&self.cleanup, Urgency::Soon, || contain("destructor", || drop(value)));
    }

    /// The room that `spent` must keep until it is dropped: none, unless that has fallen behind.
    #[inline]
    pub(super) fn room_for(&self, spent: &Spent) -> Size {
        let is_behind = self.spent_bytes.load(Ordering::Relaxed) > self.free_spent_bytes();
        Size { messages: 0, bytes: if is_behind { spent.bytes() } else { 0 } }
    }

    /// Empties `spent` into the worker, which then frees the room that it has `retained`.
    #[inline(always)]
    pub(super) fn discard_spent(self: &Arc<Self>, spent: &mut Spent, retained: Size) {
        let backlog = self.spent_bytes.fetch_add(spent.bytes(), Ordering::Relaxed) + spent.bytes();
        let was_empty = {
            let waiting = &mut *lock(&self.spent);
            let was_empty = waiting.0.bytes() == 0;
            waiting.0.append(spent);
            waiting.1 += retained;
            was_empty
        };
        if was_empty {
            let shared = self.clone();
            self.run(&self.cleanup, Urgency::Soon, move || {
                let (spent, retained) = std::mem::take(&mut *lock(&shared.spent));
                let bytes = spent.bytes();
                drop(spent);
                shared.spent_bytes.fetch_sub(bytes, Ordering::Relaxed);
                shared.free_retained(retained);
            });
        }
        if backlog > self.free_spent_bytes() / 2 {
            self.cleanup.hurry();
        }
    }

    /// Lets the metrics and the interceptors hear of a send that was never accepted.
    #[cold]
    pub(super) fn report_refusal(self: &Arc<Self>, style: SendStyle, error: &SendError) {
        #[cfg(feature = "metrics")]
        if self.metrics.count_failure(error) {
            self.command(Command::Publish);
        }
        if self.settings().interceptors.is_empty()
            || self.callbacks.backlog() >= MAX_REFUSAL_BACKLOG
        {
            return;
        }
        let (mut error, waiting) = (error.clone(), self.refused_bytes.load(Ordering::Relaxed));
        if waiting > self.settings().max_held_bytes / 8 {
            error.0.messages.iter_mut().for_each(|message| message.body = Bytes::new());
        }
        let bytes = error.messages().iter().map(|message| message.body.len()).sum();
        self.refused_bytes.fetch_add(bytes, Ordering::Relaxed);
        let (shared, observation) = (self.clone(), self.preparer.observe_refusal(style, &error));
        self.run_callbacks(move || {
            observation.into_iter().for_each(Observation::deliver);
            shared.refused_bytes.fetch_sub(bytes, Ordering::Relaxed);
        });
    }

    /// Ends when the callbacks that are queued now have run.
    pub(super) async fn callbacks_done(&self) {
        self.done(&self.callbacks).await;
    }

    /// The same for metrics, log events and destructors.
    pub(super) async fn cleanup_done(&self) {
        #[cfg(feature = "metrics")]
        self.done(&self.metrics.worker).await;
        self.done(&self.cleanup).await;
    }

    #[inline]
    fn free_spent_bytes(&self) -> usize {
        FREE_SPENT_BYTES.max(self.settings().max_held_bytes / 8)
    }

    async fn done(&self, worker: &Arc<Worker>) {
        if !worker.is_done() && !self.is_reentrant() {
            let (mark, reached) = oneshot::async_channel::<()>();
            self.run(worker, Urgency::Now, || drop(mark));
            let _ = reached.await;
        }
    }

    pub(super) fn run(
        &self,
        worker: &Arc<Worker>,
        urgency: Urgency,
        job: impl FnOnce() + Send + 'static,
    ) {
        if let Some(shift) = worker.push(Box::new(job), urgency) {
            self.threads.spawn_blocking(Box::new(|| drop(shift)));
        }
    }
}
