//! One server's behaviour, and that of the path to it.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

/// What a server does when it is dialled.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    Open,
    Refusing,
    /// Connecting never completes.
    BlackHole,
}

/// What a server does with one request.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Reaction {
    Serve,
    /// Answers with this code and remark, and does nothing.
    Refuse(i32, &'static str),
    /// Carries it out, then answers with the usual fields under this code.
    ServeWithCode(i32),
    /// Carries it out, then answers with this code and no fields.
    ServeWithBareCode(i32),
    /// Carries it out, then answers with this value in this field.
    ServeWithField(&'static str, &'static str),
    /// Stores at most this many of its messages, then fails as DLedger does.
    ServeInPart(usize),
    /// Carries it out this much later, even if its connection is gone by then.
    ServeLate(Duration),
    /// Carries it out at once, and answers this much later.
    AnswerLate(Duration),
    /// Refuses it with this code, this much later.
    RefuseLate(i32, Duration),
    ServeSilently,
    Ignore,
    HangUp,
    ServeAndHangUp,
    /// Hangs up at once, and carries it out this much later.
    HangUpAndServeLate(Duration),
}

pub(super) const SHED: &str = "[TIMEOUT_CLEAN_QUEUE]broker busy, start flow control for a while";
pub(crate) const BUSY: Reaction = Reaction::Refuse(2, SHED);

/// Sends that a broker neither stores nor answers.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Stuck {
    Topic(&'static str),
    /// This queue of every topic.
    Queue(u32),
}

pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    pub(crate) reach: Reach,
    /// Connections are refused before this time, whatever `reach` says.
    pub(crate) down_until: Duration,
    pub(crate) stuck: Option<Stuck>,
    /// For the next requests other than heartbeats.
    pub(crate) script: VecDeque<Reaction>,
    /// For every request that the script does not cover.
    pub(crate) habit: Reaction,
    /// One way.
    pub(crate) latency: Duration,
    /// Of each connection towards the server, in bytes a second.
    pub(crate) bandwidth: Option<u32>,
    /// Sends are served one at a time, and each takes this long.
    pub(crate) service_time: Duration,
    /// A send that would queue for longer is turned away as busy.
    pub(crate) queue_limit: Option<Duration>,
    /// Writes to it make no progress before this time.
    pub(crate) stalled_until: Duration,
    /// Each of its frames arrives in this many pieces.
    pub(crate) pieces: usize,
    pub(super) busy_until: Duration,
}

impl Server {
    pub(super) fn new(port: u16) -> Self {
        Self {
            address: SocketAddr::from(([127, 0, 0, 1], port)),
            reach: Reach::Open,
            down_until: Duration::ZERO,
            stuck: None,
            script: VecDeque::new(),
            habit: Reaction::Serve,
            latency: Duration::from_micros(250),
            bandwidth: None,
            service_time: Duration::ZERO,
            queue_limit: None,
            stalled_until: Duration::ZERO,
            pieces: 1,
            busy_until: Duration::ZERO,
        }
    }

    /// Ends every fault from now on.
    pub(crate) fn heal(&mut self) {
        *self = Self::new(self.address.port());
    }

    /// How long `bytes` take on the wire.
    pub(super) fn transfer_time(&self, bytes: usize) -> Duration {
        self.bandwidth.map_or(Duration::ZERO, |rate| Duration::from_secs(bytes as u64) / rate)
    }
}
