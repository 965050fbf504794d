use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::str::FromStr;
use std::sync::Arc;

/// The longest name that DNS has.
const MAX_HOST_LEN: usize = 253;

/// A server's host and port. A host name stays a name, to be resolved at each connect.
///
/// Parses `host:port`, `[v6]:port`, Java's unbracketed `v6:port`, and `http://host:port`, which
/// cloud providers use for a plain TCP endpoint.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    host: Arc<str>,
    port: u16,
}

/// Text that is not an [`Address`], or not a list of them.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a `host:port` address: {reason}")]
pub struct AddressError {
    text: String,
    reason: &'static str,
}

impl AddressError {
    fn new(text: &str, reason: &'static str) -> Self {
        let text = text.chars().take(300).collect();
        Self { text, reason }
    }
}

impl Address {
    /// The most addresses in a list.
    pub const MAX_LIST: usize = 256;

    /// An address from a host name or an IP address, and a port.
    pub fn new(host: &str, port: u16) -> Self {
        let host = host.into();
        Self { host, port }
    }

    /// Parses a list separated by `;` or `,`. Skips empty items and repeats; the rest must be
    /// at least one valid address.
    pub fn parse_list(list: &str) -> Result<Vec<Self>, AddressError> {
        let mut addresses = Vec::new();
        for item in list.split([';', ',']).filter(|item| !item.trim().is_empty()) {
            let address = item.parse()?;
            if !addresses.contains(&address) {
                addresses.push(address);
            }
            if addresses.len() > Self::MAX_LIST {
                return Err(AddressError::new(list, "the list has over 256 items"));
            }
        }
        if addresses.is_empty() {
            return Err(AddressError::new(list, "it is empty"));
        }
        Ok(addresses)
    }

    /// Reads the reply of an HTTP discovery server, whose first line is a list.
    pub fn parse_discovery(reply: &[u8]) -> Result<Vec<Self>, AddressError> {
        let reply = String::from_utf8_lossy(reply);
        let mut lines = reply.trim_start_matches('\u{feff}').trim_start().lines();
        Self::parse_list(lines.next().unwrap_or_default())
    }

    /// The host name or IP address, without brackets.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The TCP port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The socket address, if the host needs no resolving.
    pub fn to_socket_addr(&self) -> Option<SocketAddr> {
        let ip: IpAddr = self.host.parse().ok()?;
        Some(SocketAddr::new(ip, self.port))
    }

    /// The namespace that a cloud endpoint such as `MQ_INST_1_x.example.com` stands for.
    pub fn instance_id(&self) -> Option<&str> {
        let (label, _) = self.host.split_once('.')?;
        label.strip_prefix("MQ_INST_")?.contains('_').then_some(label)
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self::new(&address.ip().to_string(), address.port())
    }
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let text = text.trim();
        let error = |reason| AddressError::new(text, reason);
        let endpoint = match text.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => {
                rest.trim_end_matches('/')
            }
            Some(_) => return Err(error("the only scheme allowed is `http://`")),
            None => text,
        };
        let (host, port) = endpoint.rsplit_once(':').ok_or_else(|| error("it has no port"))?;
        let port = port.parse().ok().filter(|number| *number != 0 && !port.starts_with('+'));
        let port = port.ok_or_else(|| error("the port is not a number from 1 to 65535"))?;

        let bare = host.strip_circumfix('[', ']').unwrap_or(host);
        // A zone, as in `fe80::1%eth0`, is left for the resolver.
        let is_v6 = || match bare.split_once('%') {
            Some((ip, zone)) => ip.parse::<Ipv6Addr>().is_ok() && is_name(zone),
            None => bare.parse::<Ipv6Addr>().is_ok(),
        };
        if bare.len() > MAX_HOST_LEN || !(is_name(host) || is_v6()) {
            return Err(error("the host is neither a name nor an IP address"));
        }
        Ok(Self::new(bare, port))
    }
}

fn is_name(text: &str) -> bool {
    !text.is_empty()
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
