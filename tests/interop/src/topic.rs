use std::collections::BTreeMap;

use serde_json::json;

use crate::{Cluster, Result, Version, peer::lock};

/// What clients may do with a topic or broker.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Permission {
    /// Publish and consume.
    ReadWrite,
    /// Only consume.
    ReadOnly,
    /// Only publish. The Java peer cannot read such queues back.
    WriteOnly,
}

impl Permission {
    pub(crate) fn bits(self) -> u8 {
        match self {
            Self::ReadWrite => 6,
            Self::ReadOnly => 4,
            Self::WriteOnly => 2,
        }
    }
}

/// A topic's settings, for [`Cluster::put_topic`].
#[derive(Debug, Clone)]
#[must_use]
pub struct Topic {
    name: String,
    queues: u32,
    permission: Permission,
    attributes: BTreeMap<String, String>,
    broker: Option<usize>,
}

impl Topic {
    /// A readable and writable topic with `queues` queues on each broker.
    pub fn new(name: &str, queues: u32) -> Self {
        Self {
            name: name.to_owned(),
            queues,
            permission: Permission::ReadWrite,
            attributes: BTreeMap::new(),
            broker: None,
        }
    }

    /// Sets what clients may do.
    pub fn permission(mut self, permission: Permission) -> Self {
        self.permission = permission;
        self
    }

    /// Sets a 5.x attribute, such as `message.type`, `cleanup.policy` or `queue.type`.
    pub fn attribute(mut self, key: &str, value: &str) -> Self {
        self.attributes.insert(key.to_owned(), value.to_owned());
        self
    }

    /// Applies to this broker alone.
    pub fn on_broker(mut self, index: usize) -> Self {
        self.broker = Some(index);
        self
    }
}

/// Topics. Each call returns once every running name server shows the change.
impl Cluster {
    /// Creates a topic with `queues` queues on each running broker.
    pub fn create_topic(&self, name: &str, queues: u32) -> Result<()> {
        self.put_topic(&Topic::new(name, queues))
    }

    /// Creates or changes a topic.
    pub fn put_topic(&self, topic: &Topic) -> Result<()> {
        if !topic.attributes.is_empty() {
            self.version().require(Version::V5, "topic attributes need 5.x")?;
        }
        let mut brokers = match topic.broker {
            Some(index) => vec![self.broker(index)],
            None => self.brokers().filter(|b| b.is_serving()).collect(),
        };
        if self.quorum.is_some() {
            // Routes show only the master's topics, so it goes first.
            let master = self.master()?.address();
            brokers.sort_by_key(|broker| broker.address() != master);
        }
        let perm = topic.permission.bits();
        let _change = lock(&self.topic_change);
        for broker in brokers {
            let args = json!({
                "address": broker.address(),
                "name": topic.name,
                "queues": topic.queues,
                "perm": perm,
                "attributes": topic.attributes,
            });
            self.peer.call::<()>("create_topic", args)?;
            let allowed: Option<u8> = broker.property("brokerPermission")?.parse().ok();
            let expected = (broker.name(), topic.queues, allowed.map(|bits| bits & perm));
            self.wait_for_route(&topic.name, |routes| {
                (routes.iter()).any(|r| (&*r.broker, r.queues, Some(r.perm)) == expected)
            })?;
        }
        Ok(())
    }

    /// Waits until routes show a topic that a send in unit mode has created.
    pub fn wait_for_unit_topic(&self, name: &str) -> Result<()> {
        const UNIT: u32 = 1;
        self.wait_for_route(name, |routes| routes.iter().any(|route| route.sys_flag & UNIT != 0))
    }

    /// Creates a 5.x static topic, with `queues` logical queues spread over all brokers.
    pub fn create_static_topic(&self, name: &str, queues: u32) -> Result<()> {
        let brokers: Vec<_> = self.brokers().map(|b| b.name().to_owned()).collect();
        let args = json!({"name": name, "queues": queues, "brokers": brokers});
        self.map_static_topic("create_static_topic", args)?;
        self.wait_for_route(name, |routes| routes.len() == brokers.len())
    }

    /// Moves every logical queue of a static topic to one broker. Offsets jump ahead there.
    pub fn move_static_topic(&self, name: &str, broker: usize) -> Result<()> {
        let args = json!({"name": name, "brokers": [self.broker(broker).name()]});
        self.map_static_topic("move_static_topic", args)
    }

    fn map_static_topic(&self, operation: &'static str, args: serde_json::Value) -> Result<()> {
        self.version().require(Version::V5, "static topics need 5.x")?;
        let _change = lock(&self.topic_change);
        self.peer.call::<()>(operation, args)?;
        self.register_brokers()
    }

    /// Sets the `orderTopicConf` of a topic's route, such as `broker-a:4;broker-b:8`.
    pub fn set_order_conf(&self, topic: &str, conf: &str) -> Result<()> {
        self.serving_name_servers().try_for_each(|server| {
            let args = json!({"nameServer": server.address(), "topic": topic, "conf": conf});
            self.peer.call("order_conf", args)
        })
    }
}
