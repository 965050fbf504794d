//! A `tracing` subscriber and a `metrics` recorder for the whole process.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Once};

use metrics::{Counter, Gauge, Histogram, HistogramFn, Key, KeyName, SharedString, Unit};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};

use crate::support::eventually;

/// An event's fields by name, with its `level` and `target`.
pub(crate) type Event = BTreeMap<&'static str, String>;

static EVENTS: Mutex<Vec<Event>> = Mutex::new(Vec::new());
static METRICS: Mutex<BTreeMap<String, Arc<AtomicU64>>> = Mutex::new(BTreeMap::new());
static SAMPLES: Mutex<BTreeMap<String, Vec<f64>>> = Mutex::new(BTreeMap::new());
static HOOKS: Mutex<BTreeMap<String, Arc<dyn Fn() + Send + Sync>>> = Mutex::new(BTreeMap::new());

struct Recorder;

/// The histogram of one series.
struct Samples(String);

pub(crate) fn install() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        tracing::subscriber::set_global_default(Recorder).unwrap();
        assert!(metrics::set_global_recorder(Recorder).is_ok());
    });
}

/// The events of every test since [`install`].
pub(crate) fn events() -> Vec<Event> {
    EVENTS.lock().unwrap().clone()
}

/// Waits for an event with `message` in which another field mentions `mark`.
pub(crate) fn event(message: &str, mark: &str) -> Event {
    let is_it = |event: &Event| {
        event["message"] == message && event.values().any(|value| value.contains(mark))
    };
    eventually(message, || events().iter().any(is_it));
    events().into_iter().find(is_it).unwrap()
}

/// The counter with this name and these labels, as in `name group=a outcome=b`.
pub(crate) fn counter(series: &str) -> Option<u64> {
    METRICS.lock().unwrap().get(series).map(|value| value.load(Ordering::SeqCst))
}

pub(crate) fn gauge(series: &str) -> Option<f64> {
    counter(series).map(f64::from_bits)
}

/// The counters whose series starts with `prefix`, by the rest of it.
pub(crate) fn counters(prefix: &str) -> BTreeMap<String, u64> {
    let metrics = METRICS.lock().unwrap();
    let matching = metrics.iter().filter_map(|(series, value)| {
        Some((series.strip_prefix(prefix)?.to_owned(), value.load(Ordering::SeqCst)))
    });
    matching.collect()
}

pub(crate) fn samples(series: &str) -> Vec<f64> {
    SAMPLES.lock().unwrap().get(series).cloned().unwrap_or_default()
}

/// Has the recorder run `hook` whenever it is asked for a counter or a gauge of `group`.
pub(crate) fn on_record(group: &str, hook: impl Fn() + Send + Sync + 'static) {
    HOOKS.lock().unwrap().insert(group.into(), Arc::new(hook));
}

fn series(key: &Key) -> String {
    let labels = key.labels().map(|label| format!(" {}={}", label.key(), label.value()));
    key.name().to_owned() + &labels.collect::<String>()
}

fn register(key: &Key) -> Arc<AtomicU64> {
    let hook = key.labels().find_map(|label| HOOKS.lock().unwrap().get(label.value()).cloned());
    hook.inspect(|hook| hook());
    METRICS.lock().unwrap().entry(series(key)).or_default().clone()
}

impl HistogramFn for Samples {
    fn record(&self, value: f64) {
        SAMPLES.lock().unwrap().entry(self.0.clone()).or_default().push(value);
    }
}

impl tracing::Subscriber for Recorder {
    fn enabled(&self, metadata: &tracing::Metadata<'_>) -> bool {
        metadata.is_event() && metadata.module_path().is_some_and(|path| path.starts_with("rmq"))
    }

    fn event(&self, event: &tracing::Event<'_>) {
        let (level, target) = (event.metadata().level(), event.metadata().target());
        let mut fields = Event::from([("level", level.to_string()), ("target", target.into())]);
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            fields.insert(field.name(), format!("{value:?}"));
        });
        EVENTS.lock().unwrap().push(fields);
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

impl metrics::Recorder for Recorder {
    fn register_counter(&self, key: &Key, _: &metrics::Metadata<'_>) -> Counter {
        Counter::from_arc(register(key))
    }

    fn register_gauge(&self, key: &Key, _: &metrics::Metadata<'_>) -> Gauge {
        Gauge::from_arc(register(key))
    }

    fn register_histogram(&self, key: &Key, _: &metrics::Metadata<'_>) -> Histogram {
        Histogram::from_arc(Arc::new(Samples(series(key))))
    }

    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
}
