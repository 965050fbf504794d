//! A real broker: started here, or kept up by `serve`.

use std::{
    fs::{self, File},
    net::TcpStream,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant, UNIX_EPOCH},
};

use anyhow::Result;
use rmq_interop::{Cluster, Version};
use rmq_proto::{RequestCode, frame::Raw};
use serde::{Deserialize, Serialize};

use super::{server::BROKER_TOPICS, traffic::topic};
use crate::{
    contract::{DELAY_LEVEL, Kind, Script},
    sink::QUEUES,
    wire::Connection,
};

const GET_MAX_OFFSET: RequestCode = RequestCode(30);
/// Holds delayed messages until they are due, in a queue for each level.
const SCHEDULE_TOPIC: &str = "SCHEDULE_TOPIC_XXXX";
const CLEAN_INTERVAL: Duration = Duration::from_millis(250);

/// What another process needs to use a broker.
#[derive(Deserialize, Serialize)]
struct Location {
    name_server: String,
    commit_log: PathBuf,
}

pub(super) struct Broker {
    location: Location,
    /// Absent when another process owns the servers.
    _cluster: Option<Cluster>,
}

impl Broker {
    pub(super) fn start(version: Version) -> Result<Self> {
        let every_hour: Vec<_> = (0..24).map(|hour| format!("{hour:02}")).collect();
        let cluster = Cluster::builder(version)
            .benchmark()
            // The defaults, which the tests shorten.
            .broker_property(
                "messageDelayLevel",
                "1s 5s 10s 30s 1m 2m 3m 4m 5m 6m 7m 8m 9m 10m 20m 30m 1h 2h",
            )
            .broker_property("transactionOpMsgMaxSize", 4096)
            // A scan of one contender's transactions would fall into another's turn.
            .broker_property("transactionCheckInterval", 86_400_000)
            // For `discard`.
            .broker_property("deleteWhen", every_hour.join(";"))
            .broker_property("cleanResourceInterval", CLEAN_INTERVAL.as_millis())
            .broker_property("deleteCommitLogFilesInterval", 0)
            .start()?;
        (0..BROKER_TOPICS)
            .try_for_each(|index| cluster.create_topic(&topic(index), QUEUES as u32))?;
        let location = Location {
            name_server: cluster.name_servers().into(),
            commit_log: cluster.folder().join(cluster.broker(0).name()).join("store/commitlog"),
        };
        Ok(Self { location, _cluster: Some(cluster) })
    }

    /// Tells later runs where this broker is.
    pub(super) fn announce(&self, cache: &Path, version: Version) -> Result<()> {
        Ok(fs::write(notice(cache, version), serde_json::to_vec(&self.location)?)?)
    }

    /// The announced broker, if it is still up. Its store ends with it.
    pub(super) fn find(cache: &Path, version: Version) -> Option<Self> {
        let location: Location =
            serde_json::from_slice(&fs::read(notice(cache, version)).ok()?).ok()?;
        location.commit_log.exists().then_some(Self { location, _cluster: None })
    }

    pub(super) fn name_server(&self) -> &str {
        &self.location.name_server
    }

    /// The messages in the queues that `script` sends to. A transaction counts once committed.
    pub(super) fn count(&self, script: &Script) -> Result<u64> {
        let (mut broker, _) = Connection::to_broker(self.name_server(), &topic(0))?;
        let mut total = max_offset(&mut broker, SCHEDULE_TOPIC, usize::from(DELAY_LEVEL) - 1)?;
        for topic in script.topics(|kind| kind != Kind::Delayed) {
            for queue in 0..QUEUES {
                total += max_offset(&mut broker, topic, queue)?;
            }
        }
        Ok(total)
    }

    /// Has the broker delete its full files, which it does once they look old.
    ///
    /// A run writes tens of gigabytes. This waits a little, so that no turn pays for the deleting.
    pub(super) fn discard(&self) -> Result<()> {
        let entries = fs::read_dir(&self.location.commit_log)?;
        let mut files = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        files.sort();
        // The last is made ahead, and the one before it is being written.
        files.truncate(files.len().saturating_sub(2));
        for file in files.iter().filter_map(|path| File::open(path).ok()) {
            file.set_modified(UNIX_EPOCH + Duration::from_secs(1))?;
        }
        let began = Instant::now();
        while files.iter().any(|file| file.exists()) && began.elapsed() < 4 * CLEAN_INTERVAL {
            thread::sleep(CLEAN_INTERVAL / 10);
        }
        Ok(())
    }
}

fn notice(cache: &Path, version: Version) -> PathBuf {
    cache.join(format!("broker-{version}.json"))
}

fn max_offset(broker: &mut Connection<TcpStream>, topic: &str, queue: usize) -> Result<u64> {
    let request = Raw { fields: &[("topic", topic), ("queueId", &queue.to_string())], body: &[] };
    broker.call(GET_MAX_OFFSET, &request, |reply| Ok(reply.fields.parse("offset")?))
}
