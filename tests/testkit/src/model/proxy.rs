//! What a 5.x proxy in front of a broker changes (Java's `SendMessageActivity` and
//! `TransactionActivity`).

use std::collections::BTreeSet;
use std::net::SocketAddr;

use rmq_proto::frame::Frame;
use rmq_proto::properties::{self, PGROUP, TRAN_MSG};

use super::{Broker, Message};

#[derive(Debug, Clone, Default)]
pub(super) struct Proxy {
    /// The groups and topics whose check-backs it relays.
    subscriptions: BTreeSet<(String, String)>,
}

impl Broker {
    /// Makes the advertised address a proxy's, behind which the broker listens on `inner`.
    ///
    /// The proxy relays a check-back only once it has seen a half of that group and topic, and
    /// until the group's last producer leaves. It acknowledges every end, but drops one whose half
    /// has had no check-back.
    pub fn put_behind_proxy(&mut self, inner: SocketAddr) {
        self.store.host = inner;
        self.proxy = Some(Proxy::default());
    }

    /// A proxy does this before it forwards a half, so one that the broker refuses counts too.
    pub(super) fn subscribe(&mut self, send: &Frame<'_>) {
        let field = |name| send.fields.get(name).unwrap_or_default();
        if let Some(proxy) = &mut self.proxy
            && properties::get(field("i"), TRAN_MSG) == Some("true")
        {
            proxy.subscriptions.insert((field("a").into(), field("b").into()));
        }
    }

    pub(super) fn drop_subscriptions(&mut self) {
        if let Some(proxy) = &mut self.proxy {
            let has_producer = |group: &str| self.registrations.iter().any(|it| it.group == group);
            proxy.subscriptions.retain(|(group, _)| has_producer(group));
        }
    }

    pub(super) fn relays_check(&self, half: &Message) -> bool {
        let wanted = (half.property(PGROUP).unwrap_or_default().into(), half.topic.clone());
        self.proxy.as_ref().is_none_or(|proxy| proxy.subscriptions.contains(&wanted))
    }
}
