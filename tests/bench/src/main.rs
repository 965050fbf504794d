//! The benchmark command.

use std::path::PathBuf;

use clap::Parser;
use rmq_bench::{
    contract::Workload,
    floor,
    runner::{Report, Runner, Serve},
    sink::{self, Shape},
};

/// Benchmarks our producer beside its peers and a floor.
#[derive(Parser)]
enum Command {
    Run(Runner),
    Serve(Serve),
    Report(Report),
    /// Serves as a name server and brokers that acknowledge at once, until standard input ends.
    ///
    /// It prints the name server's address, then its count of messages for each line that it reads.
    Sink {
        #[command(flatten)]
        shape: Shape,
        /// Where to write the certificate that clients with TLS must trust.
        #[arg(long)]
        certificate: Option<PathBuf>,
    },
    /// Sends from a bare socket loop.
    Floor(Workload),
}

fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Run(runner) => runner.run(),
        Command::Serve(serve) => serve.run(),
        Command::Report(report) => report.run(),
        Command::Sink { shape, certificate } => sink::run(shape, certificate.as_deref()),
        Command::Floor(workload) => floor::run(&workload),
    }
}
