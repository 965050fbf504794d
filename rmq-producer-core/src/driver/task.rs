//! The producer's one task. It alone owns the state machine, the sockets and the timer.

use std::collections::VecDeque;
use std::io;
use std::num::NonZero;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant, SystemTime};

use rustc_hash::FxHashMap;

use super::alarm::{Alarm, Judgement};
use super::checker::Checker;
use super::coalescer::{Coalescer, Findings, Plan};
use super::connect::{Connector, Stream};
use super::courier::Courier;
use super::credentials::Renewal;
use super::host::Host;
use super::inbox::{AnswerSender, Command, Completion, Likeness, Need};
use super::links::Links;
use super::open_transaction::OpenTransaction;
use super::runtime::Network;
use super::shared::Shared;
use crate::error::Error;
use crate::log::log;
use crate::machine::{Call, CallKind, Event, Io, Machine, MessageKey, Pending, Sender, earlier};
use crate::prepare::Compressed;
use crate::user_code::contain;

/// One turn takes this many commands at most.
const MAX_COMMANDS: usize = 4096;
const WALL_CLOCK_INTERVAL: Duration = Duration::from_millis(1);

type Opening<H> = <H as Network>::Boxed<io::Result<Stream<<H as Network>::Socket>>>;

pub(super) struct Task<H: Host> {
    host: H,
    shared: Arc<Shared>,
    machine: Machine<Completion>,
    connector: Connector,
    checker: Option<Checker>,
    renewal: Option<Renewal>,
    links: Links<Stream<H::Socket>, Opening<H>>,
    alarm: Alarm<H::Boxed<()>>,
    /// The machine's next timeout, as of the last turn.
    timeout: Option<Instant>,
    discovery: Option<H::Boxed<io::Result<Vec<u8>>>>,
    /// Taken from the inbox, and not yet carried out.
    commands: VecDeque<Command>,
    answers: FxHashMap<Call, AnswerSender>,
    /// The message that was last taken, by which the task tells whether its like is held up.
    newest: Option<(MessageKey, Likeness)>,
    coalescer: Coalescer,
    courier: Courier,
    /// How many more bodies may be compressed at once.
    idle_compressors: usize,
    wall_clock_due: Instant,
    is_closed: bool,
    #[cfg(feature = "metrics")]
    meter: super::meter::Meter,
}

// Every future inside is boxed.
impl<H: Host> Unpin for Task<H> {}

impl<H: Host> Future for Task<H> {
    type Output = ();

    /// One round of input, decisions and output. If that leaves more to do the task wakes itself,
    /// so callers run in between, and their messages share the next write.
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let (now, task) = (self.host.threads().now(), &mut *self);
        task.machine.set_now(now);
        task.courier.begin_turn(now);
        let timeout = task.timeout.filter(|_| task.machine.has_requests_in_flight());
        let judgement = task.alarm.begin_turn(now, timeout);

        let (waker, found) = task.take_commands(cx.waker());
        task.links.advance(cx.waker(), &mut task.machine, judgement == Judgement::AfterReading);
        task.poll_discovery(cx);
        task.poll_credentials(cx, now);
        if judgement != Judgement::NotYet {
            task.machine.expire();
        }
        let plan = task.write(now, found);
        let (has_work, timeout) = task.report(now, (plan != Plan::Yield).then_some(waker));
        if task.is_closed {
            return Poll::Ready(());
        }
        let is_deferred =
            plan == Plan::Yield && task.courier.wake_after_crowd(now, &task.host, cx.waker());
        if has_work && !is_deferred {
            cx.waker().wake_by_ref();
        }
        // After a yield another turn follows, whose write changes the queues.
        let read_by = (plan != Plan::Yield).then(|| task.links.adjust_marks(&task.machine));
        let timeout = earlier(earlier(timeout, read_by.flatten()), task.courier.next_timeout());
        task.alarm.set(cx, timeout, |deadline| task.host.sleep_until(deadline));
        Poll::Pending
    }
}

impl<H: Host> Task<H> {
    pub(super) fn new(
        host: H,
        shared: Arc<Shared>,
        mut machine: Machine<Completion>,
        connector: Connector,
        checker: Option<Checker>,
    ) -> Self {
        let provider = shared.settings().credentials_provider.clone();
        if provider.is_some() && shared.settings().credentials.is_none() {
            machine.await_credentials();
        }
        Self {
            #[cfg(feature = "metrics")]
            meter: Default::default(),
            alarm: Alarm::new(),
            wall_clock_due: machine.now(),
            renewal: provider.map(|provider| Renewal::new(provider, machine.now())),
            courier: Courier::new(shared.clone()),
            host,
            shared,
            machine,
            connector,
            checker,
            links: Links::new(),
            timeout: None,
            discovery: None,
            commands: VecDeque::new(),
            answers: FxHashMap::default(),
            newest: None,
            coalescer: Coalescer::default(),
            idle_compressors: std::thread::available_parallelism().map_or(1, NonZero::get),
            is_closed: false,
        }
    }

    /// Also gives a waker to sleep with.
    #[inline(always)]
    fn take_commands(&mut self, waker: &Waker) -> (Waker, Findings) {
        let (sleeper, need, topics) = {
            let mut slot = self.shared.inbox.lock();
            let need = match self.commands.is_empty() {
                true => slot.value.take_commands(&mut self.commands),
                false => Need::Write,
            };
            (slot.stay_awake(), need, slot.value.admission.take_new_topics())
        };
        if self.machine.now() >= self.wall_clock_due {
            self.wall_clock_due = self.machine.now() + WALL_CLOCK_INTERVAL;
            // Paired with the system's own instant, it follows a runtime on virtual time.
            self.machine.set_wall_clock(Instant::now(), SystemTime::now());
        }
        topics.iter().for_each(|topic| self.machine.announce_topic(topic));
        let arrivals = self.commands.len().min(MAX_COMMANDS);
        let mut found =
            Findings { arrivals, is_urgent: need == Need::Write, ..Findings::default() };
        for _ in 0..arrivals {
            match self.commands.pop_front() {
                Some(Command::Submit(pending)) => {
                    found.compressed += usize::from(pending.prepared.first().codec().is_some());
                    self.submit(pending);
                }
                other => other.into_iter().for_each(|command| self.carry_out(command)),
            }
        }
        (sleeper.filter(|old| old.will_wake(waker)).unwrap_or_else(|| waker.clone()), found)
    }

    #[inline(always)]
    fn submit(&mut self, mut pending: Box<Pending<Completion>>) {
        let Sender::User { token, load } = &mut pending.sender else { return };
        let likeness = Likeness::of(&pending.prepared, load);
        let awaited = match token {
            Completion::Request(_, reply) => {
                reply.take().map(|reply| (reply, pending.ids[0], pending.deadline))
            }
            Completion::Channel(_) | Completion::Callback(_) => None,
        };
        self.machine.set_now(pending.accepted_at);
        self.newest = Some((self.machine.accept(pending), likeness));
        if let Some((reply, id, deadline)) = awaited {
            self.answers.insert(self.machine.call(CallKind::Reply(id, deadline)), reply);
        }
    }

    fn carry_out(&mut self, command: Command) {
        let machine = &mut self.machine;
        match command {
            Command::Submit(pending) => self.submit(pending),
            Command::Call(kind, sender) => {
                let call = machine.call(kind);
                match sender {
                    Some(sender) => drop(self.answers.insert(call, sender)),
                    None => machine.cancel_call(call),
                }
            }
            Command::ForgetReply(id) => {
                // A request that was refused for its id must not end the wait of the one that has it.
                if let Some(call) = machine.reply_call(id)
                    && self.answers.get(&call).is_none_or(AnswerSender::is_closed)
                {
                    machine.cancel_call(call);
                    self.answers.remove(&call);
                }
            }
            Command::Watch(topic) => machine.watch_topic(&topic),
            Command::Resume(key) => machine.resume(&key),
            Command::SetCredentials(credentials) => machine.set_credentials(credentials),
            Command::Compressed(key, body) => {
                self.idle_compressors += 1;
                machine.handle_compressed(key, body);
            }
            #[cfg(feature = "metrics")]
            Command::Publish => {}
            Command::Close(deadline) => machine.close(deadline),
        }
    }

    fn poll_discovery(&mut self, cx: &mut Context<'_>) {
        if let Some(Poll::Ready(result)) = self.discovery.as_mut().map(|it| Pin::new(it).poll(cx)) {
            self.discovery = None;
            match result {
                Ok(body) => self.machine.handle_discovery(Ok(&body)),
                Err(error) => self.machine.handle_discovery(Err(error)),
            }
        }
    }

    fn poll_credentials(&mut self, cx: &mut Context<'_>, now: Instant) {
        match self.renewal.as_mut().map(|it| it.poll(cx, &*self.shared.threads, now)) {
            Some(Poll::Ready(Ok(credentials))) => self.machine.set_credentials(credentials),
            Some(Poll::Ready(Err(error))) => self.machine.credentials_failed(error),
            Some(Poll::Pending) | None => {}
        }
    }

    /// Sends what can be sent, unless more is worth waiting for. It comes before the report, so that
    /// brokers work while callers are being told.
    fn write(&mut self, now: Instant, found: Findings) -> Plan {
        let has_outcomes_and_sends = self.machine.has_outcomes() && self.machine.may_send();
        let (queue, round_trip) = (self.machine.queue_at_broker(), self.machine.round_trip());
        let plan = self
            .coalescer
            .plan(now, Findings { has_outcomes_and_sends, queue, round_trip, ..found });
        if plan == Plan::Write {
            self.machine.advance();
        }
        self.carry_out_io();
        if plan == Plan::Write && !self.machine.may_send() {
            self.coalescer.wrote(now, self.machine.queue_at_broker());
        }
        plan
    }

    fn carry_out_io(&mut self) {
        while let Some(io) = self.machine.poll_io() {
            match io {
                Io::Connect { connection, address, broker } => {
                    self.links.connect(
                        connection,
                        self.host.open(self.connector.clone(), address, broker),
                    );
                }
                Io::Transmit { connection, output } => {
                    self.links.transmit(connection, output, &mut self.machine)
                }
                Io::Disconnect(connection) => self.links.disconnect(connection, &mut self.machine),
            }
        }
    }

    /// Passes on all that the machine has decided, and goes to sleep with `waker` if there is one.
    /// Returns whether more is to be done, and else by when.
    #[inline(always)]
    fn report(&mut self, now: Instant, waker: Option<Waker>) -> (bool, Option<Instant>) {
        self.start_compression();
        let held_until = self.coalescer.held_until();
        let (logs, spent) = self.machine.leftovers();
        let (logs, retained) = (std::mem::take(logs), self.shared.room_for(spent));

        // Room is freed, and counters are up to date, before any caller hears.
        let (mut has_work, mut called) = (waker.is_none() || !self.commands.is_empty(), Vec::new());
        let (is_idle, timeout) = {
            let mut slot = self.shared.inbox.lock();
            let inbox = &mut slot.value;
            inbox.admission.retain(retained);
            inbox.restock(self.machine.spares());
            self.machine.update_admission(&mut inbox.admission);
            self.machine.update_stats(&mut inbox.stats);
            while let Some(ticket) = inbox.admission.poll(now) {
                called.extend(inbox.waiters.remove(&ticket));
            }
            let held_up =
                self.newest.and_then(|(key, like)| Some((like, self.machine.room_behind(key)?)));
            has_work |= inbox.hold_up(held_up, held_until.is_some());
            let state =
                (inbox.is_empty() && inbox.admission.is_idle(), inbox.admission.next_timeout());
            waker.into_iter().for_each(|waker| slot.sleep(waker));
            state
        };
        if !logs.is_empty() {
            self.shared.log(logs);
        }
        let (_, spent) = self.machine.leftovers();
        if spent.bytes() > 0 {
            self.shared.discard_spent(spent, retained);
        }
        self.tell(now);
        if !called.is_empty() {
            // One of them may run next on this thread and keep it, with no other thread awake.
            self.courier.finish();
            called.into_iter().for_each(|waiter| drop(waiter.send(())));
        }
        while let Some(event) = self.machine.poll_event() {
            self.courier.finish();
            has_work |= self.handle_event(now, event);
        }

        has_work |= held_until.is_none() && self.machine.has_work();
        self.host.note_idleness(|| {
            is_idle && !has_work && held_until.is_none() && self.machine.is_idle()
        });
        let checks = self.checker.as_mut().and_then(|checker| checker.expire(now));
        let renewal = self.renewal.as_ref().and_then(Renewal::next_timeout);
        self.timeout = self.machine.next_timeout();
        let others = [timeout, held_until, checks, renewal, self.publish_metrics(now)];
        (has_work, others.into_iter().fold(self.timeout, earlier))
    }

    fn tell(&mut self, now: Instant) {
        let mail = &mut self.courier.mail;
        self.machine.take_settled(&mut mail.settled);
        #[cfg(feature = "metrics")]
        mail.settled.iter().for_each(|it| self.meter.count(&self.shared, now, it));
        while let Some((call, result)) = self.machine.poll_answer() {
            mail.answers.extend(self.answers.remove(&call).map(|sender| (sender, result)));
        }
        self.coalescer.told(self.courier.dispatch(now, &self.host));
    }

    fn start_compression(&mut self) {
        while self.idle_compressors > 0
            && let Some((key, body)) = self.machine.poll_compression()
        {
            self.idle_compressors -= 1;
            let mut job = Compression { shared: self.shared.clone(), key, result: None };
            self.shared.threads.spawn_blocking(Box::new(move || {
                job.result =
                    job.shared.with_compressor(|compressor| Compressed::of(&body, compressor));
                contain("destructor", || drop(body));
                drop(job);
            }));
        }
    }

    /// Returns whether it needs another turn.
    #[cold]
    fn handle_event(&mut self, now: Instant, event: Event<Completion>) -> bool {
        match (event, &mut self.checker) {
            (Event::Observe(observation), _) => self.shared.run_callbacks(|| observation.deliver()),
            (Event::Check(check), Some(checker)) => {
                self.host.spawn(checker.begin(now, &self.shared, check))
            }
            (Event::Check(check), None) => {
                log!(
                    self.machine.leftovers().0,
                    WARN,
                    "asked about a transaction, but has no checker",
                    id = check.id()
                );
                drop(OpenTransaction::new(&self.shared, check.id()));
            }
            (Event::Discover(url), _) => {
                self.discovery = Some(self.host.fetch(url, self.shared.settings().timeout));
                return true;
            }
            (Event::Closed(result), _) => self.finish(result),
            (other, _) => {
                unreachable!("{:?} is not passed this way", std::mem::discriminant(&other))
            }
        }
        false
    }

    #[cfg_attr(not(feature = "metrics"), allow(unused_variables))]
    fn publish_metrics(&mut self, now: Instant) -> Option<Instant> {
        #[cfg(feature = "metrics")]
        return (!self.is_closed).then(|| self.meter.update(&self.shared, now))?;
        #[cfg(not(feature = "metrics"))]
        None
    }

    /// Sockets go first, so that none is left when `close` returns.
    #[cold]
    fn finish(&mut self, result: Result<(), Error>) {
        self.is_closed = true;
        self.discovery = None;
        #[cfg(feature = "metrics")]
        self.meter.finish(&self.shared);
        let mut late = VecDeque::new();
        let waiters = {
            let inbox = &mut self.shared.inbox.lock().value;
            inbox.closed = Some(result);
            inbox.take_commands(&mut late);
            (std::mem::take(&mut inbox.close_waiters), std::mem::take(&mut inbox.waiters))
        };
        // Whoever waits for one of these is told `Closed` by its going.
        drop((
            late,
            std::mem::take(&mut self.commands),
            std::mem::take(&mut self.answers),
            waiters,
        ));
    }
}

/// The runtime has gone away under a live producer. Every message still gets its outcome.
impl<H: Host> Drop for Task<H> {
    fn drop(&mut self) {
        if self.is_closed {
            return;
        }
        let now = self.host.threads().now();
        self.machine.set_now(now);
        self.links.disconnect_all(&mut self.machine);
        (self.checker, self.idle_compressors) = (None, 0);
        self.shared.command(Command::Close(Some(now)));
        while self.take_commands(Waker::noop()).1.arrivals > 0 {}
        self.machine.advance();
        while self.machine.poll_io().is_some() {}
        self.report(now, None);
        self.courier.finish();
    }
}

/// Tells the task when dropped, so that a message goes on even if the runtime refuses the job.
struct Compression {
    shared: Arc<Shared>,
    key: MessageKey,
    result: Option<Compressed>,
}

impl Drop for Compression {
    fn drop(&mut self) {
        self.shared.command(Command::Compressed(self.key, self.result.take()));
    }
}
