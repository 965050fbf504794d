//! Messages that wait leave together, and are none the worse for it.

use std::time::Instant;

use rmq_conformance::*;
use rmq_testkit::{Cluster, Request};

use crate::support::*;

on_every_runtime!(
    messages_behind_a_busy_window_merge_and_keep_their_receipts,
    a_merged_request_stays_under_the_limit,
    messages_with_no_key_merge_once_one_is_stored,
    merging_can_be_turned_off,
    a_linger_ends_by_itself,
    flush_ends_a_linger,
    what_a_broker_must_act_on_goes_alone,
    a_refused_merge_is_sent_singly_without_using_an_attempt,
);

/// Enqueues all of `messages` while the broker answers none.
fn send_backlog(
    cluster: &Cluster,
    producer: &Producer,
    messages: impl IntoIterator<Item = Message>,
) -> Vec<Outcome> {
    hold(&cluster.broker("a"), SEND);
    let deliveries = enqueue_all(producer, messages);
    let_go(&cluster.broker("a"));
    deliveries.into_iter().map(Delivery::wait).collect()
}

fn lingering(runtime: Runtime, change: fn(Config) -> Config) -> (Cluster, Producer) {
    start_with(runtime, |config| change(config).linger(PATIENCE / 2))
}

/// Adds a key, without which a message merges only once its topic is known to take such.
fn send_together(producer: &Producer, messages: impl IntoIterator<Item = Message>) -> Vec<Outcome> {
    let deliveries = enqueue_all(producer, messages.into_iter().map(|message| message.key("k")));
    producer.flush().unwrap();
    deliveries.into_iter().map(Delivery::wait).collect()
}

fn messages_behind_a_busy_window_merge_and_keep_their_receipts(runtime: Runtime) {
    let (cluster, producer) = start(runtime);
    let messages = (0..500).map(|n| message(n).tag(format!("t{n}")).key(format!("k{n}")).flag(n));
    let outcomes = send_backlog(&cluster, &producer, messages);
    let receipts: Vec<_> = outcomes.into_iter().map(Result::unwrap).collect();

    for (stored, n) in stored_at(&cluster, &receipts).iter().zip(0..) {
        assert_eq!((stored.text(), stored.flag), (n.to_string(), n));
        assert_eq!(
            (stored.tag(), stored.keys()),
            (Some(&*format!("t{n}")), vec![&*format!("k{n}")])
        );
    }
    let requests = sends(&cluster).len();
    assert!(requests <= 5, "{requests} requests");
    assert_eq!(producer.stats().batch_sizes.iter().sum::<u64>(), requests as u64);
}

fn a_merged_request_stays_under_the_limit(runtime: Runtime) {
    let (cluster, producer) = lingering(runtime, |config| config);
    let messages = (0..180).map(|n| message(format!("{n:1000}")).queue(Queue::new("a", 0)));
    assert!(send_together(&producer, messages).iter().all(Result::is_ok));
    let largest = sends(&cluster).iter().map(|request| request.body.len()).max().unwrap();
    assert!((120 << 10..=128 << 10).contains(&largest), "{largest} bytes");
}

/// A compaction topic refuses a message with no key, but not inside a batch.
fn messages_with_no_key_merge_once_one_is_stored(runtime: Runtime) {
    let (cluster, producer) = start(runtime);
    assert!(send_backlog(&cluster, &producer, numbered(100)).iter().all(Result::is_ok));
    let sends = sends(&cluster);
    assert!(!sends[0].is_batch() && sends.len() <= 5, "{} requests", sends.len());
}

fn merging_can_be_turned_off(runtime: Runtime) {
    let (cluster, producer) = start_with(runtime, |config| config.merge(false));
    assert!(send_backlog(&cluster, &producer, numbered(50)).iter().all(Result::is_ok));
    let sends = sends(&cluster);
    assert_eq!((sends.len(), sends.iter().any(Request::is_batch)), (50, false));
}

fn a_linger_ends_by_itself(runtime: Runtime) {
    let (cluster, producer) = start_with(runtime, |config| config.linger(BRIEF));
    let began = Instant::now();
    producer.send(message(0)).unwrap();
    assert!(sends(&cluster)[0].received - began >= BRIEF);
}

fn flush_ends_a_linger(runtime: Runtime) {
    let (cluster, producer) = lingering(runtime, |config| config);
    let began = Instant::now();
    assert!(send_together(&producer, numbered(50)).iter().all(Result::is_ok));
    assert!(began.elapsed() < PATIENCE / 2);
    assert_eq!(sends(&cluster).len(), 1);
}

fn what_a_broker_must_act_on_goes_alone(runtime: Runtime) {
    let (cluster, producer) = lingering(runtime, |config| config);
    let kinds = |n| {
        [
            message("plain"),
            message("delayed").delay_level(1),
            message("timer").delay(PATIENCE),
            message("hasty").wait_for_store(false),
            Message::new(TOPIC, vec![b'0' + n; 8 << 10]),
        ]
    };
    assert!(send_together(&producer, (0..3).flat_map(kinds)).iter().all(Result::is_ok));

    assert_eq!(cluster.broker("a").scheduled().len(), 6);
    let stored = cluster.messages(TOPIC);
    assert_eq!(stored.len(), 9);
    for stored in stored {
        assert!(stored.body.len() == 5 || stored.body.len() == 8 << 10, "{:?}", stored.body_error);
        assert_eq!(stored.property("WAIT") == Some("false"), stored.body == "hasty");
    }
}

fn a_refused_merge_is_sent_singly_without_using_an_attempt(runtime: Runtime) {
    // 4.x refuses a large batch with code 13, and 5.x with code 1.
    for version in [Version::V4_9_8, Version::V5_3_3] {
        let (cluster, producer) = lingering(runtime, |config| config.max_attempts(1));
        cluster.broker("a").configure(|broker| {
            (broker.max_body_size, broker.dialect.version) = (1000, version);
        });
        let messages = (0..20).map(|n| message("x".repeat(if n == 7 { 2000 } else { 100 })));
        let outcomes = send_together(&producer, messages);

        assert!(sends(&cluster)[0].is_batch());
        let stored: Vec<_> =
            outcomes.iter().map(|o| o.as_ref().err().map(SendError::stored)).collect();
        assert_eq!(stored, Vec::from_iter((0..20).map(|n| (n == 7).then_some(Stored::No))));
        assert_eq!(cluster.messages(TOPIC).len(), 19);
    }
}
