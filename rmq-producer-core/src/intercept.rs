//! Hooks that see messages before they are sent, and outcomes after.

use std::time::Duration;

use rmq_proto::TransactionState;

use crate::error::{Attempt, Outcome};
use crate::message::Message;
use crate::receipt::Queue;
use crate::style::SendStyle;
use crate::user_code::{UserCode, contain};

/// Sees, changes or vetoes each message, and hears how it ended.
///
/// ```
/// # use rmq_producer_core::{Config, Interceptor, Message, SendStyle, Veto};
/// struct Stamp;
///
/// impl Interceptor for Stamp {
///     fn before_send(&self, message: &mut Message, _: SendStyle) -> Result<(), Veto> {
///         if message.topic().starts_with("legacy-") {
///             return Err(Veto::new("the legacy topics are frozen"));
///         }
///         message.set_property("origin", "checkout");
///         Ok(())
///     }
/// }
///
/// let config = Config::new("checkout", "127.0.0.1:9876").interceptor(Stamp);
/// ```
pub trait Interceptor: Send + Sync + 'static {
    /// Runs once for each message, on the caller, before it is checked and compressed.
    ///
    /// It works on a copy: an error hands back the message as the caller passed it in. A panic
    /// fails only this message.
    fn before_send(&self, _message: &mut Message, _style: SendStyle) -> Result<(), Veto> {
        Ok(())
    }

    /// Runs once for each send, off the I/O path, when its outcome is final. That includes sends
    /// that were vetoed or refused. A panic here changes nothing.
    fn after_send(&self, _report: &SendReport) {}

    /// Runs off the I/O path whenever this producer tells a broker about a transaction. A panic
    /// here changes nothing.
    fn after_transaction(&self, _report: &TransactionReport) {}
}

/// An interceptor's refusal to let a message go.
#[derive(Debug, Clone)]
pub struct Veto(pub(crate) String);

impl Veto {
    /// A refusal whose `reason` the caller will see.
    pub fn new(reason: impl Into<String>) -> Self {
        Self(reason.into())
    }
}

/// How one send ended.
#[derive(Debug)]
#[non_exhaustive]
pub struct SendReport {
    /// How it was sent.
    pub style: SendStyle,
    /// The message or the batch, as the interceptors left it; if it was never accepted, as the
    /// caller passed it in, but with no body while such reports are far behind.
    pub messages: Vec<Message>,
    /// The attempts that failed, in order.
    pub attempts: Vec<Attempt>,
    /// Where the last attempt went, if any was written.
    pub queue: Option<Queue>,
    /// The time from acceptance to the outcome.
    pub elapsed: Duration,
    /// What the caller is told.
    pub outcome: Outcome,
}

/// What this producer told a broker about a transaction.
#[derive(Debug)]
#[non_exhaustive]
pub struct TransactionReport {
    /// The half message's id.
    pub id: String,
    /// Its topic, without the namespace.
    pub topic: String,
    /// The broker that holds it.
    pub broker: String,
    /// The verdict.
    pub state: TransactionState,
    /// Whether the verdict is the checker's.
    pub from_check: bool,
}

/// A report on its way to the interceptors.
#[derive(Debug)]
#[must_use]
pub struct Observation {
    interceptors: Vec<UserCode<dyn Interceptor>>,
    report: Box<Report>,
}

#[derive(Debug)]
pub(crate) enum Report {
    Send(SendReport),
    Transaction(TransactionReport),
}

impl Observation {
    pub(crate) fn new(interceptors: &[UserCode<dyn Interceptor>], report: Report) -> Self {
        Self { interceptors: interceptors.to_vec(), report: Box::new(report) }
    }

    /// Calls each interceptor, and contains its panics. That is user code, so do it where it can
    /// hold up neither sockets nor locks.
    pub fn deliver(self) {
        for UserCode(interceptor) in &self.interceptors {
            contain("after_send", || match &*self.report {
                Report::Send(report) => interceptor.after_send(report),
                Report::Transaction(report) => interceptor.after_transaction(report),
            });
        }
        contain("destructor", || drop(self));
    }
}
