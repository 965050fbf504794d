//! The blocking handle: each method waits for its async twin.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use rmq_producer_core::{
    Config, Credentials, Error, Message, MessageId, MessageType, Queue, RecallHandle, Receipt,
    RequestError, SendError, Stats, Stored, driver,
};
use rustc_hash::FxBuildHasher;

use crate::fork::{ProcessLocal, or_refuse};
use crate::reactor::{Reactor, Waking};

/// A RocketMQ producer for any number of threads.
///
/// Clones share one set of connections, and the more callers share it, the better their messages
/// merge. Dropping the last clone waits for what was accepted, for at most one timeout, since
/// `main` may be about to return, and then for callbacks to return. [`close`](Self::close) does
/// that and tells how it went.
///
/// # After a fork
///
/// A producer belongs to the process that made it, so a child must make its own. On an inherited
/// one every call that can fail does so with [`Error::Forked`], the others do nothing and report
/// nothing, and dropping it leaves the parent's connections alone. The same goes for its
/// deliveries and transactions.
#[derive(Debug, Clone)]
pub struct Producer(Arc<ProcessLocal<Handle>>);

#[derive(Debug)]
struct Handle(driver::Producer<Reactor>);

/// A message that has been accepted. Dropping it does not recall the message.
#[derive(Debug)]
#[must_use = "a message that is accepted can still fail; wait for this to find out"]
pub struct Delivery(ProcessLocal<(driver::Delivery, Reactor, Waking)>);

impl Producer {
    /// Makes a producer. Fails on bad settings, or when no name server answers within the timeout.
    pub fn connect(config: Config) -> Result<Self, Error> {
        let producer = Self::connect_lazy(config)?;
        producer.probe()?;
        Ok(producer)
    }

    /// Makes a producer without waiting for any server: the first send connects.
    pub fn connect_lazy(config: Config) -> Result<Self, Error> {
        Reactor::start(|reactor| driver::Producer::with_runtime(config, reactor)).map(Self::new)
    }

    /// Sends a message and waits for the broker's receipt. Its deadline starts now.
    pub fn send(&self, message: Message) -> Result<Receipt, SendError> {
        let Handle(inner) = or_refuse!(self.0, [message]);
        let waking = waking(&message);
        inner.runtime().block_on_with(inner.send(message), waking)
    }

    /// Waits only for room, and returns a [`Delivery`] to wait on for the receipt. The deadline
    /// starts when the message is accepted, so a slow broker slows the caller and expires nothing.
    pub fn enqueue(&self, message: Message) -> Result<Delivery, SendError> {
        let Handle(inner) = or_refuse!(self.0, [message]);
        let waking = waking(&message);
        inner.runtime().enqueue(inner.enqueue(message)).map(|inner| self.delivery(inner, waking))
    }

    /// [`enqueue`](Self::enqueue) for code that may not wait. It takes what the limits have room
    /// for, however far behind the broker is, and else fails with [`Error::Full`].
    pub fn try_enqueue(&self, message: Message) -> Result<Delivery, SendError> {
        let Handle(inner) = or_refuse!(self.0, [message]);
        let waking = waking(&message);
        inner.try_enqueue(message).map(|inner| self.delivery(inner, waking))
    }

    /// [`enqueue`](Self::enqueue), with a callback for the outcome. It is called exactly once if
    /// this returns `Ok`, and never otherwise.
    ///
    /// Callbacks run one at a time, on a thread where they may block or send. Slow ones slow the
    /// callers, and a panic in one changes nothing else.
    pub fn enqueue_with(
        &self,
        message: Message,
        callback: impl FnOnce(Result<Receipt, SendError>) + Send + 'static,
    ) -> Result<MessageId, SendError> {
        let Handle(inner) = or_refuse!(self.0, [message]);
        inner.runtime().enqueue(inner.enqueue_with(message, callback))
    }

    /// Sends a message and asks for no response. `Ok` means only that the whole frame was written:
    /// a busy broker may drop it unnoticed. It is never merged, nor retried once written.
    pub fn send_oneway(&self, message: Message) -> Result<(), SendError> {
        let Handle(inner) = or_refuse!(self.0, [message]);
        let waking = waking(&message);
        inner.runtime().block_on_with(inner.send_oneway(message), waking)
    }

    /// Sends messages of one topic as one request, to lie side by side in one queue. They succeed
    /// or fail together, and are not compressed.
    pub fn send_batch(
        &self,
        messages: impl IntoIterator<Item = Message>,
    ) -> Result<Vec<Receipt>, SendError> {
        let Handle(inner) = or_refuse!(self.0, messages);
        inner.runtime().block_on(inner.send_batch(messages))
    }

    /// Sends a message and waits for a consumer to answer it. One timeout covers both, so most
    /// requests want a longer [one of their own](Message::timeout). Needs brokers from 4.6.
    pub fn request(&self, message: Message) -> Result<Message, RequestError> {
        let Handle(inner) = or_refuse!(self.0, [message]);
        inner.runtime().block_on(inner.request(message))
    }

    /// Withdraws a timer message before it is delivered, by the [handle](Receipt::recall_handle)
    /// from its receipt. Needs a broker from 5.3.2 with `recallMessageEnable`.
    ///
    /// `Ok` means that the master has stored the recall. It does not show that the message exists,
    /// or that a disk or a replica has the recall yet.
    pub fn recall(&self, handle: &RecallHandle) -> Result<(), Error> {
        self.wait(self.inner()?.recall(handle))
    }

    /// The writable queues of `topic`, in the order that Java lists them. Never empty.
    pub fn queues(&self, topic: &str) -> Result<Vec<Queue>, Error> {
        self.wait(self.inner()?.queues(topic))
    }

    /// Checks that a name server answers, as [`connect`](Self::connect) does.
    pub fn probe(&self) -> Result<(), Error> {
        self.wait(self.inner()?.probe())
    }

    /// Checks that each of `topics` has a route, and that each of its writable brokers can be
    /// reached and takes the credentials. It stores nothing, and its error names the first thing
    /// that is missing; [`stats`](Self::stats) then tells of every broker.
    pub fn ready(&self, topics: impl IntoIterator<Item: AsRef<str>>) -> Result<(), Error> {
        self.wait(self.inner()?.ready(topics))
    }

    /// Checks that `topic` takes messages of this type, and stores nothing. Only a 5.x proxy
    /// enforces a topic's type, so with brokers that are reached directly every type passes.
    pub fn check_type(&self, topic: &str, message_type: MessageType) -> Result<(), Error> {
        self.wait(self.inner()?.check_type(topic, message_type))
    }

    /// An id that no other message has. Store it with what is to be sent, and
    /// [send with it](Message::id): a copy that is sent after a crash then has the same id.
    ///
    /// # Panics
    ///
    /// After a fork, where it would repeat the parent's ids.
    pub fn new_id(&self) -> MessageId {
        self.inner().unwrap_or_else(|forked| panic!("{forked}")).new_id()
    }

    /// Waits until every message accepted so far has its outcome, and its callback has run.
    ///
    /// `Ok` does not say that they succeeded: each outcome goes to its own delivery or callback.
    /// This fails only if the producer has closed.
    pub fn flush(&self) -> Result<(), Error> {
        self.wait(self.inner()?.flush())
    }

    /// Stops accepting messages on every clone, waits for the outcomes of those accepted, and ends
    /// the connections and threads. Fails with [`Error::Undelivered`] if any message failed
    /// meanwhile.
    ///
    /// It waits for callbacks to return, however long they take. It does not wait for a
    /// transaction's local step: its commit then fails, and the transaction is left to a checker.
    pub fn close(&self) -> Result<(), Error> {
        self.reactor().stop_after(self.inner()?.close())
    }

    /// [`close`](Self::close), but what is still open after `limit` fails with [`Error::Closed`].
    pub fn close_within(&self, limit: Duration) -> Result<(), Error> {
        self.reactor().stop_after(self.inner()?.close_within(limit))
    }

    /// Lets an ordering key be used again after one of its enqueued messages failed. Returns
    /// whether it was paused.
    pub fn resume(&self, ordering_key: &str) -> bool {
        self.inner().is_ok_and(|inner| inner.resume(ordering_key))
    }

    /// The ordering keys that wait to be [resumed](Self::resume), sorted.
    pub fn paused_keys(&self) -> Vec<String> {
        self.inner().map_or_default(driver::Producer::paused_keys)
    }

    /// Signs every request from now on with `credentials`.
    pub fn set_credentials(&self, credentials: Credentials) {
        if let Ok(inner) = self.inner() {
            inner.set_credentials(credentials);
        }
    }

    /// A snapshot of the counters and of each broker's health.
    pub fn stats(&self) -> Stats {
        self.inner().map_or_default(driver::Producer::stats)
    }

    /// The timeout of a message that has none of its own.
    pub fn timeout(&self) -> Duration {
        self.0.peek().0.timeout()
    }

    pub(crate) fn new(inner: driver::Producer<Reactor>) -> Self {
        Self(Arc::new(ProcessLocal::new(Handle(inner))))
    }

    pub(crate) fn wait<F: Future>(&self, future: F) -> F::Output {
        self.reactor().block_on(future)
    }

    fn inner(&self) -> Result<&driver::Producer<Reactor>, Error> {
        Ok(&self.0.get()?.0)
    }

    fn reactor(&self) -> &Reactor {
        self.0.peek().0.runtime()
    }

    fn delivery(&self, inner: driver::Delivery, waking: Waking) -> Delivery {
        Delivery(self.0.sibling((inner, self.reactor().clone(), waking)))
    }
}

/// Delayed messages go alone, and ordering keys part their callers among the queues.
#[inline]
fn waking(message: &Message) -> Waking {
    if message.get_ordering_key().is_some()
        || message.get_delay_level().is_some()
        || message.get_delay().is_some()
        || message.get_deliver_at().is_some()
    {
        return Waking::Singly;
    }
    Waking::Together(FxBuildHasher.hash_one(message.topic()))
}

impl Drop for Handle {
    fn drop(&mut self) {
        // Failures are logged, and go to their deliveries and callbacks.
        let _ = self.0.runtime().stop_after(self.0.close_within(self.0.timeout()));
    }
}

impl Delivery {
    /// The message's id.
    pub fn id(&self) -> MessageId {
        self.0.peek().0.id()
    }

    /// Whether the outcome is there, so that [`wait`](Self::wait) would not wait.
    pub fn is_settled(&self) -> bool {
        self.0.get().map_or(true, |(inner, ..)| inner.is_settled())
    }

    /// Waits for the broker's receipt, or for the error. One of them comes by the deadline.
    pub fn wait(self) -> Result<Receipt, SendError> {
        let id = self.id();
        // The parent is still sending it.
        let (inner, reactor, waking) = self
            .0
            .into_inner()
            .map_err(|forked| SendError::new(forked.into(), Stored::Maybe, Vec::new(), vec![id]))?;
        reactor.block_if_pending(inner, waking)
    }
}
