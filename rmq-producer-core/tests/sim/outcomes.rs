//! An outcome or a receipt says what the broker really did.

use std::time::UNIX_EPOCH;

use rmq_producer_core::{Message, SendStyle, Stored, Version};

use crate::harness::{A, B, EPOCH, Limits, Log, Reaction, Sim, TOPIC, message, ms, secs};

#[test]
fn a_request_that_is_stored_in_part_may_be_stored() {
    for version in [Version::V4_9_8, Version::V5_3_3] {
        for count in [1, 3] {
            let limits = Limits { max_attempts: 1, ..Limits::default() };
            let mut sim = Sim::configured(1, limits, |config| config);
            sim.cluster.brokers[0].settings.dialect.version = version;
            sim.cluster[A].script.push_back(Reaction::ServeInPart(1));
            let sends: Vec<_> = (0..count).map(|_| sim.enqueue(message())).collect();
            for sent in sends {
                assert_eq!(sim.wait(sent).unwrap_err().stored(), Stored::Maybe);
            }
            assert_eq!(sim.cluster.brokers[0].messages(TOPIC).len(), 1);
        }
    }
}

#[test]
fn a_timer_waits_for_a_slow_answer_and_a_recall_leaves_no_copy() {
    for delay in [ms(1500), ms(2900)] {
        let mut sim = Sim::new(2);
        sim.warm_up();
        for host in [A, B] {
            sim.cluster[host].script.push_back(Reaction::AnswerLate(delay));
        }
        let sent = sim.schedule(message());
        let receipts = sim.wait(sent).unwrap();
        let call = sim.core.recall(sim.instant(), receipts[0].recall_handle().unwrap());
        sim.expect(call);
        sim.come_to_rest();
        assert!(sim.user.answers[&call].is_ok());
        assert!(sim.cluster.brokers.iter().all(|broker| broker.scheduled().is_empty()));
    }
}

#[test]
fn a_timer_that_may_be_stored_is_not_sent_again() {
    let doubts = [Reaction::HangUp, Reaction::Ignore, Reaction::Refuse(14, "")];
    for doubt in doubts.into_iter().chain([Reaction::ServeInPart(1)]) {
        let mut sim = Sim::new(2);
        sim.warm_up();
        sim.cluster.servers().for_each(|server| server.script.push_back(doubt));
        let sent = sim.schedule(message());
        assert_eq!(sim.wait(sent).err().map(|it| it.stored()), Some(Stored::Maybe), "{doubt:?}");
        assert_eq!(sim.sends().len(), 1, "{doubt:?}");
    }
}

#[test]
fn a_demoted_master_is_not_hammered_when_the_other_broker_is_too_old() {
    let mut sim = Sim::new(2);
    sim.cluster.brokers[1].settings.dialect.version = Version::V4_9_8;
    sim.warm_up();
    sim.cluster.freeze_view(0, None);
    sim.cluster.freeze_view(1, None);
    sim.cluster.elect(0, Log::Replicated);
    let (before, sent) = (sim.sends().len(), sim.schedule(message()));
    assert_eq!(sim.wait(sent).err().map(|it| it.stored()), Some(Stored::No));
    assert!(sim.sends().len() - before < 20);
}

#[test]
fn a_receipt_names_the_queue_that_the_broker_chose() {
    let mut sim = Sim::new(1);
    // 5.5.1
    sim.cluster.brokers[0].settings.dialect.version = Version(515);
    sim.cluster.brokers[0].create_topic(TOPIC, 8);
    for _ in 0..8 {
        assert_eq!(sim.deliver(message().property("_SYS_MSG_PRIORITY_", "7")).queue().id(), 7);
    }
}

#[test]
fn a_success_with_no_queue_offset_is_a_success() {
    let mut sim = Sim::new(1);
    sim.fix_queues(TOPIC, true);
    sim.ledger.has_queue_offsets = false;
    sim.cluster[A].script.push_back(Reaction::ServeWithField("queueOffset", "-1"));
    sim.deliver(message());
    assert_eq!(sim.sends().len(), 1);
}

#[test]
fn what_a_broker_would_take_and_then_mishandle_is_refused() {
    let sim = Sim::new(1);
    let scattered = message().property("_SYS_MSG_PRIORITY_", "7").ordering_key("k");
    for message in [Message::new(TOPIC, "x").tag("TagA||TagB"), scattered] {
        let prepared = sim.core.preparer().prepare(sim.instant(), message.clone(), SendStyle::Send);
        assert!(prepared.is_err(), "{message:?}");
    }
}

#[test]
fn ids_follow_the_clock_back_from_a_jump() {
    let mut sim = Sim::new(1);
    let mut millis_in_id = |wall| {
        sim.core.set_wall_clock(sim.instant(), UNIX_EPOCH + wall);
        u32::from_str_radix(&sim.deliver(message()).id().as_str()[20..28], 16).unwrap()
    };
    let times = [EPOCH, EPOCH + secs(8 * 3600), EPOCH + secs(1)].map(&mut millis_in_id);
    assert_eq!(times.map(|time| time - times[0]), [0, 8 * 3_600_000, 1000]);
}
