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
    others: BTreeSet<(Instant, K)>,
    /// The time, and the position in the queue.
    by_key: FxHashMap<K, (Instant, Option<usize>)>,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        let (queue, front, others, by_key) = Default::default();
        Self { queue, front, others, by_key }
    }
}

impl<K: Copy + Ord + Hash> Timers<K> {
    pub(crate) fn set(&mut self, key: K, time: Instant) {
        // Neither an entry that is due later, nor gaps behind one that stays, may block the queue.
        while let Some(last) = self.queue.back().copied()
            && last.is_none_or(|last| last > (time, key))
        {
            self.queue.pop_back();
            self.set_aside(last);
        }
        if self.queue.len() > 2 * self.by_key.len() + 64 {
            let first = self.queue.front_mut().and_then(Option::take);
            self.set_aside(first);
            self.close_gaps();
        }
        let position = self.front.wrapping_add(self.queue.len());
        let old = self.by_key.insert(key, (time, Some(position)));
        self.queue.push_back(Some((time, key)));
        if let Some(old) = old {
            self.remove(key, old);
        }
    }

    /// Leaves an earlier time alone. That is cheaper for a time that keeps moving on: its owner
    /// looks when the timer fires, and sets it again.
    pub(crate) fn set_by(&mut self, key: K, time: Instant) {
        if self.by_key.get(&key).is_none_or(|(old, _)| time < *old) {
            self.set(key, time);
        }
    }

    pub(crate) fn stop(&mut self, key: K) {
        if let Some(old) = self.by_key.remove(&key) {
            self.remove(key, old);
        }
    }

    #[inline]
    pub(crate) fn next(&self) -> Option<Instant> {
        self.first().map(|(time, _)| *time)
    }

    #[inline]
    pub(crate) fn pop_due(&mut self, now: Instant) -> Option<K> {
        let (_, key) = *self.first().filter(|(time, _)| *time <= now)?;
        self.stop(key);
        Some(key)
    }

    #[inline]
    fn first(&self) -> Option<&(Instant, K)> {
        earlier(self.queue.front().and_then(Option::as_ref), self.others.first())
    }

    fn remove(&mut self, key: K, (time, position): (Instant, Option<usize>)) {
        match position {
            Some(position) => self.queue[position.wrapping_sub(self.front)] = None,
            None => _ = self.others.remove(&(time, key)),
        }
        self.close_gaps();
    }

    fn set_aside(&mut self, entry: Option<(Instant, K)>) {
        if let Some((time, key)) = entry {
            self.by_key.insert(key, (time, None));
            self.others.insert((time, key));
        }
    }

    fn close_gaps(&mut self) {
        while self.queue.front().is_some_and(Option::is_none) {
            self.queue.pop_front();
            self.front = self.front.wrapping_add(1);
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
        for step in 0..50_000 {
            now += Duration::from_millis(below(2));
            // For a while one far timer leads the queue, and the others are stopped before they fire.
            let is_orderly = step % 10_000 < 5000;
            let key = if step % 10_000 == 0 { 0 } else { 1 + below(20) };
            let time = now + Duration::from_millis(if is_orderly { 9000 } else { below(30) });
            if below(2) == 0 || key == 0 {
                timers.set(key, time);
                plain.insert(key, time);
            } else {
                timers.stop(key);
                plain.remove(&key);
            }
            let first = plain.iter().map(|(key, time)| (*time, *key)).min();
            assert_eq!(timers.next(), first.map(|(time, _)| time));
            let due = first.filter(|(time, _)| *time <= now).map(|(_, key)| key);
            assert_eq!(timers.pop_due(now), due);
            due.inspect(|key| _ = plain.remove(key));
            assert!(timers.queue.len() < 200);
        }
    }
}
