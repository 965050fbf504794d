//! A message that is ready for the core.

use std::fmt;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rmq_proto::batch::Entry;
use rmq_proto::compress::{Codec, Compressor};
use rmq_proto::{MessageId, QueueHash, Version};
use smol_str::SmolStr;

use super::spent::Spent;
use crate::error::{Error, SendError, Stored};
use crate::message::{InvalidMessage, Message, Placement};
use crate::one_or_many::OneOrMany;
use crate::receipt::Queue;
use crate::states::{State, States};
use crate::style::SendStyle;
use crate::user_code::{UserCode, catch};

/// What a request costs a broker beside its bytes, counted as bytes.
pub(crate) const REQUEST_WEIGHT: usize = 2 << 10;
/// What a message weighs that has a whole round trip to itself.
const ROUND_TRIP_WEIGHT: usize = 8 << 10;

/// A message or a batch that is ready to be submitted.
#[must_use]
pub struct Prepared {
    pub(crate) parts: OneOrMany<Part>,
    /// The topic with its namespace.
    pub(crate) topic: SmolStr,
    pub(crate) style: SendStyle,
    pub(crate) class: Class,
    /// Of its ordering key, message group or lite topic.
    pub(crate) queue_hash: Option<QueueHash>,
    pub(super) should_compress: bool,
    pub(crate) called_at: Instant,
    pub(crate) timeout: Duration,
}

pub(crate) struct Part {
    pub(crate) message: Message,
    /// Where the message's own properties end and those added here begin.
    pub(super) own_properties: usize,
    pub(super) versions: Option<Box<Versions>>,
}

/// The other forms of a message. Few have any, and a small part is cheaper to move.
#[derive(Default)]
pub(super) struct Versions {
    compressed: Option<Compressed>,
    /// The message before the interceptors and the selector.
    pub(super) original: Option<Message>,
    /// What the interceptors keep for it.
    pub(super) states: Vec<State>,
}

/// A body, and the codec that made it.
pub(crate) struct Compressed(Codec, Bytes);

impl Compressed {
    /// `None` if `body` does not compress.
    pub(crate) fn of(body: &[u8], compressor: &mut Compressor) -> Option<Self> {
        Some(Self(compressor.codec(), compressor.compress(body)?.into()))
    }
}

/// What a message may share a request with, and what it needs of a broker.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
// With a tag of its own it is compared in a few instructions.
#[repr(u8)]
pub(crate) enum Class {
    /// It may join others that agree on what a request's header says for all of them.
    Mergeable {
        codec: Option<Codec>,
        wait_for_store: bool,
    },
    Alone,
    /// Alone, and only to a broker that is known to have timers.
    Timer,
    /// Alone, and only once the brokers that may carry the reply know this client.
    Request,
}

impl Class {
    /// The class that the message would have if it were not compressed.
    #[inline]
    pub(crate) fn plain(self) -> Self {
        match self {
            Self::Mergeable { wait_for_store, .. } => {
                Self::Mergeable { codec: None, wait_for_store }
            }
            other => other,
        }
    }

    /// The oldest broker that honours such a message, if not all do.
    pub(crate) fn least_version(self) -> Option<Version> {
        match self {
            Self::Timer => Some(Version::V5_0_0),
            Self::Request => Some(Version::V4_6_0),
            Self::Mergeable { .. } | Self::Alone => None,
        }
    }
}

impl Prepared {
    /// The topic, as the message names it.
    pub fn topic(&self) -> &str {
        &self.first().message.topic
    }

    /// The index among the topic's `queue_count` queues that its ordering key, message group or
    /// lite topic picks. `None` if it has none of them, or there are no queues.
    #[inline]
    pub fn queue_index(&self, queue_count: usize) -> Option<usize> {
        self.queue_hash?.index(queue_count)
    }

    /// The message group, which all members of a batch share.
    #[inline]
    pub fn message_group(&self) -> Option<&str> {
        self.first().message.get_message_group()
    }

    /// The size of its bodies before compression.
    #[inline]
    pub fn body_len(&self) -> usize {
        self.parts.sum(|part| part.message.body.len())
    }

    /// When its time runs out, if that is fixed before it is accepted.
    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        (self.style != SendStyle::Enqueue).then(|| self.called_at + self.timeout)
    }

    /// Whether the settings ask for it to be compressed, and that has yet to be tried.
    #[inline]
    pub fn should_compress(&self) -> bool {
        self.should_compress
    }

    /// Compresses the body with `compressor`'s codec if it [should be](Self::should_compress),
    /// unless that saves too little. The caller's message is unchanged.
    ///
    /// [`Core::submit`](crate::Core::submit) does this too. Call it first to keep the work off the
    /// core's thread.
    pub fn compress(&mut self, compressor: &mut Compressor) {
        if self.should_compress {
            self.set_compressed(Compressed::of(&self.first().message.body, compressor));
        }
    }

    /// [`compress`](Self::compress), unless its deadline is so near that it is unlikely to be sent.
    pub(crate) fn compress_in_time(&mut self, now: Instant, compressor: &mut Compressor) {
        match self.deadline() {
            Some(deadline) if deadline <= now + self.timeout / 16 => self.set_compressed(None),
            _ => self.compress(compressor),
        }
    }

    pub(crate) fn set_compressed(&mut self, body: Option<Compressed>) {
        self.should_compress = false;
        if let Class::Mergeable { codec, .. } = &mut self.class {
            *codec = body.as_ref().map(|Compressed(codec, _)| *codec);
        }
        if body.is_some() {
            self.parts[0].versions.get_or_insert_default().compressed = body;
        }
    }

    /// Whether [`select`](Self::select) must be called before this is submitted.
    #[inline]
    pub fn has_selector(&self) -> bool {
        matches!(self.placement(), Placement::Selector(_))
    }

    /// Runs the message's selector, if it has one, on the topic's `queues`.
    pub fn select(&mut self, queues: &[Queue]) -> Result<(), Error> {
        let Placement::Selector(UserCode(selector)) = self.placement().clone() else {
            return Ok(());
        };
        let part = &mut self.parts[0];
        let message = part.as_intercepted();
        let index = catch(|| selector(&message, queues))?;
        let queue =
            queues.get(index).ok_or(InvalidMessage::Selection { index, count: queues.len() })?;
        part.versions.get_or_insert_default().original.get_or_insert(message);
        part.message.options_mut().placement = Placement::Queue(queue.clone());
        Ok(())
    }

    /// Gives up before acceptance, with an error that hands the messages back.
    #[cold]
    pub fn fail(self, cause: Error) -> SendError {
        self.fail_with_ids(cause, &[])
    }

    /// Gives up after acceptance under `ids`, one for each message. The messages that the error
    /// hands back keep them.
    #[cold]
    pub fn fail_with_ids(mut self, cause: Error, ids: &[MessageId]) -> SendError {
        let states = self.take_states();
        let messages = self.parts.into_vec().into_iter().map(Part::into_original).collect();
        let mut error = SendError::new(cause, Stored::No, messages, ids.to_vec());
        error.0.states = states;
        error
    }

    pub(crate) fn take_states(&mut self) -> States {
        let states = self.parts.iter_mut().enumerate().flat_map(|(index, part)| {
            let states = part.versions.iter_mut().flat_map(|it| it.states.drain(..));
            states.map(move |state| (index, state))
        });
        States::new(states.collect())
    }

    /// A message that the producer itself sends, already in its final form.
    pub(crate) fn internal(now: Instant, message: Message, timeout: Duration) -> Self {
        let topic = message.topic.clone();
        Self { topic, timeout, ..Self::of(now, message, SendStyle::Send) }
    }

    /// A message that has yet to be [completed](super::Preparer::complete).
    #[inline(always)]
    pub(crate) fn of(now: Instant, message: Message, style: SendStyle) -> Self {
        Self::new(now, OneOrMany::One(Part::new(message)), style)
    }

    /// The same for a batch.
    pub(crate) fn of_batch(now: Instant, messages: impl IntoIterator<Item = Message>) -> Self {
        Self::new(now, messages.into_iter().map(Part::new).collect(), SendStyle::Batch)
    }

    #[inline(always)]
    fn new(now: Instant, parts: OneOrMany<Part>, style: SendStyle) -> Self {
        let (topic, class) = (SmolStr::default(), Class::Alone);
        Self {
            parts,
            topic,
            style,
            class,
            queue_hash: None,
            should_compress: false,
            called_at: now,
            timeout: Duration::ZERO,
        }
    }

    #[inline]
    pub(crate) fn first(&self) -> &Part {
        &self.parts[0]
    }

    #[inline]
    pub(crate) fn placement(&self) -> &Placement {
        &self.first().message.options().placement
    }

    /// Its size as entries of a batch.
    #[inline]
    pub(crate) fn wire_size(&self) -> usize {
        self.parts.sum(|part| Entry::size(part.wire_body().len(), part.message.properties.len()))
    }

    /// The bytes that it keeps alive, with the most that a compressed copy may yet add.
    #[inline]
    pub(crate) fn held_size(&self) -> usize {
        let len = self.first().message.body.len();
        let other_body = match self.first().compressed() {
            Some(_) => len,
            None if self.should_compress => len - len / 8,
            None => 0,
        };
        self.wire_size() + other_body
    }

    /// The work that it makes for a broker, counted as bytes.
    #[inline]
    pub(crate) fn weight(&self) -> usize {
        self.wire_size()
            + match (self.class, self.queue_hash.is_some()) {
                (Class::Mergeable { .. }, false) => 0,
                // It goes uncompressed if it merges with one that is.
                (Class::Mergeable { .. }, true) => self.first().saving(),
                (_, false) => REQUEST_WEIGHT,
                (_, true) => ROUND_TRIP_WEIGHT,
            }
    }

    /// Takes out of a message that has succeeded what may run user code as it goes.
    #[inline(always)]
    pub(crate) fn spend(&mut self, spent: &mut Spent) {
        for part in &mut *self.parts {
            let body = std::mem::take(&mut part.message.body);
            match part.versions.take().and_then(|versions| versions.original) {
                Some(original) => spent.add_message(original),
                None if matches!(part.message.options().placement, Placement::Selector(_)) => {
                    spent.add_message(std::mem::replace(&mut part.message, Message::new("", "")));
                }
                None => {}
            }
            spent.add(body);
        }
    }

    /// Whether it keeps little memory once it is spent.
    #[inline]
    pub(crate) fn is_small(&self) -> bool {
        matches!(&self.parts, OneOrMany::One(part) if part.message.properties.capacity() <= 1024)
    }
}

impl fmt::Debug for Prepared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prepared")
            .field("topic", &self.topic)
            .field("style", &self.style)
            .finish_non_exhaustive()
    }
}

impl Part {
    #[inline]
    pub(super) fn new(message: Message) -> Self {
        Self { own_properties: message.properties.len(), message, versions: None }
    }

    #[inline]
    pub(crate) fn compressed(&self) -> Option<&Bytes> {
        self.versions.as_ref()?.compressed.as_ref().map(|Compressed(_, body)| body)
    }

    #[inline]
    pub(crate) fn codec(&self) -> Option<Codec> {
        self.versions.as_ref()?.compressed.as_ref().map(|Compressed(codec, _)| *codec)
    }

    #[inline]
    pub(crate) fn wire_body(&self) -> &Bytes {
        self.compressed().unwrap_or(&self.message.body)
    }

    /// The bytes that compression has saved.
    #[inline]
    pub(crate) fn saving(&self) -> usize {
        self.message.body.len() - self.wire_body().len()
    }

    pub(crate) fn as_intercepted(&self) -> Message {
        let mut message = self.message.clone();
        message.properties.truncate(self.own_properties);
        message
    }

    fn into_original(mut self) -> Message {
        if let Some(original) = self.versions.and_then(|versions| versions.original) {
            return original;
        }
        self.message.properties.truncate(self.own_properties);
        self.message
    }
}
