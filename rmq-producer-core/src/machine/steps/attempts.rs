//! What becomes of messages whose attempt has not succeeded: another attempt, or an error.

use std::time::Duration;

use super::purpose::{Purpose, SendState};
use super::reach::Reach;
use crate::error::{Attempt, Error, Failure, Stored, Waiting};
use crate::log::log;
use crate::machine::brokers::Brokers;
use crate::machine::common::{Context, MessageKey, RequestId, Sender};
use crate::machine::outbox::{Outbox, Place, Sending};
use crate::machine::policy::{Cause, Operation, Pause, Verdict};
use crate::machine::routes::Routes;
use crate::machine::transport::Transport;
use crate::stats::{Health, Stats};

/// How often a silent request looks for somewhere else to go while there is nowhere.
const LOOK_AGAIN: Duration = Duration::from_millis(250);

/// What is borrowed to end an attempt.
pub(crate) struct Attempts<'a, T> {
    pub(crate) cx: &'a mut Context,
    pub(crate) outbox: &'a mut Outbox<T>,
    pub(crate) routes: &'a mut Routes,
    pub(crate) brokers: &'a mut Brokers,
    pub(crate) transport: &'a mut Transport<Purpose>,
    pub(crate) stats: &'a mut Stats,
}

#[cold]
pub(crate) fn verdict(sending: &Sending, failure: &Failure) -> Verdict {
    Verdict::of(if sending.count > 1 { Operation::Batch } else { Operation::Send }, failure)
}

impl<T> Attempts<'_, T> {
    /// Retries each message of the request that is still open and may be, and fails the others.
    #[cold]
    pub(crate) fn failed(&mut self, sending: &Sending, attempt: Attempt) {
        let attempt = Attempt { queue_id: Some(sending.target.queue_id), ..attempt };
        let (cx, verdict) = (&mut *self.cx, verdict(sending, &attempt.failure));
        let topic = self.routes[sending.topic].name();
        log!(
            cx.logs,
            DEBUG,
            "attempt failed",
            topic = topic,
            messages = sending.count,
            error = attempt
        );
        // Merging must not fail a message that would pass alone, so this uses no attempt.
        if verdict.cause == Cause::Illegal
            && verdict.stored == Stored::No
            && sending.messages.len() > 1
        {
            return self.outbox.split(cx, sending);
        }
        // An earlier master's failure says nothing of this one.
        if verdict.blames_broker()
            && *self.brokers[sending.target.broker].address() == attempt.address
        {
            self.brokers.avoid(cx, sending.target.broker, Health::Failing);
        }
        if verdict.doubts_route() {
            self.routes.doubt(cx, sending.topic);
        }

        let reach = Reach {
            lane: self.outbox.lane(sending.lane),
            routes: self.routes,
            brokers: self.brokers,
        };
        let ids: Vec<_> = reach.working_brokers().collect();
        let mut retries = Vec::new();
        for &key in sending.messages.iter() {
            let Some(pending) = self.outbox.get_mut(key) else { continue };
            let class = pending.prepared.class;
            let has_other = |tried: &[Attempt]| {
                ids.iter()
                    .map(|id| &self.brokers[*id])
                    .any(|it| it.is_able(class) && !it.was_tried(tried))
            };
            match Pause::after_failure(
                &cx.settings,
                cx.now,
                pending,
                (&attempt, verdict),
                has_other,
            ) {
                Some(pause) => {
                    let is_users = matches!(pending.sender, Sender::User { .. });
                    self.stats.retries += if is_users { pending.ids.len() as u64 } else { 0 };
                    retries.push((key, pause));
                }
                None => self.outbox.fail(cx, key, verdict.error(attempt.clone())),
            }
        }
        self.outbox.retry(cx, sending, retries, verdict.doubts_route());
    }

    /// A send has had no response for long. Its messages go again as soon as there is another
    /// broker, or another connection to this one. Its response is still listened for.
    pub(crate) fn late(&mut self, id: RequestId) {
        let Some(attempt) = self.transport.silence(id.connection) else { return };
        let Some(request) = self.transport.request_mut(id) else { return };
        let (Purpose::Send(send), cx) = (&mut request.purpose, &mut *self.cx) else { return };
        let SendState::ResendsAt(resend_at) = send.state else { return };

        let (sending, broker) = (&send.sending, &self.brokers[send.sending.target.broker]);
        let is_replaced = broker.connection() != Some(id.connection) && broker.version().is_some();
        let reach = Reach {
            lane: self.outbox.lane(sending.lane),
            routes: self.routes,
            brokers: self.brokers,
        };
        let tried = std::slice::from_ref(&attempt);
        let has_other = reach.working_brokers().any(|id| !self.brokers[id].was_tried(tried));
        if is_replaced || (has_other && resend_at <= cx.now) {
            send.state = SendState::Abandoned;
            let sending = send.sending.clone();
            request.look_again(cx, id, request.expires);
            self.outbox.request_ended(&sending);
            self.brokers.gave_up(cx, sending.target.broker, id.connection);
            return self.failed(&sending, attempt);
        }
        if resend_at <= cx.now && resend_at + LOOK_AGAIN > cx.now {
            // A broker may have come back since the route was fetched.
            self.routes.doubt(cx, sending.topic);
        }
        let again = Some(resend_at).filter(|time| *time > cx.now).unwrap_or(request.expires);
        request.look_again(cx, id, again.min(cx.now + LOOK_AGAIN));
    }

    /// Fails a message wherever it is: with `cause`, or else because its deadline has passed. Its
    /// history gets what it was cut off in the middle of.
    #[cold]
    pub(crate) fn interrupt(&mut self, key: MessageKey, cause: Option<Error>) {
        if self.outbox.get(key).is_none() {
            return;
        }
        let (lane, place) = self.outbox.place(key);
        let reach =
            Reach { lane: self.outbox.lane(lane), routes: self.routes, brokers: self.brokers };
        let brokers = || reach.brokers().map(|id| &self.brokers[id]);
        let topic = &self.routes[reach.lane.topic()];
        let (reason, attempts) = match place {
            Place::Sent { connection, queue_id } => {
                let silence = self.transport.silence(connection);
                let attempt = silence.map(|it| Attempt { queue_id: Some(queue_id), ..it });
                (Error::TimedOut(Waiting::Response), Vec::from_iter(attempt))
            }
            _ if brokers().next().is_none() => match topic.refusal(reach.lane.queue()) {
                Some(refusal) => (refusal, Vec::new()),
                None => {
                    let attempts =
                        topic.lookup_attempts(|it| self.transport.name_server_silence(it));
                    (self.routes.held_by().unwrap_or(Error::TimedOut(Waiting::Route)), attempts)
                }
            },
            _ if brokers().any(|broker| broker.usable_connection().is_some()) => {
                (Error::TimedOut(Waiting::Turn), Vec::new())
            }
            _ => {
                let attempts = brokers().map(|broker| broker.outage_attempt());
                (Error::TimedOut(Waiting::Connection), attempts.collect())
            }
        };
        if let Some(history) = self.outbox.get_mut(key).map(|pending| pending.history_mut()) {
            history.attempts.extend(attempts);
            if matches!(place, Place::Sent { .. }) {
                history.stored = history.stored.max(Stored::Maybe);
            }
        }
        self.outbox.fail(self.cx, key, cause.unwrap_or(reason));
    }
}
