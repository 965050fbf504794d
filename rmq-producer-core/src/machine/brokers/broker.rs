//! What is known of one broker.

use std::time::{Duration, Instant};

use rmq_proto::{Address, Version};
use smol_str::SmolStr;

use super::round_trips::{RoundTrips, TimeNeeded};
use super::window::Window;
use crate::error::{Attempt, Failure};
use crate::machine::common::{BrokerId, ConnectionId, Context, Timer};
use crate::prepare::Class;
use crate::stats::{BrokerStats, Health};

/// Silence draws a probe after this long, or after a fifteenth of a shorter timeout.
const PROBE_AFTER: Duration = Duration::from_millis(200);
/// An unanswered probe draws a standby connection after this long, or after a sixth of a shorter
/// timeout.
const STANDBY_AFTER: Duration = Duration::from_millis(500);

pub(crate) struct Broker {
    pub(super) name: SmolStr,
    pub(super) address: Address,
    /// The connection that new requests use.
    pub(super) link: Option<Link>,
    /// A second one, tried while that is silent. Whichever answers first is kept.
    pub(super) standby: Option<Link>,
    /// These two, and retired ones that have yet to end.
    pub(super) connections: usize,
    pub(super) liveness: Liveness,
    pub(super) window: Window,
    pub(super) round_trips: RoundTrips,
    /// When a route last named it.
    pub(super) named_at: Instant,
    /// Connections in a row that ended before a send was stored or a heartbeat accepted.
    pub(super) short_connections: u32,
    /// Why it is not answering, until it does.
    pub(super) outage: Option<Outage>,
    pub(super) has_answered: bool,
    pub(super) avoidance: Option<Avoidance>,
    /// How often in a row it has been avoided.
    pub(super) strikes: u32,
    pub(super) heartbeat_failure: Option<Failure>,
    /// Whether it has refused a heartbeat, and has taken nothing since.
    pub(super) is_refusing: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Link {
    pub(super) id: ConnectionId,
    pub(super) is_open: bool,
    /// The server's version, from its first response.
    pub(super) version: Option<Version>,
    /// The version in its last successful send. Behind a proxy, only this one is the broker's.
    pub(super) store_version: Option<Version>,
    pub(super) has_sent_oneway: bool,
}

/// Whether the current connection is heard from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Liveness {
    /// It owes no response.
    Idle,
    /// It has owed one since this time.
    Owing(Instant),
    /// A heartbeat asks whether it is still there.
    Probing,
    /// Not even that is answered. Messages wait, and standby connections are tried.
    Silent,
}

pub(super) enum Outage {
    Unreachable(Failure),
    /// It hung up, or went silent.
    Unresponsive(Failure),
}

#[derive(Clone, Copy)]
pub(super) struct Avoidance {
    pub(super) reason: Health,
    pub(super) since: Instant,
}

impl Broker {
    pub(super) fn new(name: SmolStr, address: Address, now: Instant) -> Self {
        Self {
            name,
            address,
            link: None,
            standby: None,
            connections: 0,
            liveness: Liveness::Idle,
            window: Window::default(),
            round_trips: RoundTrips::default(),
            named_at: now,
            short_connections: 0,
            outage: None,
            has_answered: false,
            avoidance: None,
            strikes: 0,
            heartbeat_failure: None,
            is_refusing: false,
        }
    }

    pub(crate) fn name(&self) -> &SmolStr {
        &self.name
    }

    pub(crate) fn address(&self) -> &Address {
        &self.address
    }

    pub(crate) fn window(&self) -> &Window {
        &self.window
    }

    pub(crate) fn round_trips(&self) -> &RoundTrips {
        &self.round_trips
    }

    /// The connection that new requests use. It may still be connecting.
    pub(crate) fn connection(&self) -> Option<ConnectionId> {
        self.link.map(|link| link.id)
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.link.is_some_and(|link| link.is_open)
    }

    /// The connection to write a send to, if one would be heard.
    #[inline]
    pub(crate) fn usable_connection(&self) -> Option<ConnectionId> {
        self.connection().filter(|_| self.is_connected() && self.liveness != Liveness::Silent)
    }

    pub(crate) fn version(&self) -> Option<Version> {
        self.link?.version
    }

    pub(crate) fn store_version(&self) -> Option<Version> {
        self.link?.store_version
    }

    pub(crate) fn has_sent_oneway(&self) -> bool {
        self.link.is_some_and(|link| link.has_sent_oneway)
    }

    #[inline]
    pub(crate) fn time_needed(&self, now: Instant) -> TimeNeeded {
        self.round_trips.time_needed(now, self.window.in_flight() > 0)
    }

    pub(crate) fn health(&self) -> Health {
        match (&self.outage, self.avoidance) {
            (Some(Outage::Unreachable(_)), _) => Health::Unreachable,
            (Some(Outage::Unresponsive(_)), _) => Health::Unresponsive,
            (None, _) if self.is_refusing => Health::Failing,
            (None, Some(avoidance)) => avoidance.reason,
            (None, None) if self.has_answered => Health::Healthy,
            (None, None) => Health::Unknown,
        }
    }

    /// False if it is known to lack what such a message needs.
    pub(crate) fn is_able(&self, class: Class) -> bool {
        self.version().is_none_or(|version| Some(version) >= class.least_version())
    }

    /// Whether one of `attempts` went to the master that it has now.
    pub(crate) fn was_tried(&self, attempts: &[Attempt]) -> bool {
        attempts
            .iter()
            .any(|it| it.broker.as_ref() == Some(&self.name) && it.address == self.address)
    }

    /// Why nothing can be written to it.
    pub(crate) fn outage_attempt(&self) -> Attempt {
        let failure = match &self.outage {
            Some(Outage::Unreachable(failure) | Outage::Unresponsive(failure)) => failure.clone(),
            None => Failure::Connecting,
        };
        let (broker, address) = (Some(self.name.clone()), self.address.clone());
        Attempt { broker, address, queue_id: None, failure }
    }

    pub(super) fn is_current(&self, connection: ConnectionId) -> bool {
        self.connection() == Some(connection)
    }

    /// If it owes a response, has its silence looked at in time. Call this whenever that time may
    /// have come forward.
    #[inline]
    pub(super) fn expect_response(&self, cx: &mut Context, id: BrokerId) {
        if let Liveness::Owing(since) = self.liveness {
            cx.timers.set_by(Timer::Silence(id), since + self.probe_after(cx));
        }
    }

    /// How long it may owe a response before it is probed.
    #[inline]
    pub(super) fn probe_after(&self, cx: &Context) -> Duration {
        let usual = self.round_trips.typical().unwrap_or_default();
        if self.window.has_room() {
            (usual * 4).max((cx.settings.timeout / 15).min(PROBE_AFTER))
        } else {
            // The answer would open the window, which others may be waiting for.
            let usual = self.round_trips.typical().unwrap_or(Duration::from_millis(10));
            usual * 2 + Duration::from_millis(10)
        }
    }

    /// How long a probe or a new connection may go unanswered.
    pub(super) fn standby_after(&self, cx: &Context) -> Duration {
        let least = (cx.settings.timeout / 6).clamp(STANDBY_AFTER / 10, STANDBY_AFTER);
        least.max(self.round_trips.expected(self.window.in_flight()) * 2)
    }

    pub(super) fn stats(&self) -> BrokerStats {
        let mut stats = BrokerStats {
            name: self.name.to_string(),
            address: self.address.clone(),
            health: Health::Unknown,
            connected: false,
            version: None,
            latency: None,
            heartbeat_failure: None,
        };
        self.update_stats(&mut stats);
        stats
    }

    /// Brings up to date what can change while its name and address do not.
    #[inline]
    pub(super) fn update_stats(&self, stats: &mut BrokerStats) {
        (stats.health, stats.connected) = (self.health(), self.is_connected());
        (stats.version, stats.latency) = (self.version(), self.round_trips.latency());
        stats.heartbeat_failure.clone_from(&self.heartbeat_failure);
    }
}
