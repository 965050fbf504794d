//! What follows from a route, for the brokers that it names and the messages that go by it.

use std::collections::BTreeSet;

use smol_str::SmolStr;

use crate::machine::brokers::Brokers;
use crate::machine::common::{BrokerId, Context, Notice, Timer, TopicId, TopicRoute};
use crate::machine::outbox::Outbox;
use crate::machine::routes::Routes;

/// What is borrowed to pass a route on.
pub(crate) struct Routing<'a, T> {
    pub(crate) cx: &'a mut Context,
    pub(crate) outbox: &'a mut Outbox<T>,
    pub(crate) routes: &'a mut Routes,
    pub(crate) brokers: &'a mut Brokers,
}

impl<T> Routing<'_, T> {
    /// A caller may be waiting to hear which brokers the topic is on.
    pub(crate) fn announce(&mut self, name: &SmolStr) {
        let topic = self.routes.use_topic(self.cx, name);
        match self.routes[topic].route() {
            Some(_) => self.publish(topic),
            None => self.routes.want(self.cx, topic),
        }
    }

    /// Registers with every master of `topic`, for its check-backs. With `is_new_to_group`, that is
    /// done again where it has been done before. Returns whether there was anything to do.
    pub(crate) fn watch(&mut self, topic: TopicId, is_new_to_group: bool) -> bool {
        let is_new = self.routes.watch(self.cx, topic) || is_new_to_group;
        if is_new {
            register(self.brokers, self.routes[topic].route().map(|route| &**route));
        }
        is_new
    }

    /// The topic has a newer listing.
    pub(crate) fn install(&mut self, topic: TopicId) {
        let old = self.routes.get(topic).and_then(|topic| topic.route().cloned());
        let learn = |name: &_, address: &_| self.brokers.learn(self.cx, name, address);
        let Some(route) = self.routes.resolve(topic, learn) else { return };
        self.outbox.set_route(self.cx, topic, &route);
        self.publish(topic);
        let old_masters = old.as_ref().map_or(&[][..], |old| &old.masters);
        if self.routes[topic].is_watched() && old_masters != route.masters {
            register(self.brokers, Some(&route));
        }
        for gone in old_masters.iter().filter(|id| !route.masters.contains(id)) {
            self.doubt_routes_to(*gone, usize::MAX);
        }
    }

    pub(crate) fn lookup_ended(&mut self, topic: TopicId, is_answered: bool) {
        self.outbox.lookup_ended(topic, is_answered);
        self.publish(topic);
    }

    /// Looks up `most` of the topics that have messages waiting for `broker`.
    pub(crate) fn doubt_routes_to(&mut self, broker: BrokerId, most: usize) {
        for topic in self.outbox.topics_waiting_for(broker).take(most) {
            self.routes.doubt(self.cx, topic);
        }
    }

    /// Looks topics up again, and forgets the unused ones that are not `awaited`.
    pub(crate) fn refresh(&mut self, awaited: Vec<TopicId>) {
        let cx = &mut *self.cx;
        cx.timers.set(Timer::Refresh, cx.now + cx.settings.route_refresh_interval);
        let needed: BTreeSet<_> = self.outbox.topics_in_use().chain(awaited).collect();
        for (id, topic) in self.routes.refresh(cx, |id| needed.contains(&id)) {
            self.outbox.forget_topic(id);
            cx.feedback.notices.push(Notice::Forgotten { topic });
        }
        self.brokers.forget_unnamed(cx, self.routes.masters());
        self.outbox.raise_merge_limits(cx);
    }

    /// Tells admission.
    fn publish(&mut self, id: TopicId) {
        let Some(topic) = self.routes.get(id) else { return };
        let (route, refusal) = (topic.route().cloned(), topic.refusal(None));
        self.cx.feedback.notices.push(Notice::Route {
            topic: topic.name().clone(),
            route,
            refusal,
        });
    }
}

fn register(brokers: &mut Brokers, route: Option<&TopicRoute>) {
    route.iter().flat_map(|route| &route.masters).for_each(|id| brokers.need(*id));
    brokers.heartbeat_all();
}
