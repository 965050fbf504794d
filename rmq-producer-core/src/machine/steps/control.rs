//! Every request that is not a send: heartbeats, transaction ends, recalls and goodbyes.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rmq_proto::frame::{Frame, Kind};
use rmq_proto::name::DEFAULT_TOPIC;
use rmq_proto::request::{Heartbeat, Recall, Unregister};
use rmq_proto::{MessageId, RecallHandle, RequestCode, ResponseCode, TransactionState};
use smol_str::SmolStr;

use super::purpose::{Ending, Purpose};
use super::unstorable::{unstorable, was_forwarded};
use crate::error::{Attempt, Error, cut_remark};
use crate::intercept::{Observation, Report, TransactionReport};
use crate::log::log;
use crate::machine::brokers::Brokers;
use crate::machine::calls::{Calls, ForRoute, ForTopic, Want};
use crate::machine::common::{
    BrokerId, Call, ConnectionId, Context, Pending, RequestId, TopicId, TransactionId,
};
use crate::machine::event::{Answer, Event};
use crate::machine::policy::{Operation, Verdict};
use crate::machine::routes::Routes;
use crate::machine::shutdown::{Phase, Shutdown};
use crate::machine::trace::Tracer;
use crate::machine::transactions::{Released, Transactions};
use crate::machine::transport::{Request, Transport};
use crate::message::MessageType;
use crate::prepare::wire_topic;
use crate::stats::Health;
use crate::style::SendStyle;

/// What the user asks for, other than a send, with its deadline where it has one.
pub(crate) enum CallKind {
    Probe(Instant),
    /// The topic is as the user names it.
    ForTopic(SmolStr, ForTopic, Instant),
    Recall(Box<RecallHandle>, Instant),
    Reply(MessageId, Instant),
    Flush,
    EndTransaction {
        id: TransactionId,
        state: TransactionState,
        remark: String,
    },
}

/// What is borrowed to write such a request, or to end it.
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
    /// The outbox must be told of a flush.
    pub(crate) fn begin(&mut self, kind: CallKind) -> Call {
        match kind {
            CallKind::Probe(deadline) => {
                let topic = self.routes.use_topic(self.cx, &DEFAULT_TOPIC.into());
                self.routes.ask_now(self.cx, topic);
                self.begin_call(Want::NameServer(topic), deadline)
            }
            CallKind::ForTopic(topic, purpose, deadline) => {
                let topic = wire_topic(&self.cx.settings, &topic).map_err(Into::into);
                self.call_with_route(topic, ForRoute::Topic(purpose), deadline)
            }
            CallKind::Recall(handle, deadline) => {
                let is_running = self.shutdown.phase() == Phase::Running;
                let topic = is_running.then(|| handle.topic().into()).ok_or(Error::Closed);
                self.call_with_route(topic, ForRoute::Recall(handle), deadline)
            }
            CallKind::Reply(id, deadline) => match self.calls.check_unawaited(id) {
                Ok(()) => self.begin_call(Want::Reply(id), deadline),
                Err(error) => self.calls.finished(self.cx, Err(error)),
            },
            CallKind::Flush => self.calls.begin(self.cx, Want::End, None),
            CallKind::EndTransaction { id, state, remark } => {
                self.end_transaction(id.as_str(), state, &remark)
            }
        }
    }

    /// Opens a half message's transaction, unless an id of the submission is in use.
    pub(crate) fn claim_ids(&mut self, pending: &Pending<T>) -> Result<(), Error> {
        let given = || pending.prepared.parts.iter().filter_map(|part| part.message.get_id());
        if let Some(id) = given().find(|id| self.transactions.is_open(id)) {
            return Err(Error::TransactionOpen { id });
        }
        match pending.prepared.style {
            SendStyle::Request => self.calls.check_unawaited(pending.ids[0])?,
            SendStyle::Transaction => {
                self.transactions.begin(&pending.ids[0], given().next().is_some());
            }
            _ => {}
        }
        Ok(())
    }

    /// Goes on with the calls that waited for a lookup.
    pub(crate) fn lookup_ended(&mut self, topic: TopicId, is_answered: bool) {
        if !is_answered && self.calls.awaits_route(topic) {
            return self.routes.want(self.cx, topic);
        }
        for (call, purpose) in self.calls.take_route_calls(topic) {
            if let Err(cause) = self.use_route(call, topic, &purpose) {
                self.calls.answer(self.cx, call, Err(cause));
            }
        }
    }

    pub(crate) fn time_out(&mut self, call: Call) {
        let no_route = |topic: TopicId| {
            let attempts =
                self.routes[topic].lookup_attempts(|it| self.transport.name_server_silence(it));
            let obstacle = self.routes.held_by().or_else(|| self.routes.discovery_error());
            obstacle.unwrap_or(Error::NoNameServer { attempts })
        };
        let silence = |connection| self.transport.silence(connection);
        if let Some(topic) = self.calls.time_out(self.cx, call, no_route, silence) {
            self.routes.doubt(self.cx, topic);
        }
    }

    /// A server asks something: a check-back, or that a reply be taken.
    pub(crate) fn handle_request(&mut self, id: RequestId, frame: &Frame<'_>) {
        let (cx, connection) = (&mut *self.cx, id.connection);
        match (frame.head.kind, self.transport.broker_of(connection)) {
            (Kind::Request(code) | Kind::Oneway(code), Some(broker))
                if code == RequestCode::CHECK_TRANSACTION && self.shutdown.wants_connections() =>
            {
                let from = (self.brokers[broker].name(), connection);
                if let Some((id, half)) = self.transactions.handle_check(cx, from, frame) {
                    let (group, state) = (&cx.settings.wire_group, TransactionState::Unknown);
                    let kind = Kind::Oneway(RequestCode::END_TRANSACTION);
                    self.transport.write(
                        connection,
                        kind,
                        "",
                        &half.end(group, id.as_str(), state, true),
                    );
                }
            }
            (Kind::Request(RequestCode::PUSH_REPLY), Some(_)) => {
                self.transport.respond(id, self.calls.handle_reply(cx, frame));
            }
            (Kind::Request(_), _) => self.transport.respond(id, ResponseCode::UNSUPPORTED),
            (Kind::Oneway(_) | Kind::Response(_), _) => {}
        }
    }

    fn begin_call(&mut self, want: Want, deadline: Instant) -> Call {
        match self.shutdown.wants_connections() {
            true => self.calls.begin(self.cx, want, Some(deadline)),
            false => self.calls.finished(self.cx, Err(Error::Closed)),
        }
    }

    /// Goes by the cached route if that will do, and else waits for a lookup.
    fn call_with_route(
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
    fn use_route(&mut self, call: Call, id: TopicId, purpose: &ForRoute) -> Result<(), Error> {
        let topic = &self.routes[id];
        let refusal = || {
            topic
                .refusal(None)
                .unwrap_or(Error::NoWritableQueue { topic: topic.name().to_string() })
        };
        match purpose {
            ForRoute::Topic(ForTopic::Queues) => {
                let queues = topic.queues().ok_or_else(refusal)?;
                self.calls.answer(self.cx, call, Ok(Answer::Queues(queues)));
            }
            ForRoute::Topic(ForTopic::TypeCheck(message_type)) => {
                let writable = topic.route().into_iter().flat_map(|route| &*route.writable);
                let broker =
                    *writable.min_by_key(|id| self.brokers[**id].health()).ok_or_else(refusal)?;
                self.calls.set(call, Want::ServerKind(id, *message_type));
                let connection = self.connection_to(broker);
                self.heartbeat(broker, connection, Some(call));
            }
            ForRoute::Topic(ForTopic::Readiness) => {
                let route =
                    topic.route().filter(|it| !it.writable.is_empty()).ok_or_else(refusal)?.clone();
                let away = route.hosts.iter().position(Option::is_none);
                let failure = away.map(|at| Error::UnknownQueue(route.queues[at].clone()));
                let mut open = Vec::new();
                for broker in route.writable.iter() {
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

    fn end_transaction(&mut self, id: &str, state: TransactionState, remark: &str) -> Call {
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
                if let Some(call) = call {
                    self.heartbeat_of_call_ended(
                        call,
                        (broker, connection),
                        error.map_or(Ok(is_proxy), Err),
                    );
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
                if !ending.is_err_and(|(attempt, _)| was_forwarded(&attempt)) {
                    self.transactions.unsubscribe(connection, Some(topic));
                }
            }
            Purpose::TypeCheck(call) => {
                // A static topic has a refusal of its own for a queue that it lacks.
                let is_fault = |(attempt, _): &(Attempt, _)| {
                    !was_forwarded(attempt)
                        && attempt.code() != Some(ResponseCode::NOT_LEADER_FOR_QUEUE)
                };
                let fault = ending.err().filter(is_fault).map(|it| error(Operation::Send, it));
                self.calls.answer(cx, call, fault.map_or(Ok(Answer::Done), Err));
            }
            Purpose::Unregister => self.shutdown.goodbye_ended(),
        }
    }

    /// `is_proxy` is what the response has shown.
    fn heartbeat_of_call_ended(
        &mut self,
        call: Call,
        (broker, connection): (BrokerId, ConnectionId),
        is_proxy: Result<bool, Error>,
    ) {
        let cx = &mut *self.cx;
        match (self.calls.type_check(call), is_proxy) {
            (Some((topic, message_type)), Ok(true)) => {
                let names = (&**self.routes[topic].name(), &**self.brokers[broker].name());
                let settings = cx.settings.clone();
                let (message, purpose) =
                    (unstorable(&settings, names, message_type), Purpose::TypeCheck(call));
                self.transport.request(cx, connection, (RequestCode::SEND, ""), &message, purpose);
            }
            // A broker takes every type.
            (Some(_), Ok(false)) => self.calls.answer(cx, call, Ok(Answer::Done)),
            (Some((topic, _)), Err(error)) => {
                self.routes.doubt(cx, topic);
                self.calls.answer(cx, call, Err(error));
            }
            (None, result) => {
                let has_failed = result.is_err();
                let topic = self.calls.heartbeat_ended(cx, (call, connection), result.err());
                topic.filter(|_| has_failed).inspect(|topic| self.routes.doubt(cx, *topic));
            }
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

    /// A proxy relays a group's check-backs only once it has seen a half of that group and topic.
    fn subscribe_to_checks(&mut self, broker: BrokerId, connection: ConnectionId) {
        let (settings, name) = (self.cx.settings.clone(), self.brokers[broker].name());
        for (id, topic) in self.routes.watched() {
            let is_there = topic.route().is_some_and(|route| route.masters.contains(&broker));
            if is_there && self.transactions.subscribe(connection, id) {
                let half = unstorable(&settings, (topic.name(), name), MessageType::Transaction);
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
