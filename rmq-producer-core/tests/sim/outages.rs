//! An outage or an election that is well shorter than the timeout fails nothing.

use bytes::Bytes;
use rmq_producer_core::{Health, Message, SendStyle, TransactionState};
use rmq_testkit::model::Listing;

use crate::harness::{
    A, B, Draft, Limits, LocalStep, Log, NS, Reach, Reaction, Sim, TOPIC, message, ms, secs,
};

fn with_a_minute() -> Sim {
    let limits = Limits { timeout: secs(60), ..Limits::default() };
    let mut sim = Sim::configured(2, limits, |config| config.compress(false));
    sim.warm_up();
    sim
}

/// Takes every broker away for 30 s, while 32 MiB go through `try_enqueue`.
fn buffer_through_an_outage(reach: Reach, listing: Listing) {
    let mut sim = with_a_minute();
    let set = |sim: &mut Sim, reach, listing| {
        sim.cluster.brokers.iter_mut().for_each(|broker| broker.listing = listing);
        (sim.cluster[A].reach, sim.cluster[B].reach) = (reach, reach);
    };
    set(&mut sim, reach, listing);
    sim.cluster.cut(A);
    sim.cluster.cut(B);
    sim.run_for(ms(1));
    let body = Bytes::from(vec![b'x'; 32 << 10]);
    for _ in 0..1024 {
        sim.try_enqueue(Message::new(TOPIC, body.clone()));
        sim.run_for(secs(30) / 1024);
    }
    set(&mut sim, Reach::Open, Listing::Writable);
    let has_resumed = sim.run_until(secs(1), |sim| sim.core.stats().acknowledged > 1);
    sim.drain();
    assert!(has_resumed, "sending resumes late");
    assert_eq!(sim.duplicates(), 0);
}

#[test]
fn the_buffer_outlasts_brokers_that_refuse_connections() {
    buffer_through_an_outage(Reach::Refusing, Listing::Writable);
}

#[test]
fn the_buffer_outlasts_brokers_whose_hosts_are_gone() {
    buffer_through_an_outage(Reach::BlackHole, Listing::Writable);
}

#[test]
fn the_buffer_outlasts_brokers_that_leave_the_route() {
    buffer_through_an_outage(Reach::Refusing, Listing::Absent);
}

#[test]
fn a_long_timeout_is_used() {
    let mut sim = with_a_minute();
    sim.cluster.take_down(A, secs(10));
    sim.cluster.take_down(B, secs(10));
    for _ in 0..1020 {
        sim.send(message());
        sim.run_for(ms(10));
    }
    sim.drain();
}

#[test]
fn an_election_fails_nothing_although_the_name_server_is_behind() {
    for lag in [ms(0), ms(500), ms(1500)] {
        let mut sim = Sim::new(1);
        sim.warm_up();
        sim.cluster.freeze_view(0, None);
        sim.cluster.elect(0, Log::Replicated);
        for tick in 0..60 {
            if ms(50) * tick >= lag {
                sim.cluster.thaw_views();
            }
            sim.send(message());
            sim.enqueue(message().ordering_key("k"));
            sim.schedule(message());
            sim.begin_transaction(message(), LocalStep::Ends(TransactionState::Commit, ms(0)));
            sim.run_for(ms(50));
        }
        sim.drain();
        assert!(sim.duplicates() == 0 && sim.user.answers.values().all(Result::is_ok));
    }
}

#[test]
fn a_forgotten_connection_to_the_only_broker_is_replaced_in_time() {
    for timeout in [secs(3), secs(20)] {
        for message in [message(), message().ordering_key("k")] {
            let mut sim = Sim::configured(1, Limits { timeout, ..Limits::default() }, |it| it);
            sim.warm_up();
            sim.cluster.forget_connections(A);
            sim.deliver(message);
        }
    }
}

#[test]
fn one_way_writes_do_not_keep_a_forgotten_connection_alive() {
    let mut sim = Sim::new(1);
    sim.warm_up();
    sim.cluster.forget_connections(A);
    let stored_after = |sim: &mut Sim, count| {
        for _ in 0..count {
            sim.submit(Draft::new(SendStyle::Oneway, [message()]));
            sim.run_for(ms(100));
        }
        sim.cluster.brokers[0].messages(TOPIC).len()
    };
    // At the latest a heartbeat, after 30 s, goes unanswered.
    let before = stored_after(&mut sim, 400);
    assert_eq!(stored_after(&mut sim, 100) - before, 100);
}

#[test]
fn a_broker_that_returns_is_seen_to_be_healthy_with_no_traffic() {
    let mut sim = Sim::new(1);
    sim.warm_up();
    sim.cluster.take_down(A, secs(5));
    sim.fail(message());
    assert_eq!(sim.health(A), Health::Unreachable);
    sim.run_for(secs(6) - sim.now());
    assert_eq!(sim.health(A), Health::Healthy);
}

#[test]
fn a_broker_that_has_never_answered_is_not_called_healthy() {
    let mut sim = Sim::new(1);
    sim.cluster[A].habit = Reaction::Ignore;
    sim.send(message());
    sim.run_for(ms(50));
    assert_ne!(sim.health(A), Health::Healthy);
}

#[test]
fn every_call_ends_by_its_deadline_on_a_frozen_cluster() {
    let limits = Limits { max_held_messages: 2, ..Limits::default() };
    let mut sim = Sim::configured(2, limits, |config| config);
    let timer = sim.schedule(message());
    let receipts = sim.wait(timer).unwrap();
    let half = sim.begin_transaction(message(), LocalStep::Ends(TransactionState::Commit, ms(1)));
    sim.wait(half).unwrap();
    sim.cluster
        .servers()
        .for_each(|it| (it.habit, it.stalled_until) = (Reaction::Ignore, secs(99)));

    let (start, now, handle) = (sim.now(), sim.instant(), receipts[0].recall_handle().unwrap());
    for call in [sim.core.probe(now), sim.core.queues(now, "new"), sim.core.recall(now, handle)] {
        sim.expect(call);
    }
    for style in [SendStyle::Send, SendStyle::Batch, SendStyle::Oneway, SendStyle::Request] {
        for topic in [TOPIC, "new"] {
            sim.submit(Draft::new(style, [Message::new(topic, "x")]));
        }
    }
    sim.come_to_rest();
    assert!(sim.now() - start <= ms(3100), "{:?}", sim.now() - start);
}

#[test]
fn a_readiness_check_ends_by_its_deadline_after_a_slow_lookup() {
    let mut sim = Sim::new(2);
    sim.cluster[NS].latency = ms(400);
    sim.cluster[B].stalled_until = secs(99);
    let call = sim.core.ready(sim.instant(), TOPIC);
    sim.expect(call);
    sim.come_to_rest();
    let error = sim.user.answers[&call].as_ref().unwrap_err().to_string();
    assert!(error.contains(&sim.cluster[B].address.to_string()), "{error}");
}
