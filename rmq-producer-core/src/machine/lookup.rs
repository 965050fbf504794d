//! Asking the name servers for a route: one lookup for each topic, however many wait on it.

use std::time::{Duration, Instant};

use rmq_proto::name::DEFAULT_TOPIC;
use rmq_proto::request::GetRoute;
use rmq_proto::route::{Route, RouteSource};
use rmq_proto::{Address, RequestCode, ResponseCode};

use super::lane::LaneKey;
use super::policy::verdict::{Cause, Operation, Verdict};
use super::requests::{Ending, Purpose};
use super::{Core, TopicId};
use crate::{Attempt, Error, Failure};

/// However many sends fail, a topic is looked up no more often than this because of them.
const REFRESH_GAP: Duration = Duration::from_millis(250);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LAST_RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct LookupState {
    round: Option<Round>,
    /// When the next round is wanted, before the periodic one.
    wanted_at: Option<Instant>,
    ended_at: Option<Instant>,
    /// Rounds in a row in which no name server answered, and what happened in the last.
    failed_rounds: u32,
    failures: Vec<Attempt>,
    /// Why the last answer left the topic with no writable queue.
    pub(super) refusal: Option<Error>,
}

/// One pass over the name servers. They do not talk to each other, so only when none knows a topic
/// is it missing.
struct Round {
    source: RouteSource,
    /// The next to ask is last.
    unasked: Vec<Address>,
    /// A slow server is not given up on when the next is asked.
    asked: Vec<(i32, Address)>,
    patient_until: Instant,
    is_missing: bool,
    failures: Vec<Attempt>,
}

impl LookupState {
    pub(super) fn has_ended_once(&self) -> bool {
        self.ended_at.is_some()
    }
}

impl<T> Core<T> {
    /// Something waits for the route. Only a round that has just failed delays the next.
    pub(super) fn look_up_now(&mut self, id: TopicId) {
        let state = &self.topics[id].lookup;
        let pause = match state.failed_rounds {
            0 => Duration::ZERO,
            rounds => (FIRST_RETRY * (1 << (rounds - 1).min(8))).min(LAST_RETRY),
        };
        if state.round.is_none() {
            self.look_up_after(id, pause);
        }
    }

    /// The cached route is in doubt.
    pub(super) fn look_up_soon(&mut self, id: TopicId) {
        self.look_up_after(id, REFRESH_GAP);
    }

    pub(super) fn check_lookup(&mut self, id: TopicId) {
        let state = &self.topics[id].lookup;
        match &state.round {
            Some(round) if self.clock.due_or_wake(round.patient_until) => {
                let slow =
                    round.asked.last().filter(|_| !round.unasked.is_empty() || round.is_missing);
                if let Some((_, server)) = slow {
                    self.name_servers.demote(server);
                    self.ask_next(id);
                }
            }
            None if state.wanted_at.is_some_and(|time| self.clock.due_or_wake(time)) => {
                self.begin_round(id, RouteSource::Own)
            }
            _ => {}
        }
    }

    /// What the name servers have done about the topic so far, for an error.
    pub(super) fn lookup_attempts(&self, id: TopicId) -> Vec<Attempt> {
        let state = &self.topics[id].lookup;
        let mut attempts = Vec::new();
        if let Some(round) = &state.round {
            attempts.extend(round.failures.iter().cloned());
            attempts.extend(round.asked.iter().map(|(_, server)| self.silence_of(server)));
        }
        // A round that has only just begun knows less than the one before.
        for earlier in &state.failures {
            attempts.retain(|attempt| attempt.address != earlier.address);
            attempts.push(earlier.clone());
        }
        attempts
    }

    pub(super) fn lookup_ended(
        &mut self,
        id: TopicId,
        opaque: i32,
        server: &Address,
        ending: Ending<'_>,
    ) {
        let Some(round) = self.topics.get_mut(id).and_then(|topic| topic.lookup.round.as_mut())
        else {
            return;
        };
        let Some(index) = round.asked.iter().position(|(asked, _)| *asked == opaque) else {
            return;
        };
        round.asked.remove(index);
        let source = round.source;

        let attempt = match ending {
            Ending::Failure { attempt, .. } => attempt,
            Ending::Success(frame) => match Route::decode(frame.body, source) {
                Ok(route) => {
                    self.name_servers.promote(server);
                    self.name_server_answered(Ok(()));
                    self.install_route(id, &route, source);
                    return self.conclude(id, None);
                }
                Err(error) => Attempt {
                    broker: None,
                    address: server.clone(),
                    queue_id: None,
                    failure: Failure::Malformed(error),
                },
            },
        };
        let verdict = Verdict::of(Operation::Lookup, &attempt.failure);
        if verdict.cause == Cause::Denied {
            self.name_server_answered(Err(verdict.error(attempt.clone())));
            return self.conclude(id, Some(verdict.error(attempt)));
        }
        // A name server that is warming up says 1. A broker, asked by mistake, says 3.
        let is_answer = matches!(
            attempt.code(),
            Some(ResponseCode::TOPIC_NOT_EXIST | ResponseCode::SYSTEM_ERROR)
        );
        if attempt.code() == Some(ResponseCode::TOPIC_NOT_EXIST) {
            round.is_missing = true;
        } else {
            round.failures.push(attempt);
            self.name_servers.demote(server);
        }
        if is_answer {
            self.name_server_answered(Ok(()));
        }
        self.ask_next(id);
    }

    /// Makes lookups that were under way begin again, with the new list.
    pub(super) fn restart_lookups(&mut self) {
        for id in self.topics.keys().collect::<Vec<_>>() {
            let state = &mut self.topics[id].lookup;
            if state.round.take().is_some() || state.wanted_at.is_some() {
                self.begin_round(id, RouteSource::Own);
            }
        }
    }

    pub(super) fn abandon_lookups(&mut self) {
        self.topics.values_mut().for_each(|topic| topic.lookup = LookupState::default());
    }

    /// Wants a round, `pause` after the end of the last.
    fn look_up_after(&mut self, id: TopicId, pause: Duration) {
        let state = &mut self.topics[id].lookup;
        let time = state.ended_at.map_or(self.clock.now, |ended_at| ended_at + pause);
        state.wanted_at = Some(state.wanted_at.map_or(time, |wanted_at| wanted_at.min(time)));
        if state.round.is_none() {
            self.check_lookup(id);
        }
    }

    fn begin_round(&mut self, id: TopicId, source: RouteSource) {
        let unasked = self.name_servers.worst_first();
        // With no list yet the lookup stays wanted, and begins when one is discovered.
        if unasked.is_empty() || !self.phase.wants_connections() {
            return;
        }
        let state = &mut self.topics[id].lookup;
        state.wanted_at = None;
        let patient_until = self.clock.now;
        state.round = Some(Round {
            source,
            unasked,
            asked: Vec::new(),
            patient_until,
            is_missing: false,
            failures: Vec::new(),
        });
        self.ask_next(id);
    }

    fn ask_next(&mut self, id: TopicId) {
        let topic = &mut self.topics[id];
        let Some(round) = &mut topic.lookup.round else { return };
        let Some(server) = round.unasked.pop() else {
            let has_waited = round.is_missing && round.patient_until <= self.clock.now;
            if round.asked.is_empty() || has_waited {
                self.end_round(id);
            }
            return;
        };
        let name = if round.source == RouteSource::Own {
            topic.name.clone()
        } else {
            DEFAULT_TOPIC.into()
        };
        // Every server gets its turn within one timeout, with time to spare for the send.
        let share = self.settings.timeout / (self.name_servers.len() as u32 + 1);
        round.patient_until = self.clock.now + share.min(self.settings.patience());
        self.clock.wake_by(round.patient_until);

        let connection = self.name_server_connection(&server);
        let purpose = Purpose::Lookup { topic: id, server: server.clone() };
        let opaque = self.request(
            connection,
            RequestCode::GET_ROUTE,
            "",
            &GetRoute { topic: &name },
            purpose,
        );
        if let Some(round) = &mut self.topics[id].lookup.round {
            round.asked.push((opaque, server));
        }
    }

    /// No name server gave a route.
    fn end_round(&mut self, id: TopicId) {
        let topic = &mut self.topics[id];
        let Some(round) = topic.lookup.round.take() else { return };
        if !round.is_missing {
            return self.round_failed(id, round.failures);
        }
        // A topic that had brokers of its own must not be created on others while those are away.
        let may_borrow = topic.route.as_ref().is_none_or(|route| route.source != RouteSource::Own);
        if round.source == RouteSource::Own && may_borrow && topic.name != DEFAULT_TOPIC {
            return self
                .begin_round(id, RouteSource::Borrowed { queues: self.settings.new_topic_queues });
        }
        let missing =
            topic.route.is_none().then(|| Error::TopicNotFound { topic: topic.name.to_string() });
        self.conclude(id, missing);
    }

    fn round_failed(&mut self, id: TopicId, failures: Vec<Attempt>) {
        let topic = &mut self.topics[id];
        let error = Error::NoNameServer { attempts: failures.clone() };
        if topic.lookup.failed_rounds == 0 {
            tracing::warn!(target: "rmq", topic = %topic.name, %error, "route lookup failed");
        }
        topic.lookup.failed_rounds = topic.lookup.failed_rounds.saturating_add(1);
        (topic.lookup.failures, topic.lookup.ended_at) = (failures, Some(self.clock.now));
        // Waiting messages ask again themselves, when they are next served.
        self.may_dispatch = true;
        let is_wanted = topic.is_watched && topic.route.is_none();
        topic.lookup.wanted_at = None;
        if topic.name == DEFAULT_TOPIC {
            self.name_server_answered(Err(error));
        } else if is_wanted || self.calls.topics().any(|topic| topic == id) {
            self.look_up_now(id);
        }
    }

    /// The name servers have spoken: whatever still has nowhere to go fails.
    fn conclude(&mut self, id: TopicId, cause: Option<Error>) {
        let topic = &mut self.topics[id];
        // A doubt that arose during this round may be newer than its answer.
        let is_doubted = topic.lookup.wanted_at.is_some();
        topic.lookup = LookupState { ended_at: Some(self.clock.now), ..LookupState::default() };
        let no_queue = Error::NoWritableQueue { topic: topic.name.to_string() };
        let mut lanes: Vec<_> = topic.lanes.values().copied().collect();
        lanes.sort_unstable();
        self.may_dispatch = true;

        for lane in lanes {
            if self.lanes[lane].bytes == 0 || self.has_destination(lane) {
                continue;
            }
            let cause = cause.clone().unwrap_or_else(|| match &self.lanes[lane].key {
                LaneKey::Chosen { queue, .. } | LaneKey::Ordered(queue) => {
                    Error::UnknownQueue(queue.clone())
                }
                LaneKey::Any { .. } | LaneKey::Unrouted => no_queue.clone(),
            });
            while let Some(key) = self.lane_head(lane) {
                self.fail(key, cause.clone());
            }
        }
        let cause = cause.unwrap_or(no_queue);
        self.topics[id].lookup.refusal = self.writable_queues(id).is_none().then(|| cause.clone());
        self.route_concluded(id, cause);
        if is_doubted {
            self.look_up_soon(id);
        }
    }
}
