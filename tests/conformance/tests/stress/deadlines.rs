//! Every call ends at its deadline, whatever it is waiting for.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use rmq_conformance::{Message, Producer, Queue, Runtime, TransactionState, on_every_runtime};

use crate::child::isolated;
use crate::support::*;
use crate::take_machine;

on_every_runtime!(every_call_ends_while_all_is_stuck);
long_forms!(every_call_ends_within_100_ms_of_its_deadline);

const TIMEOUT: Duration = Duration::from_secs(1);

/// Makes each kind of call against a frozen broker and name server, with room and then with none.
/// Gives the longest that one took, and which. All else waits far longer than any test.
fn slowest_call(runtime: Runtime) -> (Duration, String) {
    let cluster = two_brokers();
    let config = config(&cluster).max_held_bytes(8 << 20);
    let producer = runtime.connect_transactional(config, [TOPIC], |_| TransactionState::Unknown);
    let producer = producer.unwrap();
    warm_up(&producer, &cluster);
    cluster.broker("a").pause();
    cluster.name_server(0).pause();

    let to_a = |body| Message::new(TOPIC, body).queue(Queue::new("a", 0)).timeout(TIMEOUT);
    let (small, large) = (to_a(noise(100)), to_a(hex_digits(64 << 10)));
    let unrouted = Message::new("unrouted", "hello").timeout(TIMEOUT);
    let calls: [(&str, &(dyn Fn() -> bool + Sync)); 6] = [
        ("send", &|| producer.send(small.clone()).is_err()),
        ("a compressed send", &|| producer.send(large.clone()).is_err()),
        ("a send with no route", &|| producer.send(unrouted.clone()).is_err()),
        ("send_batch", &|| producer.send_batch([small.clone(), small.clone()]).is_err()),
        ("request", &|| producer.request(small.clone()).is_err()),
        ("begin", &|| producer.begin(small.clone()).is_err()),
    ];
    let round = |state: &str, from_callback: mpsc::Receiver<Duration>| {
        let mut times = thread::scope(|scope| {
            let callers = calls.map(|(name, call)| scope.spawn(move || (time(call), name)));
            callers.map(|caller| caller.join().unwrap()).to_vec()
        });
        times.push((next(&from_callback), "a send in a callback"));
        let (took, name) = times.into_iter().max().unwrap();
        (took, format!("{name}, {state}"))
    };

    let with_room = round("with room", send_in_callback(&producer, small.clone()));
    let filler = to_a(noise(1024)).timeout(10 * PATIENCE);
    while producer.try_enqueue(filler.clone()).is_ok() {}
    let slowest = with_room.max(round("when full", send_in_callback(&producer, small.clone())));
    let _ = producer.close_within(Duration::ZERO);
    slowest
}

fn time(fails: impl FnOnce() -> bool) -> Duration {
    let began = Instant::now();
    assert!(fails());
    began.elapsed()
}

fn send_in_callback(producer: &Producer, stuck: Message) -> mpsc::Receiver<Duration> {
    let (again, (report, reported)) = (producer.clone(), mpsc::channel());
    let callback = move |_| report.send(time(|| again.send(stuck).is_err())).unwrap();
    producer.enqueue_with(message("healthy").queue(Queue::new("b", 0)), callback).unwrap();
    reported
}

fn every_call_ends_while_all_is_stuck(runtime: Runtime) {
    isolated(|| {
        let (took, call) = slowest_call(runtime);
        assert!(took < PATIENCE / 2, "{call} waited for something other than its deadline");
    });
}

fn every_call_ends_within_100_ms_of_its_deadline(runtime: Runtime) {
    let _machine = take_machine();
    isolated(|| {
        let (took, call) = slowest_call(runtime);
        eprintln!("{runtime}, deadlines of {TIMEOUT:?}: the longest is {took:.3?}, for {call}");
        assert!(took < TIMEOUT + Duration::from_millis(100));
    });
}
