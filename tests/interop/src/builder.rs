use std::fmt::Display;

use crate::{Cluster, Error, Replication, Result, Tls, Version};

/// The shape and settings of a [`Cluster`].
///
/// By default there is one name server and one broker, with topic auto-creation, the trace topic,
/// timers and recall on. Transactions are checked every second once they are a second old, and
/// delay level `n` is `n` seconds.
#[derive(Debug, Clone)]
#[must_use]
pub struct Builder {
    pub(crate) version: Version,
    pub(crate) brokers: u8,
    pub(crate) replication: Option<Replication>,
    pub(crate) name_servers: u8,
    pub(crate) broker_properties: String,
    pub(crate) name_server_properties: String,
    pub(crate) jvm_options: Vec<String>,
    pub(crate) limited_topic: Option<String>,
    pub(crate) tls: Option<Tls>,
    pub(crate) proxy: bool,
    pub(crate) benchmark: bool,
}

impl Builder {
    pub(crate) fn new(version: Version) -> Self {
        Self {
            version,
            brokers: 1,
            replication: None,
            name_servers: 1,
            broker_properties: String::new(),
            name_server_properties: String::new(),
            jvm_options: Vec::new(),
            limited_topic: None,
            tls: None,
            proxy: false,
            benchmark: false,
        }
    }

    /// The number of brokers, each a master unless [`replication`](Self::replication) is set.
    pub fn brokers(mut self, count: u8) -> Self {
        self.brokers = count;
        self
    }

    /// Makes the brokers replicas of `broker-a`, on 5.x. See [`Cluster::master`].
    pub fn replication(mut self, replication: Replication) -> Self {
        self.replication = Some(replication);
        self
    }

    /// The number of name servers.
    pub fn name_servers(mut self, count: u8) -> Self {
        self.name_servers = count;
        self
    }

    /// Sets a property on every broker, over the harness's own.
    pub fn broker_property(mut self, key: &str, value: impl Display) -> Self {
        self.broker_properties += &format!("{key}={value}\n");
        self
    }

    /// Sets a property on every name server, over the harness's own.
    pub fn name_server_property(mut self, key: &str, value: impl Display) -> Self {
        self.name_server_properties += &format!("{key}={value}\n");
        self
    }

    /// Adds an option to every JVM, such as `-Drocketmq.serialize.type=ROCKETMQ` for binary headers.
    pub fn jvm_option(mut self, option: impl Into<String>) -> Self {
        self.jvm_options.push(option.into());
        self
    }

    /// Makes brokers demand an [`Account`](crate::Account): ACL 1.0 on 4.x, and 2.0 on 5.x.
    ///
    /// [`Account::LIMITED`](crate::Account::LIMITED) may publish only to `limited_topic`.
    pub fn acl(mut self, limited_topic: &str) -> Self {
        self.limited_topic = Some(limited_topic.to_owned());
        self
    }

    /// Makes name servers and brokers refuse plain text. See [`Cluster::certificates`].
    pub fn tls(mut self, tls: Tls) -> Self {
        self.tls = Some(tls);
        self
    }

    /// Also starts the 5.x proxy, without TLS. With [`acl`](Self::acl) it checks accounts too. See [`Cluster::proxy`].
    pub fn proxy(mut self) -> Self {
        self.proxy = true;
        self
    }

    /// Runs brokers as in production: the full JIT, a 2 GiB heap, 1 GiB commit log files, and a
    /// busy reply to a send that has been queued for 200 ms.
    pub fn benchmark(mut self) -> Self {
        self.benchmark = true;
        self
    }

    /// Starts the cluster, and waits until every name server routes to every broker.
    pub fn start(self) -> Result<Cluster> {
        if !(1..=26).contains(&self.brokers) || self.name_servers == 0 {
            return Err(Error::Unsupported("a cluster needs a name server and 1 to 26 brokers"));
        }
        if self.proxy {
            self.version.require(Version::V5, "the proxy needs 5.x")?;
            if self.tls.is_some() {
                return Err(Error::Unsupported("the proxy runs without TLS"));
            }
        }
        if self.replication.is_some() {
            self.version.require(Version::V5, "replicas need 5.x")?;
        }
        Cluster::launch(&self)
    }
}
