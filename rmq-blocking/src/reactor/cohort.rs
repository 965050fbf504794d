//! Waking many callers with one system call.
//!
//! Callers who begin between two polls of the tasks mostly share a request, and so its response.
//! Woken one by one, each would take the processor from the thread that wakes the next.

use std::cell::RefCell;
use std::sync::{Arc, OnceLock};

use super::sync::{Mutex, lock};

thread_local! {
    static POLLS: RefCell<Polls> = const { RefCell::new(Polls { of: Vec::new(), due: Vec::new() }) };
}

/// The polling that a thread is in the middle of.
struct Polls {
    /// Whose tasks, outermost first: what one task drops may wait for another producer.
    of: Vec<*const Newest>,
    /// The cohorts to release afterwards.
    due: Vec<Cohort>,
}

/// Gives `None` while the thread is ending.
fn with_polls<T>(access: impl FnOnce(&mut Polls) -> T) -> Option<T> {
    POLLS.try_with(|polls| access(&mut polls.borrow_mut())).ok()
}

/// Callers who are released together. Those whose own outcome has not come then wait singly.
#[derive(Clone, Default)]
pub(super) struct Cohort(Arc<OnceLock<()>>);

impl Cohort {
    pub(super) fn wait(&self) {
        self.0.wait();
    }

    /// Inside a task this is put off, so that all members have their outcomes by then.
    pub(super) fn release(self) {
        let put_off = |polls: &mut Polls| polls.of.last().map(|_| polls.due.push(self.clone()));
        if with_polls(put_off).flatten().is_none() {
            self.release_now();
        }
    }

    fn release_now(self) {
        let _ = self.0.set(());
    }
}

/// The cohort that new callers join.
#[derive(Default)]
pub(super) struct Newest(Mutex<Cohort>);

impl Newest {
    pub(super) fn join(&self) -> Cohort {
        lock(&self.0).clone()
    }
}

/// Lives while a thread polls tasks.
pub(super) struct Polling<'a>(&'a Newest);

impl<'a> Polling<'a> {
    pub(super) fn begin(newest: &'a Newest) -> Self {
        with_polls(|polls| polls.of.push(newest));
        Self(newest)
    }
}

impl Drop for Polling<'_> {
    fn drop(&mut self) {
        let mut newest = lock(&self.0.0);
        if Arc::strong_count(&newest.0) > 1 || newest.0.get().is_some() {
            *newest = Cohort::default();
        }
        drop(newest);
        with_polls(|polls| {
            polls.of.pop();
            polls.due.drain(..).for_each(Cohort::release_now);
        });
    }
}
