//! RocketMQ 5's message types, directly and through the proxy, as Apache's gRPC client sees them.

use std::{
    assert_matches,
    collections::{BTreeMap, HashMap},
    sync::OnceLock,
    time::{Duration, Instant},
};

use rmq_conformance::{
    Config, Error, InvalidMessage, Message, MessageId, MessageType, Producer, Runtime,
    TransactionState,
};
use rmq_interop::{Cluster, Grpc, Topic, Version};
use rmq_proto::properties::SHARDING_KEY;

use crate::{
    case::{self, Case, Sent, refusal, send_batch, send_each, send_merged, send_pipelined},
    common::{PATIENCE, side_by_side},
    ledger::Ledger,
    time::assert_held_back,
};

on_shared_clusters! {
    merged_groups_keep_their_names_and_order: all,
}

/// Some brokers give every entry of a batch the group in its header.
fn merged_groups_keep_their_names_and_order(case: &Case) {
    let sent = send_groups(case, &case.start());
    let stored = case.wait_for(sent.len());
    for (copy, (message, _)) in case::assert_delivered(&stored, &sent).into_iter().zip(&sent) {
        let group = copy.properties.get(SHARDING_KEY).map(String::as_str);
        assert_eq!(group, message.get_message_group());
    }
    case::assert_placed(&stored, &sent);
}

/// Runs of one group, groups that take turns, a batch and a compressed body.
fn send_groups(case: &Case, producer: &Producer) -> Vec<Sent> {
    let grouped = |n, group: usize| case.message(n).message_group(format!("客户 {group}"));
    let sent = [
        send_each(producer, vec![grouped(0, 0), case.compressible(1).message_group("客户 1")]),
        send_merged(producer, (0..60).map(|n| grouped(n, n / 30)).collect()),
        send_pipelined(producer, (0..100).map(|n| grouped(n, n % 25)).collect()),
        send_batch(producer, (0..5).map(|n| grouped(n, 3)).collect()),
    ]
    .concat();
    let mut last = HashMap::new();
    for (message, receipt) in &sent {
        let place = (receipt.queue(), receipt.queue_offset());
        if let Some(before) = last.insert(message.get_message_group(), place) {
            assert!(before.0 == place.0 && before.1 < place.1, "{before:?}, then {place:?}");
        }
    }
    sent
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Path {
    Direct,
    Proxy,
}

/// A [`Case`] with the way to the brokers, and the gRPC client.
struct Typed<'a> {
    case: Case<'a>,
    path: Path,
    grpc: &'a Grpc,
}

fn servers() -> &'static (Cluster, Grpc) {
    static SERVERS: OnceLock<(Cluster, Grpc)> = OnceLock::new();
    SERVERS.get_or_init(|| {
        let builder = (case::builder(Version::V5).brokers(2).proxy())
            .broker_property("enableLmq", true)
            .broker_property("enableMultiDispatch", true)
            .broker_property("messageDelayLevel", "1s ".repeat(18) + "3s");
        let cluster = builder.start().unwrap();
        let grpc = cluster.grpc().unwrap();
        (cluster, grpc)
    })
}

/// Makes a test from each `fn(&Typed)`, which runs on every runtime and by both paths.
macro_rules! by_both_paths {
    ($($test:ident),+ $(,)?) => {
        mod by_both_paths {$(
            #[test]
            fn $test() {
                super::Typed::run(stringify!($test), super::$test);
            }
        )+}
    };
}

by_both_paths! {
    groups_are_seen,
    a_group_picks_the_grpc_producers_queue,
    a_priority_picks_the_queue,
    lite_topics_are_filed,
    a_first_check_waits,
    a_delay_level_past_18,
    a_long_retry_topic,
    a_chosen_id_is_seen,
}

impl Typed<'_> {
    fn run(name: &str, test: fn(&Typed)) {
        let (cluster, grpc) = servers();
        std::thread::scope(|scope| {
            for path in [Path::Direct, Path::Proxy] {
                let name = format!("{name}-{path:?}");
                scope.spawn(move || {
                    side_by_side(&name, |runtime| {
                        test(&Typed { case: Case::new(cluster, &name, runtime), path, grpc });
                    });
                });
            }
        });
    }

    fn config(&self) -> Config {
        match self.path {
            Path::Direct => self.case.config(),
            Path::Proxy => self.case.config_at(self.case.cluster.proxy().unwrap().address()),
        }
    }

    fn create_topic(&self, message_type: MessageType) {
        let topic = Topic::new(&self.case.topic, 4);
        let topic = topic.attribute("message.type", &message_type.to_string());
        self.case.cluster.put_topic(&topic).unwrap();
    }

    fn start(&self, message_type: MessageType) -> Producer {
        self.create_topic(message_type);
        let producer = self.case.connect(self.config());
        // Each test counts what is stored, and so shows that these store nothing.
        producer.check_type(&self.case.topic, message_type).unwrap();
        let other = producer.check_type(&self.case.topic, MessageType::Transaction);
        let (topic, message) = (Some(message_type), MessageType::Transaction);
        match (self.path, other) {
            (Path::Direct, other) => other.unwrap(),
            (Path::Proxy, Err(Error::Invalid(fault))) => {
                assert_eq!(fault, InvalidMessage::WrongType { topic, message });
            }
            (Path::Proxy, other) => panic!("{other:?}"),
        }
        producer
    }

    /// Asserts that the gRPC consumer gets each of `sent` once, whole and of its type.
    #[track_caller]
    fn assert_consumed(&self, sent: &[Sent]) {
        let received = self.grpc.receive(&self.case.topic, sent.len(), PATIENCE).unwrap();
        let by_id: HashMap<_, _> = received.iter().map(|copy| (copy.id.as_str(), copy)).collect();
        assert_eq!((received.len(), by_id.len()), (sent.len(), sent.len()), "copies and ids");
        for (message, receipt) in sent {
            let copy = by_id[receipt.id().as_str()];
            assert!(copy.body == *message.body(), "the body of {} differs", copy.id);
            assert_eq!(copy.group.as_deref(), message.get_message_group());
            assert_eq!(copy.lite_topic.as_deref(), message.get_lite_topic());
            assert_eq!(copy.priority, message.get_priority());
            assert_eq!(copy.tag.as_deref(), message.get_tag());
            assert_eq!(copy.keys, Vec::from_iter(message.get_keys()));
            assert!(message.get_properties().all(|(name, value)| copy.properties[name] == value));
        }
    }

    /// Only the proxy looks at a topic's type.
    #[track_caller]
    fn assert_wrong_type(&self, producer: &Producer, message: Message, types: [MessageType; 2]) {
        if self.path == Path::Proxy {
            let expected = InvalidMessage::WrongType { topic: Some(types[0]), message: types[1] };
            let cause = refusal(producer.send(message));
            assert_matches!(&cause, Error::Invalid(fault) if *fault == expected);
        }
    }
}

fn groups_are_seen(it @ Typed { case, .. }: &Typed) {
    let producer = it.start(MessageType::Fifo);
    let sent = send_groups(case, &producer);
    case.assert_holds(&sent);
    it.assert_consumed(&sent);
    it.assert_wrong_type(&producer, case.message(0), [MessageType::Fifo, MessageType::Normal]);
}

fn a_group_picks_the_grpc_producers_queue(it @ Typed { case, .. }: &Typed) {
    let producer = it.start(MessageType::Fifo);
    let names = ["cust-", "客户🚀", "a rather long name, whose hash overflows "];
    let groups: Vec<_> = (0..30).map(|n| format!("{}{n}", names[n % 3])).collect();
    it.grpc.send(&case.topic, &groups, 1, 1).unwrap();
    let theirs = case.wait_for(groups.len()).into_iter();
    let theirs = theirs
        .map(|copy| (copy.properties[SHARDING_KEY].clone(), (copy.queue.broker, copy.queue.id)));

    let ours = groups.into_iter().map(|group| {
        let receipt = producer.send(case.message(0).message_group(&group)).unwrap();
        (group, (receipt.queue().broker().to_owned(), receipt.queue().id()))
    });
    assert_eq!(BTreeMap::from_iter(ours), BTreeMap::from_iter(theirs));
}

fn a_priority_picks_the_queue(it @ Typed { case, .. }: &Typed) {
    let producer = it.start(MessageType::Priority);
    let messages = (0..24).map(|n| case.message(n).priority(n as u32 % 6));
    let sent = send_pipelined(&producer, messages.collect());
    for (message, receipt) in &sent {
        assert_eq!(receipt.queue().id(), message.get_priority().unwrap().min(3));
    }
    let places =
        sent.iter().map(|(_, it)| (it.id().to_string(), (it.queue().id(), it.queue_offset())));
    let stored = case.wait_for(sent.len()).into_iter();
    let stored = stored.map(|copy| (copy.id, (copy.queue.id, copy.queue_offset)));
    assert_eq!(BTreeMap::from_iter(stored), BTreeMap::from_iter(places));
    it.assert_consumed(&sent);
    let grouped = case.message(0).message_group("g");
    it.assert_wrong_type(&producer, grouped, [MessageType::Priority, MessageType::Fifo]);
}

fn lite_topics_are_filed(it @ Typed { case, .. }: &Typed) {
    let producer = it.start(MessageType::Lite);
    let messages = (0..24).map(|n| case.message(n).lite_topic(format!("session-{}", n % 3)));
    let sent = send_pipelined(&producer, messages.collect());
    let stored = case.wait_for(sent.len());
    for (n, (message, receipt)) in sent.iter().enumerate() {
        let copy = stored.iter().find(|copy| copy.id == *receipt.id()).unwrap();
        let queue = format!("%LMQ%${}${}", case.topic, message.get_lite_topic().unwrap());
        assert_eq!(copy.properties["INNER_MULTI_DISPATCH"], queue);
        assert_eq!(copy.properties["INNER_MULTI_QUEUE_OFFSET"], (n / 3).to_string());
    }
    it.assert_consumed(&sent);
}

fn a_first_check_waits(it @ Typed { case, .. }: &Typed) {
    // Without it, these brokers ask after a second or two.
    const WAIT: Duration = Duration::from_secs(8);
    it.create_topic(MessageType::Transaction);
    let ledger = Ledger::connect(case, it.config());
    let (transaction, sent) =
        ledger.step(case.message(0).check_after(WAIT), TransactionState::Commit);
    drop(transaction);
    let age = ledger.wait_for_check(&sent.1.id()).age();
    assert!(age >= WAIT, "asked after {age:?}");
    // The proxy's relay can make a second copy when checks come every second.
    let received = it.grpc.receive(&case.topic, 1, PATIENCE).unwrap();
    assert!(received.iter().all(|copy| copy.id == *sent.1.id()));
}

fn a_delay_level_past_18(it @ Typed { case, .. }: &Typed) {
    assert_held_back(case, &it.start(MessageType::Delay), |message| message.delay_level(19));
    assert_eq!(it.grpc.receive(&case.topic, 30, PATIENCE).unwrap().len(), 30);
}

fn a_long_retry_topic(it: &Typed) {
    // 5.5 makes no new group with so long a name, but takes any light queue's group to exist.
    let topic = format!("{:t<255}", format!("%RETRY%%LMQ%{}", it.case.topic));
    let producer = it.case.connect(it.config());
    let case = Case { topic, ..it.case };
    case.create_topic();
    case.assert_holds(&send_each(&producer, case.messages(0..3)));
}

fn a_chosen_id_is_seen(it @ Typed { case, .. }: &Typed) {
    let producer = it.start(MessageType::Normal);
    let ids: Vec<_> = (0..40).map(|n| MessageId::new([7; 10], 1, n)).collect();
    let mut messages = ids.iter().zip(0..).map(|(id, n)| case.message(n).id(*id));
    let sent = [
        send_batch(&producer, messages.by_ref().take(5).collect()),
        send_pipelined(&producer, messages.collect()),
    ]
    .concat();
    assert!(sent.iter().map(|(_, receipt)| receipt.id()).eq(ids));
    it.assert_consumed(&sent);
}

/// Both producers go through the proxy, and each is warmed up by a first round.
#[test]
#[ignore = "needs a release build and a quiet machine"]
fn groups_are_sent_faster_than_by_the_grpc_producer() {
    const BODY_SIZE: usize = 128;
    let cluster = Cluster::builder(Version::V5).brokers(2).proxy().start().unwrap();
    let grpc = &cluster.grpc().unwrap();
    let ratios = [(1, 5_000, 10.0), (1_000, 20, 3.0)].map(|(count, each, target)| {
        let case = Case::new(&cluster, &format!("rate-{count}"), Runtime::ALL[0]);
        let it = Typed { case, path: Path::Proxy, grpc };
        let (producer, topic) = (it.start(MessageType::Fifo), &it.case.topic);
        let groups: Vec<_> = (0..count).map(|n| format!("customer-{n}")).collect();
        let theirs = || grpc.send(topic, &groups, each, BODY_SIZE).unwrap();
        let ours = || {
            let message = |group| Message::new(topic, vec![0; BODY_SIZE]).message_group(group);
            let start = Instant::now();
            let messages = groups.iter().cycle().take(count * each).map(message);
            producer.pump_with(messages, usize::MAX, |outcome| drop(outcome.unwrap()));
            start.elapsed()
        };
        let [_, _, theirs, ours] = [theirs(), ours(), theirs(), ours()]
            .map(|time| (count * each) as f64 / time.as_secs_f64());
        assert_eq!(cluster.read_compact(topic).unwrap().len(), 4 * count * each);
        println!("{count} groups: {ours:.0} messages a second, and {theirs:.0} by gRPC");
        (ours / theirs, target)
    });
    assert!(ratios.iter().all(|(ratio, target)| ratio >= target), "{ratios:?}");
}
