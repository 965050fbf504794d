//! Counts outcomes, and judges from them whether going on is futile.

use std::time::Instant;

use indicatif::HumanCount;
use rmq_blocking::Stored;

use crate::outcome::{Outcome, Reach};

/// Envelopes differ, so it takes this many refusals, and no success, to speak for the rest.
const ENVELOPES_TO_JUDGE_BY: u64 = 100;

pub(crate) struct Tally {
    started: Instant,
    pub(crate) acknowledged: u64,
    not_stored: u64,
    maybe_stored: u64,
    not_durable: u64,
    pub(crate) first_failed_line: Option<u64>,
    /// The first line that is not known to be stored.
    pub(crate) first_missing_line: Option<u64>,
    pub(crate) last_line: u64,
    /// How many failures had a cause that reaches beyond their line.
    far_reaching: u64,
    brokers_that_stored: Vec<String>,
}

impl Tally {
    pub(crate) fn new() -> Self {
        Self {
            started: Instant::now(),
            acknowledged: 0,
            not_stored: 0,
            maybe_stored: 0,
            not_durable: 0,
            first_failed_line: None,
            first_missing_line: None,
            last_line: 0,
            far_reaching: 0,
            brokers_that_stored: Vec::new(),
        }
    }

    pub(crate) fn count(&mut self, line: u64, outcome: &Outcome) {
        self.last_line = line;
        let failure = match outcome {
            Ok(receipt) => {
                let broker = receipt.queue().broker();
                if !self.has_stored(broker) {
                    self.brokers_that_stored.push(broker.to_owned());
                }
                return self.acknowledged += 1;
            }
            Err(failure) => failure,
        };
        self.far_reaching += u64::from(failure.reach() != Reach::Line);
        self.first_failed_line.get_or_insert(line);
        if failure.stored() != Stored::Yes {
            self.first_missing_line.get_or_insert(line);
        }
        match failure.stored() {
            Stored::No => self.not_stored += 1,
            Stored::Maybe => self.maybe_stored += 1,
            Stored::Yes => self.not_durable += 1,
        }
    }

    /// Whether the rest would fail as the last line did. A run that has worked outlasts an outage.
    pub(crate) fn is_futile(&self, last: Reach, has_envelopes: bool) -> bool {
        let has_worked = self.acknowledged > 0;
        match last {
            Reach::Line => false,
            _ if has_envelopes => !has_worked && self.far_reaching >= ENVELOPES_TO_JUDGE_BY,
            Reach::Outage => !has_worked,
            Reach::Refusal => true,
        }
    }

    pub(crate) fn has_stored(&self, broker: &str) -> bool {
        self.brokers_that_stored.iter().any(|name| name == broker)
    }

    pub(crate) fn summary(&self) -> String {
        let mut summary = format!("{} acknowledged", HumanCount(self.acknowledged));
        let failures = [
            (self.not_stored, "not stored"),
            (self.maybe_stored, "maybe stored"),
            (self.not_durable, "stored but not durable"),
        ];
        for (count, kind) in failures.into_iter().filter(|(count, _)| *count > 0) {
            summary += &format!(", {} {kind}", HumanCount(count));
        }
        format!("{summary} in {:.2} s", self.started.elapsed().as_secs_f64())
    }
}
