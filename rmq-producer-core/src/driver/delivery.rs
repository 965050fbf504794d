//! The outcome of a message that has been accepted.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use rmq_proto::MessageId;

use crate::error::{Error, Outcome, SendError, Stored};
use crate::receipt::Receipt;

/// A message that has been accepted. Await it for the broker's receipt.
///
/// # Cancel safety
///
/// Awaiting `&mut delivery` can be given up and begun again. Dropping it does not recall the
/// message; a failure that nobody is left to hear of is logged.
#[must_use = "a message that is accepted can still fail; await this to find out"]
pub struct Delivery {
    id: MessageId,
    outcome: oneshot::AsyncReceiver<Outcome>,
}

impl Delivery {
    pub(super) fn new(id: MessageId, outcome: oneshot::AsyncReceiver<Outcome>) -> Self {
        Self { id, outcome }
    }

    /// The message's id.
    pub fn id(&self) -> MessageId {
        self.id
    }

    /// Whether the outcome is there, so that awaiting it would not wait.
    pub fn is_settled(&self) -> bool {
        self.outcome.has_message()
    }
}

impl Future for Delivery {
    type Output = Result<Receipt, SendError>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.outcome).poll(cx).map(|received| single(or_lost(received)))
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery").field("id", &self.id).finish_non_exhaustive()
    }
}

#[inline]
pub(super) fn single(outcome: Outcome) -> Result<Receipt, SendError> {
    outcome.map(|receipts| receipts.into_last().expect("only one-way sends have no receipt"))
}

/// The task settles every message before it ends, so only its panic can lose an outcome.
#[inline]
pub(super) fn or_lost(received: Result<Outcome, oneshot::RecvError>) -> Outcome {
    received.unwrap_or_else(|_| {
        let mut error = SendError::unsent(Error::Closed, Vec::new());
        error.0.stored = Stored::Maybe;
        Err(error)
    })
}
