//! A message's way from the caller into the inbox: at once if it can, else by waiting.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use rmq_proto::MessageId;

use super::inbox::{Command, Completion, Inbox};
use super::shared::Shared;
use crate::error::{Error, SendError, Waiting};
use crate::machine::{Answer, CallKind, ForTopic, Load, Pending, Terms, Ticket};
use crate::prepare::Prepared;
use crate::style::SendStyle;

/// A body of this size takes about half a millisecond to compress. Larger ones are compressed once
/// they are accepted, a few at a time: a crowd of callers would starve each other past their deadlines.
const OFFLOAD_FROM: usize = 64 << 10;

/// What the caller is able to wait for.
#[derive(Clone, Copy, PartialEq)]
enum Caller {
    /// Nothing.
    Hurried,
    /// It has a thread to itself.
    Thread,
    /// It shares an executor's thread, which it should not keep for long.
    Task { has_yielded: bool },
}

struct Submission {
    pending: Box<Pending<Completion>>,
    caller: Caller,
    terms: Terms,
}

/// Why a submission was not accepted at once.
enum Stall {
    Route,
    Yield,
    Refused(Error),
}

type Tried = Result<MessageId, Box<(Submission, Stall)>>;

/// Does all that needs no waiting before it returns. That is the usual case, and it keeps the
/// future small: the rest is boxed.
#[inline(always)]
pub(super) fn submit(
    shared: &Arc<Shared>,
    prepared: Prepared,
    completion: Completion,
) -> impl Future<Output = Result<MessageId, SendError>> + Send {
    let caller = if shared.threads.callers_may_block() {
        Caller::Thread
    } else {
        Caller::Task { has_yielded: false }
    };
    let (style, has_callback) = (prepared.style, matches!(completion, Completion::Callback(_)));
    let terms = Terms { is_paced: style == SendStyle::Enqueue, has_callback, is_reentrant: false };
    let pending = completion.attach(prepared);
    let first_try = begin(shared, Submission { pending, caller, terms });
    async move {
        match first_try {
            Ok(id) => Ok(id),
            Err(stalled) => {
                let result = Box::pin(submit_slowly(shared, stalled)).await;
                result.inspect_err(|error| shared.report_refusal(style, error))
            }
        }
    }
}

/// Fails with [`Error::Full`] rather than wait.
pub(super) fn submit_now(
    shared: &Arc<Shared>,
    prepared: Prepared,
    completion: Completion,
) -> Result<MessageId, SendError> {
    let pending = completion.attach(prepared);
    let submission = Submission { pending, caller: Caller::Hurried, terms: Terms::default() };
    begin(shared, submission).map_err(|stalled| {
        let (prepared, stall) = (stalled.0.pending.prepared, stalled.1);
        let cause = match stall {
            Stall::Refused(cause) => cause,
            // A lookup is begun for its next try, and the last one's failure is its answer.
            Stall::Route | Stall::Yield => {
                let (topic, deadline) = (prepared.topic().into(), shared.deadline());
                shared.command(Command::Call(
                    CallKind::ForTopic(topic, ForTopic::Queues, deadline),
                    None,
                ));
                let known = shared.inbox.lock().value.admission.cached_queues(prepared.topic());
                known.and_then(Result::err).unwrap_or(Error::Full)
            }
        };
        let error = prepared.fail(cause);
        shared.report_refusal(SendStyle::Enqueue, &error);
        error
    })
}

#[inline(always)]
fn begin(shared: &Shared, mut it: Submission) -> Tried {
    match shared.preparer.complete(&mut it.pending.prepared) {
        Ok(()) => try_submit(shared, it.pending.prepared.called_at, it, None),
        Err(cause) => Err(Box::new((it, Stall::Refused(cause)))),
    }
}

fn try_submit(shared: &Shared, now: Instant, mut it: Submission, ticket: Option<Ticket>) -> Tried {
    if it.pending.prepared.has_selector()
        && let Err(stall) = select_from_cache(shared, &mut it.pending.prepared)
    {
        return Err(Box::new((it, stall)));
    }
    if it.pending.prepared.should_compress()
        && (it.caller == Caller::Hurried || it.pending.prepared.body_len() < OFFLOAD_FROM)
    {
        return compress_and_submit(shared, now, it, ticket);
    }
    shared.update(|inbox| match admit(inbox, now, &it, ticket) {
        Ok(load) => Ok(inbox.accept(now, it.pending, load)),
        Err(stall) => Err(Box::new((it, stall))),
    })
}

#[inline(always)]
fn admit(
    inbox: &mut Inbox,
    now: Instant,
    it: &Submission,
    ticket: Option<Ticket>,
) -> Result<Load, Stall> {
    // A loop of `enqueue` never has to wait while there is room, and would keep the task out.
    let may_yield = it.terms.is_paced && it.caller == Caller::Task { has_yielded: false };
    if may_yield && inbox.is_write_worthy() {
        inbox.hurry();
        return Err(Stall::Yield);
    }
    inbox.admission.admit(now, &it.pending.prepared, it.terms, ticket).map_err(Stall::Refused)
}

/// Compression comes after admission, so that none is spent on what is turned away.
fn compress_and_submit(
    shared: &Shared,
    now: Instant,
    mut it: Submission,
    ticket: Option<Ticket>,
) -> Tried {
    let mut load = match shared.update(|inbox| admit(inbox, now, &it, ticket)) {
        Ok(load) => load,
        Err(stall) => return Err(Box::new((it, stall))),
    };
    shared.with_compressor(|compressor| it.pending.prepared.compress_in_time(now, compressor));
    let now = shared.threads.now();
    shared.update(|inbox| {
        inbox.admission.correct(&mut load, &it.pending.prepared);
        if inbox.admission.is_closed() {
            inbox.admission.give_back(load);
            return Err(Box::new((it, Stall::Refused(Error::Closed))));
        }
        Ok(inbox.accept(now, it.pending, load))
    })
}

fn select_from_cache(shared: &Shared, prepared: &mut Prepared) -> Result<(), Stall> {
    let cached = shared.inbox.lock().value.admission.cached_queues(prepared.topic());
    prepared.select(&cached.and_then(Result::ok).ok_or(Stall::Route)?).map_err(Stall::Refused)
}

async fn submit_slowly(
    shared: &Shared,
    mut stalled: Box<(Submission, Stall)>,
) -> Result<MessageId, SendError> {
    let mut place = PlaceInLine { shared, ticket: None };
    loop {
        let (mut it, stall) = *stalled;
        match stall {
            Stall::Route => {
                if let Err(cause) = select_after_lookup(shared, &mut it.pending.prepared).await {
                    return Err(it.pending.prepared.fail(cause));
                }
            }
            Stall::Yield => yield_now().await,
            Stall::Refused(Error::Full) if !it.terms.is_reentrant && shared.is_reentrant() => {
                it.terms.is_reentrant = true;
            }
            Stall::Refused(Error::Full) => drop(place.wait(&it.pending.prepared, it.terms).await),
            Stall::Refused(cause) => return Err(it.pending.prepared.fail(cause)),
        }
        if let Caller::Task { has_yielded } = &mut it.caller {
            *has_yielded = true;
        }
        match try_submit(shared, shared.threads.now(), it, place.ticket.take()) {
            Ok(id) => return Ok(id),
            Err(again) => stalled = again,
        }
    }
}

async fn select_after_lookup(shared: &Shared, prepared: &mut Prepared) -> Result<(), Error> {
    let deadline = prepared.called_at + prepared.timeout;
    match shared.call(CallKind::ForTopic(prepared.topic().into(), ForTopic::Queues, deadline)).await
    {
        Ok(Answer::Queues(queues)) => prepared.select(&queues),
        Ok(other) => unreachable!("a route was answered with {other:?}"),
        Err(Error::NoNameServer { .. }) => Err(Error::TimedOut(Waiting::Route)),
        Err(cause) => Err(cause),
    }
}

/// A wait for room. Dropping it leaves the line, or gives back the room.
struct PlaceInLine<'a> {
    shared: &'a Shared,
    ticket: Option<Ticket>,
}

impl PlaceInLine<'_> {
    fn wait(&mut self, prepared: &Prepared, terms: Terms) -> oneshot::AsyncReceiver<()> {
        let ((sender, room), now) = (oneshot::async_channel(), self.shared.threads.now());
        self.shared.update(|inbox| {
            // The task may be gone, so the dropped sender ends the wait.
            if !inbox.admission.is_closed() {
                let ticket = *self.ticket.insert(inbox.admission.wait(now, prepared, terms));
                inbox.waiters.insert(ticket, sender);
            }
        });
        room
    }
}

impl Drop for PlaceInLine<'_> {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            drop(self.shared.update(|inbox| {
                inbox.admission.cancel(ticket);
                inbox.waiters.remove(&ticket)
            }));
        }
    }
}

async fn yield_now() {
    let mut has_yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
