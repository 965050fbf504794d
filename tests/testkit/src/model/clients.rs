//! Registered producers, and the requests that wait for them (Java's `ProducerManager`).

use std::collections::VecDeque;

use rmq_proto::ResponseCode;
use rmq_proto::frame::Frame;

use super::Packet;
use super::packet::Refusal;

/// Tells a server's connections apart. The socket layer counts them from 0, as they arrive.
pub type ConnectionId = u64;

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

/// The producers that a broker can reach, and what it has yet to write to them.
#[derive(Debug, Clone, Default)]
pub(super) struct Clients {
    registrations: Vec<Registration>,
    pushes: VecDeque<(ConnectionId, Packet)>,
    last_opaque: i32,
}

impl Clients {
    pub(super) fn registrations(&self) -> &[Registration] {
        &self.registrations
    }

    pub(super) fn register(
        &mut self,
        frame: &Frame<'_>,
        connection: ConnectionId,
    ) -> Result<(), Refusal> {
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
        Ok(())
    }

    pub(super) fn unregister(
        &mut self,
        frame: &Frame<'_>,
        from: ConnectionId,
    ) -> Result<(), Refusal> {
        frame.fields.require("clientID")?;
        let group = frame.fields.get("producerGroup");
        self.registrations.retain(|known| known.connection != from || group != Some(&known.group));
        Ok(())
    }

    pub(super) fn disconnect(&mut self, connection: ConnectionId) {
        self.registrations.retain(|registration| registration.connection != connection);
    }

    pub(super) fn has_producer(&self, group: &str) -> bool {
        self.registrations.iter().any(|known| known.group == group)
    }

    /// The producers of a group take turns.
    pub(super) fn producer(&self, group: &str, turn: usize) -> Option<ConnectionId> {
        let producers = self.registrations.iter().filter(|known| known.group == group);
        producers.map(|known| known.connection).cycle().nth(turn)
    }

    /// The connection on which a client registered last.
    pub(super) fn connection(&self, client_id: &str) -> Option<ConnectionId> {
        let newest = self.registrations.iter().rfind(|known| known.client_id == client_id);
        newest.map(|known| known.connection)
    }

    pub(super) fn push(&mut self, connection: ConnectionId, mut packet: Packet) {
        self.last_opaque = self.last_opaque.wrapping_add(1);
        packet.head.opaque = self.last_opaque;
        self.pushes.push_back((connection, packet));
    }

    pub(super) fn poll_push(&mut self) -> Option<(ConnectionId, Packet)> {
        self.pushes.pop_front()
    }
}
