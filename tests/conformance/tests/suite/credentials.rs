//! Credentials from a provider.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant, SystemTime};

use rmq_conformance::*;
use rmq_testkit::{Acl, AclVersion, Cluster};

use crate::support::*;

on_every_runtime!(
    nothing_is_written_before_the_first_credentials,
    an_idle_producer_renews_its_credentials,
    a_provider_that_only_fails_is_named_in_the_error,
    the_last_credentials_outlast_a_provider_in_trouble,
    credentials_in_the_settings_serve_until_the_first_lease,
    expired_leases_are_not_asked_for_in_a_loop,
    a_provider_may_call_the_producer,
);

fn guarded() -> Cluster {
    plan(&["a"]).acl(Acl::new(AclVersion::V2, "old", "sk").account("new", "sk")).start()
}

fn lease(access_key: &str, lifetime: Duration) -> Result<Lease, &'static str> {
    Ok(Lease::new(Credentials::new(access_key, "sk"), lifetime))
}

/// A producer whose provider is given the number of its earlier calls.
fn provided(
    runtime: Runtime,
    config: Config,
    provide: impl Fn(usize) -> Result<Lease, &'static str> + Send + Sync + 'static,
) -> Producer {
    let calls = AtomicUsize::new(0);
    let provide = move || provide(calls.fetch_add(1, Ordering::SeqCst));
    runtime.connect_lazy(config.credentials_provider(provide)).unwrap()
}

/// Sends a message, and gives the access key that it was signed with.
fn signer(producer: &Producer, cluster: &Cluster) -> String {
    producer.send(message(0)).unwrap();
    sends(cluster).last().unwrap().field("AccessKey").unwrap().to_owned()
}

fn nothing_is_written_before_the_first_credentials(runtime: Runtime) {
    let (cluster, gate) = (guarded(), Gate::default());
    let held = gate.clone();
    let producer = provided(runtime, config(&cluster), move |_| {
        held.pass();
        lease("old", 10 * PATIENCE)
    });
    let patient = producer.enqueue(message("patient")).unwrap();
    let error = producer.send(message("hasty").timeout(BRIEF)).unwrap_err();
    assert_matches!(
        (error.cause(), error.stored()),
        (Error::TimedOut(Waiting::Credentials), Stored::No)
    );
    assert!(cluster.name_server(0).log().is_empty());

    gate.open();
    patient.wait().unwrap();
    let log = [cluster.name_server(0).log(), cluster.broker("a").log()].concat();
    assert!(log.iter().all(|request| request.is_signed_by("old", "sk")));
    assert_eq!(bodies(&cluster), ["patient"]);
}

fn an_idle_producer_renews_its_credentials(runtime: Runtime) {
    let (cluster, (sender, calls)) = (guarded(), mpsc::channel());
    let config =
        config(&cluster).heartbeat_interval(PATIENCE * 3 / 2).route_refresh_interval(10 * PATIENCE);
    let producer = provided(runtime, config, move |call| {
        sender.send(call).unwrap();
        if call < 3 { lease("old", 4 * BRIEF) } else { lease("new", 10 * PATIENCE) }
    });
    assert_eq!([(); 4].map(|()| next(&calls)), [0, 1, 2, 3]);
    eventually("the new key", || signer(&producer, &cluster) == "new");
    assert_eq!(calls.try_recv().ok(), None);
}

fn a_provider_that_only_fails_is_named_in_the_error(runtime: Runtime) {
    let cluster = guarded();
    let config = config(&cluster).timeout(5 * BRIEF);
    let sealed = config.clone().credentials_provider(|| Err("the vault is sealed"));
    let error = runtime.connect(sealed).unwrap_err();
    assert_mentions(error, &["credentials provider failed: the vault is sealed"]);

    let producer = provided(runtime, config, |_| boom());
    let error = producer.send(message(0)).unwrap_err();
    assert_mentions(error, &["not stored", "credentials provider failed: it panicked: boom"]);
    assert_matches!(producer.ready([TOPIC]), Err(Error::NoCredentials { .. }));
    assert!(cluster.name_server(0).log().is_empty());
}

fn the_last_credentials_outlast_a_provider_in_trouble(runtime: Runtime) {
    let (cluster, gate, (sender, stuck)) = (guarded(), Gate::default(), mpsc::channel());
    let held = gate.clone();
    let producer = provided(runtime, config(&cluster), move |call| match call {
        0 | 2 => Err("try again"),
        1 => lease("old", BRIEF),
        3 => boom(),
        _ => {
            sender.send(()).unwrap();
            held.pass();
            lease("new", 10 * PATIENCE)
        }
    });
    while stuck.try_recv().is_err() {
        assert_eq!(signer(&producer, &cluster), "old");
        std::thread::sleep(OFTEN);
    }
    assert_eq!(signer(&producer, &cluster), "old");
    gate.open();
    eventually("the new key", || signer(&producer, &cluster) == "new");
}

fn credentials_in_the_settings_serve_until_the_first_lease(runtime: Runtime) {
    let (cluster, gate) = (guarded(), Gate::default());
    let (held, config) =
        (gate.clone(), config(&cluster).credentials(Credentials::new("old", "sk")));
    let producer = provided(runtime, config, move |_| {
        held.pass();
        lease("new", Duration::MAX)
    });
    assert_eq!(signer(&producer, &cluster), "old");
    gate.open();
    eventually("the new key", || signer(&producer, &cluster) == "new");
}

fn expired_leases_are_not_asked_for_in_a_loop(runtime: Runtime) {
    let (cluster, (sender, calls)) = (guarded(), mpsc::channel());
    let producer = provided(runtime, config(&cluster), move |_| {
        let _ = sender.send(Instant::now());
        Ok(Lease::until(Credentials::new("old", "sk"), SystemTime::UNIX_EPOCH))
    });
    let [first, _, _, fourth] = [(); 4].map(|()| next(&calls));
    assert!(fourth - first >= 3 * BRIEF, "{:?}", fourth - first);
    // The broker's clock decides whether they have expired.
    assert_eq!(signer(&producer, &cluster), "old");
}

fn a_provider_may_call_the_producer(runtime: Runtime) {
    let (cluster, (sender, results)) = (guarded(), mpsc::channel());
    let (lend, lent) = mpsc::channel::<Producer>();
    let lent = Arc::new(Mutex::new(lent));
    let producer = provided(runtime, config(&cluster), move |call| {
        let producer = next(&lent.lock().unwrap());
        let timeout = if call == 0 { BRIEF } else { PATIENCE };
        let result = producer.send(message(call).timeout(timeout));
        sender.send((result, call == 1 && producer.close().is_ok())).unwrap();
        lease("old", BRIEF)
    });
    (0..2).for_each(|_| lend.send(producer.clone()).unwrap());
    assert_matches!(next(&results).0.unwrap_err().cause(), Error::TimedOut(Waiting::Credentials));
    assert_matches!(next(&results), (Ok(_), true));
}

#[test]
fn a_bare_core_refuses_a_provider() {
    let config = config_for("127.0.0.1:1").credentials_provider(|| lease("old", PATIENCE));
    let core = rmq_producer_core::Core::<()>::new(config, 0, Instant::now(), SystemTime::now());
    assert_eq!(core.err().map(|error| error.setting), Some("credentials_provider"));
}
