//! Adds a runtime from outside: the thread pool of `futures`, with async-io's sockets and timers.
//!
//! Two small traits are all that it takes. The whole producer API then works on that runtime.

use std::error::Error;
use std::io::{self, ErrorKind, IoSlice};
use std::net::{SocketAddr, TcpStream};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use async_io::{Async, Timer};
use futures_executor::ThreadPool;
use futures_io::AsyncRead;
use rmq_producer_core::{Config, Message, driver};
use rmq_testkit::{Cluster, Reply, RequestCode};

type Producer = driver::Producer<Pools>;

#[derive(Clone)]
struct Pools {
    tasks: ThreadPool,
    /// For name lookups, callbacks and large bodies, so that they never hold up the sockets.
    blocking: ThreadPool,
}

impl driver::Runtime for Pools {
    type Socket = Socket;

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn_ok(task);
    }

    fn spawn_blocking(&self, job: impl FnOnce() + Send + 'static) {
        self.blocking.spawn_ok(async { job() });
    }

    async fn connect(&self, address: SocketAddr) -> io::Result<Socket> {
        let stream = Async::<TcpStream>::connect(address).await?;
        stream.get_ref().set_nodelay(true)?;
        Ok(Socket(stream))
    }

    async fn sleep_until(&self, deadline: Instant) {
        Timer::at(deadline).await;
    }
}

struct Socket(Async<TcpStream>);

impl driver::Socket for Socket {
    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, data: &[IoSlice]) -> Poll<io::Result<usize>> {
        loop {
            // Unlike `write_vectored`, this raises no SIGPIPE.
            match driver::send_vectored(&self.0, data) {
                Err(it) if it.kind() == ErrorKind::WouldBlock => ready!(self.0.poll_writable(cx))?,
                result => return Poll::Ready(result),
            }
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let cluster = Cluster::builder().topic("orders", 4).start();
    // The pause before the retry needs the timer, and the large body needs the blocking pool.
    cluster.broker("a").script(RequestCode::SEND, [Reply::busy()]);
    let body = "a large order ".repeat(10_000);

    let pool = |size| ThreadPool::builder().pool_size(size).create();
    let runtime = Pools { tasks: pool(1)?, blocking: pool(4)? };
    let producer = Producer::with_runtime(Config::new("shop", cluster.name_servers()), runtime)?;
    futures_executor::block_on(async {
        println!("{}", producer.send(Message::new("orders", body.clone())).await?);
        assert_eq!(producer.stats().retries, 1);
        assert_eq!(cluster.messages("orders")[0].body, body);
        Ok(producer.close().await?)
    })
}

#[test]
fn runs() {
    main().unwrap();
}
