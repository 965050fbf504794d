//! How often the hot path allocates. Only the measuring thread is counted, so the servers are not.
//!
//! The core allocates for each request and not for each message; the driver adds one channel for
//! each message. The limits for tokio leave under one more, for what happens by the clock.

use std::collections::VecDeque;
use std::time::{Duration, Instant, SystemTime};

use bytes::Buf;
use rmq_producer_core::{Config, ConnectionId, Core, Event, Message, SendStyle};
use rmq_proto::frame::Decoder;
use rmq_testkit::{Cluster, model};

const TOPIC: &str = "orders";
const MESSAGES: usize = 1024;

/// Building this allocates nothing, so all that is counted is the producer's.
fn message() -> Message {
    Message::new(TOPIC, &[7; 128][..])
}

/// Runs `send_all` once to grow the buffers, and counts the second run.
#[track_caller]
fn assert_allocations_per_message(limit: f64, mut send_all: impl FnMut()) {
    send_all();
    let counted = allocation_counter::measure(send_all).count_total as f64 / MESSAGES as f64;
    println!("{counted:.3} allocations per message");
    assert!(counted <= limit, "{counted:.3} allocations per message, over {limit}");
}

/// The bare core and model servers, on a clock that stands still.
struct Pair {
    core: Core<()>,
    now: Instant,
    broker: model::Broker,
    to_broker: Option<ConnectionId>,
}

impl Pair {
    fn new() -> Self {
        let (now, config) = (Instant::now(), Config::new("shop", "name-server.test:9876"));
        let core = Core::new(config, 7, now, SystemTime::now()).unwrap();
        let mut broker =
            model::Broker::new("a", ([127, 0, 0, 1], 10911).into(), Default::default());
        broker.create_topic(TOPIC, 4);
        Self { core, now, broker, to_broker: None }
    }

    fn send_all(&mut self, at_once: usize) {
        let preparer = self.core.preparer();
        for _ in 0..MESSAGES / at_once {
            for _ in 0..at_once {
                let prepared = preparer.prepare(self.now, message(), SendStyle::Enqueue).unwrap();
                self.core.submit(self.now, prepared, (), None).unwrap();
            }
            assert_eq!(self.drive(), at_once);
        }
    }

    /// Gives the number of messages that were acknowledged.
    fn drive(&mut self) -> usize {
        let mut acknowledged = 0;
        while let Some(event) = self.core.poll(self.now) {
            match event {
                Event::Connect { connection, broker, .. } => {
                    self.to_broker = broker.map(|_| connection).or(self.to_broker);
                    self.core.handle_connected(self.now, connection);
                }
                Event::Transmit { connection, mut output } => {
                    let mut responses = Vec::new();
                    allocation_counter::opt_out(|| {
                        responses = self.serve(connection, &output.to_vec())
                    });
                    output.advance(output.len());
                    self.core.handle_written(self.now, connection, output);
                    self.core.handle_received(self.now, connection, &responses);
                }
                Event::Settled { outcome, .. } => acknowledged += outcome.unwrap().len(),
                other => panic!("unexpected {other:?}"),
            }
        }
        acknowledged
    }

    fn serve(&mut self, connection: ConnectionId, requests: &[u8]) -> Vec<u8> {
        let (mut decoder, mut responses) = (Decoder::default(), Vec::new());
        decoder.feed(requests);
        while let Some(request) = decoder.next_frame().unwrap() {
            let response = if Some(connection) == self.to_broker {
                self.broker.handle(&request, model::Context { connection: 0, now: 0 })
            } else {
                model::NameServer::default().handle(&request, [&self.broker])
            };
            responses.extend(response.unwrap().encode(Default::default()));
        }
        responses
    }
}

#[test]
fn the_core_with_one_in_flight() {
    let mut pair = Pair::new();
    assert_allocations_per_message(4.0, || pair.send_all(1));
}

#[test]
fn the_core_with_256_in_flight() {
    let mut pair = Pair::new();
    assert_allocations_per_message(0.05, || pair.send_all(256));
}

/// The caller and the producer's task share the one thread that is counted.
fn through_tokio(window: usize, limit: f64) {
    let cluster = Cluster::builder().topic(TOPIC, 4).start();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let config = Config::new("shop", cluster.name_servers()).timeout(Duration::from_mins(1));
    let producer = runtime.block_on(rmq_tokio::Producer::connect(config)).unwrap();
    let mut open = VecDeque::with_capacity(window);
    assert_allocations_per_message(limit, || {
        runtime.block_on(async {
            for _ in 0..MESSAGES / window {
                for _ in 0..window {
                    open.push_back(producer.enqueue(message()).await.unwrap());
                }
                while let Some(delivery) = open.pop_front() {
                    delivery.await.unwrap();
                }
            }
        });
    });
}

#[test]
fn tokio_with_one_in_flight() {
    through_tokio(1, 5.5);
}

#[test]
fn tokio_with_256_in_flight() {
    through_tokio(256, 1.25);
}
