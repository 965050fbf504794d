//! What becomes of a message after an attempt: a receipt, another attempt or an error.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rmq_proto::frame::Frame;
use rmq_proto::response::SendResponse;
use rmq_proto::{DecodeError, OffsetId};
use smallvec::SmallVec;

use super::intake::{Pending, Place, Sender};
use super::lane::LaneKey;
use super::policy::verdict::{Cause, Operation, Verdict};
use super::requests::Ending;
use super::send::{Destination, Sending, SendingState};
use super::{BrokerId, Core, LaneId, MessageKey};
use crate::prepare::Class;
use crate::receipt::Ack;
use crate::{Attempt, Failure, Health, Queue, Receipt, Receipts, SendStyle, Stored};

/// Less under a short timeout. A long one is no reason to wait longer.
const FIRST_PAUSE: Duration = Duration::from_millis(100);

impl<T> Core<T> {
    /// A send request has ended, with a response or without.
    pub(super) fn send_ended(&mut self, sending: Sending, sent_at: Instant, ending: Ending<'_>) {
        let broker = sending.destination.broker;
        self.lanes[sending.lane].request_ended(broker);
        self.brokers[broker].window.release(sending.weight());
        self.may_dispatch = true;

        let (mut attempt, frame) = match ending {
            Ending::Success(frame) => match self.read_ack(&sending, frame) {
                Ok(ack) => {
                    self.brokers[broker].mixes_groups = frame.version >= rmq_proto::Version::V5_3_4;
                    return self.acknowledge(&sending, sent_at, &ack);
                }
                Err(error) => {
                    (self.attempt_at(sending.destination, Failure::Malformed(error)), None)
                }
            },
            Ending::Failure { attempt, response } => (attempt, response),
        };
        attempt.queue_id = Some(sending.destination.queue_id);
        let verdict = Verdict::of(storing(sending.count), &attempt.failure);
        if matches!(verdict.cause, Cause::Busy | Cause::NotMaster) {
            self.brokers[broker].window.on_busy(sent_at, self.clock.now);
        }
        if let Some(ack) = frame
            .filter(|_| verdict.cause == Cause::NotDurable)
            .and_then(|frame| self.read_ack(&sending, frame).ok())
        {
            self.note_receipts(&sending, &ack);
        }
        if sending.state == SendingState::Abandoned {
            return;
        }
        if verdict.cause == Cause::Illegal && sending.messages.len() > 1 {
            return self.split(&sending);
        }
        self.attempt_failed(sending.lane, broker, &sending.messages, &attempt);
    }

    /// Retries each of `messages` that is still open and may be, and fails the others.
    pub(super) fn attempt_failed(
        &mut self,
        lane: LaneId,
        broker: BrokerId,
        messages: &[MessageKey],
        attempt: &Attempt,
    ) {
        let entries = |key: &MessageKey| self.messages.get(*key).map_or(1, |it| it.ids.len());
        let verdict = Verdict::of(storing(messages.iter().map(entries).sum()), &attempt.failure);
        let topic = self.lanes[lane].topic;
        tracing::debug!(target: "rmq", topic = %self.topics[topic].name, messages = messages.len(), error = %attempt, "attempt failed");
        if verdict.blames_broker() {
            self.shun(broker, Health::Failing);
        }
        if verdict.doubts_route() {
            self.look_up_soon(topic);
        }

        let mut retries = Vec::new();
        for &key in messages {
            let Some(pending) = self.messages.get_mut(key) else { continue };
            pending.place = Place::Moving;
            let history = pending.history.get_or_insert_default();
            history.attempts.push(attempt.clone());
            history.stored = history.stored.max(verdict.stored);
            if !self.may_retry(lane, key, verdict) {
                self.fail(key, verdict.error(attempt.clone()));
            } else if let Some(cause) = self.paused_cause(key) {
                self.fail(key, cause);
            } else {
                self.schedule_retry(lane, key, verdict);
                retries.push((self.retry_lane(lane, key, broker), key));
            }
        }
        self.rejoin_lanes(retries);
    }

    /// A broker that is not known to be down, and that this message has yet to try.
    pub(super) fn has_untried_broker(&self, lane: LaneId, tried: &[Attempt]) -> bool {
        self.candidates(lane).any(|broker| {
            let name = &self.brokers[broker].name;
            self.health(broker) < Health::Unresponsive
                && tried.iter().all(|attempt| attempt.broker.as_ref() != Some(name))
        })
    }

    fn read_ack(&self, sending: &Sending, frame: &Frame<'_>) -> Result<Arc<Ack>, DecodeError> {
        let response = SendResponse::decode(&frame.fields, sending.count)?;
        let first = self.messages.get(sending.messages[0]);
        if first.is_some_and(|pending| pending.prepared.style == SendStyle::Transaction) {
            // A transaction can only be ended by the position in this id.
            response.offset_ids.parse::<OffsetId>()?;
        }
        let topic = self.topics[self.lanes[sending.lane].topic].bare_name.clone();
        let queue = Queue {
            broker: self.brokers[sending.destination.broker].name.clone(),
            id: response.queue_id,
        };
        Ok(Arc::new(Ack::new(topic, queue, sending.count, &response)))
    }

    fn acknowledge(&mut self, sending: &Sending, sent_at: Instant, ack: &Arc<Ack>) {
        self.note_stored(sending, sent_at);
        for (index, &key) in sending.messages.iter().enumerate() {
            let Some(pending) = self.messages.get(key) else { continue };
            if sending.count == 1 && !pending.prepared.first().message.has_keys {
                self.topics[self.lanes[sending.lane].topic].takes_keyless = true;
            }
            self.succeed(key, receipts(pending, index, ack), sending.destination);
        }
    }

    fn note_receipts(&mut self, sending: &Sending, ack: &Arc<Ack>) {
        for (index, &key) in sending.messages.iter().enumerate() {
            if let Some(pending) = self.messages.get_mut(key) {
                let receipts = receipts(pending, index, ack);
                let history = pending.history.get_or_insert_default();
                (history.stored, history.receipts) = (Stored::Yes, receipts);
            }
        }
    }

    /// Merging must not fail a message that would pass alone, so this uses no attempt.
    fn split(&mut self, sending: &Sending) {
        let broker = &mut self.brokers[sending.destination.broker];
        broker.merge_limit = broker.merge_limit.min(sending.size / 2);
        tracing::debug!(target: "rmq", broker = %broker.name, messages = sending.count, "merged request refused; sending singly");
        let mut singles = Vec::new();
        for &key in &sending.messages {
            let Some(pending) = self.messages.get_mut(key) else { continue };
            (pending.prepared.class, pending.place) = (Class::Alone, Place::Moving);
            match self.paused_cause(key) {
                Some(cause) => self.fail(key, cause),
                None => singles.push((self.sibling_lane(sending.lane, Class::Alone, None), key)),
            }
        }
        self.rejoin_lanes(singles);
    }

    fn may_retry(&self, lane: LaneId, key: MessageKey, verdict: Verdict) -> bool {
        let pending = &self.messages[key];
        let is_worth_it = match pending.prepared.style {
            SendStyle::Oneway => verdict.cause == Cause::Unsent,
            // Two stored halves would both be committed.
            SendStyle::Transaction => verdict.is_retryable() && verdict.stored == Stored::No,
            _ if verdict.cause == Cause::NotDurable => {
                self.settings.retry_not_durable && self.has_untried_broker(lane, pending.attempts())
            }
            _ => {
                let code = pending.attempts().last().and_then(Attempt::code);
                verdict.is_retryable()
                    || code.is_some_and(|code| self.settings.retry_codes.contains(&code))
            }
        };
        is_worth_it && pending.attempts().len() < self.settings.max_attempts.into()
    }

    /// A fresh broker is tried at once. Going back to one that failed needs a pause first:
    /// a short one, then eight times as long, but never most of what is left.
    fn schedule_retry(&mut self, lane: LaneId, key: MessageKey, verdict: Verdict) {
        let pending = &self.messages[key];
        let at_once =
            verdict.cause == Cause::GoAway || self.has_untried_broker(lane, pending.attempts());
        let first_pause = (pending.prepared.timeout / 30).min(FIRST_PAUSE);
        let pause = first_pause * if pending.attempts().len() == 1 { 1 } else { 8 };
        let pause = pause.min(pending.deadline.saturating_duration_since(self.clock.now) / 2);
        if matches!(pending.sender, Sender::User { .. }) {
            self.stats.retries += pending.ids.len() as u64;
        }
        self.messages[key].history.get_or_insert_default().not_before =
            (!at_once).then(|| self.clock.now + pause);
    }

    fn retry_lane(&mut self, lane: LaneId, key: MessageKey, failed: BrokerId) -> LaneId {
        self.sibling_lane(lane, self.messages[key].prepared.class, Some(failed))
    }

    /// The lane with the same destination as `lane`, for another class or broker to avoid.
    fn sibling_lane(&mut self, lane: LaneId, class: Class, avoid: Option<BrokerId>) -> LaneId {
        let key = match &self.lanes[lane].key {
            LaneKey::Any { .. } => LaneKey::Any { class, avoid },
            LaneKey::Chosen { queue, .. } => LaneKey::Chosen { class, queue: queue.clone() },
            LaneKey::Ordered(_) | LaneKey::Unrouted => return lane,
        };
        self.lane(self.lanes[lane].topic, key)
    }

    pub(super) fn attempt_at(&self, to: Destination, failure: Failure) -> Attempt {
        Attempt { queue_id: Some(to.queue_id), ..self.connections[to.connection].attempt(failure) }
    }
}

fn storing(entries: usize) -> Operation {
    if entries > 1 { Operation::Batch } else { Operation::Send }
}

/// A merged message is entry `index` of its request; a batch is its request's only submission.
#[inline]
fn receipts<T>(pending: &Pending<T>, index: usize, ack: &Arc<Ack>) -> Receipts {
    let receipt = |(id, index): (&_, _)| Receipt { id: *id, index, ack: ack.clone() };
    Receipts(match &pending.ids[..] {
        [only] => SmallVec::from_buf([receipt((only, index))]),
        ids => ids.iter().zip(index..).map(receipt).collect(),
    })
}
