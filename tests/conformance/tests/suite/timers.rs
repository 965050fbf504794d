//! Messages that wait for a time, and requests that wait for a reply.

use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rmq_conformance::*;
use rmq_testkit::RequestCode;

use crate::support::*;

on_every_runtime!(
    each_kind_of_delay_reaches_the_broker,
    an_old_broker_never_gets_a_timer,
    a_timer_can_be_recalled_once,
    a_request_gets_its_own_reply,
    a_late_reply_leaks_nothing,
    close_ends_the_wait_for_a_reply,
    an_old_broker_never_gets_a_request,
);

const HOUR: Duration = Duration::from_hours(1);

fn each_kind_of_delay_reaches_the_broker(runtime: Runtime) {
    let (cluster, producer) = start(runtime);
    let time = SystemTime::now() + HOUR;
    let millis = time.duration_since(UNIX_EPOCH).unwrap().as_millis().to_string();
    let cases = [
        (message(0).delay_level(3), "DELAY", "3"),
        (message(1).delay(HOUR), "TIMER_DELAY_MS", "3600000"),
        (message(2).deliver_at(time), "TIMER_DELIVER_MS", &millis),
    ];
    for (message, name, value) in cases {
        let receipt = producer.send(message).unwrap();
        let waiting = cluster.broker("a").scheduled().pop().unwrap().message;
        assert_eq!((waiting.id(), waiting.property(name)), (&*receipt.id(), Some(value)));
        assert_eq!(waiting.queue_id, receipt.queue().id());
    }
    assert!(cluster.messages(TOPIC).is_empty());
}

fn an_old_broker_never_gets_a_timer(runtime: Runtime) {
    let cluster = two_brokers();
    cluster.broker("a").configure(|broker| broker.dialect.version = Version::V4_9_8);
    let producer = connect(runtime, config(&cluster));
    let error = producer.send(message(0).delay(HOUR).queue(Queue::new("a", 0))).unwrap_err();
    assert_matches!(error.cause(), Error::TimersUnsupported { broker } if broker == "a");
    numbered(8).for_each(|message| drop(producer.send(message.delay(HOUR)).unwrap()));

    assert_eq!(cluster.broker("b").scheduled().len(), 8);
    assert!(cluster.broker("a").requests(SEND).is_empty());
}

fn a_timer_can_be_recalled_once(runtime: Runtime) {
    let (cluster, producer) = start(runtime);
    let receipt = producer.send(message("recalled").delay(HOUR)).unwrap();
    producer.send(message("kept").delay(HOUR)).unwrap();
    // As text, and by a producer that has never seen the topic.
    let handle = receipt.recall_handle().unwrap().to_string().parse().unwrap();
    connect(runtime, config(&cluster)).recall(&handle).unwrap();
    assert_mentions(producer.recall(&handle).unwrap_err(), &["recall failed"]);

    cluster.broker("a").deliver_scheduled();
    assert_eq!(bodies(&cluster), ["kept"]);
}

fn a_request_gets_its_own_reply(runtime: Runtime) {
    let (cluster, producer) = start(runtime);
    let responder = connect(runtime, config(&cluster));
    thread::scope(|scope| {
        for body in ["small".to_owned(), "compressed ".repeat(1000)] {
            let producer = &producer;
            scope.spawn(move || {
                let reply = producer.request(message(&body)).unwrap();
                assert!(*reply.body() == body.to_uppercase());
                assert_eq!(reply.get_property("from"), Some("responder"));
            });
        }
        for request in cluster.wait_for_messages(TOPIC, 2).iter().rev() {
            let to = ReplyAddress::from_properties(|name| request.property(name)).unwrap();
            let reply = Message::reply(to, request.text().to_uppercase());
            responder.send(reply.property("from", "responder")).unwrap();
        }
    });
    assert_eq!(cluster.broker("a").requests(RequestCode::SEND_REPLY).len(), 2);
}

fn a_late_reply_leaks_nothing(runtime: Runtime) {
    let (cluster, producer) = start(runtime);
    warm_up(&producer, &cluster);
    let error = producer.request(message(0).timeout(3 * BRIEF)).unwrap_err();
    let RequestError::NoReply { receipt, cause } = error else { panic!("{error}") };
    assert_matches!(*cause, Error::TimedOut(Waiting::Reply));

    let broker = cluster.broker("a");
    assert!(broker.reply_to(&stored_at(&cluster, &[receipt])[0], "late"));
    // A real broker waits for this acknowledgement.
    broker.wait_for_request(|frame| frame.code().is_none());
    assert_eq!(producer.stats().replies_awaited, 0);
}

fn close_ends_the_wait_for_a_reply(runtime: Runtime) {
    let (_cluster, producer) = start(runtime);
    thread::scope(|scope| {
        let request = scope.spawn(|| producer.request(message(0)));
        eventually("the request's receipt", || producer.stats().acknowledged == 1);
        producer.close_within(BRIEF).unwrap();
        let error = request.join().unwrap().unwrap_err();
        assert_matches!(error, RequestError::NoReply { cause, .. } if matches!(*cause, Error::Closed));
    });
}

fn an_old_broker_never_gets_a_request(runtime: Runtime) {
    let cluster = plan(&["a"]).version(Version::V4_5_2).start();
    let result = connect(runtime, config(&cluster)).request(message(0));
    let Err(RequestError::Send(error)) = result else { panic!("{result:?}") };
    assert_matches!(error.cause(), Error::RequestsUnsupported { .. });
    assert!(sends(&cluster).is_empty());
}
