//! What the driver needs of a runtime.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use crate::socket::Socket;
use crate::user_code::catch;

pub(super) type BoxFuture<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// Sockets, a timer and a way to run things: all that a [`Producer`](super::Producer) needs.
pub trait Runtime: Clone + Send + Sync + 'static {
    /// A connected TCP socket.
    type Socket: Socket + Send;

    /// Whether each caller has a thread to itself. If so, callers unpack replies themselves, and
    /// never yield.
    const CALLERS_MAY_BLOCK: bool = false;

    /// The runtime that the calling code runs on, if it has such a notion.
    fn current() -> io::Result<Self> {
        Err(io::Error::other("this runtime must be given to `with_runtime`"))
    }

    /// Runs `task` in the background. A runtime that is shutting down drops it.
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static);

    /// Runs `job` on a thread where it may block. A runtime that is shutting down drops it.
    ///
    /// Jobs must not wait for each other's threads: a callback may block until a host name has
    /// been resolved by another job.
    fn spawn_blocking(&self, job: impl FnOnce() + Send + 'static);

    /// Connects to `address`, with Nagle's algorithm off.
    fn connect(&self, address: SocketAddr)
    -> impl Future<Output = io::Result<Self::Socket>> + Send;

    /// Ends when [`now`](Self::now) has reached `deadline`.
    fn sleep_until(&self, deadline: Instant) -> impl Future<Output = ()> + Send;

    /// Wakes `waker` once the tasks that are ready on this thread have had their turn, and returns
    /// `true`. This is for an executor where a task that wakes others also wakes a thread for each.
    /// By default it does nothing, and returns `false`.
    fn wake_later(&self, _waker: &Waker) -> bool {
        false
    }

    /// The runtime's clock.
    fn now(&self) -> Instant {
        Instant::now()
    }

    /// Called each time that the producer's task has been polled, for a runtime that polls it
    /// less keenly while [nothing is under way](crate::Core::is_idle).
    fn note_idleness(&self, _is_idle: impl FnOnce() -> bool) {}
}

/// A runtime whose sockets and tasks stay on one thread. See
/// [`Producer::with_local`](super::Producer::with_local).
pub trait LocalRuntime: Clone + 'static {
    /// A connected TCP socket.
    type Socket: Socket;

    /// Runs `task` in the background. Only a transaction's checks need this.
    fn spawn(&self, task: impl Future<Output = ()> + 'static);

    /// Connects to `address`, with Nagle's algorithm off.
    fn connect(&self, address: SocketAddr) -> impl Future<Output = io::Result<Self::Socket>>;

    /// Ends when [`Instant::now`] has reached `deadline`.
    fn sleep_until(&self, deadline: Instant) -> impl Future<Output = ()>;
}

/// Stands for the runtime in a handle whose task runs on a [`LocalRuntime`]. Such a handle can go to
/// any thread, and work that blocks gets plain threads.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Local;

/// What callers and the task need of any runtime.
pub(super) trait Threads: Send + Sync {
    fn now(&self) -> Instant;
    fn spawn_blocking(&self, job: Box<dyn FnOnce() + Send>);
    fn callers_may_block(&self) -> bool;
}

impl<R: Runtime> Threads for R {
    fn now(&self) -> Instant {
        Runtime::now(self)
    }

    fn spawn_blocking(&self, job: Box<dyn FnOnce() + Send>) {
        Runtime::spawn_blocking(self, job);
    }

    fn callers_may_block(&self) -> bool {
        R::CALLERS_MAY_BLOCK
    }
}

impl Threads for Local {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn spawn_blocking(&self, job: Box<dyn FnOnce() + Send>) {
        // Whoever waits for a job that was dropped is told so.
        let _ = std::thread::Builder::new().name("rmq".into()).spawn(job);
    }

    fn callers_may_block(&self) -> bool {
        false
    }
}

/// What opening a connection needs of any runtime.
pub(super) trait Network: Clone + 'static {
    type Socket: Socket;
    type Boxed<T>: Future<Output = T> + Unpin;

    fn threads(&self) -> &dyn Threads;
    fn connect(&self, address: SocketAddr) -> Self::Boxed<io::Result<Self::Socket>>;
    fn sleep_until(&self, deadline: Instant) -> Self::Boxed<()>;
}

/// Runs `job` where it may block, as a blocking checker needs. Gives `None` if it panicked or the
/// runtime dropped it.
pub fn offload<R: Runtime, T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
    runtime: &R,
    job: F,
) -> impl Future<Output = Option<T>> + Send + use<R, T, F> {
    run_blocking(runtime, job)
}

pub(super) fn run_blocking<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
    threads: &dyn Threads,
    job: F,
) -> impl Future<Output = Option<T>> + Send + use<T, F> {
    let (sender, receiver) = oneshot::async_channel();
    threads.spawn_blocking(Box::new(move || drop(sender.send(catch(job)))));
    async { receiver.await.ok()?.ok() }
}

/// `work`'s result, or a time-out if it takes longer than `limit`.
pub(super) async fn within<T>(
    network: &impl Network,
    limit: Duration,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    let timer = network.sleep_until(network.threads().now() + limit);
    unless(timer, work).await.unwrap_or_else(|()| Err(io::ErrorKind::TimedOut.into()))
}

/// `work`'s result, or `event`'s if that comes first.
pub(super) async fn unless<T, E>(
    event: impl Future<Output = E>,
    work: impl Future<Output = T>,
) -> Result<T, E> {
    let (mut work, mut event) = (pin!(work), pin!(event));
    poll_fn(|cx| match work.as_mut().poll(cx) {
        Poll::Ready(result) => Poll::Ready(Ok(result)),
        Poll::Pending => event.as_mut().poll(cx).map(Err),
    })
    .await
}
