//! Apache's producer, to compare with and to talk to.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::json;

use crate::{Cluster, Error, Queue, Result, Version};

/// A message for Apache's producer to send.
#[derive(Debug, Clone, Serialize)]
#[must_use]
pub struct JavaMessage {
    topic: String,
    #[serde(with = "hex")]
    body: Vec<u8>,
    properties: BTreeMap<String, String>,
}

impl JavaMessage {
    /// A message with no properties.
    pub fn new(topic: &str, body: impl Into<Vec<u8>>) -> Self {
        Self { topic: topic.to_owned(), body: body.into(), properties: BTreeMap::new() }
    }

    /// Sets any property, including `TAGS`, `KEYS` and `DELAY`.
    pub fn property(mut self, key: &str, value: &str) -> Self {
        self.properties.insert(key.to_owned(), value.to_owned());
        self
    }
}

/// Where Apache's producer was told that a message went.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct JavaReceipt {
    /// The `UNIQ_KEY`.
    pub id: String,
    /// The id that names its place in the commit log.
    pub offset_id: String,
    /// Its queue.
    pub queue: Queue,
    /// Its place in that queue.
    pub queue_offset: u64,
}

/// A steady load from Apache's producer. It runs until it is stopped or the cluster is dropped.
#[derive(Debug)]
#[must_use]
pub struct JavaLoad<'a> {
    cluster: &'a Cluster,
    handle: u64,
}

impl JavaLoad<'_> {
    /// Lets the sends under way finish, and reports all of them in sequence.
    pub fn stop(self) -> Result<Vec<LoadSend>> {
        let args = json!({"load": self.handle});
        self.cluster.peer.call("stop_load", args)
    }
}

/// One send of a [`JavaLoad`]. Times count from the start of the load.
#[derive(Debug, Clone, Deserialize)]
#[non_exhaustive]
pub struct LoadSend {
    /// Its number from 0, which is also its body, in decimal.
    pub sequence: u64,
    /// Its `UNIQ_KEY`.
    pub id: String,
    /// When the rate called for it.
    #[serde(rename = "dueMicros", deserialize_with = "micros")]
    pub due: Duration,
    /// When a thread was free to send it.
    #[serde(rename = "startMicros", deserialize_with = "micros")]
    pub started: Duration,
    /// When `send` returned.
    #[serde(rename = "endMicros", deserialize_with = "micros")]
    pub ended: Duration,
    /// The exception, or a status other than `SEND_OK`.
    pub error: Option<String>,
}

fn micros<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    u64::deserialize(deserializer).map(Duration::from_micros)
}

/// Apache's producer.
impl Cluster {
    /// Sends one message synchronously.
    pub fn java_send(&self, message: &JavaMessage) -> Result<JavaReceipt> {
        self.peer.call("send", json!(message))
    }

    /// The queue of `topic` that `SelectMessageQueueByHash` picks for each key.
    pub fn java_queues_for_keys(
        &self,
        topic: &str,
        keys: &[impl AsRef<str>],
    ) -> Result<Vec<Queue>> {
        let keys: Vec<_> = keys.iter().map(AsRef::as_ref).collect();
        let args = json!({"topic": topic, "keys": keys});
        self.peer.call("queues_for_keys", args)
    }

    /// Starts `per_second` synchronous sends a second, shared by `threads` threads, from a new
    /// producer with default settings. Sends that fall behind are made up for.
    pub fn java_load(&self, topic: &str, per_second: u32, threads: u32) -> Result<JavaLoad<'_>> {
        self.java_load_with(topic, per_second, threads, 0, None)
    }

    /// [`java_load`](Self::java_load), with `padding` zeros before each body's number, and with a
    /// send timeout other than the default.
    pub fn java_load_with(
        &self,
        topic: &str,
        per_second: u32,
        threads: u32,
        padding: usize,
        timeout: Option<Duration>,
    ) -> Result<JavaLoad<'_>> {
        if per_second == 0 || threads == 0 {
            return Err(Error::Unsupported("a load needs a rate and a thread"));
        }
        let plan = json!({
            "topic": topic,
            "perSecond": per_second,
            "threads": threads,
            "padding": padding,
            "timeoutMillis": timeout.unwrap_or_default().as_millis(),
        });
        Ok(JavaLoad { cluster: self, handle: self.peer.call("start_load", plan)? })
    }

    /// From now on answers each request in `topic`, after `delay`, with `prefix` and its own body.
    pub fn java_respond(&self, topic: &str, prefix: &[u8], delay: Duration) -> Result<()> {
        self.require_request_reply()?;
        let (prefix, delay) = (hex::encode(prefix), delay.as_millis());
        let args = json!({"topic": topic, "prefix": prefix, "delayMillis": delay});
        self.peer.call("respond", args)
    }

    /// Sends a request and waits for the body of its reply. Other threads can read meanwhile.
    pub fn java_request(&self, message: &JavaMessage, timeout: Duration) -> Result<Vec<u8>> {
        self.require_request_reply()?;
        let args = json!({"message": message, "timeoutMillis": timeout.as_millis()});
        let body: serde_json::Value = self.peer.call("request", args)?;
        Ok(hex::deserialize(body)?)
    }

    fn require_request_reply(&self) -> Result<()> {
        self.version().require(Version::V4_9, "4.5.2 has no request-reply")
    }
}
