//! The one place where components meet: it passes what each gives back to the next.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use rmq_proto::frame::{Frame, Kind, Output};
use rmq_proto::request::GetRoute;
use rmq_proto::{Address, Credentials, MessageId, RequestCode, ResponseCode};
use smol_str::SmolStr;

use super::admission::Admission;
use super::brokers::{BrokerEvent, Brokers};
use super::calls::Calls;
use super::common::{
    BrokerId, Call, ConnectionId, Context, MessageKey, Notice, Pending, RequestId, Sender, Spare,
    Timer, TopicId, WallClock, earlier,
};
use super::event::{Answer, Event};
use super::outbox::Outbox;
use super::reporter::{Reporter, Settled};
use super::routes::{RouteEvent, Routes};
use super::shutdown::{Phase, Shutdown};
use super::steps::{
    Attempts, CallKind, Control, Dispatch, Ending, Purpose, Routing, SendRequest, Settlement,
    can_take,
};
use super::trace::Tracer;
use super::transactions::Transactions;
use super::transport::{Ended, Io, Request, Transport, lost};
use crate::config::{Config, Settings};
use crate::error::{Attempt, ConfigError, Error, Failure, Waiting};
use crate::log::{Log, log};
use crate::prepare::{Compressed, Spent};
use crate::stats::{Health, Stats};
use crate::style::SendStyle;

/// One turn ends this many messages and timers at most.
const MAX_DUE: usize = 4096;
/// How many of the topics that wait for a lost broker are looked up. Any one would show its new
/// master, and if one shows that it is gone, all are looked up.
const SAMPLED_TOPICS: usize = 8;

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
    #[inline(always)]
    pub(crate) fn expire(&mut self) {
        for _ in 0..MAX_DUE {
            if let Some(key) = self.outbox.pop_expired(self.cx.now) {
                self.attempts().interrupt(key, None);
            } else if let Some(timer) = self.cx.timers.pop_due(self.cx.now) {
                self.propagate();
                self.handle_timer(timer);
            } else {
                break;
            }
        }
    }

    /// Sends what can be sent.
    #[inline(always)]
    pub(crate) fn advance(&mut self) {
        self.propagate();
        self.advance_shutdown();
        if self.may_send() {
            let Self { cx, outbox, routes, brokers, transport, stats, opened, .. } = self;
            Dispatch { cx, outbox, routes, brokers, transport, stats }.run(opened);
            self.propagate();
            self.advance_shutdown();
        }
        self.outbox.forget_settled();
        self.transport.flush(&self.cx);
    }

    /// Tells admission what has become of its messages, and hears of new topics from it.
    pub(crate) fn update_admission(&mut self, admission: &mut Admission) {
        let is_undecided = self.may_send();
        let is_full = |id| self.brokers.get(id).is_some_and(|it| !can_take(it, &self.transport));
        let is_awaited = |id| self.outbox.topics_waiting_for(id).next().is_some();
        let is_behind = |id| is_undecided || (is_full(id) && is_awaited(id));
        admission.update(self.cx.now, self.cx.wall, &mut self.cx.feedback, is_behind);
    }

    /// A caller may be waiting to hear which brokers `topic` is on.
    #[cold]
    pub(crate) fn announce_topic(&mut self, topic: &SmolStr) {
        self.routing().announce(topic);
        self.propagate();
    }

    /// What the driver must do with its sockets. Take these first, so that brokers work while
    /// callers are being told.
    pub(crate) fn poll_io(&mut self) -> Option<Io> {
        self.transport.poll_io()
    }

    /// Moves the outcomes into `taken`, which must be empty.
    #[inline]
    pub(crate) fn take_settled(&mut self, taken: &mut VecDeque<Settled<T>>) {
        self.reporter.take(taken);
    }

    /// Take these after the outcomes, since a flush speaks for them.
    #[inline]
    pub(crate) fn poll_answer(&mut self) -> Option<(Call, Result<Answer, Error>)> {
        self.calls.poll()
    }

    /// All other events. Take these last, since a close speaks for everything.
    pub(crate) fn poll_event(&mut self) -> Option<Event<T>> {
        self.events.pop_front().or_else(|| self.shutdown.take_result().map(Event::Closed))
    }

    /// Log events and the remains of settled messages, both of which may run user code.
    pub(crate) fn leftovers(&mut self) -> (&mut Vec<Log>, &mut Spent) {
        (&mut self.cx.logs, self.reporter.spent())
    }

    pub(crate) fn spares(&mut self) -> &mut Vec<Spare<T>> {
        self.reporter.spares()
    }

    /// The next body to compress, if a message was accepted without that.
    pub(crate) fn poll_compression(&mut self) -> Option<(MessageKey, Bytes)> {
        self.outbox.pop_uncompressed(&mut self.cx)
    }

    pub(crate) fn handle_compressed(&mut self, key: MessageKey, body: Option<Compressed>) {
        self.outbox.set_compressed(&mut self.cx, key, body);
    }

    #[inline]
    pub(crate) fn next_timeout(&self) -> Option<Instant> {
        earlier(self.outbox.next_deadline(), self.cx.timers.next()).filter(|_| !self.is_closed())
    }

    /// Whether [`advance`](Self::advance) or a `poll_` method has something to do.
    #[inline]
    pub(crate) fn has_work(&self) -> bool {
        self.may_send()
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

    pub(crate) fn has_outcomes(&self) -> bool {
        self.reporter.has_settled()
    }

    /// Whether messages may be ready to leave. Only dispatch finds out.
    #[inline]
    pub(crate) fn may_send(&self) -> bool {
        self.outbox.has_ready_lane() || !self.opened.is_empty()
    }

    /// How many requests queue at the broker that has just stored one.
    #[inline]
    pub(crate) fn queue_at_broker(&self) -> usize {
        self.brokers.latest().map_or(0, |broker| broker.window().queue(self.cx.now))
    }

    /// That broker's round trip when nothing queues.
    #[inline]
    pub(crate) fn round_trip(&self) -> Duration {
        self.brokers.latest().map_or(Duration::ZERO, |broker| broker.window().base())
    }

    /// How many requests queue at the broker at the other end of `connection`.
    pub(crate) fn queue_on(&self, connection: ConnectionId) -> usize {
        let broker = self.transport.broker_of(connection).and_then(|id| self.brokers.get(id));
        broker.map_or(0, |broker| broker.window().queue(self.cx.now))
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
    #[inline(always)]
    pub(crate) fn update_stats(&mut self, stats: &mut Stats) {
        self.brokers.update_stats(&mut stats.brokers);
        self.count(stats);
    }

    pub(crate) fn stats(&self) -> Stats {
        let mut stats = Stats { brokers: self.brokers.stats(), ..Stats::default() };
        self.count(&mut stats);
        stats
    }

    // What the user asks.

    /// Takes a message that admission has accepted.
    #[inline(always)]
    pub(crate) fn accept(&mut self, pending: Box<Pending<T>>) -> MessageKey {
        let name = &pending.prepared.topic;
        let topic = match &pending.sender {
            Sender::User { load, .. } => self.routes.use_topic_of(&self.cx, load.account, name),
            _ => self.routes.use_topic(&self.cx, name),
        };
        let (style, parts) = (pending.prepared.style, &pending.prepared.parts);
        let mut refusal = None;
        if matches!(style, SendStyle::Request | SendStyle::Transaction)
            || parts.iter().any(|part| part.message.get_id().is_some())
        {
            refusal = self.control().claim_ids(&pending).err();
        }
        if refusal.is_none() && style == SendStyle::Transaction {
            self.watch(topic);
        }
        let key = self.outbox.accept(&mut self.cx, topic, pending);
        if let Some(refusal) = refusal {
            self.outbox.fail(&mut self.cx, key, refusal);
        }
        key
    }

    pub(crate) fn call(&mut self, kind: CallKind) -> Call {
        let is_flush = matches!(kind, CallKind::Flush);
        let call = self.control().begin(kind);
        if is_flush {
            self.outbox.flush(call);
        }
        self.propagate();
        call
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

    pub(crate) fn resume(&mut self, key: &str) {
        self.propagate();
        self.outbox.resume(key);
    }

    pub(crate) fn set_credentials(&mut self, credentials: Credentials) {
        self.transport.set_credentials(credentials);
        self.brokers.heartbeat_refused();
        self.routes.release(&mut self.cx);
        self.propagate();
    }

    /// Writes nothing until there are credentials. Every other request follows from a lookup.
    pub(crate) fn await_credentials(&mut self) {
        self.routes.hold(Error::TimedOut(Waiting::Credentials));
    }

    pub(crate) fn credentials_failed(&mut self, error: Error) {
        log!(self.cx.logs, WARN, "credentials provider failed", error = error);
        if self.routes.held_by().is_some() {
            self.routes.hold(error);
        }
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

    #[cold]
    pub(crate) fn handle_connected(&mut self, id: ConnectionId) {
        if self.transport.handle_connected(&mut self.cx, id)
            && let Some(broker) = self.transport.broker_of(id)
        {
            self.brokers.connected(&mut self.cx, broker, id);
            self.propagate();
        }
    }

    #[inline(always)]
    pub(crate) fn handle_written(&mut self, id: ConnectionId, output: Output) {
        for request in self.transport.handle_written(&mut self.cx, id, output) {
            if let Purpose::Send(SendRequest { sending, .. }) = &request.purpose {
                self.outbox.request_ended(sending);
                self.settlement().succeed(sending, None);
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

    #[cold]
    pub(crate) fn handle_closed(&mut self, id: ConnectionId, error: io::Error) {
        let ended = self.transport.handle_closed(&mut self.cx, id, error);
        self.connection_ended(id, ended);
        self.propagate();
    }

    #[cold]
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

    #[cold]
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
                self.attempts().late(id);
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
            Timer::Refresh => {
                let awaited = self.calls.topics().collect();
                self.routing().refresh(awaited);
            }
            Timer::Retry(id) => {
                if let Some(topic) = self.outbox.handle_retry_timer(cx, id) {
                    self.routes.doubt(cx, topic);
                }
            }
            Timer::Lane(id) => self.outbox.wake(id),
            Timer::Call(call) => self.control().time_out(call),
            Timer::Traces => self.tracer.flush(cx),
            Timer::Close => {}
        }
    }

    #[cold]
    fn handle_broker_event(&mut self, event: BrokerEvent) {
        match event {
            BrokerEvent::Dial(_) | BrokerEvent::Heartbeat(..)
                if !self.shutdown.wants_connections() => {}
            BrokerEvent::Dial(id) if self.brokers.wants_dial(id) => drop(self.control().dial(id)),
            BrokerEvent::Heartbeat(id, connection) if self.transport.contains(connection) => {
                self.control().heartbeat(id, connection, None);
            }
            BrokerEvent::Dial(_) | BrokerEvent::Heartbeat(..) => {}
            BrokerEvent::Retire(connection) => self.transport.retire(&mut self.cx, connection),
            BrokerEvent::Changed(broker) => {
                let is_away =
                    self.brokers.get(broker).is_some_and(|it| it.health() >= Health::Unresponsive);
                self.cx.feedback.notices.push(Notice::Broker { broker, is_away });
                self.outbox.wake_parked(broker);
            }
            BrokerEvent::Lost(id) => self.routing().doubt_routes_to(id, SAMPLED_TOPICS),
            BrokerEvent::Recovered(id) => self.outbox.broker_recovered(&mut self.cx, id),
            BrokerEvent::Moved(id) => self.outbox.broker_moved(&mut self.cx, id),
        }
    }

    #[cold]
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
            RouteEvent::Listed(topic) => self.routing().install(topic),
            RouteEvent::Ended { topic, is_answered } => {
                self.routing().lookup_ended(topic, is_answered);
                self.control().lookup_ended(topic, is_answered);
            }
        }
    }

    fn handle_frame(&mut self, connection: ConnectionId, frame: &Frame<'_>) {
        let id = RequestId { connection, opaque: frame.head.opaque };
        let Kind::Response(code) = frame.head.kind else {
            return self.control().handle_request(id, frame);
        };
        let cx = &mut self.cx;
        let request = self.transport.handle_response(cx, id);
        if let Some(broker) = self.transport.broker_of(connection) {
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

    #[inline(always)]
    fn request_ended(
        &mut self,
        connection: ConnectionId,
        request: Request<Purpose>,
        ending: Ending<'_>,
    ) {
        request.purpose.broker().inspect(|it| self.open(*it));
        let Purpose::Send(send) = &request.purpose else {
            return self.control().request_ended(connection, request, ending);
        };
        if let Some(attempt) = self.settlement().send_ended(send, request.sent_at, ending) {
            self.attempts().failed(&send.sending, attempt);
        }
    }

    #[cold]
    fn fail(&mut self, pending: Box<Pending<T>>, cause: Error) {
        if let Sender::Tracer { records } = pending.sender {
            return self.tracer.settled(&pending.prepared, records);
        }
        self.shutdown.message_failed(pending.ids.len());
        let is_half = pending.prepared.style == SendStyle::Transaction
            && !matches!(cause, Error::TransactionOpen { .. });
        let is_stored = pending.history.as_ref().is_some_and(|it| !it.receipts.is_empty());
        let id = pending.ids[0];
        self.settlement().fail(pending, cause);
        if is_half {
            self.control().abandon_half(&id, is_stored);
        }
    }

    fn watch(&mut self, topic: TopicId) {
        let is_new_to_group = self.transactions.join_group();
        if self.routing().watch(topic, is_new_to_group) {
            self.propagate();
        }
    }

    fn open(&mut self, broker: BrokerId) {
        if self.outbox.parked_count(broker) > 0 && !self.opened.contains(&broker) {
            self.opened.push(broker);
        }
    }

    #[cold]
    fn retire(&mut self, connection: ConnectionId, attempt: &Attempt) {
        self.transport.retire(&mut self.cx, connection);
        if let Some(broker) = self.transport.broker_of(connection) {
            self.brokers.abandon(&mut self.cx, (broker, connection), attempt);
        }
    }

    #[cold]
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

    #[inline]
    fn advance_shutdown(&mut self) {
        if self.shutdown.phase() != Phase::Running {
            self.wind_down();
        }
    }

    #[cold]
    fn wind_down(&mut self) {
        if self.is_drained() && !self.shutdown.is_over(self.cx.now) {
            self.tracer.flush(&self.cx);
            self.propagate();
            self.is_drained().then(|| self.control().leave());
        }
        if !self.shutdown.is_over(self.cx.now) {
            return;
        }
        // From here on nothing connects, looks up or traces.
        let now = self.cx.now;
        self.shutdown.leave(&mut self.cx, 0, now);
        for key in self.outbox.keys() {
            self.attempts().interrupt(key, Some(Error::Closed));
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

    fn routing(&mut self) -> Routing<'_, T> {
        let Self { cx, outbox, routes, brokers, .. } = self;
        Routing { cx, outbox, routes, brokers }
    }

    fn attempts(&mut self) -> Attempts<'_, T> {
        let Self { cx, outbox, routes, brokers, transport, stats, .. } = self;
        Attempts { cx, outbox, routes, brokers, transport, stats }
    }

    #[inline]
    fn settlement(&mut self) -> Settlement<'_, T> {
        let Self {
            cx,
            outbox,
            routes,
            brokers,
            transport,
            transactions,
            tracer,
            reporter,
            stats,
            ..
        } = self;
        Settlement { cx, outbox, routes, brokers, transport, transactions, tracer, reporter, stats }
    }

    fn control(&mut self) -> Control<'_, T> {
        let Self {
            cx,
            routes,
            brokers,
            transport,
            transactions,
            calls,
            tracer,
            shutdown,
            events,
            ..
        } = self;
        Control { cx, routes, brokers, transport, transactions, calls, tracer, shutdown, events }
    }

    fn count(&self, stats: &mut Stats) {
        stats.copy_counters(&self.stats);
        (stats.bytes_sent, stats.traces_lost) = (self.transport.bytes_sent(), self.tracer.lost());
        stats.requests_in_flight = self.transport.in_flight();
        stats.replies_awaited = self.calls.replies_awaited();
    }
}
