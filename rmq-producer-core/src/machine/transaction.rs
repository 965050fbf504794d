//! Transactions: those that are open here, and their ends.
//!
//! A broker stores a half message again each time that it asks about it, and delivers one copy for
//! each commit. So each transaction has one owner in this process at a time, checks in the
//! meantime only update its position, and an end is never sent twice.

use std::collections::BTreeMap;
use std::time::Instant;

use rmq_proto::frame::Head;
use rmq_proto::properties::KEYS;
use rmq_proto::request::{EndTransaction, HalfPosition};
use rmq_proto::{MessageId, OffsetId, RequestCode, TransactionState};
use smol_str::SmolStr;

use super::calls::Want;
use super::intake::Pending;
use super::policy::verdict::{Operation, Verdict};
use super::requests::Purpose;
use super::{Answer, BrokerId, Call, ConnectionId, Core, Event, TopicId};
use crate::error::cut_remark;
use crate::intercept::Report;
use crate::{Attempt, Error, Observation, Receipts, SendStyle, TransactionReport};

#[derive(Default)]
pub(super) struct Transactions {
    pub(super) open: BTreeMap<String, Open>,
    pub(super) ends_in_flight: usize,
}

pub(super) struct Open {
    pub(super) owner: Owner,
    /// Absent until the broker has said where the half message lies.
    pub(super) half: Option<Half>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Owner {
    LocalStep,
    /// It waits for one of the running checks to end.
    Queue,
    Checker,
    /// Its end has been written.
    Ending {
        state: TransactionState,
        /// False when a proxy may answer for the broker.
        is_direct: bool,
        /// Whether a check has come since.
        was_crossed: bool,
    },
}

/// What an end request and its trace record need.
#[derive(Clone)]
pub(super) struct Half {
    pub(super) broker: SmolStr,
    pub(super) topic: SmolStr,
    pub(super) transaction_id: Option<String>,
    pub(super) tag: Option<String>,
    pub(super) keys: Option<String>,
    pub(super) region: Option<SmolStr>,
    pub(super) position: HalfPosition,
    /// The address that the broker which stored it gives itself.
    pub(super) store_host: std::net::SocketAddr,
}

impl<T> Core<T> {
    /// Ends the transaction whose half message has `id`, after its local step or after an
    /// [`Event::Check`]. Every half message that was accepted and has not failed needs this once.
    ///
    /// Ends in [`Answer::Done`]: for a commit or rollback when the broker has acknowledged it, and
    /// for [`TransactionState::Unknown`] at once. `remark` goes to the broker's log.
    pub fn end_transaction(
        &mut self,
        now: Instant,
        id: &str,
        state: TransactionState,
        remark: &str,
    ) -> Call {
        self.clock.advance(now);
        let is_ending = |open: &Open| matches!(open.owner, Owner::Ending { .. });
        let open = match self.transactions.open.get(id) {
            Some(open) if !is_ending(open) => self.transactions.open.remove(id),
            _ => None,
        };
        let from_check = open.as_ref().is_some_and(|open| open.owner == Owner::Checker);
        if from_check {
            self.check_ended();
        }
        if !self.phase.wants_connections() {
            return self.finished_call(Err(Error::Closed));
        }
        let Some(half) = open.and_then(|open| open.half) else {
            return self.finished_call(Err(Error::TransactionNotOpen));
        };
        let Some(&broker) = self.brokers_by_name.get(&half.broker) else {
            return self
                .finished_call(Err(Error::UnknownBroker { broker: half.broker.to_string() }));
        };

        let call = self.write_end(broker, id, &half, state, from_check, remark);
        self.trace_end(id, &half, broker, state, from_check);
        self.observe_end(id, &half, state, from_check);
        let Some(call) = call else { return self.finished_call(Ok(Answer::Done)) };
        let address = &self.brokers[broker].address;
        let store_port = self.settings.broker_port(half.store_host.port());
        let is_direct = address.port() == store_port
            && address.to_socket_addr().is_none_or(|address| address.ip() == half.store_host.ip());
        self.transactions.open.insert(
            id.to_owned(),
            Open {
                owner: Owner::Ending { state, is_direct, was_crossed: false },
                half: Some(half),
            },
        );
        call
    }

    pub(super) fn open_transaction(&mut self, id: MessageId, topic: TopicId) {
        self.transactions.open.insert(id.to_string(), Open { owner: Owner::LocalStep, half: None });
        self.watch(topic);
    }

    pub(super) fn half_stored(&mut self, pending: &Pending<T>, receipts: &Receipts) {
        let (Some(open), Some(receipt)) =
            (self.transactions.open.get_mut(pending.ids[0].as_str()), receipts.first())
        else {
            return;
        };
        let Ok(offset_id) = receipt.offset_id().parse::<OffsetId>() else { return };
        let message = &pending.prepared.first().message;
        // A check that overtook the response knows the newer position.
        open.half.get_or_insert_with(|| Half {
            broker: receipt.queue().broker.clone(),
            topic: pending.prepared.topic.clone(),
            transaction_id: receipt.transaction_id().map(Into::into),
            tag: message.get_tag().map(Into::into),
            keys: message.get_property(KEYS).map(Into::into),
            region: Some(receipt.region().into()),
            position: HalfPosition {
                commit_log_offset: offset_id.commit_log_offset,
                queue_offset: receipt.queue_offset(),
            },
            store_host: offset_id.broker,
        });
    }

    /// The local step will never run. A half that is known to be stored is rolled back, and any
    /// other is left to the checker.
    pub(super) fn half_failed(&mut self, pending: &Pending<T>, receipts: &Receipts) {
        if pending.prepared.style != SendStyle::Transaction {
            return;
        }
        let id = pending.ids[0];
        // Once its caller has given up, a check may own it.
        let open = self.transactions.open.get(id.as_str());
        if open.is_none_or(|open| open.owner != Owner::LocalStep) {
            return;
        }
        if receipts.is_empty() {
            self.transactions.open.remove(id.as_str());
        } else if self.phase.wants_connections() {
            self.half_stored(pending, receipts);
            self.roll_back_quietly(&id);
        }
    }

    pub(super) fn transaction_ended(
        &mut self,
        id: &str,
        call: Call,
        connection: ConnectionId,
        result: Result<(), Attempt>,
    ) {
        self.transactions.ends_in_flight -= 1;
        let owner = self.transactions.open.remove(id).map(|open| open.owner);
        match (&result, owner) {
            // Only a broker's own word shows that the commit took effect: a proxy acknowledges an
            // end that it then drops, and relies on the check-back.
            (
                Ok(()),
                Some(Owner::Ending {
                    state: TransactionState::Commit,
                    is_direct: true,
                    was_crossed,
                }),
            ) => {
                self.checks.note_commit(id, connection, was_crossed);
            }
            (Ok(()), _) => {}
            (Err(error), _) => {
                tracing::warn!(target: "rmq", id, %error, "transaction end failed; left to the check-back")
            }
        }
        self.answer(
            call,
            result
                .map(|()| Answer::Done)
                .map_err(|it| Verdict::of(Operation::End, &it.failure).error(it)),
        );
    }

    fn roll_back_quietly(&mut self, id: &str) {
        let remark = "the half message is not durable";
        let call = self.end_transaction(self.clock.now, id, TransactionState::Rollback, remark);
        self.cancel_call(call);
    }

    /// Brokers never answer `Unknown`, so only the other states make a call.
    pub(super) fn write_end(
        &mut self,
        broker: BrokerId,
        id: &str,
        half: &Half,
        state: TransactionState,
        from_check: bool,
        remark: &str,
    ) -> Option<Call> {
        let (connection, settings) = (self.connection_to(broker), self.settings.clone());
        self.brokers[broker].used_at = self.clock.now;
        let remark = cut_remark(remark);
        let end = EndTransaction {
            group: &settings.wire_group,
            topic: &half.topic,
            broker: &half.broker,
            message_id: id,
            transaction_id: half.transaction_id.as_deref(),
            position: half.position,
            state,
            from_check,
        };
        if state == TransactionState::Unknown {
            let head =
                Head::oneway(RequestCode::END_TRANSACTION, self.next_opaque()).remark(remark);
            self.write_frame(connection, head, &end);
            return None;
        }
        let call = self.begin_call(Want::Response, None);
        self.transactions.ends_in_flight += 1;
        self.request(
            connection,
            RequestCode::END_TRANSACTION,
            remark,
            &end,
            Purpose::EndTransaction { id: id.to_owned(), call },
        );
        Some(call)
    }

    fn observe_end(&mut self, id: &str, half: &Half, state: TransactionState, from_check: bool) {
        if self.settings.interceptors.is_empty() {
            return;
        }
        let (topic, broker) =
            (self.settings.unwrap(&half.topic).to_string(), half.broker.to_string());
        let report = Box::new(Report::Transaction(TransactionReport {
            id: id.to_owned(),
            topic,
            broker,
            state,
            from_check,
        }));
        self.events
            .push_back(Event::Observe(Observation { settings: self.settings.clone(), report }));
    }
}
