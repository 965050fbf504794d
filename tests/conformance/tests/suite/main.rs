//! The producer's behaviour on every runtime, against in-process servers on loopback sockets.

mod access;
mod cancellation;
mod capacity;
#[cfg(target_os = "linux")]
mod child;
mod closing;
mod compression;
mod credentials;
mod executors;
mod failover;
mod ids;
mod interceptor_state;
mod interceptors;
#[cfg(target_os = "linux")]
mod latency;
mod merging;
mod metering;
mod naming;
mod ordering;
mod outcomes;
#[cfg(target_os = "linux")]
mod process;
mod readiness;
mod recorders;
mod routes;
mod sending;
mod support;
mod timers;
mod transactions;
mod validation;
mod visibility;
