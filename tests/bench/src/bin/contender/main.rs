//! Our producer as a contender, in a process of its own so that CPU and memory are its alone.
//!
//! Each runtime is as its users get it, so its own environment variable sets its threads.

mod tasks;
mod threads;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use rmq_async_std::smol::Smol;
use rmq_async_std::{AsyncIo, AsyncStd};
use rmq_bench::contract::{
    DELAY_LEVEL, GROUP, Kind, Meter, Mode, Script, TAG, Ticket, Workload, key,
};
use rmq_tokio::{Config, Credentials, Message, Tls, Tokio, Trace};
use smol::channel::Receiver;

#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    workload: Workload,
    #[arg(long)]
    runtime: RuntimeName,
    /// Turn merging off.
    #[arg(long)]
    unmerged: bool,
    /// Sign every request.
    #[arg(long)]
    signed: bool,
    /// Use TLS, and trust the certificate in this file.
    #[arg(long)]
    encrypted: Option<PathBuf>,
    /// Trace every message.
    #[arg(long)]
    traced: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum RuntimeName {
    Tokio,
    AsyncStd,
    Smol,
    Blocking,
}

/// What to send, whichever runtime sends it.
struct Work {
    workload: Workload,
    script: Script,
    properties: Vec<(String, String)>,
    config: Config,
}

impl Work {
    fn message(&self, index: u64) -> (Message, Kind) {
        let (step, mut digits) = (self.script.step(index), itoa::Buffer::new());
        let mut message =
            Message::new(&step.topic, step.body.clone()).tag(TAG).key(digits.format(key(index)));
        for (name, value) in &self.properties {
            message.set_property(name, value);
        }
        let message = match step.kind {
            Kind::Plain | Kind::Transaction => message,
            Kind::Delayed => message.delay_level(DELAY_LEVEL),
            Kind::Ordered => {
                message.ordering_key(digits.format(key(index % self.workload.ordering_keys)))
            }
        };
        (message, step.kind)
    }

    /// The topics whose brokers may ask about transactions. A producer needs at least one.
    fn checked_topics(&self) -> Vec<&str> {
        let topics = self.script.topics(|kind| kind == Kind::Transaction);
        if topics.is_empty() { vec![&self.script.step(0).topic] } else { topics }
    }

    /// Under pacing, starts the thread that fills the callers' queue.
    fn arrivals(self: &Arc<Self>, meter: &Arc<Meter>) -> Option<Receiver<Ticket>> {
        (self.workload.mode == Mode::Paced).then(|| {
            let (queue, arrivals) = smol::channel::unbounded();
            let (work, meter) = (self.clone(), meter.clone());
            std::thread::spawn(move || {
                meter.pace(&work.script, |ticket| queue.try_send(ticket).expect("callers wait"));
            });
            arrivals
        })
    }
}

fn main() -> Result<()> {
    let Arguments { workload, runtime, unmerged, signed, encrypted, traced } = Arguments::parse();
    ensure!(workload.mode != Mode::Batches, "our client merges by itself");
    let mut config = Config::new(GROUP, &workload.name_server).merge(!unmerged);
    if signed {
        config = config.credentials(Credentials::new("bench-key", "bench-secret"));
    }
    if let Some(certificate) = encrypted {
        config = config.tls(Tls::new().ca_file(certificate));
    }
    if traced {
        config = config.trace(Trace::On);
    }
    let (script, properties) = (Script::load(&workload.script)?, workload.user_properties());
    let work = Arc::new(Work { workload, script, properties, config });

    match runtime {
        RuntimeName::Blocking => threads::run(&work),
        RuntimeName::AsyncStd => async_std::task::block_on(tasks::run(AsyncIo(AsyncStd), work)),
        RuntimeName::Smol => smol::block_on(tasks::run(AsyncIo(Smol::default()), work)),
        RuntimeName::Tokio => {
            // What `#[tokio::main]` builds.
            let runtime = tokio::runtime::Runtime::new()?;
            runtime.block_on(tasks::run(Tokio::from(runtime.handle().clone()), work))
        }
    }
}
