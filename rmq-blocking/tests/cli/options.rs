//! What each option and variable does, and which are wrong.

use rmq_blocking::{Config, Producer};
use rmq_testkit::{Acl, AclVersion, Discovery, Reply, RequestCode, ResponseCode};

use crate::support::{TOPIC, bare_command, bodies, builder, numbered_lines, rmq_send, run};

#[test]
fn message_options_apply_to_every_line() {
    let cluster = builder().start();
    let args = "--group importer --namespace eu --tag new --key k1 --key k2 --property q=a=b";
    let args: Vec<_> = args.split(' ').collect();
    run(&mut rmq_send(&cluster, &args), "one\ntwo\n").expect(0, &[]);

    let stored = cluster.messages("eu%orders");
    assert_eq!(stored.len(), 2);
    for message in stored {
        assert_eq!(message.tag(), Some("new"));
        assert_eq!(message.keys(), ["k1", "k2"]);
        assert_eq!(message.property("q"), Some("a=b"));
    }
    let request = &cluster.broker("a").requests(RequestCode::SEND)[0];
    assert_eq!(request.field("a"), Some("eu%importer"));
}

#[test]
fn delays_reach_the_broker() {
    let cases = [("--delay-level=3", "DELAY", "3"), ("--delay=30s", "TIMER_DELAY_MS", "30000")];
    for (option, property, value) in cases {
        let cluster = builder().start();
        run(&mut rmq_send(&cluster, &[option]), "later").expect(0, &[]);
        assert_eq!(cluster.broker("a").scheduled()[0].message.property(property), Some(value));
    }
}

#[test]
fn json_gives_the_handle_that_recalls_a_timer() {
    let cluster = builder().start();
    let done = run(&mut rmq_send(&cluster, &["--delay=1h", "--json"]), "later").expect(0, &[]);
    let handle = done.records()[0]["recall_handle"].as_str().unwrap().parse().unwrap();
    let producer = Producer::connect(Config::new("other", cluster.name_servers())).unwrap();
    producer.recall(&handle).unwrap();
    cluster.broker("a").deliver_scheduled();
    assert_eq!(cluster.messages(TOPIC).len(), 0);
}

#[test]
fn a_chosen_queue_gets_every_line() {
    let cluster = builder().brokers(["a", "b"]).topic("wide", 4).start();
    let args = ["--topic", "wide", "--queue=b:2", "--json"];
    let records = run(&mut rmq_send(&cluster, &args), numbered_lines(9)).expect(0, &[]).records();
    assert!(records.iter().all(|record| record["broker"] == "b" && record["queue"] == 2));
    assert_eq!(cluster.broker("b").messages("wide").len(), 9);
}

#[test]
fn a_message_group_is_seen_as_such_and_stops_at_the_first_failure() {
    let cluster = builder().start();
    let args = ["--message-group=customer-7", "--max-body-size=5B"];
    run(&mut rmq_send(&cluster, &args), "one\ntoo long\nthree\n").expect(1, &["go on from line 2"]);
    assert_eq!(bodies(&cluster), ["one"]);
    assert_eq!(cluster.messages(TOPIC)[0].property("__SHARDINGKEY"), Some("customer-7"));
}

#[test]
fn attempts_are_limited() {
    for (attempts, code) in [("1", 1), ("2", 0)] {
        let cluster = builder().start();
        cluster
            .broker("a")
            .script(RequestCode::SEND, [Reply::refuse(ResponseCode::SYSTEM_ERROR, "")]);
        let mut command = bare_command();
        command.args(["-n", &cluster.name_servers(), "-t", TOPIC, "--timeout=10s"]);
        run(command.args(["--max-attempts", attempts]), "one").expect(code, &[]);
        assert_eq!(cluster.broker("a").requests(RequestCode::SEND).len().to_string(), attempts);
    }
}

#[test]
fn an_advertised_address_is_rewritten() {
    let cluster = builder().start();
    let (broker, dead) = (cluster.broker("a"), cluster.add_broker("dead"));
    dead.leave();
    dead.stop();
    broker.advertise(dead.address());
    let rewrite = format!("--rewrite-address={}={}", dead.address(), broker.address());
    run(&mut rmq_send(&cluster, &[&rewrite]), "one").expect(0, &[]);
    assert_eq!(bodies(&cluster), ["one"]);
}

#[test]
fn trace_records_are_sent_before_the_command_ends() {
    let cluster = builder().topic("RMQ_SYS_TRACE_TOPIC", 1).start();
    run(&mut rmq_send(&cluster, &["--trace"]), "one").expect(0, &[]);
    let record = cluster.messages("RMQ_SYS_TRACE_TOPIC")[0].text();
    assert!(record.contains(cluster.messages(TOPIC)[0].id()), "{record}");
}

#[test]
fn each_codec_is_used() {
    let line = "x".repeat(10_000);
    let magic: [(_, &[u8]); 4] =
        [("zlib", b"\x78"), ("lz4", b"\x04\x22"), ("zstd", b"\x28\xb5"), ("none", b"xxxx")];
    for (codec, start) in magic {
        let cluster = builder().start();
        run(&mut rmq_send(&cluster, &["--compression", codec]), &line).expect(0, &[]);
        let message = &cluster.messages(TOPIC)[0];
        assert_eq!(message.body, line);
        assert!(message.wire_body.starts_with(start), "{codec}");
        assert_eq!(message.wire_body == line, codec == "none");
    }
}

#[test]
fn name_servers_come_from_an_option_or_a_url() {
    let cluster = builder().start();
    let (discovery, other) = (Discovery::start(&cluster.name_servers()), builder().start());
    for args in [["--name-server", &cluster.name_servers()], ["--discovery-url", &discovery.url()]]
    {
        run(&mut rmq_send(&other, &args), args[0]).expect(0, &[]);
    }
    assert_eq!(bodies(&cluster), ["--name-server", "--discovery-url"]);
    assert_eq!(other.name_server(0).accepted_connections(), 0);
}

#[test]
fn credentials_come_from_the_environment() {
    let cluster = builder().acl(Acl::new(AclVersion::V2, "importer", "right-secret")).start();
    let send_with = |secret| {
        let account = [("RMQ_ACCESS_KEY", "importer"), ("RMQ_SECRET_KEY", secret)];
        run(rmq_send(&cluster, &[]).envs(account), "one")
    };
    let refused = send_with("wrong-secret").expect(1, &["access denied", "RMQ_SECRET_KEY"]);
    assert!(!refused.stderr.contains("wrong-secret"));
    send_with("right-secret").expect(0, &[]);
    send_with("right-secret\r\n").expect(0, &[]);
    assert_eq!(bodies(&cluster), ["one", "one"]);
}

#[test]
fn the_library_reads_the_same_variables() {
    const NAME: &str = "options::the_library_reads_the_same_variables";
    // A test cannot safely set its own environment, so this one runs itself with another.
    if std::env::var_os("RMQ_TEST_CHILD").is_some() {
        let producer = Producer::connect(Config::from_env("importer").unwrap()).unwrap();
        return drop(producer.send(rmq_blocking::Message::new(TOPIC, "one")).unwrap());
    }
    let cluster = builder().acl(Acl::new(AclVersion::V2, "importer", "secret")).start();
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", NAME]).env("NAMESRV_ADDR", cluster.name_servers());
    child.envs([
        ("RMQ_TEST_CHILD", "1"),
        ("RMQ_ACCESS_KEY", "importer"),
        ("RMQ_SECRET_KEY", "secret"),
    ]);
    let output = child.output().unwrap();
    assert_eq!(bodies(&cluster), ["one"], "{output:?}");
}

#[test]
fn half_set_credentials_are_wrong_usage() {
    let cluster = builder().start();
    let (access, secret) = ("RMQ_ACCESS_KEY", "RMQ_SECRET_KEY");
    for (set, empty) in [(access, secret), (secret, access), ("RMQ_SECURITY_TOKEN", access)] {
        let done = run(rmq_send(&cluster, &[]).env(set, "s3cret").env(empty, ""), "one");
        let done = done.expect(2, &[&format!("{set} is set but {empty} is not")]);
        assert!(!done.stderr.contains("s3cret"));
    }
    assert_eq!(cluster.name_server(0).accepted_connections(), 0);
}

#[test]
fn wrong_usage_is_found_before_any_connection() {
    let cluster = builder().start();
    let cases = [
        ("--name-server=", "no name server is given"),
        ("--name-server 127.0.0.1:port", "--name-server: "),
        ("--topic a/b", "bad topic"),
        ("--group a/b", "--group: "),
        ("--timeout 0s", "--timeout: "),
        ("--timeout 3", "--timeout"),
        ("--property shop", "NAME=VALUE"),
        ("--property DELAY=1", "reserved"),
        ("--delay-level 0", "delay level 0"),
        ("--rate 0", "--rate"),
        ("--max-attempts 0", "--max-attempts: "),
        ("--queue 3", "such as broker-a:0"),
        ("--queue a:0 --ordering-key k", "cannot be used with"),
        ("--message-group g --ordering-key k", "cannot be used with"),
        ("--rewrite-address a=host:port", "--rewrite-address"),
        ("--file missing.bin", "--file missing.bin: "),
        ("--file .", "directory"),
        ("--file - --file -", "given twice"),
        ("--file - body", "cannot be used with"),
        ("--delay-level 1 --delay 1s", "cannot be used with"),
        ("--delay 1s --ordering-key k", "cannot be combined"),
        ("--max-body-size 0", "--max-body-size: "),
        ("--compression-level 99", "--compression-level: "),
        ("--tls-ca missing.pem", "missing.pem"),
        ("--tls-cert client.pem", "--tls-key"),
    ];
    for (args, cause) in cases {
        let args: Vec<_> = args.split(' ').collect();
        assert_eq!(run(&mut rmq_send(&cluster, &args), "one").expect(2, &[cause]).stdout, "");
    }
    assert_eq!(cluster.name_server(0).accepted_connections(), 0);
}

#[test]
fn the_page_names_every_option() {
    let help = run(bare_command().arg("--help"), "").expect(0, &[]).stdout;
    let page = include_str!("../../../docs/rmq-send.md");
    let words = help.split(|c: char| !c.is_ascii_lowercase() && c != '-');
    let options: Vec<_> = words.filter(|word| word.starts_with("--")).collect();
    assert!(options.contains(&"--ordering-key"));
    for option in options {
        assert!(page.contains(option), "docs/rmq-send.md lacks {option}");
    }
}
