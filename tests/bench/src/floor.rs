//! The floor: a bare socket loop with no routing, retries or futures.
//!
//! It keeps a fixed number of requests in flight, and answers each response with the next request.
//! Bodies are compressed ahead, so it shows what the broker can take.

use std::{ops::Range, time::UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use rmq_proto::{
    MessageId, OffsetId, RequestCode, SysFlag, TransactionState,
    batch::Entry,
    compress::{Codec, Compressor},
    frame::{Encoder, Frame, Head, Output},
    properties::{DELAY, KEYS, PGROUP, TAGS, TRAN_MSG, UNIQ_KEY, pair},
    request::{EndTransaction, HalfPosition, SendHeader, SendMany, SendOne},
    response::SendResponse,
};

use crate::{
    contract::{DELAY_LEVEL, GROUP, Kind, Meter, Mode, Script, TAG, Ticket, Workload, key},
    sink::QUEUES,
    wire::{Connection, succeeded},
};

/// Where Java's compression starts, and ours.
const COMPRESSION_THRESHOLD: usize = 4 << 10;

/// What a request in flight waits for.
#[derive(Clone, Copy)]
enum Awaited {
    /// A half message's receipt, after which its commit takes the same slot.
    Half(Ticket),
    Last(Ticket),
}

/// Sends a script of one kind of message to its first broker, and prints the outcome.
pub fn run(workload: &Workload) -> Result<()> {
    ensure!(matches!(workload.mode, Mode::InFlight | Mode::Batches), "the floor has no such mode");
    let script = Script::load(&workload.script)?;
    let (mut broker, master) = Connection::to_broker(&workload.name_server, &script.step(0).topic)?;
    let mut writer = Writer::new(workload, script, master.name)?;

    let meter = Meter::start(workload);
    let mut slots: Vec<_> = (0..workload.window / workload.batch)
        .map(|slot| meter.next().map(|ticket| writer.send(slot, ticket)))
        .collect();
    while slots.iter().any(Option::is_some) {
        broker.drain(&mut writer.output)?;
        broker.fill()?;
        while let Some(reply) = broker.decoder.next_frame()? {
            let slot = reply.head.opaque as usize;
            let awaited = slots.get(slot).copied().flatten().context("stray reply")?;
            slots[slot] = match (awaited, succeeded(&reply)) {
                (Awaited::Half(ticket), Ok(reply)) => Some(writer.commit(slot, ticket, reply)?),
                (Awaited::Half(ticket) | Awaited::Last(ticket), result) => {
                    meter.settle(ticket, workload.batch as u64, result);
                    meter.next().map(|ticket| writer.send(slot, ticket))
                }
            };
        }
    }
    Ok(meter.report()?)
}

/// Encodes requests, whose opaque is their slot.
struct Writer {
    script: Script,
    topics: u64,
    batch: u64,
    broker: String,
    sys_flag: SysFlag,
    /// The properties that all messages have.
    common: String,
    /// The properties of one request's messages, back to back, and each one's id and place.
    properties: String,
    entries: Vec<(MessageId, Range<usize>)>,
    encoder: Encoder,
    output: Output,
}

impl Writer {
    fn new(workload: &Workload, mut script: Script, broker: String) -> Result<Self> {
        let mut compressor = Compressor::new(Codec::Zlib, Codec::Zlib.default_level());
        let mut shapes = Vec::new();
        for step in &mut script.0 {
            let is_large = step.body.len() >= COMPRESSION_THRESHOLD;
            let compressed = is_large.then(|| compressor.compress(&step.body)).flatten();
            shapes.push((step.kind, compressed.is_some().then_some(Codec::Zlib)));
            if let Some(compressed) = compressed {
                step.body = compressed.into();
            }
        }
        shapes.dedup();
        ensure!(shapes.len() == 1, "the floor sends one kind of message at a time");
        let (kind, codec) = shapes[0];

        let mut sys_flag = SysFlag::for_codec(codec);
        let mut common = pair(TAGS, TAG).concat();
        for (name, value) in workload.user_properties() {
            common.extend(pair(&name, &value));
        }
        match kind {
            Kind::Plain | Kind::Ordered => {}
            Kind::Delayed => common.extend(pair(DELAY, &DELAY_LEVEL.to_string())),
            Kind::Transaction => {
                sys_flag = sys_flag.half();
                common.extend([pair(TRAN_MSG, "true"), pair(PGROUP, GROUP)].concat());
            }
        }
        Ok(Self {
            topics: script.topics(|_| true).len() as u64,
            script,
            batch: workload.batch as u64,
            broker,
            sys_flag,
            common,
            properties: String::new(),
            entries: Vec::new(),
            encoder: Encoder::default(),
            output: Output::default(),
        })
    }

    fn send(&mut self, slot: usize, ticket: Ticket) -> Awaited {
        let (step, first) = (self.script.step(ticket.index), ticket.index * self.batch);
        self.properties.clear();
        self.entries.clear();
        for index in first..first + self.batch {
            let start = self.properties.len();
            self.properties.push_str(&self.common);
            self.properties.extend(pair(KEYS, itoa::Buffer::new().format(key(index))));
            self.entries.push((id(index), start..self.properties.len()));
        }
        // Order allows one request at a time to a queue.
        let turn =
            if step.kind == Kind::Ordered { slot as u64 } else { ticket.index / self.topics };
        let header = SendHeader {
            group: GROUP,
            topic: &step.topic,
            broker: &self.broker,
            queue_id: (turn % QUEUES as u64) as u32,
            sys_flag: self.sys_flag,
            born_timestamp: UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64,
            new_topic_queues: QUEUES as u32,
            reconsume: None,
            unit_mode: false,
        };
        let head = Head::request(RequestCode::SEND, slot as i32);
        if let [(id, _)] = &self.entries[..] {
            let properties = [&*self.properties].into_iter().chain(pair(UNIQ_KEY, id.as_str()));
            let request = SendOne { header, flag: 0, properties, body: &step.body };
            self.encoder.encode(head, &request, &mut self.output);
        } else {
            let entries = self.entries.iter().zip(first..).map(|((id, place), index)| Entry {
                flag: 0,
                body: &self.script.step(index).body,
                properties: &self.properties[place.clone()],
                id,
            });
            let request = SendMany { header, wait_for_store: true, message_group: None, entries };
            self.encoder.encode(head, &request, &mut self.output);
        }
        if step.kind == Kind::Transaction { Awaited::Half(ticket) } else { Awaited::Last(ticket) }
    }

    fn commit(&mut self, slot: usize, ticket: Ticket, reply: &Frame<'_>) -> Result<Awaited> {
        let (receipt, id) = (SendResponse::decode(&reply.fields, 1)?, id(ticket.index));
        let request = EndTransaction {
            group: GROUP,
            topic: &self.script.step(ticket.index).topic,
            broker: &self.broker,
            message_id: id.as_str(),
            transaction_id: receipt.transaction_id,
            position: HalfPosition {
                commit_log_offset: receipt.offset_ids.parse::<OffsetId>()?.commit_log_offset,
                queue_offset: receipt.queue_offset.context("a half has no offset")?,
            },
            state: TransactionState::Commit,
            from_check: false,
        };
        let head = Head::request(RequestCode::END_TRANSACTION, slot as i32);
        self.encoder.encode(head, &request, &mut self.output);
        Ok(Awaited::Last(ticket))
    }
}

fn id(index: u64) -> MessageId {
    MessageId::new([1; 10], (index >> 16) as u32, index as u16)
}
