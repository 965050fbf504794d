//! Which thread does the I/O: a caller that waits anyway, or else the background thread.
//!
//! No wake-up may be lost in a hand-over, so all of it is one small state under one lock.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::sync::{AtomicUsize, Condvar, Mutex, lock};

/// While a flooding caller does the I/O, the background thread looks this often whether it still does.
pub(super) const STANDBY: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(super) struct Leadership {
    state: Mutex<State>,
    needs_leader: Condvar,
    /// Callers who rely on another thread to lead. It grows only under the lock.
    followers: AtomicUsize,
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
    /// A flooding caller has offered to do the I/O since the background thread last looked.
    has_volunteer: bool,
    background: Background,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Background {
    /// It has been notified, or has yet to wait.
    #[default]
    Awake,
    Leading,
    Waiting,
    /// It leaves the work to a volunteer, so only a follower has it notified.
    StandingBy,
}

impl Leadership {
    /// Makes the caller the leader if there is none, and else a follower until it
    /// [stops](Self::stop_following).
    pub(super) fn acquire_or_follow(&self) -> bool {
        let mut state = lock(&self.state);
        let follows = std::mem::replace(&mut state.has_leader, true);
        if follows {
            self.followers.fetch_add(1, SeqCst);
        }
        !follows
    }

    pub(super) fn stop_following(&self) {
        self.followers.fetch_sub(1, SeqCst);
    }

    /// Makes the caller the leader, if there is none.
    pub(super) fn try_acquire(&self) -> bool {
        !std::mem::replace(&mut lock(&self.state).has_leader, true)
    }

    /// Lets the background thread stand by, for one [`STANDBY`] from when it next looks.
    pub(super) fn volunteer(&self) {
        lock(&self.state).has_volunteer = true;
    }

    /// Whether the work may be left to a flooding caller.
    pub(super) fn can_stand_by(&self) -> bool {
        self.is_covered(&lock(&self.state))
    }

    /// Makes the background thread the leader: when there is work and nobody else to do it, or else
    /// after a `timeout` that ends with no leader.
    pub(super) fn acquire_when_needed(&self, timeout: Duration) {
        let mut state = lock(&self.state);
        let mut is_due = false;
        loop {
            let (background, timeout) = if self.is_covered(&state) {
                state.has_volunteer = false;
                (Background::StandingBy, STANDBY)
            } else if state.has_leader || !(state.is_scheduled || state.is_busy || is_due) {
                (Background::Waiting, timeout)
            } else {
                break;
            };
            state.background = background;
            let waited = self.needs_leader.wait_timeout(state, timeout);
            let (guard, wait) = waited.unwrap_or_else(|error| error.into_inner());
            (state, is_due) = (guard, wait.timed_out());
        }
        (state.has_leader, state.background) = (true, Background::Leading);
    }

    /// If work is under way or due, the background thread takes over.
    pub(super) fn release(&self, is_busy: bool) {
        let mut state = lock(&self.state);
        (state.has_leader, state.is_busy) = (false, is_busy);
        if state.background == Background::Leading {
            state.background = Background::Awake;
        } else if is_busy || state.is_scheduled {
            self.notify_background(&mut state);
        }
    }

    /// The tasks have ended, so the background thread is woken to end too.
    pub(super) fn release_for_good(&self) {
        let mut state = lock(&self.state);
        (state.has_leader, state.is_busy, state.has_volunteer) = (false, true, false);
        self.needs_leader.notify_one();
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

    fn is_covered(&self, state: &State) -> bool {
        state.has_volunteer && self.followers.load(SeqCst) == 0
    }

    /// A notification is a system call, so it is made once, and only to a thread that waits.
    fn notify_background(&self, state: &mut State) {
        let is_needed = match state.background {
            Background::Waiting => true,
            Background::StandingBy => self.followers.load(SeqCst) > 0,
            Background::Awake | Background::Leading => false,
        };
        if is_needed {
            state.background = Background::Awake;
            self.needs_leader.notify_one();
        }
    }
}
