use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use rmq_proto::request::SendOne;
use rmq_testkit::{Cluster, Discovery, Relay, RequestCode};

use crate::client::{Client, one};

#[test]
fn a_relay_is_never_faster_than_its_rate_and_delay() {
    let cluster = Cluster::start();
    let relay = Relay::start(cluster.broker("a").address());
    relay.set_rate(1_000_000);
    relay.set_delay(Duration::from_millis(25));
    let (start, body) = (Instant::now(), (0..100_000).map(|n| n as u8).collect());
    Client::connect(relay.address()).send(&SendOne { body: &body, ..one("") });
    assert!(start.elapsed() >= Duration::from_millis(150));
    assert_eq!(cluster.messages("T")[0].body, body);
}

#[test]
fn a_cut_closes_both_sides_and_loses_what_is_on_its_way() {
    let cluster = Cluster::start();
    let broker = cluster.broker("a");
    let relay = Relay::start(broker.address());
    let mut client = Client::connect(relay.address());
    client.send(&one(""));
    relay.set_delay(Duration::from_hours(1));
    client.start(RequestCode::SEND, &one(""));
    relay.cut_connections();
    client.expect_close();
    broker.wait_for_open_connections(0);

    relay.set_delay(Duration::ZERO);
    let mut client = Client::connect(relay.address());
    assert_eq!(client.send(&one("")).fields["queueOffset"], "1");
    broker.cut_connections();
    client.expect_close();
}

#[test]
fn a_forgotten_connection_stays_open_and_carries_nothing() {
    let cluster = Cluster::start();
    let broker = cluster.broker("a");
    let relay = Relay::start(broker.address());
    let mut forgotten = Client::connect(relay.address());
    forgotten.send(&one("before"));
    relay.forget_connections();
    forgotten.start(RequestCode::SEND, &one("lost"));
    let mut client = Client::connect(relay.address());
    client.send(&one("after"));
    assert_eq!(broker.open_connections(), 2);

    drop(forgotten);
    broker.wait_for_open_connections(1);
    assert_eq!(broker.requests(RequestCode::SEND).len(), 2);
}

#[test]
fn discovery_serves_its_newest_response() {
    let discovery = Discovery::start("h:1;h:2");
    let get = || {
        let mut stream = TcpStream::connect(discovery.url().split('/').nth(2).unwrap()).unwrap();
        stream.write_all(b"GET /x?y HTTP/1.1\r\nHost: h\r\n\r\n").unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        response
    };
    assert!(get().ends_with("Content-Length: 8\r\nConnection: close\r\n\r\nh:1;h:2\n"));
    discovery.set_response(503, "");
    assert!(get().starts_with("HTTP/1.1 503"));
    assert_eq!(discovery.wait_for_requests(2), ["/x?y"; 2]);
}

#[test]
#[cfg(not(windows))]
fn connecting_to_a_black_hole_times_out() {
    let hole = rmq_testkit::BlackHole::start();
    let error = TcpStream::connect_timeout(&hole.address(), Duration::from_millis(50)).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::TimedOut);
}
