//! What the task puts off, to share writes and wake-ups, is put off for a moment only.

use std::io;
use std::net::SocketAddr;
use std::task::Waker;
use std::time::Duration;

use rmq_conformance::on_every_runtime;
use rmq_testkit::{Cluster, Reply, RequestCode, ResponseCode};
use rmq_tokio::driver::{self, Runtime};
use rmq_tokio::{Message, Producer, Tokio};
use tokio::task::JoinSet;
use tokio::time::Instant;

const TOPIC: &str = "orders";
const MILLISECOND: Duration = Duration::from_millis(1);

/// What it is to wake later never gets its turn, as behind a task that keeps its thread.
#[derive(Clone)]
struct Hogged(Tokio);

impl Runtime for Hogged {
    type Socket = rmq_tokio::Socket;

    fn wake_later(&self, _: &Waker) -> bool {
        true
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.spawn(task);
    }

    fn spawn_blocking(&self, job: impl FnOnce() + Send + 'static) {
        self.0.spawn_blocking(job);
    }

    async fn connect(&self, address: SocketAddr) -> io::Result<Self::Socket> {
        self.0.connect(address).await
    }

    fn sleep_until(&self, deadline: std::time::Instant) -> impl Future<Output = ()> + Send {
        self.0.sleep_until(deadline)
    }

    fn now(&self) -> std::time::Instant {
        self.0.now()
    }
}

#[tokio::test(start_paused = true)]
async fn callers_hear_soon_though_the_runtime_never_gets_to_them() {
    let cluster = Cluster::builder().topic(TOPIC, 4).start_in_memory();
    let runtime = Hogged(Tokio::current().unwrap());
    let producer = driver::Producer::with_runtime(cluster.config("shop"), runtime).unwrap();
    let mut callers = JoinSet::new();
    for _ in 0..16 {
        let producer = producer.clone();
        callers.spawn(async move {
            let began = Instant::now();
            for _ in 0..10 {
                producer.send(Message::new(TOPIC, "paid").key("order")).await.unwrap();
            }
            began.elapsed() / 10
        });
    }
    let slowest = callers.join_all().await.into_iter().max().unwrap();
    assert!((MILLISECOND..20 * MILLISECOND).contains(&slowest), "{slowest:?}");
    producer.close().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_write_waits_for_a_brokers_queue_once_and_briefly() {
    let cluster = Cluster::builder().topic(TOPIC, 4).start_in_memory();
    let producer = Producer::connect(cluster.config("shop").merge(false)).await.unwrap();
    let (broker, message) = (cluster.broker("a"), || Message::new(TOPIC, "paid"));
    let timed_send = async || {
        let began = Instant::now();
        producer.send(message()).await.unwrap();
        began.elapsed()
    };
    broker.script(RequestCode::SEND, [Reply::normal().after(MILLISECOND)]);
    timed_send().await;

    // One request queues for long, and the broker stalls with twenty behind it.
    broker.script(RequestCode::SEND, [Reply::normal().after(10 * MILLISECOND)]);
    broker.script(RequestCode::SEND, vec![Reply::normal().held(); 20]);
    let mut deliveries = [(); 21].map(|()| producer.try_enqueue(message()).unwrap());
    (&mut deliveries[0]).await.unwrap();

    assert_eq!(timed_send().await, MILLISECOND);
    assert_eq!(timed_send().await, Duration::ZERO);
}

/// The first request is held, the second is answered after `delay`, and the broker stalls with
/// forty behind them.
fn stall_after_two(cluster: &Cluster, delay: Duration) {
    let broker = cluster.broker("a");
    broker.script(RequestCode::SEND, [Reply::normal().held(), Reply::normal().after(delay)]);
    broker.script(RequestCode::SEND, vec![Reply::silent(); 40]);
}

#[tokio::test(start_paused = true)]
async fn a_response_waits_for_those_behind_it_for_a_millisecond() {
    let cluster = Cluster::builder().topic(TOPIC, 4).start_in_memory();
    let producer = Producer::connect(cluster.config("shop").merge(false)).await.unwrap();
    let (broker, message) = (cluster.broker("a"), || Message::new(TOPIC, "paid"));
    broker.script(RequestCode::SEND, [Reply::normal().after(MILLISECOND)]);
    producer.send(message()).await.unwrap();

    stall_after_two(&cluster, 10 * MILLISECOND);
    let [held, slow, _silent @ ..] = [(); 42].map(|()| producer.try_enqueue(message()).unwrap());
    slow.await.unwrap();
    let released_at = Instant::now();
    broker.release();
    held.await.unwrap();
    assert_eq!(released_at.elapsed(), MILLISECOND);
}

on_every_runtime!(a_response_is_read_though_the_broker_stalls_after_it);

/// On real sockets, whose low-water mark keeps one response from waking the task.
fn a_response_is_read_though_the_broker_stalls_after_it(runtime: rmq_conformance::Runtime) {
    let cluster = Cluster::builder().topic(TOPIC, 4).start();
    let config = cluster.config("shop").merge(false).timeout(Duration::from_mins(10));
    let (producer, broker) = (runtime.connect(config).unwrap(), cluster.broker("a"));
    let message = || Message::new(TOPIC, "paid");
    (0..10).for_each(|_| drop(producer.send(message()).unwrap()));

    stall_after_two(&cluster, 100 * MILLISECOND);
    let [held, slow, _silent @ ..] = [(); 42].map(|()| producer.try_enqueue(message()).unwrap());
    slow.wait().unwrap();
    broker.release();
    held.wait().unwrap();
    producer.close_within(Duration::ZERO).unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn refusals_are_not_taken_for_a_queue() {
    let cluster = Cluster::builder().topic(TOPIC, 4).start_in_memory();
    let producer = Producer::connect(cluster.config("shop").merge(false)).await.unwrap();
    let (broker, message) = (cluster.broker("a"), || Message::new(TOPIC, "paid"));
    let after = |millis| Reply::normal().after(millis * MILLISECOND);
    broker.script(RequestCode::SEND, [after(1), after(10), Reply::normal().held()]);
    producer.send(message()).await.unwrap();
    producer.send(message()).await.unwrap();
    let _held = producer.try_enqueue(message()).unwrap();
    tokio::time::sleep(MILLISECOND).await;

    broker.always(RequestCode::SEND, Reply::refuse(ResponseCode::MESSAGE_ILLEGAL, "illegal"));
    let began = Instant::now();
    for _ in 0..20 {
        producer.send(message()).await.unwrap_err();
    }
    assert_eq!(began.elapsed(), Duration::ZERO);
}
