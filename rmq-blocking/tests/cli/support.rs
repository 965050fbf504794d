use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command, Stdio};
use std::thread;
use std::time::Duration;

use rmq_testkit::{Builder, Cluster};
use serde_json::Value;

pub(crate) const TOPIC: &str = "orders";

/// One broker with one queue, so that offsets count the messages.
pub(crate) fn builder() -> Builder {
    Cluster::builder().topic(TOPIC, 1).wait_timeout(Duration::from_mins(1))
}

pub(crate) fn bodies(cluster: &Cluster) -> Vec<String> {
    cluster.messages(TOPIC).iter().map(|message| message.text()).collect()
}

/// The command with no settings, from the environment either.
pub(crate) fn bare_command() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rmq-send"));
    for name in ["NAMESRV_ADDR", "RMQ_ACCESS_KEY", "RMQ_SECRET_KEY", "RMQ_SECURITY_TOKEN"] {
        command.env_remove(name);
    }
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// The command for `cluster`, with a timeout that a busy machine does not reach.
pub(crate) fn rmq_send(cluster: &Cluster, args: &[&str]) -> Command {
    let mut command = bare_command();
    command.env("NAMESRV_ADDR", cluster.name_servers()).args(args);
    for (option, default) in [("--topic", TOPIC), ("--timeout", "60s")] {
        if !args.contains(&option) {
            command.args([option, default]);
        }
    }
    command
}

#[derive(Debug)]
pub(crate) struct Finished {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

pub(crate) fn run(command: &mut Command, input: impl AsRef<[u8]> + Send) -> Finished {
    let mut child = command.spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let output = thread::scope(|scope| {
        // The command may rightly end before it has read everything.
        scope.spawn(move || stdin.write_all(input.as_ref()));
        child.wait_with_output().unwrap()
    });
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Finished {
        code: output.status.code(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

impl Finished {
    /// Checks the exit status, and that standard error holds each of `phrases`.
    #[track_caller]
    pub(crate) fn expect(self, code: i32, phrases: &[&str]) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        for phrase in phrases {
            assert!(self.stderr.contains(phrase), "no {phrase:?} in: {}", self.stderr);
        }
        assert!(!self.stderr.contains("panicked"), "{}", self.stderr);
        self
    }

    pub(crate) fn records(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// One field of every record.
    pub(crate) fn column(&self, name: &str) -> Vec<Value> {
        self.records().iter().map(|record| record[name].clone()).collect()
    }
}

/// A running command whose standard input stays open.
pub(crate) struct Session {
    pub(crate) child: Child,
    stdin: ChildStdin,
    stdout: Option<BufReader<ChildStdout>>,
    stderr: BufReader<ChildStderr>,
}

impl Session {
    pub(crate) fn start(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let (stdin, stdout) =
            (child.stdin.take().unwrap(), child.stdout.take().map(BufReader::new));
        let stderr = BufReader::new(child.stderr.take().unwrap());
        Self { child, stdin, stdout, stderr }
    }

    pub(crate) fn write(&mut self, text: &str) {
        self.stdin.write_all(text.as_bytes()).unwrap();
    }

    pub(crate) fn next_record(&mut self) -> Value {
        let line = self.stdout.as_mut().unwrap().lines().next().expect("a record").unwrap();
        serde_json::from_str(&line).unwrap()
    }

    pub(crate) fn wait_for_stderr(&mut self, phrase: &str) {
        let is_found = (&mut self.stderr).lines().any(|line| line.unwrap().contains(phrase));
        assert!(is_found, "standard error ended without {phrase:?}");
    }

    /// Waits for the command to end by itself.
    pub(crate) fn wait(&mut self) -> Finished {
        let rest = |pipe: &mut dyn BufRead| std::io::read_to_string(pipe).unwrap();
        let stdout = self.stdout.as_mut().map_or_default(|pipe| rest(pipe));
        Finished { stdout, stderr: rest(&mut self.stderr), code: self.child.wait().unwrap().code() }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// `count` lines that hold their own numbers.
pub(crate) fn numbered_lines(count: usize) -> String {
    (1..=count).map(|number| format!("{number}\n")).collect()
}
