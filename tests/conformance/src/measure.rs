//! Loads that do not slow down when the producer does, and the figures taken from them.

use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use rmq_producer_core::driver;

use crate::runtime::each;
use crate::{Message, Producer, Receipt, SendError, Stored};

/// How often a blocking load looks for outcomes.
const SWEEP: Duration = Duration::from_millis(50);
/// Goodput is judged over spans of this many seconds.
const SPAN: u32 = 5;

/// One send, as its caller saw it. Times count from the start of the load.
#[derive(Debug, Clone)]
pub struct Call {
    /// Absent if the message was never accepted.
    pub id: Option<String>,
    /// When it was made.
    pub started: Duration,
    /// When its outcome was seen.
    pub ended: Duration,
    /// What its error said, if it failed.
    pub failure: Option<Stored>,
}

impl Call {
    fn new(origin: Instant, started: Duration, outcome: Result<Receipt, SendError>) -> Self {
        let (id, failure) = match outcome {
            Ok(receipt) => (Some(receipt.id()), None),
            Err(error) => (error.id(), Some(error.stored())),
        };
        Self { id: id.map(|id| id.to_string()), started, ended: origin.elapsed(), failure }
    }

    /// How long the caller waited.
    pub fn took(&self) -> Duration {
        self.ended - self.started
    }
}

impl Producer {
    /// Starts `per_second` messages a second whatever becomes of the earlier ones, and waits for
    /// all. Each is a `send` in a task of its own. On blocking threads it is a `try_enqueue`, whose
    /// end is seen up to 50 ms late.
    pub fn offer(&self, messages: impl IntoIterator<Item = Message>, per_second: u32) -> Vec<Call> {
        let origin = Instant::now();
        let paced = &mut messages.into_iter().zip(0..).map(|(message, number)| {
            let due = Duration::from_secs(number) / per_second;
            thread::sleep(due.saturating_sub(origin.elapsed()));
            message
        });
        each!(
            &self.0,
            |producer| offer_from_tasks(producer, paced, origin),
            blocking: offer_from_one_thread(producer, paced, origin)
        )
    }

    /// [`send`](Self::send), with its times counted from `origin`.
    pub fn timed_send(&self, message: Message, origin: Instant) -> Call {
        Call::new(origin, origin.elapsed(), self.send(message))
    }

    /// Polls an `enqueue` once, and neither polls nor drops it again. A thread cannot do that, so
    /// a blocking producer only leaks a delivery.
    pub fn stall_enqueue(&self, message: Message) {
        each!(
            &self.0,
            |producer| {
                let enqueue = Box::leak(Box::new(Box::pin(producer.enqueue(message))));
                std::mem::forget(self.runtime().block_on(smol::future::poll_once(enqueue)));
            },
            blocking: std::mem::forget(producer.try_enqueue(message))
        );
    }
}

fn offer_from_tasks<R: driver::Runtime>(
    producer: &driver::Producer<R>,
    messages: &mut dyn Iterator<Item = Message>,
    origin: Instant,
) -> Vec<Call> {
    let (report, calls) = mpsc::channel();
    for message in messages {
        let (caller, report) = (producer.clone(), report.clone());
        producer.runtime().spawn(async move {
            let call = Call::new(origin, origin.elapsed(), caller.send(message).await);
            report.send(call).expect("the load waits for every call");
        });
    }
    drop(report);
    calls.iter().collect()
}

fn offer_from_one_thread(
    producer: &rmq_blocking::Producer,
    messages: &mut dyn Iterator<Item = Message>,
    origin: Instant,
) -> Vec<Call> {
    let (mut calls, mut open, mut swept) = (Vec::new(), Vec::new(), origin);
    loop {
        match messages.next() {
            Some(message) => open.push((origin.elapsed(), producer.try_enqueue(message))),
            None if open.is_empty() => return calls,
            None => thread::sleep(SWEEP),
        }
        if swept.elapsed() >= SWEEP {
            swept = Instant::now();
            let ended = open.extract_if(.., |(_, accepted)| {
                accepted.as_ref().map_or(true, rmq_blocking::Delivery::is_settled)
            });
            calls.extend(ended.map(|(started, accepted)| {
                Call::new(origin, started, accepted.and_then(rmq_blocking::Delivery::wait))
            }));
        }
    }
}

/// What came of an overload.
#[derive(Debug, Clone, Copy)]
pub struct Goodput {
    /// Calls that ended well.
    pub acknowledged: usize,
    /// Calls that failed with [`Stored::No`].
    pub not_stored: usize,
    /// The other failures.
    pub maybe_stored: usize,
    /// Acknowledgements a second in the worst five seconds.
    pub worst_rate: usize,
}

impl Goodput {
    /// The figures of a load that was offered for `seconds`, which must be five or more.
    pub fn of(calls: &[Call], seconds: u32) -> Self {
        let count = |failure| calls.iter().filter(|call| call.failure == failure).count();
        let in_span = |span: u32| {
            let is_in_span = |call: &&Call| call.ended.as_secs() as u32 / SPAN == span;
            calls.iter().filter(is_in_span).filter(|call| call.failure.is_none()).count()
        };
        let worst = (0..seconds / SPAN).map(in_span).min().expect("the load lasts a span");
        let (acknowledged, not_stored) = (count(None), count(Some(Stored::No)));
        let maybe_stored = calls.len() - acknowledged - not_stored;
        Self { acknowledged, not_stored, maybe_stored, worst_rate: worst / SPAN as usize }
    }

    /// Checks for 90% of `capacity` throughout, and that 99% of failures are certain.
    #[track_caller]
    pub fn assert_sheds(&self, capacity: u32) {
        assert!(self.worst_rate * 10 >= capacity as usize * 9, "{self}");
        assert!(self.maybe_stored * 99 <= self.not_stored, "{self}");
    }
}

impl fmt::Display for Goodput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { acknowledged, not_stored, maybe_stored, worst_rate } = self;
        write!(f, "{acknowledged} Ok, {worst_rate} a second at worst, ")?;
        write!(f, "{not_stored} not stored, {maybe_stored} maybe")
    }
}

/// How a steady stream of sends fared.
#[derive(Debug, Clone, Copy)]
pub struct Latency {
    sent: usize,
    failed: usize,
    p99: Duration,
}

impl Latency {
    /// The figures of one or more calls.
    pub fn of(calls: &[Call]) -> Self {
        let mut times: Vec<_> = calls.iter().map(Call::took).collect();
        times.sort();
        let failed = calls.iter().filter(|call| call.failure.is_some()).count();
        Self { sent: calls.len(), failed, p99: times[times.len() * 99 / 100] }
    }

    /// Checks that nothing failed, and that the p99 is under 50 ms above that of `before`.
    #[track_caller]
    pub fn assert_near(&self, before: &Self) {
        let is_near = self.p99 < before.p99 + Duration::from_millis(50);
        assert!(self.failed == 0 && is_near, "{self}, after {before}");
    }
}

impl fmt::Display for Latency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "p99 {:.1?}, {} of {} failed", self.p99, self.failed, self.sent)
    }
}
