//! The driver's locks, named in one place so that a model checker can stand in for them.

use std::sync::PoisonError;
pub(super) use std::sync::{Condvar, Mutex, MutexGuard};

/// No user code runs under these locks, so a poisoned one guards nothing half done by a user.
#[inline]
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
