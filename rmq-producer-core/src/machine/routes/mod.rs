//! Topics and their routes: one lookup for each topic, however many wait on it.

mod listing;
mod name_servers;
mod round;
mod topic;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use rmq_proto::name::DEFAULT_TOPIC;
use rmq_proto::route::{Route, RouteSource};
use rmq_proto::{Address, ResponseCode};
use rustc_hash::FxHashMap;
use slotmap::{SecondaryMap, SlotMap};
use smol_str::SmolStr;

use self::listing::Listing;
use self::name_servers::NameServers;
use self::round::{Finding, Round, Step};
pub(crate) use self::topic::Topic;
use super::common::{AccountId, BrokerId, Context, Timer, TopicId, TopicRoute};
use super::policy::{Backoff, Cause, Operation, Verdict};
use crate::error::{Attempt, Error, Failure};
use crate::log::log;

/// However many messages wait or fail, a topic is looked up no more often than this.
const LOOKUP_GAP: Duration = Duration::from_millis(100);
/// The same for a topic that has somewhere to send.
const REFRESH_GAP: Duration = Duration::from_millis(250);
/// No name server is waited for longer than this before the next is asked.
const LONGEST_SHARE: Duration = Duration::from_secs(1);
/// After a round in which no name server answered.
const RETRY: Backoff = Backoff::millis(50, 500);
/// A topic that has not been used for this long is forgotten, and no longer refreshed.
const FORGET_AFTER: Duration = Duration::from_mins(5);

/// In the proxy's refusal to look up the default topic.
const NO_DEFAULT_TOPIC: &str = " has no permission to access Topic:TBW102 ";

/// One question to one name server.
#[derive(Debug)]
pub(crate) struct Lookup {
    topic: TopicId,
    round: u64,
    pub(crate) server: Address,
}

#[derive(Debug)]
pub(crate) enum RouteEvent {
    /// Ask for the route of `name`, and tell [`Routes::handle_answer`].
    Ask {
        lookup: Lookup,
        name: SmolStr,
    },
    Discover(String),
    /// This name server is no longer listed.
    Dropped(Address),
    /// Whether a name server could be asked.
    Reached(Result<(), Error>),
    /// The topic has a newer listing, for [`Routes::resolve`].
    Listed(TopicId),
    /// A lookup has ended. If no name server answered, whoever waits must ask again.
    Ended {
        topic: TopicId,
        is_answered: bool,
    },
}

pub(crate) struct Routes {
    topics: SlotMap<TopicId, Topic>,
    by_name: FxHashMap<SmolStr, TopicId>,
    /// The topics of admission's accounts. Some may have been forgotten since.
    by_account: SecondaryMap<AccountId, TopicId>,
    name_servers: NameServers,
    rounds: u64,
    /// Why no lookup may begin yet.
    hold: Option<Error>,
    events: VecDeque<RouteEvent>,
}

impl std::ops::Index<TopicId> for Routes {
    type Output = Topic;

    #[inline]
    fn index(&self, id: TopicId) -> &Topic {
        &self.topics[id]
    }
}

impl Routes {
    /// `start` picks the name server to begin with.
    pub(crate) fn new(cx: &mut Context, start: usize) -> Self {
        let mut name_servers = NameServers::new(start);
        name_servers.replace(cx.settings.name_server_list.clone());
        if cx.settings.discovery_url.is_some() {
            cx.timers.set(Timer::Discovery, cx.now);
        }
        let (topics, by_name, by_account, rounds, events) = Default::default();
        Self { topics, by_name, by_account, name_servers, rounds, hold: None, events }
    }

    #[inline]
    pub(crate) fn poll(&mut self) -> Option<RouteEvent> {
        self.events.pop_front()
    }

    pub(crate) fn get(&self, id: TopicId) -> Option<&Topic> {
        self.topics.get(id)
    }

    /// The topic with this name, namespace included.
    pub(crate) fn use_topic(&mut self, cx: &Context, name: &SmolStr) -> TopicId {
        let id = self.by_name.get(name).copied().unwrap_or_else(|| self.add(cx, name));
        self.topics[id].used_at = cx.now;
        id
    }

    /// The same for a message that is charged to `account`, mostly with no look at the name.
    #[inline]
    pub(crate) fn use_topic_of(
        &mut self,
        cx: &Context,
        account: AccountId,
        name: &SmolStr,
    ) -> TopicId {
        if let Some(id) = self.by_account.get(account)
            && let Some(topic) = self.topics.get_mut(*id)
        {
            topic.used_at = cx.now;
            return *id;
        }
        let id = self.use_topic(cx, name);
        self.by_account.insert(account, id);
        id
    }

    /// Keeps the topic and its route for good. Returns whether that is new.
    pub(crate) fn watch(&mut self, cx: &mut Context, id: TopicId) -> bool {
        let is_new = !std::mem::replace(&mut self.topics[id].is_watched, true);
        if is_new && self.topics[id].route.is_none() {
            self.want(cx, id);
        }
        is_new
    }

    pub(crate) fn watched(&self) -> impl Iterator<Item = (TopicId, &Topic)> {
        self.topics.iter().filter(|(_, topic)| topic.is_watched)
    }

    /// The user asks whether the name servers answer now, so only their failure delays this.
    pub(crate) fn ask_now(&mut self, cx: &mut Context, id: TopicId) {
        let topic = &mut self.topics[id];
        topic.looked_up_at.take_if(|_| topic.failed_rounds == 0);
        self.want(cx, id);
    }

    /// Something waits for the route. A lookup that is under way will do.
    pub(crate) fn want(&mut self, cx: &mut Context, id: TopicId) {
        if self.topics[id].round.is_none() {
            self.topics[id].is_wanted = true;
            self.begin_when_due(cx, id);
        }
    }

    /// Something waits for a route that has more in it than this one.
    pub(crate) fn await_change(&mut self, cx: &mut Context, id: TopicId) {
        if self.topics[id].round.is_none() {
            self.doubt(cx, id);
        }
    }

    /// Ordering keys wait for a route that does not rest on one name server's word.
    pub(crate) fn confirm(&mut self, cx: &mut Context, id: TopicId) {
        let topic = &mut self.topics[id];
        if !topic.is_confirmed && !std::mem::replace(&mut topic.wants_confirmation, true) {
            topic.looked_up_at.take_if(|_| topic.route.is_some());
        }
        self.want(cx, id);
    }

    /// The route is in doubt. That may be newer than the answer to a lookup that is under way.
    pub(crate) fn doubt(&mut self, cx: &mut Context, id: TopicId) {
        let Some(topic) = self.topics.get_mut(id) else { return };
        (topic.is_doubted, topic.is_wanted) = (true, true);
        self.begin_when_due(cx, id);
    }

    /// The broker may have another master, which the route of any of its topics would show.
    pub(crate) fn doubt_broker(&mut self, cx: &mut Context, broker: BrokerId) {
        let names_it =
            |topic: &Topic| topic.route.iter().any(|route| route.masters.contains(&broker));
        if let Some((id, _)) = self.topics.iter().find(|(_, topic)| names_it(topic)) {
            self.doubt(cx, id);
        }
    }

    /// `answer` is the body of a successful response.
    pub(crate) fn handle_answer(
        &mut self,
        cx: &mut Context,
        Lookup { topic: id, round, server }: Lookup,
        answer: Result<&[u8], Attempt>,
    ) {
        if answer.as_ref().err().is_none_or(|attempt| attempt.code().is_some()) {
            self.name_servers.answered(&server);
        }
        let Some(topic) = self.topics.get_mut(id) else { return };
        let Some(round) = topic.round.as_mut().filter(|it| it.number == round) else { return };
        if !round.heard_from(&server) {
            return;
        }
        let malformed = |error| Attempt::at_name_server(server.clone(), Failure::Malformed(error));
        match answer.and_then(|body| Route::decode(body, round.source).map_err(malformed)) {
            Ok(route) => {
                let listing = match (&topic.listing, round.source) {
                    // A topic that had brokers of its own must not be created on others.
                    (Some((own, RouteSource::Own)), RouteSource::Borrowed { .. }) => {
                        own.with_addresses_of(&route.into())
                    }
                    _ => Listing::from(route),
                };
                let is_old = topic.listing.as_ref().is_some_and(|(old, _)| *old == listing);
                if round.is_doubt && is_old {
                    // It may be the one that has missed a change, so the next doubt asks another.
                    self.name_servers.demote(&server);
                } else if round.listing().is_none() {
                    self.name_servers.promote(&server);
                }
                round.add_listing(listing);
                self.events.push_back(RouteEvent::Reached(Ok(())));
            }
            Err(attempt) => {
                // To a user who is known but may not see the default topic, it is as good as missing.
                let is_hidden = attempt.remark().is_some_and(|it| it.contains(NO_DEFAULT_TOPIC));
                let verdict = Verdict::of(Operation::Lookup, &attempt.failure);
                if verdict.cause == Cause::Denied && round.listing().is_none() && !is_hidden {
                    let error = verdict.error(attempt);
                    self.events.push_back(RouteEvent::Reached(Err(error.clone())));
                    return self.end(cx, id, Some(error));
                }
                // A name server that is warming up says 1. A broker, asked by mistake, says 3.
                let code =
                    if is_hidden { Some(ResponseCode::TOPIC_NOT_EXIST) } else { attempt.code() };
                if matches!(code, Some(ResponseCode::TOPIC_NOT_EXIST | ResponseCode::SYSTEM_ERROR))
                {
                    self.events.push_back(RouteEvent::Reached(Ok(())));
                }
                if code == Some(ResponseCode::TOPIC_NOT_EXIST) {
                    round.add_missing();
                } else {
                    round.add_failure(attempt);
                    self.name_servers.demote(&server);
                }
            }
        }
        self.step(cx, id);
    }

    /// Makes the topic's route from its newest listing. `learn` gives each master its id.
    pub(crate) fn resolve(
        &mut self,
        id: TopicId,
        learn: impl FnMut(&SmolStr, &Address) -> BrokerId,
    ) -> Option<Arc<TopicRoute>> {
        let topic = self.topics.get_mut(id)?;
        let route = topic.listing.as_ref()?.0.resolve(topic.is_confirmed, learn);
        Some(topic.route.insert(Arc::new(route)).clone())
    }

    pub(crate) fn handle_lookup_timer(&mut self, cx: &mut Context, id: TopicId) {
        match self.topics.get_mut(id).map(|topic| &mut topic.round) {
            Some(Some(round)) => {
                round.time_out().iter().for_each(|slow| self.name_servers.timed_out(cx, slow));
                self.step(cx, id);
            }
            Some(None) => self.begin_when_due(cx, id),
            None => {}
        }
    }

    /// Looks every topic up again, but for unused ones that `is_needed` does not keep. Those are
    /// forgotten, and given back.
    pub(crate) fn refresh(
        &mut self,
        cx: &mut Context,
        is_needed: impl Fn(TopicId) -> bool,
    ) -> Vec<(TopicId, SmolStr)> {
        let mut forgotten = Vec::new();
        for id in self.topics.keys().collect::<Vec<_>>() {
            let topic = &self.topics[id];
            if cx.now - topic.used_at >= FORGET_AFTER && !topic.is_watched && !is_needed(id) {
                self.by_name.remove(&topic.name);
                forgotten.extend(self.topics.remove(id).map(|topic| (id, topic.name)));
            } else if topic.name != DEFAULT_TOPIC {
                self.want(cx, id);
            }
        }
        forgotten
    }

    /// Every broker that a route names, with repeats.
    pub(crate) fn masters(&self) -> impl Iterator<Item = BrokerId> {
        self.topics.values().flat_map(|it| &it.route).flat_map(|it| &it.masters).copied()
    }

    /// Lookups that were under way begin again. An empty list changes nothing.
    pub(crate) fn set_name_servers(&mut self, cx: &mut Context, addresses: Vec<Address>) {
        let Some(dropped) = self.name_servers.replace(addresses) else { return };
        let addresses = format!("{:?}", self.name_servers.worst_first());
        log!(cx.logs, DEBUG, "name servers set", addresses = addresses);
        self.begin_again(cx);
        self.events.extend(dropped.into_iter().map(RouteEvent::Dropped));
    }

    /// Begins no lookup until [`release`](Self::release). What times out meanwhile is told `cause`.
    pub(crate) fn hold(&mut self, cause: Error) {
        self.hold = Some(cause);
    }

    pub(crate) fn held_by(&self) -> Option<Error> {
        self.hold.clone()
    }

    pub(crate) fn release(&mut self, cx: &mut Context) {
        if self.hold.take().is_some() {
            self.begin_again(cx);
        }
    }

    pub(crate) fn handle_discovery_timer(&mut self, cx: &Context) {
        self.name_servers.begin_discovery();
        self.events.extend(cx.settings.discovery_url.clone().map(RouteEvent::Discover));
    }

    pub(crate) fn handle_discovery(&mut self, cx: &mut Context, reply: io::Result<&[u8]>) {
        if !self.is_discovering() {
            return;
        }
        match self.name_servers.end_discovery(cx, reply) {
            Some(addresses) => self.set_name_servers(cx, addresses),
            None => self.events.extend(self.discovery_error().map(Err).map(RouteEvent::Reached)),
        }
    }

    pub(crate) fn is_discovering(&self) -> bool {
        self.name_servers.is_discovering()
    }

    /// Why there are no name servers, if discovery has found none.
    pub(crate) fn discovery_error(&self) -> Option<Error> {
        self.name_servers.discovery_failure().cloned().map(Error::Discovery)
    }

    #[cold]
    fn add(&mut self, cx: &Context, name: &SmolStr) -> TopicId {
        let id = self.topics.insert(Topic::new(name.clone(), cx.settings.bare_name(name), cx.now));
        self.by_name.insert(name.clone(), id);
        id
    }

    fn begin_again(&mut self, cx: &mut Context) {
        for id in self.topics.keys().collect::<Vec<_>>() {
            if self.topics[id].round.is_some() || self.topics[id].is_wanted {
                self.begin(cx, id, RouteSource::Own);
            }
        }
    }

    fn begin_when_due(&mut self, cx: &mut Context, id: TopicId) {
        let topic = &self.topics[id];
        if topic.round.is_some() || !topic.is_wanted {
            return;
        }
        let gap = match topic.failed_rounds {
            0 if topic.route.is_some() && topic.is_doubted => REFRESH_GAP,
            0 => LOOKUP_GAP.min(cx.settings.route_refresh_interval),
            rounds => RETRY.after(rounds),
        };
        match topic.looked_up_at.map(|time| time + gap).filter(|due| *due > cx.now) {
            Some(due) => cx.timers.set_by(Timer::Lookup(id), due),
            None => self.begin(cx, id, RouteSource::Own),
        }
    }

    fn begin(&mut self, cx: &mut Context, id: TopicId, source: RouteSource) {
        // The lookup stays wanted, and begins when a list is discovered or the hold ends.
        if self.name_servers.len() == 0 || self.hold.is_some() {
            return;
        }
        let topic = &mut self.topics[id];
        let is_own = source == RouteSource::Own;
        topic.is_wanted &= !is_own;
        let is_doubt = is_own && std::mem::take(&mut topic.is_doubted);
        self.rounds += 1;
        topic.round =
            Some(Round::new(self.rounds, source, is_doubt, self.name_servers.worst_first()));
        self.step(cx, id);
    }

    fn step(&mut self, cx: &mut Context, id: TopicId) {
        let topic = &mut self.topics[id];
        let Some(round) = &mut topic.round else { return };
        let old = topic.listing.as_ref().map(|(listing, _)| listing);
        let servers = match round.step(old, topic.wants_confirmation) {
            Step::Ask(servers) => servers,
            Step::Wait => Vec::new(),
            Step::End => return self.end_round(cx, id),
        };
        // Every server gets its turn within one timeout, with time to spare for the send.
        let share = cx.settings.timeout / (self.name_servers.len() as u32 + 1).max(3);
        let share =
            share.min(cx.settings.attempt_timeout.unwrap_or(LONGEST_SHARE)).min(LONGEST_SHARE);
        if !servers.is_empty() {
            cx.timers.set(Timer::Lookup(id), cx.now + share);
        }
        // A first send may take three rounds, and cannot wait for a silent server in each.
        if round.awaits_only(|server| self.name_servers.is_overdue(cx.now, server)) {
            cx.timers.set_by(Timer::Lookup(id), cx.now + share / 10);
        }
        let (number, source) = (round.number, round.source);
        let name =
            if source == RouteSource::Own { topic.name.clone() } else { DEFAULT_TOPIC.into() };
        self.events.extend(servers.into_iter().map(|server| RouteEvent::Ask {
            lookup: Lookup { topic: id, round: number, server },
            name: name.clone(),
        }));
        // What is new in an answer is used at once. Only what it drops waits for the others.
        if let Some(mut listing) = round.listing().cloned() {
            old.inspect(|old| listing.adopt(old));
            topic.is_confirmed |= topic.wants_confirmation && round.has_waited();
            self.list(cx, id, listing, source);
        }
    }

    fn end_round(&mut self, cx: &mut Context, id: TopicId) {
        let topic = &mut self.topics[id];
        let Some(round) = topic.round.take() else { return };
        let source = round.source;
        match round.finding() {
            Finding::Listed(listing) => {
                topic.is_confirmed |= topic.wants_confirmation || self.name_servers.len() == 1;
                topic.wants_confirmation = false;
                self.list(cx, id, listing, source);
                self.end(cx, id, None);
            }
            Finding::Missing if source == RouteSource::Own && topic.name != DEFAULT_TOPIC => {
                self.begin(cx, id, RouteSource::Borrowed { queues: cx.settings.new_topic_queues });
            }
            Finding::Missing => {
                let missing = Error::TopicNotFound { topic: topic.name.to_string() };
                self.end(cx, id, Some(missing));
            }
            Finding::NoAnswer(attempts) => self.fail(cx, id, attempts),
        }
    }

    fn list(
        &mut self,
        cx: &mut Context,
        id: TopicId,
        mut listing: Listing,
        mut source: RouteSource,
    ) {
        let topic = &mut self.topics[id];
        if let Some((old, old_source)) = &topic.listing {
            listing.name_queues_like(old);
            source = if *old_source == RouteSource::Own { RouteSource::Own } else { source };
        }
        if topic.listing.as_ref().is_none_or(|(old, _)| *old != listing) {
            log!(cx.logs, DEBUG, "route changed", topic = topic.name);
        }
        let topic = &mut self.topics[id];
        topic.owners.extend(listing.owners().cloned());
        topic.listing = Some((listing, source));
        self.events.push_back(RouteEvent::Listed(id));
    }

    fn fail(&mut self, cx: &mut Context, id: TopicId, attempts: Vec<Attempt>) {
        // Asking again would only bring the same bytes.
        if attempts.iter().all(|attempt| matches!(attempt.failure, Failure::Malformed(_))) {
            let error = attempts.into_iter().next().map(|it| Error::Failed(Box::new(it)));
            self.events.extend(error.clone().map(Err).map(RouteEvent::Reached));
            return self.end(cx, id, error);
        }
        let error = Error::NoNameServer { attempts: attempts.clone() };
        if self.topics[id].failed_rounds == 0 {
            log!(cx.logs, WARN, "route lookup failed", topic = self.topics[id].name, error = error);
        }
        let topic = &mut self.topics[id];
        (topic.failed_rounds, topic.failures) = (topic.failed_rounds.saturating_add(1), attempts);
        topic.is_wanted = topic.is_watched && topic.route.is_none();
        if topic.name == DEFAULT_TOPIC {
            self.events.push_back(RouteEvent::Reached(Err(error)));
        }
        self.finish(cx, id, false);
    }

    /// The name servers have spoken.
    fn end(&mut self, cx: &mut Context, id: TopicId, refusal: Option<Error>) {
        let topic = &mut self.topics[id];
        (topic.round, topic.refusal) = (None, refusal);
        (topic.failed_rounds, topic.failures) = (0, Vec::new());
        self.finish(cx, id, true);
    }

    fn finish(&mut self, cx: &mut Context, id: TopicId, is_answered: bool) {
        let topic = &mut self.topics[id];
        topic.looked_up_at = Some(cx.now);
        if topic.wants_confirmation && topic.listing.is_some() {
            // No name server has anything to add to the route that there is.
            (topic.is_confirmed, topic.wants_confirmation) = (true, false);
            self.events.push_back(RouteEvent::Listed(id));
        }
        cx.timers.stop(Timer::Lookup(id));
        self.events.push_back(RouteEvent::Ended { topic: id, is_answered });
        self.begin_when_due(cx, id);
    }
}

#[cfg(test)]
mod tests;
