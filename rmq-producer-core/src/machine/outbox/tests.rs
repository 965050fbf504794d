use slotmap::SlotMap;

use super::*;
use crate::machine::common::{ConnectionId, IdSource};
use crate::message::Message;
use crate::prepare::Preparer;

struct Fixture {
    cx: Context,
    outbox: Outbox<usize>,
    topic: TopicId,
    brokers: [BrokerId; 2],
    accepted: usize,
}

impl Fixture {
    /// A topic with one queue on the first of two brokers.
    fn new() -> Self {
        let (mut ids, topic) = (SlotMap::with_key(), SlotMap::with_key().insert(()));
        let (cx, outbox) = (Context::for_test(|config| config), Outbox::new(0));
        let brokers = [ids.insert(()), ids.insert(())];
        let mut fixture = Self { cx, outbox, topic, brokers, accepted: 0 };
        fixture.outbox.set_route(&mut fixture.cx, topic, &TopicRoute::for_test(&brokers[..1], 1));
        fixture
    }

    /// Tokens count from 1.
    fn enqueue(&mut self, message: Message) -> MessageKey {
        let (preparer, now) = (Preparer(self.cx.settings.clone()), self.cx.now);
        let prepared = preparer.prepare(now, message.key("k"), SendStyle::Enqueue).unwrap();
        self.accepted += 1;
        let mut pending = Pending::new(prepared, Sender::user(self.accepted), None);
        pending.accept(now, || IdSource::new(0).next(now, &self.cx.wall));
        self.outbox.accept(&mut self.cx, self.topic, pending)
    }

    fn send(&mut self, key: MessageKey, needed: Duration) -> Option<Sending> {
        let (lane, _) = self.outbox.place(key);
        self.outbox.due_head(&mut self.cx, lane)?;
        let (broker, connection) = (self.brokers[0], ConnectionId::default());
        let target = Target {
            broker,
            connection,
            queue_id: 0,
            version: None,
            store_version: None,
            size_limit: 128 << 10,
        };
        self.outbox.gather(&mut self.cx, (lane, target, None), |_| needed)
    }

    fn failed(&mut self) -> Vec<usize> {
        let token = |(pending, _): (Box<Pending<usize>>, _)| match pending.sender {
            Sender::User { token, .. } => token,
            _ => unreachable!("nothing is traced"),
        };
        std::iter::from_fn(|| self.outbox.poll_failed(&mut self.cx)).map(token).collect()
    }

    fn queue_of(&self, key: MessageKey) -> String {
        self.outbox.lane(self.outbox.place(key).0).queue().unwrap().broker().to_owned()
    }
}

fn message() -> Message {
    Message::new("orders", "hello")
}

#[test]
fn what_has_too_little_time_is_shed_from_a_request() {
    let mut it = Fixture::new();
    let first = it.enqueue(message());
    it.enqueue(message().timeout(Duration::from_millis(10)));
    it.enqueue(message());
    let sending = it.send(first, Duration::from_millis(50)).unwrap();
    assert_eq!((sending.count, it.failed()), (2, vec![2]));
}

#[test]
fn an_ordered_lane_has_one_request_in_flight() {
    let mut it = Fixture::new();
    let first = it.enqueue(message().ordering_key("a"));
    let sending = it.send(first, Duration::ZERO).unwrap();
    let second = it.enqueue(message().ordering_key("b"));
    assert!(it.send(second, Duration::ZERO).is_none());
    it.outbox.request_ended(&sending);
    assert!(it.send(second, Duration::ZERO).is_some());
}

#[test]
fn a_failure_takes_only_its_own_keys_later_messages_with_it() {
    let mut it = Fixture::new();
    let keys = ["a", "a", "b", "a"].map(|key| it.enqueue(message().ordering_key(key)));
    it.outbox.fail(&mut it.cx, keys[1], Error::Closed);
    assert_eq!(it.failed(), [2, 4]);
    it.enqueue(message().ordering_key("a"));
    assert_eq!(it.failed(), [5]);
    it.outbox.resume("a");
    it.enqueue(message().ordering_key("a"));
    assert!(it.failed().is_empty());
}

#[test]
fn a_key_keeps_its_queue_while_it_has_messages_there() {
    let mut it = Fixture::new();
    // Java's hash of "a" is odd.
    let old = it.enqueue(message().ordering_key("a"));
    it.outbox.set_route(&mut it.cx, it.topic, &TopicRoute::for_test(&it.brokers, 1));
    let behind = it.enqueue(message().ordering_key("a"));
    assert_eq!([it.queue_of(old), it.queue_of(behind)], ["0", "0"]);
    [old, behind].into_iter().for_each(|key| drop(it.outbox.remove(key)));
    let fresh = it.enqueue(message().ordering_key("a"));
    assert_eq!(it.queue_of(fresh), "1");
}

#[test]
fn a_message_that_awaits_compression_joins_no_request() {
    let mut it = Fixture::new();
    let small = it.enqueue(message().ordering_key("a"));
    let large = it.enqueue(Message::new("orders", vec![b'x'; 70_000]).ordering_key("a"));
    let (_, body) = it.outbox.pop_uncompressed(&mut it.cx).unwrap();
    let sending = it.send(small, Duration::ZERO).unwrap();
    let mut compressor = Preparer(it.cx.settings.clone()).compressor();
    it.outbox.set_compressed(&mut it.cx, large, Compressed::of(&body, &mut compressor));
    assert_eq!(sending.messages[..], [small]);
    it.outbox.request_ended(&sending);
    assert!(it.send(large, Duration::ZERO).unwrap().size < 1000);
}

#[test]
fn a_late_turn_for_compression_fails_nothing_that_has_left() {
    let mut it = Fixture::new();
    let small = it.enqueue(message().ordering_key("a"));
    it.enqueue(Message::new("orders", vec![b'x'; 70_000]).ordering_key("a"));
    let sending = it.send(small, Duration::ZERO).unwrap();
    it.cx.now += it.cx.settings.timeout * 7 / 8;
    assert!(it.outbox.pop_uncompressed(&mut it.cx).is_none());
    assert!(sending.messages.iter().all(|key| it.outbox.get(*key).is_some()));
}
