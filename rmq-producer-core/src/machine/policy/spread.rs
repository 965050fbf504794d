//! Which queue gets a request. A queue is one consumer's work, so each gets as many messages.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

use crate::machine::common::{BrokerId, TopicRoute};
use crate::one_or_many::OneOrMany;

/// A request may take its queue this many messages past an even share. Less would cost merging.
const LEAD: u64 = 64;
/// In a steady flood it may take an eighth of what the queue has had in this time, if that is more.
const FLOOD_SPAN: Duration = Duration::from_millis(50);
/// A queue is owed no more than this, however long its broker has been the slower one.
const MAX_LAG: u64 = 4096;

/// Whether a broker can take the next request.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Availability {
    Ready,
    /// In a moment, which is worth waiting for if its queues are behind.
    Soon,
    /// Not now. Its queues make up for it later.
    Busy,
    /// Passed over for a healthier one. Its queues are owed nothing when it is back.
    Avoided,
}

/// How many messages each queue of a topic has had.
#[derive(Default)]
pub(crate) struct Spread {
    hosts: OneOrMany<Host>,
    queues: u64,
    total: u64,
    /// The count that the last queue to be picked had.
    level: u64,
    /// When the current span ends, and the messages of that span and of the one before.
    span_ends_at: Option<Instant>,
    recent: [u64; 2],
}

struct Host {
    broker: BrokerId,
    queues: BinaryHeap<Reverse<Tally>>,
    was_avoided: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Tally {
    messages: u64,
    /// Breaks ties, so that single messages go round in the order of the list.
    turn: usize,
    queue_id: u32,
}

#[derive(Clone, Copy)]
pub(crate) struct Pick {
    host: usize,
    pub(crate) broker: BrokerId,
    pub(crate) queue_id: u32,
    /// How many of the waiting messages the queue may take.
    pub(crate) share: usize,
}

impl Spread {
    /// `start` keeps short-lived producers from all beginning at the same queue.
    pub(crate) fn new(route: &TopicRoute, start: usize) -> Self {
        let host = |broker: &BrokerId| Host {
            broker: *broker,
            queues: BinaryHeap::new(),
            was_avoided: false,
        };
        let mut spread =
            Self { hosts: route.writable.iter().map(host).collect(), ..Self::default() };
        let len = route.queues.len();
        for (index, (queue, host)) in route.queues.iter().zip(&route.hosts).enumerate() {
            if let Some(Ok(host)) = host.map(|host| route.writable.binary_search(&host)) {
                let turn = (index + len - start % len) % len;
                let tally = Tally { messages: 0, turn, queue_id: queue.id };
                spread.hosts[host].queues.push(Reverse(tally));
                spread.queues += 1;
            }
        }
        spread
    }

    /// The queue that has had the fewest messages, among those whose broker is ready.
    #[inline]
    pub(crate) fn pick(
        &mut self,
        now: Instant,
        waiting: usize,
        mut availability: impl FnMut(BrokerId) -> Availability,
    ) -> Option<Pick> {
        let (mut best, mut soonest) = (None::<(Tally, usize)>, u64::MAX);
        for (index, host) in self.hosts.iter_mut().enumerate() {
            let availability = availability(host.broker);
            if availability == Availability::Avoided {
                host.was_avoided = true;
            } else if std::mem::take(&mut host.was_avoided) {
                self.total += host.raise_to(self.level);
            }
            match (availability, host.queues.peek()) {
                (Availability::Ready, Some(Reverse(tally)))
                    if best.is_none_or(|it| *tally < it.0) =>
                {
                    best = Some((*tally, index));
                }
                (Availability::Soon, Some(Reverse(tally))) => soonest = soonest.min(tally.messages),
                _ => {}
            }
        }
        let (Tally { messages, queue_id, .. }, host) = best?;
        let lead = self.lead(now);
        if messages.saturating_sub(soonest) > lead / 2 {
            return None;
        }
        let owed = (self.total / self.queues).saturating_sub(messages);
        let share = owed + (waiting as u64).div_ceil(self.queues) + lead;
        Some(Pick { host, broker: self.hosts[host].broker, queue_id, share: share as usize })
    }

    /// The queue of the last [`pick`](Self::pick) was sent `messages`.
    #[inline]
    pub(crate) fn record(&mut self, pick: Pick, messages: usize) {
        self.recent[0] += messages as u64;
        let Some(mut first) = self.hosts[pick.host].queues.peek_mut() else { return };
        let Reverse(tally) = &mut *first;
        let level = tally.messages.max(self.level.saturating_sub(MAX_LAG));
        self.total += level - tally.messages + messages as u64;
        tally.messages = level + messages as u64;
        self.level = self.level.max(level);
    }

    #[inline]
    fn lead(&mut self, now: Instant) -> u64 {
        if self.span_ends_at.is_none_or(|end| end <= now) {
            let follows_on = self.span_ends_at.is_some_and(|end| now < end + FLOOD_SPAN);
            self.recent = [0, if follows_on { self.recent[0] } else { 0 }];
            self.span_ends_at = Some(now + FLOOD_SPAN);
        }
        match self.recent[0].max(self.recent[1]) / 8 {
            ..=LEAD => LEAD,
            flood => (flood / self.queues).clamp(LEAD, MAX_LAG / 4),
        }
    }
}

impl Host {
    /// Returns how much was added.
    #[cold]
    fn raise_to(&mut self, level: u64) -> u64 {
        let mut tallies = std::mem::take(&mut self.queues).into_vec();
        let mut added = 0;
        for Reverse(tally) in &mut tallies {
            added += level.saturating_sub(tally.messages);
            tally.messages = tally.messages.max(level);
        }
        self.queues = tallies.into();
        added
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use slotmap::SlotMap;

    use super::*;
    use crate::machine::common::Context;

    fn spread() -> (Spread, [BrokerId; 2]) {
        let mut ids = SlotMap::with_key();
        let brokers = [ids.insert(()), ids.insert(())];
        (Spread::new(&TopicRoute::for_test(&brokers, 4), 0), brokers)
    }

    fn start() -> Instant {
        Context::for_test(|it| it).now
    }

    /// Sends a burst, and gives how many messages each queue took.
    fn burst(
        (spread, now): (&mut Spread, Instant),
        mut waiting: usize,
        avoided: Option<BrokerId>,
    ) -> Vec<usize> {
        let mut taken = BTreeMap::<_, usize>::new();
        let availability =
            |id| if Some(id) == avoided { Availability::Avoided } else { Availability::Ready };
        while waiting > 0 {
            let pick = spread.pick(now, waiting, availability).unwrap();
            let count = pick.share.min(waiting);
            spread.record(pick, count);
            *taken.entry((pick.broker, pick.queue_id)).or_default() += count;
            waiting -= count;
        }
        taken.into_values().collect()
    }

    #[test]
    fn a_burst_is_cut() {
        let taken = burst((&mut spread().0, start()), 1000, None);
        assert!(taken.iter().all(|count| *count <= 200), "{taken:?}");
    }

    #[test]
    fn a_flood_is_cut_less_while_it_lasts_and_stays_even() {
        let (mut spread, now) = (spread().0, start());
        (0..100).for_each(|_| drop(burst((&mut spread, now), 500, None)));
        assert_eq!(burst((&mut spread, now), 500, None), [500]);
        let tallies = || spread.hosts.iter().flat_map(|it| &it.queues).map(|it| it.0.messages);
        assert!(tallies().max().unwrap() * 10 <= tallies().min().unwrap() * 11);
        assert_eq!(spread.lead(now + FLOOD_SPAN * 2), LEAD);
    }

    #[test]
    fn a_broker_that_is_back_is_owed_nothing() {
        let ((mut spread, [a, b]), now) = (spread(), start());
        (0..1000).for_each(|_| drop(burst((&mut spread, now), 1, Some(b))));
        let mut next = || {
            let pick = spread.pick(now, 1, |_| Availability::Ready).unwrap();
            spread.record(pick, 1);
            pick.broker
        };
        assert_eq!((0..20).filter(|_| next() == a).count(), 8);
    }
}
