//! Log events as values. A subscriber is user code, so whoever runs the core decides where it runs.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// A `tracing` event that has yet to reach the subscriber.
pub(crate) struct Log(Box<dyn FnOnce() + Send>);

impl Log {
    pub(crate) fn new(event: impl FnOnce() + Send + 'static) -> Self {
        Self(Box::new(event))
    }

    /// Calls the subscriber. Its panic loses only this event.
    pub(crate) fn emit(self) {
        let _ = catch_unwind(AssertUnwindSafe(self.0));
    }
}

impl fmt::Debug for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Log").finish_non_exhaustive()
    }
}

/// Pushes a [`Log`] whose fields are shown with `Display`.
macro_rules! log {
    ($logs:expr, $level:ident, $text:literal $(, $field:ident = $value:expr)* $(,)?) => {
        // The filter knows nothing of the `log` crate's loggers, so it only spares the frequent.
        if tracing::Level::$level < tracing::Level::DEBUG
            || tracing::Level::$level <= tracing::level_filters::LevelFilter::current()
        {
            $(let $field = $value.to_string();)*
            $logs.push($crate::log::Log::new(move || {
                tracing::event!(target: "rmq", tracing::Level::$level, $(%$field,)* $text)
            }));
        }
    };
}
pub(crate) use log;
