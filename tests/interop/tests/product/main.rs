//! The producer against Apache's servers, on every runtime, judged by what Apache's consumer reads.

/// Makes a test for each version from each `fn(&Case)`. It runs on that version's shared cluster,
/// once for each runtime.
macro_rules! on_shared_clusters {
    ($($test:ident: $versions:tt),+ $(,)?) => {$(
        on_versions!($test: $versions => |version| {
            let (cluster, name) = (crate::case::shared_cluster(version), stringify!($test));
            crate::case::Case::run(cluster, name, super::$test)
        });
    )+};
}

/// Makes a module with a test for each version from a `fn(Version)`.
macro_rules! on_versions {
    ($test:ident: $versions:tt) => {
        on_versions!($test: $versions => super::$test);
    };
    ($test:ident: all => $run:expr) => {
        on_versions!($test: [V5, V4_9, V4_5] => $run);
    };
    ($test:ident: [$($version:ident),+] => $run:expr) => {
        #[allow(non_snake_case, reason = "tests are named after `Version`'s variants")]
        mod $test {$(
            #[test]
            fn $version() {
                ($run)(rmq_interop::Version::$version);
            }
        )+}
    };
}

#[path = "../common/mod.rs"]
mod common;

mod absent;
mod acl;
mod addresses;
mod case;
mod durability;
mod hooks;
mod ledger;
mod limits;
mod moving;
mod naming;
mod proxy;
mod queues;
mod replaced;
mod request_reply;
mod sends;
mod time;
mod tls;
mod transactions;
mod types;
