//! What callers hand to the task: all that the two share.

use std::cell::Cell;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rmq_proto::{Credentials, MessageId};
use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use crate::error::{Error, Outcome, SendError};
use crate::machine::{
    AccountId, Admission, Answer, CallKind, Load, MessageKey, Pending, Sender, Spare, Ticket,
};
use crate::prepare::{Class, Compressed, Prepared};
use crate::receipt::Receipt;
use crate::stats::Stats;

/// What a message counts for in the inbox, beside its own bytes.
const MESSAGE_COST: usize = 64;
/// This much is worth a write of its own.
const WRITE_WORTHY: usize = 64 << 10;

pub(super) type Callback = Box<dyn FnOnce(Result<Receipt, SendError>) + Send>;
pub(super) type AnswerSender = oneshot::Sender<Result<Answer, Error>>;

/// Who is told a message's outcome.
pub(super) enum Completion {
    Channel(oneshot::Sender<Outcome>),
    Callback(Callback),
    /// A request message, whose reply must be awaited before it leaves.
    Request(oneshot::Sender<Outcome>, Option<AnswerSender>),
}

thread_local! {
    /// The box for this thread's next message. It is taken while the lock is held for the last one.
    static SPARE: Cell<Option<Spare<Completion>>> = const { Cell::new(None) };
}

impl Completion {
    /// A message for the inbox, whose outcome goes here.
    #[inline(always)]
    pub(super) fn attach(self, prepared: Prepared) -> Box<Pending<Self>> {
        Pending::new(prepared, Sender::user(self), SPARE.try_with(Cell::take).ok().flatten())
    }
}

pub(super) enum Command {
    Submit(Box<Pending<Completion>>),
    /// With no sender, nobody waits for the answer.
    Call(CallKind, Option<AnswerSender>),
    /// A request with this id has stopped waiting for its reply.
    ForgetReply(MessageId),
    Watch(SmolStr),
    Resume(SmolStr),
    SetCredentials(Credentials),
    Compressed(MessageKey, Option<Compressed>),
    /// Only makes the task take a turn, in which it sees that there are metrics to publish.
    #[cfg(feature = "metrics")]
    Publish,
    Close(Option<Instant>),
}

/// Messages that would wait for the same thing, and no less long.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Likeness {
    account: AccountId,
    class: Class,
    timeout: Duration,
}

impl Likeness {
    #[inline]
    pub(super) fn of(prepared: &Prepared, load: &Load) -> Self {
        Self { account: load.account, class: prepared.class, timeout: prepared.timeout }
    }
}

/// What the commands in the inbox ask of the task, least first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Need {
    /// They could not leave yet anyway.
    Nothing,
    /// A turn, unless it is holding its writes back.
    Turn,
    Write,
}

pub(super) struct Inbox {
    pub(super) admission: Admission,
    commands: VecDeque<Command>,
    /// The size of the messages among them.
    bytes: usize,
    need: Need,
    /// Whether the task is holding its writes back, and so will look by itself.
    is_holding: bool,
    /// What the task holds and cannot send. More of it need not wake the task, up to this many bytes.
    held_up: Option<(Likeness, usize)>,
    spares: Vec<Spare<Completion>>,
    /// The callers who wait for room.
    pub(super) waiters: FxHashMap<Ticket, oneshot::Sender<()>>,
    /// As of the task's last turn.
    pub(super) stats: Stats,
    /// How closing went, once the task has ended.
    pub(super) closed: Option<Result<(), Error>>,
    pub(super) close_waiters: Vec<oneshot::Sender<()>>,
}

impl Inbox {
    pub(super) fn new(admission: Admission) -> Self {
        Self {
            admission,
            commands: VecDeque::new(),
            bytes: 0,
            need: Need::Nothing,
            is_holding: false,
            held_up: None,
            spares: Vec::new(),
            waiters: FxHashMap::default(),
            stats: Stats::default(),
            closed: None,
            close_waiters: Vec::new(),
        }
    }

    /// Accepts a message that has been admitted. This is the moment that fixes its order.
    #[inline(always)]
    pub(super) fn accept(
        &mut self,
        now: Instant,
        mut pending: Box<Pending<Completion>>,
        load: Load,
    ) -> MessageId {
        let (id, prepared) = (self.admission.accept(now, &mut pending, load), &pending.prepared);
        self.bytes += load.size.bytes + MESSAGE_COST;
        let can_wait = |(held, room)| held == Likeness::of(prepared, &load) && self.bytes < room;
        if self.need < Need::Write {
            if now != prepared.called_at || prepared.should_compress() {
                self.need = Need::Write;
            } else if !self.held_up.is_some_and(can_wait) {
                self.need = if self.is_write_worthy() { Need::Write } else { Need::Turn };
            }
        }
        self.commands.push_back(Command::Submit(pending));
        if let Some(spare) = self.spares.pop()
            && let Ok(Some(other)) = SPARE.try_with(|own| own.replace(Some(spare)))
        {
            self.spares.push(other);
        }
        id
    }

    /// Takes `spares`, unless it has enough.
    #[inline]
    pub(super) fn restock(&mut self, spares: &mut Vec<Spare<Completion>>) {
        if !spares.is_empty() && self.spares.len() < Spare::<Completion>::MOST {
            self.spares.append(spares);
        }
    }

    /// Gives the command back if the task has ended.
    pub(super) fn push(&mut self, command: Command) -> Option<Command> {
        if self.closed.is_some() {
            return Some(command);
        }
        if matches!(command, Command::Close(_)) {
            self.admission.close();
        }
        let is_end = matches!(command, Command::Call(CallKind::EndTransaction { .. }, _));
        self.need = if is_end && self.need < Need::Write { Need::Turn } else { Need::Write };
        self.commands.push_back(command);
        None
    }

    /// Whether much has been handed over since the task last looked.
    #[inline]
    pub(super) fn is_write_worthy(&self) -> bool {
        self.bytes > WRITE_WORTHY
    }

    /// Has the task take what is here, whatever it was waiting for.
    pub(super) fn hurry(&mut self) {
        self.need = Need::Write;
    }

    #[inline]
    pub(super) fn has_work(&self) -> bool {
        self.need > if self.is_holding { Need::Turn } else { Need::Nothing }
            || self.admission.has_news()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.commands.is_empty()
    }

    /// Moves all commands into `taken`, which must be empty.
    pub(super) fn take_commands(&mut self, taken: &mut VecDeque<Command>) -> Need {
        std::mem::swap(&mut self.commands, taken);
        (self.bytes, self.held_up) = (0, None);
        std::mem::replace(&mut self.need, Need::Nothing)
    }

    /// The task is about to sleep. Returns whether it has work here instead.
    #[inline]
    pub(super) fn hold_up(&mut self, held_up: Option<(Likeness, usize)>, is_holding: bool) -> bool {
        // What came during its turn was judged by what held then, which is nothing.
        (self.held_up, self.is_holding) = (held_up, is_holding);
        self.has_work()
    }
}
