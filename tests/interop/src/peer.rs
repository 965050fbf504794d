//! The harness's end of `java/Peer.java`.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, BufRead, BufReader, PipeReader, PipeWriter, Write},
    path::{Path, PathBuf},
    process::Command,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{Error, Result, jvm::Process};

/// Long enough to read millions of messages on a busy machine.
const CALL_TIMEOUT: Duration = Duration::from_mins(10);

/// A JVM that runs Apache's client. Calls from several threads run side by side.
#[derive(Debug)]
pub(crate) struct Peer {
    _process: Process,
    calls: Mutex<(u64, PipeWriter)>,
    waiting: Arc<Mutex<Waiting>>,
    log: PathBuf,
}

/// The callers by call id, or `None` once the peer has exited.
type Waiting = Option<HashMap<u64, mpsc::Sender<Reply>>>;

#[derive(Debug, Deserialize)]
struct Reply {
    id: u64,
    #[serde(default)]
    ok: Value,
    error: Option<String>,
}

impl Peer {
    pub(crate) fn spawn(mut command: Command, home: &Path) -> Result<Self> {
        let log = home.join("output.log");
        let (stdin, calls) = io::pipe()?;
        let (replies, stdout) = io::pipe()?;
        command.stdin(stdin).stdout(stdout);
        let process = Process::spawn(command.stderr(File::create(&log)?))?;
        let waiting = Arc::new(Mutex::new(Some(HashMap::new())));
        let shared = Arc::clone(&waiting);
        thread::spawn(move || dispatch(replies, &shared));
        Ok(Self { _process: process, calls: Mutex::new((0, calls)), waiting, log })
    }

    pub(crate) fn call<T: DeserializeOwned>(
        &self,
        operation: &'static str,
        args: Value,
    ) -> Result<T> {
        let (caller, reply) = mpsc::channel();
        {
            let (id, calls) = &mut *lock(&self.calls);
            *id += 1;
            lock(&self.waiting).as_mut().ok_or_else(|| self.exited())?.insert(*id, caller);
            let line = format!("{}\n", json!({"id": id, "op": operation, "args": args}));
            calls.write_all(line.as_bytes())?;
        }
        let reply = reply.recv_timeout(CALL_TIMEOUT).map_err(|error| match error {
            RecvTimeoutError::Timeout => Error::Timeout(format!("the peer to {operation}")),
            RecvTimeoutError::Disconnected => self.exited(),
        })?;
        match reply.error {
            None => Ok(serde_json::from_value(reply.ok)?),
            Some(exception) => Err(Error::Java { operation, exception }),
        }
    }

    fn exited(&self) -> Error {
        let log = fs::read_to_string(&self.log).unwrap_or_else(|error| error.to_string());
        Error::program("the Java peer", &log)
    }
}

fn dispatch(replies: PipeReader, waiting: &Mutex<Waiting>) {
    for line in BufReader::new(replies).lines().map_while(io::Result::ok) {
        let Ok(reply) = serde_json::from_str::<Reply>(&line) else {
            // The JVM itself prints its warnings here.
            eprintln!("Java peer: {line}");
            continue;
        };
        if let Some(caller) = lock(waiting).as_mut().and_then(|map| map.remove(&reply.id)) {
            // The caller may have timed out.
            let _ = caller.send(reply);
        }
    }
    *lock(waiting) = None;
}

/// Locks, even after a panic: one failed test must not fail those that share its cluster.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
