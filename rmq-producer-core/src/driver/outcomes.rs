//! Telling outcomes to those who wait for them.

use std::collections::VecDeque;
use std::sync::Arc;

use super::delivery::single;
use super::inbox::{Callback, Completion};
use super::shared::Shared;
use crate::error::{Outcome, SendError};
use crate::intercept::Observation;
use crate::log::log;
use crate::machine::{Settled, Size};
use crate::user_code::contain;

/// User code that is to hear of one outcome.
struct Notification {
    observation: Option<Observation>,
    callback: Option<(Callback, Outcome)>,
    retained: Size,
}

/// Tells callers at once, and has callbacks and interceptors run on their own thread.
pub(super) fn deliver(shared: &Arc<Shared>, settled: &mut VecDeque<Settled<Completion>>) {
    let (mut notifications, mut later, mut unheard) = (Vec::new(), Vec::new(), Vec::new());
    while let Some(Settled { token, outcome, observation, retained, .. }) = settled.pop_front() {
        let callback = match token {
            Completion::Callback(callback) => Some((callback, outcome)),
            // Whoever flushes after this outcome must find its report queued.
            Completion::Channel(sender) | Completion::Request(sender, _)
                if observation.is_some() =>
            {
                later.push((sender, outcome));
                None
            }
            Completion::Channel(sender) | Completion::Request(sender, _) => {
                tell(sender, outcome, &mut unheard);
                continue;
            }
        };
        notifications.push(Notification { observation, callback, retained });
    }
    if !notifications.is_empty() {
        let owner = shared.clone();
        shared.run_callbacks(move || notifications.into_iter().for_each(|it| it.run(&owner)));
        later.into_iter().for_each(|(sender, outcome)| tell(sender, outcome, &mut unheard));
    }
    if let Some(error) = unheard.first() {
        let mut logs = Vec::new();
        log!(
            logs,
            WARN,
            "messages failed, and nobody was waiting for them",
            count = unheard.len(),
            error = error
        );
        shared.log(logs);
        shared.discard(unheard);
    }
}

#[inline(always)]
fn tell(sender: oneshot::Sender<Outcome>, outcome: Outcome, unheard: &mut Vec<SendError>) {
    if let Err(refused) = sender.send(outcome) {
        unheard.extend(refused.into_inner().err());
    }
}

impl Notification {
    fn run(self, shared: &Shared) {
        self.observation.into_iter().for_each(Observation::deliver);
        if let Some((callback, outcome)) = self.callback {
            contain("callback", || callback(single(outcome)));
        }
        shared.free_retained(self.retained);
    }
}
