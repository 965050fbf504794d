//! A poller with one socket, whose server answers at once.

use std::sync::{Arc, Mutex};
use std::task::Waker;

use crate::sync::OnceLock;

/// Only the leader touches this. loom cannot see its lock, so that orders nothing.
#[derive(Default)]
pub(crate) struct Socket {
    /// Whoever waits for a response. It is seen only by a thread that parks in the poller.
    pub(crate) reader: Option<Waker>,
    pub(crate) is_readable: bool,
}

#[derive(Default)]
pub(crate) struct Poller {
    pub(crate) socket: Arc<Mutex<Socket>>,
    unparked: Arc<OnceLock<()>>,
}

pub(crate) struct Unparker(Arc<OnceLock<()>>);

impl Poller {
    pub(crate) fn unparker(&self) -> Unparker {
        Unparker(self.unparked.clone())
    }

    pub(crate) fn is_stale(&self) -> bool {
        false
    }

    pub(crate) fn refresh(&mut self) {}

    pub(crate) fn park(&mut self) {
        if self.socket.lock().unwrap().reader.is_none() {
            self.unparked.take();
        }
    }

    pub(crate) fn dispatch(&self) {
        let reader = self.socket.lock().unwrap().reader.take();
        if let Some(reader) = reader {
            self.socket.lock().unwrap().is_readable = true;
            reader.wake();
        }
    }
}

impl Unparker {
    pub(crate) fn unpark(&self) {
        self.0.set(());
    }
}
