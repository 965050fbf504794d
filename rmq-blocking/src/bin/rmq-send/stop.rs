//! Reasons to stop before the input ends.

use std::cell::OnceCell;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

#[derive(Debug, Default)]
pub(crate) struct Stop {
    is_interrupted: Arc<AtomicBool>,
    requested: OnceCell<Reason>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Reason {
    Interrupted,
    OutputFailed,
    /// A line failed, and an ordering key lets no later one pass it.
    OrderBroken,
    /// The rest would fail as the last lines did.
    Futile,
}

impl Stop {
    /// The first Ctrl-C or SIGTERM asks to stop, and the second ends the process.
    pub(crate) fn on_signals() -> io::Result<Self> {
        let stop = Self::default();
        for signal in [SIGINT, SIGTERM] {
            // Handlers run in this order, so the first finds the flag set only the second time.
            flag::register_conditional_shutdown(signal, 1, stop.is_interrupted.clone())?;
            flag::register(signal, stop.is_interrupted.clone())?;
        }
        Ok(stop)
    }

    /// The first request stands.
    pub(crate) fn request(&self, reason: Reason) {
        let _ = self.requested.set(reason);
    }

    pub(crate) fn reason(&self) -> Option<Reason> {
        let interrupted = self.is_interrupted.load(Relaxed).then_some(Reason::Interrupted);
        interrupted.or(self.requested.get().copied())
    }
}
