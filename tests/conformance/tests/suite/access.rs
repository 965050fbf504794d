//! Signatures, and what happens when a broker refuses them.

use std::collections::BTreeSet;

use rmq_conformance::*;
use rmq_testkit::{Acl, AclVersion, Cluster, RequestCode};

use crate::support::*;
use crate::transactions::transactional;

on_every_runtime!(
    every_request_is_signed,
    a_wrong_secret_fails_at_once_until_it_is_replaced,
    a_merged_send_is_refused_where_a_single_one_is,
    a_refused_heartbeat_shows_in_the_stats,
    tls_never_falls_back_to_plain_text,
);

fn guarded(version: AclVersion) -> Cluster {
    plan(&["a"]).acl(Acl::new(version, "ak", "sk").deny_topic("secret")).topic("secret", 1).start()
}

fn every_request_is_signed(runtime: Runtime) {
    for format in [Format::Binary, Format::Json] {
        let cluster = guarded(AclVersion::V2);
        let credentials = Credentials::new("ak", "sk").security_token("token");
        let config = config(&cluster).credentials(credentials).header_format(format).zone("z");
        let producer = transactional(runtime, config, |_| TransactionState::Unknown);
        producer.send(Message::new(TOPIC, hex_digits(8192)).property("名", "值")).unwrap();
        producer.send_batch(numbered(3)).unwrap();
        producer.send_oneway(message(0)).unwrap();
        producer.begin(message(0)).unwrap().commit().unwrap();
        let timer = producer.send(message(0).delay(PATIENCE)).unwrap();
        producer.recall(timer.recall_handle().unwrap()).unwrap();
        producer.close().unwrap();

        let broker = cluster.broker("a");
        broker.wait_for_open_connections(0);
        let log = [broker.log(), cluster.name_server(0).log()].concat();
        for request in &log {
            assert!(request.is_signed_by("ak", "sk"), "{:?}", request.kind);
            assert_eq!(request.field("SecurityToken"), Some("token"));
        }
        let codes: BTreeSet<_> = log.iter().map(|request| request.code().unwrap().0).collect();
        assert_eq!(codes, [34, 35, 37, 105, 310, 370].into());
    }
}

fn a_wrong_secret_fails_at_once_until_it_is_replaced(runtime: Runtime) {
    for version in [AclVersion::V1, AclVersion::V2] {
        let cluster = guarded(version);
        let producer = connect(runtime, config(&cluster));
        for next in ["wrong", "sk"] {
            let error = producer.send(message(0)).unwrap_err();
            assert_matches!(error.cause(), Error::Authentication(_));
            assert_eq!((error.stored(), error.attempts().len()), (Stored::No, 1));
            producer.set_credentials(Credentials::new("ak", next));
        }
        producer.send(message(1)).unwrap();
        assert_eq!(bodies(&cluster), ["1"]);
    }
}

fn a_merged_send_is_refused_where_a_single_one_is(runtime: Runtime) {
    let cluster = guarded(AclVersion::V1);
    cluster.broker("a").configure(|broker| broker.dialect.version = Version::V4_9_8);
    let config = config(&cluster).credentials(Credentials::new("ak", "sk")).linger(PATIENCE / 2);
    let producer = connect(runtime, config);
    let deliveries = enqueue_all(&producer, vec![Message::new("secret", "x").key("k"); 5]);
    producer.flush().unwrap();

    for delivery in deliveries {
        assert_matches!(delivery.wait().unwrap_err().cause(), Error::Authentication(_));
    }
    assert!(sends(&cluster)[0].is_batch() && cluster.messages("secret").is_empty());
}

fn a_refused_heartbeat_shows_in_the_stats(runtime: Runtime) {
    let (cluster, producer) = start_with(runtime, |config| config.heartbeat_interval(OFTEN));
    let failure = || producer.stats().brokers[0].heartbeat_failure.clone();
    cluster.broker("a").always(RequestCode::HEARTBEAT, refusal(1));
    producer.send(message(0)).unwrap();
    eventually("the failure", || failure().is_some());
    assert_mentions(failure().unwrap(), &["code 1: scripted refusal"]);

    cluster.broker("a").clear_script();
    eventually("a heartbeat that passes", || failure().is_none());
}

fn tls_never_falls_back_to_plain_text(runtime: Runtime) {
    let cluster = one_broker();
    let provider = std::sync::Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let client = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(rustls::RootCertStore::empty())
        .with_no_client_auth();
    let config = config(&cluster).timeout(5 * BRIEF).tls(Tls::with_client_config(client));
    assert_matches!(runtime.connect(config), Err(Error::NoNameServer { .. }));
    let name_server = cluster.name_server(0);
    assert!(name_server.accepted_connections() > 0 && name_server.log().is_empty());
}
