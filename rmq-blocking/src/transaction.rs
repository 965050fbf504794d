//! Transactional messages, with a blocking local step and checker.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use rmq_producer_core::{
    Config, Error, HalfMessage, Message, MessageId, Receipt, SendError, TransactionOutcome,
    TransactionState, driver,
};

use crate::fork::{ProcessLocal, or_refuse};
use crate::producer::Producer;
use crate::reactor::Reactor;

/// A checker that has run out of time cannot be stopped, and keeps its thread until it returns.
const MAX_CHECKER_THREADS: usize = 512;

/// A producer of messages that consumers see only if a local step takes effect.
///
/// It dereferences to a [`Producer`], for plain sends and for closing. Brokers ask any producer of
/// the group about a transaction, so every process in the group needs the same checker.
#[derive(Debug, Clone)]
pub struct TransactionProducer {
    inner: ProcessLocal<driver::TransactionProducer<Reactor>>,
    producer: Producer,
}

/// A stored half message whose local step is under way.
///
/// Dropping it, as an early return or a panic does, leaves the transaction to the checker.
#[derive(Debug)]
#[must_use = "a transaction that is dropped is neither committed nor rolled back"]
pub struct Transaction {
    inner: ProcessLocal<driver::Transaction<Reactor>>,
    producer: Producer,
}

impl TransactionProducer {
    /// Makes a producer that answers check-backs with `checker`, on threads of its own.
    ///
    /// It registers with every master of `topics` at once, so that it is asked about transactions
    /// of an earlier process even if it never sends. With no record of a transaction, `checker`
    /// should answer `Unknown` until the local step [can no longer be running](HalfMessage::age),
    /// and then `Rollback`. A panic in it means `Unknown`.
    pub fn connect(
        config: Config,
        topics: impl IntoIterator<Item: AsRef<str>>,
        checker: impl Fn(HalfMessage) -> TransactionState + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let producer = Self::connect_lazy(config, topics, checker)?;
        producer.probe()?;
        Ok(producer)
    }

    /// [`connect`](Self::connect) without waiting for any server.
    pub fn connect_lazy(
        config: Config,
        topics: impl IntoIterator<Item: AsRef<str>>,
        checker: impl Fn(HalfMessage) -> TransactionState + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let checker = Arc::new(checker);
        let inner = Reactor::start(|reactor| {
            driver::TransactionProducer::with_runtime(
                config,
                reactor.clone(),
                topics,
                move |half| {
                    let checker = checker.clone();
                    let verdict = (Arc::strong_count(&checker) <= MAX_CHECKER_THREADS)
                        .then(|| driver::offload(&reactor, move || checker(half)));
                    async {
                        let Some(verdict) = verdict else {
                            tracing::warn!(target: "rmq", "too many checkers hang; answering unknown");
                            return TransactionState::Unknown;
                        };
                        verdict.await.unwrap_or(TransactionState::Unknown)
                    }
                },
            )
        })?;
        let producer = Producer::new((*inner).clone());
        Ok(Self { inner: ProcessLocal::new(inner), producer })
    }

    /// Stores the half message. Run the local step only if this returns `Ok`, and have the step
    /// record the transaction's [id](Transaction::id) for the checker.
    ///
    /// After an error the message is never delivered, provided that the checker rolls back what it
    /// has no record of.
    pub fn begin(&self, message: Message) -> Result<Transaction, SendError> {
        let inner = self.producer.wait(or_refuse!(self.inner, [message]).begin(message))?;
        Ok(Transaction { inner: self.inner.sibling(inner), producer: self.producer.clone() })
    }

    /// [`begin`](Self::begin), then `local_step` with the transaction's id, then
    /// [`finish`](Transaction::finish) with what the step returned. If the step panics, the
    /// transaction is left to the checker and the panic goes on.
    pub fn send_in_transaction<V, E: fmt::Display>(
        &self,
        message: Message,
        local_step: impl FnOnce(MessageId) -> Result<(TransactionState, V), E>,
    ) -> Result<TransactionOutcome<V, E>, SendError> {
        let transaction = self.begin(message)?;
        let step = local_step(transaction.receipt().id());
        Ok(transaction.finish(step))
    }
}

impl Deref for TransactionProducer {
    type Target = Producer;

    fn deref(&self) -> &Producer {
        &self.producer
    }
}

impl Transaction {
    /// The id that the checker will be given: that of the message.
    pub fn id(&self) -> &str {
        self.inner.peek().id()
    }

    /// The half message's receipt.
    pub fn receipt(&self) -> &Receipt {
        self.inner.peek().receipt()
    }

    /// Tells the broker to deliver the message. After an error the broker asks the checker, so do
    /// not undo the local step.
    ///
    /// `Ok` means that the master which stored the half message has stored the message for
    /// consumers. It does not show that a disk or a replica has it yet. Through a proxy it means only
    /// that the proxy has heard, and a check-back may be what delivers the message.
    pub fn commit(self) -> Result<(), Error> {
        self.producer.wait(self.inner.into_inner()?.commit())
    }

    /// Tells the broker to drop the message. After an error the broker asks the checker.
    pub fn rollback(self) -> Result<(), Error> {
        self.producer.wait(self.inner.into_inner()?.rollback())
    }

    /// Ends the transaction as a local step's result says. An error means `Unknown`, since the
    /// step may have taken effect all the same, and its text goes to the broker's log.
    pub fn finish<V, E: fmt::Display>(
        self,
        step: Result<(TransactionState, V), E>,
    ) -> TransactionOutcome<V, E> {
        let receipt = self.receipt().clone();
        match self.inner.into_inner() {
            Ok(inner) => self.producer.wait(inner.finish(step)),
            Err(forked) => TransactionOutcome::new(receipt, step, Err(forked.into())),
        }
    }
}
