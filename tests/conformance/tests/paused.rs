//! An ordinary tokio producer against a cluster in memory, under paused time.

use std::sync::mpsc;
use std::time::Duration;

use rmq_testkit::{Cluster, HalfState, Reply, RequestCode, TopicType};
use rmq_tokio::{Message, Producer, Stored, TransactionProducer, TransactionState};
use tokio::time::{Instant, advance, sleep};

const TOPIC: &str = "orders";
const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_hours(1);

async fn start() -> (Cluster, Producer) {
    let cluster = Cluster::builder().topic(TOPIC, 4).start_in_memory();
    let producer = Producer::connect(cluster.config("shop")).await.unwrap();
    (cluster, producer)
}

fn message(body: &'static str) -> Message {
    Message::new(TOPIC, body)
}

fn bodies(cluster: &Cluster) -> Vec<String> {
    cluster.messages(TOPIC).iter().map(|message| message.text()).collect()
}

/// A socket would panic on a runtime with no I/O driver.
#[test]
fn sending_takes_no_socket_and_no_time() {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
        let began = Instant::now();
        let (cluster, producer) = start().await;
        let large = Message::new(TOPIC, "compressed on another thread ".repeat(40_000));
        producer.send(large.clone()).await.unwrap();
        producer.send_batch([large.clone(), large.clone()]).await.unwrap();
        let (report, reported) = mpsc::channel();
        let callback = move |outcome| report.send(outcome).unwrap();
        producer.enqueue_with(large.clone(), callback).await.unwrap();
        producer.close().await.unwrap();

        reported.try_recv().unwrap().unwrap();
        let stored = cluster.messages(TOPIC);
        assert!(stored.len() == 4 && stored.iter().all(|copy| copy.body == large.body()));
        assert_eq!(began.elapsed(), Duration::ZERO);
    });
}

#[tokio::test(start_paused = true)]
async fn timers_fire_as_the_clock_advances() {
    let (cluster, producer) = start().await;
    sleep(HOUR).await;
    producer.send(message("level").delay_level(17)).await.unwrap();
    producer.send(message("delay").delay(2 * HOUR)).await.unwrap();
    producer.send(message("date").deliver_at(cluster.now() + 3 * HOUR)).await.unwrap();
    let recalled = producer.send(message("recalled").delay(HOUR)).await.unwrap();
    producer.recall(recalled.recall_handle().unwrap()).await.unwrap();

    for due in 1..=3 {
        advance(HOUR - SECOND).await;
        assert_eq!(bodies(&cluster).len(), due - 1);
        advance(SECOND).await;
        assert_eq!(bodies(&cluster), ["level", "delay", "date"][..due]);
    }
    producer.send(message("later")).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn check_backs_come_and_halves_age() {
    let cluster = Cluster::builder().topic(TOPIC, 4).start_in_memory();
    let checker = |half: rmq_tokio::HalfMessage| async move {
        if half.age() < 100 * SECOND { TransactionState::Unknown } else { TransactionState::Commit }
    };
    let producer = TransactionProducer::connect(cluster.config("shop"), [TOPIC], checker);
    let producer = producer.await.unwrap();
    drop(producer.begin(message("left open")).await.unwrap());

    sleep(119 * SECOND).await;
    assert_eq!((bodies(&cluster).len(), cluster.broker("a").halves().len()), (0, 4));
    sleep(2 * SECOND).await;
    assert_eq!(bodies(&cluster), ["left open"]);
    assert_eq!(cluster.broker("a").halves()[4].state, HalfState::Committed);
}

#[tokio::test(start_paused = true)]
async fn answers_are_late_by_the_paused_clock() {
    let (cluster, producer) = start().await;
    let broker = cluster.broker("a");
    broker.script(RequestCode::SEND, [Reply::normal().after(SECOND)]);
    let began = Instant::now();
    producer.send(message("slow")).await.unwrap();
    assert_eq!(began.elapsed(), SECOND);
    assert_eq!(broker.requests(RequestCode::SEND)[0].received, began.into_std());
}

#[tokio::test(start_paused = true)]
async fn a_frozen_broker_costs_the_timeout_and_reads_on_later() {
    let (cluster, producer) = start().await;
    producer.send(message("warm")).await.unwrap();
    cluster.broker("a").pause();
    let (began, held) = (Instant::now(), producer.enqueue(message("held")).await.unwrap());
    sleep(SECOND).await;
    assert_eq!(bodies(&cluster), ["warm"]);
    cluster.broker("a").resume();
    held.await.unwrap();

    cluster.broker("a").pause();
    let error = producer.send(message("late")).await.unwrap_err();
    assert_eq!((error.stored(), began.elapsed()), (Stored::Maybe, 4 * SECOND));
}

#[tokio::test(start_paused = true)]
async fn a_broker_stops_restarts_and_moves() {
    let (cluster, producer) = start().await;
    let broker = cluster.broker("a");
    producer.send(message("first")).await.unwrap();
    broker.stop();
    assert_eq!(broker.open_connections(), 0);
    sleep(SECOND).await;
    assert_eq!(producer.send(message("lost")).await.unwrap_err().stored(), Stored::No);

    broker.restart();
    producer.send(message("restarted")).await.unwrap();
    assert_ne!(broker.address(), broker.relocate());
    sleep(31 * SECOND).await;
    producer.send(message("moved")).await.unwrap();
    assert_eq!(bodies(&cluster), ["first", "restarted", "moved"]);
}

#[tokio::test(start_paused = true)]
async fn an_overloaded_broker_stores_nothing() {
    let (cluster, producer) = start().await;
    cluster.broker("a").overload();
    assert_eq!(producer.send(message("one")).await.unwrap_err().stored(), Stored::No);
    let batch = producer.send_batch([message("two"), message("three")]).await;
    assert_eq!(batch.unwrap_err().stored(), Stored::No);

    cluster.broker("a").clear_script();
    producer.send(message("four")).await.unwrap();
    assert_eq!(bodies(&cluster), ["four"]);
}

#[tokio::test(start_paused = true)]
async fn a_young_half_is_not_checked() {
    let cluster = Cluster::builder().topic(TOPIC, 4).start_in_memory();
    let checker = |_| async { TransactionState::Commit };
    let producer = TransactionProducer::connect(cluster.config("shop"), [TOPIC], checker);
    let producer = producer.await.unwrap();
    sleep(27 * SECOND).await;
    drop(producer.begin(message("young")).await.unwrap());
    sleep(30 * SECOND).await;
    assert_eq!(cluster.broker("a").halves().len(), 1);
    sleep(4 * SECOND).await;
    assert_eq!(bodies(&cluster), ["young"]);
}

#[tokio::test(start_paused = true)]
async fn a_new_master_has_the_messages_and_the_timers() {
    let (cluster, producer) = start().await;
    producer.send(message("before")).await.unwrap();
    producer.send(message("timer").delay(HOUR)).await.unwrap();
    let (old, new) = (cluster.broker("a"), cluster.change_master("a"));
    assert_eq!(old.open_connections(), 1);

    sleep(HOUR).await;
    producer.send(message("after")).await.unwrap();
    assert_eq!(bodies(&cluster), ["before", "timer", "after"]);
    assert_eq!(new.requests(RequestCode::SEND).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn only_a_proxy_enforces_topic_types() {
    use TopicType::{Delay, Mixed, Normal, Transaction};
    for has_proxy in [false, true] {
        for declared in [Normal, Delay, Transaction, Mixed] {
            let plan = Cluster::builder().typed_topic(TOPIC, 4, declared);
            let cluster = if has_proxy { plan.proxy() } else { plan }.start_in_memory();
            let checker = |_| async { TransactionState::Unknown };
            let producer = TransactionProducer::connect(cluster.config("shop"), [TOPIC], checker);
            let producer = producer.await.unwrap();
            let errors = [
                (Normal, producer.send(message("plain")).await.err()),
                (Normal, producer.send_batch([message("one"), message("two")]).await.err()),
                (Delay, producer.send(message("timer").delay(HOUR)).await.err()),
                (Delay, producer.send(message("level").delay_level(1)).await.err()),
                (Transaction, producer.begin(message("half")).await.err()),
            ];
            for (actual, error) in errors {
                let fits = !has_proxy || declared == actual || declared == Mixed;
                let expected = (!fits).then_some(Stored::No);
                let stored = error.as_ref().map(|error| error.stored());
                assert_eq!(stored, expected, "{actual} to {declared}: {error:?}");
            }
        }
    }
}

#[tokio::test]
async fn the_same_settings_reach_a_cluster_on_sockets() {
    let cluster = Cluster::builder().topic(TOPIC, 4).start();
    let config = cluster.config("shop").timeout(60 * SECOND);
    Producer::connect(config).await.unwrap().send(message("hello")).await.unwrap();
    assert_eq!(bodies(&cluster), ["hello"]);
}
