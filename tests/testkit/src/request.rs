use std::collections::BTreeMap;
use std::time::Instant;

use bytes::{Buf, Bytes};
use rmq_proto::frame::{Decoder, Format, Frame, Kind};
use rmq_proto::{Credentials, RequestCode, Version};

use crate::model::{ConnectionId, Content};

/// A frame that a server received. Answers to a broker's own requests are logged too.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Request {
    /// The connection that carried it.
    pub connection: ConnectionId,
    /// When the server had read all of it.
    pub received: Instant,
    /// Whether it asks or answers, and with which code.
    pub kind: Kind,
    /// Pairs it with its response.
    pub opaque: i32,
    /// Its remark. Empty when absent.
    pub remark: String,
    /// How its header was spelled.
    pub format: Format,
    /// The version that the client announced.
    pub version: Version,
    /// Its header's fields.
    pub fields: BTreeMap<String, String>,
    /// Its body, as sent.
    pub body: Bytes,
    /// The whole frame, with its length prefix.
    pub bytes: Bytes,
}

impl Request {
    pub(crate) fn new(
        connection: ConnectionId,
        frame: &Frame<'_>,
        bytes: Bytes,
        received: Instant,
    ) -> Self {
        let mut body = bytes.clone();
        body.advance(bytes.len() - frame.body.len());
        Self {
            connection,
            received,
            kind: frame.head.kind,
            opaque: frame.head.opaque,
            remark: frame.head.remark.to_string(),
            format: frame.format,
            version: frame.version,
            fields: frame.fields.iter().map(|(name, value)| (name.into(), value.into())).collect(),
            body,
            bytes,
        }
    }

    /// What it asks for, or `None` if it is a response.
    pub fn code(&self) -> Option<RequestCode> {
        match self.kind {
            Kind::Request(code) | Kind::Oneway(code) => Some(code),
            Kind::Response(_) => None,
        }
    }

    /// The value of one field.
    pub fn field(&self, name: &str) -> Option<&str> {
        self.fields.get(name).map(String::as_str)
    }

    /// Whether it sends a batch.
    pub fn is_batch(&self) -> bool {
        self.field("m") == Some("true")
    }

    /// The messages that it sends, stored or not. Empty unless it is a well-formed send.
    pub fn messages(&self) -> Vec<Content> {
        self.with_frame(|frame| Content::decode(frame).unwrap_or_default())
    }

    /// Whether this account signed it.
    pub fn is_signed_by(&self, access_key: &str, secret_key: &str) -> bool {
        self.with_frame(|frame| Credentials::new(access_key, secret_key).verify(frame))
    }

    /// The language that the client announced, such as `OTHER`, if it is one that 4.5.2 knows.
    pub fn language(&self) -> Option<&'static str> {
        const KNOWN: [&str; 11] = [
            "JAVA", "CPP", "DOTNET", "PYTHON", "DELPHI", "ERLANG", "RUBY", "OTHER", "HTTP", "GO",
            "PHP",
        ];
        let header = &self.bytes[8..self.bytes.len() - self.body.len()];
        match self.format {
            Format::Binary => KNOWN.get(usize::from(header[2])).copied(),
            Format::Json => {
                let header: serde_json::Value = serde_json::from_slice(header).ok()?;
                KNOWN.into_iter().find(|name| header["language"] == *name)
            }
        }
    }

    fn with_frame<R>(&self, read: impl FnOnce(&Frame<'_>) -> R) -> R {
        let mut decoder = Decoder::default();
        decoder.feed(&self.bytes);
        read(&decoder.next_frame().ok().flatten().expect("it was decoded when it arrived"))
    }
}
