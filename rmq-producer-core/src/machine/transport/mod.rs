//! Connections, the requests in flight on them, and the encoder.
//!
//! It knows nothing of what a request is for: its purpose `P` is handed back when it ends.

mod connection;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use rmq_proto::frame::{Decoder, Encoder, Head, Kind, Output, Payload};
use rmq_proto::{Address, Credentials, RequestCode, ResponseCode, Version};
use rustc_hash::FxHashMap;
use slotmap::SlotMap;
use smol_str::SmolStr;

pub(crate) use self::connection::Request;
use self::connection::{Connection, State};
use super::common::{BrokerId, ConnectionId, Context, Position, RequestId, Timer};
use crate::config::Settings;
use crate::error::{Attempt, Failure};
use crate::log::log;

/// No more sends join a write of this size. What is in a write can no longer time out unsent.
const MAX_WRITE: usize = 256 << 10;
/// A server that asks and asks but does not read the answers is cut off here.
const MAX_UNREAD_OUTPUT: usize = 32 << 20;

/// What the driver must do with its sockets.
#[derive(Debug)]
pub(crate) enum Io {
    Connect { connection: ConnectionId, address: Address, broker: Option<String> },
    Transmit { connection: ConnectionId, output: Output },
    Disconnect(ConnectionId),
}

/// A connection that has ended, with all that was open on it, oldest first.
pub(crate) struct Ended<P> {
    pub(crate) broker: Option<BrokerId>,
    pub(crate) attempt: Attempt,
    pub(crate) requests: Vec<Request<P>>,
}

pub(crate) struct Transport<P> {
    connections: SlotMap<ConnectionId, Connection<P>>,
    name_servers: FxHashMap<Address, ConnectionId>,
    /// Connections that may have output to hand over.
    unflushed: Vec<ConnectionId>,
    io: VecDeque<Io>,
    encoder: Encoder,
    last_opaque: i32,
    in_flight: usize,
    bytes_sent: u64,
}

impl<P> Transport<P> {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            connections: SlotMap::default(),
            name_servers: FxHashMap::default(),
            unflushed: Vec::new(),
            io: VecDeque::new(),
            encoder: encoder(settings),
            last_opaque: 0,
            in_flight: 0,
            bytes_sent: 0,
        }
    }

    pub(crate) fn set_credentials(&mut self, credentials: Credentials) {
        self.encoder.set_credentials(Some(credentials));
    }

    /// Frames may be written at once; they leave when the connection is made.
    pub(crate) fn connect(
        &mut self,
        cx: &mut Context,
        address: Address,
        broker: Option<(BrokerId, SmolStr)>,
    ) -> ConnectionId {
        let name = broker.as_ref().map(|(_, name)| name.to_string());
        let connection = self.connections.insert(Connection::new(address.clone(), broker));
        cx.timers.set(Timer::Connection(connection), cx.now + cx.settings.timeout);
        self.io.push_back(Io::Connect { connection, address, broker: name });
        connection
    }

    /// The connection to a name server, begun now if need be.
    pub(crate) fn name_server(&mut self, cx: &mut Context, address: &Address) -> ConnectionId {
        if let Some(connection) = self.name_servers.get(address) {
            return *connection;
        }
        let connection = self.connect(cx, address.clone(), None);
        self.name_servers.insert(address.clone(), connection);
        connection
    }

    pub(crate) fn retire_name_server(&mut self, cx: &mut Context, address: &Address) {
        if let Some(connection) = self.name_servers.get(address) {
            self.retire(cx, *connection);
        }
    }

    /// Stops using a connection, but lets what is in flight on it finish.
    pub(crate) fn retire(&mut self, cx: &mut Context, id: ConnectionId) {
        let Some(connection) = self.connections.get_mut(id) else { return };
        self.name_servers.retain(|_, other| *other != id);
        if connection.state == State::Open {
            connection.state = State::Retired;
        }
        cx.timers.set(Timer::Connection(id), cx.now);
    }

    /// Returns whether the connection was waiting for this.
    pub(crate) fn handle_connected(&mut self, cx: &mut Context, id: ConnectionId) -> bool {
        let connecting = self.connections.get_mut(id).filter(|it| it.state == State::Connecting);
        let Some(connection) = connecting else { return false };
        connection.state = State::Open;
        log!(cx.logs, DEBUG, "connected", address = connection.address);
        cx.timers.stop(Timer::Connection(id));
        self.unflushed.push(id);
        if connection.broker.is_none() && self.name_servers.get(&connection.address) != Some(&id) {
            self.retire(cx, id);
        }
        true
    }

    /// Gives the one-way requests that the write held.
    #[inline]
    pub(crate) fn handle_written(
        &mut self,
        cx: &mut Context,
        id: ConnectionId,
        output: Output,
    ) -> Vec<Request<P>> {
        let Some(connection) = self.connections.get_mut(id) else { return Vec::new() };
        if connection.writing_since.take().is_none() {
            return Vec::new();
        }
        if output.is_empty() {
            connection.spare_output = output;
        }
        if !connection.output.is_empty() {
            self.unflushed.push(id);
        }
        if connection.state == State::Retired {
            cx.timers.set(Timer::Connection(id), cx.now);
        }
        std::mem::take(&mut connection.unwritten)
    }

    /// Lends out the connection's decoder, since its frames borrow from it while they change
    /// everything else.
    pub(crate) fn take_decoder(&mut self, id: ConnectionId) -> Option<Decoder> {
        let open = self.connections.get_mut(id).filter(|it| it.state != State::Connecting)?;
        Some(std::mem::take(&mut open.decoder))
    }

    pub(crate) fn return_decoder(&mut self, id: ConnectionId, decoder: Decoder) {
        if let Some(connection) = self.connections.get_mut(id) {
            connection.decoder = decoder;
        }
    }

    /// The request that a response ends. Late responses, and busy ones to one-way requests, match
    /// none.
    #[inline(always)]
    pub(crate) fn handle_response(
        &mut self,
        cx: &mut Context,
        id: RequestId,
    ) -> Option<Request<P>> {
        self.connections.get_mut(id.connection)?.answered_at = Some(cx.now);
        self.end_request(cx, id)
    }

    /// Gives up on a request. If its connection has said nothing meanwhile, and nothing else may
    /// yet be answered on it, that is given up too.
    pub(crate) fn expire(&mut self, cx: &mut Context, id: RequestId) -> Option<Request<P>> {
        let request = self.end_request(cx, id)?;
        let connection = &self.connections[id.connection];
        if !self.has_answered_since(id.connection, request.sent_at)
            && (connection.requests.is_empty() || connection.broker.is_none())
        {
            self.retire(cx, id.connection);
        }
        Some(request)
    }

    /// For [`Timer::Connection`]: why the connection is to be ended now, if it is.
    pub(crate) fn handle_timer(&mut self, cx: &mut Context, id: ConnectionId) -> Option<Failure> {
        let connection = self.connections.get(id)?;
        if connection.state == State::Connecting {
            return Some(Failure::Connecting);
        }
        if connection.state == State::Open || !connection.requests.is_empty() {
            return None;
        }
        if connection.writing_since.is_none() && connection.output.is_empty() {
            return Some(lost(io::ErrorKind::TimedOut, "the server stopped answering"));
        }
        // It gets no more requests, so nothing else would end a write that is stuck.
        let own_limit = connection.writing_since.unwrap_or(cx.now) + cx.settings.timeout;
        let limit = connection.unwritten.iter().fold(own_limit, |limit, it| limit.max(it.expires));
        if limit <= cx.now {
            return Some(lost(io::ErrorKind::TimedOut, "the server does not read"));
        }
        cx.timers.set(Timer::Connection(id), limit);
        None
    }

    /// Ends a connection from this side.
    pub(crate) fn disconnect(
        &mut self,
        cx: &mut Context,
        id: ConnectionId,
        failure: Failure,
    ) -> Option<Ended<P>> {
        let ended = self.remove(cx, id, failure)?;
        self.io.push_back(Io::Disconnect(id));
        Some(ended)
    }

    pub(crate) fn handle_closed(
        &mut self,
        cx: &mut Context,
        id: ConnectionId,
        error: io::Error,
    ) -> Option<Ended<P>> {
        let failure = match self.connections.get(id)?.state {
            State::Connecting => Failure::Connect(Arc::new(error)),
            State::Open | State::Retired => Failure::Disconnected(Arc::new(error)),
        };
        self.remove(cx, id, failure)
    }

    /// Writes a request, and awaits its response for one timeout.
    pub(crate) fn request(
        &mut self,
        cx: &mut Context,
        connection: ConnectionId,
        (code, remark): (RequestCode, &str),
        payload: &impl Payload,
        purpose: P,
    ) {
        let id = self.write(connection, Kind::Request(code), remark, payload);
        let expires = cx.now + cx.settings.timeout;
        self.await_response(cx, id, purpose, expires, expires);
    }

    /// Writes a request that nothing awaits yet.
    #[inline(always)]
    pub(crate) fn write(
        &mut self,
        connection: ConnectionId,
        kind: Kind,
        remark: &str,
        payload: &impl Payload,
    ) -> RequestId {
        let opaque = loop {
            self.last_opaque = self.last_opaque.checked_add(1).unwrap_or(1);
            if !self.connections[connection].requests.contains_key(&self.last_opaque) {
                break self.last_opaque;
            }
        };
        self.encode(connection, Head { kind, opaque, remark: remark.into() }, payload);
        RequestId { connection, opaque }
    }

    /// [`Timer::Request`] fires at `late_at`.
    #[inline(always)]
    pub(crate) fn await_response(
        &mut self,
        cx: &mut Context,
        id: RequestId,
        purpose: P,
        late_at: Instant,
        expires: Instant,
    ) {
        let timer = cx.timers.start(Timer::Request(id), late_at.min(expires));
        let entry = self.connections[id.connection].requests.entry(id.opaque);
        entry.insert_entry(Request { sent_at: cx.now, expires, purpose, timer });
        self.in_flight += 1;
    }

    /// A one-way request ends when it has been written.
    #[inline(always)]
    pub(crate) fn await_write(
        &mut self,
        cx: &Context,
        id: RequestId,
        purpose: P,
        expires: Instant,
    ) {
        let request = Request { sent_at: cx.now, expires, purpose, timer: Position::default() };
        self.connections[id.connection].unwritten.push(request);
    }

    /// Answers a server's request.
    pub(crate) fn respond(&mut self, id: RequestId, code: ResponseCode) {
        self.encode(id.connection, Head::response(code, id.opaque), &());
    }

    /// Makes one write of each connection's frames.
    #[inline]
    pub(crate) fn flush(&mut self, cx: &Context) {
        for &connection in &self.unflushed {
            let output = self.connections.get_mut(connection).and_then(|it| it.begin_write(cx.now));
            if let Some(output) = output {
                self.bytes_sent += output.len() as u64;
                self.io.push_back(Io::Transmit { connection, output });
            }
        }
        self.unflushed.clear();
    }

    pub(crate) fn poll_io(&mut self) -> Option<Io> {
        self.io.pop_front()
    }

    pub(crate) fn has_output(&self) -> bool {
        !self.io.is_empty() || !self.unflushed.is_empty()
    }

    pub(crate) fn request_mut(&mut self, id: RequestId) -> Option<&mut Request<P>> {
        self.connections.get_mut(id.connection)?.requests.get_mut(&id.opaque)
    }

    pub(crate) fn ids(&self) -> Vec<ConnectionId> {
        self.connections.keys().collect()
    }

    pub(crate) fn contains(&self, id: ConnectionId) -> bool {
        self.connections.contains_key(id)
    }

    pub(crate) fn broker_of(&self, id: ConnectionId) -> Option<BrokerId> {
        self.connections.get(id)?.broker()
    }

    pub(crate) fn is_retired(&self, id: ConnectionId) -> bool {
        self.connections.get(id).is_some_and(|it| it.state == State::Retired)
    }

    /// Whether a send written now would go to the socket at once.
    pub(crate) fn is_writable(&self, id: ConnectionId) -> bool {
        self.connections.get(id).is_some_and(|it| {
            it.state == State::Open && it.writing_since.is_none() && it.output.len() < MAX_WRITE
        })
    }

    /// Whether the server has left far more unread than a producer would ever send it.
    pub(crate) fn is_unread(&self, id: ConnectionId) -> bool {
        self.connections[id].output.len() > MAX_UNREAD_OUTPUT
    }

    pub(crate) fn has_answered_since(&self, id: ConnectionId, time: Instant) -> bool {
        self.connections.get(id).is_some_and(|it| it.answered_at.is_some_and(|at| at > time))
    }

    pub(crate) fn has_open_requests(&self, id: ConnectionId) -> bool {
        self.connections.get(id).is_some_and(|it| !it.requests.is_empty())
    }

    #[cold]
    pub(crate) fn attempt(&self, id: ConnectionId, failure: Failure) -> Attempt {
        self.connections[id].attempt(failure)
    }

    /// The attempt of a request that has had no response on this connection.
    pub(crate) fn silence(&self, id: ConnectionId) -> Option<Attempt> {
        Some(self.connections.get(id)?.silence())
    }

    /// The attempt at a name server that has been asked and has not answered yet.
    pub(crate) fn name_server_silence(&self, address: &Address) -> Attempt {
        let silence = self.name_servers.get(address).and_then(|id| self.silence(*id));
        silence.unwrap_or_else(|| Attempt::at_name_server(address.clone(), Failure::Silent))
    }

    pub(crate) fn is_quiet(&self) -> bool {
        self.in_flight == 0 && self.connections.values().all(Connection::is_quiet)
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub(crate) fn bytes_sent(&self) -> u64 {
        self.bytes_sent
    }

    fn encode(&mut self, id: ConnectionId, head: Head<'_>, payload: &impl Payload) {
        self.encoder.encode(head, payload, &mut self.connections[id].output);
        if self.unflushed.last() != Some(&id) {
            self.unflushed.push(id);
        }
    }

    #[inline(always)]
    fn end_request(&mut self, cx: &mut Context, id: RequestId) -> Option<Request<P>> {
        let connection = self.connections.get_mut(id.connection)?;
        let request = connection.requests.remove(&id.opaque)?;
        self.in_flight -= 1;
        cx.timers.cancel(Timer::Request(id), request.timer);
        if connection.state == State::Retired {
            cx.timers.set(Timer::Connection(id.connection), cx.now);
        }
        Some(request)
    }

    fn remove(&mut self, cx: &mut Context, id: ConnectionId, failure: Failure) -> Option<Ended<P>> {
        let mut connection = self.connections.remove(id)?;
        self.name_servers.retain(|_, other| *other != id);
        self.in_flight -= connection.requests.len();
        cx.timers.stop(Timer::Connection(id));

        let mut open: Vec<_> = connection.requests.drain().collect();
        open.sort_unstable_by_key(|(opaque, _)| *opaque);
        let mut requests = std::mem::take(&mut connection.unwritten);
        for (opaque, request) in open {
            cx.timers.cancel(Timer::Request(RequestId { connection: id, opaque }), request.timer);
            requests.push(request);
        }
        Some(Ended { broker: connection.broker(), attempt: connection.attempt(failure), requests })
    }
}

/// The failure of a connection that this side ends.
pub(crate) fn lost(
    kind: io::ErrorKind,
    reason: impl Into<Box<dyn std::error::Error + Send + Sync>>,
) -> Failure {
    Failure::Disconnected(Arc::new(io::Error::new(kind, reason)))
}

fn encoder(settings: &Settings) -> Encoder {
    let mut encoder = Encoder::new(settings.header_format, Version::V5_3_3);
    encoder.set_credentials(settings.credentials.clone());
    let fields = encoder.common_fields();
    if let Some(namespace) = &settings.namespace_v2 {
        fields.boolean("nsd", true);
        fields.text("ns", namespace);
    }
    if let Some(zone) = &settings.zone {
        fields.boolean("__ZONE_MODE", true);
        fields.text("__ZONE_NAME", zone);
    }
    encoder
}

#[cfg(test)]
mod tests;
