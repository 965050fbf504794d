//! Leaves a cluster up, or records golden frames.

use std::{error::Error, fs, io, path::Path, process::ExitCode, sync::mpsc, thread, time::Instant};

use clap::{Args, Parser};
use rmq_interop::{
    Account, Builder, Cluster, Replication, Tls, Version,
    golden::{self, Format},
};

/// Runs Apache RocketMQ's own servers on loopback.
#[derive(Debug, Parser)]
enum Command {
    /// Start a cluster, and keep it up until Ctrl-C or the end of standard input
    Up(Up),
    /// Record frames of Apache's client and servers into rmq-proto/tests/golden
    Record {
        /// The versions to record
        #[arg(default_values_t = Version::ALL)]
        versions: Vec<Version>,
    },
}

#[derive(Debug, Args)]
struct Up {
    /// 5, 4.9 or 4.5
    #[arg(default_value_t = Version::V5)]
    version: Version,
    /// The number of brokers
    #[arg(long, default_value_t = 1)]
    brokers: u8,
    /// Make the brokers replicas of one another
    #[arg(long)]
    replication: Option<Replication>,
    /// The number of name servers
    #[arg(long, default_value_t = 1)]
    name_servers: u8,
    /// Create this topic, with 4 queues on each broker
    #[arg(long)]
    topic: Vec<String>,
    /// Set a property on every broker
    #[arg(long, value_name = "KEY=VALUE", value_parser = property)]
    broker_property: Vec<(String, String)>,
    /// Set a property on every name server
    #[arg(long, value_name = "KEY=VALUE", value_parser = property)]
    name_server_property: Vec<(String, String)>,
    /// Demand signed requests; the account limited-key may publish only to this topic
    #[arg(long, value_name = "TOPIC")]
    acl: Option<String>,
    /// Refuse plain text
    #[arg(long)]
    tls: Option<Tls>,
    /// Also start the 5.x proxy
    #[arg(long)]
    proxy: bool,
    /// Run brokers with production settings
    #[arg(long)]
    benchmark: bool,
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Up(up) => up.run(),
        Command::Record { versions } => record(&versions),
    };
    if let Err(error) = result {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

impl Up {
    fn run(&self) -> Result<(), Box<dyn Error>> {
        let (stop, stopped) = mpsc::channel();
        let stop = move || stop.send(()).unwrap_or_default();
        ctrlc::set_handler(stop.clone())?;
        thread::spawn(move || {
            // A read error ends the input just as well.
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            stop();
        });

        let began = Instant::now();
        let cluster = self.builder().start()?;
        for topic in &self.topic {
            cluster.create_topic(topic, 4)?;
        }
        self.print_variables(&cluster);
        eprintln!(
            "RocketMQ {} is up after {:.1?}, in {}. Ctrl-C stops it.",
            self.version,
            began.elapsed(),
            cluster.folder().display()
        );
        Ok(stopped.recv()?)
    }

    fn builder(&self) -> Builder {
        let mut builder =
            Cluster::builder(self.version).brokers(self.brokers).name_servers(self.name_servers);
        for (key, value) in &self.broker_property {
            builder = builder.broker_property(key, value);
        }
        for (key, value) in &self.name_server_property {
            builder = builder.name_server_property(key, value);
        }
        if let Some(topic) = &self.acl {
            builder = builder.acl(topic);
        }
        if let Some(replication) = self.replication {
            builder = builder.replication(replication);
        }
        if let Some(tls) = self.tls {
            builder = builder.tls(tls);
        }
        if self.proxy {
            builder = builder.proxy();
        }
        if self.benchmark {
            builder = builder.benchmark();
        }
        builder
    }

    fn print_variables(&self, cluster: &Cluster) {
        println!("NAMESRV_ADDR={}", cluster.name_servers());
        if let Some(proxy) = cluster.proxy() {
            println!("PROXY_ADDR={}", proxy.address());
        }
        if self.acl.is_some() {
            println!("RMQ_ACCESS_KEY={}", Account::PUBLISHER.access_key);
            println!("RMQ_SECRET_KEY={}", Account::PUBLISHER.secret_key);
        }
        if let Some(files) = cluster.certificates() {
            println!("TLS_CA={}", files.ca.display());
            println!("TLS_CERTIFICATE={}", files.client_certificate.display());
            println!("TLS_KEY={}", files.client_key.display());
        }
    }
}

fn property(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

fn record(versions: &[Version]) -> Result<(), Box<dyn Error>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../rmq-proto/tests/golden");
    fs::create_dir_all(&folder)?;
    for &version in versions {
        for format in Format::ALL {
            let name = format!("{version}-{}.jsonl", format.as_str());
            let lines = golden::record(version, format)?;
            fs::write(folder.join(&name), &lines)?;
            println!("{name}: {} frames", lines.lines().count());
        }
    }
    Ok(())
}
