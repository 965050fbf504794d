//! `--envelope`: a line that is a JSON object, with a message's body and its own options.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use bytes::Bytes;
use rmq_blocking::{InvalidMessage, MessageId};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// A field that is `null` counts as absent. Text borrows from the line unless it has an escape.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, bound = "'de: 'a")]
pub(crate) struct Envelope<'a> {
    body: Option<Text<'a>>,
    body_base64: Option<Text<'a>>,
    pub(crate) topic: Option<Text<'a>>,
    pub(crate) tag: Option<Text<'a>>,
    pub(crate) keys: Option<Keys<'a>>,
    pub(crate) properties: Option<Properties<'a>>,
    id: Option<Text<'a>>,
    pub(crate) ordering_key: Option<Text<'a>>,
    pub(crate) message_group: Option<Text<'a>>,
    delay: Option<Text<'a>>,
}

/// Serde borrows for a `Cow` only where it is a field by itself.
#[derive(Deserialize)]
#[serde(transparent)]
pub(crate) struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// A list, or text with spaces between the keys, as RocketMQ's own tools show them.
pub(crate) struct Keys<'a>(Cow<'a, str>);

pub(crate) struct Properties<'a>(pub(crate) Vec<(Text<'a>, Text<'a>)>);

#[derive(Debug, thiserror::Error)]
pub(crate) enum BadEnvelope {
    #[error("the line is not a JSON object")]
    NotAnObject,
    #[error("{0}")]
    Json(String),
    #[error("field `{field}`: {reason}")]
    Field { field: &'static str, reason: String },
    #[error("the line needs one of `{0}` and `{1}`, and has neither")]
    Neither(&'static str, &'static str),
    #[error("the line has both `{0}` and `{1}`")]
    Both(&'static str, &'static str),
    #[error("the line has no `topic`, and --topic is not given")]
    NoTopic,
}

impl<'a> Envelope<'a> {
    pub(crate) fn parse(line: &'a [u8]) -> Result<Self, BadEnvelope> {
        let json = object(line).ok_or(BadEnvelope::NotAnObject)?;
        // One check of the whole line is cheaper than one for each string.
        let json = str::from_utf8(json).map_err(|error| {
            BadEnvelope::Json(format!(
                "the line is not UTF-8 from byte {}",
                error.valid_up_to() + 1
            ))
        })?;
        serde_json::from_str(json).map_err(|error| Self::explain(json, error))
    }

    /// `line` is what this was parsed from, whose memory the body shares where it can.
    pub(crate) fn take_body(&mut self, line: &Bytes) -> Result<Bytes, BadEnvelope> {
        match (self.body.take(), &self.body_base64) {
            (Some(Text(Cow::Borrowed(body))), None) => Ok(line.slice_ref(body.as_bytes())),
            (Some(Text(Cow::Owned(body))), None) => Ok(body.into()),
            (None, Some(Text(encoded))) => {
                // The `base64` command wraps its output.
                let decoded = BASE64.decode(&**encoded);
                let decoded = decoded.or_else(|_| BASE64.decode(encoded.replace(['\r', '\n'], "")));
                decoded.map(Bytes::from).map_err(|error| BadEnvelope::field("body_base64", error))
            }
            (None, None) => Err(BadEnvelope::Neither("body", "body_base64")),
            (Some(_), Some(_)) => Err(BadEnvelope::Both("body", "body_base64")),
        }
    }

    pub(crate) fn id(&self) -> Result<Option<MessageId>, BadEnvelope> {
        let id = filled(&self.id).map(str::parse);
        id.transpose().map_err(|error| BadEnvelope::field("id", error))
    }

    pub(crate) fn delay(&self) -> Result<Option<Duration>, BadEnvelope> {
        let delay = filled(&self.delay).map(humantime::parse_duration);
        delay.transpose().map_err(|error| BadEnvelope::field("delay", error))
    }

    /// Parses again to find the field at fault, which is too slow to track for every line.
    #[cold]
    fn explain(json: &'a str, error: serde_json::Error) -> BadEnvelope {
        let mut deserializer = serde_json::Deserializer::from_str(json);
        let tracked = serde_path_to_error::deserialize::<_, Self>(&mut deserializer);
        // The parser's own line number is always 1.
        let reason = error.to_string().replace(" at line 1 column ", " at column ");
        BadEnvelope::Json(match tracked {
            Err(tracked) if error.is_data() && !reason.contains(" field `") => {
                format!("field `{}`: {reason}", tracked.path())
            }
            _ if error.is_data() => reason,
            _ => format!("bad JSON: {reason}"),
        })
    }
}

/// The line from the start of its object, if it has one. Joined files keep their byte-order marks.
pub(crate) fn object(line: &[u8]) -> Option<&[u8]> {
    let json = line.trim_prefix("\u{feff}".as_bytes());
    json.trim_ascii_start().starts_with(b"{").then_some(json)
}

/// A field's text. Exports write empty text for what a message lacks.
pub(crate) fn filled<'a>(field: &'a Option<Text<'_>>) -> Option<&'a str> {
    field.as_ref().map(Text::as_ref).filter(|text| !text.is_empty())
}

impl BadEnvelope {
    fn field(field: &'static str, reason: impl ToString) -> Self {
        Self::Field { field, reason: reason.to_string() }
    }
}

impl AsRef<str> for Text<'_> {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl Keys<'_> {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.split(' ').filter(|key| !key.is_empty())
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Keys<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct TextOrList;
        impl<'de> Visitor<'de> for TextOrList {
            type Value = Cow<'de, str>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string or a list of strings")
            }

            fn visit_borrowed_str<E>(self, keys: &'de str) -> Result<Self::Value, E> {
                Ok(keys.into())
            }

            fn visit_str<E>(self, keys: &str) -> Result<Self::Value, E> {
                Ok(keys.to_owned().into())
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
                let mut keys = Cow::Borrowed("");
                while let Some(Text(key)) = list.next_element()? {
                    if key.contains(' ') {
                        let fault = InvalidMessage::SpaceInKey { key: key.into() };
                        return Err(serde::de::Error::custom(fault));
                    }
                    if !keys.is_empty() {
                        keys += " ";
                    }
                    keys += key;
                }
                Ok(keys)
            }
        }
        deserializer.deserialize_any(TextOrList).map(Self)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Properties<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct InOrder;
        impl<'de> Visitor<'de> for InOrder {
            type Value = Vec<(Text<'de>, Text<'de>)>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object whose values are strings")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect()
            }
        }
        deserializer.deserialize_map(InOrder).map(Self)
    }
}
