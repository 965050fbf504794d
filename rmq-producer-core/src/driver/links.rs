//! The task's sockets, moving bytes between each and the core.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Instant;

use bytes::Bytes;
use rmq_proto::frame::Output;
use rustc_hash::FxHashMap;

use super::low_water::{Level, LowWaterMark};
use super::mailbox::Mailbox;
use crate::machine::{ConnectionId, Machine, earlier};
use crate::socket::{Socket, poll_write_all};

/// A server that floods a connection gets this many reads before everything else has its turn.
const READS_PER_TURN: usize = 8;
const READ_BUFFER: usize = 64 << 10;

/// `C` is the future that opens an `S`.
pub(super) struct Links<S, C> {
    links: FxHashMap<ConnectionId, Link<S, C>>,
    /// Which sockets have woken the task, so that it makes no system call on the others.
    woken: Arc<Mailbox<Vec<ConnectionId>>>,
    /// Empty between turns; kept for its capacity.
    due: Vec<ConnectionId>,
    /// The links whose low-water mark is raised, or is about to be.
    marked: Vec<ConnectionId>,
    read_buffer: Vec<u8>,
}

struct Link<S, C> {
    state: State<S, C>,
    waker: Waker,
    low_water: LowWaterMark,
    unwritten: Option<Output>,
    /// The bodies in that write. Their messages may end first, and the last to let go of a body
    /// runs its destructor.
    bodies: Vec<Bytes>,
}

enum State<S, C> {
    Connecting(C),
    Open(S),
}

struct LinkWaker(ConnectionId, Arc<Mailbox<Vec<ConnectionId>>>);

impl Wake for LinkWaker {
    #[inline]
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    #[inline]
    fn wake_by_ref(self: &Arc<Self>) {
        self.1.post(|woken| woken.push(self.0), |_| true);
    }
}

impl<S: Socket, C: Future<Output = io::Result<S>> + Unpin> Links<S, C> {
    pub(super) fn new() -> Self {
        let (links, woken, due, marked) = Default::default();
        Self { links, woken, due, marked, read_buffer: vec![0; READ_BUFFER] }
    }

    #[cold]
    pub(super) fn connect(&mut self, id: ConnectionId, connecting: C) {
        let waker = Waker::from(Arc::new(LinkWaker(id, self.woken.clone())));
        waker.wake_by_ref();
        let (state, low_water) = (State::Connecting(connecting), LowWaterMark::default());
        self.links
            .insert(id, Link { state, waker, low_water, unwritten: None, bodies: Vec::new() });
    }

    /// Does whatever the sockets have become ready for. With `tries_all`, none is taken at its word.
    #[inline(always)]
    pub(super) fn advance<T>(&mut self, waker: &Waker, machine: &mut Machine<T>, tries_all: bool) {
        {
            let mut woken = self.woken.lock();
            std::mem::swap(&mut woken.value, &mut self.due);
            let sleeper = woken.stay_awake().filter(|old| old.will_wake(waker));
            woken.sleep(sleeper.unwrap_or_else(|| waker.clone()));
        }
        if tries_all {
            self.links.values_mut().for_each(Link::assume_readable);
            self.due.extend(self.links.keys());
        }
        for id in &self.marked {
            // Nothing is judged late while its response lies under a mark.
            let is_judging = machine.next_timeout().is_some_and(|time| time <= machine.now());
            if let Some(link) = self.links.get_mut(id)
                && (is_judging || link.low_water.is_due(machine.now()))
            {
                link.assume_readable();
                self.due.push(*id);
            }
        }
        self.due.sort_unstable();
        self.due.dedup();
        while let Some(id) = self.due.pop() {
            let Some(link) = self.links.get_mut(&id) else { continue };
            let result = link.advance(id, machine, &mut self.read_buffer).map(|received| {
                if received > 0 && link.low_water.note_read(machine.now(), machine.queue_on(id)) {
                    self.marked.push(id);
                }
            });
            self.check(id, machine, result);
        }
    }

    /// Fits the low-water marks to the brokers' queues. Gives the time by which to
    /// [`advance`](Self::advance), though no socket wakes the task.
    #[inline]
    pub(super) fn adjust_marks<T>(&mut self, machine: &Machine<T>) -> Option<Instant> {
        let mut first = None;
        self.marked.retain(|id| {
            let link = self.links.get_mut(id);
            let until = link.and_then(|it| it.adjust_mark(machine.now(), machine.queue_on(*id)));
            first = earlier(first, until);
            until.is_some()
        });
        first
    }

    #[inline]
    pub(super) fn transmit<T>(
        &mut self,
        id: ConnectionId,
        output: Output,
        machine: &mut Machine<T>,
    ) {
        let Some(link) = self.links.get_mut(&id) else { return };
        link.unwritten = Some(output);
        let result = link.write(id, machine).map(|()| {
            if let Some(rest) = &link.unwritten {
                link.bodies.extend(rest.shared_bodies().cloned());
            }
        });
        self.check(id, machine, result);
    }

    #[cold]
    pub(super) fn disconnect<T>(&mut self, id: ConnectionId, machine: &mut Machine<T>) {
        if let Some(mut link) = self.links.remove(&id) {
            link.unwritten = None;
            link.release_bodies(machine);
        }
    }

    pub(super) fn disconnect_all<T>(&mut self, machine: &mut Machine<T>) {
        let ids: Vec<_> = self.links.keys().copied().collect();
        ids.into_iter().for_each(|id| self.disconnect(id, machine));
    }

    /// An error ends the link.
    #[inline(always)]
    fn check<T>(&mut self, id: ConnectionId, machine: &mut Machine<T>, result: io::Result<()>) {
        if let Err(error) = result {
            // A write may fail before the runtime has reported the server's last responses.
            if let Some(link) = self.links.get_mut(&id) {
                link.assume_readable();
                let _ = link.read(id, machine, &mut self.read_buffer);
            }
            self.disconnect(id, machine);
            machine.handle_closed(id, error);
        }
    }
}

impl<S: Socket, C: Future<Output = io::Result<S>> + Unpin> Link<S, C> {
    /// Gives the number of bytes received.
    fn advance<T>(
        &mut self,
        id: ConnectionId,
        machine: &mut Machine<T>,
        buffer: &mut [u8],
    ) -> io::Result<usize> {
        let mut cx = Context::from_waker(&self.waker);
        if let State::Connecting(connecting) = &mut self.state {
            let Poll::Ready(socket) = Pin::new(connecting).poll(&mut cx)? else { return Ok(0) };
            self.state = State::Open(socket);
            machine.handle_connected(id);
        }
        let received = self.read(id, machine, buffer)?;
        self.write(id, machine).map(|()| received)
    }

    #[inline]
    fn read<T>(
        &mut self,
        id: ConnectionId,
        machine: &mut Machine<T>,
        buffer: &mut [u8],
    ) -> io::Result<usize> {
        let State::Open(socket) = &mut self.state else { return Ok(0) };
        let mut received = 0;
        for _ in 0..READS_PER_TURN {
            match socket.poll_read(&mut Context::from_waker(&self.waker), buffer)? {
                Poll::Pending => return Ok(received),
                Poll::Ready(0) => {
                    return Err(io::Error::new(
                        io::ErrorKind::UnexpectedEof,
                        "the server closed it",
                    ));
                }
                Poll::Ready(len) => {
                    received += len;
                    machine.handle_received(id, &buffer[..len]);
                }
            }
        }
        self.waker.wake_by_ref();
        Ok(received)
    }

    fn assume_readable(&mut self) {
        if let State::Open(socket) = &mut self.state {
            socket.assume_readable();
        }
    }

    /// Gives the time until which the mark is raised, if it is.
    fn adjust_mark(&mut self, now: Instant, queue: usize) -> Option<Instant> {
        let State::Open(socket) = &mut self.state else { return None };
        match self.low_water.adjust(socket, now, queue) {
            Level::RaisedUntil(until) => return Some(until),
            Level::Lowered => {
                socket.assume_readable();
                self.waker.wake_by_ref();
            }
            Level::Low => {}
        }
        None
    }

    fn write<T>(&mut self, id: ConnectionId, machine: &mut Machine<T>) -> io::Result<()> {
        let (State::Open(socket), Some(output)) = (&mut self.state, &mut self.unwritten) else {
            return Ok(());
        };
        let progress = poll_write_all(socket, &mut Context::from_waker(&self.waker), output)?;
        if let Some(written) = self.unwritten.take_if(|_| progress.is_ready()) {
            self.release_bodies(machine);
            machine.handle_written(id, written);
        }
        Ok(())
    }

    fn release_bodies<T>(&mut self, machine: &mut Machine<T>) {
        while let Some(body) = self.bodies.pop() {
            machine.leftovers().1.add(body);
        }
    }
}
