//! Message properties: `name 0x01 value 0x02`, repeated, with no escaping.

/// Stands between a name and its value.
pub const NAME_END: char = '\u{1}';
/// Ends a pair.
pub const PAIR_END: char = '\u{2}';

/// The most bytes of encoded properties that a broker stores with one message.
pub const MAX_SIZE: usize = i16::MAX as usize;

/// The message's one tag.
pub const TAGS: &str = "TAGS";
/// The message's keys, separated by spaces.
pub const KEYS: &str = "KEYS";
/// The message id.
pub const UNIQ_KEY: &str = "UNIQ_KEY";
/// `false` when the broker need not wait for disk or replicas.
pub const WAIT: &str = "WAIT";
/// A delay level.
pub const DELAY: &str = "DELAY";
/// A delay in milliseconds.
pub const TIMER_DELAY_MS: &str = "TIMER_DELAY_MS";
/// A delivery time in milliseconds since the epoch.
pub const TIMER_DELIVER_MS: &str = "TIMER_DELIVER_MS";
/// `true` on a transaction's half message.
pub const TRAN_MSG: &str = "TRAN_MSG";
/// The producer group that is asked about a half message.
pub const PGROUP: &str = "PGROUP";
/// The topic of a message that waits in an internal one.
pub const REAL_TOPIC: &str = "REAL_TOPIC";
/// The v1 namespace.
pub const INSTANCE_ID: &str = "INSTANCE_ID";
/// Pairs a reply with its request message.
pub const CORRELATION_ID: &str = "CORRELATION_ID";
/// The client id that waits for the reply.
pub const REPLY_TO_CLIENT: &str = "REPLY_TO_CLIENT";
/// How many milliseconds the requester waits.
pub const TTL: &str = "TTL";
/// `reply` on a reply.
pub const MSG_TYPE: &str = "MSG_TYPE";
/// The cluster that stored the message.
pub const CLUSTER: &str = "CLUSTER";
/// The message group.
pub const SHARDING_KEY: &str = "__SHARDINGKEY";
/// The priority, by which the broker chooses the queue.
pub const PRIORITY: &str = "_SYS_MSG_PRIORITY_";
/// The lite topic.
pub const LITE_TOPIC: &str = "__LITE_TOPIC";
/// How many seconds pass before a half message is first checked.
pub const CHECK_AFTER: &str = "CHECK_IMMUNITY_TIME_IN_SECONDS";

/// Every name and value in `encoded`. Like Java, this skips pairs that lack either.
pub fn pairs(encoded: &str) -> impl DoubleEndedIterator<Item = (&str, &str)> {
    encoded
        .split(PAIR_END)
        .filter_map(|pair| pair.split_once(NAME_END))
        .filter(|(name, value)| !name.is_empty() && !value.is_empty())
}

/// The value of `name` in `encoded`. The last duplicate wins.
pub fn get<'a>(encoded: &'a str, name: &str) -> Option<&'a str> {
    pairs(encoded).rfind(|(key, _)| *key == name).map(|(_, value)| value)
}

/// The pieces of one encoded pair. Neither part may [hold a separator](has_separator).
#[inline]
pub fn pair<'a>(name: &'a str, value: &'a str) -> [&'a str; 4] {
    [name, "\u{1}", value, "\u{2}"]
}

/// Whether `text` holds a byte that would end a name or a pair.
#[inline]
pub fn has_separator(text: &str) -> bool {
    // No early exit, so that the loop is vectorized.
    text.bytes().fold(false, |found, byte| found | matches!(byte, 1 | 2))
}

/// Whether a subscription can name `tag`. Java's `FilterAPI` splits its expression at `||`, and
/// trims each piece of every character up to the space.
#[inline]
pub fn is_subscribable(tag: &str) -> bool {
    let tag = tag.as_bytes();
    let is_trimmed = |end: Option<&u8>| end.is_some_and(|byte| *byte <= b' ');
    !(is_trimmed(tag.first()) || is_trimmed(tag.last()) || tag.windows(2).any(|two| two == b"||"))
}

/// Whether clients or brokers give `name` a meaning of their own (Java's `MessageConst`).
#[rustfmt::skip]
pub fn is_reserved(name: &str) -> bool {
    matches!(
        name,
        TAGS | KEYS | UNIQ_KEY | WAIT | DELAY | TIMER_DELAY_MS | TIMER_DELIVER_MS | TRAN_MSG | PGROUP
        | REAL_TOPIC | INSTANCE_ID | CORRELATION_ID | REPLY_TO_CLIENT | TTL | MSG_TYPE | CLUSTER
        | "RETRY_TOPIC" | "REAL_QID" | "MIN_OFFSET" | "MAX_OFFSET" | "BUYER_ID" | "ORIGIN_MESSAGE_ID"
        | "TRANSFER_FLAG" | "CORRECTION_FLAG" | "MQ2_FLAG" | "RECONSUME_TIME" | "MAX_RECONSUME_TIMES"
        | "CONSUME_START_TIME" | "MSG_REGION" | "TRACE_ON" | "POP_CK" | "POP_CK_OFFSET"
        | "1ST_POP_TIME" | "TRAN_PREPARED_QUEUE_OFFSET" | "TRANSACTION_CHECK_TIMES" | "DUP_INFO"
        | "EXTEND_UNIQ_INFO" | "ARRIVE_TIME" | "PUSH_REPLY_TIME" | "INNER_MULTI_QUEUE_OFFSET"
        | "INNER_NUM" | "INNER_BASE" | "__BORNHOST" | "BORN_TIMESTAMP" | "DLQ_ORIGIN_TOPIC"
        | "DLQ_ORIGIN_MESSAGE_ID" | "__CRC32#" | "TIMER_DELAY_SEC" | "TIMER_ENQUEUE_MS"
        | "TIMER_DEQUEUE_MS" | "TIMER_ROLL_TIMES" | "TIMER_OUT_MS" | "TIMER_DEL_UNIQKEY"
        | "TIMER_DELAY_LEVEL" | "__transactionId__"
    )
}

/// Whether a server may act on the user property `name`. Servers look only at a request's own
/// properties, so inside a batch such a property would be ignored.
pub fn steers_server(name: &str) -> bool {
    name == "INNER_MULTI_DISPATCH" || name.starts_with("__") || name.starts_with("_SYS_")
}
