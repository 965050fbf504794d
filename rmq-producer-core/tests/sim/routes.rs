//! Name servers and lookups.

use std::assert_matches;

use rmq_producer_core::{Address, Error, Message, Stored};
use rmq_proto::RequestCode;
use rmq_testkit::model::Listing;

use crate::harness::{
    A, Cluster, Host, Limits, Log, NS, Reach, Reaction, Sim, TOPIC, message, ms, secs,
};

fn lookup_hosts(sim: &Sim) -> Vec<Host> {
    sim.requests(RequestCode::GET_ROUTE).iter().map(|lookup| lookup.host).collect()
}

#[test]
fn a_bad_name_server_is_passed_over_and_the_good_one_remembered() {
    let faults: [fn(&mut Cluster); 4] = [
        |cluster| cluster[NS].reach = Reach::BlackHole,
        |cluster| cluster[NS].reach = Reach::Refusing,
        |cluster| cluster[NS].habit = Reaction::Ignore,
        |cluster| drop(cluster.name_servers[0].fixed_routes.insert(TOPIC.into(), None)),
    ];
    for fault in faults {
        let mut sim = Sim::seeded(0, Cluster::new(2, 1), Limits::default(), |config| config);
        fault(&mut sim.cluster);
        sim.deliver(message());
        assert_eq!(sim.cluster.dials[0].1, Some(NS));
        assert!(sim.now() < ms(1010));
        sim.mark();
        sim.run_for(secs(31));
        assert_eq!(lookup_hosts(&sim), [Host::NameServer(1)]);
    }
}

#[test]
fn a_cached_route_outlasts_every_name_server() {
    let mut sim = Sim::new(1);
    sim.warm_up();
    sim.cluster[NS].reach = Reach::Refusing;
    sim.cluster.cut(NS);
    for _ in 0..20 {
        sim.run_for(secs(40));
        sim.deliver(message());
    }
}

#[test]
fn a_new_list_of_name_servers_replaces_the_old() {
    let mut sim = Sim::seeded(0, Cluster::new(2, 1), Limits::default(), |config| config);
    sim.warm_up();
    let next = Host::NameServer(1);
    let list = Address::parse_list(&sim.cluster[next].address.to_string()).unwrap();
    sim.core.set_name_servers(list);
    sim.core.set_name_servers(Vec::new());
    sim.run_for(secs(31));
    assert_eq!(lookup_hosts(&sim), [next]);
    assert!(!sim.cluster.peers().contains(&Some(NS)));
}

#[test]
fn all_senders_wait_on_one_lookup() {
    for (reaction, lookups) in [(Reaction::AnswerLate(ms(200)), 1), (Reaction::HangUp, 2)] {
        let mut sim = Sim::new(1);
        sim.cluster[NS].script.push_back(reaction);
        for _ in 0..100 {
            sim.send(message());
            sim.poll();
        }
        sim.drain();
        assert_eq!(lookup_hosts(&sim).len(), lookups);
    }
}

#[test]
fn a_borrowed_route_is_capped_and_refreshed_from_its_source() {
    let mut sim = Sim::new(2);
    // As before a broker has registered the topic that it created.
    sim.cluster.name_servers[0].fixed_routes.insert("new".into(), None);
    for _ in 0..16 {
        assert!(sim.deliver(Message::new("new", "hello")).queue().id() < 4);
    }
    assert!(sim.sends().iter().all(|it| it.field("c") == "TBW102" && it.field("d") == "4"));
    assert_eq!(sim.sends().iter().filter(|send| send.host == A).count(), 8);

    sim.cluster.brokers[1].listing = Listing::Absent;
    sim.run_for(secs(31));
    for _ in 0..16 {
        assert_eq!(sim.deliver(Message::new("new", "hello")).queue().broker(), "a");
    }
}

#[test]
fn each_lack_of_a_route_has_its_own_error() {
    let mut sim = Sim::new(1);
    sim.cluster.brokers[0].settings.auto_create_topics = false;
    sim.cluster.brokers[0].listing = Listing::ReadOnly;
    assert_matches!(sim.fail(Message::new("new", "x")).cause(), Error::TopicNotFound { .. });
    assert_matches!(sim.fail(message()).cause(), Error::NoWritableQueue { .. });
    assert!(sim.now() < ms(10));

    let mut sim = Sim::new(1);
    sim.cluster[NS].reach = Reach::Refusing;
    let error = sim.fail(message());
    assert_eq!(error.stored(), Stored::No);
    assert!(sim.now() > ms(2800), "it gave up at {:?}", sim.now());
    assert!(error.to_string().contains(&sim.cluster[NS].address.to_string()), "{error}");
    assert!(sim.cluster.dials.len() < 10);
}

#[test]
fn lookups_of_a_missing_topic_are_spaced() {
    let mut sim = Sim::new(1);
    sim.cluster.brokers[0].settings.auto_create_topics = false;
    while sim.now() < secs(1) {
        assert_matches!(sim.fail(Message::new("new", "x")).cause(), Error::TopicNotFound { .. });
        sim.run_for(ms(1));
    }
    let lookups = sim.requests(RequestCode::GET_ROUTE).into_iter();
    let times: Vec<_> = lookups.filter(|it| it.field("topic") == "new").map(|it| it.at).collect();
    // The first waits for its connection.
    assert!(
        times.array_windows().all(|&[last, next]| next - last >= ms(99)),
        "{} lookups",
        times.len()
    );
}

#[test]
fn a_created_topic_whose_broker_returns_empty_on_another_port_is_found() {
    let mut sim = Sim::new(1);
    sim.deliver(Message::new("new", "x"));
    sim.run_for(secs(31));
    sim.cluster.restart(0, Log::Empty);
    sim.cluster.brokers[0].delete_topic("new");
    sim.cluster.move_broker(0);
    sim.deliver(Message::new("new", "x"));
}

#[test]
fn a_proxys_acl_refusal_is_named_at_once() {
    let remarks = ["check signature failed.", "User:app has no permission to access Topic:orders"];
    for (host, remark) in [NS, A].into_iter().flat_map(|host| remarks.map(|it| (host, it))) {
        let mut sim = Sim::new(1);
        sim.cluster[host].habit = Reaction::Refuse(1, remark);
        let error = sim.fail(message());
        assert_matches!(error.cause(), Error::Authentication(_), "{error}");
        assert!(error.stored() == Stored::No && sim.now() < ms(10), "{error}");
    }
}
