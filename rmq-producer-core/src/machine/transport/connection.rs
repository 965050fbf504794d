//! One connection: its state, its buffers and the requests that are open on it.

use std::time::Instant;

use rmq_proto::Address;
use rmq_proto::frame::{Decoder, Output};
use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use crate::error::{Attempt, Failure};
use crate::machine::common::{BrokerId, Context, Position, RequestId, Timer};

/// A request that awaits its response.
pub(crate) struct Request<P> {
    pub(crate) sent_at: Instant,
    /// When a response would no longer be of use to anyone.
    pub(crate) expires: Instant,
    pub(crate) purpose: P,
    pub(super) timer: Position,
}

impl<P> Request<P> {
    /// Has its [`Timer::Request`], which has fired, do so again at `time` or when it expires.
    pub(crate) fn look_again(&mut self, cx: &mut Context, id: RequestId, time: Instant) {
        self.timer = cx.timers.start(Timer::Request(id), time.min(self.expires));
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    Connecting,
    Open,
    /// Takes no new requests, and closes when the last is answered.
    Retired,
}

pub(super) struct Connection<P> {
    /// The broker and its name, or `None` for a name server.
    pub(super) broker: Option<(BrokerId, SmolStr)>,
    pub(super) address: Address,
    pub(super) state: State,
    /// Frames that have yet to be handed to the driver.
    pub(super) output: Output,
    pub(super) spare_output: Output,
    /// When the write that the driver is making began.
    pub(super) writing_since: Option<Instant>,
    pub(super) decoder: Decoder,
    pub(super) requests: FxHashMap<i32, Request<P>>,
    /// The one-way requests of the write that is being made or filled.
    pub(super) unwritten: Vec<Request<P>>,
    /// When a response last came. Nothing else shows that a connection is alive.
    pub(super) answered_at: Option<Instant>,
}

impl<P> Connection<P> {
    pub(super) fn new(address: Address, broker: Option<(BrokerId, SmolStr)>) -> Self {
        Self {
            broker,
            address,
            state: State::Connecting,
            output: Output::default(),
            spare_output: Output::default(),
            writing_since: None,
            decoder: Decoder::default(),
            requests: FxHashMap::default(),
            unwritten: Vec::new(),
            answered_at: None,
        }
    }

    pub(super) fn broker(&self) -> Option<BrokerId> {
        self.broker.as_ref().map(|(id, _)| *id)
    }

    pub(super) fn attempt(&self, failure: Failure) -> Attempt {
        let broker = self.broker.as_ref().map(|(_, name)| name.clone());
        Attempt { broker, address: self.address.clone(), queue_id: None, failure }
    }

    /// What to say of a request that has had no response.
    pub(super) fn silence(&self) -> Attempt {
        let is_connecting = self.state == State::Connecting;
        self.attempt(if is_connecting { Failure::Connecting } else { Failure::Silent })
    }

    pub(super) fn is_quiet(&self) -> bool {
        self.state != State::Connecting
            && self.requests.is_empty()
            && self.writing_since.is_none()
            && self.output.is_empty()
            && self.decoder.pending() == 0
    }

    /// The frames for the next write, if one can begin.
    pub(super) fn begin_write(&mut self, now: Instant) -> Option<Output> {
        if self.writing_since.is_some() || self.output.is_empty() || self.state == State::Connecting
        {
            return None;
        }
        self.writing_since = Some(now);
        Some(std::mem::replace(&mut self.output, std::mem::take(&mut self.spare_output)))
    }
}
