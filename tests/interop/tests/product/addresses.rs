//! How servers are found and reached.

use std::assert_matches;
use std::time::Duration;

use rmq_conformance::{Address, Error};
use rmq_testkit::{Discovery, Relay};

use crate::{
    case::{Case, assert_delivered, refusal, send_each},
    common::reroute,
    ledger::Ledger,
};

/// The system flag's bit for a producer that came over IPv6.
const BORN_ON_IPV6: i32 = 0x10;

on_shared_clusters! {
    discovery: all,
    host_names: all,
    // 4.5.2 cannot store such an address, and 5.x is bound to 127.0.0.1 here.
    ipv6: [V4_9],
    vip_channel: all,
    a_zone_keeps_to_its_brokers: [V5],
    a_connect_error_names_the_rewritten_address: [V5],
}

fn discovery(case: &Case) {
    case.create_topic();
    let endpoint = Discovery::start(case.cluster.name_servers());
    let config = case.config_at("").discovery_url(endpoint.url());
    let producer = case.connect(config.discovery_interval(Duration::from_millis(100)));
    endpoint.set_response(500, "down");
    endpoint.wait_for_requests(endpoint.requests().len() + 2);
    case.assert_holds(&send_each(&producer, case.messages(0..4)));
}

fn connect_by(case: &Case, host: &'static str) -> Ledger {
    case.create_topic();
    let name_server = Address::new(host, case.cluster.name_server(0).address().port());
    let config = case.config_at(name_server);
    Ledger::connect(case, config.rewrite_address(|_, given| Address::new(host, given.port())))
}

fn host_names(case: &Case) {
    case.assert_holds(&case.send_every_way(&connect_by(case, "localhost")));
}

fn ipv6(case: &Case) {
    let ledger = connect_by(case, "::1");
    let mut sent = case.send_every_way(&ledger);
    case.assert_holds(&sent);
    sent.push(ledger.commit_by_check(case.message(0)));
    let stored = case.wait_for(sent.len());
    assert!(assert_delivered(&stored, &sent).iter().all(|copy| copy.sys_flag & BORN_ON_IPV6 != 0));
}

fn vip_channel(case: &Case) {
    case.create_narrow_topic();
    let ledger = Ledger::connect(case, case.config().vip_channel(true));
    let mut sent = case.send_every_way(&ledger);
    case.assert_holds(&sent);
    let port = case.cluster.broker(0).address().port();
    assert_eq!(ledger.stats().brokers[0].address.port(), port - 2);
    sent.extend([ledger.commit(case.message(0)), ledger.commit_by_check(case.message(1))]);
    assert_delivered(&case.wait_for(sent.len()), &sent);
}

fn a_zone_keeps_to_its_brokers(case: &Case) {
    case.create_topic();
    let sent = send_each(&case.connect(case.config().zone("broker-b")), case.messages(0..10));
    case.assert_holds(&sent);
    assert!(sent.iter().all(|(_, receipt)| receipt.queue().broker() == "broker-b"));

    let cause = refusal(case.connect(case.config().zone("empty")).send(case.message(0)));
    assert_matches!(cause, Error::NoWritableQueue { .. });
}

fn a_connect_error_names_the_rewritten_address(case: &Case) {
    case.create_narrow_topic();
    let relay = Relay::start(case.cluster.broker(0).address());
    relay.stop();
    let producer = case.connect(reroute(case.config(), "broker-a", relay.address()));
    producer.queues(&case.topic).unwrap();
    let error = producer.send(case.message(0).timeout(Duration::from_secs(5))).unwrap_err();
    let (text, address) = (error.to_string(), format!("rewritten address {}", relay.address()));
    assert!(text.contains(&address) && !text.contains("brokerIP1"), "{error}");

    relay.restart();
    case.assert_holds(&send_each(&producer, case.messages(1..4)));
}
