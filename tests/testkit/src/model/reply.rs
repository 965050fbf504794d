//! Request-reply (Java's `ReplyMessageProcessor`).

use bytes::Bytes;
use rmq_proto::frame::{Frame, Head};
use rmq_proto::name::{DEFAULT_TOPIC, REPLY_SUFFIX};
use rmq_proto::properties::{self, CORRELATION_ID, MSG_TYPE, REPLY_TO_CLIENT, TTL};
use rmq_proto::{RequestCode, ResponseCode, SysFlag};

use super::clients::Clients;
use super::packet::Refusal;
use super::store::Store;
use super::topics::Topics;
use super::{Content, Packet, Settings};

/// The parts of a broker that a reply touches, borrowed for one request.
pub(super) struct ReplyProcessor<'a> {
    pub(super) settings: &'a Settings,
    pub(super) topics: &'a mut Topics,
    pub(super) store: &'a mut Store,
    pub(super) clients: &'a mut Clients,
}

impl ReplyProcessor<'_> {
    /// Pushes the reply that a responder would send. False if the requester cannot be reached.
    pub(super) fn answer(&mut self, request: &Content, body: Bytes, now: u64) -> bool {
        let copied = [CORRELATION_ID, REPLY_TO_CLIENT, TTL]
            .into_iter()
            .filter_map(|name| Some(properties::pair(name, request.property(name)?)));
        let reply = Content {
            topic: [&self.settings.cluster, REPLY_SUFFIX].concat(),
            wire_body: body.clone(),
            body,
            body_error: None,
            flag: 0,
            sys_flag: SysFlag::default(),
            born_timestamp: now,
            encoded_properties: copied
                .flatten()
                .chain(properties::pair(MSG_TYPE, "reply"))
                .collect(),
        };
        self.push(&reply, "responder", now).is_ok()
    }

    /// Unlike a real broker, this does not wait for the requester to acknowledge the push.
    pub(super) fn forward(&mut self, frame: &Frame<'_>, now: u64) -> Result<Packet, Refusal> {
        let queue_id = self.topics.admit(frame, self.settings)?;
        for reply in Content::decode(frame)? {
            let pushed = self.push(&reply, frame.fields.require("a")?, now);
            self.store.deliver(reply, queue_id);
            pushed?;
        }
        Ok(Packet::success().field("msgId", 0).field("queueId", queue_id).field("queueOffset", 0))
    }

    fn push(&mut self, reply: &Content, group: &str, now: u64) -> Result<(), Refusal> {
        let client = reply.property(REPLY_TO_CLIENT).unwrap_or_default();
        let Some(requester) = self.clients.connection(client) else {
            let remark = format!("push reply message fail, channel of <{client}> not found.");
            return Err(Refusal::new(ResponseCode::SYSTEM_ERROR, remark));
        };
        let push = Packet::new(Head::request(RequestCode::PUSH_REPLY, 0))
            .field("producerGroup", group)
            .field("topic", &reply.topic)
            .field("defaultTopic", DEFAULT_TOPIC)
            .field("defaultTopicQueueNums", 4)
            .field("queueId", 0)
            .field("sysFlag", reply.sys_flag.0)
            .field("bornTimestamp", reply.born_timestamp)
            .field("flag", reply.flag)
            .field("properties", &reply.encoded_properties)
            .field("bornHost", self.store.host)
            .field("storeHost", self.store.host)
            .field("storeTimestamp", now)
            .body(reply.wire_body.clone());
        self.clients.push(requester, push);
        Ok(())
    }
}
