//! The ordering keys that callers are refused for, until they resume them.

use std::collections::{BTreeMap, BTreeSet};

use smol_str::SmolStr;

use crate::error::Error;

/// Trees, since users' keys may be chosen to collide.
#[derive(Default)]
pub(super) struct PausedKeys {
    topics_by_key: BTreeMap<SmolStr, BTreeSet<SmolStr>>,
    count_by_topic: BTreeMap<SmolStr, usize>,
}

impl PausedKeys {
    pub(super) fn len(&self) -> usize {
        self.topics_by_key.len()
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &SmolStr> {
        self.topics_by_key.keys()
    }

    pub(super) fn pause(&mut self, topic: SmolStr, key: SmolStr) {
        if self.topics_by_key.entry(key).or_default().insert(topic.clone()) {
            *self.count_by_topic.entry(topic).or_default() += 1;
        }
    }

    /// Returns whether it was paused.
    pub(super) fn resume(&mut self, key: &str) -> bool {
        let Some(topics) = self.topics_by_key.remove(key) else { return false };
        for topic in topics {
            match self.count_by_topic.remove(&topic) {
                Some(count @ 2..) => drop(self.count_by_topic.insert(topic, count - 1)),
                _ => continue,
            }
        }
        true
    }

    /// With a `limit`, a topic that has had its part in reaching it may pause no more keys.
    #[inline]
    pub(super) fn check(&self, topic: &str, key: &str, limit: Option<usize>) -> Result<(), Error> {
        if self.topics_by_key.get(key).is_some_and(|topics| topics.contains(topic)) {
            return Err(Error::KeyPaused { key: key.to_owned() });
        }
        let has_part = |limit| self.count_by_topic.get(topic).is_some_and(|own| *own > limit / 8);
        match limit {
            Some(limit) if self.len() >= limit && has_part(limit) => Err(Error::TooManyPausedKeys),
            _ => Ok(()),
        }
    }
}
