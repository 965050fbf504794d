//! From single turns to medians and spread.

use serde::{Deserialize, Serialize};

use super::{entrant::Entrant, scenario::Group};
use crate::contract::Outcome;

/// Something measured in each turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Metric {
    /// Messages a second.
    Rate,
    /// Microseconds a message.
    Cpu,
    /// Milliseconds, as are the next two.
    P50,
    P99,
    P999,
    /// Megabytes.
    Memory,
}

impl Metric {
    pub(super) fn of(self, Run { outcome, .. }: &Run) -> Option<f64> {
        Some(match self {
            Self::Rate => outcome.measured as f64 / outcome.seconds,
            Self::Cpu => outcome.cpu_seconds * 1e6 / outcome.measured as f64,
            Self::P50 => outcome.p50_us? / 1e3,
            Self::P99 => outcome.p99_us? / 1e3,
            Self::P999 => outcome.p999_us? / 1e3,
            Self::Memory => outcome.peak_rss_bytes? as f64 / 1e6,
        })
    }
}

/// One turn: what the contender said, and what the server saw.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) struct Run {
    #[serde(flatten)]
    pub(super) outcome: Outcome,
    pub(super) stored: u64,
}

/// All the turns of one entrant in one scenario.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) struct Cell {
    #[serde(flatten)]
    pub(super) entrant: Entrant,
    runs: Vec<Run>,
    /// Why each turn that gave no result did not.
    errors: Vec<String>,
}

impl Cell {
    pub(super) fn new(entrant: Entrant) -> Self {
        Self { entrant, runs: Vec::new(), errors: Vec::new() }
    }

    pub(super) fn push(&mut self, turn: anyhow::Result<Run>) {
        match turn {
            Ok(run) => self.runs.push(run),
            Err(error) => self.errors.push(format!("{error:#}")),
        }
    }

    fn sorted(&self, metric: Metric) -> Vec<f64> {
        let mut values: Vec<_> = self.runs.iter().filter_map(|run| metric.of(run)).collect();
        values.sort_by(f64::total_cmp);
        values
    }

    pub(super) fn median(&self, metric: Metric) -> Option<f64> {
        let values = self.sorted(metric);
        let last = values.len().checked_sub(1)?;
        Some(values[last / 2].midpoint(values[last.div_ceil(2)]))
    }

    /// The highest turn over the lowest, if there were two.
    pub(super) fn swing(&self, metric: Metric) -> Option<f64> {
        let [lowest, .., highest] = self.sorted(metric)[..] else { return None };
        Some(highest / lowest)
    }

    /// Whether every turn ended, and the server holds all that was acknowledged.
    pub(super) fn is_sound(&self) -> bool {
        self.errors.is_empty() && self.runs.iter().all(|run| run.stored >= run.outcome.acknowledged)
    }

    /// Whatever keeps its counts from being exact.
    pub(super) fn faults(&self) -> Vec<String> {
        let total = |count: fn(&Run) -> u64| self.runs.iter().map(count).sum::<u64>();
        let counts = [
            (total(|run| run.outcome.failed), "failed"),
            (
                total(|run| run.outcome.acknowledged.saturating_sub(run.stored)),
                "acknowledged but not stored",
            ),
            (
                total(|run| run.stored.saturating_sub(run.outcome.acknowledged)),
                "more stored than acknowledged",
            ),
        ];
        let counts = counts.into_iter().filter(|(count, _)| *count > 0);
        counts.map(|(count, what)| format!("{count} {what}")).chain(self.errors.clone()).collect()
    }
}

/// One scenario on one server.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) struct Row {
    pub(super) title: String,
    pub(super) group: Group,
    pub(super) server: String,
    pub(super) cells: Vec<Cell>,
}

impl Row {
    pub(super) fn cell(&self, entrant: Entrant) -> Option<&Cell> {
        self.cells.iter().find(|cell| cell.entrant == entrant)
    }

    pub(super) fn median(&self, entrant: Entrant, metric: Metric) -> Option<f64> {
        self.cell(entrant)?.median(metric)
    }

    /// The median of `entrant` over that of `other`.
    pub(super) fn ratio(&self, entrant: Entrant, other: Entrant, metric: Metric) -> Option<f64> {
        Some(self.median(entrant, metric)? / self.median(other, metric)?)
    }
}

/// Everyone in `rows`, in order of first appearance.
pub(super) fn entrants(rows: &[&Row]) -> Vec<Entrant> {
    let mut entrants = Vec::new();
    for cell in rows.iter().flat_map(|row| &row.cells) {
        if !entrants.contains(&cell.entrant) {
            entrants.push(cell.entrant);
        }
    }
    entrants
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::runner::entrant::Client;

    /// A turn for each rate, which takes one second of CPU and loses `lost` messages.
    pub(in crate::runner) fn cell(entrant: Entrant, rates: &[u64], lost: u64) -> Cell {
        let mut cell = Cell::new(entrant);
        for &rate in rates {
            let outcome = Outcome {
                acknowledged: rate,
                measured: rate,
                seconds: 1.0,
                cpu_seconds: 1.0,
                ..Outcome::default()
            };
            cell.push(Ok(Run { outcome, stored: rate - lost }));
        }
        cell
    }

    #[test]
    fn medians_of_odd_even_and_no_rounds() {
        let median = |rates: &[u64]| cell(Client::Java.into(), rates, 0).median(Metric::Rate);
        assert_eq!(median(&[9, 1, 2]), Some(2.0));
        assert_eq!(median(&[9, 1, 2, 4]), Some(3.0));
        assert_eq!(median(&[]), None);
    }

    #[test]
    fn acknowledgements_that_were_not_stored_are_unsound() {
        assert!(cell(Client::Tokio.into(), &[40], 0).is_sound());
        assert!(!cell(Client::Tokio.into(), &[40], 1).is_sound());
    }
}
