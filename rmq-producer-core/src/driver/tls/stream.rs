//! A rustls session over any [`Socket`].

use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::task::{Context, Poll, ready};

use rustls::ClientConnection;

use crate::socket::Socket;

pub(in crate::driver) struct TlsStream<S> {
    socket: S,
    session: ClientConnection,
}

impl<S: Socket> TlsStream<S> {
    pub(super) async fn handshake(socket: S, session: ClientConnection) -> io::Result<Self> {
        let mut stream = Self { socket, session };
        poll_fn(|cx| {
            loop {
                ready!(stream.poll_flush(cx))?;
                if !stream.session.is_handshaking() {
                    return Poll::Ready(Ok(()));
                }
                if ready!(stream.poll_decrypt(cx))? == 0 {
                    let reason = "the server hung up during the TLS handshake; it may not speak TLS, or may want a client certificate";
                    return Poll::Ready(Err(io::Error::new(ErrorKind::InvalidData, reason)));
                }
            }
        })
        .await?;
        Ok(stream)
    }

    /// Feeds the session one read from the socket, and returns its length.
    fn poll_decrypt(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let len =
            ready!(to_poll(self.session.read_tls(&mut Blocking { socket: &mut self.socket, cx })))?;
        let result = self.session.process_new_packets();
        // The session may have an alert or a key update to send, which need not be waited for.
        let _ = self.poll_flush(cx);
        Poll::Ready(
            result
                .map(|_| len)
                .map_err(|error| io::Error::new(ErrorKind::InvalidData, format!("TLS: {error}"))),
        )
    }
}

impl<S: Socket> Socket for TlsStream<S> {
    fn assume_readable(&mut self) {
        self.socket.assume_readable();
    }

    fn set_low_water_mark(&mut self, bytes: usize) -> bool {
        self.socket.set_low_water_mark(bytes)
    }

    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        loop {
            if let Poll::Ready(result) = to_poll(self.session.reader().read(buffer)) {
                return Poll::Ready(result);
            }
            if ready!(self.poll_decrypt(cx))? == 0 {
                return Poll::Ready(Ok(0));
            }
        }
    }

    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_flush(cx))?;
        Poll::Ready(self.session.writer().write_vectored(slices))
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.session.wants_write() {
            if ready!(to_poll(
                self.session.write_tls(&mut Blocking { socket: &mut self.socket, cx })
            ))? == 0
            {
                return Poll::Ready(Err(ErrorKind::WriteZero.into()));
            }
        }
        Poll::Ready(Ok(()))
    }
}

/// A socket behind the `std::io` traits that rustls wants, with `WouldBlock` for `Pending`.
struct Blocking<'a, 'b, S> {
    socket: &'a mut S,
    cx: &'a mut Context<'b>,
}

impl<S: Socket> Read for Blocking<'_, '_, S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        from_poll(self.socket.poll_read(self.cx, buffer))
    }
}

impl<S: Socket> Write for Blocking<'_, '_, S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        from_poll(self.socket.poll_write(self.cx, slices))
    }

    fn flush(&mut self) -> io::Result<()> {
        from_poll(self.socket.poll_flush(self.cx))
    }
}

fn from_poll<T>(poll: Poll<io::Result<T>>) -> io::Result<T> {
    match poll {
        Poll::Ready(result) => result,
        Poll::Pending => Err(ErrorKind::WouldBlock.into()),
    }
}

fn to_poll<T>(result: io::Result<T>) -> Poll<io::Result<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Poll::Pending,
        result => Poll::Ready(result),
    }
}
