//! What becomes of messages whose request has been answered: receipts, traces and stored halves.

use std::sync::Arc;
use std::time::Instant;

use rmq_proto::frame::Frame;

use super::attempts::verdict;
use super::purpose::{Ending, Purpose, SendRequest, SendState};
use crate::config::Trace;
use crate::error::{Attempt, Error, Failure, Stored};
use crate::machine::brokers::Brokers;
use crate::machine::common::{Context, Half, Pending, RouteKind, Sender};
use crate::machine::outbox::{Outbox, Sending};
use crate::machine::policy::Cause;
use crate::machine::reporter::{Reporter, read_ack, receipts};
use crate::machine::routes::Routes;
use crate::machine::trace::Tracer;
use crate::machine::transactions::Transactions;
use crate::machine::transport::Transport;
use crate::receipt::{Ack, Queue, Receipts};
use crate::stats::Stats;
use crate::style::SendStyle;

/// What is borrowed to settle messages.
pub(crate) struct Settlement<'a, T> {
    pub(crate) cx: &'a mut Context,
    pub(crate) outbox: &'a mut Outbox<T>,
    pub(crate) routes: &'a Routes,
    pub(crate) brokers: &'a mut Brokers,
    pub(crate) transport: &'a Transport<Purpose>,
    pub(crate) transactions: &'a mut Transactions,
    pub(crate) tracer: &'a mut Tracer,
    pub(crate) reporter: &'a mut Reporter<T>,
    pub(crate) stats: &'a mut Stats,
}

impl<T> Settlement<'_, T> {
    /// Gives the attempt, if it has failed and its messages still wait for it.
    #[inline(always)]
    pub(crate) fn send_ended(
        &mut self,
        request: &SendRequest,
        sent_at: Instant,
        ending: Ending<'_>,
    ) -> Option<Attempt> {
        let SendRequest { ref sending, flight, state } = *request;
        let (broker, connection) = (sending.target.broker, sending.target.connection);
        self.brokers.release(broker, flight);
        if state != SendState::Abandoned {
            self.outbox.request_ended(sending);
        }
        let attempt = match ending.map(|frame| (frame.version, self.read_ack(sending, frame))) {
            Ok((version, Ok(ack))) => {
                self.brokers.stored(self.cx, (broker, connection), (flight, sent_at), version);
                self.outbox.request_stored(self.cx, sending);
                ack.inspect(|ack| self.succeed(sending, Some(ack)));
                return None;
            }
            Ok((_, Err(error))) => self.transport.attempt(connection, Failure::Malformed(error)),
            Err((attempt, response)) => {
                match (verdict(sending, &attempt.failure).cause, response) {
                    (Cause::Busy | Cause::NotMaster, _) => {
                        self.brokers.busy(self.cx, broker, sent_at)
                    }
                    (Cause::NotDurable, Some(frame)) => self.keep_receipts(sending, frame),
                    _ => {}
                }
                attempt
            }
        };
        (state != SendState::Abandoned).then_some(attempt)
    }

    /// Only a one-way request succeeds with no `ack`.
    pub(crate) fn succeed(&mut self, sending: &Sending, ack: Option<&Arc<Ack>>) {
        for (index, key) in sending.messages.iter().enumerate() {
            let Some(pending) = self.outbox.remove(*key) else { continue };
            if matches!(pending.sender, Sender::Tracer { .. }) {
                self.tracer.settled(&pending.prepared, 0);
                continue;
            }
            let receipts = ack.map_or_default(|ack| receipts(&pending, index, ack));
            if pending.prepared.style == SendStyle::Transaction {
                note_half(self.transactions, self.cx, sending, &pending, &receipts);
                self.transactions.half_settled(&pending.ids[0]);
            }
            self.trace(&pending, &receipts, true);
            let queue = || queue_of(self.brokers, sending);
            self.reporter.succeeded((self.cx, self.stats), pending, receipts, queue);
        }
    }

    pub(crate) fn fail(&mut self, pending: Box<Pending<T>>, cause: Error) {
        let receipts = pending.history.as_ref().map_or_default(|it| it.receipts.clone());
        self.trace(&pending, &receipts, false);
        self.reporter.failed((self.cx, self.stats), pending, cause);
    }

    /// `None` if every message of the request has settled meanwhile.
    #[inline(always)]
    fn read_ack(
        &self,
        sending: &Sending,
        frame: &Frame<'_>,
    ) -> Result<Option<Arc<Ack>>, rmq_proto::DecodeError> {
        let Some(sample) = sending.messages.iter().find_map(|key| self.outbox.get(*key)) else {
            return Ok(None);
        };
        let topic = &self.routes[sending.topic];
        let is_static = || topic.route().is_some_and(|route| route.kind == RouteKind::Static);
        let place = (topic.bare_name().clone(), queue_of(self.brokers, sending));
        read_ack(frame, (sample, sending.count), place, is_static).map(Some)
    }

    /// The request is stored, though not durably.
    #[cold]
    fn keep_receipts(&mut self, sending: &Sending, frame: &Frame<'_>) {
        let Ok(Some(ack)) = self.read_ack(sending, frame) else { return };
        for (index, key) in sending.messages.iter().enumerate() {
            let Some(pending) = self.outbox.get_mut(*key) else { continue };
            let receipts = receipts(pending, index, &ack);
            if pending.prepared.style == SendStyle::Transaction {
                note_half(self.transactions, self.cx, sending, pending, &receipts);
            }
            let history = pending.history_mut();
            (history.stored, history.receipts) = (Stored::Yes, receipts);
        }
    }

    #[inline]
    fn trace(&mut self, pending: &Pending<T>, receipts: &Receipts, success: bool) {
        if self.cx.settings.trace != Trace::Off
            && let Some(broker) =
                receipts.first().and_then(|it| self.brokers.id(it.queue().broker()))
        {
            self.tracer.published(
                self.cx,
                (pending, receipts),
                self.brokers[broker].address(),
                success,
            );
        }
    }
}

#[inline(always)]
fn queue_of(brokers: &Brokers, sending: &Sending) -> Queue {
    Queue { broker: brokers[sending.target.broker].name().clone(), id: sending.target.queue_id }
}

fn note_half<T>(
    transactions: &mut Transactions,
    cx: &Context,
    sending: &Sending,
    pending: &Pending<T>,
    receipts: &Receipts,
) {
    let stored = |receipt| Half::stored(cx, sending.target.connection, &pending.prepared, receipt);
    if let Some(half) = receipts.first().and_then(stored) {
        transactions.half_stored(&pending.ids[0], half);
    }
}
