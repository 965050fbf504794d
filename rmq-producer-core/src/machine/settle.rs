//! The end of a message: its one outcome, and the release of all that it held.

use super::admission::Pace;
use super::intake::{Pending, Place, Sender};
use super::requests::Purpose;
use super::send::Destination;
use super::{Core, Event, MessageKey, Outcome};
use crate::error::Details;
use crate::intercept::Report;
use crate::prepare::Part;
use crate::{
    Attempt, Error, Failure, Observation, Queue, Receipts, SendError, SendReport, SendStyle,
    Stored, Waiting,
};

impl<T> Core<T> {
    /// Fails the messages whose deadline has passed, wherever they are.
    pub(super) fn expire_messages(&mut self) {
        while let Some(key) = self.deadlines.pop_due(self.clock.now) {
            if self.messages.contains_key(key) {
                let waiting = self.interrupt(key);
                self.fail(key, Error::TimedOut(waiting));
            }
        }
    }

    /// Records what a message is cut off in the middle of, and tells what it was waiting for.
    pub(super) fn interrupt(&mut self, key: MessageKey) -> Waiting {
        let Pending { lane, place, .. } = self.messages[key];
        let (waiting, attempts) = if let Place::Sent(opaque) = place {
            let destination = self.destination_of(opaque, key);
            (
                Waiting::Response,
                destination.map(|to| self.attempt_at(to, Failure::Silent)).into_iter().collect(),
            )
        } else if !self.has_destination(lane) {
            (Waiting::Route, self.lookup_attempts(self.lanes[lane].topic))
        } else if self.candidates(lane).any(|broker| self.is_connected(broker)) {
            (Waiting::Turn, Vec::new())
        } else {
            (
                Waiting::Connection,
                self.candidates(lane).map(|broker| self.connect_attempt(broker)).collect(),
            )
        };
        let history = self.messages[key].history.get_or_insert_default();
        history.attempts.extend(attempts);
        if waiting == Waiting::Response {
            history.stored = history.stored.max(Stored::Maybe);
        }
        waiting
    }

    /// Ends a message with an error. Its history says whether it may be stored.
    pub(super) fn fail(&mut self, key: MessageKey, cause: Error) {
        let Some(mut pending) = self.messages.remove(key) else { return };
        self.release(&pending);
        let history = *pending.history.take().unwrap_or_default();
        let stored = match history.stored {
            // Without a readable receipt there is nothing to show for the broker's word.
            Stored::Yes if history.receipts.is_empty() => Stored::Maybe,
            stored => stored,
        };
        self.pause_ordering_key(&pending);
        self.half_failed(&pending, &history.receipts);
        self.trace_publish(&pending, &history.receipts, false);

        let report = self.report(&pending, &history.attempts, None);
        let Pending { prepared, ids, sender, sequence, .. } = pending;
        let mut error = prepared.fail_with_ids(cause, &ids);
        let Details { cause, messages, .. } = *error.0;
        *error.0 = Details {
            cause,
            stored,
            attempts: history.attempts,
            messages,
            ids: ids.into_vec(),
            receipts: history.receipts,
        };
        self.finish(sender, sequence, report, Err(error));
    }

    /// Ends a message that a broker stored, or a one-way message that was written.
    #[inline]
    pub(super) fn succeed(&mut self, key: MessageKey, receipts: Receipts, to: Destination) {
        let Some(pending) = self.messages.remove(key) else { return };
        self.release(&pending);
        if pending.prepared.style == SendStyle::Transaction {
            self.half_stored(&pending, &receipts);
        }
        self.trace_publish(&pending, &receipts, true);
        let report = self.report(&pending, pending.attempts(), Some(to));
        self.finish(pending.sender, pending.sequence, report, Ok(receipts));
    }

    fn destination_of(&self, opaque: i32, key: MessageKey) -> Option<Destination> {
        if let Some(Purpose::Send(sending)) =
            self.requests.get(&opaque).map(|request| &request.purpose)
        {
            return Some(sending.destination);
        }
        let mut oneway = self.connections.values().flat_map(|connection| &connection.oneway);
        oneway.find(|sending| sending.messages[0] == key).map(|sending| sending.destination)
    }

    /// Frees all that a message holds.
    #[inline]
    fn release(&mut self, pending: &Pending<T>) {
        let lane = &mut self.lanes[pending.lane];
        if pending.place == Place::Waiting {
            lane.bytes -= pending.size;
            self.may_dispatch = true;
        }
        self.topics[lane.topic].open_messages -= 1;
        self.unpin_ordering_key(pending);
        match pending.sender {
            Sender::User { load, .. } => {
                let queued = pending.queued.unwrap_or_else(|| self.clock.now - pending.accepted_at);
                let pace =
                    Pace::of(queued.saturating_sub(self.settings.linger), pending.prepared.timeout);
                // An early failure proves nothing about what the destination can take.
                let is_failure = pending.queued.is_none() && matches!(pace, Pace::Prompt);
                self.admission.release(load, if is_failure { Pace::Unremarkable } else { pace });
            }
            Sender::Tracer { .. } => self.tracer.release(pending.size),
        }
    }

    #[inline]
    fn report(
        &self,
        pending: &Pending<T>,
        attempts: &[Attempt],
        to: Option<Destination>,
    ) -> Option<Box<SendReport>> {
        if self.settings.interceptors.is_empty() {
            return None;
        }
        let queue = match to {
            Some(to) => {
                Some(Queue { broker: self.brokers[to.broker].name.clone(), id: to.queue_id })
            }
            None => attempts
                .iter()
                .rev()
                .find_map(|last| Some(Queue { broker: last.broker.clone()?, id: last.queue_id? })),
        };
        Some(Box::new(SendReport {
            style: pending.prepared.style,
            messages: pending.prepared.parts.iter().map(Part::as_intercepted).collect(),
            attempts: attempts.to_vec(),
            queue,
            elapsed: self.clock.now - pending.accepted_at,
            outcome: Ok(Receipts::default()),
        }))
    }

    /// The one way out for every message.
    #[inline]
    fn finish(
        &mut self,
        sender: Sender<T>,
        sequence: u64,
        report: Option<Box<SendReport>>,
        outcome: Outcome,
    ) {
        let (token, count) = match sender {
            Sender::User { token, load } => (token, load.messages),
            Sender::Tracer { records } => {
                self.stats.traces_lost += if outcome.is_err() { records } else { 0 };
                return;
            }
        };
        *match outcome.as_ref().map_err(SendError::stored) {
            Ok(receipts) if receipts.is_empty() => &mut self.stats.written_oneway,
            Ok(_) => &mut self.stats.acknowledged,
            Err(Stored::No) => &mut self.stats.failed_not_stored,
            Err(Stored::Maybe) => &mut self.stats.failed_maybe_stored,
            Err(Stored::Yes) => &mut self.stats.failed_not_durable,
        } += count as u64;
        if outcome.is_err() {
            self.phase.note_failures(count);
        }
        if let Some(mut report) = report {
            report.outcome = outcome.clone();
            let report = Box::new(Report::Send(*report));
            self.events
                .push_back(Event::Observe(Observation { settings: self.settings.clone(), report }));
        }
        self.events.push_back(Event::Settled { token, outcome });
        self.note_settled(sequence);
    }
}
