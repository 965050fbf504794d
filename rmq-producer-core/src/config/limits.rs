//! Bounds on what a user may ask for.

use std::time::Duration;

/// The longest timeout or interval. It keeps all arithmetic on instants in range.
pub(crate) const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 60 * 60);
