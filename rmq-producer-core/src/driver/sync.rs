//! What the driver's threads synchronize with.
//!
//! This crate's unit tests get loom's in their place, which work only inside a model.

use std::sync::PoisonError;
#[cfg(not(test))]
pub(super) use std::{
    sync::{Condvar, Mutex, MutexGuard, atomic::AtomicUsize},
    thread,
};

#[cfg(test)]
pub(super) use {
    self::model::{Condvar, time_out_waits},
    loom::sync::{Mutex, MutexGuard, atomic::AtomicUsize},
    loom::thread,
};

/// No user code runs under these locks, so a poisoned one guards nothing half done by a user.
#[inline]
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// loom has no time, so a model says when timeouts pass.
#[cfg(test)]
mod model {
    use std::cell::RefCell;
    use std::ops::Deref;
    use std::sync::{Arc, Weak};

    // All of a model's threads run on one of the system's, and share this.
    thread_local!(static ALL: RefCell<Vec<Weak<loom::sync::Condvar>>> = RefCell::default());

    pub(crate) struct Condvar(Arc<loom::sync::Condvar>);

    impl Default for Condvar {
        fn default() -> Self {
            let inner = Arc::default();
            ALL.with_borrow_mut(|all| {
                all.retain(|it| it.strong_count() > 0);
                all.push(Arc::downgrade(&inner));
            });
            Self(inner)
        }
    }

    impl Deref for Condvar {
        type Target = loom::sync::Condvar;

        fn deref(&self) -> &Self::Target {
            &self.0
        }
    }

    pub(crate) fn time_out_waits() {
        let all = ALL.with_borrow(Vec::clone);
        all.iter().filter_map(Weak::upgrade).for_each(|it| it.notify_all());
    }
}
