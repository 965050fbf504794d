//! Shows outcomes, and sums them up.

use std::fmt::Write as _;
use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::process::ExitCode;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use rmq_blocking::{BrokerStats, Health, Stored};

use crate::advice;
use crate::args::Args;
use crate::outcome::{self, Failure, Outcome, Reach};
use crate::stderr::say;
use crate::stop::{Reason, Stop};
use crate::tally::Tally;

const BUFFER_SIZE: usize = 64 << 10;

/// Why no more lines were taken.
pub(crate) enum Ending {
    InputEnded,
    InputFailed(io::Error),
    Stopped(Reason),
}

/// Output is buffered until [`flush`](Self::flush).
pub(crate) struct Reporter<'a> {
    args: &'a Args,
    stop: &'a Stop,
    /// Standard output, until a write to it fails.
    output: io::Result<BufWriter<Stdout>>,
    /// Lines that are due on standard error.
    complaints: String,
    advice: Vec<&'static str>,
    progress: ProgressBar,
    tally: Tally,
    /// The line whose failure showed that the rest would fail too.
    futile_from: Option<u64>,
    /// How many lines failed alike after it, and were not shown.
    unshown: u64,
}

impl<'a> Reporter<'a> {
    pub(crate) fn new(args: &'a Args, stop: &'a Stop) -> Self {
        let is_typing =
            args.bodies.is_empty() && args.files.is_empty() && io::stdin().is_terminal();
        // With `--json`, a terminal shows the results themselves.
        let is_terminal_busy = is_typing || (args.json && io::stdout().is_terminal());
        let has_progress = io::stderr().is_terminal() && !is_terminal_busy;
        Self {
            args,
            stop,
            output: Ok(BufWriter::with_capacity(BUFFER_SIZE, io::stdout())),
            complaints: String::new(),
            advice: Vec::new(),
            progress: if has_progress { progress_bar() } else { ProgressBar::hidden() },
            tally: Tally::new(),
            futile_from: None,
            unshown: 0,
        }
    }

    pub(crate) fn record(&mut self, line: u64, outcome: &Outcome) {
        self.tally.count(line, outcome);
        if self.args.json {
            self.write(|output| outcome::write_json(output, line, outcome));
        }
        if let Err(failure) = outcome {
            self.record_failure(line, failure);
        }
    }

    pub(crate) fn flush(&mut self) {
        self.write(Write::flush);
        self.progress.set_position(self.tally.acknowledged);
        if !self.complaints.is_empty() {
            self.progress.suspend(|| say(self.complaints.trim_end()));
            self.complaints.clear();
        }
    }

    /// Sums up, and says what was left undone.
    pub(crate) fn finish(mut self, ending: Ending, brokers: &[BrokerStats]) -> ExitCode {
        self.progress.finish_and_clear();
        let summary = self.tally.summary();
        if !self.args.json {
            self.write(|output| writeln!(output, "{summary}"));
            self.flush();
        }
        let problems = self.problems(&ending);
        let is_success = problems.is_empty() && self.tally.first_failed_line.is_none();
        if !is_success && (self.args.json || self.output.is_err()) {
            say(summary);
        }
        brokers.iter().for_each(|broker| self.warn_if_left_out(broker));
        problems.iter().for_each(|problem| say(format_args!("error: {problem}")));
        self.advice.iter().for_each(|advice| say(format_args!("hint: {advice}")));
        if is_success { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }

    #[cold]
    fn record_failure(&mut self, line: u64, failure: &Failure) {
        failure.advice().into_iter().for_each(|advice| self.advise(advice));
        let is_like_the_last = self.futile_from.is_some()
            && failure.reach() != Reach::Line
            && failure.stored() == Stored::No;
        if self.args.has_one_order() {
            self.stop.request(Reason::OrderBroken);
        } else if self.tally.is_futile(failure.reach(), self.args.envelope) {
            self.stop.request(Reason::Futile);
            self.futile_from.get_or_insert(line);
        }
        // Thousands may be held back by one failure. The closing words cover them all.
        let is_held_back = self.args.has_one_order()
            && self.tally.first_failed_line != Some(line)
            && failure.stored() == Stored::No;
        if self.args.json || is_held_back {
            return;
        }
        if is_like_the_last {
            return self.unshown += 1;
        }
        let _ = writeln!(self.complaints, "{}: {failure}", self.name(line));
        if self.complaints.len() > BUFFER_SIZE {
            self.flush();
        }
    }

    /// The others take such a broker's share, so no line fails to tell of it.
    fn warn_if_left_out(&mut self, broker: &BrokerStats) {
        let BrokerStats { name, address, health, .. } = broker;
        let is_out_of_reach = matches!(health, Health::Unreachable | Health::Unresponsive);
        if is_out_of_reach && self.tally.acknowledged > 0 && !self.tally.has_stored(name) {
            say(format_args!(
                "warning: broker {name} got no message, since it could not be reached at {address}"
            ));
            if *health == Health::Unreachable && self.args.rewrites.is_empty() {
                self.advise(advice::ADVERTISED_ADDRESS);
            }
        }
    }

    fn advise(&mut self, advice: &'static str) {
        if !self.advice.contains(&advice) {
            self.advice.push(advice);
        }
    }

    fn write(&mut self, write: impl FnOnce(&mut BufWriter<Stdout>) -> io::Result<()>) {
        if let Ok(Err(error)) = self.output.as_mut().map(write) {
            self.output = Err(error);
            self.stop.request(Reason::OutputFailed);
        }
    }

    fn problems(&self, ending: &Ending) -> Vec<String> {
        let unsent = match self.tally.last_line {
            0 => "nothing was sent".to_owned(),
            line => format!("nothing after {} was sent", self.name(line)),
        };
        let input = match ending {
            Ending::InputFailed(error) => {
                Some(format!("could not read the input: {error}; {unsent}"))
            }
            Ending::Stopped(Reason::Interrupted) => Some(format!("interrupted; {unsent}")),
            Ending::Stopped(Reason::Futile) => {
                Some(format!("stopped, since the rest would fail alike; {unsent}"))
            }
            Ending::Stopped(Reason::OutputFailed | Reason::OrderBroken) | Ending::InputEnded => {
                None
            }
        };
        let unshown = self.futile_from.filter(|_| self.unshown > 0);
        let unshown =
            unshown.map(|line| format!("{} more failed as {} did", self.unshown, self.name(line)));
        let output = self.output.as_ref().err();
        let output = output.map(|error| format!("could not write the output: {error}; {unsent}"));
        let order =
            self.tally.first_failed_line.filter(|_| self.args.has_one_order()).map(|line| {
                let next =
                    self.name(self.tally.first_missing_line.unwrap_or(self.tally.last_line + 1));
                format!(
                    "stopped to keep the order, since {} failed; go on from {next}",
                    self.name(line)
                )
            });
        [unshown, input, output, order].into_iter().flatten().collect()
    }

    /// What the user calls the message with this number.
    fn name(&self, line: u64) -> String {
        match usize::try_from(line - 1).ok().and_then(|index| self.args.files.get(index)) {
            Some(path) => format!("file {}", path.display()),
            None if self.args.files.is_empty() => format!("line {line}"),
            None => "the next file".to_owned(),
        }
    }
}

/// The length of a stream is not known, so this counts up instead of filling.
fn progress_bar() -> ProgressBar {
    let style =
        ProgressStyle::with_template("{spinner} {human_pos} acknowledged, {per_sec:0}, {elapsed}");
    let bar = ProgressBar::new_spinner().with_style(style.expect("the template is well formed"));
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}
