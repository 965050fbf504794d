//! What a broker would refuse, change or ignore is a local error, and so is a bad setting.

use std::time::{Duration, SystemTime};

use rmq_conformance::InvalidMessage as Invalid;
use rmq_conformance::*;

use crate::support::*;

on_every_runtime!(
    a_bad_message_never_leaves,
    a_bad_batch_never_leaves,
    sizes_are_checked_with_their_limits,
    a_bad_setting_is_named,
);

const MINUTE: Duration = Duration::from_mins(1);

#[track_caller]
fn fault<T: std::fmt::Debug>(result: Result<T, SendError>) -> Invalid {
    let error = result.unwrap_err();
    assert_eq!((error.stored(), error.id()), (Stored::No, None));
    match error.cause() {
        Error::Invalid(fault) => fault.clone(),
        other => panic!("{other:?} is not a fault in the message"),
    }
}

fn a_bad_message_never_leaves(runtime: Runtime) {
    let (cluster, producer) = start(runtime);
    let separator = |name: &str| Invalid::Separator { name: name.into() };
    let reserved = |name: &str| Invalid::ReservedProperty { name: name.into() };
    let cases = [
        (message(""), Invalid::EmptyBody),
        (message(0).property("p", "x\x02DELAY\x0118"), separator("p")),
        (message(0).property("p\x01", "x"), separator("p\x01")),
        (message(0).tag("a\x01"), separator("TAGS")),
        (message(0).key("a\x02"), separator("KEYS")),
        (message(0).key("a b"), Invalid::SpaceInKey { key: "a b".into() }),
        (message(0).property("p", ""), Invalid::EmptyProperty { name: "p".into() }),
        (message(0).property("UNIQ_KEY", "x"), reserved("UNIQ_KEY")),
        (message(0).property("DELAY", "3"), reserved("DELAY")),
        (message(0).property("TIMER_DELIVER_MS", "1"), reserved("TIMER_DELIVER_MS")),
        (message(0).property("TRAN_MSG", "true"), reserved("TRAN_MSG")),
        (message(0).delay_level(0), Invalid::DelayLevel(0)),
        (message(0).delay(Duration::MAX), Invalid::OutOfRange("delay")),
        (message(0).timeout(Duration::MAX), Invalid::OutOfRange("timeout")),
    ];
    for (message, expected) in cases {
        assert_eq!(fault(producer.enqueue(message.clone())), expected);
        assert_eq!(fault(producer.send_oneway(message.clone())), expected);
        assert_eq!(producer.send(message.clone()).unwrap_err().into_message(), Some(message));
    }
    for topic in ["", "a b", "SCHEDULE_TOPIC_XXXX", &"t".repeat(128)] {
        assert_matches!(fault(producer.send(Message::new(topic, "x"))), Invalid::Topic { .. });
    }
    let ordered = message(0).ordering_key("k");
    assert_matches!(fault(producer.send_oneway(ordered.clone())), Invalid::Conflict(..));
    assert_matches!(fault(producer.send(ordered.clone().delay_level(1))), Invalid::Conflict(..));
    assert_matches!(fault(producer.send(ordered.queue(Queue::new("a", 0)))), Invalid::Conflict(..));
    assert_eq!(cluster.broker("a").accepted_connections(), 0);
}

fn a_bad_batch_never_leaves(runtime: Runtime) {
    let (cluster, producer) = start(runtime);
    assert_eq!(fault(producer.send_batch([])), Invalid::EmptyBatch);
    let with = |second: Message| producer.send_batch([message(0), second]);
    assert_eq!(fault(with(Message::new("other", "x"))), Invalid::MixedBatch("topic"));
    assert_matches!(fault(with(message(1).queue(Queue::new("a", 0)))), Invalid::MixedBatch(_));
    let later = SystemTime::now() + MINUTE;
    for delayed in
        [message(1).delay_level(3), message(1).delay(MINUTE), message(1).deliver_at(later)]
    {
        assert_eq!(fault(with(delayed)), Invalid::Conflict("a delay", "a batch"));
    }
    assert_eq!(with(message("")).unwrap_err().into_messages(), [message(0), message("")]);
    assert_eq!(cluster.broker("a").accepted_connections(), 0);
}

fn sizes_are_checked_with_their_limits(runtime: Runtime) {
    let (cluster, producer) = start(runtime);
    for len in [32_768, 65_540] {
        // Three bytes each, so that counting characters would let them pass.
        let long = message(0).property("p", "界".repeat(len / 3 + 1));
        for fault in [fault(producer.send(long.clone())), fault(producer.send_batch([long]))] {
            assert_matches!(fault, Invalid::TooLarge { size, limit, .. } if size > len && limit < 32_768);
        }
    }
    let body = |len| Message::new(TOPIC, vec![0; len]);
    assert_mentions(fault(producer.send(body((4 << 20) + 1))), &["4194305", "4194304"]);
    let halves = [body(2 << 20), body(2 << 20)];
    assert_matches!(fault(producer.send_batch(halves)), Invalid::TooLarge { limit: 4194304, .. });
    assert_eq!(cluster.broker("a").accepted_connections(), 0);
}

fn a_bad_setting_is_named(runtime: Runtime) {
    let cluster = one_broker();
    let good = || config(&cluster);
    let cases = [
        ("name_servers", config_for("")),
        ("name_servers", config_for("localhost:-1")),
        ("name_servers", config_for(cluster.name_servers() + " # note")),
        ("group", Config::new("", cluster.name_servers())),
        ("timeout", good().timeout(Duration::ZERO)),
        ("max_attempts", good().max_attempts(0)),
        ("max_held_messages", good().max_held_messages(0)),
        ("compression_level", good().compression_level(99)),
        ("namespace", good().namespace("a b")),
        ("discovery_url", good().discovery_url(format!("ftp://{}/list", cluster.name_servers()))),
        ("discovery_url", good().discovery_url("http://127.0.0.1:80800/list")),
        ("discovery_url", good().discovery_url("http://127.0.0.1:808o/list")),
        (
            "discovery_url",
            good().discovery_url(format!("http://me:pw@{}/", cluster.name_servers())),
        ),
        (
            "discovery_url",
            good().discovery_url(format!("http://{}", cluster.name_servers())).unit_name("east"),
        ),
    ];
    for (setting, config) in cases {
        for result in [runtime.connect(config.clone()), runtime.connect_lazy(config)] {
            assert_matches!(result, Err(Error::Config(error)) if error.setting == setting);
        }
    }
    assert_eq!(cluster.name_server(0).accepted_connections(), 0);
}
