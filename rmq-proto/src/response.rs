//! The responses that have fields.

use crate::error::DecodeError;
use crate::frame::Fields;

/// Where a broker stored the messages of one send request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SendResponse<'a> {
    /// One offset id for each message, all of one length, separated by commas.
    pub offset_ids: &'a str,
    /// The queue that holds them, which for a message with a priority is the broker's choice.
    pub queue_id: u32,
    /// The position of the first message; the others follow it. A static topic's queue that is
    /// being moved has none to give.
    pub queue_offset: Option<u64>,
    /// The id that a 5.x broker gives a transaction.
    pub transaction_id: Option<&'a str>,
    /// The broker's region.
    pub region: &'a str,
    /// Whether the broker wants these messages traced.
    pub trace_on: bool,
    /// Present for a timer message that can be recalled.
    pub recall_handle: Option<&'a str>,
}

impl<'a> SendResponse<'a> {
    /// Reads the response to a request that carried `count` messages.
    pub fn decode(fields: &'a Fields<'_>, count: usize) -> Result<Self, DecodeError> {
        let offset_ids = fields.require("msgId")?;
        if !holds_ids(offset_ids, count) {
            let reason = format!("it does not hold {count} offset ids");
            return Err(DecodeError::invalid("msgId", reason));
        }
        let queue_offset: i64 = fields.parse("queueOffset")?;
        Ok(Self {
            offset_ids,
            queue_id: fields.parse("queueId")?,
            queue_offset: queue_offset.try_into().ok(),
            transaction_id: fields.get("transactionId"),
            region: fields
                .get("MSG_REGION")
                .filter(|region| !region.is_empty())
                .unwrap_or("DefaultRegion"),
            trace_on: fields.get("TRACE_ON") != Some("false"),
            recall_handle: fields.get("recallHandle"),
        })
    }
}

/// Whether `list` is `count` ASCII items of one length, so that each can be found by its index.
fn holds_ids(list: &str, count: usize) -> bool {
    let len = list.find(',').unwrap_or(list.len());
    // No early exit within an item, so that the loop is vectorized.
    let is_id = |id: &[u8]| id.iter().fold(true, |ok, byte| ok & byte.is_ascii() & (*byte != b','));
    let is_item = |item: &[u8]| matches!(item.split_at(len), (id, [] | [b',']) if is_id(id));
    len > 0
        && (len + 1).checked_mul(count) == Some(list.len() + 1)
        && list.as_bytes().chunks(len + 1).all(is_item)
}
