//! Waking many followers with one system call.
//!
//! Callers who begin between two polls of the tasks mostly share a request, and so its response.
//! Woken one by one, each would take the processor from the thread that wakes the next.

use std::cell::RefCell;
use std::sync::Arc;

use super::sync::{Mutex, OnceLock, lock};

thread_local! {
    static POLLS: RefCell<Polls> = const { RefCell::new(Polls { depth: 0, due: Vec::new() }) };
}

/// The polling that a thread is in the middle of.
struct Polls {
    /// What one producer's task drops may wait for another producer, and so poll that one's.
    depth: usize,
    /// The groups to notify afterwards.
    due: Vec<Group>,
}

/// Gives `None` while the thread is ending.
fn with_polls<T>(access: impl FnOnce(&mut Polls) -> T) -> Option<T> {
    POLLS.try_with(|polls| access(&mut polls.borrow_mut())).ok()
}

/// How a follower is woken.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Waking {
    /// With its group, if theirs is the topic with this hash: it is likely to share their request.
    Together(u64),
    Singly,
}

/// Followers who are notified together. Those whose own outcome has not come then park singly.
#[derive(Clone, Default)]
pub(super) struct Group(Arc<OnceLock<()>>);

impl Group {
    pub(super) fn wait(&self) {
        self.0.wait();
    }

    /// Inside a task this is put off, so that all members have their outcomes by then.
    pub(super) fn notify(self) {
        let put_off = |polls: &mut Polls| (polls.depth > 0).then(|| polls.due.push(self.clone()));
        if with_polls(put_off).flatten().is_none() {
            self.notify_now();
        }
    }

    fn notify_now(self) {
        let _ = self.0.set(());
    }
}

/// The group that new callers join, and the topic of the first to do so.
#[derive(Default)]
pub(super) struct OpenGroup(Mutex<Option<(u64, Group)>>);

impl OpenGroup {
    pub(super) fn join(&self, waking: Waking) -> Option<Group> {
        let Waking::Together(topic) = waking else { return None };
        let mut open = lock(&self.0);
        let (shared_topic, group) = open.get_or_insert_with(|| (topic, Group::default()));
        (*shared_topic == topic).then(|| group.clone())
    }

    /// Puts off this thread's notifications until the guard is dropped, which opens a new group.
    pub(super) fn begin_poll(&self) -> PollGuard<'_> {
        with_polls(|polls| polls.depth += 1);
        PollGuard(self)
    }
}

/// Lives while a thread polls tasks.
pub(super) struct PollGuard<'a>(&'a OpenGroup);

impl Drop for PollGuard<'_> {
    fn drop(&mut self) {
        *lock(&self.0.0) = None;
        with_polls(|polls| {
            polls.depth -= 1;
            polls.due.drain(..).for_each(Group::notify_now);
        });
    }
}
