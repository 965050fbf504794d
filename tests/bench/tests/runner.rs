//! The runner, the sink and the floor together. No speed is asserted.

use std::{fs, path::Path};

use serde_json::Value;

const BENCH: &str = env!("CARGO_BIN_EXE_rmq-bench");

/// Runs one round against the sink, and gives the Markdown and the rows.
fn run(options: &str, cache: &Path) -> (String, Vec<Value>) {
    let common = "run --server=sink --rounds=1 --warm-up=0 --duration=1";
    let arguments = common.split(' ').chain(options.split(' '));
    let markdown = duct::cmd(BENCH, arguments).env("RMQ_BENCH_CACHE", cache).read().unwrap();
    let json = fs::read(cache.join("results.json")).unwrap();
    (markdown, serde_json::from_slice(&json).unwrap())
}

#[test]
fn the_sink_counts_what_the_floor_sent_and_a_report_says_it_again() {
    let cache = tempfile::tempdir().unwrap();
    let (markdown, rows) = run("-c floor -s 8k-json,topics-32,transactions", cache.path());

    assert_eq!(rows.len(), 3);
    for row in rows {
        let run = &row["cells"][0]["runs"][0];
        assert!(run["acknowledged"].as_u64().unwrap() >= 64);
        assert_eq!((&run["stored"], &run["failed"]), (&run["acknowledged"], &0.into()));
    }
    assert!(markdown.contains("| 32 topics | "));
    let report = duct::cmd!(BENCH, "report", cache.path().join("results.json"));
    assert_eq!(report.read().unwrap(), markdown);
}

#[test]
fn nothing_returns_through_the_relay_before_its_round_trip() {
    let cache = tempfile::tempdir().unwrap();
    let (_, rows) = run("-c floor -s relay", cache.path());

    let run = &rows[0]["cells"][0]["runs"][0];
    assert_eq!(run["stored"], run["acknowledged"]);
    assert!(run["p50_us"].as_f64().unwrap() >= 10_000.0);
}
