//! loom's primitives, under the names that the blocking adapter uses.

use std::cell::Cell;
use std::sync::LockResult;
use std::sync::atomic::Ordering;
use std::time::Duration;

pub(crate) use loom::sync::{Mutex, MutexGuard};

use crate::leadership::STANDBY;

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap()
}

/// A timeout that never passes, so that only a notification can end the wait.
pub(crate) const ENDLESS: Duration = Duration::MAX;
/// A timeout that passes once, and is endless from then on.
pub(crate) const ENDS_ONCE: Duration = Duration::ZERO;

std::thread_local! {
    /// Whether a wait for a volunteer passes at once, or never. All threads of a model share this.
    pub(crate) static STANDBY_ENDS: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
pub(crate) struct Condvar {
    inner: loom::sync::Condvar,
    has_timed_out: std::sync::atomic::AtomicBool,
}

pub(crate) struct Wait(bool);

impl Wait {
    pub(crate) fn timed_out(&self) -> bool {
        self.0
    }
}

impl Condvar {
    pub(crate) fn wait_timeout<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        timeout: Duration,
    ) -> LockResult<(MutexGuard<'a, T>, Wait)> {
        if (timeout == ENDS_ONCE && !self.has_timed_out.swap(true, Ordering::Relaxed))
            || (timeout == STANDBY && STANDBY_ENDS.get())
        {
            return Ok((guard, Wait(true)));
        }
        Ok((self.inner.wait(guard).unwrap(), Wait(false)))
    }

    /// This never times out.
    pub(crate) fn wait_timeout_while<'a, T>(
        &self,
        mut guard: MutexGuard<'a, T>,
        _: Duration,
        mut condition: impl FnMut(&mut T) -> bool,
    ) -> LockResult<(MutexGuard<'a, T>, Wait)> {
        while condition(&mut guard) {
            guard = self.inner.wait(guard).unwrap();
        }
        Ok((guard, Wait(false)))
    }

    pub(crate) fn notify_all(&self) {
        self.inner.notify_all();
    }

    pub(crate) fn notify_one(&self) {
        self.inner.notify_one();
    }
}

/// loom weakens `SeqCst`, which is all that the adapter uses. A lock does not.
#[derive(Default)]
pub(crate) struct Atomic<T>(Mutex<T>);

pub(crate) type AtomicBool = Atomic<bool>;
pub(crate) type AtomicUsize = Atomic<usize>;

impl<T: Copy> Atomic<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    pub(crate) fn load(&self, order: Ordering) -> T {
        self.update(order, |value| value)
    }

    pub(crate) fn store(&self, value: T, order: Ordering) {
        self.swap(value, order);
    }

    pub(crate) fn swap(&self, value: T, order: Ordering) -> T {
        self.update(order, |_| value)
    }

    fn update(&self, order: Ordering, change: impl FnOnce(T) -> T) -> T {
        assert_eq!(order, Ordering::SeqCst);
        let value = &mut *lock(&self.0);
        std::mem::replace(value, change(*value))
    }
}

impl AtomicUsize {
    pub(crate) fn fetch_add(&self, count: usize, order: Ordering) {
        self.update(order, |value| value + count);
    }

    pub(crate) fn fetch_sub(&self, count: usize, order: Ordering) {
        self.update(order, |value| value - count);
    }
}

#[derive(Default)]
pub(crate) struct OnceLock<T> {
    value: Mutex<Option<T>>,
    is_set: loom::sync::Condvar,
}

impl<T: Copy> OnceLock<T> {
    pub(crate) fn set(&self, value: T) -> Option<T> {
        let old = lock(&self.value).replace(value);
        self.is_set.notify_all();
        old
    }

    pub(crate) fn wait(&self) {
        drop(self.wait_locked());
    }

    /// Waits and resets, as a thread that parks does.
    pub(crate) fn take(&self) {
        self.wait_locked().take();
    }

    fn wait_locked(&self) -> MutexGuard<'_, Option<T>> {
        let mut value = lock(&self.value);
        while value.is_none() {
            value = self.is_set.wait(value).unwrap();
        }
        value
    }
}

/// loom's own `unpark` would also end a wait for a lock.
pub(crate) mod thread {
    use std::sync::Arc;

    pub(crate) use loom::thread::{Builder, JoinHandle, ThreadId};

    use super::OnceLock;

    loom::thread_local!(static CURRENT: Thread = Thread(Arc::default(), loom::thread::current().id()));

    #[derive(Clone)]
    pub(crate) struct Thread(Arc<OnceLock<()>>, ThreadId);

    impl Thread {
        pub(crate) fn id(&self) -> ThreadId {
            self.1
        }

        pub(crate) fn unpark(&self) {
            self.0.set(());
        }
    }

    pub(crate) fn current() -> Thread {
        CURRENT.with(Thread::clone)
    }

    pub(crate) fn park() {
        current().0.take();
    }
}

/// loom's key lacks the methods for a `Cell`.
pub(crate) struct LocalKey<T: 'static>(pub(crate) &'static loom::thread::LocalKey<T>);

impl<T> LocalKey<T> {
    pub(crate) fn try_with<R>(&self, access: impl FnOnce(&T) -> R) -> Result<R, ()> {
        self.0.try_with(access).map_err(drop)
    }
}

impl<T: Copy + Default> LocalKey<Cell<T>> {
    pub(crate) fn get(&self) -> T {
        self.0.with(Cell::get)
    }

    pub(crate) fn set(&self, value: T) {
        self.replace(value);
    }

    pub(crate) fn take(&self) -> T {
        self.0.with(Cell::take)
    }

    pub(crate) fn replace(&self, value: T) -> T {
        self.0.with(|cell| cell.replace(value))
    }
}

/// loom runs all its threads on one of the system's, so they would share `std`'s locals.
macro_rules! thread_local {
    ($(#[$doc:meta])* static $name:ident: $type:ty = const $value:block;) => {
        static $name: crate::sync::LocalKey<$type> = {
    loom::thread_local!(static KEY: $type = $value);
            crate::sync::LocalKey(&KEY)
        };
    };
}
