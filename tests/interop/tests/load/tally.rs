//! What callers were told of their sends, held against what is read back.

use std::{
    cell::RefCell,
    collections::{HashMap, VecDeque},
    fmt,
    time::{Duration, Instant},
};

use rmq_conformance::{Message, Producer, Receipt, SendError, Stored};
use rmq_interop::{Cluster, LoadSend};

/// One send, as its caller saw it.
#[derive(Debug)]
pub(crate) struct Call {
    /// Absent if the message was never accepted.
    pub(crate) id: Option<String>,
    pub(crate) took: Duration,
    /// What was said of a failed one, and why it failed.
    pub(crate) failure: Option<(Stored, String)>,
}

impl Call {
    /// A send that has just ended.
    pub(crate) fn new(began: Instant, outcome: Result<&Receipt, &SendError>) -> Self {
        let id = outcome.map_or_else(SendError::id, |receipt| Some(receipt.id()));
        let failure = outcome.err().map(|error| (error.stored(), error.to_string()));
        Self { id: id.map(|id| id.to_string()), took: began.elapsed(), failure }
    }

    /// Enqueues `messages`, with at most `window` unsettled.
    pub(crate) fn pump(
        producer: &Producer,
        messages: impl Iterator<Item = Message>,
        window: usize,
    ) -> Vec<Self> {
        let (starts, mut calls) = (RefCell::new(VecDeque::new()), Vec::new());
        let messages = messages.inspect(|_| starts.borrow_mut().push_back(Instant::now()));
        producer.pump_with(messages, window, |outcome| {
            let began = starts.borrow_mut().pop_front().expect("it was enqueued");
            calls.push(Self::new(began, outcome.as_ref()));
        });
        calls
    }

    pub(crate) fn is_ok(&self) -> bool {
        self.failure.is_none()
    }
}

impl From<LoadSend> for Call {
    fn from(send: LoadSend) -> Self {
        let failure = send.error.map(|error| (Stored::Maybe, error));
        Self { id: Some(send.id), took: send.ended - send.started, failure }
    }
}

/// How often a topic holds each id.
pub(crate) struct Copies(HashMap<String, usize>);

impl Copies {
    pub(crate) fn read(cluster: &Cluster, topic: &str) -> Self {
        let mut copies = HashMap::new();
        for copy in cluster.read_compact(topic).unwrap() {
            *copies.entry(copy.id).or_default() += 1;
        }
        Self(copies)
    }

    pub(crate) fn of(&self, call: &Call) -> usize {
        call.id.as_ref().and_then(|id| self.0.get(id)).copied().unwrap_or(0)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub(crate) ok: usize,
    /// Failed, but perhaps or partly stored.
    pub(crate) maybe: usize,
    pub(crate) no: usize,
    pub(crate) ok_but_missing: usize,
    pub(crate) no_but_present: usize,
    pub(crate) duplicates: usize,
    longest: Duration,
    first_failure: Option<String>,
}

impl Tally {
    pub(crate) fn new<'a>(calls: impl IntoIterator<Item = &'a Call>, copies: &Copies) -> Self {
        let mut tally = Self::default();
        for call in calls {
            let found = copies.of(call);
            tally.duplicates += found.saturating_sub(1);
            tally.longest = tally.longest.max(call.took);
            let Some((stored, reason)) = &call.failure else {
                tally.ok += 1;
                tally.ok_but_missing += usize::from(found == 0);
                continue;
            };
            tally.first_failure.get_or_insert_with(|| reason.clone());
            if *stored == Stored::No {
                tally.no += 1;
                tally.no_but_present += usize::from(found > 0);
            } else {
                tally.maybe += 1;
            }
        }
        tally
    }

    pub(crate) fn failed(&self) -> usize {
        self.maybe + self.no
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { ok, maybe, no, ok_but_missing, no_but_present, duplicates, longest, .. } = self;
        write!(f, "{ok} Ok ({ok_but_missing} missing), {maybe} Maybe, ")?;
        write!(f, "{no} No ({no_but_present} present), {duplicates} duplicates, ")?;
        write!(f, "longest send {longest:.2?}")?;
        self.first_failure.iter().try_for_each(|reason| write!(f, "; first: {reason:.200}"))
    }
}
