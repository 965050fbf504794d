//! The names by which components speak of each other's things.

slotmap::new_key_type! {
    /// Names one connection, from [`Event::Connect`](crate::Event::Connect) until it ends. Never
    /// used again after that.
    pub struct ConnectionId;
    /// Names one call that ends in an [`Event::Answer`](crate::Event::Answer).
    pub struct Call;
    /// A place in the line for room. See [`Core::wait_for_room`](crate::Core::wait_for_room).
    pub struct Ticket;

    pub(crate) struct AccountId;
    pub(crate) struct BrokerId;
    pub(crate) struct LaneId;
    pub(crate) struct MessageKey;
    pub(crate) struct RetryId;
    pub(crate) struct TopicId;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct RequestId {
    pub(crate) connection: ConnectionId,
    pub(crate) opaque: i32,
}
