//! The ways in which a settings file may spell a value.

use bytesize::ByteSize;
use serde::de::{Deserialize, Deserializer, Error};

/// A number of bytes, or text with a unit.
pub(super) fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    let ByteSize(bytes) = ByteSize::deserialize(deserializer)?;
    bytes.try_into().map_err(|_| D::Error::custom("the size is too large for this machine"))
}

/// Text with separators, or a list.
pub(super) fn address_list<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    #[derive(serde::Deserialize)]
    #[serde(untagged, expecting = "`name_servers` must be `host:port` text, or a list of that")]
    enum Addresses {
        Text(String),
        List(Vec<String>),
    }
    Ok(match Addresses::deserialize(deserializer)? {
        Addresses::Text(text) => text,
        Addresses::List(list) => list.join(";"),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use crate::Config;

    #[test]
    fn name_servers_are_text_or_a_list() {
        for list in [json!("a:1;b:2"), json!(["a:1", "b:2"])] {
            let config: Config = from_value(json!({ "name_servers": list })).unwrap();
            assert_eq!(config.name_servers, "a:1;b:2");
        }
        let error = from_value::<Config>(json!({ "name_servers": [9876] })).unwrap_err();
        assert!(error.to_string().contains("`name_servers` must be"), "{error}");
    }

    #[test]
    fn sizes_are_numbers_or_have_a_unit() {
        let config: Config = from_value(json!({
            "max_held_bytes": "64MiB",
            "max_body_size": "1.5 mb",
            "max_merge_bytes": "4096",
            "compression_threshold": 100,
        }))
        .unwrap();
        assert_eq!((config.max_held_bytes, config.max_body_size), (64 << 20, 1_500_000));
        assert_eq!((config.max_merge_bytes, config.compression_threshold), (4096, 100));
        let error = from_value::<Config>(json!({ "max_held_bytes": "64 megs" })).unwrap_err();
        assert!(error.to_string().contains("64 megs"), "{error}");
    }
}
