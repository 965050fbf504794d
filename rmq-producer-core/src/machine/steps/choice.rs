//! Which broker and queue get a lane's next request, if any can take one.

use std::time::{Duration, Instant};

use super::purpose::Purpose;
use crate::machine::brokers::{Broker, Brokers};
use crate::machine::common::{BrokerId, Context, LaneId, Pending};
use crate::machine::outbox::{Lane, LaneKey, Outbox, Target};
use crate::machine::policy::{Availability, Pick};
use crate::machine::transport::Transport;
use crate::prepare::Class;
use crate::stats::Health;

/// How long a message waits for a merge slot at a broker whose queues are behind.
const BALANCE_WAIT: Duration = Duration::from_millis(2);

/// How long a lane's first message has waited.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Age {
    Fresh {
        until: Instant,
    },
    Usual,
    /// For a quarter of its timeout.
    Overdue,
}

impl Age {
    #[inline]
    pub(super) fn of<T>(pending: &Pending<T>, now: Instant) -> Self {
        let until = pending.accepted_at + BALANCE_WAIT;
        match now {
            _ if now + pending.prepared.timeout * 3 / 4 > pending.deadline => Self::Overdue,
            _ if now < until => Self::Fresh { until },
            _ => Self::Usual,
        }
    }
}

/// Lower is better. The broker that has just failed a message comes after all that still answer.
type Rank = (Health, bool);

/// What a choice goes by. `class` and `age` are those of the lane's first message.
pub(super) struct Choice<'a> {
    pub(super) cx: &'a Context,
    pub(super) brokers: &'a Brokers,
    pub(super) transport: &'a Transport<Purpose>,
    pub(super) class: Class,
    pub(super) age: Age,
}

impl Choice<'_> {
    #[inline(always)]
    pub(super) fn make<T>(
        self,
        outbox: &mut Outbox<T>,
        id: LaneId,
        candidates: &[BrokerId],
    ) -> Option<(Target, Option<Pick>)> {
        let (Self { cx, brokers, transport, class, age }, lane) = (self, outbox.lane(id));
        let merge_limit = outbox.merge_limit(cx, lane.topic());
        let availability = |lane: &Lane, id: BrokerId| {
            let (broker, own) = (&brokers[id], lane.in_flight_at(id));
            // What is never answered leaves the broker's window, and so must count here.
            let has_room = own.weight < broker.window().limit() && can_take(broker, transport);
            // This wait is what makes messages merge.
            let awaits_slot = matches!(class, Class::Mergeable { .. })
                && own.requests >= broker.window().merge_slots()
                && lane.backlog().1 < merge_limit.min(broker.window().request_limit());
            match (has_room && broker.version() >= class.least_version(), awaits_slot) {
                (true, false) => Availability::Ready,
                (true, true) if matches!(age, Age::Fresh { .. }) => Availability::Soon,
                _ => Availability::Busy,
            }
        };
        let (broker, queue_id, pick) = match *lane.key() {
            LaneKey::Any { avoid, .. } => {
                let rank = |id| rank(cx, &brokers[id], avoid == Some(id));
                let able = candidates.iter().filter(|id| brokers[**id].is_able(class));
                let best = able.map(|id| rank(*id)).min()?;
                // A worse broker is not used because the best are merely full, unless they stay so.
                let worst =
                    if age == Age::Overdue { best.max((Health::Failing, false)) } else { best };
                let is_avoided = |id| rank(id) > worst || !brokers[id].is_able(class);
                let pick = outbox.pick((cx.now, id), |lane, id| {
                    if is_avoided(id) { Availability::Avoided } else { availability(lane, id) }
                })?;
                (pick.broker, pick.queue_id, Some(pick))
            }
            _ if availability(lane, candidates[0]) == Availability::Ready => {
                (candidates[0], lane.queue()?.id, None)
            }
            _ => return None,
        };
        let (state, connection) = (&brokers[broker], brokers[broker].connection()?);
        let (version, store_version) = (state.version(), state.store_version());
        let size_limit = merge_limit.min(state.window().request_limit());
        Some((Target { broker, connection, queue_id, version, store_version, size_limit }, pick))
    }
}

/// Whether `broker` could be written one more request right now.
#[inline]
pub(crate) fn can_take(broker: &Broker, transport: &Transport<Purpose>) -> bool {
    broker.window().has_room()
        && broker.usable_connection().is_some_and(|id| transport.is_writable(id))
}

#[inline]
fn rank(cx: &Context, broker: &Broker, has_failed_it: bool) -> Rank {
    let health = match broker.health() {
        Health::Unknown => Health::Healthy,
        Health::Slow | Health::Failing if !cx.settings.fault_tolerance => Health::Healthy,
        health => health,
    };
    if has_failed_it { (health.max(Health::Failing), true) } else { (health, false) }
}
