//! The async [`Producer`] and its I/O loop, written once for every [`Runtime`].
//!
//! Use this module to write a library that leaves the choice of runtime to its users, or to add a
//! runtime. An application wants `rmq-tokio`, `rmq-async-std` or `rmq-blocking` instead.
//!
//! Callers and one task for each producer share the [`Core`](crate::Core) under a mutex. Callers
//! prepare messages outside it, and wake the task only when it has something new to do. The task
//! owns every socket and the one timer.

// This is where the clock, entropy and the environment come in. The state machine never imports it.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod accept;
mod callbacks;
mod checker;
mod connect;
mod delivery;
#[cfg(feature = "discovery")]
mod discovery;
mod link;
#[cfg(feature = "metrics")]
mod metrics;
mod producer;
mod runtime;
mod shared;
mod task;
#[cfg(any(unix, windows))]
mod tcp;
#[cfg(feature = "tls")]
pub(crate) mod tls;
mod transaction;

use std::pin::Pin;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use delivery::Delivery;
pub use producer::Producer;
pub use runtime::{Runtime, Socket, offload};
#[cfg(any(unix, windows))]
pub use tcp::send_vectored;
pub use transaction::{Transaction, TransactionOutcome, TransactionProducer};

type BoxFuture<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// No user code runs under these locks, so a poisoned one guards nothing half done by a user.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
