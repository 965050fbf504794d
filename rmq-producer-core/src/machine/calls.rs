//! Calls other than sends, each of which ends in one answer.

use std::collections::VecDeque;
use std::time::Instant;

use bytes::Bytes;
use rmq_proto::frame::Frame;
use rmq_proto::properties::{self, CORRELATION_ID};
use rmq_proto::request::PushReply;
use rmq_proto::{MessageId, RecallHandle, ResponseCode};
use rustc_hash::FxHashMap;
use slotmap::SlotMap;

use super::common::{Call, ConnectionId, Context, Timer, TopicId};
use super::event::Answer;
use crate::error::{Attempt, Error, Waiting};
use crate::inbound::Packed;
use crate::message::{Message, MessageType};

/// What a call is waiting for.
pub(crate) enum Want {
    /// Any name server's answer. The topic is the one that is asked for.
    NameServer(TopicId),
    Route(TopicId, ForRoute),
    /// The heartbeats on these connections to the topic's brokers, and the first failure among the others.
    Heartbeats {
        topic: TopicId,
        open: Vec<ConnectionId>,
        failure: Option<Error>,
    },
    /// A heartbeat that shows whether a proxy is there to check this type, and then its answer.
    ServerKind(TopicId, MessageType),
    Reply(MessageId),
    /// Something that ends by itself, such as a request or a flush.
    End,
}

/// What a route is wanted for.
pub(crate) enum ForRoute {
    Topic(ForTopic),
    /// To learn where the handle's broker is.
    Recall(Box<RecallHandle>),
}

/// What the user asks about a topic.
pub(crate) enum ForTopic {
    Queues,
    Readiness,
    TypeCheck(MessageType),
}

#[derive(Default)]
pub(crate) struct Calls {
    open: SlotMap<Call, Want>,
    /// May hold calls that have ended or moved on since.
    by_topic: FxHashMap<TopicId, Vec<Call>>,
    probes: Vec<Call>,
    replies: FxHashMap<MessageId, Call>,
    answers: VecDeque<(Call, Result<Answer, Error>)>,
}

impl Calls {
    pub(crate) fn begin(
        &mut self,
        cx: &mut Context,
        want: Want,
        deadline: Option<Instant>,
    ) -> Call {
        let call = self.open.insert(Want::End);
        deadline.inspect(|deadline| cx.timers.set(Timer::Call(call), *deadline));
        self.set(call, want);
        call
    }

    /// Has an open call wait for something else.
    pub(crate) fn set(&mut self, call: Call, want: Want) {
        match want {
            Want::NameServer(_) => self.probes.push(call),
            Want::Route(topic, _) => self.by_topic.entry(topic).or_default().push(call),
            Want::Reply(id) => _ = self.replies.insert(id, call),
            Want::Heartbeats { .. } | Want::ServerKind(..) | Want::End => {}
        }
        self.open[call] = want;
    }

    pub(crate) fn finished(&mut self, cx: &mut Context, result: Result<Answer, Error>) -> Call {
        let call = self.open.insert(Want::End);
        self.answer(cx, call, result);
        call
    }

    pub(crate) fn answer(&mut self, cx: &mut Context, call: Call, result: Result<Answer, Error>) {
        if self.cancel(cx, call) {
            self.answers.push_back((call, result));
        }
    }

    /// Returns whether the call was open.
    pub(crate) fn cancel(&mut self, cx: &mut Context, call: Call) -> bool {
        match self.open.remove(call) {
            Some(Want::Reply(id)) if self.replies.get(&id) == Some(&call) => {
                _ = self.replies.remove(&id)
            }
            Some(_) => {}
            None => return false,
        }
        cx.timers.stop(Timer::Call(call));
        true
    }

    #[inline]
    pub(crate) fn poll(&mut self) -> Option<(Call, Result<Answer, Error>)> {
        self.answers.pop_front()
    }

    pub(crate) fn has_answers(&self) -> bool {
        !self.answers.is_empty()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub(crate) fn replies_awaited(&self) -> usize {
        self.replies.len()
    }

    pub(crate) fn reply_call(&self, id: MessageId) -> Option<Call> {
        self.replies.get(&id).copied()
    }

    /// A reply names only its request's id, so two requests with one id could not be told apart.
    pub(crate) fn check_unawaited(&self, id: MessageId) -> Result<(), Error> {
        self.reply_call(id).map_or(Ok(()), |_| Err(Error::ReplyAwaited { id }))
    }

    /// The topics whose routes are waited for.
    pub(crate) fn topics(&self) -> impl Iterator<Item = TopicId> {
        self.open.values().filter_map(Want::topic)
    }

    /// The error of a call whose deadline has passed. `no_route` describes a lookup's, and
    /// `silence` a connection's. Gives the topic whose broker has not answered a readiness check.
    pub(crate) fn time_out(
        &mut self,
        cx: &mut Context,
        call: Call,
        no_route: impl FnOnce(TopicId) -> Error,
        silence: impl Fn(ConnectionId) -> Option<Attempt>,
    ) -> Option<TopicId> {
        let mut unready = None;
        let cause = match self.open.get(call) {
            Some(Want::NameServer(topic) | Want::Route(topic, _)) => no_route(*topic),
            Some(Want::Heartbeats { topic, open, failure }) => {
                unready = Some(*topic);
                let silent = || Some(Error::Failed(Box::new(silence(*open.first()?)?)));
                failure.clone().or_else(silent).unwrap_or(Error::TimedOut(Waiting::Response))
            }
            Some(Want::ServerKind(topic, _)) => {
                unready = Some(*topic);
                Error::TimedOut(Waiting::Response)
            }
            Some(Want::Reply(_)) => Error::TimedOut(Waiting::Reply),
            _ => Error::TimedOut(Waiting::Response),
        };
        self.answer(cx, call, Err(cause));
        unready
    }

    pub(crate) fn name_server_reached(&mut self, cx: &mut Context, result: &Result<(), Error>) {
        for call in std::mem::take(&mut self.probes) {
            self.answer(cx, call, result.clone().map(|()| Answer::Done));
        }
    }

    /// Whether any call waits for the topic's route.
    pub(crate) fn awaits_route(&mut self, topic: TopicId) -> bool {
        let Some(calls) = self.by_topic.get_mut(&topic) else { return false };
        calls.retain(|call| self.open.contains_key(*call));
        !calls.is_empty() || self.by_topic.remove(&topic).is_none()
    }

    /// Takes out the calls that waited for the topic's route. Each must be answered or set again.
    pub(crate) fn take_route_calls(&mut self, topic: TopicId) -> Vec<(Call, ForRoute)> {
        let calls = self.by_topic.remove(&topic).into_iter().flatten();
        let take = |call| match std::mem::replace(self.open.get_mut(call)?, Want::End) {
            Want::Route(_, purpose) => Some((call, purpose)),
            _ => None,
        };
        calls.filter_map(take).collect()
    }

    /// What `call` asks, if it is an open check of a type.
    pub(crate) fn type_check(&self, call: Call) -> Option<(TopicId, MessageType)> {
        let Want::ServerKind(topic, message_type) = self.open.get(call)? else { return None };
        Some((*topic, *message_type))
    }

    /// One heartbeat of a readiness check has ended. Gives the check's topic.
    pub(crate) fn heartbeat_ended(
        &mut self,
        cx: &mut Context,
        (call, connection): (Call, ConnectionId),
        error: Option<Error>,
    ) -> Option<TopicId> {
        let Want::Heartbeats { topic, open, failure } = self.open.get_mut(call)? else {
            return None;
        };
        open.retain(|other| *other != connection);
        *failure = failure.take().or(error);
        let topic = *topic;
        if open.is_empty() {
            let result = failure.take().map_or(Ok(Answer::Done), Err);
            self.answer(cx, call, result);
        }
        Some(topic)
    }

    /// Pairs a consumer's reply with its request, and gives the response for the broker.
    pub(crate) fn handle_reply(&mut self, cx: &mut Context, frame: &Frame<'_>) -> ResponseCode {
        let Ok(reply) = PushReply::decode(frame) else { return ResponseCode::SYSTEM_ERROR };
        let id = properties::get(reply.properties, CORRELATION_ID).and_then(|id| id.parse().ok());
        // A reply that nobody waits for any more is not the responder's fault.
        if let Some(call) = id.and_then(|id| self.reply_call(id)) {
            let topic = cx.settings.bare_name(frame.fields.get("topic").unwrap_or_default());
            let body = Bytes::copy_from_slice(reply.body);
            let message = Message::received(&topic, body, reply.flag, reply.properties);
            let packed = Packed { message, sys_flag: reply.sys_flag };
            self.answer(cx, call, Ok(Answer::Reply(Box::new(packed))));
        }
        ResponseCode::SUCCESS
    }

    pub(crate) fn close(&mut self, cx: &mut Context) {
        for call in self.open.keys().collect::<Vec<_>>() {
            self.answer(cx, call, Err(Error::Closed));
        }
    }
}

impl Want {
    fn topic(&self) -> Option<TopicId> {
        match self {
            Self::NameServer(topic)
            | Self::Route(topic, _)
            | Self::ServerKind(topic, _)
            | Self::Heartbeats { topic, .. } => Some(*topic),
            Self::Reply(_) | Self::End => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;

    #[test]
    fn a_readiness_check_hears_every_broker_and_gives_the_first_failure() {
        let (mut calls, mut cx) = (Calls::default(), Context::for_test(|config| config));
        let mut connections = SlotMap::with_key();
        let [a, b] = [connections.insert(()), connections.insert(())];
        let want = Want::Heartbeats { topic: TopicId::default(), open: vec![a, b], failure: None };
        let deadline = Some(cx.now);
        let call = calls.begin(&mut cx, want, deadline);
        calls.heartbeat_ended(&mut cx, (call, a), Some(Error::Full));
        assert!(calls.poll().is_none());
        calls.heartbeat_ended(&mut cx, (call, b), None);
        assert_matches!(calls.poll(), Some((_, Err(Error::Full))));
        assert_eq!((calls.is_empty(), cx.timers.next()), (true, None));
    }
}
