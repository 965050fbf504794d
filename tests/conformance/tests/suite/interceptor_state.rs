//! What an interceptor carries from `before_send` to `after_send`.

use std::sync::mpsc::{self, Receiver, Sender};

use rmq_conformance::*;
use rmq_testkit::Reply;

use crate::support::*;

on_every_runtime!(
    each_message_gets_its_own_state_back,
    state_comes_back_from_every_failure,
    interceptors_of_both_kinds_take_turns,
    a_panic_costs_no_other_state,
);

/// Keeps each body, and tells how its message ended.
struct Keeper(&'static str, Sender<String>);

impl StatefulInterceptor for Keeper {
    type State = Bytes;

    fn before_send(&self, message: &mut Message, _: SendStyle) -> Result<Bytes, Veto> {
        Ok(message.body().clone())
    }

    fn after_send(&self, body: Bytes, report: &SendReport, index: usize) {
        assert_eq!(&body, report.messages[index].body());
        if body == "panic" {
            boom();
        }
        let end = if report.outcome.is_ok() { "ok" } else { "error" };
        self.1.send(format!("{}{} {end}", self.0, String::from_utf8_lossy(&body))).unwrap();
    }
}

/// Vetoes the body `veto`.
struct Plain(Sender<String>);

impl Interceptor for Plain {
    fn before_send(&self, message: &mut Message, _: SendStyle) -> Result<(), Veto> {
        if message.body() == "veto" { Err(Veto::new("no")) } else { Ok(()) }
    }

    fn after_send(&self, _: &SendReport) {
        self.0.send("plain".into()).unwrap();
    }
}

fn heard(producer: &Producer, reports: &Receiver<String>) -> Vec<String> {
    producer.flush().unwrap();
    reports.try_iter().collect()
}

fn each_message_gets_its_own_state_back(runtime: Runtime) {
    let (sender, reports) = mpsc::channel();
    let (cluster, producer) = start_with(runtime, |it| it.stateful_interceptor(Keeper("", sender)));
    cluster.broker("a").script(SEND, [Reply::go_away()]);
    producer.send(message("retried")).unwrap();
    producer.send_batch(numbered(2)).unwrap();
    producer.send_oneway(message("oneway")).unwrap();
    assert_eq!(heard(&producer, &reports), ["retried ok", "0 ok", "1 ok", "oneway ok"]);

    wait_all(enqueue_all(&producer, numbered(200)));
    let mut ends = heard(&producer, &reports);
    ends.sort_by_key(|end| end.trim_end_matches(" ok").parse::<usize>().unwrap());
    assert_eq!(ends, Vec::from_iter((0..200).map(|number| format!("{number} ok"))));
}

fn state_comes_back_from_every_failure(runtime: Runtime) {
    let (sender, reports) = mpsc::channel();
    let (cluster, producer) =
        start_with(runtime, |it| it.max_held_messages(1).stateful_interceptor(Keeper("", sender)));
    let broker = cluster.broker("a");
    broker.script(SEND, [refusal(13).held()]);
    let refused = producer.enqueue(message("refused")).unwrap();
    // The errors are kept: a state must not wait for its error to be dropped.
    let _errors = [
        producer.try_enqueue(message("full")).unwrap_err(),
        producer.send(message("late").timeout(BRIEF)).unwrap_err(),
        producer.send(message("invalid").tag("a||b")).unwrap_err(),
    ];
    broker.wait_for_requests(SEND, 1);
    broker.release();
    refused.wait().unwrap_err();
    let expected = ["full error", "late error", "invalid error", "refused error"];
    assert_eq!(heard(&producer, &reports), expected);
}

fn interceptors_of_both_kinds_take_turns(runtime: Runtime) {
    let (sender, reports) = mpsc::channel();
    let (_cluster, producer) = start_with(runtime, |config| {
        let config = config.stateful_interceptor(Keeper("first: ", sender.clone()));
        config.interceptor(Plain(sender.clone())).stateful_interceptor(Keeper("last: ", sender))
    });
    producer.send(message("x")).unwrap();
    assert_eq!(heard(&producer, &reports), ["first: x ok", "plain", "last: x ok"]);
    producer.send(message("veto")).unwrap_err();
    assert_eq!(heard(&producer, &reports), ["first: veto error", "plain"]);
}

fn a_panic_costs_no_other_state(runtime: Runtime) {
    let (sender, reports) = mpsc::channel();
    let (_cluster, producer) =
        start_with(runtime, |it| it.stateful_interceptor(Keeper("", sender)));
    producer.send_batch(["panic", "next"].map(message)).unwrap();
    assert_eq!(heard(&producer, &reports), ["next ok"]);
}
