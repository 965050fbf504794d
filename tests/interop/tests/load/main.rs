//! Many messages, with and without failures. Each scenario has a short form, and a long one that
//! runs with `--ignored`.

#[path = "../common/mod.rs"]
mod common;

mod failover;
mod failures;
mod ordering;
mod overload;
mod page_cache;
mod tally;
mod volume;

use std::sync::{Mutex, MutexGuard, PoisonError};

use rmq_conformance::Message;
use rmq_interop::CompactMessage;

/// Scenarios take turns, since each reports times and wants the machine.
fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A message of 128 bytes that carries its number.
fn numbered(topic: &str, number: usize) -> Message {
    Message::new(topic, format!("{number:0128}"))
}

fn number_of(copy: &CompactMessage) -> usize {
    str::from_utf8(&copy.body).unwrap().parse().unwrap()
}
