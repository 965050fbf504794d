//! Each stated limit: the most is accepted, and one more is refused.

use std::assert_matches;
use std::thread;

use rmq_proto::compress::{Compressor, MAX_INFLATED_SIZE};
use rmq_proto::frame::{Decoder, Format, MAX_FIELDS, MAX_FRAME_SIZE, Raw};
use rmq_proto::route::{MAX_BROKERS, MAX_QUEUES, MAX_ROUTE_SIZE};
use rmq_proto::{Address, DecodeError};

use crate::routes::{self, body, broker, queues};
use crate::support::{CODECS, FORMATS, decode, encode, encoder, framed};

#[track_caller]
fn assert_limit<T>(limit: usize, attempt: impl Fn(usize) -> Result<T, DecodeError>) {
    assert_eq!(attempt(limit).err(), None);
    let error = attempt(limit + 1).err().expect("an error").to_string();
    assert!(error.contains(&format!("over the limit of {limit}")), "{error}");
}

#[test]
fn frame_size() {
    let frame = |body: &[u8]| encode(encoder(Format::Binary), &Raw { fields: &[], body });
    let overhead = frame(&[]).len();
    assert_limit(MAX_FRAME_SIZE, |size| decode(&frame(&vec![0; size - overhead]), |_| ()));
}

#[test]
fn a_claimed_frame_size_is_refused_before_its_bytes_arrive() {
    let mut decoder = Decoder::default();
    decoder.feed(&[0xFF; 4]);
    assert_matches!(decoder.next_frame(), Err(DecodeError::TooLarge { .. }));
}

#[test]
fn field_count() {
    for format in FORMATS {
        assert_limit(MAX_FIELDS, |count| {
            let fields = &vec![("k", "v"); count];
            decode(&encode(encoder(format), &Raw { fields, body: &[] }), |_| ())
        });
    }
}

#[test]
fn inflated_size() {
    for codec in CODECS {
        assert_limit(MAX_INFLATED_SIZE, |size| {
            codec.decompress(&Compressor::new(*codec, 1).compress(&vec![0; size]).unwrap())
        });
    }
}

#[test]
fn route_size() {
    assert_limit(MAX_ROUTE_SIZE, |size| routes::decode(&(" ".repeat(size - 2) + "{}")));
}

#[test]
fn queue_count() {
    let brokers = ["a", "b"].map(|name| broker(name, r#"{0:"h:1"}"#));
    let listed = |count: usize| {
        routes::decode(&body(&brokers, &[queues("a", 6, 1), queues("b", 6, count as i64 - 1)], ""))
    };
    let ordered =
        |count| routes::decode(&body(&brokers, &[], &format!(r#","orderTopicConf":"a:{count}""#)));
    assert_limit(MAX_QUEUES, listed);
    assert_limit(MAX_QUEUES, ordered);
    assert!(listed(i32::MAX as usize).is_err() && ordered(u32::MAX as usize).is_err());
}

#[test]
fn broker_count_and_name() {
    let route =
        |name: &str, count| routes::decode(&body(&vec![broker(name, "{}"); count], &[], ""));
    assert_limit(MAX_BROKERS, |count| route("a", count));
    assert_limit(255, |len| route(&"a".repeat(len), 1));
}

#[test]
fn address_count() {
    let list = |count| (1..=count).map(|port| format!("h:{port};")).collect::<String>();
    assert!(Address::parse_list(&list(Address::MAX_LIST)).is_ok());
    assert!(Address::parse_list(&list(Address::MAX_LIST + 1)).is_err());
}

/// 2 MiB is what a spawned thread has by default, and debug builds use the most of it.
#[test]
fn deep_nesting_fits_a_default_stack() {
    let check = || {
        for (open, close) in [("[", "]"), (r#"{"k":"#, "}")] {
            let nested = |depth| {
                format!(r#"{{"code":0,"x":{}0{}}}"#, open.repeat(depth), close.repeat(depth))
            };
            assert!(routes::decode(&nested(511)).is_ok());
            for depth in [512, 200_000] {
                let error = routes::decode(&nested(depth)).unwrap_err().to_string();
                assert!(error.contains("nesting depth"), "{error}");
            }
            // A header's unknown keys are skipped without recursion.
            assert_eq!(decode(&framed(0, nested(200_000).as_bytes()), |_| ()), Ok(()));
        }
    };
    thread::Builder::new().stack_size(2 << 20).spawn(check).unwrap().join().unwrap();
}
