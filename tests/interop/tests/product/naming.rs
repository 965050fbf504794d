//! Namespaces, units and retry topics.

use rmq_conformance::Trace;
use rmq_interop::{Source, TRACE_TOPIC, Topic, Version};
use rmq_proto::frame::Kind;

use crate::{
    case::{Case, assert_delivered, assert_placed, send_each, send_pipelined},
    common::{PATIENCE, eventually},
    hooks::wait_for_traces,
    ledger::Ledger,
};

on_shared_clusters! {
    namespace_v1: all,
    namespace_v2: [V5],
    unit_mode_and_name: all,
    reconsume_counts_lead_to_the_dead_letter_topic: all,
}

fn namespace_v1(case: &Case) {
    let wrapped = format!("shop%{}", case.topic);
    case.cluster.put_topic(&Topic::new(&wrapped, 4).on_broker(0)).unwrap();
    let source = Source::namespaced("shop", &case.topic);
    let ledger = Ledger::connect(case, case.config().namespace("shop").trace(Trace::On));

    let mut sent = case.send_every_way(&ledger);
    assert_placed(&case.cluster.read(source).unwrap(), &sent);
    sent.extend([ledger.commit(case.message(0)), ledger.commit_by_check(case.message(1))]);
    let stored = case.cluster.wait_for(source, sent.len() as u64, PATIENCE).unwrap();
    for copy in assert_delivered(&stored, &sent) {
        assert_eq!(copy.properties["INSTANCE_ID"], "shop");
    }

    assert_eq!(case.cluster.producers(&wrapped, &wrapped).unwrap().len(), 1);
    assert!(case.cluster.read(&case.topic).is_err(), "the bare topic was created");
    let records = wait_for_traces(case, TRACE_TOPIC, sent.len());
    assert!(records.iter().all(|record| record.group == case.topic));
}

/// Apache's broker takes the fields, and does not act on them.
fn namespace_v2(case: &Case) {
    case.create_narrow_topic();
    let (config, recording) = case.record(case.config().namespace_v2("shop"));
    let ledger = Ledger::connect(case, config);
    let mut sent = case.send_every_way(&ledger);
    sent.push(ledger.commit(case.message(0)));
    ledger.close().unwrap();
    assert_delivered(&case.read(), &sent);
    for seen in recording.all().iter().filter(|seen| matches!(seen.kind, Kind::Request(_))) {
        assert_eq!((&*seen.fields["ns"], &*seen.fields["nsd"]), ("shop", "true"));
    }
}

fn unit_mode_and_name(case: &Case) {
    let config = case.config().unit_mode(true).instance_name("till").unit_name("east");
    let producer = case.connect(config);
    case.assert_holds(&send_each(&producer, case.messages(0..1)));
    case.cluster.wait_for_unit_topic(&case.topic).unwrap();

    let group = format!("{}|plain", case.topic);
    let clients = || case.cluster.producers(&group, &case.topic).unwrap();
    eventually("the producer is registered", || !clients().is_empty());
    let id = &clients()[0];
    assert!(id.starts_with("till@") && id.ends_with("@east"), "{id}");
    producer.close().unwrap();
    eventually("the producer is unregistered", || clients().is_empty());
}

fn reconsume_counts_lead_to_the_dead_letter_topic(case: &Case) {
    let [retry, dead] = ["%RETRY%", "%DLQ%"].map(|prefix| {
        let case = Case { topic: format!("{prefix}{}", case.topic), ..*case };
        case.cluster.put_topic(&Topic::new(&case.topic, 1).on_broker(0)).unwrap();
        case
    });
    let messages = (0..7).map(|times| retry.message(times.into()).reconsumed(times, 4));
    let sent = send_pipelined(&case.connect(case.config()), messages.collect());

    // 4.x gives up when the count reaches the limit, and 5.x when it is past it.
    let (alive, given_up) = sent.split_at(if case.version() == Version::V5 { 5 } else { 4 });
    let stored = retry.read();
    assert_placed(&stored, alive);
    assert!(stored.iter().all(|copy| copy.reconsume_times as i32 == -copy.flag));
    let mut letters = dead.read();
    letters.sort_by_key(|copy| copy.reconsume_times);
    let ids = given_up.iter().map(|(_, receipt)| receipt.id().to_string());
    assert_eq!(Vec::from_iter(letters.into_iter().map(|copy| copy.id)), Vec::from_iter(ids));
}
