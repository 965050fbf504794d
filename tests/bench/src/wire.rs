//! Frames over a blocking socket, for the sink, the floor and the runner.

use std::{
    io::{self, IoSlice, Read, Write},
    net::{TcpStream, ToSocketAddrs},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use bytes::Buf;
use rmq_proto::{
    RequestCode, ResponseCode,
    frame::{Decoder, Encoder, Frame, Head, Kind, Output, Payload},
    request::GetRoute,
    route::{Master, Route, RouteSource},
};

/// How long a server may be silent before it counts as gone.
const SILENCE: Duration = Duration::from_secs(30);

/// The most that one read takes.
pub(crate) const READ_BYTES: usize = 256 << 10;

/// A socket, and the frames read from it.
pub(crate) struct Connection<S> {
    pub(crate) socket: S,
    pub(crate) decoder: Decoder,
    buffer: Vec<u8>,
}

impl<S: Read> Connection<S> {
    pub(crate) fn new(socket: S) -> Self {
        Self { socket, decoder: Decoder::default(), buffer: vec![0; READ_BYTES] }
    }

    /// Feeds the decoder with one read. The end of the stream is an error.
    pub(crate) fn fill(&mut self) -> io::Result<()> {
        let length = self.socket.read(&mut self.buffer)?;
        if length == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.decoder.feed(&self.buffer[..length]);
        Ok(())
    }
}

impl<S: Write> Connection<S> {
    /// Writes all of `output`.
    pub(crate) fn drain(&mut self, output: &mut Output) -> io::Result<()> {
        while !output.is_empty() {
            let mut slices = [IoSlice::new(&[]); 256];
            let count = output.chunks_vectored(&mut slices);
            let written = self.socket.write_vectored(&slices[..count])?;
            output.advance(written);
        }
        Ok(())
    }
}

impl Connection<TcpStream> {
    fn open(address: impl ToSocketAddrs) -> io::Result<Self> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(SILENCE))?;
        Ok(Self::new(socket))
    }

    /// Connects to the first broker of `topic`.
    pub(crate) fn to_broker(name_server: &str, topic: &str) -> Result<(Self, Master)> {
        let decode = |reply: &Frame<'_>| Ok(Route::decode(reply.body, RouteSource::Own)?);
        let route = Self::open(name_server)?
            .call(RequestCode::GET_ROUTE, &GetRoute { topic }, decode)
            .with_context(|| format!("no route for {topic}"))?;
        let master = route.masters.into_iter().next().context("no broker")?;
        Ok((Self::open((master.address.host(), master.address.port()))?, master))
    }

    /// Makes one request, and reads its successful response with `read`.
    pub(crate) fn call<T>(
        &mut self,
        code: RequestCode,
        payload: &impl Payload,
        read: impl Fn(&Frame<'_>) -> Result<T>,
    ) -> Result<T> {
        let mut output = Output::default();
        Encoder::default().encode(Head::request(code, 0), payload, &mut output);
        self.drain(&mut output)?;
        loop {
            self.fill()?;
            if let Some(reply) = self.decoder.next_frame()? {
                return read(succeeded(&reply)?);
            }
        }
    }
}

/// `reply`, unless it is a refusal.
pub(crate) fn succeeded<'a, 'b>(reply: &'a Frame<'b>) -> Result<&'a Frame<'b>> {
    let Head { kind, remark, .. } = &reply.head;
    ensure!(*kind == Kind::Response(ResponseCode::SUCCESS), "{kind:?}: {remark}");
    Ok(reply)
}
