//! The JSON header, which servers write by default.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, MapAccess};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{FieldWriter, Fields, Format, Frame, Head, Kind};
use crate::code::Version;
use crate::error::DecodeError;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Written<'a> {
    code: i32,
    language: &'static str,
    version: i32,
    opaque: i32,
    flag: i32,
    #[serde(skip_serializing_if = "str::is_empty")]
    remark: &'a str,
    #[serde(serialize_with = "as_map")]
    ext_fields: &'a FieldWriter,
}

fn as_map<S: Serializer>(fields: &FieldWriter, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(fields.iter())
}

pub(super) fn encode(head: &Head<'_>, version: Version, fields: &FieldWriter, out: &mut Vec<u8>) {
    let (code, flag) = head.kind.to_wire();
    let header = Written {
        code,
        language: "OTHER",
        version: version.0,
        opaque: head.opaque,
        flag,
        remark: &head.remark,
        ext_fields: fields,
    };
    serde_json::to_writer(out, &header).expect("text and integers always serialize");
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Read<'a> {
    code: i32,
    #[serde(default)]
    version: i32,
    #[serde(default)]
    opaque: i32,
    #[serde(default)]
    flag: i32,
    #[serde(borrow)]
    remark: Option<Text<'a>>,
    #[serde(borrow)]
    ext_fields: Option<FieldMap<'a>>,
}

/// Serde borrows a `Cow` only when it is a field of its own.
#[derive(Default, Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Default)]
struct FieldMap<'a>(Fields<'a>);

impl<'de: 'a, 'a> Deserialize<'de> for FieldMap<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de: 'a, 'a> de::Visitor<'de> for FieldMap<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of strings")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some((Text(key), value)) = map.next_entry()? {
            if let Some(Text(value)) = value {
                self.0.push(key, value).map_err(de::Error::custom)?;
            }
        }
        Ok(self)
    }
}

pub(super) fn decode<'a>(header: &'a [u8], body: &'a [u8]) -> Result<Frame<'a>, DecodeError> {
    const WHAT: &str = "JSON header";
    // One pass over the whole header is cheaper than one for each string in it.
    let header = str::from_utf8(header).map_err(|error| DecodeError::invalid(WHAT, error))?;
    let header: Read<'a> =
        serde_json::from_str(header).map_err(|error| DecodeError::invalid(WHAT, error))?;
    Ok(Frame {
        format: Format::Json,
        version: Version(header.version),
        head: Head {
            kind: Kind::from_wire(header.code, header.flag),
            opaque: header.opaque,
            remark: header.remark.unwrap_or_default().0,
        },
        fields: header.ext_fields.unwrap_or_default().0,
        body,
    })
}
