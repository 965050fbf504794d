//! Making a producer's task, and what its handles share with it.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::SystemTime;

use super::checker::Checker;
use super::connect::Connector;
use super::host::{Host, LocalHost, SendHost};
use super::runtime::{Local, LocalRuntime, Runtime, Threads, offload};
use super::shared::Shared;
use super::task::Task;
use crate::config::Config;
use crate::error::{ConfigError, Error};
use crate::machine::Machine;
use crate::prepare::Preparer;

/// A producer that has yet to be started.
pub(super) struct Plan {
    config: Config,
    connector: Connector,
    checker: Option<Checker>,
}

impl Plan {
    /// With TLS, this reads the certificates.
    pub(super) fn new(config: Config, checker: Option<Checker>) -> Result<Self, ConfigError> {
        #[cfg(feature = "discovery")]
        if let Some(url) = &config.discovery_url {
            super::discovery::parse_url(url).map_err(|it| ConfigError::new("discovery_url", it))?;
        }
        Ok(Self { connector: Connector::new(&config)?, config, checker })
    }

    /// [`new`](Self::new), which never blocks the executor.
    pub(super) async fn offloaded(
        runtime: &impl Runtime,
        config: Config,
        checker: Option<Checker>,
    ) -> Result<Self, Error> {
        if !Connector::reads_files(&config) {
            return Ok(Self::new(config, checker)?);
        }
        Ok(offload(runtime, || Self::new(config, checker)).await.ok_or(Error::Closed)??)
    }

    pub(super) fn spawn<R: Runtime>(self, runtime: &R) -> Result<Arc<Shared>, ConfigError> {
        let (shared, task) = self.start(SendHost(runtime.clone()), Box::new(runtime.clone()))?;
        runtime.spawn(task);
        Ok(shared)
    }

    pub(super) fn start_local<R: LocalRuntime>(
        self,
        runtime: R,
    ) -> Result<(Arc<Shared>, Task<LocalHost<R>>), ConfigError> {
        self.start(LocalHost(runtime), Box::new(Local))
    }

    fn start<H: Host>(
        self,
        host: H,
        threads: Box<dyn Threads>,
    ) -> Result<(Arc<Shared>, Task<H>), ConfigError> {
        let (machine, admission) =
            Machine::new(self.config, random_seed(), threads.now(), SystemTime::now())?;
        let shared =
            Arc::new(Shared::new(Preparer(machine.settings().clone()), admission, threads));
        Ok((shared.clone(), Task::new(host, shared, machine, self.connector, self.checker)))
    }
}

pub(super) fn current<R: Runtime>() -> Result<R, Error> {
    R::current().map_err(|error| Error::Runtime(Arc::new(error)))
}

/// The standard library keys each `RandomState` from the operating system's entropy.
fn random_seed() -> u128 {
    let (keys, salt) = (RandomState::new(), (std::process::id(), SystemTime::now()));
    u128::from(keys.hash_one((0, salt))) << 64 | u128::from(keys.hash_one((1, salt)))
}
