use std::net::{Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};
use std::{fmt, io, panic, thread};

use rmq_proto::Version;
use rmq_proto::frame::Format;

use crate::clock::Clock;
use crate::model::{self, Acl, Message, Role, Settings, TopicType};
use crate::net::{Monitor, lock};
use crate::plan::Plan;
use crate::state::{ServerId, State};
use crate::{Broker, NameServer, Server};

/// Name servers and brokers on loopback ports. Dropping it stops every thread and socket.
pub struct Cluster {
    plan: Plan,
    pub(crate) state: Arc<Monitor<State>>,
    name_servers: Vec<NameServer>,
    brokers: Mutex<Vec<Broker>>,
}

impl Cluster {
    /// Starts one name server and one broker, named `a`, that creates topics on first use.
    ///
    /// # Panics
    ///
    /// If a loopback port cannot be opened.
    pub fn start() -> Self {
        Self::builder().start()
    }

    /// Describes any other cluster.
    pub fn builder() -> Builder {
        Builder::default()
    }

    pub(crate) fn launch(plan: Plan, clock: Clock) -> io::Result<Self> {
        let model = model::NameServer { dialect: plan.settings.dialect, ..Default::default() };
        let state =
            State { clock, name_servers: vec![model; plan.name_servers], ..State::default() };
        let state = Arc::new(Monitor::new(state));
        let mut cluster = Self { plan, state, name_servers: Vec::new(), brokers: Mutex::default() };
        for index in 0..cluster.plan.name_servers {
            let server = cluster.start_server(ServerId::NameServer(index))?;
            cluster.name_servers.push(NameServer { server, index });
        }
        for name in &cluster.plan.brokers {
            cluster.start_broker(name)?;
        }
        Ok(cluster)
    }

    /// The address list to give a producer: `host:port;host:port`.
    pub fn name_servers(&self) -> String {
        let addresses = self.name_servers.iter().map(|server| server.address().to_string());
        addresses.collect::<Vec<_>>().join(";")
    }

    /// The brokers' date and time. In memory, it moves with the runtime's clock.
    pub fn now(&self) -> SystemTime {
        self.state.read(|state| state.clock.wall())
    }

    /// One name server, counted from 0.
    ///
    /// # Panics
    ///
    /// If there are not that many.
    #[track_caller]
    pub fn name_server(&self, index: usize) -> NameServer {
        self.name_servers[index].clone()
    }

    /// The newest broker named `name`.
    ///
    /// # Panics
    ///
    /// If there is none.
    #[track_caller]
    pub fn broker(&self, name: &str) -> Broker {
        match self.brokers().into_iter().rfind(|broker| broker.name() == name) {
            Some(broker) => broker,
            None => panic!("no broker is named {name}"),
        }
    }

    /// Every broker, oldest first.
    pub fn brokers(&self) -> Vec<Broker> {
        lock(&self.brokers).clone()
    }

    /// Starts one more broker, with the builder's settings and topics.
    ///
    /// Under a name that is in use, this is a failover: routes give the new broker's address,
    /// while the old one keeps running.
    ///
    /// # Panics
    ///
    /// If a loopback port cannot be opened.
    pub fn add_broker(&self, name: &str) -> Broker {
        self.start_broker(name).expect("a loopback port is free")
    }

    /// Elects a replica of the broker `name`, with all its messages, and gives that new master.
    ///
    /// Routes change at once. The old master keeps its connections, and refuses what they bring.
    ///
    /// # Panics
    ///
    /// If there is no such broker, or a loopback port cannot be opened.
    #[track_caller]
    pub fn change_master(&self, name: &str) -> Broker {
        let index = self.broker(name).index;
        let elect = |state: &mut State, address| {
            let mut new = state.brokers[index].replicate();
            new.set_address(address);
            state.brokers[index].role = Role::Replica;
            new
        };
        self.start_model(elect).expect("a loopback port is free")
    }

    /// Creates a topic with this many queues on every broker.
    pub fn create_topic(&self, topic: &str, queues: u32) {
        self.brokers().iter().for_each(|broker| broker.create_topic(topic, queues));
    }

    /// The messages of `topic` that a consumer can read: broker by broker, in the order that each
    /// stored them. [Half](Broker::halves) and [scheduled](Broker::scheduled) ones are not among
    /// them yet.
    pub fn messages(&self, topic: &str) -> Vec<Message> {
        let masters = self.brokers().into_iter().filter(Broker::is_master);
        masters.flat_map(|broker| broker.messages(topic)).collect()
    }

    /// Waits until `topic` has at least `count` [messages](Self::messages), and gives them all.
    #[track_caller]
    pub fn wait_for_messages(&self, topic: &str, count: usize) -> Vec<Message> {
        self.state.wait_for_count(
            self.plan.timeout,
            format_args!("{count} messages in the topic {topic}"),
            |state| {
                let masters = state.brokers.iter().filter(|broker| broker.role == Role::Master);
                masters.map(|broker| broker.messages(topic).len()).sum()
            },
            count..,
        );
        self.messages(topic)
    }

    /// Waits until `condition` holds. It is tried again whenever anything in the cluster changes,
    /// so it should depend on nothing else. `what` names it if the time runs out.
    #[track_caller]
    pub fn wait_until(&self, what: &str, condition: impl FnMut() -> bool) {
        let timeout = self.plan.timeout;
        assert!(self.state.wait(timeout, condition), "waited {timeout:?} for {what}");
    }

    fn start_server(&self, id: ServerId) -> io::Result<Server> {
        Server::start(&self.state, id, self.plan.ip, self.plan.timeout)
    }

    fn start_broker(&self, name: &str) -> io::Result<Broker> {
        self.start_model(|_, address| self.plan.broker(name, address))
    }

    fn start_model(
        &self,
        make: impl FnOnce(&mut State, SocketAddr) -> model::Broker,
    ) -> io::Result<Broker> {
        let mut brokers = lock(&self.brokers);
        let index = brokers.len();
        let server = self.start_server(ServerId::Broker(index))?;
        let address = server.address();
        self.state.update(|state| {
            let model = make(state, address);
            state.brokers.push(model);
        });
        let broker = Broker { server, index };
        brokers.push(broker.clone());
        Ok(broker)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let brokers = self.brokers();
        let name_servers = self.name_servers.iter().map(|name_server| &name_server.server);
        for server in name_servers.chain(brokers.iter().map(|broker| &broker.server)) {
            server.stop();
            // An interceptor may hold a handle, which would keep the cluster's state alive.
            server.clear_script();
        }
        if let Some(payload) = self.state.update(|state| state.panic.take())
            && !thread::panicking()
        {
            panic::resume_unwind(payload);
        }
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster")
            .field("name_servers", &self.name_servers)
            .field("brokers", &self.brokers())
            .finish()
    }
}

/// Describes a [`Cluster`] before it starts.
///
/// ```
/// use rmq_testkit::{Cluster, Version};
///
/// let cluster =
///     Cluster::builder().brokers(["a", "b"]).topic("orders", 4).version(Version::V4_9_8).start();
/// assert_eq!(cluster.brokers().len(), 2);
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Builder {
    pub(crate) plan: Plan,
}

impl Builder {
    /// How many name servers to start. The default is one.
    pub fn name_servers(mut self, name_servers: usize) -> Self {
        self.plan.name_servers = name_servers;
        self
    }

    /// The names of the brokers to start. The default is one, named `a`.
    pub fn brokers(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.plan.brokers = names.into_iter().map(Into::into).collect();
        self
    }

    /// Creates a topic with this many queues on every broker, those that join later included.
    pub fn topic(self, topic: &str, queues: u32) -> Self {
        self.typed_topic(topic, queues, TopicType::Normal)
    }

    /// [`topic`](Self::topic), with a type for the [proxy](Self::proxy) to enforce.
    pub fn typed_topic(mut self, topic: &str, queues: u32, topic_type: TopicType) -> Self {
        self.plan.topics.push((topic.into(), queues, topic_type));
        self
    }

    /// Puts each broker behind a 5.x proxy, which refuses a message that does not fit its topic's
    /// type, and [handles transactions in its own way](crate::model::Broker::put_behind_proxy).
    pub fn proxy(mut self) -> Self {
        self.plan.has_proxy = true;
        self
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
        change(&mut self.plan.settings);
        self
    }

    /// Listens on `::1` instead of `127.0.0.1`.
    pub fn ipv6(mut self) -> Self {
        self.plan.ip = Ipv6Addr::LOCALHOST.into();
        self
    }

    /// How long each `wait_for` method waits before it panics. The default is 10 seconds.
    pub fn wait_timeout(mut self, timeout: Duration) -> Self {
        self.plan.timeout = timeout;
        self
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
        Cluster::launch(self.plan, Default::default())
    }
}
