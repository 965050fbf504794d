//! When messages share a request, and when they do not.

use std::time::Duration;

use rmq_producer_core::{Message, SendStyle, Stored};

use crate::harness::{A, BUSY, Draft, Limits, Reaction, Sim, TOPIC, message, ms, secs};

fn warm(brokers: usize) -> Sim {
    let mut sim = Sim::new(brokers);
    sim.warm_up();
    sim
}

fn lingering() -> Sim {
    let mut sim = Sim::configured(1, Limits::default(), |config| config.linger(ms(50)));
    sim.warm_up();
    sim
}

/// A producer whose requests hold exactly four of [`message`].
fn merging_four() -> Sim {
    let mut sim = warm(1);
    (0..2).for_each(|_| _ = sim.enqueue(message()));
    sim.drain();
    let max_merge_bytes = sim.sends()[0].body_len * 2;
    Sim::configured(1, Limits { max_merge_bytes, ..Limits::default() }, |it| it)
}

fn request_sizes(sim: &Sim) -> Vec<usize> {
    sim.sends().iter().map(|send| send.labels.len()).collect()
}

fn sized(body_len: usize) -> Message {
    Message::new(TOPIC, vec![b'x'; body_len]).key("k")
}

#[test]
fn a_message_waits_only_while_the_window_is_full() {
    let mut sim = warm(1);
    for _ in 0..10 {
        sim.enqueue(message());
        sim.run_for(ms(1) / 100);
    }
    assert_eq!(request_sizes(&sim), [1, 1]);
    sim.drain();
    assert_eq!(request_sizes(&sim), [1, 1, 8]);
    assert!(sim.sends()[2].at - sim.sends()[0].at < ms(1));
    assert_eq!(sim.sends()[2].field("m"), "true");
}

#[test]
fn a_response_frees_one_slot() {
    let mut sim = warm(1);
    // The two slots come free at 500, 620 and 1,000 µs.
    for _ in 0..8 {
        sim.enqueue(message());
        sim.run_for(Duration::from_micros(120));
    }
    sim.drain();
    assert_eq!(request_sizes(&sim), [1, 1, 3, 1, 2]);
}

#[test]
fn a_full_request_waits_for_no_slot_and_only_it_wakes_the_driver() {
    let mut sim = merging_four();
    sim.warm_up();
    let wakes = [(); 7].map(|()| {
        sim.enqueue(message());
        let needs_poll = sim.core.needs_poll();
        sim.run_for(ms(1) / 100);
        needs_poll
    });
    assert_eq!(wakes, [true, true, true, false, false, true, true]);
    assert_eq!(request_sizes(&sim), [1, 1, 4]);
}

#[test]
fn the_stats_count_requests_by_size() {
    let mut sim = Sim::new(1);
    (0..9).for_each(|_| _ = sim.enqueue(message()));
    sim.drain();
    sim.deliver(message());
    let stats = sim.core.stats();
    assert_eq!((stats.requests, &stats.batch_sizes[..5]), (2, &[1, 0, 0, 1, 0][..]));
}

#[test]
fn requests_go_round_the_queues() {
    let mut sim = warm(2);
    for _ in 0..16 {
        (0..5).for_each(|_| _ = sim.enqueue(message()));
        sim.drain();
    }
    for broker in &sim.cluster.brokers {
        let in_queue = |id| broker.messages(TOPIC).iter().filter(|it| it.queue_id == id).count();
        assert!((0..4).all(|id| (10..=11).contains(&in_queue(id))));
    }
}

#[test]
fn a_merged_request_fills_its_limit_exactly() {
    let mut sim = merging_four();
    (0..17).for_each(|_| _ = sim.enqueue(message()));
    sim.drain();
    assert_eq!(request_sizes(&sim), [4, 4, 4, 4, 1]);
}

#[test]
fn only_messages_that_agree_share_a_request() {
    let mut sim = warm(1);
    let plain = message().ordering_key("k");
    let compressed = sized(8000).ordering_key("k");
    let hasty = plain.clone().wait_for_store(false);
    let sharded = plain.clone().property("__STEERS", "s");
    for message in [plain, compressed, hasty.clone(), sharded] {
        sim.enqueue(message.clone());
        sim.enqueue(message);
    }
    sim.enqueue(hasty);
    sim.drain();
    // A request has one compression flag, so those that mix go uncompressed.
    assert_eq!(request_sizes(&sim), [4, 2, 1, 1, 1]);
    assert_eq!(sim.sends()[0].field("f"), "0");
    let waits = sim.sends().into_iter().map(|send| !send.field("i").contains("WAIT\u{1}false"));
    assert_eq!(waits.collect::<Vec<_>>(), [true, false, true, true, false]);
    assert!(sim.sends().iter().all(|send| !send.field("i").contains("CORRELATION_ID")));
}

#[test]
fn a_merged_request_is_compressed_only_if_all_its_bodies_are() {
    for (sizes, is_compressed) in [([8000, 8000], true), ([8000, 100], false), ([100, 8000], false)]
    {
        let mut sim = warm(1);
        sizes.into_iter().for_each(|size| _ = sim.enqueue(sized(size).ordering_key("k")));
        sim.drain();
        assert_eq!(request_sizes(&sim), [2]);
        assert_eq!(sim.sends()[0].field("f") != "0", is_compressed, "{sizes:?}");
    }
}

#[test]
fn a_message_with_no_key_merges_once_one_has_been_stored_alone() {
    let mut sim = warm(1);
    sim.cluster.brokers[0].create_topic("other", 4);
    // None of these shows what a compaction topic would do with a single keyless message.
    let batch = sim.submit(Draft::new(SendStyle::Batch, vec![Message::new("other", "x"); 2]));
    sim.wait(batch).unwrap();
    sim.deliver(Message::new("other", "x").key("k"));
    for _ in 0..2 {
        (0..2).for_each(|_| _ = sim.enqueue(Message::new("other", "x")));
        sim.drain();
    }
    assert_eq!(request_sizes(&sim), [2, 1, 1, 1, 2]);
}

#[test]
fn a_refused_merge_is_sent_singly_without_using_an_attempt() {
    let too_large = Reaction::Refuse(1, "java.lang.RuntimeException: message body size exceeded");
    for refusal in [Reaction::Refuse(13, ""), too_large] {
        let mut sim = Sim::configured(1, Limits { max_attempts: 1, ..Limits::default() }, |it| it);
        sim.cluster[A].script.push_back(refusal);
        for _ in 0..2 {
            (0..8).for_each(|_| _ = sim.enqueue(message()));
            sim.drain();
        }
        assert_eq!(request_sizes(&sim), [8, 1, 1, 1, 1, 1, 1, 1, 1, 4, 4]);

        sim.run_for(secs(31));
        sim.mark();
        (0..8).for_each(|_| _ = sim.enqueue(message()));
        sim.drain();
        assert_eq!(request_sizes(&sim), [8]);
    }
}

#[test]
fn one_bad_message_fails_alone() {
    let mut sim = warm(1);
    sim.cluster.brokers[0].settings.max_body_size = 500;
    let sends = [10, 600, 10].map(|size| sim.enqueue(sized(size)));
    let outcomes = sends.map(|sent| sim.wait(sent).err().map(|error| error.stored()));
    assert_eq!(outcomes, [None, Some(Stored::No), None]);
}

#[test]
fn an_explicit_batch_is_never_split() {
    let mut sim = warm(1);
    sim.cluster[A].script.push_back(Reaction::Refuse(13, ""));
    let batch = sim.submit(Draft::new(SendStyle::Batch, vec![message(); 3]));
    assert!(sim.wait(batch).is_err());
    assert_eq!(request_sizes(&sim), [3]);
}

#[test]
fn a_retry_does_not_take_along_one_that_is_still_pausing() {
    let mut sim = warm(1);
    sim.cluster[A].script.push_back(BUSY);
    for timeout in [ms(60), secs(3)] {
        let timeout = Some(timeout);
        sim.submit(Draft { timeout, ..Draft::new(SendStyle::Send, [message()]) });
    }
    sim.drain();
    assert_eq!(request_sizes(&sim), [2, 1, 1]);
    assert!(sim.send_times()[2] <= ms(100), "{:?}", sim.send_times());
}

#[test]
fn a_retry_does_not_wait_for_the_pauses_of_later_failures() {
    let mut sim = warm(1);
    sim.cluster[A].script.extend([BUSY; 2]);
    for _ in 0..2 {
        sim.send(message());
        sim.run_for(ms(60));
    }
    sim.drain();
    // The broker's success with the first may end the pause of the second.
    let times = sim.send_times();
    assert_eq!(times[..3], [ms(0), ms(60), ms(100)]);
    assert!(times.len() == 4 && times[3] <= ms(160), "{times:?}");
}

#[test]
fn messages_that_failed_together_are_retried_together() {
    let mut sim = warm(1);
    sim.cluster[A].script.push_back(BUSY);
    (0..3).for_each(|_| _ = sim.enqueue(message()));
    sim.drain();
    assert_eq!((request_sizes(&sim), sim.core.stats().retries), (vec![3, 3], 3));
}

#[test]
fn lingering_gathers_messages_until_its_time_is_up() {
    let mut sim = lingering();
    for _ in 0..7 {
        sim.enqueue(message());
        sim.run_for(ms(9));
    }
    sim.drain();
    assert_eq!((request_sizes(&sim), sim.send_times()), (vec![6, 1], vec![ms(50), ms(104)]));
}

#[test]
fn a_full_request_a_flush_or_a_close_ends_lingering() {
    let endings: [fn(&mut Sim); 3] = [
        |sim| (0..50).for_each(|_| _ = sim.enqueue(sized(3000))),
        |sim| _ = sim.flush(),
        |sim| sim.core.close(sim.instant(), None),
    ];
    for end in endings {
        let mut sim = lingering();
        let first = sim.enqueue(message());
        sim.run_for(ms(10));
        end(&mut sim);
        sim.wait(first).unwrap();
        assert_eq!(sim.send_times()[0], ms(10));
    }
}

#[test]
fn lingering_does_not_use_up_a_short_timeout() {
    let mut sim = lingering();
    let hurried = Draft { timeout: Some(ms(40)), ..Draft::new(SendStyle::Send, [message()]) };
    let alone = sim.submit(hurried.clone());
    sim.wait(alone).unwrap();
    sim.enqueue(message());
    sim.poll();
    sim.submit(hurried);
    sim.drain();
}

#[test]
fn a_message_lingers_if_half_as_long_again_is_left() {
    for (timeout, leaves) in [(ms(74), ms(0)), (ms(75), ms(50))] {
        let mut sim = lingering();
        sim.submit(Draft { timeout: Some(timeout), ..Draft::new(SendStyle::Send, [message()]) });
        sim.drain();
        assert_eq!(sim.send_times(), [leaves]);
    }
}

#[test]
fn busy_shrinks_the_window() {
    let in_flight_after = |reaction| {
        let mut sim = Sim::configured(1, Limits { merge: false, ..Limits::default() }, |it| it);
        sim.cluster[A].script.push_back(reaction);
        sim.deliver(message());
        (0..50).for_each(|_| _ = sim.send(message()));
        sim.poll();
        sim.core.stats().requests_in_flight
    };
    assert_eq!(in_flight_after(Reaction::Refuse(17, "")), 50);
    assert!(in_flight_after(BUSY) < 5);
}
