//! Transactions that are open here, and the check-backs about them.
//!
//! A broker stores a half message again each time that it asks about it, and delivers one copy for
//! each commit. So each transaction has one owner in this process at a time, checks in the
//! meantime only update its position, and an end is never sent twice.

mod recent;

use std::collections::VecDeque;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use rmq_proto::StoredMessage;
use rmq_proto::frame::Frame;
use rmq_proto::properties::{self, PGROUP, UNIQ_KEY};
use rmq_proto::request::CheckTransaction;
use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::SmolStr;

use self::recent::Recent;
use super::common::{ConnectionId, Context, Half, LATEST_MILLIS, TopicId, TransactionId};
use crate::inbound::{Check, Packed};
use crate::log::log;
use crate::message::Message;

/// Checks beyond these are dropped; the broker asks again.
const MAX_WAITING_CHECKS: usize = 2000;
const MAX_WAITING_CHECK_BYTES: usize = 32 << 20;

#[derive(Default)]
pub(crate) struct Transactions {
    open: FxHashMap<TransactionId, Open>,
    /// Chosen ids whose half is on its way. Even if its caller has given up, its outcome must not
    /// meet a new transaction with that id.
    unsettled: FxHashSet<TransactionId>,
    /// Whether this producer has, or answers for, transactions. One that does not stays out of its
    /// group, where it would use up the check-backs that it cannot answer.
    is_in_group: bool,
    /// The topics whose check-backs the proxy on each connection has been asked for.
    subscriptions: FxHashSet<(ConnectionId, TopicId)>,
    ends_in_flight: usize,
    waiting_checks: VecDeque<(Box<Check>, usize)>,
    waiting_bytes: usize,
    running_checks: usize,
    /// A check can cross a commit on the wire, and then asks about a second copy of the half.
    just_committed: Recent,
    /// Such copies, which the broker asks about until it gives up.
    spare_copies: Recent,
}

struct Open {
    owner: Owner,
    /// Absent until the broker has said where the half message lies.
    half: Option<Half>,
}

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    LocalStep,
    /// It waits for one of the running checks to end.
    Queue,
    Checker,
    /// Its end has been written. Only a broker's own word shows that a commit took effect: a proxy
    /// acknowledges an end that it then drops, and relies on the check-back.
    Ending {
        is_direct_commit: bool,
        was_crossed: bool,
    },
}

/// A transaction that its owner has let go of.
pub(crate) struct Released {
    pub(crate) half: Half,
    pub(crate) from_check: bool,
}

impl Transactions {
    /// Returns whether this producer was not in its group before.
    pub(crate) fn join_group(&mut self) -> bool {
        !std::mem::replace(&mut self.is_in_group, true)
    }

    pub(crate) fn is_in_group(&self) -> bool {
        self.is_in_group
    }

    /// The group to register under.
    pub(crate) fn registered_group(&self, cx: &Context) -> SmolStr {
        match self.is_in_group {
            true => cx.settings.wire_group.clone(),
            false => smol_str::format_smolstr!("{}|plain", cx.settings.wire_group),
        }
    }

    /// Returns whether the proxy has yet to be asked.
    pub(crate) fn subscribe(&mut self, connection: ConnectionId, topic: TopicId) -> bool {
        self.subscriptions.insert((connection, topic))
    }

    /// With no `topic`, the connection has ended.
    pub(crate) fn unsubscribe(&mut self, connection: ConnectionId, topic: Option<TopicId>) {
        self.subscriptions
            .retain(|it| it.0 != connection || topic.is_some_and(|topic| topic != it.1));
    }

    pub(crate) fn is_open(&self, id: &str) -> bool {
        self.open.contains_key(id.as_bytes()) || self.unsettled.contains(id.as_bytes())
    }

    /// `is_given` says that the caller chose the id, which may so have been used before.
    pub(crate) fn begin(&mut self, id: &str, is_given: bool) {
        let id = TransactionId::new(id);
        if is_given {
            self.just_committed.remove(&id);
            self.spare_copies.remove(&id);
            self.unsettled.insert(id.clone());
        }
        self.open.insert(id, Open { owner: Owner::LocalStep, half: None });
    }

    pub(crate) fn half_settled(&mut self, id: &str) {
        self.unsettled.remove(id.as_bytes());
    }

    pub(crate) fn half_stored(&mut self, id: &str, half: Half) {
        // A check that overtook the response knows the newer position.
        if let Some(open) = self.open.get_mut(id.as_bytes()) {
            open.half.get_or_insert(half);
        }
    }

    /// Whether the caller who began it still owns it. Once that has given up, a check may.
    pub(crate) fn is_local(&self, id: &str) -> bool {
        self.open.get(id.as_bytes()).is_some_and(|open| open.owner == Owner::LocalStep)
    }

    /// Takes a transaction from its owner. `None` if there is nothing that an end could be sent for.
    pub(crate) fn release(&mut self, id: &str) -> Option<Released> {
        let (id, open) = self.open.remove_entry(id.as_bytes())?;
        if matches!(open.owner, Owner::Ending { .. }) {
            self.open.insert(id, open);
            return None;
        }
        let from_check = open.owner == Owner::Checker;
        self.running_checks -= usize::from(from_check);
        Some(Released { half: open.half?, from_check })
    }

    pub(crate) fn end_written(&mut self, id: TransactionId, is_direct_commit: bool) {
        self.ends_in_flight += 1;
        let owner = Owner::Ending { is_direct_commit, was_crossed: false };
        self.open.insert(id, Open { owner, half: None });
    }

    /// `acknowledged_on` is the connection, if the end succeeded.
    pub(crate) fn end_finished(
        &mut self,
        id: TransactionId,
        acknowledged_on: Option<ConnectionId>,
    ) {
        self.ends_in_flight -= 1;
        let owner = self.open.remove(&id).map(|open| open.owner);
        if let (Some(Owner::Ending { is_direct_commit: true, was_crossed }), Some(connection)) =
            (owner, acknowledged_on)
        {
            let ids = if was_crossed { &mut self.spare_copies } else { &mut self.just_committed };
            ids.insert(id, connection);
        }
    }

    pub(crate) fn has_ends_in_flight(&self) -> bool {
        self.ends_in_flight > 0
    }

    pub(crate) fn has_running_checks(&self) -> bool {
        self.running_checks > 0
    }

    /// Gives the transaction if the broker is to be told at once that its end is unknown.
    pub(crate) fn handle_check(
        &mut self,
        cx: &mut Context,
        from: (&SmolStr, ConnectionId),
        frame: &Frame<'_>,
    ) -> Option<(TransactionId, Half)> {
        let check = CheckTransaction::decode(frame)
            .inspect_err(|error| log!(cx.logs, WARN, "unreadable check-back", error = error))
            .ok()?;
        let property = |name| properties::get(check.message.properties, name);
        let id = property(UNIQ_KEY).or(check.transaction_id).filter(|id| id.len() <= 256)?;
        property(PGROUP).filter(|group| *group == cx.settings.wire_group)?;
        let (id, half) = (TransactionId::new(id), Half::checked(cx, from, &check));

        // A new connection may lead to a master that lost the commit, so then the checker decides.
        let connection = half.connection;
        if self.just_committed.contains(&id, connection)
            || self.spare_copies.contains(&id, connection)
        {
            self.spare_copies.insert(id.clone(), connection);
        } else if let Some(open) = self.open.get_mut(&id) {
            open.half = Some(half.clone());
            if let Owner::Ending { was_crossed, .. } = &mut open.owner {
                *was_crossed = true;
            }
        } else {
            self.queue_check(cx, id, half, &check.message);
            return None;
        }
        Some((id, half))
    }

    /// The next check for the checker, if one more may run.
    #[inline]
    pub(crate) fn poll_check(&mut self, cx: &Context) -> Option<Box<Check>> {
        if self.waiting_checks.is_empty() { None } else { self.begin_check(cx) }
    }

    fn begin_check(&mut self, cx: &Context) -> Option<Box<Check>> {
        while self.running_checks < cx.settings.max_concurrent_checks {
            let (check, size) = self.waiting_checks.pop_front()?;
            self.waiting_bytes -= size;
            if let Some(open) =
                self.open.get_mut(check.id.as_bytes()).filter(|it| it.owner == Owner::Queue)
            {
                open.owner = Owner::Checker;
                self.running_checks += 1;
                return Some(check);
            }
        }
        None
    }

    fn queue_check(
        &mut self,
        cx: &mut Context,
        id: TransactionId,
        half: Half,
        stored: &StoredMessage<'_>,
    ) {
        let size = stored.body.len() + stored.properties.len();
        if self.waiting_checks.len() >= MAX_WAITING_CHECKS
            || self.waiting_bytes + size > MAX_WAITING_CHECK_BYTES
        {
            log!(cx.logs, WARN, "check-back dropped, since too many wait", id = id.as_str());
            return;
        }
        let (topic, body) =
            (cx.settings.bare_name(&half.topic), Bytes::copy_from_slice(stored.body));
        let message = Message::received(&topic, body, stored.flag, stored.properties);
        let born = stored.born_timestamp.min(LATEST_MILLIS);
        let check = Check {
            id: id.as_str().to_owned(),
            age: Duration::from_millis(cx.wall.epoch_millis(cx.now).saturating_sub(born)),
            born_at: UNIX_EPOCH + Duration::from_millis(born),
            packed: Packed { message, sys_flag: stored.sys_flag },
        };
        self.open.insert(id, Open { owner: Owner::Queue, half: Some(half) });
        self.waiting_checks.push_back((Box::new(check), size));
        self.waiting_bytes += size;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_transaction_whose_end_is_written_has_no_other_owner() {
        let mut transactions = Transactions::default();
        transactions.end_written(TransactionId::new("A"), true);
        assert!(transactions.release("A").is_none() && transactions.is_open("A"));
        transactions.end_finished(TransactionId::new("A"), None);
        assert!(!transactions.is_open("A") && !transactions.has_ends_in_flight());
    }

    #[test]
    fn an_id_that_is_used_again_is_no_spare_copy() {
        let (mut transactions, connection) = (Transactions::default(), ConnectionId::default());
        let id = TransactionId::new("A");
        transactions.end_written(id.clone(), true);
        transactions.end_finished(id.clone(), Some(connection));
        assert!(transactions.just_committed.contains(&id, connection));
        transactions.begin("A", true);
        assert!(!transactions.just_committed.contains(&id, connection));
    }

    #[test]
    fn an_id_stays_in_use_until_its_half_has_settled() {
        let mut transactions = Transactions::default();
        transactions.begin("A", true);
        assert!(transactions.release("A").is_none() && transactions.is_open("A"));
        transactions.half_settled("A");
        assert!(!transactions.is_open("A"));
    }

    #[test]
    fn a_plain_producer_stays_out_of_its_group() {
        let (mut transactions, cx) = (Transactions::default(), Context::for_test(|it| it));
        assert_eq!(transactions.registered_group(&cx), "group|plain");
        assert!(transactions.join_group());
        assert_eq!(transactions.registered_group(&cx), "group");
    }
}
