//! [`Arbitrary`] inputs, for fuzzing the core or a driver of your own.
//!
//! A [`Script`] is a list of things that an application, a network and a server do, in any order.
//! [`Script::run`] applies it to a [`Core`](crate::Core) and panics if a promise is broken:
//!
//! ```
//! use arbitrary::{Arbitrary, Unstructured};
//! use rmq_producer_core::fuzzing::Script;
//!
//! let script = Script::arbitrary_take_rest(Unstructured::new(b"any bytes from a fuzzer"))?;
//! let stats = script.run(std::time::Instant::now());
//! assert_eq!(stats.held_messages, 0);
//! # Ok::<(), arbitrary::Error>(())
//! ```
//!
//! To fuzz a driver, apply the [`Op`]s to it instead, with a [`Peer`] behind each of its sockets.

mod peer;
mod run;

use std::time::Duration;

use arbitrary::Arbitrary;
pub use peer::{Act, Field, Peer, Queues, Text};
use peer::{BROKERS, GROUP, TOPICS, pick};

use crate::config::{Config, Trace};
use crate::message::Message;
use crate::receipt::Queue;
use crate::style::SendStyle;
use rmq_proto::TransactionState;

/// One producer's whole life.
#[derive(Debug, Clone, Default, Arbitrary)]
pub struct Script {
    /// The producer's settings.
    pub setup: Setup,
    /// What happens, in order.
    pub ops: Vec<Op>,
}

/// Departures from the default settings.
#[derive(Debug, Clone, Copy, Default, Arbitrary)]
pub struct Setup {
    /// Room for only this many messages, and as many KiB.
    pub room: Option<std::num::NonZeroU8>,
    /// Messages linger for 10 ms.
    pub lingers: bool,
    /// Messages are traced, to a topic that the brokers' region names.
    pub traces: bool,
    /// A message that is not durable is sent again.
    pub retries_not_durable: bool,
}

impl Setup {
    /// These settings, with two name servers on loopback.
    pub fn config(&self) -> Config {
        let config = Config::new(GROUP, "127.0.0.1:9876;127.0.0.1:9877")
            .linger(Duration::from_millis(if self.lingers { 10 } else { 0 }))
            .trace(if self.traces { Trace::Cloud } else { Trace::Off })
            .retry_not_durable(self.retries_not_durable);
        match self.room.map(|room| usize::from(room.get())) {
            Some(room) => config.max_held_messages(room).max_held_bytes(room << 10),
            None => config,
        }
    }
}

/// One thing that happens. A `u8` picks among what exists at the time, such as connections.
#[derive(Debug, Clone, Arbitrary)]
#[non_exhaustive]
pub enum Op {
    /// The application submits this, and waits for room if there is none.
    Submit(Draft),
    /// Every connection is made and every write ends, and each server answers as a good one would.
    Serve,
    /// A connection is made, or its write ends.
    Progress(u8),
    /// A connection fails.
    Cut(u8),
    /// A connection's server does this.
    Server(u8, Act),
    /// The driver takes every event.
    Poll,
    /// Milliseconds pass.
    Pause(u8),
    /// Seconds pass.
    Sleep(u8),
    /// The time of day jumps to this many seconds since the epoch.
    SetWallClock(u32),
    /// The application ends a transaction, or answers a check.
    EndTransaction(u8, #[arbitrary(with = state)] TransactionState),
    /// The application asks for a topic's queues.
    LookUp(u8),
    /// The application flushes.
    Flush,
    /// The application resumes an ordering key.
    Resume(u8),
    /// A caller stops waiting for room.
    CancelTicket(u8),
    /// A caller stops waiting for an answer.
    CancelCall(u8),
    /// The application closes the producer, with this many milliseconds to drain.
    Close(Option<u16>),
    /// The application submits this, and gives up if there is no room.
    TrySubmit(Draft),
    /// The application takes an id, and submits this under it.
    SubmitWithId(Draft),
    /// The application asks whether a topic's brokers can be reached.
    Ready(u8),
}

/// A message and the way to send it. Some combinations are refused, as they would be for a user.
#[derive(Debug, Clone, Arbitrary)]
pub struct Draft {
    /// Which call sends it.
    #[arbitrary(with = style)]
    pub style: SendStyle,
    /// Picks its topic.
    pub topic: u8,
    /// The square root of its body's size.
    pub size: u8,
    /// Its options.
    pub extra: Option<Extra>,
}

/// One option of a message.
#[derive(Debug, Clone, Copy, Arbitrary)]
#[non_exhaustive]
pub enum Extra {
    /// A key to look it up by.
    Key,
    /// One of a few ordering keys.
    OrderingKey(u8),
    /// A broker and a queue.
    Queue(u8, u8),
    /// A delay level.
    DelayLevel(u8),
    /// A timer of a minute.
    Timer,
    /// A timeout in milliseconds.
    Timeout(u16),
}

impl Draft {
    /// The message.
    pub fn message(&self) -> Message {
        let body = vec![self.size; usize::from(self.size).pow(2)];
        let message = Message::new(pick(&TOPICS, self.topic), body);
        match self.extra {
            None => message,
            Some(Extra::Key) => message.key("k"),
            Some(Extra::OrderingKey(key)) => message.ordering_key(ordering_key(key)),
            Some(Extra::Queue(broker, id)) => {
                message.queue(Queue::new(pick(&BROKERS, broker), u32::from(id % 8)))
            }
            Some(Extra::DelayLevel(level)) => message.delay_level(level),
            Some(Extra::Timer) => message.delay(Duration::from_mins(1)),
            Some(Extra::Timeout(millis)) => message.timeout(Duration::from_millis(millis.into())),
        }
    }
}

/// The ordering key that [`Extra::OrderingKey`] and [`Op::Resume`] mean by `index`.
pub fn ordering_key(index: u8) -> &'static str {
    pick(&["w", "x", "y", "z"], index)
}

fn style(input: &mut arbitrary::Unstructured<'_>) -> arbitrary::Result<SendStyle> {
    use SendStyle::{Batch, Enqueue, Oneway, Request, Send, Transaction};
    input.choose(&[Send, Enqueue, Oneway, Batch, Transaction, Request]).copied()
}

fn state(input: &mut arbitrary::Unstructured<'_>) -> arbitrary::Result<TransactionState> {
    use TransactionState::{Commit, Rollback, Unknown};
    input.choose(&[Commit, Rollback, Unknown]).copied()
}
