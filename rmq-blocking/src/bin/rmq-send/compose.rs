//! Makes a message of a line and the options.

use std::time::Duration;

use bytes::Bytes;
use rmq_blocking::Message;

use crate::args::Args;
use crate::envelope::{BadEnvelope, Envelope, filled};
use crate::with::With;

pub(crate) struct Composer<'a> {
    args: &'a Args,
    /// What the options give every message, but for its body.
    template: Message,
}

impl<'a> Composer<'a> {
    pub(crate) fn new(args: &'a Args) -> Self {
        // With no topic, each envelope must have its own, and this only has the options checked.
        let blank = Message::new(args.topic.as_deref().unwrap_or("any"), ".");
        Self { args, template: fill(blank, args, &Envelope::default(), None) }
    }

    /// A message that is wrong only if the options are.
    pub(crate) fn sample(self) -> Message {
        self.template
    }

    /// The longest line that may hold a message that can be sent.
    pub(crate) fn longest_line(&self) -> usize {
        /// JSON may spell one byte with six, and properties take up to 32 KiB.
        const fn as_json(body_size: usize) -> usize {
            6 * (body_size + (32 << 10))
        }
        if self.args.envelope { as_json(self.args.max_body_size) } else { self.args.max_body_size }
    }

    pub(crate) fn plain(&self, body: Bytes) -> Message {
        let mut message = self.template.clone();
        message.set_body(body);
        message
    }

    pub(crate) fn open_envelope(&self, line: &Bytes) -> Result<Message, BadEnvelope> {
        let mut envelope = Envelope::parse(line)?;
        let body = envelope.take_body(line)?;
        let topic = filled(&envelope.topic).or(self.args.topic.as_deref());
        if filled(&envelope.ordering_key).and(filled(&envelope.message_group)).is_some() {
            return Err(BadEnvelope::Both("ordering_key", "message_group"));
        }
        let message = Message::new(topic.ok_or(BadEnvelope::NoTopic)?, body);
        Ok(fill(message, self.args, &envelope, envelope.delay()?).with(envelope.id()?, Message::id))
    }
}

/// Each of an envelope's fields replaces the options of its kind, but properties add up.
fn fill(message: Message, args: &Args, own: &Envelope<'_>, own_delay: Option<Duration>) -> Message {
    let own_properties = own.properties.iter().flat_map(|properties| &properties.0);
    let message = message
        .with(filled(&own.tag).or(args.tag.as_deref()), Message::tag)
        .with(&args.properties, |message, (name, value)| message.property(name, value))
        .with(own_properties, |message, (name, value)| message.property(name, value));
    let message = match own.keys.as_ref().filter(|keys| keys.iter().next().is_some()) {
        Some(keys) => message.with(keys.iter(), Message::key),
        None => message.with(&args.keys, Message::key),
    };
    let (ordering_key, message_group) =
        match (filled(&own.ordering_key), filled(&own.message_group)) {
            (None, None) => (args.ordering_key.as_deref(), args.message_group.as_deref()),
            own => own,
        };
    message
        .with(args.queue.clone(), Message::queue)
        .with(ordering_key, Message::ordering_key)
        .with(message_group, Message::message_group)
        .with(args.delay_level.filter(|_| own_delay.is_none()), Message::delay_level)
        .with(own_delay.or(args.delay.map(Duration::from)), Message::delay)
}
