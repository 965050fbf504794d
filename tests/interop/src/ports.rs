use std::{
    io,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    ops::Range,
    sync::atomic::{AtomicUsize, Ordering},
};

/// Below the range that systems hand out to outgoing connections.
const PORTS: Range<u16> = 20_000..30_000;
const BLOCK: u16 = 5;

/// A server's port and its neighbours: a broker also listens two below and one above.
///
/// A listener on the block's first port keeps other harnesses away while the server is down.
#[derive(Debug)]
pub(crate) struct Ports {
    _claim: TcpListener,
    first: u16,
}

impl Ports {
    pub(crate) fn reserve() -> io::Result<Self> {
        // Never starting at the same block keeps a client that outlives its cluster off the next.
        static RESERVED: AtomicUsize = AtomicUsize::new(0);
        let reserved = RESERVED.fetch_add(1, Ordering::Relaxed);
        let blocks = PORTS.step_by(BLOCK.into());
        let start = (std::process::id() as usize * 37 + reserved) % blocks.len();
        let mut candidates = blocks.clone().skip(start).chain(blocks);
        candidates
            .find_map(|first| Self::claim(first).ok())
            .ok_or_else(|| io::Error::other("no free block of loopback ports"))
    }

    fn claim(first: u16) -> io::Result<Self> {
        let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        let claim = bind(first)?;
        (first + 1..first + BLOCK).try_for_each(|port| bind(port).map(drop))?;
        Ok(Self { _claim: claim, first })
    }

    pub(crate) fn main(&self) -> u16 {
        self.first + 3
    }

    /// A broker's replication port, the controller's port, or the proxy's gRPC port.
    pub(crate) fn side(&self) -> u16 {
        self.main() + 1
    }

    pub(crate) fn side_address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.side()).into()
    }
}
