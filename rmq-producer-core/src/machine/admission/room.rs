//! The user's two limits, and the part of them that trouble cannot take.

use crate::config::Settings;
use crate::machine::common::Size;

/// The last eighth of each limit is a reserve. It is open to a destination that is moving and
/// holds less than is free, so that whoever fills the rest costs only itself.
pub(super) struct Room {
    limits: Size,
    /// The limits without the reserve.
    shared: Size,
    held: Size,
    /// The part of `held` that waits for user code: callbacks, reports and destructors.
    retained: Size,
}

/// Who asks for room.
#[derive(Clone, Copy)]
pub(super) enum Claimant {
    /// A destination that is moving, and holds this much.
    Moving(Size),
    /// The only destination that there is, and it has just shown that it gives room back.
    Alone,
    Stuck,
    /// The user code that retained room waits for, which so cannot wait for that room.
    Reentrant,
}

/// Why there is no room. Each has a line of its own, and earlier ones are served first.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Shortage {
    /// Open messages alone fill the limits.
    Open,
    /// The reserve is used up too.
    Limit,
    /// Only the reserve is left.
    Share,
}

impl Room {
    pub(super) fn new(settings: &Settings) -> Self {
        let limits = Size { messages: settings.max_held_messages, bytes: settings.max_held_bytes };
        let shared = limits - Size { messages: limits.messages / 8, bytes: limits.bytes / 8 };
        Self { limits, shared, held: Size::default(), retained: Size::default() }
    }

    pub(super) fn held(&self) -> Size {
        self.held
    }

    pub(super) fn retained(&self) -> Size {
        self.retained
    }

    /// `must_yield` says that others wait for the shared part.
    #[inline]
    pub(super) fn check(
        &self,
        size: Size,
        must_yield: bool,
        claimant: impl FnOnce() -> Claimant,
    ) -> Result<(), Shortage> {
        let after = self.held + size;
        if after.is_within(self.shared) && !must_yield {
            return Ok(());
        }
        let (held, shortage) = match claimant() {
            Claimant::Reentrant => (self.held - self.retained, Shortage::Open),
            Claimant::Alone => (self.held, Shortage::Limit),
            Claimant::Moving(own) if own.is_within(self.limits - after) => {
                (self.held, Shortage::Limit)
            }
            Claimant::Moving(_) | Claimant::Stuck => return Err(Shortage::Share),
        };
        // Whatever is alone fits, so that a message larger than the limits does not wait for ever.
        if held.is_zero() || (held + size).is_within(self.limits) { Ok(()) } else { Err(shortage) }
    }

    #[inline]
    pub(super) fn take(&mut self, size: Size) {
        self.held += size;
    }

    /// Gives back `size`, but for the part that is `retained`.
    pub(super) fn free(&mut self, size: Size, retained: Size) {
        self.held -= size - retained;
        self.retained += retained;
    }

    pub(super) fn free_retained(&mut self, size: Size) {
        self.held -= size;
        self.retained -= size;
    }
}
