//! More is offered than the path can carry.

use std::assert_matches;
use std::time::Duration;

use bytes::Bytes;
use rmq_producer_core::{Error, Message, Stored};

use crate::harness::{A, Limits, Reaction, Sim, TOPIC, ms};

/// More than a message's share of framing, id and properties.
const FRAMING: u32 = 130;
/// `Ok`s are counted in spans of this many seconds.
const SPAN: u64 = 5;

fn uncompressed(limits: Limits) -> Sim {
    let mut sim = Sim::configured(1, limits, |config| config.compress(false));
    sim.warm_up();
    sim
}

fn sized(size: u32) -> Message {
    Message::new(TOPIC, Bytes::from(vec![b'x'; size as usize]))
}

/// The errors, and how many of them leave the outcome unknown.
fn failures(sim: &Sim) -> (usize, usize) {
    let outcomes = sim.ledger.submissions.iter().flat_map(|it| &it.outcome);
    let stored: Vec<_> = outcomes.filter_map(|it| Some(it.as_ref().err()?.stored())).collect();
    (stored.len(), stored.iter().filter(|it| **it != Stored::No).count())
}

/// Makes `send`s at `percent` of `capacity`, which is in messages a second, whatever comes of
/// them. The harness checks the memory.
fn overload(mut sim: Sim, message: &Message, capacity: u64, percent: u64, seconds: u64) {
    let (start, mut offered) = (sim.now(), 0);
    for tick in 1..=seconds * 50 {
        while offered < tick * capacity * percent / 5000 {
            sim.send(message.clone());
            offered += 1;
        }
        sim.run_for(ms(20));
    }
    sim.come_to_rest();

    let mut oks = vec![0; (seconds / SPAN) as usize];
    for it in sim.ledger.submissions.iter().filter(|it| matches!(it.outcome, Some(Ok(_)))) {
        let span = it.settled_at.checked_sub(start).map(|time| (time.as_secs() / SPAN) as usize);
        if let Some(count) = span.and_then(|span| oks.get_mut(span)) {
            *count += 1;
        }
    }
    let shares: Vec<u64> = oks.iter().map(|count| count * 100 / (capacity * SPAN)).collect();
    let (failed, unknown) = failures(&sim);
    assert!(
        shares.iter().all(|share| *share >= 90) && unknown * 100 <= failed,
        "at {percent}% of {capacity}, `Ok`s in %: {shares:?}; {unknown} of {failed} failures may be stored"
    );
}

fn overload_link(size: u32, capacity: u32, percent: u64, seconds: u64) {
    let mut sim = uncompressed(Limits::default());
    sim.cluster[A].bandwidth = Some(capacity * (size + FRAMING));
    overload(sim, &sized(size), capacity.into(), percent, seconds);
}

fn overload_broker(percent: u64, queue_limit: Option<Duration>) {
    let mut sim = uncompressed(Limits { merge: false, ..Limits::default() });
    (sim.cluster[A].service_time, sim.cluster[A].queue_limit) = (ms(20), queue_limit);
    overload(sim, &sized(100), 50, percent, 60);
}

#[test]
fn a_link_stays_full_at_115_percent() {
    overload_link(16 << 10, 50, 115, 60);
}

#[test]
fn a_link_stays_full_at_150_percent() {
    overload_link(16 << 10, 50, 150, 60);
}

#[test]
fn a_link_stays_full_at_ten_times_its_capacity() {
    overload_link(16 << 10, 50, 1000, 60);
}

#[test]
fn a_link_stays_full_of_small_messages() {
    overload_link(1 << 10, 600, 150, 20);
}

#[test]
fn a_thin_link_stays_full() {
    for (size, capacity) in
        [(4000, 40), (1 << 10, 100), (1 << 10, 40), (200, 100), (4000, 15), (500, 300)]
    {
        [115, 150, 300, 1000]
            .into_iter()
            .for_each(|percent| overload_link(size, capacity, percent, 60));
    }
}

#[test]
fn a_broker_stays_busy_at_115_percent() {
    overload_broker(115, None);
}

#[test]
fn a_broker_stays_busy_at_150_percent() {
    overload_broker(150, None);
}

#[test]
fn a_broker_stays_busy_at_ten_times_its_capacity() {
    overload_broker(1000, None);
}

#[test]
fn a_broker_that_sheds_stays_busy() {
    overload_broker(150, Some(ms(200)));
}

#[test]
fn thousands_of_large_sends_at_once_end_in_time_and_fill_the_link() {
    let mut sim = uncompressed(Limits::default());
    sim.cluster[A].bandwidth = Some(40 * (256 << 10));
    let (start, message) = (sim.now(), sized(256 << 10));
    (0..8000).for_each(|_| _ = sim.send(message.clone()));
    sim.come_to_rest();
    assert!(sim.now() - start <= ms(3100), "{:?}", sim.now() - start);
    let (failed, unknown) = failures(&sim);
    assert!(8000 - failed >= 108 && unknown * 100 <= failed, "{failed} failed, {unknown} unknown");
}

#[test]
fn try_enqueue_fills_the_users_limit() {
    let mut sim = uncompressed(Limits { max_held_bytes: 4 << 20, ..Limits::default() });
    sim.cluster[A].habit = Reaction::AnswerLate(ms(50));
    let message = sized(1 << 10);
    let mut last = sim.try_enqueue(message.clone());
    while sim.ledger[last].acceptance.is_some() {
        last = sim.try_enqueue(message.clone());
    }
    assert_matches!(sim.wait(last).unwrap_err().cause(), Error::Full);
    let held = sim.core.stats().held_bytes;
    assert!(held > (4 << 20) - (2 << 10), "{held} bytes are held");
    sim.come_to_rest();
    assert_eq!(failures(&sim), (1, 0));
}

#[test]
fn slow_answers_to_lone_sends_do_not_narrow_the_window() {
    let mut sim = uncompressed(Limits::default());
    sim.cluster[A].habit = Reaction::AnswerLate(ms(1000));
    // The path's new length is learnt from these.
    (0..12).for_each(|_| _ = sim.deliver(sized(1 << 10)));
    let sent: Vec<_> = (0..200).map(|_| sim.send(sized(1 << 10))).collect();
    assert!(sent.into_iter().all(|sent| sim.wait(sent).is_ok()));
}
