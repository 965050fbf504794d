//! The crate `rocketmq-client-rust` as a contender.

#![recursion_limit = "256"]

#[expect(dead_code, unused_imports, reason = "it exports more than a peer needs")]
#[path = "../../../src/contract/mod.rs"]
mod contract;

use std::{error::Error, sync::Arc};

use clap::Parser;
use contract::{GROUP, Kind, Meter, Mode, Script, TAG, Workload, key};
use rocketmq_client_rust::{
    ClientError, ClientRuntime, ClientRuntimeConfig, DefaultMQProducer, SendResult, SendStatus,
};
use rocketmq_model::common::message::message_single::Message;
use rocketmq_observability::TelemetryHandle;
use rocketmq_runtime::{RuntimeConfig, RuntimeOwner};
use tokio::{sync::Semaphore, task::JoinSet};

#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    workload: Workload,
}

struct Peer {
    producer: DefaultMQProducer,
    workload: Workload,
    script: Script,
    meter: Arc<Meter>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let workload = Arguments::parse().workload;
    let script = Script::load(&workload.script)?;
    if matches!(workload.mode, Mode::Oneway | Mode::Paced)
        || !script.topics(|kind| kind != Kind::Plain).is_empty()
    {
        return Err("this peer has no such mode or kind".into());
    }
    let owner = RuntimeOwner::plan(RuntimeConfig::default())?.build()?;
    owner.block_on(async {
        let runtime = ClientRuntime::try_new(
            owner.root_context().component("client"),
            ClientRuntimeConfig::default(),
            TelemetryHandle::noop(),
        )?;
        let mut producer = DefaultMQProducer::builder(runtime)
            .producer_group(GROUP)
            .name_server_addr(workload.name_server.clone())
            .build();
        producer.start().await?;
        let peer = Arc::new(Peer { producer, script, meter: Meter::start(&workload), workload });

        let mut tasks = JoinSet::new();
        if peer.workload.mode == Mode::Wait {
            for _ in 0..peer.workload.callers {
                tasks.spawn(Arc::clone(&peer).call());
            }
        } else {
            tasks.spawn(Arc::clone(&peer).pipeline());
        }
        tasks.join_all().await;
        peer.meter.report()?;
        std::process::exit(0)
    })
}

impl Peer {
    async fn call(self: Arc<Self>) {
        while let Some(ticket) = self.meter.next() {
            let sent = self.producer.send(self.message(ticket.index)).await;
            let receipt = sent.as_ref().ok().and_then(Option::as_ref);
            self.meter.settle(ticket, 1, stored(receipt, sent.as_ref().err()));
        }
    }

    async fn pipeline(self: Arc<Self>) {
        let batch = self.workload.batch as u64;
        let slots = self.workload.window / self.workload.batch;
        let room = Arc::new(Semaphore::new(slots));
        loop {
            room.acquire().await.expect("never closed").forget();
            let Some(ticket) = self.meter.next() else {
                break;
            };
            let (meter, room) = (Arc::clone(&self.meter), Arc::clone(&room));
            let done = move |receipt: Option<&SendResult>, error: Option<&ClientError>| {
                meter.settle(ticket, batch, stored(receipt, error));
                room.add_permits(1);
            };
            let message = |entry| self.message(ticket.index * batch + entry);
            let accepted = if self.workload.mode == Mode::Batches {
                let messages = (0..batch).map(message).collect();
                self.producer.send_batch_with_callback(messages, done.clone()).await
            } else {
                self.producer.send_with_callback(message(0), done.clone()).await
            };
            if let Err(error) = accepted {
                done(None, Some(&error));
            }
        }
        drop(room.acquire_many(slots as u32 - 1).await);
    }

    fn message(&self, index: u64) -> Message {
        let step = self.script.step(index);
        Message::builder()
            .topic(step.topic.as_str())
            .tags(TAG)
            .key(key(index).to_string().as_str())
            .body(step.body.clone())
            .build_unchecked()
    }
}

fn stored(receipt: Option<&SendResult>, error: Option<&ClientError>) -> Result<(), String> {
    match receipt {
        Some(receipt) if receipt.send_status == SendStatus::SendOk => Ok(()),
        _ => Err(format!("{receipt:?}, {error:?}")),
    }
}
