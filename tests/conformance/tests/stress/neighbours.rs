//! A stuck broker, queue, topic, callback or caller costs only itself.
//!
//! Each test has a process of its own, since its neighbour stays stuck to the end.

use std::thread;
use std::time::{Duration, Instant};

use rmq_conformance::{
    Bytes, Config, Latency, Message, Producer, Queue, Runtime, on_every_runtime,
};
use rmq_testkit::{Cluster, Reply, RequestCode};

use crate::child::{Child, isolated};
use crate::support::*;
use crate::{defaults, take_machine};

const SMALL: usize = 100;
const LARGE: usize = 300_000;
const STUCK_TOPIC: &str = "stuck";

macro_rules! stuck {
    ($($name:ident: $neighbour:expr,)+) => {$(
        mod $name {
            use super::*;

            on_every_runtime!(with_small_messages, with_large_messages);

            fn with_small_messages(runtime: Runtime) {
                isolated(|| assert_others_go_on(runtime, $neighbour, SMALL));
            }

            fn with_large_messages(runtime: Runtime) {
                isolated(|| assert_others_go_on(runtime, $neighbour, LARGE));
            }
        }
    )+};
}

stuck! {
    a_broker: Neighbour::Broker,
    a_queue: Neighbour::Queue,
    a_topic: Neighbour::Topic,
    a_callback: Neighbour::Callback,
    a_caller: Neighbour::Caller,
}

long_forms!(latency_beside_each_neighbour);

#[derive(Debug, Clone, Copy)]
enum Neighbour {
    /// Broker `a` is frozen.
    Broker,
    /// Sends to queue `b/0` get no answer.
    Queue,
    /// Sends of one topic get no answer from any broker.
    Topic,
    /// A callback never returns.
    Callback,
    /// Futures that wait for room, and deliveries, are no longer polled.
    Caller,
}

impl Neighbour {
    const ALL: [Self; 5] = [Self::Broker, Self::Queue, Self::Topic, Self::Callback, Self::Caller];

    /// Gets stuck, and goes on taking all the room that it can, from a thread of its own.
    fn move_in(self, cluster: &Cluster, producer: &Producer, size: usize, timeout: Duration) {
        let body = Bytes::from(noise(size));
        let message = move |number: u32| {
            let to = |topic| Message::new(topic, body.clone()).timeout(timeout);
            match self {
                Self::Broker | Self::Caller => to(TOPIC).queue(Queue::new("a", number % 8)),
                Self::Queue => to(TOPIC).queue(Queue::new("b", 0)),
                Self::Topic | Self::Callback => to(STUCK_TOPIC),
            }
        };
        match self {
            Self::Broker | Self::Caller => cluster.broker("a").pause(),
            Self::Queue => ignore_sends(cluster, "e", "0"),
            Self::Topic => ignore_sends(cluster, "b", STUCK_TOPIC),
            Self::Callback => {}
        }

        let (mut messages, producer) = ((0..).map(message), producer.clone());
        match self {
            Self::Callback => drop(thread::spawn(move || {
                for message in messages {
                    let _ = producer.enqueue_with(message, |_| {
                        loop {
                            thread::park();
                        }
                    });
                }
            })),
            Self::Caller => {
                let accept = |message| producer.try_enqueue(message).ok();
                std::mem::forget(messages.by_ref().map_while(accept).collect::<Vec<_>>());
                messages.take(5000).for_each(|message| producer.stall_enqueue(message));
                cluster.broker("a").resume();
            }
            _ => {
                for message in messages.by_ref().take(8) {
                    let producer = producer.clone();
                    repeat(move || drop(producer.send(message.clone())));
                }
                let mut fill =
                    move || while producer.try_enqueue(messages.next().unwrap()).is_ok() {};
                fill();
                repeat(fill);
            }
        }
    }
}

fn repeat(mut work: impl FnMut() + Send + 'static) {
    thread::spawn(move || {
        loop {
            work();
            thread::sleep(OFTEN);
        }
    });
}

/// Leaves sends unanswered whose header has this field.
fn ignore_sends(cluster: &Cluster, field: &'static str, value: &'static str) {
    for broker in cluster.brokers() {
        broker.intercept(move |request| {
            let is_send = matches!(request.code(), Some(SEND | RequestCode::SEND_BATCH));
            (is_send && request.field(field) == Some(value)).then(Reply::silent)
        });
    }
}

fn warm(runtime: Runtime, config: fn(&Cluster) -> Config) -> (Cluster, Producer) {
    let cluster = plan(&["a", "b"]).topic(TOPIC, 8).topic(STUCK_TOPIC, 4).start();
    // Compressing what is about to be refused would only measure the machine.
    let producer = connect(runtime, config(&cluster).compress(false));
    warm_up(&producer, &cluster);
    (cluster, producer)
}

/// Goes to no neighbour.
fn healthy(size: usize) -> Message {
    Message::new(TOPIC, noise(size)).queue(Queue::new("b", 1))
}

fn assert_others_go_on(runtime: Runtime, neighbour: Neighbour, size: usize) {
    let limits = |cluster: &_| config(cluster).max_held_messages(2048).max_held_bytes(8 << 20);
    let (cluster, producer) = warm(runtime, limits);
    neighbour.move_in(&cluster, &producer, size, 10 * PATIENCE);
    // A slow machine may cut this wait short, which only makes the test milder.
    let mut accepted = 0;
    eventually("the neighbour to take no more", || {
        thread::sleep(BRIEF);
        let now = producer.stats().accepted;
        now == std::mem::replace(&mut accepted, now)
    });

    for size in [SMALL, LARGE] {
        let message = healthy(size).timeout(PATIENCE / 2);
        (0..5).for_each(|_| drop(producer.send(message.clone()).unwrap()));
        producer.enqueue(message.clone()).unwrap().wait().unwrap();
        producer.try_enqueue(message).unwrap().wait().unwrap();
    }
    // Dropping a blocking producer would wait for the neighbour.
    std::mem::forget(producer);
}

/// Takes longer than the default timeout, so that the neighbour's messages expire meanwhile.
fn measure(runtime: Runtime, neighbour: Neighbour, size: usize) {
    let (cluster, producer) = warm(runtime, defaults);
    let sends = |millis| {
        let (began, message) = (Instant::now(), healthy(SMALL));
        let calls = std::iter::repeat_with(|| {
            thread::sleep(Duration::from_millis(5));
            producer.timed_send(message.clone(), began)
        });
        Latency::of(&Vec::from_iter(calls.take_while(|call| call.started.as_millis() < millis)))
    };
    let before = sends(500);
    neighbour.move_in(&cluster, &producer, size, Duration::from_secs(3));
    let after = sends(3500);
    eprintln!("{runtime}, stuck {neighbour:?}, {size} bytes: before {before}; beside it {after}");
    std::mem::forget(producer);
    after.assert_near(&before);
}

/// Small messages keep a core busy, so the neighbours take turns, with both sizes side by side.
fn latency_beside_each_neighbour(runtime: Runtime) {
    if let Some(input) = Child::input() {
        let [index, size] = serde_json::from_str(&input).unwrap();
        return measure(runtime, Neighbour::ALL[index], size);
    }
    let _machine = take_machine();
    let passes = |index| {
        let children = [SMALL, LARGE].map(|size| Child::start(&format!("[{index},{size}]")));
        children.map(|child| child.wait(PATIENCE).success())
    };
    let results: Vec<_> = (0..Neighbour::ALL.len()).map(passes).collect();
    assert_eq!(results, [[true; 2]; 5], "small and large beside {:?}", Neighbour::ALL);
}
