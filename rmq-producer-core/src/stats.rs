//! A snapshot of what a producer has done and holds.

use std::time::Duration;

use rmq_proto::{Address, Version};

use crate::error::Failure;

/// Counts since the producer was made, and its state now. Trace messages are not counted as sends.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Stats {
    /// Messages accepted.
    pub accepted: u64,
    /// Messages that a broker acknowledged.
    pub acknowledged: u64,
    /// One-way messages that were written.
    pub written_oneway: u64,
    /// Accepted messages that failed with [`Stored::No`](crate::Stored::No).
    pub failed_not_stored: u64,
    /// Accepted messages that failed with [`Stored::Maybe`](crate::Stored::Maybe).
    pub failed_maybe_stored: u64,
    /// Accepted messages that failed with [`Stored::Yes`](crate::Stored::Yes).
    pub failed_not_durable: u64,
    /// Attempts after a message's first.
    pub retries: u64,
    /// Send requests written.
    pub requests: u64,
    /// Those requests by their number of messages: index `i` counts 2<sup>i</sup> up to
    /// 2<sup>i+1</sup> − 1.
    pub batch_sizes: [u64; 16],
    /// Bytes handed to sockets.
    pub bytes_sent: u64,
    /// Trace records that were dropped, or whose message failed.
    pub traces_lost: u64,
    /// Messages that are accepted and not yet settled, or whose callback or report has yet to run.
    pub held_messages: usize,
    /// The bytes that those hold.
    pub held_bytes: usize,
    /// Requests of any kind that await a response.
    pub requests_in_flight: usize,
    /// Request messages that await a consumer's reply.
    pub replies_awaited: usize,
    /// Ordering keys that wait to be resumed.
    pub paused_keys: usize,
    /// Each broker that a route names, sorted by name.
    pub brokers: Vec<BrokerStats>,
}

impl Stats {
    /// Takes over the counts of messages and of requests.
    #[inline]
    pub(crate) fn copy_counters(&mut self, other: &Self) {
        (self.acknowledged, self.written_oneway) = (other.acknowledged, other.written_oneway);
        self.failed_not_stored = other.failed_not_stored;
        self.failed_maybe_stored = other.failed_maybe_stored;
        self.failed_not_durable = other.failed_not_durable;
        self.retries = other.retries;
        if self.requests != other.requests {
            (self.requests, self.batch_sizes) = (other.requests, other.batch_sizes);
        }
    }
}

/// What a producer knows of one broker.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct BrokerStats {
    /// Its name.
    pub name: String,
    /// Its master's advertised address.
    pub address: Address,
    /// How it has behaved lately.
    pub health: Health,
    /// Whether there is an open connection to it.
    pub connected: bool,
    /// Its version, once it has answered on that connection.
    pub version: Option<Version>,
    /// The smoothed time that it takes to answer a send, or before any send a heartbeat.
    pub latency: Option<Duration>,
    /// Why its last heartbeat failed, if it did. Check-backs and replies need heartbeats.
    pub heartbeat_failure: Option<Failure>,
}

/// How a broker has behaved lately, best first. Messages go to the best on offer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Health {
    /// It answers, and nothing is held against it.
    Healthy,
    /// It has yet to answer, at all or since it was unreachable.
    Unknown,
    /// It stored a message, but slowly.
    Slow,
    /// It failed a send, or refuses heartbeats.
    Failing,
    /// It went silent or hung up, and has sent nothing since.
    Unresponsive,
    /// The last attempt to connect to it failed.
    Unreachable,
}
