//! What a user sends.

mod invalid;
mod options;
mod reply;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use rmq_proto::MessageId;
use rmq_proto::properties::{self, KEYS, TAGS};
use rmq_proto::request::Reconsume;
use smol_str::SmolStr;

pub use self::invalid::{InvalidMessage, MessageType};
use self::options::Identity;
pub(crate) use self::options::{Delay, Order};
pub use self::reply::ReplyAddress;
use crate::receipt::Queue;
use crate::user_code::UserCode;

/// A message, with the options for sending it.
///
/// Building one never fails. A part that every broker would refuse, change or ignore is reported
/// by the call that sends it, as [`Error::Invalid`](crate::Error::Invalid).
///
/// ```
/// # use rmq_producer_core::Message;
/// let message = Message::new("orders", "hello").tag("created").property("shop", "eu");
/// assert_eq!(message.get_property("shop"), Some("eu"));
/// ```
///
/// Two messages are equal when their content and options are, whatever their ids.
#[derive(Clone, Eq)]
#[must_use]
pub struct Message {
    pub(crate) topic: SmolStr,
    pub(crate) body: Bytes,
    /// Tag, keys and user properties, already as they go on the wire.
    pub(crate) properties: String,
    pub(crate) flag: i32,
    pub(crate) wait_for_store: bool,
    pub(crate) has_keys: bool,
    pub(crate) steers_server: bool,
    options: Option<Box<Options>>,
}

impl Message {
    /// A message for `topic`. The body is never copied before it is written.
    #[inline]
    pub fn new(topic: impl AsRef<str>, body: impl Into<Bytes>) -> Self {
        Self {
            topic: SmolStr::new(topic),
            body: body.into(),
            properties: String::new(),
            flag: 0,
            wait_for_store: true,
            has_keys: false,
            steers_server: false,
            options: None,
        }
    }

    /// The answer to a request message that a consumer received.
    pub fn reply(to: ReplyAddress, body: impl Into<Bytes>) -> Self {
        let mut message = Self::new(to.topic(), body);
        message.options_mut().reply_to = Some(Box::new(to));
        message
    }

    /// Sets the one tag that consumers can filter on. It may not hold `||`, nor start or end with a
    /// space or a control character, since no subscription could match it.
    #[inline]
    pub fn tag(mut self, tag: impl AsRef<str>) -> Self {
        self.set_tag(tag);
        self
    }

    /// Adds a key by which the message can be looked up. It may not hold a space, and has no
    /// bearing on order: see [`ordering_key`](Self::ordering_key).
    #[inline]
    pub fn key(mut self, key: impl AsRef<str>) -> Self {
        self.add_key(key.as_ref());
        self
    }

    /// Sets a user property. Neither part may be empty or hold the bytes 0x01 or 0x02, and the
    /// name may not be one of RocketMQ's own.
    #[inline]
    pub fn property(mut self, name: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        self.set_property(name, value);
        self
    }

    /// Sets a number that is passed to consumers untouched. A transaction cannot have one, since
    /// brokers lose it at a check-back.
    pub fn flag(mut self, flag: i32) -> Self {
        self.content_changes();
        Self { flag, ..self }
    }

    /// Sends under this id rather than a new one, so that consumers can tell a second send of the
    /// message from another message. Brokers store both. Get the id from the producer's `new_id`:
    /// Apache's tools find a message by the time in its id.
    ///
    /// A message that an error hands back has the id of that send, chosen or not, until its content
    /// is changed: its topic, body, tag, keys, properties, flag, group, lite topic or priority.
    pub fn id(mut self, id: MessageId) -> Self {
        self.choose_id(id);
        self
    }

    /// With `false`, a broker that flushes or replicates synchronously answers without waiting
    /// for that. Default: `true`.
    pub fn wait_for_store(self, wait_for_store: bool) -> Self {
        Self { wait_for_store, ..self }
    }

    /// Replaces the producer's [`timeout`](crate::Config::timeout) for this message.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.options_mut().timeout = Some(timeout);
        self
    }

    /// Sends to this queue and no other.
    pub fn queue(self, queue: Queue) -> Self {
        self.place(Placement::Queue(queue))
    }

    /// Stores this message after those accepted before it with the same key and topic.
    ///
    /// The key picks the queue, as Java's `SelectMessageQueueByHash` does for a string. When an
    /// enqueued message fails, later ones of its key fail too until the key is resumed. A
    /// message that `enqueue` itself refuses pauses nothing, since its caller has seen that.
    pub fn ordering_key(self, key: impl AsRef<str>) -> Self {
        self.order_by(Order::Key, key.as_ref())
    }

    /// Puts the message in a group of a 5.x `FIFO` topic, which consumers see.
    ///
    /// The group is also the message's [`ordering_key`](Self::ordering_key), but picks the queue
    /// that Apache's gRPC producers get for it. It has 1 to 255 bytes.
    pub fn message_group(self, group: impl AsRef<str>) -> Self {
        self.order_by(Order::Group, group.as_ref())
    }

    /// Also files the message under a lite topic, to which consumers of a `LITE` topic subscribe.
    /// Brokers before 5.5 ignore it.
    ///
    /// The name is 1 to 255 of `A-Z a-z 0-9 _ -`. It orders and places the message as a
    /// [`message_group`](Self::message_group) does. Such messages are not merged.
    pub fn lite_topic(self, name: impl AsRef<str>) -> Self {
        self.order_by(Order::LiteTopic, name.as_ref())
    }

    /// Sets the priority on a `PRIORITY` topic. Brokers before 5.4 ignore it.
    ///
    /// The broker stores the message in the queue of that number, or in its last. So it can have no
    /// other placement, nor a delay or a transaction, and is not merged.
    pub fn priority(mut self, priority: u32) -> Self {
        self.content_changes();
        self.options_mut().priority = Some(priority);
        self
    }

    /// For a transaction: the broker first asks the checker after this long, rounded up to seconds,
    /// and not after its own `transactionTimeOut`.
    ///
    /// A 5.x broker refuses a commit or rollback that comes later, and leaves it to the checker.
    pub fn check_after(mut self, time: Duration) -> Self {
        self.options_mut().check_after = Some(time);
        self
    }

    /// Sends to the queue whose index `selector` returns. It runs once, on the caller, and is
    /// never given an empty list. In a batch, the first message's selector decides.
    pub fn selector(
        self,
        selector: impl Fn(&Message, &[Queue]) -> usize + Send + Sync + 'static,
    ) -> Self {
        self.place(Placement::Selector(UserCode(Arc::new(selector))))
    }

    /// Delays delivery by one of the broker's levels, from 1. By default there are 18: 1 s, 5 s,
    /// 10 s, 30 s, 1 to 10 minutes, 20 and 30 minutes, 1 and 2 hours. A broker takes a level past
    /// the end of its `messageDelayLevel` for its last.
    #[inline]
    pub fn delay_level(self, level: u8) -> Self {
        self.postpone(Delay::Level(level))
    }

    /// Delays delivery by `delay`, to about a second. Needs a 5.x broker.
    pub fn delay(self, delay: Duration) -> Self {
        self.postpone(Delay::For(delay))
    }

    /// Delivers at `time` on the broker's clock, to about a second. Needs a 5.x broker.
    pub fn deliver_at(self, time: SystemTime) -> Self {
        self.postpone(Delay::Until(time))
    }

    /// For a `%RETRY%` topic: the message has been consumed `times`, and goes to the dead-letter
    /// topic when that reaches `max` (4.x) or passes it (5.x). Default: 0 of 16.
    pub fn reconsumed(mut self, times: u16, max: u16) -> Self {
        self.options_mut().reconsume = Some(Reconsume { times, max });
        self
    }

    /// The topic.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The body.
    pub fn body(&self) -> &Bytes {
        &self.body
    }

    /// The tag.
    pub fn get_tag(&self) -> Option<&str> {
        self.get_property(TAGS)
    }

    /// The keys, in the order that they were added.
    pub fn get_keys(&self) -> impl Iterator<Item = &str> {
        self.get_property(KEYS).into_iter().flat_map(|keys| keys.split(' '))
    }

    /// The value of a property.
    pub fn get_property(&self, name: &str) -> Option<&str> {
        properties::get(&self.properties, name)
    }

    /// The user properties.
    pub fn get_properties(&self) -> impl Iterator<Item = (&str, &str)> {
        properties::pairs(&self.properties).filter(|(name, _)| !properties::is_reserved(name))
    }

    /// The application's flag.
    pub fn get_flag(&self) -> i32 {
        self.flag
    }

    /// The name that keeps it in order, and by which it is paused and resumed: its ordering key,
    /// message group or lite topic.
    pub fn get_ordering_key(&self) -> Option<&str> {
        match &self.options().placement {
            Placement::OrderingKey(key) => Some(key),
            _ => None,
        }
    }

    /// The message group.
    #[inline]
    pub fn get_message_group(&self) -> Option<&str> {
        self.get_ordering_key().filter(|_| self.options().order == Order::Group)
    }

    /// The lite topic.
    pub fn get_lite_topic(&self) -> Option<&str> {
        self.get_ordering_key().filter(|_| self.options().order == Order::LiteTopic)
    }

    /// The [`id`](Self::id) that it will be sent under, unless that is to be a new one.
    #[inline]
    pub fn get_id(&self) -> Option<MessageId> {
        match self.options().identity {
            Identity::Fresh => None,
            Identity::Chosen(id) | Identity::Kept(id) => Some(id),
        }
    }

    /// The priority.
    pub fn get_priority(&self) -> Option<u32> {
        self.options().priority
    }

    /// The time until a transaction's first check.
    pub fn get_check_after(&self) -> Option<Duration> {
        self.options().check_after
    }

    /// The chosen queue.
    pub fn get_queue(&self) -> Option<&Queue> {
        match &self.options().placement {
            Placement::Queue(queue) => Some(queue),
            _ => None,
        }
    }

    /// The selector.
    pub fn get_selector(&self) -> Option<impl Fn(&Message, &[Queue]) -> usize> {
        match &self.options().placement {
            Placement::Selector(UserCode(selector)) => Some(&**selector),
            _ => None,
        }
    }

    /// The delay level.
    pub fn get_delay_level(&self) -> Option<u8> {
        let Delay::Level(level) = self.options().delay? else { return None };
        Some(level)
    }

    /// What [`delay`](Self::delay) set.
    pub fn get_delay(&self) -> Option<Duration> {
        let Delay::For(delay) = self.options().delay? else { return None };
        Some(delay)
    }

    /// What [`deliver_at`](Self::deliver_at) set.
    pub fn get_deliver_at(&self) -> Option<SystemTime> {
        let Delay::Until(time) = self.options().delay? else { return None };
        Some(time)
    }

    /// The message's own timeout.
    pub fn get_timeout(&self) -> Option<Duration> {
        self.options().timeout
    }

    /// Whether a broker waits for its disk and replicas before it answers.
    pub fn get_wait_for_store(&self) -> bool {
        self.wait_for_store
    }

    /// The `times` and `max` that [`reconsumed`](Self::reconsumed) set.
    pub fn get_reconsumed(&self) -> Option<(u16, u16)> {
        self.options().reconsume.map(|Reconsume { times, max }| (times, max))
    }

    /// Where a [`reply`](Self::reply) goes.
    pub fn get_reply_address(&self) -> Option<&ReplyAddress> {
        self.options().reply_to.as_deref()
    }

    /// Replaces the topic.
    pub fn set_topic(&mut self, topic: impl AsRef<str>) {
        self.content_changes();
        self.topic = SmolStr::new(topic);
    }

    /// Replaces the body.
    pub fn set_body(&mut self, body: impl Into<Bytes>) {
        self.content_changes();
        self.body = body.into();
    }

    /// [`tag`](Self::tag), in place.
    #[inline]
    pub fn set_tag(&mut self, tag: impl AsRef<str>) {
        let tag = tag.as_ref();
        self.put(TAGS, tag);
        if !properties::is_subscribable(tag) {
            self.fail(InvalidMessage::UnmatchableTag { tag: tag.into() });
        }
    }

    /// [`property`](Self::property), in place.
    pub fn set_property(&mut self, name: impl AsRef<str>, value: impl AsRef<str>) {
        let name = name.as_ref();
        if properties::is_reserved(name) {
            return self.fail(InvalidMessage::ReservedProperty { name: name.into() });
        }
        self.steers_server |= properties::steers_server(name);
        self.put(name, value.as_ref());
    }

    /// A message that a broker sent back, with whatever properties it has.
    pub(crate) fn received(topic: &str, body: Bytes, flag: i32, encoded: &str) -> Self {
        let mut message = Self::new(topic, body).flag(flag);
        let pairs = properties::pairs(encoded);
        message.properties.extend(pairs.flat_map(|(name, value)| properties::pair(name, value)));
        message.has_keys = message.get_property(KEYS).is_some();
        message.options_mut().is_received = true;
        message
    }

    /// Drops what was added for an earlier journey: a half message that is sent on must not become
    /// a half again.
    pub(crate) fn keep_user_properties(&mut self) {
        let is_users = |name| matches!(name, TAGS | KEYS) || !properties::is_reserved(name);
        let kept = || properties::pairs(&self.properties).filter(|(name, _)| is_users(name));
        self.steers_server = kept().any(|(name, _)| properties::steers_server(name));
        self.properties = kept().flat_map(|(name, value)| properties::pair(name, value)).collect();
    }

    #[inline]
    pub(crate) fn options(&self) -> &Options {
        self.options.as_deref().unwrap_or(&NO_OPTIONS)
    }

    #[inline]
    pub(crate) fn options_mut(&mut self) -> &mut Options {
        self.options.get_or_insert_with(|| Box::new(NO_OPTIONS.clone()))
    }

    /// Appends a pair that is known to be well formed.
    // Inlined, the copies of constant names need no calls.
    #[inline(always)]
    pub(crate) fn append(&mut self, name: &str, value: &str) {
        // One allocation is enough for a usual tag and key.
        if self.properties.capacity() == 0 {
            self.properties = String::with_capacity(64);
        }
        // Else the last byte would double the room that a long value has just filled.
        self.properties.reserve(name.len() + value.len() + 2);
        let [name, name_end, value, pair_end] = properties::pair(name, value);
        self.properties.push_str(name);
        self.properties.push_str(name_end);
        self.properties.push_str(value);
        self.properties.push_str(pair_end);
    }

    #[inline]
    fn add_key(&mut self, key: &str) {
        if key.is_empty() {
            self.fail(InvalidMessage::EmptyProperty { name: KEYS.into() });
        } else if key.as_bytes().contains(&b' ') {
            self.fail(InvalidMessage::SpaceInKey { key: key.into() });
        } else if self.has_keys && !self.is_oversized() {
            let keys = [self.get_property(KEYS).unwrap_or_default(), key].join(" ");
            self.put(KEYS, &keys);
        } else {
            self.put(KEYS, key);
            self.has_keys = true;
        }
    }

    #[inline(always)]
    fn put(&mut self, name: &str, value: &str) {
        self.content_changes();
        if let Err(fault) = check_pair(name, value) {
            return self.fail(fault);
        }
        if self.is_oversized() {
            return;
        }
        let may_be_set = if name == KEYS { self.has_keys } else { !self.properties.is_empty() };
        if may_be_set && self.properties.contains(name) {
            let others = properties::pairs(&self.properties).filter(|(other, _)| *other != name);
            self.properties =
                others.flat_map(|(name, value)| properties::pair(name, value)).collect();
        }
        self.append(name, value);
    }

    #[inline]
    pub(crate) fn has_options(&self) -> bool {
        self.options.is_some()
    }

    /// Such a message is refused whatever follows, so it need not grow any further.
    fn is_oversized(&self) -> bool {
        self.properties.len() > properties::MAX_SIZE
    }

    pub(crate) fn choose_id(&mut self, id: MessageId) {
        self.options_mut().identity = Identity::Chosen(id);
    }

    /// Has it sent under `id` again, for as long as it stays the same message.
    pub(crate) fn keep_id(&mut self, id: MessageId) {
        self.options_mut().identity = Identity::Kept(id);
    }

    /// Under its old id, consumers would drop the new content as a copy.
    #[inline]
    fn content_changes(&mut self) {
        if let Some(Options { identity: identity @ Identity::Kept(_), .. }) =
            self.options.as_deref_mut()
        {
            *identity = Identity::Fresh;
        }
    }

    fn order_by(mut self, order: Order, name: &str) -> Self {
        let old = std::mem::replace(&mut self.options_mut().order, order);
        if self.get_ordering_key().is_some() && old != order {
            self.fail(InvalidMessage::Conflict(old.describe(), order.describe()));
        }
        if order != Order::Key {
            self.content_changes();
        }
        self.place(Placement::OrderingKey(SmolStr::new(name)))
    }

    fn place(mut self, placement: Placement) -> Self {
        let old = std::mem::replace(&mut self.options_mut().placement, placement);
        let is_key = |placement: &Placement| matches!(placement, Placement::OrderingKey(_));
        // Replacing one queue by another is a choice; losing or gaining order by it is a mistake.
        if old != Placement::Any && is_key(&old) != is_key(&self.options().placement) {
            self.fail(InvalidMessage::Conflict(self.options().order.describe(), "a chosen queue"));
        }
        self
    }

    fn postpone(mut self, delay: Delay) -> Self {
        self.options_mut().delay = Some(delay);
        self
    }

    #[cold]
    fn fail(&mut self, fault: InvalidMessage) {
        self.options_mut().fault.get_or_insert_with(|| Box::new(fault));
    }
}

#[inline(always)]
pub(crate) fn check_pair(name: &str, value: &str) -> Result<(), InvalidMessage> {
    if name.is_empty() || value.is_empty() {
        return Err(InvalidMessage::EmptyProperty { name: name.into() });
    }
    if properties::has_separator(name) || properties::has_separator(value) {
        return Err(InvalidMessage::Separator { name: name.into() });
    }
    Ok(())
}

/// Options that were never set equal options that are all at their defaults.
impl PartialEq for Message {
    fn eq(&self, other: &Self) -> bool {
        (&self.topic, &self.body, &self.properties, self.flag, self.wait_for_store)
            == (&other.topic, &other.body, &other.properties, other.flag, other.wait_for_store)
            && self.options() == other.options()
    }
}

/// Leaves out the body and the properties, which may be confidential.
impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message")
            .field("topic", &self.topic)
            .field("tag", &self.get_tag())
            .field("body_len", &self.body.len())
            .finish_non_exhaustive()
    }
}

pub(crate) type Selector = dyn Fn(&Message, &[Queue]) -> usize + Send + Sync;

/// What few messages have, kept apart so that the others stay small.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Options {
    pub(crate) placement: Placement,
    /// What the name in [`Placement::OrderingKey`] is.
    pub(crate) order: Order,
    pub(crate) priority: Option<u32>,
    pub(crate) check_after: Option<Duration>,
    pub(crate) identity: Identity,
    pub(crate) delay: Option<Delay>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) reconsume: Option<Reconsume>,
    pub(crate) reply_to: Option<Box<ReplyAddress>>,
    /// Whether it came from a broker, and so has the broker's own properties too.
    pub(crate) is_received: bool,
    /// The first thing that a setter could not accept.
    pub(crate) fault: Option<Box<InvalidMessage>>,
}

static NO_OPTIONS: Options = Options {
    placement: Placement::Any,
    order: Order::Key,
    priority: None,
    check_after: None,
    identity: Identity::Fresh,
    delay: None,
    timeout: None,
    reconsume: None,
    reply_to: None,
    is_received: false,
    fault: None,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Placement {
    Any,
    Queue(Queue),
    OrderingKey(SmolStr),
    Selector(UserCode<Selector>),
}

impl Placement {
    /// Whether both can be in one batch. Closures cannot be compared: the first selector decides.
    pub(crate) fn agrees_with(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Selector(_), Self::Selector(_))) || self == other
    }
}
