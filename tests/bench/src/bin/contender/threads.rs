//! The workloads on the blocking adapter.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::Result;
use rmq_bench::contract::{Kind, Meter, Mode, Ticket};
use rmq_blocking::{TransactionProducer, TransactionState};
use smol::channel::Receiver;

use crate::Work;

struct Run<'a> {
    producer: TransactionProducer,
    work: &'a Work,
    meter: Arc<Meter>,
    arrivals: Option<Receiver<Ticket>>,
}

pub(crate) fn run(work: &Arc<Work>) -> Result<()> {
    let (workload, topics) = (&work.workload, work.checked_topics());
    let producer =
        TransactionProducer::connect(work.config.clone(), topics, |_| TransactionState::Commit)?;
    let meter = Meter::start(workload);
    let run = Run { producer, work, arrivals: work.arrivals(&meter), meter };
    std::thread::scope(|scope| {
        for _ in 0..workload.callers {
            scope.spawn(|| match workload.mode {
                Mode::InFlight => run.pipeline(),
                _ => run.call(),
            });
        }
    });
    run.producer.close()?;
    Ok(run.meter.report()?)
}

impl Run<'_> {
    fn next(&self) -> Option<Ticket> {
        match &self.arrivals {
            Some(arrivals) => arrivals.recv_blocking().ok(),
            None => self.meter.next(),
        }
    }

    fn call(&self) {
        while let Some(ticket) = self.next() {
            let (message, kind) = self.work.message(ticket.index);
            if kind == Kind::Transaction {
                let commit = || anyhow::Ok(self.producer.begin(message)?.commit()?);
                self.meter.settle(ticket, 1, commit());
            } else if self.work.workload.mode == Mode::Oneway {
                self.meter.settle(ticket, 1, self.producer.send_oneway(message));
            } else {
                self.meter.settle(ticket, 1, self.producer.send(message));
            }
        }
    }

    fn pipeline(&self) {
        let mut window = VecDeque::new();
        while let Some(ticket) = self.meter.next() {
            match self.producer.enqueue(self.work.message(ticket.index).0) {
                Ok(delivery) => window.push_back((ticket, delivery)),
                Err(error) => self.meter.settle(ticket, 1, Err::<(), _>(error)),
            }
            if window.len() >= self.work.workload.window
                && let Some((ticket, delivery)) = window.pop_front()
            {
                self.meter.settle(ticket, 1, delivery.wait());
            }
        }
        for (ticket, delivery) in window {
            self.meter.settle(ticket, 1, delivery.wait());
        }
    }
}
