//! Decisions that need no state.

pub(crate) mod verdict;
