//! What the codec costs for each message: `cargo bench -p rmq-proto --all-features`.

use std::hint::black_box;

use bytes::{Buf, Bytes};
use criterion::{Criterion, Throughput};
use rmq_proto::batch::Entry;
use rmq_proto::compress::{Codec, Compressor};
use rmq_proto::frame::{Decoder, Encoder, Format, Head, Output, Payload, Raw};
use rmq_proto::request::{SendHeader, SendMany, SendOne};
use rmq_proto::response::SendResponse;
use rmq_proto::route::{Route, RouteSource};
use rmq_proto::{Credentials, MessageId, OffsetId, RequestCode, ResponseCode, SysFlag, Version};

const FORMATS: [Format; 2] = [Format::Binary, Format::Json];
const BATCH: usize = 256;
const PROPERTIES: &str = "TAGS\u{1}created\u{2}KEYS\u{1}order-42\u{2}";
const HEADER: SendHeader<'_> = SendHeader {
    group: "orders-service",
    topic: "orders",
    broker: "broker-a",
    queue_id: 3,
    new_topic_queues: 4,
    sys_flag: SysFlag(0),
    born_timestamp: 1_800_000_000_000,
    reconsume: None,
    unit_mode: false,
};

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    encode(&mut criterion);
    decode(&mut criterion);
    compress(&mut criterion);
    criterion.final_summary();
}

fn encode(criterion: &mut Criterion) {
    let id = MessageId::new([7; 10], 1000, 1);
    let (small, large) = (Bytes::from(vec![7; 128]), Bytes::from(vec![7; 1 << 20]));
    let properties = [PROPERTIES, "UNIQ_KEY\u{1}", &id, "\u{2}"];
    let one = |body| SendOne { header: HEADER, flag: 0, properties, body };
    let entry = Entry { flag: 0, body: &small, properties: PROPERTIES, id: &id };
    let entries = std::iter::repeat_n(entry, BATCH);
    let many = SendMany { header: HEADER, wait_for_store: true, message_group: None, entries };
    let mut signing = Encoder::default();
    signing.set_credentials(Some(Credentials::new("access", "secret")));

    for format in FORMATS {
        let mut encoder = Encoder::new(format, Version::V5_3_3);
        encode_one(criterion, &format!("128 B, {format:?}"), 1, &mut encoder, &one(&small));
    }
    encode_one(criterion, "1 MiB", 1, &mut Encoder::default(), &one(&large));
    encode_one(criterion, "batch", BATCH, &mut Encoder::default(), &many);
    encode_one(criterion, "128 B, signed", 1, &mut signing, &one(&small));
    encode_one(criterion, "batch, signed", BATCH, &mut signing, &many);
    criterion.bench_function("message id", |bencher| {
        bencher.iter(|| MessageId::new(black_box([7; 10]), black_box(1000), black_box(1)));
    });
}

fn encode_one(
    criterion: &mut Criterion,
    name: &str,
    messages: usize,
    encoder: &mut Encoder,
    payload: &impl Payload,
) {
    let (mut group, mut output) = (criterion.benchmark_group("encode"), Output::default());
    group.throughput(Throughput::Elements(messages as u64)).bench_function(name, |bencher| {
        bencher.iter(|| {
            encoder.encode(Head::request(RequestCode::SEND, 1), black_box(payload), &mut output);
            let len = black_box(&output).len();
            output.advance(len);
        });
    });
}

fn decode(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("decode");
    let id = OffsetId { broker: ([127, 0, 0, 1], 10911).into(), commit_log_offset: 1000 };
    for (format, count) in FORMATS.into_iter().flat_map(|format| [(format, 1), (format, BATCH)]) {
        let ids = vec![id.to_string(); count].join(",");
        let fields = &[
            ("msgId", &*ids),
            ("queueId", "3"),
            ("queueOffset", "123456"),
            ("MSG_REGION", "DefaultRegion"),
            ("TRACE_ON", "true"),
        ];
        let (head, mut output) = (Head::response(ResponseCode::SUCCESS, 1), Output::default());
        Encoder::new(format, Version::V5_3_3).encode(head, &Raw { fields, body: &[] }, &mut output);
        let (bytes, mut decoder) = (output.to_vec(), Decoder::default());
        group.throughput(Throughput::Elements(count as u64));
        group.bench_function(format!("receipt for {count}, {format:?}"), |bencher| {
            bencher.iter(|| {
                decoder.feed(black_box(&bytes));
                let frame = decoder.next_frame().unwrap().unwrap();
                black_box(SendResponse::decode(&frame.fields, count).unwrap());
            });
        });
    }

    let each = |item: fn(u8) -> String| (0..8).map(item).collect::<Vec<_>>().join(",");
    let route = format!(
        r#"{{"brokerDatas":[{}],"queueDatas":[{}]}}"#,
        each(|n| format!(r#"{{"brokerName":"b{n}","brokerAddrs":{{0:"h{n}:1",1:"s{n}:1"}}}}"#)),
        each(|n| format!(
            r#"{{"brokerName":"b{n}","perm":6,"readQueueNums":8,"writeQueueNums":8}}"#
        )),
    );
    group.throughput(Throughput::Elements(1)).bench_function("route of 8 brokers", |bencher| {
        bencher.iter(|| Route::decode(black_box(route.as_bytes()), RouteSource::Own).unwrap());
    });
}

fn compress(criterion: &mut Criterion) {
    let codecs = [
        Codec::Zlib,
        #[cfg(feature = "lz4")]
        Codec::Lz4,
        #[cfg(feature = "zstd")]
        Codec::Zstd,
    ];
    let order = |n: u32| format!(r#"{{"order":{n},"customer":{}}},"#, n.wrapping_mul(0x9E37_79B9));
    let text: String = (0..4000).map(order).collect();
    let mut group = criterion.benchmark_group("compress");
    for (codec, size) in codecs.into_iter().flat_map(|codec| [(codec, 4), (codec, 64)]) {
        let body = &text.as_bytes()[..size << 10];
        let mut compressor = Compressor::new(codec, codec.default_level());
        group.throughput(Throughput::Bytes(body.len() as u64));
        group.bench_function(format!("{size} KiB, {codec:?}"), |bencher| {
            bencher.iter(|| compressor.compress(black_box(body)).unwrap());
        });
    }
}
