//! TLS settings.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use rustls::ClientConfig;

/// How to speak TLS to name servers and brokers. Certificates are always verified, and there is
/// no falling back to plain text.
///
/// Files are read again for each new connection, so renewed certificates need no restart. While
/// the files cannot be used, as in the middle of a renewal, the last good ones serve.
///
/// With the `serde` feature it can be deserialized from the keys `ca_file`, `certificate_file`,
/// `key_file` and `server_name`.
///
/// ```
/// # use rmq_producer_core::{Config, Tls};
/// // Brokers advertise IP addresses, which their certificates seldom list.
/// let tls = Tls::new().ca_file("ca.pem").server_name("rocketmq.internal");
/// let config = Config::new("orders-service", "127.0.0.1:9876").tls(tls);
/// ```
#[derive(Debug, Clone, Default)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize), serde(default, deny_unknown_fields))]
#[must_use]
pub struct Tls {
    #[cfg_attr(feature = "serde", serde(rename = "ca_file"))]
    pub(crate) ca: Option<Pem>,
    #[cfg_attr(feature = "serde", serde(rename = "certificate_file"))]
    pub(crate) certificate: Option<Pem>,
    #[cfg_attr(feature = "serde", serde(rename = "key_file"))]
    pub(crate) key: Option<Pem>,
    pub(crate) server_name: Option<String>,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) custom: Option<Arc<ClientConfig>>,
}

#[derive(Clone)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize), serde(from = "PathBuf"))]
pub(crate) enum Pem {
    File(PathBuf),
    Text(Vec<u8>),
}

impl Tls {
    /// Trusts the certificate authorities that the operating system does.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses a rustls configuration of your own, in place of the other settings but
    /// [`server_name`](Self::server_name).
    pub fn with_client_config(config: impl Into<Arc<ClientConfig>>) -> Self {
        Self { custom: Some(config.into()), ..Self::default() }
    }

    /// Trusts only the authorities in this PEM text.
    pub fn ca_pem(self, pem: impl Into<Vec<u8>>) -> Self {
        Self { ca: Some(Pem::Text(pem.into())), ..self }
    }

    /// Trusts only the authorities in this PEM file.
    pub fn ca_file(self, path: impl Into<PathBuf>) -> Self {
        Self { ca: Some(Pem::File(path.into())), ..self }
    }

    /// Presents a client certificate: its chain and its private key, as PEM text.
    pub fn identity_pem(self, chain: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        Self {
            certificate: Some(Pem::Text(chain.into())),
            key: Some(Pem::Text(key.into())),
            ..self
        }
    }

    /// Presents a client certificate: its chain and its private key, as PEM files.
    pub fn identity_files(self, chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self {
            certificate: Some(Pem::File(chain.into())),
            key: Some(Pem::File(key.into())),
            ..self
        }
    }

    /// Expects this name in every server's certificate, instead of the host that was connected to.
    pub fn server_name(self, name: impl Into<String>) -> Self {
        Self { server_name: Some(name.into()), ..self }
    }
}

impl From<PathBuf> for Pem {
    fn from(path: PathBuf) -> Self {
        Self::File(path)
    }
}

/// Never shows the text, which may be a private key.
impl fmt::Debug for Pem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.fmt(f),
            Self::Text(_) => f.write_str("the PEM text"),
        }
    }
}
