//! What each destination holds: a topic as a whole, or one of its queues.

use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashMap;
use slotmap::SlotMap;
use smol_str::SmolStr;

use super::pacing::Backlog;
use crate::error::Error;
use crate::machine::common::{AccountId, BrokerId, Size, TopicRoute};
use crate::message::Placement;
use crate::prepare::Prepared;
use crate::receipt::Queue;

pub(super) struct Account {
    pub(super) topic: SmolStr,
    pub(super) held: Size,
    /// When a message last succeeded, or the first of those held came.
    pub(super) moved_at: Instant,
    pub(super) succeeded_at: Option<Instant>,
    pub(super) backlog: Backlog,
    /// How many times lighter compression made the last message that it was tried on.
    pub(super) shrinkage: usize,
    /// The brokers behind it, or `None` until its topic has been looked up.
    pub(super) brokers: Option<Vec<BrokerId>>,
}

#[derive(Default)]
struct Topic {
    /// For messages that may go anywhere, and for those whose queue is not known.
    whole: Option<AccountId>,
    /// By position in the publish list.
    queues: Vec<Option<AccountId>>,
    route: Option<Arc<TopicRoute>>,
    refusal: Option<Error>,
    is_looked_up: bool,
}

#[derive(Default)]
pub(super) struct Accounts {
    accounts: SlotMap<AccountId, Account>,
    topics: FxHashMap<SmolStr, Topic>,
    /// Topics that the state machine must hear of, even if no message of theirs is accepted.
    new_topics: Vec<SmolStr>,
    /// The topic as a whole that was last asked for, which the next message mostly wants too.
    last: Option<(SmolStr, AccountId)>,
}

impl std::ops::Index<AccountId> for Accounts {
    type Output = Account;

    #[inline]
    fn index(&self, id: AccountId) -> &Account {
        &self.accounts[id]
    }
}

impl std::ops::IndexMut<AccountId> for Accounts {
    #[inline]
    fn index_mut(&mut self, id: AccountId) -> &mut Account {
        &mut self.accounts[id]
    }
}

impl Accounts {
    pub(super) fn len(&self) -> usize {
        self.accounts.len()
    }

    /// The account that `prepared` is charged to, opened if need be.
    #[inline]
    pub(super) fn of(&mut self, now: Instant, prepared: &Prepared) -> AccountId {
        if !matches!(prepared.placement(), Placement::Any) {
            return self.find(now, prepared);
        }
        match &self.last {
            Some((topic, id)) if *topic == prepared.topic => *id,
            _ => {
                let id = self.find(now, prepared);
                self.last.insert((prepared.topic.clone(), id)).1
            }
        }
    }

    fn find(&mut self, now: Instant, prepared: &Prepared) -> AccountId {
        let topic = match self.topics.get_mut(&prepared.topic) {
            Some(topic) => topic,
            None => {
                self.new_topics.push(prepared.topic.clone());
                self.topics.entry(prepared.topic.clone()).or_default()
            }
        };
        let position = topic.route.as_ref().and_then(|route| match prepared.placement() {
            Placement::Any | Placement::Selector(_) => None,
            Placement::Queue(queue) => route.position(queue),
            Placement::OrderingKey(_) => prepared.queue_index(route.queues.len()),
        });
        if let Some(id) = position.map_or(topic.whole, |position| topic.queues[position]) {
            return id;
        }
        let id = self.accounts.insert(Account {
            topic: prepared.topic.clone(),
            held: Size::default(),
            moved_at: now,
            succeeded_at: None,
            backlog: Backlog::default(),
            shrinkage: 1,
            brokers: topic.brokers(position),
        });
        *position.map_or(&mut topic.whole, |position| &mut topic.queues[position]).insert(id)
    }

    /// Gives the topic's accounts, whose brokers may have changed.
    pub(super) fn set_route(
        &mut self,
        name: SmolStr,
        route: Option<Arc<TopicRoute>>,
        refusal: Option<Error>,
    ) -> impl Iterator<Item = AccountId> {
        let topic = self.topics.entry(name).or_default();
        let len = route.as_ref().map_or(0, |route| route.queues.len());
        topic.queues.resize(len.max(topic.queues.len()), None);
        (topic.route, topic.refusal, topic.is_looked_up) = (route, refusal, true);
        for (position, id) in topic.accounts() {
            self.accounts[id].brokers = topic.brokers(position);
        }
        topic.accounts().map(|(_, id)| id)
    }

    /// Closes the topic's accounts, unless something is held or `is_awaited` there.
    pub(super) fn forget(&mut self, name: SmolStr, is_awaited: impl Fn(AccountId) -> bool) {
        let Some(topic) = self.topics.get(&name) else { return };
        if topic.accounts().any(|(_, id)| !self.accounts[id].held.is_zero() || is_awaited(id)) {
            return self.new_topics.push(name);
        }
        topic.accounts().for_each(|(_, id)| drop(self.accounts.remove(id)));
        self.topics.remove(&name);
        self.last = None;
    }

    pub(super) fn has_new_topics(&self) -> bool {
        !self.new_topics.is_empty()
    }

    #[inline]
    pub(super) fn take_new_topics(&mut self) -> Vec<SmolStr> {
        std::mem::take(&mut self.new_topics)
    }

    pub(super) fn queues(&self, topic: &str) -> Option<Arc<[Queue]>> {
        let route = self.topics.get(topic)?.route.as_ref()?;
        (!route.queues.is_empty()).then(|| route.queues.clone())
    }

    pub(super) fn refusal(&self, topic: &str) -> Option<Error> {
        self.topics.get(topic)?.refusal.clone()
    }
}

impl Topic {
    fn accounts(&self) -> impl Iterator<Item = (Option<usize>, AccountId)> {
        let queues = self.queues.iter().enumerate().filter_map(|(at, id)| Some((Some(at), (*id)?)));
        self.whole.map(|id| (None, id)).into_iter().chain(queues)
    }

    fn brokers(&self, position: Option<usize>) -> Option<Vec<BrokerId>> {
        self.is_looked_up.then(|| match (&self.route, position) {
            (None, _) => Vec::new(),
            (Some(route), None) => route.writable[..].into(),
            (Some(route), Some(at)) => route.hosts.get(at).into_iter().flatten().copied().collect(),
        })
    }
}
