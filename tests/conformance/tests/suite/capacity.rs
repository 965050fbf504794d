//! Memory is bounded, callers wait at the bound, and callbacks may do what they like.

use std::sync::mpsc;
use std::thread;

use rmq_conformance::*;

use crate::support::*;

on_every_runtime!(
    callers_wait_at_the_bound_and_give_their_place_back,
    bytes_are_bounded_and_a_larger_message_goes_alone,
    a_broker_that_stops_reading_gets_only_whole_frames,
    a_slow_broker_slows_the_caller_and_expires_nothing,
    slow_callbacks_slow_the_caller,
    a_panic_in_a_callback_changes_nothing,
    a_callback_may_send_and_flush,
    a_callback_may_enqueue_into_a_full_producer,
    a_callback_may_close,
    a_callback_may_drop_the_last_handle,
);

#[track_caller]
fn assert_full(producer: &Producer, message: Message) {
    assert_matches!(producer.try_enqueue(message).unwrap_err().cause(), Error::Full);
}

fn callers_wait_at_the_bound_and_give_their_place_back(runtime: Runtime) {
    let (cluster, producer) = start_with(runtime, |config| config.max_held_messages(4));
    let broker = cluster.broker("a");
    hold(&broker, SEND);
    let held = enqueue_all(&producer, numbered(4));
    assert_full(&producer, message(4));
    let impatient = numbered(1000).map(|message| message.timeout(OFTEN));
    for outcome in producer.send_concurrently(impatient, 200) {
        let error = outcome.unwrap_err();
        assert_matches!(
            (error.cause(), error.stored()),
            (Error::TimedOut(Waiting::Room), Stored::No)
        );
    }
    thread::scope(|scope| {
        let patient = scope.spawn(|| producer.enqueue(message("patient")).unwrap().wait());
        assert_eq!(producer.stats().held_messages, 4);
        let_go(&broker);
        patient.join().unwrap().unwrap();
    });
    wait_all(held);

    hold(&broker, SEND);
    let again = numbered(4).map(|message| producer.try_enqueue(message).unwrap()).collect();
    let_go(&broker);
    wait_all(again);
    assert_eq!(cluster.messages(TOPIC).len(), 9);
}

fn bytes_are_bounded_and_a_larger_message_goes_alone(runtime: Runtime) {
    let (cluster, producer) =
        start_with(runtime, |config| config.max_held_bytes(1 << 20).compress(false));
    let sized = |len| Message::new(TOPIC, vec![7; len]);
    hold(&cluster.broker("a"), SEND);
    let first = producer.enqueue(sized(600 << 10)).unwrap();
    assert_full(&producer, sized(600 << 10));
    assert!((600 << 10..=1 << 20).contains(&producer.stats().held_bytes));

    let_go(&cluster.broker("a"));
    producer.send(sized(2 << 20)).unwrap();
    assert!(first.is_settled());
    assert_eq!(producer.stats().held_bytes, 0);
}

fn a_broker_that_stops_reading_gets_only_whole_frames(runtime: Runtime) {
    let (cluster, producer) =
        start_with(runtime, |config| config.compress(false).max_body_size(15 << 20));
    let broker = cluster.broker("a");
    broker.configure(|broker| broker.max_body_size = 15 << 20);
    warm_up(&producer, &cluster);
    broker.pause();
    producer.send_oneway(message("stops the reader")).unwrap();
    // More than the sockets' buffers take, so its time runs out in the middle of the frame.
    let body = Bytes::from(vec![7; 15 << 20]);
    producer.send(Message::new(TOPIC, body.clone()).timeout(BRIEF)).unwrap_err();
    broker.resume();

    producer.send(message("next")).unwrap();
    let stored = cluster.messages(TOPIC);
    assert!(stored.iter().all(|stored| stored.body.len() < 20 || stored.body == body));
    assert!(stored.iter().any(|stored| stored.body == "next"));
}

fn a_slow_broker_slows_the_caller_and_expires_nothing(runtime: Runtime) {
    let (cluster, producer) = start(runtime);
    let kilobyte = || Message::new(TOPIC, vec![7; 1024]);
    hold(&cluster.broker("a"), SEND);
    let backlog: Vec<_> = (0..1024).map(|_| producer.try_enqueue(kilobyte()).unwrap()).collect();

    let brief = kilobyte().timeout(4 * BRIEF);
    thread::scope(|scope| {
        let enqueued = scope.spawn(|| producer.enqueue(brief.clone()).unwrap().wait());
        // The deadline of a send runs while it waits, and that of an enqueue does not.
        let error = producer.send(brief.clone().timeout(5 * BRIEF)).unwrap_err();
        assert_matches!(
            (error.cause(), error.stored()),
            (Error::TimedOut(Waiting::Turn), Stored::No)
        );
        assert_eq!(producer.stats().accepted, 1024 + 1, "the enqueue has not waited");
        let_go(&cluster.broker("a"));
        enqueued.join().unwrap().unwrap();
    });
    wait_all(backlog);
}

fn slow_callbacks_slow_the_caller(runtime: Runtime) {
    let (_cluster, producer) = start_with(runtime, |config| config.max_held_messages(8));
    let gate = Gate::default();
    thread::scope(|scope| {
        scope.spawn(|| {
            for message in numbered(200) {
                let gate = gate.clone();
                producer.enqueue_with(message, move |_| gate.pass()).unwrap();
            }
        });
        eventually("a full backlog of callbacks", || {
            let stats = producer.stats();
            stats.acknowledged == 7 && stats.held_messages == 7
        });
        // Others are still served from the reserve, and that caller gets no more in.
        (0..20).for_each(|n| _ = producer.send(message(n)).unwrap());
        assert_eq!(producer.stats().accepted, 7 + 20);
        gate.open();
    });
    producer.close().unwrap();
    assert_eq!(producer.stats().acknowledged, 220);
}

fn a_panic_in_a_callback_changes_nothing(runtime: Runtime) {
    let (_cluster, producer) = start(runtime);
    let (sender, outcome) = mpsc::channel();
    producer.enqueue_with(message(0), |_| boom()).unwrap();
    producer.flush().unwrap();
    producer.enqueue_with(message(1), move |outcome| sender.send(outcome).unwrap()).unwrap();
    next(&outcome).unwrap();
    producer.close().unwrap();
}

/// Runs `code` in the callback of a first message, once the caller's own handle is gone.
fn in_callback<T: Send + 'static>(
    producer: Producer,
    code: impl FnOnce(Producer) -> T + Send + 'static,
) -> T {
    let ((handover, handle), (sender, result)) = (mpsc::channel(), mpsc::channel());
    let callback = move |_| sender.send(code(next(&handle))).unwrap();
    producer.enqueue_with(message("first"), callback).unwrap();
    handover.send(producer).unwrap();
    next(&result)
}

fn a_callback_may_send_and_flush(runtime: Runtime) {
    let (cluster, producer) = start(runtime);
    let was_settled = in_callback(producer.clone(), |producer| {
        producer.send(message("sent")).unwrap();
        let delivery = producer.enqueue(message("flushed")).unwrap();
        producer.flush().unwrap();
        delivery.is_settled()
    });
    assert!(was_settled);
    assert_eq!(bodies(&cluster), ["first", "sent", "flushed"]);
}

fn a_callback_may_enqueue_into_a_full_producer(runtime: Runtime) {
    let (cluster, producer) = start_with(runtime, |config| config.max_held_messages(2));
    in_callback(producer.clone(), |producer| {
        numbered(20).for_each(|message| _ = producer.enqueue_with(message, drop).unwrap());
    });
    producer.close().unwrap();
    assert_eq!(cluster.messages(TOPIC).len(), 21);
}

fn a_callback_may_close(runtime: Runtime) {
    let (_cluster, producer) = start(runtime);
    in_callback(producer.clone(), |producer| producer.close()).unwrap();
    assert_matches!(producer.send(message(0)).unwrap_err().cause(), Error::Closed);
}

fn a_callback_may_drop_the_last_handle(runtime: Runtime) {
    let (cluster, producer) = start(runtime);
    in_callback(producer, |producer| producer.enqueue(message("last")).unwrap()).wait().unwrap();
    assert_eq!(bodies(&cluster), ["first", "last"]);
    cluster.broker("a").wait_for_open_connections(0);
}
