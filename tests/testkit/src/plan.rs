use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use crate::model::{self, Settings, TopicType};
use crate::net::DEFAULT_TIMEOUT;

/// Appears in offset ids. Nothing listens on it.
const PORT_BEHIND_PROXY: u16 = 10911;

/// What a cluster starts with. It keeps this for the brokers that join later.
#[derive(Debug, Clone)]
pub(crate) struct Plan {
    pub(crate) name_servers: usize,
    pub(crate) brokers: Vec<String>,
    pub(crate) topics: Vec<(String, u32, TopicType)>,
    pub(crate) has_proxy: bool,
    pub(crate) settings: Settings,
    pub(crate) ip: IpAddr,
    pub(crate) timeout: Duration,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            name_servers: 1,
            brokers: vec!["a".into()],
            topics: Vec::new(),
            has_proxy: false,
            settings: Settings::default(),
            ip: Ipv4Addr::LOCALHOST.into(),
            timeout: DEFAULT_TIMEOUT,
        }
    }
}

impl Plan {
    /// An empty broker with the planned settings, topics and proxy.
    pub(crate) fn broker(&self, name: &str, address: SocketAddr) -> model::Broker {
        let mut model = model::Broker::new(name, address, self.settings.clone());
        for (topic, queues, topic_type) in &self.topics {
            model.create_topic(topic, *queues);
            model.topic_types.insert(topic.clone(), *topic_type);
        }
        if self.has_proxy {
            model.put_behind_proxy(SocketAddr::new(address.ip(), PORT_BEHIND_PROXY));
            model.checks_topic_types = true;
        }
        model
    }
}
