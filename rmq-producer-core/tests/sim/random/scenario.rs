//! What a generated scenario can hold. Each choice shrinks towards the plainest.

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::{option, strategy::BoxedStrategy};
use rmq_producer_core::{TransactionState, Version};
use rmq_testkit::model::Listing;

use crate::harness::{
    A, BUSY, Host, Limits, LocalStep, Log, Reach, Reaction, Stuck, TOPIC, ms, secs,
};

pub(super) const BROKERS: usize = 3;
pub(super) const NAME_SERVERS: usize = 2;
/// A topic that the first send creates.
pub(super) const NEW_TOPIC: &str = "new";
/// A topic with a fixed list of queues.
pub(super) const FIXED_TOPIC: &str = "fixed";

#[derive(Debug, Clone)]
pub(super) struct Scenario {
    pub(super) setup: Setup,
    pub(super) steps: Vec<Step>,
    pub(super) trouble: Trouble,
}

/// How much goes wrong, and so how much must get through.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Trouble {
    /// Nothing may fail, or be stored twice.
    None,
    /// One short fault under default limits, which fails nothing that may be retried.
    Brief,
    Any,
}

#[derive(Debug, Clone)]
pub(super) struct Setup {
    pub(super) seed: u64,
    /// One for each broker.
    pub(super) versions: Vec<Version>,
    pub(super) limits: Limits,
    pub(super) linger: Duration,
    pub(super) attempt_timeout: Option<Duration>,
    pub(super) refresh_interval: Duration,
    pub(super) retry_not_durable: bool,
    pub(super) ignores_health: bool,
    pub(super) traces: bool,
    pub(super) gathers_input: bool,
    /// Whether the topic with a fixed list of queues is a static one.
    pub(super) is_static: bool,
    /// Whether the first broker is behind a proxy.
    pub(super) has_proxy: bool,
    /// How long callers take to wake, and the checker to answer.
    pub(super) user_time: Duration,
}

#[derive(Debug, Clone)]
pub(super) enum Step {
    Wait(Duration),
    Submit(Burst),
    Flush,
    Resume(u8),
    CancelWaiter(usize),
    CancelCall(usize),
    LookUp,
    CheckBack(usize),
    SetWallClock {
        days: i32,
    },
    Close(Option<Duration>),
    /// The driver is not scheduled for this long.
    Doze(Duration),
    Fault(Host, Fault),
}

#[derive(Debug, Clone)]
pub(super) struct Burst {
    pub(super) count: usize,
    pub(super) kind: Kind,
    pub(super) place: Place,
    pub(super) topic: &'static str,
    pub(super) size: usize,
    pub(super) is_keyless: bool,
    pub(super) timeout: Option<Duration>,
    pub(super) waits: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Send,
    Enqueue,
    Oneway,
    Batch,
    Request,
    DelayLevel,
    Timer,
    Transaction(LocalStep),
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Place {
    Any,
    Key(u8),
    Queue { broker: usize, id: u32 },
}

#[derive(Debug, Clone)]
pub(super) enum Fault {
    Script(Vec<Reaction>),
    Habit(Reaction),
    Cut,
    /// Also cuts what is connected.
    Down(Reach),
    StallWrites(Duration),
    Latency(Duration),
    SplitFrames(usize),
    Heal,
    List(Listing),
    Queues(u32),
    DeleteTopic,
    Move,
    /// The broker refuses a body over 200 bytes.
    SmallBodies,
    /// Connections are cut, and refused for this long.
    Outage(Duration),
    ForgetConnections,
    Stick(Stuck),
    Bandwidth(u32),
    ServiceTime(Duration),
    StopReplication,
    Restart(Log),
    Elect(Log),
    /// A name server hears of no more changes, and may lack this broker.
    FreezeView(Option<&'static str>),
}

pub(super) fn scenario() -> impl Strategy<Value = Scenario> {
    let of = |trouble| {
        let is_calm = trouble != Trouble::Any;
        let one = step(is_calm).prop_map(|step| vec![step]);
        let steps = if is_calm {
            one.boxed()
        } else {
            prop_oneof![80 => one, 1 => reused_offsets()].boxed()
        };
        (setup(is_calm), vec(steps, 1..32).prop_map(|steps| steps.concat()))
            .prop_map(move |(setup, steps)| Scenario { setup, steps, trouble })
    };
    let broker = (0..BROKERS).prop_map(Host::Broker);
    let name_server = (0..NAME_SERVERS).prop_map(Host::NameServer);
    let fault = prop_oneof![
        3 => (broker, brief_fault()),
        1 => (name_server, select(vec![Fault::FreezeView(Some("b")), Fault::ForgetConnections])),
    ];
    let brief = (of(Trouble::Brief), fault, any::<Index>()).prop_map(|(mut it, fault, at)| {
        if matches!(fault.1, Fault::FreezeView(_)) {
            it.setup.refresh_interval = secs(1);
        }
        it.steps.insert(at.index(it.steps.len()), Step::Fault(fault.0, fault.1));
        (it.setup.limits, it.setup.attempt_timeout) = (Limits::default(), None);
        it.setup.ignores_health = false;
        it
    });
    prop_oneof![1 => of(Trouble::None), 1 => brief, 6 => of(Trouble::Any)]
}

/// The first of `values` half of the time, and else any.
fn mostly<T: Clone + std::fmt::Debug + 'static>(values: &[T]) -> impl Strategy<Value = T> + use<T> {
    let first = std::iter::repeat_n(values[0].clone(), values.len() - 1);
    select(first.chain(values[1..].iter().cloned()).collect::<Vec<_>>())
}

/// Only the first of `values` on a calm cluster.
fn unless<T>(is_calm: bool, values: &[T]) -> &[T] {
    if is_calm { &values[..1] } else { values }
}

fn rarely() -> impl Strategy<Value = bool> {
    proptest::bool::weighted(0.2)
}

fn span() -> impl Strategy<Value = Duration> {
    let micros = prop_oneof![0..2_000_u64, 0..150_000_u64, 0..4_000_000_u64];
    micros.prop_map(Duration::from_micros)
}

fn setup(is_calm: bool) -> impl Strategy<Value = Setup> {
    let limits = (
        select(unless(is_calm, &[secs(3), secs(3), ms(300)]).to_vec()),
        mostly(&[3, 1, 2, 5]),
        rarely(),
        mostly(&[128 << 10, 400, 1]),
        mostly(&[1 << 16, 1, 4]),
        mostly(&[64 << 20, 1 << 20, 1000]),
        mostly(&[8, 1]),
    )
        .prop_map(|(timeout, max_attempts, is_unmerged, merged, messages, bytes, checks)| Limits {
            timeout,
            max_attempts,
            merge: !is_unmerged,
            max_merge_bytes: merged,
            max_held_messages: messages,
            max_held_bytes: bytes,
            max_concurrent_checks: checks,
        });
    let versions = [Version::V5_3_3, Version::V5_3_3, Version::V4_9_8, Version::V4_5_2];
    (
        (any::<u64>(), vec(select(unless(is_calm, &versions).to_vec()), 1..=BROKERS), limits),
        (mostly(&[ms(0), ms(5)]), option::weighted(0.2, select(vec![ms(100), secs(5)]))),
        (mostly(&[secs(30), secs(30), secs(2)]), rarely(), rarely(), rarely(), any::<bool>()),
        select(unless(is_calm, &[ms(0), ms(0), ms(3), ms(700)]).to_vec()),
        (any::<bool>(), select(unless(is_calm, &[false, false, false, true]).to_vec())),
    )
        .prop_map(
            |((seed, versions, limits), (linger, attempt_timeout), rest, user_time, kinds)| {
                let (refresh_interval, retry_not_durable, ignores_health, traces, gathers_input) =
                    rest;
                Setup {
                    seed,
                    versions,
                    limits,
                    linger,
                    attempt_timeout,
                    refresh_interval,
                    retry_not_durable,
                    ignores_health,
                    traces,
                    gathers_input,
                    is_static: kinds.0,
                    has_proxy: kinds.1,
                    user_time,
                }
            },
        )
}

fn step(is_calm: bool) -> BoxedStrategy<Step> {
    let calm = prop_oneof![
        24 => span().prop_map(Step::Wait),
        30 => burst(is_calm).prop_map(Step::Submit),
        2 => Just(Step::Flush),
        2 => (0..3_u8).prop_map(Step::Resume),
        2 => (0..8_usize).prop_map(Step::CancelWaiter),
        1 => (0..8_usize).prop_map(Step::CancelCall),
        1 => Just(Step::LookUp),
        6 => (0..BROKERS).prop_map(Step::CheckBack),
        1 => (-40..40).prop_map(|days| Step::SetWallClock { days }),
    ];
    if is_calm {
        return calm.boxed();
    }
    let host = prop_oneof![
        4 => (0..BROKERS).prop_map(Host::Broker),
        1 => (0..NAME_SERVERS).prop_map(Host::NameServer),
    ];
    prop_oneof![
        400 => calm,
        200 => (host, fault()).prop_map(|(host, fault)| Step::Fault(host, fault)),
        10 => span().prop_map(Step::Doze),
        8 => option::of(span()).prop_map(Step::Close),
        // Long enough for topics and brokers to be forgotten.
        1 => Just(Step::Doze(secs(400))),
    ]
    .boxed()
}

/// Transactions on both sides of a master that loses its tail. Single steps seldom line up so.
fn reused_offsets() -> impl Strategy<Value = Vec<Step>> {
    let change = select(vec![Fault::Restart(Log::Replicated), Fault::Elect(Log::Replicated)]);
    (burst(true), change, span(), span()).prop_map(|(burst, change, local_time, pause)| {
        let begin = |state, time| {
            let (kind, place) = (
                Kind::Transaction(LocalStep::Ends(state, time)),
                Place::Queue { broker: 0, id: 0 },
            );
            Step::Submit(Burst { kind, place, topic: TOPIC, ..burst.clone() })
        };
        vec![
            Step::Fault(A, Fault::StopReplication),
            begin(TransactionState::Commit, pause + local_time),
            Step::Wait(ms(10)),
            Step::Fault(A, change),
            Step::Wait(pause),
            begin(TransactionState::Rollback, ms(0)),
        ]
    })
}

fn burst(is_calm: bool) -> impl Strategy<Value = Burst> {
    use TransactionState::{Commit, Rollback, Unknown};
    let local_step = prop_oneof![
        3 => (mostly(&[Commit, Rollback, Unknown]), span()).prop_map(|(it, time)| LocalStep::Ends(it, time)),
        1 => span().prop_map(LocalStep::Cancelled),
    ];
    let kind = prop_oneof![
        4 => select(vec![Kind::Send, Kind::Enqueue]),
        3 => select(vec![Kind::Oneway, Kind::Batch, Kind::Request, Kind::DelayLevel, Kind::Timer]),
        2 => local_step.prop_map(Kind::Transaction),
    ];
    let place = prop_oneof![
        3 => Just(Place::Any),
        3 => (0..3_u8).prop_map(Place::Key),
        1 => (0..BROKERS, 0..4_u32).prop_map(|(broker, id)| Place::Queue { broker, id }),
    ];
    let size = prop_oneof![30 => 1..100_usize, 4 => 100..600_usize, 1 => Just(9000)];
    let timeout = option::weighted(0.15, span()).prop_map(move |it| it.filter(|_| !is_calm));
    let topic = select(vec![TOPIC, TOPIC, TOPIC, TOPIC, NEW_TOPIC, FIXED_TOPIC]);
    (mostly(&[1, 2, 3, 6]), kind, place, topic, size, rarely(), timeout, rarely()).prop_map(
        |(count, kind, place, topic, size, is_keyless, timeout, tries_once)| Burst {
            count,
            kind,
            place,
            topic,
            size,
            is_keyless,
            timeout,
            waits: !tries_once,
        },
    )
}

fn fault() -> impl Strategy<Value = Fault> {
    let listings = vec![Listing::Writable, Listing::ReadOnly, Listing::Replica, Listing::Absent];
    let stuck = vec![Stuck::Topic(TOPIC), Stuck::Topic(NEW_TOPIC), Stuck::Queue(0)];
    prop_oneof![
        12 => vec(reaction(), 1..4).prop_map(Fault::Script),
        2 => reaction().prop_map(Fault::Habit),
        3 => select(vec![Fault::Cut, Fault::Down(Reach::Refusing), Fault::Down(Reach::BlackHole)]),
        2 => span().prop_map(Fault::StallWrites),
        1 => span().prop_map(|span| Fault::Latency(span / 4 + Duration::from_micros(100))),
        1 => (2..5_usize).prop_map(Fault::SplitFrames),
        2 => Just(Fault::Heal),
        2 => select(listings).prop_map(Fault::List),
        1 => (0..8_u32).prop_map(Fault::Queues),
        2 => select(vec![Fault::DeleteTopic, Fault::Move, Fault::SmallBodies]),
        2 => brief_fault(),
        1 => select(stuck).prop_map(Fault::Stick),
        1 => prop_oneof![
            (20_000..200_000_u32).prop_map(Fault::Bandwidth),
            span().prop_map(|span| Fault::ServiceTime(span / 20)),
        ],
        1 => Just(Fault::StopReplication),
        3 => select(vec![Log::Replicated, Log::Empty])
            .prop_flat_map(|log| select(vec![Fault::Restart(log), Fault::Elect(log)])),
        1 => select(vec![None, Some("a"), Some("b")]).prop_map(Fault::FreezeView),
    ]
}

fn brief_fault() -> impl Strategy<Value = Fault> {
    prop_oneof![
        Just(Fault::Elect(Log::Replicated)),
        Just(Fault::ForgetConnections),
        (0..1500_u64).prop_map(|millis| Fault::Outage(ms(millis))),
    ]
}

/// Every response code, with the message stored or not as far as the code allows.
fn reaction() -> impl Strategy<Value = Reaction> {
    let codes = [1, 3, 13, 14, 15, 16, 17, 26, 29, 204, 205, 501, 1500, 1500, 9999];
    let remarked = [
        BUSY,
        BUSY,
        Reaction::Refuse(2, "[REJECTREQUEST]system busy, start flow control for a while"),
        Reaction::Refuse(1, "org.apache.rocketmq.acl.common.AclException: no permission"),
        Reaction::Refuse(1, "java.lang.RuntimeException: message body size exceeded"),
        Reaction::Refuse(16, "the broker[127.0.0.1] sending message is forbidden"),
        Reaction::Refuse(16, "Sending message to topic[orders] is forbidden."),
    ];
    let refusals = codes.map(|code| Reaction::Refuse(code, "")).into_iter().chain(remarked);
    let losses =
        vec![Reaction::Ignore, Reaction::ServeSilently, Reaction::HangUp, Reaction::ServeAndHangUp];
    prop_oneof![
        6 => select(refusals.collect::<Vec<_>>()),
        3 => select(vec![10, 11, 12, 1, 14, 9999]).prop_map(Reaction::ServeWithCode),
        1 => select(vec![0, 10, 1]).prop_map(Reaction::ServeWithBareCode),
        4 => select(losses),
        2 => (0..3_usize).prop_map(Reaction::ServeInPart),
        2 => span().prop_map(Reaction::ServeLate),
        2 => span().prop_map(Reaction::AnswerLate),
        1 => (select(vec![2, 13, 1500]), span()).prop_map(|(it, time)| Reaction::RefuseLate(it, time)),
        1 => span().prop_map(Reaction::HangUpAndServeLate),
    ]
}
