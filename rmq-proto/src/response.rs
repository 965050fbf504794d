//! The responses that have fields.

use crate::error::DecodeError;
use crate::frame::{Fields, parse_field};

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
    #[inline]
    pub fn decode(fields: &'a Fields<'_>, count: usize) -> Result<Self, DecodeError> {
        let [mut ids, mut queue, mut offset, mut region, mut trace_on] = [None; 5];
        let [mut transaction_id, mut recall_handle] = [None; 2];
        // The last duplicate wins, as in Java.
        for (name, value) in fields.iter() {
            *match name {
                "msgId" => &mut ids,
                "queueId" => &mut queue,
                "queueOffset" => &mut offset,
                "transactionId" => &mut transaction_id,
                "MSG_REGION" => &mut region,
                "TRACE_ON" => &mut trace_on,
                "recallHandle" => &mut recall_handle,
                _ => continue,
            } = Some(value);
        }
        let offset_ids = ids.ok_or(DecodeError::MissingField("msgId"))?;
        if !holds_ids(offset_ids, count) {
            let reason = format!("it does not hold {count} offset ids");
            return Err(DecodeError::invalid("msgId", reason));
        }
        let queue_offset: i64 = parse_field("queueOffset", offset)?;
        Ok(Self {
            offset_ids,
            queue_id: parse_field("queueId", queue)?,
            queue_offset: queue_offset.try_into().ok(),
            transaction_id,
            region: region.filter(|region| !region.is_empty()).unwrap_or("DefaultRegion"),
            trace_on: trace_on != Some("false"),
            recall_handle,
        })
    }
}

/// Whether `list` is `count` ASCII items of one length, so that each can be found by its index.
#[inline]
fn holds_ids(list: &str, count: usize) -> bool {
    let len = (list.len() + 1).checked_div(count).unwrap_or(0).saturating_sub(1);
    // No early exit within an item, so that the loop is vectorized.
    let is_id = |id: &[u8]| id.iter().fold(true, |ok, byte| ok & byte.is_ascii() & (*byte != b','));
    let is_item = |item: &[u8]| matches!(item.split_at(len), (id, [] | [b',']) if is_id(id));
    len > 0
        && (len + 1).checked_mul(count) == Some(list.len() + 1)
        && list.as_bytes().chunks(len + 1).all(is_item)
}
