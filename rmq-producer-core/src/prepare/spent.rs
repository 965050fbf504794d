//! What is left of messages that have succeeded.

use bytes::Bytes;

use crate::message::Message;
use crate::user_code::contain;

/// The parts of spent messages whose destructor may be the user's: a body that has an owner, or a
/// selector. They are dropped where that can do no harm.
#[derive(Default)]
pub(crate) struct Spent {
    bodies: Vec<Bytes>,
    messages: Vec<Message>,
    bytes: usize,
}

impl Spent {
    /// A body that nothing else shares is plain memory, and is freed here.
    #[inline]
    pub(crate) fn add(&mut self, body: Bytes) {
        if !body.is_unique() {
            self.bytes += body.len() + size_of::<Bytes>();
            self.bodies.push(body);
        }
    }

    pub(super) fn add_message(&mut self, message: Message) {
        self.bytes += message.body.len() + size_of::<Message>();
        self.messages.push(message);
    }

    #[cfg(feature = "driver")]
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    #[cfg(feature = "driver")]
    #[inline(always)]
    pub(crate) fn append(&mut self, other: &mut Self) {
        self.bodies.append(&mut other.bodies);
        self.messages.append(&mut other.messages);
        self.bytes += std::mem::take(&mut other.bytes);
    }

    /// Runs the destructors. A panic in one changes nothing.
    #[inline]
    pub(crate) fn clear(&mut self) {
        self.bodies.drain(..).for_each(|body| contain("destructor", || drop(body)));
        self.messages.drain(..).for_each(|message| contain("destructor", || drop(message)));
        self.bytes = 0;
    }
}

impl Drop for Spent {
    fn drop(&mut self) {
        self.clear();
    }
}
