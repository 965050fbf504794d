//! A table of timers, keyed by what is due.

use std::collections::{BTreeSet, VecDeque};
use std::hash::Hash;
use std::time::Instant;

use rustc_hash::FxHashMap;

/// The earlier of two times, either of which may be absent.
#[inline]
pub(crate) fn earlier<T: Ord>(one: Option<T>, other: Option<T>) -> Option<T> {
    match (one, other) {
        (Some(one), Some(other)) => Some(one.min(other)),
        (one, other) => one.or(other),
    }
}

/// Each key has at most one time.
pub(crate) struct Timers<K> {
    /// Those set last, in the order that they are due, with gaps for those stopped since. The timer
    /// of a request is mostly due after all others that are here, and never gets further.
    queue: VecDeque<Option<(Instant, K)>>,
    /// The position of the queue's front, counted from its first entry ever.
    front: usize,
    gaps: usize,
    others: BTreeSet<(Instant, K)>,
    /// The time, and the position in the queue. One that was [started](Self::start) is here only
    /// once it has left the queue.
    by_key: FxHashMap<K, (Instant, Option<Position>)>,
}

/// Where a timer joined the queue. It may have left since.
#[derive(Clone, Copy, Default)]
pub(crate) struct Position(usize);

impl<K> Default for Timers<K> {
    fn default() -> Self {
        let (queue, front, gaps, others, by_key) = Default::default();
        Self { queue, front, gaps, others, by_key }
    }
}

impl<K: Copy + Ord + Hash> Timers<K> {
    pub(crate) fn set(&mut self, key: K, time: Instant) {
        self.stop(key);
        let position = self.start(key, time);
        self.by_key.insert(key, (time, Some(position)));
    }

    /// Leaves an earlier time alone. That is cheaper for a time that keeps moving on: its owner
    /// looks when the timer fires, and sets it again.
    pub(crate) fn set_by(&mut self, key: K, time: Instant) {
        if self.by_key.get(&key).is_none_or(|(old, _)| time < *old) {
            self.set(key, time);
        }
    }

    pub(crate) fn stop(&mut self, key: K) {
        match self.by_key.remove(&key) {
            Some((_, Some(position))) => drop(self.take(position.0.wrapping_sub(self.front))),
            Some((time, None)) => drop(self.others.remove(&(time, key))),
            None => {}
        }
    }

    /// [`set`](Self::set) with no lookup, for a key that has no time. A key is either always
    /// set and stopped, or always started and [cancelled](Self::cancel).
    #[inline]
    pub(crate) fn start(&mut self, key: K, time: Instant) -> Position {
        let is_in_the_way = |last: &Option<_>| last.is_none_or(|last| last > (time, key));
        if self.queue.back().is_some_and(is_in_the_way) || self.has_many_gaps() {
            self.clear_way(is_in_the_way);
        }
        self.queue.push_back(Some((time, key)));
        Position(self.front.wrapping_add(self.queue.len() - 1))
    }

    /// [`stop`](Self::stop), for a key that was last [started](Self::start) at `position`.
    #[inline]
    pub(crate) fn cancel(&mut self, key: K, position: Position) {
        let index = position.0.wrapping_sub(self.front);
        match self.queue.get(index) {
            Some(Some((_, queued))) if *queued == key => drop(self.take(index)),
            _ => self.stop(key),
        }
    }

    #[inline]
    pub(crate) fn next(&self) -> Option<Instant> {
        self.first().map(|(time, _)| *time)
    }

    #[inline]
    pub(crate) fn pop_due(&mut self, now: Instant) -> Option<K> {
        let (_, key) = *self.first().filter(|(time, _)| *time <= now)?;
        self.cancel(key, Position(self.front));
        self.by_key.remove(&key);
        Some(key)
    }

    #[inline(always)]
    fn first(&self) -> Option<&(Instant, K)> {
        earlier(self.queue.front().and_then(Option::as_ref), self.others.first())
    }

    #[inline]
    fn has_many_gaps(&self) -> bool {
        self.gaps > self.queue.len() / 2 + 32
    }

    /// Neither an entry that is due later, nor gaps behind one that stays, may block the queue.
    #[cold]
    fn clear_way(&mut self, is_in_the_way: impl Fn(&Option<(Instant, K)>) -> bool) {
        while let Some(last) = self.queue.pop_back_if(|last| is_in_the_way(last)) {
            self.gaps -= usize::from(last.is_none());
            self.set_aside(last);
        }
        if self.has_many_gaps() {
            let first = self.take(0);
            self.set_aside(first);
        }
    }

    /// The queue never begins with a gap.
    #[inline]
    fn take(&mut self, index: usize) -> Option<(Instant, K)> {
        let entry = self.queue[index].take();
        self.gaps += 1;
        while self.queue.pop_front_if(|first| first.is_none()).is_some() {
            (self.front, self.gaps) = (self.front.wrapping_add(1), self.gaps - 1);
        }
        entry
    }

    fn set_aside(&mut self, entry: Option<(Instant, K)>) {
        if let Some((time, key)) = entry {
            self.by_key.insert(key, (time, None));
            self.others.insert((time, key));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::time::Duration;

    use super::super::Context;
    use super::*;

    #[test]
    fn a_key_fires_once_at_its_last_time() {
        let (mut timers, start) = (Timers::default(), Context::for_test(|it| it).now);
        let at = |seconds| start + Duration::from_secs(seconds);
        timers.set('a', at(1));
        timers.set('a', at(5));
        timers.set('b', at(3));
        timers.set_by('b', at(9));
        timers.set('c', at(2));
        timers.stop('c');

        assert_eq!(timers.pop_due(at(2)), None);
        let fired: Vec<_> = std::iter::from_fn(|| timers.pop_due(at(5))).collect();
        assert_eq!((fired, timers.next()), (vec!['b', 'a'], None));
    }

    #[test]
    fn it_agrees_with_a_plain_list_and_stays_small() {
        let (mut timers, mut plain) = (Timers::default(), BTreeMap::new());
        let (mut now, mut seed) = (Context::for_test(|it| it).now, 1_u64);
        let mut below = |limit: u64| {
            seed = seed.wrapping_mul(0x9E37_79B9_7F4A_7C15).wrapping_add(1);
            (seed >> 32) % limit
        };
        let mut positions = [Position::default(); 21];
        for step in 0..50_000 {
            now += Duration::from_millis(below(2));
            // For a while one far timer leads the queue, and the others are stopped before they fire.
            let is_orderly = step % 10_000 < 5000;
            let key = if step % 10_000 == 0 { 0 } else { 1 + below(20) };
            let time = now + Duration::from_millis(if is_orderly { 9000 } else { below(30) });
            if below(2) == 0 || key == 0 {
                if key % 2 == 0 {
                    timers.set(key, time);
                } else {
                    timers.cancel(key, positions[key as usize]);
                    positions[key as usize] = timers.start(key, time);
                }
                plain.insert(key, time);
            } else {
                match key % 2 {
                    0 => timers.stop(key),
                    _ => timers.cancel(key, positions[key as usize]),
                }
                plain.remove(&key);
            }
            let first = plain.iter().map(|(key, time)| (*time, *key)).min();
            assert_eq!(timers.next(), first.map(|(time, _)| time));
            let due = first.filter(|(time, _)| *time <= now).map(|(_, key)| key);
            assert_eq!(timers.pop_due(now), due);
            due.inspect(|key| _ = plain.remove(key));
            assert!(timers.queue.len() < 200 && timers.by_key.len() <= plain.len());
        }
    }
}
