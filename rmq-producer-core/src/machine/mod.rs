//! The state machine.
//!
//! [`Core`] owns all state, and each module here adds one concern to it. A message passes through
//! them in this order: [`intake`] and [`admission`] accept it, it waits in a [`lane`], [`dispatch`]
//! chooses its queue, [`send`] writes it to a [`connection`], [`policy`] reads the response, and
//! [`outcome`] retries it or has [`settle`] end it.

mod admission;
mod broker;
mod calls;
mod check;
mod clock;
mod close;
mod connection;
mod deadlines;
mod dispatch;
mod event;
mod ids;
mod intake;
mod lane;
mod lookup;
mod name_servers;
mod ordering;
mod outcome;
mod policy;
mod reply;
mod requests;
mod send;
mod settle;
mod topic;
mod trace;
mod transaction;
mod window;

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

pub use event::{Answer, Call, ConnectionId, Event, Outcome, Refusal, Ticket};
use rmq_proto::frame::Encoder;
use rmq_proto::{Credentials, Version};
use rustc_hash::FxHashMap;
use slotmap::SlotMap;
use smol_str::SmolStr;

use crate::config::Settings;
use crate::{Compressor, Config, ConfigError, Preparer, Stats};

slotmap::new_key_type! {
    struct MessageKey;
    struct LaneId;
    struct TopicId;
    struct BrokerId;
}

/// A RocketMQ producer with no I/O, clock, thread or entropy of its own.
///
/// Methods named `handle_*` take input from the network, [`submit`](Self::submit) and the other
/// calls take it from the user, and [`poll`](Self::poll) gives back what to do. They may be called
/// in any order, and the same inputs always give the same events. Work is put off until `poll`, so
/// all that was submitted since the last one shares a write. See the [crate docs](crate) for a
/// whole loop.
///
/// `T` is the driver's token for a message, handed back with its outcome.
pub struct Core<T> {
    settings: Arc<Settings>,
    clock: clock::Clock,
    ids: ids::IdSource,
    /// Spreads load between producers. Not secret.
    shuffle: u64,
    phase: close::Phase,
    events: VecDeque<Event<T>>,
    stats: Stats,

    messages: SlotMap<MessageKey, intake::Pending<T>>,
    /// How many submissions have been accepted; each one's number is its sequence.
    accepted: u64,
    deadlines: deadlines::Deadlines,
    admission: admission::Admission,
    lanes: SlotMap<LaneId, lane::Lane>,
    /// The lanes that have messages waiting, in the order that they are served.
    active_lanes: VecDeque<LaneId>,
    /// Empty between dispatches; kept for its capacity.
    held_lanes: VecDeque<LaneId>,
    /// Whether something has changed that may let a waiting message leave.
    may_dispatch: bool,
    ordering: ordering::Ordering,

    topics: SlotMap<TopicId, topic::Topic>,
    topics_by_name: FxHashMap<SmolStr, TopicId>,
    brokers: SlotMap<BrokerId, broker::Broker>,
    brokers_by_name: FxHashMap<SmolStr, BrokerId>,
    name_servers: name_servers::NameServers,
    next_refresh: Instant,
    next_heartbeat: Instant,

    connections: SlotMap<ConnectionId, connection::Connection>,
    /// Connections that may have output to hand over.
    unflushed: Vec<ConnectionId>,
    encoder: Encoder,
    /// Only for a driver that leaves compression to the core.
    compressor: Option<Compressor>,
    requests: FxHashMap<i32, requests::Request>,
    last_opaque: i32,

    calls: calls::Calls,
    transactions: transaction::Transactions,
    checks: check::Checks,
    tracer: trace::Tracer,
}

impl<T> Core<T> {
    /// A producer that has done nothing yet.
    ///
    /// `seed` must be random: it keeps message and client ids apart from every other producer's.
    /// `wall` is the time of day at `now`.
    pub fn new(
        config: Config,
        seed: u128,
        now: Instant,
        wall: SystemTime,
    ) -> Result<Self, ConfigError> {
        let (high, low) = ((seed >> 64) as u64, seed as u64);
        let shuffle = high.rotate_left(32) ^ low;
        let settings = Arc::new(Settings::new(config, shuffle)?);
        let mut core = Self {
            clock: clock::Clock::new(now, wall),
            ids: ids::IdSource::new(seed),
            shuffle,
            phase: close::Phase::Running,
            events: VecDeque::new(),
            stats: Stats::default(),
            messages: SlotMap::default(),
            accepted: 0,
            deadlines: deadlines::Deadlines::default(),
            admission: admission::Admission::new(&settings),
            lanes: SlotMap::default(),
            active_lanes: VecDeque::new(),
            held_lanes: VecDeque::new(),
            may_dispatch: false,
            ordering: ordering::Ordering::default(),
            topics: SlotMap::default(),
            topics_by_name: FxHashMap::default(),
            brokers: SlotMap::default(),
            brokers_by_name: FxHashMap::default(),
            name_servers: name_servers::NameServers::new(&settings, now),
            next_refresh: now + settings.route_refresh_interval,
            next_heartbeat: now + settings.heartbeat_interval,
            connections: SlotMap::default(),
            unflushed: Vec::new(),
            encoder: encoder(&settings),
            compressor: None,
            requests: FxHashMap::default(),
            last_opaque: 0,
            calls: calls::Calls::default(),
            transactions: transaction::Transactions::default(),
            checks: check::Checks::default(),
            tracer: trace::Tracer::default(),
            settings,
        };
        core.set_name_servers(core.settings.name_server_list.clone());
        core.clock.wake_by(now);
        Ok(core)
    }

    /// What turns messages into submissions for this producer.
    pub fn preparer(&self) -> Preparer {
        Preparer(self.settings.clone())
    }

    /// The next thing to do, or `None` once there is nothing until more input or
    /// [`next_timeout`](Self::next_timeout).
    #[inline]
    pub fn poll(&mut self, now: Instant) -> Option<Event<T>> {
        if self.events.is_empty() {
            self.advance(now);
        }
        self.events.pop_front()
    }

    /// When [`poll`](Self::poll) must next be called, if nothing else happens. `None` once closed.
    pub fn next_timeout(&self) -> Option<Instant> {
        if self.phase.is_closed() {
            return None;
        }
        self.deadlines.next().into_iter().chain(self.clock.alarm()).min()
    }

    /// Whether input since the last [`poll`](Self::poll) has given it something to do, or has
    /// brought the next timeout forward. A driver on another task is worth waking only then.
    #[inline]
    pub fn needs_poll(&self) -> bool {
        self.may_dispatch
            || self.clock.alarm_moved()
            || !self.events.is_empty()
            || !self.unflushed.is_empty()
            || self.admission.has_news()
    }

    /// Whether nothing is under way, so that only a timeout or a server's request can make work.
    pub fn is_idle(&self) -> bool {
        self.messages.is_empty()
            && self.requests.is_empty()
            && self.calls.is_empty()
            && self.admission.is_empty()
            && !self.checks.is_running()
            && !self.name_servers.is_discovering()
            && self.connections.values().all(connection::Connection::is_quiet)
    }

    /// Tells the time of day at `now`, for timestamps and ids. Deadlines never depend on it.
    pub fn set_wall_clock(&mut self, now: Instant, wall: SystemTime) {
        self.clock.set_wall(now, wall);
    }

    /// Signs every request from now on with `credentials`, retries included.
    pub fn set_credentials(&mut self, credentials: Credentials) {
        self.encoder.set_credentials(Some(credentials));
    }

    /// A snapshot of the counters and of each broker's health.
    pub fn stats(&self) -> Stats {
        let mut brokers: Vec<_> =
            self.brokers.keys().map(|broker| self.broker_stats(broker)).collect();
        brokers.sort_by(|a, b| a.name.cmp(&b.name));
        let (held_messages, held_bytes) = self.admission.held();
        Stats {
            held_messages,
            held_bytes,
            requests_in_flight: self.requests.len(),
            replies_awaited: self.calls.replies_awaited(),
            paused_keys: self.ordering.paused_count(),
            brokers,
            ..self.stats.clone()
        }
    }

    /// Does all that is due. Expiry comes first, so that nothing is written with no time left.
    fn advance(&mut self, now: Instant) {
        self.clock.advance(now);
        if !self.phase.is_closed() {
            self.expire_messages();
            if self.clock.take_due_alarm() {
                self.run_timers();
            }
            // Each can make work for the other: the last outcome flushes the trace records.
            self.advance_close();
            self.dispatch();
            self.advance_close();
            self.dispatch();
        }
        self.admission.grant(|ticket| self.events.push_back(Event::Room(ticket)));
        self.transmit();
        self.may_dispatch = false;
        self.clock.mark_alarm_seen();
    }

    /// There is one alarm for everything but messages. When it rings, each part acts on what is
    /// due and sets the alarm again for what is not.
    fn run_timers(&mut self) {
        self.may_dispatch = true;
        self.check_connections();
        self.check_requests();
        self.check_discovery();
        self.check_topics();
        self.check_brokers();
        self.check_calls();
        self.check_traces();
        self.admission.expire(&mut self.clock, |ticket| self.events.push_back(Event::Room(ticket)));
    }
}

impl<T> fmt::Debug for Core<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Core")
            .field("group", &self.settings.group)
            .field("messages", &self.messages.len())
            .field("connections", &self.connections.len())
            .finish_non_exhaustive()
    }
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
