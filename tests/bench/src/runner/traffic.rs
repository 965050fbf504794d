//! The messages and arrivals of the scenarios, from a fixed seed.

use std::{iter, ops::Range, time::Duration};

use fastrand::Rng;

use crate::contract::{Kind, Script, Step};

const MAX_STEPS: usize = 1024;
const MAX_SCRIPT_BYTES: usize = 16 << 20;

const MIXED_STEPS: usize = 8192;
const MIXED_TOPICS: usize = 8;
const MAX_BURST: usize = 200;

pub(super) fn topic(index: usize) -> String {
    format!("bench-{index}")
}

/// What bodies look like.
#[derive(Clone, Copy, Debug)]
pub(super) enum Body {
    /// This many random letters and digits.
    Text(usize),
    /// A JSON array of order records, of this many bytes, which zlib shrinks about fourfold.
    Json(usize),
    /// This many random bytes.
    Noise(usize),
}

impl Body {
    fn generate(self, rng: &mut Rng) -> Vec<u8> {
        match self {
            Self::Text(size) => (0..size).map(|_| rng.alphanumeric() as u8).collect(),
            Self::Noise(size) => (0..size).map(|_| rng.u8(..)).collect(),
            Self::Json(size) => {
                let mut text = format!("[{}", order(rng));
                loop {
                    let next = order(rng);
                    if text.len() + next.len() + ",]".len() > size {
                        let padding = " ".repeat(size - text.len() - 1);
                        return (text + &padding + "]").into();
                    }
                    text.extend([",", &next]);
                }
            }
        }
    }
}

/// Messages of one kind and size, all different, whose topics take turns.
pub(super) fn uniform(body: Body, kind: Kind, topics: usize) -> Script {
    let (Body::Text(size) | Body::Json(size) | Body::Noise(size)) = body;
    let mut rng = Rng::with_seed(1);
    let count = (MAX_SCRIPT_BYTES / size).clamp(1, MAX_STEPS).next_multiple_of(topics);
    let step = |index| Step {
        topic: topic(index % topics),
        kind,
        due: Duration::ZERO,
        body: body.generate(&mut rng).into(),
    };
    Script((0..count).map(step).collect())
}

/// Messages of every size and kind, which arrive in bursts at a mean of `rate` a second.
pub(super) fn mixed(rate: u32) -> Script {
    let mut rng = Rng::with_seed(1);
    let (mut times, mut now) = (Vec::new(), 0.0);
    while times.len() < MIXED_STEPS {
        // Exponential gaps: bursts are a Poisson process.
        now -= (1.0 - rng.f64()).ln();
        times.extend(iter::repeat_n(now, log_uniform(&mut rng, 1..MAX_BURST)));
    }
    let seconds = times.len() as f64 / f64::from(rate) / now;
    let step = |time: f64| {
        let body = match rng.u8(..100) {
            ..80 => Body::Text(log_uniform(&mut rng, 100..1000)),
            80..97 => Body::Json(log_uniform(&mut rng, 1000..10_000)),
            97..99 => Body::Json(log_uniform(&mut rng, 10_000..100_000)),
            _ => Body::Noise(log_uniform(&mut rng, 10_000..100_000)),
        };
        let kind = match rng.u8(..100) {
            ..70 => Kind::Plain,
            70..85 => Kind::Ordered,
            85..95 => Kind::Delayed,
            _ => Kind::Transaction,
        };
        Step {
            topic: topic(rng.usize(..MIXED_TOPICS)),
            kind,
            due: Duration::from_secs_f64(time * seconds),
            body: body.generate(&mut rng).into(),
        }
    };
    Script(times.into_iter().map(step).collect())
}

fn log_uniform(rng: &mut Rng, Range { start, end }: Range<usize>) -> usize {
    (start as f64 * (end as f64 / start as f64).powf(rng.f64())) as usize
}

fn order(rng: &mut Rng) -> String {
    const STATES: [&str; 4] = ["created", "paid", "shipped", "refunded"];
    const CITIES: [&str; 6] = ["Hangzhou", "Lisbon", "Nairobi", "Oslo", "Quito", "Toronto"];
    serde_json::json!({
        "order": format!("{:016x}", rng.u64(..)),
        "customer": rng.u32(..10_000_000),
        "state": rng.choice(STATES),
        "city": rng.choice(CITIES),
        "sku": format!("SKU-{:05}", rng.u32(..100_000)),
        "quantity": rng.u8(1..10),
        "cents": rng.u32(100..100_000),
        "time": 1_800_000_000_000 + rng.u64(..86_400_000),
    })
    .to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_bodies_are_valid_exact_and_different() {
        let mut rng = Rng::with_seed(1);
        let [first, second] = [(); 2].map(|()| Body::Json(16 << 10).generate(&mut rng));
        assert_eq!(first.len(), 16 << 10);
        assert_ne!(first, second);
        serde_json::from_slice::<Vec<serde_json::Value>>(&first).unwrap();
    }

    #[test]
    fn the_mixed_script_keeps_its_rate_as_it_repeats_and_survives_a_file() {
        let script = mixed(5000);
        let three_times = 3 * script.0.len() as u64;
        let rate = three_times as f64 / script.due(three_times - 1).as_secs_f64();
        assert_eq!(rate.round(), 5000.0);
        assert!((0..three_times).map(|index| script.due(index)).is_sorted());
        assert_eq!(script.topics(|kind| kind == Kind::Transaction).len(), MIXED_TOPICS);

        let file = tempfile::NamedTempFile::new().unwrap();
        script.save(file.path()).unwrap();
        assert!(Script::load(file.path()).unwrap() == script);
    }
}
