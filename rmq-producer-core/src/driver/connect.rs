//! From an address to an open stream: rewriting, resolving, TCP and TLS.

use std::io::{self, IoSlice};
use std::net::ToSocketAddrs;
use std::task::{Context, Poll};
use std::time::Duration;

use rmq_proto::Address;

use super::runtime::before;
use super::{Runtime, Socket, offload};
use crate::config::{AddressRewrite, Dialer};
use crate::error::Rewritten;
use crate::intercept::UserCode;
use crate::{Config, ConfigError};

/// How long one address of a host is tried while it has others.
const PATIENCE: Duration = Duration::from_millis(750);

#[derive(Clone)]
pub(super) struct Connector {
    rewrite: Option<UserCode<AddressRewrite>>,
    dialer: Option<UserCode<Dialer>>,
    #[cfg(feature = "tls")]
    tls: Option<super::tls::Connector>,
}

impl Connector {
    pub(super) fn new(config: &Config) -> Result<Self, ConfigError> {
        #[cfg(feature = "discovery")]
        if let Some(url) = &config.discovery_url {
            super::discovery::parse_url(url)
                .map_err(|error| ConfigError::new("discovery_url", error))?;
        }
        Ok(Self {
            rewrite: config.rewrite_address.clone(),
            dialer: config.dialer.clone(),
            #[cfg(feature = "tls")]
            tls: config.tls.as_ref().map(crate::Tls::connector).transpose()?,
        })
    }

    /// Whether [`new`](Self::new) blocks.
    pub(super) fn reads_files(_config: &Config) -> bool {
        #[cfg(feature = "tls")]
        return _config.tls.is_some();
        #[cfg(not(feature = "tls"))]
        false
    }

    pub(super) async fn connect(
        self,
        runtime: impl Runtime,
        advertised: Address,
        broker: Option<String>,
    ) -> io::Result<Box<dyn Socket>> {
        let Some((UserCode(rewrite), broker)) = self.rewrite.clone().zip(broker) else {
            return self.open(&runtime, &advertised).await;
        };
        let address = offload(&runtime, move || rewrite(&broker, &advertised)).await;
        let address =
            address.ok_or_else(|| io::Error::other("the `rewrite_address` hook panicked"))?;
        let stream = self.open(&runtime, &address).await;
        stream.map_err(|cause| io::Error::new(cause.kind(), Rewritten { cause, address }))
    }

    async fn open(&self, runtime: &impl Runtime, address: &Address) -> io::Result<Box<dyn Socket>> {
        let socket = match &self.dialer {
            Some(UserCode(dial)) => dial(address).await?,
            None => Box::new(connect_tcp(runtime, address).await?),
        };
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return Ok(Box::new(tls.handshake(runtime, socket, address).await?));
        }
        Ok(socket)
    }
}

impl Socket for Box<dyn Socket> {
    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        (**self).poll_read(cx, buffer)
    }

    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        (**self).poll_write(cx, slices)
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        (**self).poll_flush(cx)
    }
}

/// Resolves a host name afresh, off the executor, and tries each of its addresses in turn.
pub(super) async fn connect_tcp<R: Runtime>(
    runtime: &R,
    address: &Address,
) -> io::Result<R::Socket> {
    if let Some(address) = address.to_socket_addr() {
        return runtime.connect(address).await;
    }
    let address = address.clone();
    let resolved =
        offload(runtime, move || (address.host(), address.port()).to_socket_addrs()).await;
    let mut result = Err(io::Error::new(io::ErrorKind::NotFound, "the host name has no address"));
    let mut addresses = resolved.ok_or(io::ErrorKind::Interrupted)?.map_err(unknown_host)?;
    while let Some(address) = addresses.next() {
        // One that swallows packets must leave time for the next.
        result = if addresses.len() == 0 {
            runtime.connect(address).await
        } else {
            let connected =
                before(runtime, runtime.now() + PATIENCE, runtime.connect(address)).await;
            connected.unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into()))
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
