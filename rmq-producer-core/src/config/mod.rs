//! What a user can set.

#[cfg(feature = "driver")]
mod env;
#[cfg(feature = "driver")]
mod lease;
mod limits;
mod settings;
#[cfg(feature = "serde")]
mod spelling;
#[cfg(feature = "tls")]
mod tls;

use std::sync::Arc;
use std::time::Duration;

use rmq_proto::compress::Codec;
use rmq_proto::frame::Format;
use rmq_proto::{Credentials, ResponseCode};

#[cfg(feature = "driver")]
pub use lease::Lease;
#[cfg(feature = "driver")]
pub(crate) use lease::Provider;
pub(crate) use limits::MAX_DURATION;
pub(crate) use settings::Settings;
#[cfg(feature = "tls")]
pub(crate) use tls::Pem;
#[cfg(feature = "tls")]
pub use tls::Tls;

use crate::intercept::{Hook, Interceptor, StatefulInterceptor};
#[cfg(feature = "driver")]
use crate::socket::Socket;
use crate::user_code::UserCode;

#[cfg(feature = "driver")]
pub(crate) type AddressRewrite =
    dyn Fn(&str, &rmq_proto::Address) -> rmq_proto::Address + Send + Sync;
#[cfg(feature = "driver")]
pub(crate) type Dialer = dyn Fn(&rmq_proto::Address) -> Dialing + Send + Sync;
#[cfg(feature = "driver")]
type Dialing =
    std::pin::Pin<Box<dyn Future<Output = std::io::Result<Box<dyn Socket + Send>>> + Send>>;

/// A producer's settings. They are checked when the producer is made.
///
/// With the `serde` feature a `Config` can be deserialized: keys are the names of the setters,
/// durations are text such as `"3s"`, sizes are numbers or text such as `"64MiB"`, `name_servers`
/// is text or a list, and an unknown key is an error.
///
/// ```
/// # use std::time::Duration;
/// # use rmq_producer_core::Config;
/// let config = Config::new("orders-service", "ns1.test:9876;ns2.test:9876")
///     .timeout(Duration::from_secs(5))
///     .namespace("staging");
/// ```
#[derive(Debug, Clone)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(default = "Config::unnamed", deny_unknown_fields))]
#[must_use]
pub struct Config {
    pub(crate) group: String,
    #[cfg_attr(feature = "serde", serde(deserialize_with = "spelling::address_list"))]
    pub(crate) name_servers: String,
    #[cfg_attr(not(feature = "discovery"), cfg_attr(feature = "serde", serde(skip)))]
    pub(crate) discovery_url: Option<String>,
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    pub(crate) discovery_interval: Duration,
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    pub(crate) route_refresh_interval: Duration,
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    pub(crate) heartbeat_interval: Duration,

    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    pub(crate) timeout: Duration,
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    pub(crate) attempt_timeout: Option<Duration>,
    pub(crate) max_attempts: u8,
    pub(crate) retry_not_durable: bool,
    pub(crate) retry_codes: Vec<ResponseCode>,
    pub(crate) fault_tolerance: bool,

    pub(crate) merge: bool,
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    pub(crate) linger: Duration,
    #[cfg_attr(feature = "serde", serde(deserialize_with = "spelling::size"))]
    pub(crate) max_merge_bytes: usize,
    pub(crate) max_held_messages: usize,
    #[cfg_attr(feature = "serde", serde(deserialize_with = "spelling::size"))]
    pub(crate) max_held_bytes: usize,
    #[cfg_attr(feature = "serde", serde(deserialize_with = "spelling::size"))]
    pub(crate) max_body_size: usize,
    pub(crate) max_concurrent_checks: usize,
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    pub(crate) check_timeout: Duration,

    pub(crate) compress: bool,
    pub(crate) codec: Codec,
    pub(crate) compression_level: Option<u8>,
    #[cfg_attr(feature = "serde", serde(deserialize_with = "spelling::size"))]
    pub(crate) compression_threshold: usize,

    pub(crate) namespace: Option<String>,
    pub(crate) namespace_v2: Option<String>,
    pub(crate) instance_name: String,
    pub(crate) unit_name: Option<String>,
    pub(crate) unit_mode: bool,
    pub(crate) zone: Option<String>,
    pub(crate) vip_channel: bool,
    pub(crate) new_topic_queues: u32,
    pub(crate) header_format: Format,
    pub(crate) trace: Trace,

    pub(crate) credentials: Option<Credentials>,
    #[cfg(feature = "driver")]
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) credentials_provider: Option<UserCode<Provider>>,
    #[cfg(feature = "tls")]
    pub(crate) tls: Option<Tls>,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) interceptors: Vec<Hook>,
    #[cfg(feature = "driver")]
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) rewrite_address: Option<UserCode<AddressRewrite>>,
    #[cfg(feature = "driver")]
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) dialer: Option<UserCode<Dialer>>,
}

/// Where trace records go.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Trace {
    /// Nowhere.
    Off,
    /// To `RMQ_SYS_TRACE_TOPIC`, which a broker has when `traceTopicEnable` is set.
    On,
    /// To this topic. No namespace is applied to it.
    Topic(String),
    /// To `rmq_sys_TRACE_DATA_<region>`: Java's access channel `CLOUD`.
    Cloud,
}

impl Config {
    /// Default settings for producer `group`, with name servers as `host:port;host:port`.
    pub fn new(group: impl Into<String>, name_servers: impl Into<String>) -> Self {
        Self { group: group.into(), name_servers: name_servers.into(), ..Self::unnamed() }
    }

    fn unnamed() -> Self {
        Self {
            group: String::new(),
            name_servers: String::new(),
            discovery_url: None,
            discovery_interval: Duration::from_mins(2),
            route_refresh_interval: Duration::from_secs(30),
            heartbeat_interval: Duration::from_secs(30),
            timeout: Duration::from_secs(3),
            attempt_timeout: None,
            max_attempts: 3,
            retry_not_durable: false,
            retry_codes: Vec::new(),
            fault_tolerance: true,
            merge: true,
            linger: Duration::ZERO,
            max_merge_bytes: 128 << 10,
            max_held_messages: 1 << 16,
            max_held_bytes: 64 << 20,
            max_body_size: 4 << 20,
            max_concurrent_checks: 8,
            check_timeout: Duration::from_secs(30),
            compress: true,
            codec: Codec::Zlib,
            compression_level: None,
            compression_threshold: 4 << 10,
            namespace: None,
            namespace_v2: None,
            instance_name: "rmq".to_owned(),
            unit_name: None,
            unit_mode: false,
            zone: None,
            vip_channel: false,
            new_topic_queues: 4,
            header_format: Format::Binary,
            trace: Trace::Off,
            credentials: None,
            #[cfg(feature = "driver")]
            credentials_provider: None,
            #[cfg(feature = "tls")]
            tls: None,
            interceptors: Vec::new(),
            #[cfg(feature = "driver")]
            rewrite_address: None,
            #[cfg(feature = "driver")]
            dialer: None,
        }
    }

    /// Fetches the name servers from this `http://` URL, whose reply starts with a list of them.
    ///
    /// The list given to [`new`](Self::new) may then be empty. It serves until the first reply,
    /// and after that the last good reply serves until the next.
    #[cfg(feature = "discovery")]
    pub fn discovery_url(self, url: impl Into<String>) -> Self {
        Self { discovery_url: Some(url.into()), ..self }
    }

    /// How often the discovery URL is fetched. Default: 2 minutes.
    #[cfg(feature = "discovery")]
    pub fn discovery_interval(self, discovery_interval: Duration) -> Self {
        Self { discovery_interval, ..self }
    }

    /// How often routes are looked up again. A failed send also causes it. Default: 30 s.
    pub fn route_refresh_interval(self, route_refresh_interval: Duration) -> Self {
        Self { route_refresh_interval, ..self }
    }

    /// How often each connected broker gets a heartbeat. Brokers hang up 120 s after the last
    /// one, so this may be at most 100 s. Default: 30 s.
    pub fn heartbeat_interval(self, heartbeat_interval: Duration) -> Self {
        Self { heartbeat_interval, ..self }
    }

    /// A message's whole time: queueing, lookup, connecting, writing and every attempt. It also
    /// bounds each other request to a server. Default: 3 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How long a silent broker is waited for while another could take the message. Less means
    /// quicker failover and more duplicates. Default: 55% of the timeout.
    pub fn attempt_timeout(self, timeout: Duration) -> Self {
        Self { attempt_timeout: Some(timeout), ..self }
    }

    /// How often a message is tried, the first time included. A failed connect does not count, nor
    /// does a refusal by a broker that is no longer the master. Default: 3.
    pub fn max_attempts(self, max_attempts: u8) -> Self {
        Self { max_attempts, ..self }
    }

    /// Tries another broker when one stored a message but could not flush or replicate it (codes
    /// 10 to 12). That makes a duplicate for certain. Default: off.
    pub fn retry_not_durable(self, retry_not_durable: bool) -> Self {
        Self { retry_not_durable, ..self }
    }

    /// Also tries again after these response codes, for brokers with codes of their own. Half
    /// messages are not affected. Default: none.
    pub fn retry_codes(self, codes: impl IntoIterator<Item = ResponseCode>) -> Self {
        Self { retry_codes: codes.into_iter().collect(), ..self }
    }

    /// Keeps away from slow and failing brokers for a few seconds. Default: on.
    pub fn fault_tolerance(self, fault_tolerance: bool) -> Self {
        Self { fault_tolerance, ..self }
    }

    /// Lets messages that wait for the same destination leave as one request. Default: on.
    pub fn merge(self, merge: bool) -> Self {
        Self { merge, ..self }
    }

    /// Holds a message this long for others to join it. That trades delay for fewer requests at
    /// low rates; at high rates messages merge without it. Default: zero.
    pub fn linger(self, linger: Duration) -> Self {
        Self { linger, ..self }
    }

    /// The largest body of a merged request, at most 1 MiB. Default: 128 KiB.
    pub fn max_merge_bytes(self, max_merge_bytes: usize) -> Self {
        Self { max_merge_bytes, ..self }
    }

    /// How many messages may be unsettled, or wait for a callback. Default: 65,536.
    pub fn max_held_messages(self, max_held_messages: usize) -> Self {
        Self { max_held_messages, ..self }
    }

    /// How many bytes those messages may hold. A larger message goes alone. Default: 64 MiB.
    pub fn max_held_bytes(self, max_held_bytes: usize) -> Self {
        Self { max_held_bytes, ..self }
    }

    /// The largest body before compression, and the largest explicit batch. Match it to the
    /// brokers' `maxMessageSize`, up to 15 MiB. Default: 4 MiB.
    pub fn max_body_size(self, max_body_size: usize) -> Self {
        Self { max_body_size, ..self }
    }

    /// How many transaction checks may run at once, at most 256. Default: 8.
    pub fn max_concurrent_checks(self, max_concurrent_checks: usize) -> Self {
        Self { max_concurrent_checks, ..self }
    }

    /// How long a checker may take before its answer counts as unknown, so that one which hangs
    /// does not keep the others out. Default: 30 s.
    #[cfg(feature = "driver")]
    pub fn check_timeout(self, check_timeout: Duration) -> Self {
        Self { check_timeout, ..self }
    }

    /// Compresses large bodies, where that saves an eighth. Default: on.
    pub fn compress(self, compress: bool) -> Self {
        Self { compress, ..self }
    }

    /// The compression format. Consumers before 4.9.4 read only the default, zlib.
    pub fn codec(self, codec: Codec) -> Self {
        Self { codec, ..self }
    }

    /// One of the codec's [levels](Codec::levels). Default: [`Codec::default_level`].
    pub fn compression_level(self, level: u8) -> Self {
        Self { compression_level: Some(level), ..self }
    }

    /// The smallest body that is compressed. Default: 4 KiB.
    pub fn compression_threshold(self, compression_threshold: usize) -> Self {
        Self { compression_threshold, ..self }
    }

    /// Puts the group and every topic into a v1 namespace, as `namespace%name`. Results show the
    /// bare names. Default: that of an `MQ_INST_…` name server, or none.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self { namespace: Some(namespace.into()), ..self }
    }

    /// Names a v2 namespace in every request, for the server to apply.
    pub fn namespace_v2(self, namespace: impl Into<String>) -> Self {
        Self { namespace_v2: Some(namespace.into()), ..self }
    }

    /// Starts the client id that admin tools show. Random digits follow it. Default: `rmq`.
    pub fn instance_name(self, name: impl Into<String>) -> Self {
        Self { instance_name: name.into(), ..self }
    }

    /// Ends the client id, and selects the unit's own list at the discovery URL.
    pub fn unit_name(self, name: impl Into<String>) -> Self {
        Self { unit_name: Some(name.into()), ..self }
    }

    /// Marks topics that a send creates as unit topics. Default: off.
    pub fn unit_mode(self, unit_mode: bool) -> Self {
        Self { unit_mode, ..self }
    }

    /// Asks 5.x name servers for the brokers of this zone only.
    pub fn zone(self, zone: impl Into<String>) -> Self {
        Self { zone: Some(zone.into()), ..self }
    }

    /// Connects to brokers two ports below the one that they advertise. Default: off.
    pub fn vip_channel(self, vip_channel: bool) -> Self {
        Self { vip_channel, ..self }
    }

    /// How many queues each broker gives a topic that a send creates. Default: 4.
    pub fn new_topic_queues(self, new_topic_queues: u32) -> Self {
        Self { new_topic_queues, ..self }
    }

    /// How request headers are spelled. Default: binary.
    pub fn header_format(self, header_format: Format) -> Self {
        Self { header_format, ..self }
    }

    /// Reports each stored message and each ended transaction to a trace topic. Default: off.
    pub fn trace(self, trace: Trace) -> Self {
        Self { trace, ..self }
    }

    /// Signs every request, for clusters with ACL.
    pub fn credentials(self, credentials: Credentials) -> Self {
        Self { credentials: Some(credentials), ..self }
    }

    /// Signs with what `provide` gives, and asks it again when half of that [`Lease`] has passed.
    ///
    /// It runs on a thread where it may block, one call at a time, so give its own I/O a timeout.
    /// After an error or a panic it is asked again, and the last credentials stay in use. Calls wait
    /// for the first ones within their deadlines, unless [`credentials`](Self::credentials) are set.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use rmq_producer_core::{Config, Credentials, Lease};
    /// let config = Config::new("checkout", "127.0.0.1:9876").credentials_provider(|| {
    ///     let secret = std::fs::read_to_string("/run/secrets/rocketmq")?;
    ///     let credentials = Credentials::new("checkout", secret.trim());
    ///     std::io::Result::Ok(Lease::new(credentials, Duration::from_mins(10)))
    /// });
    /// ```
    #[cfg(feature = "driver")]
    pub fn credentials_provider<E: std::fmt::Display>(
        self,
        provide: impl Fn() -> Result<Lease, E> + Send + Sync + 'static,
    ) -> Self {
        let provide = move || provide().map_err(|error| format!("{error:#}"));
        Self { credentials_provider: Some(UserCode(Arc::new(provide))), ..self }
    }

    /// Speaks TLS, and nothing else, to name servers and brokers.
    #[cfg(feature = "tls")]
    pub fn tls(self, tls: Tls) -> Self {
        Self { tls: Some(tls), ..self }
    }

    /// Adds an interceptor. They run in the order that they were added.
    pub fn interceptor(mut self, interceptor: impl Interceptor) -> Self {
        self.interceptors.push(Hook::Plain(UserCode(Arc::new(interceptor))));
        self
    }

    /// Adds an interceptor that keeps state for each message. It takes its turn among the others.
    pub fn stateful_interceptor(mut self, interceptor: impl StatefulInterceptor) -> Self {
        self.interceptors.push(Hook::stateful(interceptor));
        self
    }

    /// Maps a broker's name and advertised address to the address to connect to: for brokers in
    /// containers or behind NAT. It runs at each connect, off the I/O path.
    #[cfg(feature = "driver")]
    pub fn rewrite_address(
        self,
        rewrite: impl Fn(&str, &rmq_proto::Address) -> rmq_proto::Address + Send + Sync + 'static,
    ) -> Self {
        Self { rewrite_address: Some(UserCode(Arc::new(rewrite))), ..self }
    }

    /// Opens connections to name servers and brokers with `dial`, in place of DNS and TCP: for a
    /// tunnel, or for servers in memory.
    ///
    /// It gets the [rewritten](Self::rewrite_address) address, and TLS runs over what it gives.
    /// Like a runtime's own sockets, `dial`, its future and its socket run on the producer's task,
    /// and must neither block nor panic.
    #[cfg(feature = "driver")]
    pub fn dialer<F, S: Socket + Send>(
        self,
        dial: impl Fn(&rmq_proto::Address) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = std::io::Result<S>> + Send + 'static,
    {
        let dial = move |address: &rmq_proto::Address| -> Dialing {
            let dialing = dial(address);
            Box::pin(async { Ok(Box::new(dialing.await?) as _) })
        };
        Self { dialer: Some(UserCode(Arc::new(dial))), ..self }
    }
}
