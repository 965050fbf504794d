//! The requests that a producer sends, and those that a broker sends to it.

use bytes::Bytes;

use crate::batch::Entry;
use crate::error::DecodeError;
use crate::frame::{FieldWriter, Frame, Payload, Sink};
use crate::id::RecallHandle;
use crate::name::DEFAULT_TOPIC;
use crate::properties;
use crate::stored::StoredMessage;
use crate::sys_flag::{SysFlag, TransactionState};

/// Asks a name server for a topic's route.
#[derive(Debug, Clone, Copy)]
pub struct GetRoute<'a> {
    /// The topic, with its namespace.
    pub topic: &'a str,
}

impl Payload for GetRoute<'_> {
    fn fields(&self, fields: &mut FieldWriter) {
        fields.text("topic", self.topic);
    }
}

/// How often a message for a retry topic has been consumed, and may be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reconsume {
    /// Deliveries so far.
    pub times: u16,
    /// The count past which the broker moves the message to the dead-letter topic.
    pub max: u16,
}

/// What all messages of one send request share.
#[derive(Debug, Clone, Copy)]
pub struct SendHeader<'a> {
    /// The producer group, with its namespace.
    pub group: &'a str,
    /// The topic, with its namespace.
    pub topic: &'a str,
    /// The broker's name. Only the 5.x proxy reads it.
    pub broker: &'a str,
    /// The queue on that broker.
    pub queue_id: u32,
    /// How many queues the broker gives the topic, should it have to create it.
    pub new_topic_queues: u32,
    /// Compression and transaction bits.
    pub sys_flag: SysFlag,
    /// Milliseconds since the epoch.
    pub born_timestamp: u64,
    /// Present for a retry topic.
    pub reconsume: Option<Reconsume>,
    /// Whether the producer runs in unit mode.
    pub unit_mode: bool,
}

impl SendHeader<'_> {
    #[inline]
    fn write(&self, fields: &mut FieldWriter) {
        fields.text("a", self.group);
        fields.text("b", self.topic);
        fields.text("c", DEFAULT_TOPIC);
        fields.number("d", self.new_topic_queues);
        fields.number("e", self.queue_id);
        fields.number("f", self.sys_flag.0);
        fields.number("g", self.born_timestamp);
        fields.number("j", self.reconsume.map_or(0, |reconsume| reconsume.times));
        fields.boolean("k", self.unit_mode);
        if let Some(reconsume) = self.reconsume {
            fields.number("l", reconsume.max);
        }
        fields.text("n", self.broker);
    }
}

/// Stores one message.
#[derive(Clone)]
pub struct SendOne<'a, P> {
    /// Where it goes.
    pub header: SendHeader<'a>,
    /// The application's flag.
    pub flag: i32,
    /// The pieces of its encoded properties.
    pub properties: P,
    /// The body as it is to be stored.
    pub body: &'a Bytes,
}

impl<P> std::fmt::Debug for SendOne<'_, P> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SendOne")
            .field("header", &self.header)
            .field("body_len", &self.body.len())
            .finish_non_exhaustive()
    }
}

impl<'a, P: IntoIterator<Item = &'a str> + Clone> Payload for SendOne<'a, P> {
    #[inline]
    fn fields(&self, fields: &mut FieldWriter) {
        self.header.write(fields);
        fields.number("h", self.flag);
        fields.joined("i", self.properties.clone());
        fields.boolean("m", false);
    }

    fn body(&self, sink: &mut impl Sink) {
        sink.share(self.body);
    }
}

/// Stores several messages side by side in one queue.
#[derive(Debug, Clone)]
pub struct SendMany<'a, E> {
    /// Where they go.
    pub header: SendHeader<'a>,
    /// Whether the broker waits for disk and replicas before it answers.
    pub wait_for_store: bool,
    /// The group that the header names, by which the 5.x proxy knows a FIFO request. Brokers before
    /// [`V5_3_4`](crate::Version::V5_3_4) may give it to every entry, in place of its own.
    pub message_group: Option<&'a str>,
    /// The messages.
    pub entries: E,
}

impl<'a, E: Iterator<Item = Entry<'a>> + Clone> Payload for SendMany<'a, E> {
    fn fields(&self, fields: &mut FieldWriter) {
        self.header.write(fields);
        fields.number("h", 0);
        // Brokers append these to every entry, over its own, so nothing else may stand here.
        let shared = [
            (!self.wait_for_store).then(|| properties::pair(properties::WAIT, "false")),
            self.message_group.map(|group| properties::pair(properties::SHARDING_KEY, group)),
        ];
        if shared.iter().any(Option::is_some) {
            fields.joined("i", shared.into_iter().flatten().flatten());
        }
        fields.boolean("m", true);
    }

    fn body(&self, sink: &mut impl Sink) {
        self.entries.clone().for_each(|entry| entry.encode(sink));
    }
}

/// Registers a producer on the connection, so that the broker can reach it.
#[derive(Debug, Clone, Copy)]
pub struct Heartbeat<'a> {
    /// The producer's unique id.
    pub client_id: &'a str,
    /// Its group, with the namespace.
    pub group: &'a str,
}

impl Payload for Heartbeat<'_> {
    fn body(&self, sink: &mut impl Sink) {
        let body = serde_json::json!({
            "clientID": self.client_id,
            "consumerDataSet": [],
            "producerDataSet": [{ "groupName": self.group }],
        });
        sink.copy(body.to_string().as_bytes());
    }
}

/// Undoes a [`Heartbeat`].
#[derive(Debug, Clone, Copy)]
pub struct Unregister<'a> {
    /// The producer's unique id.
    pub client_id: &'a str,
    /// Its group, with the namespace.
    pub group: &'a str,
}

impl Payload for Unregister<'_> {
    fn fields(&self, fields: &mut FieldWriter) {
        fields.text("clientID", self.client_id);
        fields.text("producerGroup", self.group);
    }
}

/// Where a broker keeps a half message. Every check-back stores it again, somewhere else.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HalfPosition {
    /// Its position in the commit log.
    pub commit_log_offset: u64,
    /// Its position in the internal queue of half messages.
    pub queue_offset: u64,
}

/// Tells a broker what became of a transaction.
#[derive(Debug, Clone, Copy)]
pub struct EndTransaction<'a> {
    /// The group that sent the half message, with its namespace.
    pub group: &'a str,
    /// The message's own topic, with its namespace.
    pub topic: &'a str,
    /// The broker's name.
    pub broker: &'a str,
    /// The half message's id.
    pub message_id: &'a str,
    /// The id that the broker gave the transaction, if it gave one.
    pub transaction_id: Option<&'a str>,
    /// The newest known place of the half message.
    pub position: HalfPosition,
    /// The verdict.
    pub state: TransactionState,
    /// Whether this answers a check-back.
    pub from_check: bool,
}

impl Payload for EndTransaction<'_> {
    fn fields(&self, fields: &mut FieldWriter) {
        fields.text("producerGroup", self.group);
        fields.text("topic", self.topic);
        fields.text("bname", self.broker);
        fields.text("msgId", self.message_id);
        if let Some(transaction_id) = self.transaction_id {
            fields.text("transactionId", transaction_id);
        }
        fields.number("commitLogOffset", self.position.commit_log_offset);
        fields.number("tranStateTableOffset", self.position.queue_offset.cast_signed());
        fields.number("commitOrRollback", self.state.code());
        fields.boolean("fromTransactionCheck", self.from_check);
    }
}

/// Withdraws a timer message before it is delivered.
#[derive(Debug, Clone, Copy)]
pub struct Recall<'a> {
    /// The producer group, with its namespace.
    pub group: &'a str,
    /// The handle from the message's receipt.
    pub handle: &'a RecallHandle,
}

impl Payload for Recall<'_> {
    fn fields(&self, fields: &mut FieldWriter) {
        fields.text("producerGroup", self.group);
        fields.text("topic", self.handle.topic());
        fields.text("bname", self.handle.broker());
        fields.text("recallHandle", self.handle.as_str());
    }
}

/// A broker's question about a half message.
#[derive(Debug, Clone)]
pub struct CheckTransaction<'a> {
    /// Where the half message now lies.
    pub position: HalfPosition,
    /// The id to send back with the answer.
    pub transaction_id: Option<&'a str>,
    /// The half message.
    pub message: StoredMessage<'a>,
}

impl<'a> CheckTransaction<'a> {
    /// Reads a [`CHECK_TRANSACTION`](crate::RequestCode::CHECK_TRANSACTION) request.
    pub fn decode(frame: &'a Frame<'_>) -> Result<Self, DecodeError> {
        Ok(Self {
            position: HalfPosition {
                commit_log_offset: frame.fields.parse("commitLogOffset")?,
                queue_offset: frame.fields.parse("tranStateTableOffset")?,
            },
            transaction_id: frame.fields.get("transactionId"),
            message: StoredMessage::decode(frame.body)?,
        })
    }
}

/// The answer to a request message, as a broker pushes it to the requester.
#[derive(Clone, Copy)]
pub struct PushReply<'a> {
    /// Tells whether the body is compressed.
    pub sys_flag: SysFlag,
    /// The application's flag.
    pub flag: i32,
    /// Encoded properties, the correlation id among them.
    pub properties: &'a str,
    /// The body as the responder sent it.
    pub body: &'a [u8],
}

impl std::fmt::Debug for PushReply<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PushReply").field("body_len", &self.body.len()).finish_non_exhaustive()
    }
}

impl<'a> PushReply<'a> {
    /// Reads a [`PUSH_REPLY`](crate::RequestCode::PUSH_REPLY) request.
    pub fn decode(frame: &'a Frame<'_>) -> Result<Self, DecodeError> {
        Ok(Self {
            sys_flag: SysFlag(frame.fields.parse("sysFlag")?),
            flag: frame.fields.parse("flag")?,
            properties: frame.fields.require("properties")?,
            body: frame.body,
        })
    }
}
