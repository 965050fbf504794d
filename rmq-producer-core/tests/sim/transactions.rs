//! Half messages, their ends, check-backs, and request-reply.

use std::assert_matches;
use std::sync::mpsc;
use std::time::{Duration, UNIX_EPOCH};

use rmq_producer_core::TransactionState::{self, Commit, Rollback, Unknown};
use rmq_producer_core::{
    Error, Interceptor, Message, SendStyle, Stored, Trace, TransactionReport, Version, Waiting,
};
use rmq_proto::RequestCode;
use rmq_proto::name::TRACE_TOPIC;
use rmq_testkit::model::HalfState;

use crate::harness::{
    A, B, BUSY, Cluster, Draft, EPOCH, Limits, LocalStep, Log, Reaction, Sent, Sim, TOPIC, message,
    ms, secs,
};

/// Stores a half message, whose local step then takes `time`.
fn begin(sim: &mut Sim, state: TransactionState, time: Duration) -> Sent {
    let sent = sim.begin_transaction(message(), LocalStep::Ends(state, time));
    sim.wait(sent).unwrap();
    sent
}

fn check_back(sim: &mut Sim) {
    sim.cluster.check_back(0);
    sim.run_for(ms(10));
}

/// The state of each end request, and whether it answers a check.
fn ends(sim: &Sim) -> Vec<(TransactionState, bool)> {
    let ends = sim.requests(RequestCode::END_TRANSACTION).into_iter().map(|end| {
        let is_it = |it: &TransactionState| it.code().to_string() == end.field("commitOrRollback");
        let state = [Commit, Rollback, Unknown].into_iter().find(is_it).unwrap();
        (state, end.field("fromTransactionCheck") == "true")
    });
    ends.collect()
}

#[test]
fn a_watched_topics_masters_know_an_idle_producer_across_reconnects() {
    let mut sim = Sim::new(2);
    sim.core.watch_topic(sim.instant(), TOPIC).unwrap();
    for idle in [ms(10), ms(50), secs(1000)] {
        sim.run_for(idle);
        assert!(sim.cluster.brokers.iter().all(|broker| broker.registrations().len() == 1));
        sim.cluster.cut(A);
        sim.cluster.cut(B);
    }
}

#[test]
fn an_unknown_end_is_left_to_the_checker() {
    let mut sim = Sim::new(1);
    sim.run_for(secs(5));
    let sent = begin(&mut sim, Unknown, ms(0));
    sim.run_for(ms(10));
    check_back(&mut sim);
    assert_eq!(ends(&sim), [(Unknown, false), (Commit, true)]);
    assert_eq!(sim.ledger[sent].commits, 1);
    assert!(sim.user.answers.values().all(Result::is_ok) && sim.core.is_idle());
}

#[test]
fn a_check_tells_the_halfs_age_and_its_answer_names_the_transaction() {
    let mut sim = Sim::new(1);
    begin(&mut sim, Unknown, ms(0));
    sim.run_for(secs(7));
    check_back(&mut sim);
    let half = &sim.user.checks[0];
    assert_eq!((half.born_at(), half.age().as_secs()), (UNIX_EPOCH + EPOCH, 7));
    assert_eq!(sim.requests(RequestCode::END_TRANSACTION)[1].field("transactionId"), half.id());
}

#[test]
fn a_half_whose_offset_id_is_unreadable_is_not_reported_as_stored() {
    let mut sim = Sim::new(1);
    sim.cluster[A].script.push_back(Reaction::ServeWithField("msgId", "0"));
    let sent = sim.begin_transaction(message(), LocalStep::Ends(Commit, ms(0)));
    assert_eq!(sim.wait(sent).unwrap_err().stored(), Stored::Maybe);
}

#[test]
fn interceptors_hear_of_each_end() {
    struct Listener(mpsc::Sender<(TransactionState, bool)>);
    impl Interceptor for Listener {
        fn after_transaction(&self, report: &TransactionReport) {
            self.0.send((report.state, report.from_check)).unwrap();
        }
    }
    let (sender, heard) = mpsc::channel();
    let mut sim =
        Sim::configured(1, Limits::default(), |it| it.interceptor(Listener(sender.clone())));
    begin(&mut sim, Unknown, ms(0));
    sim.run_for(ms(10));
    check_back(&mut sim);
    assert_eq!(heard.try_iter().collect::<Vec<_>>(), [(Unknown, false), (Commit, true)]);
}

#[test]
fn a_check_about_another_groups_half_is_ignored() {
    let mut sim = Sim::new(1);
    begin(&mut sim, Unknown, ms(0));
    sim.run_for(ms(10));
    sim.cluster.check_back_for_strangers(0);
    sim.run_for(ms(10));
    assert_eq!((ends(&sim), sim.user.checks.len()), (vec![(Unknown, false)], 0));
    check_back(&mut sim);
    assert_eq!(sim.user.checks.len(), 1);
}

#[test]
fn a_check_during_the_local_step_is_answered_unknown() {
    let mut sim = Sim::new(1);
    let sent = begin(&mut sim, Commit, ms(500));
    sim.run_for(ms(100));
    check_back(&mut sim);
    sim.run_for(secs(1));
    assert_eq!((ends(&sim), sim.user.checks.len()), (vec![(Unknown, true), (Commit, false)], 0));
    assert_eq!(sim.ledger[sent].commits, 1);
    assert!(sim.cluster.brokers[0].halves().iter().all(|half| half.state != HalfState::Open));
}

#[test]
fn a_check_that_crosses_a_commit_delivers_no_second_copy() {
    let mut sim = Sim::new(1);
    let sent = begin(&mut sim, Commit, ms(0));
    sim.run_for(ms(1) / 10);
    (0..16).for_each(|_| check_back(&mut sim));
    assert_eq!((sim.ledger[sent].commits, sim.user.checks.len()), (1, 0));
}

/// How often the checker is asked, after `others` more commits.
fn checks_after(others: usize, sim: &mut Sim) -> usize {
    for _ in 0..others {
        sim.begin_transaction(message(), LocalStep::Ends(Commit, ms(0)));
    }
    sim.drain();
    check_back(sim);
    sim.user.checks.len()
}

#[test]
fn a_commit_is_remembered_behind_thousands_of_others_but_not_for_ever() {
    for (others, checks) in [(4096, 0), (8192, 1)] {
        let mut sim = Sim::new(1);
        sim.cluster[A].script.extend([Reaction::Serve, Reaction::Refuse(0, "")]);
        begin(&mut sim, Commit, ms(0));
        sim.run_for(ms(10));
        assert_eq!(checks_after(others, &mut sim), checks);
    }
}

#[test]
fn other_commits_do_not_crowd_out_one_that_a_check_crossed() {
    let mut sim = Sim::new(1);
    begin(&mut sim, Commit, ms(0));
    sim.run_for(ms(1) / 10);
    check_back(&mut sim);
    assert_eq!(checks_after(8192, &mut sim), 0);
}

#[test]
fn the_checker_decides_unless_this_very_broker_acknowledged_a_commit() {
    let doubts: [fn(&mut Sim); 3] = [
        // A new connection may lead to a master that lost the commit.
        |sim| sim.cluster.cut(A),
        // A proxy answers from another address than the one in its offset ids.
        |_| {},
        |_| {},
    ];
    let store_hosts = ["127.0.0.1:10911", "127.0.0.1:20911", "127.0.0.2:10911"];
    for (doubt, store_host) in doubts.into_iter().zip(store_hosts) {
        let mut sim = Sim::new(1);
        sim.cluster.brokers[0].set_address(store_host.parse().unwrap());
        sim.cluster.brokers[0].advertised = sim.cluster[A].address.to_string();
        sim.cluster[A].script.extend([Reaction::Serve, Reaction::Refuse(0, "")]);
        let sent = begin(&mut sim, Commit, ms(0));
        sim.run_for(ms(10));
        doubt(&mut sim);
        sim.run_for(ms(100));
        check_back(&mut sim);
        assert_eq!(sim.ledger[sent].commits, 1, "{store_host}");
    }
}

#[test]
fn an_end_that_fails_is_reported_and_left_to_the_checker() {
    for reaction in [BUSY, Reaction::Ignore] {
        let mut sim = Sim::new(1);
        sim.cluster[A].script.extend([Reaction::Serve, reaction]);
        let sent = begin(&mut sim, Commit, ms(0));
        sim.run_for(secs(4));
        assert!(sim.user.answers.values().all(|answer| matches!(answer, Err(Error::Failed(_)))));
        check_back(&mut sim);
        assert_eq!(ends(&sim), [(Commit, false), (Commit, true)]);
        assert_eq!(sim.ledger[sent].commits, 1);
    }
}

#[test]
fn a_transaction_ends_once() {
    let mut sim = Sim::new(1);
    let id = begin(&mut sim, Commit, ms(0));
    let id = sim.ledger[id].acceptance.unwrap().id;
    for wait in [ms(1) / 10, ms(10)] {
        sim.run_for(wait);
        let call = sim.core.end_transaction(sim.instant(), &id, Rollback, "");
        sim.expect(call);
        sim.poll();
        assert_matches!(sim.user.answers[&call], Err(Error::TransactionNotOpen));
    }
}

#[test]
fn a_half_that_is_not_durable_is_rolled_back() {
    let mut sim = Sim::new(2);
    for host in [A, B] {
        sim.cluster[host].script.push_back(Reaction::ServeWithCode(10));
    }
    let sent = sim.begin_transaction(message(), LocalStep::Ends(Commit, ms(0)));
    assert_eq!(sim.wait(sent).unwrap_err().stored(), Stored::Yes);
    assert_eq!((sim.sends().len(), ends(&sim)), (1, vec![(Rollback, false)]));
}

#[test]
fn a_half_is_tried_again_only_while_it_is_stored_nowhere() {
    let table = [
        (BUSY, 3),
        (Reaction::Refuse(13, ""), 1),
        (Reaction::Refuse(14, ""), 1),
        (Reaction::HangUp, 1),
        (Reaction::Ignore, 1),
    ];
    for (reaction, attempts) in table {
        let mut sim = Sim::new(2);
        for host in [A, B] {
            sim.cluster[host].script.extend([reaction; 3]);
        }
        let sent = sim.begin_transaction(message(), LocalStep::Ends(Commit, ms(0)));
        assert!(sim.wait(sent).is_err());
        assert_eq!(sim.sends().len(), attempts, "{reaction:?}");
    }
}

#[test]
fn a_half_waits_for_a_slow_broker_although_there_is_another() {
    let mut sim = Sim::new(2);
    for host in [A, B] {
        sim.cluster[host].script.push_back(Reaction::AnswerLate(ms(2500)));
    }
    begin(&mut sim, Commit, ms(0));
}

#[test]
fn a_half_whose_response_is_lost_is_rolled_back_by_the_checker() {
    let mut sim = Sim::new(1);
    sim.cluster[A].script.push_back(Reaction::ServeAndHangUp);
    sim.begin_transaction(message(), LocalStep::Ends(Commit, ms(0)));
    sim.run_for(ms(100));
    check_back(&mut sim);
    assert_eq!(ends(&sim), [(Rollback, true)]);
}

#[test]
fn a_check_outlives_the_failure_of_a_cancelled_half() {
    let mut sim = Sim::new(1);
    sim.user.check_time = secs(1);
    sim.cluster[A].script.push_back(Reaction::ServeSilently);
    sim.begin_transaction(message(), LocalStep::Cancelled(ms(100)));
    sim.run_for(ms(2500));
    check_back(&mut sim);
    sim.run_for(ms(800));
    assert!(sim.core.stats().held_messages == 0 && !sim.core.is_idle());
    sim.run_for(secs(2));
    assert_eq!(ends(&sim), [(Rollback, true)]);
    assert!(sim.core.is_idle());
}

#[test]
fn a_half_is_compressed_only_for_brokers_that_keep_it_intact() {
    for (version, is_compressed) in [(Version::V4_5_2, false), (Version::V4_6_0, true)] {
        let mut sim = Sim::new(1);
        sim.cluster.brokers[0].settings.dialect.version = version;
        sim.warm_up();
        let large = Message::new(TOPIC, vec![b'x'; 8000]);
        sim.deliver(large.clone());
        sim.begin_transaction(large, LocalStep::Ends(Commit, ms(0)));
        sim.drain();
        let sizes: Vec<_> = sim.sends().iter().map(|send| send.body_len < 8000).collect();
        assert_eq!(sizes, [true, is_compressed]);
    }
}

#[test]
fn waiting_checks_are_bounded_in_number_and_in_bytes() {
    let mut sim = Sim::new(1);
    sim.begin_transaction(Message::new(TOPIC, "x"), LocalStep::Ends(Unknown, ms(0)));
    sim.drain();
    check_back(&mut sim);
    let properties = sim.cluster.brokers[0].halves()[1].message.encoded_properties.len();

    // Eight run at once, beside those that wait.
    for (count, size, taken) in [(2100, 10, 8 + 2000), (50, (1 << 20) - properties, 8 + 32)] {
        let mut sim = Sim::configured(1, Limits::default(), |config| config.compress(false));
        let half = Message::new(TOPIC, vec![0; size]);
        for _ in 0..count {
            sim.begin_transaction(half.clone(), LocalStep::Ends(Unknown, ms(0)));
        }
        sim.drain();
        for checks in [taken, count] {
            check_back(&mut sim);
            sim.drain();
            assert_eq!(sim.user.checks.len(), checks);
        }
    }
}

#[test]
fn close_waits_for_an_end_and_its_trace() {
    let mut sim = Sim::configured(1, Limits::default(), |config| config.trace(Trace::On));
    sim.cluster[A].script.extend([Reaction::Serve, Reaction::ServeLate(ms(300))]);
    let sent = begin(&mut sim, Commit, ms(0));
    sim.run_for(ms(1));
    sim.close(None).unwrap();
    assert!(sim.now() < ms(310) && sim.ledger[sent].commits == 1);
    assert!(sim.cluster.brokers[0].messages(TRACE_TOPIC)[0].text().contains("EndTransaction"));
}

#[test]
fn a_first_request_is_answered_through_a_master_that_is_slow_to_register() {
    let mut sim = Sim::new(2);
    sim.cluster.brokers[1].delete_topic(TOPIC);
    sim.cluster[B].latency = ms(50);
    sim.submit(Draft::new(SendStyle::Request, [message()]));
    sim.drain();
    assert_matches!(sim.user.answers.values().collect::<Vec<_>>()[..], [Ok(())]);
}

#[test]
fn a_request_that_nobody_answers_times_out() {
    let mut sim = Sim::new(2);
    sim.cluster.brokers[1].delete_topic(TOPIC);
    sim.cluster[B].habit = Reaction::Ignore;
    sim.submit(Draft::new(SendStyle::Request, [message()]));
    sim.drain();
    let answers: Vec<_> = sim.user.answers.values().collect();
    assert!(matches!(answers[..], [Err(Error::TimedOut(Waiting::Reply))]) && sim.now() == secs(3));
}

/// The errors that calls have ended with.
fn errors(sim: &Sim) -> Vec<&Error> {
    sim.user.answers.values().filter_map(|answer| answer.as_ref().err()).collect()
}

#[test]
fn an_end_is_not_sent_to_a_master_that_has_reused_its_offsets() {
    let changes: [fn(&mut Cluster); 4] = [
        |cluster| cluster.restart(0, Log::Empty),
        |cluster| cluster.restart(0, Log::Replicated),
        |cluster| _ = cluster.elect(0, Log::Empty),
        |cluster| _ = cluster.elect(0, Log::Replicated),
    ];
    for change in changes {
        let mut sim = Sim::new(1);
        sim.cluster.stop_replication(0);
        let lost = begin(&mut sim, Commit, secs(5));
        change(&mut sim.cluster);
        sim.cluster.cut(A);
        sim.run_for(ms(100));
        let rolled_back = begin(&mut sim, Rollback, ms(0));
        sim.come_to_rest();
        assert_eq!([lost, rolled_back].map(|sent| sim.ledger[sent].commits), [0, 0]);
        assert_eq!(ends(&sim), [(Rollback, false)]);
        let errors = errors(&sim);
        assert_matches!(errors[..], [Error::MasterChanged { .. }]);
    }
}

#[test]
fn a_commit_that_a_demoted_master_refuses_is_settled_by_the_new_one() {
    let mut sim = Sim::new(1);
    let sent = begin(&mut sim, Commit, ms(100));
    sim.cluster.elect(0, Log::Replicated);
    sim.run_for(secs(2));
    let errors = errors(&sim);
    assert_matches!(errors[..], [it] if !matches!(it, Error::NotDurable(_)), "{errors:?}");
    // The refusal has shown that the route is out of date.
    sim.cluster.check_back(1);
    sim.run_for(ms(10));
    assert_eq!(sim.ledger[sent].commits, 1);
}

#[test]
fn a_commit_that_a_proxy_drops_is_made_again_at_the_check_back() {
    let mut sim = Sim::new(1);
    sim.cluster.put_behind_proxy(0);
    let sent = begin(&mut sim, Commit, ms(0));
    sim.run_for(ms(10));
    assert_eq!(sim.ledger[sent].commits, 0);
    check_back(&mut sim);
    assert_eq!((ends(&sim), sim.ledger[sent].commits), (vec![(Commit, false), (Commit, true)], 1));
}

#[test]
fn an_idle_producer_gets_its_predecessors_check_backs_through_a_proxy() {
    let mut sim = Sim::new(1);
    sim.cluster.put_behind_proxy(0);
    let sent = begin(&mut sim, Commit, ms(0));
    sim.come_to_rest();
    sim.replace_producer();
    sim.core.watch_topic(sim.instant(), TOPIC).unwrap();
    sim.run_for(secs(1));
    // The proxy forgets the group again when its only connection ends.
    sim.cluster.cut(A);
    sim.run_for(secs(1));
    assert_eq!((sim.ledger[sent].commits, sim.cluster.brokers[0].halves().len()), (0, 1));
    check_back(&mut sim);
    assert_eq!(sim.ledger[sent].commits, 1);
}

#[test]
fn a_producer_joins_its_group_only_once_it_can_answer_a_check() {
    let mut sim = Sim::new(1);
    let is_member =
        |sim: &Sim| sim.cluster.brokers[0].registrations().iter().any(|it| it.group == "group");
    sim.warm_up();
    assert!(!is_member(&sim));
    begin(&mut sim, Unknown, ms(0));
    sim.run_for(ms(10));
    assert!(is_member(&sim));
}
