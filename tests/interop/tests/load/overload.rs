//! Overload, an outage and a frozen broker, for tokio, blocking threads and Java's producer.
//!
//! Each has links of its own. Java's sends are synchronous, with enough threads
//! to keep the rate; it never says that a message was not stored, so its failures count as maybe.

use std::{
    collections::HashSet,
    iter, thread,
    time::{Duration, Instant},
};

use rmq_conformance::{Call, Config, Goodput, Latency, Message, Producer, Runtime, Stored};
use rmq_interop::{Cluster, JavaLoad, Topic, Version};
use rmq_testkit::Relay;

use crate::{common::eventually, take_turn};

const OURS: [Runtime; 2] = [Runtime::Tokio, Runtime::Blocking];
/// One for each broker.
const PERCENTS: [u32; 3] = [115, 150, 1000];
/// Messages a second. It is low, since Java needs a thread for each send under way.
const CAPACITY: u32 = 25;
/// Too small for any producer to compress.
const BODY: usize = 4000;
/// With the header of a request of its own.
const WIRE_SIZE: u32 = 4400;
const SECONDS: u32 = 60;
/// Java's overload comes after ours, and is shorter: it opens a connection for each send that times
/// out, and a relay has threads for each.
const JAVA_SECONDS: u32 = 10;

/// A check that waits until every figure has been printed.
type Check = Box<dyn FnOnce() + Send>;

#[test]
#[ignore = "takes about 4 minutes"]
fn beside_java() {
    let _turn = take_turn();
    let cluster = &Cluster::builder(Version::V5).brokers(3).start().unwrap();
    // Java follows the routes, so its links are the advertised ones.
    let java_links = links(cluster);
    for (broker, link) in iter::zip(cluster.brokers(), &java_links) {
        broker.advertise(link.address().port()).unwrap();
    }
    for index in 0..3 {
        for client in ["java", "tokio", "blocking"] {
            cluster.put_topic(&Topic::new(&topic(client, index), 4).on_broker(index)).unwrap();
        }
    }
    let ours = OURS.map(|runtime| Client::new(cluster, runtime));
    let all_links: Vec<_> =
        ours.iter().flat_map(|client| &client.links).chain(&java_links).collect();

    let mut checks = overload(cluster, &ours, &all_links);
    checks.extend(outage(cluster, &ours, &all_links));
    checks.extend(frozen_neighbour(cluster, &ours));
    checks.into_iter().for_each(|check| check());
}

fn links(cluster: &Cluster) -> Vec<Relay> {
    cluster.brokers().map(|broker| Relay::start(broker.address())).collect()
}

/// The topic that `client` has on one broker.
fn topic(client: &str, broker: usize) -> String {
    format!("{client}-{broker}")
}

struct Client {
    runtime: Runtime,
    config: Config,
    links: Vec<Relay>,
}

impl Client {
    fn new(cluster: &Cluster, runtime: Runtime) -> Self {
        let (mut config, links) = (Config::new("overload", cluster.name_servers()), links(cluster));
        let routes: Vec<_> = iter::zip(cluster.brokers(), &links)
            .map(|(broker, link)| (broker.name().to_owned(), link.address()))
            .collect();
        config = config.rewrite_address(move |name, _| {
            routes.iter().find(|(broker, _)| broker == name).unwrap().1.into()
        });
        Self { runtime, config, links }
    }

    /// A new producer that has sent to every broker.
    fn producer(&self) -> Producer {
        let producer = self.runtime.connect_lazy(self.config.clone()).unwrap();
        eventually("every broker takes a message", || {
            (0..3).all(|broker| producer.send(self.message(broker, 1)).is_ok())
        });
        producer
    }

    fn message(&self, broker: usize, size: usize) -> Message {
        Message::new(topic(self.runtime.name(), broker), vec![b'0'; size])
    }
}

fn calls(load: JavaLoad<'_>) -> Vec<Call> {
    let call = |send: rmq_interop::LoadSend| Call {
        id: Some(send.id),
        started: send.started,
        ended: send.ended,
        failure: send.error.map(|_| Stored::Maybe),
    };
    load.stop().unwrap().into_iter().map(call).collect()
}

/// Runs `work` for every item, side by side.
fn for_each<T: Send, R: Send>(items: Vec<T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    thread::scope(|scope| {
        let threads: Vec<_> = items.into_iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn overload(cluster: &Cluster, ours: &[Client], links: &[&Relay]) -> Vec<Check> {
    let rate = |broker: usize| CAPACITY * PERCENTS[broker] / 100;
    let runs: Vec<_> = (ours.iter())
        .flat_map(|client| (0..3).map(move |broker| (client, client.producer(), broker)))
        .collect();
    links.iter().for_each(|link| link.set_rate((CAPACITY * WIRE_SIZE).into()));
    let runs = for_each(runs, |(client, producer, broker)| {
        let count = (rate(broker) * SECONDS) as usize;
        let messages = iter::repeat_n(client.message(broker, BODY), count);
        (client.runtime.name(), broker, producer.offer(messages, rate(broker)))
    });
    let java = [0, 1, 2].map(|broker| {
        let (topic, rate) = (topic("java", broker), rate(broker));
        cluster.java_load_with(&topic, rate, 3 * rate, BODY, None).unwrap()
    });
    thread::sleep(Duration::from_secs(JAVA_SECONDS.into()));
    let java = for_each(java.into(), calls);
    links.iter().for_each(|link| link.set_rate(0));

    let java = java.into_iter().enumerate().map(|(broker, calls)| ("java", broker, calls));
    let mut checks = Vec::<Check>::new();
    for (client, broker, calls) in runs.into_iter().chain(java) {
        let copies = cluster.read_compact(topic(client, broker).as_str()).unwrap();
        let stored: HashSet<_> = copies.into_iter().map(|copy| copy.id).collect();
        let is_stored = |call: &&Call| call.id.as_ref().is_some_and(|id| stored.contains(id));
        let found =
            |failure| calls.iter().filter(is_stored).filter(|c| c.failure == failure).count();
        let (acknowledged, denied) = (found(None), found(Some(Stored::No)));
        let seconds = if client == "java" { JAVA_SECONDS } else { SECONDS };
        let (goodput, doubted) = (Goodput::of(&calls, seconds), found(Some(Stored::Maybe)));
        let percent = PERCENTS[broker];
        println!("{client:8} {percent:4}% of {CAPACITY}: {goodput}, of which {doubted} are stored");
        if client != "java" {
            checks.push(Box::new(move || {
                assert_eq!((acknowledged, denied), (goodput.acknowledged, 0), "{client}");
                goodput.assert_sheds(CAPACITY);
            }));
        }
    }
    checks
}

/// The links refuse connections, so the moment of the brokers' return is known exactly.
fn outage(cluster: &Cluster, ours: &[Client], links: &[&Relay]) -> Vec<Check> {
    let (away, timeout) = (Duration::from_secs(30), Duration::from_mins(1));
    let producers: Vec<_> = ours.iter().map(|client| (client, client.producer())).collect();
    links.iter().for_each(|link| link.stop());
    let began = Instant::now();
    let java = cluster.java_load_with("java-0", 100, 100, 1024, Some(timeout)).unwrap();
    let backlogs = for_each(producers, |(client, producer)| {
        let messages = (0..32 << 10).map(|n| client.message(n % 3, 1024).timeout(timeout));
        let accepted: Vec<_> = messages.filter_map(|m| producer.try_enqueue(m).ok()).collect();
        (producer.stats().acknowledged, producer, accepted)
    });
    thread::sleep(away.saturating_sub(began.elapsed()));
    let java = calls(java);
    links.iter().for_each(|link| link.restart());

    let returned = Instant::now();
    println!("java     outage of {away:?}: {}", Latency::of(&java));
    for_each(backlogs, |(before, producer, accepted)| {
        while let stats = producer.stats()
            && stats.acknowledged == before
            && stats.held_messages > 0
        {
            thread::sleep(Duration::from_millis(5));
        }
        let (resumed, refused) = (returned.elapsed(), (32 << 10) - accepted.len());
        let failed = accepted.into_iter().filter_map(|delivery| delivery.wait().err()).count();
        let client = producer.runtime();
        println!(
            "{client:8} outage of {away:?}: {refused} refused, {failed} failed, resumed in {resumed:.2?}"
        );
        Box::new(move || assert!(refused + failed == 0 && resumed.as_secs() < 1, "{client}")) as _
    })
}

/// Broker 0 is frozen and flooded, with small and large messages, while broker 1 gets a trickle.
/// Java's flood and trickle come from two producers of one process.
fn frozen_neighbour(cluster: &Cluster, ours: &[Client]) -> Vec<Check> {
    let runs: Vec<_> = (ours.iter())
        .flat_map(|client| [100, 300_000].map(|size| (client, client.producer(), size)))
        .collect();
    let measure = |is_flooded: bool| {
        let java = cluster.java_load("java-1", 50, 4).unwrap();
        let ours = for_each(runs.iter().collect(), |(client, producer, size)| {
            let (flood, began) = (client.message(0, *size), Instant::now());
            thread::scope(|scope| {
                if is_flooded {
                    let flood = iter::repeat(flood).take_while(|_| began.elapsed().as_secs() < 8);
                    scope.spawn(|| producer.offer(flood, 200));
                }
                let send = |_| {
                    thread::sleep(Duration::from_millis(20));
                    producer.timed_send(client.message(1, 100), began)
                };
                let calls = (0..).map(send).take_while(|call| call.started.as_secs() < 8);
                Latency::of(&Vec::from_iter(calls))
            })
        });
        (Latency::of(&calls(java)), ours)
    };
    let (java_before, before) = measure(false);
    let flood = cluster.java_load("java-0", 200, 600).unwrap();
    cluster.broker(0).freeze().unwrap();
    let (java_after, after) = measure(true);
    cluster.broker(0).thaw().unwrap();
    flood.stop().unwrap();

    println!("java     beside a frozen broker: {java_after}; before, {java_before}");
    let report = |((client, _, size), (before, after)): (&(&Client, _, _), (Latency, Latency))| {
        let client = client.runtime;
        println!("{client:8} beside a frozen broker, {size} bytes: {after}; before, {before}");
        Box::new(move || after.assert_near(&before)) as Check
    };
    runs.iter().zip(iter::zip(before, after)).map(report).collect()
}
