//! The one exponential back-off.

use std::time::Duration;

/// A pause that doubles with each failure in a row.
#[derive(Clone, Copy)]
pub(crate) struct Backoff {
    first: Duration,
    longest: Duration,
}

impl Backoff {
    pub(crate) const fn millis(first: u64, longest: u64) -> Self {
        Self { first: Duration::from_millis(first), longest: Duration::from_millis(longest) }
    }

    /// The pause that follows the last of `failures`.
    pub(crate) fn after(self, failures: u32) -> Duration {
        (self.first * (1 << failures.saturating_sub(1).min(16))).min(self.longest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_doubles_up_to_its_longest() {
        let pauses = [1, 2, 3, 4, u32::MAX].map(|n| Backoff::millis(10, 50).after(n).as_millis());
        assert_eq!(pauses, [10, 20, 40, 50, 50]);
    }
}
