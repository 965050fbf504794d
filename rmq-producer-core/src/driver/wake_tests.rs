//! Model checks of the wake-ups between callers, the task and the workers.
//!
//! The real driver runs on loom's threads, against servers in memory. No timer ever fires, so a lost
//! wake-up is a deadlock, which loom reports.

use std::assert_matches;
use std::collections::VecDeque;
use std::future::pending;
use std::io::{self, IoSlice, Read};
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Instant;

use bytes::Bytes;
use loom::thread::{self, JoinHandle};
use rmq_proto::frame::Decoder;
use rmq_testkit::model::{self, Broker, NameServer};

use super::producer::Producer;
use super::runtime::Runtime;
use super::sync::{Condvar, Mutex, lock, time_out_waits};
use super::worker::{Urgency, Worker};
use crate::config::Config;
use crate::error::Error;
use crate::message::Message;
use crate::socket::Socket;

const BROKER: ([u8; 4], u16) = ([127, 0, 0, 1], 10911);
/// In words.
const STACK_SIZE: usize = 1 << 16;

/// Tries every schedule with up to so many `preemptions`.
fn check(preemptions: usize, test: fn(&Loom)) {
    let mut model = loom::model::Builder::new();
    (model.preemption_bound, model.max_branches) = (Some(preemptions), 10_000);
    let now = Instant::now();
    model.check(move || {
        let runtime = Loom { now, threads: Arc::default() };
        // The model's first thread has a small stack.
        let main = runtime.clone();
        spawn(move || test(&main)).join().unwrap();
        runtime.end_workers();
    });
}

fn spawn(job: impl FnOnce() + Send + 'static) -> JoinHandle<()> {
    thread::Builder::new().stack_size(STACK_SIZE).spawn(job).unwrap()
}

/// Unlike loom's own `block_on`, it never wakes without cause, which would hide a lost wake-up.
fn block_on<F: Future>(future: F) -> F::Output {
    let (mut future, parker) = (pin!(future), Arc::<Parker>::default());
    let waker = Waker::from(parker.clone());
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return output;
        }
        parker.park();
    }
}

#[derive(Default)]
struct Parker {
    is_woken: Mutex<bool>,
    woken: Condvar,
}

impl Parker {
    fn park(&self) {
        let mut is_woken = lock(&self.is_woken);
        while !std::mem::take(&mut *is_woken) {
            is_woken = self.woken.wait(is_woken).unwrap();
        }
    }
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        *lock(&self.is_woken) = true;
        self.woken.notify_one();
    }
}

/// A thread for each task and job, and a clock that stands still.
#[derive(Clone)]
struct Loom {
    now: Instant,
    /// Those that have not ended.
    threads: Arc<AtomicUsize>,
}

impl Loom {
    fn producer(&self, change: fn(Config) -> Config) -> Producer<Self> {
        let config = change(Config::new("shop", "127.0.0.1:9876"));
        Producer::with_runtime(config, self.clone()).unwrap()
    }

    fn push(&self, worker: &Arc<Worker>, urgency: Urgency, job: impl FnOnce() + Send + 'static) {
        if let Some(shift) = worker.push(Box::new(job), urgency) {
            self.spawn_blocking(|| drop(shift));
        }
    }

    /// Lets time pass until no worker lingers.
    fn end_workers(&self) {
        while self.threads.load(Relaxed) > 0 {
            time_out_waits();
            thread::yield_now();
        }
    }
}

impl Runtime for Loom {
    type Socket = Server;

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn_blocking(|| block_on(task));
    }

    fn spawn_blocking(&self, job: impl FnOnce() + Send + 'static) {
        let threads = self.threads.clone();
        threads.fetch_add(1, Relaxed);
        spawn(move || {
            job();
            threads.fetch_sub(1, Relaxed);
        });
    }

    async fn connect(&self, address: SocketAddr) -> io::Result<Server> {
        let mut broker = Broker::new("a", BROKER.into(), model::Settings::default());
        broker.create_topic("orders", 1);
        let (requests, responses, reader) = Default::default();
        Ok(Server { is_broker: address == BROKER.into(), broker, requests, responses, reader })
    }

    async fn sleep_until(&self, _: Instant) {
        pending().await
    }

    fn now(&self) -> Instant {
        self.now
    }
}

/// Answers each request as it is written.
struct Server {
    is_broker: bool,
    broker: Broker,
    requests: Decoder,
    responses: VecDeque<u8>,
    reader: Option<Waker>,
}

impl Socket for Server {
    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        if self.responses.is_empty() {
            self.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(self.responses.read(buffer))
    }

    fn poll_write(&mut self, _: &mut Context<'_>, data: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        data.iter().for_each(|slice| self.requests.feed(slice));
        while let Some(request) = self.requests.next_frame().unwrap() {
            let response = match self.is_broker {
                true => self.broker.handle(&request, model::Context { connection: 0, now: 0 }),
                false => NameServer::default().handle(&request, [&self.broker]),
            };
            self.responses.extend(response.unwrap().encode(self.broker.settings.dialect));
        }
        self.reader.take().into_iter().for_each(Waker::wake);
        Poll::Ready(Ok(data.iter().map(|slice| slice.len()).sum()))
    }
}

/// Its body is plain memory, which needs no worker to drop it.
fn message() -> Message {
    Message::new("orders", b"body".to_vec())
}

#[test]
fn each_message_and_call_wakes_the_task() {
    check(2, |runtime| {
        let producer = runtime.producer(|config| config);
        block_on(async {
            producer.send(message()).await.unwrap();
            producer.send(message()).await.unwrap();
            producer.close().await.unwrap();
        });
    });
}

/// The second comes behind one that waits for its route, and so need not wake the task.
#[test]
fn a_message_behind_one_that_is_held_up_is_sent() {
    check(2, |runtime| {
        let producer = runtime.producer(|config| config);
        block_on(async {
            let first = producer.enqueue(message()).await.unwrap();
            producer.send(message()).await.unwrap();
            first.await.unwrap();
        });
    });
}

#[test]
fn a_caller_is_woken_when_a_callback_frees_its_room() {
    check(2, |runtime| {
        let producer = runtime.producer(|config| config.max_held_messages(1));
        block_on(async {
            producer.enqueue_with(message(), |outcome| drop(outcome.unwrap())).await.unwrap();
            producer.send(message()).await.unwrap();
        });
    });
}

#[test]
fn a_send_that_races_with_closing_has_an_outcome() {
    check(2, |runtime| {
        let producer = runtime.producer(|config| config);
        let closer = producer.clone();
        let closing = spawn(move || block_on(closer.close()).unwrap());
        if let Err(error) = block_on(producer.send(message())) {
            assert_matches!(error.cause(), Error::Closed, "{error}");
        }
        closing.join().unwrap();
    });
}

#[test]
fn closing_waits_for_every_spent_body_to_be_dropped() {
    check(1, |runtime| {
        let (producer, body) = (runtime.producer(|config| config), Arc::<[u8]>::from(*b"body"));
        block_on(async {
            for _ in 0..2 {
                let message = Message::new("orders", Bytes::from_owner(body.clone()));
                producer.send(message).await.unwrap();
            }
            producer.close().await.unwrap();
        });
        assert_eq!(Arc::strong_count(&body), 1);
    });
}

#[test]
fn an_urgent_job_never_waits_for_the_worker_to_time_out() {
    check(3, |runtime| {
        let worker = Arc::default();
        for _ in 0..3 {
            let (ran, has_run) = oneshot::async_channel();
            runtime.push(&worker, Urgency::Now, || ran.send(()).unwrap());
            block_on(has_run).unwrap();
        }
    });
}

#[test]
fn no_job_is_left_behind_by_a_worker_that_ends() {
    check(3, |runtime| {
        let (worker, count) = (Arc::default(), Arc::new(AtomicUsize::new(0)));
        for number in 0..2 {
            let count = count.clone();
            runtime.push(&worker, Urgency::Soon, move || {
                assert_eq!(count.fetch_add(1, Relaxed), number);
            });
            time_out_waits();
        }
        runtime.end_workers();
        assert_eq!(count.load(Relaxed), 2);
    });
}
