//! The list of name servers, best first, and its discovery over HTTP.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rmq_proto::Address;

use crate::log::log;
use crate::machine::common::{Context, Timer};

/// How soon a failed discovery is tried again while there is no list at all.
const DISCOVERY_RETRY: Duration = Duration::from_millis(500);

pub(super) struct NameServers {
    addresses: Vec<Address>,
    /// Producers spread over the servers by starting at different ones.
    start: usize,
    /// Those that have let a lookup wait and not answered since, and until when that counts.
    overdue: Vec<(Address, Instant)>,
    is_discovering: bool,
    /// Why there is no list, if there is none.
    discovery_failure: Option<Arc<io::Error>>,
}

impl NameServers {
    pub(super) fn new(start: usize) -> Self {
        let (addresses, overdue) = Default::default();
        Self { addresses, start, overdue, is_discovering: false, discovery_failure: None }
    }

    pub(super) fn len(&self) -> usize {
        self.addresses.len()
    }

    pub(super) fn worst_first(&self) -> Vec<Address> {
        self.addresses.iter().rev().cloned().collect()
    }

    pub(super) fn promote(&mut self, address: &Address) {
        if let Some(index) = self.addresses.iter().position(|it| it == address) {
            self.addresses[..=index].rotate_right(1);
        }
    }

    pub(super) fn demote(&mut self, address: &Address) {
        if let Some(index) = self.addresses.iter().position(|it| it == address) {
            self.addresses[index..].rotate_left(1);
        }
    }

    /// `address` has used up its share of a lookup's time.
    pub(super) fn timed_out(&mut self, cx: &Context, address: &Address) {
        self.demote(address);
        self.overdue.retain(|(other, until)| other != address && *until > cx.now);
        self.overdue.push((address.clone(), cx.now + cx.settings.timeout));
    }

    pub(super) fn answered(&mut self, address: &Address) {
        self.overdue.retain(|(other, _)| other != address);
    }

    pub(super) fn is_overdue(&self, now: Instant, address: &Address) -> bool {
        self.overdue.iter().any(|(other, until)| other == address && *until > now)
    }

    /// Gives the servers that are no longer listed, or `None` if nothing has changed.
    pub(super) fn replace(&mut self, mut addresses: Vec<Address>) -> Option<Vec<Address>> {
        addresses.sort();
        addresses.dedup();
        let mut current = self.addresses.clone();
        current.sort();
        if addresses.is_empty() || addresses == current {
            return None;
        }
        let start = self.start % addresses.len();
        addresses.rotate_left(start);
        let dropped = self.addresses.extract_if(.., |old| !addresses.contains(old)).collect();
        self.addresses.extend(addresses.into_iter().filter(|new| !current.contains(new)));
        self.discovery_failure = None;
        Some(dropped)
    }

    pub(super) fn is_discovering(&self) -> bool {
        self.is_discovering
    }

    pub(super) fn discovery_failure(&self) -> Option<&Arc<io::Error>> {
        self.discovery_failure.as_ref()
    }

    pub(super) fn begin_discovery(&mut self) {
        self.is_discovering = true;
    }

    /// Gives the list that was found, if any, and plans the next discovery.
    pub(super) fn end_discovery(
        &mut self,
        cx: &mut Context,
        reply: io::Result<&[u8]>,
    ) -> Option<Vec<Address>> {
        self.is_discovering = false;
        let mut pause = cx.settings.discovery_interval;
        let list = reply.and_then(|it| Address::parse_discovery(it).map_err(io::Error::other));
        let list = list.map_err(|error| {
            log!(cx.logs, WARN, "name server discovery failed", error = error);
            if self.addresses.is_empty() {
                self.discovery_failure = Some(Arc::new(error));
                pause = pause.min(DISCOVERY_RETRY);
            }
        });
        cx.timers.set(Timer::Discovery, cx.now + pause);
        list.ok()
    }
}
