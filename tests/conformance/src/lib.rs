//! Runs one test of the producer on tokio, async-std, smol and blocking threads.
//!
//! [`Producer`], [`Delivery`], [`TransactionProducer`] and [`Transaction`] have the methods of
//! their namesakes in `rmq-blocking`. Each call goes to the adapter that a [`Runtime`] names, under
//! that runtime's own `block_on`. Every feature of the producer is on.
//!
//! ```
//! use rmq_conformance::{Config, Message, Runtime, on_every_runtime};
//! use rmq_testkit::Cluster;
//!
//! fn stores_a_message(runtime: Runtime) {
//!     let cluster = Cluster::start();
//!     let producer = runtime.connect(Config::new("G", cluster.name_servers())).unwrap();
//!     producer.send(Message::new("orders", "hello")).unwrap();
//!     assert_eq!(cluster.messages("orders").len(), 1);
//! }
//!
//! // Makes the tests `stores_a_message::{tokio, async_std, smol, blocking}`.
//! on_every_runtime!(stores_a_message);
//! # Runtime::ALL.into_iter().for_each(stores_a_message);
//! ```

mod load;
#[cfg(doctest)]
mod manual;
mod measure;
mod producer;
mod runtime;
mod transaction;

pub use measure::{Call, Goodput, Latency};
pub use producer::{Delivery, Producer};
pub use rmq_producer_core::types::*;
pub use runtime::Runtime;
pub use transaction::{Transaction, TransactionProducer};

/// Makes a module of four tests, one for each [`Runtime`], from each `fn(Runtime)`.
///
/// It takes the names of the functions. Attributes before a name, such as `#[ignore]`, go to all
/// four tests.
#[macro_export]
macro_rules! on_every_runtime {
    ($($(#[$attribute:meta])* $test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            $(#[$attribute])*
            fn tokio() {
                super::$test($crate::Runtime::Tokio);
            }

            #[test]
            $(#[$attribute])*
            fn async_std() {
                super::$test($crate::Runtime::AsyncStd);
            }

            #[test]
            $(#[$attribute])*
            fn smol() {
                super::$test($crate::Runtime::Smol);
            }

            #[test]
            $(#[$attribute])*
            fn blocking() {
                super::$test($crate::Runtime::Blocking);
            }
        }
    )+};
}
