//! Reads a stream as UTF-8, and refuses one that is not lines of text.

use std::collections::VecDeque;
use std::io::{self, BufRead, Read};

use bytes::{Bytes, BytesMut};
use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::memchr;

const CHUNK_SIZE: usize = 64 << 10;
const MOST_USED_BUFFERS: usize = 64;
/// More than any one message can hold.
pub(crate) const LONGEST_MESSAGE: u64 = 16 << 20;

#[derive(Debug, thiserror::Error)]
enum NotLines {
    #[error(
        "it has a NUL byte at offset {0}, so it is binary, or UTF-16 with no byte-order mark; \
         send it whole with --file, or convert it to UTF-8"
    )]
    Nul(u64),
    #[error(
        "it has carriage returns and no line feed; send it whole with --file, or convert it \
         with `tr '\\r' '\\n'`"
    )]
    OnlyCarriageReturns,
}

/// A stream of text, in chunks as they arrive.
pub(crate) struct Text<'a> {
    source: Box<dyn Read + 'a>,
    buffer: BytesMut,
    /// Earlier buffers, oldest first. New memory would cost a page fault for every few lines.
    used: VecDeque<BytesMut>,
    offset: u64,
    endings: Endings,
}

/// What the stream has shown of its line endings.
enum Endings {
    None,
    CarriageReturn { offset: u64 },
    LineFeed,
}

impl<'a> Text<'a> {
    pub(crate) fn new(mut source: impl BufRead + 'a) -> io::Result<Self> {
        // The decoder waits for three bytes, which would hold back a first line of one letter.
        let may_have_mark = matches!(source.fill_buf()?, [0xEF | 0xFE | 0xFF, ..]);
        let source: Box<dyn Read> = if may_have_mark {
            Box::new(
                DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source),
            )
        } else {
            Box::new(source)
        };
        let (buffer, used) = Default::default();
        Ok(Self { source, buffer, used, offset: 0, endings: Endings::None })
    }

    /// Gives `None` at the end.
    pub(crate) fn next_chunk(&mut self) -> io::Result<Option<Bytes>> {
        if self.buffer.is_empty() {
            self.renew_buffer();
        }
        let count = loop {
            match self.source.read(&mut self.buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => break result?,
            }
        };
        let chunk = self.buffer.split_to(count).freeze();
        self.inspect(&chunk).map_err(|cause| io::Error::new(io::ErrorKind::InvalidData, cause))?;
        Ok((count > 0).then_some(chunk))
    }

    fn renew_buffer(&mut self) {
        if self.used.front_mut().is_some_and(|oldest| oldest.try_reclaim(CHUNK_SIZE)) {
            std::mem::swap(&mut self.buffer, &mut self.used[0]);
            self.used.rotate_left(1);
        } else if self.used.len() < MOST_USED_BUFFERS && self.offset > 0 {
            self.used.push_back(std::mem::take(&mut self.buffer));
        }
        self.buffer.resize(CHUNK_SIZE, 0);
    }

    /// An empty chunk is the end.
    fn inspect(&mut self, chunk: &[u8]) -> Result<(), NotLines> {
        let find = |byte| memchr(byte, chunk).map(|index| self.offset + index as u64);
        if let Some(offset) = find(0) {
            return Err(NotLines::Nul(offset));
        }
        if find(b'\n').is_some() {
            self.endings = Endings::LineFeed;
        } else if let (Endings::None, Some(offset)) = (&self.endings, find(b'\r')) {
            self.endings = Endings::CarriageReturn { offset };
        }
        self.offset += chunk.len() as u64;
        let is_all_known = chunk.is_empty() || self.offset > LONGEST_MESSAGE;
        match self.endings {
            // One at the very end leaves no doubt about what the message is.
            Endings::CarriageReturn { offset } if is_all_known && offset + 1 < self.offset => {
                Err(NotLines::OnlyCarriageReturns)
            }
            _ => Ok(()),
        }
    }
}
