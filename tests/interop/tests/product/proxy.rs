//! The remoting port of the 5.x proxy, which stands in for name servers and brokers.

use std::assert_matches;
use std::time::Duration;

use rmq_conformance::{
    Config, Error, Message, Producer, ReplyAddress, RequestError, ResponseCode, TransactionState,
};
use rmq_interop::{Topic, Version};

use crate::{
    case::{self, Case, assert_delivered, refusal, run_cases, send_each, send_merged},
    ledger::Ledger,
    time::{assert_held_back, assert_recalls, by_level, by_timer},
};

#[test]
fn through_the_proxy() {
    // A proxy relays checks and ends with no acknowledgement, so a check that overtakes the answer
    // to the last one makes a second copy. Apache's own interval is 30 s.
    let builder = case::builder(Version::V5).broker_property("transactionCheckInterval", 15_000);
    run_cases!(
        &builder.proxy().start().unwrap(),
        [
            plain_merged_batched_and_oneway,
            ordering_keys,
            a_fifo_topic_needs_the_sharding_key,
            delay_levels,
            timers,
            recall,
            transactions_and_check_backs,
            an_idle_producer_settles_for_a_closed_one,
            a_topic_of_another_type_refuses,
            request_reply_is_not_served,
        ]
    );
}

/// Creates the topic with a `message.type`, which the proxy enforces.
fn config(case: &Case, message_type: &str) -> Config {
    let topic = Topic::new(&case.topic, 4).attribute("message.type", message_type);
    case.cluster.put_topic(&topic).unwrap();
    case.config_at(case.cluster.proxy().unwrap().address())
}

fn start(case: &Case, message_type: &str) -> Producer {
    case.connect(config(case, message_type))
}

fn plain_merged_batched_and_oneway(case: &Case) {
    let producer = start(case, "NORMAL");
    let sent = case.send_every_way(&producer);
    case.assert_holds(&sent);
    assert_eq!(producer.stats().brokers[0].address, case.cluster.proxy().unwrap().address().into());
    producer.send_oneway(case.message(0)).unwrap();
    case.wait_for(sent.len() + 1);
}

fn ordering_keys(case: &Case) {
    let messages = case.messages(0..200).into_iter().map(|message| message.ordering_key("key"));
    let sent = send_merged(&start(case, "NORMAL"), messages.collect());
    case.assert_holds(&sent);
    assert!(sent.iter().map(|(_, receipt)| receipt.queue_offset()).eq(0..sent.len() as u64));
}

#[track_caller]
fn assert_code(cause: Error, code: ResponseCode) {
    assert_matches!(&cause, Error::Failed(attempt) if attempt.code() == Some(code));
}

fn a_fifo_topic_needs_the_sharding_key(case: &Case) {
    let producer = start(case, "FIFO");
    let message = || Message::new(&case.topic, "body").ordering_key("key");
    let cause = refusal(producer.send(message()));
    assert!(cause.to_string().contains("give it a `message_group`"), "{cause}");
    let outcomes = producer.pump(vec![message().property("__SHARDINGKEY", "key"); 30], usize::MAX);
    let ids = outcomes.into_iter().map(|outcome| outcome.unwrap().id().to_string());
    assert_eq!(Vec::from_iter(case.read().into_iter().map(|copy| copy.id)), Vec::from_iter(ids));
}

fn delay_levels(case: &Case) {
    assert_held_back(case, &start(case, "DELAY"), by_level);
}

fn timers(case: &Case) {
    assert_held_back(case, &start(case, "DELAY"), by_timer);
}

fn recall(case: &Case) {
    assert_recalls(case, &start(case, "DELAY"));
}

fn transactions_and_check_backs(case: &Case) {
    let ledger = Ledger::connect(case, config(case, "TRANSACTION"));
    let committed = ledger.commit(case.message(0));
    ledger.step(case.message(1), TransactionState::Rollback).0.rollback().unwrap();
    let sent = [committed, ledger.commit_by_check(case.compressible(2))];
    assert_delivered(&case.wait_for(2), &sent);
}

/// The proxy relays a group's checks only once it has seen a half, and forgets when the group leaves.
fn an_idle_producer_settles_for_a_closed_one(case: &Case) {
    let config = config(case, "TRANSACTION");
    let first = Ledger::connect(case, config.clone());
    let committed = first.commit(case.message(0));
    let (open, abandoned) = first.step(case.message(1), TransactionState::Commit);
    drop(open);
    first.close().unwrap();

    let (heir, sent) = (Ledger::connect(case, config), [committed, abandoned]);
    for (_, receipt) in &sent {
        heir.write(&receipt.id(), TransactionState::Commit);
    }
    assert_delivered(&case.wait_for(2), &sent);
    assert_eq!(heir.stats().accepted, 0);
}

fn a_topic_of_another_type_refuses(case: &Case) {
    let producer = start(case, "NORMAL");
    let cause = refusal(producer.send(by_level(case.message(0))));
    assert!(cause.to_string().contains("send it with no delay"), "{cause}");
    case.assert_holds(&[]);
}

/// Brokers push a reply only to a client of their own, and the proxy does not take replies.
fn request_reply_is_not_served(case: &Case) {
    let producer = start(case, "NORMAL");
    case.cluster.java_respond(&case.topic, b"re: ", Duration::ZERO).unwrap();
    send_each(&producer, case.messages(0..1));
    let error = producer.request(case.message(1).timeout(Duration::from_secs(10))).unwrap_err();
    let RequestError::NoReply { receipt, .. } = error else { panic!("{error}") };

    let request = case.read().into_iter().find(|copy| copy.id == *receipt.id()).unwrap();
    let to = ReplyAddress::from_properties(|name| request.properties.get(name)).unwrap();
    assert_code(refusal(producer.send(Message::reply(to, "pong"))), ResponseCode::UNSUPPORTED);
}
