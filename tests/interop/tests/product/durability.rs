//! Synchronous masters with no replica, which store each message and answer with code 11.

use std::assert_matches;

use rmq_conformance::{Error, ResponseCode, SendError, Stored, TransactionState};
use rmq_interop::Version;

use crate::{
    case::{self, Case, assert_delivered, run_cases},
    ledger::{Ledger, flagless},
};

#[test]
fn with_no_replica() {
    let builder = case::builder(Version::V4_9).broker_property("brokerRole", "SYNC_MASTER");
    run_cases!(
        &builder.brokers(2).start().unwrap(),
        [the_error_has_the_receipt, a_second_copy_is_opt_in, a_half_is_rolled_back]
    );
}

#[track_caller]
fn not_durable<T: std::fmt::Debug>(outcome: Result<T, SendError>) -> SendError {
    let error = outcome.unwrap_err();
    let code = Some(ResponseCode::SLAVE_NOT_AVAILABLE);
    assert_matches!(error.cause(), Error::NotDurable(at) if at.code() == code, "{error}");
    assert_eq!(error.stored(), Stored::Yes);
    error
}

fn the_error_has_the_receipt(case: &Case) {
    let messages = case.messages(0..100);
    let outcomes = case.start().pump(messages.clone(), usize::MAX);
    let receipts = outcomes.into_iter().map(|it| not_durable(it).receipt().unwrap().clone());
    case.assert_holds(&Vec::from_iter(messages.into_iter().zip(receipts)));
}

fn a_second_copy_is_opt_in(case: &Case) {
    case.create_topic();
    let producer = case.connect(case.config().retry_not_durable(true));
    let id = not_durable(producer.send(case.message(0))).id().unwrap();
    let stored = case.wait_for(2);
    assert_eq!(Vec::from_iter(stored.iter().map(|copy| &*copy.id)), [&*id; 2]);
    assert_ne!(stored[0].queue.broker, stored[1].queue.broker);
}

fn a_half_is_rolled_back(case: &Case) {
    case.create_narrow_topic();
    let ledger = Ledger::connect(case, case.config());
    let id = not_durable(ledger.begin(flagless(case.message(0)))).id().unwrap();
    // A broker that asked about it would be told to deliver it.
    ledger.write(&id, TransactionState::Commit);
    let later = ledger.commit_by_check(case.message(1).wait_for_store(false));
    assert_delivered(&case.wait_for(1), &[later]);
}
