//! Batch bodies: `size | 0 | 0 | flag | body | properties` for each message.

use bytes::Bytes;

use crate::error::DecodeError;
use crate::frame::Sink;
use crate::id::MessageId;
use crate::properties;
use crate::reader::Reader;

/// The most entries in a batch: brokers count them in 16 bits.
pub const MAX_ENTRIES: usize = i16::MAX as usize;

/// The most bytes of properties in an entry. Brokers append their own and do not check the sum.
pub const MAX_PROPERTIES_SIZE: usize = properties::MAX_SIZE - 512;

/// The bytes that an id adds to a message's properties.
pub const ID_PROPERTY_SIZE: usize = ID_PREFIX.len() + MessageId::LEN + 1;

const ID_PREFIX: &[u8] = b"UNIQ_KEY\x01";
const FIXED_SIZE: usize = 22;

/// One message to be written into a batch.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    /// The application's flag.
    pub flag: i32,
    /// The body as it is to be stored.
    pub body: &'a Bytes,
    /// Encoded properties, without the id.
    pub properties: &'a str,
    /// The message's id.
    pub id: &'a MessageId,
}

impl Entry<'_> {
    /// The size of an entry with a body and properties of these lengths.
    #[inline]
    pub const fn size(body: usize, properties: usize) -> usize {
        FIXED_SIZE + body + properties + ID_PROPERTY_SIZE
    }

    /// Appends the entry to a batch body.
    #[inline]
    pub fn encode(&self, sink: &mut impl Sink) {
        let size = Self::size(self.body.len(), self.properties.len());
        let mut head = [0; 20];
        head[..4].copy_from_slice(&(size as u32).to_be_bytes());
        head[12..16].copy_from_slice(&self.flag.to_be_bytes());
        head[16..].copy_from_slice(&(self.body.len() as u32).to_be_bytes());
        sink.copy(&head);
        sink.share(self.body);
        sink.copy(&((self.properties.len() + ID_PROPERTY_SIZE) as u16).to_be_bytes());
        sink.copy(self.properties.as_bytes());

        let mut id = [properties::PAIR_END as u8; ID_PROPERTY_SIZE];
        id[..ID_PREFIX.len()].copy_from_slice(ID_PREFIX);
        id[ID_PREFIX.len()..][..MessageId::LEN].copy_from_slice(self.id.digits());
        sink.copy(&id);
    }
}

impl std::fmt::Debug for Entry<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Entry").field("id", self.id).finish_non_exhaustive()
    }
}

/// One message read from a batch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct DecodedEntry<'a> {
    /// The application's flag.
    pub flag: i32,
    /// The body as it was sent.
    pub body: &'a [u8],
    /// Encoded properties, the id among them.
    pub properties: &'a str,
}

impl std::fmt::Debug for DecodedEntry<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DecodedEntry").field("body_len", &self.body.len()).finish_non_exhaustive()
    }
}

/// Walks the entries of a batch body. An error is the last item.
pub fn decode(body: &[u8]) -> impl Iterator<Item = Result<DecodedEntry<'_>, DecodeError>> {
    let mut reader = Some(Reader::new(body, "batch entry"));
    std::iter::from_fn(move || {
        let entry = read_entry(reader.as_mut().filter(|reader| !reader.is_empty())?);
        if entry.is_err() {
            reader = None;
        }
        Some(entry)
    })
}

fn read_entry<'a>(reader: &mut Reader<'a>) -> Result<DecodedEntry<'a>, DecodeError> {
    let size = reader.u32()? as usize;
    reader.bytes(8)?;
    let entry = DecodedEntry {
        flag: reader.i32()?,
        body: reader.long_bytes()?,
        properties: reader.short_text()?,
    };
    if size != FIXED_SIZE + entry.body.len() + entry.properties.len() {
        return Err(DecodeError::invalid("batch entry", "its size is not that of its parts"));
    }
    Ok(entry)
}
