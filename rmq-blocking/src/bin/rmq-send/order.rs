//! Keeps envelopes from passing an earlier one of their ordering key that was never accepted.
//!
//! The producer itself pauses a key only for a message that it has accepted.

use std::collections::HashSet;

use rmq_blocking::Message;
use serde::Deserialize;

use crate::args::Args;
use crate::envelope::{self, Text, filled};
use crate::outcome::Failure;

pub(crate) struct Holds<'a> {
    /// The key of an envelope that has none of its own.
    default_key: Option<&'a str>,
    keys: HashSet<String>,
    /// The first line that may have had any key.
    illegible_line: Option<u64>,
}

/// What can be read of an envelope whose other fields are wrong.
#[derive(Deserialize)]
#[serde(bound = "'de: 'a")]
struct Order<'a> {
    ordering_key: Option<Text<'a>>,
    message_group: Option<Text<'a>>,
}

impl<'a> Holds<'a> {
    pub(crate) fn new(args: &'a Args) -> Self {
        let default_key = args.ordering_key.as_deref().or(args.message_group.as_deref());
        Self { default_key, keys: HashSet::new(), illegible_line: None }
    }

    pub(crate) fn admit(&self, message: &Message) -> Result<(), Failure> {
        match (message.get_ordering_key(), self.illegible_line) {
            (Some(key), _) if self.keys.contains(key) => Err(Failure::HeldBack),
            (Some(_), Some(line)) => Err(Failure::HeldBackByIllegible(line)),
            _ => Ok(()),
        }
    }

    /// Notes a line that was not accepted. `text` is `None` if it was too long to keep.
    pub(crate) fn hold_after(&mut self, line: u64, text: Option<&[u8]>) {
        // Every key is held already.
        if self.illegible_line.is_some() {
            return;
        }
        let order = match text.map(envelope::object) {
            // A title or a comment is no message, and so has no place in any order.
            Some(None) => return,
            Some(Some(json)) => serde_json::from_slice::<Order<'_>>(json).ok(),
            None => None,
        };
        let Some(order) = order else { return self.illegible_line = Some(line) };
        let own = [filled(&order.ordering_key), filled(&order.message_group)];
        let default = self.default_key.filter(|_| own == [None, None]);
        self.keys.extend(own.into_iter().flatten().chain(default).map(str::to_owned));
    }
}
