//! Which thread does the I/O: a caller that waits anyway, or else the background thread.
//!
//! No wake-up may be lost in a hand-over, so all of it is one small state under one lock.

use std::time::Duration;

use super::sync::{Condvar, Mutex, lock};

#[derive(Default)]
pub(super) struct Leadership {
    state: Mutex<State>,
    needs_leader: Condvar,
}

#[derive(Default)]
struct State {
    has_leader: bool,
    /// The leader is in, or about to enter, its wait for the sockets.
    is_parked: bool,
    /// A task wants to be polled.
    is_scheduled: bool,
    /// The last leader left while work was under way.
    is_busy: bool,
    is_background_waiting: bool,
}

impl Leadership {
    /// Makes the caller the leader, if there is none.
    pub(super) fn try_acquire(&self) -> bool {
        !std::mem::replace(&mut lock(&self.state).has_leader, true)
    }

    /// Makes the background thread the leader: when there is work and no leader, or else after a
    /// `timeout` that ends with no leader.
    pub(super) fn acquire_when_needed(&self, timeout: Duration) {
        let mut state = lock(&self.state);
        let mut has_timed_out = false;
        while state.has_leader || !(state.is_scheduled || state.is_busy || has_timed_out) {
            state.is_background_waiting = true;
            let waited = self.needs_leader.wait_timeout(state, timeout);
            let (guard, wait) = waited.unwrap_or_else(|error| error.into_inner());
            (state, has_timed_out) = (guard, wait.timed_out());
            state.is_background_waiting = false;
        }
        state.has_leader = true;
    }

    /// If work is under way or due, the background thread takes over.
    pub(super) fn release(&self, is_busy: bool) {
        let mut state = lock(&self.state);
        (state.has_leader, state.is_busy) = (false, is_busy);
        if is_busy || state.is_scheduled {
            self.notify_background(&mut state);
        }
    }

    /// Asks for the tasks to be polled. Returns whether the leader must be unparked.
    #[must_use]
    pub(super) fn schedule(&self) -> bool {
        let mut state = lock(&self.state);
        state.is_scheduled = true;
        if !state.has_leader {
            self.notify_background(&mut state);
        }
        std::mem::take(&mut state.is_parked)
    }

    /// For the leader: whether the tasks are to be polled now.
    pub(super) fn take_scheduled(&self) -> bool {
        std::mem::take(&mut lock(&self.state).is_scheduled)
    }

    /// For the leader: whether it may wait for the sockets. From here until
    /// [`take_parked`](Self::take_parked), whoever has work for it is told to unpark it.
    pub(super) fn try_park(&self, has_own_work: impl FnOnce() -> bool) -> bool {
        let mut state = lock(&self.state);
        state.is_parked = !state.is_scheduled && !has_own_work();
        state.is_parked
    }

    /// Whether the leader was parked. It then counts as running, so it is unparked only once.
    pub(super) fn take_parked(&self) -> bool {
        std::mem::take(&mut lock(&self.state).is_parked)
    }

    /// A notification is a system call, so it is made once, and only to a thread that waits.
    fn notify_background(&self, state: &mut State) {
        if std::mem::take(&mut state.is_background_waiting) {
            self.needs_leader.notify_one();
        }
    }
}
