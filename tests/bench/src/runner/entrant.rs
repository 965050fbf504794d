//! Who competes.

use std::{
    fmt::{self, Display},
    num::NonZeroUsize,
    str::FromStr,
};

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use strum::VariantNames;

/// A program that sends messages.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Deserialize,
    Serialize,
    strum::Display,
    strum::EnumString,
    VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub(super) enum Client {
    Floor,
    Java,
    Go,
    Rust,
    Tokio,
    AsyncStd,
    Smol,
    Blocking,
    RmqSend,
}

impl Client {
    pub(super) fn is_ours(self) -> bool {
        !matches!(self, Self::Floor | Self::Java | Self::Go | Self::Rust)
    }

    /// The environment variable with which a user sets the number of executor threads.
    pub(super) fn threads_variable(self) -> Option<&'static str> {
        match self {
            Self::Tokio => Some("TOKIO_WORKER_THREADS"),
            Self::AsyncStd => Some("ASYNC_STD_THREAD_COUNT"),
            Self::Smol => Some("SMOL_THREADS"),
            _ => None,
        }
    }
}

/// One column of the results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(super) struct Entrant {
    pub(super) client: Client,
    /// Executor threads, unless the runtime chooses.
    pub(super) workers: Option<NonZeroUsize>,
    /// Whether its program comes from the folder that `--baseline` names.
    pub(super) is_baseline: bool,
}

impl From<Client> for Entrant {
    fn from(client: Client) -> Self {
        Self { client, workers: None, is_baseline: false }
    }
}

/// Takes `CLIENT` or `CLIENT:WORKERS`.
impl FromStr for Entrant {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, workers) = text.split_once(':').map_or((text, None), |(a, b)| (a, Some(b)));
        let unknown = |_| anyhow!("the contenders are {}", Client::VARIANTS.join(", "));
        let client: Client = name.trim().parse().map_err(unknown)?;
        let has_executor = client.threads_variable().is_some();
        ensure!(workers.is_none() || has_executor, "{client} has no executor threads to set");
        let workers = workers.map(str::parse).transpose();
        Ok(Self { workers: workers.context("threads are a number from 1")?, ..client.into() })
    }
}

impl Display for Entrant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.client {
            Client::Floor | Client::Java | Client::Go | Client::Rust => {
                write!(f, "{:?}", self.client)?;
            }
            ours => write!(f, "{ours}")?,
        }
        if let Some(workers) = self.workers {
            write!(f, " ×{workers}")?;
        }
        if self.is_baseline { f.write_str(" (baseline)") } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_executor_takes_a_number_of_threads() {
        let parse = |text: &str| {
            text.parse::<Entrant>().map_or_else(|e| e.to_string(), |it| it.to_string())
        };
        assert_eq!(parse("async-std:16"), "async-std ×16");
        assert_eq!(parse("Java"), "Java");
        assert_eq!(parse("java:16"), "java has no executor threads to set");
        assert_eq!(parse("tokio:0"), "threads are a number from 1");
        assert!(parse("glommio").starts_with("the contenders are floor, java"));
    }
}
