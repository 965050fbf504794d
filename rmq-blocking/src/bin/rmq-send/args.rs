//! The command line and the environment, and the settings that they make.

use std::ffi::OsString;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use bytesize::ByteSize;
use clap::{Parser, ValueEnum};
use rmq_blocking::{Codec, Config, ConfigError, Queue, Tls, Trace};

use crate::rewrite::{self, Rewrite};
use crate::with::With;

const AFTER_HELP: &str = "\
Examples:
  rmq-send -n 127.0.0.1:9876 -t orders --check
  rmq-send -n 127.0.0.1:9876 -t orders 'first message' 'second message'
  rmq-send -n 127.0.0.1:9876 -t orders --tag import --json < orders.jsonl > receipts.jsonl
  tail -f audit.log | rmq-send -t audit --ordering-key host-7
  rmq-send -t invoices --file march.pdf --file april.pdf
  rmq-send --envelope --rate 500 < export.jsonl

Environment:
  NAMESRV_ADDR                    Used with neither --name-server nor --discovery-url
  RMQ_ACCESS_KEY, RMQ_SECRET_KEY  The account, for clusters with ACL. Set both or neither
  RMQ_SECURITY_TOKEN              The token that goes with temporary keys

Exit status:
  0  Every message was acknowledged; with --check, every server can be used
  1  A message failed, or the run was cut short
  2  Wrong usage; nothing was sent

Ctrl-C stops reading, and waits for the messages already accepted. A second one quits at once.";

/// Sends each BODY, or else each line of standard input, as a RocketMQ message.
///
/// Lines are sent as they arrive, many at a time. Blank lines are skipped, and line endings and a
/// byte-order mark are dropped; UTF-16 that has such a mark is sent as UTF-8. All other bytes are
/// sent as they are, but input that is not lines of text is refused. Each failure is shown with its
/// line number and whether the message may be stored all the same.
#[derive(Debug, Parser)]
#[command(name = "rmq-send", version, verbatim_doc_comment, after_help = AFTER_HELP)]
pub(crate) struct Args {
    /// The messages. With none, standard input is read
    #[arg(value_name = "BODY")]
    pub(crate) bodies: Vec<OsString>,
    /// The topic to send to
    #[arg(short, long, required_unless_present = "envelope")]
    pub(crate) topic: Option<String>,
    /// Send this whole file as one message; may be repeated; '-' is standard input
    #[arg(short, long = "file", value_name = "PATH", conflicts_with_all = ["bodies", "envelope"])]
    pub(crate) files: Vec<PathBuf>,
    /// Read each line as a JSON object: body or body_base64, and any of topic, tag, keys,
    /// properties, id, ordering_key, message_group and delay. Options give the defaults
    #[arg(long)]
    pub(crate) envelope: bool,
    /// Send at most this many messages a second
    #[arg(long, value_name = "N")]
    pub(crate) rate: Option<NonZeroU32>,
    /// Send nothing; report on each name server and each of the topic's brokers
    #[arg(long, conflicts_with_all = ["bodies", "files", "envelope", "json"])]
    pub(crate) check: bool,
    /// Print one JSON line for each message, in input order
    #[arg(long)]
    pub(crate) json: bool,

    /// Name servers, as 'host:port;host:port'. Default: NAMESRV_ADDR
    #[arg(short, long, value_name = "LIST", help_heading = "Cluster")]
    name_server: Option<String>,
    /// Fetch the name servers from this http:// URL
    #[arg(long, value_name = "URL", help_heading = "Cluster")]
    pub(crate) discovery_url: Option<String>,
    /// The producer group
    #[arg(short, long, default_value = "rmq-send", help_heading = "Cluster")]
    group: String,
    /// The namespace of the topic and the group
    #[arg(long, help_heading = "Cluster")]
    namespace: Option<String>,
    /// The time that each message has, retries included
    #[arg(long, value_name = "DURATION", default_value = "3s", help_heading = "Cluster")]
    timeout: humantime::Duration,
    /// How often each message is tried, the first time included. Default: 3
    #[arg(long, value_name = "N", help_heading = "Cluster")]
    max_attempts: Option<u8>,
    /// Connect to TO, a host or host:port, instead of the address that a broker advertises. FROM
    /// is a broker's name, host or host:port; without it, every broker. May be repeated
    #[arg(long = "rewrite-address", value_name = "[FROM=]TO", help_heading = "Cluster")]
    pub(crate) rewrites: Vec<Rewrite>,
    /// Report each message to the cluster's trace topic
    #[arg(long, help_heading = "Cluster")]
    trace: bool,

    /// A tag for consumers to filter on
    #[arg(long, help_heading = "Every message")]
    pub(crate) tag: Option<String>,
    /// A key to look messages up by; may be repeated
    #[arg(short, long = "key", value_name = "KEY", help_heading = "Every message")]
    pub(crate) keys: Vec<String>,
    /// A user property; may be repeated
    #[arg(short, long = "property", value_name = "NAME=VALUE", help_heading = "Every message")]
    #[arg(value_parser = parse_property)]
    pub(crate) properties: Vec<(String, String)>,
    /// Store in input order, in this key's queue, and stop at the first failure
    #[arg(long, value_name = "KEY", group = "placement", help_heading = "Every message")]
    pub(crate) ordering_key: Option<String>,
    /// As --ordering-key, for the FIFO topics of RocketMQ 5
    #[arg(long, value_name = "KEY", group = "placement", help_heading = "Every message")]
    pub(crate) message_group: Option<String>,
    /// Send to this queue and no other, such as broker-a:0
    #[arg(long, value_name = "BROKER:ID", group = "placement", help_heading = "Every message")]
    #[arg(value_parser = parse_queue)]
    pub(crate) queue: Option<Queue>,
    /// Delay delivery by one of the broker's levels, 1 (1s) to 18 (2h)
    #[arg(long, value_name = "N", conflicts_with = "delay", help_heading = "Every message")]
    pub(crate) delay_level: Option<u8>,
    /// Delay delivery by this long, such as 30s or 2h; needs 5.x brokers
    #[arg(long, value_name = "DURATION", help_heading = "Every message")]
    pub(crate) delay: Option<humantime::Duration>,

    /// For bodies from 4 KiB; consumers before 4.9.4 cannot read lz4 or zstd
    #[arg(long, value_name = "CODEC", default_value = "zlib", help_heading = "Size")]
    compression: Compression,
    /// One of the codec's levels; higher is smaller and slower
    #[arg(long, value_name = "N", help_heading = "Size")]
    compression_level: Option<u8>,
    /// The longest message; match it to the brokers' maxMessageSize
    #[arg(long, value_name = "SIZE", default_value = "4MiB", help_heading = "Size")]
    #[arg(value_parser = parse_size)]
    pub(crate) max_body_size: usize,

    #[command(flatten, next_help_heading = "TLS")]
    tls: Option<TlsArgs>,
}

#[derive(Debug, clap::Args)]
struct TlsArgs {
    /// Use TLS, and verify certificates; each option below implies this
    #[arg(long)]
    tls: bool,
    /// Trust the authorities in this PEM file instead of the system's
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Present the client certificate in this PEM file
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The PEM file with that certificate's private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Expect this name in certificates instead of each server's host
    #[arg(long, value_name = "NAME")]
    tls_server_name: Option<String>,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Compression {
    Zlib,
    Lz4,
    Zstd,
    None,
}

/// What is wrong with a command line that parses.
#[derive(Debug, thiserror::Error)]
pub(crate) enum UsageError {
    #[error(
        "no name server is given; pass --name-server HOST:PORT or --discovery-url URL, or set NAMESRV_ADDR"
    )]
    NoNameServer,
    #[error("{}: {}", option_for(.0.setting), .0.reason)]
    Setting(ConfigError),
    #[error("--file {}: {cause}", .path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("--file - is given twice, but standard input can be read only once")]
    StdinTwice,
}

impl Args {
    pub(crate) fn config(&self) -> Result<Config, UsageError> {
        let name_servers = self.name_servers();
        if name_servers.trim().is_empty() && self.discovery_url.is_none() {
            return Err(UsageError::NoNameServer);
        }
        let config = self.config_for(name_servers).map_err(UsageError::Setting)?;
        Ok(config.with(&self.discovery_url, Config::discovery_url))
    }

    /// The list of name servers, which may be empty.
    pub(crate) fn name_servers(&self) -> String {
        match (&self.name_server, &self.discovery_url) {
            (Some(list), _) => list.clone(),
            // The environment may name another cluster than the URL does.
            (None, Some(_)) => String::new(),
            (None, None) => env::var_os("NAMESRV_ADDR").unwrap_or_default().display().to_string(),
        }
    }

    /// The settings, with these name servers and no others.
    pub(crate) fn config_for(&self, name_servers: String) -> Result<Config, ConfigError> {
        let rewrites = Some(self.rewrites.clone()).filter(|rewrites| !rewrites.is_empty());
        let config = Config::new(&self.group, name_servers)
            .credentials_from_env()?
            .timeout(self.timeout.into())
            .max_body_size(self.max_body_size)
            .trace(if self.trace { Trace::On } else { Trace::Off })
            .with(self.max_attempts, Config::max_attempts)
            .with(self.namespace.as_ref(), Config::namespace)
            .with(self.compression_level, Config::compression_level)
            .with(self.tls.as_ref().map(TlsArgs::settings), Config::tls)
            .with(rewrites, |config, rewrites| {
                config.rewrite_address(move |broker, advertised| {
                    rewrite::apply(&rewrites, broker, advertised)
                })
            });
        Ok(match self.compression {
            Compression::Zlib => config.codec(Codec::Zlib),
            Compression::Lz4 => config.codec(Codec::Lz4),
            Compression::Zstd => config.codec(Codec::Zstd),
            Compression::None => config.compress(false),
        })
    }

    /// Finds a mistyped path before anything is sent. Opening it would upset a named pipe.
    pub(crate) fn check_files(&self) -> Result<(), UsageError> {
        if self.files.iter().filter(|path| is_stdin(path)).count() > 1 {
            return Err(UsageError::StdinTwice);
        }
        for path in self.files.iter().filter(|path| !is_stdin(path)) {
            let cause = match fs::metadata(path) {
                Ok(metadata) if metadata.is_dir() => io::ErrorKind::IsADirectory.into(),
                Ok(_) => continue,
                Err(error) => error,
            };
            return Err(UsageError::File { path: path.clone(), cause });
        }
        Ok(())
    }

    /// Whether all messages are in one order, so that the first failure ends the run.
    pub(crate) fn has_one_order(&self) -> bool {
        !self.envelope && (self.ordering_key.is_some() || self.message_group.is_some())
    }
}

impl TlsArgs {
    fn settings(&self) -> Tls {
        let identity = self.tls_cert.as_ref().zip(self.tls_key.as_ref());
        Tls::new()
            .with(&self.tls_ca, Tls::ca_file)
            .with(&self.tls_server_name, Tls::server_name)
            .with(identity, |tls, (chain, key)| tls.identity_files(chain, key))
    }
}

pub(crate) fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// The option behind one of [`Config`]'s settings.
fn option_for(setting: &str) -> String {
    match setting {
        "name_servers" => "--name-server".to_owned(),
        "credentials" => setting.to_owned(),
        _ => format!("--{}", setting.replace('_', "-")),
    }
}

fn parse_property(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

fn parse_queue(text: &str) -> Result<Queue, &'static str> {
    let queue = text.rsplit_once(':').filter(|(broker, _)| !broker.is_empty());
    let queue = queue.and_then(|(broker, id)| Some(Queue::new(broker, id.parse().ok()?)));
    queue.ok_or("expected a broker's name and a queue's number, such as broker-a:0")
}

fn parse_size(text: &str) -> Result<usize, String> {
    text.parse().map(|ByteSize(bytes)| bytes.try_into().unwrap_or(usize::MAX))
}
