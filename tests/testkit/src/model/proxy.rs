//! What a 5.x proxy in front of a broker changes (Java's `SendMessageActivity` and
//! `TransactionActivity`).

use std::collections::BTreeSet;

use rmq_proto::frame::Frame;
use rmq_proto::properties::{self, PGROUP, TRAN_MSG};

use super::Message;
use super::clients::Clients;

#[derive(Debug, Clone, Default)]
pub(super) struct Proxy {
    /// The groups and topics whose check-backs it relays.
    subscriptions: BTreeSet<(String, String)>,
}

impl Proxy {
    /// A proxy does this before it forwards a half, so one that the broker refuses counts too.
    pub(super) fn subscribe(&mut self, send: &Frame<'_>) {
        let field = |name| send.fields.get(name).unwrap_or_default();
        if properties::get(field("i"), TRAN_MSG) == Some("true") {
            self.subscriptions.insert((field("a").into(), field("b").into()));
        }
    }

    /// Forgets the groups whose last producer has left.
    pub(super) fn drop_subscriptions(&mut self, clients: &Clients) {
        self.subscriptions.retain(|(group, _)| clients.has_producer(group));
    }

    pub(super) fn relays_check(&self, half: &Message) -> bool {
        let wanted = (half.property(PGROUP).unwrap_or_default().into(), half.topic.clone());
        self.subscriptions.contains(&wanted)
    }
}
