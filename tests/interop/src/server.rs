use std::{
    fs::{self, File},
    io,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    process::{Command, Stdio},
    sync::{Mutex, MutexGuard},
};

use rustix::process::{Pid, Signal, kill_process};

use crate::{
    Error, Result,
    jvm::Process,
    peer::lock,
    ports::Ports,
    wait::{self, PATIENCE},
};

/// The file in a server's home that holds its settings.
pub(crate) const CONFIG_FILE: &str = "server.conf";
const LOG_FILE: &str = "output.log";

/// How to start a server.
#[derive(Debug)]
pub(crate) struct Recipe {
    pub(crate) name: String,
    pub(crate) home: PathBuf,
    pub(crate) config: String,
    /// What the server prints once it listens.
    pub(crate) banner: &'static str,
    pub(crate) ports: Ports,
}

/// The process of a name server, a broker or the proxy.
#[derive(Debug)]
pub struct Server {
    state: Mutex<State>,
    recipe: Recipe,
}

#[derive(Debug)]
struct State {
    command: Command,
    process: Option<Process>,
    frozen: bool,
}

impl Server {
    pub(crate) fn new(recipe: Recipe, command: Command) -> Self {
        let state = Mutex::new(State { command, process: None, frozen: false });
        Self { state, recipe }
    }

    /// Its name. Brokers are `broker-a`, `broker-b` and so on; replicas share one name.
    pub fn name(&self) -> &str {
        &self.recipe.name
    }

    /// Where it listens, also after a restart.
    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.recipe.ports.main()).into()
    }

    /// Its process id, unless it is stopped.
    pub fn pid(&self) -> Option<u32> {
        self.state().process.as_ref().map(|process| process.0.id())
    }

    /// What it has printed since its last start.
    pub fn log(&self) -> Result<String> {
        let bytes = fs::read(self.recipe.home.join(LOG_FILE))?;
        Ok(String::from_utf8_lossy_owned(bytes))
    }

    /// Ends it with SIGKILL, and waits until it is gone.
    pub fn kill(&self) {
        self.state().process = None;
    }

    /// Asks it to shut down with SIGTERM, and waits until it is gone.
    pub fn stop(&self) -> Result<()> {
        self.signal(Signal::TERM)?;
        self.thaw()?;
        wait::until(&format!("{} to stop", self.name()), PATIENCE, || self.has_exited())?;
        self.kill();
        Ok(())
    }

    /// Suspends it with SIGSTOP: its connections stay open, and nothing is answered.
    pub fn freeze(&self) -> Result<()> {
        self.signal(Signal::STOP)?;
        self.state().frozen = true;
        Ok(())
    }

    /// Resumes it with SIGCONT.
    pub fn thaw(&self) -> Result<()> {
        self.signal(Signal::CONT)?;
        self.state().frozen = false;
        Ok(())
    }

    /// Kills it if it runs, starts it on the same port and store, and waits until it listens.
    ///
    /// A name server comes back with no routes. Brokers register every 10 s, or at once on
    /// [`Cluster::register_brokers`](crate::Cluster::register_brokers).
    pub fn restart(&self) -> Result<()> {
        self.spawn()?;
        self.wait_until_listening()
    }

    pub(crate) fn spawn(&self) -> Result<()> {
        let mut state = self.state();
        state.process = None;
        state.frozen = false;
        // A server writes changed settings back to this file.
        fs::write(self.recipe.home.join(CONFIG_FILE), &self.recipe.config)?;
        let log = File::create(self.recipe.home.join(LOG_FILE))?;
        let command = state.command.stdin(Stdio::piped());
        command.stdout(log.try_clone()?).stderr(log);
        state.process = Some(Process::spawn(command)?);
        Ok(())
    }

    pub(crate) fn wait_until_listening(&self) -> Result<()> {
        let started = wait::until("it to listen", PATIENCE, || {
            if self.has_exited()? {
                return Err(io::Error::other("it exited").into());
            }
            Ok(self.log()?.contains(self.recipe.banner))
        });
        started.or_else(|error| {
            let output = format!("{}{error}", self.log()?);
            Err(Error::program(self.name(), &output))
        })
    }

    /// The folder that a broker keeps its messages and topics in.
    pub(crate) fn store(&self) -> PathBuf {
        self.recipe.home.join("store")
    }

    /// Whether the harness has left it running and not frozen.
    pub(crate) fn is_serving(&self) -> bool {
        let state = self.state();
        state.process.is_some() && !state.frozen
    }

    fn has_exited(&self) -> Result<bool> {
        let mut state = self.state();
        if let Some(process) = &mut state.process
            && process.0.try_wait()?.is_some()
        {
            // Its id is free for reuse now, and must get no more signals.
            state.process = None;
        }
        Ok(state.process.is_none())
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        let state = self.state();
        let Some(process) = &state.process else {
            return Err(Error::program(self.name(), "it is not running"));
        };
        Ok(kill_process(Pid::from_child(&process.0), signal).map_err(io::Error::from)?)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}
