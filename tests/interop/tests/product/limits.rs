//! What brokers refuse, and that a refusal means that nothing is stored.

use std::assert_matches;
use std::time::Duration;

use rmq_conformance::{Error, InvalidMessage, Message, ResponseCode, Stored};
use rmq_interop::{Topic, Version};

use crate::case::{Case, assert_delivered, refusal, send_each, send_merged};

const MAX_BODY: usize = 4 << 20;

on_shared_clusters! {
    body_size: all,
    batch_size: all,
    properties_size: all,
    topic_length: all,
    a_compaction_topic_needs_keys: [V5],
}

fn sized(case: &Case, size: usize) -> Message {
    Message::new(&case.topic, vec![b'x'; size])
}

#[track_caller]
fn assert_illegal(cause: Error) {
    let is_illegal = |code| code == Some(ResponseCode::MESSAGE_ILLEGAL);
    assert_matches!(&cause, Error::Failed(attempt) if is_illegal(attempt.code()));
}

fn body_size(case: &Case) {
    case.create_topic();
    let producer = case.connect(case.config().compress(false));
    let cause = refusal(producer.send(sized(case, MAX_BODY + 1)));
    assert_matches!(cause, Error::Invalid(InvalidMessage::TooLarge { .. }));
    let lenient = case.connect(case.config().compress(false).max_body_size(2 * MAX_BODY));
    assert_illegal(refusal(lenient.send(sized(case, MAX_BODY + 1))));

    let mut largest = sized(case, MAX_BODY);
    if case.version() == Version::V4_5 {
        // Its limit is on the whole record.
        assert_illegal(refusal(producer.send(largest)));
        largest = sized(case, MAX_BODY - 1024);
    }
    let receipt = producer.send(largest.clone()).unwrap();
    let stored = case.cluster.read_compact(&case.topic).unwrap();
    assert_eq!(Vec::from_iter(stored.iter().map(|copy| &*copy.id)), [&*receipt.id()]);
    assert!(stored[0].body == largest.body());
}

fn batch_size(case: &Case) {
    let batch = || vec![sized(case, 1 << 20); 5];
    let cause = refusal(case.start().send_batch(batch()));
    assert_matches!(cause, Error::Invalid(InvalidMessage::TooLarge { .. }));
    let lenient = case.connect(case.config().max_body_size(2 * MAX_BODY));
    let cause = refusal(lenient.send_batch(batch()));
    assert_matches!(cause, Error::Failed(_));
    case.assert_holds(&[]);
}

/// Brokers add properties of their own, so their limit lies a little below the format's.
fn properties_size(case: &Case) {
    case.create_topic();
    let producer = case.connect(case.config().linger(Duration::from_millis(50)));
    let sizes = [31_000, 32_000, 32_400].into_iter().chain((32_600..32_800).step_by(20));
    let messages: Vec<_> =
        sizes.map(|size| sized(case, 1).property("p", "v".repeat(size))).collect();
    let mut sent = Vec::new();
    for (message, outcome) in messages.iter().zip(producer.pump(messages.clone(), usize::MAX)) {
        match outcome {
            Ok(receipt) => sent.push((message.clone(), receipt)),
            Err(error) => assert_eq!(error.stored(), Stored::No, "{error}"),
        }
    }
    assert!((4..messages.len()).contains(&sent.len()), "{} were stored", sent.len());
    case.assert_holds(&sent);
}

fn topic_length(case: &Case) {
    let case = Case { topic: format!("{:_<127}", case.topic), ..*case };
    let producer = case.start();
    let cause = refusal(producer.send(Message::new(format!("{}_", case.topic), "body")));
    assert_matches!(cause, Error::Invalid(InvalidMessage::Topic { .. }));
    case.assert_holds(&case.send_every_way(&producer));
}

/// The broker looks for a key only in a message that comes alone.
fn a_compaction_topic_needs_keys(case: &Case) {
    let topic = Topic::new(&case.topic, 1).attribute("cleanup.policy", "COMPACTION");
    case.cluster.put_topic(&topic.on_broker(0)).unwrap();
    let producer = case.connect(case.config().linger(Duration::from_millis(50)));
    let keyless = || vec![sized(case, 10); 50];
    let keyed = |numbers: std::ops::Range<usize>| {
        numbers.map(|number| sized(case, 10).key(number.to_string())).collect()
    };

    let refuses_keyless = || {
        let outcomes = producer.pump(keyless(), usize::MAX);
        outcomes.into_iter().map(refusal).for_each(assert_illegal);
    };
    refuses_keyless();
    let sent = [send_each(&producer, keyed(0..1)), send_merged(&producer, keyed(1..50))].concat();
    refuses_keyless();
    // Such a topic is read from a log of its own, so its offset ids differ from the receipts'.
    assert_delivered(&case.wait_for(sent.len()), &sent);
}
