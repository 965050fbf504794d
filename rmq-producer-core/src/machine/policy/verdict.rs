//! What a failed attempt means: for the message, for its next attempt and for the broker.

#[cfg(test)]
#[path = "verdict_tests.rs"]
mod tests;

use rmq_proto::ResponseCode as Code;

use crate::error::{Attempt, Error, Failure, Stored};
use crate::message::{InvalidMessage, MessageType};

/// What was asked of the server. One code means different things for different requests.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operation {
    /// Storing one message.
    Send,
    /// Storing several, whether merged or the user's own batch.
    Batch,
    /// Committing or rolling back a half message.
    End,
    /// Withdrawing a timer message.
    Recall,
    /// Asking for a route.
    Lookup,
}

/// Why an attempt failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    /// It never left this process.
    Unsent,
    /// It left, and nothing came back.
    Lost,
    /// Flow control turned it away.
    Busy,
    /// Turned away in words that a demoted master uses. So may one that is overloaded or full.
    NotMaster,
    /// The server is stopping and did not look at it.
    GoAway,
    /// This broker does not take it, which a newer route may explain.
    Misrouted,
    /// The server failed.
    Faulty,
    /// Stored on the master only.
    NotDurable,
    /// Too large, or against a rule. The members of a merged request may pass alone.
    Illegal,
    /// The ACL refused it.
    Denied,
    /// Refused for a reason that time does not heal.
    Refused,
    /// An answer that this client does not understand.
    Unknown,
}

/// The meaning of a failure.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Verdict {
    pub cause: Cause,
    /// Whether any part of the request took effect.
    pub stored: Stored,
}

impl Verdict {
    pub(crate) fn of(operation: Operation, failure: &Failure) -> Self {
        let (cause, stored) = match failure {
            Failure::Connect(_) | Failure::Connecting => (Cause::Unsent, Stored::No),
            Failure::Disconnected(_) | Failure::Silent => (Cause::Lost, Stored::Maybe),
            Failure::Malformed(_) => (Cause::Unknown, Stored::Maybe),
            Failure::Response { code, remark } => RULES
                .iter()
                .find(|rule| rule.applies(operation, *code, remark))
                .map_or((Cause::Unknown, Stored::Maybe), |rule| (rule.cause, rule.stored)),
        };
        Self { cause, stored: if operation == Operation::Lookup { Stored::No } else { stored } }
    }

    /// Whether another attempt may fare better. Whether one is safe depends on `stored`.
    pub(crate) fn is_retryable(self) -> bool {
        use Cause::*;
        matches!(self.cause, Unsent | Lost | Busy | NotMaster | GoAway | Misrouted | Faulty)
    }

    /// Whether a change of master or of queues could explain it. A master that loses its role
    /// times out the replication that it was waiting for.
    pub(crate) fn doubts_route(self) -> bool {
        use Cause::*;
        matches!(self.cause, Unsent | Lost | NotMaster | GoAway | Misrouted | Faulty | NotDurable)
    }

    /// Whether other messages would do well to avoid the broker for a while.
    pub(crate) fn blames_broker(self) -> bool {
        use Cause::*;
        matches!(self.cause, Lost | Busy | NotMaster | GoAway | Faulty | NotDurable)
    }

    /// What the user is told when `last`, which had this verdict, is the last attempt.
    pub(crate) fn error(self, last: Attempt) -> Error {
        match self.cause {
            Cause::Denied => Error::Authentication(Box::new(last)),
            Cause::NotDurable => Error::NotDurable(Box::new(last)),
            _ => type_mismatch(&last).map_or_else(|| Error::Failed(Box::new(last)), Error::Invalid),
        }
    }
}

/// Starts the proxy's refusal of a message whose type is not its topic's.
const TYPE_MISMATCH: &str = "TopicMessageType validate failed, the expected type is ";

fn type_mismatch(attempt: &Attempt) -> Option<InvalidMessage> {
    let types = attempt.remark()?.strip_prefix(TYPE_MISMATCH)?;
    let (topic, message) = types.split_once(", but actual type is ")?;
    let (topic, message) = (MessageType::named(topic), MessageType::named(message)?);
    Some(InvalidMessage::WrongType { topic, message })
}

struct Rule {
    operations: &'static [Operation],
    code: Code,
    /// How the remark may start; with none, any remark will do. Further on a remark may quote the
    /// user's names, so nothing else in it is looked at.
    starts: &'static [&'static str],
    cause: Cause,
    stored: Stored,
}

impl Rule {
    fn applies(&self, operation: Operation, code: Code, remark: &str) -> bool {
        self.code == code
            && self.operations.contains(&operation)
            && (self.starts.is_empty() || self.starts.iter().any(|start| remark.starts_with(start)))
    }
}

/// The first rule that applies decides.
#[rustfmt::skip]
const RULES: &[Rule] = {
    use Cause::*;
    use Operation::*;
    use Stored::{Maybe, No, Yes};

    const ALL: &[Operation] = &[Send, Batch, End, Recall, Lookup];
    const SENDS: &[Operation] = &[Send, Batch];

    const fn rule(
        operations: &'static [Operation],
        code: Code,
        starts: &'static [&'static str],
        cause: Cause,
        stored: Stored,
    ) -> Rule {
        Rule { operations, code, starts, cause, stored }
    }

    &[
        // ACL 1.0, and ACL 2.0 as the proxy reports it.
        rule(ALL, Code::SYSTEM_ERROR, &[
            "org.apache.rocketmq.acl.common.AclException",
            "check signature failed.",
            "username cannot be null.",
            "User:",
            "Authentication failed. ",
            "Authorization failed. ",
        ], Denied, No),
        // The proxy has no connection to the master that it knows.
        rule(ALL, Code::SYSTEM_ERROR, &["connect to "], NotMaster, No),
        rule(&[Lookup], Code::SYSTEM_ERROR, &["name server not ready"], Busy, No),
        rule(SENDS, Code::SYSTEM_ERROR, &[
            "request queueId[",
            "accurate timer message is not enabled",
        ], Misrouted, No),
        rule(SENDS, Code::SYSTEM_ERROR, &["timer message is under flow control"], Busy, No),
        rule(SENDS, Code::SYSTEM_ERROR, &[
            "create mapped file failed",
            "broker unable to service, until ",
            "topic[%DLQ%",
        ], Faulty, No),
        rule(SENDS, Code::SYSTEM_ERROR, &[
            "The specified topic",
            "the topic[",
            "[LMQ_CONSUME_QUEUE_NUM_EXCEEDED]",
        ], Refused, No),
        // Thrown while the records are encoded, which is before any is appended.
        rule(SENDS, Code::SYSTEM_ERROR, &[
            "java.lang.RuntimeException: message size exceeded",
            "java.lang.RuntimeException: message body size exceeded",
            "java.lang.RuntimeException: Properties size of messageExtBatch exceeded",
            "java.lang.IndexOutOfBoundsException: writerIndex(",
        ], Illegal, No),
        // The half is not where it was. Asking again could find another one there.
        rule(&[End], Code::SYSTEM_ERROR, &[
            "Find prepared transaction message failed",
            "The producer group wrong",
            "The transaction state table offset wrong",
            "The commit log offset wrong",
        ], Refused, No),
        rule(&[End], Code::SYSTEM_ERROR, &["Create mapped file failed"], Faulty, No),
        // Among the rest, "[PC_SYNCHRONIZED]", "OS page cache busy" and "in-sync replicas not
        // enough" are also how DLedger reports that an appended entry found no quorum in time.
        rule(ALL, Code::SYSTEM_ERROR, &[], Faulty, Maybe),

        // DLedger's word for any failed append, a lost leadership too. It appends entry by entry.
        rule(&[Batch], Code::BUSY, &["[PC_SYNCHRONIZED]"], Faulty, Maybe),
        rule(ALL, Code::BUSY, &["[PC_SYNCHRONIZED]", "[REJECTREQUEST]"], NotMaster, No),
        rule(ALL, Code::BUSY, &[], Busy, No),

        rule(SENDS, Code::FLUSH_DISK_TIMEOUT, &[], NotDurable, Yes),
        rule(SENDS, Code::FLUSH_SLAVE_TIMEOUT, &[], NotDurable, Yes),
        rule(SENDS, Code::SLAVE_NOT_AVAILABLE, &[], NotDurable, Yes),
        rule(&[End, Recall], Code::SLAVE_NOT_AVAILABLE, &[], NotMaster, No),

        rule(&[Send, Recall], Code::MESSAGE_ILLEGAL, &[TYPE_MISMATCH], Refused, No),
        rule(ALL, Code::MESSAGE_ILLEGAL, &[], Illegal, No),

        // Brokers would also say this if an appended DLedger entry ended as "not leader" or "disk
        // full", but DLedger gives those results only in place of an append.
        rule(ALL, Code::SERVICE_NOT_AVAILABLE, &[
            "service not available now",
            "Service not available now",
            "recall failed, ",
        ], NotMaster, No),
        rule(ALL, Code::SERVICE_NOT_AVAILABLE, &[], Faulty, Maybe),

        rule(SENDS, Code::NO_PERMISSION, &["the broker["], Misrouted, No),
        rule(ALL, Code::NO_PERMISSION, &[
            "Sending message to topic[",
            "recall failed, ",
        ], Refused, No),
        rule(ALL, Code::NO_PERMISSION, &[], Denied, No),

        rule(SENDS, Code::INVALID_PARAMETER, &["The specified topic"], Refused, No),
        rule(ALL, Code::INVALID_PARAMETER, &[], Misrouted, No),
        rule(ALL, Code::TOPIC_NOT_EXIST, &[], Misrouted, No),
        rule(ALL, Code::NOT_LEADER_FOR_QUEUE, &[], Misrouted, No),

        // The handle names another broker than the one at this address.
        rule(&[Recall], Code::ILLEGAL_OPERATION, &["recall failed, broker service"], Misrouted, No),
        rule(&[End, Recall], Code::ILLEGAL_OPERATION, &[], Refused, No),

        rule(ALL, Code::UNSUPPORTED, &[], Refused, No),
        rule(ALL, Code::VERSION_NOT_SUPPORTED, &[], Refused, No),
        rule(ALL, Code::GROUP_NOT_EXIST, &[], Refused, No),
        rule(SENDS, Code::LMQ_QUOTA_EXCEEDED, &[], Refused, No),
        rule(ALL, Code::GO_AWAY, &[], GoAway, No),

        // From cloud brokers, and Java tries again after them.
        rule(ALL, Code(204), &[], Faulty, Maybe),
        rule(ALL, Code(205), &[], Faulty, Maybe),
    ]
};
