//! TLS sessions.

mod connector;
mod material;
mod stream;

pub(super) use self::connector::Connector;
pub(super) use self::stream::TlsStream;
