//! Brokers: connecting to them, heartbeats, and how healthy each seems.

use std::time::{Duration, Instant};

use rmq_proto::request::Heartbeat;
use rmq_proto::route::Master;
use rmq_proto::{Address, RequestCode, Version};
use smol_str::SmolStr;

use super::policy::verdict::{Cause, Operation, Verdict};
use super::requests::Purpose;
use super::send::Sending;
use super::window::Window;
use super::{BrokerId, ConnectionId, Core};
use crate::{Attempt, BrokerStats, Failure, Health};

/// Where Java's fault tolerance also begins to count a broker as slow.
const SLOW: Duration = Duration::from_millis(550);
/// A broker is shunned this long, and twice as long for each of two more offences in a row.
const SHUN: Duration = Duration::from_secs(2);
const FIRST_RECONNECT: Duration = Duration::from_millis(10);
const LAST_RECONNECT: Duration = Duration::from_secs(1);
/// A broker is forgotten when nothing has needed it for this long.
const FORGET_AFTER: Duration = Duration::from_secs(90);

pub(super) struct Broker {
    pub(super) name: SmolStr,
    pub(super) address: Address,
    /// The connection that new requests use.
    pub(super) connection: Option<ConnectionId>,
    pub(super) window: Window,
    /// The largest merged request that it has not refused.
    pub(super) merge_limit: usize,
    /// Whether its last receipt showed that it leaves each entry of a batch its own message group.
    pub(super) mixes_groups: bool,
    /// Whether it must be able to reach this producer, even when nothing is being sent.
    pub(super) is_watched: bool,
    /// When a route last named it or a request last went to it.
    pub(super) used_at: Instant,

    reconnect_at: Instant,
    /// Connections in a row that ended before a send was stored or a heartbeat accepted.
    short_connections: u32,
    connect_failure: Option<Failure>,
    is_unresponsive: bool,
    shunned: Option<(Health, Instant)>,
    offences: u32,
    heartbeat_failure: Option<Failure>,
}

impl<T> Core<T> {
    /// Notes a master from a route. When its address has changed, the old one is let go.
    pub(super) fn learn_broker(&mut self, master: &Master) -> BrokerId {
        let port = self.settings.broker_port(master.address.port());
        let address = Address::new(master.address.host(), port);
        let now = self.clock.now;
        let id =
            *self.brokers_by_name.entry(master.name.as_str().into()).or_insert_with_key(|name| {
                self.brokers.insert(Broker {
                    name: name.clone(),
                    address: address.clone(),
                    connection: None,
                    window: Window::default(),
                    merge_limit: self.settings.max_merge_bytes,
                    mixes_groups: false,
                    is_watched: false,
                    used_at: now,
                    reconnect_at: now,
                    short_connections: 0,
                    connect_failure: None,
                    is_unresponsive: false,
                    shunned: None,
                    offences: 0,
                    heartbeat_failure: None,
                })
            });
        let broker = &mut self.brokers[id];
        broker.used_at = now;
        if broker.address != address {
            tracing::info!(target: "rmq", broker = %broker.name, %address, "master moved");
            broker.address = address;
            (broker.reconnect_at, broker.short_connections) = (now, 0);
            (broker.connect_failure, broker.is_unresponsive, broker.shunned) = (None, false, None);
            if let Some(old) = broker.connection {
                self.retire(old);
            }
        }
        id
    }

    /// Starts to connect, unless there is a connection or the last one failed too recently.
    #[inline]
    pub(super) fn connect_when_due(&mut self, id: BrokerId) {
        let broker = &self.brokers[id];
        if broker.connection.is_none() && self.clock.due_or_wake(broker.reconnect_at) {
            self.connection_to(id);
        }
    }

    /// The broker's connection, begun now if need be.
    pub(super) fn connection_to(&mut self, id: BrokerId) -> ConnectionId {
        if let Some(connection) = self.brokers[id].connection {
            return connection;
        }
        let connection = self.connect(self.brokers[id].address.clone(), Some(id));
        self.brokers[id].connection = Some(connection);
        // Registration belongs to the connection, and the response tells the broker's version.
        self.heartbeat(id);
        connection
    }

    pub(super) fn is_connected(&self, id: BrokerId) -> bool {
        self.brokers[id].connection.is_some_and(|connection| self.connections[connection].is_open())
    }

    pub(super) fn broker_version(&self, id: BrokerId) -> Option<Version> {
        self.connections[self.brokers[id].connection?].version
    }

    pub(super) fn health(&self, id: BrokerId) -> Health {
        let broker = &self.brokers[id];
        let connecting =
            broker.connection.map(|id| &self.connections[id]).filter(|link| link.is_connecting());
        if broker.connect_failure.is_some()
            || connecting
                .is_some_and(|link| link.begun_at + self.settings.patience() <= self.clock.now)
        {
            Health::Unreachable
        } else if broker.is_unresponsive {
            Health::Unresponsive
        } else {
            broker
                .shunned
                .filter(|(_, until)| *until > self.clock.now)
                .map_or(Health::Healthy, |(why, _)| why)
        }
    }

    /// Why there is no connection to the broker.
    pub(super) fn connect_attempt(&self, id: BrokerId) -> Attempt {
        let broker = &self.brokers[id];
        let failure = broker.connect_failure.clone().unwrap_or(Failure::Connecting);
        Attempt {
            broker: Some(broker.name.clone()),
            address: broker.address.clone(),
            queue_id: None,
            failure,
        }
    }

    pub(super) fn broker_stats(&self, id: BrokerId) -> BrokerStats {
        let broker = &self.brokers[id];
        BrokerStats {
            name: broker.name.to_string(),
            address: broker.address.clone(),
            health: self.health(id),
            connected: self.is_connected(id),
            version: self.broker_version(id),
            latency: broker.window.latency(),
            heartbeat_failure: broker.heartbeat_failure.clone(),
        }
    }

    pub(super) fn broker_connected(&mut self, id: BrokerId) {
        self.brokers[id].connect_failure = None;
        self.may_dispatch = true;
    }

    /// A frozen process still accepts connections, so only a frame shows that a broker is back.
    #[inline]
    pub(super) fn broker_spoke(&mut self, id: BrokerId) {
        self.may_dispatch |= std::mem::take(&mut self.brokers[id].is_unresponsive);
    }

    /// Asks with a heartbeat, so that no message has to find out whether the broker is back.
    pub(super) fn broker_went_silent(&mut self, id: BrokerId) {
        if !std::mem::replace(&mut self.brokers[id].is_unresponsive, true) {
            tracing::warn!(target: "rmq", broker = %self.brokers[id].name, "broker is silent");
            self.heartbeat(id);
        }
    }

    pub(super) fn broker_disconnected(&mut self, id: BrokerId, attempt: &Attempt) {
        if !self.phase.wants_connections() {
            return;
        }
        self.delay_reconnect(id);
        let broker = &mut self.brokers[id];
        if broker.short_connections == 1 {
            tracing::warn!(target: "rmq", broker = %broker.name, error = %attempt, "no connection to broker");
        }
        if Verdict::of(Operation::Send, &attempt.failure).cause != Cause::Unsent {
            broker.is_unresponsive = true;
            return;
        }
        broker.connect_failure = Some(attempt.failure.clone());
        // For messages that had nowhere better to go, this was an attempt.
        for lane in self.active_lanes.clone() {
            let all_down =
                self.candidates(lane).all(|broker| self.health(broker) == Health::Unreachable);
            if all_down && self.candidates(lane).any(|broker| broker == id) {
                let due = self.take_due(lane);
                self.attempt_failed(lane, id, &due, attempt);
            }
        }
    }

    pub(super) fn delay_reconnect(&mut self, id: BrokerId) {
        let broker = &mut self.brokers[id];
        let pause = (FIRST_RECONNECT * (1 << broker.short_connections.min(10))).min(LAST_RECONNECT);
        broker.short_connections = broker.short_connections.saturating_add(1);
        broker.reconnect_at = self.clock.now + pause;
        if broker.is_watched {
            self.clock.wake_by(broker.reconnect_at);
        }
    }

    pub(super) fn note_stored(&mut self, sending: &Sending, sent_at: Instant) {
        let id = sending.destination.broker;
        let (broker, now) = (&mut self.brokers[id], self.clock.now);
        broker.window.on_stored(sending.weight(), sending.load, sent_at, now);
        broker.short_connections = 0;
        if now - sent_at >= SLOW {
            self.shun(id, Health::Slow);
        } else if broker.shunned.take_if(|(_, until)| *until <= now).is_some() {
            broker.offences = 0;
        }
    }

    /// Keeps messages that have a choice away from the broker for a while. The requests that were
    /// in flight together count as one offence.
    pub(super) fn shun(&mut self, id: BrokerId, why: Health) {
        let (broker, now) = (&mut self.brokers[id], self.clock.now);
        if let Some((reason, _)) = broker.shunned.as_mut().filter(|(_, until)| *until > now) {
            *reason = why.max(*reason);
            return;
        }
        let until = now + SHUN * (1 << broker.offences.min(2));
        (broker.shunned, broker.offences) = (Some((why, until)), broker.offences.saturating_add(1));
        self.clock.wake_by(until);
        self.may_dispatch = true;
    }

    pub(super) fn heartbeat_ended(&mut self, id: BrokerId, result: Result<(), Attempt>) {
        let broker = &mut self.brokers[id];
        match &result {
            Ok(()) => broker.short_connections = 0,
            Err(attempt) if attempt.code().is_some() => {
                tracing::warn!(target: "rmq", broker = %broker.name, error = %attempt, "heartbeat refused");
            }
            Err(_) => {}
        }
        broker.heartbeat_failure = result.err().map(|attempt| attempt.failure);
    }

    pub(super) fn check_brokers(&mut self) {
        if !self.phase.wants_connections() {
            return;
        }
        let is_heartbeat_due = self.clock.due_or_wake(self.next_heartbeat);
        if is_heartbeat_due {
            self.next_heartbeat = self.clock.now + self.settings.heartbeat_interval;
            self.clock.wake_by(self.next_heartbeat);
        }
        for id in self.brokers.keys().collect::<Vec<_>>() {
            if is_heartbeat_due && self.is_connected(id) {
                self.heartbeat(id);
            }
            if self.brokers[id].is_watched {
                self.connect_when_due(id);
            }
        }
    }

    /// Runs at each route refresh: works out anew which brokers are needed, and drops the others.
    pub(super) fn review_brokers(&mut self) {
        let now = self.clock.now;
        for broker in self.brokers.values_mut() {
            broker.is_watched = false;
            // One bad message may have been the whole reason to merge less.
            broker.merge_limit = (broker.merge_limit * 4).clamp(1, self.settings.max_merge_bytes);
        }
        for topic in self.topics.values() {
            for id in topic.route.iter().flat_map(|route| &route.masters) {
                self.brokers[*id].used_at = now;
                self.brokers[*id].is_watched |= topic.is_watched;
            }
        }
        let unused = self.brokers.iter().filter(|(_, broker)| now - broker.used_at >= FORGET_AFTER);
        for id in unused.map(|(id, _)| id).collect::<Vec<_>>() {
            if let Some(connection) = self.brokers[id].connection {
                self.retire(connection);
            }
            if self.connections.values().all(|connection| connection.broker() != Some(id))
                && let Some(broker) = self.brokers.remove(id)
            {
                self.brokers_by_name.remove(&broker.name);
            }
        }
    }

    fn heartbeat(&mut self, id: BrokerId) {
        let Some(connection) = self.brokers[id].connection else { return };
        let settings = self.settings.clone();
        let heartbeat = Heartbeat { client_id: &settings.client_id, group: &settings.wire_group };
        self.request(connection, RequestCode::HEARTBEAT, "", &heartbeat, Purpose::Heartbeat(id));
    }
}
