use std::sync::Arc;
use std::{fmt, io};

use rmq_proto::{Address, DecodeError, ResponseCode};
use smol_str::SmolStr;

/// One try at one server that did not succeed.
#[derive(Debug, Clone)]
pub struct Attempt {
    pub(crate) broker: Option<SmolStr>,
    pub(crate) address: Address,
    pub(crate) queue_id: Option<u32>,
    pub(crate) failure: Failure,
}

impl Attempt {
    pub(crate) fn at_name_server(address: Address, failure: Failure) -> Self {
        Self { broker: None, address, queue_id: None, failure }
    }

    /// Whether both met the same answer, or none, at the same server.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        (&self.broker, &self.address, self.code()) == (&other.broker, &other.address, other.code())
    }

    /// The broker's name, or `None` for a name server.
    pub fn broker(&self) -> Option<&str> {
        self.broker.as_deref()
    }

    /// The server's address, as the settings or the route gave it.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// The queue that the message was sent to, if it got that far.
    pub fn queue_id(&self) -> Option<u32> {
        self.queue_id
    }

    /// What went wrong.
    pub fn failure(&self) -> &Failure {
        &self.failure
    }

    /// The response code, if the server answered.
    pub fn code(&self) -> Option<ResponseCode> {
        match self.failure {
            Failure::Response { code, .. } => Some(code),
            _ => None,
        }
    }

    /// The server's reason, if it answered.
    pub fn remark(&self) -> Option<&str> {
        match &self.failure {
            Failure::Response { remark, .. } => Some(remark),
            _ => None,
        }
    }

    /// Whether nothing could be reached at the address that a broker advertises, as happens when
    /// that is a container's or a private one.
    pub fn doubts_advertised_address(&self) -> bool {
        use io::ErrorKind::*;
        let is_unreachable = match &self.failure {
            // Other kinds are this host's own trouble, or come from a server that did answer.
            Failure::Connect(error) => {
                let is_rewritten = error.get_ref().is_some_and(|inner| inner.is::<Rewritten>());
                !is_rewritten
                    && matches!(
                        error.kind(),
                        ConnectionRefused
                            | HostUnreachable
                            | NetworkUnreachable
                            | NotFound
                            | TimedOut
                    )
            }
            failure => matches!(failure, Failure::Connecting),
        };
        is_unreachable && self.broker.is_some()
    }
}

/// The alternate form, `{:#}`, leaves out hints, for a program that gives its own.
impl fmt::Display for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.broker {
            Some(broker) => write!(f, "broker {broker} at {}", self.address)?,
            None => write!(f, "name server {}", self.address)?,
        }
        if let Some(queue_id) = self.queue_id {
            write!(f, ", queue {queue_id}")?;
        }
        write!(f, ": {}", self.failure)?;
        write_hints(f, [self])
    }
}

impl std::error::Error for Attempt {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match &self.failure {
            Failure::Connect(error) | Failure::Disconnected(error) => Some(&**error),
            Failure::Malformed(error) => Some(error),
            _ => None,
        }
    }
}

/// How an [`Attempt`] failed.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// Resolving, connecting or the TLS handshake failed. Nothing was sent.
    #[error("could not connect: {0}")]
    Connect(#[source] Arc<io::Error>),
    /// The connection was not made in time. Nothing was sent.
    #[error("could not connect in time")]
    Connecting,
    /// The connection ended before the response came.
    #[error("the connection was lost: {0}")]
    Disconnected(#[source] Arc<io::Error>),
    /// No response came in time.
    #[error("no response in time")]
    Silent,
    /// What came cannot be read.
    #[error("unreadable response: {0}")]
    Malformed(#[source] DecodeError),
    /// The server answered with an error.
    #[error("code {code}{}{remark}", if .remark.is_empty() { "" } else { ": " })]
    Response {
        /// The response code.
        code: ResponseCode,
        /// The server's reason, cut to 1,024 characters.
        remark: Arc<str>,
    },
}

impl Failure {
    pub(crate) fn response(code: ResponseCode, remark: &str) -> Self {
        Self::Response { code, remark: cut_remark(remark).into() }
    }
}

/// As much of a remark as is kept or sent.
pub(crate) fn cut_remark(remark: &str) -> &str {
    remark.char_indices().nth(1024).map_or(remark, |(end, _)| &remark[..end])
}

/// A failure to connect to the address that `rewrite_address` gave.
#[derive(Debug, thiserror::Error)]
#[error("{cause}, at the rewritten address {address}")]
#[cfg_attr(not(feature = "driver"), allow(dead_code, reason = "only the driver rewrites"))]
pub(crate) struct Rewritten {
    pub(crate) cause: io::Error,
    pub(crate) address: Address,
}

/// Shows attempts as the tail of an error message, with no hints. Those that are alike show once.
pub(crate) struct Listed<'a>(pub(crate) &'a [Attempt]);

impl fmt::Display for Listed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let texts: Vec<_> = self.0.iter().map(|attempt| format!("{attempt:#}")).collect();
        texts.chunk_by(String::eq).try_for_each(|alike| match alike.len() {
            1 => write!(f, "; tried {}", alike[0]),
            count => write!(f, "; tried {count} times {}", alike[0]),
        })
    }
}

/// Ends an error message with what may cure `attempts`, unless it is in the alternate form.
pub(super) fn write_hints<'a>(
    f: &mut fmt::Formatter<'_>,
    attempts: impl IntoIterator<Item = &'a Attempt>,
) -> fmt::Result {
    if f.alternate() || !attempts.into_iter().any(Attempt::doubts_advertised_address) {
        return Ok(());
    }
    f.write_str(
        " (the broker advertises this address; if it is a container's or a private one, set the \
         broker's `brokerIP1` or use `Config::rewrite_address`)",
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Error, SendError, Waiting};

    fn refused_connect(error: io::Error) -> Attempt {
        let (address, failure) = (Address::new("10.0.0.7", 10911), Failure::Connect(error.into()));
        Attempt { broker: Some("a".into()), address, queue_id: None, failure }
    }

    fn errors_after_three(attempt: Attempt) -> [SendError; 2] {
        [Error::Failed(Box::new(attempt.clone())), Error::TimedOut(Waiting::Connection)].map(
            |cause| {
                let mut error = SendError::unsent(cause, Vec::new());
                error.0.attempts = vec![attempt.clone(); 3];
                error
            },
        )
    }

    #[test]
    fn an_unreachable_broker_gets_one_hint() {
        let attempt = refused_connect(io::ErrorKind::ConnectionRefused.into());
        assert!(attempt.to_string().contains("brokerIP1"));
        for error in errors_after_three(attempt) {
            assert_eq!(error.to_string().matches("brokerIP1").count(), 1, "{error}");
            assert!(error.to_string().contains(" times broker a at 10.0.0.7:10911: "), "{error}");
            assert!(!format!("{error:#}").contains("brokerIP1"), "{error:#}");
        }
    }

    #[test]
    fn other_failures_to_connect_do_not_blame_the_advertised_address() {
        const TOO_MANY_OPEN_FILES: i32 = 24;
        let kind = io::ErrorKind::ConnectionRefused;
        let rewritten = Rewritten { cause: kind.into(), address: Address::new("localhost", 1) };
        let causes = [
            io::Error::from_raw_os_error(TOO_MANY_OPEN_FILES),
            io::ErrorKind::AddrNotAvailable.into(),
            io::ErrorKind::InvalidData.into(),
            io::Error::other("the hook panicked"),
            io::Error::new(kind, rewritten),
        ];
        for error in causes.map(refused_connect).into_iter().flat_map(errors_after_three) {
            assert!(!error.to_string().contains("brokerIP1"), "{error}");
        }
    }
}
