//! Runs Apache RocketMQ's own servers and Java client on loopback, for tests.
//!
//! It needs a Unix system with JDK 25 and Maven on the `PATH`. A server that cannot be fetched or
//! started is an error.
//!
//! ```no_run
//! use rmq_interop::{Cluster, JavaMessage, Version};
//!
//! let cluster = Cluster::start(Version::V5)?;
//! cluster.create_topic("orders", 4)?;
//! println!("producers connect to {}", cluster.name_servers());
//!
//! cluster.java_send(&JavaMessage::new("orders", "hello"))?;
//! assert_eq!(cluster.read("orders")?[0].body, b"hello");
//! # Ok::<(), rmq_interop::Error>(())
//! ```

mod acl;
mod artifacts;
mod broker;
mod builder;
mod cluster;
mod error;
pub mod golden;
mod grpc;
mod java_client;
mod jvm;
mod launch;
mod peer;
mod ports;
mod read;
mod replication;
mod server;
mod tls;
mod topic;
mod version;
mod wait;

pub use acl::Account;
pub use broker::{Backup, Broker};
pub use builder::Builder;
pub use cluster::Cluster;
pub use error::{Error, Result};
pub use grpc::{Grpc, GrpcMessage};
pub use java_client::{JavaLoad, JavaMessage, JavaReceipt, LoadSend};
pub use read::{CompactMessage, Queue, Source, StoredMessage, TRACE_TOPIC, TraceRecord};
pub use replication::Replication;
pub use server::Server;
pub use tls::{Certificates, Tls};
pub use topic::{Permission, Topic};
pub use version::Version;
