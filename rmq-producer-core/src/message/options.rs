//! The values of a message's options.

use std::time::{Duration, SystemTime};

use rmq_proto::{MessageId, properties};

/// The names that keep messages in order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    Key,
    Group,
    LiteTopic,
}

impl Order {
    pub(crate) fn describe(self) -> &'static str {
        match self {
            Self::Key => "an ordering key",
            Self::Group => "a message group",
            Self::LiteTopic => "a lite topic",
        }
    }

    /// The property in which servers and consumers see the name.
    pub(crate) fn property(self) -> Option<&'static str> {
        match self {
            Self::Key => None,
            Self::Group => Some(properties::SHARDING_KEY),
            Self::LiteTopic => Some(properties::LITE_TOPIC),
        }
    }
}

/// The id that a message is to be sent under.
#[derive(Debug, Clone, Copy, Eq)]
pub(crate) enum Identity {
    /// A new one for each send.
    Fresh,
    /// The caller's, which holds while the message is being built.
    Chosen(MessageId),
    /// That of a failed send, which only the same content may have.
    Kept(MessageId),
}

/// A message that an error hands back equals the one that was passed in.
impl PartialEq for Identity {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Delay {
    Level(u8),
    For(Duration),
    Until(SystemTime),
}
