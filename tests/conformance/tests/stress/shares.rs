//! Queues get equal shares of messages, however those are merged.

use std::collections::BTreeMap;

use rmq_conformance::{Producer, Runtime, on_every_runtime};
use rmq_testkit::Cluster;

use crate::support::*;
use crate::{defaults, take_machine};

on_every_runtime!(callers_share_the_queues, a_burst_is_spread);
long_forms!(shares_over_two_brokers);

/// The fewest and the most messages in any of eight queues.
fn extremes(outcomes: Vec<Outcome>) -> (usize, usize) {
    let mut shares = BTreeMap::<_, usize>::new();
    for receipt in outcomes.into_iter().map(Result::unwrap) {
        *shares.entry(receipt.queue().to_string()).or_default() += 1;
    }
    let fewest = if shares.len() == 8 { *shares.values().min().unwrap() } else { 0 };
    (fewest, *shares.values().max().unwrap())
}

fn assert_callers_share(producer: &Producer, count: usize) {
    let (fewest, most) = extremes(producer.send_concurrently(numbered(count), 64));
    eprintln!("{}, 64 callers: shares from {fewest} to {most}", producer.runtime());
    assert!(most * 10 <= fewest * 11);
}

fn assert_burst_is_spread(producer: &Producer) {
    let (fewest, most) = extremes(producer.pump(numbered(1000), 1000));
    eprintln!("{}, a burst of 1,000: shares from {fewest} to {most}", producer.runtime());
    assert!(most <= 200);
}

/// One broker has all the queues, so that a slow machine cannot make another look better.
fn eight_queues(runtime: Runtime) -> (Cluster, Producer) {
    let cluster = plan(&["a"]).topic(TOPIC, 8).start();
    let producer = connect(runtime, config(&cluster));
    (cluster, producer)
}

fn callers_share_the_queues(runtime: Runtime) {
    let (_cluster, producer) = eight_queues(runtime);
    assert_callers_share(&producer, 8000);
}

fn a_burst_is_spread(runtime: Runtime) {
    let (_cluster, producer) = eight_queues(runtime);
    assert_burst_is_spread(&producer);
}

fn shares_over_two_brokers(runtime: Runtime) {
    let (_machine, cluster) = (take_machine(), two_brokers());
    assert_burst_is_spread(&connect(runtime, defaults(&cluster)));
    assert_callers_share(&connect(runtime, defaults(&cluster)), 32_000);
}
