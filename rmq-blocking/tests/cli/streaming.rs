//! Pipes, signals and slow links.

use std::hash::{DefaultHasher, Hasher};
use std::io::{BufRead, BufReader, Write};
use std::time::Instant;

use rmq_testkit::{Relay, Reply, RequestCode, ResponseCode};

use crate::support::{Session, TOPIC, bodies, builder, numbered_lines, rmq_send, run};

#[test]
fn each_result_appears_before_the_next_line_is_typed() {
    let cluster = builder().start();
    let mut session = Session::start(&mut rmq_send(&cluster, &["--json"]));
    for (text, line) in [("a\n", 1), ("b\nunfini", 2), ("shed\n", 3)] {
        session.write(text);
        assert_eq!(session.next_record()["line"], line);
    }
    assert_eq!(bodies(&cluster), ["a", "b", "unfinished"]);
}

#[test]
fn a_failure_appears_while_the_input_is_open() {
    let cluster = builder().start();
    cluster.broker("a").always(RequestCode::SEND, Reply::refuse(ResponseCode::MESSAGE_ILLEGAL, ""));
    let mut session = Session::start(&mut rmq_send(&cluster, &[]));
    session.write("one\n");
    session.wait_for_stderr("line 1: message not stored");
}

#[test]
fn a_line_that_awaits_its_answer_holds_up_no_later_one() {
    let cluster = builder().start();
    cluster.broker("a").script(RequestCode::SEND, [Reply::normal().held()]);
    let mut session = Session::start(&mut rmq_send(&cluster, &[]));
    for count in 1..=2 {
        session.write("line\n");
        cluster.wait_for_messages(TOPIC, count);
    }
    assert_eq!(cluster.broker("a").release(), 1);
}

#[test]
fn a_rate_spreads_the_lines_and_holds_back_no_result() {
    let cluster = builder().start();
    let started = Instant::now();
    let mut session = Session::start(&mut rmq_send(&cluster, &["--rate=1", "--json"]));
    session.write(&numbered_lines(1000));
    assert_eq!([1, 2, 3].map(|_| session.next_record()["line"].clone()), [1, 2, 3]);
    let sent = cluster.messages(TOPIC).len() as u64;
    assert!(sent <= started.elapsed().as_secs() + 1, "{sent} were sent");
}

#[test]
fn many_lines_are_merged_and_reported_in_input_order() {
    const COUNT: usize = 50_000;
    let cluster = builder().brokers(["a", "b"]).start();
    let done = run(&mut rmq_send(&cluster, &["--json"]), numbered_lines(COUNT)).expect(0, &[]);

    let brokers = ["a", "b"].map(|name| cluster.broker(name));
    let stored = brokers.each_ref().map(|broker| broker.messages(TOPIC));
    let records = done.records();
    assert_eq!((records.len(), stored[0].len() + stored[1].len()), (COUNT, COUNT));
    for (line, record) in (1..).zip(records) {
        let offset = record["offset"].as_u64().unwrap() as usize;
        let message = &stored[usize::from(record["broker"] == "b")][offset];
        assert_eq!((&record["line"], message.text()), (&line.into(), line.to_string()));
    }
    let requests: usize = brokers.iter().map(|b| b.requests(RequestCode::SEND).len()).sum();
    assert!(requests < COUNT / 2, "{requests} requests");
}

/// The input takes longer to pass than any one message is given.
fn a_slow_link_fails_nothing(line_length: usize, seconds: usize) {
    const RATE: usize = 2_000_000;
    let cluster = builder().start();
    let relay = Relay::start(cluster.broker("a").address());
    relay.set_rate(RATE as u64);
    cluster.broker("a").advertise(relay.address());

    let mut noise = DefaultHasher::new();
    let mut random_bytes = std::iter::repeat_with(|| {
        noise.write_u8(0);
        noise.finish().to_le_bytes().map(|byte| byte.max(b'\r' + 1))
    })
    .flatten();
    let (count, mut input) = (seconds * RATE / line_length, Vec::new());
    for _ in 0..count {
        input.push(b'>');
        input.extend(random_bytes.by_ref().take(line_length).chain(*b"\n"));
    }

    let mut command = crate::support::bare_command();
    run(command.args(["-n", &cluster.name_servers(), "-t", TOPIC]), input).expect(0, &[]);
    assert_eq!(cluster.messages(TOPIC).len(), count);
}

#[test]
fn a_slow_link_fails_no_short_line() {
    a_slow_link_fails_nothing(500, 4);
}

#[test]
fn a_slow_link_fails_no_long_line() {
    a_slow_link_fails_nothing(100_000, 4);
}

#[test]
#[ignore = "takes over a minute"]
fn a_slow_link_fails_none_of_60_megabytes() {
    a_slow_link_fails_nothing(100, 30);
    a_slow_link_fails_nothing(100_000, 30);
}

#[test]
fn a_closed_output_stops_the_command_and_is_no_success() {
    let cluster = builder().start();
    let (reader, mut writer) = std::io::pipe().unwrap();
    let mut session =
        Session::start(rmq_send(&cluster, &["--json"]).stdout(writer.try_clone().unwrap()));
    session.write("one\n");
    BufReader::new(reader).lines().next().unwrap().unwrap();
    // While another test starts its command, that process holds the reading end too.
    while writer.write(b"\n").is_ok() {}
    session.write("two\n");
    let phrases = ["2 acknowledged", "could not write the output", "nothing after line 2 was sent"];
    session.wait().expect(1, &phrases);
}

#[test]
fn a_closed_standard_error_is_no_panic() {
    let cluster = builder().start();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    run(rmq_send(&cluster, &["", "two"]).stderr(writer), "").expect(1, &[]);
    assert_eq!(bodies(&cluster), ["two"]);
}

#[cfg(unix)]
mod signals {
    use std::process::Command;

    use rmq_testkit::Cluster;

    use super::*;

    fn signal(session: &Session, name: &str) {
        let kill = format!("kill -{name} {}", session.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// A command that got the signal while a line was accepted and not yet acknowledged.
    fn draining(cluster: &Cluster, signal_name: &str) -> Session {
        let mut session = Session::start(&mut rmq_send(cluster, &["--json"]));
        session.write("one\n");
        session.next_record();
        cluster.broker("a").always(RequestCode::SEND, Reply::normal().held());
        session.write("two\nunfinished");
        cluster.wait_for_messages(TOPIC, 2);
        signal(&session, signal_name);
        session.wait_for_stderr("waiting for the messages already accepted");
        session
    }

    #[test]
    fn the_first_drains_what_was_accepted() {
        for name in ["INT", "TERM"] {
            let cluster = builder().start();
            let mut session = draining(&cluster, name);
            cluster.wait_until("the answer is held", || cluster.broker("a").release() > 0);
            let done = session.wait().expect(1, &["interrupted; nothing after line 2 was sent"]);
            assert_eq!(done.column("ok"), [true]);
            assert_eq!(bodies(&cluster), ["one", "two"]);
        }
    }

    #[test]
    fn the_second_quits() {
        let cluster = builder().start();
        let mut session = draining(&cluster, "INT");
        signal(&session, "INT");
        assert_eq!(session.wait().expect(1, &[]).stdout, "");
    }
}
