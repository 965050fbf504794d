//! Interceptors, and trace records as Java decodes them.

use std::assert_matches;
use std::sync::mpsc::{self, Sender};

use rmq_conformance::{Error, Interceptor, Message, Queue, SendReport, SendStyle, Trace, Veto};
use rmq_interop::{TRACE_TOPIC, TraceRecord, Version};

use crate::{
    case::{Case, Sent, refusal, send_batch, send_each, send_merged},
    common::{PATIENCE, eventually},
    ledger::Ledger,
};

on_shared_clusters! {
    an_interceptor_changes_vetoes_and_hears: all,
    traces_go_to_the_default_topic: all,
    traces_go_to_a_chosen_topic: all,
    traces_go_to_the_cloud_topic: all,
    transactions_and_delays_are_traced: [V5, V4_9],
}

struct Customs(Sender<(SendStyle, Option<Queue>)>);

impl Interceptor for Customs {
    fn before_send(&self, message: &mut Message, _: SendStyle) -> Result<(), Veto> {
        if message.get_tag() == Some("contraband") {
            return Err(Veto::new("not allowed"));
        }
        message.set_property("stamp", "seen");
        Ok(())
    }

    fn after_send(&self, report: &SendReport) {
        self.0.send((report.style, report.queue.clone())).unwrap();
    }
}

fn an_interceptor_changes_vetoes_and_hears(case: &Case) {
    case.create_topic();
    let (sender, reports) = mpsc::channel();
    let producer = case.connect(case.config().interceptor(Customs(sender)));
    let report = || reports.recv_timeout(PATIENCE).unwrap();

    let cause = refusal(producer.send(case.message(0).tag("contraband")));
    assert_matches!(cause, Error::Vetoed { .. });
    assert_eq!(report(), (SendStyle::Send, None));
    let single = send_each(&producer, case.messages(1..2));
    assert_eq!(report(), (SendStyle::Send, Some(single[0].1.queue().clone())));
    let batch = send_batch(&producer, case.messages(2..5));
    assert_eq!(report(), (SendStyle::Batch, Some(batch[0].1.queue().clone())));

    let mut sent = [single, batch, send_merged(&producer, case.messages(5..200))].concat();
    sent.iter_mut().for_each(|(message, _)| message.set_property("stamp", "seen"));
    case.assert_holds(&sent);
}

fn traces_go_to_the_default_topic(case: &Case) {
    traces_sends(case, Trace::On, TRACE_TOPIC);
}

fn traces_go_to_a_chosen_topic(case: &Case) {
    let topic = format!("{}-traces", case.topic);
    case.cluster.create_topic(&topic, 1).unwrap();
    traces_sends(case, Trace::Topic(topic.clone()), &topic);
}

fn traces_go_to_the_cloud_topic(case: &Case) {
    traces_sends(case, Trace::Cloud, "rmq_sys_TRACE_DATA_DefaultRegion");
}

fn traces_sends(case: &Case, trace: Trace, trace_topic: &str) {
    case.create_topic();
    let producer = case.connect(case.config().trace(trace));
    let sent = case.send_every_way(&producer);
    producer.close().unwrap();
    assert_eq!(producer.stats().traces_lost, 0);

    let records = wait_for_traces(case, trace_topic, sent.len());
    assert_eq!(records.len(), sent.len());
    for sent in &sent {
        let record = find(case, &records, "Pub", sent);
        let (message, receipt) = sent;
        assert_eq!(
            (&*record.message_type, &*record.offset_id),
            ("Normal_Msg", receipt.offset_id())
        );
        assert!(record.success);
        if message.body().len() < 4096 {
            assert_eq!(record.body_length, message.body().len());
        }
    }
}

fn transactions_and_delays_are_traced(case: &Case) {
    assert!(case.version() >= Version::V4_9, "older clients cannot decode an end");
    case.create_topic();
    let ledger = Ledger::connect(case, case.config().trace(Trace::On));
    let delayed = send_each(&ledger, vec![case.message(0).delay_level(1)]);
    let committed = ledger.commit(case.message(1));
    let checked = ledger.commit_by_check(case.message(2));
    case.wait_for(3);
    ledger.close().unwrap();

    let mut records = wait_for_traces(case, TRACE_TOPIC, 6);
    assert_eq!(find(case, &records, "Pub", &delayed[0]).message_type, "Delay_Msg");
    assert_eq!(find(case, &records, "Pub", &committed).message_type, "Trans_Msg_Half");
    records.retain(|record| record.transaction_state.as_deref() == Some("COMMIT_MESSAGE"));
    for (sent, from_check) in [(committed, false), (checked, true)] {
        let end = find(case, &records, "EndTransaction", &sent);
        assert_eq!(end.from_check, Some(from_check));
        assert_eq!(end.transaction_id.as_deref(), Some(&*sent.1.id()));
    }
}

/// The records about the case's topic, once there are `count`.
pub(crate) fn wait_for_traces(case: &Case, trace_topic: &str, count: usize) -> Vec<TraceRecord> {
    let mut records = Vec::new();
    eventually("the traces are readable", || {
        // A trace topic that a send creates has no route at first.
        records = case.cluster.read_traces(trace_topic).unwrap_or_default();
        records.retain(|record| record.topic == case.topic);
        records.len() >= count
    });
    records
}

/// The record of a message, with what all kinds have in common checked.
#[track_caller]
fn find<'a>(case: &Case, records: &'a [TraceRecord], kind: &str, sent: &Sent) -> &'a TraceRecord {
    let (message, receipt) = sent;
    let record = records.iter().find(|record| record.kind == kind && record.id == *receipt.id());
    let record = record.expect("the message is traced");
    let broker = case.cluster.brokers().find(|broker| broker.name() == receipt.queue().broker());
    assert_eq!(record.broker_address, broker.unwrap().address().to_string());
    assert_eq!((&*record.group, &*record.region), (&*case.topic, "DefaultRegion"));
    assert_eq!(record.tag, message.get_tag().unwrap_or("null"));
    assert_eq!(record.keys, message.get_property("KEYS").unwrap_or("null"));
    record
}
