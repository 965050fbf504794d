//! A value that many threads change and one task reads, and the waking of that task.

use std::task::Waker;

use super::sync::{Mutex, MutexGuard, lock};

/// The task is woken once between two of its sleeps, and never with the lock held.
#[derive(Default)]
pub(super) struct Mailbox<T>(Mutex<Slot<T>>);

#[derive(Default)]
pub(super) struct Slot<T> {
    pub(super) value: T,
    sleeper: Option<Waker>,
}

impl<T> Mailbox<T> {
    pub(super) fn new(value: T) -> Self {
        Self(Mutex::new(Slot { value, sleeper: None }))
    }

    /// For the task, and for whoever changes nothing that it must hear of.
    #[inline]
    pub(super) fn lock(&self) -> MutexGuard<'_, Slot<T>> {
        lock(&self.0)
    }

    /// Changes the value, and wakes the task if it then `has_work`.
    #[inline(always)]
    pub(super) fn post<R>(
        &self,
        change: impl FnOnce(&mut T) -> R,
        has_work: impl FnOnce(&T) -> bool,
    ) -> R {
        let mut slot = self.lock();
        let result = change(&mut slot.value);
        let is_due = slot.sleeper.is_some() && has_work(&slot.value);
        let sleeper = if is_due { slot.sleeper.take() } else { None };
        drop(slot);
        if let Some(sleeper) = sleeper {
            sleeper.wake();
        }
        result
    }
}

impl<T> Slot<T> {
    /// The task is running, and will look again before it sleeps.
    pub(super) fn stay_awake(&mut self) -> Option<Waker> {
        self.sleeper.take()
    }

    /// The task has seen the value under this lock, and wants to hear of the next change.
    pub(super) fn sleep(&mut self, waker: Waker) {
        self.sleeper = Some(waker);
    }
}
