//! Which queue a message goes to.

use std::assert_matches;
use std::time::Duration;

use rmq_conformance::{Error, Health, Producer, Queue, Runtime};
use rmq_interop::Version;
use rmq_testkit::Relay;

use crate::{
    case::{
        Case, Sent, assert_content, refusal, send_each, send_merged, send_pipelined, shared_cluster,
    },
    common::{eventually, reroute},
};

on_shared_clusters! {
    a_chosen_queue_and_a_selector: all,
    keys_hash_as_in_java: all,
    order_topic_conf_sets_the_queues: all,
    a_dead_broker_is_avoided_and_taken_back: all,
    a_slow_broker_is_avoided_and_taken_back: [V5],
    a_receipt_names_the_queue_that_a_priority_picks: [V5],
}

fn a_chosen_queue_and_a_selector(case: &Case) {
    let producer = case.start();
    let queues = producer.queues(&case.topic).unwrap();
    let chosen = (0..8).map(|number| case.message(number).queue(queues[number].clone()));
    let selected = case.messages(8..16).into_iter().map(|message| {
        message.selector(|message, queues| -message.get_flag() as usize % queues.len())
    });
    let sent = send_pipelined(&producer, chosen.chain(selected).collect());
    case.assert_holds(&sent);
    assert!(sent.iter().map(|(_, receipt)| receipt.queue()).eq(queues.iter().chain(&queues)));
}

fn assert_hashes_as_java(case: &Case) {
    let odd = ["订单-42", "🚀🚀", "ключ", "é", "a b", "zzzzzzzzzzzzzzzz"].map(String::from);
    let mut keys = Vec::from_iter((0..50).map(|n| format!("order-{n}")).chain(odd));
    // This hashes to `i32::MIN`, on which the selector of 4.5.2 throws.
    keys.extend((case.version() > Version::V4_5).then(|| "polygenelubricants".to_owned()));
    let messages = keys.iter().enumerate().map(|(n, key)| case.message(n).ordering_key(key));
    let sent = send_pipelined(&case.connect(case.config()), messages.collect());
    case.assert_holds(&sent);

    let java = case.cluster.java_queues_for_keys(&case.topic, &keys).unwrap();
    let java = java.into_iter().map(|queue| Queue::new(queue.broker, queue.id));
    let ours = sent.iter().map(|(_, receipt)| receipt.queue().clone());
    assert_eq!(Vec::from_iter(ours), Vec::from_iter(java));
}

fn keys_hash_as_in_java(case: &Case) {
    // With a power of two, the high bits and the sign of a hash would not count.
    case.cluster.create_topic(&case.topic, 7).unwrap();
    assert_hashes_as_java(case);
}

fn order_topic_conf_sets_the_queues(case: &Case) {
    case.create_topic();
    case.cluster.set_order_conf(&case.topic, "broker-b:2;broker-a:1").unwrap();
    let expected = [("broker-b", 0), ("broker-b", 1), ("broker-a", 0)];
    let queues = case.connect(case.config()).queues(&case.topic).unwrap();
    assert_eq!(queues, expected.map(|(broker, id)| Queue::new(broker, id)));
    assert_hashes_as_java(case);
}

fn a_receipt_names_the_queue_that_a_priority_picks(case: &Case) {
    case.cluster.create_topic(&case.topic, 8).unwrap();
    let producer = case.connect(case.config());
    let urgent = |number| case.message(number).property("_SYS_MSG_PRIORITY_", "7");
    let sent = send_pipelined(&producer, (0..40).map(urgent).collect());
    let stored = case.wait_for(sent.len());
    for (_, receipt) in &sent {
        let copy = stored.iter().find(|copy| copy.id == *receipt.id()).expect("it is stored");
        assert_eq!((receipt.queue().id(), copy.queue.id), (7, 7));
        assert_eq!(receipt.queue_offset(), copy.queue_offset);
    }

    // The broker would take it out of its key's queue.
    let cause = refusal(producer.send(urgent(40).ordering_key("key")));
    assert_matches!(cause, Error::Invalid(_));
}

fn a_dead_broker_is_avoided_and_taken_back(case: &Case) {
    avoids(case, Health::Unreachable, Relay::stop, Relay::restart);
}

fn a_slow_broker_is_avoided_and_taken_back(case: &Case) {
    let delay = |millis| move |relay: &Relay| relay.set_delay(Duration::from_millis(millis));
    avoids(case, Health::Slow, delay(1000), delay(0));
}

fn avoids(case: &Case, health: Health, spoil: impl Fn(&Relay), heal: impl Fn(&Relay)) {
    case.create_topic();
    let relay = Relay::start(case.cluster.broker(1).address());
    spoil(&relay);
    let producer = case.connect(reroute(case.config(), "broker-b", relay.address()));
    let mut sent = Vec::new();
    eventually("broker-b is blamed", || {
        sent.extend(send_each(&producer, case.messages(0..1)));
        producer.stats().brokers[1].health == health
    });
    eventually("broker-b is avoided", || !reaches(case, &producer, "broker-b", &mut sent));
    heal(&relay);
    eventually("broker-b is back", || reaches(case, &producer, "broker-b", &mut sent));
    case.assert_holds(&sent);
}

/// Sends once for each of eight queues, and tells whether `broker` got any.
pub(crate) fn reaches(
    case: &Case,
    producer: &Producer,
    broker: &str,
    sent: &mut Vec<Sent>,
) -> bool {
    let round = send_each(producer, case.messages(0..8));
    sent.extend_from_slice(&round);
    round.iter().any(|(_, receipt)| receipt.queue().broker() == broker)
}

#[test]
fn a_static_topic_keeps_its_queues_across_a_move() {
    let (cluster, topic) = (shared_cluster(Version::V5), "static");
    cluster.create_static_topic(topic, 4).unwrap();
    let cases = Runtime::ALL.map(|runtime| Case { cluster, runtime, topic: topic.into() });
    let producers = cases.each_ref().map(|case| case.connect(case.config()));
    let round = || {
        let sends = cases.iter().zip(&producers).flat_map(|(case, producer)| {
            let keyed = (0..8).map(|n| case.message(n).ordering_key(n.to_string())).collect();
            [send_each(producer, keyed), send_merged(producer, case.messages(0..200))].concat()
        });
        Vec::from_iter(sends)
    };
    let before = round();
    cluster.move_static_topic(topic, 1).unwrap();
    let after = round();
    assert!(before.iter().any(|(_, receipt)| receipt.queue().broker() == "broker-a"));
    assert!(after.iter().all(|(_, receipt)| receipt.queue().broker() == "broker-b"));

    let stored = cluster.read(topic).unwrap();
    assert_eq!(stored.len(), before.len() + after.len());
    for (message, receipt) in before.iter().chain(&after) {
        let copy = stored.iter().find(|copy| copy.id == *receipt.id()).expect("it is stored");
        assert_content(copy, message);
        assert_eq!(
            (receipt.queue().id(), receipt.queue_offset()),
            (copy.queue.id, copy.queue_offset)
        );
        if let Some(key) = message.get_ordering_key() {
            assert_eq!(cluster.java_queues_for_keys(topic, &[key]).unwrap()[0].id, copy.queue.id);
        }
    }
}
