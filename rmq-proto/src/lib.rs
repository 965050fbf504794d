//! The RocketMQ remoting protocol as a producer needs it: bytes to types and back.
//!
//! This crate has no policy, clock or I/O. It is the codec under `rmq-producer-core`; use it
//! directly to build a proxy, a mock server or a fuzzer.
//!
//! ```
//! use rmq_proto::frame::{Decoder, Encoder, Head, Output};
//! use rmq_proto::{RequestCode, request::GetRoute};
//!
//! let mut output = Output::default();
//! let head = Head::request(RequestCode::GET_ROUTE, 1);
//! Encoder::default().encode(head, &GetRoute { topic: "orders" }, &mut output);
//!
//! let mut decoder = Decoder::default();
//! decoder.feed(&output.to_vec());
//! let frame = decoder.next_frame()?.expect("one whole frame");
//! assert_eq!(frame.fields.get("topic"), Some("orders"));
//! # Ok::<(), rmq_proto::DecodeError>(())
//! ```
//!
//! Every decoder checks a claimed length or count against a stated limit before it allocates.

pub mod batch;
pub mod compress;
pub mod frame;
pub mod name;
pub mod properties;
pub mod request;
pub mod response;
pub mod route;
pub mod trace;

mod address;
mod code;
mod error;
mod hash;
mod id;
mod reader;
mod stored;
mod sys_flag;
mod zlib;

pub use address::{Address, AddressError};
pub use code::{RequestCode, ResponseCode, Version};
pub use error::DecodeError;
pub use frame::sign::Credentials;
pub use hash::QueueHash;
pub use id::{MessageId, OffsetId, RecallHandle};
pub use stored::StoredMessage;
pub use sys_flag::{SysFlag, TransactionState};
