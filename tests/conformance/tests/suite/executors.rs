//! How the adapters live with their runtimes.

use std::io::{self, IoSlice};
use std::net::TcpStream;
use std::pin::Pin;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Poll};
use std::thread::{self, ThreadId};

use rmq_async_std::smol::Smol;
use rmq_async_std::{AsyncIo, Executor};
use rmq_conformance::{Error, Stored, TransactionState};
use rmq_producer_core::driver;
use rmq_testkit::{Cluster, Reply};
use smol::io::{AsyncRead, AsyncWrite};

use crate::recorders;
use crate::support::*;

pub(crate) fn single_threaded_tokio() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

/// Has `end_runtime` run the producer until one message is written, one has a callback and one
/// waits for room, and then drop the runtime.
fn lose_the_runtime<R: driver::Runtime>(
    runtime: R,
    end_runtime: impl FnOnce(&mut dyn FnMut() -> bool),
) {
    recorders::install();
    let cluster = one_broker();
    let broker = cluster.broker("a");
    broker.always(SEND, Reply::normal().unanswered());
    let config = config(&cluster).max_held_messages(2);
    let producer = driver::Producer::with_runtime(config, runtime).unwrap();
    let (sender, outcome) = mpsc::channel();
    let delivery = producer.try_enqueue(message(0)).unwrap();
    let callback = move |outcome| sender.send(outcome).unwrap();
    smol::block_on(producer.enqueue_with(message(1), callback)).unwrap();
    let mut waiting = Box::pin(producer.send(message(2)));
    assert!(smol::block_on(smol::future::poll_once(&mut waiting)).is_none());

    end_runtime(&mut || cluster.messages(TOPIC).len() == 2);

    let errors = [smol::block_on(delivery), next(&outcome), smol::block_on(waiting)];
    for (error, stored) in errors.into_iter().zip([Stored::Maybe, Stored::Maybe, Stored::No]) {
        let error = error.unwrap_err();
        assert_matches!(error.cause(), Error::Closed);
        assert_eq!((error.stored(), error.messages().len()), (stored, 1));
    }
    assert_matches!(smol::block_on(producer.send(message(3))).unwrap_err().cause(), Error::Closed);
    assert_matches!(smol::block_on(producer.queues(TOPIC)), Err(Error::Closed));
    assert_matches!(smol::block_on(producer.close()), Err(Error::Undelivered { count: 2 }));
    let warning = recorders::event("messages failed while the producer was closing", "2");
    assert_eq!(warning["level"], "WARN");
    broker.wait_for_open_connections(0);
}

async fn until(condition: &mut dyn FnMut() -> bool) {
    while !condition() {
        smol::Timer::after(OFTEN).await;
    }
}

#[test]
fn dropping_tokio_settles_every_message() {
    let threaded = tokio::runtime::Builder::new_multi_thread().enable_all().build().unwrap();
    for runtime in [single_threaded_tokio(), threaded] {
        let handle = rmq_tokio::Tokio::from(runtime.handle().clone());
        lose_the_runtime(handle, move |is_ready| runtime.block_on(until(is_ready)));
    }
}

#[test]
fn dropping_a_smol_executor_settles_every_message() {
    let executor = Arc::new(smol::Executor::new());
    lose_the_runtime(AsyncIo(Smol::on(&executor)), move |is_ready| {
        smol::block_on(executor.run(until(is_ready)));
    });
}

#[test]
fn a_producer_on_a_runtime_that_is_gone_is_closed() {
    fn check(cluster: &Cluster, runtime: impl driver::Runtime) {
        let producer = driver::Producer::with_runtime(config(cluster), runtime).unwrap();
        assert_matches!(
            smol::block_on(producer.send(message(0))).unwrap_err().cause(),
            Error::Closed
        );
    }
    let cluster = one_broker();
    let tokio = rmq_tokio::Tokio::from(single_threaded_tokio().handle().clone());
    check(&cluster, tokio);
    let smol = Smol::on(&Arc::default());
    check(&cluster, AsyncIo(smol));
}

#[test]
fn a_host_name_is_resolved_off_the_executor_at_each_connect() {
    /// Its blocking jobs wait while the test holds the lock.
    #[derive(Clone, Default)]
    struct HoldsJobs(Arc<std::sync::RwLock<()>>);

    impl Executor for HoldsJobs {
        fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
            Smol::default().spawn(task);
        }

        fn spawn_blocking(&self, job: impl FnOnce() + Send + 'static) {
            let lock = self.0.clone();
            Smol::default().spawn_blocking(move || {
                drop(lock.read());
                job();
            });
        }
    }

    let (cluster, jobs) = (one_broker(), HoldsJobs::default());
    let broker = cluster.broker("a");
    broker.advertise(format!("localhost:{}", broker.address().port()));
    let producer = driver::Producer::with_runtime(config(&cluster), AsyncIo(jobs.clone())).unwrap();
    for _ in 0..2 {
        let (held, before) = (jobs.0.write().unwrap(), broker.accepted_connections());
        broker.cut_connections();
        smol::block_on(producer.send(message(0).timeout(BRIEF))).unwrap_err();
        assert_eq!(broker.accepted_connections(), before);
        drop(held);
        smol::block_on(producer.send(message(1))).unwrap();
        assert!(broker.accepted_connections() > before);
    }
}

#[test]
fn tokios_producer_needs_a_runtime() {
    let result = rmq_tokio::Producer::connect_lazy(config(&one_broker()));
    assert_matches!(result, Err(Error::Runtime(_)));
}

#[test]
fn the_blocking_producer_works_inside_a_tokio_task() {
    let (cluster, runtime) = (one_broker(), single_threaded_tokio());
    let config = config(&cluster);
    let task = runtime.spawn(async move {
        let producer = rmq_blocking::Producer::connect(config).unwrap();
        producer.send(message(0)).unwrap();
        drop(producer.enqueue(message(1)).unwrap());
    });
    runtime.block_on(task).unwrap();
    assert_eq!(bodies(&cluster), ["0", "1"]);
}

/// A socket that says which thread last wrote to it.
struct Witness(smol::Async<TcpStream>, Arc<Mutex<Option<ThreadId>>>);

impl driver::Socket for Witness {
    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }

    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        *self.1.lock().unwrap() = Some(thread::current().id());
        Pin::new(&mut self.0).poll_write_vectored(cx, data)
    }
}

#[test]
fn a_lone_blocking_caller_writes_its_own_messages() {
    let (cluster, writer) = (one_broker(), Arc::new(Mutex::new(None)));
    let witness = writer.clone();
    let config = config(&cluster).dialer(move |address| {
        let (address, writer) = (address.to_socket_addr().unwrap(), witness.clone());
        async move { Ok(Witness(smol::Async::<TcpStream>::connect(address).await?, writer)) }
    });
    let producer = rmq_blocking::Producer::connect(config).unwrap();
    let is_own = |_: &_| {
        producer.send(message(0)).unwrap();
        *writer.lock().unwrap() == Some(thread::current().id())
    };
    // The background thread looks in a few times a second, and may then take one over.
    let own = (0..200).filter(is_own).count();
    assert!(own >= 180, "the caller wrote {own} of 200");
}

#[test]
fn futures_are_send_and_small() {
    fn sizes<R: driver::Runtime>(cluster: &Cluster, runtime: R) {
        fn size(future: impl Future + Send) -> usize {
            size_of_val(&future)
        }
        fn is_shareable(_: &(impl Clone + Send + Sync + 'static)) {}

        let checker = |_| async { TransactionState::Unknown };
        let producer =
            driver::TransactionProducer::with_runtime(config(cluster), runtime, [TOPIC], checker);
        let producer = producer.unwrap();
        is_shareable(&producer);
        is_shareable(&*producer);
        let step = |_| async { Ok::<_, String>((TransactionState::Commit, ())) };
        let sizes = [
            ("send", size(producer.send(message(0))), 384),
            ("enqueue", size(producer.enqueue(message(0))), 384),
            ("enqueue_with", size(producer.enqueue_with(message(0), drop)), 384),
            ("send_oneway", size(producer.send_oneway(message(0))), 384),
            ("send_batch", size(producer.send_batch(vec![message(0)])), 384),
            ("delivery", size(producer.try_enqueue(message(0)).unwrap()), 48),
            ("flush", size(producer.flush()), 256),
            ("close", size(producer.close()), 256),
            ("request", size(producer.request(message(0))), 1024),
            ("begin", size(producer.begin(message(0))), 1024),
            ("send_in_transaction", size(producer.send_in_transaction(message(0), step)), 1024),
        ];
        assert!(sizes.iter().all(|(_, size, limit)| size <= limit), "{sizes:?}");
    }
    let (cluster, tokio) = (one_broker(), single_threaded_tokio());
    sizes(&cluster, rmq_tokio::Tokio::from(tokio.handle().clone()));
    sizes(&cluster, AsyncIo(rmq_async_std::AsyncStd));
    sizes(&cluster, AsyncIo(Smol::default()));
}

#[test]
fn a_tokio_producer_can_be_called_from_outside_its_runtime() {
    let (cluster, tokio) = (one_broker(), tokio::runtime::Runtime::new().unwrap());
    let producer =
        rmq_tokio::Producer::with_runtime(config(&cluster), tokio.handle().clone().into());
    let receipt = smol::block_on(producer.unwrap().send(message(0).selector(|_, _| 1)));
    assert_eq!(receipt.unwrap().queue().id(), 1);
}
