//! Messages that pause between two attempts.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use slotmap::SlotMap;

use crate::machine::common::{BrokerId, Context, LaneId, MessageKey, RetryId, Timer, TopicId};
use crate::machine::policy::Pause;

/// How often a long pause has the route looked up, to hear of a new master.
const LOOK_AGAIN: Duration = Duration::from_millis(400);

/// Messages that failed together, and go on together.
pub(super) struct Retry {
    pub(super) lane: LaneId,
    pub(super) topic: TopicId,
    /// The broker that failed them.
    pub(super) broker: BrokerId,
    pub(super) messages: Vec<MessageKey>,
    pub(super) doubts_route: bool,
}

pub(super) enum Due {
    Retry(Retry),
    /// The pause goes on, and the route may be the cause.
    Lookup(TopicId),
}

struct Pausing {
    retry: Retry,
    earliest: Instant,
    latest: Instant,
}

#[derive(Default)]
pub(super) struct Retries {
    pausing: SlotMap<RetryId, Pausing>,
    /// The pauses that a sign of recovery would shorten.
    by_cause: FxHashMap<BrokerId, FxHashMap<TopicId, Vec<RetryId>>>,
}

impl Retries {
    pub(super) fn add(&mut self, cx: &mut Context, retry: Retry, pause: Pause) {
        let (earliest, latest) = (cx.now + pause.shortest, cx.now + pause.longest);
        let ids = self.by_cause.entry(retry.broker).or_default().entry(retry.topic).or_default();
        ids.push(self.pausing.insert(Pausing { retry, earliest, latest }));
        cx.timers.set(Timer::Retry(ids[ids.len() - 1]), latest.min(cx.now + LOOK_AGAIN));
    }

    pub(super) fn handle_timer(&mut self, cx: &mut Context, id: RetryId) -> Option<Due> {
        let Pausing { retry, latest, .. } = self.pausing.get(id)?;
        if cx.now < *latest {
            cx.timers.set(Timer::Retry(id), (cx.now + LOOK_AGAIN).min(*latest));
            return retry.doubts_route.then_some(Due::Lookup(retry.topic));
        }
        let retry = self.pausing.remove(id)?.retry;
        if let Some(topics) = self.by_cause.get_mut(&retry.broker) {
            topics.entry(retry.topic).or_default().retain(|other| *other != id);
            if topics[&retry.topic].is_empty() {
                topics.remove(&retry.topic);
            }
        }
        Some(Due::Retry(retry))
    }

    /// `broker` works again: for `topic`, or for all.
    #[inline]
    pub(super) fn shorten(&mut self, cx: &mut Context, broker: BrokerId, topic: Option<TopicId>) {
        if !self.pausing.is_empty() {
            self.bring_forward(cx, Some(broker), topic, |pausing| pausing.earliest);
        }
    }

    /// There is somewhere new to try: another master of `broker`, or other queues of `topic`.
    pub(super) fn end(
        &mut self,
        cx: &mut Context,
        broker: Option<BrokerId>,
        topic: Option<TopicId>,
    ) {
        let now = cx.now;
        self.bring_forward(cx, broker, topic, |_| now);
    }

    fn bring_forward(
        &mut self,
        cx: &mut Context,
        broker: Option<BrokerId>,
        topic: Option<TopicId>,
        to: impl Fn(&Pausing) -> Instant,
    ) {
        let mut bring = |id: &RetryId| {
            let pausing = &mut self.pausing[*id];
            pausing.latest = pausing.latest.min(to(pausing));
            cx.timers.set_by(Timer::Retry(*id), pausing.latest);
        };
        for (_, topics) in self.by_cause.iter().filter(|(id, _)| broker.is_none_or(|it| it == **id))
        {
            match topic {
                Some(topic) => topics.get(&topic).into_iter().flatten().for_each(&mut bring),
                None => topics.values().flatten().for_each(&mut bring),
            }
        }
    }
}
