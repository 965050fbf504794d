//! Hangs, timeouts, retries and the choice of broker.

use std::assert_matches;

use rmq_producer_core::{
    Error, Failure, Health, Queue, ResponseCode, SendError, SendStyle, Stored, Waiting,
};
use rmq_proto::RequestCode;

use crate::harness::{A, B, BUSY, Draft, Limits, Reach, Reaction, Sim, TOPIC, message, ms, secs};

fn codes(error: &SendError) -> Vec<Option<i32>> {
    error.attempts().iter().map(|attempt| attempt.code().map(|code| code.0)).collect()
}

/// Sends until the round-robin has just used `queue`, and sets the mark.
fn go_past(sim: &mut Sim, queue: Queue) {
    assert!((0..16).any(|_| *sim.deliver(message()).queue() == queue), "{queue} has no turn");
    sim.mark();
}

/// Two brokers, of which the next message that has a choice goes to `a`.
fn a_is_next(mut sim: Sim) -> Sim {
    go_past(&mut sim, Queue::new("b", 3));
    sim
}

#[test]
fn a_silent_broker_uses_part_of_the_deadline_and_is_then_avoided() {
    let limits = Limits { timeout: ms(900), ..Limits::default() };
    let mut sim = Sim::configured(2, limits, |config| config.attempt_timeout(ms(300)));
    sim.cluster[A].habit = Reaction::Ignore;
    for _ in 0..20 {
        let start = sim.now();
        assert_eq!(sim.deliver(message()).queue().broker(), "b");
        assert!(sim.now() - start < ms(305));
    }
    let touches = sim.sends().iter().filter(|send| send.host == A).count();
    assert!((1..=2).contains(&touches), "{touches}");
}

#[test]
fn silent_brokers_share_the_deadline_and_the_outcome_is_unknown() {
    let limits = Limits { timeout: ms(300), ..Limits::default() };
    let mut sim = Sim::configured(3, limits, |config| config.attempt_timeout(ms(100)));
    sim.warm_up();
    sim.cluster.servers().for_each(|server| server.habit = Reaction::ServeSilently);
    let start = sim.now();
    let error = sim.fail(message());
    assert_eq!((error.stored(), sim.now() - start), (Stored::Maybe, ms(300)));
    assert_matches!(error.cause(), Error::TimedOut(Waiting::Response));
    assert_eq!(sim.send_times(), [ms(0), ms(100), ms(200)]);
    assert!(error.attempts().iter().all(|attempt| attempt.queue_id().is_some()));
    let mut brokers: Vec<_> = error.attempts().iter().map(|it| it.broker().unwrap()).collect();
    brokers.sort_unstable();
    assert_eq!(brokers, ["a", "b", "c"]);
}

#[test]
fn the_last_attempt_waits_to_the_deadline() {
    let limits = Limits { max_attempts: 1, ..Limits::default() };
    let mut sim = a_is_next(Sim::configured(2, limits, |it| it.attempt_timeout(ms(100))));
    sim.cluster[A].script.push_back(Reaction::AnswerLate(ms(2900)));
    assert_eq!(sim.deliver(message()).queue().broker(), "a");
}

#[test]
fn the_only_broker_is_waited_for_to_the_deadline() {
    let mut sim = Sim::new(1);
    sim.warm_up();
    sim.cluster[A].script.push_back(Reaction::AnswerLate(ms(2900)));
    sim.deliver(message());
    assert_eq!(sim.sends().len(), 1);
}

#[test]
fn a_broker_that_has_hung_up_is_no_reason_to_leave_a_slow_one() {
    let mut sim = a_is_next(Sim::new(2));
    sim.cluster[B].habit = Reaction::Ignore;
    sim.cluster.cut(B);
    sim.run_for(ms(1));
    sim.cluster[A].script.push_back(Reaction::AnswerLate(ms(2900)));
    sim.deliver(message());
    assert_eq!((sim.sends().len(), sim.health(B)), (1, Health::Unresponsive));
}

#[test]
fn a_late_success_settles_a_message_that_has_moved_on() {
    let mut sim = a_is_next(Sim::new(2));
    sim.cluster[A].script.push_back(Reaction::AnswerLate(ms(2000)));
    sim.cluster[B].habit = Reaction::Ignore;
    assert_eq!(sim.deliver(message()).queue().broker(), "a");
    assert_eq!(sim.send_times(), [ms(0), ms(1650)]);
}

#[test]
fn a_late_refusal_does_not_touch_a_message_that_has_moved_on() {
    let mut sim = a_is_next(Sim::new(2));
    sim.cluster[A].script.push_back(Reaction::RefuseLate(13, ms(1850)));
    sim.cluster[B].script.push_back(Reaction::AnswerLate(ms(400)));
    assert_eq!(sim.deliver(message()).queue().broker(), "b");
}

#[test]
fn a_retryable_failure_goes_to_another_broker_at_once() {
    let refusals = [1, 14, 17, 29, 204, 205, 501, 1500].map(|code| Reaction::Refuse(code, ""));
    let read_only = Reaction::Refuse(16, "the broker[127.0.0.1] sending message is forbidden");
    for reaction in refusals.into_iter().chain([BUSY, read_only, Reaction::HangUp]) {
        for style in [SendStyle::Send, SendStyle::Enqueue, SendStyle::Batch] {
            let mut sim = a_is_next(Sim::new(2));
            sim.cluster[A].script.push_back(reaction);
            let sent = sim.submit(Draft::new(style, [message()]));
            assert_eq!(sim.wait(sent).unwrap()[0].queue().broker(), "b", "{reaction:?}");
            assert!(sim.send_times()[1] < ms(1), "{reaction:?}");
            assert_eq!(sim.core.stats().retries, 1);
        }
    }
}

#[test]
fn a_broker_that_refuses_connections_costs_nothing() {
    let mut sim = Sim::new(2);
    sim.cluster[A].reach = Reach::Refusing;
    for _ in 0..20 {
        assert_eq!(sim.deliver(message()).queue().broker(), "b");
    }
    assert!(sim.now() < ms(20));
}

#[test]
fn each_code_says_what_is_stored_and_whether_to_try_again() {
    let acl = "org.apache.rocketmq.acl.common.AclException: Check signature failed";
    let table = [
        // Code, remark, attempts, stored, whether the broker is avoided, and the ACL blamed.
        (1, "", 3, Stored::Maybe, true, false),
        (1, acl, 1, Stored::No, false, true),
        (1, "java.lang.RuntimeException: message body size exceeded", 1, Stored::No, false, false),
        (2, "", 3, Stored::No, true, false),
        (3, "", 1, Stored::No, false, false),
        (13, "", 1, Stored::No, false, false),
        (14, "", 3, Stored::Maybe, true, false),
        (15, "", 1, Stored::No, false, false),
        (16, "check signature failed.", 1, Stored::No, false, true),
        (16, "Sending message to topic[orders] is forbidden.", 1, Stored::No, false, false),
        (17, "", 3, Stored::No, false, false),
        (26, "", 1, Stored::No, false, false),
        (501, "", 3, Stored::No, false, false),
        (1500, "", 3, Stored::No, true, false),
        (9999, "who knows", 1, Stored::Maybe, false, false),
    ];
    for (code, remark, attempts, stored, is_avoided, is_denied) in table {
        let mut sim = Sim::new(1);
        sim.cluster[A].script.extend([Reaction::Refuse(code, remark); 4]);
        let error = sim.fail(message());
        assert_eq!((codes(&error), error.stored()), (vec![Some(code); attempts], stored));
        assert_eq!(sim.sends().len(), attempts);
        assert_eq!(error.attempts()[0].remark(), Some(remark));
        assert_eq!(error.attempts()[0].queue_id(), sim.sends()[0].field("e").parse().ok());
        assert_eq!(sim.health(A) == Health::Failing, is_avoided, "{error}");
        assert_eq!(matches!(error.cause(), Error::Authentication(_)), is_denied, "{error}");
    }
}

#[test]
fn a_success_with_no_fields_is_an_unknown_outcome() {
    let mut sim = Sim::new(1);
    sim.cluster[A].script.push_back(Reaction::ServeWithBareCode(0));
    let error = sim.fail(message());
    assert_eq!(error.stored(), Stored::Maybe);
    assert_matches!(error.attempts(), [it] if matches!(it.failure(), Failure::Malformed(_)));
}

#[test]
fn a_later_refusal_does_not_lower_maybe() {
    let mut sim = Sim::new(1);
    sim.cluster[A].script.extend([Reaction::HangUp, BUSY, BUSY]);
    let error = sim.fail(message());
    assert_eq!((codes(&error), error.stored()), (vec![None, Some(2), Some(2)], Stored::Maybe));
}

#[test]
fn a_message_that_is_not_durable_is_sent_again_only_on_request() {
    for code in [10, 11, 12] {
        let mut sim = a_is_next(Sim::new(2));
        sim.cluster[A].script.push_back(Reaction::ServeWithCode(code));
        let error = sim.fail(message());
        assert_matches!(error.cause(), Error::NotDurable(_));
        assert_eq!((error.stored(), codes(&error)), (Stored::Yes, vec![Some(code)]));
    }
    let retrying =
        |brokers| Sim::configured(brokers, Limits::default(), |it| it.retry_not_durable(true));
    let mut sim = a_is_next(retrying(2));
    sim.cluster[A].script.push_back(Reaction::ServeWithCode(10));
    assert_eq!(sim.deliver(message()).queue().broker(), "b");

    let mut sim = retrying(1);
    sim.cluster[A].script.push_back(Reaction::ServeWithCode(10));
    assert_eq!(codes(&sim.fail(message())), [Some(10)]);
}

#[test]
fn attempts_at_one_broker_are_spaced() {
    let mut sim = Sim::new(1);
    sim.warm_up();
    sim.cluster[A].habit = BUSY;
    assert_eq!(sim.fail(message()).stored(), Stored::No);
    let times = sim.send_times();
    assert_eq!(times[..2], [ms(0), ms(100)]);
    assert!(times.len() == 3 && (ms(1800)..ms(2200)).contains(&times[2]), "{times:?}");
}

#[test]
fn a_pause_leaves_time_for_the_attempt() {
    let mut sim = Sim::new(1);
    sim.warm_up();
    sim.cluster[A].script.push_back(Reaction::RefuseLate(2, ms(2900)));
    sim.deliver(message());
    let times = sim.send_times();
    assert!(times.len() == 2 && times[1] <= ms(2980), "{times:?}");
}

#[test]
fn a_closed_port_is_named_and_nothing_is_stored() {
    let mut sim = Sim::new(1);
    sim.cluster[A].reach = Reach::Refusing;
    let error = sim.fail(message());
    assert_eq!(error.stored(), Stored::No);
    assert!(sim.now() > ms(2800), "it gave up at {:?}", sim.now());
    assert!(error.to_string().contains(&sim.cluster[A].address.to_string()));
}

#[test]
fn a_failed_connect_uses_no_attempt() {
    let mut sim = Sim::configured(1, Limits { max_attempts: 1, ..Limits::default() }, |it| it);
    sim.cluster.take_down(A, secs(2));
    for _ in 0..5 {
        sim.enqueue(message());
        sim.run_for(ms(20));
    }
    sim.drain();
}

#[test]
fn a_broker_that_is_too_old_for_a_request_fails_it_at_once() {
    let mut sim = Sim::new(1);
    sim.cluster.brokers[0].settings.dialect.version = rmq_proto::Version::V4_5_2;
    let sent = sim.submit(Draft::new(SendStyle::Request, [message()]));
    assert_matches!(sim.wait(sent).unwrap_err().cause(), Error::RequestsUnsupported { .. });
    assert!(sim.now() < ms(10) && sim.sends().is_empty());
}

#[test]
fn a_one_way_message_is_tried_again_only_while_it_is_unsent() {
    let mut sim = Sim::new(1);
    sim.cluster[A].reach = Reach::Refusing;
    let unsent = sim.submit(Draft::new(SendStyle::Oneway, [message()]));
    sim.run_for(ms(50));
    sim.cluster[A].heal();
    assert!(sim.wait(unsent).is_ok());

    sim.cluster[A].stalled_until = secs(2);
    let cut_off = sim.submit(Draft::new(SendStyle::Oneway, [message()]));
    sim.run_for(ms(50));
    sim.cluster.cut(A);
    assert_eq!(sim.wait(cut_off).unwrap_err().stored(), Stored::Maybe);
}

#[test]
fn a_retry_gets_a_header_for_its_new_broker() {
    let mut sim = Sim::new(2);
    sim.cluster.brokers[0].create_topic(TOPIC, 8);
    sim.cluster.brokers[1].create_topic(TOPIC, 2);
    go_past(&mut sim, Queue::new("a", 6));
    sim.cluster[A].script.push_back(Reaction::Refuse(14, ""));
    sim.deliver(message());
    let headers: Vec<_> = sim.sends().iter().map(|it| it.field("n") + &it.field("e")).collect();
    assert_eq!(headers, ["a7", "b0"]);
}

#[test]
fn go_away_moves_one_request_to_a_new_connection_and_lets_the_old_one_drain() {
    let mut sim = Sim::configured(1, Limits { merge: false, ..Limits::default() }, |it| it);
    sim.warm_up();
    sim.cluster[A].script.extend([Reaction::Refuse(1500, ""), Reaction::AnswerLate(ms(50))]);
    let (first, second) = (sim.send(message()), sim.send(message()));
    assert!(sim.wait(first).is_ok() && sim.wait(second).is_ok());
    let [old, _, new] = sim.sends()[..] else { panic!("{:?}", sim.sends()) };
    assert!(first.is_in(new) && new.link != old.link && new.at - old.at < ms(20));
    assert_eq!(sim.cluster.peers().iter().filter(|peer| **peer == Some(A)).count(), 1);
}

#[test]
fn only_failures_that_a_route_may_explain_cause_a_lookup() {
    for (reaction, lookups) in
        [(Reaction::Refuse(17, ""), 1), (BUSY, 0), (Reaction::Refuse(13, ""), 0)]
    {
        let mut sim = Sim::new(1);
        sim.warm_up();
        sim.cluster[A].script.push_back(reaction);
        sim.send(message());
        sim.run_for(secs(5));
        assert_eq!(sim.requests(RequestCode::GET_ROUTE).len(), lookups, "{reaction:?}");
    }
}

#[test]
fn a_master_that_moves_is_found_within_the_deadline() {
    let mut sim = Sim::new(1);
    sim.warm_up();
    sim.cluster.move_broker(0);
    sim.cluster.cut(A);
    sim.deliver(message());
}

/// The brokers that the next 16 messages go to.
fn brokers_in_use(sim: &mut Sim) -> Vec<String> {
    let mut names: Vec<_> =
        (0..16).map(|_| sim.deliver(message()).queue().broker().to_owned()).collect();
    names.sort();
    names.dedup();
    names
}

#[test]
fn a_bad_broker_is_avoided_and_taken_back_once_it_has_healed() {
    let table = [
        (Reaction::AnswerLate(ms(600)), Health::Slow),
        (Reaction::Refuse(14, ""), Health::Failing),
        (Reaction::Ignore, Health::Unresponsive),
        (Reaction::HangUp, Health::Unresponsive),
    ];
    for (habit, health) in table {
        let mut sim = a_is_next(Sim::new(2));
        sim.cluster[A].habit = habit;
        sim.deliver(message());
        assert_eq!((brokers_in_use(&mut sim), sim.health(A)), (vec!["b".into()], health));
        sim.cluster[A].heal();
        for _ in 0..60 {
            sim.deliver(message());
            sim.run_for(ms(100));
        }
        assert_eq!(brokers_in_use(&mut sim), ["a", "b"], "{habit:?}");
    }
}

#[test]
fn a_broker_that_was_down_is_taken_back() {
    for reach in [Reach::Refusing, Reach::BlackHole] {
        let mut sim = Sim::new(2);
        sim.cluster[A].reach = reach;
        for second in 0..16 {
            if second == 10 {
                assert_eq!(sim.health(A), Health::Unreachable);
                sim.cluster[A].heal();
            }
            sim.deliver(message());
            sim.run_for(secs(1));
        }
        assert_eq!(brokers_in_use(&mut sim), ["a", "b"], "{reach:?}");
    }
}

#[test]
fn without_fault_tolerance_a_failing_broker_keeps_its_turn() {
    let mut sim = a_is_next(Sim::configured(2, Limits::default(), |it| it.fault_tolerance(false)));
    sim.cluster[A].script.push_back(BUSY);
    assert_eq!(sim.deliver(message()).queue().broker(), "b");
    assert_eq!(brokers_in_use(&mut sim), ["a", "b"]);
}

#[test]
fn a_refused_heartbeat_shows_in_the_stats() {
    let mut sim = Sim::new(1);
    sim.cluster[A].habit = Reaction::Refuse(1, "no");
    sim.cluster[A].script.push_back(Reaction::Serve);
    sim.deliver(message());
    let failure = sim.core.stats().brokers[0].heartbeat_failure.clone();
    assert_matches!(failure, Some(Failure::Response { code: ResponseCode::SYSTEM_ERROR, .. }));
}
