//! What most tests start from.

use std::panic::resume_unwind;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use rmq_conformance::{Config, Delivery, Message, Producer, Queue, Receipt, Runtime, SendError};
use rmq_testkit::{Builder, Cluster, Reply, RequestCode, ResponseCode, Server};

pub(crate) const GROUP: &str = "shop";
pub(crate) const TOPIC: &str = "orders";
pub(crate) const SEND: RequestCode = RequestCode::SEND;
pub(crate) const GET_ROUTE: RequestCode = RequestCode::GET_ROUTE;

/// How long something that must happen is waited for.
pub(crate) const PATIENCE: Duration = Duration::from_mins(1);
/// A timeout that a test waits out.
pub(crate) const BRIEF: Duration = Duration::from_millis(200);
/// An interval that passes many times in a test.
pub(crate) const OFTEN: Duration = Duration::from_millis(20);

pub(crate) type Outcome = Result<Receipt, SendError>;

/// Brokers with these names, each with four queues of [`TOPIC`].
pub(crate) fn plan(brokers: &[&str]) -> Builder {
    Cluster::builder().brokers(brokers.iter().copied()).topic(TOPIC, 4).wait_timeout(PATIENCE)
}

pub(crate) fn one_broker() -> Cluster {
    plan(&["a"]).start()
}

pub(crate) fn two_brokers() -> Cluster {
    plan(&["a", "b"]).start()
}

/// Settings under which nothing times out because the machine is busy.
pub(crate) fn config(cluster: &Cluster) -> Config {
    config_for(cluster.name_servers())
}

pub(crate) fn config_for(name_servers: impl Into<String>) -> Config {
    Config::new(GROUP, name_servers).timeout(PATIENCE)
}

/// For tests that go back to a broker that failed: the pause before that grows with the timeout.
pub(crate) fn retrying(cluster: &Cluster) -> Config {
    config(cluster).timeout(Duration::from_secs(6))
}

#[track_caller]
pub(crate) fn connect(runtime: Runtime, config: Config) -> Producer {
    runtime.connect(config).unwrap()
}

/// One broker, and a producer that has not yet talked to it.
pub(crate) fn start(runtime: Runtime) -> (Cluster, Producer) {
    start_with(runtime, |config| config)
}

pub(crate) fn start_with(
    runtime: Runtime,
    change: impl FnOnce(Config) -> Config,
) -> (Cluster, Producer) {
    let cluster = one_broker();
    let producer = connect(runtime, change(config(&cluster)));
    (cluster, producer)
}

pub(crate) fn message(body: impl ToString) -> Message {
    Message::new(TOPIC, body.to_string())
}

/// Messages whose bodies count from 0.
pub(crate) fn numbered(count: usize) -> impl Iterator<Item = Message> {
    (0..count).map(message)
}

/// Hexadecimal digits, which compress to a little over half.
pub(crate) fn hex_digits(len: usize) -> Vec<u8> {
    noise(len).into_iter().map(|byte| b"0123456789abcdef"[usize::from(byte % 16)]).collect()
}

/// Bytes that do not compress.
pub(crate) fn noise(len: usize) -> Vec<u8> {
    let step = |x: &u64| Some(x.wrapping_mul(6364136223846793005).wrapping_add(1));
    std::iter::successors(Some(7), step).map(|x| (x >> 56) as u8).take(len).collect()
}

pub(crate) fn enqueue_all(
    producer: &Producer,
    messages: impl IntoIterator<Item = Message>,
) -> Vec<Delivery> {
    messages.into_iter().map(|message| producer.enqueue(message).unwrap()).collect()
}

pub(crate) fn wait_all(deliveries: Vec<Delivery>) -> Vec<Receipt> {
    deliveries.into_iter().map(|delivery| delivery.wait().unwrap()).collect()
}

/// Sends `count` messages, each after the last one's receipt.
pub(crate) fn send_each(producer: &Producer, count: usize) -> Vec<Receipt> {
    numbered(count).map(|message| producer.send(message).unwrap()).collect()
}

/// Has the producer connect to each broker, so that none is passed over for lack of a connection.
pub(crate) fn warm_up(producer: &Producer, cluster: &Cluster) {
    for broker in cluster.brokers() {
        producer.send(message("warm").queue(Queue::new(broker.name(), 0))).unwrap();
    }
}

/// The bodies that consumers of [`TOPIC`] can read.
pub(crate) fn bodies(cluster: &Cluster) -> Vec<String> {
    cluster.messages(TOPIC).iter().map(|message| message.text()).collect()
}

/// Checks that the message of each receipt lies where the receipt says, and gives those messages.
#[track_caller]
pub(crate) fn stored_at(cluster: &Cluster, receipts: &[Receipt]) -> Vec<rmq_testkit::Message> {
    let by_place: std::collections::HashMap<_, _> = (cluster.messages(TOPIC).into_iter())
        .map(|stored| ((Queue::new(&stored.broker, stored.queue_id), stored.queue_offset), stored))
        .collect();
    let find = |receipt: &Receipt| {
        let stored = &by_place[&(receipt.queue().clone(), receipt.queue_offset())];
        assert_eq!(stored.id(), receipt.id().as_str());
        assert_eq!(stored.offset_id.to_string(), receipt.offset_id());
        stored.clone()
    };
    receipts.iter().map(find).collect()
}

pub(crate) fn refusal(code: i32) -> Reply {
    Reply::refuse(ResponseCode(code), "scripted refusal")
}

/// Has `server` keep its answers to `code` back until [`let_go`].
pub(crate) fn hold(server: &Server, code: RequestCode) {
    server.always(code, Reply::normal().held());
}

pub(crate) fn let_go(server: &Server) {
    server.clear_script();
    server.release();
}

/// Answers the first send to any broker with `reply`.
pub(crate) fn script_first_send(cluster: &Cluster, reply: Reply) {
    let reply = Arc::new(Mutex::new(Some(reply)));
    for broker in cluster.brokers() {
        let reply = reply.clone();
        broker.intercept(move |request| {
            reply.lock().unwrap().take_if(|_| request.code() == Some(SEND))
        });
    }
}

/// The send requests at all brokers, oldest first.
pub(crate) fn sends(cluster: &Cluster) -> Vec<rmq_testkit::Request> {
    let mut sends: Vec<_> =
        cluster.brokers().iter().flat_map(|broker| broker.requests(SEND)).collect();
    sends.sort_by_key(|request| request.received);
    sends
}

/// Waits for a state of the producer, which has no event to tell of it.
#[track_caller]
pub(crate) fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "waited {PATIENCE:?} for {what}");
        thread::sleep(Duration::from_millis(2));
    }
}

#[track_caller]
pub(crate) fn next<T>(receiver: &Receiver<T>) -> T {
    receiver.recv_timeout(PATIENCE).unwrap()
}

/// Panics without printing.
pub(crate) fn boom() -> ! {
    resume_unwind(Box::new("boom"))
}

/// Holds user code up until a test opens it.
#[derive(Clone, Default)]
pub(crate) struct Gate(Arc<(Mutex<bool>, Condvar)>);

impl Gate {
    pub(crate) fn open(&self) {
        *self.0.0.lock().unwrap() = true;
        self.0.1.notify_all();
    }

    pub(crate) fn pass(&self) {
        let is_open = self.0.0.lock().unwrap();
        drop(self.0.1.wait_timeout_while(is_open, PATIENCE, |is_open| !*is_open));
    }
}

macro_rules! assert_matches {
    ($value:expr, $pattern:pat $(if $guard:expr)?) => {
        match $value {
            $pattern $(if $guard)? => {}
            other => panic!("{other:?} is not {}", stringify!($pattern $(if $guard)?)),
        }
    };
}
pub(crate) use assert_matches;

#[track_caller]
pub(crate) fn assert_mentions(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in {text:?}");
    }
}
