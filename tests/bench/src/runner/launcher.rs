//! Runs one turn of a contender, in a process of its own.

use std::{
    collections::HashMap,
    env,
    ffi::OsString,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::{
    resource::{UsageWho, getrusage},
    time::TimeValLike,
};
use serde_json::Value;

use super::{
    entrant::{Client, Entrant},
    resident::Resident,
    scenario::Setting,
    toolchain,
};
use crate::contract::{Outcome, Script, Workload};

/// How long a contender may take to start and to drain.
const GRACE: Duration = Duration::from_mins(1);
/// Java warms up until its JIT is quiet, for at most this many times a new JVM's least warm-up.
const MAX_WARM_UPS: f64 = 3.0;
/// Gives Java and the Rust peer binary headers.
const BINARY_HEADERS: (&str, &str) = ("ROCKETMQ_SERIALIZE_TYPE", "ROCKETMQ");

/// The file in the scratch folder that holds the sink's certificate.
pub(super) const CERTIFICATE: &str = "sink.pem";

pub(super) struct Launcher {
    /// Where built peers are kept.
    cache: PathBuf,
    /// Where contenders may write.
    scratch: PathBuf,
    commands: HashMap<(Client, bool), Vec<OsString>>,
    /// One JVM takes all of Java's turns, so that it warms up once.
    jvm: Option<Resident>,
    jvm_warm_up: f64,
}

impl Launcher {
    pub(super) fn new(cache: &Path, scratch: &Path, jvm_warm_up: f64) -> Self {
        let (cache, scratch) = (cache.into(), scratch.into());
        Self { cache, scratch, commands: HashMap::new(), jvm: None, jvm_warm_up }
    }

    /// Makes `entrant` ready to run. Our programs are built, unless a `folder` holds them.
    pub(super) fn prepare(&mut self, entrant: Entrant, folder: Option<&Path>) -> Result<()> {
        let Entrant { client, is_baseline, .. } = entrant;
        if self.commands.contains_key(&(client, is_baseline)) {
            return Ok(());
        }
        let ours = |program, options: &[&str]| -> Result<OsString> {
            let Some(path) = folder.map(|folder| folder.join(program)) else {
                return Ok(toolchain::ours(program, options)?.into());
            };
            Ok(path.canonicalize().with_context(|| path.display().to_string())?.into())
        };
        eprintln!("preparing {entrant}");
        let command = match client {
            Client::Floor => vec![env::current_exe()?.into(), "floor".into()],
            Client::Java => toolchain::java(&self.cache, &self.scratch)?,
            Client::Go => toolchain::go(&self.cache)?,
            Client::Rust => toolchain::rust(&self.cache)?,
            Client::RmqSend => vec![ours("rmq-send", &["-p", "rmq-blocking", "--features=cli"])?],
            runtime => vec![ours("contender", &[])?, format!("--runtime={runtime}").into()],
        };
        self.commands.insert((client, is_baseline), command);
        Ok(())
    }

    pub(super) fn run(
        &mut self,
        entrant: Entrant,
        setting: Option<Setting>,
        workload: &Workload,
    ) -> Result<Outcome> {
        let line = match entrant.client {
            Client::Java => self.ask_java(workload)?,
            _ => self.run_process(entrant, setting, workload)?,
        };
        let outcome: Outcome = serde_json::from_str(&line).context("printed no result")?;
        ensure!(outcome.measured > 0, "nothing acknowledged in the window");
        Ok(outcome)
    }

    fn ask_java(&mut self, workload: &Workload) -> Result<String> {
        let mut workload = workload.clone();
        let mut jvm = match self.jvm.take() {
            Some(jvm) => jvm,
            None => {
                workload.warm_up += self.jvm_warm_up;
                Resident::start(self.command(Client::Java.into()).envs([BINARY_HEADERS]))?
            }
        };
        let max_warm_up = workload.warm_up.max(self.jvm_warm_up * MAX_WARM_UPS);
        let line = format!("{}\t--max-warm-up={max_warm_up}", options(&workload)?.join("\t"));
        let answer =
            jvm.ask(&line, Duration::from_secs_f64(max_warm_up + workload.duration) + GRACE)?;
        self.jvm = Some(jvm);
        Ok(answer)
    }

    fn run_process(
        &self,
        entrant: Entrant,
        setting: Option<Setting>,
        workload: &Workload,
    ) -> Result<String> {
        let mut command = self.command(entrant);
        command.args(options(workload)?).envs([BINARY_HEADERS]);
        if let Some(setting) = setting.filter(|_| entrant.client.is_ours()) {
            command.arg(format!("--{setting}"));
            command.args((setting == Setting::Encrypted).then_some(CERTIFICATE));
        }
        if let Some(variable) = entrant.client.threads_variable() {
            match entrant.workers {
                Some(workers) => command.env(variable, workers.to_string()),
                None => command.env_remove(variable),
            };
        }
        let limit = Duration::from_secs_f64(workload.warm_up + workload.duration) + GRACE;
        Resident::start(&mut command)?.read_line(limit)
    }

    /// Pipes `lines` bodies of `script` to `rmq-send`, and measures it from start to end.
    pub(super) fn pipe(
        &self,
        entrant: Entrant,
        name_server: &str,
        script: &Script,
        lines: u64,
    ) -> Result<Outcome> {
        let block = |count| -> Vec<u8> {
            (0..count).flat_map(|index| [&script.step(index).body[..], b"\n"].concat()).collect()
        };
        let length = script.0.len() as u64;
        let (whole, rest) = (block(length), block(lines % length));

        let (started, cpu_before) = (Instant::now(), children_cpu_seconds()?);
        let mut child = (self.command(entrant))
            .args(["--name-server", name_server, "--topic", &script.step(0).topic])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()?;
        let mut input = child.stdin.take().expect("it is piped");
        let mut blocks = (0..lines / length).map(|_| &whole).chain([&rest]);
        let written = blocks.try_for_each(|block| input.write_all(block));
        drop(input);
        let status = child.wait()?;
        if !status.success() {
            bail!("ended with {status}");
        }
        written?;
        Ok(Outcome {
            acknowledged: lines,
            measured: lines,
            seconds: started.elapsed().as_secs_f64(),
            cpu_seconds: children_cpu_seconds()? - cpu_before,
            ..Outcome::default()
        })
    }

    fn command(&self, entrant: Entrant) -> Command {
        let words = &self.commands[&(entrant.client, entrant.is_baseline)];
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).current_dir(&self.scratch);
        command
    }
}

/// Of the children that have ended.
fn children_cpu_seconds() -> Result<f64> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
}

fn options(workload: &Workload) -> Result<Vec<String>> {
    let fields: serde_json::Map<_, _> = serde_json::from_value(serde_json::to_value(workload)?)?;
    let option = |(name, value)| match value {
        Value::String(text) => format!("--{name}={text}"),
        other => format!("--{name}={other}"),
    };
    Ok(fields.into_iter().map(option).collect())
}
