//! Certificates and keys as they were read at one time, and the rustls configuration that they make.

use std::fmt::Display;
use std::fs;
use std::sync::Arc;

use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

use crate::config::{Pem, Tls};
use crate::error::ConfigError;

#[derive(PartialEq)]
pub(super) struct Material {
    ca: Option<Text>,
    certificate: Option<Text>,
    key: Option<Text>,
}

#[derive(PartialEq)]
struct Text {
    /// What it is for and where it came from, for errors.
    label: String,
    pem: Vec<u8>,
}

impl Material {
    /// Blocks, for files.
    pub(super) fn read(tls: &Tls) -> Result<Self, ConfigError> {
        let read =
            |role, pem: &Option<Pem>| pem.as_ref().map(|pem| Text::read(role, pem)).transpose();
        Ok(Self {
            ca: read("the CA", &tls.ca)?,
            certificate: read("the client certificate", &tls.certificate)?,
            key: read("the client key", &tls.key)?,
        })
    }

    /// Blocks, for the system's authorities.
    pub(super) fn client_config(&self) -> Result<Arc<ClientConfig>, ConfigError> {
        let builder = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .map_err(invalid)?
            .with_root_certificates(self.roots()?);
        let config = match (&self.certificate, &self.key) {
            (None, None) => builder.with_no_client_auth(),
            (Some(chain), Some(key)) => {
                builder.with_client_auth_cert(chain.certificates()?, key.private_key()?).map_err(
                    |error| key.fault(format_args!("does not suit {}: {error}", chain.label)),
                )?
            }
            (Some(chain), None) => return Err(chain.fault("needs a `key_file`")),
            (None, Some(key)) => return Err(key.fault("needs a `certificate_file`")),
        };
        Ok(Arc::new(config))
    }

    fn roots(&self) -> Result<RootCertStore, ConfigError> {
        let mut roots = RootCertStore::empty();
        if let Some(ca) = &self.ca {
            let added = ca.certificates()?.into_iter().try_for_each(|root| roots.add(root));
            added.map_err(|error| ca.fault(format_args!("cannot be used: {error}")))?;
        } else {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        if roots.is_empty() {
            return Err(invalid("the system trusts no certificate authority; name one"));
        }
        Ok(roots)
    }
}

impl Text {
    fn read(role: &str, source: &Pem) -> Result<Self, ConfigError> {
        let label = format!("{role} in {source:?}");
        let text = match source {
            Pem::File(path) => fs::read(path)
                .map_err(|error| invalid(format!("{label} cannot be read: {error}")))?,
            Pem::Text(text) => text.clone(),
        };
        // Some editors put a byte-order mark before the first line.
        let pem = text.trim_prefix("\u{feff}".as_bytes()).to_vec();
        Ok(Self { label, pem })
    }

    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
        let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&self.pem).collect();
        let certificates = certificates.ok().filter(|certificates| !certificates.is_empty());
        certificates.ok_or_else(|| self.fault("holds no readable certificate"))
    }

    fn private_key(&self) -> Result<PrivateKeyDer<'static>, ConfigError> {
        // The parser's own message may quote the key.
        PrivateKeyDer::from_pem_slice(&self.pem)
            .map_err(|_| self.fault("holds no unencrypted private key"))
    }

    fn fault(&self, problem: impl Display) -> ConfigError {
        invalid(format!("{} {problem}", self.label))
    }
}

pub(super) fn invalid(reason: impl ToString) -> ConfigError {
    ConfigError::new("tls", reason)
}
