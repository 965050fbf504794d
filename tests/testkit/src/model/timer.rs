//! Delay levels, timers and recall (Java's `HookUtils` and `RecallMessageProcessor`).

use base64::prelude::{BASE64_URL_SAFE, Engine};
use rmq_proto::frame::Frame;
use rmq_proto::properties::{DELAY, TIMER_DELAY_MS, TIMER_DELIVER_MS};
use rmq_proto::{RecallHandle, ResponseCode, Version};

use super::packet::Refusal;
use super::store::{Lane, Store};
use super::{Content, Message, Packet, Settings, release};

const LEVEL_SECONDS: [u64; 18] =
    [1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200];
const MAX_TIMER_MILLIS: u64 = 3 * 24 * 3600 * 1000;
const ILLEGAL_OPERATION: ResponseCode = ResponseCode(604);

/// A delayed or timer message that consumers cannot read yet.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Scheduled {
    /// The message.
    pub message: Message,
    /// When it is due, in milliseconds since the epoch.
    pub due: u64,
    /// The handle in its receipt. Only timer messages get one, from 5.3.2.
    pub recall_handle: Option<String>,
}

/// The messages that wait for their time, in the order that they were stored.
#[derive(Debug, Clone, Default)]
pub(super) struct Schedule {
    waiting: Vec<Scheduled>,
}

impl Schedule {
    pub(super) fn waiting(&self) -> &[Scheduled] {
        &self.waiting
    }

    pub(super) fn deliver_due(&mut self, now: u64, store: &mut Store) {
        let mut due: Vec<_> = self.waiting.extract_if(.., |item| item.due <= now).collect();
        due.sort_by_key(|item| item.due);
        for Scheduled { message, .. } in due {
            store.deliver(message.content, message.queue_id);
        }
    }

    pub(super) fn add(
        &mut self,
        content: Content,
        queue_id: u32,
        lane: Lane,
        due: u64,
        store: &mut Store,
        version: Version,
    ) -> &Scheduled {
        let recall_handle = (lane == Lane::Timers && version >= release::V5_3_2).then(|| {
            let (topic, broker, id) = (&content.topic, &store.broker, content.id());
            BASE64_URL_SAFE.encode(format!("v1 {topic} {broker} {due} {id}"))
        });
        let message = store.append(content, queue_id, lane);
        self.waiting.push(Scheduled { message, due, recall_handle });
        &self.waiting[self.waiting.len() - 1]
    }

    pub(super) fn recall(
        &mut self,
        request: &Frame<'_>,
        now: u64,
        settings: &Settings,
    ) -> Result<Packet, Refusal> {
        let refusal = |code, why| Refusal::new(code, format!("recall failed, {why}"));
        if !settings.recall {
            return Err(refusal(ResponseCode::NO_PERMISSION, "operation is forbidden"));
        }
        let handle = request.fields.require("recallHandle")?.parse::<RecallHandle>();
        let handle = handle.map_err(|_| refusal(ILLEGAL_OPERATION, "recall handle is invalid"))?;
        if handle.topic() != request.fields.require("topic")? {
            return Err(refusal(ILLEGAL_OPERATION, "topic not match"));
        }
        let is_it = |item: &Scheduled| item.recall_handle.as_deref() == Some(handle.as_str());
        let index = self.waiting.iter().position(|item| is_it(item) && item.due > now);
        let index = index.ok_or_else(|| refusal(ILLEGAL_OPERATION, "timestamp invalid"))?;
        Ok(Packet::success().field("msgId", self.waiting.remove(index).message.id()))
    }
}

/// Where a message waits and until when, or `None` to deliver it at once.
pub(super) fn due_time(
    content: &Content,
    now: u64,
    version: Version,
) -> Result<Option<(Lane, u64)>, Refusal> {
    let illegal = || {
        let remark = format!(
            "timer message illegal, the delay time should not be bigger than \
                 the max delay {MAX_TIMER_MILLIS}ms"
        );
        Refusal::new(ResponseCode::MESSAGE_ILLEGAL, remark)
    };
    let number =
        |name| content.property(name).map(str::parse::<u64>).transpose().map_err(|_| illegal());
    if let Some(level @ 1..) = number(DELAY)? {
        let level = level.min(LEVEL_SECONDS.len() as u64) as usize;
        return Ok(Some((Lane::DelayLevel(level), now + LEVEL_SECONDS[level - 1] * 1000)));
    }
    if version < Version::V5_0_0 {
        return Ok(None);
    }
    let seconds = number("TIMER_DELAY_SEC")?.map(|seconds| seconds.saturating_mul(1000));
    let delay = seconds.or(number(TIMER_DELAY_MS)?);
    match delay.map(|delay| now.saturating_add(delay)).or(number(TIMER_DELIVER_MS)?) {
        Some(due) if due > now + MAX_TIMER_MILLIS => Err(illegal()),
        Some(due) if due > now => Ok(Some((Lane::Timers, due))),
        _ => Ok(None),
    }
}
