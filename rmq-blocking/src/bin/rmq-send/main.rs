//! `rmq-send`: sends its arguments, files, or the lines of standard input, as RocketMQ messages.
//!
//! One thread only reads, and passes on whole chunks ([`input`]). The main thread cuts them into
//! lines, hands those to the producer and reports the outcomes in input order ([`run`]), so the two
//! share nothing for each line. Both queues are bounded, so a slow broker or a slow reader of the
//! output slows the input.

mod advice;
mod args;
mod check;
mod compose;
mod envelope;
mod input;
mod lines;
mod order;
mod outcome;
mod rate_limit;
mod report;
mod rewrite;
mod run;
mod stderr;
mod stop;
mod tally;
mod text;
mod with;

use std::fmt::Display;
use std::io;
use std::process::ExitCode;
use std::time::Instant;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use rmq_blocking::{Config, Error, Producer, SendStyle};
use rmq_producer_core::Preparer;

use crate::args::Args;
use crate::compose::Composer;
use crate::input::Input;
use crate::run::Run;
use crate::stderr::say;
use crate::stop::Stop;

fn main() -> ExitCode {
    let args = Args::parse();
    let config = args.config().unwrap_or_else(|error| wrong_usage(error));
    args.check_files().unwrap_or_else(|error| wrong_usage(error));
    let result = validate(&config, &args).and_then(|()| {
        if args.check {
            return check::run(&args, config);
        }
        let producer = Producer::connect(config)?;
        send(&producer, &args).map_err(|error| Error::Runtime(error.into()))
    });
    result.unwrap_or_else(|error| match error {
        Error::Config(error) => wrong_usage(args::UsageError::Setting(error)),
        Error::Invalid(error) => wrong_usage(error),
        error => {
            say(format_args!("error: nothing was sent: {error:#}"));
            advice::on(&error, &[]).for_each(|advice| say(format_args!("hint: {advice}")));
            ExitCode::FAILURE
        }
    })
}

/// Finds what would fail every message alike, before any input is read.
fn validate(config: &Config, args: &Args) -> Result<(), Error> {
    let sample = Composer::new(args).sample();
    let prepared =
        Preparer::new(config.clone())?.prepare(Instant::now(), sample, SendStyle::Enqueue);
    prepared.map(drop).map_err(|error| error.cause().clone())
}

fn send(producer: &Producer, args: &Args) -> io::Result<ExitCode> {
    let stop = Stop::on_signals()?;
    let (ending, reporter) = Run::new(producer, args, &stop).send(Input::start(args)?);
    let brokers = producer.stats().brokers;
    // Every message has been reported by now. Closing sends the last trace records.
    let _ = producer.close();
    Ok(reporter.finish(ending, &brokers))
}

fn wrong_usage(problem: impl Display) -> ! {
    Args::command().error(ErrorKind::ValueValidation, problem).exit()
}
