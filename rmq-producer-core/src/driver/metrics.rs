//! [`Stats`] as counters and gauges of the `metrics` crate.

use std::time::{Duration, Instant};

use metrics::{counter, gauge};

use crate::stats::{Health, Stats};

/// Publishing from a snapshot, this often at most, keeps the recorder off the path of each message.
const INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Publisher {
    group: String,
    published: Stats,
    next_at: Instant,
}

impl Publisher {
    pub(super) fn new(group: &str, now: Instant) -> Self {
        Self { group: group.to_owned(), published: Stats::default(), next_at: now }
    }

    /// Publishes if it is time. If not, returns when it will be, so that no change stays unseen.
    pub(super) fn update(
        &mut self,
        now: Instant,
        stats: impl FnOnce() -> Stats,
    ) -> Option<Instant> {
        if now < self.next_at {
            return Some(self.next_at);
        }
        self.next_at = now + INTERVAL;
        self.publish(stats());
        None
    }

    /// Publishes differences, so that several producers of one group add up.
    pub(super) fn publish(&mut self, new: Stats) {
        let (old, group) = (&self.published, || self.group.clone());
        for ((outcome, new), (_, old)) in outcomes(&new).into_iter().zip(outcomes(old)) {
            counter!("rmq_messages_total", "group" => group(), "outcome" => outcome)
                .increment(new - old);
        }
        counter!("rmq_retries_total", "group" => group()).increment(new.retries - old.retries);
        counter!("rmq_requests_total", "group" => group()).increment(new.requests - old.requests);
        counter!("rmq_sent_bytes_total", "group" => group())
            .increment(new.bytes_sent - old.bytes_sent);
        counter!("rmq_traces_lost_total", "group" => group())
            .increment(new.traces_lost - old.traces_lost);
        gauge!("rmq_held_messages", "group" => group())
            .increment(new.held_messages as f64 - old.held_messages as f64);
        gauge!("rmq_held_bytes", "group" => group())
            .increment(new.held_bytes as f64 - old.held_bytes as f64);
        for broker in &new.brokers {
            let is_healthy = broker.health == Health::Healthy;
            gauge!("rmq_broker_healthy", "group" => group(), "broker" => broker.name.clone())
                .set(u8::from(is_healthy));
        }
        self.published = new;
    }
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
