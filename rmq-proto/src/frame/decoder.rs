use super::{Format, Frame, MAX_FRAME_SIZE, binary, json};
use crate::error::DecodeError;
use crate::reader::Reader;

/// A buffer that one large frame grew is given back once it is empty.
const KEPT_CAPACITY: usize = 256 << 10;

/// Cuts a byte stream into frames, however the stream was split.
///
/// Memory grows with the bytes fed, never with a length that a frame claims.
#[derive(Default)]
pub struct Decoder {
    buffer: Vec<u8>,
    consumed: usize,
}

impl Decoder {
    /// Appends bytes from the stream.
    #[inline]
    pub fn feed(&mut self, bytes: &[u8]) {
        self.buffer.drain(..self.consumed);
        self.consumed = 0;
        if self.buffer.is_empty() {
            self.buffer.shrink_to(KEPT_CAPACITY);
        }
        self.buffer.extend_from_slice(bytes);
    }

    /// The next frame, or `None` until all of it has been fed.
    ///
    /// After an error the stream cannot be trusted, and the connection should be closed.
    #[inline]
    pub fn next_frame(&mut self) -> Result<Option<Frame<'_>>, DecodeError> {
        let Some((len, rest)) = self.buffer[self.consumed..].split_first_chunk() else {
            return Ok(None);
        };
        let len = u32::from_be_bytes(*len) as usize;
        DecodeError::check_limit("frame size", len.saturating_add(4), MAX_FRAME_SIZE)?;
        let Some(frame) = rest.get(..len) else {
            return Ok(None);
        };
        self.consumed += 4 + len;

        let mut reader = Reader::new(frame, "frame");
        let [format, high, middle, low] = reader.array()?;
        let header = reader.bytes(u32::from_be_bytes([0, high, middle, low]) as usize)?;
        let body = &frame[4 + header.len()..];
        match format {
            _ if format == Format::Json as u8 => json::decode(header, body).map(Some),
            _ if format == Format::Binary as u8 => binary::decode(header, body).map(Some),
            _ => Err(DecodeError::invalid("header format", format)),
        }
    }

    /// How many bytes have been fed but not yet returned as frames.
    pub fn pending(&self) -> usize {
        self.buffer.len() - self.consumed
    }
}

impl std::fmt::Debug for Decoder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Decoder").field("pending", &self.pending()).finish()
    }
}
