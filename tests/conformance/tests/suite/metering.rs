//! Latencies, failures and paused keys as metrics, and recorders that misbehave.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use rmq_conformance::*;
use rmq_testkit::Cluster;

use crate::recorders;
use crate::support::*;

on_every_runtime!(
    latency_includes_the_wait_for_room,
    failures_are_counted_by_topic_and_cause,
    a_refusal_is_published_by_an_idle_producer,
    topic_labels_are_bounded,
    paused_keys_have_a_gauge,
    a_stuck_recorder_holds_up_no_send,
    a_recorder_may_panic,
    a_recorder_may_call_the_producer,
);

/// One broker, and settings whose group no other test has.
fn metered(name: &str, runtime: Runtime) -> (Cluster, String, Config) {
    recorders::install();
    let (cluster, group) =
        (plan(&["a"]).auto_create_topics(false).start(), format!("{name}-{runtime}"));
    let config = Config::new(&group, cluster.name_servers()).timeout(PATIENCE);
    (cluster, group, config)
}

fn failures(group: &str) -> Vec<(String, u64)> {
    Vec::from_iter(recorders::counters(&format!("rmq_failures_total group={group} ")))
}

fn acknowledged(group: &str) -> Option<u64> {
    recorders::counter(&format!("rmq_messages_total group={group} outcome=acknowledged"))
}

fn latency_includes_the_wait_for_room(runtime: Runtime) {
    struct Announce(mpsc::Sender<()>);
    impl Interceptor for Announce {
        fn before_send(&self, _: &mut Message, _: SendStyle) -> Result<(), Veto> {
            self.0.send(()).map_err(|_| Veto::new("the test has ended"))
        }
    }
    let ((cluster, group, config), (announce, calls)) =
        (metered("timed", runtime), mpsc::channel());
    let producer = connect(runtime, config.max_held_messages(1).interceptor(Announce(announce)));
    let (broker, began) = (cluster.broker("a"), Instant::now());
    hold(&broker, SEND);
    let first = producer.enqueue(message(0)).unwrap();
    broker.wait_for_requests(SEND, 1);
    thread::scope(|scope| {
        scope.spawn(|| producer.enqueue(message(1)).unwrap().wait().unwrap());
        (0..2).for_each(|_| next(&calls));
        thread::sleep(BRIEF);
        let_go(&broker);
    });
    first.wait().unwrap();
    producer.close().unwrap();

    let samples = recorders::samples(&format!("rmq_send_duration_seconds group={group}"));
    let possible = BRIEF.as_secs_f64() * 0.99..began.elapsed().as_secs_f64();
    assert!(samples.len() == 2 && samples.iter().all(|it| possible.contains(it)), "{samples:?}");
}

fn failures_are_counted_by_topic_and_cause(runtime: Runtime) {
    let (cluster, group, config) = metered("failing", runtime);
    let producer = connect(runtime, config);
    cluster.broker("a").script(SEND, [refusal(13)]);
    producer.send(message(0)).unwrap_err();
    producer.send(message("")).unwrap_err();
    producer.send(Message::new("not a topic", "x")).unwrap_err();
    producer.send_batch(vec![Message::new("missing", "x"); 3]).unwrap_err();
    producer.send(message(1)).unwrap();
    producer.close().unwrap();

    let expected = [
        ("topic=(other) cause=invalid", 1),
        ("topic=missing cause=topic_not_found", 3),
        ("topic=orders cause=invalid", 1),
        ("topic=orders cause=refused", 1),
    ];
    assert_eq!(failures(&group), expected.map(|(labels, count)| (labels.to_owned(), count)));
    assert_eq!(recorders::samples(&format!("rmq_send_duration_seconds group={group}")).len(), 5);
}

fn a_refusal_is_published_by_an_idle_producer(runtime: Runtime) {
    let (_cluster, group, config) = metered("idle", runtime);
    let config = config.heartbeat_interval(PATIENCE * 3 / 2).route_refresh_interval(10 * PATIENCE);
    let producer = connect(runtime, config);
    for count in 1..=2 {
        producer.send(message("")).unwrap_err();
        eventually("the refusal", || failures(&group).iter().any(|(_, seen)| *seen == count));
    }
}

fn topic_labels_are_bounded(runtime: Runtime) {
    let (_cluster, group, config) = metered("many", runtime);
    let producer = connect(runtime, config);
    for number in 0..250 {
        producer.send(Message::new(format!("tenant-{number}"), "")).unwrap_err();
    }
    producer.close().unwrap();
    let failures = failures(&group);
    assert_eq!((failures.len(), &failures[0]), (101, &("topic=(other) cause=invalid".into(), 150)));
}

fn paused_keys_have_a_gauge(runtime: Runtime) {
    let (cluster, group, config) = metered("pausing", runtime);
    let producer = connect(runtime, config);
    let gauge = || recorders::gauge(&format!("rmq_paused_keys group={group}"));
    cluster.broker("a").always(SEND, refusal(13));
    for key in ["k", "l"] {
        producer.enqueue(message(0).ordering_key(key)).unwrap().wait().unwrap_err();
    }
    eventually("two paused keys", || gauge() == Some(2.0));
    assert!(producer.resume("k"));
    eventually("one paused key", || gauge() == Some(1.0));
    producer.close().unwrap();
    assert_eq!(gauge(), Some(0.0));
}

fn a_stuck_recorder_holds_up_no_send(runtime: Runtime) {
    let (_cluster, group, config) = metered("stuck", runtime);
    let (gate, (sender, steps)) = (Gate::default(), mpsc::channel());
    let held = gate.clone();
    recorders::on_record(&group, move || {
        let _ = sender.send("entered");
        held.pass();
        let _ = sender.send("left");
    });
    let producer = connect(runtime, config);
    assert_eq!(next(&steps), "entered");
    send_each(&producer, 20);
    producer.flush().unwrap();
    assert_eq!(steps.try_recv().ok(), None);

    gate.open();
    producer.close().unwrap();
    assert_eq!(acknowledged(&group), Some(20));
}

fn a_recorder_may_panic(runtime: Runtime) {
    let (_cluster, group, config) = metered("panicking", runtime);
    let is_first = AtomicBool::new(true);
    recorders::on_record(&group, move || {
        if is_first.swap(false, Ordering::SeqCst) {
            boom();
        }
    });
    let producer = connect(runtime, config);
    send_each(&producer, 3);
    producer.close().unwrap();
    assert_eq!(acknowledged(&group), Some(3));
}

fn a_recorder_may_call_the_producer(runtime: Runtime) {
    let (_cluster, group, config) = metered("calling", runtime);
    let (producer, (sender, results)) = (connect(runtime, config), mpsc::channel());
    let (inner, is_first) = (producer.clone(), AtomicBool::new(true));
    recorders::on_record(&group, move || {
        if is_first.swap(false, Ordering::SeqCst) {
            let sent = inner.send(message("from the recorder")).is_ok();
            sender.send((sent, inner.flush().is_ok(), inner.close().is_ok())).unwrap();
        }
    });
    let _ = producer.flush();
    assert_eq!(next(&results), (true, true, true));
}
