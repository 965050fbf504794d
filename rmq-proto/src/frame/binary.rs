//! The binary header (Java's `RocketMQSerializable`).

use super::{Fields, Format, Frame, Head, Kind};
use crate::code::Version;
use crate::error::DecodeError;
use crate::reader::Reader;

/// `LanguageCode.OTHER`. Servers before 4.9.4 do not know `RUST`.
const LANGUAGE: u8 = 7;

/// Collects a header's fields in their binary form, with no allocation for each.
///
/// A field with an empty value is left out. Servers read one in a binary header as null, and then
/// compute a signature over the text `null`.
#[derive(Clone, Default)]
pub struct FieldWriter(Vec<u8>);

impl FieldWriter {
    /// Adds a text field.
    // Inlined, the copies of constant names and values need no calls.
    #[inline(always)]
    pub fn text(&mut self, name: &str, value: &str) {
        if !value.is_empty() {
            self.begin(name, value.len());
            self.0.extend_from_slice(value.as_bytes());
        }
    }

    /// Adds a text field whose value is `parts`, end to end.
    #[inline(always)]
    pub fn joined<'a>(&mut self, name: &str, parts: impl IntoIterator<Item = &'a str>) {
        let before = self.0.len();
        self.begin(name, 0);
        let start = self.0.len();
        parts.into_iter().for_each(|part| self.0.extend_from_slice(part.as_bytes()));
        match (self.0.len() - start) as u32 {
            0 => self.0.truncate(before),
            len => self.0[start - 4..start].copy_from_slice(&len.to_be_bytes()),
        }
    }

    /// Adds an integer field.
    #[inline(always)]
    pub fn number(&mut self, name: &str, value: impl itoa::Integer) {
        match itoa::Buffer::new().format(value) {
            // Most are one digit, and a copy of a known length needs no call.
            digit if digit.len() == 1 => {
                self.begin(name, 1);
                self.0.push(digit.as_bytes()[0]);
            }
            digits => self.text(name, digits),
        }
    }

    /// Adds a `true` or `false` field.
    #[inline(always)]
    pub fn boolean(&mut self, name: &str, value: bool) {
        if value { self.text(name, "true") } else { self.text(name, "false") }
    }

    /// Writes all that precedes a value of `len` bytes.
    #[inline(always)]
    fn begin(&mut self, name: &str, len: usize) {
        let len @ [a, b, c, d] = (len as u32).to_be_bytes();
        // A send's fields are named by letters.
        if let [letter] = *name.as_bytes() {
            return self.0.extend_from_slice(&[0, 1, letter, a, b, c, d]);
        }
        self.0.extend_from_slice(&(name.len() as u16).to_be_bytes());
        self.0.extend_from_slice(name.as_bytes());
        self.0.extend_from_slice(&len);
    }

    #[inline]
    pub(super) fn reset_to(&mut self, other: &Self) {
        self.0.clone_from(&other.0);
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut reader = FieldReader::new(&self.0);
        std::iter::from_fn(move || reader.field().ok())
    }
}

impl std::fmt::Debug for FieldWriter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.iter().map(|(key, _)| key)).finish()
    }
}

#[inline(always)]
pub(super) fn encode(head: &Head<'_>, version: Version, fields: &FieldWriter, out: &mut Vec<u8>) {
    let (code, flag) = head.kind.to_wire();
    let mut fixed = [0; 17];
    fixed[..2].copy_from_slice(&(code as i16).to_be_bytes());
    fixed[2] = LANGUAGE;
    fixed[3..5].copy_from_slice(&(version.0 as i16).to_be_bytes());
    fixed[5..9].copy_from_slice(&head.opaque.to_be_bytes());
    fixed[9..13].copy_from_slice(&flag.to_be_bytes());
    fixed[13..].copy_from_slice(&(head.remark.len() as u32).to_be_bytes());
    out.extend_from_slice(&fixed);
    out.extend_from_slice(head.remark.as_bytes());
    out.extend_from_slice(&(fields.0.len() as u32).to_be_bytes());
    out.extend_from_slice(&fields.0);
}

#[inline]
pub(super) fn decode<'a>(header: &'a [u8], body: &'a [u8]) -> Result<Frame<'a>, DecodeError> {
    let mut reader = Reader::new(header, "binary header");
    let code = i16::from_be_bytes(reader.array()?);
    let _language = reader.u8()?;
    let version = i16::from_be_bytes(reader.array()?);
    let opaque = reader.i32()?;
    let kind = Kind::from_wire(code.into(), reader.i32()?);
    let remark = reader.long_text()?.into();

    let mut reader = FieldReader::new(reader.long_bytes()?);
    let mut fields = Fields::default();
    while !reader.bytes.is_empty() {
        let (key, value) = reader.field()?;
        fields.push(key, value)?;
    }
    Ok(Frame {
        format: Format::Binary,
        version: Version(version.into()),
        head: Head { kind, opaque, remark },
        fields,
        body,
    })
}

/// Reads what a [`FieldWriter`] holds.
struct FieldReader<'a> {
    bytes: Reader<'a>,
    /// The same bytes if they are UTF-8 throughout, and else empty. They mostly are, lengths
    /// included, and one check of the whole costs far less than one for each name and value.
    text: &'a str,
}

impl<'a> FieldReader<'a> {
    #[inline]
    fn new(fields: &'a [u8]) -> Self {
        let text = str::from_utf8(fields).unwrap_or_default();
        Self { bytes: Reader::new(fields, "header field"), text }
    }

    #[inline(always)]
    fn field(&mut self) -> Result<(&'a str, &'a str), DecodeError> {
        let name_len = self.bytes.u16()?;
        let name = self.text(name_len.into())?;
        let value_len = self.bytes.u32()?;
        Ok((name, self.text(value_len as usize)?))
    }

    #[inline(always)]
    fn text(&mut self, len: usize) -> Result<&'a str, DecodeError> {
        let start = self.text.len().wrapping_sub(self.bytes.len());
        match self.text.get(start..start.wrapping_add(len)) {
            Some(checked) => self.bytes.bytes(len).map(|_| checked),
            None => self.bytes.text(len),
        }
    }
}
