//! How a message is to be sent.

use std::time::{Duration, SystemTime};

use rmq_proto::request::Reconsume;
use rmq_proto::{MessageId, properties};
use smol_str::SmolStr;

use crate::user_code::UserCode;
use crate::{InvalidMessage, Message, Queue, ReplyAddress};

pub(crate) type Selector = dyn Fn(&Message, &[Queue]) -> usize + Send + Sync;

/// What few messages have, kept apart so that the others stay small.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Options {
    pub(crate) placement: Placement,
    /// What the name in [`Placement::OrderingKey`] is.
    pub(crate) order: Order,
    pub(crate) priority: Option<u32>,
    pub(crate) check_after: Option<Duration>,
    pub(crate) identity: Identity,
    pub(crate) delay: Option<Delay>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) reconsume: Option<Reconsume>,
    pub(crate) reply_to: Option<Box<ReplyAddress>>,
    /// Whether it came from a broker, and so has the broker's own properties too.
    pub(crate) is_received: bool,
    /// The first thing that a setter could not accept.
    pub(crate) fault: Option<Box<InvalidMessage>>,
}

pub(super) static NO_OPTIONS: Options = Options {
    placement: Placement::Any,
    order: Order::Key,
    priority: None,
    check_after: None,
    identity: Identity::Fresh,
    delay: None,
    timeout: None,
    reconsume: None,
    reply_to: None,
    is_received: false,
    fault: None,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Placement {
    Any,
    Queue(Queue),
    OrderingKey(SmolStr),
    Selector(UserCode<Selector>),
}

impl Placement {
    /// Whether both can be in one batch. Closures cannot be compared: the first selector decides.
    pub(crate) fn agrees_with(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Selector(_), Self::Selector(_))) || self == other
    }
}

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
