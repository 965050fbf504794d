//! What every contender is told, how it measures itself, and what it reports.
//!
//! The Rust peer compiles this module too; the Java and Go peers mirror it.

mod meter;
mod script;
mod workload;

pub use meter::{Meter, Outcome, Ticket};
pub use script::{Kind, Script, Step};
pub use workload::{Mode, Workload};

/// The producer group of every contender.
pub const GROUP: &str = "bench";
/// The tag of every message.
pub const TAG: &str = "created";
/// Two hours, so that no delivery falls into a later turn.
pub const DELAY_LEVEL: u8 = 18;

/// The key of message number `index`, to be written in decimal. Each has its own.
pub fn key(index: u64) -> u64 {
    1_000_000_000 + index
}
