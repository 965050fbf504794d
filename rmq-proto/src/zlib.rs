//! zlib streams, on zlib-rs.

use std::io::{self, Read};

use zlib_rs::{Deflate, DeflateConfig, DeflateFlush, Inflate, InflateFlush, Status};

/// The largest window, so that every stream can be read.
const WINDOW_BITS: u8 = 15;
/// One below zlib's default, which halves a buffer that is cleared for every body. Up to 16 KiB that
/// saves 1 to 4% of the time, and from 64 KiB it costs up to 3%.
const MEMORY_LEVEL: i32 = 7;
const CHUNK_LEN: usize = 32 << 10;

pub(crate) struct Encoder {
    stream: Deflate,
    /// Output passes through here, so that most bodies get one allocation, of their exact size.
    chunk: Vec<u8>,
}

impl Encoder {
    pub(crate) fn new(level: u8) -> Self {
        let config = DeflateConfig { mem_level: MEMORY_LEVEL, ..DeflateConfig::new(level.into()) };
        Self { stream: Deflate::new_with_config(config), chunk: vec![0; CHUNK_LEN] }
    }

    pub(crate) fn compress(&mut self, body: &[u8]) -> Option<Vec<u8>> {
        let (Self { stream, chunk }, mut out) = (self, Vec::new());
        stream.reset();
        loop {
            let rest = &body[stream.total_in() as usize..];
            let status = stream.compress(rest, chunk, DeflateFlush::Finish).ok()?;
            out.extend_from_slice(&chunk[..stream.total_out() as usize - out.len()]);
            match status {
                Status::Ok => {}
                Status::StreamEnd => return Some(out),
                Status::BufError => return None,
            }
        }
    }
}

/// Reads the stream that a body holds, and fails if it is cut short.
pub(crate) struct Decoder<'a> {
    stream: Inflate,
    body: &'a [u8],
}

impl<'a> Decoder<'a> {
    pub(crate) fn new(body: &'a [u8]) -> Self {
        Self { stream: Inflate::new(true, WINDOW_BITS), body }
    }
}

impl Read for Decoder<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let Self { stream, body } = self;
        let (rest, before) = (&body[stream.total_in() as usize..], stream.total_out());
        let status = stream
            .decompress(rest, out, InflateFlush::NoFlush)
            .map_err(|error| io::Error::other(stream.error_message().unwrap_or(error.as_str())))?;
        match stream.total_out() - before {
            0 if status != Status::StreamEnd && !out.is_empty() => {
                Err(io::ErrorKind::UnexpectedEof.into())
            }
            len => Ok(len as usize),
        }
    }
}
