//! What name servers and brokers do, with no sockets, clocks or threads.
//!
//! A decoded frame goes in; stored messages and a response come out. The same calls always give
//! the same results, so a simulation can run these servers on virtual time.
//!
//! ```
//! use rmq_proto::frame::{Decoder, Encoder, Head, Kind, Output};
//! use rmq_proto::{RequestCode, ResponseCode, request::GetRoute};
//! use rmq_testkit::model::{Broker, NameServer, Settings};
//!
//! let mut broker = Broker::new("a", "127.0.0.1:10911".parse()?, Settings::default());
//! broker.create_topic("orders", 4);
//!
//! let mut output = Output::default();
//! let head = Head::request(RequestCode::GET_ROUTE, 1);
//! Encoder::default().encode(head, &GetRoute { topic: "orders" }, &mut output);
//! let mut decoder = Decoder::default();
//! decoder.feed(&output.to_vec());
//! let request = decoder.next_frame()?.expect("a whole frame");
//!
//! let response = NameServer::default().handle(&request, [&broker]).expect("a response");
//! assert_eq!(response.head.kind, Kind::Response(ResponseCode::SUCCESS));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod acl;
mod broker;
mod clients;
mod dialect;
mod message;
mod name_server;
mod packet;
mod proxy;
mod replication;
mod reply;
mod send;
mod settings;
mod store;
mod timer;
mod topic_type;
mod topics;
mod transaction;

pub use acl::{Acl, AclVersion};
pub use broker::{Broker, Context, Listing};
pub use clients::{ConnectionId, Registration};
pub use dialect::Dialect;
pub use message::{Content, Message};
pub use name_server::{FixedQueues, NameServer};
pub use packet::Packet;
pub use replication::Role;
pub use settings::Settings;
pub use timer::Scheduled;
pub use topic_type::TopicType;
pub use transaction::{Half, HalfState};

/// Releases that changed what the model does, beside those that `rmq_proto::Version` names.
mod release {
    use rmq_proto::Version;

    pub(super) const V4_8_0: Version = Version(373);
    pub(super) const V4_9_4: Version = Version(401);
    pub(super) const V5_1_0: Version = Version(433);
    pub(super) const V5_3_0: Version = Version(473);
    pub(super) const V5_3_2: Version = Version(477);
    pub(super) const V5_5_1: Version = Version(515);
}
