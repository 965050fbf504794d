//! How long a broker has been taking to answer.

use std::time::{Duration, Instant};

/// What a path is taken to carry until a large request has shown more or less: 1 MiB a second.
const ASSUMED_NANOS_PER_BYTE: f64 = 1e9 / (1 << 20) as f64;
/// A load below this says nothing about a path's rate.
const LARGE: usize = 64 << 10;
/// Older samples keep no message back, so that a broker which has recovered gets to show it.
const FRESH: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct RoundTrips {
    /// One sample for each round trip, so that one pause of the broker is one sample. In
    /// nanoseconds, and zero until there are enough.
    recent: [u64; 4],
    typical: Option<Duration>,
    /// Zero until there are enough samples.
    quickest: Duration,
    sampled_at: Option<Instant>,
    smoothed: Option<Duration>,
    heartbeat: Option<Duration>,
    nanos_per_byte: Option<f64>,
}

/// How much time a message must have left for it to be worth writing.
#[derive(Clone, Copy, Default)]
pub(crate) struct TimeNeeded {
    typical: Duration,
    /// The quickest recent round trip, while the broker is in use.
    least: Option<Duration>,
}

impl TimeNeeded {
    /// A message that has had little of its `timeout` is kept back only by near certainty.
    #[inline]
    pub(crate) fn of(self, timeout: Duration) -> Duration {
        let margin = self.least.map_or(Duration::ZERO, |_| timeout / 16);
        (self.typical * 2 + margin).min(timeout / 2).max(self.least.unwrap_or_default())
    }
}

impl RoundTrips {
    /// A send was stored that had `load` bytes in flight with it. Returns whether
    /// [`typical`](Self::typical) may have changed.
    #[inline]
    pub(super) fn add(
        &mut self,
        (sent_at, sample): (Instant, Duration),
        now: Instant,
        load: usize,
    ) -> bool {
        self.smoothed = Some(self.smoothed.map_or(sample, |old| (old * 7 + sample) / 8));
        if self.sampled_at.is_some_and(|sampled_at| sent_at < sampled_at) {
            return false;
        }
        let [a, b, c, _] = self.recent;
        let newest = sample.as_nanos() as u64;
        self.recent = [newest, a, b, c];
        let (low, high) = (newest.min(a).min(b.min(c)), newest.max(a).min(b.max(c)));
        let second_slowest = high.max(newest.min(a)).max(b.min(c));
        let is_first = self.sampled_at.replace(now).is_none();
        self.quickest = Duration::from_nanos(low);
        self.typical = Some(if is_first { sample } else { Duration::from_nanos(second_slowest) });
        if load >= LARGE {
            self.nanos_per_byte = Some(sample.as_secs_f64() * 1e9 / load as f64);
        }
        true
    }

    pub(super) fn add_heartbeat(&mut self, sample: Duration) {
        self.heartbeat = Some(sample);
    }

    /// For stats: the smoothed time of a send, or before any that of a heartbeat.
    pub(super) fn latency(&self) -> Option<Duration> {
        self.smoothed.or(self.heartbeat)
    }

    /// The slowest of the recent sends but one.
    pub(crate) fn typical(&self) -> Option<Duration> {
        self.typical
    }

    /// How long a response should take that has `load` bytes to wait for.
    #[inline]
    pub(crate) fn expected(&self, load: usize) -> Duration {
        let nanos = load as f64 * self.nanos_per_byte.unwrap_or(ASSUMED_NANOS_PER_BYTE);
        let round_trip = self.typical.or(self.heartbeat).unwrap_or_default();
        round_trip.max(Duration::from_nanos(nanos as u64))
    }

    #[inline]
    pub(super) fn time_needed(&self, now: Instant, is_in_use: bool) -> TimeNeeded {
        let is_fresh = self.sampled_at.is_some_and(|time| is_in_use || now - time < FRESH);
        let least = is_fresh.then_some(self.quickest);
        TimeNeeded { typical: self.typical.unwrap_or_default(), least }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::common::Context;

    const TIMEOUT: Duration = Duration::from_millis(3200);

    fn after(samples: &[u64]) -> (RoundTrips, Instant) {
        let (mut trips, mut now) = (RoundTrips::default(), Context::for_test(|it| it).now);
        for millis in samples {
            let sent_at = now;
            now += Duration::from_millis(*millis);
            trips.add((sent_at, now - sent_at), now, 100);
        }
        (trips, now)
    }

    #[test]
    fn one_pause_is_not_typical() {
        let (trips, now) = after(&[10, 10, 10, 2000]);
        assert_eq!(trips.time_needed(now, true).of(TIMEOUT), Duration::from_millis(220));
    }

    #[test]
    fn a_slow_broker_keeps_messages_back_only_while_that_is_known() {
        let (trips, now) = after(&[5000; 4]);
        assert!(trips.time_needed(now, false).of(TIMEOUT) > TIMEOUT);
        assert_eq!(trips.time_needed(now + FRESH, false).of(TIMEOUT), TIMEOUT / 2);
    }
}
