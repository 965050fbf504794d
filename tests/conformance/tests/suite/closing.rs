//! Closing and dropping lose nothing silently.

use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use rmq_conformance::*;
use rmq_testkit::{Reply, RequestCode};

use crate::support::*;

on_every_runtime!(
    close_stops_intake_and_drains,
    close_fails_what_is_left_at_its_limit,
    close_turns_away_those_who_wait_for_room,
    close_ends_a_linger_and_runs_the_callbacks,
    dropping_the_last_handle_drains,
    dropping_settles_every_waiter_when_the_broker_is_silent,
    a_message_may_hold_the_last_handle,
    a_message_may_hold_the_last_handle_of_another_producer,
    oneway_frames_come_before_the_end_of_the_stream,
);

fn close_stops_intake_and_drains(runtime: Runtime) {
    let (cluster, producer) = start(runtime);
    let (name_server, broker) = (cluster.name_server(0), cluster.broker("a"));
    hold(&name_server, GET_ROUTE);
    let deliveries = enqueue_all(&producer, numbered(100));
    thread::scope(|scope| {
        let closers = [(); 2].map(|()| scope.spawn(|| producer.clone().close()));
        let is_closed = |error: SendError| matches!(error.cause(), Error::Closed);
        eventually("the intake to stop", || {
            producer.try_enqueue(message("x")).is_err_and(is_closed)
        });
        let_go(&name_server);
        closers.into_iter().for_each(|closer| closer.join().unwrap().unwrap());
    });
    assert!(deliveries.iter().all(Delivery::is_settled));
    assert_eq!(stored_at(&cluster, &wait_all(deliveries)).len(), 100);

    broker.wait_for_open_connections(0);
    name_server.wait_for_open_connections(0);
    assert_eq!(broker.requests(RequestCode::UNREGISTER).len(), 1);
    assert_matches!(producer.queues(TOPIC), Err(Error::Closed));
    assert_matches!(producer.flush(), Err(Error::Closed));
    producer.close().unwrap();
}

fn close_fails_what_is_left_at_its_limit(runtime: Runtime) {
    let (cluster, producer) = start(runtime);
    cluster.broker("a").always(SEND, Reply::normal().unanswered());
    let deliveries = enqueue_all(&producer, numbered(100));
    cluster.wait_for_messages(TOPIC, 1);
    let began = Instant::now();
    assert_matches!(producer.close_within(BRIEF), Err(Error::Undelivered { count: 100 }));
    assert!((BRIEF..PATIENCE / 2).contains(&began.elapsed()));

    cluster.broker("a").wait_for_open_connections(0);
    let stored = cluster.messages(TOPIC);
    for delivery in deliveries {
        let is_stored = stored.iter().any(|stored| stored.id() == &*delivery.id());
        let error = delivery.wait().unwrap_err();
        assert_matches!(error.cause(), Error::Closed);
        assert!(!is_stored || error.stored() == Stored::Maybe);
    }
}

fn close_turns_away_those_who_wait_for_room(runtime: Runtime) {
    let (cluster, producer) = start_with(runtime, |config| config.max_held_messages(1));
    hold(&cluster.broker("a"), SEND);
    let held = producer.enqueue(message(0)).unwrap();
    thread::scope(|scope| {
        let waiter = scope.spawn(|| producer.enqueue(message(1)));
        cluster.wait_for_messages(TOPIC, 1);
        scope.spawn(|| producer.close().unwrap());
        assert_matches!(waiter.join().unwrap().unwrap_err().cause(), Error::Closed);
        let_go(&cluster.broker("a"));
    });
    held.wait().unwrap();
}

fn close_ends_a_linger_and_runs_the_callbacks(runtime: Runtime) {
    let (_cluster, producer) = start_with(runtime, |config| config.linger(PATIENCE / 2));
    let (sender, outcome) = mpsc::channel();
    producer.enqueue_with(message(0), move |outcome| sender.send(outcome).unwrap()).unwrap();
    producer.close_within(PATIENCE / 4).unwrap();
    outcome.try_recv().unwrap().unwrap();
}

fn dropping_the_last_handle_drains(runtime: Runtime) {
    let (cluster, producer) = start(runtime);
    let clone = producer.clone();
    drop(producer);
    let deliveries = enqueue_all(&clone, numbered(100));
    drop(clone);
    if runtime == Runtime::Blocking {
        assert!(deliveries.iter().all(Delivery::is_settled));
    }
    assert_eq!(stored_at(&cluster, &wait_all(deliveries)).len(), 100);
    cluster.broker("a").wait_for_open_connections(0);
}

fn dropping_settles_every_waiter_when_the_broker_is_silent(runtime: Runtime) {
    let cluster = one_broker();
    let producer = runtime.connect_lazy(config(&cluster).timeout(BRIEF)).unwrap();
    cluster.broker("a").always(SEND, Reply::silent());
    let delivery = producer.enqueue(message(0).timeout(PATIENCE)).unwrap();
    drop(producer);
    assert_matches!(delivery.wait().unwrap_err().cause(), Error::Closed);
    cluster.broker("a").wait_for_open_connections(0);
}

fn a_message_may_hold_the_last_handle(runtime: Runtime) {
    let (cluster, producer) = start(runtime);
    hold(&cluster.broker("a"), SEND);
    let held = producer.clone();
    let selector =
        move |_: &Message, queues: &[Queue]| held.stats().retries as usize % queues.len();
    let delivery = producer.enqueue(message(0).selector(selector)).unwrap();
    drop(producer);
    let_go(&cluster.broker("a"));
    delivery.wait().unwrap();
    cluster.broker("a").wait_for_open_connections(0);
}

fn a_message_may_hold_the_last_handle_of_another_producer(runtime: Runtime) {
    let ((cluster, producer), (other_cluster, other)) = (start(runtime), start(runtime));
    hold(&cluster.broker("a"), SEND);
    other_cluster.broker("a").always(SEND, Reply::normal().after(BRIEF));
    let theirs = other.enqueue(message(0)).unwrap();
    let selector =
        move |_: &Message, queues: &[Queue]| other.stats().retries as usize % queues.len();
    let ours = producer.enqueue(message(0).selector(selector)).unwrap();
    let_go(&cluster.broker("a"));
    ours.wait().unwrap();
    producer.close().unwrap();
    assert!(runtime != Runtime::Blocking || theirs.is_settled());
    theirs.wait().unwrap();
    other_cluster.broker("a").wait_for_open_connections(0);
}

fn oneway_frames_come_before_the_end_of_the_stream(runtime: Runtime) {
    let (cluster, producer) = start(runtime);
    numbered(3).for_each(|message| producer.send_oneway(message).unwrap());
    drop(producer);
    cluster.wait_for_messages(TOPIC, 3);
    cluster.broker("a").wait_for_open_connections(0);
    assert_eq!(bodies(&cluster), ["0", "1", "2"]);
}
