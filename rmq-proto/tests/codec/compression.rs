use proptest::prelude::*;
use proptest::sample::select;
use rmq_proto::SysFlag;
use rmq_proto::compress::{Codec, Compressor};

use crate::support::{CODECS, seeded};

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_reused_compressor_round_trips(codec in select(CODECS), level in 0..12_u8, piece: Vec<u8>) {
        let mut compressor = Compressor::new(codec, level);
        prop_assert_eq!(compressor.codec(), codec);
        // A short body may fail to shrink, and that must leave nothing behind for the next.
        for body in [piece.clone(), piece.repeat(200), piece.repeat(2), piece.repeat(1000)] {
            match compressor.compress(&body) {
                Some(compressed) => {
                    prop_assert!(compressed.len() * 8 <= body.len() * 7);
                    prop_assert!(codec.decompress(&compressed)? == body);
                }
                None => prop_assert!(body.len() < 200),
            }
        }
    }

    #[test]
    fn marking_a_half_keeps_the_other_bits(bits: i32) {
        let half = SysFlag(bits).half();
        prop_assert!(half.is_half());
        prop_assert_eq!((half.0 & !0xC, half.codec()), (bits & !0xC, SysFlag(bits).codec()));
    }
}

#[test]
fn the_flag_names_the_codec() {
    for codec in CODECS.iter().copied().map(Some).chain([None]) {
        assert_eq!(SysFlag::for_codec(codec).codec(), Ok(codec));
    }
    assert_eq!(SysFlag::for_codec(Some(Codec::Zlib)), SysFlag(1));
    assert_eq!(SysFlag(0x301).codec(), Ok(Some(Codec::Zlib)));
    assert_eq!(SysFlag(0x300).codec(), Ok(None));
    assert!(SysFlag(0x401).codec().is_err());
}

#[test]
fn zlib_has_its_own_framing() {
    assert_eq!(Compressor::new(Codec::Zlib, 5).compress(&[0; 4096]).unwrap()[0], 0x78);
}

#[test]
fn a_body_that_is_cut_short_is_an_error() {
    let body: Vec<u8> = (0..30_000).flat_map(|line: u32| (line / 500).to_be_bytes()).collect();
    for codec in CODECS {
        let compressed = Compressor::new(*codec, 1).compress(&body).unwrap();
        for len in 0..compressed.len() {
            let inflated = codec.decompress(&compressed[..len]).map(|body| body.len());
            assert!(inflated.is_err(), "{codec:?}, {len} of {}: {inflated:?}", compressed.len());
        }
    }
}
