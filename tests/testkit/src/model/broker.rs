use std::collections::BTreeMap;
use std::net::SocketAddr;

use bytes::Bytes;
use rmq_proto::frame::{Frame, Kind};
use rmq_proto::properties::PGROUP;
use rmq_proto::{RequestCode, Version};

use super::clients::Clients;
use super::packet::Refusal;
use super::proxy::Proxy;
use super::reply::ReplyProcessor;
use super::send::SendProcessor;
use super::store::Store;
use super::timer::Schedule;
use super::topics::Topics;
use super::transaction::Halves;
use super::{
    ConnectionId, Content, Half, Message, Packet, Registration, Role, Scheduled, Settings,
    TopicType, release, topic_type,
};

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
    proxy: Option<Proxy>,
    store: Store,
    halves: Halves,
    schedule: Schedule,
    topics: Topics,
    clients: Clients,
}

impl Broker {
    /// An empty broker that listens on `address`.
    pub fn new(name: &str, address: SocketAddr, settings: Settings) -> Self {
        let topics = Topics::new(&settings);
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
            halves: Halves::default(),
            schedule: Schedule::default(),
            topics,
            clients: Clients::default(),
        }
    }

    /// A copy with the log as it is now, and no connections.
    ///
    /// If it takes over after this broker has stored more, it gives out the same offsets again.
    #[must_use]
    pub fn replicate(&self) -> Self {
        let (store, halves) = (self.store.clone(), self.halves.clone());
        let mut copy = self.emptied();
        (copy.store, copy.halves, copy.schedule) = (store, halves, self.schedule.clone());
        copy
    }

    /// A copy with the same settings, address and topics, but an empty log and no connections.
    #[must_use]
    pub fn emptied(&self) -> Self {
        let mut copy = Self::new(self.name(), self.store.host, self.settings.clone());
        (copy.listing, copy.role) = (self.listing, self.role);
        (copy.advertised, copy.topics) = (self.advertised.clone(), self.topics.clone());
        copy.topic_types = self.topic_types.clone();
        copy.checks_topic_types = self.checks_topic_types;
        copy.proxy = self.proxy.as_ref().map(|_| Proxy::default());
        copy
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

    /// Makes the advertised address a proxy's, behind which the broker listens on `inner`.
    ///
    /// The proxy relays a check-back only once it has seen a half of that group and topic, and
    /// until the group's last producer leaves. It acknowledges every end, but drops one whose half
    /// has had no check-back.
    pub fn put_behind_proxy(&mut self, inner: SocketAddr) {
        self.store.host = inner;
        self.proxy = Some(Proxy::default());
    }

    /// Creates a topic, or changes how many queues it has.
    pub fn create_topic(&mut self, topic: &str, queues: u32) {
        self.topics.create(topic, queues);
    }

    /// Forgets a topic. Its messages stay.
    pub fn delete_topic(&mut self, topic: &str) {
        self.topics.delete(topic);
        self.topic_types.remove(topic);
    }

    /// How many queues `topic` has here, if it exists.
    pub fn queue_count(&self, topic: &str) -> Option<u32> {
        self.topics.queue_count(topic, &self.settings)
    }

    /// The messages of `topic` that a consumer can read, in the order that they were stored.
    pub fn messages(&self, topic: &str) -> &[Message] {
        self.store.delivered(topic)
    }

    /// Every copy of every half message, oldest first.
    pub fn halves(&self) -> &[Half] {
        self.halves.copies()
    }

    /// The messages that wait for their time.
    pub fn scheduled(&self) -> &[Scheduled] {
        self.schedule.waiting()
    }

    /// The producers that have sent a heartbeat on a connection that is still open.
    pub fn registrations(&self) -> &[Registration] {
        self.clients.registrations()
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

    /// Runs one scan: stores each open half again and asks a producer of its group about it.
    ///
    /// Gives the number of requests that now wait in [`poll_push`](Self::poll_push). A half whose
    /// group has no registered producer uses up a check all the same.
    pub fn check_transactions(&mut self, now: u64) -> usize {
        self.check_halves(|_| true, now)
    }

    /// [`check_transactions`](Self::check_transactions), but as a real scan it spares halves that
    /// are younger than 6 s, or than the time that they ask for.
    pub fn check_due_transactions(&mut self, now: u64) -> usize {
        self.check_halves(|half| half.is_due(now), now)
    }

    /// Delivers the scheduled messages that are due at `now`, earliest first.
    pub fn deliver_due(&mut self, now: u64) {
        self.schedule.deliver_due(now, &mut self.store);
    }

    /// Answers a request message as a responder would, through [`poll_push`](Self::poll_push).
    ///
    /// Gives false when the requester has no registered connection to this broker.
    pub fn reply_to(&mut self, request: &Content, body: Bytes, now: u64) -> bool {
        self.replies().answer(request, body, now)
    }

    /// The next request of the broker's own, with the connection to write it to.
    pub fn poll_push(&mut self) -> Option<(ConnectionId, Packet)> {
        self.clients.poll_push()
    }

    /// Forgets what was registered on a connection that has closed.
    pub fn disconnect(&mut self, connection: ConnectionId) {
        self.clients.disconnect(connection);
        self.drop_subscriptions();
    }

    fn dispatch(
        &mut self,
        code: RequestCode,
        request: &Frame<'_>,
        context: Context,
    ) -> Result<Option<Packet>, Refusal> {
        let version = self.settings.version();
        if let Some(acl) = &self.settings.acl {
            acl.check(code, request, version)?;
        }
        self.role.check(code, version)?;
        let response = match code {
            RequestCode::SEND | RequestCode::SEND_BATCH => self.send(request, context.now)?,
            RequestCode::HEARTBEAT => self.register(request, context.connection)?,
            RequestCode::UNREGISTER => self.unregister(request, context.connection)?,
            RequestCode::END_TRANSACTION => {
                return self.halves.end(request, &mut self.store, self.proxy.is_some());
            }
            RequestCode::SEND_REPLY if version >= Version::V4_6_0 => {
                self.replies().forward(request, context.now)?
            }
            RequestCode::RECALL if version >= release::V5_3_2 => {
                self.schedule.recall(request, context.now, &self.settings)?
            }
            _ => return Err(Refusal::unsupported(code)),
        };
        Ok(Some(response))
    }

    fn send(&mut self, request: &Frame<'_>, now: u64) -> Result<Packet, Refusal> {
        if self.checks_topic_types {
            topic_type::check(request, &self.topic_types, &self.topics, &self.settings)?;
        }
        if let Some(proxy) = &mut self.proxy {
            proxy.subscribe(request);
        }
        let kept = self.fail_send_after.take();
        let Self { settings, topics, store, halves, schedule, .. } = self;
        SendProcessor { settings, topics, store, halves, schedule }.process(request, kept, now)
    }

    fn replies(&mut self) -> ReplyProcessor<'_> {
        let Self { settings, topics, store, clients, .. } = self;
        ReplyProcessor { settings, topics, store, clients }
    }

    fn check_halves(&mut self, is_due: impl Fn(&Half) -> bool, now: u64) -> usize {
        if self.role == Role::Replica {
            return 0;
        }
        let version = self.settings.version();
        let mut asked = 0;
        for half in self.halves.scan(is_due, &mut self.store, version) {
            if let Some(group) = half.message.property(PGROUP)
                && let Some(producer) = self.clients.producer(group, half.checks - 1)
                && self.proxy.as_ref().is_none_or(|proxy| proxy.relays_check(&half.message))
            {
                self.clients.push(producer, half.check_request(now, &self.store, version));
                asked += 1;
            }
        }
        asked
    }

    fn register(&mut self, frame: &Frame<'_>, connection: ConnectionId) -> Result<Packet, Refusal> {
        self.clients.register(frame, connection)?;
        if self.proxy.is_some() {
            return Ok(Packet::success().field("TRACE_ON", false));
        }
        if self.settings.version() < Version::V5_0_0 {
            return Ok(Packet::success());
        }
        Ok(Packet::success().field("IS_SUPPORT_HEART_BEAT_V2", true).field("IS_SUB_CHANGE", true))
    }

    fn unregister(&mut self, frame: &Frame<'_>, from: ConnectionId) -> Result<Packet, Refusal> {
        self.clients.unregister(frame, from)?;
        self.drop_subscriptions();
        Ok(Packet::success())
    }

    fn drop_subscriptions(&mut self) {
        if let Some(proxy) = &mut self.proxy {
            proxy.drop_subscriptions(&self.clients);
        }
    }
}

/// Java puts no brackets around an IPv6 address.
fn java_address(address: SocketAddr) -> String {
    format!("{}:{}", address.ip(), address.port())
}
