//! Delay levels, timers and recall.

use std::{
    assert_matches,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::{Duration, SystemTime},
};

use rmq_conformance::{Address, Error, Message, Producer};

use crate::{
    case::{Case, Sent, assert_delivered, refusal, send_each, send_pipelined},
    common::{Fate, Tap},
};

const DELAY: Duration = Duration::from_secs(3);

on_shared_clusters! {
    a_delay_level_holds_messages_back: all,
    timers_hold_messages_back: [V5],
    timers_are_refused: [V4_9, V4_5],
    a_recalled_message_is_never_delivered: [V5],
    a_timer_whose_response_is_late_can_be_recalled: [V5],
}

/// Sends a burst, since brokers would ignore the delay of a merged message.
pub(crate) fn assert_held_back(
    case: &Case,
    producer: &Producer,
    delay: impl Fn(Message) -> Message,
) {
    let began = SystemTime::UNIX_EPOCH.elapsed().unwrap();
    let sent = send_pipelined(producer, case.messages(0..30).into_iter().map(delay).collect());
    let stored = case.wait_for(sent.len());
    for copy in assert_delivered(&stored, &sent) {
        // Timers round down to a second.
        let waited = Duration::from_millis(copy.store_timestamp + 1001) - began;
        assert!(waited >= DELAY, "delivered after {waited:?}");
    }
}

pub(crate) fn by_level(message: Message) -> Message {
    message.delay_level(DELAY.as_secs() as u8)
}

pub(crate) fn by_timer(message: Message) -> Message {
    match message.get_flag() % 2 {
        0 => message.delay(DELAY),
        _ => message.deliver_at(SystemTime::now() + DELAY),
    }
}

fn a_delay_level_holds_messages_back(case: &Case) {
    assert_held_back(case, &case.start(), by_level);
}

fn timers_hold_messages_back(case: &Case) {
    assert_held_back(case, &case.start(), by_timer);
}

fn timers_are_refused(case: &Case) {
    let producer = case.start();
    for message in case.messages(0..4) {
        let cause = refusal(producer.send(by_timer(message)));
        assert_matches!(cause, Error::TimersUnsupported { .. });
    }
    case.assert_holds(&[]);
}

fn a_recalled_message_is_never_delivered(case: &Case) {
    case.create_narrow_topic();
    assert_recalls(case, &case.connect(case.config()));
}

/// A recall reaches one copy, so the other broker must not be given a second.
fn a_timer_whose_response_is_late_can_be_recalled(case: &Case) {
    const TIMEOUT: Duration = Duration::from_secs(15);
    case.create_topic();
    let has_held = Arc::new(AtomicBool::new(false));
    let taps = Vec::from_iter(case.cluster.brokers().map(|broker| {
        let has_held = has_held.clone();
        let tap = Tap::start(broker.address(), move |frame| {
            let holds = frame.fields.get("recallHandle").is_some() && !has_held.swap(true, SeqCst);
            if holds { Fate::Hold(TIMEOUT / 2) } else { Fate::Pass }
        });
        Address::from(tap.address)
    }));
    let through_taps = move |name: &str, _: &Address| taps[usize::from(name == "broker-b")].clone();
    let producer = case.connect(case.config().timeout(TIMEOUT).rewrite_address(through_taps));

    let due = SystemTime::now() + TIMEOUT + DELAY;
    let receipt = producer.send(case.message(0).deliver_at(due)).unwrap();
    assert!(has_held.load(SeqCst));
    producer.recall(receipt.recall_handle().unwrap()).unwrap();
    // Each broker fires its timers in order, so one in every queue marks the end.
    let queues = producer.queues(&case.topic).unwrap().into_iter();
    let markers = queues.map(|queue| case.message(1).queue(queue).deliver_at(due + DELAY));
    let markers = send_each(&producer, markers.collect());
    let stored = case.wait_for(markers.len());
    assert!(stored.iter().all(|copy| copy.id != *receipt.id()), "the recalled timer fired");
}

pub(crate) fn assert_recalls(case: &Case, producer: &Producer) {
    let send = |number, seconds| -> Vec<Sent> {
        send_each(producer, vec![case.message(number).delay(Duration::from_secs(seconds))])
    };
    let (_, recalled) = &send(0, 8)[0];
    producer.recall(recalled.recall_handle().expect("a timer message has a handle")).unwrap();
    let later = send(1, 10);
    assert_delivered(&case.wait_for(1), &later);

    let too_late = producer.recall(later[0].1.recall_handle().unwrap());
    assert_matches!(too_late, Err(Error::Failed(_)));
}
