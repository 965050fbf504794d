//! The one way out for a user's message: its outcome, its report, and what it leaves behind.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use rmq_proto::frame::Frame;
use rmq_proto::response::SendResponse;
use rmq_proto::{DecodeError, OffsetId};

use super::common::{Context, Pending, Sender, Size, Spare};
use crate::error::{Attempt, Error, Outcome, SendError, Stored};
use crate::intercept::{Observation, Report, SendReport};
use crate::prepare::{Part, Spent};
use crate::receipt::{Ack, Queue, Receipt, Receipts};
use crate::stats::Stats;
use crate::style::SendStyle;

pub(crate) struct Settled<T> {
    pub(crate) token: T,
    pub(crate) outcome: Outcome,
    /// When the user made the call, before any wait for room.
    #[cfg_attr(not(feature = "metrics"), allow(dead_code))]
    pub(crate) called_at: Instant,
    /// Whether its caller went straight on to wait for it.
    pub(crate) is_awaited: bool,
    pub(crate) observation: Option<Observation>,
    /// Room that stays taken until the observation has been delivered and any callback has run.
    pub(crate) retained: Size,
}

pub(crate) struct Reporter<T> {
    settled: VecDeque<Settled<T>>,
    spent: Spent,
    spares: Vec<Spare<T>>,
}

impl<T> Default for Reporter<T> {
    fn default() -> Self {
        Self { settled: VecDeque::new(), spent: Spent::default(), spares: Vec::new() }
    }
}

impl<T> Reporter<T> {
    /// A broker stored the message in `queue`, or it was one-way and has been written.
    #[inline(always)]
    pub(crate) fn succeeded(
        &mut self,
        (cx, stats): (&mut Context, &mut Stats),
        mut pending: Box<Pending<T>>,
        receipts: Receipts,
        queue: impl FnOnce() -> Queue,
    ) {
        let report = report(cx, &mut pending, |_| Some(queue()));
        let counter =
            if receipts.is_empty() { &mut stats.written_oneway } else { &mut stats.acknowledged };
        *counter += pending.ids.len() as u64;
        pending.prepared.spend(&mut self.spent);
        let sender = std::mem::replace(&mut pending.sender, Sender::Nobody);
        self.finish(
            cx,
            (sender, pending.prepared.style, pending.prepared.called_at),
            report,
            Ok(receipts),
        );
        if self.spares.len() < Spare::<T>::MOST
            && let Some(spare) = Spare::of(pending)
        {
            self.spares.push(spare);
        }
    }

    /// The message's history says whether it may be stored.
    pub(crate) fn failed(
        &mut self,
        (cx, stats): (&mut Context, &mut Stats),
        mut pending: Box<Pending<T>>,
        cause: Error,
    ) {
        let queue =
            |last: &Attempt| Some(Queue { broker: last.broker.clone()?, id: last.queue_id? });
        let report = report(cx, &mut pending, |attempts| attempts.iter().rev().find_map(queue));
        let history = *pending.history.take().unwrap_or_default();
        let (stored, counter) = match history.stored {
            Stored::No => (Stored::No, &mut stats.failed_not_stored),
            Stored::Yes if !history.receipts.is_empty() => {
                (Stored::Yes, &mut stats.failed_not_durable)
            }
            // Without a readable receipt there is nothing to show for the broker's word.
            Stored::Maybe | Stored::Yes => (Stored::Maybe, &mut stats.failed_maybe_stored),
        };
        *counter += pending.ids.len() as u64;

        let (style, called_at) = (pending.prepared.style, pending.prepared.called_at);
        let mut error: SendError = pending.prepared.fail_with_ids(cause, &pending.ids);
        (error.0.stored, error.0.attempts, error.0.receipts) =
            (stored, history.attempts, history.receipts);
        self.finish(cx, (pending.sender, style, called_at), report, Err(error));
    }

    #[inline]
    pub(crate) fn take(&mut self, taken: &mut VecDeque<Settled<T>>) {
        if self.has_settled() {
            std::mem::swap(&mut self.settled, taken);
        }
    }

    pub(crate) fn has_settled(&self) -> bool {
        !self.settled.is_empty()
    }

    pub(crate) fn spares(&mut self) -> &mut Vec<Spare<T>> {
        &mut self.spares
    }

    pub(crate) fn spent(&mut self) -> &mut Spent {
        &mut self.spent
    }

    #[inline(always)]
    fn finish(
        &mut self,
        cx: &mut Context,
        (sender, style, called_at): (Sender<T>, SendStyle, Instant),
        report: Option<Box<SendReport>>,
        outcome: Outcome,
    ) {
        let Sender::User { token, load } = sender else { return };
        // An error and a report hold the message. A receipt holds next to nothing.
        let retained = match (report.is_some(), load.has_callback) {
            (false, false) => Size::default(),
            (false, true) if outcome.is_ok() => Size { bytes: 0, ..load.size },
            _ => load.size,
        };
        let change = cx.feedback.of(&load);
        change.freed += load.size;
        change.retained += retained;
        change.left += load.weight;
        change.has_succeeded |= outcome.is_ok();

        let observation = report.map(|mut report| {
            report.outcome = outcome.clone();
            Observation::new(&cx.settings.interceptors, Report::Send(*report))
        });
        let is_awaited = style != SendStyle::Enqueue;
        self.settled.push_back(Settled {
            token,
            outcome,
            called_at,
            is_awaited,
            observation,
            retained,
        });
    }
}

#[inline]
fn report<T>(
    cx: &Context,
    pending: &mut Pending<T>,
    queue: impl FnOnce(&[Attempt]) -> Option<Queue>,
) -> Option<Box<SendReport>> {
    (!cx.settings.interceptors.is_empty()).then(|| {
        Box::new(SendReport {
            style: pending.prepared.style,
            messages: pending.prepared.parts.iter().map(Part::as_intercepted).collect(),
            attempts: pending.attempts().to_vec(),
            queue: queue(pending.attempts()),
            elapsed: cx.now.saturating_duration_since(pending.accepted_at),
            outcome: Ok(Receipts::default()),
            states: pending.prepared.take_states(),
        })
    })
}

/// Reads the response to a request of `count` messages, one of which is `sample`. It was sent to
/// `queue`, whose id is a logical one if `is_static`.
#[inline(always)]
pub(crate) fn read_ack<T>(
    frame: &Frame<'_>,
    (sample, count): (&Pending<T>, usize),
    (topic, mut queue): (smol_str::SmolStr, Queue),
    is_static: impl FnOnce() -> bool,
) -> Result<Arc<Ack>, DecodeError> {
    let response = SendResponse::decode(&frame.fields, count)?;
    let is_half = sample.prepared.style == SendStyle::Transaction;
    if is_half {
        // A transaction can only be ended by the position in this id.
        response.offset_ids.parse::<OffsetId>()?;
    }
    // For a delayed or half message the response names an internal queue.
    let is_delayed = || sample.prepared.first().message.options().delay.is_some();
    if queue.id != response.queue_id && !(is_half || is_delayed() || is_static()) {
        queue.id = response.queue_id;
    }
    Ok(Arc::new(Ack::new(topic, queue, count, &response)))
}

/// A merged message is entry `index` of its request; a batch is its request's only submission.
#[inline(always)]
pub(crate) fn receipts<T>(pending: &Pending<T>, mut index: usize, ack: &Arc<Ack>) -> Receipts {
    Receipts(pending.ids.map(|id| {
        index += 1;
        Receipt { id: *id, index: index - 1, ack: ack.clone() }
    }))
}
