//! Settings from the environment.

use std::env::{self, VarError};

use rmq_proto::Credentials;

use super::Config;
use crate::error::ConfigError;

const NAME_SERVERS: &str = "NAMESRV_ADDR";
const ACCESS_KEY: &str = "RMQ_ACCESS_KEY";
const SECRET_KEY: &str = "RMQ_SECRET_KEY";
const SECURITY_TOKEN: &str = "RMQ_SECURITY_TOKEN";

impl Config {
    /// Default settings for producer `group`, with the name servers in the environment variable
    /// `NAMESRV_ADDR`, and [any credentials](Self::credentials_from_env) that the environment has.
    pub fn from_env(group: impl Into<String>) -> Result<Self, ConfigError> {
        let unset = || ConfigError::new("name_servers", format!("{NAME_SERVERS} is not set"));
        let name_servers = variable("name_servers", NAME_SERVERS)?.ok_or_else(unset)?;
        Self::new(group, name_servers).credentials_from_env()
    }

    /// Takes the credentials from `RMQ_ACCESS_KEY` and `RMQ_SECRET_KEY`, and for temporary keys
    /// `RMQ_SECURITY_TOKEN`. With none of them set this changes nothing, and with one of the keys
    /// missing it fails. An empty variable counts as unset.
    pub fn credentials_from_env(self) -> Result<Self, ConfigError> {
        let [access, secret, token] =
            [ACCESS_KEY, SECRET_KEY, SECURITY_TOKEN].map(|name| variable("credentials", name));
        let (set, missing) = match (access?, secret?, token?) {
            (Some(access), Some(secret), token) => {
                let keys = Credentials::new(access, secret);
                return Ok(
                    self.credentials(token.into_iter().fold(keys, Credentials::security_token))
                );
            }
            (None, None, None) => return Ok(self),
            (Some(_), None, _) => (ACCESS_KEY, SECRET_KEY),
            (None, Some(_), _) => (SECRET_KEY, ACCESS_KEY),
            (None, None, Some(_)) => (SECURITY_TOKEN, ACCESS_KEY),
        };
        let reason = format!("{set} is set but {missing} is not; set both or neither");
        Err(ConfigError::new("credentials", reason))
    }
}

/// A secret that a script lacks arrives empty, and one from a file often keeps its line ending.
#[allow(clippy::disallowed_methods, reason = "the state machine never calls this")]
fn variable(setting: &'static str, name: &str) -> Result<Option<String>, ConfigError> {
    match env::var(name) {
        Ok(mut value) => {
            value.truncate(value.trim_end_matches(['\r', '\n']).len());
            Ok(Some(value).filter(|value| !value.is_empty()))
        }
        Err(VarError::NotPresent) => Ok(None),
        // Its own message would show the value.
        Err(VarError::NotUnicode(_)) => {
            Err(ConfigError::new(setting, format!("{name} is not valid Unicode")))
        }
    }
}
