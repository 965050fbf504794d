//! A broker's topics and their queues (Java's `TopicConfigManager`).

use std::collections::BTreeMap;

use rmq_proto::frame::Frame;
use rmq_proto::name::{self, DEFAULT_TOPIC, NameError, REPLY_SUFFIX, RETRY_PREFIX, TRACE_TOPIC};
use rmq_proto::{ResponseCode, Version};

use super::packet::Refusal;
use super::{Settings, release};

const DEFAULT_TOPIC_QUEUES: u32 = 8;

/// How many queues each topic has.
#[derive(Debug, Clone)]
pub(super) struct Topics {
    queues: BTreeMap<String, u32>,
}

impl Topics {
    /// The system topics that a broker starts with.
    pub(super) fn new(settings: &Settings) -> Self {
        let mut queues = BTreeMap::from([(TRACE_TOPIC.into(), 1)]);
        if settings.version() >= Version::V4_6_0 {
            queues.insert([&settings.cluster, REPLY_SUFFIX].concat(), 1);
        }
        Self { queues }
    }

    pub(super) fn create(&mut self, topic: &str, queues: u32) {
        self.queues.insert(topic.into(), queues);
    }

    pub(super) fn delete(&mut self, topic: &str) {
        self.queues.remove(topic);
    }

    pub(super) fn queue_count(&self, topic: &str, settings: &Settings) -> Option<u32> {
        let offered = topic == DEFAULT_TOPIC && settings.auto_create_topics;
        self.queues.get(topic).copied().or(offered.then_some(DEFAULT_TOPIC_QUEUES))
    }

    /// Checks the topic, creating it if that is allowed, and gives the queue to store in.
    pub(super) fn admit(
        &mut self,
        request: &Frame<'_>,
        settings: &Settings,
    ) -> Result<u32, Refusal> {
        let fields = &request.fields;
        fields.require("a")?;
        let (topic, template) = (fields.require("b")?, fields.require("c")?);
        let (wanted_queues, queue_id): (u32, i32) = (fields.parse("d")?, fields.parse("e")?);
        let invalid = if settings.version() >= release::V5_3_2 {
            ResponseCode::INVALID_PARAMETER
        } else {
            ResponseCode::SYSTEM_ERROR
        };
        name::check_topic(topic).map_err(|error| match error {
            NameError::Reserved => Refusal::new(
                ResponseCode::NO_PERMISSION,
                format!("Sending message to topic[{topic}] is forbidden."),
            ),
            _ => Refusal::new(invalid, format!("The specified topic is illegal: {error}")),
        })?;

        let offered = self.queue_count(template, settings).filter(|_| template == DEFAULT_TOPIC);
        let queues = (self.queue_count(topic, settings))
            .or(offered.map(|offered| offered.min(wanted_queues)))
            .or(topic.starts_with(RETRY_PREFIX).then_some(1))
            .ok_or_else(|| {
                let remark = format!("topic[{topic}] not exist, apply first please!");
                Refusal::new(ResponseCode::TOPIC_NOT_EXIST, remark)
            })?;
        self.create(topic, queues);

        // A negative id leaves the choice to the broker.
        let queue_id = u32::try_from(queue_id).unwrap_or(0);
        if queue_id >= queues {
            let config = format!("TopicConfig [topicName={topic}, writeQueueNums={queues}]");
            let remark = format!("request queueId[{queue_id}] is illegal, {config}");
            return Err(Refusal::new(invalid, remark));
        }
        Ok(queue_id)
    }
}
