//! Message trace: records gathered into messages of their own, which never hold up a user's.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use rmq_proto::name::{CLOUD_TRACE_PREFIX, TRACE_TOPIC};
use rmq_proto::properties::{self, KEYS};
use rmq_proto::trace::{TraceEvent, TraceRecord, TracedKind};
use rmq_proto::{Address, TransactionState};
use smol_str::SmolStr;

use super::common::{Context, Half, IdSource, Pending, Sender, Timer};
use crate::config::Trace;
use crate::message::Message;
use crate::prepare::{Prepared, check_topic};
use crate::receipt::Receipts;
use crate::style::SendStyle;

/// How long a record waits for others.
const LINGER: Duration = Duration::from_millis(500);
/// Java's limit for the body of a trace message.
const MAX_BODY: usize = 128_000;
/// Every traced id and key goes into the `KEYS` property, which must stay under 32 KiB.
const MAX_KEYS: usize = 16 << 10;
/// Records are dropped while this much is gathered or in flight.
const MAX_HELD: usize = 4 << 20;

pub(crate) struct Tracer {
    ids: IdSource,
    /// By trace topic and traced topic: Apache's tools expect one of each in a trace message.
    batches: BTreeMap<(SmolStr, SmolStr), Batch>,
    /// Messages to send, each with its number of records.
    ready: VecDeque<(Prepared, u64)>,
    held: usize,
    lost: u64,
}

#[derive(Default)]
struct Batch {
    body: String,
    keys: String,
    records: u64,
}

impl Tracer {
    pub(crate) fn new(seed: u128) -> Self {
        let (batches, ready, held, lost) = Default::default();
        Self { ids: IdSource::new(seed), batches, ready, held, lost }
    }

    /// Records a message that has `receipts` from the broker at `broker`.
    pub(crate) fn published<T>(
        &mut self,
        cx: &mut Context,
        (pending, receipts): (&Pending<T>, &Receipts),
        broker: &Address,
        success: bool,
    ) {
        let group = cx.settings.bare_name(&cx.settings.wire_group);
        let traced =
            pending.prepared.parts.iter().zip(receipts.iter()).filter(|it| it.1.trace_on());
        for (part, receipt) in traced {
            let kind = match (pending.prepared.style, part.message.options().delay) {
                (SendStyle::Transaction, _) => TracedKind::Half,
                (_, Some(_)) => TracedKind::Delayed,
                (_, None) => TracedKind::Normal,
            };
            let cost = cx.now.saturating_duration_since(pending.accepted_at);
            let record = TraceRecord {
                timestamp: cx.wall.epoch_millis(pending.accepted_at),
                region: receipt.region(),
                group: &group,
                topic: receipt.topic(),
                message_id: &receipt.id(),
                tag: part.message.get_tag(),
                keys: part.message.get_property(KEYS),
                broker,
                event: TraceEvent::Publish {
                    body_len: part.wire_body().len(),
                    cost_millis: cost.as_millis().try_into().unwrap_or(u32::MAX),
                    kind,
                    offset_id: receipt.offset_id(),
                    success,
                },
            };
            self.record(cx, &record);
        }
    }

    pub(crate) fn ended(
        &mut self,
        cx: &mut Context,
        (id, half): (&str, &Half),
        broker: &Address,
        (state, from_check): (TransactionState, bool),
    ) {
        let Some(labels) = &half.labels else { return };
        let transaction_id = half.transaction_id.as_ref().map_or(id, |it| it.as_str());
        let record = TraceRecord {
            timestamp: cx.wall.epoch_millis(cx.now),
            region: labels.region.as_deref().unwrap_or("DefaultRegion"),
            group: &cx.settings.bare_name(&cx.settings.wire_group),
            topic: &cx.settings.bare_name(&half.topic),
            message_id: id,
            tag: labels.tag.as_deref(),
            keys: labels.keys.as_deref(),
            broker,
            event: TraceEvent::EndTransaction { transaction_id, state, from_check },
        };
        self.record(cx, &record);
    }

    /// Makes messages of all that has been gathered.
    pub(crate) fn flush(&mut self, cx: &Context) {
        for ((topic, _), batch) in std::mem::take(&mut self.batches) {
            self.seal(cx, &topic, batch);
        }
    }

    /// The next trace message. Tell [`settled`](Self::settled) of each.
    #[inline]
    pub(crate) fn poll<T>(&mut self, cx: &Context) -> Option<Box<Pending<T>>> {
        let (prepared, records) = self.ready.pop_front()?;
        let mut pending = Pending::new(prepared, Sender::Tracer { records }, None);
        pending.accept(cx.now, || self.ids.next(cx.now, &cx.wall));
        Some(pending)
    }

    /// Counts all that has not been sent as lost.
    pub(crate) fn abandon(&mut self, cx: &Context) {
        self.flush(cx);
        self.lost += self.ready.drain(..).map(|(_, records)| records).sum::<u64>();
    }

    pub(crate) fn settled(&mut self, prepared: &Prepared, lost_records: u64) {
        self.held -= prepared.wire_size();
        self.lost += lost_records;
    }

    pub(crate) fn lost(&self) -> u64 {
        self.lost
    }

    fn record(&mut self, cx: &mut Context, record: &TraceRecord<'_>) {
        let topic: SmolStr = match &cx.settings.trace {
            Trace::Topic(topic) => topic.into(),
            Trace::Cloud => [CLOUD_TRACE_PREFIX, record.region].concat().into(),
            Trace::On | Trace::Off => SmolStr::new_static(TRACE_TOPIC),
        };
        if self.held >= MAX_HELD {
            self.lost += 1;
            return;
        }
        let key = (topic, SmolStr::new(record.topic));
        let batch = self.batches.entry(key.clone()).or_default();
        let size_before = batch.body.len() + batch.keys.len();
        record.encode(&mut batch.body);
        // Keys too long to index are still in the record.
        let keys = record.keys.filter(|keys| keys.len() <= MAX_KEYS / 2);
        for key in [record.message_id].into_iter().chain(keys) {
            batch.keys.extend([key, " "]);
        }
        batch.records += 1;
        self.held += batch.body.len() + batch.keys.len() - size_before;

        if batch.body.len() >= MAX_BODY * 3 / 4 || batch.keys.len() >= MAX_KEYS {
            let batch = self.batches.remove(&key).unwrap_or_default();
            self.seal(cx, &key.0, batch);
        } else {
            cx.timers.set_by(Timer::Traces, cx.now + LINGER);
        }
    }

    fn seal(&mut self, cx: &Context, topic: &SmolStr, batch: Batch) {
        let Batch { body, keys, records } = batch;
        self.held -= body.len() + keys.len();
        // A region and a checked message's id are a server's text.
        if check_topic(topic).is_err() || properties::has_separator(&keys) {
            self.lost += records;
            return;
        }
        let mut message = Message::new(topic, body);
        message.append(KEYS, keys.trim_end());
        message.has_keys = true;
        let prepared = Prepared::internal(cx.now, message, cx.settings.timeout);
        self.held += prepared.wire_size();
        self.ready.push_back((prepared, records));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_past_the_limit_are_counted_and_dropped() {
        let (mut tracer, mut cx) = (Tracer::new(7), Context::for_test(|it| it.trace(Trace::On)));
        let state = TransactionState::Commit;
        let record = TraceRecord {
            timestamp: 0,
            region: "region",
            group: "group",
            topic: "orders",
            message_id: "id",
            tag: Some(&"t".repeat(10_000)),
            keys: None,
            broker: &Address::new("127.0.0.1", 1),
            event: TraceEvent::EndTransaction { transaction_id: "id", state, from_check: false },
        };
        (0..1000).for_each(|_| tracer.record(&mut cx, &record));
        tracer.flush(&cx);
        let mut sent = 0;
        while let Some(Pending::<()> { prepared, sender: Sender::Tracer { records }, .. }) =
            tracer.poll(&cx).map(|pending| *pending)
        {
            tracer.settled(&prepared, 0);
            sent += records;
        }
        assert_eq!((sent + tracer.lost(), tracer.held), (1000, 0));
        assert!((400..=MAX_HELD as u64 / 10_000 + 1).contains(&sent), "{sent}");
    }
}
