//! Generated scenarios. A failure prints its seed, and the scenario shrunk.
//!
//! `RMQ_SIM_SEEDS` names the seeds to run, as a range:
//!
//! ```text
//! RMQ_SIM_SEEDS=0..1000000 cargo test --release -p rmq-producer-core --test sim random
//! RMQ_SIM_SEEDS=4711..4712 cargo test -p rmq-producer-core --test sim random
//! ```

mod scenario;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::UNIX_EPOCH;

use proptest::test_runner::{self, RngAlgorithm, RngSeed, TestRunner};
use rmq_producer_core::{Error, Message, Queue, SendStyle, Stored, Trace, Version};
use rmq_testkit::model::{HalfState, Listing};
use scenario::{
    Burst, FIXED_TOPIC, Fault, Kind, NAME_SERVERS, NEW_TOPIC, Place, Scenario, Setup, Step,
    Trouble, scenario,
};

use crate::harness::{Cluster, Delay, Draft, EPOCH, Host, Sim, TOPIC, message, ms, secs};

const DEFAULT_SEEDS: Range<u64> = 0..3000;

#[test]
fn every_promise_holds_for_even_seeds() {
    check(seeds().filter(|seed| seed % 2 == 0));
}

#[test]
fn every_promise_holds_for_odd_seeds() {
    check(seeds().filter(|seed| seed % 2 == 1));
}

fn check(seeds: impl Iterator<Item = u64>) {
    let strategy = scenario();
    for seed in seeds {
        let mut runner = TestRunner::new(test_runner::Config {
            cases: 1,
            max_shrink_iters: 4000,
            failure_persistence: None,
            rng_algorithm: RngAlgorithm::XorShift,
            rng_seed: RngSeed::Fixed(seed),
            ..Default::default()
        });
        let result = runner.run(&strategy, |scenario| {
            let digest = play(&scenario);
            if seed % 16 == 0 {
                assert_eq!(play(&scenario), digest, "the same inputs give other events");
            }
            Ok(())
        });
        if let Err(error) = result {
            panic!("RMQ_SIM_SEEDS={seed}..{} fails: {error}", seed + 1);
        }
    }
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("RMQ_SIM_SEEDS") else { return DEFAULT_SEEDS };
    let parse = |(start, end): (&str, &str)| Some(start.parse().ok()?..end.parse().ok()?);
    text.split_once("..").and_then(parse).expect("RMQ_SIM_SEEDS is not a range such as 0..1000")
}

/// Returns a hash of all events.
fn play(scenario: &Scenario) -> u64 {
    let mut sim = start(&scenario.setup);
    if scenario.trouble == Trouble::Brief {
        // A producer cannot miss a broker that it has never heard of.
        sim.warm_up();
    }
    for step in &scenario.steps {
        apply(&mut sim, step, scenario.setup.versions.len());
    }
    if !scenario.steps.iter().any(|step| matches!(step, Step::Close(_))) {
        sim.come_to_rest();
        match scenario.trouble {
            Trouble::None => check_nothing_failed(&mut sim),
            Trouble::Brief => check_progress(&sim),
            Trouble::Any => check_recovery(&mut sim),
        }
    }
    let result = sim.close(None);
    assert!(result.is_ok() || scenario.trouble != Trouble::None, "{result:?}");
    // What is still on its way to a broker must not make a liar of any outcome.
    sim.run_for(secs(60));
    assert!(sim.user.is_idle() && sim.core.is_idle(), "something outlives the producer");
    assert_eq!(sim.core.stats().held_bytes, 0);
    sim.digest()
}

fn start(setup: &Setup) -> Sim {
    let mut cluster = Cluster::new(NAME_SERVERS, setup.versions.len());
    for (broker, version) in cluster.brokers.iter_mut().zip(&setup.versions) {
        broker.settings.dialect.version = *version;
    }
    if setup.has_proxy && setup.versions[0] >= Version::V5_0_0 {
        cluster.put_behind_proxy(0);
    }
    let mut sim = Sim::seeded(setup.seed.into(), cluster, setup.limits, |config| {
        let config = config
            .linger(setup.linger)
            .route_refresh_interval(setup.refresh_interval)
            .retry_not_durable(setup.retry_not_durable)
            .fault_tolerance(!setup.ignores_health)
            .compression_level(1)
            .trace(if setup.traces { Trace::On } else { Trace::Off });
        setup.attempt_timeout.into_iter().fold(config, |it, time| it.attempt_timeout(time))
    });
    sim.fix_queues(FIXED_TOPIC, setup.is_static);
    sim.gathers_input = setup.gathers_input;
    (sim.user.wake_time, sim.user.check_time) = (setup.user_time, setup.user_time);
    sim
}

/// There are `names` brokers at first, and each election adds one.
fn apply(sim: &mut Sim, step: &Step, names: usize) {
    let (now, brokers) = (sim.instant(), sim.cluster.brokers.len());
    match *step {
        Step::Wait(span) => sim.run_for(span),
        Step::Doze(span) => sim.doze(span),
        Step::Submit(ref burst) => {
            for _ in 0..burst.count {
                sim.submit(draft(burst, names, sim.ledger.submissions.len()));
            }
        }
        Step::Flush => drop(sim.flush()),
        Step::Resume(key) => drop(sim.resume(&key.to_string())),
        Step::CancelWaiter(pick) => sim.cancel_waiter(pick),
        Step::CancelCall(pick) => sim.cancel_call(pick),
        Step::LookUp => {
            for call in [sim.core.probe(now), sim.core.queues(now, TOPIC)] {
                sim.expect(call);
            }
        }
        Step::CheckBack(broker) => sim.cluster.check_back(broker % brokers),
        Step::SetWallClock { days } => {
            let seconds = EPOCH.as_secs().saturating_add_signed(i64::from(days) * 86_400);
            sim.core.set_wall_clock(now, UNIX_EPOCH + secs(seconds));
        }
        Step::Close(grace) => sim.core.close(now, grace.map(|grace| now + grace)),
        Step::Fault(Host::Broker(index), ref fault) => {
            inflict(sim, Host::Broker(index % brokers), fault);
        }
        Step::Fault(host, ref fault) => inflict(sim, host, fault),
    }
}

/// `number` makes the body unlike its neighbours'.
fn draft(burst: &Burst, brokers: usize, number: usize) -> Draft {
    let style = match burst.kind {
        Kind::Send | Kind::DelayLevel => SendStyle::Send,
        Kind::Enqueue | Kind::Timer => SendStyle::Enqueue,
        Kind::Oneway => SendStyle::Oneway,
        Kind::Batch => SendStyle::Batch,
        Kind::Request => SendStyle::Request,
        Kind::Transaction(_) => SendStyle::Transaction,
    };
    let message = Message::new(burst.topic, vec![number as u8; burst.size]);
    let message = if burst.is_keyless { message } else { message.tag("t").key("k") };
    let message = match (burst.place, burst.kind) {
        (Place::Key(key), Kind::Send | Kind::Enqueue | Kind::Batch) => {
            message.ordering_key(key.to_string())
        }
        // The first brokers to get a new topic become its only ones.
        (Place::Queue { broker, id }, _) if burst.topic == TOPIC => {
            message.queue(Queue::new(["a", "b", "c"][broker % brokers], id))
        }
        _ => message,
    };
    let mut draft = match burst.kind {
        Kind::Batch => Draft::new(style, vec![message; 3]),
        Kind::DelayLevel => Draft::new(style, [message.delay_level(3)]),
        Kind::Timer => Draft::new(style, [message.delay(secs(60))]),
        Kind::Transaction(local_step) => Draft { local_step, ..Draft::new(style, [message]) },
        _ => Draft::new(style, [message.flag(number as i32)]),
    };
    draft.delay = match burst.kind {
        Kind::DelayLevel => Some(Delay::Level),
        Kind::Timer => Some(Delay::Timer),
        _ => None,
    };
    Draft { timeout: burst.timeout, waits: burst.waits, ..draft }
}

fn inflict(sim: &mut Sim, host: Host, fault: &Fault) {
    let (now, cluster) = (sim.now(), &mut sim.cluster);
    match (fault.clone(), host) {
        (Fault::Script(reactions), _) => cluster[host].script.extend(reactions),
        (Fault::Habit(reaction), _) => cluster[host].habit = reaction,
        (Fault::Cut, _) => cluster.cut(host),
        (Fault::Down(reach), _) => {
            cluster[host].reach = reach;
            cluster.cut(host);
        }
        (Fault::StallWrites(span), _) => cluster[host].stalled_until = now + span,
        (Fault::Latency(latency), _) => cluster[host].latency = latency,
        (Fault::SplitFrames(pieces), _) => cluster[host].pieces = pieces,
        (Fault::Heal, _) => cluster[host].heal(),
        (Fault::Outage(span), _) => cluster.take_down(host, span),
        (Fault::ForgetConnections, _) => cluster.forget_connections(host),
        (Fault::Stick(stuck), _) => cluster[host].stuck = Some(stuck),
        (Fault::Bandwidth(rate), _) => cluster[host].bandwidth = Some(rate),
        (Fault::ServiceTime(time), _) => cluster[host].service_time = time,
        (Fault::FreezeView(missing), Host::NameServer(index) | Host::Broker(index)) => {
            cluster.freeze_view(index % NAME_SERVERS, missing);
        }
        (Fault::StopReplication, Host::Broker(index)) => cluster.stop_replication(index),
        (Fault::Restart(log), Host::Broker(index)) => cluster.restart(index, log),
        (Fault::Elect(log), Host::Broker(index)) => drop(cluster.elect(index, log)),
        (Fault::List(listing), Host::Broker(index)) => cluster.brokers[index].listing = listing,
        (Fault::Queues(count), Host::Broker(index)) => {
            cluster.brokers[index].create_topic(TOPIC, count);
        }
        (Fault::DeleteTopic, Host::Broker(index)) => cluster.brokers[index].delete_topic(TOPIC),
        (Fault::Move, Host::Broker(index)) => cluster.move_broker(index),
        (Fault::SmallBodies, Host::Broker(index)) => {
            cluster.brokers[index].settings.max_body_size = 200;
        }
        // A name server that has lost track of the topic.
        (_, Host::NameServer(index)) => {
            cluster.name_servers[index].fixed_routes.insert(TOPIC.into(), None);
        }
    }
}

fn check_nothing_failed(sim: &mut Sim) {
    for index in 0..sim.cluster.brokers.len() {
        if sim.cluster.brokers[index].halves().iter().any(|half| half.state == HalfState::Open) {
            sim.cluster.check_back(index);
        }
    }
    sim.run_for(ms(100));
    for submission in &sim.ledger.submissions {
        if let Some(Err(error)) = &submission.outcome {
            assert!(matches!(error.cause(), Error::Full), "on a healthy cluster: {error}");
        }
    }
    assert_eq!(sim.duplicates(), 0, "duplicates on a healthy cluster");
    // Only a cancelled caller ends a transaction that may not be open.
    for error in sim.user.answers.values().filter_map(|answer| answer.as_ref().err()) {
        assert!(matches!(error, Error::TransactionNotOpen), "on a healthy cluster: {error}");
    }
    for (sent, commits) in sim.user.expected_commits() {
        assert_eq!(sim.ledger[sent].commits, commits, "{sent:?} is delivered this often");
    }
}

/// One brief fault fails only what may not be sent twice, and moves no key.
fn check_progress(sim: &Sim) {
    let mut homes = BTreeMap::new();
    for submission in &sim.ledger.submissions {
        match (&submission.outcome, submission.key()) {
            (Some(Err(error)), _) => {
                let goes_once =
                    submission.must_be_unique() || submission.style == SendStyle::Oneway;
                let is_excused = goes_once && error.stored() == Stored::Maybe;
                assert!(is_excused, "one brief fault is enough for: {error}");
            }
            (Some(Ok(receipts)), Some(key)) if key.1 != NEW_TOPIC => {
                let queue = receipts[0].queue();
                assert_eq!(*homes.entry(key).or_insert(queue), queue, "a key has moved");
            }
            _ => {}
        }
    }
}

/// Once the cluster has healed, the producer sends again and comes to rest.
fn check_recovery(sim: &mut Sim) {
    sim.cluster.servers().for_each(|server| server.heal());
    sim.cluster.thaw_views();
    sim.cluster.name_servers.iter_mut().for_each(|server| server.fixed_routes.clear());
    for broker in &mut sim.cluster.brokers {
        broker.listing = Listing::Writable;
        broker.settings.max_body_size = 4 << 20;
        broker.create_topic(TOPIC, 8);
    }
    // A connection that hangs, or a route that is out of date, shows only when it is used.
    let mut send = || {
        let sent = sim.send(message());
        sim.wait(sent).inspect_err(|_| sim.run_for(secs(1)))
    };
    if let Err(error) = (1..5).fold(send(), |outcome, _| outcome.or_else(|_| send())) {
        panic!("sends still fail on a healed cluster: {error}");
    }
    assert!(sim.run_until(secs(20), |sim| sim.core.is_idle()), "the core never comes to rest");
}
