//! ACL 1.0 on 4.x, and 2.0 on 5.x.

use std::assert_matches;
use std::time::Duration;

use rmq_conformance::{Config, Credentials, Error, Format, Producer, SendError, Trace};
use rmq_interop::{Account, TRACE_TOPIC, Version};
use rmq_proto::{RequestCode, ResponseCode, frame::Kind};

use crate::{
    case::{self, Case, assert_delivered, merged_requests, refusal, run_cases, send_each},
    common::eventually,
    hooks::wait_for_traces,
    ledger::Ledger,
    request_reply::{assert_java_answers, assert_java_is_answered},
    time::assert_recalls,
};

const ALLOWED_TOPIC: &str = "allowed";

on_versions!(signed_requests: all);

fn signed_requests(version: Version) {
    let cluster = &case::builder(version).acl(ALLOWED_TOPIC).start().unwrap();
    cluster.create_topic(ALLOWED_TOPIC, 4).unwrap();
    run_cases!(
        cluster,
        [
            binary_headers_are_signed,
            json_headers_and_a_token_are_signed,
            a_forbidden_topic_refuses_every_way_to_send,
            a_wrong_secret_fails_at_once_until_it_is_replaced,
        ]
    );
    if version >= Version::V4_9 {
        run_cases!(cluster, [requests_are_signed, replies_are_signed]);
    }
    if version >= Version::V5 {
        run_cases!(cluster, [a_recall_is_signed]);
    }
}

#[test]
fn through_the_proxy() {
    let cluster = &case::builder(Version::V5).acl(ALLOWED_TOPIC).proxy().start().unwrap();
    cluster.create_topic(ALLOWED_TOPIC, 4).unwrap();
    run_cases!(cluster, [the_proxy_takes_signed_sends]);
    run_cases!(cluster, [the_proxy_refuses_at_once]);
}

fn proxy_config(case: &Case) -> Config {
    case.config_at(case.cluster.proxy().unwrap().address())
}

fn the_proxy_takes_signed_sends(case: &Case) {
    case.create_topic();
    let producer = case.connect(proxy_config(case).credentials(credentials(Account::PUBLISHER)));
    case.assert_holds(&case.send_every_way(&producer));
}

/// The proxy gives the code of any other error for these, and for lookups too.
fn the_proxy_refuses_at_once(case: &Case) {
    case.create_topic();
    let wrong = Credentials::new(Account::PUBLISHER.access_key, "wrong-secret");
    let strangers = [wrong, Credentials::new("unknown-key", "wrong-secret")];
    let signed = strangers.clone().map(|stranger| proxy_config(case).credentials(stranger));
    for config in signed.into_iter().chain([proxy_config(case)]) {
        let connected = case.runtime.connect(config);
        assert_matches!(connected, Err(Error::Authentication(_)));
    }

    let limited = case.connect(proxy_config(case).credentials(credentials(Account::LIMITED)));
    let cause = refusal(limited.send(case.message(0)));
    assert_matches!(cause, Error::Authentication(_));

    // With the route known, it is the send that is refused.
    let producer = case.connect(proxy_config(case).credentials(credentials(Account::PUBLISHER)));
    let sent = send_each(&producer, case.messages(1..2));
    for credentials in strangers.into_iter().chain([credentials(Account::LIMITED)]) {
        producer.set_credentials(credentials);
        assert_denied(producer.send(case.message(2)));
    }
    case.assert_holds(&sent);
}

fn credentials(account: Account) -> Credentials {
    Credentials::new(account.access_key, account.secret_key)
}

fn publisher(case: &Case) -> Producer {
    case.create_topic();
    case.connect(case.config().credentials(credentials(Account::PUBLISHER)))
}

fn binary_headers_are_signed(case: &Case) {
    assert_all_accepted(case, case.config().credentials(credentials(Account::PUBLISHER)), None);
}

fn json_headers_and_a_token_are_signed(case: &Case) {
    let credentials = credentials(Account::PUBLISHER).security_token("example-token");
    let config = case.config().credentials(credentials).header_format(Format::Json);
    assert_all_accepted(case, config, Some("example-token"));
}

fn assert_all_accepted(case: &Case, config: Config, token: Option<&str>) {
    case.create_topic();
    let (config, recording) = case.record(config.trace(Trace::On));
    let ledger = Ledger::connect(case, config);
    let mut sent = case.send_every_way(&ledger);
    sent.extend([ledger.commit(case.message(0)), ledger.commit_by_check(case.message(1))]);
    assert_delivered(&case.wait_for(sent.len()), &sent);
    ledger.send_oneway(case.message(2)).unwrap();
    case.wait_for(sent.len() + 1);
    ledger.close().unwrap();
    wait_for_traces(case, TRACE_TOPIC, sent.len());

    for code in [RequestCode::HEARTBEAT, RequestCode::END_TRANSACTION, RequestCode::UNREGISTER] {
        eventually("each kind was sent", || !recording.of(Kind::Request(code)).is_empty());
    }
    for seen in recording.all() {
        match seen.kind {
            Kind::Response(code) => assert_eq!(code, ResponseCode::SUCCESS, "{}", seen.remark),
            Kind::Request(_) => assert_eq!(seen.fields.get("SecurityToken").map(|t| &**t), token),
            Kind::Oneway(_) => {}
        }
    }
}

#[track_caller]
fn assert_denied<T: std::fmt::Debug>(outcome: Result<T, SendError>) {
    let attempts = outcome.as_ref().err().map(|error| error.attempts().len());
    let cause = refusal(outcome);
    assert_matches!(cause, Error::Authentication(_));
    assert_eq!(attempts, Some(1));
}

fn a_forbidden_topic_refuses_every_way_to_send(case: &Case) {
    case.create_topic();
    let config = case.config().credentials(credentials(Account::LIMITED));
    let ledger = Ledger::connect(case, config.linger(Duration::from_millis(100)));
    assert_denied(ledger.send(case.message(0)));
    assert_denied(ledger.begin(case.message(0)));
    eventually("a merged request is refused", || {
        let keyed = case.messages(0..50).into_iter().map(|message| message.key("key"));
        ledger.pump(keyed, usize::MAX).into_iter().for_each(assert_denied);
        merged_requests(&ledger) > 0
    });
    assert_denied(ledger.send_batch(case.messages(0..3)));
    case.assert_holds(&[]);

    let allowed = Case { topic: ALLOWED_TOPIC.into(), ..*case };
    let receipt = ledger.send(allowed.message(0)).unwrap();
    assert!(allowed.read().iter().any(|copy| copy.id == *receipt.id()));
}

fn a_wrong_secret_fails_at_once_until_it_is_replaced(case: &Case) {
    let producer = case.start();
    assert_denied(producer.send(case.message(0)));
    let wrong = || Credentials::new(Account::PUBLISHER.access_key, "wrong-secret");
    for credentials in [Credentials::new("unknown-key", "wrong-secret"), wrong()] {
        producer.set_credentials(credentials);
        assert_denied(producer.send(case.message(1)));
    }

    producer.set_credentials(credentials(Account::PUBLISHER));
    let sent = send_each(&producer, case.messages(2..4));
    producer.set_credentials(wrong());
    assert_denied(producer.send(case.message(4)));
    case.assert_holds(&sent);
}

fn requests_are_signed(case: &Case) {
    assert_java_answers(case, &publisher(case));
}

fn replies_are_signed(case: &Case) {
    assert_java_is_answered(case, &publisher(case));
}

fn a_recall_is_signed(case: &Case) {
    assert_recalls(case, &publisher(case));
}
