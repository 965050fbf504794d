//! Begins TLS sessions, with the certificates that are on disk at the time.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use rmq_proto::Address;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection};

use super::material::{Material, invalid};
use super::stream::TlsStream;
use crate::config::{Pem, Tls};
use crate::driver::runtime::{Network, run_blocking};
use crate::error::ConfigError;
use crate::socket::Socket;

#[derive(Clone)]
pub(in crate::driver) struct Connector {
    source: Source,
    server_name: Option<ServerName<'static>>,
}

#[derive(Clone)]
enum Source {
    Fixed(Arc<ClientConfig>),
    Files(Arc<Files>),
}

struct Files {
    tls: Tls,
    last_good: Mutex<(Material, Arc<ClientConfig>)>,
}

impl Connector {
    /// Blocks, to read the certificates.
    pub(in crate::driver) fn new(tls: &Tls) -> Result<Self, ConfigError> {
        let server_name = tls.server_name.clone().map(ServerName::try_from).transpose();
        let server_name = server_name.map_err(|error| invalid(format!("server name: {error}")))?;
        let mut pems = [&tls.ca, &tls.certificate, &tls.key].into_iter().flatten();
        let source = match &tls.custom {
            Some(_) if pems.next().is_some() => {
                return Err(invalid(
                    "a `ClientConfig` of your own cannot be combined with a CA or an identity",
                ));
            }
            Some(custom) => Source::Fixed(custom.clone()),
            None => {
                let material = Material::read(tls)?;
                let config = material.client_config()?;
                if pems.any(|pem| matches!(pem, Pem::File(_))) {
                    let last_good = Mutex::new((material, config));
                    Source::Files(Arc::new(Files { tls: tls.clone(), last_good }))
                } else {
                    Source::Fixed(config)
                }
            }
        };
        Ok(Self { source, server_name })
    }

    pub(in crate::driver) async fn handshake<S: Socket>(
        &self,
        runtime: &impl Network,
        socket: S,
        address: &Address,
    ) -> io::Result<TlsStream<S>> {
        let config = match self.source.clone() {
            Source::Fixed(config) => config,
            Source::Files(files) => run_blocking(runtime.threads(), move || files.current())
                .await
                .ok_or(io::ErrorKind::Interrupted)?,
        };
        let name =
            self.server_name.clone().map_or_else(|| address.host().to_owned().try_into(), Ok);
        let session = ClientConnection::new(config, name.map_err(io::Error::other)?);
        TlsStream::handshake(socket, session.map_err(io::Error::other)?).await
    }
}

impl Files {
    /// Blocks. Unchanged files keep their configuration, and with it the sessions to resume.
    fn current(&self) -> Arc<ClientConfig> {
        let read = Material::read(&self.tls);
        let mut last_good = self.last_good.lock().unwrap_or_else(PoisonError::into_inner);
        let renewal = read.and_then(|material| {
            if material != last_good.0 {
                let config = material.client_config()?;
                *last_good = (material, config);
            }
            Ok(())
        });
        let config = last_good.1.clone();
        drop(last_good);
        if let Err(error) = renewal {
            tracing::warn!(target: "rmq", %error, "the TLS files cannot be used, so the last good ones serve");
        }
        config
    }
}
