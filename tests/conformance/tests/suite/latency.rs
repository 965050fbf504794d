//! A producer leaves a single-threaded executor free for its other tasks.
//!
//! A ticker measures the CPU time that its own thread spends between ticks, which does not grow
//! when the machine is busy. A call that blocked would stop the ticker, and the work with it.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use rmq_async_std::smol::Smol;
use rmq_async_std::{AsyncIo, AsyncStd};
use rmq_conformance::{Bytes, Message};
use rmq_producer_core::driver;
use rustix::time::{ClockId, clock_gettime};
use smol::future::{or, poll_once};

use crate::executors::single_threaded_tokio;
use crate::support::*;

const TICK: Duration = Duration::from_millis(10);
/// Five ticks, for a build without optimisation.
const LONGEST_GAP: Duration = Duration::from_millis(50);

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap()
}

async fn tick(runtime: &impl driver::Runtime) {
    runtime.sleep_until(runtime.now() + TICK).await;
}

async fn assert_keeps_time(runtime: &impl driver::Runtime, what: &str, work: impl Future) {
    let (last, longest) = (Cell::new(cpu_time()), Cell::new(Duration::ZERO));
    let measure = || longest.set(longest.get().max(cpu_time() - last.replace(cpu_time())));
    let ticker = async {
        loop {
            tick(runtime).await;
            measure();
        }
    };
    or(ticker, async { drop(work.await) }).await;
    measure();
    assert!(longest.get() < LONGEST_GAP, "{:?} between ticks during {what}", longest.get());
}

async fn keeps_time<R: driver::Runtime>(runtime: R) {
    let cluster = one_broker();
    let broker = cluster.broker("a");
    let config = config(&cluster).max_held_messages(4096);
    let producer = driver::Producer::with_runtime(config, runtime.clone()).unwrap();
    let (large, small) = (Bytes::from(hex_digits(1 << 20)), Bytes::from(vec![7; 1024]));

    assert_keeps_time(&runtime, "a large send", async {
        producer.send(Message::new(TOPIC, large)).await.unwrap();
    })
    .await;
    assert_eq!(cluster.messages(TOPIC)[0].sys_flag.0, 1);

    let small = || Message::new(TOPIC, small.clone());
    assert_keeps_time(&runtime, "a burst", async {
        for _ in 0..8192 {
            drop(producer.enqueue(small()).await.unwrap());
        }
        producer.flush().await.unwrap();
    })
    .await;

    hold(&broker, SEND);
    while producer.try_enqueue(small()).is_ok() {}
    assert_keeps_time(&runtime, "a backlog", async {
        let mut waiting = Box::pin(producer.enqueue(small()));
        for _ in 0..10 {
            assert!(poll_once(&mut waiting).await.is_none());
            tick(&runtime).await;
        }
        let_go(&broker);
        waiting.await.unwrap().await.unwrap();
    })
    .await;

    hold(&broker, SEND);
    let delivery = producer.enqueue(message("dropped")).await.unwrap();
    drop(producer);
    assert!(!delivery.is_settled());
    let_go(&broker);
    delivery.await.unwrap();
}

#[test]
fn a_ticker_keeps_time_on_tokio() {
    let runtime = single_threaded_tokio();
    runtime.block_on(keeps_time(rmq_tokio::Tokio::from(runtime.handle().clone())));
}

#[test]
fn a_ticker_keeps_time_on_smol() {
    let executor = Arc::new(smol::Executor::new());
    smol::block_on(executor.run(keeps_time(AsyncIo(Smol::on(&executor)))));
}

/// async-std has only its global executor, so here the ticker shares a thread with the caller alone.
#[test]
fn a_ticker_keeps_time_on_async_std() {
    async_std::task::block_on(keeps_time(AsyncIo(AsyncStd)));
}
