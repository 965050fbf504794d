/// A setting that cannot work.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("bad setting `{setting}`: {reason}")]
#[non_exhaustive]
pub struct ConfigError {
    /// The name of the [`Config`](crate::Config) setter or argument.
    pub setting: &'static str,
    /// What is wrong with its value.
    pub reason: String,
}

impl ConfigError {
    pub(crate) fn new(setting: &'static str, reason: impl ToString) -> Self {
        Self { setting, reason: reason.to_string() }
    }
}
