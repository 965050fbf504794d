use std::fmt;

/// What a request asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct RequestCode(pub i32);

impl RequestCode {
    /// Registers a producer group on a connection.
    pub const HEARTBEAT: Self = Self(34);
    /// Undoes a heartbeat's registration.
    pub const UNREGISTER: Self = Self(35);
    /// Commits or rolls back a half message.
    pub const END_TRANSACTION: Self = Self(37);
    /// A broker asks what became of a half message.
    pub const CHECK_TRANSACTION: Self = Self(39);
    /// Asks a name server for a topic's route.
    pub const GET_ROUTE: Self = Self(105);
    /// Stores a message or a batch.
    pub const SEND: Self = Self(310);
    /// Java's code for a batch. Old ACL checks skip it, so batches go as [`SEND`](Self::SEND).
    pub const SEND_BATCH: Self = Self(320);
    /// Answers a request message.
    pub const SEND_REPLY: Self = Self(325);
    /// A broker hands over the answer to a request message.
    pub const PUSH_REPLY: Self = Self(326);
    /// Withdraws a timer message.
    pub const RECALL: Self = Self(370);
}

/// How a server answered.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Deserialize)]
#[serde(transparent)]
pub struct ResponseCode(pub i32);

impl ResponseCode {
    /// The request was carried out.
    pub const SUCCESS: Self = Self(0);
    /// Any exception in the server; only the remark tells more.
    pub const SYSTEM_ERROR: Self = Self(1);
    /// Flow control turned the request away.
    pub const BUSY: Self = Self(2);
    /// The request code is unknown to the receiver.
    pub const UNSUPPORTED: Self = Self(3);
    /// Stored, but not flushed to disk in time.
    pub const FLUSH_DISK_TIMEOUT: Self = Self(10);
    /// For a send: stored, but there is no replica to copy it to. For an end or a recall: refused,
    /// since the broker is not the master.
    pub const SLAVE_NOT_AVAILABLE: Self = Self(11);
    /// Stored, but not copied to a replica in time.
    pub const FLUSH_SLAVE_TIMEOUT: Self = Self(12);
    /// The message or batch breaks one of the broker's rules.
    pub const MESSAGE_ILLEGAL: Self = Self(13);
    /// The store is full, stopping, or no longer the master.
    pub const SERVICE_NOT_AVAILABLE: Self = Self(14);
    /// The request lacks something that this server demands.
    pub const VERSION_NOT_SUPPORTED: Self = Self(15);
    /// Forbidden by a permission or by ACL 2.0.
    pub const NO_PERMISSION: Self = Self(16);
    /// The server does not know the topic.
    pub const TOPIC_NOT_EXIST: Self = Self(17);
    /// A retry topic names an unknown consumer group.
    pub const GROUP_NOT_EXIST: Self = Self(26);
    /// A bad topic name or queue id.
    pub const INVALID_PARAMETER: Self = Self(29);
    /// A static topic's queue has moved to another broker.
    pub const NOT_LEADER_FOR_QUEUE: Self = Self(501);
    /// Too late for an end or a recall, or the recall handle is wrong.
    pub const ILLEGAL_OPERATION: Self = Self(604);
    /// The server is stopping and did not look at the request.
    pub const GO_AWAY: Self = Self(1500);
    /// The broker holds as many lite topics as it may.
    pub const LMQ_QUOTA_EXCEEDED: Self = Self(2017);
}

impl fmt::Display for ResponseCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A release's position in Java's `MQVersion`. Every frame carries its sender's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(pub i32);

impl Version {
    /// The oldest supported server.
    pub const V4_5_2: Self = Self(317);
    /// The first broker that keeps a compressed half message intact across a check-back, and
    /// the first with request-reply.
    pub const V4_6_0: Self = Self(333);
    /// The last 4.x release.
    pub const V4_9_8: Self = Self(409);
    /// The first broker with timer messages.
    pub const V5_0_0: Self = Self(413);
    /// What this client announces: new enough to be told [`ResponseCode::GO_AWAY`].
    pub const V5_3_3: Self = Self(479);
    /// The first broker since 4.8.0 that does not append a batch's header to each of its entries.
    pub const V5_3_4: Self = Self(481);
}

/// The release's name. From 4.0.0 to 5.9.9 Java lists every three digits, each after its snapshot.
impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let position @ 212..=611 = self.0 else { return write!(f, "number {}", self.0) };
        let digits = 400 + (position - 212) / 2;
        let suffix = if position % 2 == 0 { "-SNAPSHOT" } else { "" };
        write!(f, "{}.{}.{}{suffix}", digits / 100, digits / 10 % 10, digits % 10)
    }
}
