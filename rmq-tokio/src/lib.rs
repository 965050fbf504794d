//! A RocketMQ producer for [tokio].
//!
//! ```no_run
//! use rmq_tokio::{Config, Message, Producer};
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let producer = Producer::connect(Config::new("orders-service", "127.0.0.1:9876")).await?;
//! let message = Message::new("orders", "hello").tag("created").key("order-42");
//! let receipt = producer.send(message).await?;
//!
//! let delivery = producer.enqueue(Message::new("orders", "next")).await?; // waits only for room
//! let receipt = delivery.await?;
//! producer.close().await?;
//! # Ok(())
//! # }
//! ```
//!
//! The runtime must have its I/O and time drivers enabled. The methods are documented on
//! [`driver::Producer`], which is the same on every runtime.

use std::io::{self, IoSlice, Read};
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker, ready};
use std::time::Instant;

pub use rmq_producer_core::driver::{self, Delivery};
pub use rmq_producer_core::types::*;
use socket2::SockRef;
use tokio::io::{AsyncRead, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::runtime::Handle;

/// A producer on tokio. See [`driver::Producer`].
pub type Producer = driver::Producer<Tokio>;
/// A producer of transactional messages on tokio. See [`driver::TransactionProducer`].
pub type TransactionProducer = driver::TransactionProducer<Tokio>;
/// A stored half message whose local step is under way. See [`driver::Transaction`].
pub type Transaction = driver::Transaction<Tokio>;

/// A tokio runtime, as a producer uses it. Make one from a [`Handle`] to start a producer from
/// outside that runtime.
#[derive(Debug, Clone)]
pub struct Tokio(Handle);

impl From<Handle> for Tokio {
    fn from(handle: Handle) -> Self {
        Self(handle)
    }
}

impl driver::Runtime for Tokio {
    type Socket = Socket;

    fn current() -> io::Result<Self> {
        Handle::try_current().map(Self).map_err(io::Error::other)
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.spawn(task);
    }

    fn spawn_blocking(&self, job: impl FnOnce() + Send + 'static) {
        self.0.spawn_blocking(job);
    }

    async fn connect(&self, address: SocketAddr) -> io::Result<Socket> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(Socket { stream, may_be_readable: false })
    }

    fn sleep_until(&self, deadline: Instant) -> impl Future<Output = ()> + Send {
        // The caller may be outside the runtime.
        let _context = self.0.enter();
        tokio::time::sleep_until(deadline.into())
    }

    /// A yield hands its waker to the worker, which wakes it between tasks. However many tasks that
    /// wakes in turn, the worker then calls on only one other.
    fn wake_later(&self, waker: &Waker) -> bool {
        self.0.metrics().num_workers() > 1
            && pin!(tokio::task::yield_now()).poll(&mut Context::from_waker(waker)).is_pending()
    }

    #[inline]
    fn now(&self) -> Instant {
        tokio::time::Instant::now().into_std()
    }
}

/// A TCP connection on tokio.
#[derive(Debug)]
pub struct Socket {
    stream: TcpStream,
    /// Whatever tokio says.
    may_be_readable: bool,
}

impl driver::Socket for Socket {
    fn assume_readable(&mut self) {
        self.may_be_readable = true;
    }

    fn set_low_water_mark(&mut self, bytes: usize) -> bool {
        driver::set_low_water_mark(&self.stream, bytes)
    }

    #[inline]
    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        if self.may_be_readable {
            match (&*SockRef::from(&self.stream)).read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.may_be_readable = false
                }
                result => return Poll::Ready(result),
            }
        }
        let mut buffer = ReadBuf::new(buffer);
        Pin::new(&mut self.stream).poll_read(cx, &mut buffer).map_ok(|()| buffer.filled().len())
    }

    #[inline]
    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.stream.poll_write_ready(cx))?;
            match self
                .stream
                .try_io(Interest::WRITABLE, || driver::send_vectored(&self.stream, slices))
            {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return Poll::Ready(result),
            }
        }
    }
}
