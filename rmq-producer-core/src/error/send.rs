use std::fmt;

use rmq_proto::MessageId;

use super::attempt::write_hints;
use super::{Attempt, Error, Listed};
use crate::message::Message;
use crate::receipt::{Receipt, Receipts};
use crate::states::States;

/// Whether a broker holds a message whose send failed. Later variants say more.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stored {
    /// No broker holds it. Sending it again makes no duplicate.
    #[default]
    No,
    /// An attempt may have reached a broker, and may even do so later.
    Maybe,
    /// A master holds it, but less durably than it was set up to.
    Yes,
}

impl fmt::Display for Stored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::No => "no",
            Self::Maybe => "maybe",
            Self::Yes => "yes",
        })
    }
}

/// How an accepted message or batch ended.
pub type Outcome = Result<Receipts, SendError>;

/// A send that failed: why, whether the message is stored all the same, and the message itself.
#[derive(Debug, Clone)]
pub struct SendError(pub(crate) Box<Details>);

#[derive(Debug, Clone)]
pub(crate) struct Details {
    pub(crate) cause: Error,
    pub(crate) stored: Stored,
    pub(crate) attempts: Vec<Attempt>,
    pub(crate) messages: Vec<Message>,
    pub(crate) ids: Vec<MessageId>,
    pub(crate) receipts: Receipts,
    /// For the report of a send that was never accepted.
    pub(crate) states: States,
}

impl SendError {
    /// An error with no attempts and no receipts, such as a fake producer returns. `ids` is empty
    /// for messages that were never accepted; otherwise the messages keep them.
    pub fn new(
        cause: Error,
        stored: Stored,
        mut messages: Vec<Message>,
        ids: Vec<MessageId>,
    ) -> Self {
        for (index, message) in messages.iter_mut().enumerate() {
            if let Some(id) = ids.get(index).copied().or(message.get_id()) {
                message.keep_id(id);
            }
        }
        let mut error = Self::unsent(cause, messages);
        (error.0.stored, error.0.ids) = (stored, ids);
        error
    }

    /// Gives a [`new`](Self::new) error the receipts of messages that are [`Stored::Yes`].
    pub fn with_receipts(mut self, receipts: impl IntoIterator<Item = Receipt>) -> Self {
        self.0.receipts = Receipts(receipts.into_iter().collect());
        self.0.ids = self.0.receipts.iter().map(Receipt::id).collect();
        self.0.stored = Stored::Yes;
        self
    }

    /// The error of messages that were never accepted.
    pub(crate) fn unsent(cause: impl Into<Error>, messages: Vec<Message>) -> Self {
        Self(Box::new(Details {
            cause: cause.into(),
            stored: Stored::No,
            attempts: Vec::new(),
            messages,
            ids: Vec::new(),
            receipts: Receipts::default(),
            states: States::default(),
        }))
    }

    /// Whether a broker holds the message. Look here before sending it again.
    pub fn stored(&self) -> Stored {
        self.0.stored
    }

    /// What ended the send.
    pub fn cause(&self) -> &Error {
        &self.0.cause
    }

    /// Each server that was tried, in order.
    pub fn attempts(&self) -> &[Attempt] {
        &self.0.attempts
    }

    /// The id that any stored copy has, or `None` if the message was never accepted.
    pub fn id(&self) -> Option<MessageId> {
        self.0.ids.first().copied()
    }

    /// [`id`](Self::id) for each member of a batch.
    pub fn ids(&self) -> &[MessageId] {
        &self.0.ids
    }

    /// Where the message lies, when [`stored`](Self::stored) is [`Stored::Yes`].
    pub fn receipt(&self) -> Option<&Receipt> {
        self.0.receipts.first()
    }

    /// [`receipt`](Self::receipt) for each member of a batch.
    pub fn receipts(&self) -> &[Receipt] {
        &self.0.receipts
    }

    /// The message or the batch, as the caller passed it in, but with the [`id`](Message::id) that
    /// it was sent under.
    pub fn messages(&self) -> &[Message] {
        &self.0.messages
    }

    /// Hands back the message, or the first of a batch. `None` only for an empty batch, and for a
    /// delivery that was inherited through a fork.
    pub fn into_message(self) -> Option<Message> {
        self.0.messages.into_iter().next()
    }

    /// Hands back the messages of a batch.
    pub fn into_messages(self) -> Vec<Message> {
        self.0.messages
    }
}

/// The alternate form, `{:#}`, leaves out hints, for a program that gives its own.
impl fmt::Display for SendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { cause, stored, attempts, .. } = &*self.0;
        let others = match cause {
            // These causes show the last attempt themselves.
            Error::Failed(_) | Error::Authentication(_) | Error::NotDurable(_) => {
                &attempts[..attempts.len().saturating_sub(1)]
            }
            _ => attempts,
        };
        let verdict = match stored {
            Stored::No => "message not stored",
            Stored::Maybe => "outcome unknown, the message may be stored",
            Stored::Yes => "message not durable",
        };
        write!(f, "{verdict}: {cause:#}{}", Listed(others))?;
        write_hints(f, attempts)
    }
}

/// `Display` tells the whole story, so the source is the I/O or decoding error at the bottom of it.
impl std::error::Error for SendError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.cause.source().or_else(|| self.0.attempts.last()?.source())
    }
}

/// A request message that got no reply.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum RequestError {
    /// Sending it failed.
    #[error(transparent)]
    Send(#[from] SendError),
    /// It is stored, and a consumer may yet act on it, but no reply came.
    #[error("the request is stored, but has no reply: {cause}")]
    NoReply {
        /// Where the request lies.
        receipt: Receipt,
        /// Why the waiting ended.
        #[source]
        cause: Box<Error>,
    },
}
