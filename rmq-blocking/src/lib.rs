//! A RocketMQ producer for blocking programs, with no async runtime in its dependency tree.
//!
//! ```no_run
//! use rmq_blocking::{Config, Message, Producer};
//!
//! let producer = Producer::connect(Config::new("orders-service", "127.0.0.1:9876"))?;
//! let receipt = producer.send(Message::new("orders", "hello").tag("created").key("order-42"))?;
//!
//! let delivery = producer.enqueue(Message::new("orders", "next"))?; // waits only for room
//! let receipt = delivery.wait()?;
//! producer.close()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A caller that waits does the I/O on its own thread whenever no other thread is doing it, so a
//! lone caller hands nothing off. A loop that enqueues more than 128 messages a millisecond also
//! does its own I/O. One background thread covers the rest. Any thread may call, one inside an
//! async runtime too; it is blocked meanwhile.

mod fork;
mod producer;
mod reactor;
mod transaction;

pub use producer::{Delivery, Producer};
pub use rmq_producer_core::types::*;
pub use transaction::{Transaction, TransactionProducer};
