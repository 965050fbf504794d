//! The kinds of topic, and a proxy's check of them (Java's `TopicMessageType`).

use std::collections::BTreeMap;
use std::fmt;

use rmq_proto::frame::Frame;
use rmq_proto::name::{DLQ_PREFIX, RETRY_PREFIX};
use rmq_proto::properties::{self, DELAY, TIMER_DELAY_MS, TIMER_DELIVER_MS, TRAN_MSG};
use rmq_proto::{ResponseCode, Version};

use super::packet::Refusal;
use super::topics::Topics;
use super::{Settings, release};

/// A 5.x topic's `message.type`. Only a proxy enforces it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum TopicType {
    /// Messages that are none of the others.
    #[default]
    Normal,
    /// Messages with a message group.
    Fifo,
    /// Delayed and timer messages.
    Delay,
    /// Half messages.
    Transaction,
    /// Messages with a priority, on 5.5.1.
    Priority,
    /// Messages with a lite topic, on 5.5.1.
    Lite,
    /// Any message.
    Mixed,
}

impl TopicType {
    /// The type that a request's own properties call for. Those in a batch's entries do not count.
    fn called_for(header: &str, version: Version) -> Self {
        let has = |name| properties::get(header, name).is_some();
        if properties::get(header, TRAN_MSG) == Some("true") {
            Self::Transaction
        } else if [DELAY, TIMER_DELIVER_MS, "TIMER_DELAY_SEC", TIMER_DELAY_MS].into_iter().any(has)
        {
            Self::Delay
        } else if has("__SHARDINGKEY") {
            Self::Fifo
        } else if has("_SYS_MSG_PRIORITY_") && version >= release::V5_5_1 {
            Self::Priority
        } else if has("__LITE_TOPIC") && version >= release::V5_5_1 {
            Self::Lite
        } else {
            Self::Normal
        }
    }
}

/// As servers spell it.
impl fmt::Display for TopicType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_uppercase())
    }
}

/// Refuses a send that does not fit its topic's type.
pub(super) fn check(
    send: &Frame<'_>,
    types: &BTreeMap<String, TopicType>,
    topics: &Topics,
    settings: &Settings,
) -> Result<(), Refusal> {
    let field = |name| send.fields.get(name).unwrap_or_default();
    let topic = field("b");
    let is_exempt = topic.starts_with(RETRY_PREFIX) || topic.starts_with(DLQ_PREFIX);
    if is_exempt {
        return Ok(());
    }
    let actual = TopicType::called_for(field("i"), settings.version());
    let declared = types.get(topic).copied().unwrap_or_default();
    let expected = match topics.queue_count(topic, settings).map(|_| declared) {
        Some(expected) if expected == actual || expected == TopicType::Mixed => return Ok(()),
        Some(expected) => expected.to_string(),
        None => "UNSPECIFIED".into(),
    };
    let remark = format!(
        "TopicMessageType validate failed, the expected type is {expected}, \
             but actual type is {actual}"
    );
    Err(Refusal::new(ResponseCode::MESSAGE_ILLEGAL, remark))
}
