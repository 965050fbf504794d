//! What is made of a message before any broker sees it.

use std::time::Instant;

use rmq_producer_core::{
    Config, Error, InvalidMessage, Message, Prepared, Preparer, Queue, SendError, SendStyle,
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
