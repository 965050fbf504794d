//! The scenarios.

use serde::{Deserialize, Serialize};

use super::{
    entrant::Client,
    server::BROKER_TOPICS,
    traffic::{self, Body},
};
use crate::{
    contract::{Kind, Mode, Script},
    sink::Shape,
};

/// A set of scenarios that is chosen by one name, and shares its tables.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Deserialize,
    Serialize,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub(super) enum Group {
    /// 64 callers that send and wait, with each kind of message.
    Headline,
    /// One caller, and the mixed workload at equal load.
    Latency,
    /// Many plain messages in flight.
    Pipelined,
    /// Our `enqueue` loop to the sink, with one thing varied.
    Wide,
    /// `rmq-send` to the sink.
    Lines,
}

/// A change from our client's default settings, named as its option is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub(super) enum Setting {
    Unmerged,
    Signed,
    Encrypted,
    Traced,
}

/// How messages are handed over. The fields are those of a [`Workload`](crate::contract::Workload).
#[derive(Clone, Copy, Debug)]
pub(super) struct Style {
    pub(super) mode: Mode,
    pub(super) callers: usize,
    pub(super) window: usize,
    pub(super) batch: usize,
}

impl Style {
    fn wait(callers: usize) -> Self {
        Self { mode: Mode::Wait, callers, window: 1, batch: 1 }
    }

    fn in_flight(window: usize) -> Self {
        Self::batches(window, 1)
    }

    fn batches(window: usize, batch: usize) -> Self {
        let mode = if batch > 1 { Mode::Batches } else { Mode::InFlight };
        Self { mode, callers: 1, window, batch }
    }
}

/// One kind of work.
#[derive(Clone, Debug)]
pub(super) struct Scenario {
    pub(super) name: &'static str,
    pub(super) title: &'static str,
    pub(super) group: Group,
    style: Style,
    /// Where the peers' best way differs from ours.
    peer_style: Option<Style>,
    body: Body,
    kind: Kind,
    topics: usize,
    pub(super) ordering_keys: u64,
    pub(super) properties: usize,
    pub(super) setting: Option<Setting>,
    /// How many lines `rmq-send` gets, in place of a timed turn.
    pub(super) lines: Option<u64>,
    pub(super) sink: Shape,
}

impl Scenario {
    fn new(name: &'static str, title: &'static str, group: Group, style: Style) -> Self {
        Self {
            name,
            title,
            group,
            style,
            peer_style: None,
            body: Body::Text(128),
            kind: Kind::Plain,
            topics: 1,
            ordering_keys: 1000,
            properties: 0,
            setting: None,
            lines: None,
            sink: Shape::default(),
        }
    }

    pub(super) fn is_paced(&self) -> bool {
        self.style.mode == Mode::Paced
    }

    /// Its messages; under pacing, `load` of them a second.
    pub(super) fn script(&self, load: u32) -> Script {
        if self.is_paced() {
            return traffic::mixed(load);
        }
        traffic::uniform(self.body, self.kind, self.topics)
    }

    /// Whether a real broker is not set up for it.
    pub(super) fn needs_sink(&self) -> bool {
        self.topics > BROKER_TOPICS
            || self.sink != Shape::default()
            || self.setting == Some(Setting::Encrypted)
    }

    /// Whether `client` takes part.
    pub(super) fn admits(&self, client: Client) -> bool {
        match client {
            _ if self.group == Group::Lines => client == Client::RmqSend,
            Client::RmqSend => false,
            Client::Floor => !self.is_paced() && (self.group != Group::Wide || self.is_distant()),
            Client::Java => self.group != Group::Wide,
            Client::Go | Client::Rust => {
                self.group != Group::Wide && self.kind == Kind::Plain && !self.is_paced()
            }
            Client::Tokio | Client::AsyncStd | Client::Smol | Client::Blocking => true,
        }
    }

    fn is_distant(&self) -> bool {
        self.sink.round_trip_ms > 0
    }

    /// How `client` goes about it.
    ///
    /// The floor has as many messages outstanding as we have, in `floor_requests` requests, or in
    /// more where the protocol allows no other way.
    pub(super) fn style(&self, client: Client, floor_requests: usize) -> Style {
        if client != Client::Floor {
            return self.peer_style.filter(|_| !client.is_ours()).unwrap_or(self.style);
        }
        let window = self.style.callers * self.style.window;
        let requests = match self.kind {
            Kind::Plain => floor_requests.max(self.topics),
            Kind::Ordered => crate::sink::QUEUES.min(self.ordering_keys as usize),
            Kind::Delayed | Kind::Transaction => window,
        };
        Style::batches(window, (window / requests).max(1))
    }
}

/// Every scenario, in the order in which they run.
pub(super) fn all() -> Vec<Scenario> {
    [headline(), latency(), pipelined(), wide(), lines()].concat()
}

pub(super) fn headline() -> Vec<Scenario> {
    let sized = |name, title, body| Scenario {
        body,
        ..Scenario::new(name, title, Group::Headline, Style::wait(64))
    };
    let of_kind = |name, title, kind| Scenario { kind, ..sized(name, title, Body::Text(512)) };
    vec![
        sized("128b", "128 B", Body::Text(128)),
        sized("1k", "1 KiB", Body::Text(1 << 10)),
        sized("3k", "3 KiB", Body::Text(3 << 10)),
        sized("8k-json", "8 KiB JSON", Body::Json(8 << 10)),
        sized("8k-noise", "8 KiB that does not compress", Body::Noise(8 << 10)),
        Scenario { topics: 32, ..of_kind("topics-32", "32 topics", Kind::Plain) },
        of_kind("ordered", "1,000 ordering keys", Kind::Ordered),
        of_kind("delayed", "Delay level", Kind::Delayed),
        of_kind("transactions", "Transactions", Kind::Transaction),
    ]
}

fn latency() -> Vec<Scenario> {
    let paced = Style { mode: Mode::Paced, ..Style::wait(64) };
    vec![
        Scenario::new("one-caller", "One caller", Group::Latency, Style::wait(1)),
        Scenario::new("mixed", "Mixed", Group::Latency, paced),
    ]
}

fn pipelined() -> Vec<Scenario> {
    let scenario = |name, title, window| {
        Scenario::new(name, title, Group::Pipelined, Style::in_flight(window))
    };
    vec![
        scenario("in-flight-256", "256 in flight", 256),
        Scenario {
            peer_style: Some(Style::batches(1024, 256)),
            ..scenario("batches", "1,024 in flight, peers in batches of 256", 1024)
        },
        Scenario {
            kind: Kind::Ordered,
            ordering_keys: 1,
            peer_style: Some(Style::wait(1)),
            ..scenario("one-key", "One ordering key, peers with one caller", 1024)
        },
    ]
}

fn wide() -> Vec<Scenario> {
    let styled = |name, title, style| Scenario::new(name, title, Group::Wide, style);
    let plain = |name, title| styled(name, title, Style::in_flight(1024));
    let json = |name, title, size, window| Scenario {
        body: Body::Json(size),
        ..styled(name, title, Style::in_flight(window))
    };
    let set = |name, title, setting| Scenario { setting: Some(setting), ..plain(name, title) };
    let shaped = |name, title, brokers, round_trip_ms| Scenario {
        sink: Shape { brokers, round_trip_ms },
        ..plain(name, title)
    };
    vec![
        plain("senders-1", "One sender"),
        styled("senders-16", "16 senders", Style { callers: 16, ..Style::in_flight(64) }),
        styled("in-flight-10240", "10,240 in flight", Style::in_flight(10_240)),
        json("body-1k", "1 KiB", 1 << 10, 1024),
        json("body-64k", "64 KiB, 64 in flight", 64 << 10, 64),
        json("body-1m", "1 MiB, 8 in flight", 1 << 20, 8),
        Scenario { properties: 20, ..plain("properties-20", "20 properties") },
        Scenario { topics: 100, ..plain("topics-100", "100 topics") },
        Scenario { topics: 1000, ..plain("topics-1000", "1,000 topics") },
        shaped("brokers-16", "16 brokers", 16, 0),
        shaped("relay", "10 ms round trip", 1, 10),
        set("unmerged", "Merging off", Setting::Unmerged),
        set("tls", "TLS", Setting::Encrypted),
        set("acl", "ACL", Setting::Signed),
        set("trace", "Message trace", Setting::Traced),
        styled("oneway", "One-way, 64 callers", Style { mode: Mode::Oneway, ..Style::wait(64) }),
    ]
}

fn lines() -> Vec<Scenario> {
    let scenario = |name, title, lines| Scenario {
        lines: Some(lines),
        body: Body::Text(127),
        ..Scenario::new(name, title, Group::Lines, Style::wait(1))
    };
    vec![
        scenario("lines-1m", "1 million lines", 1_000_000),
        scenario("lines-30m", "30 million lines", 30_000_000),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_floor_has_64_outstanding_and_merges_only_what_may_merge() {
        let styles = headline().into_iter().map(|scenario| scenario.style(Client::Floor, 2));
        let shapes: Vec<_> = styles.map(|style| (style.window, style.batch)).collect();
        assert_eq!(shapes, [32, 32, 32, 32, 32, 2, 16, 1, 1].map(|batch| (64, batch)));
    }
}
