//! What becomes of one line, and how `--json` spells it.

use std::fmt::Display;
use std::io::{self, Write};

use rmq_blocking::{Error, InvalidMessage, Receipt, SendError, Stored, Waiting};
use serde::{Serialize, Serializer};

use crate::advice;
use crate::envelope::BadEnvelope;
use crate::lines::TooLong;

pub(crate) type Outcome = Result<Receipt, Failure>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("message not stored: {0}")]
    TooLong(#[from] TooLong),
    #[error("message not stored: {0}")]
    Envelope(Box<BadEnvelope>),
    #[error("message not stored: an earlier line with the same ordering key failed")]
    HeldBack,
    #[error("message not stored: line {0} cannot be read, and may have the same ordering key")]
    HeldBackByIllegible(u64),
    // The library's hints name Rust methods.
    #[error("{0:#}")]
    Send(SendError),
}

/// How far the cause of a failure reaches beyond its own line.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    Line,
    /// Every line like it, for as long as the cluster is down.
    Outage,
    /// Every line like it, until someone changes something.
    Refusal,
}

impl From<SendError> for Failure {
    fn from(error: SendError) -> Self {
        match error.cause() {
            Error::KeyPaused { .. } if error.stored() == Stored::No => Self::HeldBack,
            _ => Self::Send(error),
        }
    }
}

impl Failure {
    pub(crate) fn stored(&self) -> Stored {
        match self {
            Self::Send(error) => error.stored(),
            _ => Stored::No,
        }
    }

    pub(crate) fn reach(&self) -> Reach {
        let cause = match self {
            Self::Send(error) => error.cause(),
            Self::Envelope(_) => return Reach::Refusal,
            _ => return Reach::Line,
        };
        match cause {
            Error::Authentication(_)
            | Error::Invalid(InvalidMessage::WrongType { .. })
            | Error::TopicNotFound { .. }
            | Error::TimersUnsupported { .. } => Reach::Refusal,
            Error::Failed(attempt) if advice::is_unconnected(attempt) => Reach::Outage,
            // A change of master also takes queues out of the route for a while.
            Error::NoWritableQueue { .. }
            | Error::UnknownQueue(_)
            | Error::NoNameServer { .. }
            | Error::TimedOut(Waiting::Route | Waiting::Connection) => Reach::Outage,
            _ => Reach::Line,
        }
    }

    pub(crate) fn advice(&self) -> Vec<&'static str> {
        match self {
            Self::Send(error) => {
                let on_doubt = (error.stored() == Stored::Maybe).then_some(advice::MAYBE_STORED);
                advice::on(error.cause(), error.attempts()).chain(on_doubt).collect()
            }
            Self::TooLong(_) => vec![advice::TOO_LONG],
            Self::Envelope(_) => vec![advice::ENVELOPE],
            Self::HeldBack | Self::HeldBackByIllegible(_) => Vec::new(),
        }
    }
}

#[derive(Serialize)]
#[serde(untagged)]
enum Record<'a> {
    Acknowledged {
        line: u64,
        ok: bool,
        stored: &'a str,
        id: &'a str,
        broker: &'a str,
        queue: u32,
        offset: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        recall_handle: Option<String>,
    },
    Failed {
        line: u64,
        ok: bool,
        #[serde(serialize_with = "as_text")]
        stored: Stored,
        #[serde(serialize_with = "as_text")]
        error: &'a Failure,
    },
}

pub(crate) fn write_json(output: &mut impl Write, line: u64, outcome: &Outcome) -> io::Result<()> {
    let record = match outcome {
        Ok(receipt) => Record::Acknowledged {
            line,
            ok: true,
            stored: "yes",
            id: &receipt.id(),
            broker: receipt.queue().broker(),
            queue: receipt.queue().id(),
            offset: receipt.queue_offset(),
            recall_handle: receipt.recall_handle().map(ToString::to_string),
        },
        Err(error) => Record::Failed { line, ok: false, stored: error.stored(), error },
    };
    serde_json::to_writer(&mut *output, &record)?;
    output.write_all(b"\n")
}

fn as_text<S: Serializer>(value: &impl Display, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}
