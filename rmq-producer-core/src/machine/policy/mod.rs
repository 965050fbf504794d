//! Decisions that need nothing but their arguments.

mod backoff;
mod retry;
mod spread;
mod verdict;

pub(crate) use self::backoff::Backoff;
pub(crate) use self::retry::{Pause, may_be_copied, resend_after};
pub(crate) use self::spread::{Availability, Pick, Spread};
pub(crate) use self::verdict::{Cause, Operation, Verdict};
