//! What the state machine tells its driver.

use std::sync::Arc;

use rmq_proto::Address;
use rmq_proto::frame::Output;

use super::common::{Call, ConnectionId, Ticket};
use crate::error::{Error, Outcome, SendError};
use crate::inbound::{Check, Packed};
use crate::intercept::Observation;
use crate::prepare::Prepared;
use crate::receipt::Queue;

/// Something for the driver to do or to pass on. `T` is the token given with each message.
///
/// Every driver meets `Connect`, `Transmit`, `Disconnect`, `Settled` and `Closed`. `Room` and
/// `Answer` follow only from its own calls, and `Observe` and `Discover` only from settings.
/// `Check` comes only to a producer that sends or watches transactions. An event that a later
/// release adds will follow only from a new call or setting, so a driver may ignore those that it
/// does not know.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<T> {
    /// Open a connection, then call [`handle_connected`](crate::Core::handle_connected) or
    /// [`handle_closed`](crate::Core::handle_closed).
    Connect {
        /// The new connection's name.
        connection: ConnectionId,
        /// Where to connect. Resolve a host name afresh each time.
        address: Address,
        /// The broker's name, or `None` for a name server.
        broker: Option<String>,
    },
    /// Write all of `output`, then call [`handle_written`](crate::Core::handle_written). Until
    /// then the connection gets no more, and messages wait where they can still time out.
    Transmit {
        /// Where to write.
        connection: ConnectionId,
        /// Whole frames.
        output: Output,
    },
    /// Drop this connection, or the attempt to make it. The core has already forgotten it.
    Disconnect(ConnectionId),
    /// The one outcome of an accepted message.
    Settled {
        /// The token that it was submitted with.
        token: T,
        /// Its receipts, or why it failed.
        outcome: Outcome,
    },
    /// The wait is over: submit with this ticket, or [cancel](crate::Core::cancel_ticket) it. Its
    /// room is kept for 20 ms, and a caller who comes later may have to wait again.
    Room(Ticket),
    /// The one result of a call that was not [cancelled](crate::Core::cancel_call).
    Answer {
        /// The call.
        call: Call,
        /// What it asked for, or why it failed.
        result: Result<Answer, Error>,
    },
    /// A broker asks about a transaction. Always answer, with
    /// [`end_transaction`](crate::Core::end_transaction): only so many checks run at once.
    Check(Box<Check>),
    /// Interceptors are to hear of an outcome.
    Observe(Observation),
    /// Fetch this URL, then call [`handle_discovery`](crate::Core::handle_discovery).
    Discover(String),
    /// The producer has closed, and every connection and message has ended.
    Closed(Result<(), Error>),
}

/// What a call asked for. Each method that makes a [`Call`] names its variant.
#[derive(Debug)]
#[non_exhaustive]
pub enum Answer {
    /// The call has no value.
    Done,
    /// A topic's writable queues.
    Queues(Arc<[Queue]>),
    /// A consumer's reply.
    Reply(Box<Packed>),
}

/// A submission that was not accepted. Nothing was sent.
#[derive(Debug)]
pub struct Refusal<T> {
    /// Why. After [`Error::Full`] it can be tried again with a [`Ticket`].
    pub cause: Error,
    /// What was submitted.
    pub prepared: Prepared,
    /// Its token.
    pub token: T,
}

impl<T> Refusal<T> {
    /// The error for the caller, which hands the message back.
    pub fn into_error(self) -> SendError {
        self.prepared.fail(self.cause)
    }
}
