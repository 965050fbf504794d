//! The byte stream that a driver is given.

use std::io::{self, IoSlice};
use std::task::{Context, Poll, ready};

use bytes::Buf;

/// A non-blocking byte stream. `Pending` means that the waker will be woken when it is worth
/// trying again.
pub trait Socket: 'static {
    /// Reads into `buffer`. Zero means that the peer has closed.
    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>>;

    /// Writes from the start of `slices`.
    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>>;

    /// Passes on whatever was written into a buffer of the socket's own.
    fn poll_flush(&mut self, _cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// Has the next read ask the system, for a socket that otherwise waits for its runtime to report
    /// input. This is called before a response is judged late, since after a stop of the process a
    /// runtime may fire its timers first; and before a failed connection is given up.
    fn assume_readable(&mut self) {}

    /// Asks not to be woken for input until `bytes` of it wait, or the peer has closed. Returns
    /// whether the socket heeds that. A read that follows [`assume_readable`](Self::assume_readable)
    /// must give what waits, however little.
    ///
    /// It is raised for a millisecond at a time, while many responses are about to come.
    fn set_low_water_mark(&mut self, _bytes: usize) -> bool {
        false
    }
}

impl<S: Socket + ?Sized> Socket for Box<S> {
    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        (**self).poll_read(cx, buffer)
    }

    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        (**self).poll_write(cx, slices)
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        (**self).poll_flush(cx)
    }

    fn assume_readable(&mut self) {
        (**self).assume_readable();
    }

    fn set_low_water_mark(&mut self, bytes: usize) -> bool {
        (**self).set_low_water_mark(bytes)
    }
}

pub(crate) fn poll_write_all(
    socket: &mut impl Socket,
    cx: &mut Context<'_>,
    bytes: &mut impl Buf,
) -> Poll<io::Result<()>> {
    while bytes.has_remaining() {
        let written = if bytes.chunk().len() == bytes.remaining() {
            socket.poll_write(cx, &[IoSlice::new(bytes.chunk())])
        } else {
            let mut slices = [IoSlice::new(&[]); 64];
            let count = bytes.chunks_vectored(&mut slices);
            socket.poll_write(cx, &slices[..count])
        };
        match ready!(written)? {
            0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
            len => bytes.advance(len),
        }
    }
    socket.poll_flush(cx)
}
