//! The task's part in metrics: it times messages, and says when to publish.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::metrics::Latencies;
use super::shared::Shared;
use super::worker::Urgency;
use crate::machine::Settled;
use crate::stats::Stats;
use crate::user_code::contain;

/// The recorder is called this often at most.
const INTERVAL: Duration = Duration::from_secs(1);
/// While there is none, one is looked for this often at most.
const SEARCH_INTERVAL: Duration = Duration::from_secs(10);
/// Latencies that agree in this many leading bits are counted together.
const LATENCY_BITS: u32 = 8;

#[derive(Default)]
pub(super) struct Meter {
    latencies: Latencies,
    published_at: Option<Instant>,
}

impl Meter {
    #[inline]
    pub(super) fn count<T>(&mut self, shared: &Shared, now: Instant, settled: &Settled<T>) {
        if shared.metrics.is_unheard() {
            return;
        }
        let messages = match &settled.outcome {
            // A one-way message has no receipt.
            Ok(receipts) => receipts.len().max(1),
            Err(error) => {
                shared.metrics.count_failure(error);
                error.messages().len()
            }
        };
        let latency = now.saturating_duration_since(settled.called_at);
        *self.latencies.entry(rounded_micros(latency)).or_default() += messages;
    }

    /// Publishes if it is time. If not, returns when it will be, so that no change stays unseen.
    pub(super) fn update(&mut self, shared: &Arc<Shared>, now: Instant) -> Option<Instant> {
        let is_unheard = shared.metrics.is_unheard();
        let interval = if is_unheard { SEARCH_INTERVAL } else { INTERVAL };
        if let Some(due) = self.published_at.map(|at| at + interval).filter(|due| now < *due) {
            return (!is_unheard).then_some(due);
        }
        self.published_at = Some(now);
        // The tallies grow while a slow recorder is busy, and no jobs pile up.
        if !shared.metrics.worker.is_done() {
            return Some(now + INTERVAL);
        }
        self.publish(shared, shared.stats());
        None
    }

    /// Publishes the rest, and takes this producer's part out of the group's gauges.
    pub(super) fn finish(&mut self, shared: &Arc<Shared>) {
        let last = Stats { held_messages: 0, held_bytes: 0, paused_keys: 0, ..shared.stats() };
        self.publish(shared, last);
    }

    fn publish(&mut self, shared: &Arc<Shared>, stats: Stats) {
        // Unit tests run the driver under loom, which has no thread to spare for a recorder.
        if cfg!(test) {
            return shared.metrics.set_unheard(true);
        }
        let (owner, latencies) = (shared.clone(), std::mem::take(&mut self.latencies));
        shared.run(&shared.metrics.worker, Urgency::Now, move || {
            contain("recorder", || owner.metrics.record(&owner.settings().group, stats, latencies));
        });
    }
}

/// Rounds down by less than 1%, which bounds the number of different values.
#[inline]
fn rounded_micros(latency: Duration) -> u64 {
    let micros = u64::try_from(latency.as_micros()).unwrap_or(u64::MAX);
    let dropped = (u64::BITS - micros.leading_zeros()).saturating_sub(LATENCY_BITS);
    micros >> dropped << dropped
}

#[cfg(test)]
mod tests {
    use rustc_hash::FxHashSet;

    use super::*;

    #[test]
    fn latencies_are_few_and_close() {
        let mut values = FxHashSet::default();
        for micros in (0..60_000_000).step_by(97) {
            let rounded = rounded_micros(Duration::from_micros(micros));
            assert!(micros - rounded <= micros / 100, "{micros} became {rounded}");
            values.insert(rounded);
        }
        assert!(values.len() < 3000, "{}", values.len());
    }
}
