use std::collections::VecDeque;
use std::io::IoSlice;
use std::{fmt, iter};

use bytes::{Buf, Bytes};

/// Below this, copying a body costs less than one more slice in a vectored write.
const SHARE_FROM: usize = 8 << 10;

/// Below this, drained bytes are not worth moving the rest for.
const RECLAIM_FROM: usize = 64 << 10;

/// Where a frame's body goes: an [`Output`], a signature, or a plain buffer.
pub trait Sink {
    /// Appends `bytes`.
    fn copy(&mut self, bytes: &[u8]);

    /// Appends `bytes`, which the sink may hold on to instead of copying.
    fn share(&mut self, bytes: &Bytes) {
        self.copy(bytes);
    }
}

impl Sink for Vec<u8> {
    fn copy(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

/// Encoded frames on their way to a socket. Large bodies are referenced, not copied.
///
/// Drain it through [`Buf`]. Once empty it can be filled again without allocating.
#[derive(Default)]
pub struct Output {
    pub(super) copied: Vec<u8>,
    /// How much of `copied` has been drained.
    position: usize,
    /// Large bodies, each with the index in `copied` that it precedes.
    shared: VecDeque<(usize, Bytes)>,
    shared_len: usize,
}

impl Output {
    /// How many bytes are left to drain.
    #[inline]
    pub fn len(&self) -> usize {
        self.copied.len() - self.position + self.shared_len
    }

    /// Whether nothing is left to drain.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The large bodies that it refers to, and has yet to drain.
    pub fn shared_bodies(&self) -> impl Iterator<Item = &Bytes> {
        self.shared.iter().map(|(_, body)| body)
    }

    /// A copy of the bytes that are left to drain.
    pub fn to_vec(&self) -> Vec<u8> {
        self.chunks().collect::<Vec<_>>().concat()
    }

    /// Gives the room of drained bytes back, also when the output is refilled before it is ever
    /// empty. No more bytes are moved than were drained.
    #[inline]
    fn reclaim(&mut self) {
        let left = self.copied.len() - self.position;
        if left == 0 || self.position >= left.max(RECLAIM_FROM) {
            self.copied.drain(..self.position);
            self.shared.iter_mut().for_each(|(at, _)| *at -= self.position);
            self.position = 0;
        }
    }

    fn chunks(&self) -> impl Iterator<Item = &[u8]> {
        let mut from = self.position;
        let tail = iter::once((self.copied.len(), &[][..]));
        let shared = self.shared.iter().map(|(at, body)| (*at, &body[..]));
        shared
            .chain(tail)
            .flat_map(move |(at, body)| [&self.copied[std::mem::replace(&mut from, at)..at], body])
            .filter(|chunk| !chunk.is_empty())
    }
}

impl Sink for Output {
    #[inline]
    fn copy(&mut self, bytes: &[u8]) {
        self.copied.extend_from_slice(bytes);
    }

    #[inline]
    fn share(&mut self, bytes: &Bytes) {
        if bytes.len() < SHARE_FROM {
            return self.copy(bytes);
        }
        self.shared_len += bytes.len();
        self.shared.push_back((self.copied.len(), bytes.clone()));
    }
}

impl Buf for Output {
    #[inline]
    fn remaining(&self) -> usize {
        self.len()
    }

    #[inline]
    fn chunk(&self) -> &[u8] {
        match self.shared.front() {
            None => &self.copied[self.position..],
            Some((at, body)) if *at == self.position => body,
            Some((at, _)) => &self.copied[self.position..*at],
        }
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let pairs = slices.iter_mut().zip(self.chunks());
        pairs.map(|(slice, chunk)| *slice = IoSlice::new(chunk)).count()
    }

    #[inline]
    fn advance(&mut self, mut count: usize) {
        assert!(count <= self.len(), "advanced past the end of the output");
        while count > 0 {
            let step = count.min(self.chunk().len());
            match self.shared.front_mut() {
                Some((at, body)) if *at == self.position => {
                    body.advance(step);
                    self.shared_len -= step;
                    if body.is_empty() {
                        self.shared.pop_front();
                    }
                }
                _ => self.position += step,
            }
            count -= step;
        }
        self.reclaim();
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Output").field("len", &self.len()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_output_that_is_never_empty_stays_small() {
        let mut output = Output::default();
        output.copy(b"backlog");
        for _ in 0..10_000 {
            output.copy(&[0; 1024]);
            output.advance(1024);
        }
        assert!(output.copied.capacity() <= 4 * RECLAIM_FROM);
    }
}
