//! The messages of a scenario, made ahead so that all contenders send the same bytes.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Read, Write},
    path::Path,
    time::Duration,
};

use bytes::Bytes;
use clap::ValueEnum;

/// What a message asks of the producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Kind {
    /// Nothing special.
    Plain,
    /// It has an ordering key.
    Ordered,
    /// It has a delay level.
    Delayed,
    /// It is sent in a transaction that commits.
    Transaction,
}

/// One message, but for its key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// Its topic.
    pub topic: String,
    /// Its kind.
    pub kind: Kind,
    /// When it is due under pacing, from the start of the script.
    pub due: Duration,
    /// Its body.
    pub body: Bytes,
}

/// Messages that take turns. In a file each is a line, `TOPIC KIND DUE_NANOS LENGTH`, and its body.
#[derive(Debug, PartialEq, Eq)]
pub struct Script(pub Vec<Step>);

impl Script {
    /// Reads a script of at least one message.
    pub fn load(path: &Path) -> io::Result<Self> {
        let invalid = || io::Error::other(format!("{} is not a script", path.display()));
        let (mut file, mut steps) = (BufReader::new(File::open(path)?), Vec::new());
        while let Some(line) = file.by_ref().lines().next().transpose()? {
            let [topic, kind, due, length] = line.split(' ').collect::<Vec<_>>()[..] else {
                return Err(invalid());
            };
            let mut body = vec![0; length.parse().map_err(|_| invalid())?];
            file.read_exact(&mut body)?;
            steps.push(Step {
                topic: topic.into(),
                kind: Kind::from_str(kind, false).map_err(|_| invalid())?,
                due: Duration::from_nanos(due.parse().map_err(|_| invalid())?),
                body: body.into(),
            });
        }
        if steps.is_empty() { Err(invalid()) } else { Ok(Self(steps)) }
    }

    /// Writes what [`load`](Self::load) reads.
    pub fn save(&self, path: &Path) -> io::Result<()> {
        let mut file = BufWriter::new(File::create(path)?);
        for Step { topic, kind, due, body } in &self.0 {
            let kind = kind.to_possible_value().expect("no kind is hidden");
            writeln!(file, "{topic} {} {} {}", kind.get_name(), due.as_nanos(), body.len())?;
            file.write_all(body)?;
        }
        file.flush()
    }

    /// Message number `index`.
    pub fn step(&self, index: u64) -> &Step {
        &self.0[index as usize % self.0.len()]
    }

    /// When message number `index` is due. The script starts again at its last message.
    pub fn due(&self, index: u64) -> Duration {
        let length = self.0.len() as u64;
        self.step(length - 1).due * (index / length) as u32 + self.step(index).due
    }

    /// The topics of the messages that `filter` takes, once each.
    pub fn topics(&self, filter: impl Fn(Kind) -> bool) -> Vec<&str> {
        let steps = self.0.iter().filter(|step| filter(step.kind));
        let mut topics: Vec<_> = steps.map(|step| step.topic.as_str()).collect();
        topics.sort_unstable();
        topics.dedup();
        topics
    }
}
