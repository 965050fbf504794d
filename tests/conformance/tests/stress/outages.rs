//! Brokers that are away or slow, connections that are forgotten, and a process that is stopped.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use rmq_conformance::{
    Bytes, Config, Delivery, Message, Producer, Runtime, Stored, on_every_runtime,
};
use rmq_testkit::{Cluster, Relay, Reply, RequestCode};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::child::Child;
use crate::support::*;
use crate::{defaults, share_machine, take_machine};

on_every_runtime!(
    an_outage_within_the_timeout_fails_nothing,
    a_send_survives_a_forgotten_connection,
    oneway_sends_leave_a_forgotten_connection,
    slow_answers_make_no_duplicates,
    a_stop_within_the_timeout_makes_no_duplicates,
    a_stop_past_the_deadline_loses_no_answer,
);
long_forms!(an_outage_of_30_s, answers_in_60_of_140_ms);

/// Stops every broker, and has `try_enqueue` accept 32 MiB.
fn fill_during_outage(cluster: &Cluster, producer: &Producer, body_size: usize) -> Vec<Delivery> {
    warm_up(producer, cluster);
    cluster.brokers().iter().for_each(|broker| broker.stop());
    let (body, count) = (Bytes::from(noise(body_size)), (32 << 20) / body_size);
    let accept = |number| match producer.try_enqueue(Message::new(TOPIC, body.clone())) {
        Ok(delivery) => delivery,
        Err(error) => panic!("message {number} of {count} was refused: {error}"),
    };
    (0..count).map(accept).collect()
}

fn an_outage_within_the_timeout_fails_nothing(runtime: Runtime) {
    let (cluster, connects) = (two_brokers(), Arc::new(AtomicUsize::new(0)));
    let counter = connects.clone();
    let config = config(&cluster).compress(false).rewrite_address(move |_, address| {
        counter.fetch_add(1, SeqCst);
        address.clone()
    });
    let producer = connect(runtime, config);
    let deliveries = fill_during_outage(&cluster, &producer, 16 << 10);
    eventually("more refused connects than attempts", || connects.load(SeqCst) >= 2 + 2 * 4);

    cluster.brokers().iter().for_each(|broker| broker.restart());
    stored_at(&cluster, &wait_all(deliveries));
}

fn an_outage_of_30_s(runtime: Runtime) {
    let (_machine, cluster) = (share_machine(), two_brokers());
    let producer = connect(runtime, defaults(&cluster).timeout(Duration::from_mins(1)));
    let began = Instant::now();
    let deliveries = fill_during_outage(&cluster, &producer, 1024);
    thread::sleep(Duration::from_secs(30).saturating_sub(began.elapsed()));

    let (before, returned) = (producer.stats().acknowledged, Instant::now());
    cluster.brokers().iter().for_each(|broker| broker.restart());
    eventually("sending to resume", || producer.stats().acknowledged > before);
    let (resumed, count) = (returned.elapsed(), deliveries.len());
    let failed = deliveries.into_iter().filter_map(|delivery| delivery.wait().err()).count();
    eprintln!("{runtime}, outage of 30 s: {failed} of {count} failed, resumed in {resumed:.2?}");
    assert!(failed == 0 && resumed < Duration::from_secs(1));
}

/// One broker, and a producer whose connection to it has been forgotten on the way.
fn forgotten(runtime: Runtime, change: fn(Config) -> Config) -> (Cluster, Relay, Producer) {
    let cluster = one_broker();
    let relay = Relay::start(cluster.broker("a").address());
    cluster.broker("a").advertise(relay.address());
    let producer = connect(runtime, change(retrying(&cluster)));
    warm_up(&producer, &cluster);
    relay.forget_connections();
    (cluster, relay, producer)
}

fn a_send_survives_a_forgotten_connection(runtime: Runtime) {
    let (cluster, _relay, producer) =
        forgotten(runtime, |config| config.timeout(Duration::from_secs(15)));
    producer.send(message("again")).unwrap();
    assert_eq!(bodies(&cluster), ["warm", "again"]);
}

fn oneway_sends_leave_a_forgotten_connection(runtime: Runtime) {
    let (cluster, _relay, producer) =
        forgotten(runtime, |config| config.heartbeat_interval(Duration::from_secs(1)));
    eventually("a one-way message to arrive", || {
        // One may fail while the connection is being replaced.
        let _ = producer.send_oneway(message("one way"));
        thread::sleep(Duration::from_millis(100));
        bodies(&cluster).len() > 1
    });
    producer.send(message("two ways")).unwrap();
}

/// How many copies too many two brokers store when they answer sends after `delay`.
fn duplicates(runtime: Runtime, timeout: Duration, delay: Duration, rounds: usize) -> usize {
    let cluster = two_brokers();
    let producer = connect(runtime, config(&cluster));
    warm_up(&producer, &cluster);
    for broker in cluster.brokers() {
        broker.always(SEND, Reply::normal().after(delay));
        broker.always(RequestCode::SEND_BATCH, Reply::normal().after(delay));
    }
    let messages = numbered(8 * rounds).map(|message| message.timeout(timeout));
    let outcomes = producer.send_concurrently(messages, 8);
    outcomes.into_iter().for_each(|outcome| drop(outcome.unwrap()));
    bodies(&cluster).len() - 2 - 8 * rounds
}

fn slow_answers_make_no_duplicates(runtime: Runtime) {
    assert_eq!(duplicates(runtime, Duration::from_secs(12), Duration::from_millis(4500), 1), 0);
}

fn answers_in_60_of_140_ms(runtime: Runtime) {
    let _machine = take_machine();
    let duplicates = duplicates(runtime, Duration::from_millis(140), Duration::from_millis(60), 25);
    eprintln!("{runtime}, answers in 60 of 140 ms: {duplicates} duplicates of 200");
    assert_eq!(duplicates, 0);
}

fn while_stopped(child: &Child, work: impl FnOnce()) {
    let process = Pid::from_child(&child.0);
    kill_process(process, Signal::STOP).unwrap();
    let (_, status) = waitpid(Some(process), WaitOptions::UNTRACED).unwrap().unwrap();
    assert!(status.stopped());
    work();
    kill_process(process, Signal::CONT).unwrap();
}

const STOP_TIMEOUT: Duration = Duration::from_secs(8);

/// The answers to all that is in flight reach a process that is stopped for `pause`.
fn assert_survives_a_stop(runtime: Runtime, pause: Duration) {
    if let Some(name_servers) = Child::input() {
        let producer = connect(runtime, config_for(name_servers).timeout(STOP_TIMEOUT));
        let outcomes = producer.pump(numbered(100), 100);
        assert!(outcomes.iter().any(Result::is_ok));
        // What was still waiting for its turn may have expired.
        for error in outcomes.into_iter().filter_map(Result::err) {
            assert_eq!(error.stored(), Stored::No, "{error}");
        }
        return;
    }
    let cluster = two_brokers();
    for broker in cluster.brokers() {
        hold(&broker, SEND);
        hold(&broker, RequestCode::SEND_BATCH);
    }
    let child = Child::start(&cluster.name_servers());
    cluster.wait_for_messages(TOPIC, 1);
    // A stop in mid-write would leave a request that only its own deadline can settle.
    thread::sleep(STOP_TIMEOUT / 8);
    while_stopped(&child, || {
        cluster.brokers().iter().for_each(|broker| let_go(broker));
        thread::sleep(pause);
    });
    child.assert_passes_within(PATIENCE);
    let stored = bodies(&cluster);
    assert_eq!(HashSet::<_>::from_iter(&stored).len(), stored.len(), "some are stored twice");
}

fn a_stop_within_the_timeout_makes_no_duplicates(runtime: Runtime) {
    assert_survives_a_stop(runtime, STOP_TIMEOUT / 2);
}

fn a_stop_past_the_deadline_loses_no_answer(runtime: Runtime) {
    assert_survives_a_stop(runtime, STOP_TIMEOUT * 9 / 8);
}
