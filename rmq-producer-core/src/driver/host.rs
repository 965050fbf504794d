//! The two kinds of runtime, as the task sees them.
//!
//! The task boxes its futures through these, so it is `Send` exactly when its runtime's are.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::Waker;
use std::time::{Duration, Instant};

use rmq_proto::Address;

use super::connect::{Connector, Stream};
use super::runtime::{BoxFuture, Local, LocalRuntime, Network, Runtime, Threads};

pub(super) trait Host: Network {
    fn open(
        &self,
        connector: Connector,
        address: Address,
        broker: Option<String>,
    ) -> Self::Boxed<io::Result<Stream<Self::Socket>>>;

    fn fetch(&self, url: String, timeout: Duration) -> Self::Boxed<io::Result<Vec<u8>>>;

    fn spawn(&self, task: BoxFuture<()>);

    fn wake_later(&self, _waker: &Waker) -> bool {
        false
    }

    fn note_idleness(&self, _is_idle: impl FnOnce() -> bool) {}
}

/// What both kinds do alike, but for the bounds of their boxes.
macro_rules! boxed_methods {
    (Network) => {
        fn connect(&self, address: SocketAddr) -> Self::Boxed<io::Result<Self::Socket>> {
            let runtime = self.0.clone();
            Box::pin(async move { runtime.connect(address).await })
        }

        fn sleep_until(&self, deadline: Instant) -> Self::Boxed<()> {
            let runtime = self.0.clone();
            Box::pin(async move { runtime.sleep_until(deadline).await })
        }
    };
    (Host) => {
        fn open(
            &self,
            connector: Connector,
            address: Address,
            broker: Option<String>,
        ) -> Self::Boxed<io::Result<Stream<Self::Socket>>> {
            Box::pin(connector.connect(self.clone(), address, broker))
        }

        #[cfg_attr(not(feature = "discovery"), allow(unused_variables))]
        fn fetch(&self, url: String, timeout: Duration) -> Self::Boxed<io::Result<Vec<u8>>> {
            #[cfg(feature = "discovery")]
            return Box::pin(super::discovery::fetch(self.clone(), url, timeout));
            #[cfg(not(feature = "discovery"))]
            unreachable!("a discovery URL cannot be set without the feature")
        }

        fn spawn(&self, task: BoxFuture<()>) {
            self.0.spawn(task);
        }
    };
}

#[derive(Clone)]
pub(super) struct SendHost<R>(pub(super) R);

impl<R: Runtime> Network for SendHost<R> {
    type Socket = R::Socket;
    type Boxed<T> = BoxFuture<T>;

    fn threads(&self) -> &dyn Threads {
        &self.0
    }

    boxed_methods!(Network);
}

impl<R: Runtime> Host for SendHost<R> {
    boxed_methods!(Host);

    fn wake_later(&self, waker: &Waker) -> bool {
        self.0.wake_later(waker)
    }

    fn note_idleness(&self, is_idle: impl FnOnce() -> bool) {
        self.0.note_idleness(is_idle);
    }
}

#[derive(Clone)]
pub(super) struct LocalHost<R>(pub(super) R);

impl<R: LocalRuntime> Network for LocalHost<R> {
    type Socket = R::Socket;
    type Boxed<T> = Pin<Box<dyn Future<Output = T>>>;

    fn threads(&self) -> &dyn Threads {
        &Local
    }

    boxed_methods!(Network);
}

impl<R: LocalRuntime> Host for LocalHost<R> {
    boxed_methods!(Host);
}
