//! How arguments and lines become messages.

use crate::support::{Session, TOPIC, bodies, builder, rmq_send, run};

#[test]
fn each_argument_is_a_message_and_standard_input_is_left_alone() {
    let cluster = builder().start();
    let done = run(&mut rmq_send(&cluster, &["one", "two\nlines"]), "unread\n").expect(0, &[]);
    assert_eq!(bodies(&cluster), ["one", "two\nlines"]);
    assert!(done.stdout.starts_with("2 acknowledged in "), "{done:?}");
    assert_eq!(done.stderr, "", "no progress is shown without a terminal");
}

#[test]
fn json_gives_the_receipt_of_each_line() {
    let cluster = builder().start();
    let done = run(&mut rmq_send(&cluster, &["--json"]), "one\n\ntwo\n").expect(0, &[]);
    let stored = cluster.messages(TOPIC);
    let record = |line, offset: usize| {
        let id = stored[offset].id();
        format!(
            r#"{{"line":{line},"ok":true,"stored":"yes","id":"{id}","broker":"a","queue":0,"offset":{offset}}}"#
        )
    };
    assert_eq!(done.stdout, format!("{}\n{}\n", record(1, 0), record(3, 1)));
    assert_eq!(done.stderr, "");
}

#[test]
fn files_as_editors_save_them_give_the_same_messages() {
    let windows = "\u{feff}caf\u{e9}\r\n \u{1f680} \r\n";
    let files: [Vec<u8>; 6] = [
        "caf\u{e9}\n \u{1f680} \n".into(),
        "caf\u{e9}\n \u{1f680} ".into(),
        "\n\r\ncaf\u{e9}\n \t\n \u{1f680} \n\n".into(),
        windows.into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    for file in files {
        let cluster = builder().start();
        run(&mut rmq_send(&cluster, &[]), &file).expect(0, &[]);
        assert_eq!(bodies(&cluster), ["caf\u{e9}", " \u{1f680} "], "from {file:?}");
    }
}

#[test]
fn text_in_another_encoding_passes_through() {
    let line = b"\xffcaf\xe9\r\x01";
    for mark in ["", "\u{feff}"] {
        let cluster = builder().start();
        run(&mut rmq_send(&cluster, &[]), [mark.as_bytes(), line, b"\n"].concat()).expect(0, &[]);
        assert_eq!(cluster.messages(TOPIC)[0].body, line[..]);
    }
}

#[test]
fn input_that_is_not_lines_of_text_is_refused() {
    let binary = (0..20_000_u32).map(|index| (index + 1) as u8).collect();
    let unmarked = "one\ntwo\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let cases: [(Vec<u8>, _); 4] = [
        (binary, "a NUL byte at offset 255"),
        (unmarked, "UTF-16 with no byte-order mark"),
        ("one\rtwo\r".into(), "carriage returns and no line feed"),
        ("one\r".repeat(5 << 20).into(), "carriage returns and no line feed"),
    ];
    for (input, cause) in cases {
        let cluster = builder().start();
        run(&mut rmq_send(&cluster, &[]), input).expect(1, &[cause, "--file", "nothing was sent"]);
        assert_eq!(cluster.messages(TOPIC).len(), 0);
    }
}

#[cfg(unix)]
#[test]
fn a_redirected_file_is_judged_before_any_of_it_is_sent() {
    let (cluster, file) = (builder().start(), tempfile::NamedTempFile::new().unwrap());
    let text = format!("{}\n", "x".repeat(999)).repeat(1000);
    for (ending, code, count) in [("\0", 1, 0), ("", 0, 1000)] {
        std::fs::write(&file, format!("{text}{ending}")).unwrap();
        let output = rmq_send(&cluster, &[]).stdin(file.reopen().unwrap()).output().unwrap();
        assert_eq!((output.status.code(), cluster.messages(TOPIC).len()), (Some(code), count));
    }
}

#[test]
fn a_stream_that_turns_binary_stops_there() {
    let cluster = builder().start();
    let mut session = Session::start(&mut rmq_send(&cluster, &["--json"]));
    session.write("one\n");
    session.next_record();
    session.write("t\0wo\n");
    session.wait().expect(1, &["a NUL byte at offset 5", "nothing after line 1 was sent"]);
    assert_eq!(bodies(&cluster), ["one"]);
}

#[test]
fn empty_input_is_a_success() {
    let cluster = builder().start();
    let done = run(&mut rmq_send(&cluster, &[]), "").expect(0, &[]);
    assert!(done.stdout.starts_with("0 acknowledged"), "{done:?}");
}

#[test]
fn a_line_that_is_too_long_fails_alone() {
    let cluster = builder().start();
    let input = format!("one\n{}\r\ntwo\n", "x".repeat(5 << 20));
    let complaint =
        "line 2: message not stored: the line has 5242880 bytes, over the limit of 4194304";
    let done = run(&mut rmq_send(&cluster, &[]), input).expect(1, &[complaint, "--max-body-size"]);
    assert!(done.stdout.starts_with("2 acknowledged, 1 not stored in "), "{done:?}");
    assert_eq!(bodies(&cluster), ["one", "two"]);
}

#[test]
fn an_empty_argument_fails_alone() {
    let cluster = builder().start();
    run(&mut rmq_send(&cluster, &["", "two"]), "").expect(1, &["line 1: ", "the body is empty"]);
    assert_eq!(bodies(&cluster), ["two"]);
}
