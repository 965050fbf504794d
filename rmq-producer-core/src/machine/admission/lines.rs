//! The callers who wait, in lines that are looked at only when what holds them up has changed.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use slotmap::{SecondaryMap, SlotMap};

use super::room::Shortage;
use crate::machine::common::{AccountId, BrokerId, Load, Size, Ticket, Timers};

/// A message of this size does not hold up small ones.
const LARGE: usize = 256 << 10;
/// Room is kept this long for a caller to come back to. One that is not being polled loses it.
const GRANT_LIFE: Duration = Duration::from_millis(20);

/// How a call asks for room.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Terms {
    /// It waits for its destination to catch up, as `enqueue` does.
    pub(crate) is_paced: bool,
    /// Its room stays taken until a callback has run.
    pub(crate) has_callback: bool,
    /// It comes from user code that the producer itself is running.
    pub(crate) is_reentrant: bool,
}

/// What a submission asks for.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    pub(super) account: AccountId,
    pub(super) terms: Terms,
    pub(super) size: Size,
    pub(super) weight: usize,
    pub(super) timeout: Duration,
}

/// Callers of one destination who would be held up by the same things.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct LineId {
    account: AccountId,
    terms: Terms,
    is_large: bool,
}

impl Claim {
    fn line(&self) -> LineId {
        LineId { account: self.account, terms: self.terms, is_large: self.size.bytes >= LARGE }
    }
}

/// What a line waits on, beside news of its own destination.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Obstacle {
    Room(Shortage),
    Broker(BrokerId),
    /// All that is unsent, which stands in for brokers that are not known yet.
    Unsent,
}

#[derive(Default)]
struct Line {
    /// May hold tickets that have since been cancelled or have expired.
    tickets: VecDeque<Ticket>,
    /// The queues that list it.
    listed_in: Vec<Obstacle>,
}

pub(super) enum Standing {
    Waiting(Claim),
    /// Its load is counted, so that nobody takes the room before its caller comes back.
    Granted(Load),
    /// Its turn has come, and the room has gone to others since.
    Lapsed,
    /// Its deadline has passed, or the producer has closed.
    Expired,
}

#[derive(Default)]
pub(super) struct Lines {
    waiters: SlotMap<Ticket, Standing>,
    lines: FxHashMap<LineId, Line>,
    by_account: SecondaryMap<AccountId, Vec<LineId>>,
    by_shortage: [VecDeque<LineId>; 3],
    by_broker: SecondaryMap<BrokerId, VecDeque<LineId>>,
    behind_unsent: VecDeque<LineId>,
    /// Lines whose own destination has news.
    touched: VecDeque<LineId>,
    /// Each waiter's deadline, and then the end of its grant.
    timers: Timers<Ticket>,
    /// The waiters to tell that their wait is over.
    called: VecDeque<Ticket>,
}

impl Lines {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub(super) fn has_tickets(&self) -> bool {
        !self.waiters.is_empty()
    }

    pub(super) fn has_news(&self) -> bool {
        !self.touched.is_empty() || !self.called.is_empty()
    }

    #[inline]
    pub(super) fn next_timeout(&self) -> Option<Instant> {
        self.timers.next()
    }

    pub(super) fn is_awaited(&self, account: AccountId) -> bool {
        self.by_account.get(account).is_some_and(|lines| !lines.is_empty())
    }

    /// Whether a newcomer would pass someone of its own kind.
    pub(super) fn has_line_for(&mut self, claim: &Claim) -> bool {
        self.first(claim.line()).is_some()
    }

    /// Whether anyone still waits for such room.
    pub(super) fn is_listed(&mut self, shortage: Shortage) -> bool {
        let obstacle = Obstacle::Room(shortage);
        while let Some(line) = self.first_behind(obstacle) {
            if self.first(line).is_some() {
                return true;
            }
            self.unlist(obstacle);
            self.first(line);
        }
        false
    }

    pub(super) fn join(&mut self, claim: Claim, deadline: Option<Instant>) -> Ticket {
        let (ticket, id) = (self.waiters.insert(Standing::Waiting(claim)), claim.line());
        deadline.inspect(|deadline| self.timers.set(ticket, *deadline));
        let line = self.lines.entry(id).or_insert_with(|| {
            self.by_account.entry(id.account).expect("it is open").or_default().push(id);
            Line::default()
        });
        line.tickets.push_back(ticket);
        self.touched.push_back(id);
        ticket
    }

    /// A ticket whose wait is over before it has begun.
    pub(super) fn turn_away(&mut self) -> Ticket {
        let ticket = self.waiters.insert(Standing::Expired);
        self.called.push_back(ticket);
        ticket
    }

    pub(super) fn redeem(&mut self, ticket: Ticket) -> Option<Standing> {
        let standing = self.waiters.remove(ticket)?;
        self.timers.stop(ticket);
        if let Standing::Waiting(claim) = &standing {
            self.touched.push_back(claim.line());
        }
        Some(standing)
    }

    pub(super) fn touch(&mut self, account: AccountId) {
        self.touched.extend(self.by_account.get(account).into_iter().flatten());
    }

    pub(super) fn pop_touched(&mut self) -> Option<LineId> {
        self.touched.pop_front()
    }

    /// The first line that waits on `obstacle`. It stays listed until it is [`unlist`](Self::unlist)ed.
    pub(super) fn first_behind(&mut self, obstacle: Obstacle) -> Option<LineId> {
        self.queue(obstacle)?.front().copied()
    }

    pub(super) fn unlist(&mut self, obstacle: Obstacle) {
        let id = self.queue(obstacle).and_then(VecDeque::pop_front);
        if let Some(line) = id.and_then(|id| self.lines.get_mut(&id)) {
            line.listed_in.retain(|other| *other != obstacle);
        }
    }

    pub(super) fn list(&mut self, id: LineId, obstacle: Obstacle) {
        let Some(line) = self.lines.get_mut(&id) else { return };
        if !line.listed_in.contains(&obstacle) {
            line.listed_in.push(obstacle);
            self.queue(obstacle).into_iter().for_each(|queue| queue.push_back(id));
        }
    }

    /// What the first caller of the line asks for. A line that is empty and unlisted is removed.
    pub(super) fn first(&mut self, id: LineId) -> Option<Claim> {
        let line = self.lines.get_mut(&id)?;
        while let Some(ticket) = line.tickets.front() {
            if let Some(Standing::Waiting(claim)) = self.waiters.get(*ticket) {
                return Some(*claim);
            }
            line.tickets.pop_front();
        }
        if line.listed_in.is_empty() {
            self.lines.remove(&id);
            self.by_account[id.account].retain(|other| *other != id);
        }
        None
    }

    /// Gives `load` to the caller that [`first`](Self::first) spoke of.
    pub(super) fn grant(&mut self, id: LineId, load: Load) {
        let Some(ticket) = self.lines.get_mut(&id).and_then(|it| it.tickets.pop_front()) else {
            return;
        };
        self.waiters[ticket] = Standing::Granted(load);
        self.timers.stop(ticket);
        self.called.push_back(ticket);
        self.touched.push_back(id);
    }

    /// Ends the waits whose deadline has passed, up to a grant that has lapsed, whose load it gives.
    pub(super) fn expire(&mut self, now: Instant) -> Option<Load> {
        while let Some(ticket) = self.timers.pop_due(now) {
            if let Standing::Granted(load) = self.waiters[ticket] {
                self.waiters[ticket] = Standing::Lapsed;
                return Some(load);
            }
            self.dismiss(ticket);
        }
        None
    }

    pub(super) fn dismiss_all(&mut self) {
        self.waiters.keys().collect::<Vec<_>>().into_iter().for_each(|ticket| self.dismiss(ticket));
    }

    /// A grant's life begins here, when its caller hears of it.
    #[inline]
    pub(super) fn pop_called(&mut self, now: Instant) -> Option<Ticket> {
        let ticket = self.called.pop_front()?;
        if let Some(Standing::Granted(_)) = self.waiters.get(ticket) {
            self.timers.set(ticket, now + GRANT_LIFE);
        }
        Some(ticket)
    }

    fn dismiss(&mut self, ticket: Ticket) {
        if let Standing::Waiting(claim) = self.waiters[ticket] {
            self.waiters[ticket] = Standing::Expired;
            self.timers.stop(ticket);
            self.called.push_back(ticket);
            self.touched.push_back(claim.line());
        }
    }

    fn queue(&mut self, obstacle: Obstacle) -> Option<&mut VecDeque<LineId>> {
        match obstacle {
            Obstacle::Room(shortage) => Some(&mut self.by_shortage[shortage as usize]),
            Obstacle::Unsent => Some(&mut self.behind_unsent),
            Obstacle::Broker(broker) => Some(self.by_broker.entry(broker)?.or_default()),
        }
    }
}
