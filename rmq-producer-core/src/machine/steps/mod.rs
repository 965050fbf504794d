//! Steps that involve several components. Each borrows them from the coordinator, and keeps no
//! state of its own.

mod attempts;
mod choice;
mod control;
mod dispatch;
mod purpose;
mod reach;
mod routing;
mod settlement;
mod unstorable;

pub(super) use self::attempts::Attempts;
pub(super) use self::choice::can_take;
pub(crate) use self::control::CallKind;
pub(super) use self::control::Control;
pub(super) use self::dispatch::Dispatch;
pub(super) use self::purpose::{Ending, Purpose, SendRequest};
pub(super) use self::routing::Routing;
pub(super) use self::settlement::Settlement;
