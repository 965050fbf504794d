//! A connection that breaks before the runtime has reported its last input.

use std::io::{self, IoSlice};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use rmq_testkit::Cluster;
use rmq_tokio::driver::{Runtime, Socket};
use rmq_tokio::{Message, Producer, Tokio};
use tokio::sync::oneshot;

/// While it holds a sender, the next receipt is followed by a reset. The sender tells of that.
type Trigger = Arc<Mutex<Option<oneshot::Sender<()>>>>;

struct Resetting {
    socket: rmq_tokio::Socket,
    trigger: Trigger,
    /// What came before the reset. Only a read that asks the system finds it.
    unreported: Option<Vec<u8>>,
    asks_the_system: bool,
}

impl Socket for Resetting {
    fn assume_readable(&mut self) {
        self.asks_the_system = self.unreported.is_some();
    }

    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        match &mut self.unreported {
            Some(input) if self.asks_the_system => {
                Poll::Ready(io::Read::read(&mut &*std::mem::take(input), buffer))
            }
            Some(_) => Poll::Pending,
            None => {
                let len = ready!(self.socket.poll_read(cx, buffer))?;
                let is_receipt = String::from_utf8_lossy(&buffer[..len]).contains("queueOffset");
                let Some(reset) = self.trigger.lock().unwrap().take_if(|_| is_receipt) else {
                    return Poll::Ready(Ok(len));
                };
                self.unreported = Some(buffer[..len].to_vec());
                reset.send(()).unwrap();
                Poll::Pending
            }
        }
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, data: &[IoSlice]) -> Poll<io::Result<usize>> {
        match self.unreported {
            Some(_) => Poll::Ready(Err(io::ErrorKind::ConnectionReset.into())),
            None => self.socket.poll_write(cx, data),
        }
    }
}

#[tokio::test]
async fn a_receipt_that_has_arrived_outlives_a_failed_write() {
    let cluster = Cluster::builder().topic("orders", 4).start();
    let (reset, is_reset) = oneshot::channel();
    let trigger = Trigger::new(Some(reset).into());
    let config = cluster.config("shop").max_attempts(1).dialer(move |address| {
        let (address, trigger) = (address.to_socket_addr().unwrap(), trigger.clone());
        async move {
            let socket = Tokio::current()?.connect(address).await?;
            Ok(Resetting { socket, trigger, unreported: None, asks_the_system: false })
        }
    });
    let producer = Producer::connect(config).await.unwrap();
    let message = || Message::new("orders", "paid");

    let answered = producer.try_enqueue(message()).unwrap();
    is_reset.await.unwrap();
    let _unwritten = producer.try_enqueue(message()).unwrap();
    assert_eq!(answered.await.unwrap().topic(), "orders");
}
