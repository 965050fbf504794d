//! All that a caller needs at once: room, an id, and whether its ordering key is paused.
//!
//! This is the only state that a driver shares between threads. It runs no user code, and learns
//! what has become of messages from [`Feedback`].

mod accounts;
mod lines;
mod pacing;
mod paused;
mod room;

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use rmq_proto::MessageId;
use slotmap::SecondaryMap;
use smol_str::SmolStr;

use self::accounts::{Account, Accounts};
pub(crate) use self::lines::Terms;
use self::lines::{Claim, LineId, Lines, Obstacle, Standing};
use self::pacing::Backlog;
use self::paused::PausedKeys;
use self::room::{Claimant, Room, Shortage};
use super::common::{
    AccountId, BrokerId, Change, Feedback, IdSource, Load, Notice, Pending, Sender, Size, Ticket,
    WallClock,
};
use crate::config::Settings;
use crate::error::{Error, Waiting};
use crate::message::{InvalidMessage, Placement};
use crate::prepare::Prepared;
use crate::receipt::Queue;
use crate::stats::Stats;
use crate::style::SendStyle;

/// A destination that has had no success for this long is kept out of the reserve.
const STUCK_AFTER: Duration = Duration::from_millis(500);

/// Why a claim must wait.
#[derive(Clone, Copy, PartialEq)]
enum Wait {
    Room(Shortage),
    /// Its destination is behind.
    Destination,
    /// Every broker behind its destination is.
    Brokers,
    /// The producer as a whole is, and its destination has no route yet.
    Unsent,
}

pub(crate) struct Admission {
    settings: Arc<Settings>,
    room: Room,
    accounts: Accounts,
    brokers: SecondaryMap<BrokerId, Backlog>,
    /// The brokers that may have a backlog.
    busy_brokers: Vec<BrokerId>,
    /// The brokers that do not answer.
    away: SecondaryMap<BrokerId, ()>,
    /// All that is paced and unsent. It stands in for the brokers of a topic that has no route yet.
    unsent: Backlog,
    lines: Lines,
    has_freed_room: bool,
    paused: PausedKeys,
    ids: IdSource,
    wall: WallClock,
    accepted: u64,
    is_closed: bool,
}

impl Admission {
    pub(crate) fn new(settings: Arc<Settings>, seed: u128, wall: WallClock) -> Self {
        Self {
            room: Room::new(&settings),
            settings,
            accounts: Accounts::default(),
            brokers: SecondaryMap::new(),
            busy_brokers: Vec::new(),
            away: SecondaryMap::new(),
            unsent: Backlog::default(),
            lines: Lines::default(),
            has_freed_room: false,
            paused: PausedKeys::default(),
            ids: IdSource::new(seed),
            wall,
            accepted: 0,
            is_closed: false,
        }
    }

    /// Takes room for a submission, which must then be [accepted](Self::accept) or the load
    /// [given back](Self::give_back). [`Error::Full`] means that waiting would help.
    #[inline(always)]
    pub(crate) fn admit(
        &mut self,
        now: Instant,
        prepared: &Prepared,
        terms: Terms,
        ticket: Option<Ticket>,
    ) -> Result<Load, Error> {
        let standing = ticket.and_then(|ticket| self.lines.redeem(ticket));
        if let Err(refusal) = self.check(prepared) {
            if let Some(Standing::Granted(load)) = standing {
                self.give_back(load);
            }
            return Err(refusal);
        }
        let has_had_turn = match standing {
            Some(Standing::Granted(load))
                if self.accounts[load.account].topic == prepared.topic =>
            {
                return Ok(load);
            }
            // A message is routed by its account, so it cannot have another topic's.
            Some(Standing::Granted(load)) => {
                self.give_back(load);
                true
            }
            Some(Standing::Expired) => return Err(Error::TimedOut(Waiting::Room)),
            Some(Standing::Lapsed) => true,
            Some(Standing::Waiting(_)) | None => false,
        };
        let claim = self.claim(now, prepared, terms);
        let has_rivals = !self.lines.is_empty() && !has_had_turn;
        let must_yield = has_rivals
            && (self.lines.is_listed(Shortage::Limit) || self.lines.is_listed(Shortage::Share));
        if !(has_rivals && self.lines.has_line_for(&claim))
            && let Ok(load) = self.take(now, claim, must_yield)
        {
            return Ok(load);
        }
        match prepared.deadline() {
            Some(deadline) if deadline <= now => Err(Error::TimedOut(Waiting::Room)),
            _ => Err(Error::Full),
        }
    }

    /// Charges an admitted submission its `load`, and gives the id of its first message.
    #[inline(always)]
    pub(crate) fn accept<T>(
        &mut self,
        now: Instant,
        pending: &mut Pending<T>,
        load: Load,
    ) -> MessageId {
        self.accepted += pending.prepared.parts.len() as u64;
        if let Sender::User { load: charged, .. } = &mut pending.sender {
            *charged = load;
        }
        pending.accept(now, || self.new_id(now));
        pending.ids[0]
    }

    pub(crate) fn set_wall_clock(&mut self, now: Instant, wall: SystemTime) {
        self.set_wall(WallClock::new(now, wall));
    }

    #[inline]
    pub(crate) fn new_id(&mut self, now: Instant) -> MessageId {
        self.ids.next(now, &self.wall)
    }

    /// Corrects `load` by what compression has made of `prepared`.
    pub(crate) fn correct(&mut self, load: &mut Load, prepared: &Prepared) {
        let mut feedback = Feedback::default();
        feedback.correct(load, prepared);
        feedback.changes.into_iter().for_each(|change| self.apply_change(None, change));
    }

    pub(crate) fn give_back(&mut self, load: Load) {
        let Load { account, broker, size, weight, .. } = load;
        self.apply_change(
            None,
            Change { account, broker, freed: size, left: weight, ..Change::default() },
        );
    }

    /// Takes room again for settled messages that user code is slow to let go of.
    pub(crate) fn retain(&mut self, size: Size) {
        self.room.take(size);
        self.room.free(size, size);
    }

    /// User code has finished with messages that had settled.
    pub(crate) fn free_retained(&mut self, size: Size) {
        self.room.free_retained(size);
        self.has_freed_room |= !self.lines.is_empty();
    }

    /// Joins the line. [`poll`](Self::poll) gives the ticket when the wait is over.
    pub(crate) fn wait(&mut self, now: Instant, prepared: &Prepared, terms: Terms) -> Ticket {
        if self.is_closed {
            return self.lines.turn_away();
        }
        let claim = self.claim(now, prepared, terms);
        self.lines.join(claim, prepared.deadline())
    }

    /// Leaves the line, or gives back the room that `ticket` was granted.
    pub(crate) fn cancel(&mut self, ticket: Ticket) {
        if let Some(Standing::Granted(load)) = self.lines.redeem(ticket) {
            self.give_back(load);
        }
    }

    /// Refuses everything from now on.
    pub(crate) fn close(&mut self) {
        self.is_closed = true;
        self.lines.dismiss_all();
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Takes in a turn's news, and gives out the room that there is. `is_behind` says whether
    /// messages wait for a broker. What waits for any other reason holds up only its destination.
    #[inline(always)]
    pub(crate) fn update(
        &mut self,
        now: Instant,
        wall: WallClock,
        feedback: &mut Feedback,
        is_behind: impl Fn(BrokerId) -> bool,
    ) {
        self.set_wall(wall);
        feedback.changes.iter().for_each(|change| self.apply_change(Some(now), *change));
        feedback.changes.clear();
        if !feedback.notices.is_empty() {
            feedback.notices.drain(..).for_each(|notice| self.apply_notice(notice));
        }
        if self.is_idle()
            && self.busy_brokers.is_empty()
            && !self.has_news()
            && self.lines.is_empty()
        {
            return;
        }
        while let Some(lapsed) = self.lines.expire(now) {
            self.give_back(lapsed);
        }

        let mut busy_brokers = std::mem::take(&mut self.busy_brokers);
        for broker in &busy_brokers {
            if let Some(backlog) = self.brokers.get_mut(*broker).filter(|_| !is_behind(*broker)) {
                backlog.remove(usize::MAX);
            }
        }
        if !self.lines.is_empty() || self.lines.has_news() {
            self.serve_lines(now, &busy_brokers);
        }
        self.has_freed_room = false;
        busy_brokers.append(&mut self.busy_brokers);
        busy_brokers.retain(|broker| self.brokers.get(*broker).is_some_and(|it| it.weight() > 0));
        busy_brokers.sort_unstable();
        busy_brokers.dedup();
        self.busy_brokers = busy_brokers;
    }

    /// The next caller whose wait is over.
    #[inline]
    pub(crate) fn poll(&mut self, now: Instant) -> Option<Ticket> {
        self.lines.pop_called(now)
    }

    /// Whether [`update`](Self::update) or [`take_new_topics`](Self::take_new_topics) has work.
    #[inline]
    pub(crate) fn has_news(&self) -> bool {
        self.has_freed_room || self.lines.has_news() || self.accounts.has_new_topics()
    }

    #[inline]
    pub(crate) fn next_timeout(&self) -> Option<Instant> {
        self.lines.next_timeout()
    }

    pub(crate) fn is_idle(&self) -> bool {
        !self.lines.has_tickets()
    }

    /// Topics to look up: a caller may be waiting to hear which brokers they are on.
    #[inline]
    pub(crate) fn take_new_topics(&mut self) -> Vec<SmolStr> {
        self.accounts.take_new_topics()
    }

    /// The queues of `topic`, or why its last lookup gave none. `None` if neither is known.
    pub(crate) fn cached_queues(&self, topic: &str) -> Option<Result<Arc<[Queue]>, Error>> {
        let topic = self.settings.wire_name(&topic.into());
        self.accounts.queues(&topic).map(Ok).or_else(|| self.accounts.refusal(&topic).map(Err))
    }

    /// Returns whether the key was paused.
    pub(crate) fn resume(&mut self, key: &str) -> bool {
        self.paused.resume(key)
    }

    pub(crate) fn paused_keys(&self) -> Vec<String> {
        self.paused.keys().map(SmolStr::to_string).collect()
    }

    /// Fills in the figures that are kept here.
    pub(crate) fn update_stats(&self, stats: &mut Stats) {
        Size { messages: stats.held_messages, bytes: stats.held_bytes } = self.room.held();
        (stats.accepted, stats.paused_keys) = (self.accepted, self.paused.len());
    }

    #[inline]
    fn set_wall(&mut self, wall: WallClock) {
        if std::mem::replace(&mut self.wall, wall) != wall {
            self.ids.clock_changed();
        }
    }

    #[inline(always)]
    fn check(&self, prepared: &Prepared) -> Result<(), Error> {
        match prepared.placement() {
            _ if self.is_closed => Err(Error::Closed),
            Placement::Selector(_) => Err(InvalidMessage::Unselected.into()),
            Placement::OrderingKey(key) => {
                let may_pause = prepared.style == SendStyle::Enqueue;
                self.paused.check(
                    &prepared.topic,
                    key,
                    may_pause.then_some(self.settings.max_held_messages),
                )
            }
            Placement::Any | Placement::Queue(_) => Ok(()),
        }
    }

    #[inline(always)]
    fn claim(&mut self, now: Instant, prepared: &Prepared, terms: Terms) -> Claim {
        let (account, timeout) = (self.accounts.of(now, prepared), prepared.timeout);
        let size = Size { messages: prepared.parts.len(), bytes: prepared.held_size() };
        let weight = match (prepared.style, prepared.should_compress()) {
            (SendStyle::Enqueue, true) => {
                let Account { backlog, shrinkage, .. } = &self.accounts[account];
                backlog.expected_weight(now, timeout, prepared.weight(), *shrinkage)
            }
            (SendStyle::Enqueue, false) => prepared.weight(),
            _ => 0,
        };
        Claim { account, terms, size, weight, timeout }
    }

    #[inline(always)]
    fn take(&mut self, now: Instant, claim: Claim, must_yield: bool) -> Result<Load, Wait> {
        let broker = if claim.terms.is_paced { self.pace(now, &claim)? } else { None };
        self.room
            .check(claim.size, must_yield, || self.claimant(now, &claim))
            .map_err(Wait::Room)?;

        let Claim { account: id, size, weight, .. } = claim;
        let account = &mut self.accounts[id];
        if account.held.is_zero() {
            account.moved_at = now;
        }
        account.held += size;
        self.room.take(size);
        self.add_to_backlogs(id, broker, weight);
        Ok(Load { account: id, broker, size, weight, has_callback: claim.terms.has_callback })
    }

    #[inline(always)]
    fn add_to_backlogs(&mut self, account: AccountId, broker: Option<BrokerId>, weight: usize) {
        self.accounts[account].backlog.add(weight);
        self.unsent.add(weight);
        if let Some((broker, entry)) = broker.and_then(|id| Some((id, self.brokers.entry(id)?))) {
            let backlog = entry.or_default();
            if backlog.weight() == 0 {
                self.busy_brokers.push(broker);
            }
            backlog.add(weight);
        }
    }

    /// Gives the broker whose backlog the claim is to count in.
    #[inline]
    fn pace(&self, now: Instant, claim: &Claim) -> Result<Option<BrokerId>, Wait> {
        // Messages that linger must be able to fill a request.
        let least = if self.settings.linger.is_zero() { 0 } else { self.settings.max_merge_bytes };
        let has_room = |backlog: &Backlog| backlog.has_room(now, claim.timeout, least);
        let account = &self.accounts[claim.account];
        if !has_room(&account.backlog) {
            return Err(Wait::Destination);
        }
        match account.brokers.as_deref() {
            None if !has_room(&self.unsent) => Err(Wait::Unsent),
            None | Some([]) => Ok(None),
            Some(brokers) => {
                let is_open = |id: &&BrokerId| self.brokers.get(**id).is_none_or(has_room);
                brokers.iter().find(is_open).map(|id| Some(*id)).ok_or(Wait::Brokers)
            }
        }
    }

    fn claimant(&self, now: Instant, claim: &Claim) -> Claimant {
        let account = &self.accounts[claim.account];
        let stuck_at = account.moved_at + STUCK_AFTER;
        let is_proven = account.succeeded_at.is_some_and(|time| now < time + STUCK_AFTER);
        // Else each of a lost broker's many topics would get into the reserve.
        let is_cut_off = !self.room.held().is_zero()
            && account.brokers.as_ref().is_some_and(|brokers| {
                !brokers.is_empty() && brokers.iter().all(|id| self.away.contains_key(*id))
            });
        match claim.terms {
            Terms { is_reentrant: true, .. } => Claimant::Reentrant,
            _ if is_cut_off || (!account.held.is_zero() && stuck_at <= now) => Claimant::Stuck,
            Terms { has_callback: true, .. } => {
                Claimant::Moving(account.held + self.room.retained())
            }
            _ if self.accounts.len() == 1 && is_proven => Claimant::Alone,
            _ => Claimant::Moving(account.held),
        }
    }

    fn serve_lines(&mut self, now: Instant, brokers: &[BrokerId]) {
        for shortage in [Shortage::Open, Shortage::Limit, Shortage::Share] {
            self.serve_behind(now, Obstacle::Room(shortage));
        }
        brokers.iter().for_each(|broker| self.serve_behind(now, Obstacle::Broker(*broker)));
        self.serve_behind(now, Obstacle::Unsent);
        while let Some(line) = self.lines.pop_touched() {
            let must_yield = self.lines.is_listed(Shortage::Share);
            self.serve(now, line, must_yield);
        }
    }

    /// Serves one caller from each line behind `obstacle`, until that holds one up.
    fn serve_behind(&mut self, now: Instant, obstacle: Obstacle) {
        while let Some(line) = self.lines.first_behind(obstacle) {
            let is_in_the_way = match (self.serve(now, line, false), obstacle) {
                (Some(Wait::Room(shortage)), Obstacle::Room(listed)) => shortage == listed,
                (Some(Wait::Brokers), Obstacle::Broker(_))
                | (Some(Wait::Unsent), Obstacle::Unsent) => true,
                _ => false,
            };
            if is_in_the_way {
                return;
            }
            self.lines.unlist(obstacle);
            self.lines.first(line);
        }
    }

    /// Grants the first claim of the line, or says what it waits for.
    fn serve(&mut self, now: Instant, line: LineId, must_yield: bool) -> Option<Wait> {
        let claim = self.lines.first(line)?;
        let wait =
            self.take(now, claim, must_yield).map(|load| self.lines.grant(line, load)).err()?;
        match wait {
            Wait::Room(shortage) => self.lines.list(line, Obstacle::Room(shortage)),
            Wait::Brokers => {
                let brokers = self.accounts[claim.account].brokers.iter().flatten();
                brokers.for_each(|broker| self.lines.list(line, Obstacle::Broker(*broker)));
            }
            Wait::Unsent => self.lines.list(line, Obstacle::Unsent),
            Wait::Destination => {}
        }
        Some(wait)
    }

    /// `now` is needed only for what has been written or has succeeded.
    #[inline]
    fn apply_change(&mut self, now: Option<Instant>, change: Change) {
        if change.joined > 0 {
            self.add_to_backlogs(change.account, change.broker, change.joined);
        }
        let account = &mut self.accounts[change.account];
        account.shrinkage = change.shrinkage.unwrap_or(account.shrinkage);
        account.held -= change.freed;
        if let Some(now) = now.filter(|_| change.has_succeeded) {
            (account.moved_at, account.succeeded_at) = (now, Some(now));
        }
        self.room.free(change.freed, change.retained);

        let broker = change.broker.and_then(|broker| self.brokers.get_mut(broker));
        for backlog in [&mut account.backlog, &mut self.unsent].into_iter().chain(broker) {
            backlog.remove(change.left);
            now.filter(|_| change.written > 0)
                .inspect(|now| backlog.note_written(*now, change.written));
        }
        if !self.lines.is_empty() {
            self.lines.touch(change.account);
            self.has_freed_room = true;
        }
    }

    #[cold]
    fn apply_notice(&mut self, notice: Notice) {
        match notice {
            Notice::Route { topic, route, refusal } => {
                self.accounts.set_route(topic, route, refusal).for_each(|id| self.lines.touch(id));
            }
            Notice::Forgotten { topic } => {
                self.accounts.forget(topic, |id| self.lines.is_awaited(id))
            }
            Notice::Broker { broker, is_away: true } => _ = self.away.insert(broker, ()),
            Notice::Broker { broker, is_away: false } => _ = self.away.remove(broker),
            Notice::Paused { topic, key } => self.paused.pause(topic, key),
        }
    }
}

#[cfg(test)]
mod tests;
