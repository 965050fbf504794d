//! Where a reply goes.

use std::fmt;

use rmq_proto::name::REPLY_SUFFIX;
use rmq_proto::properties::{self, CLUSTER, CORRELATION_ID, REPLY_TO_CLIENT, TTL};

use super::invalid::InvalidMessage;

/// Where the answer to a request message must go. See [`Message::reply`](crate::Message::reply).
#[derive(Clone, PartialEq, Eq)]
pub struct ReplyAddress {
    cluster: String,
    /// What a reply copies from its request, encoded.
    pub(crate) properties: String,
}

impl ReplyAddress {
    /// Reads the address from a consumed request, given a way to look up its properties.
    ///
    /// ```
    /// # use std::collections::HashMap;
    /// # use rmq_producer_core::{InvalidMessage, Message, ReplyAddress};
    /// fn answer(properties: &HashMap<String, String>) -> Result<Message, InvalidMessage> {
    ///     let to = ReplyAddress::from_properties(|name| properties.get(name))?;
    ///     Ok(Message::reply(to, "pong"))
    /// }
    /// ```
    pub fn from_properties<V: AsRef<str>>(
        get: impl Fn(&'static str) -> Option<V>,
    ) -> Result<Self, InvalidMessage> {
        let require = |name| match get(name) {
            Some(value) if properties::has_separator(value.as_ref()) => {
                Err(InvalidMessage::Separator { name: name.into() })
            }
            Some(value) if !value.as_ref().is_empty() => Ok(value),
            _ => Err(InvalidMessage::NotARequest(name)),
        };
        let mut encoded = String::new();
        for name in [CORRELATION_ID, REPLY_TO_CLIENT, TTL] {
            encoded.extend(properties::pair(name, require(name)?.as_ref()));
        }
        Ok(Self { cluster: require(CLUSTER)?.as_ref().to_owned(), properties: encoded })
    }

    pub(crate) fn topic(&self) -> String {
        [&self.cluster, REPLY_SUFFIX].concat()
    }
}

impl fmt::Debug for ReplyAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReplyAddress").field("cluster", &self.cluster).finish_non_exhaustive()
    }
}
