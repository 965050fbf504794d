//! More is offered than the path can carry.

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{fs, iter, thread};

use rmq_conformance::{Bytes, Error, Goodput, Message, Queue, Runtime, Stored, on_every_runtime};
use rmq_testkit::{Cluster, Relay};

use crate::child::Child;
use crate::support::*;
use crate::{defaults, share_machine, take_machine};

on_every_runtime!(overload_sheds, try_enqueue_is_full_only_at_the_limit);
long_forms!(
    a_minute_at_115_percent,
    a_minute_at_150_percent,
    a_minute_at_1000_percent,
    an_enqueue_loop_over_64_topics,
    a_crowd_of_large_sends,
);

const MAX_HELD_BYTES: usize = 64 << 20;
const TIMEOUT: Duration = Duration::from_secs(3);
/// What a body of 1 KiB takes in a merged request.
const WIRE_SIZE: u32 = 1100;

fn behind_a_link(bytes_per_second: u32) -> (Cluster, Relay) {
    let cluster = one_broker();
    let relay = Relay::start(cluster.broker("a").address());
    relay.set_rate(bytes_per_second.into());
    cluster.broker("a").advertise(relay.address());
    (cluster, relay)
}

/// Runs `work`, and gives the highest readings that `read` took meanwhile.
fn peaks<T, const N: usize>(
    read: impl Fn() -> [usize; N] + Sync,
    work: impl FnOnce() -> T,
) -> (T, [usize; N]) {
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        let reader = scope.spawn(|| {
            let mut peaks = read();
            while !is_done.load(SeqCst) {
                thread::sleep(OFTEN);
                iter::zip(&mut peaks, read()).for_each(|(peak, now)| *peak = now.max(*peak));
            }
            peaks
        });
        let result = catch_unwind(AssertUnwindSafe(work));
        is_done.store(true, SeqCst);
        (result.unwrap(), reader.join().unwrap())
    })
}

/// Offers `percent` of what a link of `capacity` messages a second carries, for `seconds`.
fn overload(runtime: Runtime, capacity: u32, percent: u32, seconds: u32) -> Goodput {
    let (cluster, _relay) = behind_a_link(capacity * WIRE_SIZE);
    let producer = connect(runtime, defaults(&cluster));
    producer.send(message("warm").timeout(PATIENCE)).unwrap();
    let (message, rate) = (Message::new(TOPIC, noise(1024)), capacity * percent / 100);
    let messages = iter::repeat_n(message, (rate * seconds) as usize);
    let (calls, [held]) =
        peaks(|| [producer.stats().held_bytes], || producer.offer(messages, rate));

    let stored: HashSet<_> = cluster.messages(TOPIC).iter().map(|m| m.id().to_owned()).collect();
    for call in &calls {
        let is_stored = call.id.as_ref().is_some_and(|id| stored.contains(id));
        assert!(call.failure != Some(Stored::No) || !is_stored, "{call:?} is stored");
        assert!(call.failure.is_some() || is_stored, "{call:?} is missing");
    }
    let goodput = Goodput::of(&calls, seconds);
    eprintln!("{runtime}, {percent}% of {capacity} a second: {goodput}; {held} bytes held");
    assert!(held <= MAX_HELD_BYTES);
    goodput
}

/// A collapse spends the link on messages whose answers come too late.
fn overload_sheds(runtime: Runtime) {
    let goodput = overload(runtime, 200, 300, 10);
    assert!(goodput.not_stored > 0 && goodput.maybe_stored < goodput.acknowledged / 4);
}

fn a_minute_at(runtime: Runtime, capacity: u32, percent: u32) {
    let _machine = share_machine();
    overload(runtime, capacity, percent, 60).assert_sheds(capacity);
}

fn a_minute_at_115_percent(runtime: Runtime) {
    a_minute_at(runtime, 900, 115);
}

fn a_minute_at_150_percent(runtime: Runtime) {
    a_minute_at(runtime, 1800, 150);
}

fn a_minute_at_1000_percent(runtime: Runtime) {
    a_minute_at(runtime, 300, 1000);
}

fn try_enqueue_is_full_only_at_the_limit(runtime: Runtime) {
    let (cluster, limit) = (two_brokers(), 4 << 20);
    let producer = connect(runtime, config(&cluster).max_held_bytes(limit));
    warm_up(&producer, &cluster);
    cluster.broker("a").pause();
    let to = |broker| Message::new(TOPIC, &[7; 1024][..]).queue(Queue::new(broker, 0));
    let refusal = iter::repeat_with(|| producer.try_enqueue(to("a"))).find_map(Result::err);
    let (held, elsewhere) = (producer.stats().held_bytes, producer.try_enqueue(to("b")));
    cluster.broker("a").resume();

    assert_matches!(refusal.unwrap().cause(), Error::Full);
    assert!((limit * 3 / 4..=limit).contains(&held), "full at {held} of {limit} bytes");
    elsewhere.unwrap().wait().unwrap();
}

fn an_enqueue_loop_over_64_topics(runtime: Runtime) {
    let (_machine, (cluster, _relay)) = (share_machine(), behind_a_link(500_000));
    let topics: Vec<_> = (0..64).map(|number| format!("topic-{number}")).collect();
    topics.iter().for_each(|topic| cluster.create_topic(topic, 4));
    let (producer, body) = (connect(runtime, defaults(&cluster)), Bytes::from(noise(30_000)));
    let messages = topics.iter().cycle().map(|topic| Message::new(topic, body.clone()));
    let failed = producer.pump(messages.take(150), 150).iter().filter(|o| o.is_err()).count();
    eprintln!("{runtime}, 150 messages of 30 KB over 64 topics at 500 KB/s: {failed} failed");
    assert_eq!(failed, 0);
}

/// This process's threads, and its resident KiB.
fn usage() -> [usize; 2] {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    ["Threads:", "VmRSS:"].map(|name| {
        let value = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        value.trim().trim_end_matches(" kB").parse().unwrap()
    })
}

/// The servers are in another process, so that threads and memory are the producer's alone.
fn a_crowd_of_large_sends(runtime: Runtime) {
    let Some(name_servers) = Child::input() else {
        let (_machine, cluster) = (take_machine(), two_brokers());
        return Child::start(&cluster.name_servers()).assert_passes_within(PATIENCE);
    };
    let producer = connect(runtime, config_for(name_servers).timeout(TIMEOUT));
    producer.send(message("warm")).unwrap();
    let large = Message::new(TOPIC, hex_digits(256 << 10));
    // Blocking callers are threads, with stacks.
    let (callers, own_threads) =
        if runtime == Runtime::Blocking { (1000, 1000) } else { (8000, 0) };
    let timed_send = || {
        let began = Instant::now();
        (producer.send(large.clone()).is_ok(), began.elapsed())
    };
    let before = usage();
    let (sends, peak) = peaks(usage, || -> Vec<_> {
        if own_threads == 0 {
            let calls = producer.offer(iter::repeat_n(large.clone(), callers), u32::MAX);
            return calls.iter().map(|call| (call.failure.is_none(), call.took())).collect();
        }
        let start = std::sync::Barrier::new(callers);
        thread::scope(|scope| {
            let caller = || (start.wait(), timed_send()).1;
            let callers: Vec<_> = (0..callers).map(|_| scope.spawn(caller)).collect();
            callers.into_iter().map(|caller| caller.join().unwrap()).collect()
        })
    });

    let ok = sends.iter().filter(|(is_ok, _)| *is_ok).count();
    let longest = sends.iter().map(|(_, took)| *took).max().unwrap();
    let (threads, mib) =
        (peak[0].saturating_sub(before[0] + own_threads), (peak[1] - before[1]) >> 10);
    eprintln!(
        "{runtime}, {callers} sends of 256 KiB at once: {ok} Ok, longest {longest:.2?}, \
         {threads} more threads, {mib} MiB more"
    );
    assert!(ok > 0 && longest < TIMEOUT + Duration::from_millis(100));
    assert!(threads <= 4 + 2 * thread::available_parallelism().unwrap().get());
    // The limit, as much again for compressed copies, and 64 KiB for a thread's stack.
    assert!(mib <= (2 * MAX_HELD_BYTES + own_threads * (64 << 10)) >> 20);
}
