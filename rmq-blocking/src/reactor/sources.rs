//! Sockets and timers, and who waits for them.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice, Read};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use mio::net::TcpStream;
use mio::{Events, Interest, Registry, Token};
use rmq_producer_core::driver;

use super::sync::{Mutex, lock};

/// The token of the waker that unparks the leader.
pub(super) const UNPARK: Token = Token(0);

pub(super) struct Sources {
    registry: Registry,
    last_id: AtomicUsize,
    sockets: Mutex<BTreeMap<Token, Arc<Mutex<Readiness>>>>,
    timers: Mutex<BTreeMap<(Instant, usize), Waker>>,
}

/// What is known of a socket. Events are edges, so a direction is ready until a call blocks.
#[derive(Default)]
struct Readiness {
    readable: bool,
    writable: bool,
    is_closed: bool,
    waker: Option<Waker>,
}

impl Sources {
    pub(super) fn new(registry: Registry) -> Self {
        Self {
            registry,
            last_id: AtomicUsize::new(UNPARK.0),
            sockets: Mutex::default(),
            timers: Mutex::default(),
        }
    }

    pub(super) fn next_timer(&self) -> Option<Instant> {
        lock(&self.timers).first_key_value().map(|((deadline, _), _)| *deadline)
    }

    /// Wakes whoever waits for the sockets in `events`, or for a time up to `now`.
    pub(super) fn dispatch(&self, events: &Events, now: Instant) {
        for event in events {
            let waker = lock(&self.sockets).get(&event.token()).and_then(|readiness| {
                let mut readiness = lock(readiness);
                readiness.is_closed |= event.is_error() || event.is_read_closed();
                readiness.readable |= event.is_readable() || readiness.is_closed;
                readiness.writable |= event.is_writable() || readiness.is_closed;
                readiness.waker.take()
            });
            waker.into_iter().for_each(Waker::wake);
        }
        let pop_due = || {
            lock(&self.timers)
                .first_entry()
                .filter(|timer| timer.key().0 <= now)
                .map(|timer| timer.remove())
        };
        std::iter::from_fn(pop_due).for_each(Waker::wake);
    }

    /// Only tasks sleep. The leader polls them, so it sees each new timer before it parks.
    pub(super) async fn sleep_until(&self, deadline: Instant) {
        struct Timer<'a>(&'a Sources, (Instant, usize));
        impl Drop for Timer<'_> {
            fn drop(&mut self) {
                lock(&self.0.timers).remove(&self.1);
            }
        }

        let timer = Timer(self, (deadline, self.next_id()));
        let mut waker = None::<Waker>;
        poll_fn(|cx| {
            if Instant::now() >= deadline {
                return Poll::Ready(());
            }
            // The entry stays until it is due.
            if waker.as_ref().is_none_or(|old| !old.will_wake(cx.waker())) {
                lock(&self.timers).insert(timer.1, waker.insert(cx.waker().clone()).clone());
            }
            Poll::Pending
        })
        .await;
    }

    pub(super) async fn connect(self: &Arc<Self>, address: SocketAddr) -> io::Result<Socket> {
        let (stream, token) = (TcpStream::connect(address)?, Token(self.next_id()));
        let mut socket = Socket { stream, token, readiness: Arc::default(), sources: self.clone() };
        lock(&self.sockets).insert(token, socket.readiness.clone());
        self.registry.register(
            &mut socket.stream,
            token,
            Interest::READABLE | Interest::WRITABLE,
        )?;

        let is_connected = |stream: &mut TcpStream| match (stream.take_error()?, stream.peer_addr())
        {
            (Some(error), _) => Err(error),
            (None, Err(error)) if error.kind() == ErrorKind::NotConnected => {
                Err(ErrorKind::WouldBlock.into())
            }
            (None, peer) => peer.map(drop),
        };
        poll_fn(|cx| socket.poll_io(cx, |readiness| &mut readiness.writable, is_connected)).await?;
        socket.stream.set_nodelay(true)?;
        Ok(socket)
    }

    fn next_id(&self) -> usize {
        self.last_id.fetch_add(1, Ordering::Relaxed) + 1
    }
}

/// A non-blocking TCP socket. Only the leader uses it, so no event can slip in between a failed
/// call and the clearing of its readiness.
pub(crate) struct Socket {
    stream: TcpStream,
    token: Token,
    readiness: Arc<Mutex<Readiness>>,
    sources: Arc<Sources>,
}

impl Socket {
    fn poll_io<T>(
        &mut self,
        cx: &mut Context<'_>,
        direction: fn(&mut Readiness) -> &mut bool,
        mut call: impl FnMut(&mut TcpStream) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        let mut readiness = lock(&self.readiness);
        while *direction(&mut readiness) {
            match call(&mut self.stream) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    *direction(&mut readiness) = false
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                result => return Poll::Ready(result),
            }
        }
        readiness.waker = Some(cx.waker().clone());
        Poll::Pending
    }
}

impl driver::Socket for Socket {
    fn assume_readable(&mut self) {
        lock(&self.readiness).readable = true;
    }

    fn set_low_water_mark(&mut self, bytes: usize) -> bool {
        driver::set_low_water_mark(&self.stream, bytes)
    }

    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        let result =
            self.poll_io(cx, |readiness| &mut readiness.readable, |stream| stream.read(buffer));
        // A short read has emptied the socket, which saves a call to find that out. Only epoll and
        // kqueue promise another event after one.
        let has_edges = cfg!(any(target_os = "linux", target_os = "macos"));
        if has_edges && matches!(result, Poll::Ready(Ok(len)) if len < buffer.len()) {
            let mut readiness = lock(&self.readiness);
            readiness.readable = readiness.is_closed;
        }
        result
    }

    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.poll_io(
            cx,
            |readiness| &mut readiness.writable,
            |stream| stream.try_io(|| driver::send_vectored(stream, slices)),
        )
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = self.sources.registry.deregister(&mut self.stream);
        lock(&self.sources.sockets).remove(&self.token);
    }
}
