//! Credentials that expire, and who gives them.

use std::time::{Duration, SystemTime};

use rmq_proto::Credentials;

use super::limits::MAX_DURATION;

/// The user's provider, whose error has been made text on its own thread.
pub(crate) type Provider = dyn Fn() -> Result<Lease, String> + Send + Sync;

/// Credentials that expire, as a [provider](crate::Config::credentials_provider) gives them.
#[derive(Debug, Clone)]
pub struct Lease {
    pub(crate) credentials: Credentials,
    pub(crate) lifetime: Duration,
}

impl Lease {
    /// Credentials that are good for `lifetime`, counted from when the provider was called.
    pub fn new(credentials: Credentials, lifetime: Duration) -> Self {
        Self { credentials, lifetime: lifetime.min(MAX_DURATION) }
    }

    /// Credentials that are good until `expiry`, by this host's clock.
    #[allow(clippy::disallowed_methods, reason = "a provider calls this, and the core never does")]
    pub fn until(credentials: Credentials, expiry: SystemTime) -> Self {
        Self::new(credentials, expiry.duration_since(SystemTime::now()).unwrap_or_default())
    }
}
