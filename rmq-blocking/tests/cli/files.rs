//! `--file`.

use std::fs;

use crate::support::{TOPIC, bodies, builder, rmq_send, run};

#[test]
fn each_file_is_one_message_byte_for_byte() {
    let (cluster, folder) = (builder().start(), tempfile::tempdir().unwrap());
    let binary: Vec<_> = (0..20_000_u32).map(|index| index as u8).collect();
    let text = "\u{feff}one\r\n\r\ntwo\n".as_bytes();
    fs::write(folder.path().join("a.bin"), &binary).unwrap();
    let args = ["--file", "a.bin", "--file", "-", "--ordering-key=k", "--json"];
    let done = run(rmq_send(&cluster, &args).current_dir(&folder), text).expect(0, &[]);
    assert_eq!(done.column("line"), [1, 2]);
    let stored: Vec<_> =
        cluster.messages(TOPIC).iter().map(|message| message.body.clone()).collect();
    assert_eq!(stored, [&binary, text]);
}

#[test]
fn a_file_that_cannot_be_a_message_fails_alone_by_name() {
    let (cluster, folder) = (builder().start(), tempfile::tempdir().unwrap());
    let mut command = rmq_send(&cluster, &["--max-body-size=4"]);
    for (name, content) in [("long", "12345"), ("empty", ""), ("fits", "1234")] {
        fs::write(folder.path().join(name), content).unwrap();
        command.args(["--file", name]);
    }
    let complaints = [
        "file long: message not stored: the file is over the limit of 4 bytes",
        "file empty: message not stored: the body is empty",
    ];
    run(command.current_dir(&folder), "").expect(1, &complaints);
    assert_eq!(bodies(&cluster), ["1234"]);
}
