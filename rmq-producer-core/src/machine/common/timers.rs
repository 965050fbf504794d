//! A table of timers, keyed by what is due.

use std::collections::BTreeSet;
use std::hash::Hash;
use std::time::Instant;

use rustc_hash::FxHashMap;

/// Each key has at most one time.
pub(crate) struct Timers<K> {
    by_time: BTreeSet<(Instant, K)>,
    by_key: FxHashMap<K, Instant>,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self { by_time: BTreeSet::new(), by_key: FxHashMap::default() }
    }
}

impl<K: Copy + Ord + Hash> Timers<K> {
    pub(crate) fn set(&mut self, key: K, time: Instant) {
        match self.by_key.insert(key, time) {
            Some(old) if old == time => return,
            Some(old) => drop(self.by_time.remove(&(old, key))),
            None => {}
        }
        self.by_time.insert((time, key));
    }

    /// Leaves an earlier time alone. That is cheaper for a time that keeps moving on: its owner
    /// looks when the timer fires, and sets it again.
    pub(crate) fn set_by(&mut self, key: K, time: Instant) {
        if self.by_key.get(&key).is_none_or(|old| time < *old) {
            self.set(key, time);
        }
    }

    pub(crate) fn stop(&mut self, key: K) {
        if let Some(time) = self.by_key.remove(&key) {
            self.by_time.remove(&(time, key));
        }
    }

    pub(crate) fn next(&self) -> Option<Instant> {
        self.by_time.first().map(|(time, _)| *time)
    }

    pub(crate) fn pop_due(&mut self, now: Instant) -> Option<K> {
        self.next().filter(|next| *next <= now)?;
        let (_, key) = self.by_time.pop_first()?;
        self.by_key.remove(&key);
        Some(key)
    }
}

#[cfg(test)]
mod tests {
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
}
