//! Jobs that run one after another, on a thread where they may block.

use std::collections::VecDeque;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use super::sync::thread::{self, ThreadId};
use super::sync::{Condvar, Mutex, lock};

/// The thread waits this long for more before it ends. A job that is in no hurry waits as long for
/// the thread, which saves a system call for each.
const LINGER: Duration = Duration::from_millis(5);

type Job = Box<dyn FnOnce() + Send>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Urgency {
    Now,
    Soon,
}

#[derive(Default)]
pub(super) struct Worker {
    state: Mutex<State>,
    has_jobs: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    activity: Activity,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Activity {
    #[default]
    Absent,
    Starting,
    Running(ThreadId),
    Lingering,
}

/// The worker's thread. It does its work when dropped, so that each job runs even if the runtime
/// refuses to start it.
#[must_use = "give this to a thread, to be dropped there"]
pub(super) struct Shift(Arc<Worker>);

impl Worker {
    /// Gives a shift if there is no thread yet.
    pub(super) fn push(self: &Arc<Self>, job: Job, urgency: Urgency) -> Option<Shift> {
        let mut state = lock(&self.state);
        state.jobs.push_back(job);
        if state.activity == Activity::Absent {
            state.activity = Activity::Starting;
            return Some(Shift(self.clone()));
        }
        drop(state);
        if urgency == Urgency::Now {
            self.hurry();
        }
        None
    }

    /// Ends the thread's lingering, if it has jobs.
    pub(super) fn hurry(&self) {
        let mut state = lock(&self.state);
        if state.activity == Activity::Lingering && !state.jobs.is_empty() {
            state.activity = Activity::Starting;
            self.has_jobs.notify_one();
        }
    }

    /// How many jobs wait.
    pub(super) fn backlog(&self) -> usize {
        lock(&self.state).jobs.len()
    }

    /// Whether every job so far has ended.
    pub(super) fn is_done(&self) -> bool {
        let state = lock(&self.state);
        state.jobs.is_empty() && !matches!(state.activity, Activity::Running(_))
    }

    /// Whether the caller is one of the jobs, which must never wait for the others.
    pub(super) fn is_caller(&self) -> bool {
        matches!(lock(&self.state).activity, Activity::Running(it) if it == thread::current().id())
    }
}

impl Drop for Shift {
    fn drop(&mut self) {
        let (Worker { state, has_jobs }, thread) = (&*self.0, thread::current().id());
        let mut guard = lock(state);
        while let Some(job) = guard.jobs.pop_front() {
            guard.activity = Activity::Running(thread);
            drop(guard);
            job();
            guard = lock(state);
            if guard.jobs.is_empty() {
                guard.activity = Activity::Lingering;
                (guard, _) =
                    has_jobs.wait_timeout(guard, LINGER).unwrap_or_else(PoisonError::into_inner);
            }
        }
        guard.activity = Activity::Absent;
    }
}
