use std::{collections::BTreeMap, io, net::SocketAddr, path::Path, process::Command, sync::Mutex};

use serde::Deserialize;
use serde_json::json;
use tempfile::TempDir;

use crate::{
    Broker, Builder, Certificates, Result, Server, Version, acl, artifacts,
    jvm::Jvm,
    launch::Launcher,
    peer::Peer,
    ports::Ports,
    replication::Quorum,
    wait::{self, PATIENCE},
};

/// Running name servers and brokers, with a Java client beside them.
///
/// Threads may share it. Dropping it kills every process and removes the stores. The processes
/// also end with this one, so a cluster may live in a `static`.
#[derive(Debug)]
pub struct Cluster {
    version: Version,
    jvm: Jvm,
    certificates: Option<Certificates>,
    address_list: String,
    pub(crate) peer: Peer,
    /// Name servers can miss one of two topic changes that a broker reports at once.
    pub(crate) topic_change: Mutex<()>,
    pub(crate) quorum: Option<Quorum>,
    proxy: Option<Server>,
    brokers: Vec<Server>,
    name_servers: Vec<Server>,
    // Last, so that it is removed after the processes have ended.
    root: TempDir,
}

/// One broker's part of a topic's route.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Route {
    pub(crate) broker: String,
    /// By broker id, of which 0 is the master.
    pub(crate) addresses: BTreeMap<i64, SocketAddr>,
    pub(crate) queues: u32,
    pub(crate) perm: u8,
    pub(crate) sys_flag: u32,
}

impl Route {
    pub(crate) fn has_master(&self, address: SocketAddr) -> bool {
        self.addresses.get(&0) == Some(&address)
    }
}

impl Cluster {
    /// The cluster name that the brokers register under.
    pub const NAME: &str = "DefaultCluster";

    /// Starts one name server and one broker.
    pub fn start(version: Version) -> Result<Self> {
        Self::builder(version).start()
    }

    /// Describes a cluster.
    pub fn builder(version: Version) -> Builder {
        Builder::new(version)
    }

    pub(crate) fn launch(builder: &Builder) -> Result<Self> {
        let cluster = Self::prepare(builder)?;
        let servers = || cluster.name_servers.iter().chain(&cluster.brokers);
        servers().try_for_each(Server::spawn)?;
        servers().try_for_each(Server::wait_until_listening)?;
        // A broker may have been up before a name server.
        cluster.register_brokers()?;
        if cluster.quorum.is_some() {
            cluster.master()?;
            cluster.wait_until_replicated()?;
        }
        if let Some(topic) = &builder.limited_topic
            && builder.version >= Version::V5
        {
            acl::create_accounts(&cluster, topic)?;
        }
        if let Some(proxy) = &cluster.proxy {
            // It exits if its first lookup takes 3 s, as a new JVM's can on a busy machine.
            (0..3).fold(proxy.restart(), |started, _| started.or_else(|_| proxy.restart()))?;
        }
        Ok(cluster)
    }

    fn prepare(builder: &Builder) -> Result<Self> {
        let class_path = artifacts::class_path(builder.version)?;
        let root = TempDir::with_prefix("rmq-interop-")?;
        let reserve = |count| (0..count).map(|_| Ports::reserve()).collect::<io::Result<Vec<_>>>();
        let (ports, broker_ports) = (reserve(builder.name_servers)?, reserve(builder.brokers)?);
        let quorum = builder.replication.map(|kind| Quorum::new(kind, &ports[0], &broker_ports));
        let addresses = ports.iter().map(|p| format!("127.0.0.1:{}", p.main()));
        let address_list = addresses.collect::<Vec<_>>().join(";");

        // Without a name server, Apache's code asks an outside host for one.
        let mut options = vec![format!("-Drocketmq.namesrv.addr={address_list}")];
        let mut certificates = None;
        if let Some(tls) = builder.tls {
            let files = certificates.insert(Certificates::generate(
                root.path(),
                builder.version,
                &class_path,
            )?);
            options.extend(files.jvm_options(tls));
        } else {
            // The default mode makes a throwaway RSA key, which is most of a name server's start.
            options.push("-Dtls.server.mode=disabled".to_owned());
        }
        options.extend_from_slice(&builder.jvm_options);
        let jvm = Jvm { class_path, options };

        let launcher = Launcher {
            builder,
            jvm: &jvm,
            root: root.path(),
            name_servers: &address_list,
            quorum: quorum.as_ref(),
        };
        Ok(Self {
            version: builder.version,
            peer: launcher.peer()?,
            topic_change: Mutex::default(),
            proxy: builder.proxy.then(|| launcher.proxy()).transpose()?,
            brokers: (broker_ports.into_iter().enumerate())
                .map(|(index, ports)| launcher.broker(index, ports))
                .collect::<Result<_>>()?,
            name_servers: (ports.into_iter().enumerate())
                .map(|(index, ports)| launcher.name_server(index, ports))
                .collect::<Result<_>>()?,
            quorum,
            jvm,
            certificates,
            address_list,
            root,
        })
    }

    /// The release that the servers and the Java client run.
    pub fn version(&self) -> Version {
        self.version
    }

    /// The name servers, as `host:port;host:port`.
    pub fn name_servers(&self) -> &str {
        &self.address_list
    }

    /// One name server. Panics if there is none at `index`.
    pub fn name_server(&self, index: usize) -> &Server {
        &self.name_servers[index]
    }

    /// One broker. Panics if there is none at `index`.
    pub fn broker(&self, index: usize) -> Broker<'_> {
        Broker::new(self, &self.brokers[index])
    }

    /// Every broker, running or not, in order of name.
    pub fn brokers(&self) -> impl Iterator<Item = Broker<'_>> {
        self.brokers.iter().map(|server| Broker::new(self, server))
    }

    /// The proxy, with [`Builder::proxy`]. Clients take its address as their name server.
    pub fn proxy(&self) -> Option<&Server> {
        self.proxy.as_ref()
    }

    /// The PEM files, with [`Builder::tls`].
    pub fn certificates(&self) -> Option<&Certificates> {
        self.certificates.as_ref()
    }

    /// The folder that holds each process's settings, logs and store.
    pub fn folder(&self) -> &Path {
        self.root.path()
    }

    /// A `java` command with this cluster's jars, name servers and TLS settings, and the JVM's
    /// default heap and JIT. Add a `.java` file to run a program of your own.
    pub fn java(&self) -> Command {
        self.jvm.command(self.folder())
    }

    /// Makes the running brokers register now, and waits until the running name servers know them.
    pub fn register_brokers(&self) -> Result<()> {
        self.brokers().filter(|broker| broker.is_serving()).try_for_each(|broker| broker.register())
    }

    /// The client ids that one broker of `topic` has registered for a producer group.
    pub fn producers(&self, group: &str, topic: &str) -> Result<Vec<String>> {
        self.peer.call("producers", json!({"group": group, "topic": topic}))
    }

    pub(crate) fn serving_name_servers(&self) -> impl Iterator<Item = &Server> {
        self.name_servers.iter().filter(|s| s.is_serving())
    }

    /// Waits until the route of `topic` is as `expected` on every running name server.
    pub(crate) fn wait_for_route(
        &self,
        topic: &str,
        mut expected: impl FnMut(&[Route]) -> bool,
    ) -> Result<()> {
        self.serving_name_servers().try_for_each(|server| {
            let what = format!("the route of {topic} on {}", server.name());
            wait::until(&what, PATIENCE, || {
                let lookup = json!({"nameServer": server.address(), "topic": topic});
                Ok(expected(&self.peer.call::<Vec<_>>("route", lookup)?))
            })
        })
    }
}
