use std::{
    thread,
    time::{Duration, Instant},
};

use crate::{Error, Result};

/// How long a server may take to start or change. A busy machine needs much of it.
pub(crate) const PATIENCE: Duration = Duration::from_mins(2);

/// Polls `done` until it is true or fails.
pub(crate) fn until(
    what: &str,
    timeout: Duration,
    mut done: impl FnMut() -> Result<bool>,
) -> Result<()> {
    let deadline = Instant::now() + timeout;
    while !done()? {
        if Instant::now() >= deadline {
            return Err(Error::Timeout(what.to_owned()));
        }
        thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}
