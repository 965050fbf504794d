//! Results as Markdown: a row for each scenario, and a column for each contender.

use std::fmt::{self, Display, Formatter};

use thousands::Separable;

use super::{
    entrant::{Client, Entrant},
    scenario::Group,
    summary::{self, Metric, Row},
};

const RATE_AND_CPU: &[Metric] = &[Metric::Rate, Metric::Cpu];

/// The tables of rows that share a group and a server.
pub(super) struct Section<'a>(pub(super) Vec<&'a Row>);

impl<'a> Section<'a> {
    pub(super) fn all(rows: &'a [Row]) -> impl Iterator<Item = Self> {
        let chunks = rows.chunk_by(|a, b| (a.group, &a.server) == (b.group, &b.server));
        chunks.map(|rows| Self(rows.iter().collect()))
    }

    /// Writes a table of the rows and columns in which `value` has something.
    fn table(
        &self,
        f: &mut Formatter<'_>,
        caption: &str,
        metrics: &[Metric],
        value: impl Fn(&Row, Entrant, Metric) -> Option<f64>,
    ) -> fmt::Result {
        let cell = |row: &Row, entrant| {
            let figures = metrics.iter().map(|&metric| value(row, entrant, metric).map(figure));
            figures.collect::<Option<Vec<_>>>().map(|figures| figures.join(" · "))
        };
        let mut columns = summary::entrants(&self.0);
        columns.retain(|&entrant| self.0.iter().any(|row| cell(row, entrant).is_some()));
        if columns.is_empty() {
            return Ok(());
        }
        let names: Vec<_> = columns.iter().map(Entrant::to_string).collect();
        writeln!(f, "{caption}\n\n| Work | {} |", names.join(" | "))?;
        writeln!(f, "|---|{}", "--:|".repeat(columns.len()))?;
        for row in &self.0 {
            let cells: Vec<_> =
                columns.iter().map(|&entrant| cell(row, entrant).unwrap_or_default()).collect();
            if cells.iter().any(|cell| !cell.is_empty()) {
                writeln!(f, "| {} | {} |", row.title, cells.join(" | "))?;
            }
        }
        writeln!(f)
    }

    fn faults(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut is_exact = true;
        for row in &self.0 {
            for cell in &row.cells {
                for fault in cell.faults() {
                    is_exact = false;
                    writeln!(f, "- **{}, {}: {fault}**", row.title, cell.entrant)?;
                }
            }
        }
        if is_exact {
            writeln!(f, "No send failed, and the server holds exactly what was acknowledged.")?;
        }
        Ok(())
    }
}

impl Display for Section<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Row { group, server, .. } = self.0[0];
        let heading = match group {
            Group::Headline => "64 callers that send and wait",
            Group::Latency => "Latency",
            Group::Pipelined => "Many messages in flight",
            Group::Wide => "An `enqueue` loop, with 1,024 in flight unless stated",
            Group::Lines => "`rmq-send`",
        };
        writeln!(f, "## {heading}, on {server}\n")?;
        self.table(f, "Messages a second · µs of CPU for each:", RATE_AND_CPU, Row::median)?;
        match group {
            Group::Latency => {
                let percentiles = [Metric::P50, Metric::P99, Metric::P999];
                self.table(f, "p50 · p99 · p99.9, in ms:", &percentiles, Row::median)?;
            }
            Group::Pipelined => {
                self.table(f, "Peak memory in MB:", &[Metric::Memory], Row::median)?
            }
            Group::Headline | Group::Wide | Group::Lines => {}
        }
        self.table(f, "Rate · CPU, over Java's:", RATE_AND_CPU, |row, entrant, metric| {
            let java = Client::Java.into();
            row.ratio(entrant, java, metric).filter(|_| entrant != java)
        })?;
        self.table(f, "Rate over the floor's:", &[Metric::Rate], |row, entrant, metric| {
            row.ratio(entrant, Client::Floor.into(), metric).filter(|_| entrant.client.is_ours())
        })?;
        self.table(
            f,
            "Rate · CPU, over the baseline's:",
            RATE_AND_CPU,
            |row, entrant, metric| {
                let baseline = Entrant { is_baseline: true, ..entrant };
                row.ratio(entrant, baseline, metric).filter(|_| entrant != baseline)
            },
        )?;
        let caption = "Rate · CPU of the highest turn, over the lowest:";
        self.table(f, caption, RATE_AND_CPU, |row, entrant, metric| {
            row.cell(entrant)?.swing(metric)
        })?;
        self.faults(f)
    }
}

/// Three significant digits, or two below 1.
pub(super) fn figure(value: f64) -> String {
    let decimals = match value {
        ..0.1 => 3,
        0.1..10.0 => 2,
        10.0..100.0 => 1,
        _ => {
            let unit = 10_f64.powf(value.log10().floor() - 2.0);
            return ((value / unit).round() * unit).separate_with_commas();
        }
    };
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runner::summary::tests::cell;

    #[test]
    fn ratios_are_to_the_same_row_and_losses_are_named() {
        let tokio = Entrant::from(Client::Tokio);
        let cells = vec![
            cell(Client::Floor.into(), &[500_000], 0),
            cell(Client::Java.into(), &[50_000], 0),
            cell(tokio, &[400_400], 7),
            cell(Entrant { is_baseline: true, ..tokio }, &[200_000], 0),
        ];
        let row =
            Row { title: "128 B".into(), group: Group::Headline, server: "5.5.1".into(), cells };
        let text = Section(vec![&row]).to_string();
        for expected in [
            "| Work | Floor | Java | tokio | tokio (baseline) |\n",
            "| 128 B | 500,000 · 2.00 | 50,000 · 20.0 | 400,000 · 2.50 | 200,000 · 5.00 |\n",
            "| 128 B | 10.0 · 0.10 | 8.01 · 0.12 | 4.00 · 0.25 |\n",
            "| 128 B | 0.80 | 0.40 |\n",
            "| 128 B | 2.00 · 0.50 |\n",
            "128 B, tokio: 7 acknowledged but not stored",
        ] {
            assert!(text.contains(expected), "{expected} is not in\n{text}");
        }
    }
}
