use std::fmt;

use rmq_proto::MessageId;
use rmq_proto::name::NameError;

/// Something in a message that a broker would refuse, change or ignore.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidMessage {
    /// The topic's name is not allowed.
    #[error("bad topic {topic:?}: {reason}")]
    Topic {
        /// The name, with its namespace.
        topic: String,
        /// What is wrong with it.
        reason: NameError,
    },
    /// The body is empty.
    #[error("the body is empty")]
    EmptyBody,
    /// The body, the properties or a batch is too large.
    #[error("{what} of {size}, over the limit of {limit}")]
    TooLarge {
        /// What was measured.
        what: &'static str,
        /// Its size in bytes, or for a batch's length in messages.
        size: usize,
        /// The most that is allowed.
        limit: usize,
    },
    /// A property's name or value, a tag or a key is empty. Brokers drop those.
    #[error("property {name:?} has an empty name or value")]
    EmptyProperty {
        /// The property's name: `TAGS` for the tag, `KEYS` for a key.
        name: String,
    },
    /// A property's name or value, a tag or a key holds a byte that separates properties.
    #[error("property {name:?} holds the byte 0x01 or 0x02, which separate properties")]
    Separator {
        /// The property's name: `TAGS` for the tag, `KEYS` for a key.
        name: String,
    },
    /// A user property has a name that RocketMQ uses itself.
    #[error("property name {name:?} is reserved by RocketMQ")]
    ReservedProperty {
        /// The name.
        name: String,
    },
    /// A request message lacks a property that its reply needs.
    #[error("the request has no {0} property, so it cannot be answered")]
    NotARequest(&'static str),
    /// A key holds a space, at which brokers split keys.
    #[error("key {key:?} holds a space, which separates keys; add each key by itself")]
    SpaceInKey {
        /// The key.
        key: String,
    },
    /// No subscription can name the tag: consumers split their list of tags at `||`, and trim each.
    #[error(
        "no subscription can match tag {tag:?}; a message has one tag, with no `||` in it and no space or control character at either end"
    )]
    UnmatchableTag {
        /// The tag.
        tag: String,
    },
    /// The 5.x proxy refused the message, since its topic is declared for another type.
    #[error("{}", Mismatch(*.topic, *.message))]
    WrongType {
        /// The topic's type, or `None` if it has none or the proxy could not learn it.
        topic: Option<MessageType>,
        /// The message's type.
        message: MessageType,
    },
    /// The group was set as a property, so its messages would be scattered over the queues.
    #[error(
        "the property `__SHARDINGKEY` does not keep a group in order; use `message_group` in its place"
    )]
    BareMessageGroup,
    /// No consumer can subscribe to a lite topic of this name.
    #[error("bad lite topic {name:?}: only ASCII letters, digits, `_` and `-` are allowed")]
    LiteTopic {
        /// The name.
        name: String,
    },
    /// Two members of a batch have one id, so that consumers would take one for a copy.
    #[error("two messages of the batch have the id {0}")]
    RepeatedId(MessageId),
    /// The delay level is 0.
    #[error("delay level {0} does not exist; levels start at 1")]
    DelayLevel(u8),
    /// A timeout, delay or delivery time is absurdly far away.
    #[error("the {0} is out of range")]
    OutOfRange(&'static str),
    /// Two things were asked for that cannot both be had.
    #[error("{0} cannot be combined with {1}")]
    Conflict(&'static str, &'static str),
    /// A selector returned an index past the end of the list.
    #[error("the selector chose queue {index} of {count}")]
    Selection {
        /// What it returned.
        index: usize,
        /// How many queues there are.
        count: usize,
    },
    /// The message reached the core before its selector was run.
    #[error("the message's selector has not been run")]
    Unselected,
    /// A batch has no messages.
    #[error("the batch is empty")]
    EmptyBatch,
    /// The members of a batch differ in something that they must share.
    #[error("the messages of a batch must share one {0}")]
    MixedBatch(&'static str),
}

/// The kinds of message that RocketMQ 5 tells apart. A topic's `message.type` attribute says
/// which one the proxy lets in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MessageType {
    /// None of the others.
    Normal,
    /// It has a message group.
    Fifo,
    /// It has a delay or a delivery time.
    Delay,
    /// It is a transaction's half message.
    Transaction,
    /// It has a priority.
    Priority,
    /// It has a lite topic.
    Lite,
}

impl MessageType {
    pub(crate) fn named(name: &str) -> Option<Self> {
        [Self::Normal, Self::Fifo, Self::Delay, Self::Transaction, Self::Priority, Self::Lite]
            .into_iter()
            .find(|it| it.name() == name)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Normal => "NORMAL",
            Self::Fifo => "FIFO",
            Self::Delay => "DELAY",
            Self::Transaction => "TRANSACTION",
            Self::Priority => "PRIORITY",
            Self::Lite => "LITE",
        }
    }

    /// What makes a message of this type.
    fn mark(self) -> Option<&'static str> {
        match self {
            Self::Normal => None,
            Self::Fifo => Some("`message_group`"),
            Self::Delay => Some("delay"),
            Self::Transaction => Some("transaction"),
            Self::Priority => Some("`priority`"),
            Self::Lite => Some("`lite_topic`"),
        }
    }
}

/// RocketMQ's own name for it, such as `FIFO`.
impl fmt::Display for MessageType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A topic's type, and a message's.
struct Mismatch(Option<MessageType>, MessageType);

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(topic, message) = *self;
        let Some(topic) = topic else {
            return write!(
                f,
                "the proxy knows no type for the topic: create it with the attribute \
                 `+message.type={message}`"
            );
        };
        write!(f, "the topic takes only {topic} messages, and this one is {message}: ")?;
        match (topic, topic.mark(), message.mark()) {
            (MessageType::Normal, ..) if message == MessageType::Fifo => {
                f.write_str("use `ordering_key` in place of `message_group`")?
            }
            (MessageType::Transaction, _, None) => f.write_str("send it in a transaction")?,
            (_, Some(needed), None) => write!(f, "give it a {needed}")?,
            (_, Some(needed), Some(had)) => write!(f, "replace its {had} by a {needed}")?,
            (_, None, had) => write!(f, "send it with no {}", had.unwrap_or("options"))?,
        }
        write!(f, ", or use a topic whose `message.type` is {message}")
    }
}
