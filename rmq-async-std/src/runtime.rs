//! Sockets and timers from async-io, on which both async-std and smol stand.

use std::io::{self, IoSlice};
use std::net::{SocketAddr, TcpStream};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use async_io::{Async, Timer};
use futures_io::AsyncRead;
use rmq_producer_core::driver;

/// How an executor runs things: all that differs between the runtimes built on async-io.
pub trait Executor: Clone + Default + Send + Sync + 'static {
    /// Runs `task` in the background.
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static);

    /// Runs `job` on a thread where it may block.
    fn spawn_blocking(&self, job: impl FnOnce() + Send + 'static);
}

/// The runtime made of async-io's reactor and the executor `E`.
#[derive(Debug, Clone, Default)]
pub struct AsyncIo<E>(pub E);

impl<E: Executor> driver::Runtime for AsyncIo<E> {
    type Socket = Socket;

    fn current() -> io::Result<Self> {
        Ok(Self::default())
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.spawn(task);
    }

    fn spawn_blocking(&self, job: impl FnOnce() + Send + 'static) {
        self.0.spawn_blocking(job);
    }

    async fn connect(&self, address: SocketAddr) -> io::Result<Socket> {
        let stream = Async::<TcpStream>::connect(address).await?;
        stream.get_ref().set_nodelay(true)?;
        Ok(Socket { stream, is_drained: true })
    }

    async fn sleep_until(&self, deadline: Instant) {
        Timer::at(deadline).await;
    }
}

/// A TCP connection on async-io.
#[derive(Debug)]
pub struct Socket {
    stream: Async<TcpStream>,
    /// The last read was short, so another would only waste a system call.
    is_drained: bool,
}

impl driver::Socket for Socket {
    fn assume_readable(&mut self) {
        self.is_drained = false;
    }

    fn set_low_water_mark(&mut self, bytes: usize) -> bool {
        driver::set_low_water_mark(&self.stream, bytes)
    }

    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        if self.is_drained {
            ready!(self.stream.poll_readable(cx))?;
        }
        let result = Pin::new(&mut self.stream).poll_read(cx, buffer);
        self.is_drained = !matches!(result, Poll::Ready(Ok(len)) if len == buffer.len());
        result
    }

    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        loop {
            match driver::send_vectored(&self.stream, slices) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    ready!(self.stream.poll_writable(cx))?;
                }
                result => return Poll::Ready(result),
            }
        }
    }
}
