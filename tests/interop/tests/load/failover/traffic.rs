//! Producers that send in every way until they are stopped, and log what they were told.

use std::{
    collections::HashMap,
    panic::{self, AssertUnwindSafe},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use rmq_conformance::{Config, HalfMessage, Runtime, TransactionProducer, TransactionState};
use rmq_interop::Cluster;

use crate::{common::eventually, numbered, tally::Call};

/// The number of ordering keys of each caller. A message's number picks its key.
pub(super) const KEYS: usize = 8;
const BETWEEN_BURSTS: Duration = Duration::from_millis(250);
const BETWEEN_SINGLES: Duration = Duration::from_millis(50);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Merged,
    Ordered,
    Timed,
    Transactional,
}

impl Kind {
    pub(super) const ALL: [Self; 4] =
        [Self::Merged, Self::Ordered, Self::Timed, Self::Transactional];

    pub(super) fn topic(self) -> &'static str {
        match self {
            Self::Merged => "merged",
            Self::Ordered => "ordered",
            Self::Timed => "timed",
            Self::Transactional => "transactional",
        }
    }
}

/// The one setting in which callers differ.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Timeout {
    Default,
    /// 25 s, which is still less than the time between route lookups.
    Patient,
}

/// One producer, with the record of its local transactions.
pub(super) struct Caller {
    pub(super) group: String,
    pub(super) timeout: Timeout,
    producer: TransactionProducer,
    decisions: Arc<Mutex<HashMap<String, TransactionState>>>,
}

impl Caller {
    pub(super) fn connect(
        cluster: &Cluster,
        name: &str,
        runtime: Runtime,
        timeout: Timeout,
    ) -> Self {
        let group = format!("{name}-{runtime}-{timeout:?}");
        let mut config = Config::new(&group, cluster.name_servers());
        if timeout == Timeout::Patient {
            config = config.timeout(Duration::from_secs(25));
        }
        let decisions = Arc::<Mutex<HashMap<_, _>>>::default();
        let mut producer = None;
        // On a busy machine a new name server can miss the default timeout.
        eventually("the producer connects", || {
            let decisions = decisions.clone();
            let checker = move |half: HalfMessage| {
                let decision = decisions.lock().unwrap().get(half.id()).copied();
                decision.unwrap_or(TransactionState::Unknown)
            };
            let topics = [Kind::Transactional.topic()];
            producer = runtime.connect_transactional(config.clone(), topics, checker).ok();
            producer.is_some()
        });
        Self { group, timeout, producer: producer.unwrap(), decisions }
    }

    pub(super) fn has_committed(&self, call: &Call) -> bool {
        let decisions = self.decisions.lock().unwrap();
        call.id.as_ref().and_then(|id| decisions.get(id)) == Some(&TransactionState::Commit)
    }

    /// Sends a burst or a single message, numbered from `first`, and pauses.
    fn round(&self, kind: Kind, first: usize, burst: usize) -> Vec<Call> {
        let message = |number| numbered(kind.topic(), number);
        let key = |number| format!("{}-{}", self.group, number % KEYS);
        let (numbers, began) = (first..first + burst, Instant::now());
        let (calls, pause) = match kind {
            Kind::Merged => {
                (Call::pump(&self.producer, numbers.map(message), burst), BETWEEN_BURSTS)
            }
            Kind::Ordered => {
                for key in self.producer.paused_keys() {
                    self.producer.resume(&key);
                }
                let messages = numbers.map(|number| message(number).ordering_key(key(number)));
                (Call::pump(&self.producer, messages, burst), BETWEEN_BURSTS)
            }
            Kind::Timed => {
                // It never fires here: a new master fires some timers again, whatever clients do.
                let outcome = self.producer.send(message(first).delay(Duration::from_hours(1)));
                (vec![Call::new(began, outcome.as_ref())], BETWEEN_SINGLES)
            }
            Kind::Transactional => return vec![self.transact(first)],
        };
        thread::sleep(pause);
        calls
    }

    /// Commits every other transaction. One is open nearly always, so a change of master meets it.
    fn transact(&self, number: usize) -> Call {
        let began = Instant::now();
        let begun = self.producer.begin(numbered(Kind::Transactional.topic(), number));
        let call = Call::new(began, begun.as_ref().map(|transaction| transaction.receipt()));
        let commits = call.is_ok() && number.is_multiple_of(2);
        let state = if commits { TransactionState::Commit } else { TransactionState::Rollback };
        self.decisions.lock().unwrap().extend(call.id.clone().map(|id| (id, state)));
        thread::sleep(BETWEEN_SINGLES);
        if let Ok(transaction) = begun {
            // An end that fails is left to the check-back.
            let _ = if commits { transaction.commit() } else { transaction.rollback() };
        }
        call
    }
}

/// The sends of one kind by one caller. A message's number is its place here.
pub(super) struct Log<'a> {
    pub(super) caller: &'a Caller,
    pub(super) kind: Kind,
    pub(super) calls: Vec<Call>,
}

/// A thread for each caller and kind.
pub(super) struct Traffic {
    /// For each thread, the number of its rounds in which nothing failed.
    clean_rounds: Vec<AtomicUsize>,
    stopped: AtomicBool,
}

impl Traffic {
    /// Runs `disturb`, with messages flowing before and after it.
    pub(super) fn run(
        callers: &[Caller],
        burst: usize,
        disturb: impl FnOnce(&Self),
    ) -> Vec<Log<'_>> {
        let logs = callers
            .iter()
            .flat_map(|caller| Kind::ALL.map(|kind| Log { caller, kind, calls: Vec::new() }));
        let mut logs = Vec::from_iter(logs);
        let clean_rounds = logs.iter().map(|_| AtomicUsize::new(0)).collect();
        let traffic = &Self { clean_rounds, stopped: AtomicBool::new(false) };
        thread::scope(|scope| {
            for (log, clean_rounds) in logs.iter_mut().zip(&traffic.clean_rounds) {
                scope.spawn(move || {
                    while !traffic.stopped.load(SeqCst) {
                        let calls = log.caller.round(log.kind, log.calls.len(), burst);
                        clean_rounds.fetch_add(calls.iter().all(Call::is_ok).into(), SeqCst);
                        log.calls.extend(calls);
                    }
                });
            }
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
                traffic.wait_until_flowing();
                disturb(traffic);
                traffic.wait_until_flowing();
            }));
            traffic.stopped.store(true, SeqCst);
            outcome.unwrap_or_else(|panic| panic::resume_unwind(panic));
        });
        logs
    }

    /// Waits until every thread has had a few more rounds in which nothing failed.
    pub(super) fn wait_until_flowing(&self) {
        self.wait_for_clean_rounds(4);
    }

    /// Waits until the halves that a change of master has left open are past their first check.
    pub(super) fn wait_for_check_backs(&self) {
        self.wait_for_clean_rounds(28);
    }

    fn wait_for_clean_rounds(&self, count: usize) {
        let targets =
            Vec::from_iter(self.clean_rounds.iter().map(|rounds| rounds.load(SeqCst) + count));
        eventually("every kind of send succeeds again", || {
            self.clean_rounds
                .iter()
                .zip(&targets)
                .all(|(rounds, &target)| rounds.load(SeqCst) >= target)
        });
    }
}
