//! The servers that contenders send to, and what each has stored.

use std::{
    env,
    path::Path,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use clap::ValueEnum;
use rmq_interop::Version;

use super::{broker::Broker, launcher::CERTIFICATE, resident::Resident};
use crate::{contract::Script, sink::Shape};

/// How many topics a real broker has.
pub(super) const BROKER_TOPICS: usize = 32;

/// A broker's offsets trail its acknowledgements, by seconds after a fast turn.
const POLL: Duration = Duration::from_millis(50);
/// How long a count that is too low has to stand still to be final.
const PATIENCE: Duration = Duration::from_secs(10);

/// Something to send to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum ServerKind {
    #[value(name = "4.9", alias = "4.9.7")]
    V4,
    #[value(name = "5", alias = "5.5.1")]
    V5,
    Sink,
}

impl ServerKind {
    pub(super) fn version(self) -> Option<Version> {
        match self {
            Self::V4 => Some(Version::V4_9),
            Self::V5 => Some(Version::V5),
            Self::Sink => None,
        }
    }

    pub(super) fn name(self) -> &'static str {
        self.version().map_or("the sink", Version::as_str)
    }
}

/// A running server.
pub(super) enum Server {
    Broker(Box<Broker>),
    Sink { process: Resident, name_server: String },
}

impl Server {
    pub(super) fn sink(shape: Shape, scratch: &Path) -> Result<Self> {
        let mut process = Resident::start(
            Command::new(env::current_exe()?)
                .arg("sink")
                .arg(format!("--brokers={}", shape.brokers))
                .arg(format!("--round-trip-ms={}", shape.round_trip_ms))
                .arg("--certificate")
                .arg(scratch.join(CERTIFICATE)),
        )?;
        Ok(Self::Sink { name_server: process.read_line(PATIENCE)?, process })
    }

    pub(super) fn name_server(&self) -> &str {
        match self {
            Self::Broker(broker) => broker.name_server(),
            Self::Sink { name_server, .. } => name_server,
        }
    }

    /// A count that goes up by one for each stored message of `script`.
    pub(super) fn count(&mut self, script: &Script) -> Result<u64> {
        match self {
            Self::Broker(broker) => broker.count(script),
            Self::Sink { process, .. } => Ok(process.ask("", PATIENCE)?.parse()?),
        }
    }

    /// Waits until the server has done a turn's work, and gives its count then.
    pub(super) fn settle(&mut self, script: &Script, expected: u64) -> Result<u64> {
        let (mut count, mut changed) = (self.count(script)?, Instant::now());
        loop {
            thread::sleep(POLL);
            let latest = self.count(script)?;
            if latest != count {
                (count, changed) = (latest, Instant::now());
            } else if count >= expected || changed.elapsed() > PATIENCE {
                break;
            }
        }
        if let Self::Broker(broker) = self {
            broker.discard()?;
        }
        Ok(count)
    }
}
