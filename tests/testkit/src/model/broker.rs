use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;

use rmq_proto::frame::{Frame, Kind};
use rmq_proto::name::{DEFAULT_TOPIC, REPLY_SUFFIX, TRACE_TOPIC};
use rmq_proto::{RequestCode, ResponseCode, Version};

use super::packet::Refusal;
use super::proxy::Proxy;
use super::store::Store;
use super::{Half, Message, Packet, Role, Scheduled, Settings, TopicType, release};

const DEFAULT_TOPIC_QUEUES: u32 = 8;

/// Tells a server's connections apart. The socket layer counts them from 0, as they arrive.
pub type ConnectionId = u64;

/// Where and when a request arrived.
#[derive(Debug, Clone, Copy)]
pub struct Context {
    /// The connection that carried it.
    pub connection: ConnectionId,
    /// The broker's clock, in milliseconds since the epoch.
    pub now: u64,
}

/// How a broker appears in routes. As with a real one, it takes sends however it is listed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Listing {
    /// As a master with writable queues.
    #[default]
    Writable,
    /// As a master whose queues lack the write permission.
    ReadOnly,
    /// As a replica with no master.
    Replica,
    /// Not at all.
    Absent,
}

/// What a heartbeat told a broker.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Registration {
    /// The connection that it belongs to.
    pub connection: ConnectionId,
    /// The producer's id.
    pub client_id: String,
    /// The producer's group, with its namespace.
    pub group: String,
}

/// A broker. It starts as a master.
#[derive(Debug, Clone)]
pub struct Broker {
    /// How it is set up. Changes apply from the next request.
    pub settings: Settings,
    /// How it appears in routes.
    pub listing: Listing,
    /// The address that routes give for it.
    pub advertised: String,
    /// Whether it takes writes.
    pub role: Role,
    /// Makes the next send store at most this many of its messages and then fail, as DLedger does
    /// when the leader steps down or the quorum is late.
    pub fail_send_after: Option<usize>,
    /// The type of each topic that is not [normal](TopicType::Normal).
    pub topic_types: BTreeMap<String, TopicType>,
    /// Whether sends must fit their topic's type, as a proxy demands unless it is told not to.
    pub checks_topic_types: bool,
    pub(super) proxy: Option<Proxy>,
    pub(super) store: Store,
    pub(super) halves: Vec<Half>,
    pub(super) scheduled: Vec<Scheduled>,
    pub(super) registrations: Vec<Registration>,
    pub(super) topics: BTreeMap<String, u32>,
    pushes: VecDeque<(ConnectionId, Packet)>,
    last_opaque: i32,
}

impl Broker {
    /// An empty broker that listens on `address`.
    pub fn new(name: &str, address: SocketAddr, settings: Settings) -> Self {
        let mut topics = BTreeMap::from([(TRACE_TOPIC.into(), 1)]);
        if settings.dialect.version >= Version::V4_6_0 {
            topics.insert([&settings.cluster, REPLY_SUFFIX].concat(), 1);
        }
        Self {
            settings,
            listing: Listing::default(),
            advertised: java_address(address),
            role: Role::default(),
            fail_send_after: None,
            topic_types: BTreeMap::new(),
            checks_topic_types: false,
            proxy: None,
            store: Store::new(name, address),
            halves: Vec::new(),
            scheduled: Vec::new(),
            registrations: Vec::new(),
            topics,
            pushes: VecDeque::new(),
            last_opaque: 0,
        }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.store.broker
    }

    /// Changes the address in its routes and, unless it is a proxy's, in new offset ids.
    pub fn set_address(&mut self, address: SocketAddr) {
        if self.proxy.is_none() {
            self.store.host = address;
        }
        self.advertised = java_address(address);
    }

    /// Creates a topic, or changes how many queues it has.
    pub fn create_topic(&mut self, topic: &str, queues: u32) {
        self.topics.insert(topic.into(), queues);
    }

    /// Forgets a topic. Its messages stay.
    pub fn delete_topic(&mut self, topic: &str) {
        self.topics.remove(topic);
        self.topic_types.remove(topic);
    }

    /// How many queues `topic` has here, if it exists.
    pub fn queue_count(&self, topic: &str) -> Option<u32> {
        let offered = topic == DEFAULT_TOPIC && self.settings.auto_create_topics;
        self.topics.get(topic).copied().or(offered.then_some(DEFAULT_TOPIC_QUEUES))
    }

    /// The messages of `topic` that a consumer can read, in the order that they were stored.
    pub fn messages(&self, topic: &str) -> &[Message] {
        self.store.delivered(topic)
    }

    /// The producers that have sent a heartbeat on a connection that is still open.
    pub fn registrations(&self) -> &[Registration] {
        &self.registrations
    }

    /// Carries out a request. Gives the response, if the broker sends one.
    ///
    /// Call [`poll_push`](Self::poll_push) afterwards.
    pub fn handle(&mut self, request: &Frame<'_>, context: Context) -> Option<Packet> {
        let (Kind::Request(code) | Kind::Oneway(code)) = request.head.kind else {
            return None;
        };
        let outcome = self.dispatch(code, request, context).transpose()?;
        Packet::answer(request, outcome)
    }

    /// The next request of the broker's own, with the connection to write it to.
    pub fn poll_push(&mut self) -> Option<(ConnectionId, Packet)> {
        self.pushes.pop_front()
    }

    /// Forgets what was registered on a connection that has closed.
    pub fn disconnect(&mut self, connection: ConnectionId) {
        self.registrations.retain(|registration| registration.connection != connection);
        self.drop_subscriptions();
    }

    pub(super) fn version(&self) -> Version {
        self.settings.dialect.version
    }

    pub(super) fn push(&mut self, connection: ConnectionId, mut packet: Packet) {
        self.last_opaque = self.last_opaque.wrapping_add(1);
        packet.head.opaque = self.last_opaque;
        self.pushes.push_back((connection, packet));
    }

    fn dispatch(
        &mut self,
        code: RequestCode,
        request: &Frame<'_>,
        context: Context,
    ) -> Result<Option<Packet>, Refusal> {
        if let Some(acl) = &self.settings.acl {
            acl.check(code, request, self.version())?;
        }
        self.check_role(code)?;
        let response = match code {
            RequestCode::SEND | RequestCode::SEND_BATCH => self.send(request, context.now)?,
            RequestCode::HEARTBEAT => self.register(request, context.connection)?,
            RequestCode::UNREGISTER => self.unregister(request, context.connection)?,
            RequestCode::END_TRANSACTION => return self.end_transaction(request),
            RequestCode::SEND_REPLY if self.version() >= Version::V4_6_0 => {
                self.forward_reply(request, context.now)?
            }
            RequestCode::RECALL if self.version() >= release::V5_3_2 => {
                self.recall(request, context.now)?
            }
            _ => return Err(Refusal::unsupported(code)),
        };
        Ok(Some(response))
    }

    fn register(&mut self, frame: &Frame<'_>, connection: ConnectionId) -> Result<Packet, Refusal> {
        let invalid = || Refusal::new(ResponseCode::SYSTEM_ERROR, "the heartbeat is malformed");
        let data: serde_json::Value = serde_json::from_slice(frame.body).map_err(|_| invalid())?;
        let text = |value: &serde_json::Value| value.as_str().map(String::from).ok_or_else(invalid);
        for producer in data["producerDataSet"].as_array().ok_or_else(invalid)? {
            let (client_id, group) = (text(&data["clientID"])?, text(&producer["groupName"])?);
            let registration = Registration { connection, client_id, group };
            if !self.registrations.contains(&registration) {
                self.registrations.push(registration);
            }
        }
        if self.proxy.is_some() {
            return Ok(Packet::success().field("TRACE_ON", false));
        }
        if self.version() < Version::V5_0_0 {
            return Ok(Packet::success());
        }
        Ok(Packet::success().field("IS_SUPPORT_HEART_BEAT_V2", true).field("IS_SUB_CHANGE", true))
    }

    fn unregister(&mut self, frame: &Frame<'_>, from: ConnectionId) -> Result<Packet, Refusal> {
        frame.fields.require("clientID")?;
        let group = frame.fields.get("producerGroup");
        self.registrations.retain(|known| known.connection != from || group != Some(&known.group));
        self.drop_subscriptions();
        Ok(Packet::success())
    }
}

/// Java puts no brackets around an IPv6 address.
fn java_address(address: SocketAddr) -> String {
    format!("{}:{}", address.ip(), address.port())
}
