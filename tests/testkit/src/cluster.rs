use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;
use std::{fmt, io, panic, thread};

use crate::clock::Clock;
use crate::model::{self, Message, Role};
use crate::net::{Monitor, lock};
use crate::state::{ServerId, State};
use crate::{Broker, Builder, NameServer, Server};

/// Appears in offset ids. Nothing listens on it.
const PORT_BEHIND_PROXY: u16 = 10911;

/// Name servers and brokers on loopback ports. Dropping it stops every thread and socket.
pub struct Cluster {
    plan: Builder,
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

    pub(crate) fn launch(plan: Builder, clock: Clock) -> io::Result<Self> {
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
        self.start_model(|_, address| {
            let mut model = model::Broker::new(name, address, self.plan.settings.clone());
            for (topic, queues, topic_type) in &self.plan.topics {
                model.create_topic(topic, *queues);
                model.topic_types.insert(topic.clone(), *topic_type);
            }
            if self.plan.has_proxy {
                model.put_behind_proxy(SocketAddr::new(address.ip(), PORT_BEHIND_PROXY));
                model.checks_topic_types = true;
            }
            model
        })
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
