//! Topic and group names: what servers accept, and v1 namespaces.

use std::borrow::Cow;

/// The topic whose route a new topic borrows until a broker has created it.
pub const DEFAULT_TOPIC: &str = "TBW102";
/// Starts the name of a consumer group's retry topic.
pub const RETRY_PREFIX: &str = "%RETRY%";
/// Starts the name of a consumer group's dead-letter topic.
pub const DLQ_PREFIX: &str = "%DLQ%";
/// Where trace records go by default.
pub const TRACE_TOPIC: &str = "RMQ_SYS_TRACE_TOPIC";
/// With a region after it, where trace records go on the cloud channel.
pub const CLOUD_TRACE_PREFIX: &str = "rmq_sys_TRACE_DATA_";
/// After a cluster's name, the topic that replies are sent to.
pub const REPLY_SUFFIX: &str = "_REPLY_TOPIC";

const MAX_TOPIC_LEN: usize = 127;
/// Recent 5.x brokers take these. Older ones refuse what is over the usual limit.
const MAX_RETRY_TOPIC_LEN: usize = 255;
const MAX_GROUP_LEN: usize = 255;

/// Why a server would refuse a name.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NameError {
    /// The name is empty.
    #[error("it is empty")]
    Empty,
    /// The name is too long.
    #[error("it has {len} bytes, and the limit is {limit}")]
    TooLong {
        /// The name's length.
        len: usize,
        /// The most that servers accept.
        limit: usize,
    },
    /// The name holds this character.
    #[error("it holds {0:?}, and only ASCII letters, digits, `_`, `-`, `%` and `|` are allowed")]
    Character(char),
    /// RocketMQ keeps the name for itself.
    #[error("RocketMQ keeps that name for itself")]
    Reserved,
}

/// Checks that a producer may send to `topic`.
#[inline]
pub fn check_topic(topic: &str) -> Result<(), NameError> {
    check(
        topic,
        if topic.starts_with(RETRY_PREFIX) { MAX_RETRY_TOPIC_LEN } else { MAX_TOPIC_LEN },
    )?;
    if is_internal_topic(topic) {
        return Err(NameError::Reserved);
    }
    Ok(())
}

/// Checks that `group` may name a producer group.
pub fn check_group(group: &str) -> Result<(), NameError> {
    check(group, MAX_GROUP_LEN)?;
    if group == "DEFAULT_PRODUCER" {
        return Err(NameError::Reserved);
    }
    Ok(())
}

#[inline]
fn check(name: &str, limit: usize) -> Result<(), NameError> {
    const IS_ALLOWED: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], 0_u8);
        while byte.is_ascii() {
            table[byte as usize] =
                byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'%' | b'|');
            byte += 1;
        }
        table
    };
    match name.len() {
        0 => Err(NameError::Empty),
        len if len > limit => Err(NameError::TooLong { len, limit }),
        _ => match name.bytes().position(|byte| !IS_ALLOWED[usize::from(byte)]) {
            None => Ok(()),
            Some(at) => Err(NameError::Character(name[at..].chars().next().unwrap_or_default())),
        },
    }
}

#[inline]
fn is_internal_topic(topic: &str) -> bool {
    matches!(
        topic,
        DEFAULT_TOPIC
            | "SCHEDULE_TOPIC_XXXX"
            | "RMQ_SYS_TRANS_HALF_TOPIC"
            | "RMQ_SYS_TRANS_OP_HALF_TOPIC"
            | "RMQ_SYS_ROCKSDB_TRANS_HALF_TOPIC"
            | "RMQ_SYS_ROCKSDB_TRANS_OP_HALF_TOPIC"
            | "TRANS_CHECK_MAX_TIME_TOPIC"
            | "SELF_TEST_TOPIC"
            | "OFFSET_MOVED_EVENT"
    )
}

fn is_system_name(name: &str) -> bool {
    is_internal_topic(name)
        || matches!(name, TRACE_TOPIC | "BenchmarkTest" | "CHECKPOINT_TOPIC")
        || name.starts_with("rmq_sys_")
        || name.starts_with("CID_RMQ_SYS_")
}

/// Puts a topic or group into `namespace`, as Java's `NamespaceUtil` does. Names that are already
/// in it, and RocketMQ's own, stay as they are.
pub fn wrap<'a>(namespace: &str, name: &'a str) -> Cow<'a, str> {
    let (prefix, rest) = split_prefix(name);
    if is_system_name(name) || strip(namespace, rest).is_some() {
        return name.into();
    }
    [prefix, namespace, "%", rest].concat().into()
}

/// Takes a topic or group out of `namespace`. Other names stay as they are.
pub fn unwrap<'a>(namespace: &str, name: &'a str) -> Cow<'a, str> {
    let (prefix, rest) = split_prefix(name);
    match strip(namespace, rest) {
        Some(bare) => [prefix, bare].concat().into(),
        None => name.into(),
    }
}

fn split_prefix(name: &str) -> (&str, &str) {
    let prefix = [RETRY_PREFIX, DLQ_PREFIX].into_iter().find(|prefix| name.starts_with(prefix));
    name.split_at(prefix.map_or(0, str::len))
}

fn strip<'a>(namespace: &str, name: &'a str) -> Option<&'a str> {
    name.strip_prefix(namespace)?.strip_prefix('%')
}
