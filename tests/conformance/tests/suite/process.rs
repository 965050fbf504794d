//! What the host process does to a producer: signals and forks.

use std::io::Read;
use std::net::{Shutdown, TcpListener};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;
use std::{fs, process, thread};

use fork::Fork;
use rmq_blocking::{Producer, TransactionProducer};
use rmq_conformance::{
    Bytes, Credentials, Error, Message, RequestError, Runtime, SendError, Stored, TransactionState,
    on_every_runtime,
};

use crate::child::isolated;
use crate::support::*;

on_every_runtime!(a_hang_up_raises_no_sigpipe);

/// The signal needs a hang-up between a read and a write of several slices, so there are many.
fn a_hang_up_raises_no_sigpipe(runtime: Runtime) {
    isolated(|| {
        sigpipe::reset();
        let (cluster, listener) = (one_broker(), TcpListener::bind("127.0.0.1:0").unwrap());
        cluster.broker("a").advertise(listener.local_addr().unwrap());
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let _ = stream.read_exact(&mut [0; 16 << 10]);
                let _ = stream.shutdown(Shutdown::Write);
            }
        });
        let body = Bytes::from(vec![7; 130_000]);
        for _ in 0..100 {
            let producer = connect(runtime, config(&cluster).max_attempts(1));
            let message = Message::new(TOPIC, body.clone()).timeout(Duration::from_secs(1));
            producer.send_batch(vec![message; 30]).unwrap_err();
        }
    });
}

/// Forks, and runs `work` in the new process alone. Each side drops its own copy of `shared`.
#[track_caller]
fn in_a_fork<T>(shared: T, work: impl FnOnce(T)) -> T {
    let Fork::Parent(child) = fork::fork().unwrap() else {
        // Nobody else would end it if it hung.
        thread::spawn(|| {
            thread::sleep(PATIENCE / 4);
            process::abort();
        });
        process::exit(catch_unwind(AssertUnwindSafe(|| work(shared))).is_err().into());
    };
    assert_eq!(fork::waitpid(child).unwrap(), 0, "the wait status of the fork");
    shared
}

fn descriptors() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

#[track_caller]
fn assert_forked<T: std::fmt::Debug>(result: Result<T, SendError>, stored: Stored) -> SendError {
    let error = result.unwrap_err();
    assert_matches!(error.cause(), Error::Forked);
    assert_eq!(error.stored(), stored);
    error
}

#[test]
fn every_call_fails_after_a_fork() {
    isolated(|| {
        let cluster = one_broker();
        let producer = Producer::connect(config(&cluster)).unwrap();
        let timer = producer.send(message("timer").delay(PATIENCE)).unwrap();

        let producer = in_a_fork(producer, |producer| {
            let error = assert_forked(producer.send(message("child")), Stored::No);
            assert_mentions(&error, &["not stored", "fork"]);
            assert_eq!(error.into_message().unwrap().body(), "child");
            assert_forked(producer.enqueue(message("child")), Stored::No);
            assert_forked(producer.try_enqueue(message("child")), Stored::No);
            assert_forked(producer.enqueue_with(message("child"), |_| boom()), Stored::No);
            assert_forked(producer.send_oneway(message("child")), Stored::No);
            let batch = assert_forked(producer.send_batch(numbered(2)), Stored::No);
            assert_eq!(batch.messages().len(), 2);
            assert_matches!(
                producer.request(message("child")),
                Err(RequestError::Send(error)) if matches!(error.cause(), Error::Forked)
            );
            assert_matches!(producer.recall(timer.recall_handle().unwrap()), Err(Error::Forked));
            assert_matches!(producer.queues(TOPIC), Err(Error::Forked));
            assert_matches!(producer.probe(), Err(Error::Forked));
            assert_matches!(producer.flush(), Err(Error::Forked));
            assert_matches!(producer.close(), Err(Error::Forked));
            assert_matches!(producer.close_within(BRIEF), Err(Error::Forked));
            producer.set_credentials(Credentials::new("key", "secret"));
            assert!(!producer.resume("key") && producer.paused_keys().is_empty());
            assert_eq!((producer.stats().accepted, producer.timeout()), (0, PATIENCE));
        });

        producer.send(message("parent")).unwrap();
        assert_eq!(bodies(&cluster), ["parent"]);
    });
}

#[test]
fn a_fork_leaves_open_work_to_the_parent() {
    isolated(|| {
        let cluster = one_broker();
        let broker = cluster.broker("a");
        let unknown = |_| TransactionState::Unknown;
        let producer = TransactionProducer::connect(config(&cluster), [TOPIC], unknown).unwrap();
        let transactions = [0, 1, 2, 3].map(|number| producer.begin(message(number)).unwrap());
        hold(&broker, SEND);
        let deliveries = [4, 5].map(|number| producer.enqueue(message(number)).unwrap());

        let shared = (producer, transactions, deliveries);
        let (producer, transactions, deliveries) = in_a_fork(shared, |shared| {
            let before = descriptors();
            let (producer, [committed, rolled_back, finished, dropped], [awaited, unheard]) =
                shared;
            assert_forked(producer.begin(message("child")), Stored::No);
            assert_matches!(committed.commit(), Err(Error::Forked));
            assert_matches!(rolled_back.rollback(), Err(Error::Forked));
            let outcome = finished.finish(Ok::<_, String>((TransactionState::Commit, 7)));
            assert_matches!((outcome.step, outcome.end), (Ok(7), Err(Error::Forked)));
            assert!(awaited.is_settled());
            let id = awaited.id();
            assert_eq!(assert_forked(awaited.wait(), Stored::Maybe).id(), Some(id));
            drop((dropped, unheard, producer));
            assert_eq!(descriptors(), before);
        });

        let_go(&broker);
        deliveries.into_iter().for_each(|delivery| drop(delivery.wait().unwrap()));
        assert!(broker.requests(rmq_testkit::RequestCode::END_TRANSACTION).is_empty());
        transactions.into_iter().for_each(|transaction| transaction.commit().unwrap());
        producer.send(message(6)).unwrap();
        assert_eq!((bodies(&cluster).len(), broker.accepted_connections()), (7, 1));
    });
}

#[test]
fn a_producer_made_after_a_fork_has_its_own_ids() {
    isolated(|| {
        let cluster = one_broker();
        let config = config(&cluster);
        let send = || Producer::connect(config.clone()).unwrap().send(message("new")).unwrap();
        let mut first = Producer::connect(config.clone()).unwrap();
        for _ in 0..2 {
            first = in_a_fork(first, |_| drop(send()));
        }
        send();
        first.send(message("first")).unwrap();

        // What precedes the time and the counter names the producer.
        let prefixes = cluster.messages(TOPIC).into_iter().map(|copy| copy.id()[..20].to_owned());
        assert_eq!(prefixes.collect::<std::collections::HashSet<_>>().len(), 4);
    });
}
