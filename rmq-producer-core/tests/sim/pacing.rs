//! A slow but healthy broker slows the caller and expires nothing; a far one does not cap the rate.

use std::time::Duration;

use bytes::Bytes;
use rmq_producer_core::Message;

use crate::harness::{A, B, Limits, Reaction, Sim, TOPIC, ms, secs};

fn uncompressed(brokers: usize, merge: bool) -> Sim {
    Sim::configured(brokers, Limits { merge, ..Limits::default() }, |it| it.compress(false))
}

/// Enqueues as fast as there is room. Nothing may fail or be sent twice, unless the broker
/// sheds it. Returns the time taken.
#[track_caller]
fn pour(sim: &mut Sim, messages: impl IntoIterator<Item = Message>) -> Duration {
    let start = sim.now();
    for message in messages {
        let sent = sim.enqueue(message);
        if sim.ledger[sent].acceptance.is_none() {
            assert!(sim.run_until(secs(10), |sim| sim.ledger[sent].acceptance.is_some()));
        }
    }
    sim.drain();
    assert_eq!(sim.core.stats().retries, sim.cluster.shed as u64);
    sim.now() - start
}

fn bodies(size: usize, count: usize) -> impl Iterator<Item = Message> {
    std::iter::repeat_n(Message::new(TOPIC, Bytes::from(vec![b'x'; size])), count)
}

#[test]
fn a_slow_link_is_kept_full() {
    for (size, count) in [(100, 20_000), (4000, 3000), (100_000, 200), (1_000_000, 30)] {
        let mut sim = uncompressed(1, true);
        sim.cluster[A].bandwidth = Some(2_000_000);
        let taken = pour(&mut sim, bodies(size, count));
        let least = secs(sim.core.stats().bytes_sent) / 2_000_000;
        assert!(taken < least.mul_f64(1.1), "{size} B: {taken:?} against {least:?}");
    }
}

#[test]
fn sixty_megabytes_of_mixed_sizes_cross_a_slow_link() {
    for brokers in [1, 2] {
        let mut sim = uncompressed(brokers, true);
        sim.cluster.servers().for_each(|it| it.bandwidth = Some(2_000_000));
        let round = [(100, 500), (1_000_000, 2), (10_000, 45), (100_000, 5)];
        let sizes = std::iter::repeat_n(round, 20).flatten();
        let taken = pour(&mut sim, sizes.flat_map(|(size, count)| bodies(size, count)));
        assert!(taken < secs(40) / brokers as u32, "{taken:?}");
    }
}

#[test]
fn many_topics_share_a_slow_link() {
    let mut sim = uncompressed(1, true);
    sim.cluster[A].bandwidth = Some(2_000_000);
    let body = Bytes::from(vec![b'x'; 100_000]);
    pour(&mut sim, (0..200).map(|number| Message::new(format!("t{}", number % 100), body.clone())));
}

#[test]
fn a_serial_broker_is_kept_busy() {
    let mut sim = uncompressed(1, false);
    sim.cluster[A].service_time = ms(10);
    assert!(pour(&mut sim, bodies(100, 2000)) < secs(21));
}

#[test]
fn a_broker_that_turns_ten_times_slower_expires_nothing() {
    let mut sim = uncompressed(1, false);
    for service_time in [ms(1) / 5, ms(2)] {
        sim.cluster[A].service_time = service_time;
        pour(&mut sim, bodies(100, 2000));
    }
}

#[test]
fn a_constant_second_of_latency_expires_nothing() {
    for (merge, size, count) in [(true, 1000, 5000), (false, 100, 1000)] {
        let mut sim = uncompressed(1, merge);
        sim.cluster[A].habit = Reaction::AnswerLate(secs(1));
        pour(&mut sim, bodies(size, count));
    }
}

#[test]
fn a_round_trip_of_ten_milliseconds_does_not_cap_the_rate() {
    // One initial window for each round trip would take 1.6 s and 3.2 s.
    for (merge, size, count) in [(true, 4000, 10_000), (false, 100, 20_000)] {
        let mut sim = uncompressed(1, merge);
        sim.cluster[A].latency = ms(5);
        let taken = pour(&mut sim, bodies(size, count));
        assert!(taken < ms(300), "{taken:?}");
    }
}

#[test]
fn a_brokers_queue_limit_is_not_tripped() {
    for service_time in [ms(1) / 10, ms(1), ms(2)] {
        let mut sim = uncompressed(1, false);
        (sim.cluster[A].service_time, sim.cluster[A].queue_limit) = (service_time, Some(ms(200)));
        let taken = pour(&mut sim, bodies(100, 2000));
        assert_eq!(sim.cluster.shed, 0, "{service_time:?}");
        assert!(taken < service_time * 2200, "{taken:?}");
    }
}

/// The least window that delay alone leaves is more than such a broker queues.
#[test]
fn a_broker_so_slow_that_it_sheds_fails_nothing() {
    for service_time in [ms(3), ms(10)] {
        let mut sim = uncompressed(1, false);
        (sim.cluster[A].service_time, sim.cluster[A].queue_limit) = (service_time, Some(ms(200)));
        pour(&mut sim, bodies(100, 5000));
        assert!(sim.cluster.shed < 250, "{}", sim.cluster.shed);
    }
}

#[test]
fn a_slow_broker_does_not_set_the_pace_for_a_fast_one() {
    let mut sim = uncompressed(2, false);
    (sim.cluster[A].service_time, sim.cluster[B].service_time) = (ms(5), ms(1) / 10);
    let taken = pour(&mut sim, bodies(100, 10_000));
    assert!(taken < secs(2), "{taken:?}");
}

#[test]
fn a_loop_over_many_topics_expires_nothing() {
    let mut sim = uncompressed(1, true);
    sim.cluster[A].bandwidth = Some(500_000);
    let body = Bytes::from(vec![b'x'; 30_000]);
    pour(&mut sim, (0..150).map(|number| Message::new(format!("t{}", number % 64), body.clone())));
}
