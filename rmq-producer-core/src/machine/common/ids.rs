//! Message ids.

use std::time::Instant;

use rmq_proto::MessageId;

use super::WallClock;

const DAY_MILLIS: u64 = 24 * 60 * 60 * 1000;
/// A clock that goes back by less is waited for.
const MAX_LEAD_MILLIS: u64 = 1000;
/// Odd, so that prefixes do not come round, and large, so that none runs into a neighbour's.
const PREFIX_STEP: u128 = 0x9E37_79B9_7F4A_7C15_F39D;

/// Makes ids that never repeat, however fast they are asked for and wherever the clock jumps.
pub(crate) struct IdSource {
    /// Random where Java has an IP address and a process id, which containers share.
    producer: u128,
    /// Milliseconds since the epoch, above a 16-bit counter. It only grows under one prefix.
    last: u64,
    day: u64,
    month_start_day: u64,
    /// The last id, and until when the next differs from it only in the counter.
    latest: Option<(MessageId, Instant)>,
}

impl IdSource {
    pub(crate) fn new(seed: u128) -> Self {
        Self { producer: seed ^ (seed >> 80), last: 0, day: 0, month_start_day: 0, latest: None }
    }

    #[inline]
    pub(crate) fn next(&mut self, now: Instant, wall: &WallClock) -> MessageId {
        match &self.latest {
            Some((id, until)) if now < *until && self.last as u16 != u16::MAX => {
                self.last += 1;
                id.with_counter(self.last as u16)
            }
            _ => {
                let (epoch_millis, until) = wall.millisecond(now);
                let id = self.next_at(epoch_millis);
                self.latest = Some((id, until));
                id
            }
        }
    }

    /// The time of day has been set, and may have jumped.
    pub(crate) fn clock_changed(&mut self) {
        self.latest = None;
    }

    fn next_at(&mut self, epoch_millis: u64) -> MessageId {
        // Tools look a message up by the time in its id, so ids follow the clock under a new prefix.
        if epoch_millis + MAX_LEAD_MILLIS < self.last >> 16 {
            self.producer = self.producer.wrapping_add(PREFIX_STEP);
            self.last = 0;
        }
        self.last = (self.last + 1).max(epoch_millis << 16);
        let millis = self.last >> 16;
        if millis / DAY_MILLIS != self.day {
            self.day = millis / DAY_MILLIS;
            self.month_start_day = self.day - days_into_month(self.day);
        }
        // An id holds only the time within the month, so each month gets its own prefix.
        let [_, _, _, _, _, _, producer @ ..] =
            (self.producer ^ (u128::from(self.month_start_day) << 48)).to_be_bytes();
        MessageId::new(
            producer,
            (millis - self.month_start_day * DAY_MILLIS) as u32,
            self.last as u16,
        )
    }
}

/// Whole days since the first of the month, in UTC. Years are counted from March, so that the leap
/// day comes last and the months follow a five-month pattern of 153 days.
fn days_into_month(days_since_epoch: u64) -> u64 {
    let day_of_era = (days_since_epoch + 719_468) % 146_097;
    let year = (day_of_era - day_of_era / 1460 + day_of_era / 36_524 - day_of_era / 146_096) / 365;
    let day_of_year = day_of_era - (365 * year + year / 4 - year / 100);
    (5 * day_of_year + 2) % 153 / 5
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    #[test]
    fn months_have_their_lengths() {
        // 1 January 2023 and on, through a leap year.
        let mut day = 19_358;
        for february in [28, 29] {
            for length in [31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31] {
                assert!((0..length).all(|offset| days_into_month(day + offset) == offset));
                day += length;
            }
        }
    }

    #[test]
    fn an_id_holds_the_time_within_its_month() {
        let second_of_march_2024 = 1_709_337_600_000;
        let id = IdSource::new(7).next_at(second_of_march_2024 + 5);
        assert_eq!(u64::from_str_radix(&id[20..28], 16), Ok(DAY_MILLIS + 5));
    }

    #[test]
    fn ids_follow_a_clock_that_goes_back_and_still_never_repeat() {
        let (mut ids, noon) = (IdSource::new(7), 19_358 * DAY_MILLIS + DAY_MILLIS / 2);
        let first = ids.next_at(noon);
        ids.next_at(noon + DAY_MILLIS / 3);
        let again = ids.next_at(noon);
        assert_eq!(first[20..], again[20..]);
        assert_ne!(first, again);
    }

    #[test]
    fn ids_of_one_millisecond_are_those_that_would_be_made_afresh() {
        let start = crate::machine::common::Context::for_test(|it| it).now;
        let wall = WallClock::new(start, UNIX_EPOCH + Duration::from_micros(1_709_337_600_000_700));
        let (mut ids, mut afresh) = (IdSource::new(7), IdSource::new(7));
        // More than the counter holds at one instant, and then a few in each millisecond.
        for step in 0..70_100_u32 {
            let now = start + Duration::from_micros(100) * step.saturating_sub(70_000);
            assert_eq!(ids.next(now, &wall), afresh.next_at(wall.epoch_millis(now)));
        }
    }

    #[test]
    fn the_same_moment_of_two_months_gives_two_ids() {
        let mut ids = IdSource::new(7);
        assert_ne!(ids.next_at(19_358 * DAY_MILLIS), ids.next_at(19_389 * DAY_MILLIS));
    }
}
