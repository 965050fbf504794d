//! Routes: which brokers hold a topic, and which of its queues take messages.

use std::collections::BTreeMap;
use std::ops::Range;

use jsonc_parser::ParseOptions;
use serde::{Deserialize, Deserializer, de};

use crate::address::Address;
use crate::error::DecodeError;

/// The largest route body that is read.
pub const MAX_ROUTE_SIZE: usize = 4 << 20;
/// The most writable queues that a topic may have.
pub const MAX_QUEUES: usize = 1 << 16;
/// The most brokers that a route may name.
pub const MAX_BROKERS: usize = 1024;

const MASTER_ID: i64 = 0;
const PERM_WRITE: i32 = 2;

/// Strict JSON but for bare keys, which is how fastjson writes a map of integers.
const SYNTAX: ParseOptions = ParseOptions {
    allow_loose_object_property_names: true,
    allow_comments: false,
    allow_trailing_commas: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

/// What a producer needs of a topic's route.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Route {
    /// The brokers that have a master, sorted by name.
    pub masters: Vec<Master>,
    /// The publish list, in the order that Java gives it.
    pub queues: Vec<RouteQueue>,
    /// Whether queue ids are logical ones, which keep their meaning when they change broker.
    pub is_static: bool,
    /// The whole publish list, if `orderTopicConf` or a static topic fixes it. Unlike
    /// [`queues`](Self::queues), it keeps its length while a broker is away.
    pub fixed_queues: Vec<FixedQueue>,
    /// The brokers that have replicas but no master.
    pub masterless: Vec<String>,
}

/// One entry of a fixed publish list.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FixedQueue {
    /// The broker's name. A static topic's mapping is lost with its broker, and so is this.
    pub broker: Option<String>,
    /// The queue's id.
    pub id: u32,
}

/// The master of one broker name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Master {
    /// The broker's name.
    pub name: String,
    /// The cluster that it belongs to.
    pub cluster: String,
    /// Where it says that it listens.
    pub address: Address,
}

/// One entry of the publish list.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RouteQueue {
    /// An index into [`Route::masters`].
    pub master: usize,
    /// The queue's id.
    pub id: u32,
}

/// Whose route a name server was asked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RouteSource {
    /// The topic's own.
    Own,
    /// That of [`DEFAULT_TOPIC`](crate::name::DEFAULT_TOPIC), for a topic that does not exist yet.
    Borrowed {
        /// How many queues each broker will be asked to create.
        queues: u32,
    },
}

impl Route {
    /// Reads a route as any server version spells it. Queues with no master are left out.
    pub fn decode(body: &[u8], source: RouteSource) -> Result<Self, DecodeError> {
        DecodeError::check_limit("route size", body.len(), MAX_ROUTE_SIZE)?;
        let text = str::from_utf8(body).map_err(|error| DecodeError::invalid("route", error))?;
        let WithPath(data): WithPath<RouteData> = jsonc_parser::parse_to_serde_value(text, &SYNTAX)
            .map_err(|error| DecodeError::invalid("route", error))?;

        let has_master = |broker: &&BrokerData| broker.broker_addrs.contains_key(&MASTER_ID);
        let masterless = data.broker_datas.iter().filter(|broker| !has_master(broker));
        let masterless = masterless.map(|broker| broker.broker_name.clone()).collect();
        let mut route =
            Self { masters: masters(data.broker_datas)?, masterless, ..Self::default() };
        let order = data.order_topic_conf.unwrap_or_default();
        let mappings = data.topic_queue_mapping_by_broker.unwrap_or_default();
        if !order.is_empty() {
            route.list_in_order(&order)?;
        } else if !mappings.is_empty() {
            route.list_logical(mappings.into_values().collect())?;
        } else {
            route.list_writable(data.queue_datas, source)?;
        }
        Ok(route)
    }

    /// `orderTopicConf`, such as `a:4;b:8`, overrides both order and permissions.
    fn list_in_order(&mut self, order: &str) -> Result<(), DecodeError> {
        for item in order.split(';').map(str::trim).filter(|item| !item.is_empty()) {
            let parsed = item.rsplit_once(':').and_then(|(name, n)| Some((name, n.parse().ok()?)));
            let (broker, count) = parsed.ok_or_else(|| {
                DecodeError::invalid("orderTopicConf", "an item is not `broker:count`")
            })?;
            self.list_fixed(Some(broker), 0..count)?;
        }
        Ok(())
    }

    /// A static topic: each logical queue is where the newest mapping puts it.
    fn list_logical(&mut self, mut mappings: Vec<Mapping>) -> Result<(), DecodeError> {
        self.is_static = true;
        mappings.sort_by_key(|mapping| mapping.epoch);
        let mut hosts = BTreeMap::new();
        for mapping in &mappings {
            hosts.extend(mapping.curr_id_map.keys().map(|id| (*id, &mapping.bname)));
        }
        let known = hosts.last_key_value().map_or(0, |(id, _)| id.saturating_add(1));
        let total = mappings.iter().map(|mapping| mapping.total_queues).fold(known, u32::max);
        let host = |id| hosts.get(&id).map(|broker| broker.as_str());
        (0..total).try_for_each(|id| self.list_fixed(host(id), id..id + 1))
    }

    fn list_fixed(&mut self, broker: Option<&str>, ids: Range<u32>) -> Result<(), DecodeError> {
        let total = self.fixed_queues.len().saturating_add(ids.len());
        DecodeError::check_limit("queue count", total, MAX_QUEUES)?;
        DecodeError::check_limit("broker name", broker.map_or(0, str::len), 255)?;
        let queue = |id| FixedQueue { broker: broker.map(Into::into), id };
        self.fixed_queues.extend(ids.clone().map(queue));
        broker.map_or(Ok(()), |broker| self.list(broker, ids))
    }

    fn list_writable(
        &mut self,
        mut queues: Vec<QueueData>,
        source: RouteSource,
    ) -> Result<(), DecodeError> {
        queues.sort_by(|a, b| a.broker_name.cmp(&b.broker_name));
        for data in queues.iter().filter(|data| data.perm & PERM_WRITE != 0) {
            let count = |count: i32| u32::try_from(count).unwrap_or(0);
            let count = match source {
                RouteSource::Own => count(data.write_queue_nums),
                RouteSource::Borrowed { queues } => {
                    count(data.read_queue_nums.min(data.write_queue_nums)).min(queues)
                }
            };
            self.list(&data.broker_name, 0..count)?;
        }
        Ok(())
    }

    fn list(&mut self, broker: &str, ids: Range<u32>) -> Result<(), DecodeError> {
        if let Ok(master) = self.masters.binary_search_by_key(&broker, |master| &master.name) {
            let total = self.queues.len().saturating_add(ids.len());
            DecodeError::check_limit("queue count", total, MAX_QUEUES)?;
            self.queues.extend(ids.map(|id| RouteQueue { master, id }));
        }
        Ok(())
    }
}

fn masters(brokers: Vec<BrokerData>) -> Result<Vec<Master>, DecodeError> {
    DecodeError::check_limit("broker count", brokers.len(), MAX_BROKERS)?;
    let mut masters = BTreeMap::new();
    let mut bad_address = None;
    for broker in brokers {
        DecodeError::check_limit("broker name", broker.broker_name.len(), 255)?;
        match broker.broker_addrs.get(&MASTER_ID).map(|address| address.parse()) {
            Some(Ok(address)) => {
                let (name, cluster) = (broker.broker_name, broker.cluster.unwrap_or_default());
                masters.insert(name.clone(), Master { name, cluster, address });
            }
            Some(Err(error)) => bad_address = Some((broker.broker_name, error)),
            None => {}
        }
    }
    // One broker that is set up wrongly must not take the others with it.
    match bad_address {
        Some((name, error)) if masters.is_empty() => {
            Err(DecodeError::invalid("route", format!("brokerAddrs of broker {name:?}: {error}")))
        }
        _ => Ok(masters.into_values().collect()),
    }
}

/// The index that Java's `SelectMessageQueueByHash` gives a string key among `queue_count` queues,
/// or `None` when there are none.
pub fn index_for_key(key: &str, queue_count: usize) -> Option<usize> {
    crate::QueueHash::of_key(key).index(queue_count)
}

/// A `T` whose errors name the field at fault.
struct WithPath<T>(T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for WithPath<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        serde_path_to_error::deserialize(deserializer).map(Self).map_err(|error| {
            // A key in the path is the server's text, of any length.
            match error.path().iter().len() {
                0 => error.into_inner(),
                _ => {
                    let (path, cause) = (error.path().to_string(), error.inner().to_string());
                    de::Error::custom(format_args!("{path:.200}: {cause:.300}"))
                }
            }
        })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RouteData {
    #[serde(default)]
    broker_datas: Vec<BrokerData>,
    #[serde(default)]
    queue_datas: Vec<QueueData>,
    order_topic_conf: Option<String>,
    topic_queue_mapping_by_broker: Option<BTreeMap<String, Mapping>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BrokerData {
    broker_name: String,
    cluster: Option<String>,
    #[serde(default)]
    broker_addrs: BTreeMap<i64, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct QueueData {
    broker_name: String,
    perm: i32,
    read_queue_nums: i32,
    write_queue_nums: i32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Mapping {
    bname: String,
    #[serde(default)]
    epoch: i64,
    #[serde(default)]
    total_queues: u32,
    #[serde(default)]
    curr_id_map: BTreeMap<u32, i64>,
}
