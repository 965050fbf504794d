//! The state machine: components, and the one coordinator that connects them.
//!
//! A component owns its fields, and tells what has happened by values that it returns. It knows
//! [`common`] and [`policy`], and no other component. Only the [`coordinator`] does, and the
//! [`steps`] that it lends them to.

// Components.
mod admission;
mod brokers;
mod calls;
mod outbox;
mod reporter;
mod routes;
mod shutdown;
mod trace;
mod transactions;
mod transport;

// What they are made of.
mod common;
mod event;
mod policy;

// What connects them.
mod coordinator;
mod steps;

pub(crate) use self::admission::{Admission, Terms};
pub(crate) use self::calls::ForTopic;
pub(crate) use self::common::{
    AccountId, Load, MessageKey, Pending, Sender, Size, Spare, TransactionId, earlier,
};
pub use self::common::{Call, ConnectionId, Ticket};
pub(crate) use self::coordinator::Machine;
pub use self::event::{Answer, Event, Refusal};
pub(crate) use self::reporter::Settled;
pub(crate) use self::steps::CallKind;
pub(crate) use self::transport::Io;
