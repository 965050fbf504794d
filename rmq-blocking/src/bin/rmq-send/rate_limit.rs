//! `--rate`: when the next message may go.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

/// How much lost time is made up for. A sleep lasts longer than it is asked to.
const SLACK: Duration = Duration::from_millis(5);

pub(crate) struct RateLimit {
    interval: Duration,
    next: Instant,
}

impl RateLimit {
    pub(crate) fn new(rate: NonZeroU32, now: Instant) -> Self {
        // Even a second that begins by making up for lost time then stays within the rate.
        let interval = (Duration::from_secs(1) + SLACK) / rate.get() + Duration::from_nanos(1);
        Self { interval, next: now }
    }

    /// Takes a turn, or tells how long it is until the next.
    pub(crate) fn take_turn(&mut self, now: Instant) -> Result<(), Duration> {
        if now < self.next {
            return Err(self.next - now);
        }
        self.next += (now - self.next).saturating_sub(SLACK) + self.interval;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_second_is_over_the_rate_and_long_sleeps_cost_nothing() {
        const SECOND: Duration = Duration::from_secs(1);
        for rate in [1, 7, 50_000] {
            let mut now = Instant::now();
            let mut rate_limit = RateLimit::new(NonZeroU32::new(rate).unwrap(), now);
            let (rate, mut turns) = (rate as usize, Vec::new());
            // Silent input earns no burst.
            now += 60 * SECOND;
            while turns.len() <= 3 * rate {
                match rate_limit.take_turn(now) {
                    Ok(()) => turns.push(now),
                    Err(wait) => now += wait + Duration::from_millis(1),
                }
            }
            assert!(turns.iter().zip(&turns[rate..]).all(|(first, over)| *over - *first >= SECOND));
            assert!(now - turns[0] < 3 * SECOND + 4 * SLACK);
        }
    }
}
