//! Telling outcomes to those who wait for them.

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

/// Tells callers at once, and has callbacks and interceptors run on their own thread. Returns how
/// many callers were told.
pub(super) fn deliver(
    shared: &Arc<Shared>,
    settled: impl Iterator<Item = Settled<Completion>>,
) -> usize {
    let (mut notifications, mut unheard, mut told) = (Vec::new(), Vec::<SendError>::new(), 0);
    let mut later = Vec::new();
    for Settled { token, outcome, observation, retained, .. } in settled {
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
                told += tell(sender, outcome, &mut unheard);
                continue;
            }
        };
        notifications.push(Notification { observation, callback, retained });
    }
    if !notifications.is_empty() {
        let owner = shared.clone();
        shared.run_callbacks(move || notifications.into_iter().for_each(|it| it.run(&owner)));
    }
    told += later
        .into_iter()
        .map(|(sender, outcome)| tell(sender, outcome, &mut unheard))
        .sum::<usize>();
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
    told
}

#[inline]
fn tell(sender: oneshot::Sender<Outcome>, outcome: Outcome, unheard: &mut Vec<SendError>) -> usize {
    let result = sender.send(outcome).map_err(|refused| unheard.extend(refused.into_inner().err()));
    usize::from(result.is_ok())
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
