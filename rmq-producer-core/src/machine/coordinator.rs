//! The one place where components meet: it passes what each gives back to the next.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use rmq_proto::frame::{Frame, Kind, Output};
use rmq_proto::name::DEFAULT_TOPIC;
use rmq_proto::request::{GetRoute, Heartbeat, Recall, Unregister};
use rmq_proto::{
    Address, Credentials, MessageId, RecallHandle, RequestCode, ResponseCode, TransactionState,
};
use smol_str::SmolStr;

use super::admission::Admission;
use super::attempts::{Attempts, verdict};
use super::brokers::{BrokerEvent, Brokers};
use super::calls::{Calls, ForRoute, Want};
use super::common::{
    BrokerId, Call, ConnectionId, Context, MessageKey, Notice, Pending, RequestId, RouteKind,
    Sender, Timer, TopicId, WallClock,
};
use super::dispatch::{Dispatch, can_take};
use super::event::{Answer, Event};
use super::outbox::{Outbox, Sending};
use super::policy::{Cause, Operation, Verdict};
use super::purpose::{Purpose, SendRequest, SendState};
use super::reporter::{Reporter, Settled, read_ack, receipts};
use super::routes::{RouteEvent, Routes};
use super::shutdown::{Phase, Shutdown};
use super::trace::Tracer;
use super::transactions::{Half, Released, TransactionId, Transactions, subscription};
use super::transport::{Ended, Io, Request, Transport, lost};
use crate::config::{Config, Settings, Trace};
use crate::error::{Attempt, ConfigError, Error, Failure, Stored, cut_remark};
use crate::intercept::{Observation, Report, TransactionReport};
use crate::log::{Log, log};
use crate::prepare::{Compressed, Spent, wire_topic};
use crate::receipt::{Ack, Queue, Receipts};
use crate::stats::{Health, Stats};
use crate::style::SendStyle;

/// One turn ends this many messages and timers at most.
const MAX_DUE: usize = 4096;
/// How many of the topics that wait for a lost broker are looked up. Any one would show its new
/// master, and if one shows that it is gone, all are looked up.
const SAMPLED_TOPICS: usize = 8;

/// A response, or why there is none that says the request succeeded.
type Ending<'a> = Result<&'a Frame<'a>, (Attempt, Option<&'a Frame<'a>>)>;

/// The state machine, all but [`Admission`].
pub(crate) struct Machine<T> {
    cx: Context,
    outbox: Outbox<T>,
    routes: Routes,
    brokers: Brokers,
    transport: Transport<Purpose>,
    transactions: Transactions,
    calls: Calls,
    tracer: Tracer,
    reporter: Reporter<T>,
    shutdown: Shutdown,
    /// The counters. The rest is filled in when it is asked for.
    stats: Stats,
    events: VecDeque<Event<T>>,
    /// The brokers that may have room again since the last dispatch.
    opened: Vec<BrokerId>,
}

/// Lends a helper the components that sending a message involves.
macro_rules! lend {
    ($machine:expr, $helper:ident) => {
        $helper {
            cx: &mut $machine.cx,
            outbox: &mut $machine.outbox,
            routes: &mut $machine.routes,
            brokers: &mut $machine.brokers,
            transport: &mut $machine.transport,
            stats: &mut $machine.stats,
        }
    };
}

impl<T> Machine<T> {
    /// A machine that has done nothing yet, and the admission that goes with it.
    pub(crate) fn new(
        config: Config,
        seed: u128,
        now: Instant,
        wall: SystemTime,
    ) -> Result<(Self, Admission), ConfigError> {
        // Spreads load between producers. Not secret.
        let shuffle = ((seed >> 64) as u64).rotate_left(32) ^ seed as u64;
        let mut cx =
            Context::new(Arc::new(Settings::new(config, shuffle)?), now, WallClock::new(now, wall));
        let admission = Admission::new(cx.settings.clone(), seed, cx.wall);
        cx.timers.set(Timer::Refresh, now + cx.settings.route_refresh_interval);
        cx.timers.set(Timer::Heartbeats, now + cx.settings.heartbeat_interval);
        let machine = Self {
            outbox: Outbox::new(shuffle as u16 as usize),
            routes: Routes::new(&mut cx, (shuffle >> 16) as usize),
            brokers: Brokers::default(),
            transport: Transport::new(&cx.settings),
            transactions: Transactions::default(),
            calls: Calls::default(),
            tracer: Tracer::new(seed.rotate_left(64) ^ 1),
            reporter: Reporter::default(),
            shutdown: Shutdown::default(),
            stats: Stats::default(),
            events: VecDeque::new(),
            opened: Vec::new(),
            cx,
        };
        Ok((machine, admission))
    }

    pub(crate) fn settings(&self) -> &Arc<Settings> {
        &self.cx.settings
    }

    pub(crate) fn now(&self) -> Instant {
        self.cx.now
    }

    // Time, and what comes out.

    #[inline]
    pub(crate) fn set_now(&mut self, now: Instant) {
        self.cx.now = self.cx.now.max(now);
    }

    pub(crate) fn set_wall_clock(&mut self, now: Instant, wall: SystemTime) {
        self.cx.wall = WallClock::new(now, wall);
    }

    /// Ends what is late. Expiry comes before [`advance`](Self::advance), so that nothing is
    /// written with no time left.
    pub(crate) fn expire(&mut self) {
        for _ in 0..MAX_DUE {
            if let Some(key) = self.outbox.pop_expired(self.cx.now) {
                lend!(self, Attempts).interrupt(key, None);
            } else if let Some(timer) = self.cx.timers.pop_due(self.cx.now) {
                self.propagate();
                self.handle_timer(timer);
            } else {
                break;
            }
        }
    }

    /// Sends what can be sent.
    pub(crate) fn advance(&mut self) {
        self.propagate();
        self.advance_shutdown();
        lend!(self, Dispatch).run(&mut self.opened);
        self.propagate();
        self.advance_shutdown();
        self.outbox.forget_settled();
        self.transport.flush(&self.cx);
    }

    /// Tells admission what has become of its messages, and hears of new topics from it.
    pub(crate) fn update_admission(&mut self, admission: &mut Admission) {
        // Only dispatch finds out what a broker can take.
        let is_undecided = self.outbox.has_ready_lane() || !self.opened.is_empty();
        let is_full = |id| self.brokers.get(id).is_some_and(|it| !can_take(it, &self.transport));
        let is_awaited = |id| self.outbox.topics_waiting_for(id).next().is_some();
        let is_behind = |id| is_undecided || (is_full(id) && is_awaited(id));
        admission.update(self.cx.now, self.cx.wall, &mut self.cx.feedback, is_behind);
    }

    /// A caller may be waiting to hear which brokers `topic` is on.
    pub(crate) fn announce_topic(&mut self, topic: &SmolStr) {
        let id = self.routes.use_topic(&self.cx, topic);
        match self.routes[id].route() {
            Some(_) => self.publish_route(id),
            None => self.routes.want(&mut self.cx, id),
        }
        self.propagate();
    }

    /// What the driver must do with its sockets. Take these first, so that brokers work while
    /// callers are being told.
    pub(crate) fn poll_io(&mut self) -> Option<Io> {
        self.transport.poll_io()
    }

    #[inline]
    pub(crate) fn poll_settled(&mut self) -> Option<Settled<T>> {
        self.reporter.poll()
    }

    /// All other events. Take these last, since a flush and a close speak for the outcomes.
    pub(crate) fn poll_event(&mut self) -> Option<Event<T>> {
        (self.calls.poll().map(|(call, result)| Event::Answer { call, result }))
            .or_else(|| self.events.pop_front())
            .or_else(|| self.shutdown.take_result().map(Event::Closed))
    }

    /// Log events and the remains of settled messages, both of which may run user code.
    pub(crate) fn leftovers(&mut self) -> (&mut Vec<Log>, &mut Spent) {
        (&mut self.cx.logs, self.reporter.spent())
    }

    /// The next body to compress, if a message was accepted without that.
    pub(crate) fn poll_compression(&mut self) -> Option<(MessageKey, Bytes)> {
        self.outbox.pop_uncompressed(&mut self.cx)
    }

    pub(crate) fn handle_compressed(&mut self, key: MessageKey, body: Option<Compressed>) {
        self.outbox.set_compressed(&mut self.cx, key, body);
    }

    pub(crate) fn next_timeout(&self) -> Option<Instant> {
        let times = [self.outbox.next_deadline(), self.cx.timers.next()];
        times.into_iter().flatten().min().filter(|_| !self.is_closed())
    }

    /// Whether [`advance`](Self::advance) or a `poll_` method has something to do.
    pub(crate) fn has_work(&self) -> bool {
        self.outbox.has_ready_lane()
            || !self.opened.is_empty()
            || self.transport.has_output()
            || self.reporter.has_settled()
            || self.outbox.has_failed()
            || self.calls.has_answers()
            || !self.events.is_empty()
            || self.shutdown.has_result()
            || !self.cx.feedback.is_empty()
            || self.shutdown.is_over(self.cx.now)
            || self.is_drained()
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.outbox.is_empty()
            && self.calls.is_empty()
            && self.transport.is_quiet()
            && !self.transactions.has_running_checks()
            && !self.routes.is_discovering()
    }

    pub(crate) fn has_requests_in_flight(&self) -> bool {
        self.transport.in_flight() > 0
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.shutdown.phase() == Phase::Closed
    }

    /// If the message is held up, how many bytes may join it before that can change.
    pub(crate) fn room_behind(&self, key: MessageKey) -> Option<usize> {
        self.outbox.room_behind(&self.cx, key)
    }

    /// Brings a snapshot that only this method changes up to date, but for admission's figures.
    pub(crate) fn update_stats(&mut self, stats: &mut Stats) {
        let mut brokers = std::mem::take(&mut stats.brokers);
        self.brokers.update_stats(&mut brokers);
        *stats = Stats { brokers, ..self.counters() };
    }

    pub(crate) fn stats(&self) -> Stats {
        Stats { brokers: self.brokers.stats(), ..self.counters() }
    }

    // What the user asks.

    /// Takes a message that admission has accepted.
    #[inline(always)]
    pub(crate) fn accept(&mut self, pending: Pending<T>) -> MessageKey {
        let topic = self.routes.use_topic(&self.cx, &pending.prepared.topic);
        let given_ids = || pending.prepared.parts.iter().filter_map(|part| part.message.get_id());
        let in_use = given_ids().find(|id| self.transactions.is_open(id));
        let refusal = in_use.map(|id| Error::TransactionOpen { id });
        if refusal.is_none() && pending.prepared.style == SendStyle::Transaction {
            self.transactions.begin(&pending.ids[0], given_ids().next().is_some());
            self.watch(topic);
        }
        let key = self.outbox.accept(&mut self.cx, topic, pending);
        refusal.into_iter().for_each(|refusal| self.outbox.fail(&mut self.cx, key, refusal));
        key
    }

    pub(crate) fn probe(&mut self, deadline: Instant) -> Call {
        let topic = self.routes.use_topic(&self.cx, &DEFAULT_TOPIC.into());
        self.routes.ask_now(&mut self.cx, topic);
        self.begin_call(Want::NameServer(topic), Some(deadline))
    }

    pub(crate) fn queues(&mut self, topic: &str, deadline: Instant) -> Call {
        self.call_with_route(
            wire_topic(&self.cx.settings, topic).map_err(Into::into),
            ForRoute::Queues,
            deadline,
        )
    }

    pub(crate) fn ready(&mut self, topic: &str, deadline: Instant) -> Call {
        self.call_with_route(
            wire_topic(&self.cx.settings, topic).map_err(Into::into),
            ForRoute::Readiness,
            deadline,
        )
    }

    pub(crate) fn recall(&mut self, handle: &RecallHandle, deadline: Instant) -> Call {
        let is_running = self.shutdown.phase() == Phase::Running;
        let topic = is_running.then(|| handle.topic().into()).ok_or(Error::Closed);
        self.call_with_route(topic, ForRoute::Recall(Box::new(handle.clone())), deadline)
    }

    pub(crate) fn flush(&mut self) -> Call {
        let call = self.calls.begin(&mut self.cx, Want::End, None);
        self.outbox.flush(call);
        self.propagate();
        call
    }

    pub(crate) fn await_reply(&mut self, id: MessageId, deadline: Instant) -> Call {
        self.begin_call(Want::Reply(id), Some(deadline))
    }

    pub(crate) fn reply_call(&self, id: MessageId) -> Option<Call> {
        self.calls.reply_call(id)
    }

    pub(crate) fn cancel_call(&mut self, call: Call) {
        self.calls.cancel(&mut self.cx, call);
    }

    /// `topic` is the name that servers know.
    pub(crate) fn watch_topic(&mut self, topic: &SmolStr) {
        let topic = self.routes.use_topic(&self.cx, topic);
        self.watch(topic);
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
        let call = match result {
            Ok(Some(call)) => call,
            result => self.calls.finished(&mut self.cx, result.map(|_| Answer::Done)),
        };
        self.propagate();
        call
    }

    pub(crate) fn resume(&mut self, key: &str) {
        self.propagate();
        self.outbox.resume(key);
    }

    pub(crate) fn set_credentials(&mut self, credentials: Credentials) {
        self.transport.set_credentials(credentials);
        self.brokers.heartbeat_refused();
        self.propagate();
    }

    pub(crate) fn set_name_servers(&mut self, addresses: Vec<Address>) {
        self.routes.set_name_servers(&mut self.cx, addresses);
        self.propagate();
    }

    pub(crate) fn close(&mut self, deadline: Option<Instant>) {
        self.shutdown.begin(&mut self.cx, deadline);
        self.outbox.stop_lingering();
    }

    // What the network says.

    pub(crate) fn handle_connected(&mut self, id: ConnectionId) {
        if self.transport.handle_connected(&mut self.cx, id)
            && let Some(broker) = self.transport.broker_of(id)
        {
            self.brokers.connected(&mut self.cx, broker, id);
            self.propagate();
        }
    }

    pub(crate) fn handle_written(&mut self, id: ConnectionId, output: Output) {
        for request in self.transport.handle_written(&mut self.cx, id, output) {
            if let Purpose::Send(SendRequest { sending, .. }) = request.purpose {
                self.outbox.request_ended(&sending);
                self.succeed(&sending, None);
            }
        }
        self.transport.broker_of(id).inspect(|broker| self.open(*broker));
        self.propagate();
    }

    pub(crate) fn handle_received(&mut self, id: ConnectionId, bytes: &[u8]) {
        let Some(mut decoder) = self.transport.take_decoder(id) else { return };
        decoder.feed(bytes);
        while self.transport.contains(id) {
            match decoder.next_frame() {
                Ok(Some(_)) if self.transport.is_unread(id) => self
                    .disconnect(id, lost(io::ErrorKind::InvalidData, "the server does not read")),
                Ok(Some(frame)) => self.handle_frame(id, &frame),
                Ok(None) => break,
                Err(error) => self.disconnect(id, lost(io::ErrorKind::InvalidData, error)),
            }
            self.propagate();
        }
        self.transport.return_decoder(id, decoder);
    }

    pub(crate) fn handle_closed(&mut self, id: ConnectionId, error: io::Error) {
        let ended = self.transport.handle_closed(&mut self.cx, id, error);
        self.connection_ended(id, ended);
        self.propagate();
    }

    pub(crate) fn handle_discovery(&mut self, reply: io::Result<&[u8]>) {
        self.routes.handle_discovery(&mut self.cx, reply);
        self.propagate();
    }

    // From one component to the next.

    /// Passes on what components have to tell, until none has more.
    fn propagate(&mut self) {
        loop {
            if let Some((pending, cause)) = self.outbox.poll_failed(&mut self.cx) {
                self.fail(pending, cause);
            } else if let Some(event) = self.brokers.poll() {
                self.handle_broker_event(event);
            } else if let Some(event) = self.routes.poll() {
                self.handle_route_event(event);
            } else if let Some(call) = self.outbox.poll_flushed() {
                self.calls.answer(&mut self.cx, call, Ok(Answer::Done));
            } else if !self.shutdown.wants_connections() {
                return;
            } else if let Some(check) = self.transactions.poll_check(&self.cx) {
                self.events.push_back(Event::Check(check));
            } else if let Some(pending) = self.tracer.poll(&self.cx) {
                self.accept(pending);
            } else {
                return;
            }
        }
    }

    fn handle_timer(&mut self, timer: Timer) {
        let cx = &mut self.cx;
        match timer {
            Timer::Connection(id) => {
                if let Some(failure) = self.transport.handle_timer(cx, id) {
                    self.disconnect(id, failure);
                }
            }
            Timer::Request(id)
                if self.transport.request_mut(id).is_some_and(|it| cx.now < it.expires) =>
            {
                lend!(self, Attempts).late(id);
            }
            Timer::Request(id) => self.expire_request(id),
            Timer::Silence(id) => self.brokers.handle_silence_timer(cx, id),
            Timer::Reconnect(id) => self.brokers.handle_reconnect_timer(id),
            Timer::Avoidance(id) => self.brokers.handle_avoidance_timer(id),
            Timer::Heartbeats => {
                cx.timers.set(timer, cx.now + cx.settings.heartbeat_interval);
                self.brokers.heartbeat_all();
            }
            Timer::Discovery => self.routes.handle_discovery_timer(cx),
            Timer::Lookup(id) => self.routes.handle_lookup_timer(cx, id),
            Timer::Refresh => self.refresh(),
            Timer::Retry(id) => {
                if let Some(topic) = self.outbox.handle_retry_timer(cx, id) {
                    self.routes.doubt(cx, topic);
                }
            }
            Timer::Lane(id) => self.outbox.wake(id),
            Timer::Call(call) => self.calls.time_out(cx, call, |topic| {
                let attempts =
                    self.routes[topic].lookup_attempts(|it| self.transport.name_server_silence(it));
                self.routes.discovery_error().unwrap_or(Error::NoNameServer { attempts })
            }),
            Timer::Traces => self.tracer.flush(cx),
            Timer::Close => {}
        }
    }

    fn handle_broker_event(&mut self, event: BrokerEvent) {
        match event {
            BrokerEvent::Dial(_) | BrokerEvent::Heartbeat(..)
                if !self.shutdown.wants_connections() => {}
            BrokerEvent::Dial(id) if self.brokers.wants_dial(id) => drop(self.dial(id)),
            BrokerEvent::Heartbeat(id, connection) if self.transport.contains(connection) => {
                self.heartbeat(id, connection, None);
            }
            BrokerEvent::Dial(_) | BrokerEvent::Heartbeat(..) => {}
            BrokerEvent::Retire(connection) => self.transport.retire(&mut self.cx, connection),
            BrokerEvent::Changed(id) => self.outbox.wake_parked(id),
            BrokerEvent::Lost(id) => self.doubt_routes_to(id, SAMPLED_TOPICS),
            BrokerEvent::Recovered(id) => self.outbox.broker_recovered(&mut self.cx, id),
            BrokerEvent::Moved(id) => self.outbox.broker_moved(&mut self.cx, id),
        }
    }

    fn handle_route_event(&mut self, event: RouteEvent) {
        let cx = &mut self.cx;
        match event {
            _ if !self.shutdown.wants_connections() => {}
            RouteEvent::Ask { lookup, name } => {
                let connection = self.transport.name_server(cx, &lookup.server);
                let (code, request) = ((RequestCode::GET_ROUTE, ""), GetRoute { topic: &name });
                self.transport.request(cx, connection, code, &request, Purpose::Lookup(lookup));
            }
            RouteEvent::Discover(url) => self.events.push_back(Event::Discover(url)),
            RouteEvent::Dropped(address) => self.transport.retire_name_server(cx, &address),
            RouteEvent::Reached(result) => self.calls.name_server_reached(cx, &result),
            RouteEvent::Listed(topic) => self.install_route(topic),
            RouteEvent::Ended { topic, is_answered } => {
                self.outbox.lookup_ended(topic, is_answered);
                self.publish_route(topic);
                if !is_answered && self.calls.awaits_route(topic) {
                    return self.routes.want(&mut self.cx, topic);
                }
                for (call, purpose) in self.calls.take_route_calls(topic) {
                    if let Err(cause) = self.use_route(call, topic, &purpose) {
                        self.calls.answer(&mut self.cx, call, Err(cause));
                    }
                }
            }
        }
    }

    fn handle_frame(&mut self, connection: ConnectionId, frame: &Frame<'_>) {
        let (id, cx) = (RequestId { connection, opaque: frame.head.opaque }, &mut self.cx);
        match (frame.head.kind, self.transport.broker_of(connection)) {
            (Kind::Response(code), broker) => self.handle_response(id, broker, code, frame),
            (Kind::Request(code) | Kind::Oneway(code), Some(broker))
                if code == RequestCode::CHECK_TRANSACTION && self.shutdown.wants_connections() =>
            {
                let from = (self.brokers[broker].name(), connection);
                if let Some((id, half)) = self.transactions.handle_check(cx, from, frame) {
                    let end = half.end(
                        &cx.settings.wire_group,
                        id.as_str(),
                        TransactionState::Unknown,
                        true,
                    );
                    self.transport.write(
                        connection,
                        Kind::Oneway(RequestCode::END_TRANSACTION),
                        "",
                        &end,
                    );
                }
            }
            (Kind::Request(RequestCode::PUSH_REPLY), Some(_)) => {
                self.transport.respond(id, self.calls.handle_reply(cx, frame));
            }
            (Kind::Request(_), _) => self.transport.respond(id, ResponseCode::UNSUPPORTED),
            (Kind::Oneway(_), _) => {}
        }
    }

    fn handle_response(
        &mut self,
        id: RequestId,
        broker: Option<BrokerId>,
        code: ResponseCode,
        frame: &Frame<'_>,
    ) {
        let (cx, connection) = (&mut self.cx, id.connection);
        let request = self.transport.handle_response(cx, id);
        if let Some(broker) = broker {
            let owes_more = self.transport.has_open_requests(connection);
            self.brokers.answered(cx, (broker, connection), frame.version, owes_more);
        }
        let Some(request) = request else { return };
        if code == ResponseCode::SUCCESS {
            return self.request_ended(connection, request, Ok(frame));
        }
        let attempt =
            self.transport.attempt(connection, Failure::response(code, &frame.head.remark));
        if code == ResponseCode::GO_AWAY {
            self.retire(connection, &attempt);
        }
        self.request_ended(connection, request, Err((attempt, Some(frame))));
    }

    fn expire_request(&mut self, id: RequestId) {
        let attempt = self.transport.silence(id.connection);
        let Some((attempt, request)) = attempt.zip(self.transport.expire(&mut self.cx, id)) else {
            return;
        };
        if self.transport.is_retired(id.connection) {
            self.retire(id.connection, &attempt);
        }
        self.request_ended(id.connection, request, Err((attempt, None)));
    }

    fn request_ended(
        &mut self,
        connection: ConnectionId,
        request: Request<Purpose>,
        ending: Ending<'_>,
    ) {
        let (cx, sent_at) = (&mut self.cx, request.sent_at);
        let error = |operation, (attempt, _): (Attempt, _)| {
            Verdict::of(operation, &attempt.failure).error(attempt)
        };
        match request.purpose {
            Purpose::Send(request) => self.send_ended(request, sent_at, ending),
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
                    call.and_then(|call| self.calls.heartbeat_ended(cx, call, error))
                {
                    has_failed.then(|| self.routes.doubt(cx, topic));
                }
                if is_proxy && self.transactions.is_in_group() {
                    self.subscribe_to_checks(broker, connection);
                }
                self.open(broker);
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
                self.calls.answer(&mut self.cx, call, result);
            }
            Purpose::Recall(call) => {
                self.doubt_master(connection, Operation::Recall, &ending);
                let result =
                    ending.map(|_| Answer::Done).map_err(|it| error(Operation::Recall, it));
                self.calls.answer(&mut self.cx, call, result);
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

    fn send_ended(&mut self, request: SendRequest, sent_at: Instant, ending: Ending<'_>) {
        let SendRequest { sending, flight, state } = request;
        let (broker, connection) = (sending.target.broker, sending.target.connection);
        self.brokers.release(broker, flight);
        self.open(broker);
        if state != SendState::Abandoned {
            self.outbox.request_ended(&sending);
        }
        let attempt = match ending.map(|frame| (frame.version, self.read_ack(&sending, frame))) {
            Ok((version, Ok(ack))) => {
                self.brokers.stored(&mut self.cx, (broker, connection), (flight, sent_at), version);
                self.outbox.request_stored(&mut self.cx, &sending);
                return ack.into_iter().for_each(|ack| self.succeed(&sending, Some(&ack)));
            }
            Ok((_, Err(error))) => self.transport.attempt(connection, Failure::Malformed(error)),
            Err((attempt, response)) => {
                match (verdict(&sending, &attempt.failure).cause, response) {
                    (Cause::Busy | Cause::NotMaster, _) => {
                        self.brokers.busy(&self.cx, broker, sent_at)
                    }
                    (Cause::NotDurable, Some(frame)) => self.keep_receipts(&sending, frame),
                    _ => {}
                }
                attempt
            }
        };
        if state != SendState::Abandoned {
            lend!(self, Attempts).failed(&sending, attempt);
        }
    }

    /// `None` if every message of the request has settled meanwhile.
    fn read_ack(
        &self,
        sending: &Sending,
        frame: &Frame<'_>,
    ) -> Result<Option<Arc<Ack>>, rmq_proto::DecodeError> {
        let Some(sample) = sending.messages.iter().find_map(|key| self.outbox.get(*key)) else {
            return Ok(None);
        };
        let topic = &self.routes[sending.topic];
        let is_static = topic.route().is_some_and(|route| route.kind == RouteKind::Static);
        let place = (topic.bare_name().clone(), self.queue_of(sending));
        read_ack(frame, (sample, sending.count), place, is_static).map(Some)
    }

    /// The request is stored, though not durably.
    fn keep_receipts(&mut self, sending: &Sending, frame: &Frame<'_>) {
        let Ok(Some(ack)) = self.read_ack(sending, frame) else { return };
        for (index, key) in sending.messages.iter().enumerate() {
            let Some(pending) = self.outbox.get_mut(*key) else { continue };
            let receipts = receipts(pending, index, &ack);
            note_half(
                &mut self.transactions,
                &self.cx,
                sending.target.connection,
                pending,
                &receipts,
            );
            let history = pending.history_mut();
            (history.stored, history.receipts) = (Stored::Yes, receipts);
        }
    }

    /// Only a one-way request succeeds with no `ack`.
    fn succeed(&mut self, sending: &Sending, ack: Option<&Arc<Ack>>) {
        let queue = self.queue_of(sending);
        for (index, key) in sending.messages.iter().enumerate() {
            let Some(pending) = self.outbox.remove(*key) else { continue };
            if matches!(pending.sender, Sender::Tracer { .. }) {
                self.tracer.settled(&pending.prepared, 0);
                continue;
            }
            let receipts = ack.map(|ack| receipts(&pending, index, ack)).unwrap_or_default();
            note_half(
                &mut self.transactions,
                &self.cx,
                sending.target.connection,
                &pending,
                &receipts,
            );
            self.trace(&pending, &receipts, true);
            self.reporter.succeeded((&mut self.cx, &mut self.stats), pending, receipts, &queue);
        }
    }

    fn fail(&mut self, pending: Pending<T>, cause: Error) {
        if let Sender::Tracer { records } = pending.sender {
            return self.tracer.settled(&pending.prepared, records);
        }
        let receipts = pending.history.as_ref().map(|it| it.receipts.clone()).unwrap_or_default();
        self.trace(&pending, &receipts, false);
        self.shutdown.message_failed(pending.ids.len());
        let has_begun = !matches!(cause, Error::TransactionOpen { .. });
        let (id, is_half) =
            (pending.ids[0], has_begun && pending.prepared.style == SendStyle::Transaction);
        self.reporter.failed((&mut self.cx, &mut self.stats), pending, cause);

        // The local step will never run. A half that is known to be stored is rolled back, and any
        // other is left to the checker.
        if is_half
            && self.transactions.is_local(&id)
            && let Some(released) = self.transactions.release(&id)
            && !receipts.is_empty()
            && self.shutdown.wants_connections()
            && let Ok(Some(call)) = self.write_end(
                &id,
                released,
                TransactionState::Rollback,
                "the half message is not durable",
            )
        {
            self.cancel_call(call);
        }
    }

    #[inline]
    fn trace(&mut self, pending: &Pending<T>, receipts: &Receipts, success: bool) {
        if self.cx.settings.trace != Trace::Off
            && let Some(broker) =
                receipts.first().and_then(|it| self.brokers.id(it.queue().broker()))
        {
            self.tracer.published(
                &mut self.cx,
                (pending, receipts),
                self.brokers[broker].address(),
                success,
            );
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
        let (cx, connection, remark) = (&mut self.cx, half.connection, cut_remark(remark));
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

    /// Registers with every master of `topic`, for its check-backs.
    fn watch(&mut self, topic: TopicId) {
        let has_joined = self.transactions.join_group();
        if self.routes.watch(&mut self.cx, topic) || has_joined {
            let route = self.routes[topic].route();
            route.iter().flat_map(|it| &it.masters).for_each(|id| self.brokers.need(*id));
            self.brokers.heartbeat_all();
            self.propagate();
        }
    }

    fn subscribe_to_checks(&mut self, broker: BrokerId, connection: ConnectionId) {
        let (settings, name) = (self.cx.settings.clone(), self.brokers[broker].name());
        for (id, topic) in self.routes.watched() {
            let is_there = topic.route().is_some_and(|route| route.masters.contains(&broker));
            if is_there && self.transactions.subscribe(connection, id) {
                let half = subscription(&settings, topic.name(), name);
                self.transport.request(
                    &mut self.cx,
                    connection,
                    (RequestCode::SEND, ""),
                    &half,
                    Purpose::Subscribe(id),
                );
            }
        }
    }

    fn install_route(&mut self, topic: TopicId) {
        let old = self.routes.get(topic).and_then(|topic| topic.route().cloned());
        let learn = |name: &_, address: &_| self.brokers.learn(&mut self.cx, name, address);
        let Some(route) = self.routes.resolve(topic, learn) else { return };
        self.outbox.set_route(&mut self.cx, topic, &route);
        self.publish_route(topic);
        let old_masters = old.as_ref().map_or(&[][..], |old| &old.masters);
        if self.routes[topic].is_watched() && old_masters != route.masters {
            route.masters.iter().for_each(|id| self.brokers.need(*id));
            self.brokers.heartbeat_all();
        }
        for gone in old_masters.iter().filter(|id| !route.masters.contains(id)) {
            self.doubt_routes_to(*gone, usize::MAX);
        }
    }

    fn publish_route(&mut self, id: TopicId) {
        let Some(topic) = self.routes.get(id) else { return };
        let (route, refusal) = (topic.route().cloned(), topic.refusal(None));
        self.cx.feedback.notices.push(Notice::Route {
            topic: topic.name().clone(),
            route,
            refusal,
        });
    }

    fn doubt_routes_to(&mut self, broker: BrokerId, most: usize) {
        for topic in self.outbox.topics_waiting_for(broker).take(most) {
            self.routes.doubt(&mut self.cx, topic);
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
            self.routes.doubt_broker(&mut self.cx, broker);
        }
    }

    fn refresh(&mut self) {
        let cx = &mut self.cx;
        cx.timers.set(Timer::Refresh, cx.now + cx.settings.route_refresh_interval);
        let needed: BTreeSet<_> = self.outbox.topics_in_use().chain(self.calls.topics()).collect();
        for (id, topic) in self.routes.refresh(cx, |id| needed.contains(&id)) {
            self.outbox.forget_topic(id);
            cx.feedback.notices.push(Notice::Forgotten { topic });
        }
        self.brokers.forget_unnamed(cx, self.routes.masters());
        self.outbox.raise_merge_limits(cx);
    }

    fn begin_call(&mut self, want: Want, deadline: Option<Instant>) -> Call {
        let call = match self.shutdown.wants_connections() {
            true => self.calls.begin(&mut self.cx, want, deadline),
            false => self.calls.finished(&mut self.cx, Err(Error::Closed)),
        };
        self.propagate();
        call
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
            Ok(name) => self.routes.use_topic(&self.cx, &name),
            Err(error) => return self.calls.finished(&mut self.cx, Err(error)),
        };
        let call = self.calls.begin(&mut self.cx, Want::End, Some(deadline));
        if self.use_route(call, topic, &purpose).is_err() {
            self.calls.set(call, Want::Route(topic, purpose));
            self.routes.want(&mut self.cx, topic);
        }
        self.propagate();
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
            ForRoute::Queues => {
                let queues = topic.queues().ok_or_else(refusal)?;
                self.calls.answer(&mut self.cx, call, Ok(Answer::Queues(queues)));
            }
            ForRoute::Readiness => {
                let route =
                    topic.route().filter(|it| !it.writable.is_empty()).ok_or_else(refusal)?.clone();
                let away = route.hosts.iter().position(Option::is_none);
                let failure = away.map(|at| Error::UnknownQueue(route.queues[at].clone()));
                self.calls
                    .set(call, Want::Heartbeats { topic: id, open: route.writable.len(), failure });
                self.cx.timers.stop(Timer::Call(call));
                for broker in &route.writable {
                    let connection = self.connection_to(*broker);
                    self.heartbeat(*broker, connection, Some(call));
                }
            }
            ForRoute::Recall(handle) => {
                let unknown = || Error::UnknownBroker { broker: handle.broker().to_owned() };
                let connection =
                    self.connection_to(self.brokers.id(handle.broker()).ok_or_else(unknown)?);
                let recall = Recall { group: &self.cx.settings.wire_group.clone(), handle };
                self.transport.request(
                    &mut self.cx,
                    connection,
                    (RequestCode::RECALL, ""),
                    &recall,
                    Purpose::Recall(call),
                );
            }
        }
        Ok(())
    }

    fn connection_to(&mut self, broker: BrokerId) -> ConnectionId {
        self.brokers[broker].connection().unwrap_or_else(|| self.dial(broker))
    }

    fn dial(&mut self, id: BrokerId) -> ConnectionId {
        let (address, name) = (self.brokers[id].address().clone(), self.brokers[id].name().clone());
        let connection = self.transport.connect(&mut self.cx, address, Some((id, name)));
        self.brokers.dialled(&mut self.cx, id, connection);
        // Registration belongs to the connection, and the response tells the broker's version.
        self.heartbeat(id, connection, None);
        connection
    }

    fn heartbeat(&mut self, broker: BrokerId, connection: ConnectionId, call: Option<Call>) {
        let (settings, group) =
            (self.cx.settings.clone(), self.transactions.registered_group(&self.cx));
        let heartbeat = Heartbeat { client_id: &settings.client_id, group: &group };
        let purpose = Purpose::Heartbeat { broker, mark: self.brokers.mark(broker), call };
        self.transport.request(
            &mut self.cx,
            connection,
            (RequestCode::HEARTBEAT, ""),
            &heartbeat,
            purpose,
        );
    }

    fn open(&mut self, broker: BrokerId) {
        if self.outbox.parked_count(broker) > 0 && !self.opened.contains(&broker) {
            self.opened.push(broker);
        }
    }

    fn retire(&mut self, connection: ConnectionId, attempt: &Attempt) {
        self.transport.retire(&mut self.cx, connection);
        if let Some(broker) = self.transport.broker_of(connection) {
            self.brokers.abandon(&mut self.cx, (broker, connection), attempt);
        }
    }

    fn disconnect(&mut self, id: ConnectionId, failure: Failure) {
        let ended = self.transport.disconnect(&mut self.cx, id, failure);
        self.connection_ended(id, ended);
    }

    fn connection_ended(&mut self, id: ConnectionId, ended: Option<Ended<Purpose>>) {
        let Some(Ended { broker, attempt, requests }) = ended else { return };
        if let Some(broker) = broker.filter(|_| self.shutdown.wants_connections()) {
            self.brokers.abandon(&mut self.cx, (broker, id), &attempt);
        }
        for request in requests {
            self.request_ended(id, request, Err((attempt.clone(), None)));
        }
        self.transactions.unsubscribe(id, None);
        broker.inspect(|broker| self.brokers.disconnected(*broker, id));
    }

    fn is_drained(&self) -> bool {
        self.shutdown.phase() == Phase::Draining
            && self.outbox.is_empty()
            && !self.transactions.has_ends_in_flight()
    }

    fn advance_shutdown(&mut self) {
        if self.is_drained() && !self.shutdown.is_over(self.cx.now) {
            self.tracer.flush(&self.cx);
            self.propagate();
            self.is_drained().then(|| self.leave());
        }
        if !self.shutdown.is_over(self.cx.now) {
            return;
        }
        // From here on nothing connects, looks up or traces.
        let now = self.cx.now;
        self.shutdown.leave(&mut self.cx, 0, now);
        for key in self.outbox.keys() {
            lend!(self, Attempts).interrupt(key, Some(Error::Closed));
        }
        self.propagate();
        self.calls.close(&mut self.cx);
        for id in self.transport.ids() {
            self.disconnect(id, lost(io::ErrorKind::ConnectionAborted, "the producer is closed"));
        }
        self.propagate();
        self.tracer.abandon(&self.cx);
        self.shutdown.finish(&mut self.cx);
    }

    fn leave(&mut self) {
        let (cx, mut goodbyes) = (&mut self.cx, 0);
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

    fn queue_of(&self, sending: &Sending) -> Queue {
        Queue {
            broker: self.brokers[sending.target.broker].name().clone(),
            id: sending.target.queue_id,
        }
    }

    fn counters(&self) -> Stats {
        Stats {
            bytes_sent: self.transport.bytes_sent(),
            traces_lost: self.tracer.lost(),
            requests_in_flight: self.transport.in_flight(),
            replies_awaited: self.calls.replies_awaited(),
            ..self.stats.clone()
        }
    }
}

#[inline]
fn note_half<T>(
    transactions: &mut Transactions,
    cx: &Context,
    connection: ConnectionId,
    pending: &Pending<T>,
    receipts: &Receipts,
) {
    if pending.prepared.style == SendStyle::Transaction
        && let Some(half) =
            receipts.first().and_then(|it| Half::stored(cx, connection, &pending.prepared, it))
    {
        transactions.half_stored(&pending.ids[0], half);
    }
}
