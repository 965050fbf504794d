//! Transactions and their check-backs.

use std::{
    env,
    io::{self, BufRead, BufReader},
    process::{Command, Stdio},
};

use rmq_conformance::{Config, Message, Runtime, TransactionState::*};
use rmq_interop::Version;
use rmq_proto::{RequestCode, frame::Kind};

use crate::{
    case::{Case, assert_content, assert_delivered, shared_cluster},
    common::{PATIENCE, eventually, side_by_side},
    ledger::{Ledger, flagless},
};

on_shared_clusters! {
    a_commit_is_seen_once_and_a_rollback_never: all,
    the_check_back_settles_what_is_unknown: all,
    a_step_that_outlasts_checks_is_seen_once: all,
    a_compressed_half_survives_its_check_back: all,
    a_plain_producer_gets_none_of_its_groups_checks: all,
}

fn start(case: &Case) -> Ledger {
    case.create_narrow_topic();
    Ledger::connect(case, case.config())
}

fn a_commit_is_seen_once_and_a_rollback_never(case: &Case) {
    let ledger = start(case);
    let (open, committed) = ledger.step(case.message(0), Commit);
    assert_eq!(case.read(), []);
    open.commit().unwrap();
    assert_delivered(&case.read(), std::slice::from_ref(&committed));
    ledger.step(case.message(1), Rollback).0.rollback().unwrap();

    let mut sent = vec![committed];
    for (number, state) in [(2, Commit), (3, Rollback)] {
        let outcome = ledger.send_in_transaction(flagless(case.message(number)), |id| {
            ledger.write(&id, state);
            Ok::<_, String>((state, ()))
        });
        let outcome = outcome.unwrap();
        outcome.end.unwrap();
        sent.extend((state == Commit).then(|| (flagless(case.message(number)), outcome.receipt)));
    }
    sent.push(ledger.commit_by_check(case.message(4)));
    assert_delivered(&case.wait_for(sent.len()), &sent);
}

fn the_check_back_settles_what_is_unknown(case: &Case) {
    let ledger = start(case);
    let [committed, _] = [(0, Commit), (1, Rollback)].map(|(number, state)| {
        let outcome = ledger.send_in_transaction(flagless(case.message(number)), |id| {
            ledger.write(&id, state);
            Err::<(_, ()), _>("the database did not answer")
        });
        let outcome = outcome.unwrap();
        assert_eq!(outcome.state, Unknown);
        ledger.wait_for_check(&outcome.receipt.id());
        (flagless(case.message(number)), outcome.receipt)
    });
    let sent = [committed, ledger.commit_by_check(case.message(2))];
    assert_delivered(&case.wait_for(2), &sent);
}

fn a_step_that_outlasts_checks_is_seen_once(case: &Case) {
    case.create_narrow_topic();
    let (config, recording) = case.record(case.config());
    let ledger = Ledger::connect(case, config);
    let (open, slow) = ledger.step(case.message(0), Commit);
    eventually("the broker has asked twice", || {
        recording.of(Kind::Oneway(RequestCode::CHECK_TRANSACTION)).len() >= 2
    });
    assert_eq!(case.read(), []);
    open.commit().unwrap();

    let sent = [slow, ledger.commit_by_check(case.message(1))];
    assert_delivered(&case.wait_for(2), &sent);
}

fn a_compressed_half_survives_its_check_back(case: &Case) {
    let ledger = start(case);
    let sent = [ledger.commit(case.compressible(0)), ledger.commit_by_check(case.compressible(1))];
    let stored = case.wait_for(2);
    for copy in assert_delivered(&stored, &sent) {
        // 4.5.2 spoils a compressed half when it asks about it, so it must get a plain one.
        if case.version() == Version::V4_5 {
            assert!(copy.store_size > copy.body.len());
        }
    }
    if case.version() > Version::V4_5 {
        assert!(stored.iter().any(|copy| copy.store_size < copy.body.len()), "none is compressed");
    }
}

/// A broker deals checks out among a group's producers, and gives up after 15, answered or not.
fn a_plain_producer_gets_none_of_its_groups_checks(case: &Case) {
    case.create_narrow_topic();
    let (config, plain_frames) = case.record(case.config());
    let plain = case.connect(config);
    plain.send(case.message(0)).unwrap();
    eventually("the plain producer has sent a heartbeat", || {
        !plain_frames.of(Kind::Request(RequestCode::HEARTBEAT)).is_empty()
    });

    let (config, frames) = case.record(case.config());
    let ledger = Ledger::connect(case, config);
    let (open, _) = ledger.step(case.message(1), Rollback);
    let check = Kind::Oneway(RequestCode::CHECK_TRANSACTION);
    // Brokers of 4.x deal by one counter for all groups, so a few checks could miss it by chance.
    eventually("the broker has asked six times", || frames.of(check).len() >= 6);
    open.rollback().unwrap();
    assert_eq!(plain_frames.of(check).len(), 0);
}

const CHILD_VARIABLE: &str = "RMQ_INTEROP_CHILD";
const CHILD_MARK: &str = "half stored: ";

/// This test is also its own child process.
#[test]
fn another_process_settles_for_a_killed_one() {
    if let Ok(orders) = env::var(CHILD_VARIABLE) {
        return begin_and_hang(&orders);
    }
    for version in Version::ALL {
        side_by_side("killed", |runtime| {
            let case = &Case::new(shared_cluster(version), "killed", runtime);
            case.create_topic();
            let id = kill_after_half(case);
            assert_eq!(case.read(), []);

            let heir = Ledger::connect(case, case.config());
            heir.write(&id, Commit);
            heir.wait_for_check(&id);
            let stored = case.wait_for(1);
            assert_eq!(Vec::from_iter(stored.iter().map(|copy| &copy.id)), [&id]);
            assert_content(&stored[0], &Message::new(&case.topic, "orphan"));
            assert_eq!(heir.stats().accepted, 0);
        });
    }
}

fn kill_after_half(case: &Case) -> String {
    let orders = format!("{} {}", case.runtime, case.topic);
    let mut child = Command::new(env::current_exe().unwrap())
        .args(["--exact", "transactions::another_process_settles_for_a_killed_one", "--nocapture"])
        .env(CHILD_VARIABLE, orders)
        .env("NAMESRV_ADDR", case.cluster.name_servers())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
    let id = lines.find_map(|line| Some(line.split_once(CHILD_MARK)?.1.to_owned()));
    child.kill().unwrap();
    child.wait().unwrap();
    id.expect("the child stores a half message")
}

fn begin_and_hang(orders: &str) {
    let (runtime, topic) = orders.split_once(' ').unwrap();
    let runtime = Runtime::ALL.into_iter().find(|other| other.name() == runtime).unwrap();
    let config = Config::from_env(topic).unwrap().timeout(PATIENCE);
    let producer = runtime.connect_transactional(config, [topic], |_| Unknown).unwrap();
    let transaction = producer.begin(Message::new(topic, "orphan")).unwrap();
    println!("{CHILD_MARK}{}", transaction.id());
    io::stdin().read_line(&mut String::new()).unwrap();
}
