//! What a producer does, as series of the `metrics` crate.
//!
//! The recorder is user code. So the task only keeps tallies, of bounded size, and hands them to a
//! thread that calls it.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use metrics::{IntoF64, counter, gauge, histogram};
use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::SmolStr;

use super::sync::{Mutex, lock};
use super::worker::Worker;
use crate::error::{Error, Failure, SendError, Waiting};
use crate::stats::{Health, Stats};

/// This many topics get a label of their own.
const MAX_TOPICS: usize = 100;
/// The label of the rest, which no topic can be named.
const OTHER_TOPICS: SmolStr = SmolStr::new_inline("(other)");

/// What the callers, the task and the recorder's thread have in common.
#[derive(Default)]
pub(super) struct Metrics {
    pub(super) worker: Arc<Worker>,
    /// Whether there was no recorder when one was last looked for.
    is_unheard: AtomicBool,
    failures: Mutex<Failures>,
    /// Differences from this are published, so that several producers of one group add up.
    published: Mutex<Stats>,
}

#[derive(Default)]
struct Failures {
    labelled: FxHashSet<SmolStr>,
    /// Messages by topic and cause, since the last publication.
    counts: FxHashMap<(SmolStr, &'static str), u64>,
}

/// Messages by their latency in microseconds.
pub(super) type Latencies = FxHashMap<u64, usize>;

impl Metrics {
    #[inline]
    pub(super) fn is_unheard(&self) -> bool {
        self.is_unheard.load(Ordering::Relaxed)
    }

    pub(super) fn set_unheard(&self, is_unheard: bool) {
        self.is_unheard.store(is_unheard, Ordering::Relaxed);
    }

    /// Returns whether it is the first since the last publication.
    pub(super) fn count_failure(&self, error: &SendError) -> bool {
        !self.is_unheard() && lock(&self.failures).add(error)
    }

    pub(super) fn record(&self, group: &str, new: Stats, latencies: Latencies) {
        let (group, is_heard) = (|| group.to_owned(), Cell::new(false));
        let failures = std::mem::take(&mut lock(&self.failures).counts);
        gauge!("rmq_held_messages", "group" => group()).increment(Probe(&is_heard));
        self.set_unheard(!is_heard.get());
        if !is_heard.get() {
            return;
        }

        let old = std::mem::replace(&mut *lock(&self.published), new.clone());
        for ((name, new), (_, old)) in levels(&new).into_iter().zip(levels(&old)) {
            gauge!(name, "group" => group()).increment(new as f64 - old as f64);
        }
        for ((name, new), (_, old)) in totals(&new).into_iter().zip(totals(&old)) {
            counter!(name, "group" => group()).increment(new - old);
        }
        for ((outcome, new), (_, old)) in outcomes(&new).into_iter().zip(outcomes(&old)) {
            counter!("rmq_messages_total", "group" => group(), "outcome" => outcome)
                .increment(new - old);
        }
        for ((topic, cause), count) in failures {
            let topic = String::from(topic);
            counter!("rmq_failures_total", "group" => group(), "topic" => topic, "cause" => cause)
                .increment(count);
        }
        for broker in new.brokers {
            gauge!("rmq_broker_healthy", "group" => group(), "broker" => broker.name)
                .set(u8::from(broker.health == Health::Healthy));
        }
        let durations = histogram!("rmq_send_duration_seconds", "group" => group());
        for (micros, count) in latencies {
            durations.record_many(Duration::from_micros(micros), count);
        }
    }
}

impl Failures {
    /// Returns whether these are the first since the last publication.
    fn add(&mut self, error: &SendError) -> bool {
        let is_first = self.counts.is_empty();
        // The messages of a batch that is refused for its topics all count under the first's.
        let topic = error.messages().first().map_or(OTHER_TOPICS, |it| self.label(&it.topic));
        let count = self.counts.entry((topic, cause_label(error.cause()))).or_default();
        *count += error.messages().len() as u64;
        is_first
    }

    fn label(&mut self, topic: &SmolStr) -> SmolStr {
        if self.labelled.len() < MAX_TOPICS && rmq_proto::name::check_topic(topic).is_ok() {
            self.labelled.insert(topic.clone());
        }
        self.labelled.get(topic).cloned().unwrap_or(OTHER_TOPICS)
    }
}

/// A zero that tells whether it was read. `metrics` has no other way to ask whether a recorder
/// listens: a handle reads its argument only if one does.
struct Probe<'a>(&'a Cell<bool>);

impl IntoF64 for Probe<'_> {
    fn into_f64(self) -> f64 {
        self.0.set(true);
        0.0
    }
}

fn levels(stats: &Stats) -> [(&'static str, usize); 3] {
    [
        ("rmq_held_messages", stats.held_messages),
        ("rmq_held_bytes", stats.held_bytes),
        ("rmq_paused_keys", stats.paused_keys),
    ]
}

fn totals(stats: &Stats) -> [(&'static str, u64); 4] {
    [
        ("rmq_retries_total", stats.retries),
        ("rmq_requests_total", stats.requests),
        ("rmq_sent_bytes_total", stats.bytes_sent),
        ("rmq_traces_lost_total", stats.traces_lost),
    ]
}

fn outcomes(stats: &Stats) -> [(&'static str, u64); 5] {
    [
        ("acknowledged", stats.acknowledged),
        ("written_oneway", stats.written_oneway),
        ("not_stored", stats.failed_not_stored),
        ("maybe_stored", stats.failed_maybe_stored),
        ("not_durable", stats.failed_not_durable),
    ]
}

fn cause_label(cause: &Error) -> &'static str {
    match cause {
        Error::Invalid(_) => "invalid",
        Error::Vetoed { .. } => "vetoed",
        Error::Full | Error::TimedOut(Waiting::Room) => "no_room",
        Error::KeyPaused { .. } | Error::TooManyPausedKeys => "key_paused",
        Error::TopicNotFound { .. } => "topic_not_found",
        Error::TimedOut(Waiting::Route)
        | Error::NoNameServer { .. }
        | Error::Discovery(_)
        | Error::NoWritableQueue { .. }
        | Error::UnknownQueue(_) => "no_route",
        Error::TimedOut(Waiting::Credentials) | Error::NoCredentials { .. } => "no_credentials",
        Error::TimedOut(Waiting::Connection) => "connection",
        Error::TimedOut(_) => "timeout",
        Error::Authentication(_) => "access_denied",
        Error::NotDurable(_) => "not_durable",
        Error::Failed(attempt) => match attempt.failure() {
            Failure::Connect(_) | Failure::Connecting | Failure::Disconnected(_) => "connection",
            Failure::Silent => "timeout",
            Failure::Malformed(_) => "unreadable",
            Failure::Response { .. } => "refused",
        },
        Error::Closed => "closed",
        _ => "other",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probe_tells_a_live_handle_from_none() {
        let is_heard = Cell::new(false);
        metrics::Gauge::noop().increment(Probe(&is_heard));
        assert!(!is_heard.get());
        let live = Arc::new(metrics::atomics::AtomicU64::new(0));
        metrics::Gauge::from_arc(live).increment(Probe(&is_heard));
        assert!(is_heard.get());
    }
}
