//! Accepted messages, until their outcome: lanes, deadlines, ordering keys, retries and flushes.

mod deadlines;
mod flushes;
mod gaps;
mod gathering;
mod lanes;
mod messages;
mod pins;
mod request;
mod retries;
mod topic;

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use slotmap::SecondaryMap;

use self::gaps::{Gaps, ordering_key};
use self::gathering::Gathering;
pub(crate) use self::lanes::{Lane, LaneKey};
use self::lanes::{LaneKind, Lanes};
use self::messages::Messages;
pub(crate) use self::messages::Place;
use self::pins::Pins;
pub(crate) use self::request::{SendFrame, Sending, Target};
use self::retries::{Due, Retries, Retry};
use self::topic::TopicLanes;
use super::common::{
    BrokerId, Call, Context, LaneId, MessageKey, Notice, Pending, RetryId, Sender, Timer, TopicId,
    TopicRoute,
};
use super::policy::{Availability, Pause, Pick};
use crate::error::{Error, Waiting};
use crate::message::Placement;
use crate::prepare::{Class, Compressed, Prepared};
use crate::style::SendStyle;

pub(crate) struct Outbox<T> {
    messages: Messages<T>,
    lanes: Lanes,
    topics: SecondaryMap<TopicId, TopicLanes>,
    gaps: Gaps,
    pins: Pins,
    retries: Retries,
    /// The lanes that wait for more messages to join them.
    lingering: BTreeSet<LaneId>,
    may_linger: bool,
    /// Messages that have yet to be compressed, oldest first.
    uncompressed: VecDeque<MessageKey>,
    failed: VecDeque<(Box<Pending<T>>, Error)>,
    /// Where each topic's round over its queues begins.
    start: usize,
}

impl<T> Outbox<T> {
    pub(crate) fn new(start: usize) -> Self {
        let (messages, lanes, topics, gaps, pins, retries) = Default::default();
        let (lingering, uncompressed, failed) = Default::default();
        Self {
            messages,
            lanes,
            topics,
            gaps,
            pins,
            retries,
            lingering,
            may_linger: true,
            uncompressed,
            failed,
            start,
        }
    }

    #[inline(always)]
    pub(crate) fn accept(
        &mut self,
        cx: &mut Context,
        topic: TopicId,
        pending: Box<Pending<T>>,
    ) -> MessageKey {
        let prepared = &pending.prepared;
        let pinned = self.pins.lane(topic, prepared);
        let state = topic_mut(&mut self.topics, topic);
        state.uses += 1;
        let kind = LaneKind { class: prepared.class, is_compressing: prepared.should_compress() };
        let lanes = &mut self.lanes;
        let lane = pinned.unwrap_or_else(|| match prepared.placement() {
            Placement::OrderingKey(_) => state.ordered_lane(lanes, topic, prepared),
            Placement::Queue(queue) => {
                state.lane(lanes, topic, LaneKey::Chosen { kind, queue: queue.clone() })
            }
            Placement::Any | Placement::Selector(_) => {
                state.lane(lanes, topic, LaneKey::Any { kind, avoid: None })
            }
        });
        let is_paused = self.gaps.is_behind_gap(topic, prepared, u64::MAX);

        let key = self.messages.insert(pending, lane);
        self.messages.join((cx, lanes), (lane, key), VecDeque::push_back);
        if kind.is_compressing {
            self.uncompressed.push_back(key);
        }
        if pinned.is_some() {
            self.pins.pin(topic, &mut self.messages[key]);
        }
        if is_paused {
            self.fail_behind_gap(cx, key);
        }
        key
    }

    /// Takes out a message that has succeeded.
    #[inline(always)]
    pub(crate) fn remove(&mut self, key: MessageKey) -> Option<Box<Pending<T>>> {
        let mut entry = self.messages.remove(&mut self.lanes, key)?;
        let topic = self.lanes[entry.lane].topic;
        self.topics[topic].uses -= 1;
        self.pins.unpin(topic, &mut entry);
        Some(entry.pending)
    }

    /// Ends a message with an error, which [`poll_failed`](Self::poll_failed) then gives.
    #[cold]
    pub(crate) fn fail(&mut self, cx: &mut Context, key: MessageKey, cause: Error) {
        let Some((lane, sequence)) = self.messages.get(key).map(|it| (it.lane, it.sequence)) else {
            return;
        };
        let Some(pending) = self.remove(key) else { return };
        // A caller of `send` sees its failure before it sends more. One of `enqueue` may not, so
        // the key stops rather than leave a gap that nobody notices.
        let Prepared { topic, style, .. } = &pending.prepared;
        if let Some(key) = ordering_key(&pending.prepared).filter(|_| *style == SendStyle::Enqueue)
            && self.gaps.pause(self.lanes[lane].topic, key, sequence, lane)
        {
            cx.feedback.notices.push(Notice::Paused { topic: topic.clone(), key: key.clone() });
        }
        self.failed.push_back((pending, cause));
    }

    pub(crate) fn poll_failed(&mut self, cx: &mut Context) -> Option<(Box<Pending<T>>, Error)> {
        if self.failed.is_empty() {
            self.sweep(cx);
        }
        self.failed.pop_front()
    }

    pub(crate) fn has_failed(&self) -> bool {
        !self.failed.is_empty()
    }

    /// If the message is in a lane that cannot send, how much more would fill a request there.
    pub(crate) fn room_behind(&self, cx: &Context, key: MessageKey) -> Option<usize> {
        let entry = self
            .messages
            .get(key)
            .filter(|it| it.place == Place::Waiting && it.pending.history.is_none())?;
        let lane = &self.lanes[entry.lane];
        // Ordering keys of one account may wait in several lanes.
        let is_sole = matches!(lane.key, LaneKey::Any { .. }) && !self.has_ready_lane();
        is_sole.then(|| cx.settings.max_merge_bytes.saturating_sub(lane.bytes))
    }

    pub(crate) fn get(&self, key: MessageKey) -> Option<&Pending<T>> {
        self.messages.get(key).map(|entry| &*entry.pending)
    }

    pub(crate) fn get_mut(&mut self, key: MessageKey) -> Option<&mut Pending<T>> {
        self.messages.get_mut(key).map(|entry| &mut *entry.pending)
    }

    pub(crate) fn place(&self, key: MessageKey) -> (LaneId, Place) {
        (self.messages[key].lane, self.messages[key].place)
    }

    pub(crate) fn lane(&self, id: LaneId) -> &Lane {
        &self.lanes[id]
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    /// Oldest first.
    pub(crate) fn keys(&self) -> Vec<MessageKey> {
        self.messages.keys()
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.messages.next_deadline()
    }

    #[inline(always)]
    pub(crate) fn pop_expired(&mut self, now: Instant) -> Option<MessageKey> {
        self.messages.pop_expired(now)
    }

    #[inline(always)]
    pub(crate) fn forget_settled(&mut self) {
        self.messages.forget_settled();
    }

    pub(crate) fn flush(&mut self, call: Call) {
        self.messages.flush(call);
        std::mem::take(&mut self.lingering).into_iter().for_each(|lane| self.lanes.wake(lane));
    }

    pub(crate) fn poll_flushed(&mut self) -> Option<Call> {
        self.messages.pop_flushed()
    }

    pub(crate) fn stop_lingering(&mut self) {
        self.may_linger = false;
        std::mem::take(&mut self.lingering).into_iter().for_each(|lane| self.lanes.wake(lane));
    }

    /// Messages that were behind the failed one have failed, or will when their attempt does.
    pub(crate) fn resume(&mut self, key: &str) {
        self.gaps.resume(key);
    }

    #[inline(always)]
    pub(crate) fn wake(&mut self, lane: LaneId) {
        self.lanes.wake(lane);
    }

    #[inline]
    pub(crate) fn has_ready_lane(&self) -> bool {
        self.lanes.has_ready()
    }

    pub(crate) fn pop_ready_lane(&mut self) -> Option<LaneId> {
        self.lanes.pop_ready()
    }

    pub(crate) fn park(&mut self, lane: LaneId, broker: BrokerId) {
        self.lanes.park(lane, broker);
    }

    pub(crate) fn unpark(&mut self, broker: BrokerId) -> Option<LaneId> {
        self.lanes.unpark(broker)
    }

    pub(crate) fn wake_parked(&mut self, broker: BrokerId) {
        while let Some(lane) = self.lanes.unpark(broker) {
            self.lanes.wake(lane);
        }
    }

    pub(crate) fn parked_count(&self, broker: BrokerId) -> usize {
        self.lanes.parked_count(broker)
    }

    /// The topics that have messages waiting for `broker`.
    pub(crate) fn topics_waiting_for(&self, broker: BrokerId) -> impl Iterator<Item = TopicId> {
        self.lanes.parked(broker).map(Lane::topic)
    }

    /// The lane's first message, unless the lane itself holds it back: for order, for compression
    /// or for others to join it.
    #[inline]
    pub(crate) fn due_head(
        &mut self,
        cx: &mut Context,
        id: LaneId,
    ) -> Option<(MessageKey, &Pending<T>)> {
        self.sweep(cx);
        let lane = &self.lanes[id];
        if lane.is_ordered() && lane.has_in_flight() {
            return None;
        }
        match lane.reroute_at {
            Some(time) if time <= cx.now => self.reroute(cx, id),
            Some(time) => cx.timers.set_by(Timer::Lane(id), time),
            None => {}
        }
        let key = self.messages.head(&mut self.lanes[id])?;
        let (lane, entry) = (&self.lanes[id], &self.messages[key]);
        let pending = &*entry.pending;
        if (lane.is_pausing && pending.history.is_some()) || pending.prepared.should_compress() {
            return None;
        }
        if cx.settings.linger.is_zero() {
            return Some((key, pending));
        }
        let lingers_until = pending.accepted_at + cx.settings.linger;
        let lingers = cx.now < lingers_until
            && matches!(pending.prepared.class, Class::Mergeable { .. })
            && lane.bytes < cx.settings.max_merge_bytes
            && entry.sequence > lane.hurry_through
            && (self.may_linger && !self.messages.is_flushing() && pending.history.is_none());
        if lingers {
            self.lingering.insert(id);
            cx.timers.set_by(Timer::Lane(id), lingers_until);
        }
        (!lingers).then_some((key, pending))
    }

    /// Whether the name servers have answered since the message came.
    pub(crate) fn is_looked_up(&self, key: MessageKey) -> bool {
        let entry = &self.messages[key];
        entry.sequence <= self.topics[self.lanes[entry.lane].topic].looked_up_through
    }

    pub(crate) fn merge_limit(&self, cx: &Context, topic: TopicId) -> usize {
        self.topics[topic].merge_limit.unwrap_or(cx.settings.max_merge_bytes)
    }

    /// The queue for the lane's next request. `availability` is asked of each of the topic's brokers.
    #[inline(always)]
    pub(crate) fn pick(
        &mut self,
        (now, lane): (Instant, LaneId),
        availability: impl Fn(&Lane, BrokerId) -> Availability,
    ) -> Option<Pick> {
        let lane = &self.lanes[lane];
        self.topics[lane.topic].spread.pick(now, lane.count, |broker| availability(lane, broker))
    }

    /// Takes the lane's first message, and those behind it that may share its request. Any that
    /// has less time left than is `needed` for its timeout fails instead.
    #[inline(always)]
    pub(crate) fn gather(
        &mut self,
        cx: &mut Context,
        (id, target, pick): (LaneId, Target, Option<Pick>),
        needed: impl Fn(Duration) -> Duration,
    ) -> Option<Sending> {
        let topic = self.lanes[id].topic;
        let (sending, most) =
            (Sending::new(cx, id, topic, target), pick.map_or(usize::MAX, |it| it.share));
        let mut request = Gathering::new(sending, most, self.topics[topic].takes_keyless, needed);
        while let Some(late) = request.fill(cx, &mut self.messages, &mut self.lanes[id]) {
            // In order, a failure can change what may follow it, and what came before.
            let (is_first, is_ordered) = (request.sending.count == 0, self.lanes[id].is_ordered());
            if is_first || !is_ordered {
                self.fail(cx, late, Error::TimedOut(Waiting::Turn));
            }
            if is_first || is_ordered {
                break;
            }
        }
        let sending = request.sending;
        if sending.messages.is_empty() {
            return None;
        }
        let (lane, state) = (&mut self.lanes[id], &mut self.topics[topic]);
        lane.request_left(target.broker, sending.weight());
        if lane.is_ordered() {
            lane.sent.extend_from_slice(&sending.messages);
        }
        state.uses += 1;
        pick.inspect(|pick| state.spread.record(*pick, sending.count));
        Some(sending)
    }

    pub(crate) fn frame<'a>(
        &'a self,
        cx: &'a Context,
        sending: &'a Sending,
        broker: &'a str,
    ) -> SendFrame<'a, T> {
        SendFrame::new(cx, &self.messages, sending, broker)
    }

    /// The lane no longer waits for this request.
    #[inline]
    pub(crate) fn request_ended(&mut self, sending: &Sending) {
        self.lanes[sending.lane].request_ended(sending.target.broker, sending.weight());
        self.lanes.wake(sending.lane);
        self.topics[sending.topic].uses -= 1;
    }

    /// A broker has stored the request, whose messages are still here.
    #[inline]
    pub(crate) fn request_stored(&mut self, cx: &mut Context, sending: &Sending) {
        self.retries.shorten(cx, sending.target.broker, Some(sending.topic));
        let single = self.get(sending.messages[0]).filter(|_| sending.count == 1);
        if single.is_some_and(|pending| !pending.prepared.first().message.has_keys) {
            self.topics[sending.topic].takes_keyless = true;
        }
    }

    /// Has messages of a failed request tried again after their pauses.
    pub(crate) fn retry(
        &mut self,
        cx: &mut Context,
        sending: &Sending,
        mut messages: Vec<(MessageKey, Pause)>,
        doubts_route: bool,
    ) {
        messages.retain(|(key, _)| self.may_go_on(cx, *key));
        let (lane, topic, broker) = (sending.lane, sending.topic, sending.target.broker);
        let is_ordered = self.lanes[lane].is_ordered();
        // They share one pause, so only those that are alike go together.
        let are_alike = |(_, a): &(_, Pause), (_, b): &(_, Pause)| {
            is_ordered
                || (a.shortest.abs_diff(b.shortest) <= a.shortest / 8
                    && a.longest.abs_diff(b.longest) <= a.longest / 8)
        };
        for group in messages.chunk_by(are_alike).rev() {
            let pause = self.shared_pause(cx, group);
            let messages = group.iter().map(|(key, _)| *key).collect();
            let mut retry = Retry { lane, topic, broker, messages, doubts_route };
            if is_ordered || pause.longest.is_zero() {
                self.put_back(cx, lane, &std::mem::take(&mut retry.messages), Some(broker));
            }
            if !pause.longest.is_zero() {
                self.lanes[lane].is_pausing = is_ordered;
                self.retries.add(cx, retry, pause);
            }
        }
    }

    /// A merged request was refused, perhaps for one of its messages, so each goes again alone.
    pub(crate) fn split(&mut self, cx: &mut Context, sending: &Sending) {
        self.topics[sending.topic].merge_limit =
            Some(self.merge_limit(cx, sending.topic).min(sending.size / 2));
        let singles: Vec<_> =
            sending.messages.iter().copied().filter(|key| self.may_go_on(cx, *key)).collect();
        singles.iter().for_each(|key| self.messages[*key].pending.prepared.class = Class::Alone);
        self.put_back(cx, sending.lane, &singles, None);
    }

    /// Gives a topic to look up again, if the pause goes on.
    pub(crate) fn handle_retry_timer(&mut self, cx: &mut Context, id: RetryId) -> Option<TopicId> {
        match self.retries.handle_timer(cx, id)? {
            Due::Lookup(topic) => return Some(topic),
            Due::Retry(Retry { lane, broker, messages, .. }) => {
                self.lanes.get_mut(lane)?.is_pausing = false;
                self.put_back(cx, lane, &messages, Some(broker));
            }
        }
        None
    }

    /// The broker answers on a new connection.
    pub(crate) fn broker_recovered(&mut self, cx: &mut Context, broker: BrokerId) {
        self.retries.shorten(cx, broker, None);
    }

    pub(crate) fn broker_moved(&mut self, cx: &mut Context, broker: BrokerId) {
        self.retries.end(cx, Some(broker), None);
    }

    /// Places messages by `route` from now on.
    pub(crate) fn set_route(&mut self, cx: &mut Context, topic: TopicId, route: &Arc<TopicRoute>) {
        let start = self.start + self.topics.len();
        let state = topic_mut(&mut self.topics, topic);
        let has_changed = state.set_route(route.clone(), start);
        let lanes = state.lanes();
        if has_changed {
            self.retries.end(cx, None, Some(topic));
            for lane in &lanes {
                self.pins.hold_lane(cx, (&mut self.messages, &mut self.lanes), *lane, route);
            }
        }
        for lane in lanes {
            if self.lanes[lane].key == LaneKey::Unrouted
                && route.is_confirmed
                && !route.queues.is_empty()
            {
                self.reroute(cx, lane);
            }
            self.lanes.wake(lane);
        }
    }

    /// A lookup has ended. If it was answered, that speaks for every message so far.
    pub(crate) fn lookup_ended(&mut self, topic: TopicId, is_answered: bool) {
        let Some(state) = self.topics.get_mut(topic) else { return };
        if is_answered {
            state.looked_up_through = self.messages.last_sequence();
        }
        state.lanes().into_iter().for_each(|lane| self.lanes.wake(lane));
    }

    /// The topics that may not be forgotten.
    pub(crate) fn topics_in_use(&self) -> impl Iterator<Item = TopicId> {
        let used = self.topics.iter().filter(|(_, topic)| topic.uses > 0).map(|(id, _)| id);
        used.chain(self.gaps.paused_topics())
    }

    pub(crate) fn forget_topic(&mut self, topic: TopicId) {
        let lanes = self.topics.remove(topic).map(|topic| topic.lanes());
        lanes.into_iter().flatten().for_each(|lane| self.lanes.remove(lane));
    }

    /// One bad message may have been the whole reason to merge less.
    pub(crate) fn raise_merge_limits(&mut self, cx: &Context) {
        for topic in self.topics.values_mut() {
            let raised = topic.merge_limit.map(|limit| limit.max(1) * 4);
            topic.merge_limit = raised.filter(|limit| *limit < cx.settings.max_merge_bytes);
        }
    }

    /// The next message to compress. Those that have too little time left for that fail.
    #[inline(always)]
    pub(crate) fn pop_uncompressed(
        &mut self,
        cx: &mut Context,
    ) -> Option<(MessageKey, bytes::Bytes)> {
        loop {
            let key = self.uncompressed.pop_front()?;
            let Some(Pending { prepared, deadline, .. }) = self.get(key) else { continue };
            if cx.now + prepared.timeout / 4 < *deadline {
                return Some((key, prepared.first().message.body.clone()));
            }
            self.fail(cx, key, Error::TimedOut(Waiting::Turn));
        }
    }

    pub(crate) fn set_compressed(
        &mut self,
        cx: &mut Context,
        key: MessageKey,
        body: Option<Compressed>,
    ) {
        let Some(Pending { prepared, sender, .. }) = self.get_mut(key) else { return };
        prepared.set_compressed(body);
        if let Sender::User { load, .. } = sender {
            cx.feedback.correct(load, prepared);
        }
        self.messages.resize(&mut self.lanes, key);
    }

    /// Those that have had most attempts set it, or newcomers would use up their last. But it leaves
    /// each message time for one more.
    fn shared_pause(&self, cx: &Context, group: &[(MessageKey, Pause)]) -> Pause {
        let pending = |key: &MessageKey| &self.messages[*key].pending;
        let first = group
            .iter()
            .min_by_key(|(key, it)| (Reverse(pending(key).attempts_used()), it.longest));
        let deadline = group.iter().map(|(key, _)| pending(key).deadline).min().unwrap_or(cx.now);
        let most = deadline.saturating_duration_since(cx.now) * 2 / 3;
        let Pause { shortest, longest } = first.map_or_default(|(_, pause)| *pause);
        Pause { shortest: shortest.min(most), longest: longest.min(most) }
    }

    /// Takes an open message out of its request, unless it has to fail for order.
    fn may_go_on(&mut self, cx: &mut Context, key: MessageKey) -> bool {
        let Some(entry) = self.messages.get_mut(key) else { return false };
        entry.place = Place::Pausing;
        let is_behind_gap = entry.is_behind_gap;
        if is_behind_gap {
            self.fail_behind_gap(cx, key);
        }
        !is_behind_gap
    }

    /// Puts messages back, in their order and ahead of those that came after them.
    fn put_back(
        &mut self,
        cx: &Context,
        from: LaneId,
        messages: &[MessageKey],
        avoid: Option<BrokerId>,
    ) {
        let topic = self.lanes[from].topic;
        self.lanes.wake(from);
        for key in messages.iter().rev() {
            let Some(entry) = self.messages.get(*key) else { continue };
            let kind = LaneKind { class: entry.pending.prepared.class, is_compressing: false };
            let lane_key = match self.lanes[from].key.clone() {
                LaneKey::Any { .. } => LaneKey::Any { kind, avoid },
                LaneKey::Chosen { queue, .. } => LaneKey::Chosen { kind, queue },
                ordered => ordered,
            };
            let lane = self.topics[topic].lane(&mut self.lanes, topic, lane_key);
            self.messages.join((cx, &mut self.lanes), (lane, *key), VecDeque::push_front);
            self.lanes.wake(lane);
        }
    }

    #[inline]
    fn sweep(&mut self, cx: &mut Context) {
        while let Some(id) = self.gaps.pop_unswept() {
            self.sweep_lane(cx, id);
        }
    }

    /// One sweep serves all the keys of a lane that were paused together.
    #[cold]
    fn sweep_lane(&mut self, cx: &mut Context, id: LaneId) {
        let lane = &self.lanes[id];
        let (topic, keys) = (lane.topic, lane.sent.iter().chain(&lane.waiting));
        for key in keys.copied().collect::<Vec<_>>() {
            let Some(entry) = self.messages.get_mut(key) else { continue };
            entry.is_behind_gap |=
                self.gaps.is_behind_gap(topic, &entry.pending.prepared, entry.sequence);
            if entry.is_behind_gap && entry.place == Place::Waiting {
                self.fail_behind_gap(cx, key);
            }
        }
    }

    #[cold]
    fn fail_behind_gap(&mut self, cx: &mut Context, key: MessageKey) {
        let name = ordering_key(&self.messages[key].pending.prepared).map(ToString::to_string);
        self.fail(cx, key, Error::KeyPaused { key: name.unwrap_or_default() });
    }

    #[cold]
    fn reroute(&mut self, cx: &Context, id: LaneId) {
        let topic_lanes = &mut self.topics[self.lanes[id].topic];
        self.pins.reroute(cx, (&mut self.messages, &mut self.lanes), id, topic_lanes);
    }
}

#[inline]
fn topic_mut(topics: &mut SecondaryMap<TopicId, TopicLanes>, id: TopicId) -> &mut TopicLanes {
    if !topics.contains_key(id) {
        add_topic(topics, id);
    }
    &mut topics[id]
}

#[cold]
fn add_topic(topics: &mut SecondaryMap<TopicId, TopicLanes>, id: TopicId) {
    topics.insert(id, TopicLanes::default());
}

#[cfg(test)]
mod tests;
