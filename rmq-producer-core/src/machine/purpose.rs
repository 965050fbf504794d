//! What a request in flight is for.

use std::time::Instant;

use super::brokers::Flight;
use super::common::{BrokerId, Call, TopicId};
use super::outbox::Sending;
use super::routes::Lookup;
use super::transactions::TransactionId;

pub(crate) enum Purpose {
    Send(SendRequest),
    Lookup(Lookup),
    /// `call` is a readiness check that waits for it.
    Heartbeat {
        broker: BrokerId,
        mark: Flight,
        call: Option<Call>,
    },
    EndTransaction {
        id: TransactionId,
        call: Call,
    },
    Recall(Call),
    /// Asks a proxy for check-backs. Its refusal is the point of it.
    Subscribe(TopicId),
    Unregister,
}

pub(crate) struct SendRequest {
    pub(crate) sending: Sending,
    pub(crate) flight: Flight,
    pub(crate) state: SendState,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SendState {
    /// From this time, its messages go to another broker if there is one.
    ResendsAt(Instant),
    /// Its messages stay with it to their deadlines.
    Awaited,
    /// Its messages have moved on. Only a late success still matters.
    Abandoned,
}
