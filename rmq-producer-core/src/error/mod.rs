//! Why a call failed.

mod attempt;
mod config;
mod send;

use std::sync::Arc;
use std::{fmt, io};

#[cfg(feature = "driver")]
pub(crate) use attempt::Rewritten;
pub use attempt::{Attempt, Failure};
pub(crate) use attempt::{Listed, cut_remark};
pub use config::ConfigError;
use rmq_proto::{DecodeError, MessageId};
pub use send::{Outcome, RequestError, SendError, Stored};

use crate::message::InvalidMessage;
use crate::receipt::Queue;
use crate::user_code::Panic;

/// Why a call failed. For a send it is the [cause](SendError::cause) inside a [`SendError`].
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting cannot work.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// A broker would refuse, change or ignore something in the message.
    #[error(transparent)]
    Invalid(#[from] InvalidMessage),
    /// An interceptor refused the message.
    #[error("an interceptor vetoed the message: {reason}")]
    Vetoed {
        /// What the interceptor said.
        reason: String,
    },
    /// An interceptor or a selector panicked before the message was sent.
    #[error("user code panicked: {message}")]
    Panicked {
        /// The panic's message.
        message: String,
    },
    /// The message could only be accepted by waiting.
    #[error("the producer has no room for the message right now")]
    Full,
    /// The producer was closed, or its runtime was dropped.
    #[error("the producer is closed")]
    Closed,
    /// The blocking producer was made before a `fork`, and this is the child process.
    #[error("the producer belongs to the parent process; make a new one after a fork")]
    Forked,
    /// An earlier enqueued message with this ordering key failed.
    #[error("ordering key {key:?} is paused, since an earlier message failed; resume it to go on")]
    KeyPaused {
        /// The ordering key.
        key: String,
    },
    /// As many ordering keys are paused as the producer may hold messages.
    #[error("too many ordering keys are paused; resume them to go on")]
    TooManyPausedKeys,
    /// The deadline passed.
    #[error("timed out waiting for {0}")]
    TimedOut(Waiting),
    /// No name server could be asked.
    #[error("no name server answered{}", Listed(.attempts))]
    NoNameServer {
        /// What happened at each of them.
        attempts: Vec<Attempt>,
    },
    /// The discovery URL gave no list of name servers.
    #[error("could not discover the name servers: {0}")]
    Discovery(#[source] Arc<io::Error>),
    /// The name servers know neither the topic nor a broker that would create it.
    #[error("topic {topic:?} does not exist, and no broker creates topics on first use")]
    TopicNotFound {
        /// The topic, with its namespace.
        topic: String,
    },
    /// The topic exists, but has no queue with both a master and permission to write.
    #[error("topic {topic:?} has no writable queue: its brokers are read-only or have no master")]
    NoWritableQueue {
        /// The topic, with its namespace.
        topic: String,
    },
    /// The chosen queue is not among the topic's writable ones.
    #[error("{0} is not a writable queue of the topic")]
    UnknownQueue(Queue),
    /// No route names the broker that holds the message.
    #[error("no route names broker {broker:?}")]
    UnknownBroker {
        /// The broker's name.
        broker: String,
    },
    /// The message has a delay or a delivery time, which a 4.x broker would ignore.
    #[error(
        "broker {broker:?} is older than 5.0 and would deliver a timer message at once; use a delay level"
    )]
    TimersUnsupported {
        /// The broker's name.
        broker: String,
    },
    /// The message is a request, whose reply a broker before 4.6 cannot carry.
    #[error("broker {broker:?} is older than 4.6 and cannot carry a reply")]
    RequestsUnsupported {
        /// The broker's name.
        broker: String,
    },
    /// A server's ACL refused the credentials, or what they were used for.
    #[error("access denied: {0}")]
    Authentication(Box<Attempt>),
    /// The credentials provider has only failed so far.
    #[error("the credentials provider failed: {reason}")]
    NoCredentials {
        /// Its last error.
        reason: String,
    },
    /// A master stored the message, but could not flush or replicate it in time.
    #[error("stored, but not flushed or replicated in time: {0}")]
    NotDurable(Box<Attempt>),
    /// This attempt failed, and no other may follow it.
    #[error(transparent)]
    Failed(Box<Attempt>),
    /// A broker handed over a message that cannot be read.
    #[error(transparent)]
    Unreadable(#[from] DecodeError),
    /// The transaction was ended before, or its half message is not known to be stored.
    #[error("the transaction is not open")]
    TransactionNotOpen,
    /// The connection on which the half message was stored is gone, so another master, or a
    /// restarted one, may hold something else in its place. No end was sent: the broker asks the
    /// checker instead.
    #[error(
        "broker {broker:?} may have another master than the one that stored the half message; the check-back settles it"
    )]
    MasterChanged {
        /// The broker's name.
        broker: String,
    },
    /// The message's id is that of a transaction which is still open.
    #[error("the transaction with id {id} is still open")]
    TransactionOpen {
        /// The id.
        id: MessageId,
    },
    /// The request's id is that of another, which still awaits its reply.
    #[error("a request with id {id} already awaits its reply")]
    ReplyAwaited {
        /// The id.
        id: MessageId,
    },
    /// Messages failed while the producer was closing. Each of them also got its own error.
    #[error("{count} messages failed while the producer was closing")]
    Undelivered {
        /// How many.
        count: usize,
    },
    /// The runtime is missing, or could not start the producer's I/O.
    #[error("could not start the producer: {0}")]
    Runtime(#[source] Arc<io::Error>),
}

impl From<Panic> for Error {
    fn from(Panic(message): Panic) -> Self {
        Self::Panicked { message }
    }
}

/// What a call was waiting for when its deadline passed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Waiting {
    /// For earlier messages to settle, so that this one could be accepted.
    Room,
    /// For a name server to tell the topic's route.
    Route,
    /// For a connection to a broker.
    Connection,
    /// For its turn behind earlier requests, or for a pause between attempts to end.
    Turn,
    /// For a broker's response.
    Response,
    /// For a consumer to answer a request message.
    Reply,
    /// For the provider to give the first credentials.
    Credentials,
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Room => "room behind earlier messages",
            Self::Route => "a route from the name servers",
            Self::Connection => "a connection to a broker",
            Self::Turn => "its turn to be sent",
            Self::Response => "the broker's response",
            Self::Reply => "a consumer's reply",
            Self::Credentials => "the credentials provider",
        })
    }
}
