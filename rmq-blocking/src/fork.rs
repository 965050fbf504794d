//! Keeps the child of a `fork` away from what its parent made.
//!
//! The child shares the parent's sockets and poller. It has none of its threads, so a lock that
//! one of them held stays locked.

use rmq_producer_core::{Error, Message, SendError, Stored};

const PRESENT: &str = "only a method that consumes the wrapper takes the value";

/// A value that only the process which made it may use or drop. In a child it is leaked.
#[derive(Debug, Clone)]
pub(crate) struct ProcessLocal<T> {
    value: Option<T>,
    guard: forkguard::Guard,
}

/// This process is a child of the one that made the value.
pub(crate) struct Forked;

impl<T> ProcessLocal<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { value: Some(value), guard: forkguard::new() }
    }

    /// Ties another value to the same process.
    #[inline]
    pub(crate) fn sibling<U>(&self, value: U) -> ProcessLocal<U> {
        ProcessLocal { value: Some(value), guard: self.guard.clone() }
    }

    #[inline]
    pub(crate) fn get(&self) -> Result<&T, Forked> {
        if self.is_forked() { Err(Forked) } else { Ok(self.peek()) }
    }

    /// The value in any process, for reading what never changes.
    #[inline]
    pub(crate) fn peek(&self) -> &T {
        self.value.as_ref().expect(PRESENT)
    }

    #[inline]
    pub(crate) fn into_inner(mut self) -> Result<T, Forked> {
        if self.is_forked() { Err(Forked) } else { Ok(self.value.take().expect(PRESENT)) }
    }

    /// One load of a counter. A guard tells of each fork once, so a copy is asked.
    #[inline]
    fn is_forked(&self) -> bool {
        self.guard.clone().detected_fork()
    }
}

impl<T> Drop for ProcessLocal<T> {
    #[inline]
    fn drop(&mut self) {
        if self.is_forked() {
            std::mem::forget(self.value.take());
        }
    }
}

impl Forked {
    /// Hands back messages that cannot be sent from here.
    #[cold]
    pub(crate) fn refuse(self, messages: impl IntoIterator<Item = Message>) -> SendError {
        SendError::new(self.into(), Stored::No, Vec::from_iter(messages), Vec::new())
    }
}

impl From<Forked> for Error {
    fn from(Forked: Forked) -> Self {
        Self::Forked
    }
}

/// The value of a [`ProcessLocal`], or an early return that hands the messages back.
macro_rules! or_refuse {
    ($local:expr, $messages:expr) => {
        match $local.get() {
            Ok(value) => value,
            Err(forked) => return Err(forked.refuse($messages).into()),
        }
    };
}
pub(crate) use or_refuse;
