//! Deciding which waiting messages leave now and for which queue, and writing them.

use std::time::Duration;

use rmq_proto::name::REPLY_SUFFIX;

use super::choice::{Age, Choice, can_take};
use super::purpose::{Purpose, SendRequest, SendState};
use super::reach::Reach;
use crate::error::Error;
use crate::machine::brokers::Brokers;
use crate::machine::common::{BrokerId, Context, LaneId, MessageKey, Timer, TopicId};
use crate::machine::outbox::{Lane, LaneKey, Outbox, Sending, Target};
use crate::machine::policy::{may_be_copied, resend_after};
use crate::machine::routes::Routes;
use crate::machine::transport::Transport;
use crate::prepare::Class;
use crate::stats::{Health, Stats};
use crate::style::SendStyle;

/// One dispatch looks at lanes this often at most, so that input and timers have their turn.
const MAX_STEPS: usize = 1024;
/// A message with little time left must not make a broker look lost.
const LEAST_WAIT: Duration = Duration::from_millis(50);
/// A response is listened for at least this long, and a connection that has been replaced is
/// waited for at most this long, however the timeout is set.
const USUAL_WAIT: Duration = Duration::from_secs(3);
/// How often a request message looks whether its reply could reach this producer yet.
const REPLY_POLL: Duration = Duration::from_millis(4);

/// What dispatch borrows for one run.
pub(crate) struct Dispatch<'a, T> {
    pub(crate) cx: &'a mut Context,
    pub(crate) outbox: &'a mut Outbox<T>,
    pub(crate) routes: &'a mut Routes,
    pub(crate) brokers: &'a mut Brokers,
    pub(crate) transport: &'a mut Transport<Purpose>,
    pub(crate) stats: &'a mut Stats,
}

impl<T> Dispatch<'_, T> {
    /// Serves lanes in turn, one request each. Those that have waited for the `opened` brokers,
    /// which may have room again, come first.
    #[inline]
    pub(crate) fn run(mut self, opened: &mut Vec<BrokerId>) {
        for broker in opened.drain(..) {
            for _ in 0..self.outbox.parked_count(broker) {
                let is_open =
                    self.brokers.get(broker).is_some_and(|it| can_take(it, self.transport));
                let Some(lane) = is_open.then(|| self.outbox.unpark(broker)).flatten() else {
                    break;
                };
                self.serve(lane);
            }
        }
        for _ in 0..MAX_STEPS {
            let Some(lane) = self.outbox.pop_ready_lane() else { break };
            self.serve(lane);
        }
    }

    /// A lane that moves is ready again. One that does not is woken by what it waits for.
    fn serve(&mut self, lane: LaneId) {
        let Some((head, pending)) = self.outbox.due_head(self.cx, lane) else { return };
        let (class, style) = (pending.prepared.class, pending.prepared.style);
        let may_be_copied = may_be_copied(&pending.prepared);

        let reach =
            Reach { lane: self.outbox.lane(lane), routes: self.routes, brokers: self.brokers };
        let (topic, fixed) = (reach.lane.topic(), reach.fixed_broker());
        let brokers = candidates(self.routes, reach.lane, &fixed);
        if brokers.is_empty() {
            return self.await_route(lane, head);
        }
        brokers.iter().for_each(|broker| self.brokers.need(*broker));
        if !brokers.iter().any(|broker| self.brokers[*broker].is_able(class)) {
            let broker = self.brokers[brokers[0]].name().to_string();
            let cause = match class {
                Class::Request => Error::RequestsUnsupported { broker },
                _ => Error::TimersUnsupported { broker },
            };
            return self.outbox.fail(self.cx, head, cause);
        }
        if class == Class::Request && !self.can_get_replies(topic) {
            return self.cx.timers.set_by(Timer::Lane(lane), self.cx.now + REPLY_POLL);
        }
        // Borrowed again, since the check above may change the routes.
        let brokers = candidates(self.routes, self.outbox.lane(lane), &fixed);
        // Age matters only where there is a choice.
        let head = self.outbox.get(head).filter(|_| brokers.len() > 1);
        let age = head.map_or(Age::Usual, |head| Age::of(head, self.cx.now));
        let choice =
            Choice { cx: self.cx, brokers: self.brokers, transport: self.transport, class, age };
        let Some((target, pick)) = choice.make(self.outbox, lane, brokers) else {
            if let Age::Fresh { until } = age {
                self.cx.timers.set_by(Timer::Lane(lane), until);
            }
            return brokers.iter().for_each(|broker| self.outbox.park(lane, *broker));
        };
        let needed = self.brokers[target.broker].time_needed(self.cx.now);
        if let Some(sending) = self.outbox.gather(self.cx, (lane, target, pick), |it| needed.of(it))
        {
            self.write(sending, style, may_be_copied);
        }
        self.outbox.wake(lane);
    }

    /// The lane has nowhere to go. Unless that looks like an outage, its messages fail once the
    /// name servers have said so.
    #[cold]
    fn await_route(&mut self, id: LaneId, head: MessageKey) {
        let lane = self.outbox.lane(id);
        let (topic, queue) = (lane.topic(), lane.queue());
        let is_final = self.outbox.is_looked_up(head) && !self.routes[topic].is_away(queue);
        match self.routes[topic].refusal(queue).filter(|_| is_final) {
            Some(cause) => self.outbox.fail(self.cx, head, cause),
            None if *lane.key() == LaneKey::Unrouted => self.routes.confirm(self.cx, topic),
            None if self.routes[topic].route().is_some() => {
                self.routes.await_change(self.cx, topic)
            }
            None => self.routes.want(self.cx, topic),
        }
    }

    fn write(&mut self, sending: Sending, style: SendStyle, may_be_copied: bool) {
        let (cx, Target { broker, connection, .. }) = (&mut *self.cx, sending.target);
        let frame = self.outbox.frame(cx, &sending, self.brokers[broker].name());
        let id = self.transport.write(connection, frame.kind(), "", &frame);
        self.stats.requests += 1;
        self.stats.batch_sizes[sending.count.ilog2() as usize] += 1;

        let is_oneway = style == SendStyle::Oneway;
        let flight = self.brokers.sent(cx, broker, (!is_oneway).then(|| sending.weight()));
        let expires = sending.last_deadline.max(cx.now + cx.settings.timeout.min(USUAL_WAIT));
        let mut request = SendRequest { sending, flight, state: SendState::Awaited };
        if is_oneway {
            return self.transport.await_write(cx, id, Purpose::Send(request), expires);
        }
        let mut late_at = expires;
        if may_be_copied && request.sending.attempts_used + 1 < cx.settings.max_attempts {
            // One message with little time, or with very much, does not speak for the rest.
            let (shortest, longest) = request.sending.times;
            let expected = self.brokers[broker].round_trips().expected(flight.load) * 2;
            let wait = resend_after(cx.settings.timeout.clamp(shortest, longest));
            let wait = cx.settings.attempt_timeout.unwrap_or(wait.max(expected).max(LEAST_WAIT));
            request.state = SendState::ResendsAt(cx.now + wait);
            late_at = cx.now + wait.min(expected.max(USUAL_WAIT));
        }
        self.transport.await_response(cx, id, Purpose::Send(request), late_at, expires);
    }

    /// A responder may send its reply to any master of the cluster, and that master must know this
    /// client by then. Returns whether all that can be reached do.
    fn can_get_replies(&mut self, topic: TopicId) -> bool {
        let mut is_ready = true;
        for cluster in self.routes[topic].clusters() {
            let replies = self.routes.use_topic(self.cx, &(cluster + REPLY_SUFFIX).into());
            self.routes.watch(self.cx, replies);
            is_ready &= self.routes[replies].has_been_looked_up();
            for id in self.routes[replies].route().iter().flat_map(|route| &route.masters) {
                self.brokers.need(*id);
                let broker = &self.brokers[*id];
                is_ready &= broker.version().is_some() || broker.health() >= Health::Unresponsive;
            }
        }
        is_ready
    }
}

/// The brokers that a lane may send to. `fixed` is that of one which has no choice.
#[inline]
fn candidates<'a>(routes: &'a Routes, lane: &Lane, fixed: &'a Option<BrokerId>) -> &'a [BrokerId] {
    match (lane.key(), routes[lane.topic()].route()) {
        (LaneKey::Any { .. }, Some(route)) => &route.writable,
        _ => fixed.as_slice(),
    }
}
