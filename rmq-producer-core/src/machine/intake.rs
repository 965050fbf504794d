//! Accepting messages.

use std::time::{Duration, Instant};

use rmq_proto::MessageId;
use smallvec::SmallVec;

use super::admission::{Load, ROUND_TRIP_WEIGHT, Redeemed};
use super::lane::LaneKey;
use super::window::REQUEST_WEIGHT;
use super::{Core, Event, LaneId, MessageKey, Refusal, Ticket, TopicId};
use crate::message::Placement;
use crate::prepare::{Class, Part};
use crate::{Attempt, Error, InvalidMessage, Prepared, Receipts, SendStyle, Stored, Waiting};

/// An accepted message or batch, until it settles.
pub(super) struct Pending<T> {
    pub(super) prepared: Prepared,
    pub(super) ids: SmallVec<[MessageId; 1]>,
    pub(super) sender: Sender<T>,
    pub(super) sequence: u64,
    pub(super) accepted_at: Instant,
    pub(super) deadline: Instant,
    /// How long it waited before its first attempt.
    pub(super) queued: Option<Duration>,
    /// Its size as entries of a batch.
    pub(super) size: usize,
    /// The lane that it waits in, or last left from.
    pub(super) lane: LaneId,
    pub(super) place: Place,
    /// Absent until something goes wrong.
    pub(super) history: Option<Box<History>>,
}

pub(super) enum Sender<T> {
    User { token: T, load: Load },
    Tracer { records: u64 },
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    Waiting,
    /// Out of its lane for a moment, on the way to another or to its end.
    Moving,
    /// Handed to a socket, in the request with this opaque.
    Sent(i32),
}

#[derive(Default)]
pub(super) struct History {
    pub(super) attempts: Vec<Attempt>,
    /// The most that any attempt may have done. It never falls.
    pub(super) stored: Stored,
    /// From an attempt that was stored, but not durably.
    pub(super) receipts: Receipts,
    /// The end of the pause before the next attempt.
    pub(super) not_before: Option<Instant>,
}

impl<T> Pending<T> {
    pub(super) fn attempts(&self) -> &[Attempt] {
        self.history.as_ref().map_or(&[], |history| &history.attempts)
    }

    pub(super) fn not_before(&self) -> Option<Instant> {
        self.history.as_ref()?.not_before
    }
}

impl<T> Core<T> {
    /// Accepts a message or a batch, which then ends in exactly one [`Event::Settled`] with
    /// `token`. Returns its id, or that of a batch's first message.
    ///
    /// With no room this fails with [`Error::Full`]. To wait for some, get a `ticket` from
    /// [`wait_for_room`](Self::wait_for_room) and come back with it after [`Event::Room`].
    #[inline(always)]
    pub fn submit(
        &mut self,
        now: Instant,
        mut prepared: Prepared,
        token: T,
        ticket: Option<Ticket>,
    ) -> Result<MessageId, Box<Refusal<T>>> {
        self.clock.advance(now);
        if prepared.should_compress() {
            self.compress(&mut prepared);
        }
        let load = match self.find_room(&prepared, ticket) {
            Ok(load) => load,
            Err(cause) => return Err(Box::new(Refusal { cause, prepared, token })),
        };
        self.admission.take(load);
        self.stats.accepted += load.messages as u64;
        let is_half = prepared.style == SendStyle::Transaction;
        let key = self.accept(prepared, load.gate, Sender::User { token, load });
        let id = self.messages[key].ids[0];
        if is_half {
            self.open_transaction(id, self.lanes[load.gate].topic);
        }
        Ok(id)
    }

    /// Joins the line for room. [`Event::Room`] follows when there is some, when the message's
    /// deadline passes, or when the producer closes; [`submit`](Self::submit) then tells which.
    pub fn wait_for_room(&mut self, now: Instant, prepared: &Prepared) -> Ticket {
        self.clock.advance(now);
        let load = self.load(prepared);
        let deadline = prepared.deadline();
        let ticket = self.admission.join_line(load, deadline);
        if let Some(deadline) = deadline {
            self.clock.wake_by(deadline);
        }
        if !self.phase.is_running() {
            self.dismiss_waiters();
        }
        ticket
    }

    /// Leaves the line for room, or gives back the room that `ticket` was granted.
    pub fn cancel_ticket(&mut self, ticket: Ticket) {
        self.admission.redeem(ticket);
    }

    /// While held, there is no room for any message. A driver holds the intake when it has a
    /// backlog of its own, such as callbacks that have yet to run.
    pub fn hold_intake(&mut self, is_held: bool) {
        self.admission.hold(is_held);
    }

    /// A ticket that is good at once, if there is room, whoever waits and even while the intake is
    /// held. It is for the caller that the hold is waiting on, such as a callback.
    pub fn jump_line(&mut self, prepared: &Prepared) -> Option<Ticket> {
        let load = self.load(prepared);
        self.admission.jump_line(load)
    }

    pub(super) fn dismiss_waiters(&mut self) {
        self.admission.dismiss(|_| true, |ticket| self.events.push_back(Event::Room(ticket)));
    }

    #[cold]
    fn compress(&mut self, prepared: &mut Prepared) {
        let preparer = self.preparer();
        prepared.compress(self.compressor.get_or_insert_with(|| preparer.compressor()));
    }

    #[inline]
    fn find_room(&mut self, prepared: &Prepared, ticket: Option<Ticket>) -> Result<Load, Error> {
        let redeemed = ticket.map(|ticket| self.admission.redeem(ticket));
        if !self.phase.is_running() {
            return Err(Error::Closed);
        }
        if prepared.has_selector() {
            return Err(InvalidMessage::Unselected.into());
        }
        let load = self.load(prepared);
        if let Placement::OrderingKey(key) = prepared.placement() {
            self.check_not_paused(self.lanes[load.gate].topic, key, prepared.style)?;
        }
        match redeemed {
            Some(Redeemed::Room) => Ok(load),
            Some(Redeemed::TooLate) => Err(Error::TimedOut(Waiting::Room)),
            _ if self.admission.has_room(load) => Ok(load),
            _ if prepared.deadline().is_some_and(|deadline| deadline <= self.clock.now) => {
                Err(Error::TimedOut(Waiting::Room))
            }
            _ => Err(Error::Full),
        }
    }

    #[inline]
    fn load(&mut self, prepared: &Prepared) -> Load {
        let topic = self.use_topic(&prepared.topic);
        let (size, bytes) = (prepared.wire_size(), prepared.held_size());
        let is_ordered = matches!(prepared.placement(), Placement::OrderingKey(_));
        let weight = match (prepared.class, is_ordered) {
            (Class::Mergeable { .. }, false) => size,
            // It goes uncompressed if it merges with one that is.
            (Class::Mergeable { .. }, true) => bytes,
            (_, false) => size + REQUEST_WEIGHT,
            (_, true) => size + ROUND_TRIP_WEIGHT,
        };
        Load {
            gate: self.first_lane(topic, prepared),
            messages: prepared.parts.len(),
            bytes,
            weight,
        }
    }

    #[inline]
    pub(super) fn first_lane(&mut self, topic: TopicId, prepared: &Prepared) -> LaneId {
        let class = prepared.class;
        match prepared.placement() {
            Placement::OrderingKey(key) => self.ordered_lane(topic, key, prepared.queue_hash),
            Placement::Queue(queue) => {
                self.lane(topic, LaneKey::Chosen { class, queue: queue.clone() })
            }
            Placement::Any | Placement::Selector(_) => {
                self.lane(topic, LaneKey::Any { class, avoid: None })
            }
        }
    }

    // Inlined all the way from the caller, so that the message is not moved at each level.
    #[inline(always)]
    pub(super) fn accept(
        &mut self,
        prepared: Prepared,
        lane: LaneId,
        sender: Sender<T>,
    ) -> MessageKey {
        let now = self.clock.now;
        let millis = self.clock.epoch_millis(now);
        let deadline = prepared.deadline().unwrap_or_else(|| now + prepared.timeout);
        let id = |part: &Part| part.message.get_id().unwrap_or_else(|| self.ids.next(millis));
        let ids = prepared.parts.iter().map(id).collect();
        self.accepted += 1;
        let key = self.messages.insert(Pending {
            ids,
            size: prepared.wire_size(),
            prepared,
            sender,
            sequence: self.accepted,
            accepted_at: now,
            deadline,
            queued: None,
            lane,
            place: Place::Waiting,
            history: None,
        });
        if self.deadlines.insert(deadline, self.accepted, key) {
            self.clock.mark_alarm_moved();
        }
        self.topics[self.lanes[lane].topic].open_messages += 1;
        self.join_lane(lane, key);
        self.pin_ordering_key(key);
        key
    }
}
