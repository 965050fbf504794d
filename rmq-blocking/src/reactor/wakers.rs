//! The wakers: one for the producer's tasks, and one for each caller that waits.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Wake;

use super::group::Group;
use super::leadership::Leadership;
use super::poller::Unparker;
use super::sync::thread::{self, Thread};
use super::sync::{AtomicBool, Mutex, lock};

/// The waker of the producer's tasks.
pub(super) struct TaskWaker {
    pub(super) leadership: Leadership,
    unparker: Unparker,
}

impl TaskWaker {
    pub(super) fn new(unparker: Unparker) -> Self {
        Self { leadership: Leadership::default(), unparker }
    }

    fn schedule(&self) {
        if self.leadership.schedule() {
            self.unparker.unpark();
        }
    }

    fn unpark_leader(&self) {
        if self.leadership.take_parked() {
            self.unparker.unpark();
        }
    }

    /// Tells this producer's from any other's.
    fn identity(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        match DEFERRING.get() {
            Some((identity, _)) if identity == self.identity() => {
                DEFERRING.set(Some((identity, true)))
            }
            _ => self.schedule(),
        }
    }
}

thread_local! {
    /// Whose wake-ups this thread is putting off, and whether there has been one.
    static DEFERRING: Cell<Option<(usize, bool)>> = const { Cell::new(None) };
}

/// Puts off this thread's waking of the tasks until it is dropped. By then the thread has tried to
/// become the leader, so that its own message does not wake the background thread.
pub(super) struct Deferral<'a> {
    tasks: &'a TaskWaker,
    /// An interceptor may call a producer too.
    outer: Option<(usize, bool)>,
}

impl<'a> Deferral<'a> {
    pub(super) fn begin(tasks: &'a TaskWaker) -> Self {
        let is_owed = DEFERRING.get() == Some((tasks.identity(), true));
        Self { tasks, outer: DEFERRING.replace(Some((tasks.identity(), is_owed))) }
    }

    /// A deferral further out is for a caller that cannot go on until this thread has led.
    pub(super) fn suspend(lead: impl FnOnce()) {
        let outer = DEFERRING.take();
        lead();
        DEFERRING.set(outer);
    }
}

impl Drop for Deferral<'_> {
    fn drop(&mut self) {
        if let Some((_, true)) = DEFERRING.replace(self.outer) {
            self.tasks.schedule();
        }
    }
}

/// The waker of a caller's own future.
pub(super) struct CallerWaker {
    is_woken: AtomicBool,
    is_leading: AtomicBool,
    thread: Thread,
    /// Where it waits first. It leaves when it is woken or becomes the leader.
    group: Mutex<Option<Group>>,
    tasks: Arc<TaskWaker>,
}

impl CallerWaker {
    pub(super) fn new(tasks: Arc<TaskWaker>, group: Option<Group>) -> Self {
        let (is_woken, is_leading) = Default::default();
        let group = Mutex::new(group);
        Self { is_woken, is_leading, thread: thread::current(), group, tasks }
    }

    pub(super) fn is_woken(&self) -> bool {
        self.is_woken.load(SeqCst)
    }

    pub(super) fn follow_until_woken(&self) {
        let group = lock(&self.group).clone();
        if let Some(group) = group {
            group.wait();
        }
        while !self.is_woken.swap(false, SeqCst) {
            thread::park();
        }
    }

    pub(super) fn lead_until_woken(&self, mut step: impl FnMut()) {
        self.is_leading.store(true, SeqCst);
        lock(&self.group).take();
        Deferral::suspend(|| {
            while !self.is_woken.swap(false, SeqCst) {
                step();
            }
        });
        self.is_leading.store(false, SeqCst);
    }
}

impl Wake for CallerWaker {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, SeqCst);
        if self.is_leading.load(SeqCst) {
            self.tasks.unpark_leader();
        } else {
            let group = lock(&self.group).take();
            group.into_iter().for_each(Group::notify);
            self.thread.unpark();
        }
    }
}
