//! Hands lines to the producer, and their outcomes to the reporter in input order.

use std::collections::VecDeque;
use std::ops::ControlFlow::{self, Break, Continue};
use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rmq_blocking::{Delivery, Producer};

use crate::args::Args;
use crate::compose::Composer;
use crate::input::{Input, Next};
use crate::lines::{Line, Splitter};
use crate::order::Holds;
use crate::outcome::Failure;
use crate::rate_limit::RateLimit;
use crate::report::{Ending, Reporter};
use crate::stderr::say;
use crate::stop::{Reason, Stop};

/// How many lines may wait to be reported, and how many bytes: a failed one keeps its message.
const WINDOW_LINES: usize = 16 << 10;
const WINDOW_BYTES: usize = 64 << 20;
/// While the input is silent, outcomes and signals are looked for after the first of these, and
/// then ever more seldom, down to the second. That spares a thread, and a wake-up for each outcome.
const FIRST_LOOK: Duration = Duration::from_micros(500);
const LAST_LOOK: Duration = Duration::from_millis(50);

pub(crate) struct Run<'a> {
    producer: &'a Producer,
    args: &'a Args,
    stop: &'a Stop,
    composer: Composer<'a>,
    holds: Holds<'a>,
    rate_limit: Option<RateLimit>,
    window: VecDeque<Pending>,
    window_bytes: usize,
    reporter: Reporter<'a>,
}

/// A line that the producer has accepted, or that never got so far.
struct Pending {
    line: u64,
    size: usize,
    delivery: Result<Delivery, Failure>,
}

impl<'a> Run<'a> {
    pub(crate) fn new(producer: &'a Producer, args: &'a Args, stop: &'a Stop) -> Self {
        Self {
            producer,
            args,
            stop,
            composer: Composer::new(args),
            holds: Holds::new(args),
            rate_limit: args.rate.map(|rate| RateLimit::new(rate, Instant::now())),
            window: VecDeque::new(),
            window_bytes: 0,
            reporter: Reporter::new(args, stop),
        }
    }

    pub(crate) fn send(mut self, input: Input) -> (Ending, Reporter<'a>) {
        let ending = self.feed(&input).break_value().unwrap_or(Ending::InputEnded);
        if matches!(ending, Ending::Stopped(Reason::Interrupted)) {
            say("\nwaiting for the messages already accepted; Ctrl-C again quits");
        }
        while !self.window.is_empty() {
            self.report_oldest();
        }
        self.reporter.flush();
        (ending, self.reporter)
    }

    fn feed(&mut self, input: &Input) -> ControlFlow<Ending> {
        let mut splitter = Splitter::new(self.composer.longest_line());
        let mut timeout = FIRST_LOOK;
        loop {
            match input.next(timeout) {
                Ok(None) => timeout = LAST_LOOK.min(2 * timeout),
                Ok(Some(next)) => {
                    match next {
                        Next::Chunk(chunk) => self.take_all(splitter.split(chunk))?,
                        Next::Whole(lines) => self.take_all(lines)?,
                        Next::End => return self.take_all(splitter.finish()),
                    }
                    timeout = FIRST_LOOK;
                }
                Err(error) => return Break(Ending::InputFailed(error)),
            }
            self.catch_up();
            if let Some(reason) = self.stop.reason() {
                return Break(Ending::Stopped(reason));
            }
        }
    }

    fn take_all(&mut self, lines: impl IntoIterator<Item = Line>) -> ControlFlow<Ending> {
        lines.into_iter().try_for_each(|line| self.take(line))
    }

    fn take(&mut self, line: Line) -> ControlFlow<Ending> {
        self.make_room();
        self.wait_for_turn();
        let (number, size) = (line.number, line.body.as_ref().map_or(0, Bytes::len));
        let delivery = match self.stop.reason() {
            None if self.args.envelope => self.enqueue_envelope(line),
            None => self.enqueue_plain(line),
            Some(Reason::OrderBroken) => Err(Failure::HeldBack),
            Some(reason) => return Break(Ending::Stopped(reason)),
        };
        // The producer pauses a key only for a message that it has accepted.
        if delivery.is_err() && self.args.has_one_order() {
            self.stop.request(Reason::OrderBroken);
        }
        self.window.push_back(Pending { line: number, size, delivery });
        self.window_bytes += size;
        Continue(())
    }

    fn enqueue_plain(&self, line: Line) -> Result<Delivery, Failure> {
        Ok(self.producer.enqueue(self.composer.plain(line.body?))?)
    }

    fn enqueue_envelope(&mut self, line: Line) -> Result<Delivery, Failure> {
        let text = line.body.inspect_err(|_| self.holds.hold_after(line.number, None))?;
        let message = self.composer.open_envelope(&text);
        let delivery =
            message.map_err(|fault| Failure::Envelope(fault.into())).and_then(|message| {
                self.holds.admit(&message)?;
                Ok(self.producer.enqueue(message)?)
            });
        delivery.inspect_err(|_| self.holds.hold_after(line.number, Some(&text)))
    }

    /// Outcomes come a request at a time, so this mostly finds none, or else many.
    fn make_room(&mut self) {
        self.report_settled();
        while self.window.len() >= WINDOW_LINES || self.window_bytes >= WINDOW_BYTES {
            self.report_oldest();
            self.report_settled();
        }
    }

    fn wait_for_turn(&mut self) {
        while let Some(Err(wait)) =
            self.rate_limit.as_mut().map(|rate_limit| rate_limit.take_turn(Instant::now()))
        {
            self.catch_up();
            if self.stop.reason().is_some() {
                return;
            }
            thread::sleep(wait.min(LAST_LOOK));
        }
    }

    fn catch_up(&mut self) {
        self.report_settled();
        self.reporter.flush();
    }

    fn report_settled(&mut self) {
        while self.window.front().is_some_and(Pending::is_settled) {
            self.report_oldest();
        }
    }

    fn report_oldest(&mut self) {
        let Some(pending) = self.window.pop_front() else { return };
        if !pending.is_settled() {
            self.reporter.flush();
        }
        self.window_bytes -= pending.size;
        let outcome = pending.delivery.and_then(|delivery| Ok(delivery.wait()?));
        self.reporter.record(pending.line, &outcome);
    }
}

impl Pending {
    fn is_settled(&self) -> bool {
        self.delivery.as_ref().map_or(true, Delivery::is_settled)
    }
}
