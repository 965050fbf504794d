//! Runs the contenders in turns, and reports the results.

mod broker;
mod chart;
mod entrant;
mod launcher;
mod markdown;
mod resident;
mod scenario;
mod server;
mod session;
mod summary;
mod toolchain;
mod traffic;

use std::{
    env, fs,
    num::NonZeroUsize,
    path::{self, PathBuf},
    thread,
};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::PossibleValuesParser;
use strum::VariantArray;

use entrant::Entrant;
use markdown::Section;
use scenario::{Group, Scenario};
use server::{Server, ServerKind};
use session::Session;
use summary::{Cell, Row};

/// Measures, prints Markdown and writes JSON.
///
/// It fails when a turn gives no result or a server lacks acknowledged messages.
#[derive(Debug, clap::Args)]
pub struct Runner {
    /// Scenarios, or groups of them.
    #[arg(short, long, value_delimiter = ',', default_value = "headline")]
    #[arg(value_parser = scenario_names())]
    scenarios: Vec<String>,
    /// Any of floor, java, go, rust, tokio, async-std, smol, blocking and rmq-send. `tokio:16` is
    /// tokio with 16 worker threads. Each takes part where it can.
    #[arg(
        short,
        long,
        value_delimiter = ',',
        default_value = "floor,java,tokio,smol,async-std,tokio:16,blocking,rmq-send"
    )]
    contenders: Vec<Entrant>,
    /// A folder with `contender` and `rmq-send` from another commit, to run beside each of ours.
    #[arg(short, long)]
    baseline: Option<PathBuf>,
    /// Such a folder to take ours from, instead of building them.
    #[arg(long)]
    programs: Option<PathBuf>,
    /// The server [default: the sink for `wide` and `lines`, else 5].
    #[arg(long)]
    server: Option<ServerKind>,
    /// Where the results go [default: results.json in the cache].
    #[arg(long)]
    json: Option<PathBuf>,
    #[command(flatten)]
    turns: Turns,
    #[command(flatten)]
    cache: Cache,
    #[command(flatten)]
    output: Output,
}

/// Keeps a warm broker up until it is interrupted. `run` then uses it, and starts none.
#[derive(Debug, clap::Args)]
pub struct Serve {
    /// The broker's version.
    #[arg(long, default_value = "5")]
    server: ServerKind,
    #[command(flatten)]
    turns: Turns,
    #[command(flatten)]
    cache: Cache,
}

/// Prints the Markdown and draws the chart again, from the JSON of one run or several.
#[derive(Debug, clap::Args)]
pub struct Report {
    /// The files that `run` wrote.
    #[arg(required = true)]
    results: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, Debug, clap::Args)]
struct Turns {
    /// How many turns each contender takes.
    #[arg(short, long, default_value = "3")]
    rounds: NonZeroUsize,
    /// Seconds measured in each turn, and four times as many in `mixed`.
    #[arg(short, long, default_value_t = 1.5, value_parser = seconds)]
    duration: f64,
    /// Seconds of sending before that. Java goes on until its JIT is quiet.
    #[arg(long, default_value_t = 0.3, value_parser = seconds)]
    warm_up: f64,
    /// Seconds more before Java's first turn, and a third as many before its first in each
    /// scenario. It waits for its JIT at most three times as long.
    #[arg(long, default_value_t = 6.0, value_parser = seconds)]
    jvm_warm_up: f64,
    /// Seconds of sending to a new broker, at least 8.
    #[arg(long, default_value_t = 24.0, value_parser = seconds)]
    broker_warm_up: f64,
    /// Messages offered each second in `mixed`.
    #[arg(long, default_value_t = 5000, value_parser = clap::value_parser!(u32).range(1..))]
    load: u32,
    /// The requests over which the floor spreads plain messages.
    #[arg(long, default_value = "4")]
    floor_requests: NonZeroUsize,
}

#[derive(Debug, clap::Args)]
struct Cache {
    /// Where built peers and scripts are kept [default: bench/ in the target folder].
    #[arg(long, env = "RMQ_BENCH_CACHE")]
    cache: Option<PathBuf>,
}

#[derive(Debug, clap::Args)]
struct Output {
    /// Where the chart goes, when all of `headline` ran with Java [default: docs/performance.svg].
    #[arg(long)]
    chart: Option<PathBuf>,
}

fn scenario_names() -> PossibleValuesParser {
    let scenarios = scenario::all().into_iter().map(|scenario| scenario.name);
    PossibleValuesParser::new(Group::VARIANTS.iter().map(<&str>::from).chain(scenarios))
}

fn seconds(text: &str) -> Result<f64> {
    let seconds = text.trim_end_matches('s').parse()?;
    ensure!((0.0..=86_400.0).contains(&seconds), "it is not from 0 to 86400 seconds");
    Ok(seconds)
}

impl Runner {
    /// Runs everything that the options select.
    pub fn run(&self) -> Result<()> {
        let plan = self.plan();
        ensure!(!plan.is_empty(), "none of these contenders takes part in these scenarios");
        let (cache, scratch) = (self.cache.create()?, tempfile::tempdir()?);
        let json = self.json.clone().unwrap_or(cache.join("results.json"));
        let mut session = Session::new(self.turns, &cache, scratch.path())?;
        for &entrant in plan.iter().flat_map(|(_, entrants)| entrants) {
            let folder = if entrant.is_baseline { &self.baseline } else { &self.programs };
            let prepared = session.launcher.prepare(entrant, folder.as_deref());
            prepared.with_context(|| format!("cannot prepare {entrant}"))?;
        }

        let mut rows = Vec::new();
        for (scenario, entrants) in &plan {
            rows.push(session.measure(scenario, self.server_for(scenario), entrants)?);
            fs::write(&json, serde_json::to_vec_pretty(&rows)?)?;
        }
        eprintln!("results are in {}", json.display());
        self.output.write(&rows)
    }

    /// The chosen scenarios, each with those of the chosen contenders that take part.
    fn plan(&self) -> Vec<(Scenario, Vec<Entrant>)> {
        let mut entrants = Vec::new();
        for &entrant in &self.contenders {
            entrants.push(entrant);
            if self.baseline.is_some() && entrant.client.is_ours() {
                entrants.push(Entrant { is_baseline: true, ..entrant });
            }
        }
        let cast = |scenario: Scenario| {
            let names = [scenario.name, scenario.group.into()];
            let is_chosen = self.scenarios.iter().any(|name| names.contains(&name.as_str()));
            let mut entrants = entrants.clone();
            entrants.retain(|entrant| scenario.admits(entrant.client));
            (is_chosen && !entrants.is_empty()).then_some((scenario, entrants))
        };
        scenario::all().into_iter().filter_map(cast).collect()
    }

    fn server_for(&self, scenario: &Scenario) -> ServerKind {
        match (self.server, scenario.group) {
            _ if scenario.needs_sink() => ServerKind::Sink,
            (Some(server), _) => server,
            (None, Group::Wide | Group::Lines) => ServerKind::Sink,
            (None, Group::Headline | Group::Latency | Group::Pipelined) => ServerKind::V5,
        }
    }
}

impl Serve {
    /// Starts the broker, and prints its name server's address once it is warm.
    pub fn run(&self) -> Result<()> {
        let Some(version) = self.server.version() else {
            bail!("the sink needs no warming; `sink` starts one");
        };
        let cache = self.cache.create()?;
        let server = Session::new(self.turns, &cache, &cache)?.start_broker(version)?;
        if let Server::Broker(broker) = &server {
            broker.announce(&cache, version)?;
        }
        println!("{}", server.name_server());
        loop {
            // The servers end with this process, and remove their stores.
            thread::park();
        }
    }
}

impl Report {
    /// Prints and draws.
    pub fn run(&self) -> Result<()> {
        let mut rows = Vec::new();
        for path in &self.results {
            let read = || anyhow::Ok(serde_json::from_slice::<Vec<Row>>(&fs::read(path)?)?);
            rows.extend(read().with_context(|| path.display().to_string())?);
        }
        self.output.write(&rows)
    }
}

impl Cache {
    fn create(&self) -> Result<PathBuf> {
        let folder = path::absolute(match &self.cache {
            Some(folder) => folder.clone(),
            None => env::current_exe()?.with_file_name("../bench"),
        })?;
        fs::create_dir_all(&folder)?;
        Ok(folder)
    }
}

impl Output {
    fn write(&self, rows: &[Row]) -> Result<()> {
        Section::all(rows).for_each(|section| println!("{section}"));
        ensure!(
            rows.iter().flat_map(|row| &row.cells).all(Cell::is_sound),
            "a turn gave no result, or a server lacks acknowledged messages"
        );
        if let Some(chart) = chart::draw(rows) {
            let path =
                self.chart.clone().unwrap_or(toolchain::source("../../docs/performance.svg"));
            fs::write(&path, format!("{chart}\n"))?;
            eprintln!("the chart is in {}", path.display());
        }
        Ok(())
    }
}
