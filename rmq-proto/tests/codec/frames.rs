use std::io::IoSlice;

use bytes::{Buf, Bytes};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use rmq_proto::frame::{Decoder, Format, Head, Kind, Output, Raw, Sink};
use rmq_proto::response::SendResponse;
use rmq_proto::{Credentials, DecodeError, RequestCode, ResponseCode};

use crate::support::{FORMATS, decode, encode, encoder, framed, seeded};

const ANY_TEXT: &str = "(?s).{0,12}";

#[derive(Debug, Clone, PartialEq)]
struct OwnedFrame {
    format: Format,
    head: Head<'static>,
    fields: Vec<(String, String)>,
    body: Vec<u8>,
}

prop_compose! {
    fn any_frame()(
        format in select(&FORMATS),
        kind in any::<i16>().prop_map(i32::from).prop_flat_map(|code| select(vec![
            Kind::Request(RequestCode(code)),
            Kind::Oneway(RequestCode(code)),
            Kind::Response(ResponseCode(code)),
        ])),
        opaque: i32,
        remark in ANY_TEXT,
        fields in vec((ANY_TEXT, ANY_TEXT), 0..5),
        body: Vec<u8>,
    ) -> OwnedFrame {
        OwnedFrame { format, head: Head { kind, opaque, remark: remark.into() }, fields, body }
    }
}

#[derive(Debug, Clone)]
enum Step {
    Copy(usize),
    Share(usize),
    Advance(usize),
}

fn any_step() -> impl Strategy<Value = Step> {
    let len = || prop_oneof![0..4_usize, 8190..8194_usize, 0..100_000_usize];
    prop_oneof![
        len().prop_map(Step::Copy),
        len().prop_map(Step::Share),
        len().prop_map(Step::Advance)
    ]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn frames_survive_any_split(sent in vec(any_frame(), 1..5), splits in vec(1..80_usize, 1..8)) {
        let mut output = Output::default();
        for OwnedFrame { format, head, fields, body } in &sent {
            let fields: Vec<_> = fields.iter().map(|(name, value)| (&**name, &**value)).collect();
            encoder(*format).encode(head.clone(), &Raw { fields: &fields, body }, &mut output);
        }

        let (mut decoder, mut received) = (Decoder::default(), Vec::new());
        let mut splits = splits.into_iter().cycle();
        while output.has_remaining() {
            decoder.feed(&output.copy_to_bytes(splits.next().unwrap().min(output.len())));
            while let Some(frame) = decoder.next_frame()? {
                received.push(OwnedFrame {
                    format: frame.format,
                    head: Head { remark: frame.head.remark.to_string().into(), ..frame.head },
                    fields: frame.fields.iter().map(|(k, v)| (k.into(), v.into())).collect(),
                    body: frame.body.to_vec(),
                });
            }
        }
        // Servers read an empty value as null, so it is never written.
        let mut sent = sent;
        sent.iter_mut().for_each(|frame| frame.fields.retain(|(_, value)| !value.is_empty()));
        prop_assert_eq!((received, decoder.pending()), (sent, 0));
    }

    #[test]
    fn output_is_a_queue_of_bytes(steps in vec(any_step(), 0..24)) {
        let source = Bytes::from((0..=250).collect::<Vec<u8>>().repeat(400));
        let (mut output, mut expected) = (Output::default(), Vec::new());
        for (index, step) in steps.into_iter().enumerate() {
            let piece = |len| source.slice(index..index + len);
            match step {
                Step::Copy(len) => {
                    output.copy(&piece(len));
                    expected.copy(&piece(len));
                }
                Step::Share(len) => {
                    output.share(&piece(len));
                    expected.share(&piece(len));
                }
                Step::Advance(len) => output.advance(expected.drain(..len.min(expected.len())).len()),
            }
            let mut slices = [IoSlice::new(&[]); 64];
            let count = output.chunks_vectored(&mut slices);
            let slices: Vec<&[u8]> = slices[..count].iter().map(|slice| &**slice).collect();
            prop_assert!(slices.concat() == expected);
            prop_assert!(output.chunk() == slices.first().copied().unwrap_or_default());
            prop_assert_eq!(output.chunk().is_empty(), expected.is_empty());
            prop_assert_eq!(output.remaining(), expected.len());
        }
    }
}

#[test]
fn a_large_body_is_not_copied() {
    let (mut output, body) = (Output::default(), Bytes::from(vec![7; 64 << 10]));
    output.copy(b"head");
    output.share(&body);
    output.advance(5);
    assert_eq!(output.chunk().as_ptr(), body[1..].as_ptr());
}

#[test]
fn a_json_header_may_omit_null_and_add_keys() {
    let header =
        br#"{"x":[{}],"code":0,"flag":1,"remark":null,"extFields":{"a":null,"b":"\u00e9"}}"#;
    let check = decode(&framed(0, header), |frame| {
        assert_eq!(frame.head, Head::response(ResponseCode::SUCCESS, 0));
        assert!(frame.fields.iter().eq([("b", "é")]));
    });
    assert_eq!(check, Ok(()));
}

#[test]
fn broken_frames_are_errors() {
    let error = |bytes: &[u8]| decode(bytes, |_| ()).unwrap_err().to_string();
    assert_eq!(error(&[0; 4]), "the frame is cut short");
    assert_eq!(error(&[0, 0, 0, 4, 0, 0, 0, 1]), "the frame is cut short");
    assert_eq!(error(&framed(2, b"{}")), "the header format is invalid: 2");
    assert_eq!(error(&framed(1, &[0xFF; 21])), "the binary header is cut short");
    assert!(error(&framed(0, b"{}")).contains("missing field `code`"));
    assert!(error(&framed(0, b"\xFF")).contains("utf-8"));
}

#[test]
fn each_binary_field_must_be_text_whether_or_not_its_length_is() {
    let read = |fields: &[u8]| {
        let header = [&[0; 17][..], &(fields.len() as u32).to_be_bytes(), fields].concat();
        decode(&framed(1, &header), |frame| frame.fields.get("a").map(str::len))
    };
    assert_eq!(read(&[b"\0\x01a\0\0\0\xC8", "é".repeat(100).as_bytes()].concat()), Ok(Some(200)));
    // All of it is text, but the next length begins inside the value's last character.
    let cut = [&b"\0\x01a\0\0\0\x01\xC3\xA9\0"[..], &[b'b'; 0xA900], &[0; 4]].concat();
    assert!(read(&cut).unwrap_err().to_string().contains("utf-8"));
    assert_eq!(read(b"\0\x01a\x7F\0\0\0"), Err(DecodeError::Truncated("header field")));
}

#[test]
fn the_signing_vector_holds_in_both_formats() {
    for format in FORMATS {
        let mut encoder = encoder(format);
        encoder.set_credentials(Some(Credentials::new("ak", "sk")));
        let fields = &[("e", "0"), ("b", "T"), ("a", "G")];
        let check = decode(&encode(encoder, &Raw { fields, body: b"\x00\xFFA" }), |frame| {
            assert_eq!(frame.fields.get("Signature"), Some("8sYM3ZYKFWr8cntKNN1rVkVWdRA="));
            assert!(Credentials::new("ak", "sk").verify(frame));
            assert!(!Credentials::new("ak", "other").verify(frame));
            assert!(!Credentials::new("other", "sk").verify(frame));
        });
        assert_eq!(check, Ok(()));
    }
}

#[test]
fn debug_shows_no_secret_and_no_body() {
    let mut encoder = encoder(Format::Json);
    encoder.set_credentials(Some(Credentials::new("ak", "hidden").security_token("hidden")));
    let mut shown = format!("{encoder:?}");
    let bytes = encode(encoder, &Raw { fields: &[("i", "hidden")], body: b"hidden" });
    shown += &decode(&bytes, |frame| format!("{frame:?}")).unwrap();
    assert!(!shown.contains("hidden") && !shown.contains("104, 105"), "{shown}");
}

#[test]
fn a_send_response_needs_one_id_for_each_message() {
    let read = |ids, offset, count| -> Result<Option<u64>, DecodeError> {
        let fields = &[("msgId", ids), ("queueId", "0"), ("queueOffset", offset)];
        decode(&encode(encoder(Format::Binary), &Raw { fields, body: &[] }), |frame| {
            SendResponse::decode(&frame.fields, count).map(|response| response.queue_offset)
        })?
    };
    assert_eq!(read("AA,BB,CC", "7", 3), Ok(Some(7)));
    assert_eq!(read("AA", "-1", 1), Ok(None));
    for (ids, count) in [("", 1), ("AA", 2), ("AA,BB", 1), ("AA,BBBBB", 3), ("AAA,B,C", 2)] {
        assert!(read(ids, "7", count).is_err(), "{ids}");
    }
}
