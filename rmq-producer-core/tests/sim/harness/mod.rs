//! A driver for the core that runs on virtual time and checks all that it sees.

mod agenda;
mod cluster;
mod ledger;
mod probes;
mod server;
mod user;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant, UNIX_EPOCH};

pub(crate) use cluster::{Cluster, Host, Log};
use cluster::{Fact, Input, Shelf};
pub(crate) use ledger::{Ledger, Sent};
use rmq_producer_core::{Config, Core, Error, Event, Message};
use rmq_proto::RequestCode;
pub(crate) use server::{BUSY, Reach, Reaction, Stuck};
pub(crate) use user::{Delay, Draft, LocalStep, User};

pub(crate) const TOPIC: &str = "orders";
pub(crate) const A: Host = Host::Broker(0);
pub(crate) const B: Host = Host::Broker(1);
pub(crate) const NS: Host = Host::NameServer(0);
/// The time of day at which every simulation begins.
pub(crate) const EPOCH: Duration = Duration::from_secs(1_750_000_000);

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// A small message. Its key lets it merge from the start.
pub(crate) fn message() -> Message {
    Message::new(TOPIC, "hello").key("k")
}

/// The settings that the checks need to know.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) timeout: Duration,
    pub(crate) max_attempts: u8,
    pub(crate) merge: bool,
    pub(crate) max_merge_bytes: usize,
    pub(crate) max_held_messages: usize,
    pub(crate) max_held_bytes: usize,
    pub(crate) max_concurrent_checks: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            timeout: secs(3),
            max_attempts: 3,
            merge: true,
            max_merge_bytes: 128 << 10,
            max_held_messages: 1 << 16,
            max_held_bytes: 64 << 20,
            max_concurrent_checks: 8,
        }
    }
}

pub(crate) struct Sim {
    pub(crate) core: Core<Sent>,
    pub(crate) cluster: Cluster,
    pub(crate) ledger: Ledger,
    pub(crate) user: User,
    /// How and when the producer closed.
    pub(crate) closed: Option<(Duration, Result<(), Error>)>,
    /// Whether all input of one instant is handed over before the next poll.
    pub(crate) gathers_input: bool,
    limits: Limits,
    origin: Instant,
    /// The timeout that the last poll asked for.
    timer: Option<Duration>,
    polls: usize,
    /// The time and the number of frames at the last [`mark`](Self::mark).
    mark: (Duration, usize),
    digest: DefaultHasher,
}

impl Sim {
    /// A producer with default settings, one name server and this many brokers.
    pub(crate) fn new(brokers: usize) -> Self {
        Self::configured(brokers, Limits::default(), |config| config)
    }

    pub(crate) fn configured(
        brokers: usize,
        limits: Limits,
        set: impl Fn(Config) -> Config,
    ) -> Self {
        Self::seeded(0, Cluster::new(1, brokers), limits, set)
    }

    pub(crate) fn seeded(
        seed: u128,
        cluster: Cluster,
        limits: Limits,
        set: impl Fn(Config) -> Config,
    ) -> Self {
        let config = Config::new("group", cluster.name_server_list())
            .timeout(limits.timeout)
            .max_attempts(limits.max_attempts)
            .merge(limits.merge)
            .max_merge_bytes(limits.max_merge_bytes)
            .max_held_messages(limits.max_held_messages)
            .max_held_bytes(limits.max_held_bytes)
            .max_concurrent_checks(limits.max_concurrent_checks);
        let origin = Instant::now();
        let core = Core::new(set(config), seed, origin, UNIX_EPOCH + EPOCH).unwrap();
        Self {
            user: User::new(core.preparer()),
            core,
            cluster,
            ledger: Ledger::new(limits),
            closed: None,
            gathers_input: false,
            limits,
            origin,
            timer: None,
            polls: 0,
            mark: (Duration::ZERO, 0),
            digest: DefaultHasher::new(),
        }
    }

    /// The time since the start.
    pub(crate) fn now(&self) -> Duration {
        self.cluster.now
    }

    pub(crate) fn instant(&self) -> Instant {
        self.origin + self.now()
    }

    /// A hash of every event so far, and its time.
    pub(crate) fn digest(&self) -> u64 {
        self.digest.finish()
    }

    pub(crate) fn run_for(&mut self, span: Duration) {
        self.run_until(span, |_| false);
    }

    /// Runs until `is_done`, for at most `span`. Returns whether it came to that.
    pub(crate) fn run_until(&mut self, span: Duration, is_done: impl Fn(&Self) -> bool) -> bool {
        let end = self.now() + span;
        self.poll();
        while !is_done(self) {
            let times = [self.timer, self.cluster.next_time(), self.user.next_time()];
            let Some(next) = times.into_iter().flatten().min().filter(|next| *next <= end) else {
                self.cluster.now = end;
                return false;
            };
            self.cluster.now = next.max(self.now());
            let has_input = self.hand_over_input() | self.act();
            if has_input || self.timer.is_some_and(|timer| timer <= self.now()) {
                self.poll();
            }
        }
        true
    }

    /// Lets time pass with no poll, as when the driver's thread is not scheduled.
    pub(crate) fn doze(&mut self, span: Duration) {
        self.cluster.now += span;
        if self.gathers_input {
            self.hand_over_input();
        }
    }

    /// Closes the producer, with this long to drain, and waits for the end.
    pub(crate) fn close(&mut self, grace: Option<Duration>) -> Result<(), Error> {
        self.core.close(self.instant(), grace.map(|grace| self.instant() + grace));
        assert!(self.run_until(grace.unwrap_or(secs(60)), |sim| sim.closed.is_some()), "no end");
        self.closed.clone().unwrap().1
    }

    /// Closes the producer, and starts another of its group with default settings.
    pub(crate) fn replace_producer(&mut self) {
        self.close(None).unwrap();
        // The new one names its connections as the old one did, so their input must be over.
        self.run_for(secs(1));
        let config = Config::new("group", self.cluster.name_server_list());
        let wall = UNIX_EPOCH + EPOCH + self.now();
        self.core = Core::new(config, u128::MAX, self.instant(), wall).unwrap();
        (self.user.preparer, self.closed) = (self.core.preparer(), None);
    }

    /// Takes every event that the core has.
    pub(crate) fn poll(&mut self) {
        let (now, old_timer) = (self.now(), self.timer);
        let is_announced = self.core.needs_poll() || old_timer.is_some_and(|timer| timer <= now);
        let mut events = 0;
        while let Some(event) = self.core.poll(self.instant()) {
            assert!(is_announced, "`needs_poll` is false, but there is {event:?}");
            events += 1;
            assert!(events < 1000 + 10 * self.ledger.submissions.len(), "events do not end");
            self.handle(event);
        }
        self.timer = self.core.next_timeout().map(|timeout| timeout - self.origin);
        let never = Duration::MAX;
        let timer = self.timer.unwrap_or(never);
        assert!(is_announced || timer >= old_timer.unwrap_or(never), "`needs_poll` hides a timer");
        assert!(!self.core.needs_poll() && timer > now, "the core spins at {now:?}");
        assert!(timer <= self.ledger.first_deadline().unwrap_or(never), "a deadline is missed");
        assert_eq!(self.timer.is_none(), self.closed.is_some());

        self.polls += 1;
        let budget = 1000 + 100 * self.ledger.submissions.len() + now.as_millis() as usize / 2;
        assert!(self.polls < budget, "the core is busy with nothing");
        self.ledger.check_memory(&self.core.stats(), self.user.holds_room());
        self.check_calls();
    }

    fn hand_over_input(&mut self) -> bool {
        let (now, mut has_input) = (self.instant(), false);
        while let Some((id, input)) = self.cluster.next_input() {
            has_input = true;
            match input {
                Input::Connected => self.core.handle_connected(now, id),
                Input::Written(output) => self.core.handle_written(now, id, output),
                Input::Received(bytes) => self.core.handle_received(now, id, &bytes),
                Input::Closed(kind) => self.core.handle_closed(now, id, kind.into()),
            }
            if !self.gathers_input {
                break;
            }
        }
        for fact in self.cluster.facts.drain(..) {
            if let Fact::Stored(Shelf::Committed, copy) = &fact {
                self.user.check_delivery(copy.id());
            }
            self.ledger.record(fact);
        }
        has_input
    }

    fn handle(&mut self, event: Event<Sent>) {
        let now = self.now();
        (now, std::mem::discriminant(&event)).hash(&mut self.digest);
        let is_refusal = matches!(event, Event::Room(_) | Event::Answer { .. });
        assert!(self.closed.is_none() || is_refusal, "{event:?} after the end");
        match event {
            Event::Connect { connection, address, .. } => {
                (connection, address.port()).hash(&mut self.digest);
                self.cluster.connect(connection, &address);
            }
            Event::Transmit { connection, output } => {
                let start = bytes::Buf::chunk(&output);
                (connection, output.len(), &start[..start.len().min(1024)]).hash(&mut self.digest);
                for request in self.cluster.transmit(connection, output) {
                    self.ledger.transmitted(request);
                    if request.is(RequestCode::END_TRANSACTION) {
                        self.user.end_transmitted(request);
                    }
                }
            }
            Event::Disconnect(connection) => {
                connection.hash(&mut self.digest);
                self.cluster.disconnect(connection);
            }
            Event::Settled { token, outcome } => {
                (token, outcome.as_ref().err().map(|it| it.stored() as u8)).hash(&mut self.digest);
                self.ledger.settled(token, outcome, now);
                self.on_settled(token);
            }
            Event::Room(ticket) => self.on_room(ticket),
            Event::Answer { call, result } => self.on_answer(call, result),
            Event::Check(check) => self.on_check(*check),
            Event::Closed(result) => {
                assert_eq!(self.ledger.first_deadline(), None, "a message outlives the producer");
                assert_eq!(self.cluster.peers(), [], "a connection outlives the producer");
                let stats = self.core.stats();
                assert_eq!((stats.requests_in_flight, stats.replies_awaited), (0, 0));
                self.closed = Some((now, result));
            }
            Event::Observe(observation) => observation.deliver(),
            event => panic!("nothing asked for {event:?}"),
        }
    }
}
