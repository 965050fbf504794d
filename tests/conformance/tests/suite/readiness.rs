//! What `ready` and a broker's health say, and routes that cannot be read.

use rmq_conformance::*;
use rmq_testkit::{Acl, AclVersion, Reply, RequestCode};

use crate::support::*;

on_every_runtime!(
    ready_reaches_every_broker_and_stores_nothing,
    ready_names_a_broker_that_is_down_until_it_is_back,
    ready_finds_a_wrong_secret_until_it_is_replaced,
    ready_names_a_missing_topic_until_it_is_made,
    a_broker_is_not_healthy_before_its_first_answer,
    health_recovers_with_no_traffic,
    an_unreadable_route_fails_at_once_and_names_the_field,
);

fn broker_stats(producer: &Producer, name: &str) -> BrokerStats {
    producer.stats().brokers.into_iter().find(|broker| broker.name == name).unwrap()
}

#[track_caller]
fn assert_sound(broker: BrokerStats) {
    assert_matches!(
        broker,
        BrokerStats { health: Health::Healthy, connected: true, heartbeat_failure: None, .. }
    );
}

fn ready_reaches_every_broker_and_stores_nothing(runtime: Runtime) {
    let cluster = plan(&["a", "b"]).topic("audit", 1).start();
    let producer = connect(runtime, config(&cluster));
    producer.ready([TOPIC, "audit"]).unwrap();
    for broker in cluster.brokers() {
        assert_sound(broker_stats(&producer, &broker.name()));
        assert!(broker.log().iter().all(|it| it.code() == Some(RequestCode::HEARTBEAT)));
    }
    assert_eq!(producer.stats().accepted, 0);
}

fn ready_names_a_broker_that_is_down_until_it_is_back(runtime: Runtime) {
    let cluster = two_brokers();
    cluster.broker("b").stop();
    let producer = connect(runtime, config(&cluster));
    assert_mentions(producer.ready([TOPIC]).unwrap_err(), &["broker b", "could not connect"]);
    assert_sound(broker_stats(&producer, "a"));
    assert_eq!(broker_stats(&producer, "b").health, Health::Unreachable);

    cluster.broker("b").restart();
    eventually("readiness", || producer.ready([TOPIC]).is_ok());
    assert_sound(broker_stats(&producer, "b"));
}

fn ready_finds_a_wrong_secret_until_it_is_replaced(runtime: Runtime) {
    for version in [AclVersion::V1, AclVersion::V2] {
        let cluster = plan(&["a"]).acl(Acl::new(version, "ak", "sk")).start();
        let producer =
            connect(runtime, config(&cluster).credentials(Credentials::new("ak", "typo")));
        assert_matches!(producer.ready([TOPIC]), Err(Error::Authentication(_)));
        assert_eq!(broker_stats(&producer, "a").health, Health::Failing);

        producer.set_credentials(Credentials::new("ak", "sk"));
        producer.ready([TOPIC]).unwrap();
        assert_sound(broker_stats(&producer, "a"));
    }
}

fn ready_names_a_missing_topic_until_it_is_made(runtime: Runtime) {
    let cluster = plan(&["a"]).auto_create_topics(false).start();
    let producer = connect(runtime, config(&cluster));
    assert_matches!(producer.ready([TOPIC, "audit"]), Err(Error::TopicNotFound { topic }) if topic == "audit");
    cluster.create_topic("audit", 1);
    producer.ready([TOPIC, "audit"]).unwrap();
}

fn a_broker_is_not_healthy_before_its_first_answer(runtime: Runtime) {
    let (cluster, producer) = start(runtime);
    let broker = cluster.broker("a");
    hold(&broker, RequestCode::HEARTBEAT);
    producer.queues(TOPIC).unwrap();
    assert_eq!(broker_stats(&producer, "a").health, Health::Unknown);
    std::thread::scope(|scope| {
        scope.spawn(|| producer.ready([TOPIC]).unwrap());
        broker.wait_for_requests(RequestCode::HEARTBEAT, 2);
        assert_ne!(broker_stats(&producer, "a").health, Health::Healthy);
        let_go(&broker);
    });
    assert_sound(broker_stats(&producer, "a"));
}

fn health_recovers_with_no_traffic(runtime: Runtime) {
    let (cluster, producer) = start(runtime);
    let broker = cluster.broker("a");
    producer.send(message(0)).unwrap();
    broker.stop();
    producer.send(message(1).timeout(BRIEF)).unwrap_err();
    eventually("the outage", || broker_stats(&producer, "a").health == Health::Unreachable);

    hold(&broker, RequestCode::HEARTBEAT);
    broker.restart();
    eventually("a connection", || broker_stats(&producer, "a").connected);
    assert_ne!(broker_stats(&producer, "a").health, Health::Healthy);
    let_go(&broker);
    eventually("the recovery", || broker_stats(&producer, "a").health == Health::Healthy);
    assert_sound(broker_stats(&producer, "a"));
}

fn an_unreadable_route_fails_at_once_and_names_the_field(runtime: Runtime) {
    let route = |address: &str, queues: &str| {
        format!(
            r#"{{"brokerDatas":[{{"brokerName":"a","brokerAddrs":{{0:{address}}}}}],
            "queueDatas":[{{"brokerName":"a","perm":6,"readQueueNums":4,"writeQueueNums":{queues}}}]}}"#
        )
    };
    let cases = [
        (route(r#""no-port""#, "4"), &["brokerAddrs", "\"a\"", "no-port"][..]),
        (route("10911", "4"), &["brokerAddrs"]),
        (route(r#""127.0.0.1:1""#, r#""four""#), &["writeQueueNums"]),
        (r#"{"brokerDatas":[{"brokerName":"a","#.into(), &["brokerDatas"]),
        ("<html>".into(), &["the route is invalid"]),
    ];
    for (body, parts) in cases {
        let (cluster, producer) = start(runtime);
        cluster.name_server(0).always(GET_ROUTE, Reply::normal().body(body));
        let error = producer.send(message(0)).unwrap_err();
        assert_eq!(error.stored(), Stored::No);
        for cause in [error.cause(), &producer.ready([TOPIC]).unwrap_err()] {
            assert_matches!(cause, Error::Failed(it) if matches!(it.failure(), Failure::Malformed(_)));
            assert_mentions(cause, parts);
        }
        assert!(!error.to_string().contains("time"), "{error}");
        // Waiting out the timeout would take hundreds of lookups.
        assert!(cluster.name_server(0).requests(GET_ROUTE).len() < 10);
    }
}
