//! A RocketMQ producer as a sans-IO state machine.
//!
//! [`Core`] decides everything: routes, queue choice, merging, retries, deadlines, limits,
//! heartbeats and transactions. It has no socket, clock, thread or entropy of its own, so it can be
//! fuzzed, simulated on virtual time, or put on any kind of event loop.
//!
//! - To send from an application, use `rmq-tokio`, `rmq-async-std` or `rmq-blocking`.
//! - To be generic over async runtimes, or to add one, use the module `driver`, behind the feature
//!   of that name.
//! - To do the I/O yourself, read on.
//!
//! # A whole drive loop
//!
//! Give the core the time and any input, and carry out its [`Event`]s until [`Core::poll`] has no
//! more. Then wait for a socket, but no longer than [`Core::next_timeout`]. To stay short, this
//! loop connects by blocking and sleeps where a real one would call `epoll`.
//!
//! ```
//! use std::collections::HashMap;
//! use std::io::{self, ErrorKind, Read, Write};
//! use std::net::TcpStream;
//! use std::time::{Duration, Instant, SystemTime};
//!
//! use rmq_producer_core::{Buf, Config, ConnectionId, Core, Event, Message, Output, SendStyle};
//!
//! struct Link {
//!     socket: TcpStream,
//!     unwritten: Option<Output>,
//! }
//!
//! /// Moves bytes until the socket would block, or fails.
//! fn pump(core: &mut Core<&str>, id: ConnectionId, link: &mut Link) -> io::Result<()> {
//!     if let Some(output) = &mut link.unwritten {
//!         while output.has_remaining() {
//!             output.advance(link.socket.write(output.chunk())?);
//!         }
//!     }
//!     if let Some(output) = link.unwritten.take() {
//!         core.handle_written(Instant::now(), id, output);
//!     }
//!     let mut buffer = [0; 4096];
//!     match link.socket.read(&mut buffer)? {
//!         0 => Err(ErrorKind::UnexpectedEof.into()),
//!         len => Ok(core.handle_received(Instant::now(), id, &buffer[..len])),
//!     }
//! }
//!
//! # let cluster = rmq_testkit::Cluster::start();
//! # let (name_servers, random_seed) = (cluster.name_servers(), 7);
//! let config = Config::new("orders-service", name_servers);
//! let mut core = Core::new(config, random_seed, Instant::now(), SystemTime::now())?;
//! let mut links = HashMap::new();
//!
//! let message = Message::new("orders", "hello");
//! let prepared = core.preparer().prepare(Instant::now(), message, SendStyle::Send)?;
//! let accepted = core.submit(Instant::now(), prepared, "the greeting", None);
//! accepted.map_err(|refusal| refusal.into_error())?;
//! core.close(Instant::now(), None);
//!
//! 'driving: loop {
//!     while let Some(event) = core.poll(Instant::now()) {
//!         match event {
//!             Event::Connect { connection, address, .. } => {
//!                 match TcpStream::connect((address.host(), address.port())) {
//!                     Ok(socket) => {
//!                         socket.set_nonblocking(true)?;
//!                         links.insert(connection, Link { socket, unwritten: None });
//!                         core.handle_connected(Instant::now(), connection);
//!                     }
//!                     Err(error) => core.handle_closed(Instant::now(), connection, error),
//!                 }
//!             }
//!             Event::Transmit { connection, output } => {
//!                 if let Some(link) = links.get_mut(&connection) {
//!                     link.unwritten = Some(output);
//!                 }
//!             }
//!             Event::Disconnect(connection) => drop(links.remove(&connection)),
//!             Event::Settled { token, outcome } => println!("{token}: {}", outcome?[0]),
//!             Event::Closed(result) => break 'driving result?,
//!             // The rest follow from calls and settings that this loop does not use.
//!             _ => {}
//!         }
//!     }
//!     links.retain(|id, link| match pump(&mut core, *id, link) {
//!         Err(error) if error.kind() != ErrorKind::WouldBlock => {
//!             core.handle_closed(Instant::now(), *id, error);
//!             false
//!         }
//!         _ => true,
//!     });
//!     if !core.needs_poll() {
//!         std::thread::sleep(Duration::from_millis(1));
//!     }
//! }
//! # assert_eq!(cluster.messages("orders").len(), 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[cfg(feature = "driver")]
pub mod driver;
#[cfg(feature = "arbitrary")]
pub mod fuzzing;

mod config;
mod core;
mod error;
mod inbound;
mod intercept;
mod log;
#[cfg_attr(
    not(feature = "driver"),
    allow(dead_code, unused_imports, reason = "the driver uses the rest")
)]
mod machine;
mod message;
#[cfg_attr(not(feature = "driver"), allow(dead_code, reason = "the driver uses the rest"))]
mod one_or_many;
mod prepare;
mod receipt;
#[cfg(feature = "driver")]
mod socket;
mod states;
mod stats;
mod style;
mod user_code;

/// What users of a producer need, whichever way it is driven. Every adapter re-exports this.
pub mod types {
    pub use bytes::Bytes;
    pub use rmq_proto::compress::Codec;
    pub use rmq_proto::frame::Format;
    pub use rmq_proto::name::NameError;
    pub use rmq_proto::{
        Address, AddressError, Credentials, DecodeError, MessageId, RecallHandle, ResponseCode,
        TransactionState, Version,
    };

    #[cfg(feature = "driver")]
    pub use crate::config::Lease;
    #[cfg(feature = "tls")]
    pub use crate::config::Tls;
    pub use crate::config::{Config, Trace};
    #[cfg(feature = "driver")]
    pub use crate::driver::TransactionOutcome;
    pub use crate::error::{
        Attempt, ConfigError, Error, Failure, RequestError, SendError, Stored, Waiting,
    };
    pub use crate::inbound::HalfMessage;
    pub use crate::intercept::{
        Interceptor, SendReport, StatefulInterceptor, TransactionReport, Veto,
    };
    pub use crate::message::{InvalidMessage, Message, MessageType, ReplyAddress};
    pub use crate::receipt::{Queue, Receipt, Receipts};
    pub use crate::stats::{BrokerStats, Health, Stats};
    pub use crate::style::SendStyle;
    #[cfg(feature = "tls")]
    pub use rustls;
}

pub use bytes::Buf;
pub use error::Outcome;
pub use inbound::{Check, Packed};
pub use intercept::Observation;
pub use machine::{Answer, Call, ConnectionId, Event, Refusal, Ticket};
pub use prepare::{Prepared, Preparer};
pub use rmq_proto::compress::Compressor;
pub use rmq_proto::frame::Output;
#[doc(inline)]
pub use types::*;

pub use self::core::Core;
