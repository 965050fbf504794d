//! A send request: its messages, and its frame.

use std::time::{Duration, Instant};

use bytes::Bytes;
use rmq_proto::batch::Entry;
use rmq_proto::frame::{FieldWriter, Kind, Payload, Sink};
use rmq_proto::properties::{self, CORRELATION_ID, UNIQ_KEY, WAIT};
use rmq_proto::request::{Reconsume, SendHeader, SendMany, SendOne};
use rmq_proto::{RequestCode, SysFlag, Version};

use super::messages::Messages;
use crate::machine::common::{
    BrokerId, ConnectionId, Context, LaneId, MessageKey, Pending, TopicId,
};
use crate::one_or_many::OneOrMany;
use crate::prepare::{Class, Part, REQUEST_WEIGHT, is_retry};
use crate::style::SendStyle;

/// Where a request goes.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Target {
    pub(crate) broker: BrokerId,
    pub(crate) connection: ConnectionId,
    pub(crate) queue_id: u32,
    /// The version of whatever answers on the connection.
    pub(crate) version: Option<Version>,
    /// The version of the broker itself, which a proxy shows only in a successful send.
    pub(crate) store_version: Option<Version>,
    /// Messages merge up to this size.
    pub(crate) size_limit: usize,
}

/// The messages of one request.
#[derive(Clone)]
pub(crate) struct Sending {
    pub(crate) lane: LaneId,
    pub(crate) topic: TopicId,
    pub(crate) target: Target,
    /// Several merged messages, or one submission, which may be a batch.
    pub(crate) messages: OneOrMany<MessageKey>,
    /// How many messages the broker sees.
    pub(crate) count: usize,
    pub(crate) last_deadline: Instant,
    /// The shortest and the longest time that its messages had for this attempt.
    pub(crate) times: (Duration, Duration),
    /// The most attempts that one of its messages had used before.
    pub(crate) attempts_used: u8,
    pub(super) size: usize,
    /// Its bodies are not all compressed alike, and a request has one flag for all: so none is.
    pub(super) has_mixed_codecs: bool,
    pub(super) has_mixed_groups: bool,
}

impl Sending {
    #[inline]
    pub(super) fn new(cx: &Context, lane: LaneId, topic: TopicId, target: Target) -> Self {
        Self {
            lane,
            topic,
            target,
            messages: OneOrMany::default(),
            count: 0,
            last_deadline: cx.now,
            times: (Duration::MAX, Duration::ZERO),
            attempts_used: 0,
            size: 0,
            has_mixed_codecs: false,
            has_mixed_groups: false,
        }
    }

    pub(crate) fn weight(&self) -> usize {
        self.size + REQUEST_WEIGHT
    }

    /// Whether the broker keeps the header's properties from the entries.
    pub(super) fn drops_header(&self) -> bool {
        self.target.store_version >= Some(Version::V5_3_4)
    }
}

/// A request as it goes on the wire.
pub(crate) struct SendFrame<'a, T> {
    messages: &'a Messages<T>,
    sending: &'a Sending,
    first: &'a Pending<T>,
    header: SendHeader<'a>,
    is_compressed: bool,
}

impl<'a, T> SendFrame<'a, T> {
    pub(super) fn new(
        cx: &'a Context,
        messages: &'a Messages<T>,
        sending: &'a Sending,
        broker: &'a str,
    ) -> Self {
        let first = &messages[sending.messages[0]].pending;
        let (prepared, message) = (&first.prepared, &first.prepared.first().message);
        // Before 4.6.0 a check-back stores the inflated body again under the compressed flag.
        let is_half = prepared.style == SendStyle::Transaction;
        let may_compress = !is_half || sending.target.version >= Some(Version::V4_6_0);
        let codec = prepared.first().codec().filter(|_| may_compress && !sending.has_mixed_codecs);
        let sys_flag = SysFlag::for_codec(codec);
        let header = SendHeader {
            group: &cx.settings.wire_group,
            topic: &prepared.topic,
            broker,
            queue_id: sending.target.queue_id,
            new_topic_queues: cx.settings.new_topic_queues,
            sys_flag: if is_half { sys_flag.half() } else { sys_flag },
            born_timestamp: cx.wall.epoch_millis(first.accepted_at),
            reconsume: is_retry(message)
                .then(|| message.options().reconsume.unwrap_or(Reconsume { times: 0, max: 16 })),
            unit_mode: cx.settings.unit_mode,
        };
        Self { messages, sending, first, header, is_compressed: codec.is_some() }
    }

    pub(crate) fn kind(&self) -> Kind {
        let is_reply = self.first.prepared.first().message.options().reply_to.is_some();
        let code = if is_reply { RequestCode::SEND_REPLY } else { RequestCode::SEND };
        match self.first.prepared.style {
            SendStyle::Oneway => Kind::Oneway(code),
            _ => Kind::Request(code),
        }
    }

    #[inline]
    fn body_of(&self, part: &'a Part) -> &'a Bytes {
        if self.is_compressed { part.wire_body() } else { &part.message.body }
    }

    fn many(&self) -> impl Payload {
        let Self { messages, sending, .. } = *self;
        let first = &self.first.prepared;
        let entries = sending.messages.iter().flat_map(move |key| {
            let pending = &messages[*key].pending;
            pending.prepared.parts.iter().zip(&*pending.ids).map(move |(part, id)| Entry {
                flag: part.message.flag,
                body: self.body_of(part),
                properties: &part.message.properties,
                id,
            })
        });
        let message_group =
            first.message_group().filter(|_| !sending.has_mixed_groups || sending.drops_header());
        let wait_for_store = first.first().message.wait_for_store;
        SendMany { header: self.header, wait_for_store, message_group, entries }
    }

    #[inline(always)]
    fn one(&self, fields: &mut FieldWriter) {
        let (part, id) = (self.first.prepared.first(), self.first.ids[0].as_str());
        let (header, flag, body) = (self.header, part.message.flag, self.body_of(part));
        let [name, name_end, value, pair_end] = properties::pair(UNIQ_KEY, id);
        let usual = [part.message.properties.as_str(), name, name_end, value, pair_end];
        let is_request = self.first.prepared.class == Class::Request;
        if part.message.wait_for_store && !is_request {
            return SendOne { header, flag, properties: usual, body }.fields(fields);
        }
        let wait = (!part.message.wait_for_store).then(|| properties::pair(WAIT, "false"));
        let correlation = is_request.then(|| properties::pair(CORRELATION_ID, id));
        let properties = usual.into_iter().chain(wait.into_iter().chain(correlation).flatten());
        SendOne { header, flag, properties, body }.fields(fields);
    }
}

impl<T> Payload for SendFrame<'_, T> {
    fn fields(&self, fields: &mut FieldWriter) {
        if self.sending.count > 1 { self.many().fields(fields) } else { self.one(fields) }
    }

    fn body(&self, sink: &mut impl Sink) {
        if self.sending.count > 1 {
            self.many().body(sink)
        } else {
            sink.share(self.body_of(self.first.prepared.first()))
        }
    }
}
