//! A process that stays up, and answers each line with a line.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdin, Command, Stdio},
    sync::mpsc::{self, Receiver},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};

/// It ends on drop, or with its standard input if the runner is killed.
pub(super) struct Resident {
    child: Child,
    input: ChildStdin,
    lines: Receiver<String>,
}

impl Resident {
    pub(super) fn start(command: &mut Command) -> Result<Self> {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = BufReader::new(child.stdout.take().expect("it is piped"));
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|it| sender.send(it))
        });
        Ok(Self { input: child.stdin.take().expect("it is piped"), child, lines })
    }

    pub(super) fn ask(&mut self, line: &str, limit: Duration) -> Result<String> {
        writeln!(self.input, "{line}")?;
        self.read_line(limit)
    }

    pub(super) fn read_line(&mut self, limit: Duration) -> Result<String> {
        self.lines.recv_timeout(limit).context("it gave no answer")
    }
}

impl Drop for Resident {
    fn drop(&mut self) {
        // These fail only if it is already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
