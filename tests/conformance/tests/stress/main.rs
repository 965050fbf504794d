//! The producer on a bad day: overload, outages, stuck neighbours, pauses and hostile user code.
//!
//! Short forms wait on events and counts. Long forms, which run with `--ignored`, time things and
//! print their figures.
#![cfg(target_os = "linux")]

#[path = "../suite/child.rs"]
mod child;
#[allow(dead_code, unused_imports, unused_macros, reason = "the suite uses all of it")]
#[path = "../suite/support.rs"]
mod support;

/// Makes two ignored tests, for tokio and for blocking threads, from each `fn(Runtime)`.
macro_rules! long_forms {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            #[ignore = "a long form"]
            fn tokio() {
                super::$test(rmq_conformance::Runtime::Tokio);
            }

            #[test]
            #[ignore = "a long form"]
            fn blocking() {
                super::$test(rmq_conformance::Runtime::Blocking);
            }
        }
    )+};
}

mod deadlines;
mod neighbours;
mod outages;
mod overload;
mod shares;
mod user_code;

use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use rmq_conformance::Config;
use rmq_testkit::Cluster;

static MACHINE: RwLock<()> = RwLock::new(());

/// For a long form that uses little CPU, and so can run beside others of its kind.
fn share_machine() -> RwLockReadGuard<'static, ()> {
    MACHINE.read().unwrap_or_else(PoisonError::into_inner)
}

/// For a long form that needs every core, or times milliseconds.
fn take_machine() -> RwLockWriteGuard<'static, ()> {
    MACHINE.write().unwrap_or_else(PoisonError::into_inner)
}

fn defaults(cluster: &Cluster) -> Config {
    Config::new(support::GROUP, cluster.name_servers())
}
