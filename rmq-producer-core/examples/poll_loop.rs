//! The bare state machine on a hand-written mio loop: one thread, no futures and no locks.
//!
//! The core says what to do, as events. The loop does it, and tells the core what happened.

// The clock, entropy and sockets that the core does without are this file's job.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

use std::collections::HashMap;
use std::error::Error;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::time::{Instant, SystemTime};

use bytes::Buf;
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};
use rmq_producer_core::{Address, Config, ConnectionId, Event, Message, Output, SendStyle};
use rmq_testkit::Cluster;

/// Each message's token is its number.
type Core = rmq_producer_core::Core<u32>;

struct Link {
    stream: TcpStream,
    is_connected: bool,
    unwritten: Option<Output>,
}

impl Link {
    fn open(poll: &Poll, address: &Address) -> io::Result<Self> {
        // Resolving a host name blocks, so a full driver does that on another thread.
        let address = address.to_socket_addr().ok_or(ErrorKind::Unsupported)?;
        let mut stream = TcpStream::connect(address)?;
        // There are few links, so all share a token and each is tried after any event.
        poll.registry().register(&mut stream, Token(0), Interest::READABLE | Interest::WRITABLE)?;
        Ok(Self { stream, is_connected: false, unwritten: None })
    }

    /// Connects, reads and writes as far as that goes without blocking.
    fn advance(&mut self, id: ConnectionId, core: &mut Core) -> io::Result<()> {
        if !self.is_connected {
            self.stream.take_error()?.map_or(Ok(()), Err)?;
            if self.stream.peer_addr().is_err() {
                return Ok(());
            }
            self.stream.set_nodelay(true)?;
            self.is_connected = true;
            core.handle_connected(Instant::now(), id);
        }
        // Reading comes first: a server that has hung up may have answered before it did.
        let mut buffer = [0; 4096];
        while let Some(count) = ready(self.stream.read(&mut buffer))? {
            if count == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            core.handle_received(Instant::now(), id, &buffer[..count]);
        }
        while let Some(output) = &mut self.unwritten {
            let mut slices = [IoSlice::new(&[]); 16];
            let count = output.chunks_vectored(&mut slices);
            let Some(written) = ready(self.stream.write_vectored(&slices[..count]))? else { break };
            output.advance(written);
            if let Some(output) = self.unwritten.take_if(|output| output.is_empty()) {
                core.handle_written(Instant::now(), id, output);
            }
        }
        Ok(())
    }
}

fn ready(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        result => result.map(Some),
    }
}

fn run_until_closed(mut core: Core) -> Result<(), Box<dyn Error>> {
    let (mut poll, mut readiness) = (Poll::new()?, Events::with_capacity(16));
    let mut links = HashMap::new();
    loop {
        while let Some(event) = core.poll(Instant::now()) {
            match event {
                Event::Connect { connection, address, .. } => match Link::open(&poll, &address) {
                    Ok(link) => drop(links.insert(connection, link)),
                    Err(error) => core.handle_closed(Instant::now(), connection, error),
                },
                Event::Transmit { connection, output } => {
                    links.entry(connection).and_modify(|link| link.unwritten = Some(output));
                }
                Event::Disconnect(connection) => drop(links.remove(&connection)),
                Event::Settled { token, outcome } => println!("message {token}: {}", outcome?[0]),
                Event::Closed(result) => return Ok(result?),
                other => unreachable!("nothing here asks for {other:?}"),
            }
        }
        links.retain(|&id, link| {
            let result = link.advance(id, &mut core);
            result.map_err(|error| core.handle_closed(Instant::now(), id, error)).is_ok()
        });
        if !core.needs_poll() {
            let timeout =
                core.next_timeout().map(|at| at.saturating_duration_since(Instant::now()));
            poll.poll(&mut readiness, timeout)?;
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let cluster = Cluster::builder().topic("orders", 4).start();
    let config = Config::new("shop", cluster.name_servers());
    let random = |half: u8| u128::from(RandomState::new().hash_one(half));
    let now = Instant::now();
    let mut core = Core::new(config, random(0) << 64 | random(1), now, SystemTime::now())?;

    let preparer = core.preparer();
    for number in 1..=3 {
        let message = Message::new("orders", format!("order {number} ").repeat(1000));
        let prepared = preparer.prepare(now, message, SendStyle::Enqueue)?;
        core.submit(now, prepared, number, None).map_err(|refusal| refusal.into_error())?;
    }
    core.close(now, None); // ends in `Event::Closed` once the three have settled
    run_until_closed(core)?;

    let stored = cluster.messages("orders");
    assert_eq!(stored.len(), 3);
    assert!(stored.iter().all(|message| message.sys_flag.codec().is_ok_and(|it| it.is_some())));
    Ok(())
}

#[test]
fn runs() {
    main().unwrap();
}
