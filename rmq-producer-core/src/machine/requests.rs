//! Requests that await a response: pairing them with it, and giving up on them.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use rmq_proto::frame::{Frame, Head, Payload};
use rmq_proto::{Address, RequestCode, ResponseCode};

use super::connection::lost;
use super::policy::verdict::{Operation, Verdict};
use super::send::{Sending, SendingState};
use super::{Answer, BrokerId, Call, ConnectionId, Core, TopicId};
use crate::{Attempt, Failure};

/// Silence for a request's whole life ends its connection, so a short deadline must not set that.
const LEAST_WAIT: Duration = Duration::from_secs(3);

/// How often a silent request looks for another broker while it has none.
const LOOK_AGAIN: Duration = Duration::from_millis(250);

pub(super) struct Request {
    connection: ConnectionId,
    sent_at: Instant,
    /// When a response would no longer be of use to anyone.
    expires: Instant,
    pub(super) purpose: Purpose,
}

pub(super) enum Purpose {
    Send(Sending),
    Lookup { topic: TopicId, server: Address },
    Heartbeat(BrokerId),
    Unregister,
    EndTransaction { id: String, call: Call },
    Recall(Call),
}

/// How a request ended.
pub(super) enum Ending<'a> {
    Success(&'a Frame<'a>),
    Failure { attempt: Attempt, response: Option<&'a Frame<'a>> },
}

impl Ending<'_> {
    pub(super) fn into_result(self) -> Result<(), Attempt> {
        match self {
            Self::Success(_) => Ok(()),
            Self::Failure { attempt, .. } => Err(attempt),
        }
    }
}

impl<T> Core<T> {
    pub(super) fn next_opaque(&mut self) -> i32 {
        loop {
            self.last_opaque = self.last_opaque.checked_add(1).unwrap_or(1);
            if !self.requests.contains_key(&self.last_opaque) {
                return self.last_opaque;
            }
        }
    }

    /// Writes a request that is not a send, and returns its opaque.
    pub(super) fn request(
        &mut self,
        connection: ConnectionId,
        code: RequestCode,
        remark: &str,
        payload: &impl Payload,
        purpose: Purpose,
    ) -> i32 {
        let opaque = self.next_opaque();
        self.write_frame(connection, Head::request(code, opaque).remark(remark), payload);
        self.track(opaque, connection, None, purpose);
        opaque
    }

    /// Awaits a written request for one timeout, or a send until its last message's `deadline`.
    pub(super) fn track(
        &mut self,
        opaque: i32,
        connection: ConnectionId,
        deadline: Option<Instant>,
        purpose: Purpose,
    ) {
        let sent_at = self.clock.now;
        let expires = match deadline {
            Some(deadline) => deadline.max(sent_at + self.settings.timeout.min(LEAST_WAIT)),
            None => sent_at + self.settings.timeout,
        };
        self.clock.wake_by(expires);
        self.connections[connection].open_requests += 1;
        self.requests.insert(opaque, Request { connection, sent_at, expires, purpose });
    }

    pub(super) fn handle_response(
        &mut self,
        id: ConnectionId,
        code: ResponseCode,
        frame: &Frame<'_>,
    ) {
        let opaque = frame.head.opaque;
        // Late responses, and busy ones to one-way requests, match nothing.
        if self.requests.get(&opaque).is_none_or(|request| request.connection != id) {
            return;
        }
        if code == ResponseCode::SUCCESS {
            return self.end_request(opaque, Ending::Success(frame));
        }
        let attempt = self.connections[id].attempt(Failure::response(code, &frame.head.remark));
        if code == ResponseCode::GO_AWAY {
            self.handle_go_away(id);
        }
        self.end_request(opaque, Ending::Failure { attempt, response: Some(frame) });
    }

    pub(super) fn fail_requests_on(&mut self, connection: ConnectionId, attempt: &Attempt) {
        for opaque in self.opaques(|request| request.connection == connection) {
            self.end_request(opaque, Ending::Failure { attempt: attempt.clone(), response: None });
        }
    }

    /// Whether a request on the connection has gone unanswered for longer than is worth waiting.
    pub(super) fn has_overdue_request(&self, connection: ConnectionId) -> bool {
        let mut requests =
            self.requests.values().filter(|request| request.connection == connection);
        requests.any(|request| request.sent_at + self.settings.patience() <= self.clock.now)
    }

    pub(super) fn check_requests(&mut self) {
        let (mut impatient, mut expired) = (Vec::new(), Vec::new());
        for (opaque, request) in &self.requests {
            if self.clock.due_or_wake(request.expires) {
                expired.push(*opaque);
            } else if let Purpose::Send(Sending { state: SendingState::PatientUntil(time), .. }) =
                request.purpose
                && self.clock.due_or_wake(time)
            {
                impatient.push(*opaque);
            }
        }
        impatient.sort_unstable();
        impatient.into_iter().for_each(|opaque| self.lose_patience(opaque));
        expired.sort_unstable();
        self.expire_requests(expired);
    }

    fn handle_go_away(&mut self, id: ConnectionId) {
        if let Some(broker) =
            self.connections[id].broker().filter(|_| self.connections[id].is_open())
        {
            self.delay_reconnect(broker);
        }
        self.retire(id);
    }

    /// Moves a silent request's messages to another broker, as soon as there is one. Its response
    /// is still listened for.
    fn lose_patience(&mut self, opaque: i32) {
        let Some(Request { purpose: Purpose::Send(sending), .. }) = self.requests.get(&opaque)
        else {
            return;
        };
        let (lane, destination, messages) =
            (sending.lane, sending.destination, sending.messages.clone());
        let attempt = self.attempt_at(destination, Failure::Silent);
        let again = self.clock.now + LOOK_AGAIN;
        let moves = self.has_untried_broker(lane, std::slice::from_ref(&attempt));
        if let Some(Request { purpose: Purpose::Send(sending), .. }) =
            self.requests.get_mut(&opaque)
        {
            sending.state =
                if moves { SendingState::Abandoned } else { SendingState::PatientUntil(again) };
        }
        if moves {
            self.broker_went_silent(destination.broker);
            self.attempt_failed(lane, destination.broker, &messages, &attempt);
        } else {
            // A broker may have come back since the route was fetched.
            self.look_up_soon(self.lanes[lane].topic);
            self.clock.wake_by(again);
        }
    }

    fn expire_requests(&mut self, expired: Vec<i32>) {
        // For each connection, since when it has shown no life with a request unanswered, and how
        // long that request was given.
        let mut silent = BTreeMap::new();
        for opaque in expired {
            let Some(&Request { connection: id, sent_at, expires, .. }) =
                self.requests.get(&opaque)
            else {
                continue;
            };
            let connection = &self.connections[id];
            if connection.alive_at.is_none_or(|alive_at| alive_at <= sent_at) {
                silent.insert(id, (sent_at, expires - sent_at));
            }
            let failure =
                if connection.is_connecting() { Failure::Connecting } else { Failure::Silent };
            self.end_request(
                opaque,
                Ending::Failure { attempt: connection.attempt(failure), response: None },
            );
            self.close_if_drained(id);
        }
        // An earlier request may be large and still on its way, and a later one that was given much
        // longer may be meant for a slow broker. Their own expiry decides.
        for request in self.requests.values() {
            if silent.get(&request.connection).is_some_and(|(since, life)| {
                request.sent_at <= *since || request.expires - request.sent_at > *life * 3 / 2
            }) {
                silent.remove(&request.connection);
            }
        }
        for id in silent.into_keys() {
            if self.connections.get(id).is_some_and(|connection| !connection.is_connecting()) {
                self.disconnect(id, lost(io::ErrorKind::TimedOut, "the server stopped answering"));
            }
        }
    }

    fn end_request(&mut self, opaque: i32, ending: Ending<'_>) {
        let Some(request) = self.requests.remove(&opaque) else { return };
        if let Some(connection) = self.connections.get_mut(request.connection) {
            connection.open_requests -= 1;
        }
        // Closing may have waited for just this.
        self.may_dispatch |= !self.phase.is_running();
        match request.purpose {
            Purpose::Send(sending) => self.send_ended(sending, request.sent_at, ending),
            Purpose::Lookup { topic, server } => self.lookup_ended(topic, opaque, &server, ending),
            Purpose::Heartbeat(broker) => self.heartbeat_ended(broker, ending.into_result()),
            Purpose::Unregister => {}
            Purpose::EndTransaction { id, call } => {
                self.transaction_ended(&id, call, request.connection, ending.into_result())
            }
            Purpose::Recall(call) => self.answer(
                call,
                ending
                    .into_result()
                    .map(|()| Answer::Done)
                    .map_err(|it| Verdict::of(Operation::Recall, &it.failure).error(it)),
            ),
        }
    }

    /// The opaques of matching requests, oldest first.
    fn opaques(&self, matches: impl Fn(&Request) -> bool) -> Vec<i32> {
        let mut opaques: Vec<_> = self
            .requests
            .iter()
            .filter(|(_, request)| matches(request))
            .map(|(opaque, _)| *opaque)
            .collect();
        opaques.sort_unstable();
        opaques
    }
}
