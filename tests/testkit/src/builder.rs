use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use rmq_proto::Version;
use rmq_proto::frame::Format;

use crate::Cluster;
use crate::model::{Acl, Settings, TopicType};
use crate::net::DEFAULT_TIMEOUT;

/// Describes a [`Cluster`] before it starts.
///
/// ```
/// use rmq_testkit::{Cluster, Version};
///
/// let cluster =
///     Cluster::builder().brokers(["a", "b"]).topic("orders", 4).version(Version::V4_9_8).start();
/// assert_eq!(cluster.brokers().len(), 2);
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Builder {
    pub(crate) name_servers: usize,
    pub(crate) brokers: Vec<String>,
    pub(crate) topics: Vec<(String, u32, TopicType)>,
    pub(crate) has_proxy: bool,
    pub(crate) settings: Settings,
    pub(crate) ip: IpAddr,
    pub(crate) timeout: Duration,
}

impl Default for Builder {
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

impl Builder {
    /// How many name servers to start. The default is one.
    pub fn name_servers(self, name_servers: usize) -> Self {
        Self { name_servers, ..self }
    }

    /// The names of the brokers to start. The default is one, named `a`.
    pub fn brokers(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { brokers: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// Creates a topic with this many queues on every broker, those that join later included.
    pub fn topic(self, topic: &str, queues: u32) -> Self {
        self.typed_topic(topic, queues, TopicType::Normal)
    }

    /// [`topic`](Self::topic), with a type for the [proxy](Self::proxy) to enforce.
    pub fn typed_topic(mut self, topic: &str, queues: u32, topic_type: TopicType) -> Self {
        self.topics.push((topic.into(), queues, topic_type));
        self
    }

    /// Puts each broker behind a 5.x proxy, which refuses a message that does not fit its topic's
    /// type, and [handles transactions in its own way](crate::model::Broker::put_behind_proxy).
    pub fn proxy(self) -> Self {
        Self { has_proxy: true, ..self }
    }

    /// Whether brokers create a topic on first use. The default is true.
    pub fn auto_create_topics(self, enabled: bool) -> Self {
        self.configure(|settings| settings.auto_create_topics = enabled)
    }

    /// The release that all servers act as. The default is 5.3.3.
    pub fn version(self, version: Version) -> Self {
        self.configure(|settings| settings.dialect.version = version)
    }

    /// The header format that all servers write. The default is JSON.
    pub fn format(self, format: Format) -> Self {
        self.configure(|settings| settings.dialect.format = format)
    }

    /// Has brokers check signatures and permissions.
    pub fn acl(self, acl: Acl) -> Self {
        self.configure(|settings| settings.acl = Some(acl))
    }

    /// Changes any setting of the brokers.
    pub fn configure(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.settings);
        self
    }

    /// Listens on `::1` instead of `127.0.0.1`.
    pub fn ipv6(self) -> Self {
        Self { ip: Ipv6Addr::LOCALHOST.into(), ..self }
    }

    /// How long each `wait_for` method waits before it panics. The default is 10 seconds.
    pub fn wait_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Starts the servers.
    ///
    /// # Panics
    ///
    /// If a loopback port cannot be opened.
    pub fn start(self) -> Cluster {
        self.try_start().expect("a loopback port is free")
    }

    /// Starts the servers, or says why a port could not be opened, as on a host without IPv6.
    pub fn try_start(self) -> io::Result<Cluster> {
        Cluster::launch(self, Default::default())
    }
}
