//! Outages, restarts, elections, and name servers that fall behind them.

use std::net::SocketAddr;
use std::time::Duration;

use rmq_testkit::model::{Broker, Listing, Role};

use super::{Cluster, Host, Server, broker_port};

/// What a master has of its predecessor's log.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Log {
    /// All that was written, or all before [`Cluster::stop_replication`].
    Replicated,
    Empty,
}

impl Cluster {
    /// Resets every connection to `host`.
    pub(crate) fn cut(&mut self, host: Host) {
        self.links_to(host).into_iter().for_each(|link| self.hang_up(link));
    }

    /// Resets every connection to `host`, and refuses new ones for this long.
    pub(crate) fn take_down(&mut self, host: Host, span: Duration) {
        self[host].down_until = self.now + span;
        self.cut(host);
    }

    /// Has a relay silently forget every connection to `host`. New ones work.
    pub(crate) fn forget_connections(&mut self, host: Host) {
        for link in self.links_to(host) {
            self.links[link].is_forgotten = true;
            if let Host::Broker(index) = host {
                self.brokers[index].disconnect(link as u64);
            }
        }
    }

    /// Gives a broker another port. Its connections stay.
    pub(crate) fn move_broker(&mut self, index: usize) {
        let address = &mut self[Host::Broker(index)].address;
        address.set_port(address.port() + 1);
        let address = *address;
        self.brokers[index].set_address(address);
    }

    pub(crate) fn put_behind_proxy(&mut self, index: usize) {
        self.brokers[index].put_behind_proxy(SocketAddr::from(([127, 0, 0, 2], 10911)));
    }

    /// What a broker stores from now on is lost when it restarts or another takes over.
    pub(crate) fn stop_replication(&mut self, index: usize) {
        self.lagging.insert(index, self.brokers[index].replicate());
    }

    /// Replaces a broker's process with another at the same address.
    pub(crate) fn restart(&mut self, index: usize, log: Log) {
        let host = Host::Broker(index);
        self.cut(host);
        self.links_to(host).into_iter().for_each(|link| self.links[link].is_orphaned = true);
        let mut successor = self.successor(index, log);
        successor.advertised.clone_from(&self.brokers[index].advertised);
        successor.role = self.brokers[index].role;
        self.brokers[index] = successor;
    }

    /// Gives this broker's name to a new master at a new address, and returns that one. The old
    /// master stays up as a replica.
    pub(crate) fn elect(&mut self, index: usize, log: Log) -> Host {
        let name = self.brokers[index].name();
        let old = self.brokers.iter().rposition(|broker| broker.name() == name).unwrap();
        let (new, mut successor) = (self.brokers.len(), self.successor(old, log));
        (self.brokers[old].role, self.brokers[old].listing) = (Role::Replica, Listing::Absent);
        let server = Server::new(broker_port(new));
        successor.set_address(server.address);
        self.brokers.push(successor);
        self.servers.insert(Host::Broker(new), server);
        Host::Broker(new)
    }

    /// A name server hears of no more changes. It does not list the broker named `missing`, as
    /// after a restart of its own.
    pub(crate) fn freeze_view(&mut self, name_server: usize, missing: Option<&str>) {
        let known = self.brokers.iter().filter(|broker| Some(broker.name()) != missing);
        self.views.insert(name_server, known.map(Broker::emptied).collect());
    }

    /// Every name server is up to date again.
    pub(crate) fn thaw_views(&mut self) {
        self.views.clear();
    }

    fn successor(&mut self, index: usize, log: Log) -> Broker {
        match (log, self.lagging.remove(&index)) {
            (Log::Replicated, Some(replica)) => replica,
            (Log::Replicated, None) => self.brokers[index].replicate(),
            (Log::Empty, _) => self.brokers[index].emptied(),
        }
    }

    fn links_to(&self, host: Host) -> Vec<usize> {
        (0..self.links.len()).filter(|link| self.links[*link].host == Some(host)).collect()
    }
}
