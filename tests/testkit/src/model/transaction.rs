//! Half messages, check-backs and ends (Java's `TransactionalMessageServiceImpl`).

use rmq_proto::frame::{Frame, Head};
use rmq_proto::properties::{PGROUP, REAL_TOPIC, TRAN_MSG};
use rmq_proto::{RequestCode, ResponseCode, StoredMessage, SysFlag, TransactionState, Version};

use super::packet::Refusal;
use super::store::{Lane, Store};
use super::{Content, Message, Packet};

const HALF_TOPIC: &str = "RMQ_SYS_TRANS_HALF_TOPIC";
const CHECK_TIMES: &str = "TRANSACTION_CHECK_TIMES";
const MAX_CHECKS: usize = 15;
/// A broker's `transactionTimeOut`.
const IMMUNITY_SECONDS: u64 = 6;

/// One stored copy of a half message. Every check-back makes another.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Half {
    /// The message, with the offsets that an end must name.
    pub message: Message,
    /// What became of this copy.
    pub state: HalfState,
    /// How many check-backs led to it.
    pub checks: usize,
}

/// What became of one copy of a half message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HalfState {
    /// Nothing yet: the next check-back asks about it.
    Open,
    /// A check-back stored a newer copy. Ending this one leaves that one open.
    Superseded,
    /// It was delivered.
    Committed,
    /// It was withdrawn.
    RolledBack,
    /// The broker gave up after 15 check-backs.
    Abandoned,
}

impl Half {
    /// Whether it is old enough for a real scan to ask about it.
    pub(super) fn is_due(&self, now: u64) -> bool {
        let asked = self.message.property("CHECK_IMMUNITY_TIME_IN_SECONDS");
        let seconds = asked.and_then(|text| text.parse().ok()).unwrap_or(IMMUNITY_SECONDS);
        now.saturating_sub(self.message.born_timestamp) / 1000 >= seconds
    }

    /// The check-back that asks a producer about this copy.
    pub(super) fn check_request(&self, now: u64, store: &Store, version: Version) -> Packet {
        let message = &self.message;
        let record = StoredMessage {
            topic: &message.topic,
            queue_id: message.queue_id as i32,
            queue_offset: message.queue_offset,
            commit_log_offset: message.offset_id.commit_log_offset,
            flag: message.flag,
            sys_flag: message.sys_flag,
            born_timestamp: message.born_timestamp,
            born_host: store.host,
            store_timestamp: now,
            store_host: store.host,
            properties: &message.encoded_properties,
            body: &message.wire_body,
        };
        let request = Packet::new(Head::oneway(RequestCode::CHECK_TRANSACTION, 0))
            .field("commitLogOffset", record.commit_log_offset)
            .field("tranStateTableOffset", record.queue_offset)
            .field("msgId", message.id())
            .field("transactionId", message.id())
            .field("offsetMsgId", message.offset_id)
            .body(record.encode());
        if version < Version::V5_0_0 {
            return request;
        }
        request.field("bname", &store.broker).field("topic", HALF_TOPIC)
    }
}

/// Every copy of every half message, in the order of the commit log.
#[derive(Debug, Clone, Default)]
pub(super) struct Halves {
    copies: Vec<Half>,
}

impl Halves {
    pub(super) fn copies(&self) -> &[Half] {
        &self.copies
    }

    pub(super) fn add(
        &mut self,
        mut content: Content,
        queue_id: u32,
        checks: usize,
        store: &mut Store,
    ) -> &Message {
        if checks == 0 {
            content.sys_flag = SysFlag(content.sys_flag.0 & !SysFlag::default().half().0);
            content.append_property(REAL_TOPIC, &content.topic.clone());
            content.append_property("REAL_QID", &queue_id.to_string());
        }
        let message = store.append(content, queue_id, Lane::Halves);
        self.copies.push(Half { message, state: HalfState::Open, checks });
        &self.copies[self.copies.len() - 1].message
    }

    /// Stores each open half that is due again, and gives the new copies to ask about.
    pub(super) fn scan(
        &mut self,
        is_due: impl Fn(&Half) -> bool,
        store: &mut Store,
        version: Version,
    ) -> &[Half] {
        let old = self.copies.len();
        for index in 0..old {
            if is_due(&self.copies[index]) {
                self.renew(index, store, version);
            }
        }
        &self.copies[old..]
    }

    fn renew(&mut self, index: usize, store: &mut Store, version: Version) {
        let half = &mut self.copies[index];
        if half.state != HalfState::Open {
            return;
        }
        if half.checks == MAX_CHECKS {
            half.state = HalfState::Abandoned;
            return;
        }
        half.state = HalfState::Superseded;
        let (Message { mut content, queue_id, .. }, turn) = (half.message.clone(), half.checks);
        if version < Version::V4_6_0 {
            // These releases inflate the body, and leave the flag that says it is compressed.
            content.wire_body = content.body.clone();
            if let Ok(Some(codec)) = content.sys_flag.codec() {
                content.body_error = codec.decompress(&content.wire_body).err();
                content.body.clear();
            }
        }
        content.rewrite_properties(&[CHECK_TIMES]);
        content.append_property(CHECK_TIMES, &(turn + 1).to_string());
        self.add(content, queue_id, turn + 1, store);
    }

    /// Ending is not idempotent: every commit delivers a copy, whatever came before it.
    pub(super) fn end(
        &mut self,
        frame: &Frame<'_>,
        store: &mut Store,
        has_proxy: bool,
    ) -> Result<Option<Packet>, Refusal> {
        let fields = &frame.fields;
        let state = match fields.parse::<i32>("commitOrRollback")? {
            code if code == TransactionState::Commit.code() => HalfState::Committed,
            code if code == TransactionState::Rollback.code() => HalfState::RolledBack,
            _ => return Ok(None),
        };
        let refusal = |remark| Refusal::new(ResponseCode::SYSTEM_ERROR, remark);
        let offset: u64 = fields.parse("commitLogOffset")?;
        let index = (self.copies)
            .binary_search_by_key(&offset, |half| half.message.offset_id.commit_log_offset)
            .map_err(|_| refusal("Find prepared transaction message failed"))?;
        let half = &mut self.copies[index];
        if has_proxy && half.checks == 0 {
            return Ok(Some(Packet::success()));
        }
        if half.message.property(PGROUP) != Some(fields.require("producerGroup")?) {
            return Err(refusal("The producer group wrong"));
        }
        if half.message.queue_offset != fields.parse::<u64>("tranStateTableOffset")? {
            return Err(refusal("The transaction state table offset wrong"));
        }
        half.state = state;
        if state == HalfState::Committed {
            let mut content = half.message.content.clone();
            content.rewrite_properties(&[TRAN_MSG]);
            content.sys_flag.0 |= TransactionState::Commit.code();
            store.deliver(content, half.message.queue_id);
        }
        Ok(Some(Packet::success()))
    }
}
