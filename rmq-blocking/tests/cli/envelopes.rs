//! `--envelope`.

use rmq_testkit::{Reply, ResponseCode};
use serde_json::json;

use crate::support::{TOPIC, bare_command, bodies, builder, rmq_send, run};

#[test]
fn fields_replace_the_options_and_properties_add_up() {
    const ID: &str = "7F00000100002A9F0000000000000001";
    let cluster = builder().topic("other", 1).start();
    let lines = [
        json!({ "body": "plain", "tag": null, "keys": [], "id": "", "topic": "" }),
        json!({
            "body": "caf\u{e9} \"quoted\"\n", "topic": "other", "tag": "own", "keys": ["k2", "k3"],
            "properties": { "b": "own", "c": "3" }, "id": ID, "message_group": "g",
        }),
        json!({ "body_base64": "AP8K\nAA", "keys": "k4 k5", "delay": "30s" }),
    ];
    let args = ["--envelope", "--tag=default", "--key=k1", "--property=a=1", "--property=b=2"];
    let input = lines.map(|line| line.to_string()).join("\n");
    run(&mut rmq_send(&cluster, &args), input).expect(0, &[]);

    let (plain, own) = (&cluster.messages(TOPIC)[0], &cluster.messages("other")[0]);
    assert_eq!(
        (plain.text(), plain.tag(), plain.keys()),
        ("plain".into(), Some("default"), vec!["k1"])
    );
    assert_eq!(own.text(), "caf\u{e9} \"quoted\"\n");
    assert_eq!((own.tag(), own.keys(), own.id()), (Some("own"), vec!["k2", "k3"], ID));
    let properties = ["a", "b", "c", "__SHARDINGKEY"].map(|name| own.property(name).unwrap());
    assert_eq!(properties, ["1", "own", "3", "g"]);
    let timer = &cluster.broker("a").scheduled()[0].message;
    assert_eq!((&timer.body[..], timer.keys()), (&b"\0\xff\n\0"[..], vec!["k4", "k5"]));
    assert_eq!(timer.property("TIMER_DELAY_MS"), Some("30000"));
}

#[test]
fn a_bad_envelope_fails_alone_and_names_its_field() {
    let cases: [(&[u8], _); 14] = [
        (br#"{"body":"x","tags":"a"}"#, "unknown field `tags`"),
        (br#"{"body":"x","body":"y"}"#, "duplicate field `body`"),
        (br#"{"body":{"a":1}}"#, "field `body`: invalid type"),
        (br#"{"body":"x","properties":{"n":1}}"#, "field `properties.n`: invalid type"),
        (br#"{"body":"x","keys":["a b"]}"#, "holds a space"),
        (br#"{"body":"x","id":"7"}"#, "field `id`"),
        (br#"{"body":"x","delay":"30"}"#, "field `delay`"),
        (br#"{"body_base64":"?"}"#, "field `body_base64`"),
        (br#"{"body":"x","body_base64":"eA=="}"#, "both `body` and `body_base64`"),
        (br#"{"body":"x","ordering_key":"a","message_group":"b"}"#, "both `ordering_key`"),
        (br#"{"tag":"a"}"#, "has neither"),
        (br#"["x"]"#, "not a JSON object"),
        (br#"{"body":"x"},"#, "trailing characters at column 13"),
        (b"{\"body\":\"caf\xe9\"}", "not UTF-8 from byte 13"),
    ];
    let cluster = builder().start();
    let input = [&cases.map(|(line, _)| line)[..], &[br#"{"body":"good"}"#]].concat().join(&b'\n');
    let done = run(&mut rmq_send(&cluster, &["--envelope", "--json"]), input).expect(1, &[]);
    assert_eq!(done.records().len(), cases.len() + 1);
    for ((_, cause), error) in cases.iter().zip(done.column("error")) {
        assert!(error.as_str().unwrap().contains(cause), "no {cause:?} in {error}");
    }
    assert_eq!(bodies(&cluster), ["good"]);
}

#[test]
fn the_topic_may_come_from_the_lines_alone() {
    let cluster = builder().start();
    let input = r#"{"body":"one"}
        {"body":"two","topic":"orders"}"#;
    let done = run(bare_command().args(["-n", &cluster.name_servers(), "--envelope"]), input);
    done.expect(1, &["line 1: message not stored: the line has no `topic`"]);
    assert_eq!(bodies(&cluster), ["two"]);
}

#[test]
fn joined_files_from_windows_are_read() {
    let cluster = builder().start();
    let file = "\u{feff}{\"body\":\"one\"}\r\n\r\n";
    run(&mut rmq_send(&cluster, &["--envelope"]), file.repeat(2)).expect(0, &[]);
    assert_eq!(bodies(&cluster), ["one", "one"]);
}

#[test]
fn the_size_limit_is_on_the_body_and_not_on_its_spelling() {
    let cluster = builder().start();
    let input =
        ["\u{1}".repeat(1000), "x".repeat(1001)].map(|body| json!({ "body": body }).to_string());
    let done =
        run(&mut rmq_send(&cluster, &["--envelope", "--max-body-size=1kB"]), input.join("\n"));
    done.expect(1, &["line 2: ", "--max-body-size"]);
    assert_eq!(bodies(&cluster), ["\u{1}".repeat(1000)]);
}

#[test]
fn a_failure_holds_back_its_own_key_and_no_other() {
    let spoilt =
        [json!({ "body": "x", "typo": 1 }), json!({ "body": "" }), json!({ "body": "refused" })];
    for field in ["ordering_key", "message_group"] {
        for mut spoilt in spoilt.clone() {
            let cluster = builder().topic("other", 1).start();
            cluster.broker("a").intercept(|request| {
                let is_refused = request.messages().iter().any(|message| message.body == "refused");
                is_refused.then(|| Reply::refuse(ResponseCode::MESSAGE_ILLEGAL, ""))
            });
            spoilt[field] = "a".into();
            let later = json!({ "body": "later", field: "a" });
            let other = json!({ "body": "other", "topic": "other", field: "b" });
            let done = run(
                &mut rmq_send(&cluster, &["--envelope"]),
                format!("{spoilt}\n{later}\n{other}"),
            );
            done.expect(1, &["line 1: ", "line 2: "]);
            assert_eq!((cluster.messages(TOPIC).len(), cluster.messages("other").len()), (0, 1));
        }
    }
}

#[test]
fn an_illegible_envelope_holds_back_every_key() {
    let cluster = builder().start();
    let input = r#"Exported on Monday
        {"body":"before","ordering_key":"a"}
        {"body":"cut sh
        {"body":"after","ordering_key":"a"}
        {"body":"unordered"}"#;
    let done = run(&mut rmq_send(&cluster, &["--envelope"]), input);
    done.expect(1, &["line 4: message not stored: line 3 cannot be read"]);
    let mut stored = bodies(&cluster);
    stored.sort();
    assert_eq!(stored, ["before", "unordered"]);
}

#[test]
fn each_key_keeps_its_order() {
    let cluster = builder().topic("wide", 4).start();
    let line = |n: usize| {
        format!("{}\n", json!({ "body": n.to_string(), "ordering_key": (n % 7).to_string() }))
    };
    let input: String = (0..7000).map(line).collect();
    run(&mut rmq_send(&cluster, &["--envelope", "--topic", "wide"]), input).expect(0, &[]);
    let stored = cluster.messages("wide");
    for key in 0..7 {
        let numbers = stored.iter().map(|message| message.text().parse::<usize>().unwrap());
        assert!(numbers.filter(|n| n % 7 == key).eq((key..7000).step_by(7)), "key {key}");
    }
}

#[test]
fn a_file_of_another_kind_stops_the_run_but_one_missing_topic_does_not() {
    let cluster = builder().auto_create_topics(false).start();
    let done = run(&mut rmq_send(&cluster, &["--envelope"]), "a,b\n".repeat(100_000));
    done.expect(1, &["nothing after line 100 was sent", "one JSON object on each line"]);

    let missing = "{\"body\":\"x\",\"topic\":\"typo\"}\n".repeat(200);
    let input = format!("{{\"body\":\"one\"}}\n{missing}{{\"body\":\"two\"}}");
    run(&mut rmq_send(&cluster, &["--envelope"]), input).expect(1, &["line 201: "]);
    assert_eq!(cluster.messages(TOPIC).len(), 2);
}
