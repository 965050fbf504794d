//! The async [`Producer`] and its I/O loop, written once for every [`Runtime`].
//!
//! Use this module to write a library that leaves the choice of runtime to its users, or to add a
//! runtime. An application wants `rmq-tokio`, `rmq-async-std` or `rmq-blocking` instead.
//!
//! One task for each producer owns the state machine, every socket and the one timer. Callers
//! prepare their messages, and hand them over through an inbox. No user code runs under its lock
//! or on the task: callbacks, interceptors, the credentials provider, metrics, log events and
//! destructors go to other threads.

// This is where the clock, entropy and the environment come in. The state machine never imports it.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod alarm;
mod checker;
mod coalescer;
mod connect;
mod courier;
mod credentials;
mod deferrals;
mod delivery;
#[cfg(feature = "discovery")]
mod discovery;
mod host;
mod inbox;
mod links;
mod low_water;
mod mailbox;
#[cfg(feature = "metrics")]
mod meter;
#[cfg(feature = "metrics")]
mod metrics;
mod open_transaction;
mod outcomes;
mod producer;
mod runtime;
mod shared;
mod start;
mod submit;
mod sync;
mod task;
#[cfg(any(unix, windows))]
mod tcp;
#[cfg(feature = "tls")]
mod tls;
mod transaction;
#[cfg(test)]
mod wake_tests;
mod worker;

pub use delivery::Delivery;
pub use producer::Producer;
pub use runtime::{Local, LocalRuntime, Runtime, offload};
#[cfg(any(unix, windows))]
pub use tcp::{send_vectored, set_low_water_mark};
pub use transaction::{Transaction, TransactionOutcome, TransactionProducer};

pub use crate::socket::Socket;
