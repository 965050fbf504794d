//! Half messages, check-backs and ends (Java's `TransactionalMessageServiceImpl`).

use rmq_proto::frame::{Frame, Head};
use rmq_proto::properties::{PGROUP, REAL_TOPIC, TRAN_MSG};
use rmq_proto::{RequestCode, ResponseCode, StoredMessage, SysFlag, TransactionState, Version};

use super::packet::Refusal;
use super::store::Lane;
use super::{Broker, Content, Message, Packet, Role};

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

impl Broker {
    /// Every copy of every half message, oldest first.
    pub fn halves(&self) -> &[Half] {
        &self.halves
    }

    /// Runs one scan: stores each open half again and asks a producer of its group about it.
    ///
    /// Gives the number of requests that now wait in [`poll_push`](Self::poll_push). A half whose
    /// group has no registered producer uses up a check all the same.
    pub fn check_transactions(&mut self, now: u64) -> usize {
        if self.role == Role::Replica {
            return 0;
        }
        (0..self.halves.len()).filter(|index| self.check(*index, now)).count()
    }

    /// [`check_transactions`](Self::check_transactions), but as a real scan it spares halves that
    /// are younger than 6 s, or than the time that they ask for.
    pub fn check_due_transactions(&mut self, now: u64) -> usize {
        let is_due = |Half { message, .. }: &Half| {
            let asked = message.property("CHECK_IMMUNITY_TIME_IN_SECONDS");
            let seconds = asked.and_then(|text| text.parse().ok()).unwrap_or(IMMUNITY_SECONDS);
            now.saturating_sub(message.born_timestamp) / 1000 >= seconds
        };
        (0..self.halves.len())
            .filter(|index| is_due(&self.halves[*index]) && self.check(*index, now))
            .count()
    }

    fn check(&mut self, index: usize, now: u64) -> bool {
        let half = &mut self.halves[index];
        if half.state != HalfState::Open {
            return false;
        }
        if half.checks == MAX_CHECKS {
            half.state = HalfState::Abandoned;
            return false;
        }
        half.state = HalfState::Superseded;
        let (Message { mut content, queue_id, .. }, turn) = (half.message.clone(), half.checks);
        if self.version() < Version::V4_6_0 {
            // These releases inflate the body, and leave the flag that says it is compressed.
            content.wire_body = content.body.clone();
            if let Ok(Some(codec)) = content.sys_flag.codec() {
                content.body_error = codec.decompress(&content.wire_body).err();
                content.body.clear();
            }
        }
        content.rewrite_properties(&[CHECK_TIMES]);
        content.append_property(CHECK_TIMES, &(turn + 1).to_string());
        let message = self.store_half(content, queue_id, turn + 1).clone();

        let group = message.property(PGROUP);
        let producers = self.registrations.iter().filter(|known| group == Some(&known.group));
        let Some(producer) = producers.cycle().nth(turn).filter(|_| self.relays_check(&message))
        else {
            return false;
        };
        self.push(producer.connection, self.check_request(&message, now));
        true
    }

    fn check_request(&self, message: &Message, now: u64) -> Packet {
        let record = StoredMessage {
            topic: &message.topic,
            queue_id: message.queue_id as i32,
            queue_offset: message.queue_offset,
            commit_log_offset: message.offset_id.commit_log_offset,
            flag: message.flag,
            sys_flag: message.sys_flag,
            born_timestamp: message.born_timestamp,
            born_host: self.store.host,
            store_timestamp: now,
            store_host: self.store.host,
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
        if self.version() < Version::V5_0_0 {
            return request;
        }
        request.field("bname", self.name()).field("topic", HALF_TOPIC)
    }

    pub(super) fn store_half(
        &mut self,
        mut content: Content,
        queue_id: u32,
        checks: usize,
    ) -> &Message {
        if checks == 0 {
            content.sys_flag = SysFlag(content.sys_flag.0 & !SysFlag::default().half().0);
            content.append_property(REAL_TOPIC, &content.topic.clone());
            content.append_property("REAL_QID", &queue_id.to_string());
        }
        let message = self.store.append(content, queue_id, Lane::Halves);
        self.halves.push(Half { message, state: HalfState::Open, checks });
        &self.halves[self.halves.len() - 1].message
    }

    /// Ending is not idempotent: every commit delivers a copy, whatever came before it.
    pub(super) fn end_transaction(&mut self, frame: &Frame<'_>) -> Result<Option<Packet>, Refusal> {
        let fields = &frame.fields;
        let state = match fields.parse::<i32>("commitOrRollback")? {
            code if code == TransactionState::Commit.code() => HalfState::Committed,
            code if code == TransactionState::Rollback.code() => HalfState::RolledBack,
            _ => return Ok(None),
        };
        let refusal = |remark| Refusal::new(ResponseCode::SYSTEM_ERROR, remark);
        let offset: u64 = fields.parse("commitLogOffset")?;
        let index = (self.halves)
            .binary_search_by_key(&offset, |half| half.message.offset_id.commit_log_offset)
            .map_err(|_| refusal("Find prepared transaction message failed"))?;
        let half = &mut self.halves[index];
        if self.proxy.is_some() && half.checks == 0 {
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
            self.store.deliver(content, half.message.queue_id);
        }
        Ok(Some(Packet::success()))
    }
}
