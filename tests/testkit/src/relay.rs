use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::num::NonZeroU64;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use crate::net::{DEFAULT_TIMEOUT, Listener, Port, Socket, lock};

const MAX_CHUNK: usize = 16 << 10;
/// Bounds what is on its way in one direction of one connection.
const MAX_CHUNKS_UNDER_WAY: usize = 1024;
/// How much unused time a rate-limited link may make up for, since threads wake late.
const CATCH_UP: Duration = Duration::from_millis(10);

/// Forwards TCP connections to a target, over a link that can be slow or cut. It stops on drop.
///
/// ```
/// use std::time::Duration;
/// use rmq_testkit::{Cluster, Relay};
///
/// let cluster = Cluster::start();
/// let broker = cluster.broker("a");
/// let relay = Relay::start(broker.address());
/// relay.set_rate(2_000_000);
/// relay.set_delay(Duration::from_millis(20));
/// broker.advertise(relay.address());
/// ```
pub struct Relay {
    listener: Listener,
    link: Arc<Mutex<Link>>,
}

#[derive(Default)]
struct Link {
    rate: Option<NonZeroU64>,
    delay: Duration,
    /// Connections that began in an earlier era are forgotten.
    era: u64,
    /// For each [`Direction`], when the bytes taken so far have passed.
    busy_until: [Option<Instant>; 2],
}

#[derive(Clone, Copy)]
enum Direction {
    ToTarget,
    FromTarget,
}

impl Relay {
    /// Starts a relay with no limit and no delay.
    ///
    /// # Panics
    ///
    /// If a loopback port cannot be opened.
    pub fn start(target: SocketAddr) -> Self {
        let link = Arc::<Mutex<Link>>::default();
        let shared = link.clone();
        let listener = Listener::bind(Ipv4Addr::LOCALHOST.into(), move |_, client| {
            let era = lock(&shared).era;
            let stream = TcpStream::connect_timeout(&target, DEFAULT_TIMEOUT);
            if let Ok(server) = stream.and_then(|stream| client.sibling(stream)) {
                thread::scope(|scope| {
                    scope.spawn(|| forward(&shared, era, Direction::FromTarget, &server, client));
                    forward(&shared, era, Direction::ToTarget, client, &server);
                });
            }
        });
        Self { listener: listener.expect("a loopback port is free"), link }
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.listener.address()
    }

    /// Limits each direction to this many bytes a second, over all connections. 0 lifts the limit.
    pub fn set_rate(&self, bytes_per_second: u64) {
        lock(&self.link).rate = NonZeroU64::new(bytes_per_second);
    }

    /// Holds bytes back for `delay` in each direction, so a round trip grows by twice that.
    pub fn set_delay(&self, delay: Duration) {
        lock(&self.link).delay = delay;
    }

    /// Closes every connection, losing what is on its way, and goes on accepting new ones.
    pub fn cut_connections(&self) {
        self.listener.cut();
    }

    /// Swallows all that the open connections carry from now on, and tells neither end, as a NAT
    /// does that has lost its table. New connections work.
    pub fn forget_connections(&self) {
        lock(&self.link).era += 1;
    }

    /// Closes every connection and refuses new ones.
    pub fn stop(&self) {
        self.listener.stop();
    }

    /// Listens again on the same port.
    ///
    /// # Panics
    ///
    /// If something else has taken the port.
    pub fn restart(&self) {
        self.listener.restart().expect("the relay's port is free");
    }
}

impl fmt::Debug for Relay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Relay").field(&self.address()).finish()
    }
}

impl Link {
    /// Small enough that a slow link trickles instead of bursting.
    fn chunk_size(&self) -> usize {
        let per_tick = self.rate.map_or(u64::MAX, |rate| rate.get() / 100);
        per_tick.clamp(1, MAX_CHUNK as u64) as usize
    }

    /// Books `len` bytes. Gives when they have left, and when they arrive.
    fn transmit(&mut self, direction: Direction, len: usize) -> (Instant, Instant) {
        let mut left = Instant::now();
        if let Some(rate) = self.rate {
            let busy_until = &mut self.busy_until[direction as usize];
            let start = busy_until.map_or(left, |busy| (busy + CATCH_UP).max(left) - CATCH_UP);
            left = start + Duration::from_secs_f64(len as f64 / rate.get() as f64);
            *busy_until = Some(left);
        }
        (left, left + self.delay)
    }
}

/// Copies one direction. Reading and writing are apart, so that a delay does not limit the rate.
fn forward(link: &Mutex<Link>, era: u64, direction: Direction, mut from: &Socket, mut to: &Socket) {
    let (sender, receiver) = mpsc::sync_channel::<(Instant, Vec<u8>)>(MAX_CHUNKS_UNDER_WAY);
    let close_both = move || [from, to].map(Socket::close);
    let write = move || -> io::Result<()> {
        for (arrival, chunk) in receiver {
            to.idle_until(arrival);
            to.write_all(&chunk)?;
        }
        to.finish_writing()
    };
    thread::scope(move |scope| {
        scope.spawn(move || write().map_err(|_| close_both()));
        let mut buffer = [0; MAX_CHUNK];
        loop {
            let size = lock(link).chunk_size();
            let Ok(len @ 1..) = from.read(&mut buffer[..size]) else { break };
            if lock(link).era != era {
                continue;
            }
            let (left, arrival) = lock(link).transmit(direction, len);
            if sender.send((arrival, buffer[..len].to_vec())).is_err() {
                break;
            }
            from.idle_until(left);
        }
    });
}
