//! What is made of a message before any broker sees it.

use std::assert_matches;
use std::time::{Duration, Instant, SystemTime};

use rmq_producer_core::{
    Config, Error, Interceptor, InvalidMessage, Message, MessageId, Prepared, Preparer, Queue,
    Receipt, SendError, SendStyle, Stored, Veto, Waiting,
};

fn preparer() -> Preparer {
    Preparer::new(Config::new("shop", "127.0.0.1:9876")).unwrap()
}

fn message() -> Message {
    Message::new("orders", "body")
}

fn prepare(message: Message) -> Result<Prepared, SendError> {
    preparer().prepare(Instant::now(), message, SendStyle::Send)
}

#[track_caller]
fn fault(result: Result<Prepared, SendError>) -> InvalidMessage {
    match result.unwrap_err().cause() {
        Error::Invalid(fault) => fault.clone(),
        other => panic!("{other:?} is not a fault in the message"),
    }
}

#[test]
fn a_tag_is_refused_when_no_subscription_can_match_it() {
    for tag in ["TagA||TagB", "TagA || TagB", "||", "a|||", " a", "a ", " ", "a\r", "\ta", "a\0"] {
        let expected = InvalidMessage::UnmatchableTag { tag: tag.into() };
        assert_eq!(fault(prepare(message().tag(tag))), expected);
    }
    for tag in ["a", "a|b", "|a|", "a b", "a\tb", "*", "订单", "a\u{a0}"] {
        assert!(prepare(message().tag(tag)).is_ok(), "{tag:?}");
    }
}

#[test]
fn a_priority_leaves_no_choice_of_queue() {
    let urgent = || message().property("_SYS_MSG_PRIORITY_", "7");
    for (message, other) in [
        (urgent().ordering_key("k"), "an ordering key"),
        (urgent().queue(Queue::new("a", 0)), "a chosen queue"),
        (urgent().selector(|_, _| 0), "a chosen queue"),
    ] {
        assert_eq!(fault(prepare(message)), InvalidMessage::Conflict("a priority", other));
    }
}

#[test]
fn options_that_a_broker_would_not_honour_together_are_refused() {
    use SendStyle::{Batch, Oneway, Send, Transaction};
    let (urgent, group) = (|| message().priority(7), || message().message_group("g"));
    let lite = || message().lite_topic("l");
    let checked = message().check_after(Duration::from_secs(1));
    for (message, style, one, other) in [
        (urgent().message_group("g"), Send, "a priority", "a message group"),
        (urgent().lite_topic("l"), Send, "a priority", "a lite topic"),
        (urgent().delay_level(1), Send, "a priority", "a delay"),
        (urgent(), Transaction, "a priority", "a transaction"),
        (urgent(), Batch, "a priority", "a batch"),
        (lite(), Batch, "a lite topic", "a batch"),
        (lite().message_group("g"), Send, "a lite topic", "a message group"),
        (group().ordering_key("g"), Send, "a message group", "an ordering key"),
        (group().queue(Queue::new("a", 0)), Send, "a message group", "a chosen queue"),
        (group().delay_level(1), Send, "a delay", "a message group"),
        (group(), Oneway, "a message group", "a one-way send"),
        (group(), Transaction, "a message group", "a transaction"),
        (checked, Send, "a time for the first check", "a send that is not a transaction"),
    ] {
        let result = preparer().prepare(Instant::now(), message, style);
        assert_eq!(fault(result), InvalidMessage::Conflict(one, other));
    }
}

#[test]
fn a_group_or_lite_topic_must_reach_consumers_as_it_is() {
    let name = || "__SHARDINGKEY".to_owned();
    let bare = || message().property(name(), "g");
    for (message, expected) in [
        (message().message_group(""), InvalidMessage::EmptyProperty { name: name() }),
        (message().message_group("g\x02DELAY\x013"), InvalidMessage::Separator { name: name() }),
        (
            message().message_group("g".repeat(256)),
            InvalidMessage::TooLarge { what: "a message group", size: 256, limit: 255 },
        ),
        (message().lite_topic("a,b"), InvalidMessage::LiteTopic { name: "a,b".into() }),
        (bare(), InvalidMessage::BareMessageGroup),
        (bare().queue(Queue::new("a", 0)), InvalidMessage::BareMessageGroup),
        (bare().message_group("other"), InvalidMessage::BareMessageGroup),
    ] {
        assert_eq!(fault(prepare(message)), expected);
    }
    assert_eq!(prepare(bare().ordering_key("g")).unwrap().message_group(), None);
}

#[test]
fn a_key_and_a_group_each_pick_the_queue_that_java_does() {
    let index = |message, count| prepare(message).unwrap().queue_index(count);
    // "a".hashCode() is 97.
    assert_eq!(index(message().ordering_key("a"), 8), Some(1));
    assert_eq!(index(message().message_group("cust-0"), 8), Some(7));
    assert_eq!(index(message().lite_topic("cust-0"), 8), Some(7));
    assert_eq!(index(message().message_group("cust-0"), 0), None);
    assert_eq!(index(message(), 8), None);
}

#[test]
fn only_a_retry_topic_may_be_long() {
    let topic = |prefix: &str, len| Message::new(format!("{prefix:t<len$}"), "body");
    assert!(prepare(topic("%RETRY%", 255)).is_ok());
    for message in [topic("%RETRY%", 256), topic("%DLQ%", 128), topic("", 128)] {
        assert_matches!(fault(prepare(message)), InvalidMessage::Topic { .. });
    }
}

fn id(counter: u16) -> MessageId {
    MessageId::new([0xAB; 10], 1, counter)
}

fn handed_back(preparer: &Preparer, message: Message) -> Message {
    let prepared = preparer.prepare(Instant::now(), message, SendStyle::Send).unwrap();
    let error = prepared.fail_with_ids(Error::Closed, &[id(1)]);
    assert_eq!(error.id(), Some(id(1)));
    error.into_message().unwrap()
}

#[test]
fn an_id_is_read_back_as_a_database_may_return_it() {
    let text = id(7).to_string();
    for text in [text.clone(), text.to_lowercase(), format!(" {text}\r\n")] {
        assert_eq!(text.parse(), Ok(id(7)));
    }
    for text in ["", &text[1..], &format!("{text}0"), &"G".repeat(32), &"é".repeat(16)] {
        assert!(text.parse::<MessageId>().is_err(), "{text}");
    }
}

#[test]
fn a_chosen_id_lasts_while_the_message_is_built() {
    assert_eq!(message().get_id(), None);
    assert_eq!(message().id(id(1)).tag("t").key("k").flag(1).get_id(), Some(id(1)));
}

#[test]
fn a_message_that_is_handed_back_keeps_its_id_until_its_content_changes() {
    for sent in [message(), message().id(id(1)), message().message_group("g").tag("t")] {
        let back = handed_back(&preparer(), sent.clone());
        assert_eq!(back, sent);
        assert_eq!(back.clone().timeout(Duration::from_secs(9)).get_id(), Some(id(1)));
        let changes: [fn(&mut Message); 9] = [
            |it| it.set_body("other"),
            |it| it.set_topic("other"),
            |it| it.set_tag("other"),
            |it| it.set_property("p", "v"),
            |it| *it = it.clone().key("k"),
            |it| *it = it.clone().flag(1),
            |it| *it = it.clone().message_group("other"),
            |it| *it = it.clone().lite_topic("other"),
            |it| *it = it.clone().priority(1),
        ];
        for change in changes {
            let mut changed = back.clone();
            change(&mut changed);
            assert_eq!(changed.get_id(), None);
        }
    }
}

#[test]
fn an_interceptor_does_not_cost_a_message_its_id() {
    struct Stamp;
    impl Interceptor for Stamp {
        fn before_send(&self, message: &mut Message, _: SendStyle) -> Result<(), Veto> {
            message.set_property("traceparent", "00-1-2-01");
            if message.get_id() == Some(id(1)) { Ok(()) } else { Err(Veto::new("lost its id")) }
        }
    }
    let stamping = Preparer::new(Config::new("shop", "127.0.0.1:9876").interceptor(Stamp)).unwrap();
    let back = handed_back(&stamping, handed_back(&preparer(), message()));
    assert_eq!((back.get_id(), back), (Some(id(1)), message()));
}

#[test]
fn a_batch_has_distinct_ids_and_one_group() {
    let batch = |messages: &[Message]| preparer().prepare_batch(Instant::now(), messages.to_vec());
    let (one, two) = (message().id(id(1)), message().id(id(2)));
    assert!(batch(&[one.clone(), message(), message(), two.clone()]).is_ok());
    assert_eq!(fault(batch(&[one.clone(), two, one])), InvalidMessage::RepeatedId(id(1)));

    let group = message().message_group("g");
    assert_eq!(batch(&[group.clone(), group.clone()]).unwrap().message_group(), Some("g"));
    for other in [message(), message().ordering_key("g"), message().message_group("h")] {
        let result = batch(&[group.clone(), other]);
        assert_eq!(fault(result), InvalidMessage::MixedBatch("message group"));
    }
}

#[test]
fn every_option_can_be_read() {
    let (second, now, queue) = (Duration::from_secs(1), SystemTime::now(), Queue::new("a", 2));
    assert_eq!(message().delay(second).get_delay(), Some(second));
    assert_eq!(message().deliver_at(now).get_deliver_at(), Some(now));
    let by_level = message().delay(second).delay_level(19);
    assert_eq!((by_level.get_delay_level(), by_level.get_delay()), (Some(19), None));
    assert_eq!(message().timeout(second).get_timeout(), Some(second));
    assert_eq!(message().check_after(second).get_check_after(), Some(second));
    assert_eq!(message().priority(7).get_priority(), Some(7));
    assert_eq!(message().queue(queue.clone()).get_queue(), Some(&queue));
    assert_eq!(message().reconsumed(1, 2).get_reconsumed(), Some((1, 2)));
    assert!(!message().wait_for_store(false).get_wait_for_store());
    let selecting = message().selector(|_, queues| queues.len());
    assert_eq!(selecting.get_selector().unwrap()(&selecting, &[queue]), 1);
    for (message, expected) in [
        (message().ordering_key("n"), (None, None)),
        (message().message_group("n"), (Some("n"), None)),
        (message().lite_topic("n"), (None, Some("n"))),
    ] {
        assert_eq!((message.get_message_group(), message.get_lite_topic()), expected);
        assert_eq!(message.get_ordering_key(), Some("n"));
    }
}

#[test]
fn a_fake_can_make_outcomes() {
    let receipt = Receipt::new(id(1), "orders", Queue::new("a", 2), 5);
    assert_eq!(receipt.to_string(), format!("{} in orders, queue 2 of broker a, offset 5", id(1)));
    assert_eq!(receipt.offset_id().len(), 32);

    let cause = Error::TimedOut(Waiting::Response);
    let error = SendError::new(cause, Stored::Maybe, vec![message()], vec![id(1)]);
    assert_eq!((error.stored(), error.id()), (Stored::Maybe, Some(id(1))));
    assert_eq!(error.messages(), [message()]);
    let error = error.with_receipts([receipt]);
    assert_eq!((error.stored(), error.receipt().unwrap().queue_offset()), (Stored::Yes, 5));
}
