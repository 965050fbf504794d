//! Merging a lane's messages into one request, and writing it.

use std::time::{Duration, Instant};

use rmq_proto::batch::Entry;
use rmq_proto::frame::Head;
use rmq_proto::properties::{self, CORRELATION_ID, UNIQ_KEY, WAIT};
use rmq_proto::request::{Reconsume, SendHeader, SendMany, SendOne};
use rmq_proto::{RequestCode, SysFlag, Version};
use smallvec::SmallVec;

use super::intake::{Pending, Place};
use super::lane::LaneKey;
use super::requests::Purpose;
use super::window::REQUEST_WEIGHT;
use super::{BrokerId, ConnectionId, Core, LaneId, MessageKey};
use crate::SendStyle;
use crate::prepare::{Class, is_retry};

/// A message with little time left must not make a broker look lost.
const LEAST_PATIENCE: Duration = Duration::from_millis(50);

#[derive(Debug, Clone, Copy)]
pub(super) struct Destination {
    pub(super) broker: BrokerId,
    pub(super) connection: ConnectionId,
    pub(super) queue_id: u32,
}

/// A send request that has been handed to a socket.
pub(super) struct Sending {
    pub(super) lane: LaneId,
    pub(super) destination: Destination,
    /// Several merged messages, or one submission, which may be a batch.
    pub(super) messages: SmallVec<[MessageKey; 1]>,
    /// How many messages the broker sees.
    pub(super) count: usize,
    pub(super) size: usize,
    /// Only some of its bodies are compressed, and a request has one flag for all: so none is.
    is_mixed: bool,
    /// The weight in flight to its broker once it had left.
    pub(super) load: usize,
    pub(super) state: SendingState,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum SendingState {
    /// At this time, its messages move on to another broker if there is one.
    PatientUntil(Instant),
    /// Its messages stay with it to their deadlines.
    Awaited,
    /// Its messages have moved on. Only a late success still matters.
    Abandoned,
}

impl Sending {
    pub(super) fn weight(&self) -> usize {
        self.size + REQUEST_WEIGHT
    }
}

/// The time limits of a request, from those of its messages.
struct Limits {
    first_deadline: Instant,
    last_deadline: Instant,
    most_attempts: usize,
}

impl<T> Core<T> {
    /// Writes the lane's first message, and those behind it that may share its request.
    pub(super) fn send(&mut self, lane: LaneId, destination: Destination) {
        let opaque = self.next_opaque();
        let (mut sending, limits) = self.gather(lane, destination, opaque);
        self.write(&sending, opaque);
        self.brokers[destination.broker].used_at = self.clock.now;
        self.stats.requests += 1;
        self.stats.batch_sizes[sending.count.ilog2() as usize] += 1;

        let style = self.messages[sending.messages[0]].prepared.style;
        if style == SendStyle::Oneway {
            return self.connections[destination.connection].oneway.push(sending);
        }
        // A second half message would be committed too, so a half never leaves a silent broker.
        let may_move =
            matches!(self.lanes[lane].key, LaneKey::Any { .. }) && style != SendStyle::Transaction;
        let attempts_left =
            usize::from(self.settings.max_attempts).saturating_sub(limits.most_attempts);
        if may_move && attempts_left > 1 {
            // One message with little time left, or with very much, does not speak for the rest.
            let share = |deadline: Instant| (deadline - self.clock.now) / attempts_left as u32;
            let share = self
                .settings
                .patience()
                .clamp(share(limits.first_deadline), share(limits.last_deadline));
            let until =
                self.clock.now + self.settings.attempt_timeout.unwrap_or(share.max(LEAST_PATIENCE));
            sending.state = SendingState::PatientUntil(until);
            self.clock.wake_by(until);
        }
        self.lanes[lane].request_left(destination.broker);
        sending.load = self.brokers[destination.broker].window.take(sending.weight());
        self.track(
            opaque,
            destination.connection,
            Some(limits.last_deadline),
            Purpose::Send(sending),
        );
    }

    fn gather(&mut self, lane: LaneId, destination: Destination, opaque: i32) -> (Sending, Limits) {
        let now = self.clock.now;
        let size_limit = self.brokers[destination.broker].merge_limit;
        // A compaction topic refuses a message with no key, but not inside a batch.
        let takes_keyless = self.topics[self.lanes[lane].topic].takes_keyless;
        let mut sending = Sending {
            lane,
            destination,
            messages: SmallVec::new(),
            count: 0,
            size: 0,
            is_mixed: false,
            load: 0,
            state: SendingState::Awaited,
        };
        let mut limits = Limits { first_deadline: now, last_deadline: now, most_attempts: 0 };
        let (mut first_class, mut plain_size) = (None, 0);
        let mixes_groups = self.brokers[destination.broker].mixes_groups;

        while let Some(key) = self.lane_head(lane) {
            let group = |key: MessageKey| self.messages[key].prepared.message_group();
            match sending.messages.first().map(|first| (group(*first), group(key))) {
                Some((Some(_), Some(_))) if mixes_groups => {}
                Some((first, next)) if first != next => break,
                _ => {}
            }
            let pending = &mut self.messages[key];
            let class = pending.prepared.class;
            let may_merge = matches!(class, Class::Mergeable { .. })
                && (takes_keyless || pending.prepared.first().message.has_keys);
            // Only an ordered lane has several classes, since it cannot sort them apart.
            let is_mixed = sending.is_mixed || first_class.is_some_and(|first| first != class);
            plain_size += pending.size + pending.prepared.first().saving();
            let size = if is_mixed { plain_size } else { sending.size + pending.size };
            match first_class {
                None => (first_class, limits.first_deadline) = (Some(class), pending.deadline),
                Some(first) => {
                    let is_due = pending.not_before().is_none_or(|time| time <= now);
                    if !(may_merge
                        && is_due
                        && size <= size_limit
                        && first.plain() == class.plain())
                    {
                        break;
                    }
                }
            }
            limits.first_deadline = limits.first_deadline.min(pending.deadline);
            limits.last_deadline = limits.last_deadline.max(pending.deadline);
            limits.most_attempts = limits.most_attempts.max(pending.attempts().len());
            pending.queued.get_or_insert_with(|| now - pending.accepted_at);
            sending.count += pending.ids.len();
            (sending.size, sending.is_mixed) = (size, is_mixed);
            sending.messages.push(key);
            self.leave_lane(lane, Place::Sent(opaque));
            if !may_merge {
                break;
            }
        }
        (sending, limits)
    }

    fn write(&mut self, sending: &Sending, opaque: i32) {
        let Destination { broker, connection, queue_id } = sending.destination;
        let first = &self.messages[sending.messages[0]];
        let (prepared, part) = (&first.prepared, first.prepared.first());
        let (message, style) = (&part.message, prepared.style);
        let link = &mut self.connections[connection];

        // Before 4.6.0 a check-back stores the inflated body again under the compressed flag.
        let is_half = style == SendStyle::Transaction;
        let may_compress =
            !is_half || link.version.is_some_and(|version| version >= Version::V4_6_0);
        let compressed = part.compressed().filter(|_| may_compress && !sending.is_mixed);
        let sys_flag = SysFlag::for_codec(compressed.map(|_| self.settings.codec));
        let header = SendHeader {
            group: &self.settings.wire_group,
            topic: &prepared.topic,
            broker: &self.brokers[broker].name,
            queue_id,
            new_topic_queues: self.settings.new_topic_queues,
            sys_flag: if is_half { sys_flag.half() } else { sys_flag },
            born_timestamp: self.clock.epoch_millis(first.accepted_at),
            reconsume: is_retry(message)
                .then(|| message.options().reconsume.unwrap_or(Reconsume { times: 0, max: 16 })),
            unit_mode: self.settings.unit_mode,
        };
        let code = if message.options().reply_to.is_some() {
            RequestCode::SEND_REPLY
        } else {
            RequestCode::SEND
        };
        let head = if style == SendStyle::Oneway {
            Head::oneway(code, opaque)
        } else {
            Head::request(code, opaque)
        };

        if sending.count > 1 {
            let entries = sending
                .messages
                .iter()
                .flat_map(|key| entries(&self.messages[*key], compressed.is_some()));
            let request = SendMany {
                header,
                wait_for_store: message.wait_for_store,
                message_group: prepared.message_group(),
                entries,
            };
            self.encoder.encode(head, &request, &mut link.output);
        } else {
            let id = first.ids[0].as_str();
            let late = [
                Some((UNIQ_KEY, id)),
                (!message.wait_for_store).then_some((WAIT, "false")),
                (style == SendStyle::Request).then_some((CORRELATION_ID, id)),
            ];
            let late =
                late.into_iter().flatten().flat_map(|(name, value)| properties::pair(name, value));
            let properties = [message.properties.as_str()].into_iter().chain(late);
            let body = compressed.unwrap_or(&message.body);
            self.encoder.encode(
                head,
                &SendOne { header, flag: message.flag, properties, body },
                &mut link.output,
            );
        }
        self.mark_unflushed(connection);
    }
}

fn entries<T>(
    pending: &Pending<T>,
    is_compressed: bool,
) -> impl Iterator<Item = Entry<'_>> + Clone {
    pending.prepared.parts.iter().zip(&pending.ids).map(move |(part, id)| Entry {
        flag: part.message.flag,
        body: if is_compressed { part.wire_body() } else { &part.message.body },
        properties: &part.message.properties,
        id,
    })
}
