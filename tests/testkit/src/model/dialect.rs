use rmq_proto::Version;
use rmq_proto::frame::Format;

/// Which release a server acts as, and how it spells its headers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Dialect {
    /// The version that it announces, and whose behaviour it has. The default is 5.3.3.
    pub version: Version,
    /// The format of the headers that it writes. The default is JSON, as on real servers.
    pub format: Format,
}

impl Default for Dialect {
    fn default() -> Self {
        Self { version: Version::V5_3_3, format: Format::Json }
    }
}
