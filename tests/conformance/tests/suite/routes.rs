//! Where messages go as the cluster changes, and how its addresses are reached.

use std::sync::mpsc;

use rmq_conformance::*;
use rmq_testkit::{Cluster, Discovery, Listing, Relay};
use serde_json::{Value, json};

use crate::support::*;

on_every_runtime!(
    a_new_topic_borrows_the_default_route,
    brokers_join_leave_and_turn_read_only,
    a_topic_with_no_writable_queue_says_so,
    a_master_that_dies_is_found_at_its_new_address,
    a_master_that_is_replaced_is_left,
    a_static_queue_follows_its_mapping,
    an_order_topic_gives_the_publish_list,
    host_names_and_endpoints_are_plain_tcp,
    ipv6_works,
    advertised_addresses_can_be_rewritten,
    a_panic_in_the_rewrite_is_a_failed_connect,
    the_vip_channel_is_two_ports_below,
    discovery_follows_the_list_and_keeps_the_last_good_one,
    discovery_that_fails_from_the_start_is_an_error,
    discovery_reads_every_kind_of_body_and_no_broken_one,
    producers_share_nothing,
    a_broker_is_no_name_server,
    a_selector_that_cannot_wait_learns_of_a_missing_topic,
);

fn brokers_in_route(producer: &Producer) -> Vec<String> {
    let mut names: Vec<_> =
        producer.queues(TOPIC).unwrap().iter().map(|queue| queue.broker().to_owned()).collect();
    names.dedup();
    names
}

/// A route that names every broker of `cluster` and no queue, with one more field.
fn route_with(cluster: &Cluster, name: &str, value: Value) -> String {
    let data = |broker: &rmq_testkit::Broker| {
        let addresses = json!({ "0": broker.address() });
        json!({ "brokerName": broker.name(), "brokerAddrs": addresses })
    };
    let brokers: Vec<_> = cluster.brokers().iter().map(data).collect();
    json!({ "brokerDatas": brokers, name: value }).to_string()
}

fn a_new_topic_borrows_the_default_route(runtime: Runtime) {
    let (cluster, producer) = start_with(runtime, |config| config.new_topic_queues(2));
    (0..6).for_each(|_| drop(producer.send(Message::new("fresh", "x")).unwrap()));
    for request in sends(&cluster) {
        assert_eq!((request.field("c"), request.field("d")), (Some("TBW102"), Some("2")));
    }
    assert_eq!((cluster.messages("fresh").len(), producer.stats().retries), (6, 0));
}

fn brokers_join_leave_and_turn_read_only(runtime: Runtime) {
    let (cluster, producer) = start_with(runtime, |config| config.route_refresh_interval(OFTEN));
    warm_up(&producer, &cluster);
    cluster.add_broker("b");
    for listing in [Listing::ReadOnly, Listing::Replica, Listing::Absent] {
        cluster.broker("a").join();
        eventually("both brokers", || brokers_in_route(&producer) == ["a", "b"]);
        cluster.broker("a").set_listing(listing);
        eventually("one broker", || brokers_in_route(&producer) == ["b"]);
        assert!(send_each(&producer, 8).iter().all(|receipt| receipt.queue().broker() == "b"));
    }
}

fn a_topic_with_no_writable_queue_says_so(runtime: Runtime) {
    for listing in [Listing::ReadOnly, Listing::Replica] {
        let (cluster, producer) = start(runtime);
        producer.probe().unwrap();
        cluster.broker("a").set_listing(listing);
        for message in [message(0), message(0).ordering_key("k"), message(0).selector(|_, _| 0)] {
            let error = producer.send(message.timeout(2 * BRIEF)).unwrap_err();
            assert_matches!(error.cause(), Error::NoWritableQueue { topic } if topic == TOPIC);
        }
    }
}

fn a_master_that_dies_is_found_at_its_new_address(runtime: Runtime) {
    let cluster = one_broker();
    let producer = connect(runtime, retrying(&cluster));
    warm_up(&producer, &cluster);
    let address = cluster.broker("a").relocate();
    producer.send(message(0)).unwrap();
    assert_eq!(producer.stats().brokers[0].address, address.into());
}

fn a_master_that_is_replaced_is_left(runtime: Runtime) {
    let (cluster, producer) = start_with(runtime, |config| config.route_refresh_interval(OFTEN));
    warm_up(&producer, &cluster);
    let (old, new) = (cluster.broker("a"), cluster.add_broker("a"));
    old.wait_for_open_connections(0);
    send_each(&producer, 4);
    assert_eq!((old.messages(TOPIC).len(), new.messages(TOPIC).len()), (1, 4));
}

fn a_static_queue_follows_its_mapping(runtime: Runtime) {
    let cluster = two_brokers();
    let map = |on_b: Value| {
        let mappings = json!({
            "a": { "bname": "a", "epoch": 1, "currIdMap": { "0": 0, "1": 1 } },
            "b": { "bname": "b", "epoch": 2, "currIdMap": on_b },
        });
        let route = route_with(&cluster, "topicQueueMappingByBroker", mappings);
        cluster.name_server(0).set_route(TOPIC, route);
    };
    map(json!({ "2": 0 }));
    let producer = connect(runtime, retrying(&cluster));
    let queues = producer.queues(TOPIC).unwrap();
    assert_eq!(queues, [Queue::new("a", 0), Queue::new("a", 1), Queue::new("b", 2)]);

    map(json!({ "1": 1, "2": 0 }));
    cluster.broker("a").always(SEND, refusal(501));
    let receipt = producer.send(message(0).queue(queues[1].clone())).unwrap();
    assert_eq!(receipt.queue(), &Queue::new("b", 1));
}

fn an_order_topic_gives_the_publish_list(runtime: Runtime) {
    let cluster = two_brokers();
    cluster
        .name_server(0)
        .set_route(TOPIC, route_with(&cluster, "orderTopicConf", json!("b:2;a:1")));
    let queues = connect(runtime, config(&cluster)).queues(TOPIC).unwrap();
    assert_eq!(queues, [Queue::new("b", 0), Queue::new("b", 1), Queue::new("a", 0)]);
}

fn host_names_and_endpoints_are_plain_tcp(runtime: Runtime) {
    let cluster = one_broker();
    let (port, broker) = (cluster.name_server(0).address().port(), cluster.broker("a"));
    broker.advertise(format!("localhost:{}", broker.address().port()));
    for list in [format!("localhost:{port}"), format!(" Http://localhost:{port} ;, ")] {
        connect(runtime, config_for(list)).send(message(0)).unwrap();
    }
    assert_eq!(cluster.messages(TOPIC).len(), 2);
}

fn ipv6_works(runtime: Runtime) {
    let Ok(cluster) = plan(&["a"]).ipv6().try_start() else {
        return eprintln!("not tested: this host has no IPv6 loopback");
    };
    let receipts = connect(runtime, config(&cluster)).send_batch(numbered(3)).unwrap();
    assert_eq!(stored_at(&cluster, &receipts), cluster.messages(TOPIC));
    assert_eq!(receipts[0].offset_id().len(), 56);
}

fn advertised_addresses_can_be_rewritten(runtime: Runtime) {
    let cluster = one_broker();
    let (broker, (sender, seen)) = (cluster.broker("a"), mpsc::channel());
    let (real, dead) = (broker.address(), Relay::start(broker.address()));
    dead.stop();
    broker.advertise(dead.address());
    let rewrite = move |name: &str, address: &Address| {
        sender.send((name.to_owned(), address.clone())).unwrap();
        real.into()
    };
    connect(runtime, config(&cluster).rewrite_address(rewrite)).send(message(0)).unwrap();
    assert_eq!(Vec::from_iter(seen.try_iter()), [("a".to_owned(), dead.address().into())]);
}

fn a_panic_in_the_rewrite_is_a_failed_connect(runtime: Runtime) {
    let (_cluster, producer) = start_with(runtime, |config| config.rewrite_address(|_, _| boom()));
    producer.queues(TOPIC).unwrap();
    assert_mentions(producer.ready([TOPIC]).unwrap_err(), &["could not connect", "hook panicked"]);
    let error = producer.send(message(0).timeout(BRIEF)).unwrap_err();
    assert_mentions(error, &["not stored", "hook panicked"]);
}

fn the_vip_channel_is_two_ports_below(runtime: Runtime) {
    let cluster = one_broker();
    let (broker, real) = (cluster.broker("a"), cluster.broker("a").address());
    broker.advertise(format!("127.0.0.1:{}", real.port() + 2));
    // The hook sees the port, and keeps a wrong one from being dialled.
    let (sender, ports) = mpsc::channel();
    let config = config(&cluster).vip_channel(true).rewrite_address(move |_, address| {
        sender.send(address.port()).unwrap();
        real.into()
    });
    connect(runtime, config).send(message(0)).unwrap();
    assert_eq!(next(&ports), real.port());
}

fn discovery_follows_the_list_and_keeps_the_last_good_one(runtime: Runtime) {
    let cluster = plan(&["a"]).name_servers(2).start();
    let (old, new) = (cluster.name_server(0), cluster.name_server(1));
    let discovery = Discovery::start(&old.address().to_string());
    let config = config_for("").discovery_url(discovery.url()).discovery_interval(OFTEN);
    let producer = connect(runtime, config.unit_name("east"));
    producer.send(message(0)).unwrap();
    assert_mentions(&discovery.requests()[0], &["/rocketmq/nsaddr-east"]);

    discovery.set_list(&new.address().to_string());
    old.wait_for_open_connections(0);
    for (status, body) in [(200, ""), (200, "<html>"), (500, "127.0.0.1:0")] {
        discovery.set_response(status, body);
        discovery.wait_for_requests(discovery.requests().len() + 2);
        let topic = format!("after-{status}-{}", body.len());
        producer.send(Message::new(&topic, "x")).unwrap();
        new.wait_for_request(|request| request.field("topic") == Some(&topic));
    }
}

fn discovery_that_fails_from_the_start_is_an_error(runtime: Runtime) {
    let discovery = Discovery::start("");
    discovery.set_response(404, "no such page");
    let error = runtime.connect(config_for("").discovery_url(discovery.url())).unwrap_err();
    assert_matches!(&error, Error::Discovery(_));
    assert_mentions(error, &["404"]);
}

fn discovery_reads_every_kind_of_body_and_no_broken_one(runtime: Runtime) {
    let (cluster, discovery) = (one_broker(), Discovery::start(""));
    let config = config_for("").discovery_url(discovery.url());
    let connect = |rest: String| {
        discovery.set_raw_response(format!("HTTP/1.1 200 OK\r\n{rest}"));
        runtime.connect(config.clone())
    };
    let list = cluster.name_servers();
    let (front, back) = list.split_at(4);
    let chunks =
        format!("Transfer-Encoding: chunked\r\n\r\n4\r\n{front}\r\n{:x}\r\n{back}\r\n", back.len());
    connect(format!("{chunks}0\r\n\r\n")).unwrap();
    connect(format!("\r\n{list}")).unwrap();

    let broken = [
        chunks,
        format!("Content-Length: 99\r\n\r\n{list}"),
        "Content-Len".to_owned(),
        format!("\r\n{list}\n{}", " ".repeat(64 << 10)),
    ];
    for rest in broken {
        assert_matches!(connect(rest), Err(Error::Discovery(_)));
    }
    discovery.set_silent();
    let result = runtime.connect(config.timeout(BRIEF));
    assert_matches!(result, Err(Error::Discovery(_) | Error::NoNameServer { .. }));
}

fn producers_share_nothing(runtime: Runtime) {
    let ((one, first), (other, second)) = (start(runtime), start(runtime));
    first.send(message("first")).unwrap();
    second.send(message("second")).unwrap();
    let ids = [&one, &other].map(|cluster| cluster.broker("a").wait_for_producer(GROUP).client_id);
    assert_ne!(ids[0], ids[1]);

    first.close().unwrap();
    second.send(message("still")).unwrap();
    assert_eq!(bodies(&one), ["first"]);
    assert_eq!(bodies(&other), ["second", "still"]);
}

fn a_broker_is_no_name_server(runtime: Runtime) {
    let cluster = one_broker();
    let result = runtime.connect(config_for(cluster.broker("a").address().to_string()));
    assert_matches!(result, Err(Error::NoNameServer { .. }));
}

fn a_selector_that_cannot_wait_learns_of_a_missing_topic(runtime: Runtime) {
    let cluster = Cluster::builder().auto_create_topics(false).start();
    let producer = connect(runtime, config(&cluster));
    let cause = || producer.try_enqueue(message(0).selector(|_, _| 0)).unwrap_err().cause().clone();
    assert_matches!(cause(), Error::Full);
    eventually("the lookup", || matches!(cause(), Error::TopicNotFound { .. }));
}
