//! How much may be in flight to one broker.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use crate::machine::common::Context;
use crate::prepare::REQUEST_WEIGHT;

const INITIAL: usize = 192 << 10;
/// Delay alone does not shrink the window below a load that the path has carried in good time. That
/// floor lies between these, and a busy response removes it.
const FLOORS: RangeInclusive<usize> = 4 * REQUEST_WEIGHT..=64 << 10;
/// 4,096 small requests, well under the 10,000 that a broker queues.
const CEILING: usize = 4096 * REQUEST_WEIGHT;

/// Queueing is kept between these. One caller's flood delays the others by as much, and brokers shed
/// requests that have queued for 200 ms.
const GROW_BELOW: Duration = Duration::from_millis(15);
const SHRINK_ABOVE: Duration = Duration::from_millis(35);
/// A broker that has stored nothing for this long is not working through a queue.
const STALLED_AFTER: Duration = Duration::from_millis(1);
/// For this long after a busy response, delay may shrink the window below the floor.
const BUSY_MEMORY: Duration = Duration::from_secs(30);

/// A delay-based congestion window: it grows until requests begin to queue on the way to the
/// broker or inside it. What does not fit waits in a lane, where it merges and can still time out.
///
/// A request stops counting once a later one is answered. It is then no longer on the way, and
/// whatever holds it up must not hold up its neighbours.
pub(crate) struct Window {
    limit: usize,
    floor: usize,
    /// The weight of all requests so far.
    sent: u64,
    /// How much of that the broker is known to have read.
    read: u64,
    /// The end of the newest request that it has stored.
    stored: u64,
    unanswered: usize,
    /// The number of requests so far, and that of the newest one stored, if it had to queue.
    requests: u32,
    queued_request: Option<u32>,
    /// Until when the broker counts as working through that queue.
    stalled_at: Option<Instant>,
    /// The round trip with no queueing, as far as it has been seen.
    base: Option<Duration>,
    /// The quickest round trip of all, which is not given up as `base` is.
    least: Duration,
    /// Requests sent before this cannot show the effect of the last cut.
    last_cut: Option<Instant>,
    busy_at: Option<Instant>,
}

/// A request's place in the window.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Flight {
    pub(crate) weight: usize,
    /// What was in flight once it had left.
    pub(crate) load: usize,
    end: u64,
    number: u32,
}

impl Default for Window {
    fn default() -> Self {
        Self {
            limit: INITIAL,
            floor: *FLOORS.start(),
            sent: 0,
            read: 0,
            stored: 0,
            unanswered: 0,
            requests: 0,
            queued_request: None,
            stalled_at: None,
            base: None,
            least: Duration::MAX,
            last_cut: None,
            busy_at: None,
        }
    }
}

impl Window {
    pub(crate) fn limit(&self) -> usize {
        self.limit
    }

    #[inline]
    pub(crate) fn has_room(&self) -> bool {
        self.in_flight() < self.limit
    }

    /// The size of the largest merged request. A second follows it, so that the path is not idle.
    /// A busy broker gets fewer requests, and not smaller ones.
    #[inline]
    pub(crate) fn request_limit(&self) -> usize {
        self.limit.max(self.floor) * 2 / 3
    }

    /// How many part-filled requests one lane may have in flight. Two keep a near broker busy;
    /// a far one gets one more for each millisecond, so that no message waits long for a slot.
    #[inline]
    pub(crate) fn merge_slots(&self) -> u32 {
        2 + self.base().as_millis().min(30) as u32
    }

    /// The round trip with no queueing, or zero until one has been seen.
    #[inline]
    pub(crate) fn base(&self) -> Duration {
        self.base.unwrap_or_default()
    }

    /// Forgets what it has learnt, for another master.
    pub(super) fn restart(&mut self) {
        let Self { sent, unanswered, requests, .. } = *self;
        *self = Self { sent, read: sent, stored: sent, unanswered, requests, ..Self::default() };
    }

    /// How many requests follow the newest one stored, if that spent most of its time in a queue.
    /// Else they are on their way, and the broker may be idle.
    #[inline]
    pub(crate) fn queue(&self, now: Instant) -> usize {
        self.queued_request
            .filter(|_| self.unanswered > 0 && Some(now) < self.stalled_at)
            .map_or(0, |number| self.requests.wrapping_sub(number) as usize)
    }

    #[inline]
    pub(super) fn in_flight(&self) -> usize {
        self.unanswered.min((self.sent - self.read) as usize)
    }

    #[inline]
    pub(super) fn take(&mut self, weight: usize) -> Flight {
        self.sent += weight as u64;
        self.unanswered += weight;
        self.requests = self.requests.wrapping_add(u32::from(weight > 0));
        Flight { weight, ..self.mark() }
    }

    /// The place of a request that is no send, such as a probe.
    #[inline]
    pub(super) fn mark(&self) -> Flight {
        Flight { weight: 0, load: self.in_flight(), end: self.sent, number: self.requests }
    }

    #[inline]
    pub(super) fn release(&mut self, flight: Flight) {
        self.unanswered -= flight.weight;
    }

    /// The broker has read all up to this request.
    #[inline]
    pub(super) fn on_read(&mut self, flight: Flight) {
        self.read = self.read.max(flight.end);
    }

    /// The broker stored a request, which has been released.
    #[inline]
    pub(super) fn on_stored(
        &mut self,
        cx: &Context,
        flight: Flight,
        (sent_at, round_trip): (Instant, Duration),
    ) {
        let now = cx.now;
        let base = self.base.map_or(round_trip, |base| base.min(round_trip));
        let in_flight = self.in_flight() + flight.weight;
        // An ordered lane has one request, which the window may have cut to half of its limit.
        let is_used = in_flight * 3 >= self.limit;
        let is_overtaken = flight.end < self.stored;
        (self.base, self.stored) = (Some(base), self.stored.max(flight.end));
        self.on_read(flight);

        let (queued, load) = (round_trip - base, flight.load);
        if !is_overtaken {
            self.queued_request = (queued > base * 2 && !base.is_zero()).then_some(flight.number);
        }
        self.stalled_at = self.queued_request.map(|_| now + STALLED_AFTER);
        self.least = self.least.min(round_trip);
        self.move_floor(cx.settings.timeout, load, round_trip);
        // The front of a burst meets no queue, and says little about what a full window would.
        let queued_when_full = || queued.as_micros() * self.limit.max(load) as u128;
        if is_used && queued_when_full() < GROW_BELOW.as_micros() * load as u128 {
            self.limit = (self.limit + flight.weight).min(CEILING);
        } else if queued > SHRINK_ABOVE && !is_overtaken && self.may_cut(sent_at, now) {
            let sheds = self.busy_at.is_some_and(|busy_at| now - busy_at < BUSY_MEMORY);
            let floor = if sheds { REQUEST_WEIGHT } else { self.floor };
            if self.limit > floor && (sheds || load.max(in_flight) > *FLOORS.start()) {
                let in_time = self.load_in_time(cx.settings.timeout, load, round_trip);
                self.limit = (self.limit * 2 / 3).min(in_time).max(floor);
            } else {
                // Little is in flight and it is still slow, so the path itself has changed.
                self.base = Some(round_trip);
            }
        }
    }

    /// The broker turned away a request for flow control.
    pub(super) fn on_busy(&mut self, sent_at: Instant, now: Instant) {
        // A cut for delay may have been too gentle, so only one for the same cause counts.
        if self.busy_at.is_none_or(|busy_at| sent_at >= busy_at) {
            (self.busy_at, self.last_cut) = (Some(now), Some(now));
            self.limit = (self.limit.min(self.unanswered + REQUEST_WEIGHT) / 2).max(REQUEST_WEIGHT);
        }
    }

    /// The load that would have queued for an eighth of the `timeout`, by a request that had `load`.
    fn load_in_time(&self, timeout: Duration, load: usize, round_trip: Duration) -> usize {
        (load as f64 * (timeout / 8).div_duration_f64(round_trip - self.least)) as usize
    }

    /// A load that has queued for half of that raises the floor, and one that was nearly late lowers it.
    #[inline]
    fn move_floor(&mut self, timeout: Duration, load: usize, round_trip: Duration) {
        if round_trip - self.least <= timeout / 16 {
            self.floor = self.floor.max(load).min(*FLOORS.end());
        } else if round_trip > timeout / 2 {
            let in_time = self.load_in_time(timeout, load, round_trip);
            self.floor = self.floor.min(in_time).max(*FLOORS.start());
        }
    }

    /// Allows one cut for each round trip.
    fn may_cut(&mut self, sent_at: Instant, now: Instant) -> bool {
        let may_cut = self.last_cut.is_none_or(|last_cut| sent_at >= last_cut);
        if may_cut {
            self.last_cut = Some(now);
        }
        may_cut
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_requests_behind_one_that_has_queued_are_a_queue() {
        let (mut window, mut cx) = (Window::default(), Context::for_test(|it| it));
        let (sent_at, flights) = (cx.now, [0; 20].map(|_| window.take(REQUEST_WEIGHT)));
        let mut queue_after = |index: usize, millis| {
            cx.now = sent_at + Duration::from_millis(millis);
            window.release(flights[index]);
            window.on_stored(&cx, flights[index], (sent_at, cx.now - sent_at));
            window.queue(cx.now)
        };
        assert_eq!(queue_after(0, 2), 0);
        assert_eq!(queue_after(1, 3), 0);
        assert_eq!(queue_after(9, 7), 10);
        assert_eq!(queue_after(2, 8), 10);
        assert_eq!(window.queue(cx.now + STALLED_AFTER), 0);
    }

    #[test]
    fn an_overtaken_request_leaves_room_for_others() {
        let mut window = Window::default();
        let stuck = window.take(INITIAL);
        assert!(!window.has_room());
        window.on_read(window.mark());
        assert!(window.has_room());

        let next = window.take(100);
        window.release(stuck);
        assert_eq!((next.load, window.in_flight()), (100, 100));
    }
}
