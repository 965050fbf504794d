//! A contender's measurement of itself.

use std::{
    fmt::Display,
    fs, io,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use cpu_time::ProcessTime;
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use super::{Script, Workload};

/// The line of JSON that a contender prints last.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Outcome {
    /// Messages acknowledged in the whole run, warm-up and drain included.
    pub acknowledged: u64,
    /// Messages that failed in the whole run.
    pub failed: u64,
    /// Messages acknowledged in the measured window.
    pub measured: u64,
    /// The length of the window.
    pub seconds: f64,
    /// User and system time of the whole process in the window.
    pub cpu_seconds: f64,
    /// The median latency of the sampled sends acknowledged after the warm-up.
    pub p50_us: Option<f64>,
    /// Their 99th percentile.
    pub p99_us: Option<f64>,
    /// Their 99.9th percentile.
    pub p999_us: Option<f64>,
    /// The most memory that was ever resident.
    pub peak_rss_bytes: Option<u64>,
}

/// The right to make one send, to be given back to [`Meter::settle`].
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    /// The number of the send.
    pub index: u64,
    started: Option<Instant>,
}

/// Hands out sends until the window ends, and counts how they end.
///
/// A send that is not sampled costs two atomic additions and reads no clock.
#[derive(Debug)]
pub struct Meter {
    origin: Instant,
    sample_every: u64,
    ended: AtomicBool,
    issued: AtomicU64,
    acknowledged: AtomicU64,
    failed: AtomicU64,
    latencies_ns: Mutex<Histogram<u32>>,
    window: Mutex<Option<JoinHandle<Outcome>>>,
}

const UNPOISONED: &str = "nothing panics under the meter's locks";

impl Meter {
    /// Starts the warm-up.
    pub fn start(workload: &Workload) -> Arc<Self> {
        let meter = Arc::new(Self {
            origin: Instant::now(),
            sample_every: workload.sample_every,
            ended: AtomicBool::new(false),
            issued: AtomicU64::new(0),
            acknowledged: AtomicU64::new(0),
            failed: AtomicU64::new(0),
            latencies_ns: Mutex::new(Histogram::new(3).expect("3 digits are within its range")),
            window: Mutex::new(None),
        });
        let [warm_up, duration] =
            [workload.warm_up, workload.duration].map(Duration::from_secs_f64);
        let watched = Arc::clone(&meter);
        let window = thread::spawn(move || watched.watch(warm_up, duration));
        *meter.window.lock().expect(UNPOISONED) = Some(window);
        meter
    }

    fn watch(&self, warm_up: Duration, duration: Duration) -> Outcome {
        thread::sleep(warm_up);
        self.latencies_ns.lock().expect(UNPOISONED).reset();
        let (wall, cpu) = (Instant::now(), ProcessTime::now());
        let before = self.acknowledged.load(Relaxed);
        thread::sleep(duration);
        let window = Outcome {
            measured: self.acknowledged.load(Relaxed) - before,
            seconds: wall.elapsed().as_secs_f64(),
            cpu_seconds: cpu.elapsed().as_secs_f64(),
            ..Outcome::default()
        };
        self.ended.store(true, Relaxed);
        window
    }

    /// The next send, or `None` once the window has ended.
    pub fn next(&self) -> Option<Ticket> {
        if self.ended.load(Relaxed) {
            return None;
        }
        let index = self.issued.fetch_add(1, Relaxed);
        Some(Ticket { index, started: index.is_multiple_of(self.sample_every).then(Instant::now) })
    }

    /// Hands over each send when it is due, timed from then, until the window ends.
    ///
    /// It sleeps, so it needs a thread: the timers of async runtimes are too coarse, and differ.
    pub fn pace(&self, script: &Script, mut hand_over: impl FnMut(Ticket)) {
        while let Some(Ticket { index, started }) = self.next() {
            let due = self.origin + script.due(index);
            thread::sleep(due.saturating_duration_since(Instant::now()));
            hand_over(Ticket { index, started: started.and(Some(due)) });
        }
    }

    /// Records how a send of `messages` messages ended. The first failure goes to standard error.
    pub fn settle<T>(&self, ticket: Ticket, messages: u64, result: Result<T, impl Display>) {
        if let Err(error) = result {
            if self.failed.fetch_add(messages, Relaxed) == 0 {
                eprintln!("first failure: {error}");
            }
            return;
        }
        self.acknowledged.fetch_add(messages, Relaxed);
        if let Some(started) = ticket.started {
            let nanos = started.elapsed().as_nanos() as u64;
            *self.latencies_ns.lock().expect(UNPOISONED) += nanos;
        }
    }

    /// Prints the [`Outcome`]. Call it once, after every ticket is settled.
    pub fn report(&self) -> io::Result<()> {
        let window = self.window.lock().expect(UNPOISONED).take();
        let window = window.expect("a meter reports once").join();
        let latencies = self.latencies_ns.lock().expect(UNPOISONED);
        let micros = |quantile| {
            (!latencies.is_empty()).then(|| latencies.value_at_quantile(quantile) as f64 / 1e3)
        };
        let outcome = Outcome {
            acknowledged: self.acknowledged.load(Relaxed),
            failed: self.failed.load(Relaxed),
            p50_us: micros(0.5),
            p99_us: micros(0.99),
            p999_us: micros(0.999),
            peak_rss_bytes: Some(peak_rss_bytes()?),
            ..window.expect("the watcher does not panic")
        };
        println!("{}", serde_json::to_string(&outcome)?);
        Ok(())
    }
}

/// Not from `getrusage`, whose figure starts at that of the parent process.
fn peak_rss_bytes() -> io::Result<u64> {
    fs::read_to_string("/proc/self/status")?
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"))
        .and_then(|kib| kib.trim().parse::<u64>().ok())
        .map(|kib| kib * 1024)
        .ok_or_else(|| io::Error::other("no VmHWM in /proc/self/status"))
}
