//! Just enough of a runtime to poll the shared driver from plain threads.
//!
//! It has no I/O thread of its own. Whichever thread is the leader polls the producer's tasks and
//! waits for the sockets; followers park until their own outcome is there.

mod flood;
mod group;
mod leadership;
mod poller;
mod pool;
mod scheduler;
mod sources;
mod sync;
mod wakers;

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};
use std::{fmt, io};

use rmq_producer_core::{Error, driver};

use self::flood::{Flood, FloodGauge};
pub(crate) use self::group::Waking;
use self::poller::Poller;
use self::pool::Pool;
use self::scheduler::Scheduler;
use self::sources::{Socket, Sources};

/// While nothing is under way, the background thread looks for timers and for brokers' own
/// requests this often. It cannot wait on the sockets, or it would take the next caller's response.
const IDLE_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(crate) struct Reactor(Arc<Inner>);

struct Inner {
    scheduler: Scheduler,
    flood: FloodGauge,
    sources: Arc<Sources>,
    pool: Arc<Pool>,
}

impl Reactor {
    /// Makes a reactor, has `make` spawn the producer's task, and starts the background thread.
    pub(crate) fn start<T>(make: impl FnOnce(Self) -> Result<T, Error>) -> Result<T, Error> {
        let failed = |error| Error::Runtime(Arc::new(error));
        let reactor = <Self as driver::Runtime>::current().map_err(failed)?;
        let inner = reactor.0.clone();
        let background = Box::new(move || inner.scheduler.run_background(IDLE_INTERVAL));
        let result = make(reactor.clone())
            .and_then(|made| reactor.0.pool.spawn(background).map(|()| made).map_err(failed));
        if result.is_err() {
            // A task holds its reactor, so one that will never be polled must be let go here.
            reactor.0.scheduler.cancel_spawned();
        }
        result
    }

    /// Waits for a future, and does the I/O meanwhile unless another thread is doing it.
    pub(crate) fn block_on<F: Future>(&self, future: F) -> F::Output {
        self.block_on_with(future, Waking::Singly)
    }

    pub(crate) fn block_on_with<F: Future>(&self, future: F, waking: Waking) -> F::Output {
        self.0.scheduler.block_on(pin!(future), waking)
    }

    /// Waits for a future that is usually ready at once.
    #[inline]
    pub(crate) fn block_if_pending<F: Future>(&self, future: F, waking: Waking) -> F::Output {
        let mut future = pin!(future);
        match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(output) => output,
            Poll::Pending => self.0.scheduler.block_on(future, waking),
        }
    }

    /// Waits for a message to be accepted. In a flood the caller then does some of the I/O.
    #[inline]
    pub(crate) fn enqueue<T, E>(
        &self,
        accepting: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let accepted = self.block_if_pending(accepting, Waking::Singly)?;
        if let Some(flood) = self.0.flood.count(Instant::now) {
            self.0.scheduler.volunteer();
            if flood == Flood::IoIsDue {
                self.0.scheduler.lead_briefly();
            }
        }
        Ok(accepted)
    }

    /// Waits for the producer to close, and then for its threads.
    pub(crate) fn stop_after<F: Future>(&self, closing: F) -> F::Output {
        let output = self.block_on(closing);
        self.0.pool.stop();
        output
    }
}

impl driver::Runtime for Reactor {
    type Socket = Socket;

    const CALLERS_MAY_BLOCK: bool = true;

    /// Each producer has a reactor of its own.
    fn current() -> io::Result<Self> {
        let (poller, unparker) = Poller::new()?;
        let (sources, pool) = (poller.sources(), Arc::default());
        let (scheduler, flood) = (Scheduler::new(poller, unparker), FloodGauge::default());
        Ok(Self(Arc::new(Inner { scheduler, flood, sources, pool })))
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.scheduler.spawn(Box::pin(task));
    }

    fn spawn_blocking(&self, job: impl FnOnce() + Send + 'static) {
        // Whoever waits for a job that was dropped is told so.
        let _ = self.0.pool.spawn(Box::new(job));
    }

    async fn connect(&self, address: SocketAddr) -> io::Result<Socket> {
        self.0.sources.connect(address).await
    }

    async fn sleep_until(&self, deadline: Instant) {
        self.0.sources.sleep_until(deadline).await;
    }

    fn note_idleness(&self, is_idle: impl FnOnce() -> bool) {
        self.0.scheduler.set_idle(is_idle());
    }
}

impl fmt::Debug for Reactor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reactor").finish_non_exhaustive()
    }
}
