//! Runs the producer on compio, whose sockets and tasks never leave their thread.
//!
//! `Producer::with_local` gives the producer's task for you to spawn. Nothing here is `Send` but the
//! handle, which any thread may use.

use std::error::Error;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::task::{Context, Poll};
use std::time::Instant;

use compio::net::TcpStream;
use compio::runtime::fd::PollFd;
use compio::runtime::{Runtime, spawn};
use rmq_producer_core::driver::{self, Producer};
use rmq_producer_core::{Config, Message};
use rmq_testkit::{Cluster, Reply, RequestCode};

#[derive(Clone)]
struct Compio;

impl driver::LocalRuntime for Compio {
    type Socket = Socket;

    fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        spawn(task).detach();
    }

    async fn connect(&self, address: SocketAddr) -> io::Result<Socket> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        // The producer lends its buffers for one call, so it needs readiness, not completion.
        let socket = stream.into_poll_fd()?;
        socket.set_nonblocking(true)?;
        Ok(Socket(socket))
    }

    async fn sleep_until(&self, deadline: Instant) {
        compio::time::sleep_until(deadline).await;
    }
}

struct Socket(PollFd<socket2::Socket>);

impl driver::Socket for Socket {
    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        self.0.poll_read(cx, buffer)
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, data: &[IoSlice]) -> Poll<io::Result<usize>> {
        self.0.poll_write_with(cx, |socket| driver::send_vectored(socket, data))
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let cluster = Cluster::builder().topic("orders", 4).start();
    // The pause before the retry needs compio's timer.
    cluster.broker("a").script(RequestCode::SEND, [Reply::busy()]);

    Runtime::new()?.block_on(async {
        let config = Config::new("shop", cluster.name_servers());
        let (producer, task) = Producer::with_local(config, Compio)?;
        let task = spawn(task);

        println!("{}", producer.send(Message::new("orders", "from this thread")).await?);
        assert_eq!(producer.stats().retries, 1);

        let handle = producer.clone();
        let elsewhere = compio::runtime::spawn_blocking(move || {
            futures_executor::block_on(handle.send(Message::new("orders", "from another")))
        });
        println!("{}", elsewhere.await.expect("the thread does not panic")?);
        assert_eq!(cluster.messages("orders").len(), 2);

        producer.close().await?;
        task.await.expect("the task does not panic");
        Ok(())
    })
}

#[test]
fn runs() {
    main().unwrap();
}
