//! One topic in use: its route, and the state of its lookups.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use rmq_proto::Address;
use rmq_proto::route::RouteSource;
use smol_str::SmolStr;

use super::listing::Listing;
use super::round::Round;
use crate::error::{Attempt, Error};
use crate::machine::common::TopicRoute;
use crate::receipt::Queue;

pub(crate) struct Topic {
    pub(super) name: SmolStr,
    pub(super) bare_name: SmolStr,
    /// Kept for as long as no name server gives a newer one.
    pub(super) listing: Option<(Listing, RouteSource)>,
    pub(super) route: Option<Arc<TopicRoute>>,
    /// The brokers that have ever had queues of it. One that has none now is likely to be back.
    pub(super) owners: BTreeSet<SmolStr>,
    pub(super) round: Option<Round>,
    pub(super) is_wanted: bool,
    pub(super) is_doubted: bool,
    /// Whether ordering keys wait for a route that every name server has had its say in.
    pub(super) wants_confirmation: bool,
    pub(super) is_confirmed: bool,
    pub(super) looked_up_at: Option<Instant>,
    /// Rounds in a row in which no name server answered, and what happened in the last.
    pub(super) failed_rounds: u32,
    pub(super) failures: Vec<Attempt>,
    /// Why the last answer left it with no route.
    pub(super) refusal: Option<Error>,
    /// Whether all its masters must be able to reach this producer.
    pub(super) is_watched: bool,
    pub(super) used_at: Instant,
}

impl Topic {
    pub(super) fn new(name: SmolStr, bare_name: SmolStr, now: Instant) -> Self {
        Self {
            name,
            bare_name,
            listing: None,
            route: None,
            owners: BTreeSet::new(),
            round: None,
            is_wanted: false,
            is_doubted: false,
            wants_confirmation: false,
            is_confirmed: false,
            looked_up_at: None,
            failed_rounds: 0,
            failures: Vec::new(),
            refusal: None,
            is_watched: false,
            used_at: now,
        }
    }

    /// The name with its namespace.
    pub(crate) fn name(&self) -> &SmolStr {
        &self.name
    }

    pub(crate) fn bare_name(&self) -> &SmolStr {
        &self.bare_name
    }

    pub(crate) fn route(&self) -> Option<&Arc<TopicRoute>> {
        self.route.as_ref()
    }

    pub(crate) fn is_watched(&self) -> bool {
        self.is_watched
    }

    pub(crate) fn has_been_looked_up(&self) -> bool {
        self.looked_up_at.is_some()
    }

    pub(crate) fn clusters(&self) -> Vec<String> {
        self.listing.iter().flat_map(|(it, _)| it.clusters()).map(Into::into).collect()
    }

    /// The publish list, unless it is empty or unknown.
    pub(crate) fn queues(&self) -> Option<Arc<[Queue]>> {
        Some(self.route.as_ref()?.queues.clone()).filter(|queues| !queues.is_empty())
    }

    /// What the name servers have said against sending to `queue`, or to any queue.
    pub(crate) fn refusal(&self, queue: Option<&Queue>) -> Option<Error> {
        match (&self.route, queue) {
            (None, _) => self.refusal.clone(),
            (Some(_), Some(queue)) => Some(Error::UnknownQueue(queue.clone())),
            (Some(route), None) => {
                let topic = self.name.to_string();
                route.writable.is_empty().then_some(Error::NoWritableQueue { topic })
            }
        }
    }

    /// Whether the lack of `queue`, or of any queue, looks like an outage that is worth waiting out.
    pub(crate) fn is_away(&self, queue: Option<&Queue>) -> bool {
        let (Some(route), Some(queue)) = (&self.route, queue) else {
            return !self.owners.is_empty();
        };
        let has_others = || route.queues.iter().any(|other| other.broker == queue.broker);
        route.position(queue).is_some() || (self.owners.contains(&queue.broker) && !has_others())
    }

    /// What the name servers have done about it so far, for an error. `silence` describes one that
    /// has yet to answer.
    pub(crate) fn lookup_attempts(&self, silence: impl Fn(&Address) -> Attempt) -> Vec<Attempt> {
        let mut attempts = Vec::new();
        if let Some(round) = &self.round {
            attempts.extend(round.failures().iter().cloned());
            attempts.extend(round.awaited().iter().map(silence));
        }
        // A round that has only just begun knows less than the one before.
        for earlier in &self.failures {
            attempts.retain(|attempt| attempt.address != earlier.address);
            attempts.push(earlier.clone());
        }
        attempts
    }
}
