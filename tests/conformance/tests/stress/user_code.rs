//! User code that is slow, panics or calls the producer again harms nothing else.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};

use rmq_conformance::{
    Bytes, Error, Interceptor, Message, Producer, Queue, Runtime, SendReport, on_every_runtime,
};
use rmq_testkit::Cluster;
use tracing::span::{Attributes, Id, Record};

use crate::child::isolated;
use crate::support::*;

/// Tries each kind of misbehaviour in one place where the producer runs user code.
macro_rules! misbehaviour_of {
    ($($name:ident: $place:expr,)+) => {$(
        mod $name {
            use super::*;

            on_every_runtime!(may_block, may_panic, may_call_the_producer);

            fn may_block(runtime: Runtime) {
                isolated(|| blocks(runtime, $place));
            }

            fn may_panic(runtime: Runtime) {
                isolated(|| panics(runtime, $place));
            }

            fn may_call_the_producer(runtime: Runtime) {
                isolated(|| calls_the_producer(runtime, $place));
            }
        }
    )+};
}

misbehaviour_of! {
    a_subscriber: Place::Subscriber,
    the_destructor_of_a_body: Place::Body,
    the_destructor_of_a_selector: Place::Selector,
}

on_every_runtime!(reports_that_wait_count_as_held, reports_of_refusals_are_bounded);

#[derive(Clone, Copy)]
enum Place {
    Subscriber,
    Body,
    Selector,
}

impl Place {
    /// Has the producer run `code` once. Broker `b` stays healthy.
    fn provoke(self, cluster: &Cluster, producer: &Producer, code: impl FnOnce() + Send + 'static) {
        let code = Trap(Mutex::new(Some(Box::new(code))));
        match self {
            Self::Subscriber => {
                tracing::subscriber::set_global_default(code).unwrap();
                cluster.broker("a").stop();
                let lost = message("lost").queue(Queue::new("a", 0)).timeout(BRIEF);
                drop(producer.enqueue(lost).unwrap());
            }
            Self::Body => {
                drop(producer.send(Message::new(TOPIC, Bytes::from_owner(code))).unwrap())
            }
            Self::Selector => {
                let selector = move |_: &Message, _: &[Queue]| code.as_ref().len() % 4;
                producer.send(message("chosen").selector(selector)).unwrap();
            }
        }
    }
}

/// Runs its code at the first warning, or when it is dropped.
struct Trap(Mutex<Option<Box<dyn FnOnce() + Send>>>);

impl Trap {
    fn spring(&self) {
        let code = self.0.lock().unwrap().take();
        code.into_iter().for_each(|code| code());
    }
}

impl AsRef<[u8]> for Trap {
    fn as_ref(&self) -> &[u8] {
        b"trap"
    }
}

impl Drop for Trap {
    fn drop(&mut self) {
        self.spring();
    }
}

impl tracing::Subscriber for Trap {
    fn enabled(&self, metadata: &tracing::Metadata<'_>) -> bool {
        metadata.target() == "rmq" && *metadata.level() <= tracing::Level::WARN
    }

    fn event(&self, _: &tracing::Event<'_>) {
        self.spring();
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

fn warm(runtime: Runtime) -> (Cluster, Producer) {
    let cluster = two_brokers();
    let producer = connect(runtime, config(&cluster));
    warm_up(&producer, &cluster);
    (cluster, producer)
}

fn to_b(body: impl ToString) -> Message {
    message(body).queue(Queue::new("b", 0))
}

fn assert_works(producer: &Producer) {
    let before = producer.stats().acknowledged;
    (0..20).for_each(|number| drop(producer.send(to_b(number)).unwrap()));
    assert!(producer.stats().acknowledged >= before + 20);
}

/// As on a pool's lock that a sender holds.
fn blocks(runtime: Runtime, place: Place) {
    let (cluster, producer) = warm(runtime);
    let ((enter, entered), (release, released)) = (mpsc::channel(), mpsc::channel());
    place.provoke(&cluster, &producer, move || {
        enter.send("blocked").unwrap();
        released.recv().unwrap_or(());
        enter.send("done").unwrap();
    });
    assert_eq!(next(&entered), "blocked");
    assert_works(&producer);

    release.send(()).unwrap();
    let _ = producer.close();
    assert_eq!(entered.try_recv(), Ok("done"), "closing waits for it");
}

fn panics(runtime: Runtime, place: Place) {
    let (cluster, producer) = warm(runtime);
    let (enter, entered) = mpsc::channel();
    place.provoke(&cluster, &producer, move || {
        enter.send(()).unwrap();
        boom()
    });
    next(&entered);
    assert_works(&producer);

    let (report, reported) = mpsc::channel();
    producer.enqueue_with(to_b("later"), move |outcome| report.send(outcome).unwrap()).unwrap();
    next(&reported).unwrap();
    producer.flush().unwrap();
    producer.close().unwrap();
}

fn calls_the_producer(runtime: Runtime, place: Place) {
    let (cluster, producer) = warm(runtime);
    let (again, (report, reported)) = (producer.clone(), mpsc::channel());
    place.provoke(&cluster, &producer, move || {
        let (accepted, delivery) = (again.stats().accepted, again.try_enqueue(to_b("enqueued")));
        report.send((accepted, delivery, again.send(to_b("sent")))).unwrap();
    });
    let (accepted, delivery, sent) = next(&reported);
    // The warning about a stopped broker may come before the third message.
    assert!((2..=3).contains(&accepted), "{accepted}");
    stored_at(&cluster, &[delivery.unwrap().wait().unwrap(), sent.unwrap()]);
    assert_works(&producer);
}

const LIMIT: usize = 1 << 20;
const BODY: usize = 256 << 10;

struct SlowReports(Gate);

impl Interceptor for SlowReports {
    fn after_send(&self, _: &SendReport) {
        self.0.pass();
    }
}

/// A body that counts its bytes as alive until it is dropped.
struct Counted(Vec<u8>, Arc<AtomicUsize>);

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.1.fetch_sub(BODY, SeqCst);
    }
}

/// Offers large bodies while `after_send` is stuck, until `refusals` of them have been refused.
fn assert_memory_is_bounded(runtime: Runtime, refusals: usize) {
    let (gate, alive) = (Gate::default(), Arc::new(AtomicUsize::new(0)));
    let (_cluster, producer) = start_with(runtime, |config| {
        config.max_held_bytes(LIMIT).compress(false).interceptor(SlowReports(gate.clone()))
    });
    let is_refused = |_: &usize| {
        alive.fetch_add(BODY, SeqCst);
        let body = Bytes::from_owner(Counted(vec![7; BODY], alive.clone()));
        let outcome = producer.try_enqueue(Message::new(TOPIC, body)).map(|sent| sent.wait());
        outcome.map(Result::unwrap).is_err_and(|error| matches!(error.cause(), Error::Full))
    };
    let refused = (0..100).filter(is_refused).take(refusals).count();
    let (peak, held) = (alive.load(SeqCst), producer.stats().held_bytes);
    gate.open();

    assert!(peak <= LIMIT + BODY, "{peak} bytes are alive under a limit of {LIMIT}");
    assert!(refused == refusals && held >= LIMIT / 2, "{refused} refused, {held} bytes held");
    eventually("the bodies to go", || alive.load(SeqCst) + producer.stats().held_bytes == 0);
    producer.send(message("room again")).unwrap();
}

fn reports_that_wait_count_as_held(runtime: Runtime) {
    assert_memory_is_bounded(runtime, 1);
}

fn reports_of_refusals_are_bounded(runtime: Runtime) {
    assert_memory_is_bounded(runtime, 50);
}
