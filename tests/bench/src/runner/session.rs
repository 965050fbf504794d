//! The turns of one run.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rmq_interop::Version;

use super::{
    Turns,
    broker::Broker,
    entrant::{Client, Entrant},
    launcher::Launcher,
    markdown::figure,
    scenario::{self, Group, Scenario},
    server::{Server, ServerKind},
    summary::{Cell, Metric, Row, Run},
};
use crate::contract::{Script, Workload};

/// A prime, so that the timed sends keep no step with batches or windows.
const SAMPLE_EVERY: u64 = 61;
/// A paced turn is this many times as long, to have enough sends beyond its 99.9th percentile.
const PACED_DURATIONS: f64 = 4.0;
/// Between them these take every path through a broker.
const WARMING: [&str; 4] = ["delayed", "transactions", "topics-32", "128b"];

pub(super) struct Session {
    pub(super) launcher: Launcher,
    turns: Turns,
    cache: PathBuf,
    scratch: PathBuf,
    /// Kept from one scenario to the next. A sink is cheap to start again in a new shape.
    broker: Option<Server>,
}

/// A scenario, and its messages as they were saved.
struct Stage<'a> {
    scenario: &'a Scenario,
    script: Script,
    file: PathBuf,
}

impl Session {
    pub(super) fn new(turns: Turns, cache: &Path, scratch: &Path) -> Result<Self> {
        let mut launcher = Launcher::new(cache, scratch, turns.jvm_warm_up);
        launcher.prepare(Client::Floor.into(), None)?;
        Ok(Self { launcher, turns, cache: cache.into(), scratch: scratch.into(), broker: None })
    }

    pub(super) fn measure(
        &mut self,
        scenario: &Scenario,
        kind: ServerKind,
        entrants: &[Entrant],
    ) -> Result<Row> {
        let mut server = match kind.version() {
            None => Server::sink(scenario.sink, &self.scratch)?,
            Some(version) => self.broker.take().map_or_else(|| self.find_broker(version), Ok)?,
        };
        let stage = self.stage(scenario)?;
        let mut cells: Vec<_> = entrants.iter().copied().map(Cell::new).collect();
        for round in 0..self.turns.rounds.get() {
            // Each round starts with another contender, so that none always follows the same one.
            for place in round..round + cells.len() {
                let cell = &mut cells[place % entrants.len()];
                let mut workload = self.workload(&stage, cell.entrant.client, &server);
                if round == 0 && cell.entrant.client == Client::Java {
                    // New work makes the JIT discard some of its code.
                    workload.warm_up += self.turns.jvm_warm_up / 3.0;
                }
                let run = self.take_turn(&stage, cell.entrant, &workload, &mut server);
                let progress = match &run {
                    Ok(run) => [Metric::Rate, Metric::Cpu]
                        .map(|it| it.of(run).map_or_default(figure))
                        .join(" · "),
                    Err(error) => format!("{error:#}"),
                };
                eprintln!("{}, round {}, {}: {progress}", scenario.name, round + 1, cell.entrant);
                cell.push(run);
            }
        }
        if kind != ServerKind::Sink {
            self.broker = Some(server);
        }
        let mut title = scenario.title.to_owned();
        if scenario.is_paced() {
            title += &format!(", {} a second", figure(self.turns.load.into()));
        }
        Ok(Row { title, group: scenario.group, server: kind.name().into(), cells })
    }

    fn find_broker(&mut self, version: Version) -> Result<Server> {
        let Some(broker) = Broker::find(&self.cache, version) else {
            return self.start_broker(version);
        };
        eprintln!("using the {version} broker that `serve` keeps up");
        Ok(Server::Broker(broker.into()))
    }

    /// Starts a broker, and gives it traffic until its compiler has seen every path.
    pub(super) fn start_broker(&mut self, version: Version) -> Result<Server> {
        eprintln!("starting and warming {version}");
        let mut server = Server::Broker(Broker::start(version)?.into());
        for scenario in scenario::headline().iter().filter(|it| WARMING.contains(&it.name)) {
            let stage = self.stage(scenario)?;
            let workload = Workload {
                warm_up: 0.0,
                // A cold broker is slow to give its first answer.
                duration: (self.turns.broker_warm_up / WARMING.len() as f64).max(2.0),
                ..self.workload(&stage, Client::Floor, &server)
            };
            self.take_turn(&stage, Client::Floor.into(), &workload, &mut server)
                .context("cannot warm the broker up")?;
        }
        Ok(server)
    }

    fn stage<'a>(&self, scenario: &'a Scenario) -> Result<Stage<'a>> {
        // Kept, so that a contender can be run by hand.
        let file = self.cache.join(format!("{}.script", scenario.name));
        let script = scenario.script(self.turns.load);
        script.save(&file)?;
        Ok(Stage { scenario, script, file })
    }

    fn workload(&self, stage: &Stage<'_>, client: Client, server: &Server) -> Workload {
        let scenario = stage.scenario;
        let style = scenario.style(client, self.turns.floor_requests.get());
        Workload {
            name_server: server.name_server().into(),
            script: stage.file.clone(),
            mode: style.mode,
            callers: style.callers,
            window: style.window,
            batch: style.batch,
            ordering_keys: scenario.ordering_keys,
            properties: scenario.properties,
            warm_up: self.turns.warm_up,
            duration: self.turns.duration * if scenario.is_paced() { PACED_DURATIONS } else { 1.0 },
            sample_every: if scenario.group == Group::Latency { 1 } else { SAMPLE_EVERY },
        }
    }

    fn take_turn(
        &mut self,
        Stage { scenario, script, .. }: &Stage<'_>,
        entrant: Entrant,
        workload: &Workload,
        server: &mut Server,
    ) -> Result<Run> {
        let before = server.count(script)?;
        let outcome = match scenario.lines {
            Some(lines) => self.launcher.pipe(entrant, server.name_server(), script, lines),
            None => self.launcher.run(entrant, scenario.setting, workload),
        };
        // Also after a failure, or its messages would count for the next contender.
        let acknowledged = outcome.as_ref().map_or(0, |outcome| outcome.acknowledged);
        let stored = server.settle(script, before + acknowledged)? - before;
        Ok(Run { outcome: outcome?, stored })
    }
}
