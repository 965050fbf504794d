//! Transactional messages.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use rmq_proto::{MessageId, TransactionState};

use super::checker::Checker;
use super::connect::Connector;
use super::delivery::{or_lost, single};
use super::producer::current;
use super::shared::{Completion, Shared, State};
use super::{Producer, Runtime};
use crate::{Config, ConfigError, Error, HalfMessage, Message, Receipt, SendError, SendStyle};

/// A producer of messages that consumers see only if a local step takes effect.
///
/// It dereferences to a [`Producer`], for plain sends and for closing. Brokers ask any producer of
/// the group about a transaction, so every process in the group needs the same checker.
pub struct TransactionProducer<R: Runtime>(Producer<R>);

/// A stored half message whose local step is under way.
///
/// Dropping it, as an early return or a panic does, leaves the transaction to the checker.
#[must_use = "a transaction that is dropped is neither committed nor rolled back"]
pub struct Transaction<R: Runtime> {
    open: OpenTransaction<R>,
    /// Keeps the producer open until the transaction has ended.
    _producer: Producer<R>,
    receipt: Receipt,
}

/// How a transaction went, once its half message was stored.
#[derive(Debug)]
#[must_use]
#[non_exhaustive]
pub struct TransactionOutcome<V, E> {
    /// The half message's receipt.
    pub receipt: Receipt,
    /// What the broker was told: `Unknown` if the step failed.
    pub state: TransactionState,
    /// The local step's own value or error.
    pub step: Result<V, E>,
    /// Whether the broker acknowledged the end. If not, it asks the checker later.
    pub end: Result<(), Error>,
}

impl<V, E> TransactionOutcome<V, E> {
    /// The outcome of a local step that returned `step`, after which the broker's answer was `end`.
    pub fn new(
        receipt: Receipt,
        step: Result<(TransactionState, V), E>,
        end: Result<(), Error>,
    ) -> Self {
        let state = step.as_ref().map_or(TransactionState::Unknown, |(state, _)| *state);
        Self { receipt, state, step: step.map(|(_, value)| value), end }
    }
}

impl<R: Runtime> TransactionProducer<R> {
    /// Makes a producer on the current runtime that answers check-backs with `checker`.
    ///
    /// It registers with every master of `topics` at once, so that it is asked about transactions
    /// of an earlier process even if it never sends. With no record of a transaction, `checker`
    /// should answer `Unknown` until the local step [can no longer be running](HalfMessage::age),
    /// and then `Rollback`. A panic in it means `Unknown`.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future closes the producer that it was making.
    pub async fn connect<F: Future<Output = TransactionState> + Send + 'static>(
        config: Config,
        topics: impl IntoIterator<Item: AsRef<str>>,
        checker: impl Fn(HalfMessage) -> F + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let topics = listed(topics)?;
        Self::watch(
            Producer::connect_with(config, current()?, Some(Checker::new(checker))).await?,
            &topics,
        )
    }

    /// [`connect`](Self::connect) without waiting for any server.
    pub fn connect_lazy<F: Future<Output = TransactionState> + Send + 'static>(
        config: Config,
        topics: impl IntoIterator<Item: AsRef<str>>,
        checker: impl Fn(HalfMessage) -> F + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        Self::with_runtime(config, current()?, topics, checker)
    }

    /// [`connect_lazy`](Self::connect_lazy) on a given runtime.
    pub fn with_runtime<F: Future<Output = TransactionState> + Send + 'static>(
        config: Config,
        runtime: R,
        topics: impl IntoIterator<Item: AsRef<str>>,
        checker: impl Fn(HalfMessage) -> F + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let (topics, connector) = (listed(topics)?, Connector::new(&config)?);
        Self::watch(
            Producer::start(config, runtime, connector, Some(Checker::new(checker)))?,
            &topics,
        )
    }

    /// Stores the half message. Run the local step only if this returns `Ok`, and have the step
    /// record the transaction's [id](Transaction::id) for the checker.
    ///
    /// After an error the message is never delivered, provided that the checker rolls back what it
    /// has no record of.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, a half message that gets stored is left to the checker.
    pub async fn begin(&self, message: Message) -> Result<Transaction<R>, SendError> {
        let (producer, style) = (&self.0, SendStyle::Transaction);
        let (sender, outcome) = oneshot::async_channel();
        let id = producer
            .accept(
                producer.prepare(message, style),
                style,
                Completion::Channel(sender),
                |_: &mut State, id| id,
            )
            .await?;
        let open = OpenTransaction::new(producer.runtime(), producer.shared(), &id);
        let receipt = single(or_lost(outcome.await))?;
        Ok(Transaction { open, _producer: producer.clone(), receipt })
    }

    /// [`begin`](Self::begin), then `local_step` with the transaction's id, then
    /// [`finish`](Transaction::finish) with what the step returned. If the step panics, the
    /// transaction is left to the checker and the panic goes on.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped before the step has ended, the transaction is left to the checker.
    pub async fn send_in_transaction<
        V,
        E: fmt::Display,
        F: Future<Output = Result<(TransactionState, V), E>>,
    >(
        &self,
        message: Message,
        local_step: impl FnOnce(MessageId) -> F,
    ) -> Result<TransactionOutcome<V, E>, SendError> {
        let transaction = self.begin(message).await?;
        let step = local_step(transaction.receipt.id()).await;
        Ok(transaction.finish(step).await)
    }

    fn watch(producer: Producer<R>, topics: &[String]) -> Result<Self, Error> {
        let now = producer.runtime().now();
        producer.shared().update(|state| {
            topics.iter().try_for_each(|topic| state.core.watch_topic(now, topic))
        })?;
        Ok(Self(producer))
    }
}

impl<R: Runtime> Transaction<R> {
    /// The id that the checker will be given: that of the message.
    pub fn id(&self) -> &str {
        &self.open.id
    }

    /// The half message's receipt.
    pub fn receipt(&self) -> &Receipt {
        &self.receipt
    }

    /// Tells the broker to deliver the message. `Ok` means that the broker has stored it for
    /// consumers. After an error the broker asks the checker, so do not undo the local step.
    ///
    /// # Cancel safety
    ///
    /// After the first poll the commit goes out even if the future is dropped. Before it, the
    /// transaction is left to the checker.
    pub async fn commit(self) -> Result<(), Error> {
        self.open.end(TransactionState::Commit, "").await
    }

    /// Tells the broker to drop the message. After an error the broker asks the checker.
    ///
    /// # Cancel safety
    ///
    /// As for [`commit`](Self::commit).
    pub async fn rollback(self) -> Result<(), Error> {
        self.open.end(TransactionState::Rollback, "").await
    }

    /// Ends the transaction as a local step's result says. An error means `Unknown`, since the
    /// step may have taken effect all the same, and its text goes to the broker's log.
    ///
    /// # Cancel safety
    ///
    /// As for [`commit`](Self::commit).
    pub async fn finish<V, E: fmt::Display>(
        self,
        step: Result<(TransactionState, V), E>,
    ) -> TransactionOutcome<V, E> {
        let (state, remark) = match &step {
            Ok((state, _)) => (*state, String::new()),
            Err(error) => (TransactionState::Unknown, format!("the local step failed: {error}")),
        };
        let end = self.open.end(state, &remark).await;
        TransactionOutcome::new(self.receipt, step, end)
    }
}

/// A transaction that the core counts as open. Dropping this ends it as `Unknown`.
pub(super) struct OpenTransaction<R: Runtime> {
    runtime: R,
    shared: Arc<Shared>,
    /// Empty once it has been ended.
    id: String,
}

impl<R: Runtime> OpenTransaction<R> {
    pub(super) fn new(runtime: &R, shared: &Arc<Shared>, id: &str) -> Self {
        Self { runtime: runtime.clone(), shared: shared.clone(), id: id.to_owned() }
    }

    pub(super) async fn end(mut self, state: TransactionState, remark: &str) -> Result<(), Error> {
        let (now, id) = (self.runtime.now(), std::mem::take(&mut self.id));
        self.shared.call(|core| core.end_transaction(now, &id, state, remark)).done().await
    }
}

impl<R: Runtime> Drop for OpenTransaction<R> {
    fn drop(&mut self) {
        if !self.id.is_empty() {
            let (now, state) = (self.runtime.now(), TransactionState::Unknown);
            drop(
                self.shared.call(|core| {
                    core.end_transaction(now, &self.id, state, "no verdict was given")
                }),
            );
        }
    }
}

fn listed(topics: impl IntoIterator<Item: AsRef<str>>) -> Result<Vec<String>, ConfigError> {
    let topics: Vec<_> = topics.into_iter().map(|topic| topic.as_ref().to_owned()).collect();
    if topics.is_empty() {
        return Err(ConfigError::new(
            "topics",
            "with none, a producer that restarts gets no check-backs",
        ));
    }
    Ok(topics)
}

impl<R: Runtime> Deref for TransactionProducer<R> {
    type Target = Producer<R>;

    fn deref(&self) -> &Producer<R> {
        &self.0
    }
}

impl<R: Runtime> Clone for TransactionProducer<R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<R: Runtime> fmt::Debug for TransactionProducer<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TransactionProducer").field(&self.0).finish()
    }
}

impl<R: Runtime> fmt::Debug for Transaction<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").field("receipt", &self.receipt).finish_non_exhaustive()
    }
}
