//! Leader and followers: one thread polls the tasks and the sockets, and the others park.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use super::group::{OpenGroup, Waking};
use super::poller::{Poller, Unparker};
use super::sync::{AtomicBool, AtomicUsize, Mutex, MutexGuard, lock};
use super::wakers::{CallerWaker, Deferral, TaskWaker};

type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Enough for the producer's task to read, to yield and to write.
const BRIEF_POLLS: usize = 4;

pub(super) struct Scheduler {
    waker: Arc<TaskWaker>,
    group: OpenGroup,
    /// Locked only by the leader.
    work: Mutex<Work>,
    spawned: Mutex<Vec<Task>>,
    live_tasks: AtomicUsize,
    is_idle: AtomicBool,
}

struct Work {
    poller: Poller,
    /// The producer's task, and one for each running check. There are few, so they share a waker.
    tasks: Vec<Task>,
    waker: Waker,
}

impl Scheduler {
    pub(super) fn new(poller: Poller, unparker: Unparker) -> Self {
        let waker = Arc::new(TaskWaker::new(unparker));
        Self {
            work: Mutex::new(Work { poller, tasks: Vec::new(), waker: waker.clone().into() }),
            waker,
            group: OpenGroup::default(),
            spawned: Mutex::default(),
            live_tasks: AtomicUsize::new(0),
            is_idle: AtomicBool::new(true),
        }
    }

    pub(super) fn spawn(&self, task: Task) {
        self.live_tasks.fetch_add(1, SeqCst);
        lock(&self.spawned).push(task);
        self.waker.wake_by_ref();
    }

    /// Drops the tasks that have never been polled.
    pub(super) fn cancel_spawned(&self) {
        let unpolled = std::mem::take(&mut *lock(&self.spawned));
        drop(unpolled);
    }

    /// While nothing is under way, nobody need wait for the sockets.
    pub(super) fn set_idle(&self, is_idle: bool) {
        self.is_idle.store(is_idle, SeqCst);
    }

    /// Waits for a future, as the leader unless there is one already.
    pub(super) fn block_on<F: Future>(&self, mut future: Pin<&mut F>, waking: Waking) -> F::Output {
        let caller = Arc::new(CallerWaker::new(self.waker.clone(), self.group.join(waking)));
        let waker = Waker::from(caller.clone());
        loop {
            // The future runs interceptors and compresses, so a leader never polls it.
            let deferral = Deferral::begin(&self.waker);
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return output;
            }
            let leader = self.waker.leadership.acquire_or_follow().then(|| Leader::new(self));
            drop(deferral);
            match leader {
                Some(mut leader) => caller.lead_until_woken(|| leader.step(|| caller.is_woken())),
                None => {
                    caller.follow_until_woken();
                    self.waker.leadership.stop_following();
                }
            }
        }
    }

    /// A flooding caller will [lead](Self::lead_briefly) soon, so the background thread need not.
    pub(super) fn volunteer(&self) {
        self.waker.leadership.volunteer();
    }

    /// Does the I/O that is due, with no wait, unless another thread is doing it.
    pub(super) fn lead_briefly(&self) {
        if self.waker.leadership.try_acquire() {
            let mut leader = Leader::new(self);
            Deferral::suspend(|| {
                leader.work.poller.refresh();
                (0..BRIEF_POLLS).take_while(|_| leader.poll_tasks()).for_each(drop);
            });
        }
    }

    /// Leads whenever work is under way that no caller leads, and otherwise once in each
    /// `idle_interval`. Returns when all tasks have ended.
    pub(super) fn run_background(&self, idle_interval: Duration) {
        while self.has_tasks() {
            self.waker.leadership.acquire_when_needed(idle_interval);
            let mut leader = Leader::new(self);
            leader.work.poller.refresh();
            leader.poll_tasks();
            while self.has_tasks()
                && !self.is_idle.load(SeqCst)
                && !self.waker.leadership.can_stand_by()
            {
                leader.step(|| false);
            }
        }
    }

    fn has_tasks(&self) -> bool {
        self.live_tasks.load(SeqCst) > 0
    }
}

/// The thread that does the I/O. Dropping this hands over, even in a panic.
struct Leader<'a> {
    work: MutexGuard<'a, Work>,
    // Dropped after `work`, so that the next leader finds it unlocked.
    guard: LeadershipGuard<'a>,
}

struct LeadershipGuard<'a>(&'a Scheduler);

impl<'a> Leader<'a> {
    fn new(scheduler: &'a Scheduler) -> Self {
        Self { work: lock(&scheduler.work), guard: LeadershipGuard(scheduler) }
    }

    /// Polls the tasks if they were woken, and else waits for a socket, a timer or a waker.
    fn step(&mut self, has_own_work: impl FnOnce() -> bool) {
        let leadership = &self.guard.0.waker.leadership;
        // Nothing is written to a socket that closed long ago, and busy tasks starve no socket.
        if self.work.poller.is_stale() {
            self.work.poller.refresh();
        }
        if !self.poll_tasks() && leadership.try_park(has_own_work) {
            self.work.poller.park();
            // First, or each socket's waker would spend a system call on unparking this thread.
            leadership.take_parked();
            self.work.poller.dispatch();
        }
    }

    /// Returns whether they had been woken.
    fn poll_tasks(&mut self) -> bool {
        let (scheduler, Work { tasks, waker, .. }) = (self.guard.0, &mut *self.work);
        if !scheduler.waker.leadership.take_scheduled() {
            return false;
        }
        tasks.append(&mut lock(&scheduler.spawned));
        let before = tasks.len();
        let _polling = scheduler.group.begin_poll();
        tasks.retain_mut(|task| task.as_mut().poll(&mut Context::from_waker(waker)).is_pending());
        scheduler.live_tasks.fetch_sub(before - tasks.len(), SeqCst);
        true
    }
}

impl Drop for LeadershipGuard<'_> {
    fn drop(&mut self) {
        let leadership = &self.0.waker.leadership;
        if self.0.has_tasks() {
            leadership.release(!self.0.is_idle.load(SeqCst));
        } else {
            leadership.release_for_good();
        }
    }
}
