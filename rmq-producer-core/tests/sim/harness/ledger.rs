//! What was submitted, sent, stored and reported, and the promises that tie those together.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use rmq_producer_core::{
    Message, MessageId, Outcome, Queue, Receipt, SendError, SendStyle, Stats, Stored,
};
use rmq_proto::route::index_for_key;
use rmq_proto::{OffsetId, properties};
use rmq_testkit::model;

use super::cluster::{Fact, Request, Shelf};
use super::{Delay, Limits};

/// The property that holds a message's label: its submission's number, above its position in a
/// batch. Trace messages have none.
const LABEL: &str = "label";
const PART_BITS: u32 = 8;
/// More than the framing, id and properties of any message in these tests.
const OVERHEAD: usize = 256;

pub(super) fn label(encoded_properties: &str) -> Option<usize> {
    properties::get(encoded_properties, LABEL)?.parse().ok()
}

/// Names a submission.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Sent(usize);

impl Sent {
    fn of(label: usize) -> (Self, usize) {
        (Self(label >> PART_BITS), label % (1 << PART_BITS))
    }

    pub(crate) fn is_in(self, request: &Request) -> bool {
        request.labels.iter().any(|label| Self::of(*label).0 == self)
    }
}

pub(crate) struct Submission {
    pub(crate) style: SendStyle,
    /// `None` for one that was refused, or still waits for room.
    pub(crate) acceptance: Option<Acceptance>,
    pub(crate) outcome: Option<Outcome>,
    pub(crate) settled_at: Duration,
    /// How often a commit has delivered it.
    pub(crate) commits: usize,
    pub(super) messages: Vec<Message>,
    pub(super) delay: Option<Delay>,
    transmissions: usize,
    /// The transmissions that a broker turned away unseen.
    rejections: usize,
    copies: Vec<StoredCopy>,
}

#[derive(Clone, Copy)]
pub(crate) struct Acceptance {
    pub(crate) id: MessageId,
    pub(crate) deadline: Duration,
    /// Counts acceptances.
    rank: usize,
}

struct StoredCopy {
    part: usize,
    id: String,
    broker: String,
    queue_id: u32,
    queue_offset: u64,
    offset_id: OffsetId,
    /// Counts copies, across all brokers.
    rank: usize,
}

#[derive(Default)]
struct Key {
    /// The rank of the first copy of each `Ok` message, by the rank of its acceptance.
    first_copies: BTreeMap<usize, usize>,
    /// The rank of the first enqueued message that has failed since the key was last resumed.
    gap: Option<usize>,
    /// The ranks that were behind a gap when the key was resumed. They may not be sent either.
    behind_gaps: Vec<Range<usize>>,
}

pub(crate) struct Ledger {
    pub(crate) submissions: Vec<Submission>,
    /// By topic, the queues that its keys are hashed over whichever brokers are up.
    pub(crate) fixed_queues: BTreeMap<String, Vec<Queue>>,
    /// Whether brokers tell true queue offsets, which a static topic's may not.
    pub(crate) has_queue_offsets: bool,
    limits: Limits,
    /// Accepted and not settled, by deadline.
    open: BTreeSet<(Duration, Sent)>,
    open_messages: usize,
    open_bytes: usize,
    /// The largest submission so far, in messages and in bytes. One may pass the limits alone.
    largest: (usize, usize),
    keys: BTreeMap<(String, String), Key>,
    labels_by_id: BTreeMap<String, usize>,
    accepted: usize,
    stored: usize,
}

impl Submission {
    /// Whether a second copy would do harm, so that it is never sent again once it may be stored.
    pub(crate) fn must_be_unique(&self) -> bool {
        self.style == SendStyle::Transaction || self.delay == Some(Delay::Timer)
    }

    pub(crate) fn has_duplicates(&self) -> bool {
        self.copies.len() > self.messages.len()
    }

    /// Its ordering key and topic.
    pub(crate) fn key(&self) -> Option<(String, String)> {
        let first = &self.messages[0];
        Some((first.get_ordering_key()?.to_owned(), first.topic().to_owned()))
    }

    fn body_len(&self) -> usize {
        self.messages.iter().map(|message| message.body().len()).sum()
    }

    fn accepted(&self) -> Acceptance {
        self.acceptance.expect("the message was never accepted")
    }

    /// The copy that `receipt` names, as part `part`.
    fn check_receipt(&self, part: usize, receipt: &Receipt, has_queue_offset: bool) {
        let is_it = |copy: &StoredCopy| {
            (copy.part, &*copy.broker, copy.queue_id)
                == (part, receipt.queue().broker(), receipt.queue().id())
                && (!has_queue_offset || copy.queue_offset == receipt.queue_offset())
                && receipt.offset_id().parse() == Ok(copy.offset_id)
                && receipt.id().as_str() == copy.id
        };
        assert!(self.copies.iter().any(is_it), "nothing is stored at {receipt:?}");
        assert_eq!(receipt.topic(), self.messages[part].topic());
    }
}

impl Ledger {
    pub(super) fn new(limits: Limits) -> Self {
        Self {
            submissions: Vec::new(),
            fixed_queues: BTreeMap::new(),
            has_queue_offsets: true,
            limits,
            open: BTreeSet::new(),
            open_messages: 0,
            open_bytes: 0,
            largest: (0, 0),
            keys: BTreeMap::new(),
            labels_by_id: BTreeMap::new(),
            accepted: 0,
            stored: 0,
        }
    }

    pub(super) fn open(&self) -> impl Iterator<Item = Sent> {
        self.open.iter().map(|(_, sent)| *sent)
    }

    pub(super) fn first_deadline(&self) -> Option<Duration> {
        self.open.first().map(|(deadline, _)| *deadline)
    }

    /// Labels the messages, so that their frames and copies can be told.
    pub(super) fn submitted(&mut self, style: SendStyle, messages: Vec<Message>) -> Sent {
        let sent = Sent(self.submissions.len());
        let labelled =
            |(message, label): (Message, usize)| message.property(LABEL, format!("{label:08}"));
        let messages: Vec<_> =
            messages.into_iter().zip(sent.0 << PART_BITS..).map(labelled).collect();
        self.submissions.push(Submission {
            style,
            acceptance: None,
            outcome: None,
            settled_at: Duration::ZERO,
            commits: 0,
            messages,
            delay: None,
            transmissions: 0,
            rejections: 0,
            copies: Vec::new(),
        });
        let (count, bytes) = (self[sent].messages.len(), self[sent].body_len());
        // A compressed message holds both of its bodies.
        self.largest =
            (self.largest.0.max(count), self.largest.1.max(2 * bytes + count * OVERHEAD));
        sent
    }

    pub(super) fn accepted(&mut self, sent: Sent, id: MessageId, deadline: Duration) {
        self.accepted += 1;
        self[sent].acceptance = Some(Acceptance { id, deadline, rank: self.accepted });
        self.open.insert((deadline, sent));
        self.open_messages += self[sent].messages.len();
        self.open_bytes += self[sent].body_len();
    }

    pub(super) fn refused(&mut self, sent: Sent, error: SendError, now: Duration) {
        assert_eq!(error.stored(), Stored::No);
        (self[sent].outcome, self[sent].settled_at) = (Some(Err(error)), now);
    }

    pub(super) fn resumed(&mut self, resumed: &str) {
        let keys = self.keys.iter_mut().filter(|((key, _), _)| key == resumed);
        for (_, key) in keys {
            key.behind_gaps.extend(key.gap.take().map(|gap| gap + 1..self.accepted + 1));
        }
    }

    pub(super) fn transmitted(&mut self, request: &Request) {
        let parts = request.labels.iter().map(|label| Sent::of(*label));
        let members: Vec<_> = parts.filter(|(_, part)| *part == 0).map(|(sent, _)| sent).collect();
        for &sent in &members {
            self[sent].transmissions += 1;
            let submission = &self[sent];
            let Acceptance { deadline, rank, .. } = submission.accepted();
            assert!(request.at < deadline, "{sent:?} is sent with no time left");
            assert!(submission.outcome.is_none(), "{sent:?} is sent after its outcome");

            let may_merge = matches!(submission.style, SendStyle::Send | SendStyle::Enqueue)
                && submission.delay.is_none()
                && self.limits.merge;
            let most = match submission.style {
                SendStyle::Oneway => 1,
                // A merged request that is refused uses no attempt.
                _ => usize::from(self.limits.max_attempts) + usize::from(may_merge),
            };
            let attempts = submission.transmissions - submission.rejections;
            assert!(attempts <= most, "{sent:?} is sent too often");
            if members.len() == 1 {
                assert_eq!(request.labels.len(), submission.messages.len(), "{sent:?} is split");
            } else {
                assert!(may_merge, "{sent:?} is merged");
                assert!(request.body_len <= self.limits.max_merge_bytes, "too much is merged");
            }
            if let Some(key) = submission.key().and_then(|key| self.keys.get(&key)) {
                let hides_gap = key.gap.is_some_and(|gap| gap < rank)
                    || key.behind_gaps.iter().any(|ranks| ranks.contains(&rank));
                assert!(!hides_gap, "{sent:?} is sent after an earlier one of its key failed");
            }
        }
    }

    pub(super) fn record(&mut self, fact: Fact) {
        match fact {
            Fact::Stored(shelf, copy) => self.stored(shelf, &copy),
            Fact::Rejected(labels) => {
                for (sent, _) in labels.into_iter().map(Sent::of).filter(|(_, part)| *part == 0) {
                    self[sent].rejections += 1;
                }
            }
            // The producer may now borrow another topic's queues.
            Fact::Denied(topic) => drop(self.fixed_queues.remove(&topic)),
        }
    }

    /// Whether the limits, less the eighth that is kept for other destinations, have room for it.
    pub(super) fn has_room_for(&self, sent: Sent, stats: &Stats) -> bool {
        let (count, bytes) = (self[sent].messages.len(), self[sent].body_len());
        stats.held_messages + count <= self.limits.max_held_messages / 8 * 7
            && stats.held_bytes + 2 * bytes + count * OVERHEAD <= self.limits.max_held_bytes / 8 * 7
    }

    fn stored(&mut self, shelf: Shelf, copy: &model::Message) {
        let Some(label) = label(&copy.encoded_properties) else { return };
        let (sent, part) = Sent::of(label);
        let id = copy.id().to_owned();
        assert_eq!(*self.labels_by_id.entry(id.clone()).or_insert(label), label, "an id is shared");
        if let Some((key, topic)) = self[sent].key()
            && let Some(queues) = self.fixed_queues.get(&topic)
        {
            let home = &queues[index_for_key(&key, queues.len()).unwrap()];
            assert_eq!(Queue::new(&copy.broker, copy.queue_id), *home, "the key {key} has moved");
        }
        self.stored += 1;
        let (rank, submission) = (self.stored, &mut self[sent]);
        let message = &submission.messages[part];
        assert!(copy.body == message.body(), "{sent:?} is stored with another body");
        assert_eq!(
            (&*copy.topic, copy.tag(), copy.flag),
            (message.topic(), message.get_tag(), message.get_flag())
        );
        assert!(copy.keys().into_iter().eq(message.get_keys()), "{sent:?} has other keys");
        assert!(part > 0 || id == submission.accepted().id.as_str(), "{sent:?} has another id");
        let mut earlier = submission.copies.iter().filter(|earlier| earlier.part == part);
        assert!(earlier.all(|earlier| earlier.id == id), "the copies of {sent:?} differ in id");
        if let Some(Err(error)) = &submission.outcome {
            assert_ne!(error.stored(), Stored::No, "{sent:?} is stored after: {error}");
        }

        match (submission.style, shelf) {
            (SendStyle::Transaction, Shelf::Committed) => return submission.commits += 1,
            (SendStyle::Transaction, Shelf::Half) => {}
            (SendStyle::Transaction, _) => panic!("the half {sent:?} is visible"),
            _ if submission.delay.is_some() => assert_eq!(shelf, Shelf::Scheduled, "{sent:?}"),
            _ => assert_eq!(shelf, Shelf::Queue, "{sent:?}"),
        }
        let is_second = submission.must_be_unique() && !submission.copies.is_empty();
        assert!(!is_second, "two attempts store the half or timer {sent:?}");
        let model::Message { queue_id, queue_offset, offset_id, .. } = *copy;
        let broker = copy.broker.clone();
        let copy = StoredCopy { part, id, broker, queue_id, queue_offset, offset_id, rank };
        submission.copies.push(copy);
    }

    pub(super) fn settled(&mut self, sent: Sent, outcome: Outcome, now: Duration) {
        let submission = &self.submissions[sent.0];
        let Acceptance { id, deadline, rank } = submission.accepted();
        assert!(self.open.remove(&(deadline, sent)), "{sent:?} has a second outcome");
        self.open_messages -= submission.messages.len();
        self.open_bytes -= submission.body_len();

        let (receipts, is_stored) = match &outcome {
            Ok(receipts) => (&receipts[..], submission.style != SendStyle::Oneway),
            Err(error) => {
                assert!(error.messages() == submission.messages, "{sent:?} comes back changed");
                assert_eq!(error.id(), Some(id));
                let is_hidden = error.stored() == Stored::No && !submission.copies.is_empty();
                assert!(!is_hidden, "{sent:?} is stored, but: {error}");
                let is_vague = error.stored() != Stored::No && submission.transmissions == 0;
                assert!(!is_vague, "{sent:?} was never sent, but: {error}");
                (error.receipts(), error.stored() == Stored::Yes)
            }
        };
        assert!(outcome.is_err() || submission.transmissions > 0, "{sent:?} was never sent");
        assert_eq!(receipts.len(), if is_stored { submission.messages.len() } else { 0 });
        for (part, receipt) in receipts.iter().enumerate() {
            submission.check_receipt(part, receipt, self.has_queue_offsets);
        }

        if let Some(key) = submission.key().map(|key| self.keys.entry(key).or_default()) {
            if outcome.is_ok() {
                let first = submission.copies[0].rank;
                let before = key.first_copies.range(..rank).next_back();
                let after = key.first_copies.range(rank..).next();
                let is_in_order = before.is_none_or(|(_, other)| *other < first)
                    && after.is_none_or(|(_, other)| *other > first);
                assert!(is_in_order, "{sent:?} is stored out of its key's order");
                key.first_copies.insert(rank, first);
            } else if submission.style == SendStyle::Enqueue {
                key.gap = Some(key.gap.map_or(rank, |gap| gap.min(rank)));
            }
        }
        (self[sent].outcome, self[sent].settled_at) = (Some(outcome), now);
    }

    /// `reserved` says whether room is held for a caller who has yet to come back for it.
    pub(super) fn check_memory(&self, stats: &Stats, reserved: bool) {
        let (held, limits) = ((stats.held_messages, stats.held_bytes), &self.limits);
        assert!(held.0 >= self.open_messages && held.1 >= self.open_bytes, "{held:?} is too low");
        assert!(held.0 <= limits.max_held_messages.max(self.largest.0), "{held:?} is held");
        assert!(held.1 <= limits.max_held_bytes.max(self.largest.1), "{held:?} is held");
        if self.open.len() > 1 {
            assert!(held.0 <= limits.max_held_messages && held.1 <= limits.max_held_bytes);
        }
        if !reserved {
            assert_eq!(held.0, self.open_messages, "room is not released");
            assert!(held.1 <= 2 * self.open_bytes + held.0 * OVERHEAD, "bytes are not released");
        }
        let failed = stats.failed_not_stored + stats.failed_maybe_stored + stats.failed_not_durable;
        let ended = stats.acknowledged + stats.written_oneway + failed;
        assert_eq!(stats.accepted - ended, self.open_messages as u64, "the counters disagree");
    }
}

impl std::ops::Index<Sent> for Ledger {
    type Output = Submission;

    fn index(&self, sent: Sent) -> &Submission {
        &self.submissions[sent.0]
    }
}

impl std::ops::IndexMut<Sent> for Ledger {
    fn index_mut(&mut self, sent: Sent) -> &mut Submission {
        &mut self.submissions[sent.0]
    }
}
