//! Every request that is not a send: heartbeats, transaction ends, recalls and goodbyes.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rmq_proto::frame::Kind;
use rmq_proto::request::{Heartbeat, Recall, Unregister};
use rmq_proto::{RequestCode, TransactionState};
use smol_str::SmolStr;

use super::brokers::Brokers;
use super::calls::{Calls, ForRoute, Want};
use super::common::{BrokerId, Call, ConnectionId, Context, TopicId};
use super::event::{Answer, Event};
use super::policy::{Operation, Verdict};
use super::purpose::{Ending, Purpose};
use super::routes::Routes;
use super::shutdown::Shutdown;
use super::trace::Tracer;
use super::transactions::{Released, TransactionId, Transactions, subscription};
use super::transport::{Request, Transport};
use crate::error::{Attempt, Error, cut_remark};
use crate::intercept::{Observation, Report, TransactionReport};
use crate::log::log;
use crate::stats::Health;

/// What is borrowed to write such a request, or to end it. It keeps no state of its own.
pub(crate) struct Control<'a, T> {
    pub(crate) cx: &'a mut Context,
    pub(crate) routes: &'a mut Routes,
    pub(crate) brokers: &'a mut Brokers,
    pub(crate) transport: &'a mut Transport<Purpose>,
    pub(crate) transactions: &'a mut Transactions,
    pub(crate) calls: &'a mut Calls,
    pub(crate) tracer: &'a mut Tracer,
    pub(crate) shutdown: &'a mut Shutdown,
    pub(crate) events: &'a mut VecDeque<Event<T>>,
}

impl<T> Control<'_, T> {
    pub(crate) fn begin_call(&mut self, want: Want, deadline: Option<Instant>) -> Call {
        match self.shutdown.wants_connections() {
            true => self.calls.begin(self.cx, want, deadline),
            false => self.calls.finished(self.cx, Err(Error::Closed)),
        }
    }

    /// Goes by the cached route if that will do, and else waits for a lookup.
    pub(crate) fn call_with_route(
        &mut self,
        name: Result<SmolStr, Error>,
        purpose: ForRoute,
        deadline: Instant,
    ) -> Call {
        let topic = match name
            .and_then(|it| self.shutdown.wants_connections().then_some(it).ok_or(Error::Closed))
        {
            Ok(name) => self.routes.use_topic(self.cx, &name),
            Err(error) => return self.calls.finished(self.cx, Err(error)),
        };
        let call = self.calls.begin(self.cx, Want::End, Some(deadline));
        if self.use_route(call, topic, &purpose).is_err() {
            self.calls.set(call, Want::Route(topic, purpose));
            self.routes.want(self.cx, topic);
        }
        call
    }

    /// Goes on with a call, or says why the topic's route is of no use to it.
    pub(crate) fn use_route(
        &mut self,
        call: Call,
        id: TopicId,
        purpose: &ForRoute,
    ) -> Result<(), Error> {
        let topic = &self.routes[id];
        let refusal = || {
            topic
                .refusal(None)
                .unwrap_or(Error::NoWritableQueue { topic: topic.name().to_string() })
        };
        match purpose {
            ForRoute::Queues => {
                let queues = topic.queues().ok_or_else(refusal)?;
                self.calls.answer(self.cx, call, Ok(Answer::Queues(queues)));
            }
            ForRoute::Readiness => {
                let route =
                    topic.route().filter(|it| !it.writable.is_empty()).ok_or_else(refusal)?.clone();
                let away = route.hosts.iter().position(Option::is_none);
                let failure = away.map(|at| Error::UnknownQueue(route.queues[at].clone()));
                let mut open = Vec::new();
                for broker in &route.writable {
                    let connection = self.connection_to(*broker);
                    self.heartbeat(*broker, connection, Some(call));
                    open.push(connection);
                }
                self.calls.set(call, Want::Heartbeats { topic: id, open, failure });
            }
            ForRoute::Recall(handle) => {
                let unknown = || Error::UnknownBroker { broker: handle.broker().to_owned() };
                let connection =
                    self.connection_to(self.brokers.id(handle.broker()).ok_or_else(unknown)?);
                let recall = Recall { group: &self.cx.settings.wire_group.clone(), handle };
                self.transport.request(
                    self.cx,
                    connection,
                    (RequestCode::RECALL, ""),
                    &recall,
                    Purpose::Recall(call),
                );
            }
        }
        Ok(())
    }

    pub(crate) fn end_transaction(
        &mut self,
        id: &str,
        state: TransactionState,
        remark: &str,
    ) -> Call {
        let result = match self.transactions.release(id) {
            _ if !self.shutdown.wants_connections() => Err(Error::Closed),
            Some(released) => self.write_end(id, released, state, remark),
            None => Err(Error::TransactionNotOpen),
        };
        match result {
            Ok(Some(call)) => call,
            result => self.calls.finished(self.cx, result.map(|_| Answer::Done)),
        }
    }

    /// The local step of a failed half will never run. One that is known to be stored is rolled
    /// back, and any other is left to the checker.
    pub(crate) fn abandon_half(&mut self, id: &str, is_stored: bool) {
        let (state, remark) = (TransactionState::Rollback, "the half message is not durable");
        self.transactions.half_settled(id);
        if self.transactions.is_local(id)
            && let Some(released) = self.transactions.release(id)
            && is_stored
            && self.shutdown.wants_connections()
            && let Ok(Some(call)) = self.write_end(id, released, state, remark)
        {
            self.calls.cancel(self.cx, call);
        }
    }

    pub(crate) fn dial(&mut self, id: BrokerId) -> ConnectionId {
        let (address, name) = (self.brokers[id].address().clone(), self.brokers[id].name().clone());
        let connection = self.transport.connect(self.cx, address, Some((id, name)));
        self.brokers.dialled(self.cx, id, connection);
        // Registration belongs to the connection, and the response tells the broker's version.
        self.heartbeat(id, connection, None);
        connection
    }

    pub(crate) fn heartbeat(
        &mut self,
        broker: BrokerId,
        connection: ConnectionId,
        call: Option<Call>,
    ) {
        let (settings, group) =
            (self.cx.settings.clone(), self.transactions.registered_group(self.cx));
        let heartbeat = Heartbeat { client_id: &settings.client_id, group: &group };
        let purpose = Purpose::Heartbeat { broker, mark: self.brokers.mark(broker), call };
        self.transport.request(
            self.cx,
            connection,
            (RequestCode::HEARTBEAT, ""),
            &heartbeat,
            purpose,
        );
    }

    pub(crate) fn leave(&mut self) {
        let (cx, mut goodbyes) = (&mut *self.cx, 0);
        let (settings, group) = (cx.settings.clone(), self.transactions.registered_group(cx));
        let unregister = Unregister { client_id: &settings.client_id, group: &group };
        let mut wait = (settings.timeout / 3).min(Duration::from_secs(1));
        for broker in self.brokers.iter().filter(|broker| broker.is_connected()) {
            wait = if broker.has_sent_oneway() { settings.timeout } else { wait };
            let is_worth_it = broker.has_sent_oneway() || broker.health() < Health::Unresponsive;
            if let Some(connection) = broker.connection().filter(|_| is_worth_it) {
                self.transport.request(
                    cx,
                    connection,
                    (RequestCode::UNREGISTER, ""),
                    &unregister,
                    Purpose::Unregister,
                );
                goodbyes += 1;
            }
        }
        self.shutdown.leave(cx, goodbyes, cx.now + wait);
    }

    pub(crate) fn request_ended(
        &mut self,
        connection: ConnectionId,
        request: Request<Purpose>,
        ending: Ending<'_>,
    ) {
        let (cx, sent_at) = (&mut *self.cx, request.sent_at);
        let error = |operation, (attempt, _): (Attempt, _)| {
            Verdict::of(operation, &attempt.failure).error(attempt)
        };
        match request.purpose {
            Purpose::Send(_) => unreachable!("sends are settled elsewhere"),
            Purpose::Lookup(lookup) => {
                self.routes.handle_answer(cx, lookup, ending.map(|it| it.body).map_err(|it| it.0));
            }
            Purpose::Heartbeat { broker, mark, call } => {
                let result = ending.as_ref().map(drop).map_err(|(attempt, _)| attempt);
                self.brokers.heartbeat_ended(cx, (broker, connection), (mark, sent_at), result);
                // Only a proxy adds this field to every response.
                let is_proxy = ending.as_ref().is_ok_and(|it| it.fields.get("TRACE_ON").is_some());
                let error = ending.err().map(|failure| error(Operation::Send, failure));
                let has_failed = error.is_some();
                if let Some(topic) =
                    call.and_then(|call| self.calls.heartbeat_ended(cx, (call, connection), error))
                {
                    has_failed.then(|| self.routes.doubt(cx, topic));
                }
                if is_proxy && self.transactions.is_in_group() {
                    self.subscribe_to_checks(broker, connection);
                }
            }
            Purpose::EndTransaction { id, call } => {
                if let Err((error, _)) = &ending {
                    log!(
                        cx.logs,
                        WARN,
                        "transaction end failed; left to the check-back",
                        id = id.as_str(),
                        error = error
                    );
                }
                self.transactions.end_finished(id, ending.is_ok().then_some(connection));
                self.doubt_master(connection, Operation::End, &ending);
                let result = ending.map(|_| Answer::Done).map_err(|it| error(Operation::End, it));
                self.calls.answer(self.cx, call, result);
            }
            Purpose::Recall(call) => {
                self.doubt_master(connection, Operation::Recall, &ending);
                let result =
                    ending.map(|_| Answer::Done).map_err(|it| error(Operation::Recall, it));
                self.calls.answer(self.cx, call, result);
            }
            Purpose::Subscribe(topic) => {
                // Only the broker's own refusal shows that the proxy has passed it on.
                if !ending.is_err_and(|(it, _)| {
                    it.remark().is_some_and(|it| it.starts_with("request queueId"))
                }) {
                    self.transactions.unsubscribe(connection, Some(topic));
                }
            }
            Purpose::Unregister => self.shutdown.goodbye_ended(),
        }
    }

    /// Brokers never answer `Unknown`, so only the other states make a call.
    fn write_end(
        &mut self,
        id: &str,
        Released { half, from_check }: Released,
        state: TransactionState,
        remark: &str,
    ) -> Result<Option<Call>, Error> {
        let (cx, connection, remark) = (&mut *self.cx, half.connection, cut_remark(remark));
        let broker = self.transport.broker_of(connection).map(|id| &self.brokers[id]);
        let Some(broker) = broker.filter(|broker| broker.connection() == Some(connection)) else {
            let changed = Error::MasterChanged { broker: half.broker.to_string() };
            return if state == TransactionState::Unknown { Ok(None) } else { Err(changed) };
        };
        self.tracer.ended(cx, (id, &half), broker.address(), (state, from_check));
        if !cx.settings.interceptors.is_empty() {
            let (topic, broker) =
                (cx.settings.bare_name(&half.topic).into(), half.broker.to_string());
            let report = Report::Transaction(TransactionReport {
                id: id.into(),
                topic,
                broker,
                state,
                from_check,
            });
            self.events
                .push_back(Event::Observe(Observation::new(&cx.settings.interceptors, report)));
        }
        let (group, code) = (cx.settings.wire_group.clone(), RequestCode::END_TRANSACTION);
        let end = half.end(&group, id, state, from_check);
        if state == TransactionState::Unknown {
            self.transport.write(connection, Kind::Oneway(code), remark, &end);
            return Ok(None);
        }
        let is_direct_commit =
            state == TransactionState::Commit && half.is_stored_at(&cx.settings, broker.address());
        let (id, call) = (TransactionId::new(id), self.calls.begin(cx, Want::End, None));
        self.transactions.end_written(id.clone(), is_direct_commit);
        self.transport.request(
            cx,
            connection,
            (code, remark),
            &end,
            Purpose::EndTransaction { id, call },
        );
        Ok(Some(call))
    }

    fn subscribe_to_checks(&mut self, broker: BrokerId, connection: ConnectionId) {
        let (settings, name) = (self.cx.settings.clone(), self.brokers[broker].name());
        for (id, topic) in self.routes.watched() {
            let is_there = topic.route().is_some_and(|route| route.masters.contains(&broker));
            if is_there && self.transactions.subscribe(connection, id) {
                let half = subscription(&settings, topic.name(), name);
                self.transport.request(
                    self.cx,
                    connection,
                    (RequestCode::SEND, ""),
                    &half,
                    Purpose::Subscribe(id),
                );
            }
        }
    }

    /// A refusal of an end or a recall may come from a master that has been replaced.
    fn doubt_master(
        &mut self,
        connection: ConnectionId,
        operation: Operation,
        ending: &Ending<'_>,
    ) {
        if let (Err((attempt, _)), Some(broker)) = (ending, self.transport.broker_of(connection))
            && Verdict::of(operation, &attempt.failure).doubts_route()
        {
            self.routes.doubt_broker(self.cx, broker);
        }
    }

    fn connection_to(&mut self, broker: BrokerId) -> ConnectionId {
        self.brokers[broker].connection().unwrap_or_else(|| self.dial(broker))
    }
}
