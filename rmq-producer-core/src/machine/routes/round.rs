//! One pass over the name servers for one topic.
//!
//! They do not talk to each other. So a topic is missing only when none knows it, and a broker is
//! gone only when none lists it.

use rmq_proto::Address;
use rmq_proto::route::RouteSource;

use super::listing::Listing;
use crate::error::Attempt;

pub(super) struct Round {
    /// Tells its answers from those of an earlier round.
    pub(super) number: u64,
    pub(super) source: RouteSource,
    /// Whether something has cast doubt on the route that the topic has.
    pub(super) is_doubt: bool,
    /// The next to ask is last.
    unasked: Vec<Address>,
    /// A slow server is not given up on when the next is asked.
    asked: Vec<Address>,
    /// Whether those have had their share of the time.
    has_waited: bool,
    listing: Option<Listing>,
    is_missing: bool,
    failures: Vec<Attempt>,
}

/// What a round needs next.
#[derive(Debug, PartialEq)]
pub(super) enum Step {
    Ask(Vec<Address>),
    Wait,
    End,
}

/// How a round ended.
pub(super) enum Finding {
    Listed(Listing),
    Missing,
    NoAnswer(Vec<Attempt>),
}

impl Round {
    pub(super) fn new(
        number: u64,
        source: RouteSource,
        is_doubt: bool,
        unasked: Vec<Address>,
    ) -> Self {
        let (asked, has_waited, listing, is_missing, failures) = Default::default();
        Self { number, source, is_doubt, unasked, asked, has_waited, listing, is_missing, failures }
    }

    pub(super) fn listing(&self) -> Option<&Listing> {
        self.listing.as_ref()
    }

    pub(super) fn has_waited(&self) -> bool {
        self.has_waited
    }

    pub(super) fn awaited(&self) -> &[Address] {
        &self.asked
    }

    pub(super) fn failures(&self) -> &[Attempt] {
        &self.failures
    }

    /// Returns whether `server` was being waited for.
    pub(super) fn heard_from(&mut self, server: &Address) -> bool {
        self.asked.extract_if(.., |asked| asked == server).count() > 0
    }

    pub(super) fn add_listing(&mut self, listing: Listing) {
        match &mut self.listing {
            Some(first) => first.adopt(&listing),
            None => self.listing = Some(listing),
        }
    }

    pub(super) fn add_missing(&mut self) {
        self.is_missing = true;
    }

    pub(super) fn add_failure(&mut self, attempt: Attempt) {
        self.failures.push(attempt);
    }

    /// The share of the time is over. Gives the servers that have not answered.
    pub(super) fn time_out(&mut self) -> &[Address] {
        self.has_waited = true;
        &self.asked
    }

    /// Whether the share of the time is still running, for none but servers that are `overdue`.
    pub(super) fn awaits_only(&self, overdue: impl Fn(&Address) -> bool) -> bool {
        !self.has_waited && self.asked.iter().all(overdue)
    }

    /// `old` is what the topic has had so far. With `wants_all`, no one server's word is enough.
    pub(super) fn step(&mut self, old: Option<&Listing>, wants_all: bool) -> Step {
        let drops =
            self.listing.as_ref().zip(old).is_some_and(|(new, old)| new.lacks_master_of(old));
        let count = match &self.listing {
            Some(_) if !drops && !wants_all => return Step::End,
            Some(_) => self.unasked.len(),
            None => self.unasked.len().min(1),
        };
        if count > 0 {
            let servers = self.unasked.split_off(self.unasked.len() - count);
            self.asked.extend(servers.iter().cloned());
            self.has_waited = false;
            return Step::Ask(servers);
        }
        let can_do_without = !drops && (self.listing.is_some() || self.is_missing);
        if self.asked.is_empty() || (self.has_waited && can_do_without) {
            Step::End
        } else {
            Step::Wait
        }
    }

    pub(super) fn finding(self) -> Finding {
        match self.listing {
            Some(listing) => Finding::Listed(listing),
            None if self.is_missing => Finding::Missing,
            None => Finding::NoAnswer(self.failures),
        }
    }
}
