//! The state machine as a driver on one thread uses it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Instant, SystemTime};
use std::{fmt, io};

use rmq_proto::compress::Compressor;
use rmq_proto::frame::Output;
use rmq_proto::{Address, Credentials, MessageId, RecallHandle, TransactionState};

use crate::config::Config;
use crate::error::{ConfigError, Error};
use crate::log::Log;
use crate::machine::{
    Admission, Call, CallKind, ConnectionId, Event, ForTopic, Io, Machine, Pending, Refusal,
    Sender, Settled, Terms, Ticket, TransactionId,
};
use crate::message::MessageType;
use crate::prepare::{Prepared, Preparer, wire_topic};
use crate::receipt::Queue;
use crate::stats::Stats;
use crate::style::SendStyle;

/// A RocketMQ producer with no I/O, clock, thread or entropy of its own.
///
/// Methods named `handle_*` take input from the network, [`submit`](Self::submit) and the other
/// calls take it from the user, and [`poll`](Self::poll) gives back what to do. They may be called
/// in any order, and the same inputs always give the same events. Work is put off until `poll`, so
/// all that was submitted since the last one shares a write. Hand over all that has arrived before
/// you poll, since that is when a response is judged late. See the [crate docs](crate) for a whole
/// loop.
///
/// `T` is the driver's token for a message, handed back with its outcome.
pub struct Core<T> {
    admission: Admission,
    machine: Machine<T>,
    events: VecDeque<Event<T>>,
    /// What [`next_timeout`](Self::next_timeout) was after the last poll.
    timeout: Option<Instant>,
    /// Only for a driver that leaves compression to the core.
    compressor: Option<Compressor>,
    /// Empty between turns; kept for its capacity.
    settled: VecDeque<Settled<T>>,
}

impl<T> Core<T> {
    /// A producer that has done nothing yet.
    ///
    /// `seed` must be random: it keeps message and client ids apart from every other producer's.
    /// `wall` is the time of day at `now`. A setting that only a driver could honour, such as `tls`,
    /// is an error here: open the connections that way yourself.
    pub fn new(
        config: Config,
        seed: u128,
        now: Instant,
        wall: SystemTime,
    ) -> Result<Self, ConfigError> {
        if let Some(setting) = config.driver_setting() {
            return Err(ConfigError::new(
                setting,
                "it needs a driver, so in a bare `Core` it would be ignored",
            ));
        }
        let (machine, admission) = Machine::new(config, seed, now, wall)?;
        let (events, timeout, compressor, settled) = Default::default();
        Ok(Self { admission, machine, events, timeout, compressor, settled })
    }

    /// What turns messages into submissions for this producer.
    pub fn preparer(&self) -> Preparer {
        Preparer(self.machine.settings().clone())
    }

    /// The next thing to do, or `None` once there is nothing until more input or
    /// [`next_timeout`](Self::next_timeout).
    #[inline]
    pub fn poll(&mut self, now: Instant) -> Option<Event<T>> {
        if self.events.is_empty() {
            self.turn(now);
        }
        self.events.pop_front()
    }

    /// When [`poll`](Self::poll) must next be called, if nothing else happens. `None` once closed.
    pub fn next_timeout(&self) -> Option<Instant> {
        let timeout = self.machine.next_timeout()?;
        Some(self.admission.next_timeout().map_or(timeout, |other| other.min(timeout)))
    }

    /// Whether input since the last [`poll`](Self::poll) has given it something to do, or has
    /// brought the next timeout forward. A driver on another task is worth waking only then.
    #[inline]
    pub fn needs_poll(&self) -> bool {
        let is_sooner = |next| self.timeout.is_none_or(|known| next < known);
        !self.events.is_empty() || self.has_work() || self.next_timeout().is_some_and(is_sooner)
    }

    /// Whether nothing is under way, so that only a timeout or a server's request can make work.
    pub fn is_idle(&self) -> bool {
        self.machine.is_idle() && self.admission.is_idle()
    }

    /// Tells the time of day at `now`, for timestamps and ids. Deadlines never depend on it.
    pub fn set_wall_clock(&mut self, now: Instant, wall: SystemTime) {
        self.machine.set_wall_clock(now, wall);
        self.admission.set_wall_clock(now, wall);
    }

    /// Signs every request from now on with `credentials`, retries included.
    pub fn set_credentials(&mut self, credentials: Credentials) {
        self.machine.set_credentials(credentials);
    }

    /// Replaces the name servers, and lets go of those that are no longer listed. An empty list
    /// changes nothing.
    pub fn set_name_servers(&mut self, addresses: Vec<Address>) {
        self.machine.set_name_servers(addresses);
    }

    /// A snapshot of the counters and of each broker's health.
    pub fn stats(&self) -> Stats {
        let mut stats = self.machine.stats();
        self.admission.update_stats(&mut stats);
        stats
    }

    /// An id that no other message has, to store and then [send with](crate::Message::id).
    pub fn new_id(&mut self, now: Instant) -> MessageId {
        self.admission.new_id(now)
    }

    /// Accepts a message or a batch, which then ends in exactly one [`Event::Settled`] with
    /// `token`. Returns its id, or that of a batch's first message.
    ///
    /// This fails with [`Error::Full`] when there is no room, and for [`SendStyle::Enqueue`] also
    /// while the message's destination is behind. To wait, get a `ticket` from
    /// [`wait_for_room`](Self::wait_for_room) and come back with it after [`Event::Room`].
    #[inline(always)]
    pub fn submit(
        &mut self,
        now: Instant,
        prepared: Prepared,
        token: T,
        ticket: Option<Ticket>,
    ) -> Result<MessageId, Box<Refusal<T>>> {
        self.submit_on(waiting_terms(&prepared), now, prepared, token, ticket)
    }

    /// [`submit`](Self::submit) for a caller that cannot wait: only the limits make it
    /// [`Error::Full`], however far behind its destination is.
    pub fn try_submit(
        &mut self,
        now: Instant,
        prepared: Prepared,
        token: T,
    ) -> Result<MessageId, Box<Refusal<T>>> {
        self.submit_on(Terms::default(), now, prepared, token, None)
    }

    /// Joins the line for room. [`Event::Room`] follows when there is some, when the message's
    /// deadline passes, or when the producer closes; [`submit`](Self::submit) then tells which.
    pub fn wait_for_room(&mut self, now: Instant, prepared: &Prepared) -> Ticket {
        self.machine.set_now(now);
        self.admission.wait(self.machine.now(), prepared, waiting_terms(prepared))
    }

    /// Leaves the line for room, or gives back the room that `ticket` was granted.
    pub fn cancel_ticket(&mut self, ticket: Ticket) {
        self.admission.cancel(ticket);
    }

    /// Lets messages with this ordering key be sent again, on every topic. Returns whether it was
    /// paused. Messages that were waiting behind the failed one have failed, and stay so.
    pub fn resume(&mut self, key: &str) -> bool {
        self.machine.resume(key);
        self.update_admission();
        self.admission.resume(key)
    }

    /// The ordering keys that wait to be [resumed](Self::resume), sorted.
    pub fn paused_keys(&self) -> Vec<String> {
        self.admission.paused_keys()
    }

    /// Checks that a name server answers. Ends in [`Answer::Done`](crate::Answer::Done).
    pub fn probe(&mut self, now: Instant) -> Call {
        let deadline = self.deadline(now);
        self.machine.call(CallKind::Probe(deadline))
    }

    /// Finds the writable queues of `topic`. Ends in [`Answer::Queues`](crate::Answer::Queues),
    /// which is never empty.
    pub fn queues(&mut self, now: Instant, topic: &str) -> Call {
        self.call_for(now, topic, ForTopic::Queues)
    }

    /// Checks that `topic` has a route, and that each of its writable brokers can be reached and
    /// takes the credentials. Ends in [`Answer::Done`](crate::Answer::Done).
    pub fn ready(&mut self, now: Instant, topic: &str) -> Call {
        self.call_for(now, topic, ForTopic::Readiness)
    }

    /// Checks that `topic` takes messages of this type, and stores nothing. Ends in
    /// [`Answer::Done`](crate::Answer::Done).
    pub fn check_type(&mut self, now: Instant, topic: &str, message_type: MessageType) -> Call {
        self.call_for(now, topic, ForTopic::TypeCheck(message_type))
    }

    /// The writable queues of `topic`, if it has some and its route is already known.
    pub fn cached_queues(&self, topic: &str) -> Option<Arc<[Queue]>> {
        self.admission.cached_queues(topic)?.ok()
    }

    /// Why the last lookup of `topic` gave it no writable queue, if it gave none.
    pub fn cached_route_error(&self, topic: &str) -> Option<Error> {
        self.admission.cached_queues(topic)?.err()
    }

    /// Ends any lingering, and ends in [`Answer::Done`](crate::Answer::Done) once every message
    /// that has been accepted so far has its outcome.
    pub fn flush(&mut self, now: Instant) -> Call {
        self.machine.set_now(now);
        self.machine.call(CallKind::Flush)
    }

    /// Withdraws a timer message that has not been delivered. Ends in
    /// [`Answer::Done`](crate::Answer::Done).
    pub fn recall(&mut self, now: Instant, handle: &RecallHandle) -> Call {
        let deadline = self.deadline(now);
        self.machine.call(CallKind::Recall(Box::new(handle.clone()), deadline))
    }

    /// Awaits the reply to the request message `id`, which has just been submitted, until that
    /// message's [`deadline`](Prepared::deadline). Ends in [`Answer::Reply`](crate::Answer::Reply).
    ///
    /// If the request fails, [cancel](Self::cancel_call) this call: while it is open, another
    /// request with that id is refused.
    pub fn await_reply(&mut self, id: MessageId, deadline: Instant) -> Call {
        self.machine.call(CallKind::Reply(id, deadline))
    }

    /// Says that nobody waits for `call` any more. What it has already asked of a server stands.
    pub fn cancel_call(&mut self, call: Call) {
        self.machine.cancel_call(call);
    }

    /// Stays connected and registered to every master of `topic` from now on, so that check-backs
    /// for its transactions arrive even if this producer never sends.
    pub fn watch_topic(&mut self, now: Instant, topic: &str) -> Result<(), Error> {
        self.machine.set_now(now);
        self.machine.watch_topic(&wire_topic(self.machine.settings(), topic)?);
        Ok(())
    }

    /// Ends the transaction whose half message has `id`, after its local step or after an
    /// [`Event::Check`]. Every half message that was accepted and has not failed needs this once.
    ///
    /// Ends in [`Answer::Done`](crate::Answer::Done): for a commit or rollback when the broker has
    /// acknowledged it, and for [`TransactionState::Unknown`] at once. `remark` goes to the
    /// broker's log.
    pub fn end_transaction(
        &mut self,
        now: Instant,
        id: &str,
        state: TransactionState,
        remark: &str,
    ) -> Call {
        self.machine.set_now(now);
        let (id, remark) = (TransactionId::new(id), remark.into());
        self.machine.call(CallKind::EndTransaction { id, state, remark })
    }

    /// Stops accepting messages, and ends in [`Event::Closed`] once those accepted have settled.
    ///
    /// What is still open at `deadline` fails with [`Error::Closed`]; with none, each message has
    /// its own. Calling this again can only bring the deadline forward, and one that has already
    /// passed closes at the next [`poll`](Self::poll), with no further I/O.
    pub fn close(&mut self, now: Instant, deadline: Option<Instant>) {
        self.machine.set_now(now);
        self.admission.close();
        self.machine.close(deadline);
    }

    /// The connection is made, TLS handshake included.
    pub fn handle_connected(&mut self, now: Instant, id: ConnectionId) {
        self.input(now, |machine| machine.handle_connected(id));
    }

    /// All of the last [`Event::Transmit`] has been written. The drained `output` is used again.
    pub fn handle_written(&mut self, now: Instant, id: ConnectionId, output: Output) {
        self.input(now, |machine| machine.handle_written(id, output));
    }

    /// Bytes have arrived. They may be cut anywhere, and may be anything at all.
    pub fn handle_received(&mut self, now: Instant, id: ConnectionId, bytes: &[u8]) {
        self.input(now, |machine| machine.handle_received(id, bytes));
    }

    /// The connection could not be made, has failed, or was closed by the server. Read what has
    /// arrived first, even after a failed write: it may hold receipts.
    pub fn handle_closed(&mut self, now: Instant, id: ConnectionId, error: io::Error) {
        self.input(now, |machine| machine.handle_closed(id, error));
    }

    /// The result of an [`Event::Discover`]: the body of a 200 response, or what went wrong.
    /// Anything but a list of addresses leaves the last good list in use.
    pub fn handle_discovery(&mut self, now: Instant, result: io::Result<&[u8]>) {
        self.input(now, |machine| machine.handle_discovery(result));
    }

    fn input(&mut self, now: Instant, handle: impl FnOnce(&mut Machine<T>)) {
        self.machine.set_now(now);
        handle(&mut self.machine);
        self.update_admission();
    }

    #[inline(always)]
    fn submit_on(
        &mut self,
        terms: Terms,
        now: Instant,
        mut prepared: Prepared,
        token: T,
        ticket: Option<Ticket>,
    ) -> Result<MessageId, Box<Refusal<T>>> {
        self.machine.set_now(now);
        let now = self.machine.now();
        let mut load = match self.admission.admit(now, &prepared, terms, ticket) {
            Ok(load) => load,
            Err(cause) => return Err(Box::new(Refusal { cause, prepared, token })),
        };
        if prepared.should_compress() {
            let preparer = self.preparer();
            prepared.compress_in_time(
                now,
                self.compressor.get_or_insert_with(|| preparer.compressor()),
            );
            self.admission.correct(&mut load, &prepared);
        }
        let mut pending = Pending::new(prepared, Sender::user(token), self.machine.spares().pop());
        let id = self.admission.accept(now, &mut pending, load);
        self.machine.accept(pending);
        Ok(id)
    }

    fn call_for(&mut self, now: Instant, topic: &str, purpose: ForTopic) -> Call {
        let deadline = self.deadline(now);
        self.machine.call(CallKind::ForTopic(topic.into(), purpose, deadline))
    }

    fn deadline(&mut self, now: Instant) -> Instant {
        self.machine.set_now(now);
        self.machine.now() + self.machine.settings().timeout
    }

    fn has_work(&self) -> bool {
        self.machine.has_work() || self.admission.has_news()
    }

    fn update_admission(&mut self) {
        self.machine.update_admission(&mut self.admission);
    }

    /// Does all that is due, and queues its events.
    fn turn(&mut self, now: Instant) {
        self.machine.set_now(now);
        loop {
            self.admission.take_new_topics().iter().for_each(|it| self.machine.announce_topic(it));
            self.machine.expire();
            self.machine.advance();
            self.collect_events();
            self.timeout = self.next_timeout();
            let is_due = self.timeout.is_some_and(|timeout| timeout <= self.machine.now());
            if !self.events.is_empty() || !(is_due || self.has_work()) {
                break;
            }
        }
        let (logs, spent) = self.machine.leftovers();
        logs.drain(..).for_each(Log::emit);
        spent.clear();
    }

    fn collect_events(&mut self) {
        self.update_admission();
        self.machine.take_settled(&mut self.settled);
        while let Some(Settled { token, outcome, observation, retained, .. }) =
            self.settled.pop_front()
        {
            // From here on the report is the driver's, and so is its memory.
            if !retained.is_zero() {
                self.admission.free_retained(retained);
            }
            self.events.extend(observation.map(Event::Observe));
            self.events.push_back(Event::Settled { token, outcome });
        }
        self.events.extend(std::iter::from_fn(|| self.machine.poll_io()).map(|io| match io {
            Io::Connect { connection, address, broker } => {
                Event::Connect { connection, address, broker }
            }
            Io::Transmit { connection, output } => Event::Transmit { connection, output },
            Io::Disconnect(connection) => Event::Disconnect(connection),
        }));
        let now = self.machine.now();
        self.events.extend(std::iter::from_fn(|| self.admission.poll(now)).map(Event::Room));
        let answers = std::iter::from_fn(|| self.machine.poll_answer());
        self.events.extend(answers.map(|(call, result)| Event::Answer { call, result }));
        self.events.extend(std::iter::from_fn(|| self.machine.poll_event()));
    }
}

fn waiting_terms(prepared: &Prepared) -> Terms {
    Terms { is_paced: prepared.style == SendStyle::Enqueue, ..Terms::default() }
}

impl<T> fmt::Debug for Core<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Core")
            .field("group", &self.machine.settings().group)
            .finish_non_exhaustive()
    }
}
