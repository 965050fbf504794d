//! A server that says whatever the fuzzer likes.

use std::net::SocketAddr;

use arbitrary::Arbitrary;
use rmq_proto::frame::{Decoder, Encoder, Format, Head, Kind, Output, Raw};
use rmq_proto::properties::{self, CORRELATION_ID, PGROUP, UNIQ_KEY};
use rmq_proto::{OffsetId, RequestCode, ResponseCode, StoredMessage, SysFlag, Version, batch};

pub(super) const GROUP: &str = "group";
pub(super) const TOPICS: [&str; 3] = ["orders", "payments", "%RETRY%readers"];
pub(super) const BROKERS: [&str; 3] = ["a", "b", "c"];
const CODES: [i32; 16] = [0, 1, 2, 3, 10, 11, 12, 13, 14, 15, 16, 17, 29, 501, 1500, 9999];
const FIELD_NAMES: [&str; 12] = [
    "msgId",
    "queueId",
    "queueOffset",
    "transactionId",
    "MSG_REGION",
    "TRACE_ON",
    "recallHandle",
    "commitLogOffset",
    "tranStateTableOffset",
    "topic",
    "sysFlag",
    "properties",
];
const STORE_HOST: SocketAddr =
    SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 10911);

/// What a server writes. Most of these are well framed, so that a fuzzer gets past the decoder.
#[derive(Debug, Clone, Arbitrary)]
#[non_exhaustive]
pub enum Act {
    /// These bytes.
    Raw(Vec<u8>),
    /// A good response to an open request, but for what is given here.
    Respond {
        /// Picks the request.
        request: u8,
        /// Picks one of the codes that servers use; 0 is success.
        code: u8,
        /// Fields to add or replace.
        fields: Vec<Field>,
        /// The remark, and the body.
        text: Option<Text>,
    },
    /// Answers an open request with a route. Every address in it is on loopback.
    Route(u8, Vec<Queues>),
    /// A check-back for a message that was sent here, or with none for an unknown one.
    Check(Option<u8>, Vec<Field>),
    /// A consumer's reply to such a message.
    Reply(Option<u8>, Vec<Field>),
    /// Any frame at all.
    Frame {
        /// Its request or response code.
        code: i16,
        /// Picks whether it is a request, a one-way request or a response.
        kind: u8,
        /// Its opaque.
        opaque: u8,
        /// Its fields.
        fields: Vec<Field>,
        /// Its body.
        body: Vec<u8>,
    },
    /// Nothing, but later frames have this header format and version.
    Become(#[arbitrary(with = format)] Format, u16),
}

/// A header field: an index into the names that the producer reads, and a value.
#[derive(Debug, Clone, Arbitrary)]
pub struct Field(pub u8, pub Text);

/// Text from a server.
#[derive(Debug, Clone, Arbitrary)]
pub enum Text {
    /// A number.
    Number(i64),
    /// Anything.
    Any(String),
}

impl std::fmt::Display for Text {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Any(text) => text.fmt(f),
        }
    }
}

/// One broker's part of a route.
#[derive(Debug, Clone, Copy, Arbitrary)]
pub struct Queues {
    /// Picks the broker's name.
    pub broker: u8,
    /// Picks its port.
    pub port: u8,
    /// How many queues it has.
    pub count: u8,
    /// Whether they lack the write permission.
    pub is_read_only: bool,
    /// Whether it is listed with no master.
    pub is_replica: bool,
}

/// The server's end of one connection. It reads what the producer writes, so that an [`Act`] can
/// refer to real requests and messages.
#[derive(Debug, Default)]
pub struct Peer {
    decoder: Decoder,
    encoder: Encoder,
    open: Vec<Request>,
    message_ids: Vec<String>,
}

#[derive(Debug)]
struct Request {
    code: RequestCode,
    opaque: i32,
    messages: usize,
}

impl Peer {
    /// Takes bytes that the producer wrote.
    ///
    /// # Panics
    ///
    /// If they are not well-formed frames.
    pub fn receive(&mut self, bytes: &[u8]) {
        self.decoder.feed(bytes);
        while let Some(frame) = self.decoder.next_frame().expect("the producer wrote a bad frame") {
            let messages = match frame.fields.get("m") {
                Some("true") => batch::decode(frame.body)
                    .collect::<Result<Vec<_>, _>>()
                    .expect("the producer wrote a bad batch")
                    .len(),
                _ => 1,
            };
            let id = frame.fields.get("i").and_then(|all| properties::get(all, UNIQ_KEY));
            self.message_ids.extend(id.map(String::from));
            if let Kind::Request(code) = frame.head.kind {
                self.open.push(Request { code, opaque: frame.head.opaque, messages });
            }
        }
    }

    /// Good responses to every open request.
    pub fn serve(&mut self) -> Vec<u8> {
        let good = Act::Respond { request: 0, code: 0, fields: Vec::new(), text: None };
        (0..self.open.len()).flat_map(|_| self.act(&good)).collect()
    }

    /// The bytes to give the producer. There are none when `act` needs a request and none is open.
    pub fn act(&mut self, act: &Act) -> Vec<u8> {
        match act {
            Act::Raw(bytes) => bytes.clone(),
            Act::Respond { request, code, fields, text } => {
                let Some(request) = self.take(*request) else { return Vec::new() };
                let head = Head::response(ResponseCode(pick(&CODES, *code)), request.opaque);
                let text = text.as_ref().map(Text::to_string);
                let body = match &text {
                    Some(text) => text.clone(),
                    None if request.code == RequestCode::GET_ROUTE => route(&[0, 1].map(healthy)),
                    None => String::new(),
                };
                let id = OffsetId { broker: STORE_HOST, commit_log_offset: 1000 }.to_string();
                let ids = vec![id; request.messages].join(",");
                let usual = [("msgId", &*ids), ("queueId", "0"), ("queueOffset", "7")];
                self.encode(head.remark(text.unwrap_or_default()), &usual, fields, body.as_bytes())
            }
            Act::Route(request, brokers) => {
                let Some(request) = self.take(*request) else { return Vec::new() };
                let head = Head::response(ResponseCode::SUCCESS, request.opaque);
                self.encode(head, &[], &[], route(brokers).as_bytes())
            }
            Act::Check(message, fields) => {
                let body = half(&self.message_id(*message));
                let usual = [("commitLogOffset", "1000"), ("tranStateTableOffset", "7")];
                self.encode(Head::oneway(RequestCode::CHECK_TRANSACTION, 0), &usual, fields, &body)
            }
            Act::Reply(message, fields) => {
                let all = properties::pair(CORRELATION_ID, &self.message_id(*message)).concat();
                let usual = [("properties", &*all), ("sysFlag", "0"), ("flag", "0")];
                self.encode(Head::request(RequestCode::PUSH_REPLY, 0), &usual, fields, b"reply")
            }
            Act::Frame { code, kind, opaque, fields, body } => {
                let (code, opaque) = (i32::from(*code), i32::from(*opaque));
                let head = match kind % 3 {
                    0 => Head::request(RequestCode(code), opaque),
                    1 => Head::oneway(RequestCode(code), opaque),
                    _ => Head::response(ResponseCode(code), opaque),
                };
                self.encode(head, &[], fields, body)
            }
            Act::Become(format, version) => {
                self.encoder = Encoder::new(*format, Version(i32::from(*version)));
                Vec::new()
            }
        }
    }

    fn take(&mut self, index: u8) -> Option<Request> {
        let index = usize::from(index).checked_rem(self.open.len())?;
        Some(self.open.remove(index))
    }

    fn message_id(&self, index: Option<u8>) -> String {
        let index = index.and_then(|index| usize::from(index).checked_rem(self.message_ids.len()));
        index.map_or("UNKNOWN", |index| &self.message_ids[index]).to_owned()
    }

    fn encode(
        &mut self,
        head: Head<'_>,
        usual: &[(&str, &str)],
        extra: &[Field],
        body: &[u8],
    ) -> Vec<u8> {
        let extra: Vec<_> = extra
            .iter()
            .map(|Field(name, it)| (pick(&FIELD_NAMES, *name), it.to_string()))
            .collect();
        let extra = extra.iter().map(|(name, value)| (*name, value.as_str()));
        let fields: Vec<_> = usual.iter().copied().chain(extra).collect();
        let mut output = Output::default();
        self.encoder.encode(head, &Raw { fields: &fields, body }, &mut output);
        output.to_vec()
    }
}

fn healthy(broker: u8) -> Queues {
    Queues { broker, port: broker, count: 4, is_read_only: false, is_replica: false }
}

fn route(brokers: &[Queues]) -> String {
    let entry = |queues: &Queues| {
        let (name, id) = (pick(&BROKERS, queues.broker), u8::from(queues.is_replica));
        let port = STORE_HOST.port() + u16::from(queues.port % 4);
        let (perm, count) = (if queues.is_read_only { 4 } else { 6 }, queues.count);
        (
            format!(
                r#"{{"cluster":"C","brokerName":"{name}","brokerAddrs":{{{id}:"127.0.0.1:{port}"}}}}"#
            ),
            format!(
                r#"{{"brokerName":"{name}","perm":{perm},"readQueueNums":{count},"writeQueueNums":{count}}}"#
            ),
        )
    };
    let (brokers, queues): (Vec<_>, Vec<_>) = brokers.iter().map(entry).unzip();
    format!(r#"{{"brokerDatas":[{}],"queueDatas":[{}]}}"#, brokers.join(","), queues.join(","))
}

/// A half message as a check-back carries it.
fn half(id: &str) -> Vec<u8> {
    let all = [properties::pair(UNIQ_KEY, id), properties::pair(PGROUP, GROUP)].concat().concat();
    let record = StoredMessage {
        topic: TOPICS[0],
        queue_id: 0,
        queue_offset: 7,
        commit_log_offset: 1000,
        flag: 0,
        sys_flag: SysFlag::default(),
        born_timestamp: 0,
        born_host: STORE_HOST,
        store_timestamp: 0,
        store_host: STORE_HOST,
        properties: &all,
        body: b"half",
    };
    record.encode()
}

pub(super) fn pick<T: Copy>(items: &[T], index: u8) -> T {
    items[usize::from(index) % items.len()]
}

fn format(input: &mut arbitrary::Unstructured<'_>) -> arbitrary::Result<Format> {
    input.choose(&[Format::Binary, Format::Json]).copied()
}
