//! What admission charges a message, and what it is told afterwards.

use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::sync::Arc;

use smol_str::SmolStr;

use super::keys::{AccountId, BrokerId};
use super::route::TopicRoute;
use crate::error::Error;
use crate::prepare::Prepared;

/// An amount of room, in the units of the user's two limits.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Size {
    pub(crate) messages: usize,
    pub(crate) bytes: usize,
}

impl Size {
    #[inline]
    pub(crate) fn is_within(self, limit: Self) -> bool {
        self.messages <= limit.messages && self.bytes <= limit.bytes
    }

    pub(crate) fn is_zero(self) -> bool {
        self == Self::default()
    }
}

impl Add for Size {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self { messages: self.messages + other.messages, bytes: self.bytes + other.bytes }
    }
}

/// Stops at zero.
impl Sub for Size {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        Self {
            messages: self.messages.saturating_sub(other.messages),
            bytes: self.bytes.saturating_sub(other.bytes),
        }
    }
}

impl AddAssign for Size {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Size {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

/// What one submission has been charged.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Load {
    pub(crate) account: AccountId,
    /// The broker whose backlog it was counted in.
    pub(crate) broker: Option<BrokerId>,
    pub(crate) size: Size,
    /// The work that it makes for a broker, counted as bytes. Zero unless it is paced and unsent.
    pub(crate) weight: usize,
    /// Whether its room stays taken until a callback has run.
    pub(crate) has_callback: bool,
}

/// What has become of the loads of one destination.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Change {
    pub(crate) account: AccountId,
    pub(crate) broker: Option<BrokerId>,
    /// Room that the destination no longer holds.
    pub(crate) freed: Size,
    /// The part of `freed` that callbacks and reports still hold.
    pub(crate) retained: Size,
    /// Weight that waits on top of what was expected.
    pub(crate) joined: usize,
    /// Weight that no longer waits.
    pub(crate) left: usize,
    /// The part of `left` that was written.
    pub(crate) written: usize,
    pub(crate) has_succeeded: bool,
    /// How many times lighter compression has just made a message.
    pub(crate) shrinkage: Option<usize>,
}

pub(crate) enum Notice {
    /// A lookup has given the topic this route, or has ended with this refusal, or has failed.
    Route {
        topic: SmolStr,
        route: Option<Arc<TopicRoute>>,
        refusal: Option<Error>,
    },
    Forgotten {
        topic: SmolStr,
    },
    /// Its health has changed.
    Broker {
        broker: BrokerId,
        is_away: bool,
    },
    Paused {
        topic: SmolStr,
        key: SmolStr,
    },
}

/// News for admission, gathered so that a driver takes its lock once for a whole turn.
#[derive(Default)]
pub(crate) struct Feedback {
    pub(crate) changes: Vec<Change>,
    pub(crate) notices: Vec<Notice>,
}

impl Feedback {
    pub(crate) fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.notices.is_empty()
    }

    /// Where to note news of `load`. Neighbours in a request mostly share one entry.
    #[inline]
    pub(crate) fn of(&mut self, load: &Load) -> &mut Change {
        let Load { account, broker, .. } = *load;
        if self.changes.last().is_none_or(|last| (last.account, last.broker) != (account, broker)) {
            self.changes.push(Change { account, broker, ..Change::default() });
        }
        self.changes.last_mut().expect("there is one by now")
    }

    /// Corrects `load` by what compression has made of `prepared`.
    pub(crate) fn correct(&mut self, load: &mut Load, prepared: &Prepared) {
        let spare_bytes = load.size.bytes.saturating_sub(prepared.held_size());
        let (expected, weight) = (load.weight, prepared.weight());
        load.size.bytes -= spare_bytes;
        load.weight = if expected > 0 { weight } else { 0 };
        let change = self.of(load);
        change.freed.bytes += spare_bytes;
        change.joined += load.weight.saturating_sub(expected);
        change.shrinkage = Some((prepared.body_len() / weight).max(1));
        change.left += expected.saturating_sub(load.weight);
    }
}
