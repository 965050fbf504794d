//! Ids, expiry, idleness and closing.

use std::assert_matches;
use std::collections::HashSet;
use std::time::UNIX_EPOCH;

use rmq_producer_core::{Error, Message, SendStyle, Stored};
use rmq_proto::RequestCode;
use rmq_testkit::model::Listing;

use crate::harness::{
    A, B, Cluster, Draft, EPOCH, Limits, NS, Reaction, Sim, TOPIC, message, ms, secs,
};

#[test]
fn ids_never_repeat_across_producers_or_when_the_clock_steps_back() {
    let mut ids = HashSet::new();
    for seed in [1, 2] {
        let mut sim = Sim::seeded(seed, Cluster::new(1, 1), Limits::default(), |config| config);
        let (now, preparer, token) = (sim.instant(), sim.core.preparer(), sim.send(message()));
        for (count, wall) in [(70_000, EPOCH), (1000, EPOCH - secs(1)), (1000, EPOCH)] {
            sim.core.set_wall_clock(now, UNIX_EPOCH + wall);
            for _ in 0..count {
                // With no time at all each leaves at the next poll, so the clock can stay frozen.
                let prepared = preparer.prepare(now, message().timeout(ms(0)), SendStyle::Send);
                assert!(ids.insert(sim.core.submit(now, prepared.unwrap(), token, None).unwrap()));
                while sim.core.poll(now).is_some() {}
            }
        }
    }
}

#[test]
fn each_send_and_each_member_of_a_batch_has_its_own_id() {
    let mut sim = Sim::new(1);
    let batch = sim.submit(Draft::new(SendStyle::Batch, vec![message(); 3]));
    let mut receipts = sim.wait(batch).unwrap().into_vec();
    assert!(!sim.sends()[0].field("i").contains("UNIQ_KEY"));
    receipts.extend([sim.deliver(message()), sim.deliver(message())]);
    assert_eq!(receipts.iter().map(|receipt| receipt.id()).collect::<HashSet<_>>().len(), 5);
}

#[test]
fn everything_expires_at_a_silent_broker_and_late_replies_are_ignored() {
    let mut sim = Sim::new(1);
    sim.warm_up();
    sim.cluster[A].habit = Reaction::AnswerLate(ms(3500));
    let sends: Vec<_> = (0..10_000).map(|_| sim.send(message())).collect();
    sim.run_for(secs(3));
    assert!(sends.iter().all(|sent| matches!(sim.ledger[*sent].outcome, Some(Err(_)))));
    assert_eq!(sim.core.stats().held_bytes, 0);
    sim.cluster[A].heal();
    sim.run_for(secs(1));
    sim.deliver(message());
}

#[test]
fn room_comes_back_after_waiters_time_out_or_cancel() {
    let limits = Limits { max_held_messages: 4, max_held_bytes: 1 << 20, ..Limits::default() };
    let mut sim = Sim::configured(1, limits, |config| config.compress(false));
    sim.cluster[A].habit = Reaction::AnswerLate(secs(2));
    for index in 0..1004 {
        let timeout = (index >= 4).then_some(secs(1));
        sim.submit(Draft { timeout, ..Draft::new(SendStyle::Send, [message()]) });
    }
    (0..500).for_each(|pick| sim.cancel_waiter(pick));
    sim.run_for(secs(5));
    sim.cluster[A].heal();
    let sends: Vec<_> = (0..5).map(|_| sim.send(message())).collect();
    let accepted = sends.iter().filter(|sent| sim.ledger[**sent].acceptance.is_some());
    assert_eq!(accepted.count(), 4);
    sim.deliver(Message::new(TOPIC, vec![0; 2 << 20]));
}

#[test]
fn close_drains_what_was_accepted() {
    let mut sim = Sim::new(1);
    sim.cluster[NS].script.push_back(Reaction::AnswerLate(ms(200)));
    (0..100).for_each(|_| _ = sim.enqueue(message()));
    sim.close(Some(secs(2))).unwrap();
    assert_eq!(sim.cluster.brokers[0].messages(TOPIC).len(), 100);
    assert!(sim.now() < ms(210));
    assert_matches!(sim.fail(message()).cause(), Error::Closed);
}

#[test]
fn close_fails_what_is_left_at_its_deadline() {
    let mut sim = Sim::new(1);
    sim.cluster[A].habit = Reaction::Ignore;
    let sends: Vec<_> = (0..100).map(|_| sim.enqueue(message())).collect();
    assert_matches!(sim.close(Some(secs(2))), Err(Error::Undelivered { count: 100 }));
    assert_eq!(sim.now(), secs(2));
    for sent in sends {
        let error = sim.wait(sent).unwrap_err();
        assert_matches!((error.cause(), error.stored()), (Error::Closed, Stored::Maybe));
    }
}

#[test]
fn idle_topics_and_brokers_are_forgotten_and_found_again() {
    let mut sim = Sim::new(2);
    for message in [message(), message().ordering_key("k"), Message::new("new", "hello")] {
        sim.deliver(message);
    }
    sim.run_for(secs(500));
    assert!(sim.core.cached_queues(TOPIC).is_none() && sim.core.stats().brokers.is_empty());
    sim.mark();
    sim.run_for(secs(500));
    assert!(sim.requests(RequestCode::GET_ROUTE).is_empty());
    assert!(sim.cluster.peers().iter().all(|peer| *peer == Some(NS)));
    sim.deliver(message().ordering_key("k"));
}

#[test]
fn a_broker_that_leaves_the_route_is_let_go() {
    let mut sim = Sim::new(2);
    sim.warm_up();
    sim.cluster.brokers[1].listing = Listing::Absent;
    for _ in 0..15 {
        sim.run_for(secs(10));
        sim.deliver(message());
    }
    assert_eq!(sim.core.stats().brokers.len(), 1);
    assert!(!sim.cluster.peers().contains(&Some(B)));
}

#[test]
fn a_write_that_never_ends_does_not_keep_a_former_master() {
    let mut sim = Sim::configured(1, Limits::default(), |it| it.route_refresh_interval(secs(2)));
    sim.warm_up();
    // The master moves while a one-way message is stuck on its way to the old one.
    sim.cluster[A].stalled_until = secs(100_000);
    sim.submit(Draft::new(SendStyle::Oneway, [message()]));
    sim.poll();
    sim.cluster.move_broker(0);
    sim.run_for(secs(1000));
    assert!(!sim.cluster.peers().contains(&Some(A)));
}
