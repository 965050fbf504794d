//! Brokers: which connection each has, how healthy it seems, and how much it may be sent.
//!
//! Once a broker has been needed it is kept connected, so that its return is seen with no traffic.

mod broker;
mod round_trips;
mod window;

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use rmq_proto::{Address, Version};
use slotmap::SlotMap;
use smol_str::SmolStr;

pub(crate) use self::broker::Broker;
use self::broker::{Avoidance, Link, Liveness, Outage};
use self::round_trips::RoundTrips;
pub(crate) use self::window::Flight;
use super::common::{BrokerId, ConnectionId, Context, Timer};
use super::policy::Backoff;
use crate::error::{Attempt, Failure};
use crate::log::log;
use crate::stats::{BrokerStats, Health};

/// Where Java's fault tolerance also begins to count a broker as slow.
const SLOW: Duration = Duration::from_millis(550);
/// How long a slow or failing broker is avoided.
const AVOIDANCE: Backoff = Backoff::millis(2000, 8000);
const RECONNECT: Backoff = Backoff::millis(10, 500);
/// A broker is forgotten when no route has named it for this long.
const FORGET_AFTER: Duration = Duration::from_secs(90);

#[derive(Debug, PartialEq)]
pub(crate) enum BrokerEvent {
    /// Begin a connection, and tell [`Brokers::dialled`].
    Dial(BrokerId),
    Heartbeat(BrokerId, ConnectionId),
    Retire(ConnectionId),
    /// Its health or its connection has changed.
    Changed(BrokerId),
    /// It cannot be heard from, which a newer route may explain. This comes before `Changed`, while
    /// it is still known who waits for it.
    Lost(BrokerId),
    /// It answers on a new connection.
    Recovered(BrokerId),
    /// It has another master.
    Moved(BrokerId),
}

#[derive(Default)]
pub(crate) struct Brokers {
    brokers: SlotMap<BrokerId, Broker>,
    by_name: BTreeMap<SmolStr, BrokerId>,
    events: VecDeque<BrokerEvent>,
    /// Whether a name or an address has changed since stats were last updated.
    has_new_members: bool,
    /// The brokers in those stats.
    members: Vec<BrokerId>,
    latest: Option<BrokerId>,
}

impl std::ops::Index<BrokerId> for Brokers {
    type Output = Broker;

    #[inline]
    fn index(&self, id: BrokerId) -> &Broker {
        &self.brokers[id]
    }
}

impl Brokers {
    #[inline]
    pub(crate) fn poll(&mut self) -> Option<BrokerEvent> {
        self.events.pop_front()
    }

    #[inline]
    pub(crate) fn get(&self, id: BrokerId) -> Option<&Broker> {
        self.brokers.get(id)
    }

    pub(crate) fn id(&self, name: &str) -> Option<BrokerId> {
        self.by_name.get(name).copied()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Broker> {
        self.brokers.values()
    }

    /// Notes a master from a route. When its address has changed, the old one is let go.
    pub(crate) fn learn(
        &mut self,
        cx: &mut Context,
        name: &SmolStr,
        address: &Address,
    ) -> BrokerId {
        let address = Address::new(address.host(), cx.settings.broker_port(address.port()));
        let id = *self.by_name.entry(name.clone()).or_insert_with(|| {
            self.has_new_members = true;
            self.brokers.insert(Broker::new(name.clone(), address.clone(), cx.now))
        });
        let broker = &mut self.brokers[id];
        broker.named_at = cx.now;
        if broker.address != address {
            log!(cx.logs, INFO, "master moved", broker = name, address = address);
            let was_needed = broker.link.is_some() || broker.short_connections > 0;
            (broker.address, broker.short_connections, broker.has_answered) = (address, 0, false);
            (broker.outage, broker.avoidance, broker.heartbeat_failure) = (None, None, None);
            (broker.is_refusing, broker.round_trips) = (false, RoundTrips::default());
            broker.window.restart();
            self.has_new_members = true;
            self.let_go(cx, id);
            self.events.extend(was_needed.then_some(BrokerEvent::Dial(id)));
            self.events.push_back(BrokerEvent::Moved(id));
        }
        id
    }

    /// Begins to connect, unless that has been seen to before.
    #[inline]
    pub(crate) fn need(&mut self, id: BrokerId) {
        let broker = &self.brokers[id];
        let dial = BrokerEvent::Dial(id);
        if broker.link.is_none() && broker.short_connections == 0 && !self.events.contains(&dial) {
            self.events.push_back(dial);
        }
    }

    /// Whether a [`BrokerEvent::Dial`] is still wanted.
    pub(crate) fn wants_dial(&self, id: BrokerId) -> bool {
        self.get(id).is_some_and(|broker| {
            broker.link.is_none()
                || (broker.liveness == Liveness::Silent && broker.standby.is_none())
        })
    }

    pub(crate) fn dialled(&mut self, cx: &mut Context, id: BrokerId, connection: ConnectionId) {
        let broker = &mut self.brokers[id];
        let link = Link {
            id: connection,
            is_open: false,
            version: None,
            store_version: None,
            has_sent_oneway: false,
        };
        broker.connections += 1;
        if broker.link.is_some() {
            broker.standby = Some(link);
        } else {
            (broker.link, broker.liveness) = (Some(link), Liveness::Probing);
            cx.timers.stop(Timer::Reconnect(id));
            cx.timers.set(Timer::Silence(id), cx.now + broker.standby_after(cx));
        }
    }

    pub(crate) fn connected(&mut self, cx: &mut Context, id: BrokerId, connection: ConnectionId) {
        let broker = &mut self.brokers[id];
        let mut links = broker.link.iter_mut().chain(&mut broker.standby);
        let Some(link) = links.find(|link| link.id == connection) else {
            return self.events.push_back(BrokerEvent::Retire(connection));
        };
        link.is_open = true;
        if broker.is_current(connection) {
            // A port that opens again says nothing yet of the broker behind it.
            let outage = broker.outage.take_if(|outage| matches!(outage, Outage::Unreachable(_)));
            broker.has_answered &= outage.is_none();
            broker.liveness = Liveness::Probing;
            cx.timers.set(Timer::Silence(id), cx.now + broker.standby_after(cx));
            self.events.push_back(BrokerEvent::Changed(id));
        }
    }

    /// A response has come. `owes_more` says whether other requests are open on its connection.
    #[inline]
    pub(crate) fn answered(
        &mut self,
        cx: &mut Context,
        (id, connection): (BrokerId, ConnectionId),
        version: Version,
        owes_more: bool,
    ) {
        let broker = &mut self.brokers[id];
        if broker.standby.is_some_and(|standby| standby.id == connection) {
            std::mem::swap(&mut broker.link, &mut broker.standby);
        }
        let Some(link) = broker.link.as_mut().filter(|link| link.id == connection) else { return };
        let is_first = link.version.replace(version).is_none();
        self.events.extend(broker.standby.take().map(|loser| BrokerEvent::Retire(loser.id)));
        if is_first {
            // Whatever it was avoided for happened on another connection.
            broker.avoidance.take_if(|_| broker.outage.is_some());
            self.events.push_back(BrokerEvent::Recovered(id));
        }
        if broker.outage.take().is_some() || is_first {
            self.events.push_back(BrokerEvent::Changed(id));
        }
        broker.has_answered = true;
        let liveness = if owes_more { Liveness::Owing(cx.now) } else { Liveness::Idle };
        let was = std::mem::replace(&mut broker.liveness, liveness);
        if !matches!(was, Liveness::Owing(_)) {
            cx.timers.stop(Timer::Silence(id));
        }
        // A full window brings the probe forward.
        if was != liveness || !broker.window.has_room() {
            broker.expect_response(cx, id);
        }
    }

    /// The connection takes no more requests: it has ended, or the server is stopping.
    pub(crate) fn abandon(
        &mut self,
        cx: &mut Context,
        (id, connection): (BrokerId, ConnectionId),
        attempt: &Attempt,
    ) {
        let broker = &mut self.brokers[id];
        broker.standby.take_if(|standby| standby.id == connection);
        if !broker.is_current(connection) {
            return;
        }
        broker.short_connections = broker.short_connections.saturating_add(1);
        broker.outage = match attempt.failure.clone() {
            // It has answered, to ask for a new connection.
            Failure::Response { .. } => None,
            failure @ (Failure::Connect(_) | Failure::Connecting) => {
                Some(Outage::Unreachable(failure))
            }
            failure => Some(Outage::Unresponsive(failure)),
        };
        if broker.short_connections == 1 && broker.outage.is_some() {
            log!(cx.logs, WARN, "no connection to broker", broker = broker.name, error = attempt);
        }
        broker.link = broker.standby.take();
        if broker.link.is_none() {
            broker.liveness = Liveness::Idle;
            cx.timers.stop(Timer::Silence(id));
            cx.timers.set(Timer::Reconnect(id), cx.now + RECONNECT.after(broker.short_connections));
        }
        self.events.extend([BrokerEvent::Lost(id), BrokerEvent::Changed(id)]);
    }

    pub(crate) fn disconnected(&mut self, id: BrokerId, connection: ConnectionId) {
        let broker = &mut self.brokers[id];
        broker.link.take_if(|link| link.id == connection);
        broker.connections -= 1;
    }

    /// A send of `weight` has been written. A one-way send has none, but it too must find out
    /// whether anyone listens.
    #[inline]
    pub(crate) fn sent(&mut self, cx: &mut Context, id: BrokerId, weight: Option<usize>) -> Flight {
        let broker = &mut self.brokers[id];
        let flight = broker.window.take(weight.unwrap_or(0));
        if let (None, Some(link)) = (weight, &mut broker.link) {
            link.has_sent_oneway = true;
        }
        let was_idle = broker.liveness == Liveness::Idle;
        if was_idle {
            broker.liveness = Liveness::Owing(cx.now);
        }
        if was_idle || !broker.window.has_room() {
            broker.expect_response(cx, id);
        }
        flight
    }

    /// A send has ended, however it did.
    #[inline]
    pub(crate) fn release(&mut self, id: BrokerId, flight: Flight) {
        self.brokers[id].window.release(flight);
    }

    #[inline]
    pub(crate) fn stored(
        &mut self,
        cx: &mut Context,
        (id, connection): (BrokerId, ConnectionId),
        (flight, sent_at): (Flight, Instant),
        version: Version,
    ) {
        let broker = &mut self.brokers[id];
        if let Some(link) = broker.link.as_mut().filter(|link| link.id == connection) {
            link.store_version = Some(version);
        }
        let round_trip = cx.now - sent_at;
        broker.window.on_stored(cx, flight, (sent_at, round_trip));
        self.latest = Some(id);
        if broker.round_trips.add((sent_at, round_trip), cx.now, flight.load) {
            broker.expect_response(cx, id);
        }
        broker.short_connections = 0;
        if round_trip >= SLOW {
            return self.avoid(cx, id, Health::Slow);
        }
        let was_refused = std::mem::take(&mut broker.is_refusing);
        match broker.avoidance.take_if(|avoidance| avoidance.since <= sent_at) {
            None if !was_refused => broker.strikes *= u32::from(broker.avoidance.is_some()),
            _ => self.events.push_back(BrokerEvent::Changed(id)),
        }
    }

    /// The broker that last stored a send.
    #[inline]
    pub(crate) fn latest(&self) -> Option<&Broker> {
        self.brokers.get(self.latest?)
    }

    #[cold]
    pub(crate) fn busy(&mut self, cx: &Context, id: BrokerId, sent_at: Instant) {
        self.brokers[id].window.on_busy(sent_at, cx.now);
    }

    /// Keeps messages that have a choice away from the broker for a while. The requests that were
    /// in flight together count as one strike.
    #[cold]
    pub(crate) fn avoid(&mut self, cx: &mut Context, id: BrokerId, reason: Health) {
        let broker = &mut self.brokers[id];
        if let Some(avoidance) = &mut broker.avoidance {
            *avoidance = Avoidance { reason: reason.max(avoidance.reason), since: cx.now };
            return;
        }
        broker.avoidance = Some(Avoidance { reason, since: cx.now });
        broker.strikes = broker.strikes.saturating_add(1);
        cx.timers.set(Timer::Avoidance(id), cx.now + AVOIDANCE.after(broker.strikes));
        self.events.push_back(BrokerEvent::Changed(id));
    }

    /// Where a heartbeat that is written now stands among the sends.
    pub(crate) fn mark(&self, id: BrokerId) -> Flight {
        self.brokers[id].window.mark()
    }

    pub(crate) fn heartbeat_ended(
        &mut self,
        cx: &mut Context,
        (id, connection): (BrokerId, ConnectionId),
        (mark, sent_at): (Flight, Instant),
        result: Result<(), &Attempt>,
    ) {
        let broker = &mut self.brokers[id];
        if broker.link.is_some() && !broker.is_current(connection) {
            return;
        }
        match result {
            Ok(()) => broker.short_connections = 0,
            Err(attempt) if attempt.code().is_some() && !broker.is_refusing => {
                log!(cx.logs, WARN, "heartbeat refused", broker = broker.name, error = attempt);
            }
            Err(_) => {}
        }
        if result.err().is_none_or(|attempt| attempt.code().is_some()) {
            broker.window.on_read(mark);
            broker.round_trips.add_heartbeat(cx.now - sent_at);
        }
        broker.is_refusing = result.is_err_and(|attempt| attempt.code().is_some());
        broker.heartbeat_failure = result.err().map(|attempt| attempt.failure.clone());
        self.events.push_back(BrokerEvent::Changed(id));
    }

    /// Asks for a heartbeat to each broker that has a connection.
    pub(crate) fn heartbeat_all(&mut self) {
        self.heartbeat(|_| true);
    }

    /// The same for those whose last heartbeat failed.
    pub(crate) fn heartbeat_refused(&mut self) {
        self.heartbeat(|broker| broker.heartbeat_failure.is_some());
    }

    fn heartbeat(&mut self, is_due: impl Fn(&Broker) -> bool) {
        let due = self.brokers.iter().filter(|(_, broker)| is_due(broker));
        let links = due.filter_map(|(id, broker)| Some((id, broker.link?.id)));
        self.events.extend(links.map(|(id, connection)| BrokerEvent::Heartbeat(id, connection)));
    }

    pub(crate) fn handle_reconnect_timer(&mut self, id: BrokerId) {
        self.events.push_back(BrokerEvent::Dial(id));
    }

    pub(crate) fn handle_avoidance_timer(&mut self, id: BrokerId) {
        if self.brokers.get_mut(id).is_some_and(|broker| broker.avoidance.take().is_some()) {
            self.events.push_back(BrokerEvent::Changed(id));
        }
    }

    /// Silence draws a probe first, so that no message has to find out whether the broker is there.
    pub(crate) fn handle_silence_timer(&mut self, cx: &mut Context, id: BrokerId) {
        let Some((broker, link)) =
            self.brokers.get_mut(id).and_then(|it| it.link.map(|link| (it, link)))
        else {
            return;
        };
        match broker.liveness {
            Liveness::Idle => return,
            Liveness::Owing(since) if cx.now < since + broker.probe_after(cx) => {
                return cx.timers.set(Timer::Silence(id), since + broker.probe_after(cx));
            }
            Liveness::Owing(_) => {
                broker.liveness = Liveness::Probing;
                self.events.push_back(BrokerEvent::Heartbeat(id, link.id));
            }
            Liveness::Probing | Liveness::Silent => {
                if broker.outage.is_none() {
                    log!(cx.logs, WARN, "broker is silent", broker = broker.name);
                }
                broker.liveness = Liveness::Silent;
                broker.outage = Some(match link.is_open {
                    true => Outage::Unresponsive(Failure::Silent),
                    false => Outage::Unreachable(Failure::Connecting),
                });
                self.events.extend(broker.standby.take().map(|old| BrokerEvent::Retire(old.id)));
                self.events.extend(
                    [BrokerEvent::Dial, BrokerEvent::Lost, BrokerEvent::Changed].map(|it| it(id)),
                );
            }
        }
        cx.timers.set(Timer::Silence(id), cx.now + broker.standby_after(cx));
    }

    /// A send has been given up for its silence. If a probe is unanswered too, that settles it.
    pub(crate) fn gave_up(&mut self, cx: &mut Context, id: BrokerId, connection: ConnectionId) {
        let broker = &self.brokers[id];
        if broker.is_current(connection) && broker.liveness == Liveness::Probing {
            self.handle_silence_timer(cx, id);
        }
    }

    /// Lets go of the brokers that have long been missing from `named`.
    pub(crate) fn forget_unnamed(
        &mut self,
        cx: &mut Context,
        named: impl Iterator<Item = BrokerId>,
    ) {
        named.for_each(|id| self.brokers[id].named_at = cx.now);
        let unnamed = self.brokers.iter().filter(|(_, it)| cx.now - it.named_at >= FORGET_AFTER);
        for id in unnamed.map(|(id, _)| id).collect::<Vec<_>>() {
            self.let_go(cx, id);
            self.brokers[id].short_connections = 0;
            if self.brokers[id].connections == 0 {
                self.by_name.remove(&self.brokers[id].name);
                self.brokers.remove(id);
                self.has_new_members = true;
            }
        }
    }

    /// Brings a list that only this method changes up to date. It is sorted by name.
    #[inline]
    pub(crate) fn update_stats(&mut self, stats: &mut Vec<BrokerStats>) {
        if std::mem::take(&mut self.has_new_members) {
            (*stats, self.members) = (self.stats(), self.by_name.values().copied().collect());
        }
        for (id, stats) in self.members.iter().zip(stats) {
            self.brokers[*id].update_stats(stats);
        }
    }

    #[cold]
    pub(crate) fn stats(&self) -> Vec<BrokerStats> {
        self.by_name.values().map(|id| self.brokers[*id].stats()).collect()
    }

    fn let_go(&mut self, cx: &mut Context, id: BrokerId) {
        let broker = &mut self.brokers[id];
        let links = [broker.link.take(), broker.standby.take()].into_iter().flatten();
        self.events.extend(links.map(|link| BrokerEvent::Retire(link.id)));
        broker.liveness = Liveness::Idle;
        cx.timers.stop(Timer::Silence(id));
        cx.timers.stop(Timer::Reconnect(id));
    }
}

#[cfg(test)]
mod tests;
