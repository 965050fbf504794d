//! Apache's gRPC consumer and producer.

use std::{collections::BTreeMap, fs, time::Duration};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Cluster, Error, Result, artifacts, jvm::QUICK_START, peer::Peer, server::CONFIG_FILE};

/// A JVM with Apache's gRPC client, whose classes clash with the proxy's.
#[derive(Debug)]
pub struct Grpc {
    peer: Peer,
    proxy: String,
}

/// A message as the gRPC consumer hands it to an application.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct GrpcMessage {
    /// The message id.
    pub id: String,
    /// The body, decompressed.
    #[serde(with = "hex")]
    pub body: Vec<u8>,
    /// The tag.
    pub tag: Option<String>,
    /// The keys.
    pub keys: Vec<String>,
    /// The message group.
    pub group: Option<String>,
    /// The user properties.
    pub properties: BTreeMap<String, String>,
    /// The lite topic.
    pub lite_topic: Option<String>,
    /// The priority.
    pub priority: Option<u32>,
}

impl Cluster {
    /// Starts the gRPC client. The cluster needs a [proxy](crate::Builder::proxy).
    pub fn grpc(&self) -> Result<Grpc> {
        let proxy = self.proxy().ok_or(Error::Unsupported("the gRPC client needs the proxy"))?;
        let config = fs::read(self.folder().join(proxy.name()).join(CONFIG_FILE))?;
        let port = &serde_json::from_slice::<Value>(&config)?["grpcServerPort"];

        let home = tempfile::tempdir_in(self.folder())?.keep();
        let mut java = self.java();
        java.env("CLASSPATH", artifacts::grpc_class_path()?);
        java.args(QUICK_START).args(["Peer", "Grpc"]);
        Ok(Grpc { peer: Peer::spawn(java, &home)?, proxy: format!("127.0.0.1:{port}") })
    }
}

impl Grpc {
    /// Consumes `topic` until `count` messages have come, in no particular order. A topic's
    /// messages can be received once.
    pub fn receive(
        &self,
        topic: &str,
        count: usize,
        patience: Duration,
    ) -> Result<Vec<GrpcMessage>> {
        let millis = patience.as_millis();
        let args =
            json!({"proxy": self.proxy, "topic": topic, "count": count, "patienceMillis": millis});
        self.peer.call("grpc_receive", args)
    }

    /// Sends `each` messages of every group, in order within a group, and gives the time taken.
    pub fn send(
        &self,
        topic: &str,
        groups: &[String],
        each: usize,
        body_size: usize,
    ) -> Result<Duration> {
        let args = json!({
            "proxy": self.proxy,
            "topic": topic,
            "groups": groups,
            "each": each,
            "bodySize": body_size,
        });
        self.peer.call("grpc_send", args).map(Duration::from_secs_f64)
    }
}
