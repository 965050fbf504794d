//! One connection to a name server or broker. On a socket, one thread reads and one writes.

use std::collections::BTreeMap;
use std::error::Error;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use rmq_proto::DecodeError;
use rmq_proto::frame::{Decoder, Frame};

use crate::model::ConnectionId;
use crate::net::{CLOSE_CHECK, Monitor, Socket, lock};
use crate::script::{Outgoing, Timing};
use crate::state::{ServerId, State};
use crate::{Reply, Request};

pub(crate) struct Connection<'a> {
    pub(crate) state: &'a Monitor<State>,
    pub(crate) server: ServerId,
    pub(crate) id: ConnectionId,
}

impl Connection<'_> {
    pub(crate) fn serve(&self, socket: &Socket) {
        let (sender, receiver) = mpsc::channel();
        let write = move |delay, outgoing| sender.send((Instant::now() + delay, outgoing)).is_ok();
        self.state.update(|state| state.node(self.server).accept(self.id, Box::new(write)));
        // Like a real server, this one meets any error by closing the connection.
        thread::scope(|scope| {
            scope.spawn(move || {
                write_when_due(socket, &receiver).ok();
                socket.close();
            });
            self.read_requests(socket).ok();
            self.state.update(|state| state.disconnect(self.server, self.id));
        });
    }

    fn read_requests(&self, socket: &Socket) -> Result<(), Box<dyn Error + Send + Sync>> {
        let mut reader = BufReader::with_capacity(64 << 10, socket);
        let mut decoder = Decoder::default();
        loop {
            let mut prefix = [0; 4];
            reader.read_exact(&mut prefix)?;
            let mut bytes = begin_frame(&mut decoder, prefix)?;
            reader.read_exact(&mut bytes[4..])?;

            let is_running = || !self.state.read(|state| state.nodes[&self.server].paused);
            while !socket.is_closed() && !self.state.wait(CLOSE_CHECK, is_running) {}
            if socket.is_closed() || !self.handle(&mut decoder, bytes)? {
                return Ok(());
            }
        }
    }

    /// Deals with the frame that [`begin_frame`] began. Gives whether to read on.
    pub(crate) fn handle(
        &self,
        decoder: &mut Decoder,
        bytes: Vec<u8>,
    ) -> Result<bool, Box<dyn Error + Send + Sync>> {
        decoder.feed(&bytes[4..]);
        let frame = decoder.next_frame()?.ok_or("the frame is incomplete")?;
        let now = self.state.read(|state| state.clock.now());
        let request = Request::new(self.id, &frame, bytes.into(), now);
        let intercepted = self.intercept(&request);
        Ok(self.state.update(|state| self.answer(state, &frame, request, intercepted)))
    }

    /// Runs outside the cluster's lock, so that an interceptor can use the cluster.
    fn intercept(&self, request: &Request) -> Option<Reply> {
        request.code()?;
        let interceptor =
            self.state.read(|state| state.nodes[&self.server].script.interceptor.clone())?;
        panic::catch_unwind(AssertUnwindSafe(|| lock(&interceptor)(request))).unwrap_or_else(
            |panic| {
                self.state.update(|state| _ = state.panic.get_or_insert(panic));
                Some(Reply::close())
            },
        )
    }

    /// Logs, carries out and answers in one step, so that whoever sees one of them sees all.
    /// Gives whether to read on.
    fn answer(
        &self,
        state: &mut State,
        frame: &Frame<'_>,
        request: Request,
        intercepted: Option<Reply>,
    ) -> bool {
        let node = state.node(self.server);
        let reply = intercepted.or_else(|| node.script.next(request.code()?));
        let reply = reply.unwrap_or_else(Reply::normal);
        node.log.push(request);

        let own = reply.carry_out.then(|| state.handle(self.server, self.id, frame)).flatten();
        let timing = reply.timing;
        let outgoing = reply.outgoing(frame, own, state.dialect(self.server));
        let node = state.node(self.server);
        match (outgoing, timing) {
            (None, _) => true,
            (Some(Outgoing::Close), Timing::Now) => false,
            (Some(outgoing), Timing::Now) => node.send(self.id, Duration::ZERO, outgoing),
            (Some(outgoing), Timing::After(delay)) => node.send(self.id, delay, outgoing),
            (Some(outgoing), Timing::Held) => {
                node.held.push((self.id, outgoing));
                true
            }
        }
    }
}

/// A buffer that starts with `prefix`, and has room for the rest of that frame.
pub(crate) fn begin_frame(decoder: &mut Decoder, prefix: [u8; 4]) -> Result<Vec<u8>, DecodeError> {
    // The decoder checks the claimed length.
    decoder.feed(&prefix);
    decoder.next_frame()?;
    let mut bytes = vec![0; 4 + u32::from_be_bytes(prefix) as usize];
    bytes[..4].copy_from_slice(&prefix);
    Ok(bytes)
}

/// Writes until the reader ends, or until it is told to close.
fn write_when_due(socket: &Socket, receiver: &Receiver<(Instant, Outgoing)>) -> io::Result<()> {
    let mut writer = BufWriter::new(socket);
    let mut waiting = BTreeMap::<(Instant, u64), Outgoing>::new();
    let mut arrivals = 0..;
    loop {
        let next = waiting.first_key_value();
        let wait = next.map_or(Duration::MAX, |((due, _), _)| *due - Instant::now().min(*due));
        let first = match receiver.recv_timeout(wait) {
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
            received => received.ok(),
        };
        let received = first.into_iter().chain(receiver.try_iter()).zip(&mut arrivals);
        waiting.extend(received.map(|((due, outgoing), arrival)| ((due, arrival), outgoing)));

        let now = Instant::now();
        while let Some(entry) = waiting.first_entry().filter(|entry| entry.key().0 <= now) {
            match entry.remove() {
                Outgoing::Bytes(bytes) => writer.write_all(&bytes)?,
                Outgoing::Close => return writer.flush(),
            }
        }
        writer.flush()?;
    }
}
