//! Masters, replicas, and what a change between them keeps.

use rmq_proto::{RequestCode, ResponseCode, Version};

use super::packet::Refusal;
use super::proxy::Proxy;
use super::{Broker, release};

/// Whether a broker takes writes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Role {
    /// It does.
    #[default]
    Master,
    /// It keeps its connections and answers heartbeats, but refuses sends, ends and recalls.
    Replica,
}

impl Broker {
    /// A copy with the log as it is now, and no connections.
    ///
    /// If it takes over after this broker has stored more, it gives out the same offsets again.
    #[must_use]
    pub fn replicate(&self) -> Self {
        let (store, halves) = (self.store.clone(), self.halves.clone());
        let mut copy = self.emptied();
        (copy.store, copy.halves, copy.scheduled) = (store, halves, self.scheduled.clone());
        copy
    }

    /// A copy with the same settings, address and topics, but an empty log and no connections.
    #[must_use]
    pub fn emptied(&self) -> Self {
        let mut copy = Self::new(self.name(), self.store.host, self.settings.clone());
        (copy.listing, copy.role) = (self.listing, self.role);
        (copy.advertised, copy.topics) = (self.advertised.clone(), self.topics.clone());
        copy.topic_types = self.topic_types.clone();
        copy.checks_topic_types = self.checks_topic_types;
        copy.proxy = self.proxy.as_ref().map(|_| Proxy::default());
        copy
    }

    pub(super) fn check_role(&self, code: RequestCode) -> Result<(), Refusal> {
        let (code, remark) = match code {
            _ if self.role == Role::Master => return Ok(()),
            RequestCode::SEND | RequestCode::SEND_BATCH if self.version() < Version::V5_0_0 => {
                (ResponseCode::SERVICE_NOT_AVAILABLE, "service not available now")
            }
            RequestCode::SEND | RequestCode::SEND_BATCH => {
                (ResponseCode::BUSY, "[REJECTREQUEST]system busy, start flow control for a while")
            }
            RequestCode::END_TRANSACTION => (ResponseCode::SLAVE_NOT_AVAILABLE, ""),
            RequestCode::RECALL if self.version() >= release::V5_3_2 => {
                (ResponseCode::SLAVE_NOT_AVAILABLE, "recall failed, broker service not available")
            }
            _ => return Ok(()),
        };
        Err(Refusal::new(code, remark))
    }

    /// The answer to a send that [`fail_send_after`](Self::fail_send_after) has cut short.
    pub(super) fn interrupted(&self, has_stored_single: bool) -> Refusal {
        let is_busy = self.version() >= release::V5_3_0;
        if is_busy && has_stored_single {
            return Refusal::new(ResponseCode::SYSTEM_ERROR, "in-sync replicas not enough");
        }
        let code = if is_busy { ResponseCode::BUSY } else { ResponseCode::SYSTEM_ERROR };
        Refusal::new(code, "[PC_SYNCHRONIZED]broker busy, start flow control for a while")
    }
}
