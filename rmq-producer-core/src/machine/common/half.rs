//! A half message that a broker holds, and the requests about it.

use std::borrow::Borrow;
use std::hash::{Hash, Hasher};
use std::net::SocketAddr;

use rmq_proto::properties::{self, KEYS, REAL_TOPIC, TAGS};
use rmq_proto::request::{CheckTransaction, EndTransaction, HalfPosition};
use rmq_proto::{Address, MessageId, OffsetId, TransactionState};
use smol_str::SmolStr;

use super::{ConnectionId, Context};
use crate::config::{Settings, Trace};
use crate::prepare::Prepared;
use crate::receipt::Receipt;

/// The id of a half message. Ours lie inline, and another client's may have any length.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum TransactionId {
    Inline([u8; MessageId::LEN]),
    Other(Box<[u8]>),
}

impl TransactionId {
    pub(crate) fn new(id: &str) -> Self {
        id.as_bytes().try_into().map_or_else(|_| Self::Other(id.as_bytes().into()), Self::Inline)
    }

    pub(crate) fn as_str(&self) -> &str {
        str::from_utf8(self.borrow()).expect("it was made of text")
    }
}

impl Borrow<[u8]> for TransactionId {
    fn borrow(&self) -> &[u8] {
        match self {
            Self::Inline(id) => id,
            Self::Other(id) => id,
        }
    }
}

impl Hash for TransactionId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        <[u8]>::hash(self.borrow(), state);
    }
}

#[derive(Clone)]
pub(crate) struct Half {
    pub(crate) broker: SmolStr,
    /// Where its position was heard. A broker matches an end by position alone, and a master that
    /// has restarted or been replaced uses positions again: so only this connection may carry one.
    pub(crate) connection: ConnectionId,
    pub(crate) topic: SmolStr,
    /// The id that the broker gave the transaction, if it gave one.
    pub(crate) transaction_id: Option<TransactionId>,
    /// Present when messages are traced.
    pub(crate) labels: Option<Box<Labels>>,
    position: HalfPosition,
    /// The address that the broker which stored it gives itself.
    store_host: SocketAddr,
}

/// What a trace record says of a half message.
#[derive(Clone)]
pub(crate) struct Labels {
    pub(crate) tag: Option<String>,
    pub(crate) keys: Option<String>,
    pub(crate) region: Option<SmolStr>,
}

impl Half {
    /// `None` if the receipt does not tell its position.
    pub(crate) fn stored(
        cx: &Context,
        connection: ConnectionId,
        prepared: &Prepared,
        receipt: &Receipt,
    ) -> Option<Self> {
        let OffsetId { broker: store_host, commit_log_offset } =
            receipt.offset_id().parse().ok()?;
        Some(Self {
            broker: receipt.queue().broker.clone(),
            connection,
            topic: prepared.topic.clone(),
            transaction_id: receipt.transaction_id().map(TransactionId::new),
            labels: labels(cx, &prepared.first().message.properties, Some(receipt.region())),
            position: HalfPosition { commit_log_offset, queue_offset: receipt.queue_offset() },
            store_host,
        })
    }

    pub(crate) fn checked(
        cx: &Context,
        (broker, connection): (&SmolStr, ConnectionId),
        check: &CheckTransaction<'_>,
    ) -> Self {
        let property = |name| properties::get(check.message.properties, name);
        Self {
            broker: broker.clone(),
            connection,
            topic: property(REAL_TOPIC).unwrap_or(check.message.topic).into(),
            transaction_id: check
                .transaction_id
                .filter(|id| id.len() <= 256)
                .map(TransactionId::new),
            labels: labels(cx, check.message.properties, property("MSG_REGION")),
            position: check.position,
            store_host: check.message.store_host,
        }
    }

    /// False when `address` may be a proxy's, which answers for the broker.
    pub(crate) fn is_stored_at(&self, settings: &Settings, address: &Address) -> bool {
        address.port() == settings.broker_port(self.store_host.port())
            && address.to_socket_addr().is_none_or(|address| address.ip() == self.store_host.ip())
    }

    pub(crate) fn end<'a>(
        &'a self,
        group: &'a str,
        id: &'a str,
        state: TransactionState,
        from_check: bool,
    ) -> EndTransaction<'a> {
        EndTransaction {
            group,
            topic: &self.topic,
            broker: &self.broker,
            message_id: id,
            transaction_id: self.transaction_id.as_ref().map(TransactionId::as_str),
            position: self.position,
            state,
            from_check,
        }
    }
}

fn labels(cx: &Context, encoded: &str, region: Option<&str>) -> Option<Box<Labels>> {
    let property = |name| properties::get(encoded, name).map(Into::into);
    (cx.settings.trace != Trace::Off).then(|| {
        Box::new(Labels {
            tag: property(TAGS),
            keys: property(KEYS),
            region: region.map(Into::into),
        })
    })
}
