//! Pacing: how much may wait unsent, so that a loop of `enqueue` expires nothing.

use std::time::{Duration, Instant};

use crate::machine::common::millis;

/// Rates are measured over spans of this length.
const SPAN: Duration = Duration::from_millis(100);
/// A backlog may take this part of the timeout at the measured rate. More would only take memory.
const PART_OF_TIMEOUT: u64 = 128;
/// What may wait for each millisecond of the timeout, whatever has been measured: 64 KiB by default.
const UNPROVEN: u64 = 22;
/// A body is not expected to shrink by more than this.
const MAX_SHRINKAGE: usize = 8;
/// It is expected to shrink only if the path would carry it whole in this part of the timeout.
const PART_FOR_ONE_BODY: u64 = 16;

/// The unsent work for one destination or one broker, counted as bytes.
#[derive(Default)]
pub(super) struct Backlog {
    weight: usize,
    span_began_at: Option<Instant>,
    /// What was written in this span, and in the two before.
    written: [usize; 3],
}

impl Backlog {
    pub(super) fn weight(&self) -> usize {
        self.weight
    }

    /// Whether one more message with `timeout` may join it. Its size does not matter, or small
    /// messages would starve large ones.
    #[inline]
    pub(super) fn has_room(&self, now: Instant, timeout: Duration, least: usize) -> bool {
        let millis = millis(timeout);
        if self.weight <= least.max((UNPROVEN * millis) as usize) {
            return true;
        }
        let best = self.written[0].max(self.written[1]);
        self.weight as u64 <= self.carried(now, best, millis) / PART_OF_TIMEOUT
    }

    /// What a message of `weight` counts for until it is compressed, if the last had this
    /// `shrinkage`. Counted in full, a large body keeps the next from being compressed beside it.
    pub(super) fn expected_weight(
        &self,
        now: Instant,
        timeout: Duration,
        weight: usize,
        shrinkage: usize,
    ) -> usize {
        // One span proves nothing here: a thin link also takes a whole body at once.
        let (millis, steady) = (millis(timeout), self.written[1].min(self.written[2]));
        if weight as u64 > self.carried(now, steady, millis) / PART_FOR_ONE_BODY {
            return weight;
        }
        let certain = weight.min((UNPROVEN * millis) as usize);
        certain + (weight - certain) / shrinkage.min(MAX_SHRINKAGE)
    }

    #[inline]
    pub(super) fn add(&mut self, weight: usize) {
        self.weight += weight;
    }

    pub(super) fn remove(&mut self, weight: usize) {
        self.weight = self.weight.saturating_sub(weight);
    }

    pub(super) fn note_written(&mut self, now: Instant, weight: usize) {
        match self.span_began_at.map(|began_at| now.saturating_duration_since(began_at)) {
            Some(age) if age < SPAN => return self.written[0] += weight,
            Some(age) if age < SPAN * 2 => {
                self.written = [weight, self.written[0], self.written[1]]
            }
            _ => self.written = [weight, 0, 0],
        }
        self.span_began_at = Some(now);
    }

    /// How much is written in `millis` at the rate of a recent span.
    #[inline]
    fn carried(&self, now: Instant, per_span: usize, millis: u64) -> u64 {
        let is_current = self.span_began_at.is_some_and(|began_at| now < began_at + SPAN * 3);
        let per_span = if is_current { per_span as u64 } else { 0 };
        per_span.saturating_mul(millis) / SPAN.as_millis() as u64
    }
}
