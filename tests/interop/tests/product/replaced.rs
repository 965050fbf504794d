//! Another master takes a broker's name, under live producers.

use rmq_conformance::{Error, Message, Runtime, TransactionState::*};
use rmq_interop::{Cluster, Replication, Version};
use rmq_testkit::Relay;

use crate::{
    case::{self, Case, assert_delivered, send_each},
    common::{PATIENCE, eventually},
    ledger::Ledger,
};

fn cases<'a>(cluster: &'a Cluster, name: &str) -> [Case<'a>; 4] {
    Runtime::ALL.map(|runtime| Case::new(cluster, name, runtime))
}

fn ledger(case: &Case) -> Ledger {
    case.create_topic();
    Ledger::connect(case, case.config())
}

/// A broker finds a half by its offsets alone, and an empty store gives the same ones out again.
#[test]
fn a_commit_never_reaches_a_new_master() {
    // A check copies its half, which would shift the offsets.
    let builder = case::builder(Version::V5).broker_property("transactionCheckInterval", 3_600_000);
    let cluster = &builder.start().unwrap();
    let cases = cases(cluster, "replaced");
    let ledgers = cases.each_ref().map(ledger);
    let begin = |body: &'static str, state| {
        let steps = cases.iter().zip(&ledgers);
        Vec::from_iter(steps.map(|(case, l)| l.step(Message::new(&case.topic, body), state).0))
    };

    let lost = begin("A", Commit);
    cluster.broker(0).erase().unwrap();
    cluster.broker(0).restart().unwrap();
    cases.iter().for_each(Case::create_topic);
    let rolled_back = begin("B", Rollback);

    for (case, (lost, rolled_back)) in cases.iter().zip(lost.into_iter().zip(rolled_back)) {
        assert_eq!(lost.receipt().offset_id(), rolled_back.receipt().offset_id());
        let (rollback, commit) = (rolled_back.rollback(), lost.commit());
        assert_eq!(case.read(), []);
        assert!(rollback.is_ok() && commit.is_err(), "{rollback:?}, {commit:?}");
    }
}

#[test]
fn a_demoted_master_refuses_a_commit_and_the_check_back_settles_it() {
    let builder = case::builder(Version::V5).brokers(2).replication(Replication::Controller);
    let cluster = &builder.start().unwrap();
    let cases = cases(cluster, "demoted");
    let ledgers = cases.each_ref().map(ledger);
    let steps = cases.iter().zip(&ledgers).map(|(case, l)| l.step(case.message(0), Commit));
    let (open, sent): (Vec<_>, Vec<_>) = steps.unzip();

    let old = cluster.master().unwrap();
    cluster.switch_master().unwrap();
    eventually("the old master knows", || old.property("brokerRole").unwrap() == "SLAVE");
    for transaction in open {
        let error = transaction.commit().unwrap_err();
        assert!(!matches!(error, Error::NotDurable(_)), "{error}");
    }
    for (case, sent) in cases.iter().zip(sent) {
        // A check that overtakes the answer to the last one makes a second copy.
        assert_delivered(&case.wait_for(1)[..1], &[sent]);
    }
}

/// No name server knows the topic then, so only the route of the default topic leads there.
#[test]
fn an_auto_created_topic_follows_its_broker_to_another_port() {
    let cluster = &Cluster::start(Version::V4_9).unwrap();
    let (broker, cases) = (cluster.broker(0), cases(cluster, "auto-created"));
    let old_port = Relay::start(broker.address());
    broker.advertise(old_port.address().port()).unwrap();
    let producers = cases.each_ref().map(|case| {
        send_each(&case.connect(case.config()), case.messages(0..1));
        case.wait_for(1);
        // This one is given the topic's own route, and no timer refreshes it.
        let producer = case.connect(case.config().route_refresh_interval(PATIENCE * 10));
        send_each(&producer, case.messages(1..2));
        producer
    });

    old_port.stop();
    broker.erase().unwrap();
    broker.restart().unwrap();
    for (case, producer) in cases.iter().zip(&producers) {
        case.assert_holds(&send_each(producer, case.messages(2..3)));
    }
}
