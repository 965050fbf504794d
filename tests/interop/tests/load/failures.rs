//! Servers are killed, frozen and restarted under a steady load from every runtime and from Java.
//!
//! All five producers have default settings and run at once, so they meet the same failures.

use std::{
    sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst},
    thread,
    time::{Duration, Instant},
};

use rmq_conformance::{Config, Producer, Runtime};
use rmq_interop::{Cluster, Version};

use crate::{
    common::eventually,
    numbered, take_turn,
    tally::{Call, Copies, Tally},
};

const PER_SECOND: u32 = 100;
const CALLERS: u32 = 4;

#[test]
fn short() {
    run(Version::V5, Duration::from_secs(4));
}

#[test]
#[ignore = "takes about 5 minutes"]
fn long_on_5() {
    run(Version::V5, LONG_SPELL);
}

#[test]
#[ignore = "takes about 5 minutes"]
fn long_on_4_9() {
    run(Version::V4_9, LONG_SPELL);
}

/// Longer than the 30 s between route lookups, so that each state of the cluster meets one.
const LONG_SPELL: Duration = Duration::from_secs(32);

fn run(version: Version, spell: Duration) {
    let _turn = take_turn();
    let cluster = &Cluster::builder(version).brokers(2).name_servers(2).start().unwrap();
    let producers = Runtime::ALL.map(|runtime| warm_producer(cluster, runtime));
    cluster.create_topic("java", 4).unwrap();

    let java = cluster.java_load("java", PER_SECOND, CALLERS).unwrap();
    let stopped = &AtomicBool::new(false);
    let (phases, ours) = thread::scope(|scope| {
        let loads = producers.each_ref().map(|producer| scope.spawn(|| load(producer, stopped)));
        let phases = scope.spawn(|| break_things(cluster, spell)).join();
        stopped.store(true, SeqCst);
        (phases.unwrap(), loads.map(|load| load.join().unwrap()))
    });
    let java: Vec<_> =
        java.stop().unwrap().into_iter().map(|send| (send.started, send.into())).collect();

    // The Java consumer asks only one of them, and may pick either.
    (0..2).for_each(|index| cluster.name_server(index).restart().unwrap());
    cluster.register_brokers().unwrap();
    println!("{version}, {PER_SECOND} sends a second from {CALLERS} callers, spells of {spell:?}");
    report(cluster, "java", &java, &phases);
    let ours = Runtime::ALL.iter().zip(&ours);
    let tallies: Vec<_> =
        ours.map(|(r, calls)| report(cluster, r.name(), calls, &phases)).collect();
    assert_eq!(tallies, [[0; 3]; 4], "failed, Ok but missing, No but present");
}

/// A producer that has been through each broker's slow first sends.
fn warm_producer(cluster: &Cluster, runtime: Runtime) -> Producer {
    cluster.create_topic(runtime.name(), 4).unwrap();
    let producer = runtime.connect_lazy(Config::new("failures", cluster.name_servers())).unwrap();
    eventually("every queue takes a message", || {
        let send = |queue| producer.send(numbered(runtime.name(), 0).queue(queue)).is_ok();
        producer.queues(runtime.name()).is_ok_and(|queues| queues.into_iter().all(send))
    });
    producer
}

/// What was done to the cluster, and when, from the start of the load.
type Phase = (&'static str, Duration);

/// One broker is healthy throughout.
fn break_things(cluster: &Cluster, spell: Duration) -> Vec<Phase> {
    let (began, mut phases) = (Instant::now(), Vec::new());
    let mut phase = |name, spell, action: &dyn Fn()| {
        phases.push((name, began.elapsed()));
        action();
        thread::sleep(spell);
    };
    let (a, b) = (cluster.broker(0), cluster.broker(1));
    phase("calm", spell / 2, &|| ());
    phase("kill a", spell, &|| a.kill());
    phase("restart a", spell, &|| a.restart().unwrap());
    phase("freeze b", spell, &|| b.freeze().unwrap());
    phase("thaw b", spell / 2, &|| b.thaw().unwrap());
    phase("stop and restart a", spell / 2, &|| a.stop().and_then(|()| a.restart()).unwrap());
    phase("kill name server 0", spell, &|| cluster.name_server(0).kill());
    phase("kill name server 1", spell, &|| cluster.name_server(1).kill());
    phases
}

/// A send, and when it started.
type TimedCall = (Duration, Call);

/// The same load as [`Cluster::java_load`].
fn load(producer: &Producer, stopped: &AtomicBool) -> Vec<TimedCall> {
    let (began, next) = (Instant::now(), AtomicU32::new(0));
    let call = || {
        let number = next.fetch_add(1, SeqCst);
        let due = Duration::from_secs(number.into()) / PER_SECOND;
        thread::sleep(due.saturating_sub(began.elapsed()));
        let started = Instant::now();
        let outcome = producer.send(numbered(producer.runtime().name(), number as usize));
        (started - began, Call::new(started, outcome.as_ref()))
    };
    thread::scope(|scope| {
        let caller = || Vec::from_iter(std::iter::from_fn(|| (!stopped.load(SeqCst)).then(call)));
        let callers: Vec<_> = (0..CALLERS).map(|_| scope.spawn(caller)).collect();
        callers.into_iter().flat_map(|caller| caller.join().unwrap()).collect()
    })
}

/// Gives the counts of what must not happen.
fn report(cluster: &Cluster, topic: &str, calls: &[TimedCall], phases: &[Phase]) -> [usize; 3] {
    let tally = Tally::new(calls.iter().map(|(_, call)| call), &Copies::read(cluster, topic));
    println!("{topic:9} {} sent: {tally}", calls.len());

    for (index, (name, from)) in phases.iter().enumerate() {
        let until = phases.get(index + 1).map_or(Duration::MAX, |next| next.1);
        let calls = calls.iter().filter(|(started, _)| (*from..until).contains(started));
        let calls = calls.map(|(_, call)| call);
        let failures: Vec<_> = calls.clone().filter_map(|call| call.failure.as_ref()).collect();
        let longest = calls.clone().map(|call| call.took).max().unwrap_or_default();
        let example = failures.first().map_or("", |(_, reason)| reason);
        let (sent, failed) = (calls.count(), failures.len());
        println!("    {name:18} {sent:5} sent {failed:4} failed {longest:9.2?} {example}");
    }
    [tally.failed(), tally.ok_but_missing, tally.no_but_present]
}
