use std::collections::BTreeMap;

use bytes::Bytes;
use rmq_proto::frame::{Frame, Kind};
use rmq_proto::name::DEFAULT_TOPIC;
use rmq_proto::{RequestCode, ResponseCode};
use serde_json::{Value, json};

use super::packet::Refusal;
use super::{Broker, Dialect, Listing, Packet, release};

const PERM_INHERIT: u8 = 1;
const PERM_WRITE: u8 = 2;
const PERM_READ: u8 = 4;

/// A name server. Its routes follow the brokers at once, with no registration in between.
#[derive(Debug, Clone, Default)]
pub struct NameServer {
    /// Its version and header format.
    pub dialect: Dialect,
    /// Topics that it answers for without looking at the brokers: with this body, or given
    /// `None`, with code 17.
    pub fixed_routes: BTreeMap<String, Option<Bytes>>,
    /// Topics whose list of queues does not depend on which brokers are up.
    pub fixed_queues: BTreeMap<String, FixedQueues>,
}

/// A list of queues that an operator has set.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum FixedQueues {
    /// An `orderTopicConf`, such as `a:4;b:3`.
    Ordered(String),
    /// A static topic, with the broker of each logical queue. Only the brokers that are listed
    /// report their part of the mapping.
    Static(Vec<String>),
}

impl FixedQueues {
    /// The field that it adds to a route of `brokers`, with a comma before it.
    fn field(&self, brokers: &[&Broker]) -> String {
        match self {
            Self::Ordered(conf) => format!(r#","orderTopicConf":{}"#, json!(conf)),
            Self::Static(hosts) => {
                let mapping = |name: &str| {
                    let logical = (0..hosts.len()).filter(|id| hosts[*id] == name);
                    let ids: BTreeMap<_, _> = logical.zip(0_u32..).collect();
                    json!({
                        "bname": name,
                        "currIdMap": ids,
                        "epoch": 1,
                        "scope": "__global__",
                        "totalQueues": hosts.len(),
                    })
                };
                let mappings: BTreeMap<_, _> =
                    brokers.iter().map(|broker| (broker.name(), mapping(broker.name()))).collect();
                format!(r#","topicQueueMappingByBroker":{}"#, json!(mappings))
            }
        }
    }
}

impl NameServer {
    /// Answers a request from what `brokers` hold. Of several listed brokers with one name, the
    /// last is the master.
    pub fn handle<'a>(
        &self,
        request: &Frame<'_>,
        brokers: impl IntoIterator<Item = &'a Broker>,
    ) -> Option<Packet> {
        let outcome = match request.head.kind {
            Kind::Request(RequestCode::GET_ROUTE) => self.look_up(request, brokers),
            Kind::Request(code) => Err(Refusal::unsupported(code)),
            Kind::Oneway(_) | Kind::Response(_) => return None,
        };
        Packet::answer(request, outcome)
    }

    fn look_up<'a>(
        &self,
        request: &Frame<'_>,
        brokers: impl IntoIterator<Item = &'a Broker>,
    ) -> Result<Packet, Refusal> {
        let topic = request.fields.require("topic")?;
        let wants_standard = request.version >= release::V4_9_4
            || request.fields.get("acceptStandardJsonOnly") == Some("true");
        let quote_keys = wants_standard && self.dialect.version >= release::V4_9_4;
        let fixed = self.fixed_routes.get(topic).cloned();
        let body = fixed
            .unwrap_or_else(|| route(topic, brokers, self.fixed_queues.get(topic), quote_keys))
            .ok_or_else(|| {
                let remark = format!("No topic route info in name server for the topic: {topic}");
                Refusal::new(ResponseCode::TOPIC_NOT_EXIST, remark)
            })?;
        Ok(Packet::success().body(body))
    }
}

fn route<'a>(
    topic: &str,
    brokers: impl IntoIterator<Item = &'a Broker>,
    fixed: Option<&FixedQueues>,
    quote_keys: bool,
) -> Option<Bytes> {
    let listed = brokers.into_iter().filter(|broker| broker.listing != Listing::Absent);
    let masters: BTreeMap<_, _> = listed.map(|broker| (broker.name(), broker)).collect();
    // Real name servers keep no order, so clients must sort.
    let masters: Vec<_> =
        masters.into_values().rev().filter(|it| it.queue_count(topic).is_some()).collect();
    let fixed = fixed.map_or_default(|fixed| fixed.field(&masters));
    let (brokers, queues): (Vec<_>, Vec<_>) = (masters.iter())
        .filter_map(|broker| Some((broker_data(broker, quote_keys), queue_data(broker, topic)?)))
        .unzip();
    let (brokers, is_known, queues) = (brokers.join(","), !queues.is_empty(), Value::from(queues));
    let body = format!(
        r#"{{"brokerDatas":[{brokers}],"filterServerTable":{{}},"queueDatas":{queues}{fixed}}}"#
    );
    is_known.then(|| body.into())
}

/// Written by hand, since bare keys are not JSON.
fn broker_data(broker: &Broker, quote_keys: bool) -> String {
    let id = u8::from(broker.listing == Listing::Replica).to_string();
    let id = if quote_keys { json!(id).to_string() } else { id };
    let [address, name, cluster] =
        [&broker.advertised, broker.name(), &broker.settings.cluster].map(Value::from);
    format!(r#"{{"brokerAddrs":{{{id}:{address}}},"brokerName":{name},"cluster":{cluster}}}"#)
}

fn queue_data(broker: &Broker, topic: &str) -> Option<Value> {
    let queues = broker.queue_count(topic)?;
    let write = if broker.listing == Listing::ReadOnly { 0 } else { PERM_WRITE };
    let inherit = if topic == DEFAULT_TOPIC { PERM_INHERIT } else { 0 };
    Some(json!({
        "brokerName": broker.name(),
        "perm": PERM_READ | write | inherit,
        "readQueueNums": queues,
        "topicSysFlag": 0,
        "writeQueueNums": queues,
    }))
}
