//! The kinds of call that send.

/// The kind of call that a message came in by.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SendStyle {
    /// The caller waits for the outcome. The deadline starts at the call.
    Send,
    /// The caller waits only for room. The deadline starts when there is some.
    Enqueue,
    /// No response is asked for.
    Oneway,
    /// One of the messages of an explicit batch.
    Batch,
    /// A transaction's half message.
    Transaction,
    /// A message that awaits a consumer's reply.
    Request,
}
