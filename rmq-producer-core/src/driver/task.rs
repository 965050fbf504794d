//! The producer's one task: it carries out the core's events, and feeds it what comes back.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Instant, SystemTime};

use rustc_hash::FxHashMap;

use super::callbacks::{Job, start_worker};
use super::checker::Checker;
use super::connect::Connector;
use super::link::Link;
use super::shared::{Completion, Shared};
use super::transaction::OpenTransaction;
use super::{BoxFuture, Runtime, lock};
use crate::{Answer, ConnectionId, Error, Event, Outcome, Output};

const READ_BUFFER: usize = 64 << 10;

pub(super) struct Task<R: Runtime> {
    runtime: R,
    shared: Arc<Shared>,
    connector: Connector,
    checker: Option<Checker>,
    links: FxHashMap<ConnectionId, Link>,
    /// May ring early: it is replaced only by an earlier one, so it is rarely touched.
    timer: Option<(Instant, BoxFuture<()>)>,
    discovery: Option<BoxFuture<std::io::Result<Vec<u8>>>>,
    read_buffer: Vec<u8>,
    /// What was taken from the core, to be done outside its lock.
    chores: Vec<Chore>,
    outcomes: Vec<(oneshot::Sender<Outcome>, Outcome)>,
    is_closed: bool,
    #[cfg(feature = "metrics")]
    metrics: super::metrics::Publisher,
}

enum Chore {
    Event(Event<Completion>),
    Room(oneshot::Sender<()>),
    Answer(oneshot::Sender<Result<Answer, Error>>, Result<Answer, Error>),
    StartWorker,
}

impl<R: Runtime> Task<R> {
    pub(super) fn new(
        runtime: R,
        shared: Arc<Shared>,
        connector: Connector,
        checker: Option<Checker>,
    ) -> Self {
        Self {
            #[cfg(feature = "metrics")]
            metrics: super::metrics::Publisher::new(&shared.preparer.0.group, runtime.now()),
            runtime,
            shared,
            connector,
            checker,
            links: FxHashMap::default(),
            timer: None,
            discovery: None,
            read_buffer: vec![0; READ_BUFFER],
            chores: Vec::new(),
            outcomes: Vec::new(),
            is_closed: false,
        }
    }

    pub(super) async fn run(mut self) {
        poll_fn(|cx| self.turn(cx)).await;
    }

    /// One round of input, decisions and output. If that leaves more to do the task wakes itself,
    /// so callers run in between, and their messages share the next write.
    fn turn(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        lock(&self.shared.waker).clone_from(cx.waker());
        let now = self.runtime.now();
        self.take_input(now, cx);
        let timeout = self.take_events(now, Some(cx.waker()));
        self.do_chores(now);
        if self.is_closed {
            return Poll::Ready(());
        }
        #[cfg(feature = "metrics")]
        let timeout =
            timeout.into_iter().chain(self.metrics.update(now, || self.shared.stats())).min();
        self.set_timer(timeout, cx);
        self.runtime.note_idleness(|| self.shared.lock().core.is_idle());
        Poll::Pending
    }

    fn take_input(&mut self, now: Instant, cx: &mut Context<'_>) {
        self.links.retain(|id, link| {
            match link.advance(now, &self.shared, &mut self.read_buffer) {
                Ok(()) => true,
                Err(error) => {
                    self.shared.lock().core.handle_closed(now, *id, error);
                    false
                }
            }
        });
        if let Some(Poll::Ready(result)) =
            self.discovery.as_mut().map(|fetch| fetch.as_mut().poll(cx))
        {
            self.discovery = None;
            let core = &mut self.shared.lock().core;
            match result {
                Ok(body) => core.handle_discovery(now, Ok(&body)),
                Err(error) => core.handle_discovery(now, Err(error)),
            }
        }
    }

    /// Returns the core's next timeout.
    fn take_events(&mut self, now: Instant, waker: Option<&Waker>) -> Option<Instant> {
        // Paired with the system's own instant, the wall clock follows a runtime on virtual time.
        let (instant, wall) = (Instant::now(), SystemTime::now());
        let mut state = self.shared.lock();
        state.core.set_wall_clock(instant, wall);
        if self.shared.take_abandoned() {
            state.core.close(now, Some(now + self.shared.preparer.0.timeout));
        }
        while let Some(event) = state.core.poll(now) {
            match event {
                Event::Settled { token: Completion::Channel(sender), outcome } => {
                    self.outcomes.push((sender, outcome))
                }
                Event::Settled { token: Completion::Callback(callback), outcome } => {
                    state.callbacks.queue.push(Job::Callback(callback, outcome));
                }
                Event::Observe(observation) => {
                    state.callbacks.queue.push(Job::Observe(observation))
                }
                Event::Room(ticket) => {
                    self.chores.extend(state.tickets.remove(&ticket).map(Chore::Room))
                }
                Event::Answer { call, result } => {
                    self.chores.extend(
                        state.calls.remove(&call).map(|sender| Chore::Answer(sender, result)),
                    );
                }
                other => self.chores.push(Chore::Event(other)),
            }
        }
        if state.callbacks.claim_worker() {
            self.chores.push(Chore::StartWorker);
        }
        state.limit_callback_backlog(self.shared.preparer.0.max_held_messages);
        if state.task.is_none() {
            state.task = waker.cloned();
        } else if let (Some(task), Some(waker)) = (&mut state.task, waker) {
            task.clone_from(waker);
        }
        state.core.next_timeout()
    }

    fn do_chores(&mut self, now: Instant) {
        let mut chores = std::mem::take(&mut self.chores);
        // Writes go first, so that brokers work while callers are being told.
        for chore in
            chores.extract_if(.., |chore| matches!(chore, Chore::Event(Event::Transmit { .. })))
        {
            if let Chore::Event(Event::Transmit { connection, output }) = chore {
                self.transmit(now, connection, output);
            }
        }
        self.send_outcomes();
        for chore in chores.drain(..) {
            match chore {
                Chore::Event(event) => self.handle_event(event),
                Chore::Room(sender) => drop(sender.send(())),
                Chore::Answer(sender, result) => drop(sender.send(result)),
                Chore::StartWorker => start_worker(&self.runtime, self.shared.clone()),
            }
        }
        self.chores = chores;
    }

    fn transmit(&mut self, now: Instant, id: ConnectionId, output: Output) {
        match self.links.get_mut(&id).map(|link| link.transmit(output)) {
            None | Some(Ok(None)) => {}
            Some(Ok(Some(written))) => {
                self.shared.update(|state| state.core.handle_written(now, id, written))
            }
            Some(Err(error)) => {
                self.links.remove(&id);
                self.shared.update(|state| state.core.handle_closed(now, id, error));
            }
        }
    }

    fn send_outcomes(&mut self) {
        let mut unheard = None;
        for (sender, outcome) in self.outcomes.drain(..) {
            if let Err(Err(error)) = sender.send(outcome).map_err(oneshot::SendError::into_inner) {
                unheard.get_or_insert((0_usize, error)).0 += 1;
            }
        }
        if let Some((count, error)) = unheard {
            tracing::warn!(target: "rmq", count, %error, "messages failed, and nobody was waiting for them");
        }
    }

    fn handle_event(&mut self, event: Event<Completion>) {
        match event {
            Event::Connect { connection, address, broker } => {
                let connecting =
                    self.connector.clone().connect(self.runtime.clone(), address, broker);
                self.links.insert(
                    connection,
                    Link::new(connection, Box::pin(connecting), self.shared.waker.clone()),
                );
            }
            Event::Disconnect(connection) => drop(self.links.remove(&connection)),
            Event::Check(check) => match &mut self.checker {
                Some(checker) => checker.spawn(&self.runtime, &self.shared, check),
                None => {
                    tracing::warn!(target: "rmq", id = check.id(), "asked about a transaction, but has no checker");
                    drop(OpenTransaction::new(&self.runtime, &self.shared, check.id()));
                }
            },
            #[cfg(feature = "discovery")]
            Event::Discover(url) => {
                let timeout = self.shared.preparer.0.timeout;
                self.discovery =
                    Some(Box::pin(super::discovery::fetch(self.runtime.clone(), url, timeout)));
                lock(&self.shared.waker).wake_by_ref();
            }
            Event::Closed(result) => self.finish(result),
            // The rest were dealt with as they were taken.
            _ => {}
        }
    }

    fn set_timer(&mut self, timeout: Option<Instant>, cx: &mut Context<'_>) {
        if let Some(deadline) =
            timeout.filter(|deadline| self.timer.as_ref().is_none_or(|(set, _)| deadline < set))
        {
            let runtime = self.runtime.clone();
            self.timer =
                Some((deadline, Box::pin(async move { runtime.sleep_until(deadline).await })));
        }
        if self.timer.take_if(|(_, sleep)| sleep.as_mut().poll(cx).is_ready()).is_some() {
            cx.waker().wake_by_ref();
        }
    }

    /// Sockets go first, so that none is left when `close` returns.
    fn finish(&mut self, result: Result<(), Error>) {
        self.is_closed = true;
        self.links.clear();
        self.discovery = None;
        #[cfg(feature = "metrics")]
        self.metrics.publish(self.shared.stats());
        let mut state = self.shared.lock();
        state.closed = Some(result);
        let waiters = (
            std::mem::take(&mut state.close_waiters),
            std::mem::take(&mut state.calls),
            std::mem::take(&mut state.tickets),
            state.task.take(),
        );
        drop(state);
        drop(waiters);
    }
}

/// The runtime has gone away under a live producer. Every message still gets its outcome.
impl<R: Runtime> Drop for Task<R> {
    fn drop(&mut self) {
        if !self.is_closed {
            let now = self.runtime.now();
            self.links.clear();
            self.shared.lock().core.close(now, Some(now));
            self.take_events(now, None);
            self.chores.retain(|chore| {
                !matches!(chore, Chore::Event(Event::Connect { .. } | Event::Check(_)))
            });
            self.do_chores(now);
        }
    }
}
