//! The command line of a contender.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use serde::Serialize;

/// How a contender hands its messages over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// Each caller waits for one acknowledgement before its next send.
    Wait,
    /// As `wait`, but the callers take messages from a queue, which one thread fills as they fall
    /// due. A send is timed from when it was due.
    Paced,
    /// Each caller keeps `window` messages unacknowledged.
    InFlight,
    /// As `in-flight`, in explicit batches of `batch` messages.
    Batches,
    /// Each caller sends one-way; a written message counts as acknowledged.
    Oneway,
}

/// The work of one turn. Each field is an option that every contender takes as `--name=value`.
#[derive(Args, Clone, Debug, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Workload {
    /// The name server, as `host:port`.
    #[arg(long)]
    pub name_server: String,
    /// The file of messages to send, over and over.
    #[arg(long)]
    pub script: PathBuf,
    /// How messages are handed over.
    #[arg(long)]
    pub mode: Mode,
    /// The number of tasks or threads that send.
    #[arg(long)]
    pub callers: usize,
    /// The most messages that each caller has unacknowledged.
    #[arg(long)]
    pub window: usize,
    /// Messages in each explicit batch.
    #[arg(long)]
    pub batch: usize,
    /// How many ordering keys take turns among the ordered messages.
    #[arg(long)]
    pub ordering_keys: u64,
    /// User properties on every message.
    #[arg(long)]
    pub properties: usize,
    /// Seconds of sending before the measured window.
    #[arg(long)]
    pub warm_up: f64,
    /// Seconds in the measured window.
    #[arg(long)]
    pub duration: f64,
    /// One send in this many is timed.
    #[arg(long)]
    pub sample_every: u64,
}

impl Workload {
    /// The names and values of the user properties.
    pub fn user_properties(&self) -> Vec<(String, String)> {
        let property = |index| (format!("name{index}"), format!("value{index}"));
        (0..self.properties).map(property).collect()
    }
}
