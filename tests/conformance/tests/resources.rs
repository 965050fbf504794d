//! Producers leave no thread, descriptor or memory behind.
//!
//! The counts are the whole process's, so this binary has one test.
#![cfg(target_os = "linux")]

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use rmq_conformance::{Config, Interceptor, Message, Runtime, TransactionState};
use rmq_testkit::Cluster;

const ROUNDS: usize = 200;
const PATIENCE: Duration = Duration::from_mins(1);

/// Lives as long as any part of a producer that holds its settings.
struct Witness {
    _alive: Arc<()>,
}

impl Interceptor for Witness {}

/// How many threads there are outside the pool that async-std and smol share, and inside it.
fn threads() -> (usize, usize) {
    let tasks = fs::read_dir("/proc/self/task").unwrap();
    let names = tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("comm")).ok());
    let (pooled, others): (Vec<_>, Vec<_>) = names.partition(|name| name.starts_with("blocking-"));
    (others.len(), pooled.len())
}

/// Threads, descriptors and producers.
fn usage(alive: &Arc<()>) -> [usize; 3] {
    [threads().0, fs::read_dir("/proc/self/fd").unwrap().count(), Arc::strong_count(alive) - 1]
}

/// Uses a producer, with a host name and a callback so that it needs its pool, and ends it in one
/// of four ways.
fn round(runtime: Runtime, cluster: &Cluster, alive: &Arc<()>, number: usize) {
    let name_server = format!("localhost:{}", cluster.name_server(0).address().port());
    let config = Config::new("shop", name_server).timeout(PATIENCE);
    let config = config.interceptor(Witness { _alive: alive.clone() });
    let message = Message::new("orders", "hello");
    if number.is_multiple_of(4) {
        let producer =
            runtime.connect_transactional(config, ["orders"], |_| TransactionState::Unknown);
        return producer.unwrap().begin(message).unwrap().commit().unwrap();
    }
    let producer = runtime.connect_lazy(config).unwrap();
    match number % 4 {
        1 => drop(producer.send(message).unwrap()),
        2 => drop(producer.enqueue_with(message, drop).unwrap()),
        _ => {
            drop(producer.enqueue(message).unwrap());
            producer.close().unwrap();
        }
    }
}

#[test]
fn nothing_is_left_after_many_producers() {
    let cluster = Cluster::builder().topic("orders", 4).wait_timeout(PATIENCE).start();
    let alive = Arc::default();
    // These start the threads and descriptors that the runtimes keep for good.
    Runtime::Tokio.block_on(async {});
    Runtime::AsyncStd.block_on(async_std::task::spawn(async {}));
    Runtime::Smol.block_on(smol::spawn(smol::Timer::after(Duration::from_millis(1))));
    let baseline = usage(&alive);

    for (runtime, done) in Runtime::ALL.into_iter().zip(1..) {
        (0..ROUNDS).for_each(|number| round(runtime, &cluster, &alive, number));
        assert_eq!(cluster.wait_for_messages("orders", done * ROUNDS).len(), done * ROUNDS);
        cluster.broker("a").wait_for_open_connections(0);
        cluster.name_server(0).wait_for_open_connections(0);

        // An async drop drains in the background, and tokio's idle threads end after a while.
        let deadline = Instant::now() + PATIENCE;
        while usage(&alive) != baseline && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(10));
        }
        assert_eq!(usage(&alive), baseline, "threads, descriptors and producers on {runtime}");
        // That pool keeps its idle threads, so it can only be shown not to grow with each round.
        assert!(threads().1 < ROUNDS / 2, "{} pooled threads on {runtime}", threads().1);
    }
}
