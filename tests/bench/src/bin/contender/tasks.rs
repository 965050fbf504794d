//! The workloads on any async runtime.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::Result;
use rmq_bench::contract::{Kind, Meter, Mode, Ticket};
use rmq_tokio::TransactionState;
use rmq_tokio::driver::{Runtime, TransactionProducer};
use smol::channel::Receiver;

use crate::Work;

struct Run<R: Runtime> {
    producer: TransactionProducer<R>,
    work: Arc<Work>,
    meter: Arc<Meter>,
    arrivals: Option<Receiver<Ticket>>,
}

pub(crate) async fn run<R: Runtime>(runtime: R, work: Arc<Work>) -> Result<()> {
    let (workload, checker) = (&work.workload, |_| async { TransactionState::Commit });
    let topics = work.checked_topics();
    let producer =
        TransactionProducer::with_runtime(work.config.clone(), runtime.clone(), topics, checker)?;
    producer.probe().await?;
    let meter = Meter::start(workload);
    let run =
        Arc::new(Run { producer, arrivals: work.arrivals(&meter), meter, work: work.clone() });

    // The channel closes when the last task has dropped its sender.
    let (running, ended) = smol::channel::bounded::<()>(1);
    for _ in 0..workload.callers {
        let (run, running) = (run.clone(), running.clone());
        runtime.spawn(async move {
            match run.work.workload.mode {
                Mode::InFlight => run.pipeline().await,
                _ => run.call().await,
            }
            drop(running);
        });
    }
    drop(running);
    let _ = ended.recv().await;
    run.producer.close().await?;
    Ok(run.meter.report()?)
}

impl<R: Runtime> Run<R> {
    async fn next(&self) -> Option<Ticket> {
        match &self.arrivals {
            Some(arrivals) => arrivals.recv().await.ok(),
            None => self.meter.next(),
        }
    }

    async fn call(&self) {
        while let Some(ticket) = self.next().await {
            let (message, kind) = self.work.message(ticket.index);
            if kind == Kind::Transaction {
                let commit =
                    async { anyhow::Ok(self.producer.begin(message).await?.commit().await?) };
                self.meter.settle(ticket, 1, commit.await);
            } else if self.work.workload.mode == Mode::Oneway {
                self.meter.settle(ticket, 1, self.producer.send_oneway(message).await);
            } else {
                self.meter.settle(ticket, 1, self.producer.send(message).await);
            }
        }
    }

    async fn pipeline(&self) {
        let mut window = VecDeque::new();
        while let Some(ticket) = self.meter.next() {
            match self.producer.enqueue(self.work.message(ticket.index).0).await {
                Ok(delivery) => window.push_back((ticket, delivery)),
                Err(error) => self.meter.settle(ticket, 1, Err::<(), _>(error)),
            }
            if window.len() >= self.work.workload.window
                && let Some((ticket, delivery)) = window.pop_front()
            {
                self.meter.settle(ticket, 1, delivery.await);
            }
        }
        for (ticket, delivery) in window {
            self.meter.settle(ticket, 1, delivery.await);
        }
    }
}
