//! Runs a test in a process of its own, where it may change what is global, be killed, or hang.

use std::process::{self, Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{env, thread};

use crate::support::PATIENCE;

const INPUT: &str = "RMQ_CONFORMANCE_CHILD";

/// The calling test, running again in another process. Dropping this kills it.
pub(crate) struct Child(pub(crate) process::Child);

impl Child {
    /// What [`start`](Self::start) was given, if this process is the child.
    pub(crate) fn input() -> Option<String> {
        env::var(INPUT).ok()
    }

    pub(crate) fn start(input: &str) -> Self {
        let test = thread::current().name().expect("a test's thread has its name").to_owned();
        assert_ne!(test, "main", "the harness runs each test on a thread of its own");
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([&test, "--exact", "--include-ignored", "--nocapture"]).env(INPUT, input);
        // Figures and panics go to standard error; this would only repeat the harness's lines.
        Self(command.stdout(process::Stdio::null()).spawn().unwrap())
    }

    #[track_caller]
    pub(crate) fn wait(mut self, limit: Duration) -> ExitStatus {
        let began = Instant::now();
        loop {
            if let Some(status) = self.0.try_wait().unwrap() {
                return status;
            }
            assert!(began.elapsed() < limit, "the child process still runs after {limit:?}");
            thread::sleep(Duration::from_millis(10));
        }
    }

    #[track_caller]
    pub(crate) fn assert_passes_within(self, limit: Duration) {
        let status = self.wait(limit);
        assert!(status.success(), "the child process ended with {status}");
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // Both fail only if it has ended.
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// Runs `test`, which must be all that the calling test does, in a [`Child`].
#[track_caller]
pub(crate) fn isolated(test: impl FnOnce()) {
    match Child::input() {
        Some(_) => test(),
        None => Child::start("").assert_passes_within(2 * PATIENCE),
    }
}
