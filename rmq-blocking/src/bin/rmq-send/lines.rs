//! Cuts a stream of bytes into the bodies of messages.

use std::{iter, mem};

use bytes::{Buf, Bytes};

/// One message of the input.
#[derive(Debug, PartialEq)]
pub(crate) struct Line {
    /// Counts from 1, blank lines included.
    pub(crate) number: u64,
    pub(crate) body: Result<Bytes, TooLong>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum TooLong {
    #[error("the line has {size} bytes, over the limit of {limit}")]
    Line { size: u64, limit: usize },
    #[error("the file is over the limit of {limit} bytes")]
    File { limit: usize },
}

/// A line that lies within one chunk shares that chunk's memory. Any other is copied once.
pub(crate) struct Splitter {
    limit: usize,
    number: u64,
    /// The start of a line whose end has not come yet.
    partial: Vec<u8>,
    /// How much more of that line there was. It is too long to send, so it is only counted.
    dropped: u64,
}

impl Splitter {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, number: 0, partial: Vec::new(), dropped: 0 }
    }

    /// The lines that end in `chunk`. Take them all before the next chunk.
    pub(crate) fn split(&mut self, mut chunk: Bytes) -> impl Iterator<Item = Line> {
        iter::from_fn(move || {
            while let Some(end) = memchr::memchr(b'\n', &chunk) {
                let text = chunk.split_to(end);
                chunk.advance(1);
                if let Some(line) = self.end_line(text) {
                    return Some(line);
                }
            }
            self.keep(&mem::take(&mut chunk));
            None
        })
    }

    /// The last line, if it has no line feed.
    pub(crate) fn finish(mut self) -> Option<Line> {
        self.end_line(Bytes::new())
    }

    fn keep(&mut self, piece: &[u8]) {
        self.partial.extend_from_slice(piece);
        // The last byte stays: it may be a carriage return, which does not count.
        if self.partial.len() > self.limit + 1 {
            self.dropped += self.partial.drain(..self.partial.len() - 1).len() as u64;
        }
    }

    fn end_line(&mut self, mut text: Bytes) -> Option<Line> {
        self.number += 1;
        if !self.partial.is_empty() {
            self.keep(&text);
            text = mem::take(&mut self.partial).into();
        }
        if text.ends_with(b"\r") {
            text.truncate(text.len() - 1);
        }
        let size = mem::take(&mut self.dropped) + text.len() as u64;
        let body = if size > self.limit as u64 {
            Err(TooLong::Line { size, limit: self.limit })
        } else if text.iter().all(|byte| matches!(byte, b' ' | b'\t' | b'\r')) {
            return None;
        } else {
            Ok(text)
        };
        Some(Line { number: self.number, body })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_do_not_depend_on_where_chunks_end() {
        let input = b"one\r\n\n \t\r\nfour\r\nfive!\nmuch too long\r\n a\r \n\xff\0\nlast";
        let too_long = |size| Err(TooLong::Line { size, limit: 4 });
        let expected = [
            (1, Ok("one".into())),
            (4, Ok("four".into())),
            (5, too_long(5)),
            (6, too_long(13)),
            (7, Ok(" a\r ".into())),
            (8, Ok(Bytes::from_static(b"\xff\0"))),
            (9, Ok("last".into())),
        ]
        .map(|(number, body)| Line { number, body });

        for size in 1..=input.len() {
            let mut splitter = Splitter::new(4);
            let chunks = input.chunks(size).map(Bytes::from_static);
            let mut lines = Vec::new();
            chunks.for_each(|chunk| lines.extend(splitter.split(chunk)));
            lines.extend(splitter.finish());
            assert_eq!(lines, expected, "in chunks of {size}");
        }
    }

    #[test]
    fn an_endless_line_is_not_held() {
        let (mut splitter, chunk) = (Splitter::new(1000), Bytes::from(vec![b'x'; 100]));
        for _ in 0..1000 {
            assert_eq!(splitter.split(chunk.clone()).next(), None);
        }
        assert!(splitter.partial.capacity() < 4000);
        assert_eq!(
            splitter.finish().unwrap().body,
            Err(TooLong::Line { size: 100_000, limit: 1000 })
        );
    }
}
