//! What all threads of one cluster share.

use std::any::Any;
use std::collections::BTreeMap;
use std::task::Waker;
use std::time::Duration;

use rmq_proto::frame::Frame;

use crate::Request;
use crate::clock::Clock;
use crate::model::{self, ConnectionId, Context, Dialect, Packet};
use crate::script::{Outgoing, Script};

/// Where a server's parts are in [`State`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ServerId {
    NameServer(usize),
    Broker(usize),
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) clock: Clock,
    /// How many addresses servers in memory have been given.
    #[cfg(feature = "tokio")]
    pub(crate) addresses: u32,
    pub(crate) name_servers: Vec<model::NameServer>,
    pub(crate) brokers: Vec<model::Broker>,
    pub(crate) nodes: BTreeMap<ServerId, Node>,
    /// The first panic of an interceptor.
    pub(crate) panic: Option<Box<dyn Any + Send>>,
}

/// One server's connections, script and log.
#[derive(Default)]
pub(crate) struct Node {
    pub(crate) script: Script,
    pub(crate) log: Vec<Request>,
    pub(crate) writers: BTreeMap<ConnectionId, Writer>,
    pub(crate) held: Vec<(ConnectionId, Outgoing)>,
    pub(crate) accepted: usize,
    pub(crate) paused: bool,
    /// The connections in memory that wait for the end of a pause.
    pub(crate) on_resume: Vec<Waker>,
    /// The address of a server in memory, unless it is stopped.
    #[cfg(feature = "tokio")]
    pub(crate) listening: Option<std::net::SocketAddr>,
}

/// Does something to a connection after a delay. False if the connection has closed.
pub(crate) type Writer = Box<dyn Fn(Duration, Outgoing) -> bool + Send>;

impl Node {
    pub(crate) fn accept(&mut self, connection: ConnectionId, writer: Writer) {
        self.accepted += 1;
        self.writers.insert(connection, writer);
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn poll_running(&mut self, cx: &std::task::Context<'_>) -> std::task::Poll<()> {
        if !self.paused {
            return std::task::Poll::Ready(());
        }
        self.on_resume.push(cx.waker().clone());
        std::task::Poll::Pending
    }

    /// Hands `outgoing` to the connection's writer. False if the connection has closed.
    pub(crate) fn send(&self, to: ConnectionId, delay: Duration, outgoing: Outgoing) -> bool {
        self.writers.get(&to).is_some_and(|write| write(delay, outgoing))
    }
}

impl State {
    pub(crate) fn node(&mut self, id: ServerId) -> &mut Node {
        self.nodes.entry(id).or_default()
    }

    pub(crate) fn dialect(&self, id: ServerId) -> Dialect {
        match id {
            ServerId::NameServer(index) => self.name_servers[index].dialect,
            ServerId::Broker(index) => self.brokers[index].settings.dialect,
        }
    }

    pub(crate) fn handle(
        &mut self,
        id: ServerId,
        connection: ConnectionId,
        request: &Frame<'_>,
    ) -> Option<Packet> {
        match id {
            ServerId::NameServer(index) => self.name_servers[index].handle(request, &self.brokers),
            ServerId::Broker(index) => self.with_broker(index, |broker, now| {
                broker.handle(request, Context { connection, now })
            }),
        }
    }

    /// Changes a broker at the present time, and writes out the requests that it then has for its clients.
    pub(crate) fn with_broker<R>(
        &mut self,
        index: usize,
        change: impl FnOnce(&mut model::Broker, u64) -> R,
    ) -> R {
        let now = self.clock.epoch_millis();
        if self.clock.drives_brokers() {
            self.brokers[index].deliver_due(now);
        }
        let result = change(&mut self.brokers[index], now);
        while let Some((connection, packet)) = self.brokers[index].poll_push() {
            self.push(ServerId::Broker(index), connection, &packet);
        }
        result
    }

    pub(crate) fn push(&mut self, id: ServerId, to: ConnectionId, packet: &Packet) -> bool {
        let bytes = packet.encode(self.dialect(id)).into();
        self.node(id).send(to, Duration::ZERO, Outgoing::Bytes(bytes))
    }

    pub(crate) fn disconnect(&mut self, id: ServerId, connection: ConnectionId) {
        self.node(id).writers.remove(&connection);
        if let ServerId::Broker(index) = id {
            self.brokers[index].disconnect(connection);
        }
    }
}
