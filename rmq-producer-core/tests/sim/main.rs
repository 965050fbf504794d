//! The real state machine against a model cluster, on virtual time.
//!
//! [`harness`] checks the producer's promises after every step of every test. [`random`] feeds it
//! generated scenarios, and the other modules scenarios in which the exact timing matters.

mod balance;
mod failover;
mod harness;
mod isolation;
mod lifetime;
mod merging;
mod neighbours;
mod ordering;
mod outages;
mod outcomes;
mod overload;
mod pacing;
mod random;
mod routes;
mod transactions;
