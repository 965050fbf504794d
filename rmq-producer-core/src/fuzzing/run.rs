//! A driver that applies a script, and checks what holds whatever servers say.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::time::{Duration, Instant, UNIX_EPOCH};

use bytes::Buf;
use rustc_hash::FxHashSet;

use super::peer::{Peer, TOPICS, pick};
use super::{Op, Script, ordering_key};
use crate::core::Core;
use crate::error::Error;
use crate::machine::{Answer, Call, ConnectionId, Event, Ticket};
use crate::message::Message;
use crate::prepare::Prepared;
use crate::stats::Stats;
use crate::style::SendStyle;
use rmq_proto::MessageId;
use rmq_proto::frame::Output;

/// Longer than any timeout in a script.
const DRAIN: Duration = Duration::from_secs(100);
const BATCH_LEN: usize = 2;

impl Script {
    /// Applies the script on virtual time, which begins at `start`, and then closes the producer.
    /// Returns its last stats.
    ///
    /// # Panics
    ///
    /// If the core does, or breaks one of these rules:
    ///
    /// - Each accepted message has one outcome, by its deadline, and each call one answer.
    /// - What it writes is well formed, and goes to a connection that is ready for it.
    /// - `needs_poll` announces every event, and the next timeout lies in the future.
    /// - It holds no more messages than its limit, and after closing nothing at all.
    pub fn run(&self, start: Instant) -> Stats {
        let wall = UNIX_EPOCH + Duration::from_secs(1_750_000_000);
        let mut driver = Driver {
            core: Core::new(self.setup.config(), 0, start, wall).expect("every setup is valid"),
            now: start,
            timer: None,
            links: BTreeMap::new(),
            deadlines: BTreeMap::new(),
            waiters: BTreeMap::new(),
            calls: BTreeSet::new(),
            transactions: Vec::new(),
            ids: FxHashSet::default(),
            tokens: 0,
            is_closed: false,
        };
        let room = self.setup.room.map_or(usize::MAX, |room| BATCH_LEN.max(room.get().into()));
        for op in &self.ops {
            driver.apply(op);
            assert!(driver.core.stats().held_messages <= room, "too much is held");
        }
        driver.core.close(driver.now, None);
        driver.pass(DRAIN);
        assert!(driver.is_closed, "closing does not end");
        assert!(driver.links.is_empty() && driver.deadlines.is_empty(), "closing leaves something");
        assert!(driver.waiters.is_empty() && driver.calls.is_empty(), "a caller still waits");
        let stats = driver.core.stats();
        assert_eq!((stats.held_messages, stats.held_bytes, stats.requests_in_flight), (0, 0, 0));
        stats
    }
}

struct Driver {
    core: Core<u64>,
    now: Instant,
    /// The timeout that the last poll asked for.
    timer: Option<Instant>,
    links: BTreeMap<ConnectionId, Link>,
    /// Of the open messages, by token.
    deadlines: BTreeMap<u64, Instant>,
    waiters: BTreeMap<Ticket, Prepared>,
    calls: BTreeSet<Call>,
    transactions: Vec<String>,
    /// Those from `new_id`.
    ids: FxHashSet<MessageId>,
    tokens: u64,
    is_closed: bool,
}

#[derive(Default)]
struct Link {
    is_connected: bool,
    write: Option<Output>,
    peer: Peer,
}

/// What a caller does when there is no room.
enum Caller {
    Waits(Option<Ticket>),
    GivesUp,
}

impl Driver {
    fn apply(&mut self, op: &Op) {
        let now = self.now;
        match *op {
            Op::Submit(ref draft) => {
                if let Some(prepared) = self.prepare(draft.message(), draft.style) {
                    self.submit(prepared, Caller::Waits(None));
                }
            }
            Op::TrySubmit(ref draft) => {
                if let Some(prepared) = self.prepare(draft.message(), draft.style) {
                    self.submit(prepared, Caller::GivesUp);
                }
            }
            Op::SubmitWithId(ref draft) => {
                let id = self.core.new_id(now);
                assert!(self.ids.insert(id), "an id is given twice");
                if let Some(prepared) = self.prepare(draft.message().id(id), draft.style) {
                    let accepted = self.submit(prepared, Caller::Waits(None));
                    assert!(accepted.is_none_or(|it| it == id), "a chosen id is ignored");
                }
            }
            Op::Serve => {
                self.poll();
                for id in self.links.keys().copied().collect::<Vec<_>>() {
                    self.progress(id);
                    self.hear(id, Peer::serve);
                }
                self.poll();
            }
            Op::Progress(link) => {
                nth(self.links.keys(), link).into_iter().for_each(|id| self.progress(id));
            }
            Op::Cut(link) => {
                self.poll();
                if let Some(id) = nth(self.links.keys(), link) {
                    self.links.remove(&id);
                    self.core.handle_closed(now, id, ErrorKind::ConnectionReset.into());
                }
            }
            Op::Server(link, ref act) => {
                if let Some(id) = nth(self.links.keys(), link) {
                    self.hear(id, |peer| peer.act(act));
                }
            }
            Op::Poll => self.poll(),
            Op::Pause(millis) => self.pass(Duration::from_millis(millis.into())),
            // With no poll on the way, as in a process that was suspended.
            Op::Sleep(seconds) => self.now += Duration::from_secs(seconds.into()),
            Op::SetWallClock(seconds) => {
                self.core.set_wall_clock(now, UNIX_EPOCH + Duration::from_secs(seconds.into()));
            }
            Op::EndTransaction(index, state) => {
                if let Some(id) = nth(self.transactions.iter(), index) {
                    self.calls.insert(self.core.end_transaction(now, &id, state, ""));
                }
            }
            Op::LookUp(topic) => _ = self.calls.insert(self.core.queues(now, pick(&TOPICS, topic))),
            Op::Ready(topic) => _ = self.calls.insert(self.core.ready(now, pick(&TOPICS, topic))),
            Op::Flush => _ = self.calls.insert(self.core.flush(now)),
            Op::Resume(key) => _ = self.core.resume(ordering_key(key)),
            Op::CancelTicket(index) => {
                if let Some(ticket) = nth(self.waiters.keys(), index) {
                    self.waiters.remove(&ticket);
                    self.core.cancel_ticket(ticket);
                }
            }
            Op::CancelCall(index) => {
                self.poll();
                if let Some(call) = nth(self.calls.iter(), index) {
                    self.calls.remove(&call);
                    self.core.cancel_call(call);
                }
            }
            Op::Close(millis) => {
                self.core.close(now, millis.map(|it| now + Duration::from_millis(it.into())));
            }
        }
    }

    fn prepare(&self, message: Message, style: SendStyle) -> Option<Prepared> {
        let preparer = self.core.preparer();
        match style {
            SendStyle::Batch => preparer.prepare_batch(self.now, vec![message; BATCH_LEN]).ok(),
            style => preparer.prepare(self.now, message, style).ok(),
        }
    }

    /// Gives the id, if the message is accepted at once.
    fn submit(&mut self, prepared: Prepared, caller: Caller) -> Option<MessageId> {
        let (style, deadline) =
            (prepared.style, prepared.deadline().unwrap_or(self.now + prepared.timeout));
        self.tokens += 1;
        let result = match caller {
            Caller::Waits(ticket) => self.core.submit(self.now, prepared, self.tokens, ticket),
            Caller::GivesUp => self.core.try_submit(self.now, prepared, self.tokens),
        };
        let id = match result {
            Ok(id) => id,
            Err(refusal) => {
                if matches!((&refusal.cause, caller), (Error::Full, Caller::Waits(_))) {
                    let ticket = self.core.wait_for_room(self.now, &refusal.prepared);
                    self.waiters.insert(ticket, refusal.prepared);
                }
                return None;
            }
        };
        self.deadlines.insert(self.tokens, deadline);
        match style {
            SendStyle::Transaction => self.transactions.push(id.to_string()),
            SendStyle::Request => _ = self.calls.insert(self.core.await_reply(id, deadline)),
            _ => {}
        }
        Some(id)
    }

    fn progress(&mut self, id: ConnectionId) {
        let Some(link) = self.links.get_mut(&id) else { return };
        if !std::mem::replace(&mut link.is_connected, true) {
            self.core.handle_connected(self.now, id);
        } else if let Some(mut output) = link.write.take() {
            link.peer.receive(&output.copy_to_bytes(output.len()));
            self.core.handle_written(self.now, id, output);
        }
    }

    fn hear(&mut self, id: ConnectionId, speak: impl FnOnce(&mut Peer) -> Vec<u8>) {
        if let Some(link) = self.links.get_mut(&id) {
            self.core.handle_received(self.now, id, &speak(&mut link.peer));
        }
    }

    /// Polls at each timeout within `span`.
    fn pass(&mut self, span: Duration) {
        let end = self.now + span;
        self.poll();
        while let Some(timer) = self.timer.filter(|timer| *timer <= end) {
            self.now = timer;
            self.poll();
        }
        self.now = end;
    }

    fn poll(&mut self) {
        let is_announced = self.core.needs_poll() || self.timer.is_some_and(|it| it <= self.now);
        while let Some(event) = self.core.poll(self.now) {
            assert!(is_announced, "`needs_poll` is false, but there is {event:?}");
            self.handle(event);
        }
        self.timer = self.core.next_timeout();
        assert!(self.timer.is_none_or(|timer| timer > self.now), "the core spins");
        let is_covered = |deadline: &Instant| self.timer.is_some_and(|timer| timer <= *deadline);
        assert!(self.deadlines.values().all(is_covered), "a deadline is missed");
    }

    fn handle(&mut self, event: Event<u64>) {
        match event {
            Event::Connect { connection, .. } => {
                assert!(!self.is_closed, "a closed producer connects");
                assert!(self.links.insert(connection, Link::default()).is_none());
            }
            Event::Transmit { connection, output } => {
                let link = self.links.get_mut(&connection).expect("a write to no connection");
                assert!(link.is_connected && link.write.replace(output).is_none(), "not ready");
            }
            Event::Disconnect(connection) => _ = self.links.remove(&connection),
            Event::Settled { token, outcome } => {
                assert!(self.deadlines.remove(&token).is_some(), "a second outcome");
                // These cut up text that came from a server.
                match outcome {
                    Ok(receipts) => assert!(receipts.iter().all(|it| !it.offset_id().is_empty())),
                    Err(error) => assert!(!error.to_string().is_empty()),
                }
            }
            Event::Room(ticket) => {
                if let Some(prepared) = self.waiters.remove(&ticket) {
                    self.submit(prepared, Caller::Waits(Some(ticket)));
                }
            }
            Event::Answer { call, result } => {
                assert!(self.calls.remove(&call), "an answer that nobody waits for");
                if let Ok(Answer::Reply(reply)) = result {
                    _ = reply.unpack();
                }
            }
            Event::Check(check) => {
                self.transactions.push(check.id().to_owned());
                _ = check.unpack();
            }
            Event::Closed(_) => assert!(!std::mem::replace(&mut self.is_closed, true)),
            Event::Observe(_) | Event::Discover(_) => panic!("no setup asks for {event:?}"),
        }
    }
}

fn nth<'a, T: Clone + 'a>(mut items: impl ExactSizeIterator<Item = &'a T>, index: u8) -> Option<T> {
    items.nth(usize::from(index).checked_rem(items.len())?).cloned()
}

#[cfg(test)]
mod tests {
    use super::super::{Act, Draft};
    use super::*;

    fn submit(style: SendStyle) -> Op {
        Op::Submit(Draft { style, topic: 0, size: 3, extra: None })
    }

    #[test]
    fn good_servers_acknowledge_every_style() {
        use SendStyle::{Batch, Enqueue, Request, Send, Transaction};
        let mut ops = Vec::from([Send, Enqueue, Batch, Transaction, Request].map(submit));
        ops.extend(vec![Op::Serve; 10]);
        // A request message gives its broker a moment to register the producer.
        ops.extend([Op::Pause(10), Op::Serve]);
        assert_eq!(Script { ops, ..Script::default() }.run(Instant::now()).acknowledged, 6);
    }

    #[test]
    fn only_a_caller_that_gives_up_loses_its_message() {
        let acknowledged = |last: fn(Draft) -> Op| {
            let draft = Draft { style: SendStyle::Send, topic: 0, size: 3, extra: None };
            let mut script = Script::default();
            script.setup.room = std::num::NonZero::new(1);
            script.ops = vec![Op::Ready(0), Op::TrySubmit(draft.clone()), last(draft)];
            script.ops.extend(vec![Op::Serve; 10]);
            script.run(Instant::now()).acknowledged
        };
        assert_eq!([Op::TrySubmit, Op::Submit, Op::SubmitWithId].map(acknowledged), [1, 2, 2]);
    }

    #[test]
    fn a_check_back_is_taken_and_answered() {
        let bytes_sent = |act: Act| {
            let mut ops = vec![submit(SendStyle::Send)];
            ops.extend(vec![Op::Serve; 6]);
            let end = Op::EndTransaction(0, crate::TransactionState::Commit);
            ops.extend([Op::Server(1, act), Op::Poll, end, Op::Serve]);
            Script { ops, ..Script::default() }.run(Instant::now()).bytes_sent
        };
        assert!(bytes_sent(Act::Check(None, Vec::new())) > bytes_sent(Act::Raw(Vec::new())));
    }
}
