//! Frames: `length | format | header length | header | body`, with a JSON or a binary header.

mod binary;
mod decoder;
mod encoder;
mod json;
mod output;
mod payload;
pub(crate) mod sign;

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

pub use binary::FieldWriter;
pub use decoder::Decoder;
pub use encoder::Encoder;
pub use output::{Output, Sink};
pub use payload::{Payload, Raw};

use crate::code::{RequestCode, ResponseCode, Version};
use crate::error::DecodeError;

/// The largest frame, length prefix included. Servers close the connection on a larger one.
pub const MAX_FRAME_SIZE: usize = 16 << 20;

/// The most fields that a decoded header may have.
pub const MAX_FIELDS: usize = 256;

/// How a header is spelled. Servers read both, whichever they write.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// Readable in a packet capture.
    Json = 0,
    /// Smaller and cheaper for both sides.
    #[default]
    Binary = 1,
}

/// Whether a frame asks or answers, and with which code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A request that expects a response.
    Request(RequestCode),
    /// A request that expects none.
    Oneway(RequestCode),
    /// The answer to the request with the same opaque.
    Response(ResponseCode),
}

impl Kind {
    const RESPONSE: i32 = 1;
    const ONEWAY: i32 = 2;

    fn from_wire(code: i32, flag: i32) -> Self {
        if flag & Self::RESPONSE != 0 {
            Self::Response(ResponseCode(code))
        } else if flag & Self::ONEWAY != 0 {
            Self::Oneway(RequestCode(code))
        } else {
            Self::Request(RequestCode(code))
        }
    }

    /// The header's `code` and `flag`.
    pub fn to_wire(self) -> (i32, i32) {
        match self {
            Self::Request(code) => (code.0, 0),
            Self::Oneway(code) => (code.0, Self::ONEWAY),
            Self::Response(code) => (code.0, Self::RESPONSE),
        }
    }
}

/// The part of a header that every frame has.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Head<'a> {
    /// What the frame is.
    pub kind: Kind,
    /// Pairs a response with its request.
    pub opaque: i32,
    /// Free text, such as the reason for a refusal. Empty when absent.
    pub remark: Cow<'a, str>,
}

impl<'a> Head<'a> {
    /// The head of a request that expects a response.
    pub fn request(code: RequestCode, opaque: i32) -> Self {
        Self::new(Kind::Request(code), opaque)
    }

    /// The head of a request that expects none.
    pub fn oneway(code: RequestCode, opaque: i32) -> Self {
        Self::new(Kind::Oneway(code), opaque)
    }

    /// The head of the response to request `opaque`.
    pub fn response(code: ResponseCode, opaque: i32) -> Self {
        Self::new(Kind::Response(code), opaque)
    }

    /// Adds a remark.
    #[must_use]
    pub fn remark(self, remark: impl Into<Cow<'a, str>>) -> Self {
        let remark = remark.into();
        Self { remark, ..self }
    }

    fn new(kind: Kind, opaque: i32) -> Self {
        let remark = Cow::Borrowed("");
        Self { kind, opaque, remark }
    }
}

/// A decoded frame. It borrows from the bytes that it was read from.
#[derive(Clone, PartialEq, Eq)]
pub struct Frame<'a> {
    /// How the header was spelled.
    pub format: Format,
    /// The sender's version.
    pub version: Version,
    /// Kind, opaque and remark.
    pub head: Head<'a>,
    /// The header's `extFields`.
    pub fields: Fields<'a>,
    /// Everything after the header.
    pub body: &'a [u8],
}

impl fmt::Debug for Frame<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Frame")
            .field("head", &self.head)
            .field("fields", &self.fields)
            .field("body_len", &self.body.len())
            .finish_non_exhaustive()
    }
}

/// A header's named text fields, in wire order.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Fields<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

impl<'a> Fields<'a> {
    /// The value of the field `name`. The last duplicate wins, as in Java.
    #[inline]
    pub fn get(&self, name: &str) -> Option<&str> {
        let field = self.0.iter().rfind(|(key, _)| key == name)?;
        Some(&field.1)
    }

    /// The value of a field that must be present.
    #[inline]
    pub fn require(&self, name: &'static str) -> Result<&str, DecodeError> {
        self.get(name).ok_or(DecodeError::MissingField(name))
    }

    /// The parsed value of a field that must be present.
    pub fn parse<T: FromStr<Err: fmt::Display>>(
        &self,
        name: &'static str,
    ) -> Result<T, DecodeError> {
        parse_field(name, self.get(name))
    }

    /// Every name and value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }

    #[inline(always)]
    fn push<T: Into<Cow<'a, str>>>(&mut self, key: T, value: T) -> Result<(), DecodeError> {
        DecodeError::check_limit("field count", self.0.len() + 1, MAX_FIELDS)?;
        if self.0.is_empty() {
            // Enough for a send response without growing.
            self.0 = Vec::with_capacity(8);
        }
        // Unlike `push`, this makes room first, and so builds the pair in its place.
        self.0.extend(std::iter::once_with(|| (key.into(), value.into())));
        Ok(())
    }
}

/// The parsed `value` of a field that must be present.
#[inline]
pub(crate) fn parse_field<T: FromStr<Err: fmt::Display>>(
    name: &'static str,
    value: Option<&str>,
) -> Result<T, DecodeError> {
    let Some(value) = value else { return Err(DecodeError::MissingField(name)) };
    value.parse().map_err(|error| DecodeError::invalid(name, error))
}

/// Shows names only: values may be tokens or users' properties.
impl fmt::Debug for Fields<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter().map(|(key, _)| key)).finish()
    }
}
