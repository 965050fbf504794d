//! From an address to an open stream: rewriting, resolving, TCP and TLS.

use std::io::{self, IoSlice};
use std::net::ToSocketAddrs;
use std::task::{Context, Poll};
use std::time::Duration;

use rmq_proto::Address;

use super::runtime::{Network, run_blocking, within};
use crate::config::{AddressRewrite, Config, Dialer};
use crate::error::{ConfigError, Rewritten};
use crate::socket::Socket;
use crate::user_code::UserCode;

/// How long one address of a host is tried while it has others.
const ADDRESS_TIMEOUT: Duration = Duration::from_millis(750);

#[derive(Clone)]
pub(super) struct Connector {
    rewrite: Option<UserCode<AddressRewrite>>,
    dialer: Option<UserCode<Dialer>>,
    #[cfg(feature = "tls")]
    tls: Option<super::tls::Connector>,
}

impl Connector {
    pub(super) fn new(config: &Config) -> Result<Self, ConfigError> {
        Ok(Self {
            rewrite: config.rewrite_address.clone(),
            dialer: config.dialer.clone(),
            #[cfg(feature = "tls")]
            tls: config.tls.as_ref().map(super::tls::Connector::new).transpose()?,
        })
    }

    /// Whether [`new`](Self::new) blocks.
    pub(super) fn reads_files(_config: &Config) -> bool {
        #[cfg(feature = "tls")]
        return _config.tls.is_some();
        #[cfg(not(feature = "tls"))]
        false
    }

    pub(super) async fn connect<N: Network>(
        self,
        runtime: N,
        advertised: Address,
        broker: Option<String>,
    ) -> io::Result<Stream<N::Socket>> {
        let Some((UserCode(rewrite), broker)) = self.rewrite.clone().zip(broker) else {
            return self.open(&runtime, &advertised).await;
        };
        let address = run_blocking(runtime.threads(), move || rewrite(&broker, &advertised)).await;
        let address =
            address.ok_or_else(|| io::Error::other("the `rewrite_address` hook panicked"))?;
        let stream = self.open(&runtime, &address).await;
        stream.map_err(|cause| io::Error::new(cause.kind(), Rewritten { cause, address }))
    }

    async fn open<N: Network>(
        &self,
        runtime: &N,
        address: &Address,
    ) -> io::Result<Stream<N::Socket>> {
        let socket = match &self.dialer {
            Some(UserCode(dial)) => Stream::Dialed(dial(address).await?),
            None => Stream::Tcp(connect_tcp(runtime, address).await?),
        };
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return Ok(Stream::Tls(Box::new(tls.handshake(runtime, socket, address).await?)));
        }
        Ok(socket)
    }
}

/// An open connection, whose runtime's own socket is an `S`.
pub(super) enum Stream<S> {
    Tcp(S),
    Dialed(Box<dyn Socket + Send>),
    #[cfg(feature = "tls")]
    Tls(Box<super::tls::TlsStream<Self>>),
}

impl<S: Socket> Stream<S> {
    #[inline]
    fn socket(&mut self) -> &mut dyn Socket {
        match self {
            Self::Tcp(socket) => socket,
            Self::Dialed(socket) => &mut **socket,
            #[cfg(feature = "tls")]
            Self::Tls(socket) => &mut **socket,
        }
    }
}

impl<S: Socket> Socket for Stream<S> {
    fn assume_readable(&mut self) {
        self.socket().assume_readable();
    }

    fn set_low_water_mark(&mut self, bytes: usize) -> bool {
        self.socket().set_low_water_mark(bytes)
    }

    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        self.socket().poll_read(cx, buffer)
    }

    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.socket().poll_write(cx, slices)
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket().poll_flush(cx)
    }
}

/// Resolves a host name afresh, off the executor, and tries each of its addresses in turn.
pub(super) async fn connect_tcp<R: Network>(
    runtime: &R,
    address: &Address,
) -> io::Result<R::Socket> {
    if let Some(address) = address.to_socket_addr() {
        return runtime.connect(address).await;
    }
    let address = address.clone();
    let resolved =
        run_blocking(runtime.threads(), move || (address.host(), address.port()).to_socket_addrs())
            .await;
    let mut result = Err(io::Error::new(io::ErrorKind::NotFound, "the host name has no address"));
    let mut addresses = resolved.ok_or(io::ErrorKind::Interrupted)?.map_err(unknown_host)?;
    while let Some(address) = addresses.next() {
        // One that swallows packets must leave time for the next.
        result = if addresses.len() == 0 {
            runtime.connect(address).await
        } else {
            within(runtime, ADDRESS_TIMEOUT, runtime.connect(address)).await
        };
        if result.is_ok() {
            break;
        }
    }
    result
}

/// The standard library gives no kind to the resolver's own errors.
fn unknown_host(error: io::Error) -> io::Error {
    const WSAHOST_NOT_FOUND: i32 = 11001;
    match error.raw_os_error() {
        None | Some(WSAHOST_NOT_FOUND) => io::Error::new(io::ErrorKind::NotFound, error),
        Some(_) => error,
    }
}
