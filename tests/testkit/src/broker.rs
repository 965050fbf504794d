use std::net::SocketAddr;
use std::ops::Deref;

use bytes::Bytes;

use crate::model::{self, Content, Half, Listing, Message, Registration, Scheduled, Settings};
use crate::{Reply, RequestCode, Server};

/// A running broker. It dereferences to its [`Server`], for scripts and the log.
///
/// On sockets it does nothing by the clock: a test says when to
/// [check transactions](Self::check_transactions) and when to
/// [deliver scheduled messages](Self::deliver_scheduled).
#[derive(Debug, Clone)]
pub struct Broker {
    pub(crate) server: Server,
    pub(crate) index: usize,
}

impl Broker {
    /// Its name.
    pub fn name(&self) -> String {
        self.read(|broker| broker.name().into())
    }

    /// Changes its version, ACL or other settings, from the next request on.
    pub fn configure(&self, change: impl FnOnce(&mut Settings)) {
        self.update(|broker| change(&mut broker.settings));
    }

    /// Creates a topic on this broker, or changes how many queues it has.
    pub fn create_topic(&self, topic: &str, queues: u32) {
        self.update(|broker| broker.create_topic(topic, queues));
    }

    /// Forgets a topic. Its messages stay.
    pub fn delete_topic(&self, topic: &str) {
        self.update(|broker| broker.delete_topic(topic));
    }

    /// Changes how it appears in routes.
    pub fn set_listing(&self, listing: Listing) {
        self.update(|broker| broker.listing = listing);
    }

    /// Leaves the routes, and keeps running.
    pub fn leave(&self) {
        self.set_listing(Listing::Absent);
    }

    /// Appears in the routes as a writable master again.
    pub fn join(&self) {
        self.set_listing(Listing::Writable);
    }

    /// Has routes give this address for it, such as a host name or that of a
    /// [`Relay`](crate::Relay).
    pub fn advertise(&self, address: impl ToString) {
        self.update(|broker| broker.advertised = address.to_string());
    }

    /// Refuses every send as [busy](Reply::busy), until its [script is cleared](Server::clear_script).
    pub fn overload(&self) {
        for code in [RequestCode::SEND, RequestCode::SEND_BATCH] {
            self.always(code, Reply::busy());
        }
    }

    /// Closes its port and moves to a new one, with its messages. Routes follow.
    ///
    /// # Panics
    ///
    /// If no port can be opened.
    pub fn relocate(&self) -> SocketAddr {
        let address = self.port.relocate().expect("a loopback port is free");
        self.update(|broker| broker.set_address(address));
        address
    }

    /// The messages of `topic` that a consumer can read here, in the order that they were stored.
    pub fn messages(&self, topic: &str) -> Vec<Message> {
        self.read(|broker| broker.messages(topic).to_vec())
    }

    /// The producers that have sent a heartbeat on a connection that is still open.
    pub fn registrations(&self) -> Vec<Registration> {
        self.read(|broker| broker.registrations().to_vec())
    }

    /// Waits until a producer of `group` is registered, so that check-backs and replies reach it.
    #[track_caller]
    pub fn wait_for_producer(&self, group: &str) -> Registration {
        let mut found = None;
        let what = format!("a producer of the group {group} at {:?}", self.server);
        // A producer with no transactions registers beside its group.
        let is_of_group = |name: &str| name.trim_suffix("|plain") == group;
        let look = |state: &crate::state::State| {
            let registrations = state.brokers[self.index].registrations();
            found = registrations.iter().rfind(|known| is_of_group(&known.group)).cloned();
            found.iter().len()
        };
        self.state.wait_for_count(self.timeout, format_args!("{what}"), look, 1..);
        found.expect("the wait ends only with a producer")
    }

    /// Every copy of every half message, oldest first.
    pub fn halves(&self) -> Vec<Half> {
        self.read(|broker| broker.halves().to_vec())
    }

    /// Stores each open half message again, and asks a registered producer of its group about
    /// it. Gives the number of check-backs sent.
    pub fn check_transactions(&self) -> usize {
        self.update_now(|broker, now| broker.check_transactions(now))
    }

    /// The delayed and timer messages that consumers cannot read yet.
    pub fn scheduled(&self) -> Vec<Scheduled> {
        self.read(|broker| broker.scheduled().to_vec())
    }

    /// Delivers every scheduled message, as if its time had come.
    pub fn deliver_scheduled(&self) {
        self.update(|broker| broker.deliver_due(u64::MAX));
    }

    /// Answers a request message as a responder would. False when the requester has no
    /// registered connection to this broker.
    pub fn reply_to(&self, request: &Content, body: impl Into<Bytes>) -> bool {
        self.update_now(|broker, now| broker.reply_to(request, body.into(), now))
    }

    pub(crate) fn is_master(&self) -> bool {
        self.read(|broker| broker.role == model::Role::Master)
    }

    fn read<R>(&self, read: impl FnOnce(&model::Broker) -> R) -> R {
        if self.state.read(|state| state.clock.drives_brokers()) {
            // What has fallen due is delivered first.
            return self.update(|broker| read(broker));
        }
        self.state.read(|state| read(&state.brokers[self.index]))
    }

    fn update<R>(&self, change: impl FnOnce(&mut model::Broker) -> R) -> R {
        self.update_now(|broker, _| change(broker))
    }

    fn update_now<R>(&self, change: impl FnOnce(&mut model::Broker, u64) -> R) -> R {
        self.state.update(|state| state.with_broker(self.index, change))
    }
}

impl Deref for Broker {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}
