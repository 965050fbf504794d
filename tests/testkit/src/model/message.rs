use std::collections::BTreeMap;
use std::ops::Deref;

use bytes::Bytes;
use rmq_proto::frame::Frame;
use rmq_proto::{DecodeError, OffsetId, SysFlag, batch, properties};

/// What a producer put into one message.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Content {
    /// The topic, with its namespace.
    pub topic: String,
    /// The body as a consumer gets it: decompressed. Empty if there is a `body_error`.
    pub body: Bytes,
    /// The body as it was sent.
    pub wire_body: Bytes,
    /// Why the body could not be decompressed. Brokers store such a message all the same.
    pub body_error: Option<DecodeError>,
    /// The application's flag.
    pub flag: i32,
    /// Compression and transaction bits.
    pub sys_flag: SysFlag,
    /// When the producer sent it, in milliseconds since the epoch.
    pub born_timestamp: u64,
    /// The properties in their wire form.
    pub encoded_properties: String,
}

impl Content {
    /// The messages in a send request: one, or with the field `m` a batch.
    pub fn decode(request: &Frame<'_>) -> Result<Vec<Self>, DecodeError> {
        let fields = &request.fields;
        let topic = fields.require("b")?;
        let sys_flag = SysFlag(fields.parse("f")?);
        let born_timestamp = fields.parse("g")?;
        let content = |flag, body: &[u8], properties: &str| {
            let wire_body = Bytes::copy_from_slice(body);
            let plain = sys_flag.codec().and_then(|codec| match codec {
                Some(codec) => codec.decompress(body).map(Bytes::from),
                None => Ok(wire_body.clone()),
            });
            Self {
                topic: topic.into(),
                body_error: plain.as_ref().err().cloned(),
                body: plain.unwrap_or_default(),
                wire_body,
                flag,
                sys_flag,
                born_timestamp,
                encoded_properties: properties.into(),
            }
        };
        let flag = fields.parse("h")?;
        if !is_batch(request) {
            return Ok(vec![content(flag, request.body, fields.get("i").unwrap_or_default())]);
        }
        batch::decode(request.body)
            .map(|entry| entry.map(|entry| content(entry.flag, entry.body, entry.properties)))
            .collect()
    }

    /// The id that the producer gave it. Empty if it gave none.
    pub fn id(&self) -> &str {
        self.property(properties::UNIQ_KEY).unwrap_or_default()
    }

    /// Its tag.
    pub fn tag(&self) -> Option<&str> {
        self.property(properties::TAGS)
    }

    /// Its keys.
    pub fn keys(&self) -> Vec<&str> {
        self.property(properties::KEYS).map_or_default(|keys| keys.split(' ').collect())
    }

    /// The value of one property.
    pub fn property(&self, name: &str) -> Option<&str> {
        properties::get(&self.encoded_properties, name)
    }

    /// Every property, RocketMQ's own included.
    pub fn properties(&self) -> BTreeMap<&str, &str> {
        properties::pairs(&self.encoded_properties).collect()
    }

    /// The body as text, with a replacement character for what is not UTF-8.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// Appends a pair as the strictest brokers do: with no regard for how the last one ended.
    pub(super) fn append_property(&mut self, name: &str, value: &str) {
        self.encoded_properties.extend(properties::pair(name, value));
    }

    /// Writes the properties afresh, as brokers do for a single message, without `dropped`.
    pub(super) fn rewrite_properties(&mut self, dropped: &[&str]) {
        self.encoded_properties = properties::pairs(&self.encoded_properties)
            .filter(|(name, _)| !dropped.contains(name))
            .flat_map(|(name, value)| properties::pair(name, value))
            .collect();
    }
}

pub(super) fn is_batch(request: &Frame<'_>) -> bool {
    request.fields.get("m") == Some("true")
}

/// A message that a broker has stored. It dereferences to its [`Content`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// What the producer sent, with the properties that the broker added.
    pub content: Content,
    /// The name of the broker that holds it.
    pub broker: String,
    /// The queue that holds it, or will once it is delivered.
    pub queue_id: u32,
    /// Its position in that queue. While it is a half or scheduled, that in an internal queue.
    pub queue_offset: u64,
    /// Where it lies in the commit log.
    pub offset_id: OffsetId,
}

impl Deref for Message {
    type Target = Content;

    fn deref(&self) -> &Content {
        &self.content
    }
}
