//! What interceptors keep for messages, on its way to their reports.

use std::any::Any;
use std::sync::{Arc, PoisonError};

use crate::user_code::UserCode;

pub(crate) type AnyState = Box<dyn Any + Send + Sync>;

/// What one interceptor keeps for one message.
pub(crate) struct State {
    /// The interceptor's place among the others.
    pub(crate) hook: usize,
    pub(crate) value: AnyState,
}

/// The states of a send that has ended, each with its message's index.
///
/// Those of a refused send travel in its error, which can be cloned. So clones share them, and the
/// first to take one has it.
#[derive(Debug, Clone, Default)]
pub(crate) struct States(Option<UserCode<Untaken>>);

#[allow(clippy::disallowed_types, reason = "only a report's delivery locks it, outside the core")]
type Untaken = std::sync::Mutex<Vec<(usize, State)>>;

impl States {
    pub(crate) fn new(states: Vec<(usize, State)>) -> Self {
        Self((!states.is_empty()).then(|| UserCode(Arc::new(states.into()))))
    }

    pub(crate) fn take(&self, hook: usize) -> Vec<(usize, State)> {
        let Some(UserCode(states)) = &self.0 else { return Vec::new() };
        let mut states = states.lock().unwrap_or_else(PoisonError::into_inner);
        states.extract_if(.., |(_, state)| state.hook == hook).collect()
    }
}
