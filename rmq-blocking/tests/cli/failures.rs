//! What the user is told when messages fail.

use rmq_blocking::Version;
use rmq_testkit::{Acl, AclVersion, Reply, RequestCode, ResponseCode};

use crate::support::{Session, bodies, builder, numbered_lines, rmq_send, run};

#[test]
fn json_says_whether_a_failed_message_is_stored() {
    let cases = [
        (Reply::refuse(ResponseCode::MESSAGE_ILLEGAL, "a \"remark\""), "no"),
        (Reply::refuse(ResponseCode::SYSTEM_ERROR, "a \"remark\""), "maybe"),
        (Reply::store_and_answer(ResponseCode::FLUSH_DISK_TIMEOUT, "a \"remark\""), "yes"),
    ];
    for (reply, stored) in cases {
        let cluster = builder().start();
        cluster.broker("a").always(RequestCode::SEND, reply);
        let done = run(&mut rmq_send(&cluster, &["--json"]), "one").expect(1, &["0 acknowledged"]);
        let start = format!(r#"{{"line":1,"ok":false,"stored":"{stored}","error":""#);
        assert!(done.stdout.starts_with(&start), "{done:?}");
        assert!(done.records()[0]["error"].as_str().unwrap().contains("a \"remark\""));
    }
}

#[test]
fn a_name_server_that_is_down_is_named() {
    let cluster = builder().start();
    cluster.name_server(0).stop();
    let phrases = ["nothing was sent", &cluster.name_servers(), "hint: check --name-server"];
    run(&mut rmq_send(&cluster, &["--timeout", "2s"]), "one").expect(1, &phrases);
}

#[test]
fn advice_is_given_once() {
    let cluster = builder().start();
    let done = run(&mut rmq_send(&cluster, &["--max-body-size=2"]), "one\ntwo\n");
    let done = done.expect(1, &["line 1: ", "line 2: "]);
    assert_eq!(done.stderr.matches("hint: raise --max-body-size").count(), 1);
}

#[test]
fn a_refusal_that_would_hit_every_line_stops_the_run() {
    let open = builder().auto_create_topics(false).start();
    let guarded = builder().acl(Acl::new(AclVersion::V2, "importer", "secret")).start();
    let old = builder().version(Version::V4_9_8).start();
    let proxy = builder().start();
    let remark =
        "TopicMessageType validate failed, the expected type is FIFO, but actual type is NORMAL";
    proxy
        .broker("a")
        .always(RequestCode::SEND, Reply::refuse(ResponseCode::MESSAGE_ILLEGAL, remark));
    let cases: [(_, &[_], _); 5] = [
        (&open, &["--topic", "typo"], "hint: check --topic"),
        (&open, &["--queue", "a:7"], "hint: --check lists"),
        (&guarded, &[], "hint: set RMQ_ACCESS_KEY"),
        (&old, &["--delay", "1m"], "hint: use --delay-level"),
        (&proxy, &[], "FIFO needs --message-group"),
    ];
    for (cluster, args, hint) in cases {
        let done = run(&mut rmq_send(cluster, args), numbered_lines(100_000));
        let done = done.expect(1, &["line 1: ", "the rest would fail alike; nothing after", hint]);
        assert!(done.stderr.lines().count() <= 4, "{}", done.stderr);
    }
}

#[test]
fn a_broker_out_of_reach_stops_the_run_with_advice_for_the_command() {
    let cluster = builder().start();
    cluster.broker("a").stop();
    let mut session = Session::start(&mut rmq_send(&cluster, &["--timeout", "3s"]));
    session.write("one\n");
    let done = session.wait().expect(1, &["could not connect", "--rewrite-address"]);
    assert_eq!(done.stderr.matches("brokerIP1").count(), 1, "{}", done.stderr);
    assert!(!done.stderr.contains("Config::") && !done.stderr.contains("--timeout"), "{done:?}");
}

#[test]
fn a_run_that_has_worked_outlasts_an_outage() {
    let cluster = builder().start();
    let mut session = Session::start(&mut rmq_send(&cluster, &["--json", "--timeout", "5s"]));
    let mut is_acknowledged = || {
        session.write("line\n");
        session.next_record()["ok"] == true
    };
    assert!(is_acknowledged());
    cluster.broker("a").stop();
    assert!(!is_acknowledged());
    cluster.broker("a").restart();
    assert!(is_acknowledged());
}

#[test]
fn a_broker_that_got_nothing_is_warned_of() {
    let cluster = builder().brokers(["a", "b"]).start();
    cluster.broker("b").stop();
    let warning = format!(
        "warning: broker b got no message, since it could not be reached at {}",
        cluster.broker("b").address()
    );
    let done = run(&mut rmq_send(&cluster, &[]), numbered_lines(20_000));
    assert!(!done.expect(0, &[&warning, "--rewrite-address"]).stderr.contains("broker a"));
}

#[test]
fn with_an_ordering_key_nothing_passes_a_line_that_is_too_long() {
    let cluster = builder().start();
    let args = ["--ordering-key=k", "--max-body-size=5", "--json"];
    let done = run(&mut rmq_send(&cluster, &args), "one\ntoo long\nthree\n");
    let done = done.expect(1, &["line 2 failed; go on from line 2"]);
    assert_eq!(done.column("stored"), ["yes", "no", "no"]);
    assert_eq!(bodies(&cluster), ["one"]);
}

#[test]
fn with_an_ordering_key_nothing_passes_a_refused_line() {
    let cluster = builder().start();
    cluster.broker("a").intercept(|request| {
        let is_refused = request.messages().iter().any(|message| message.body == "3000");
        is_refused.then(|| Reply::refuse(ResponseCode::NO_PERMISSION, "not this one"))
    });
    let lines: Vec<_> = (1..=20_000).map(|number| number.to_string()).collect();
    let done = run(&mut rmq_send(&cluster, &["--ordering-key=k", "--json"]), lines.join("\n"));

    let stored = bodies(&cluster);
    assert!(stored.len() < 3000);
    assert_eq!(stored, lines[..stored.len()]);
    let done = done.expect(1, &[&format!("line {} failed; go on", stored.len() + 1)]);
    assert_eq!(done.column("ok").iter().filter(|ok| **ok == true).count(), stored.len());
}

#[test]
fn an_ordered_run_goes_on_after_the_lines_that_are_stored() {
    let cluster = builder().start();
    let reply = Reply::store_and_answer(ResponseCode::FLUSH_DISK_TIMEOUT, "");
    cluster.broker("a").always(RequestCode::SEND, reply);
    let done = run(&mut rmq_send(&cluster, &["--ordering-key=k"]), "one\ntwo\nthree\n");
    done.expect(1, &[&format!("line 1 failed; go on from line {}", bodies(&cluster).len() + 1)]);
}

#[test]
fn an_ordered_failure_ends_the_command_while_the_input_is_silent() {
    let cluster = builder().start();
    cluster.broker("a").always(RequestCode::SEND, Reply::refuse(ResponseCode::MESSAGE_ILLEGAL, ""));
    let mut session = Session::start(&mut rmq_send(&cluster, &["--ordering-key=k"]));
    session.write("one\n");
    session.wait().expect(1, &["line 1: ", "stopped to keep the order"]);
}
