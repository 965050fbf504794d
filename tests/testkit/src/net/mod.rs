//! Sockets and waiting, for every kind of server here.

mod listener;
mod monitor;
mod socket;

use std::io;
use std::net::SocketAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use listener::Listener;
pub(crate) use monitor::{DEFAULT_TIMEOUT, Monitor};
pub(crate) use socket::{CLOSE_CHECK, Socket};

/// Where a server takes connections.
pub(crate) trait Port: Send + Sync {
    fn address(&self) -> SocketAddr;

    /// Closes every connection. None is served after this returns.
    fn cut(&self);

    /// Refuses new connections and closes the open ones.
    fn stop(&self);

    /// Stops, and listens again at the same address.
    fn restart(&self) -> io::Result<()>;

    /// Stops, and listens again at another address.
    fn relocate(&self) -> io::Result<SocketAddr>;
}

/// Ignores poison: a failed test must still be able to stop its servers.
pub(crate) fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
