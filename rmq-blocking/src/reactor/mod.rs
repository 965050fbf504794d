//! Just enough of a runtime to poll the shared driver from plain threads.
//!
//! It has no I/O thread of its own. Whichever thread holds the [`Lead`] polls the producer's tasks
//! and waits for the sockets; the others park until their own outcome is there.

mod cohort;
mod lead;
mod pool;
mod sources;
mod sync;
mod wake;

use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};
use std::{fmt, io};

use rmq_producer_core::{Error, driver};

use self::cohort::{Newest, Polling};
use self::lead::Lead;
use self::pool::Pool;
use self::sources::{ROUSE, Socket, Sources};
use self::sync::{Mutex, lock};
use self::wake::{Caller, Deferral, Signals};

/// While nothing is under way, the background thread looks for timers and for brokers' own
/// requests this often. It cannot wait on the sockets, or it would take the next caller's response.
const NAP: Duration = Duration::from_millis(250);
/// The longest that a leader polls tasks without a look at the sockets.
const STALE_AFTER: Duration = Duration::from_millis(2);

type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

#[derive(Clone)]
pub(crate) struct Reactor(Arc<Inner>);

struct Inner {
    signals: Arc<Signals>,
    sources: Arc<Sources>,
    pool: Arc<Pool>,
    cohort: Newest,
    /// Locked only by the leader.
    poller: Mutex<Poller>,
    spawned: Mutex<Vec<Task>>,
    live_tasks: AtomicUsize,
    is_idle: AtomicBool,
}

struct Poller {
    poll: mio::Poll,
    events: mio::Events,
    polled_at: Instant,
    /// The producer's task, and one for each running check. There are few, so they share a waker.
    tasks: Vec<Task>,
    waker: Waker,
}

impl Reactor {
    /// Makes a reactor, has `make` spawn the producer's task, and starts the background thread.
    pub(crate) fn start<T>(make: impl FnOnce(Self) -> Result<T, Error>) -> Result<T, Error> {
        let failed = |error| Error::Runtime(Arc::new(error));
        let reactor = <Self as driver::Runtime>::current().map_err(failed)?;
        let background = reactor.clone();
        let result = make(reactor.clone()).and_then(|made| {
            reactor
                .0
                .pool
                .spawn(Box::new(move || background.run_background()))
                .map(|()| made)
                .map_err(failed)
        });
        if result.is_err() {
            // A task holds its reactor, so one that will never be polled must be let go here.
            let unpolled = std::mem::take(&mut *lock(&reactor.0.spawned));
            drop(unpolled);
        }
        result
    }

    /// Waits for a future, and does the I/O meanwhile unless another thread is doing it.
    pub(crate) fn block_on<F: Future>(&self, future: F) -> F::Output {
        self.wait(pin!(future))
    }

    /// Waits for a future that is usually ready at once.
    #[inline]
    pub(crate) fn block_if_pending<F: Future>(&self, future: F) -> F::Output {
        let mut future = pin!(future);
        match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(output) => output,
            Poll::Pending => self.wait(future),
        }
    }

    /// Waits for the producer to close, and then for its threads.
    pub(crate) fn stop_after<F: Future>(&self, closing: F) -> F::Output {
        let output = self.block_on(closing);
        self.0.pool.stop();
        output
    }

    fn wait<F: Future>(&self, mut future: Pin<&mut F>) -> F::Output {
        let signals = &self.0.signals;
        let caller = Arc::new(Caller::new(signals.clone(), self.0.cohort.join()));
        let waker = Waker::from(caller.clone());
        loop {
            // The future runs interceptors and compresses, so it is never polled with the lead.
            let deferral = Deferral::begin(signals);
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return output;
            }
            let leader = signals.lead.try_take().then(|| Leader::new(&self.0));
            drop(deferral);
            match leader {
                Some(mut leader) => caller.lead_until_woken(|| leader.step(|| caller.is_woken())),
                None => caller.park_until_woken(),
            }
        }
    }

    fn run_background(&self) {
        while self.0.has_tasks() {
            self.0.signals.lead.take_when_needed(NAP);
            let mut leader = Leader::new(&self.0);
            leader.catch_up();
            while self.0.has_tasks() && !self.0.is_idle.load(SeqCst) {
                leader.step(|| false);
            }
        }
    }
}

impl Inner {
    fn has_tasks(&self) -> bool {
        self.live_tasks.load(SeqCst) > 0
    }
}

/// The thread that does the I/O. Dropping this passes the lead on, even in a panic.
struct Leader<'a> {
    poller: std::sync::MutexGuard<'a, Poller>,
    // Dropped after `poller`, so that the next leader finds it unlocked.
    tenure: Tenure<'a>,
}

struct Tenure<'a>(&'a Inner);

impl<'a> Leader<'a> {
    fn new(inner: &'a Inner) -> Self {
        Self { poller: lock(&inner.poller), tenure: Tenure(inner) }
    }

    /// Polls the tasks if they were woken, and else waits for a socket, a timer or a waker.
    fn step(&mut self, has_own_work: impl FnOnce() -> bool) {
        let Inner { signals, sources, .. } = self.tenure.0;
        // Nothing is written to a socket that closed long ago, and busy tasks starve no socket.
        if self.poller.polled_at.elapsed() > STALE_AFTER {
            self.poll_sources(Some(Duration::ZERO));
        }
        if !self.poll_tasks() && signals.lead.fall_asleep(has_own_work) {
            let timeout =
                sources.next_timer().map(|time| time.saturating_duration_since(Instant::now()));
            self.poll_sources(timeout);
        }
    }

    /// Deals with what has happened while nobody was looking.
    fn catch_up(&mut self) {
        self.poll_sources(Some(Duration::ZERO));
        self.poll_tasks();
    }

    fn poll_tasks(&mut self) -> bool {
        let (inner, Poller { tasks, waker, .. }) = (self.tenure.0, &mut *self.poller);
        if !inner.signals.lead.take_woken() {
            return false;
        }
        tasks.append(&mut lock(&inner.spawned));
        let before = tasks.len();
        let _polling = Polling::begin(&inner.cohort);
        tasks.retain_mut(|task| task.as_mut().poll(&mut Context::from_waker(waker)).is_pending());
        inner.live_tasks.fetch_sub(before - tasks.len(), SeqCst);
        true
    }

    fn poll_sources(&mut self, timeout: Option<Duration>) {
        let (inner, Poller { poll, events, polled_at, .. }) = (self.tenure.0, &mut *self.poller);
        // A valid poller fails only when a signal interrupts it, and then reports no events.
        let _ = poll.poll(events, timeout);
        let _ = inner.signals.lead.wake_leader();
        *polled_at = Instant::now();
        inner.sources.dispatch(events, *polled_at);
    }
}

impl Drop for Tenure<'_> {
    fn drop(&mut self) {
        // With no task left, the background thread is summoned to end.
        self.0.signals.lead.release(!self.0.is_idle.load(SeqCst) || !self.0.has_tasks());
    }
}

impl driver::Runtime for Reactor {
    type Socket = Socket;

    const CALLERS_MAY_BLOCK: bool = true;

    /// Each producer has a reactor of its own.
    fn current() -> io::Result<Self> {
        let poll = mio::Poll::new()?;
        let signals = Arc::new(Signals {
            lead: Lead::default(),
            rouse: mio::Waker::new(poll.registry(), ROUSE)?,
        });
        Ok(Self(Arc::new(Inner {
            sources: Arc::new(Sources::new(poll.registry().try_clone()?)),
            poller: Mutex::new(Poller {
                poll,
                events: mio::Events::with_capacity(64),
                polled_at: Instant::now(),
                tasks: Vec::new(),
                waker: signals.clone().into(),
            }),
            signals,
            pool: Arc::default(),
            cohort: Newest::default(),
            spawned: Mutex::default(),
            live_tasks: AtomicUsize::new(0),
            is_idle: AtomicBool::new(true),
        })))
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.live_tasks.fetch_add(1, SeqCst);
        lock(&self.0.spawned).push(Box::pin(task));
        self.0.signals.wake_by_ref();
    }

    fn spawn_blocking(&self, job: impl FnOnce() + Send + 'static) {
        // Whoever waits for a job that was dropped is told so.
        let _ = self.0.pool.spawn(Box::new(job));
    }

    async fn connect(&self, address: SocketAddr) -> io::Result<Socket> {
        self.0.sources.connect(address).await
    }

    async fn sleep_until(&self, deadline: Instant) {
        let signals = &self.0.signals;
        self.0.sources.sleep_until(deadline, || signals.rouse_if(signals.lead.wake_leader())).await;
    }

    fn note_idleness(&self, is_idle: impl FnOnce() -> bool) {
        self.0.is_idle.store(is_idle(), SeqCst);
    }
}

impl fmt::Debug for Reactor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reactor").finish_non_exhaustive()
    }
}
