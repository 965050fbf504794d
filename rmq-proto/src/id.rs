use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::ops::Deref;
use std::str::FromStr;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use crate::error::DecodeError;

/// The id that a producer gives a message: its `UNIQ_KEY`, which consumers see as the message id.
///
/// It is 32 upper-case hex digits, and dereferences to them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
// Unaligned, it would lie one byte into a `Result`, and every move of that would stall.
#[repr(align(8))]
pub struct MessageId([u8; Self::LEN]);

impl MessageId {
    /// The number of digits.
    pub const LEN: usize = 32;

    /// An id in Java's layout, from which Apache's tools read the time back: ten bytes that name
    /// the producer, the milliseconds since the month began, and a counter.
    #[inline]
    pub fn new(producer: [u8; 10], millis_in_month: u32, counter: u16) -> Self {
        let mut raw = [0; 16];
        raw[..10].copy_from_slice(&producer);
        raw[10..14].copy_from_slice(&millis_in_month.to_be_bytes());
        raw[14..].copy_from_slice(&counter.to_be_bytes());

        let mut digits = [0; Self::LEN];
        for (pair, byte) in digits.as_chunks_mut().0.iter_mut().zip(raw) {
            *pair = hex(byte);
        }
        Self(digits)
    }

    /// The id that differs from this one only in its counter.
    #[inline]
    #[must_use]
    pub fn with_counter(mut self, counter: u16) -> Self {
        self.0[Self::LEN - 4..].copy_from_slice(counter.to_be_bytes().map(hex).as_flattened());
        self
    }

    /// The id as text.
    #[inline]
    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).expect("hex digits are ASCII")
    }

    #[inline]
    pub(crate) fn digits(&self) -> &[u8; Self::LEN] {
        &self.0
    }
}

/// Arithmetic is vectorized, and a table would not be.
#[inline]
fn hex(byte: u8) -> [u8; 2] {
    [byte >> 4, byte & 0xF].map(|nibble| nibble + if nibble < 10 { b'0' } else { b'A' - 10 })
}

/// Reads what `Display` wrote. Lower case and surrounding white space do no harm.
impl FromStr for MessageId {
    type Err = DecodeError;

    fn from_str(text: &str) -> Result<Self, DecodeError> {
        let digits = <[u8; Self::LEN]>::try_from(text.trim().as_bytes()).ok();
        digits
            .filter(|digits| digits.iter().all(u8::is_ascii_hexdigit))
            .map(|digits| Self(digits.map(|digit| digit.to_ascii_uppercase())))
            .ok_or_else(|| DecodeError::invalid("message id", "it is not 32 hex digits"))
    }
}

impl Deref for MessageId {
    type Target = str;

    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self)
    }
}

impl fmt::Debug for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self)
    }
}

/// The id that a broker gives a stored message: where in which commit log it lies.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct OffsetId {
    /// The broker's advertised address.
    pub broker: SocketAddr,
    /// The message's position in the commit log.
    pub commit_log_offset: u64,
}

impl FromStr for OffsetId {
    type Err = DecodeError;

    fn from_str(text: &str) -> Result<Self, DecodeError> {
        let invalid = || DecodeError::invalid("offset id", "it is not 32 or 56 hex digits");
        if !matches!(text.len(), 32 | 56) {
            return Err(invalid());
        }
        let number = |digits: &[u8]| {
            let add = |sum: u128, digit: &u8| {
                Some(sum << 4 | u128::from(char::from(*digit).to_digit(16)?))
            };
            digits.iter().try_fold(0, add).ok_or_else(invalid)
        };
        let (ip, rest) = text.as_bytes().split_at(text.len() - 24);
        let (port, offset) = rest.split_at(8);
        let ip = match ip.len() {
            8 => IpAddr::from((number(ip)? as u32).to_be_bytes()),
            _ => IpAddr::from(number(ip)?.to_be_bytes()),
        };
        let port = u16::try_from(number(port)?);
        let port = port.map_err(|_| DecodeError::invalid("offset id", "its port is over 65535"))?;
        Ok(Self { broker: SocketAddr::new(ip, port), commit_log_offset: number(offset)? as u64 })
    }
}

impl fmt::Display for OffsetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.broker.ip() {
            IpAddr::V4(ip) => write!(f, "{:08X}", ip.to_bits())?,
            IpAddr::V6(ip) => write!(f, "{:032X}", ip.to_bits())?,
        }
        write!(f, "{:08X}{:016X}", self.broker.port(), self.commit_log_offset)
    }
}

/// What a broker hands out for a timer message, so that it can be recalled.
///
/// To keep one for later, store its `Display` form and [parse](str::parse) it back.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RecallHandle {
    encoded: String,
    topic: String,
    broker: String,
}

impl RecallHandle {
    /// The handle as the broker spelled it.
    pub fn as_str(&self) -> &str {
        &self.encoded
    }

    /// The message's topic, with its namespace.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The name of the broker that holds the message.
    pub fn broker(&self) -> &str {
        &self.broker
    }
}

impl FromStr for RecallHandle {
    type Err = DecodeError;

    fn from_str(encoded: &str) -> Result<Self, DecodeError> {
        const WHAT: &str = "recall handle";
        let encoded = encoded.trim();
        DecodeError::check_limit(WHAT, encoded.len(), 4096)?;
        let raw = BASE64_URL_SAFE_NO_PAD.decode(encoded.trim_end_matches('='));
        let raw = raw.map_err(|error| DecodeError::invalid(WHAT, error))?;
        let text = String::from_utf8(raw).map_err(|error| DecodeError::invalid(WHAT, error))?;
        match text.split(' ').collect::<Vec<_>>()[..] {
            ["v1", topic, broker, _time, _id, ..] => Ok(Self {
                encoded: encoded.to_owned(),
                topic: topic.to_owned(),
                broker: broker.to_owned(),
            }),
            _ => Err(DecodeError::invalid(WHAT, "it is not of version 1")),
        }
    }
}

impl fmt::Display for RecallHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.encoded)
    }
}
