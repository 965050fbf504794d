//! When the task writes. A write costs far more than a message in it, so the task lets messages
//! gather where that delays no outcome.

use std::time::{Duration, Instant};

/// How often in a row the task lets callers run first, when it expects more of them.
const MAX_YIELDS: u8 = 4;
/// This many commands wait for no others. The broker then works on their messages while more come.
const MAX_GATHERED: usize = 512;
/// The same for a far broker. It is sent more requests at once, and the caller of each waits long
/// enough as it is.
const MAX_GATHERED_IF_FAR: usize = 64;
const FAR: Duration = Duration::from_millis(2);
/// A message that its caller has compressed counts for this many more, which take as long to come.
const COMPRESSED_WEIGHT: usize = 64;
/// Writes and reads are put off only for a broker that has this many requests to work on.
pub(super) const LEAST_QUEUE: usize = 8;
/// Nothing is put off for longer, since a message may be for an idle broker, or a broker may stall.
pub(super) const LONGEST_WAIT: Duration = Duration::from_millis(1);

/// What a turn does about messages that could leave.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Plan {
    Write,
    /// Callers who were told an outcome mostly come back with another message, so they run first.
    Yield,
    /// A broker has a queue to work through, and its responses will wake the task.
    Hold,
}

/// What a turn has found.
#[derive(Clone, Copy, Default)]
pub(super) struct Findings {
    /// The number of commands taken.
    pub(super) arrivals: usize,
    /// How many of them are messages that their callers have compressed.
    pub(super) compressed: usize,
    /// Whether one of them must not be held back.
    pub(super) is_urgent: bool,
    /// Whether callers are about to be told, while others' messages may be ready to leave.
    pub(super) has_outcomes_and_sends: bool,
    /// The requests that queue at the broker which has just answered.
    pub(super) queue: usize,
    /// That broker's round trip when nothing queues.
    pub(super) round_trip: Duration,
}

#[derive(Default)]
pub(super) struct Coalescer {
    /// Callers who have been told an outcome, and have yet to come back.
    returning: usize,
    /// The commands taken since the last write.
    gathered: usize,
    /// The yields since the last write, and when they must end.
    yields: Option<(u8, Instant)>,
    hold: Option<Hold>,
}

#[derive(Clone, Copy)]
struct Hold {
    until: Instant,
    /// It also ends when the broker's queue is down to this.
    low_water: usize,
}

impl Coalescer {
    #[inline]
    pub(super) fn plan(&mut self, now: Instant, found: Findings) -> Plan {
        self.returning = self.returning.saturating_sub(found.arrivals);
        self.gathered += found.arrivals + COMPRESSED_WEIGHT * found.compressed;
        let goes_on = |it: &Hold| !found.is_urgent && now < it.until && found.queue > it.low_water;
        self.hold = self.hold.filter(goes_on);
        if self.hold.is_some() {
            return Plan::Hold;
        }
        // An executor may run the task straight after the first caller, so it yields again.
        let expects_more = found.arrivals > 0 && self.returning > 0;
        let most = if found.round_trip < FAR { MAX_GATHERED } else { MAX_GATHERED_IF_FAR };
        self.yields = match self.yields {
            _ if self.gathered >= most => None,
            None if expects_more || found.has_outcomes_and_sends => Some((1, now + LONGEST_WAIT)),
            None => None,
            Some((count, until)) if expects_more && count < MAX_YIELDS && now < until => {
                Some((count + 1, until))
            }
            Some(_) => {
                self.returning = 0;
                None
            }
        };
        if self.yields.is_some() {
            return Plan::Yield;
        }
        self.gathered = 0;
        Plan::Write
    }

    /// All that could leave has been written, and a broker now has this `queue`.
    #[inline]
    pub(super) fn wrote(&mut self, now: Instant, queue: usize) {
        let hold = || Hold { until: now + LONGEST_WAIT, low_water: queue * 2 / 3 };
        self.hold = (queue >= LEAST_QUEUE).then(hold);
    }

    pub(super) fn told(&mut self, callers: usize) {
        self.returning += callers;
    }

    /// When the hold ends, if there is one.
    pub(super) fn held_until(&self) -> Option<Instant> {
        self.hold.map(|hold| hold.until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE: Findings = Findings {
        arrivals: 1,
        compressed: 0,
        is_urgent: false,
        has_outcomes_and_sends: false,
        queue: 0,
        round_trip: Duration::ZERO,
    };

    #[test]
    fn a_lone_caller_is_never_kept_waiting() {
        let (mut coalescer, now) = (Coalescer::default(), Instant::now());
        for _ in 0..10 {
            assert_eq!(coalescer.plan(now, ONE), Plan::Write);
            coalescer.wrote(now, 1);
            assert_eq!(coalescer.plan(now, Findings::default()), Plan::Write);
            coalescer.told(1);
        }
    }

    #[test]
    fn callers_who_do_not_come_back_are_not_waited_for() {
        let (mut coalescer, now) = (Coalescer::default(), Instant::now());
        coalescer.told(64);
        assert_eq!(coalescer.plan(now, ONE), Plan::Yield);
        assert_eq!(coalescer.plan(now, Findings::default()), Plan::Write);
        assert_eq!(coalescer.plan(now, ONE), Plan::Write);
    }

    #[test]
    fn a_broker_is_not_left_idle_until_a_long_window_has_refilled() {
        for (arrivals, round_trip) in [(300, Duration::ZERO), (40, FAR)] {
            let (mut coalescer, now) = (Coalescer::default(), Instant::now());
            coalescer.told(2000);
            let plans =
                [Findings { arrivals, round_trip, ..ONE }; 4].map(|it| coalescer.plan(now, it));
            assert_eq!(plans, [Plan::Yield, Plan::Write, Plan::Yield, Plan::Write]);
        }
    }

    #[test]
    fn a_broker_is_not_left_idle_while_a_crowd_compresses() {
        let (mut coalescer, now) = (Coalescer::default(), Instant::now());
        coalescer.told(64);
        let half = Findings { arrivals: 32, compressed: 32, ..ONE };
        assert_eq!(coalescer.plan(now, half), Plan::Write);
    }

    #[test]
    fn a_slow_executor_gets_one_yield() {
        let (mut coalescer, now) = (Coalescer::default(), Instant::now());
        coalescer.told(64);
        assert_eq!(coalescer.plan(now, ONE), Plan::Yield);
        assert_eq!(coalescer.plan(now + LONGEST_WAIT, ONE), Plan::Write);
    }

    #[test]
    fn a_hold_ends_with_a_third_of_the_queue_with_time_or_with_urgency() {
        let (now, queued) = (Instant::now(), Findings { queue: 21, ..ONE });
        for (at, found) in [
            (now, Findings { queue: 20, ..queued }),
            (now + LONGEST_WAIT, queued),
            (now, Findings { is_urgent: true, ..queued }),
        ] {
            let mut coalescer = Coalescer::default();
            coalescer.wrote(now, 30);
            assert_eq!(coalescer.plan(now, queued), Plan::Hold);
            assert_eq!(coalescer.plan(at, found), Plan::Write);
            assert_eq!(coalescer.held_until(), None);
        }
    }
}
