//! The floor: a bare socket loop with no routing, retries or futures.
//!
//! Each request in flight is a frame that was encoded ahead, and is written again as soon as it is
//! answered. So its messages repeat their ids, which no broker minds.

use std::{io::Write, net::TcpStream, time::UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use rmq_proto::{
    MessageId, RequestCode, ResponseCode, SysFlag,
    batch::Entry,
    frame::{Encoder, Head, Kind, Output, Payload},
    properties::{KEYS, TAGS, UNIQ_KEY, pair},
    request::{GetRoute, SendHeader, SendMany, SendOne},
    route::{Route, RouteSource},
};

use crate::{
    contract::{GROUP, Meter, Mode, Payloads, Workload},
    sink::QUEUES,
    wire::Connection,
};

/// Sends to the first broker of the first topic, and prints the outcome.
pub fn run(workload: &Workload) -> Result<()> {
    ensure!(
        matches!(workload.mode, Mode::Callers | Mode::InFlight | Mode::Batches),
        "the floor has no such mode"
    );
    let payloads = Payloads::load(workload)?;
    let route = look_up(&workload.name_server, payloads.topic(0))?;
    let address = &route.masters.first().context("no broker")?.address;
    let mut broker = Connection::new(TcpStream::connect((address.host(), address.port()))?);
    broker.socket.set_nodelay(true)?;
    let frames = (0..workload.concurrency / workload.batch)
        .map(|slot| send_frame(slot, workload, &payloads, &route))
        .collect::<Result<Vec<_>>>()?;

    let meter = Meter::start(workload);
    let mut tickets: Vec<_> = frames.iter().map(|_| meter.next()).collect();
    let mut in_flight = frames.len();
    let mut output = frames.concat();
    while in_flight > 0 {
        broker.socket.write_all(&output)?;
        output.clear();
        broker.fill()?;
        while let Some(reply) = broker.decoder.next_frame()? {
            let slot = reply.head.opaque as usize;
            let ticket = tickets.get(slot).copied().flatten();
            let result = match reply.head.kind {
                Kind::Response(ResponseCode::SUCCESS) => Ok(()),
                _ => Err(&reply.head.remark),
            };
            meter.settle(ticket.context("stray reply")?, workload.batch as u64, result);
            tickets[slot] = meter.next();
            match tickets[slot] {
                Some(_) => output.extend_from_slice(&frames[slot]),
                None => in_flight -= 1,
            }
        }
    }
    Ok(meter.report()?)
}

fn look_up(name_server: &str, topic: &str) -> Result<Route> {
    let mut connection = Connection::new(TcpStream::connect(name_server)?);
    let request = encode(RequestCode::GET_ROUTE, 0, &GetRoute { topic });
    connection.socket.write_all(&request)?;
    loop {
        connection.fill()?;
        if let Some(reply) = connection.decoder.next_frame()? {
            return Route::decode(reply.body, RouteSource::Own)
                .with_context(|| format!("no route for {topic}: {}", reply.head.remark));
        }
    }
}

fn send_frame(
    slot: usize,
    workload: &Workload,
    payloads: &Payloads,
    route: &Route,
) -> Result<Vec<u8>> {
    let queues = route.queues.iter().filter(|queue| queue.master == 0);
    let header = SendHeader {
        group: GROUP,
        topic: payloads.topic(0),
        broker: &route.masters[0].name,
        queue_id: queues.cycle().nth(slot).context("no queue")?.id,
        sys_flag: SysFlag(0),
        born_timestamp: UNIX_EPOCH.elapsed()?.as_millis() as u64,
        new_topic_queues: QUEUES as u32,
        reconsume: None,
        unit_mode: false,
    };
    let user_pairs = (payloads.properties.iter()).map(|(name, value)| pair(name, value));
    let properties: String = [pair(TAGS, &workload.tag), pair(KEYS, &workload.key)]
        .into_iter()
        .chain(user_pairs)
        .flatten()
        .collect();
    let messages: Vec<(MessageId, Bytes)> = (slot * workload.batch..(slot + 1) * workload.batch)
        .map(|index| {
            let id = MessageId::new([1; 10], index as u32, 0);
            (id, payloads.body(index as u64))
        })
        .collect();

    Ok(if workload.mode == Mode::Batches {
        let entries =
            messages.iter().map(|(id, body)| Entry { flag: 0, body, properties: &properties, id });
        let request = SendMany { header, wait_for_store: true, message_group: None, entries };
        encode(RequestCode::SEND, slot, &request)
    } else {
        let (id, body) = &messages[0];
        let request = SendOne {
            header,
            flag: 0,
            properties: [properties.as_str()].into_iter().chain(pair(UNIQ_KEY, id.as_str())),
            body,
        };
        encode(RequestCode::SEND, slot, &request)
    })
}

fn encode(code: RequestCode, slot: usize, payload: &impl Payload) -> Vec<u8> {
    let mut output = Output::default();
    Encoder::default().encode(Head::request(code, slot as i32), payload, &mut output);
    output.to_vec()
}
