//! Healthy brokers get each message once, and their queues get equal shares.

use rmq_producer_core::Message;

use crate::harness::{A, B, Limits, Reaction, Sim, TOPIC, message, ms};

fn warm(brokers: usize, limits: Limits) -> Sim {
    let mut sim = Sim::configured(brokers, limits, |config| config);
    sim.warm_up();
    sim
}

/// How many messages each queue has.
fn shares(sim: &Sim) -> Vec<usize> {
    let brokers = sim.cluster.brokers.iter().map(|broker| broker.messages(TOPIC));
    let count =
        |all: &[rmq_testkit::Message], id| all.iter().filter(|it| it.queue_id == id).count();
    brokers.flat_map(|all| (0..4).map(move |id| count(all, id))).collect()
}

#[test]
fn an_answer_within_half_the_timeout_makes_no_duplicate() {
    for (timeout, delay) in [(ms(140), ms(60)), (ms(3000), ms(1490)), (ms(20_000), ms(9900))] {
        for brokers in [1, 2] {
            let mut sim = warm(brokers, Limits { timeout, ..Limits::default() });
            sim.cluster.servers().for_each(|server| server.habit = Reaction::AnswerLate(delay));
            (0..20).for_each(|_| _ = sim.deliver(message()));
            assert_eq!(sim.duplicates(), 0, "one at a time, {delay:?} of {timeout:?}");
            for _ in 0..100 {
                sim.send(message());
                sim.run_for(delay / 10);
            }
            sim.come_to_rest();
            assert_eq!(sim.duplicates(), 0, "overlapping, {delay:?} of {timeout:?}");
        }
    }
}

#[test]
fn sixty_four_callers_load_the_queues_evenly() {
    for latency in [ms(1) / 4, ms(1) / 3] {
        let mut sim = warm(2, Limits::default());
        (sim.cluster[A].service_time, sim.cluster[B].latency) = (ms(1) / 50, latency);
        let mut calls: Vec<_> = (0..64).map(|_| sim.send(message())).collect();
        while sim.ledger.submissions.len() < 8000 {
            // One caller at a time wakes, and the producer is polled before the next.
            let is_done = |sim: &Sim, sent| sim.ledger[sent].outcome.is_some();
            assert!(sim.run_until(ms(100), |sim| calls.iter().any(|sent| is_done(sim, *sent))));
            calls.remove(calls.iter().position(|sent| is_done(&sim, *sent)).unwrap());
            calls.push(sim.send(message()));
        }
        sim.drain();
        let shares = shares(&sim);
        let (least, most) = (shares.iter().min().unwrap(), shares.iter().max().unwrap());
        assert!(most * 10 <= least * 11, "{shares:?}");
    }
}

#[test]
fn a_burst_is_spread_over_the_queues() {
    for mut sim in [Sim::new(2), warm(2, Limits::default())] {
        (0..1000).for_each(|line| _ = sim.enqueue(Message::new(TOPIC, line.to_string())));
        sim.drain();
        assert!(shares(&sim).iter().all(|share| *share <= 200), "{:?}", shares(&sim));
    }
}
