//! Request-reply with Apache's client on the other side.

use std::{assert_matches, thread, time::Duration};

use rmq_conformance::{Error, Message, Producer, ReplyAddress, RequestError, Waiting};
use rmq_interop::{JavaMessage, StoredMessage};

use crate::{
    case::{Case, send_each},
    common::PATIENCE,
};

on_shared_clusters! {
    java_answers_requests: [V5, V4_9],
    java_gets_replies: [V5, V4_9],
    a_late_reply_leaves_nothing_behind: [V5, V4_9],
}

pub(crate) fn assert_java_answers(case: &Case, producer: &Producer) {
    case.cluster.java_respond(&case.topic, b"re: ", Duration::ZERO).unwrap();
    // Java compresses the last reply.
    for request in case.messages(0..8).into_iter().chain([case.compressible(8)]) {
        let reply = producer.request(request.clone()).unwrap();
        assert!(*reply.body() == [b"re: ", &request.body()[..]].concat());
    }
    assert_eq!(producer.stats().replies_awaited, 0);
}

pub(crate) fn assert_java_is_answered(case: &Case, producer: &Producer) {
    let body = case.compressible(0).body().clone();
    thread::scope(|scope| {
        let request = JavaMessage::new(&case.topic, "ping");
        let java = scope.spawn(move || case.cluster.java_request(&request, PATIENCE));
        producer.send(Message::reply(address(&case.wait_for(1)[0]), body.clone())).unwrap();
        assert!(java.join().unwrap().unwrap() == body);
    });
}

fn address(request: &StoredMessage) -> ReplyAddress {
    ReplyAddress::from_properties(|name| request.properties.get(name)).unwrap()
}

fn java_answers_requests(case: &Case) {
    assert_java_answers(case, &case.start());
}

fn java_gets_replies(case: &Case) {
    assert_java_is_answered(case, &case.start());
}

fn a_late_reply_leaves_nothing_behind(case: &Case) {
    let producer = case.start();
    send_each(&producer, case.messages(0..8));
    let error = producer.request(case.message(8).timeout(Duration::from_secs(5))).unwrap_err();
    let RequestError::NoReply { receipt, cause } = error else { panic!("{error}") };
    assert_matches!(*cause, Error::TimedOut(Waiting::Reply));

    // The broker acknowledges a reply once the requester has.
    let request = case.read().into_iter().find(|copy| copy.id == *receipt.id()).unwrap();
    case.connect(case.config()).send(Message::reply(address(&request), "late")).unwrap();
    let stats = producer.stats();
    assert_eq!((stats.replies_awaited, stats.held_bytes), (0, 0));
}
