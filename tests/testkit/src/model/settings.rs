use rmq_proto::Version;

use super::{Acl, Dialect};

/// How a broker is set up.
#[derive(Debug, Clone)]
pub struct Settings {
    /// Its version and header format.
    pub dialect: Dialect,
    /// The name of its cluster: `DefaultCluster`.
    pub cluster: String,
    /// Whether it offers `TBW102` and creates a topic on first use: true.
    pub auto_create_topics: bool,
    /// The largest body of a message or a batch: 4 MiB.
    pub max_body_size: usize,
    /// Who may use it: anyone.
    pub acl: Option<Acl>,
    /// Whether timer messages can be recalled: true, though real brokers start with it off.
    pub recall: bool,
    /// The `MSG_REGION` of its send responses: `DefaultRegion`.
    pub region: String,
    /// The `TRACE_ON` of its send responses: true.
    pub trace_on: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            dialect: Dialect::default(),
            cluster: "DefaultCluster".into(),
            auto_create_topics: true,
            max_body_size: 4 << 20,
            acl: None,
            recall: true,
            region: "DefaultRegion".into(),
            trace_on: true,
        }
    }
}

impl Settings {
    pub(super) fn version(&self) -> Version {
        self.dialect.version
    }
}
