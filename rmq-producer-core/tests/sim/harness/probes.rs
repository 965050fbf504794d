//! What directed tests do and look at again and again.

use std::time::Duration;

use rmq_producer_core::{Health, Message, Queue};
use rmq_proto::RequestCode;
use rmq_testkit::model::FixedQueues;

use super::cluster::Request;
use super::{Host, Sim, TOPIC, ms, secs};

impl Sim {
    /// Gets the route and the connections, shows that the topic takes messages with no key, and
    /// sets the mark.
    pub(crate) fn warm_up(&mut self) {
        self.deliver(Message::new(TOPIC, "first"));
        self.run_for(ms(10));
        self.mark();
    }

    /// Gives `topic` four queues on each broker, in a list that stays when a broker is away.
    pub(crate) fn fix_queues(&mut self, topic: &str, is_static: bool) {
        let names: Vec<_> = self.cluster.brokers.iter().map(|it| it.name().to_owned()).collect();
        let hosts: Vec<_> = names.iter().flat_map(|name| vec![name.clone(); 4]).collect();
        // A static topic's ids are logical, and count on from one broker to the next.
        let ids = if is_static { hosts.len() as u32 } else { 4 };
        let queues = hosts.iter().zip(0..).map(|(host, index)| Queue::new(host, index % ids));
        self.ledger.fixed_queues.insert(topic.into(), queues.collect());
        self.cluster.brokers.iter_mut().for_each(|broker| broker.create_topic(topic, ids));
        let list = if is_static {
            FixedQueues::Static(hosts)
        } else {
            FixedQueues::Ordered(names.join(":4;") + ":4")
        };
        for name_server in &mut self.cluster.name_servers {
            name_server.fixed_queues.insert(topic.into(), list.clone());
        }
    }

    /// How many submissions are stored more than once.
    pub(crate) fn duplicates(&self) -> usize {
        self.ledger.submissions.iter().filter(|it| it.has_duplicates()).count()
    }

    /// From now on, only later frames are looked at, and their times count from here.
    pub(crate) fn mark(&mut self) {
        self.mark = (self.now(), self.cluster.requests.len());
    }

    /// Whatever the cluster does, every caller's wait ends.
    pub(crate) fn come_to_rest(&mut self) {
        let is_settled = |sim: &Sim| sim.user.is_idle() && sim.ledger.first_deadline().is_none();
        assert!(self.run_until(secs(3600), is_settled), "a caller still waits");
    }

    /// Waits for every outcome. No message may have failed.
    #[track_caller]
    pub(crate) fn drain(&mut self) {
        self.come_to_rest();
        let outcomes = self.ledger.submissions.iter().flat_map(|it| &it.outcome);
        let errors: Vec<_> = outcomes.filter_map(|outcome| outcome.as_ref().err()).collect();
        assert!(errors.is_empty(), "{} failed, the first: {}", errors.len(), errors[0]);
    }

    pub(crate) fn requests(&self, code: RequestCode) -> Vec<&Request> {
        self.cluster.requests[self.mark.1..].iter().filter(|request| request.is(code)).collect()
    }

    pub(crate) fn sends(&self) -> Vec<&Request> {
        self.requests(RequestCode::SEND)
    }

    /// When each send left, in whole milliseconds.
    pub(crate) fn send_times(&self) -> Vec<Duration> {
        self.sends().iter().map(|send| ms((send.at - self.mark.0).as_millis() as u64)).collect()
    }

    /// What the producer thinks of a broker.
    pub(crate) fn health(&self, host: Host) -> Health {
        let (brokers, port) = (self.core.stats().brokers, self.cluster[host].address.port());
        brokers.iter().find(|broker| broker.address.port() == port).unwrap().health
    }
}
