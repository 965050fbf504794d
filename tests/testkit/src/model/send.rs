//! Storing messages and batches (Java's `SendMessageProcessor`).

use rmq_proto::frame::Frame;
use rmq_proto::name::{DLQ_PREFIX, RETRY_PREFIX};
use rmq_proto::{OffsetId, ResponseCode, Version, batch, properties};

use super::message::is_batch;
use super::packet::Refusal;
use super::replication::interrupted;
use super::store::Store;
use super::timer::{Schedule, due_time};
use super::topics::Topics;
use super::transaction::Halves;
use super::{Content, Packet, Settings, release};

const DEFAULT_MAX_RECONSUME_TIMES: u32 = 16;

/// The parts of a broker that a send touches, borrowed for one request.
pub(super) struct SendProcessor<'a> {
    pub(super) settings: &'a Settings,
    pub(super) topics: &'a mut Topics,
    pub(super) store: &'a mut Store,
    pub(super) halves: &'a mut Halves,
    pub(super) schedule: &'a mut Schedule,
}

impl SendProcessor<'_> {
    /// Given `kept`, it stores at most that many messages and then fails.
    pub(super) fn process(
        mut self,
        request: &Frame<'_>,
        kept: Option<usize>,
        now: u64,
    ) -> Result<Packet, Refusal> {
        let mut contents = Content::decode(request)?;
        let queue_id = self.topics.admit(request, self.settings)?;
        contents.truncate(kept.unwrap_or(usize::MAX));
        if kept == Some(0) {
            return Err(interrupted(false, self.version()));
        }
        let response = if is_batch(request) {
            self.store_batch(request, contents, queue_id)?
        } else {
            self.store_one(request, contents.remove(0), queue_id, now)?
        };
        if kept.is_some() {
            return Err(interrupted(!is_batch(request), self.version()));
        }
        let response = response.field("MSG_REGION", &self.settings.region);
        Ok(response.field("TRACE_ON", self.settings.trace_on))
    }

    fn store_one(
        &mut self,
        request: &Frame<'_>,
        mut content: Content,
        mut queue_id: u32,
        now: u64,
    ) -> Result<Packet, Refusal> {
        if let Some(group) = content.topic.strip_prefix(RETRY_PREFIX)
            && self.is_dead_letter(request)
        {
            (content.topic, queue_id) = ([DLQ_PREFIX, group].concat(), 0);
            self.topics.create(&content.topic, 1);
        }
        queue_id = self.priority_queue(&content).unwrap_or(queue_id);
        content.rewrite_properties(&[]);
        self.stamp(&mut content);
        let is_empty = content.wire_body.is_empty() && self.version() >= Version::V5_0_0;
        let size = if self.version() <= Version::V4_5_2 {
            Store::record_size(&content)
        } else {
            content.wire_body.len()
        };
        if is_empty || size > self.settings.max_body_size || has_long_properties(&content) {
            return Err(self.too_large());
        }

        let mut response = Packet::success();
        if self.version() >= Version::V5_0_0 && !content.id().is_empty() {
            response = response.field("transactionId", content.id());
        }
        let message = if content.property(properties::TRAN_MSG) == Some("true") {
            self.halves.add(content, queue_id, 0, self.store)
        } else if let Some((lane, due)) = due_time(&content, now, self.version())? {
            let scheduled = self.schedule.add(
                content,
                queue_id,
                lane,
                due,
                self.store,
                self.settings.version(),
            );
            if let Some(handle) = &scheduled.recall_handle {
                response = response.field("recallHandle", handle);
            }
            &scheduled.message
        } else {
            self.store.deliver(content, queue_id)
        };
        Ok(located(response, &[(message.offset_id, message.queue_offset)], queue_id))
    }

    /// Entries are not looked at: a delay or a transaction in one is ignored.
    fn store_batch(
        &mut self,
        request: &Frame<'_>,
        mut contents: Vec<Content>,
        queue_id: u32,
    ) -> Result<Packet, Refusal> {
        let header = request.fields.get("i").unwrap_or_default();
        let Some(first) = contents.first() else {
            return Err(self.too_large());
        };
        let takes_retries = (release::V4_8_0..Version::V5_0_0).contains(&self.version());
        if first.topic.starts_with(RETRY_PREFIX) && !takes_retries {
            let remark = format!("batch request does not support retry group {}", first.topic);
            return Err(Refusal::new(ResponseCode::MESSAGE_ILLEGAL, remark));
        }
        if first.sys_flag.is_half() || properties::get(header, properties::DELAY).is_some() {
            return Err(self.too_large());
        }
        if request.body.len() > self.settings.max_body_size {
            if self.version() < Version::V5_0_0 {
                return Err(self.too_large());
            }
            let remark = "java.lang.RuntimeException: message body size exceeded";
            return Err(Refusal::new(ResponseCode::SYSTEM_ERROR, remark));
        }

        if self.version() >= release::V4_8_0 {
            for content in &mut contents {
                for (name, value) in properties::pairs(header) {
                    content.append_property(name, value);
                }
                self.stamp(content);
            }
        }
        // A real broker checks neither, and corrupts its log.
        if contents.len() > batch::MAX_ENTRIES || contents.iter().any(has_long_properties) {
            return Err(self.too_large());
        }
        let deliver = |content| {
            let message = self.store.deliver(content, queue_id);
            (message.offset_id, message.queue_offset)
        };
        let places: Vec<_> = contents.into_iter().map(deliver).collect();
        Ok(located(Packet::success(), &places, queue_id))
    }

    fn version(&self) -> Version {
        self.settings.version()
    }

    /// A priority overrides the queue that the request names.
    fn priority_queue(&self, content: &Content) -> Option<u32> {
        let priority: u32 = content.property("_SYS_MSG_PRIORITY_")?.parse().ok()?;
        let last = self.topics.queue_count(&content.topic, self.settings)?.checked_sub(1)?;
        (self.version() >= release::V5_5_1).then_some(priority.min(last))
    }

    /// Adds the broker's own properties.
    fn stamp(&self, content: &mut Content) {
        if self.version() >= Version::V4_6_0 {
            content.append_property(properties::CLUSTER, &self.settings.cluster);
        }
        if self.version() >= Version::V5_0_0 {
            content.append_property("MSG_REGION", &self.settings.region);
            content.append_property("TRACE_ON", &self.settings.trace_on.to_string());
        }
    }

    fn is_dead_letter(&self, request: &Frame<'_>) -> bool {
        let times: u32 = request.fields.parse("j").unwrap_or(0);
        let max = request.fields.parse("l").unwrap_or(DEFAULT_MAX_RECONSUME_TIMES);
        times > max || (times == max && self.version() < Version::V5_0_0)
    }

    /// Brokers give this one remark for everything that their store finds illegal.
    fn too_large(&self) -> Refusal {
        let remark = format!(
            "the message is illegal, maybe msg body or properties length not matched. \
             msg body length limit {}B, msg properties length limit 32KB.",
            self.settings.max_body_size
        );
        Refusal::new(ResponseCode::MESSAGE_ILLEGAL, remark)
    }
}

fn has_long_properties(content: &Content) -> bool {
    content.encoded_properties.len() > properties::MAX_SIZE
}

/// Says where messages were stored, from the offset id and queue offset of each.
fn located(response: Packet, places: &[(OffsetId, u64)], queue_id: u32) -> Packet {
    let ids: Vec<_> = places.iter().map(|(id, _)| id.to_string()).collect();
    let response = response.field("msgId", ids.join(",")).field("queueId", queue_id);
    response.field("queueOffset", places[0].1)
}
