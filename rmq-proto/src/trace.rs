//! Trace records, as Java's `TraceDataEncoder` reads them.

use std::fmt::Write;

use crate::address::Address;
use crate::properties::{NAME_END, PAIR_END, has_separator};
use crate::sys_flag::TransactionState;

/// One thing that happened to one message. Names carry no namespace.
#[derive(Debug, Clone, Copy)]
pub struct TraceRecord<'a> {
    /// When it began, in milliseconds since the epoch.
    pub timestamp: u64,
    /// The broker's region.
    pub region: &'a str,
    /// The producer group.
    pub group: &'a str,
    /// The message's topic.
    pub topic: &'a str,
    /// The message's id.
    pub message_id: &'a str,
    /// The message's tag.
    pub tag: Option<&'a str>,
    /// The message's keys, separated by spaces.
    pub keys: Option<&'a str>,
    /// The broker's address.
    pub broker: &'a Address,
    /// What happened.
    pub event: TraceEvent<'a>,
}

/// What a [`TraceRecord`] reports.
#[derive(Debug, Clone, Copy)]
pub enum TraceEvent<'a> {
    /// A broker stored the message.
    Publish {
        /// The body's length as sent.
        body_len: usize,
        /// How long the send took.
        cost_millis: u32,
        /// What sort of message it is.
        kind: TracedKind,
        /// The id that the broker gave it.
        offset_id: &'a str,
        /// False when the broker could not flush or replicate it in time.
        success: bool,
    },
    /// The producer ended its transaction.
    EndTransaction {
        /// The transaction's id.
        transaction_id: &'a str,
        /// The verdict.
        state: TransactionState,
        /// Whether this answered a check-back.
        from_check: bool,
    },
}

/// Java's `MessageType`, as far as a send reports it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TracedKind {
    /// An ordinary message.
    Normal = 0,
    /// A transaction's half message.
    Half = 1,
    /// A delayed or timer message.
    Delayed = 3,
}

impl TraceRecord<'_> {
    /// Appends the record to the body of a trace message.
    pub fn encode(&self, out: &mut String) {
        let is_publish = matches!(self.event, TraceEvent::Publish { .. });
        out.push_str(if is_publish { "Pub" } else { "EndTransaction" });
        number(out, self.timestamp);
        for item in [self.region, self.group, self.topic, self.message_id] {
            text(out, item);
        }
        text(out, self.tag.unwrap_or("null"));
        text(out, self.keys.unwrap_or("null"));
        write!(out, "{NAME_END}{}", self.broker).expect("a String takes any text");
        match self.event {
            TraceEvent::Publish { body_len, cost_millis, kind, offset_id, success } => {
                number(out, body_len);
                number(out, cost_millis.min(i32::MAX as u32));
                number(out, kind as u8);
                text(out, offset_id);
                boolean(out, success);
            }
            TraceEvent::EndTransaction { transaction_id, state, from_check } => {
                // `MessageType.Trans_msg_Commit`, whatever the verdict.
                number(out, 2);
                text(out, transaction_id);
                text(
                    out,
                    match state {
                        TransactionState::Commit => "COMMIT_MESSAGE",
                        TransactionState::Rollback => "ROLLBACK_MESSAGE",
                        TransactionState::Unknown => "UNKNOW",
                    },
                );
                boolean(out, from_check);
            }
        }
        out.push(PAIR_END);
    }
}

/// Items cannot be escaped, so a separator in a server's text becomes a space.
fn text(out: &mut String, item: &str) {
    out.push(NAME_END);
    if has_separator(item) {
        out.push_str(&item.replace([NAME_END, PAIR_END], " "));
    } else {
        out.push_str(item);
    }
}

fn number(out: &mut String, value: impl itoa::Integer) {
    text(out, itoa::Buffer::new().format(value));
}

fn boolean(out: &mut String, value: bool) {
    text(out, if value { "true" } else { "false" });
}
