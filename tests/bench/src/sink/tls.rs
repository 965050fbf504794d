//! TLS for whoever begins with a handshake, as a broker in permissive mode has it.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    path::Path,
    sync::Arc,
};

use anyhow::Result;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

/// The first byte of a handshake. A frame that began with it would be far over the size limit.
const HANDSHAKE: u8 = 0x16;

pub(super) trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

#[derive(Clone)]
pub(super) struct Acceptor(Arc<ServerConfig>);

impl Acceptor {
    /// Makes a self-signed certificate, and writes it to `file` for clients to trust.
    pub(super) fn new(file: Option<&Path>) -> Result<Self> {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()])?;
        if let Some(file) = file {
            fs::write(file, made.cert.pem())?;
        }
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![made.cert.into()], made.signing_key.into())?;
        Ok(Self(Arc::new(config)))
    }

    pub(super) fn accept(&self, socket: TcpStream) -> Result<Box<dyn Stream>> {
        socket.set_nodelay(true)?;
        let mut first = [0];
        socket.peek(&mut first)?;
        Ok(match first {
            [HANDSHAKE] => {
                Box::new(StreamOwned::new(ServerConnection::new(self.0.clone())?, socket))
            }
            _ => Box::new(socket),
        })
    }
}
