//! Body compression, in the formats that Java consumers read.

use std::fmt;
use std::io::Read;
use std::ops::RangeInclusive;

use crate::error::DecodeError;
use crate::zlib;

/// The most bytes that [`Codec::decompress`] inflates a body to.
pub const MAX_INFLATED_SIZE: usize = 16 << 20;

/// A compression format.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Codec {
    /// zlib (RFC 1950), which every consumer reads.
    #[default]
    Zlib,
    /// LZ4 frames, for Java consumers from 4.9.4.
    #[cfg(feature = "lz4")]
    Lz4,
    /// zstd frames, for Java consumers from 4.9.4.
    #[cfg(feature = "zstd")]
    Zstd,
}

impl Codec {
    /// The levels that this codec has, fastest first.
    pub fn levels(self) -> RangeInclusive<u8> {
        match self {
            Self::Zlib => 1..=9,
            #[cfg(feature = "lz4")]
            Self::Lz4 => 1..=1,
            #[cfg(feature = "zstd")]
            Self::Zstd => 1..=19,
        }
    }

    /// A level that gets most of the saving for little CPU.
    pub fn default_level(self) -> u8 {
        // zlib-rs's level 1 uses fixed Huffman codes, and its output is much larger.
        if self == Self::Zlib { 2 } else { 1 }
    }

    /// Inflates `body`, up to [`MAX_INFLATED_SIZE`].
    pub fn decompress(self, body: &[u8]) -> Result<Vec<u8>, DecodeError> {
        // The LZ4 decoder would read this as an empty body.
        if body.is_empty() {
            return Err(DecodeError::Truncated("compressed body"));
        }
        let invalid = |error| DecodeError::invalid("compressed body", error);
        let decoder: Box<dyn Read> = match self {
            Self::Zlib => Box::new(zlib::Decoder::new(body)),
            #[cfg(feature = "lz4")]
            Self::Lz4 => Box::new(lz4_flex::frame::FrameDecoder::new(body)),
            #[cfg(feature = "zstd")]
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(body).map_err(invalid)?;
                decoder.window_log_max(MAX_INFLATED_SIZE.ilog2()).map_err(invalid)?;
                Box::new(decoder)
            }
        };
        let mut inflated = Vec::new();
        let mut limited = decoder.take(MAX_INFLATED_SIZE as u64 + 1);
        limited.read_to_end(&mut inflated).map_err(invalid)?;
        DecodeError::check_limit("inflated body", inflated.len(), MAX_INFLATED_SIZE)?;
        Ok(inflated)
    }
}

/// Compresses bodies one after another. Setting one up costs more than a small body, so keep it.
pub struct Compressor(Engine);

enum Engine {
    Zlib(Box<zlib::Encoder>),
    #[cfg(feature = "lz4")]
    Lz4,
    #[cfg(feature = "zstd")]
    Zstd(zstd::bulk::Compressor<'static>),
}

impl Compressor {
    /// A compressor for `codec`. The level is clamped to [`Codec::levels`].
    pub fn new(codec: Codec, level: u8) -> Self {
        let level = level.clamp(*codec.levels().start(), *codec.levels().end());
        Self(match codec {
            Codec::Zlib => Engine::Zlib(zlib::Encoder::new(level).into()),
            #[cfg(feature = "lz4")]
            Codec::Lz4 => Engine::Lz4,
            #[cfg(feature = "zstd")]
            Codec::Zstd => Engine::Zstd(
                zstd::bulk::Compressor::new(level.into()).expect("the level is in range"),
            ),
        })
    }

    /// The format that it writes.
    pub fn codec(&self) -> Codec {
        match self.0 {
            Engine::Zlib(_) => Codec::Zlib,
            #[cfg(feature = "lz4")]
            Engine::Lz4 => Codec::Lz4,
            #[cfg(feature = "zstd")]
            Engine::Zstd(_) => Codec::Zstd,
        }
    }

    /// The compressed form of `body`, which is at least an eighth smaller.
    ///
    /// `None` if it would save less, or if samples of the body look like noise, as encrypted and
    /// already compressed data do. Sampling costs a small part of what compressing does.
    pub fn compress(&mut self, body: &[u8]) -> Option<Vec<u8>> {
        if is_noise(body) {
            return None;
        }
        let mut out = match &mut self.0 {
            Engine::Zlib(zlib) => zlib.compress(body)?,
            #[cfg(feature = "lz4")]
            Engine::Lz4 => {
                let mut encoder =
                    lz4_flex::frame::FrameEncoder::new(Vec::with_capacity(body.len()));
                std::io::Write::write_all(&mut encoder, body).ok()?;
                encoder.finish().ok()?
            }
            #[cfg(feature = "zstd")]
            Engine::Zstd(zstd) => zstd.compress(body).ok()?,
        };
        if out.len() > body.len() - body.len().div_ceil(8) {
            return None;
        }
        out.shrink_to_fit();
        Some(out)
    }
}

impl fmt::Debug for Compressor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compressor").field("codec", &self.codec()).finish_non_exhaustive()
    }
}

/// How many runs of bytes are counted, and the length of each.
const SAMPLES: usize = 64;
const SAMPLE_LEN: usize = 16;

/// Whether `body` lacks both things that a codec gains from. Too short a body is never judged.
fn is_noise(body: &[u8]) -> bool {
    body.len() >= SAMPLES * SAMPLE_LEN && !has_common_bytes(body) && !has_repeats(body)
}

/// Whether some byte values are clearly more common than others.
fn has_common_bytes(body: &[u8]) -> bool {
    // One pair of random bytes in 256 is equal.
    let in_noise = |samples: usize| (samples * SAMPLE_LEN).pow(2) / 2 / 256;
    // Noise gives that within 2%. An eighth more is still 7.8 bits a byte.
    let margin = in_noise(SAMPLES) / 8;
    let mut counts = [0; 256];
    let mut equal_pairs = 0;
    for (index, part) in body.chunks_exact(body.len() / SAMPLES).take(SAMPLES).enumerate() {
        // Each at another offset, so as not to see the same field of every record.
        let offset = scatter(index as u64) % (part.len() - SAMPLE_LEN + 1);
        for &byte in &part[offset..][..SAMPLE_LEN] {
            equal_pairs += counts[usize::from(byte)];
            counts[usize::from(byte)] += 1;
        }
        // Text shows within a few samples.
        if equal_pairs > 2 * in_noise(index + 1) + margin {
            return true;
        }
    }
    equal_pairs > in_noise(SAMPLES) + margin
}

/// Whether a word occurs twice.
///
/// Words are noted every `step` bytes and looked up every `step + 1`. So a repeat at any distance
/// lines up once in `step * (step + 1)` bytes: four times, if it is an eighth of the body.
fn has_repeats(body: &[u8]) -> bool {
    let step = (body.len() / 32).isqrt();
    let words = |step| {
        let word = |at| Some((at, u64::from_le_bytes(*body.get(at..)?.first_chunk()?)));
        (0..).step_by(step).map_while(word)
    };
    let mut noted_at = vec![0; (2 * body.len() / step).next_power_of_two()];
    let mask = noted_at.len() - 1;
    for (at, word) in words(step) {
        noted_at[scatter(word) & mask] = at;
    }
    words(step + 1).any(|(at, word)| {
        let other = noted_at[scatter(word) & mask];
        other != at && body[other..].starts_with(&word.to_le_bytes())
    })
}

/// Fibonacci hashing.
fn scatter(value: u64) -> usize {
    (value.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as usize
}

#[cfg(test)]
mod tests {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

    use super::*;

    const SIZES: [usize; 5] = [1024, 4096, 8191, 8192, 100_000];

    fn noise(seed: usize, len: usize) -> Vec<u8> {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        (0_u64..).flat_map(|at| hasher.hash_one((seed, at)).to_le_bytes()).take(len).collect()
    }

    #[test]
    fn noise_is_found_without_compressing() {
        for (len, seed) in SIZES.into_iter().flat_map(|len| (0..20).map(move |seed| (len, seed))) {
            assert!(is_noise(&noise(seed, len)), "{len} bytes, seed {seed}");
        }
    }

    #[test]
    fn noise_behind_a_plain_header_is_noise() {
        for (len, zeros) in SIZES.into_iter().flat_map(|len| (0..=16).map(move |it| (len, it))) {
            let mut body = noise(zeros, len);
            body[..zeros].fill(0);
            assert!(!has_common_bytes(&body), "{len} bytes, {zeros} zeros");
        }
    }

    #[test]
    fn a_repeated_block_is_not_noise_at_any_distance() {
        let block = noise(0, 8192);
        for period in 1..=6144 {
            let body = block[..period].repeat(8192_usize.div_ceil(period));
            assert!(!is_noise(&body[..8192]), "period {period}");
        }
    }

    #[test]
    fn text_is_seen_anywhere_among_noise() {
        for (len, sixth) in SIZES.into_iter().flat_map(|len| (0..6).map(move |at| (len, at))) {
            let mut body = noise(sixth, len);
            for byte in &mut body[sixth * (len / 6)..][..len / 6] {
                *byte = b'a' + *byte % 16;
            }
            assert!(!is_noise(&body), "{len} bytes, sixth {sixth}");
        }
    }

    #[test]
    fn records_that_start_with_noise_are_not_noise() {
        let mut body = noise(0, 8192);
        for record in body.chunks_mut(128) {
            record[32..].iter_mut().for_each(|byte| *byte %= 64);
        }
        assert!(!is_noise(&body));
    }

    #[test]
    fn a_zlib_body_inflates_whole_or_not_at_all() {
        let body = noise(0, 500).repeat(200);
        let mut compressed = Compressor::new(Codec::Zlib, 2).compress(&body).unwrap();
        assert_eq!(Codec::Zlib.decompress(&compressed).unwrap(), body);
        for len in 0..compressed.len() {
            assert!(Codec::Zlib.decompress(&compressed[..len]).is_err(), "{len} bytes");
        }
        *compressed.last_mut().unwrap() ^= 1;
        let error = Codec::Zlib.decompress(&compressed).unwrap_err().to_string();
        assert!(error.contains("incorrect data check"), "{error}");
    }

    #[test]
    fn one_compressor_takes_bodies_of_every_size() {
        let mut compressor = Compressor::new(Codec::Zlib, 2);
        for len in [1 << 20, 1000, 57_000, 58_000, 300_000, 4096] {
            let body: Vec<_> = noise(len, len).iter().map(|byte| byte % 16).collect();
            let compressed = compressor.compress(&body).unwrap();
            assert!(Codec::Zlib.decompress(&compressed).unwrap() == body, "{len} bytes");
        }
    }

    #[test]
    fn a_result_saves_at_least_an_eighth() {
        let mut compressor = Compressor::new(Codec::Zlib, 2);
        for zeros in (0..2048).step_by(32) {
            let body = [noise(0, 8192 - zeros), vec![0; zeros]].concat();
            match compressor.compress(&body) {
                Some(compressed) => assert!(compressed.len() <= 7168, "{zeros} zeros"),
                None => assert!(zeros < 1200, "{zeros} zeros"),
            }
        }
    }
}
