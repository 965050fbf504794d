//! An in-process RocketMQ name server and brokers for tests.
//!
//! A [`Cluster`] speaks the remoting protocol on loopback sockets, so any producer can use it. It
//! starts at once, needs no async runtime, and stops when it is dropped.
//!
//! ```
//! use rmq_testkit::{Cluster, Reply, RequestCode};
//! # use std::io::Write;
//! # use rmq_proto::frame::{Encoder, Head, Output, Raw};
//! # let place_order = |cluster: &Cluster| {
//! #     let fields = &[("a", "G"), ("b", "orders"), ("c", "TBW102"), ("d", "4"), ("e", "0"),
//! #         ("f", "0"), ("g", "0"), ("h", "0"), ("i", "TAGS\u{1}created\u{2}")];
//! #     let mut output = Output::default();
//! #     for opaque in 0..2 {
//! #         let head = Head::request(RequestCode::SEND, opaque);
//! #         Encoder::default().encode(head, &Raw { fields, body: b"hello" }, &mut output);
//! #     }
//! #     let mut stream = std::net::TcpStream::connect(cluster.broker("a").address()).unwrap();
//! #     stream.write_all(&output.to_vec()).unwrap();
//! #     stream
//! # };
//!
//! let cluster = Cluster::start();
//! let broker = cluster.broker("a");
//! broker.script(RequestCode::SEND, [Reply::busy()]);
//!
//! // The code under test, with a producer that was given `cluster.name_servers()`.
//! let _producer = place_order(&cluster);
//!
//! let messages = cluster.wait_for_messages("orders", 1);
//! assert_eq!(messages[0].body, "hello");
//! assert_eq!(messages[0].tag(), Some("created"));
//! assert_eq!(broker.requests(RequestCode::SEND).len(), 2);
//! ```
//!
//! | To | Use |
//! |---|---|
//! | See what was stored or sent | [`Cluster::messages`], [`Server::requests`] |
//! | Refuse, delay, hold or lose a request | [`Reply`], [`Server::script`], [`Server::intercept`] |
//! | Crash or freeze a server | [`Server::stop`], [`Server::restart`], [`Server::pause`] |
//! | Overload a broker, or fail over | [`Broker::overload`], [`Cluster::change_master`] |
//! | Enforce topic types, as the 5.x proxy does | [`Builder::proxy`], [`Builder::typed_topic`] |
//! | Change routes | [`Cluster::add_broker`], [`Broker::set_listing`], [`NameServer::set_route`] |
//! | Choose a version, ACL or IPv6 | [`Builder`] |
//! | Send check-backs and replies | [`Broker::check_transactions`], [`Broker::reply_to`] |
//! | Slow down, cut or block a link | [`Relay`], [`BlackHole`] |
//! | Serve the name server list over HTTP | [`Discovery`] |
//! | Run on tokio's paused time | `Builder::start_in_memory`, with the feature `tokio` |
//! | Simulate without sockets | [`model`] |
//!
//! # Waiting
//!
//! The `wait_for` methods return as soon as their condition holds, and panic after
//! [a timeout](Builder::wait_timeout). They block the thread, so on a single-threaded runtime call
//! them through its `spawn_blocking`.
//!
//! # What differs from real servers
//!
//! There are no consumers, live replicas, TLS or disks. Each connection's requests are carried out in
//! order, idle connections stay open, and routes follow the brokers at once.

pub mod model;

mod black_hole;
mod broker;
mod clock;
mod cluster;
mod connection;
mod discovery;
#[cfg(feature = "tokio")]
mod memory;
mod name_server;
mod net;
mod plan;
mod relay;
mod request;
mod script;
mod server;
mod state;

pub use black_hole::BlackHole;
pub use broker::Broker;
pub use cluster::{Builder, Cluster};
pub use discovery::Discovery;
pub use model::{Acl, AclVersion, Content, HalfState, Listing, Message, TopicType};
pub use name_server::NameServer;
pub use relay::Relay;
pub use request::Request;
pub use rmq_proto::frame::{Format, Kind};
pub use rmq_proto::{RequestCode, ResponseCode, Version};
pub use script::Reply;
pub use server::Server;
