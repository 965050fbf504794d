//! Ordering keys keep their queues while routes lack a broker.

use std::{thread, time::Duration};

use rmq_conformance::{Message, Producer, Queue, Runtime, Stored};
use rmq_interop::{Cluster, Version};

use crate::{
    case::{self, Case},
    common::eventually,
};

const KEYS: usize = 16;
const REFRESH: Duration = Duration::from_millis(100);

fn start(name_servers: u8) -> Cluster {
    // As seldom as a broker allows, so that a name server goes on lacking one.
    let builder = case::builder(Version::V5).broker_property("registerNameServerPeriod", 60_000);
    builder.brokers(2).name_servers(name_servers).start().unwrap()
}

/// A producer, and the queue that each key went to while all was well.
struct Keys<'a> {
    case: Case<'a>,
    producer: Producer,
    homes: Vec<Queue>,
}

impl<'a> Keys<'a> {
    fn on_every_runtime(cluster: &'a Cluster, topic: &str) -> [Self; 4] {
        Runtime::ALL.map(|runtime| {
            let case = Case { cluster, runtime, topic: topic.to_owned() };
            let mut keys = Self { producer: connect(&case), case, homes: Vec::new() };
            keys.homes = keys.send_all();
            assert!(keys.homes.iter().any(|queue| queue.broker() == "broker-a"));
            assert!(keys.homes.iter().any(|queue| queue.broker() == "broker-b"));
            keys
        })
    }

    fn message(&self, key: usize) -> Message {
        self.case.message(key).ordering_key(format!("key-{key}"))
    }

    fn send_all(&self) -> Vec<Queue> {
        let outcomes = self.producer.pump((0..KEYS).map(|key| self.message(key)), KEYS);
        outcomes.into_iter().map(|outcome| outcome.unwrap().queue().clone()).collect()
    }

    /// As with Java's producer, the keys of `broker-a` stay, and those of `broker-b` fail.
    fn assert_only_b_fails(&self, producer: &Producer) {
        let is_away = |key: usize| self.homes[key].broker() == "broker-b";
        let messages = (0..KEYS).map(|key| match self.message(key) {
            message if is_away(key) => message.timeout(Duration::from_millis(500)),
            message => message,
        });
        for (key, outcome) in producer.send_concurrently(messages, KEYS).into_iter().enumerate() {
            let outcome = outcome.map(|receipt| receipt.queue().clone()).map_err(|e| e.stored());
            let expected = if is_away(key) { Err(Stored::No) } else { Ok(self.homes[key].clone()) };
            assert_eq!(outcome, expected, "key {key} of {}", self.case.topic);
        }
    }
}

fn connect(case: &Case) -> Producer {
    case.connect(case.config().route_refresh_interval(REFRESH))
}

#[test]
fn a_fixed_list_of_queues_does_not_shrink() {
    let cluster = &start(1);
    cluster.create_topic("order-conf", 4).unwrap();
    cluster.set_order_conf("order-conf", "broker-a:4;broker-b:3").unwrap();
    cluster.create_static_topic("static", 7).unwrap();
    let topics = ["order-conf", "static"].map(|topic| Keys::on_every_runtime(cluster, topic));

    cluster.broker(1).kill();
    eventually("routes lack broker-b", || {
        cluster.max_offsets("order-conf").is_ok_and(|q| q.len() == 4)
    });
    thread::scope(|scope| {
        for keys in topics.iter().flatten() {
            scope.spawn(|| {
                keys.assert_only_b_fails(&connect(&keys.case));
                keys.assert_only_b_fails(&keys.producer);
            });
        }
    });
}

#[test]
fn no_key_moves_on_the_word_of_one_name_server() {
    let cluster = &start(2);
    cluster.create_topic("restart", 4).unwrap();
    let fleet = Keys::on_every_runtime(cluster, "restart");
    let assert_keys_stay = || {
        for _ in 0..10 {
            thread::sleep(REFRESH);
            fleet.iter().for_each(|keys| assert_eq!(keys.send_all(), keys.homes));
        }
    };

    cluster.name_server(0).restart().unwrap();
    assert_keys_stay();
    // A restarted name server hears from one broker before the other. Producers may be using either.
    for index in 0..2 {
        cluster.register_brokers().unwrap();
        cluster.broker(1).unregister(cluster.name_server(index)).unwrap();
        assert_keys_stay();
    }
}
