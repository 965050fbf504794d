//! What a user gets for a stored message.

use std::fmt;
use std::ops::{Deref, Range};
use std::sync::Arc;

use rmq_proto::response::SendResponse;
use rmq_proto::{MessageId, RecallHandle};
use smol_str::SmolStr;

use crate::one_or_many::OneOrMany;

/// One queue of a topic: a broker's name and a number.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Queue {
    pub(crate) broker: SmolStr,
    pub(crate) id: u32,
}

impl Queue {
    /// Queue `id` on the broker named `broker`.
    pub fn new(broker: impl AsRef<str>, id: u32) -> Self {
        Self { broker: SmolStr::new(broker), id }
    }

    /// The broker's name.
    pub fn broker(&self) -> &str {
        &self.broker
    }

    /// The queue's number on that broker.
    pub fn id(&self) -> u32 {
        self.id
    }
}

impl fmt::Display for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "queue {} of broker {}", self.id, self.broker)
    }
}

/// A broker's word that it stored a message, and where.
#[derive(Clone)]
pub struct Receipt {
    pub(crate) id: MessageId,
    /// The message's position in its request.
    pub(crate) index: usize,
    pub(crate) ack: Arc<Ack>,
}

/// What all messages of one request share of their receipts.
#[derive(Debug, Clone)]
pub(crate) struct Ack {
    topic: SmolStr,
    queue: Queue,
    first_offset: Option<u64>,
    /// The offset ids, the region and any transaction id, in one allocation.
    text: String,
    region: Range<usize>,
    has_transaction_id: bool,
    count: usize,
    trace_on: bool,
    recall_handle: Option<Box<RecallHandle>>,
}

impl Ack {
    #[inline(always)]
    pub(crate) fn new(
        topic: SmolStr,
        queue: Queue,
        count: usize,
        response: &SendResponse<'_>,
    ) -> Self {
        let SendResponse { offset_ids, region, transaction_id, .. } = *response;
        let (start, end) = (offset_ids.len(), offset_ids.len() + region.len());
        let mut text = String::with_capacity(end + transaction_id.map_or(0, str::len));
        text.push_str(offset_ids);
        text.push_str(region);
        text.push_str(transaction_id.unwrap_or_default());
        Self {
            topic,
            queue,
            first_offset: response.queue_offset,
            text,
            region: start..end,
            has_transaction_id: transaction_id.is_some(),
            count,
            trace_on: response.trace_on,
            recall_handle: response
                .recall_handle
                .and_then(|handle| handle.parse().ok())
                .map(Box::new),
        }
    }
}

impl Receipt {
    /// The [`queue_offset`](Self::queue_offset) of a message that was stored while its static
    /// topic's queue was moving between brokers. Java shows it as -1.
    pub const UNKNOWN_OFFSET: u64 = u64::MAX;

    /// A receipt for a fake producer to return. Its offset id is all zeros.
    pub fn new(id: MessageId, topic: impl AsRef<str>, queue: Queue, queue_offset: u64) -> Self {
        let response = SendResponse {
            offset_ids: &"0".repeat(32),
            queue_id: queue.id,
            queue_offset: Some(queue_offset),
            transaction_id: None,
            region: "DefaultRegion",
            trace_on: true,
            recall_handle: None,
        };
        Self { id, index: 0, ack: Arc::new(Ack::new(SmolStr::new(topic), queue, 1, &response)) }
    }

    /// Makes a [`new`](Self::new) receipt that of a timer message.
    pub fn with_recall_handle(mut self, handle: RecallHandle) -> Self {
        Arc::make_mut(&mut self.ack).recall_handle = Some(Box::new(handle));
        self
    }

    /// The message's id, which consumers see too. Every copy that retries made shares it.
    pub fn id(&self) -> MessageId {
        self.id
    }

    /// The broker's own id for this copy, which admin tools can look up.
    pub fn offset_id(&self) -> &str {
        let stride = (self.ack.region.start + 1) / self.ack.count;
        &self.ack.text[self.index * stride..][..stride - 1]
    }

    /// The topic, without its namespace.
    pub fn topic(&self) -> &str {
        &self.ack.topic
    }

    /// The queue that the message went to.
    pub fn queue(&self) -> &Queue {
        &self.ack.queue
    }

    /// Its position in that queue. For a delayed or half message this is a position in one of the
    /// broker's internal queues, where it waits. It is [`UNKNOWN_OFFSET`](Self::UNKNOWN_OFFSET)
    /// when the broker gives none.
    pub fn queue_offset(&self) -> u64 {
        self.ack.first_offset.map_or(Self::UNKNOWN_OFFSET, |first| first + self.index as u64)
    }

    /// The transaction id, which only 5.x brokers give.
    pub fn transaction_id(&self) -> Option<&str> {
        self.ack.has_transaction_id.then(|| &self.ack.text[self.ack.region.end..])
    }

    /// The broker's region.
    pub fn region(&self) -> &str {
        &self.ack.text[self.ack.region.clone()]
    }

    /// Whether the broker wants its messages traced.
    pub fn trace_on(&self) -> bool {
        self.ack.trace_on
    }

    /// The handle with which a timer message can be recalled, from 5.3.2.
    pub fn recall_handle(&self) -> Option<&RecallHandle> {
        self.ack.recall_handle.as_deref()
    }
}

impl fmt::Debug for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receipt")
            .field("id", &self.id)
            .field("offset_id", &self.offset_id())
            .field("topic", &self.topic())
            .field("queue", self.queue())
            .field("queue_offset", &self.queue_offset())
            .finish_non_exhaustive()
    }
}

impl fmt::Display for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}, {}", self.id, self.topic(), self.queue())?;
        match self.queue_offset() {
            Self::UNKNOWN_OFFSET => Ok(()),
            offset => write!(f, ", offset {offset}"),
        }
    }
}

/// The receipts of one submission: one for a message, one for each member of a batch, and none
/// for a one-way send. Dereferences to a slice.
#[derive(Debug, Clone, Default)]
pub struct Receipts(pub(crate) OneOrMany<Receipt>);

impl Receipts {
    /// The receipt of a single message, or the last one of a batch.
    #[inline]
    pub fn into_last(self) -> Option<Receipt> {
        self.0.into_last()
    }

    /// All receipts, in the order of their messages.
    pub fn into_vec(self) -> Vec<Receipt> {
        self.0.into_vec()
    }
}

impl Deref for Receipts {
    type Target = [Receipt];

    #[inline]
    fn deref(&self) -> &[Receipt] {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_message_of_a_request_with_no_offset_has_none() {
        let response = SendResponse {
            offset_ids: "AA,BB",
            queue_id: 3,
            queue_offset: None,
            transaction_id: None,
            region: "",
            trace_on: false,
            recall_handle: None,
        };
        let ack = Arc::new(Ack::new("orders".into(), Queue::new("a", 3), 2, &response));
        let id = MessageId::new([0; 10], 0, 0);
        for index in 0..2 {
            let receipt = Receipt { id, index, ack: ack.clone() };
            assert_eq!(receipt.queue_offset(), Receipt::UNKNOWN_OFFSET);
            assert_eq!(receipt.to_string(), format!("{id} in orders, queue 3 of broker a"));
        }
    }
}
