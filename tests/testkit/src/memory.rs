//! Servers without sockets or threads, on the clock of a tokio runtime.

use std::collections::VecDeque;
use std::error::Error;
use std::future::{poll_fn, ready};
use std::io::{self, IoSlice};
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use rmq_producer_core::{Address, Config, driver};
use rmq_proto::frame::Decoder;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, ReadBuf};
use tokio::runtime::Handle;
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::time::{self, Instant};

use crate::clock::Clock;
use crate::connection::{Connection, begin_frame};
use crate::net::{Monitor, Port, lock};
use crate::script::Outgoing;
use crate::state::{ServerId, State};
use crate::{Builder, Cluster};

/// What a connection holds in each direction before a write waits.
const BUFFER: usize = 256 << 10;
/// A 5.x broker's `transactionCheckInterval`.
const CHECK_INTERVAL: Duration = Duration::from_secs(30);

impl Builder {
    /// Starts the servers as tasks of the current tokio runtime, with no sockets or threads.
    /// Producers reach them through [`Cluster::config`].
    ///
    /// They go by that runtime's clock, so under paused time nothing really waits. Delayed and
    /// timer messages are delivered when they are due, and brokers check transactions every 30 s.
    /// The `wait_for` methods would block the runtime: let time pass with `tokio::time::sleep`.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn start_in_memory(self) -> Cluster {
        let mut clock = Clock::default();
        clock.runtime = Some(Handle::current());
        let cluster = Cluster::launch(self.plan, clock).expect("there is no port to open");
        let first = Instant::now() + CHECK_INTERVAL;
        tokio::spawn(check_transactions(Arc::downgrade(&cluster.state), first));
        cluster
    }
}

impl Cluster {
    /// Default settings for a producer of `group` on this cluster, in memory or not.
    pub fn config(&self, group: &str) -> Config {
        let config = Config::new(group, self.name_servers());
        let Some(runtime) = self.state.read(|state| state.clock.runtime.clone()) else {
            return config;
        };
        let state = self.state.clone();
        config.dialer(move |address| ready(dial(&state, &runtime, address)))
    }
}

async fn check_transactions(state: Weak<Monitor<State>>, first: Instant) {
    let mut scans = time::interval_at(first, CHECK_INTERVAL);
    // Scans in a burst would use up a half's checks before its producer could answer one.
    scans.set_missed_tick_behavior(time::MissedTickBehavior::Skip);
    loop {
        scans.tick().await;
        let Some(state) = state.upgrade() else { return };
        state.update(|state| {
            for index in 0..state.brokers.len() {
                let node = state.node(ServerId::Broker(index));
                if node.listening.is_some() && !node.paused {
                    state.with_broker(index, |broker, now| broker.check_due_transactions(now));
                }
            }
        });
    }
}

/// Where a server in memory listens.
pub(crate) struct MemoryPort {
    state: Arc<Monitor<State>>,
    server: ServerId,
    address: Mutex<SocketAddr>,
}

impl MemoryPort {
    pub(crate) fn open(state: &Arc<Monitor<State>>, server: ServerId) -> Self {
        let port = Self { state: state.clone(), server, address: Mutex::new(new_address(state)) };
        port.listen_on(Some(port.address()));
        port
    }

    /// Also closes every connection.
    fn listen_on(&self, address: Option<SocketAddr>) {
        self.state.update(|state| state.node(self.server).listening = address);
        self.cut();
    }
}

/// On the discard port, so that a producer which dials it for real reaches nothing.
fn new_address(state: &Monitor<State>) -> SocketAddr {
    let number = state.update(|state| {
        state.addresses += 1;
        state.addresses
    });
    (Ipv4Addr::from_bits(Ipv4Addr::LOCALHOST.to_bits() + number), 9).into()
}

impl Port for MemoryPort {
    fn address(&self) -> SocketAddr {
        *lock(&self.address)
    }

    fn cut(&self) {
        self.state.update(|state| {
            while let Some((connection, _)) = state.node(self.server).writers.pop_first() {
                state.disconnect(self.server, connection);
            }
        });
    }

    fn stop(&self) {
        self.listen_on(None);
    }

    fn restart(&self) -> io::Result<()> {
        self.listen_on(Some(self.address()));
        Ok(())
    }

    fn relocate(&self) -> io::Result<SocketAddr> {
        *lock(&self.address) = new_address(&self.state);
        self.restart().map(|()| self.address())
    }
}

fn dial(
    state: &Arc<Monitor<State>>,
    runtime: &Handle,
    address: &Address,
) -> io::Result<Box<dyn driver::Socket + Send>> {
    let (sender, outgoing) = mpsc::unbounded_channel();
    let timers = runtime.clone();
    let write = move |delay: Duration, item| {
        if delay.is_zero() {
            return sender.send(item).is_ok();
        }
        let _context = timers.enter();
        let (due, sender) = (time::sleep(delay), sender.downgrade());
        timers.spawn(async move {
            due.await;
            sender.upgrade().map(|sender| sender.send(item))
        });
        true
    };
    let accepted = state.update(|state| {
        let address = address.to_socket_addr()?;
        let (server, node) =
            state.nodes.iter_mut().find(|(_, node)| node.listening == Some(address))?;
        let id = node.accepted as u64;
        node.accept(id, Box::new(write));
        Some((*server, id))
    });
    let (server, id) = accepted.ok_or(io::ErrorKind::ConnectionRefused)?;

    let (state, (client, stream)) = (state.clone(), tokio::io::duplex(BUFFER));
    runtime.spawn(async move {
        let connection = Connection { state: &state, server, id };
        let (reader, writer) = tokio::io::split(stream);
        // Writing goes first, so that a connection which was cut reads nothing more.
        tokio::select! {
            biased;
            _ = write_answers(writer, outgoing) => {}
            _ = read_requests(&connection, reader) => {}
        }
        state.update(|state| state.disconnect(server, id));
    });
    Ok(Box::new(ClientEnd::new(client)))
}

async fn write_answers(
    mut writer: impl AsyncWrite + Unpin,
    mut outgoing: UnboundedReceiver<Outgoing>,
) -> io::Result<()> {
    while let Some(Outgoing::Bytes(bytes)) = outgoing.recv().await {
        writer.write_all(&bytes).await?;
    }
    Ok(())
}

async fn read_requests(
    connection: &Connection<'_>,
    mut reader: impl AsyncRead + Unpin,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    let mut decoder = Decoder::default();
    loop {
        let mut bytes = begin_frame(&mut decoder, reader.read_u32().await?.to_be_bytes())?;
        reader.read_exact(&mut bytes[4..]).await?;
        poll_fn(|cx| {
            connection.state.update(|state| state.node(connection.server).poll_running(cx))
        })
        .await;
        if !connection.handle(&mut decoder, bytes)? {
            return Ok(());
        }
    }
}

/// It heeds a low-water mark, as a socket on Linux does.
struct ClientEnd {
    stream: DuplexStream,
    unread: VecDeque<u8>,
    low_water_mark: usize,
    is_readable: bool,
}

impl ClientEnd {
    fn new(stream: DuplexStream) -> Self {
        Self { stream, unread: VecDeque::new(), low_water_mark: 1, is_readable: false }
    }
}

impl driver::Socket for ClientEnd {
    fn assume_readable(&mut self) {
        self.is_readable = true;
    }

    fn set_low_water_mark(&mut self, bytes: usize) -> bool {
        self.low_water_mark = bytes;
        true
    }

    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        while self.unread.len() < self.low_water_mark {
            let mut chunk = ReadBuf::new(buffer);
            match Pin::new(&mut self.stream).poll_read(cx, &mut chunk)? {
                Poll::Ready(()) if chunk.filled().is_empty() => break,
                Poll::Ready(()) => self.unread.extend(chunk.filled()),
                Poll::Pending if self.is_readable && !self.unread.is_empty() => break,
                Poll::Pending => {
                    self.is_readable = false;
                    return Poll::Pending;
                }
            }
        }
        self.is_readable = true;
        Poll::Ready(io::Read::read(&mut self.unread, buffer))
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, data: &[IoSlice]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, data)
    }
}
