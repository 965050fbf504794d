//! The application: it submits, waits for room, runs local steps and answers checks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rmq_producer_core::{
    Answer, Call, Check, Compressor, Error, HalfMessage, Message, Outcome, Prepared, Preparer,
    Receipt, SendError, SendStyle, Ticket, TransactionState,
};

use super::agenda::Agenda;
use super::cluster::Request;
use super::{Sent, Sim, ms, secs};

/// Room that was granted is kept for at least this long.
const GRANT_TIME: Duration = ms(10);
/// How long after its deadline a caller may still wait for room.
const LATENESS: Duration = ms(100);

/// Everything about one submission.
#[derive(Debug, Clone)]
pub(crate) struct Draft {
    pub(crate) style: SendStyle,
    pub(crate) messages: Vec<Message>,
    pub(crate) timeout: Option<Duration>,
    /// The delay that the messages ask for.
    pub(crate) delay: Option<Delay>,
    /// Whether the caller waits when there is no room.
    pub(crate) waits: bool,
    pub(crate) local_step: LocalStep,
}

impl Draft {
    pub(crate) fn new(style: SendStyle, messages: impl IntoIterator<Item = Message>) -> Self {
        Self {
            style,
            messages: messages.into_iter().collect(),
            timeout: None,
            delay: None,
            waits: true,
            local_step: LocalStep::Ends(TransactionState::Commit, Duration::ZERO),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Delay {
    Level,
    Timer,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum LocalStep {
    /// After this long. `Unknown` stands for a step that commits but leaves that to the checker.
    Ends(TransactionState, Duration),
    /// The caller gives up this long after acceptance, unless the half has settled by then.
    Cancelled(Duration),
}

struct Transaction {
    sent: Sent,
    step: LocalStep,
    /// What a checker would find. `None` while the producer must not ask it.
    verdict: Option<TransactionState>,
    is_being_checked: bool,
    /// The `commitOrRollback` of the ends that have been sent.
    end: Option<String>,
}

enum Action {
    ComeBack(Ticket),
    Cancel(String),
    EndStep(String, TransactionState),
    EndCheck(String, TransactionState),
}

enum Expected {
    Flush(Vec<Sent>),
    Reply(Sent),
    Other,
}

struct Waiter {
    sent: Sent,
    prepared: Prepared,
    draft: Draft,
    /// When it was told that there is room.
    called_at: Option<Duration>,
}

pub(crate) struct User {
    /// How long a caller takes to come back once there is room.
    pub(crate) wake_time: Duration,
    /// How long the checker takes.
    pub(crate) check_time: Duration,
    /// What the checker has been asked about.
    pub(crate) checks: Vec<HalfMessage>,
    pub(crate) answers: BTreeMap<Call, Result<(), Error>>,
    pub(super) preparer: Preparer,
    compressor: Option<Compressor>,
    waiters: BTreeMap<Ticket, Waiter>,
    called_waiters: usize,
    /// Of the waiters that have one, and have not been called.
    deadlines: BTreeSet<(Instant, Ticket)>,
    /// With the time by which each must be answered.
    calls: BTreeMap<Call, (Expected, Duration)>,
    transactions: BTreeMap<String, Transaction>,
    running_checks: usize,
    actions: Agenda<Action>,
}

impl User {
    pub(super) fn new(preparer: Preparer) -> Self {
        Self {
            wake_time: Duration::ZERO,
            check_time: ms(1),
            checks: Vec::new(),
            answers: BTreeMap::new(),
            preparer,
            compressor: None,
            waiters: BTreeMap::new(),
            called_waiters: 0,
            deadlines: BTreeSet::new(),
            calls: BTreeMap::new(),
            transactions: BTreeMap::new(),
            running_checks: 0,
            actions: Agenda::new(),
        }
    }

    /// Whether it waits for nothing, and has nothing left to do.
    pub(crate) fn is_idle(&self) -> bool {
        self.waiters.is_empty() && self.calls.is_empty() && self.next_time().is_none()
    }

    /// How often each transaction is to be delivered in the end.
    pub(crate) fn expected_commits(&self) -> impl Iterator<Item = (Sent, usize)> {
        let commits = |it: &Transaction| usize::from(it.verdict == Some(TransactionState::Commit));
        self.transactions.values().map(move |it| (it.sent, commits(it)))
    }

    pub(super) fn next_time(&self) -> Option<Duration> {
        self.actions.next_time()
    }

    pub(super) fn holds_room(&self) -> bool {
        self.called_waiters > 0
    }

    pub(super) fn end_transmitted(&mut self, request: &Request) {
        let (id, end) = (request.field("msgId"), request.field("commitOrRollback"));
        let transaction = self.transaction(&id);
        if end != TransactionState::Unknown.code().to_string() {
            let first = transaction.end.get_or_insert(end.clone());
            assert_eq!(*first, end, "{id} gets both a commit and a rollback");
            assert_eq!(transaction.verdict.map(|it| it.code().to_string()), Some(end), "{id}");
        }
    }

    pub(super) fn check_delivery(&mut self, id: &str) {
        let verdict = self.transaction(id).verdict;
        assert_eq!(verdict, Some(TransactionState::Commit), "{id} is delivered");
    }

    fn transaction(&mut self, id: &str) -> &mut Transaction {
        self.transactions.get_mut(id).expect("no such transaction was begun")
    }

    fn take_waiter(&mut self, ticket: Ticket) -> Option<Waiter> {
        let waiter = self.waiters.remove(&ticket)?;
        self.called_waiters -= usize::from(waiter.called_at.is_some());
        waiter.prepared.deadline().map(|deadline| self.deadlines.remove(&(deadline, ticket)));
        Some(waiter)
    }
}

impl Sim {
    /// Calls `send`. Like every call, it leaves the next poll to the test.
    pub(crate) fn send(&mut self, message: Message) -> Sent {
        self.submit(Draft::new(SendStyle::Send, [message]))
    }

    pub(crate) fn enqueue(&mut self, message: Message) -> Sent {
        self.submit(Draft::new(SendStyle::Enqueue, [message]))
    }

    pub(crate) fn try_enqueue(&mut self, message: Message) -> Sent {
        self.submit(Draft { waits: false, ..Draft::new(SendStyle::Enqueue, [message]) })
    }

    /// Enqueues a message that is due in a minute.
    pub(crate) fn schedule(&mut self, message: Message) -> Sent {
        let draft = Draft::new(SendStyle::Enqueue, [message.delay(secs(60))]);
        self.submit(Draft { delay: Some(Delay::Timer), ..draft })
    }

    pub(crate) fn begin_transaction(&mut self, message: Message, local_step: LocalStep) -> Sent {
        self.submit(Draft { local_step, ..Draft::new(SendStyle::Transaction, [message]) })
    }

    pub(crate) fn submit(&mut self, mut draft: Draft) -> Sent {
        let mut messages = std::mem::take(&mut draft.messages);
        if let Some(timeout) = draft.timeout {
            messages = messages.into_iter().map(|message| message.timeout(timeout)).collect();
        }
        let sent = self.ledger.submitted(draft.style, messages);
        self.ledger[sent].delay = draft.delay;
        let (now, mut messages) = (self.instant(), self.ledger[sent].messages.clone());
        let User { preparer, compressor, .. } = &mut self.user;
        let prepared = match draft.style {
            SendStyle::Batch => preparer.prepare_batch(now, messages),
            style => preparer.prepare(now, messages.remove(0), style),
        };
        let mut prepared = prepared.expect("the tests' messages are valid");
        if prepared.should_compress() {
            prepared.compress(compressor.get_or_insert_with(|| preparer.compressor()));
        }
        self.offer(Waiter { sent, prepared, draft, called_at: None }, None);
        sent
    }

    /// Runs until the outcome.
    pub(crate) fn wait(&mut self, sent: Sent) -> Outcome {
        assert!(self.run_until(secs(3600), |sim| sim.ledger[sent].outcome.is_some()), "no outcome");
        self.ledger[sent].outcome.clone().unwrap()
    }

    /// Sends a message that must be stored, and waits for that.
    #[track_caller]
    pub(crate) fn deliver(&mut self, message: Message) -> Receipt {
        let sent = self.send(message);
        self.wait(sent).unwrap().into_last().unwrap()
    }

    /// Sends a message that must fail, and waits for that.
    #[track_caller]
    pub(crate) fn fail(&mut self, message: Message) -> SendError {
        let sent = self.send(message);
        self.wait(sent).unwrap_err()
    }

    pub(crate) fn flush(&mut self) -> Call {
        let call = self.core.flush(self.instant());
        self.user
            .calls
            .insert(call, (Expected::Flush(self.ledger.open().collect()), Duration::MAX));
        call
    }

    /// Expects an answer to `call` within one timeout.
    pub(crate) fn expect(&mut self, call: Call) {
        self.user.calls.insert(call, (Expected::Other, self.now() + self.limits.timeout));
    }

    pub(crate) fn resume(&mut self, key: &str) -> bool {
        self.poll();
        self.ledger.resumed(key);
        self.core.resume(key)
    }

    /// One of the callers who wait for room, if there are any, gives up.
    pub(crate) fn cancel_waiter(&mut self, pick: usize) {
        let pick = pick % self.user.waiters.len().max(1);
        if let Some(&ticket) = self.user.waiters.keys().nth(pick) {
            self.user.take_waiter(ticket);
            self.core.cancel_ticket(ticket);
        }
    }

    /// One of the callers who wait for an answer, if there are any, gives up.
    pub(crate) fn cancel_call(&mut self, pick: usize) {
        self.poll();
        let pick = pick % self.user.calls.len().max(1);
        if let Some(&call) = self.user.calls.keys().nth(pick) {
            self.user.calls.remove(&call);
            self.core.cancel_call(call);
            self.user.answers.insert(call, Ok(()));
        }
    }

    pub(super) fn check_calls(&self) {
        for (expected, deadline) in self.user.calls.values() {
            assert!(self.closed.is_none() && self.now() < *deadline, "a call is overdue");
            if let Expected::Flush(covered) = expected {
                let is_open = |sent: &Sent| self.ledger[*sent].outcome.is_none();
                assert!(covered.iter().any(is_open), "a flush waits for nothing");
            }
        }
        if let Some((deadline, _)) = self.user.deadlines.first() {
            let is_woken = self.core.next_timeout().is_some_and(|it| it <= *deadline + LATENESS);
            assert!(is_woken, "a caller waits for room past its deadline");
        }
        let is_served = self.user.called_waiters == self.user.waiters.len();
        assert!(is_served || self.closed.is_none(), "a caller waits for a closed producer");
        let is_empty = self.ledger.first_deadline().is_none() && !self.user.holds_room();
        assert!(is_served || !is_empty, "a caller waits for room in an empty producer");
    }

    pub(super) fn act(&mut self) -> bool {
        let Some(action) = self.user.actions.pop_due(self.now()) else { return false };
        match action {
            Action::ComeBack(ticket) => {
                if let Some(waiter) = self.user.take_waiter(ticket) {
                    self.offer(waiter, Some(ticket));
                }
            }
            Action::Cancel(id) => {
                // An outcome that the core already has comes first.
                self.poll();
                let transaction = self.user.transaction(&id);
                if transaction.verdict.is_none() {
                    transaction.verdict = Some(TransactionState::Rollback);
                    self.end(&id, TransactionState::Unknown);
                }
            }
            Action::EndStep(id, state) => {
                self.user.transaction(&id).verdict = Some(match state {
                    TransactionState::Rollback => state,
                    _ => TransactionState::Commit,
                });
                self.end(&id, state);
            }
            Action::EndCheck(id, state) => {
                self.user.transaction(&id).is_being_checked = false;
                self.user.running_checks -= 1;
                self.end(&id, state);
            }
        }
        true
    }

    pub(super) fn on_settled(&mut self, sent: Sent) {
        let (now, submission) = (self.now(), &self.ledger[sent]);
        let (SendStyle::Transaction, Some(accepted)) = (submission.style, submission.acceptance)
        else {
            return;
        };
        let (id, is_stored) = (accepted.id.to_string(), matches!(submission.outcome, Some(Ok(_))));
        let transaction = self.user.transaction(&id);
        match transaction.step {
            _ if !is_stored => transaction.verdict = Some(TransactionState::Rollback),
            LocalStep::Ends(state, time) => {
                self.user.actions.plan(now + time, Action::EndStep(id, state));
            }
            LocalStep::Cancelled(_) => {}
        }
    }

    pub(super) fn on_room(&mut self, ticket: Ticket) {
        let now = self.now();
        // It may have been cancelled while the event waited.
        let Some(waiter) = self.user.waiters.get_mut(&ticket) else { return };
        assert!(waiter.called_at.replace(now).is_none(), "a waiter is called twice");
        waiter.prepared.deadline().map(|deadline| self.user.deadlines.remove(&(deadline, ticket)));
        self.user.called_waiters += 1;
        self.user.actions.plan(self.now() + self.user.wake_time, Action::ComeBack(ticket));
    }

    pub(super) fn on_answer(&mut self, call: Call, result: Result<Answer, Error>) {
        let (expected, _) = self.user.calls.remove(&call).expect("an answer that nobody waits for");
        let result = result.map(|answer| match (expected, answer) {
            (Expected::Flush(covered), _) => {
                let is_settled = |sent: &Sent| self.ledger[*sent].outcome.is_some();
                assert!(covered.iter().all(is_settled), "a flush ends early");
            }
            (Expected::Reply(sent), Answer::Reply(reply)) => {
                let (reply, request) = (reply.unpack().unwrap(), &self.ledger[sent].messages[0]);
                assert_eq!(reply.body(), request.body(), "the reply is another request's");
            }
            (Expected::Reply(_), answer) => panic!("{answer:?} is no reply"),
            (Expected::Other, _) => {}
        });
        self.user.answers.insert(call, result);
    }

    pub(super) fn on_check(&mut self, check: Check) {
        let (now, half) = (self.now(), check.unpack().expect("the half message is unreadable"));
        let transaction = self.user.transaction(half.id());
        let verdict = transaction.verdict.expect("the checker is asked during the local step");
        assert!(!std::mem::replace(&mut transaction.is_being_checked, true), "two checks at once");
        assert_eq!(half.body(), self.ledger[transaction.sent].messages[0].body());
        self.user.running_checks += 1;
        assert!(self.user.running_checks <= self.limits.max_concurrent_checks, "too many checks");
        let action = Action::EndCheck(half.id().to_owned(), verdict);
        self.user.actions.plan(now + self.user.check_time, action);
        self.user.checks.push(half);
    }

    fn offer(&mut self, waiter: Waiter, ticket: Option<Ticket>) {
        let (Waiter { sent, prepared, draft, called_at }, now) = (waiter, self.instant());
        let timeout = draft.timeout.unwrap_or(self.limits.timeout);
        let deadline = prepared.deadline().unwrap_or(now + timeout);
        let result = if draft.waits {
            self.core.submit(now, prepared, sent, ticket)
        } else {
            self.core.try_submit(now, prepared, sent)
        };
        match result {
            Ok(id) => {
                self.ledger.accepted(sent, id, deadline - self.origin);
                if draft.style == SendStyle::Request {
                    let call = self.core.await_reply(id, deadline);
                    self.user.calls.insert(call, (Expected::Reply(sent), deadline - self.origin));
                } else if draft.style == SendStyle::Transaction {
                    self.begin(id.to_string(), sent, draft.local_step);
                }
            }
            Err(refusal) if matches!(refusal.cause, Error::Full) && draft.waits => {
                let is_prompt = called_at.is_some_and(|time| self.now() < time + GRANT_TIME);
                assert!(!is_prompt, "a caller is called back to no room");
                let (ticket, prepared) =
                    (self.core.wait_for_room(now, &refusal.prepared), refusal.prepared);
                self.user.deadlines.extend(prepared.deadline().map(|deadline| (deadline, ticket)));
                self.user.waiters.insert(ticket, Waiter { sent, prepared, draft, called_at: None });
            }
            Err(refusal) => {
                if matches!(refusal.cause, Error::Full) && self.user.waiters.is_empty() {
                    let stats = self.core.stats();
                    let held = (stats.held_messages, stats.held_bytes);
                    assert!(!self.ledger.has_room_for(sent, &stats), "full with only {held:?}");
                }
                self.ledger.refused(sent, refusal.into_error(), self.now());
            }
        }
    }

    fn begin(&mut self, id: String, sent: Sent, step: LocalStep) {
        if let LocalStep::Cancelled(time) = step {
            self.user.actions.plan(self.now() + time, Action::Cancel(id.clone()));
        }
        let transaction =
            Transaction { sent, step, verdict: None, is_being_checked: false, end: None };
        self.user.transactions.insert(id, transaction);
    }

    fn end(&mut self, id: &str, state: TransactionState) {
        let call = self.core.end_transaction(self.instant(), id, state, "");
        self.expect(call);
    }
}
