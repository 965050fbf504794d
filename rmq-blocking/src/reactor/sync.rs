//! What threads synchronize with, named in one place so that loom can stand in for it.

use std::sync::PoisonError;
pub(super) use std::sync::atomic::{AtomicBool, AtomicUsize};
pub(super) use std::sync::{Condvar, Mutex, MutexGuard, OnceLock};
pub(super) use std::thread;

/// No user code runs under these locks, so a poisoned one guards nothing half done by a user.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
