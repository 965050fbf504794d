//! The work done once for each message, on the caller and outside every lock.

mod prepared;
mod spent;

use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use rmq_proto::compress::Compressor;
use rmq_proto::{MessageId, QueueHash, batch, name, properties as names};
use smol_str::SmolStr;

pub use self::prepared::Prepared;
pub(crate) use self::prepared::{Class, Compressed, Part, REQUEST_WEIGHT};
pub(crate) use self::spent::Spent;
use crate::config::{Config, MAX_DURATION, Settings};
use crate::error::{ConfigError, Error, SendError};
use crate::intercept::{Observation, Report, SendReport};
use crate::message::{Delay, InvalidMessage, Message, Order, Placement, check_pair};
use crate::states::State;
use crate::style::SendStyle;

/// Room for the properties that are added when a single message is written: its id, `WAIT=false`
/// and a request's correlation id.
const LATE_PROPERTIES: usize = batch::ID_PROPERTY_SIZE + 11 + 16 + MessageId::LEN;

/// A batch's header names the group too, and that must fit in the room left for a broker's additions.
const MAX_GROUP_SIZE: usize = 255;

/// Turns messages into what [`Core::submit`](crate::Core::submit) takes: it runs the
/// interceptors, checks the result and applies the namespace.
///
/// It is cheap to clone and needs no lock, so that callers can do this work in parallel.
#[derive(Debug, Clone)]
pub struct Preparer(pub(crate) Arc<Settings>);

impl Preparer {
    /// A preparer that belongs to no producer, for checking settings and messages ahead of time.
    /// To submit what it prepares, get one from [`Core::preparer`](crate::Core::preparer) instead.
    pub fn new(config: Config) -> Result<Self, ConfigError> {
        Ok(Self(Arc::new(Settings::new(config, 0)?)))
    }

    /// Prepares one message. `now` is the time of the user's call.
    #[inline(always)]
    pub fn prepare(
        &self,
        now: Instant,
        message: Message,
        style: SendStyle,
    ) -> Result<Prepared, SendError> {
        self.finish(Prepared::of(now, message, style))
    }

    /// Prepares messages that go as one request to one queue, uncompressed.
    pub fn prepare_batch(
        &self,
        now: Instant,
        messages: impl IntoIterator<Item = Message>,
    ) -> Result<Prepared, SendError> {
        self.finish(Prepared::of_batch(now, messages))
    }

    /// A compressor for [`Prepared::compress`]. Keep it: making one costs more than using it.
    pub fn compressor(&self) -> Compressor {
        Compressor::new(self.0.codec, self.0.level())
    }

    /// The report of a send that was never accepted, if there are interceptors to hear of it.
    pub fn observe_refusal(&self, style: SendStyle, error: &SendError) -> Option<Observation> {
        (!self.0.interceptors.is_empty()).then(|| {
            Observation::new(
                &self.0.interceptors,
                Report::Send(SendReport {
                    style,
                    messages: error.messages().to_vec(),
                    attempts: Vec::new(),
                    queue: None,
                    elapsed: Duration::ZERO,
                    outcome: Err(error.clone()),
                    states: error.0.states.clone(),
                }),
            )
        })
    }

    #[inline(always)]
    fn finish(&self, mut prepared: Prepared) -> Result<Prepared, SendError> {
        match self.complete(&mut prepared) {
            Ok(()) => Ok(prepared),
            Err(cause) => Err(prepared.fail(cause)),
        }
    }

    /// Does the work on messages that have only been wrapped so far.
    #[inline]
    pub(crate) fn complete(&self, prepared: &mut Prepared) -> Result<(), Error> {
        let style = prepared.style;
        for part in &mut *prepared.parts {
            if !self.0.interceptors.is_empty() || part.message.options().is_received {
                self.intercept(part, style)?;
            }
            self.complete_message(&mut part.message, style)?;
        }

        let first = &prepared.parts.first().ok_or(InvalidMessage::EmptyBatch)?.message;
        let options = first.options();
        prepared.timeout = options.timeout.unwrap_or(self.0.timeout);
        // The broker makes its reply topic itself, outside every namespace.
        let is_reply = options.reply_to.is_some();
        prepared.topic =
            if is_reply { first.topic.clone() } else { self.0.wire_name(&first.topic) };
        check_topic(&first.topic)?;
        if self.0.namespace.is_some() {
            check_topic(&prepared.topic)?;
        }
        prepared.queue_hash = first.get_ordering_key().map(|name| match options.order {
            Order::Key => QueueHash::of_key(name),
            Order::Group | Order::LiteTopic => QueueHash::of_group(name),
        });
        prepared.class = self.class(first, style);
        prepared.should_compress = self.0.compress
            && style != SendStyle::Batch
            && first.body.len() >= self.0.compression_threshold;
        if style == SendStyle::Batch {
            self.check_batch(prepared)?;
        }
        Ok(())
    }

    #[inline(never)]
    fn intercept(&self, part: &mut Part, style: SendStyle) -> Result<(), Error> {
        let versions = part.versions.get_or_insert_default();
        versions.original = Some(part.message.clone());
        // What interceptors add is not the caller's change of content.
        if let Some(id) = part.message.get_id() {
            part.message.choose_id(id);
        }
        if part.message.options().is_received {
            part.message.keep_user_properties();
        }
        for (hook, interceptor) in self.0.interceptors.iter().enumerate() {
            let state = interceptor.before_send(&mut part.message, style)?;
            versions.states.extend(state.map(|value| State { hook, value }));
        }
        part.own_properties = part.message.properties.len();
        Ok(())
    }

    #[inline]
    fn complete_message(
        &self,
        message: &mut Message,
        style: SendStyle,
    ) -> Result<(), InvalidMessage> {
        if let Some(fault) = &message.options().fault {
            return Err((**fault).clone());
        }
        if message.body.is_empty() {
            return Err(InvalidMessage::EmptyBody);
        }
        check_size("a body size", message.body.len(), self.0.max_body_size)?;
        let is_plain =
            !(message.has_options() || message.steers_server || self.0.namespace.is_some())
                && matches!(style, SendStyle::Send | SendStyle::Enqueue | SendStyle::Oneway);
        if !is_plain {
            check_options(message, style)?;
            self.add_properties(message, style)?;
        }
        let limit =
            if style == SendStyle::Batch { batch::MAX_PROPERTIES_SIZE } else { names::MAX_SIZE };
        check_size("a properties size", message.properties.len(), limit - LATE_PROPERTIES)
    }

    #[inline(never)]
    fn add_properties(
        &self,
        message: &mut Message,
        style: SendStyle,
    ) -> Result<(), InvalidMessage> {
        if let Some(namespace) = &self.0.namespace {
            message.append(names::INSTANCE_ID, namespace);
        }
        if let Some(delay) = message.options().delay {
            let (name, value) = delay_property(delay)?;
            message.append(name, itoa::Buffer::new().format(value));
        }
        if let Placement::OrderingKey(name) = &message.options().placement
            && let Some(property) = message.options().order.property()
        {
            message.append(property, &name.clone());
        }
        if let Some(priority) = message.options().priority {
            message.append(names::PRIORITY, itoa::Buffer::new().format(priority));
        }
        if let Some(time) = message.options().check_after {
            let seconds = time.as_nanos().div_ceil(1_000_000_000);
            message.append(names::CHECK_AFTER, &seconds.to_string());
        }
        if let Some(to) = message.options().reply_to.clone() {
            message.append(names::MSG_TYPE, "reply");
            message.properties.push_str(&to.properties);
        }
        if style == SendStyle::Transaction {
            message.append(names::TRAN_MSG, "true");
            message.append(names::PGROUP, &self.0.wire_group);
        } else if style == SendStyle::Request {
            let timeout = message.options().timeout.unwrap_or(self.0.timeout);
            message.append(names::REPLY_TO_CLIENT, &self.0.client_id);
            message.append(names::TTL, &timeout.as_millis().to_string());
        }
        Ok(())
    }

    /// Brokers do not look inside a batch, so whatever they must act on goes alone.
    fn class(&self, message: &Message, style: SendStyle) -> Class {
        let options = message.options();
        match (style, options.delay) {
            (SendStyle::Request, _) => Class::Request,
            (_, Some(Delay::For(_) | Delay::Until(_))) => Class::Timer,
            (SendStyle::Send | SendStyle::Enqueue, None)
                if self.0.merge
                    && !message.steers_server
                    && options.priority.is_none()
                    && options.order != Order::LiteTopic
                    && options.reply_to.is_none()
                    && !is_retry(message)
                    && message.properties.len() + LATE_PROPERTIES <= batch::MAX_PROPERTIES_SIZE =>
            {
                Class::Mergeable { codec: None, wait_for_store: message.wait_for_store }
            }
            _ => Class::Alone,
        }
    }

    #[inline(never)]
    fn check_batch(&self, batch: &Prepared) -> Result<(), InvalidMessage> {
        check_size("a batch length", batch.parts.len(), batch::MAX_ENTRIES)?;
        check_size("a batch size", batch.wire_size(), self.0.max_body_size)?;
        let mut ids: Vec<_> = batch.parts.iter().filter_map(|part| part.message.get_id()).collect();
        ids.sort_unstable();
        if let Some([id, _]) = ids.array_windows().find(|[id, next]| id == next) {
            return Err(InvalidMessage::RepeatedId(*id));
        }
        let first = &batch.first().message;
        for Part { message, .. } in &batch.parts[1..] {
            let shared = [
                ("topic", self.0.wire_name(&message.topic) == batch.topic),
                ("message group", message.get_message_group() == first.get_message_group()),
                (
                    "queue, ordering key or selector",
                    message.options().placement.agrees_with(&first.options().placement),
                ),
                ("timeout", message.options().timeout == first.options().timeout),
                ("wait-for-store setting", message.wait_for_store == first.wait_for_store),
            ];
            if let Some((what, _)) = shared.into_iter().find(|(_, is_shared)| !is_shared) {
                return Err(InvalidMessage::MixedBatch(what));
            }
        }
        Ok(())
    }
}

#[inline]
pub(crate) fn is_retry(message: &Message) -> bool {
    message.topic.starts_with(name::RETRY_PREFIX)
}

/// `topic` as servers know it.
pub(crate) fn wire_topic(settings: &Settings, topic: &str) -> Result<SmolStr, InvalidMessage> {
    let name = settings.wire_name(&topic.into());
    check_topic(topic).and(check_topic(&name))?;
    Ok(name)
}

pub(crate) fn check_topic(topic: &str) -> Result<(), InvalidMessage> {
    name::check_topic(topic).map_err(|reason| InvalidMessage::Topic { topic: topic.into(), reason })
}

fn check_size(what: &'static str, size: usize, limit: usize) -> Result<(), InvalidMessage> {
    if size > limit {
        return Err(InvalidMessage::TooLarge { what, size, limit });
    }
    Ok(())
}

#[inline(never)]
fn check_options(message: &Message, style: SendStyle) -> Result<(), InvalidMessage> {
    let options = message.options();
    if options.timeout.is_some_and(|timeout| timeout > MAX_DURATION) {
        return Err(InvalidMessage::OutOfRange("timeout"));
    }
    if options.check_after.is_some_and(|time| time > MAX_DURATION) {
        return Err(InvalidMessage::OutOfRange("time of the first check"));
    }
    check_order(message)?;
    match conflict(message, style) {
        Some((one, other)) => Err(InvalidMessage::Conflict(one, other)),
        None => Ok(()),
    }
}

fn check_order(message: &Message) -> Result<(), InvalidMessage> {
    let (order, name) = (message.options().order, message.get_ordering_key());
    let is_bare = message.steers_server && message.get_property(names::SHARDING_KEY).is_some();
    if is_bare && (name.is_none() || order != Order::Key) {
        return Err(InvalidMessage::BareMessageGroup);
    }
    let Some((property, name)) = order.property().zip(name) else { return Ok(()) };
    check_pair(property, name)?;
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
    if order == Order::LiteTopic && !name.bytes().all(is_plain) {
        return Err(InvalidMessage::LiteTopic { name: name.into() });
    }
    check_size(order.describe(), name.len(), MAX_GROUP_SIZE)
}

/// Two things asked for of which a broker would honour only one.
fn conflict(message: &Message, style: SendStyle) -> Option<(&'static str, &'static str)> {
    let options = message.options();
    let is_ordered = matches!(options.placement, Placement::OrderingKey(_));
    let order = options.order.describe();
    let (is_delayed, is_reply) = (options.delay.is_some(), options.reply_to.is_some());
    if options.reconsume.is_some() && !is_retry(message) {
        return Some(("a reconsume count", "a topic that is not a `%RETRY%` topic"));
    }
    if options.check_after.is_some() && style != SendStyle::Transaction {
        return Some(("a time for the first check", "a send that is not a transaction"));
    }
    // Brokers choose the queue by the priority, and drop it from a message of another type.
    let has_priority = options.priority.is_some()
        || message.steers_server && message.get_property(names::PRIORITY).is_some();
    if has_priority {
        let others = [
            (order, is_ordered),
            ("a chosen queue", options.placement != Placement::Any),
            ("a delay", is_delayed),
            ("a reply", is_reply),
            ("a transaction", style == SendStyle::Transaction),
            ("a batch", style == SendStyle::Batch),
        ];
        if let Some((other, _)) = others.into_iter().find(|(_, is_asked)| *is_asked) {
            return Some(("a priority", other));
        }
    }
    if is_delayed && (is_ordered || is_reply) {
        return Some(("a delay", if is_ordered { order } else { "a reply" }));
    }
    let (call, allows_order, allows_delay, allows_reply) = match style {
        SendStyle::Send | SendStyle::Enqueue => return None,
        SendStyle::Oneway => ("a one-way send", false, true, true),
        SendStyle::Batch => ("a batch", true, false, false),
        SendStyle::Transaction => ("a transaction", false, false, false),
        SendStyle::Request => ("a request", false, false, false),
    };
    let is_batch = style == SendStyle::Batch;
    let refused = [
        (order, is_ordered && (!allows_order || is_batch && options.order == Order::LiteTopic)),
        ("a delay", is_delayed && !allows_delay),
        ("a reply", is_reply && !allows_reply),
        // A broker loses the flag when it stores a half message again for a check-back.
        ("a flag", style == SendStyle::Transaction && message.flag != 0),
        ("a `%RETRY%` topic", is_batch && is_retry(message)),
        ("a property that the server acts on", is_batch && message.steers_server),
    ];
    refused.into_iter().find_map(|(what, is_refused)| is_refused.then_some((what, call)))
}

fn delay_property(delay: Delay) -> Result<(&'static str, u128), InvalidMessage> {
    /// Far past any broker's limit, and far from overflowing its arithmetic.
    const MAX_MILLIS: u128 = 1 << 48;
    let (name, span) = match delay {
        Delay::Level(level @ 1..) => return Ok((names::DELAY, level.into())),
        Delay::Level(level) => return Err(InvalidMessage::DelayLevel(level)),
        Delay::For(delay) => (names::TIMER_DELAY_MS, delay),
        Delay::Until(time) => {
            (names::TIMER_DELIVER_MS, time.duration_since(UNIX_EPOCH).unwrap_or_default())
        }
    };
    match span.as_millis() {
        millis @ ..MAX_MILLIS => Ok((name, millis)),
        _ => Err(InvalidMessage::OutOfRange("delay")),
    }
}
