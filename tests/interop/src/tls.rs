use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair,
};

use crate::{Result, Version, artifacts};

/// Who shows a certificate on a cluster that refuses plain text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Tls {
    /// Only the servers.
    Server,
    /// The servers and every client.
    Mutual,
}

/// A cluster's PEM files. Keys are in PKCS #8.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Certificates {
    /// The authority that signed the other certificates.
    pub ca: PathBuf,
    /// A client certificate that the servers accept.
    pub client_certificate: PathBuf,
    /// Its key.
    pub client_key: PathBuf,
    server_certificate: PathBuf,
    server_key: PathBuf,
}

impl Certificates {
    /// The names in the servers' certificate. The last is for server-name overrides.
    pub const SERVER_NAMES: [&str; 4] = ["127.0.0.1", "::1", "localhost", "rocketmq.test"];

    pub(crate) fn generate(folder: &Path, version: Version, class_path: &str) -> Result<Self> {
        let server_key = match version {
            // Its Netty has only RSA cipher suites.
            Version::V4_5 => KeyPair::from_pem(&artifacts::run(
                Command::new("java").args(["-cp", class_path, "RsaKey"]),
            )?)?,
            Version::V4_9 | Version::V5 => KeyPair::generate()?,
        };

        let mut authority = params("rmq-interop CA", &[])?;
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        let ca = folder.join("ca.pem");
        fs::write(&ca, authority.pem())?;

        let issue = |name: &str, hosts: &[&str], usage, key: KeyPair| -> Result<_> {
            let mut params = params(name, hosts)?;
            params.extended_key_usages = vec![usage];
            let paths = ["pem", "key"].map(|extension| folder.join(name).with_extension(extension));
            fs::write(&paths[0], params.signed_by(&key, &authority)?.pem())?;
            fs::write(&paths[1], key.serialize_pem())?;
            Ok(paths)
        };
        let [server_certificate, server_key] =
            issue("server", &Self::SERVER_NAMES, ExtendedKeyUsagePurpose::ServerAuth, server_key)?;
        let [client_certificate, client_key] =
            issue("client", &[], ExtendedKeyUsagePurpose::ClientAuth, KeyPair::generate()?)?;
        Ok(Self { ca, client_certificate, client_key, server_certificate, server_key })
    }

    /// The same options serve every JVM, since a broker is also a client of the name servers.
    pub(crate) fn jvm_options(&self, tls: Tls) -> Vec<String> {
        let client_auth = match tls {
            Tls::Server => "none",
            Tls::Mutual => "require",
        };
        let settings = [
            ("enable", "true"),
            ("test.mode.enable", "false"),
            ("server.mode", "enforcing"),
            ("server.authClient", "true"),
            ("server.need.client.auth", client_auth),
            ("client.authServer", "true"),
        ];
        let files = [
            ("server.certPath", &self.server_certificate),
            ("server.keyPath", &self.server_key),
            ("server.trustCertPath", &self.ca),
            ("client.certPath", &self.client_certificate),
            ("client.keyPath", &self.client_key),
            ("client.trustCertPath", &self.ca),
        ];
        let settings = settings.map(|(key, value)| format!("-Dtls.{key}={value}"));
        let files = files.map(|(key, path)| format!("-Dtls.{key}={}", path.display()));
        [settings, files].concat()
    }
}

fn params(name: &str, hosts: &[&str]) -> Result<CertificateParams> {
    let hosts: Vec<_> = hosts.iter().map(|&host| host.to_owned()).collect();
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(params)
}
