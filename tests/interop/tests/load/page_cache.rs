//! What a busy page cache does to merged sends, beside unmerged ones.
//!
//! While its page cache is busy, a 5.x broker drops the responses of batches that it has stored.

use std::time::{Duration, Instant};

use rmq_conformance::{Config, Message, Runtime};
use rmq_interop::{Cluster, Version};

use crate::{
    take_turn,
    tally::{Call, Copies, Tally},
};

const SPELL: Duration = Duration::from_secs(20);
const IN_FLIGHT: usize = 1024;

#[test]
#[ignore = "a measurement, of about a minute"]
fn long() {
    let _turn = take_turn();
    let cluster = &Cluster::builder(Version::V5)
        // Any append of over a millisecond now counts as a busy page cache.
        .broker_property("osPageCacheBusyTimeOutMills", 1)
        .broker_property("waitTimeMillsInSendQueue", 200)
        .start()
        .unwrap();
    let runs = [("warm-up", true, SPELL / 4), ("unmerged", false, SPELL), ("merged", true, SPELL)];
    for (topic, merge, spell) in runs {
        cluster.create_topic(topic, 4).unwrap();
        let config = Config::new("page-cache", cluster.name_servers()).merge(merge);
        let producer = Runtime::Tokio.connect(config).unwrap();
        let began = Instant::now();
        let messages = std::iter::repeat(Message::new(topic, vec![b'x'; 128]));
        let calls =
            Call::pump(&producer, messages.take_while(|_| began.elapsed() < spell), IN_FLIGHT);

        let tally = Tally::new(&calls, &Copies::read(cluster, topic));
        println!("{topic:8} in {spell:?}, {} requests: {tally}", producer.stats().requests);
        assert_eq!((tally.ok_but_missing, tally.no_but_present), (0, 0));
    }
}
