//! Messages that come from a broker: half messages to be checked, and replies.

use std::ops::Deref;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use rmq_proto::{DecodeError, SysFlag};

use crate::message::Message;

/// A message from a broker whose body may still be compressed.
///
/// Inflating can take a while, so it is left to [`unpack`](Self::unpack), off the I/O path.
#[derive(Debug)]
pub struct Packed {
    pub(crate) message: Message,
    pub(crate) sys_flag: SysFlag,
}

impl Packed {
    /// Whether [`unpack`](Self::unpack) has real work to do.
    pub fn is_compressed(&self) -> bool {
        self.sys_flag.codec() != Ok(None)
    }

    /// The message as its sender made it.
    pub fn unpack(self) -> Result<Message, DecodeError> {
        let mut message = self.message;
        if let Some(codec) = self.sys_flag.codec()? {
            message.body = Bytes::from(codec.decompress(&message.body)?);
        }
        Ok(message)
    }
}

/// A broker's question about a transaction, before the half message is unpacked.
#[derive(Debug)]
pub struct Check {
    pub(crate) id: String,
    pub(crate) age: Duration,
    pub(crate) born_at: SystemTime,
    pub(crate) packed: Packed,
}

impl Check {
    /// The id to end the transaction with.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The half message, with its body inflated.
    pub fn unpack(self) -> Result<HalfMessage, DecodeError> {
        let Self { id, age, born_at, packed } = self;
        Ok(HalfMessage { id, age, born_at, message: packed.unpack()? })
    }
}

/// The message of a transaction whose end a broker never heard. Dereferences to the [`Message`].
#[derive(Debug, Clone)]
pub struct HalfMessage {
    id: String,
    age: Duration,
    born_at: SystemTime,
    message: Message,
}

impl HalfMessage {
    /// The id that the transaction had when it began.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// When it began, by the clock of the process that began it.
    pub fn born_at(&self) -> SystemTime {
        self.born_at
    }

    /// How long before the broker's question it began. With no record of a transaction, a checker
    /// should answer `Unknown` until this is longer than the local step can take.
    pub fn age(&self) -> Duration {
        self.age
    }
}

impl Deref for HalfMessage {
    type Target = Message;

    fn deref(&self) -> &Message {
        &self.message
    }
}
