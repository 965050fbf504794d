//! Masters, replicas, and what they refuse around a change between them.

use rmq_proto::{RequestCode, ResponseCode, Version};

use super::packet::Refusal;
use super::release;

/// Whether a broker takes writes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Role {
    /// It does.
    #[default]
    Master,
    /// It keeps its connections and answers heartbeats, but refuses sends, ends and recalls.
    Replica,
}

impl Role {
    pub(super) fn check(self, code: RequestCode, version: Version) -> Result<(), Refusal> {
        let (code, remark) = match code {
            _ if self == Self::Master => return Ok(()),
            RequestCode::SEND | RequestCode::SEND_BATCH if version < Version::V5_0_0 => {
                (ResponseCode::SERVICE_NOT_AVAILABLE, "service not available now")
            }
            RequestCode::SEND | RequestCode::SEND_BATCH => {
                (ResponseCode::BUSY, "[REJECTREQUEST]system busy, start flow control for a while")
            }
            RequestCode::END_TRANSACTION => (ResponseCode::SLAVE_NOT_AVAILABLE, ""),
            RequestCode::RECALL if version >= release::V5_3_2 => {
                (ResponseCode::SLAVE_NOT_AVAILABLE, "recall failed, broker service not available")
            }
            _ => return Ok(()),
        };
        Err(Refusal::new(code, remark))
    }
}

/// The answer to a send that a lost leadership or a late quorum has cut short.
pub(super) fn interrupted(has_stored_single: bool, version: Version) -> Refusal {
    let is_busy = version >= release::V5_3_0;
    if is_busy && has_stored_single {
        return Refusal::new(ResponseCode::SYSTEM_ERROR, "in-sync replicas not enough");
    }
    let code = if is_busy { ResponseCode::BUSY } else { ResponseCode::SYSTEM_ERROR };
    Refusal::new(code, "[PC_SYNCHRONIZED]broker busy, start flow control for a while")
}
