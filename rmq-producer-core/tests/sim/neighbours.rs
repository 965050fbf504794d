//! One message's size, deadline or destination must not harm the others.

use std::assert_matches;

use rmq_producer_core::{Error, Message, SendStyle, Waiting};
use rmq_testkit::model::Listing;

use crate::harness::{A, BUSY, Draft, Reaction, Sim, TOPIC, message, ms, secs};

fn with_timeout(timeout: std::time::Duration) -> Draft {
    Draft { timeout: Some(timeout), ..Draft::new(SendStyle::Send, [message()]) }
}

#[test]
fn ordered_messages_of_mixed_sizes_still_merge() {
    let mut sim = Sim::new(1);
    sim.cluster[A].latency = ms(5);
    sim.warm_up();
    let sizes = [100, 5000].into_iter().cycle().take(1000);
    let sized = |size| Message::new(TOPIC, vec![b'x'; size]).key("k").ordering_key("k");
    let sent: Vec<_> = sizes.map(|size| sim.enqueue(sized(size))).collect();
    assert!(sent.into_iter().all(|sent| sim.wait(sent).is_ok()));
    assert!(sim.sends().len() < 100, "{} requests", sim.sends().len());
}

#[test]
fn ordered_messages_that_cannot_merge_do_not_expire_on_a_far_broker() {
    let mut sim = Sim::configured(1, Default::default(), |config| config.merge(false));
    sim.cluster[A].latency = ms(50);
    sim.warm_up();
    let sent: Vec<_> = (0..100).map(|_| sim.enqueue(message().ordering_key("k"))).collect();
    assert!(sent.into_iter().all(|sent| sim.wait(sent).is_ok()));
}

#[test]
fn a_large_stuck_message_leaves_room_for_other_destinations() {
    let mut sim = Sim::configured(2, Default::default(), |config| config.compress(false));
    sim.warm_up();
    sim.cluster[A].script.push_back(Reaction::AnswerLate(ms(2500)));
    let large = sim.enqueue(Message::new(TOPIC, vec![0; 3 << 20]).ordering_key("0"));
    sim.poll();
    let start = sim.now();
    assert_eq!(sim.deliver(message().ordering_key("4")).queue().broker(), "b");
    assert!(sim.now() - start < ms(100));
    sim.wait(large).unwrap();
}

#[test]
fn a_short_deadline_does_not_make_its_whole_request_go_twice() {
    let mut sim = Sim::new(2);
    sim.warm_up();
    sim.cluster.servers().for_each(|server| server.script.push_back(Reaction::AnswerLate(ms(100))));
    let sent = [sim.submit(with_timeout(ms(150))), sim.send(message())];
    assert!(sent.into_iter().all(|sent| sim.wait(sent).is_ok()));
    assert_eq!(sim.sends().len(), 1);
}

#[test]
fn a_short_deadline_does_not_cut_the_connection_under_a_long_one() {
    let mut sim = Sim::new(1);
    sim.warm_up();
    sim.cluster[A].script.extend([Reaction::AnswerLate(secs(5)); 2]);
    let short = sim.send(message());
    sim.run_for(ms(10));
    let long = sim.submit(with_timeout(secs(30)));
    assert!(sim.wait(short).is_err());
    sim.wait(long).unwrap();
    assert_eq!(sim.sends().len(), 2);
}

#[test]
fn lost_responses_do_not_hold_a_lane_for_the_producers_whole_timeout() {
    let mut sim = Sim::configured(1, Default::default(), |config| config.timeout(secs(60)));
    sim.warm_up();
    sim.cluster[A].script.extend([Reaction::Ignore; 2]);
    for _ in 0..2 {
        let sent = sim.submit(with_timeout(ms(200)));
        assert_matches!(sim.wait(sent).unwrap_err().cause(), Error::TimedOut(Waiting::Response));
    }
    let start = sim.now();
    sim.deliver(message());
    assert!(sim.now() - start < secs(4));
}

#[test]
fn a_key_that_is_never_idle_still_leaves_a_read_only_broker() {
    let mut sim = Sim::new(2);
    sim.cluster.servers().for_each(|server| server.latency = ms(100));
    sim.warm_up();
    sim.cluster.brokers[0].listing = Listing::ReadOnly;
    let mut last = None;
    for _ in 0..650 {
        last = Some(sim.enqueue(message().ordering_key("0")));
        sim.run_for(ms(100));
    }
    assert_eq!(sim.wait(last.unwrap()).unwrap()[0].queue().broker(), "b");
}

#[test]
fn a_long_timeout_does_not_stretch_the_pause_before_a_retry() {
    let mut sim = Sim::new(1);
    sim.warm_up();
    sim.cluster[A].script.push_back(BUSY);
    let sent = sim.submit(with_timeout(secs(600)));
    sim.wait(sent).unwrap();
    assert!(sim.send_times()[1] < ms(110));
}

#[test]
fn a_silent_broker_is_left_for_one_that_the_cached_route_lacks() {
    let mut sim = Sim::new(2);
    sim.cluster.brokers[1].listing = Listing::ReadOnly;
    sim.warm_up();
    sim.cluster.brokers[1].listing = sim.cluster.brokers[0].listing;
    sim.cluster[A].habit = Reaction::Ignore;
    assert_eq!(sim.deliver(message()).queue().broker(), "b");
}
