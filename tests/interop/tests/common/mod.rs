//! What the test programs share.

mod tap;

use std::{
    thread,
    time::{Duration, Instant},
};

use rmq_conformance::{Address, Config, Runtime};
pub(crate) use tap::{Fate, Tap};

/// How long anything may take. Only a failing test waits that long.
pub(crate) const PATIENCE: Duration = Duration::from_mins(2);

/// Runs `test` for every runtime side by side, so that they wait together.
pub(crate) fn side_by_side(name: &str, test: impl Fn(Runtime) + Sync) {
    thread::scope(|scope| {
        for runtime in Runtime::ALL {
            let (test, thread) = (&test, thread::Builder::new().name(format!("{name}-{runtime}")));
            thread.spawn_scoped(scope, move || test(runtime)).unwrap();
        }
    });
}

/// Polls for something that a server tells nobody about.
#[track_caller]
pub(crate) fn eventually(what: &str, mut done: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !done() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        thread::sleep(Duration::from_millis(100));
    }
}

/// Makes a producer reach one broker at `address`.
pub(crate) fn reroute(config: Config, broker: &str, address: impl Into<Address>) -> Config {
    let (broker, address) = (broker.to_owned(), address.into());
    config.rewrite_address(
        move |name, advertised| {
            if name == broker { address.clone() } else { advertised.clone() }
        },
    )
}
