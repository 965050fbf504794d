//! The headline rates as a bar chart.

use svg::{
    Document,
    node::element::{Rectangle, Text},
};

use super::{
    entrant::{Client, Entrant},
    markdown::figure,
    scenario::{self, Group},
    summary::{Metric, Row},
};

const WIDTH: usize = 720;
const LINE: usize = 14;
const BARS_LEFT: f64 = 270.0;
const LONGEST_BAR: f64 = 340.0;
/// Who is drawn, and in what colour.
const BARS: [(Client, &str); 3] =
    [(Client::Java, "#4a7ab5"), (Client::Blocking, "#eba57f"), (Client::Tokio, "#d9622b")];

/// The chart, if every headline scenario has a rate for Java and for one of ours on one server.
pub(super) fn draw(rows: &[Row]) -> Option<Document> {
    let server = &rows.iter().find(|row| row.group == Group::Headline)?.server;
    let mut groups = Vec::new();
    for scenario in scenario::headline() {
        let row = rows.iter().rfind(|row| {
            row.title == scenario.title && row.group == Group::Headline && row.server == *server
        })?;
        let java = row.median(Client::Java.into(), Metric::Rate)?;
        let bar = |(client, colour): (Client, &'static str)| {
            let rate = row.median(client.into(), Metric::Rate)?;
            Some((Entrant::from(client), colour, rate, rate / java))
        };
        let bars: Vec<_> = BARS.into_iter().filter_map(bar).collect();
        (bars.len() > 1).then_some(())?;
        groups.push((scenario.title, bars));
    }
    let bars = || groups.iter().flat_map(|(_, bars)| bars);
    let greatest = bars().map(|&(.., ratio)| ratio).fold(1.0, f64::max);
    let height = (bars().count() + groups.len() + 3) * LINE;

    let text = |content: String, x: f64, line: usize| {
        Text::new(content).set("x", x).set("y", line * LINE + 6)
    };
    let title =
        format!("Messages a second over Java's, with 64 callers that send and wait, on {server}");
    let mut document = Document::new()
        .set("viewBox", (0, 0, WIDTH, height))
        .set("width", WIDTH)
        .set("font-family", "sans-serif")
        .set("font-size", 11)
        .add(Rectangle::new().set("width", WIDTH).set("height", height).set("fill", "white"))
        .add(text(title, 10.0, 1).set("font-weight", "bold").set("font-size", 13));
    let mut line = 3;
    for (title, bars) in &groups {
        document = document.add(text((*title).into(), 10.0, line).set("font-size", 13));
        for &(entrant, colour, rate, ratio) in bars {
            let length = (LONGEST_BAR * ratio / greatest).round();
            let bar = Rectangle::new()
                .set("x", BARS_LEFT)
                .set("y", line * LINE - 4)
                .set("width", length)
                .set("height", LINE - 2)
                .set("fill", colour);
            let label = format!("{ratio:.1}× · {}", figure(rate));
            document = document
                .add(text(entrant.to_string(), BARS_LEFT - 6.0, line).set("text-anchor", "end"))
                .add(bar)
                .add(text(label, BARS_LEFT + length + 6.0, line));
            line += 1;
        }
        line += 1;
    }
    Some(document)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runner::summary::tests::cell;

    #[test]
    fn only_the_whole_headline_is_drawn() {
        let row = |scenario: scenario::Scenario| Row {
            title: scenario.title.into(),
            group: Group::Headline,
            server: "5.5.1".into(),
            cells: vec![
                cell(Client::Java.into(), &[1000], 0),
                cell(Client::Tokio.into(), &[2500], 0),
            ],
        };
        let rows: Vec<_> = scenario::headline().into_iter().map(row).collect();
        assert_eq!(draw(&rows).unwrap().to_string().matches("2.5× · 2,500").count(), 9);
        assert!(draw(&rows[1..]).is_none());
    }
}
