//! Frames recorded between Apache's Java producer and real servers, in `tests/golden`.

use std::collections::BTreeMap;
use std::fs;

use bytes::Bytes;
use rmq_proto::frame::{Encoder, Format, Frame, Output, Payload, Raw};
use rmq_proto::request::{
    CheckTransaction, EndTransaction, GetRoute, HalfPosition, Heartbeat, PushReply, SendHeader,
    SendMany, SendOne, Unregister,
};
use rmq_proto::response::SendResponse;
use rmq_proto::route::{Route, RouteSource};
use rmq_proto::trace::{TraceEvent, TraceRecord, TracedKind};
use rmq_proto::{Credentials, MessageId, OffsetId, SysFlag, TransactionState, batch, properties};
use serde::Deserialize;
use serde_json::Value;

use crate::support::{decode, encode, encoder};

const ACL_FIELDS: [&str; 3] = ["AccessKey", "SecurityToken", "Signature"];

/// A frame, and what Java made of it.
#[derive(Deserialize)]
struct Record {
    step: String,
    direction: String,
    format: Format,
    code: i32,
    flag: i32,
    opaque: i32,
    remark: String,
    fields: BTreeMap<String, String>,
    hex: String,
}

impl Record {
    fn bytes(&self) -> Vec<u8> {
        let byte = |at| u8::from_str_radix(&self.hex[at..at + 2], 16).unwrap();
        (0..self.hex.len()).step_by(2).map(byte).collect()
    }

    fn is_request(&self, code: i32) -> bool {
        self.code == code && self.flag & 1 == 0
    }
}

/// Checks each frame that `select` takes. Every recording must have one, unless it is `optional`.
fn check_frames(
    optional: bool,
    select: impl Fn(&Record) -> bool,
    check: impl Fn(&Record, &Frame<'_>),
) {
    let mut total = 0;
    for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/golden")).unwrap() {
        let path = file.unwrap().path();
        if path.extension() != Some("jsonl".as_ref()) {
            continue;
        }
        let text = fs::read_to_string(&path).unwrap();
        let records = text.lines().map(|line| serde_json::from_str::<Record>(line).unwrap());
        let selected: Vec<_> = records.filter(&select).collect();
        assert!(optional || !selected.is_empty(), "{} has no such frame", path.display());
        for record in &selected {
            println!("{}: {}, {}", path.display(), record.step, record.direction);
            decode(&record.bytes(), |frame| check(record, frame)).unwrap();
        }
        total += selected.len();
    }
    assert!(total > 0, "no recording has such a frame");
}

fn in_every_recording(select: impl Fn(&Record) -> bool, check: impl Fn(&Record, &Frame<'_>)) {
    check_frames(false, select, check);
}

/// For what 4.5.2 lacks.
fn in_some_recording(select: impl Fn(&Record) -> bool, check: impl Fn(&Record, &Frame<'_>)) {
    check_frames(true, select, check);
}

fn fields_of(frame: &Frame<'_>) -> BTreeMap<String, String> {
    frame.fields.iter().map(|(name, value)| (name.into(), value.into())).collect()
}

fn written(format: Format, payload: &impl Payload) -> (BTreeMap<String, String>, Vec<u8>) {
    let bytes = encode(encoder(format), payload);
    decode(&bytes, |frame| (fields_of(frame), frame.body.to_vec())).unwrap()
}

/// Asserts that `payload` has Java's fields, and gives its body. Only the `newer` fields may be
/// missing from Java's.
fn assert_fields(java: &Record, payload: &impl Payload, newer: &[&str]) -> Vec<u8> {
    let (mut ours, body) = written(java.format, payload);
    ours.retain(|name, _| java.fields.contains_key(name) || !newer.contains(&&**name));
    let mut theirs = java.fields.clone();
    theirs.retain(|name, _| !ACL_FIELDS.contains(&&**name));
    assert_eq!(ours, theirs);
    body
}

fn send_header<'a>(frame: &'a Frame<'_>) -> SendHeader<'a> {
    let fields = &frame.fields;
    SendHeader {
        group: fields.require("a").unwrap(),
        topic: fields.require("b").unwrap(),
        broker: "broker-a",
        queue_id: fields.parse("e").unwrap(),
        new_topic_queues: 4,
        sys_flag: SysFlag(fields.parse("f").unwrap()),
        born_timestamp: fields.parse("g").unwrap(),
        reconsume: None,
        unit_mode: false,
    }
}

#[test]
fn every_frame_decodes_as_it_does_in_java() {
    in_every_recording(
        |_| true,
        |java, frame| {
            assert_eq!(frame.head.kind.to_wire(), (java.code, java.flag));
            assert_eq!((frame.format, frame.head.opaque), (java.format, java.opaque));
            assert_eq!((&*frame.head.remark, &fields_of(frame)), (&*java.remark, &java.fields));
        },
    );
}

#[test]
fn binary_frames_are_written_byte_for_byte_but_for_the_language() {
    in_some_recording(
        |java| java.format == Format::Binary,
        |java, frame| {
            let (fields, mut output) = (Vec::from_iter(frame.fields.iter()), Output::default());
            let head = frame.head.clone();
            let payload = Raw { fields: &fields, body: frame.body };
            Encoder::new(frame.format, frame.version).encode(head, &payload, &mut output);
            let mut expected = java.bytes();
            expected[10] = 7;
            assert_eq!(output.to_vec(), expected);
        },
    );
}

#[test]
fn a_send_has_javas_fields() {
    in_every_recording(
        |java| java.is_request(310) || java.is_request(325),
        |java, frame| {
            let send = SendOne {
                header: send_header(frame),
                flag: frame.fields.parse("h").unwrap(),
                properties: frame.fields.get("i"),
                body: &Bytes::copy_from_slice(frame.body),
            };
            assert_eq!(assert_fields(java, &send, &["n"]), frame.body);
        },
    );
}

#[test]
fn a_batch_has_javas_fields_and_entries() {
    in_every_recording(
        |java| java.is_request(320),
        |java, frame| {
            let theirs: Vec<_> = batch::decode(frame.body).map(Result::unwrap).collect();
            assert_eq!(theirs.len(), 3);
            let parts = theirs.iter().map(|entry| {
                let others = properties::pairs(entry.properties).filter(|(k, _)| *k != "UNIQ_KEY");
                let others: String = others.flat_map(|(k, v)| properties::pair(k, v)).collect();
                let id = properties::get(entry.properties, "UNIQ_KEY").unwrap();
                let id = u128::from_str_radix(id, 16).unwrap();
                let producer = *id.to_be_bytes().first_chunk().unwrap();
                let id = MessageId::new(producer, (id >> 16) as u32, id as u16);
                (entry.flag, Bytes::copy_from_slice(entry.body), others, id)
            });
            let parts: Vec<_> = parts.collect();
            let entries = (parts.iter()).map(|(flag, body, properties, id)| batch::Entry {
                flag: *flag,
                body,
                properties,
                id,
            });
            let send = SendMany {
                header: send_header(frame),
                wait_for_store: true,
                message_group: None,
                entries,
            };

            // Brokers copy the header's properties into each entry, so ours has none.
            let (ours, body) = written(java.format, &send);
            assert_eq!(ours.get("i"), None);
            for (name, value) in java.fields.iter().filter(|(name, _)| *name != "i") {
                assert_eq!(ours.get(name), Some(value), "{name}");
            }
            let summary = |entry: batch::DecodedEntry<'_>| {
                let sorted = BTreeMap::from_iter(properties::pairs(entry.properties));
                format!("{} {:?} {sorted:?}", entry.flag, entry.body)
            };
            let ours = batch::decode(&body).map(Result::unwrap).map(summary);
            assert_eq!(Vec::from_iter(ours), Vec::from_iter(theirs.into_iter().map(summary)));
        },
    );
}

#[test]
fn a_signature_is_javas() {
    in_every_recording(
        |java| java.fields.contains_key("Signature"),
        |java, frame| {
            let credentials = Credentials::new("example-key", "example-secret");
            let is_right = java.step != "wrong secret";
            assert_eq!(credentials.verify(frame), is_right);

            let mut encoder = encoder(java.format);
            encoder.set_credentials(Some(credentials.security_token("example-token")));
            let fields = java.fields.iter().map(|(name, value)| (&**name, &**value));
            let unsigned = fields.filter(|(name, _)| !ACL_FIELDS.contains(name));
            let bytes =
                encode(encoder, &Raw { fields: &Vec::from_iter(unsigned), body: frame.body });
            assert_eq!(decode(&bytes, fields_of).unwrap() == java.fields, is_right);
        },
    );
}

#[test]
fn lookups_and_unregistering_have_javas_fields() {
    in_every_recording(
        |java| java.is_request(105),
        |java, _| _ = assert_fields(java, &GetRoute { topic: &java.fields["topic"] }, &[]),
    );
    in_every_recording(
        |java| java.is_request(35),
        |java, _| {
            let (client_id, group) = (&java.fields["clientID"], &java.fields["producerGroup"]);
            assert_fields(java, &Unregister { client_id, group }, &[]);
        },
    );
}

#[test]
fn a_heartbeat_is_a_part_of_javas() {
    in_every_recording(
        |java| java.is_request(34),
        |java, frame| {
            let mut theirs: Value = serde_json::from_slice(frame.body).unwrap();
            let groups = theirs["producerDataSet"].as_array_mut().unwrap();
            groups.retain(|group| group["groupName"] == "golden-group");
            let client_id = theirs["clientID"].as_str().unwrap();
            let body = assert_fields(java, &Heartbeat { client_id, group: "golden-group" }, &[]);
            let ours: Value = serde_json::from_slice(&body).unwrap();
            for key in ["clientID", "producerDataSet", "consumerDataSet"] {
                assert_eq!(ours[key], theirs[key]);
            }
        },
    );
}

#[test]
fn an_end_has_javas_fields() {
    in_every_recording(
        |java| java.is_request(37),
        |java, Frame { fields, .. }| {
            let end = EndTransaction {
                group: "golden-group",
                topic: fields.get("topic").unwrap_or_default(),
                broker: "broker-a",
                message_id: fields.require("msgId").unwrap(),
                transaction_id: fields.get("transactionId"),
                position: HalfPosition {
                    commit_log_offset: fields.parse("commitLogOffset").unwrap(),
                    queue_offset: fields.parse("tranStateTableOffset").unwrap(),
                },
                state: match &*java.step {
                    "unknown" => TransactionState::Unknown,
                    _ => TransactionState::Commit,
                },
                from_check: java.step == "check-back answer",
            };
            assert_fields(java, &end, &["topic", "bname"]);
        },
    );
}

#[test]
fn routes_are_read() {
    in_every_recording(
        |java| java.direction == "from name server" && java.code == 0,
        |_, frame| {
            let route = Route::decode(frame.body, RouteSource::Own).unwrap();
            let [master] = &route.masters[..] else { panic!("{route:?}") };
            assert_eq!((&*master.name, master.address.host()), ("broker-a", "127.0.0.1"));
            assert!(route.queues.iter().map(|queue| queue.id).eq(0..4));
        },
    );
}

#[test]
fn receipts_are_read() {
    in_every_recording(
        |java| java.flag == 1 && matches!(&*java.step, "send" | "batch" | "half message"),
        |java, frame| {
            let count = if java.step == "batch" { 3 } else { 1 };
            let response = SendResponse::decode(&frame.fields, count).unwrap();
            assert_eq!(response.queue_offset.unwrap().to_string(), java.fields["queueOffset"]);
            assert_eq!((response.region, response.trace_on), ("DefaultRegion", true));
            for id in response.offset_ids.split(',') {
                assert!(id.parse::<OffsetId>().unwrap().broker.ip().is_loopback());
            }
        },
    );
}

#[test]
fn check_backs_are_read() {
    in_every_recording(
        |java| java.is_request(39),
        |java, frame| {
            let CheckTransaction { message, position, transaction_id } =
                CheckTransaction::decode(frame).unwrap();
            assert_eq!((message.topic, message.flag), ("golden-topic", 7));
            assert_eq!(properties::get(message.properties, "UNIQ_KEY"), transaction_id);
            let offset_id: OffsetId = java.fields["offsetMsgId"].parse().unwrap();
            assert_eq!(position.commit_log_offset, offset_id.commit_log_offset);
            // A broker leaves the size that the record had before the check.
            assert_eq!(message.encode()[4..], frame.body[4..]);
        },
    );
}

#[test]
fn pushed_replies_are_read() {
    in_some_recording(
        |java| java.is_request(326),
        |_, frame| {
            let reply = PushReply::decode(frame).unwrap();
            assert_eq!(properties::get(reply.properties, "MSG_TYPE"), Some("reply"));
            assert_eq!((reply.body, reply.sys_flag), (&b"pong"[..], SysFlag(0)));
        },
    );
}

#[test]
fn javas_compressed_bodies_inflate() {
    let steps = [("zlib", true), ("lz4", cfg!(feature = "lz4")), ("zstd", cfg!(feature = "zstd"))];
    for (step, _) in steps.into_iter().filter(|(_, is_built)| *is_built) {
        in_some_recording(
            |java| java.step == step && java.is_request(310),
            |_, frame| {
                let codec = send_header(frame).sys_flag.codec().unwrap().unwrap();
                let text = String::from_utf8(codec.decompress(frame.body).unwrap()).unwrap();
                assert!(text.len() >= 5000);
                assert!(text.lines().zip(0..).all(|(line, n)| line == format!("line {n}")));
            },
        );
    }
}

#[test]
fn a_trace_record_is_javas() {
    in_every_recording(
        |java| java.step == "trace" && java.is_request(310),
        |_, frame| {
            let theirs = str::from_utf8(frame.body).unwrap();
            let items: Vec<_> = theirs.split('\u{1}').collect();
            let record = TraceRecord {
                timestamp: items[1].parse().unwrap(),
                region: "DefaultRegion",
                group: "golden-group",
                topic: "golden-topic",
                message_id: items[5],
                tag: Some("created"),
                keys: Some("key-1 key-2"),
                broker: &items[8].parse().unwrap(),
                event: TraceEvent::Publish {
                    body_len: 5,
                    cost_millis: items[10].parse().unwrap(),
                    kind: TracedKind::Normal,
                    offset_id: items[12],
                    success: true,
                },
            };
            let mut ours = String::new();
            record.encode(&mut ours);
            assert_eq!(ours, theirs);
        },
    );
}
