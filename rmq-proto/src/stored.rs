use std::fmt;
use std::net::{IpAddr, SocketAddr};

use bytes::BufMut;

use crate::error::DecodeError;
use crate::reader::Reader;
use crate::sys_flag::SysFlag;

const MAGIC: u32 = 0xDAA3_20A7;
/// The same record, with two bytes for the topic's length.
const MAGIC_LONG_TOPIC: u32 = 0xDAA3_20AB;

/// A message as it lies in a commit log, which is how a check-back carries it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct StoredMessage<'a> {
    /// The topic, with its namespace.
    pub topic: &'a str,
    /// The queue that holds it.
    pub queue_id: i32,
    /// Its position in that queue.
    pub queue_offset: u64,
    /// Its position in the commit log.
    pub commit_log_offset: u64,
    /// The application's flag.
    pub flag: i32,
    /// Compression and transaction bits.
    pub sys_flag: SysFlag,
    /// When the producer sent it, in milliseconds since the epoch.
    pub born_timestamp: u64,
    /// The producer's address.
    pub born_host: SocketAddr,
    /// When the broker stored it.
    pub store_timestamp: u64,
    /// The broker's address.
    pub store_host: SocketAddr,
    /// Encoded properties.
    pub properties: &'a str,
    /// The body, compressed if `sys_flag` says so.
    pub body: &'a [u8],
}

impl<'a> StoredMessage<'a> {
    /// Reads one record. The checksum is not compared: some brokers leave it stale when they
    /// store a half message again.
    pub fn decode(record: &'a [u8]) -> Result<Self, DecodeError> {
        let mut reader = Reader::new(record, "stored message");
        let _size = reader.u32()?;
        let magic = reader.u32()?;
        if !matches!(magic, MAGIC | MAGIC_LONG_TOPIC) {
            return Err(DecodeError::invalid("stored message", "its magic number is unknown"));
        }
        let _checksum = reader.u32()?;
        let (queue_id, flag) = (reader.i32()?, reader.i32()?);
        let (queue_offset, commit_log_offset) = (reader.u64()?, reader.u64()?);
        let bits = reader.i32()?;
        let born_timestamp = reader.u64()?;
        let born_host = read_host(&mut reader, bits & SysFlag::BORN_HOST_V6 != 0)?;
        let store_timestamp = reader.u64()?;
        let store_host = read_host(&mut reader, bits & SysFlag::STORE_HOST_V6 != 0)?;
        let (_reconsume_times, _prepared_offset) = (reader.i32()?, reader.u64()?);
        let body = reader.long_bytes()?;
        let topic_len = if magic == MAGIC { reader.u8()?.into() } else { reader.u16()? };
        Ok(Self {
            topic: reader.text(topic_len.into())?,
            queue_id,
            queue_offset,
            commit_log_offset,
            flag,
            sys_flag: SysFlag(bits & !(SysFlag::BORN_HOST_V6 | SysFlag::STORE_HOST_V6)),
            born_timestamp,
            born_host,
            store_timestamp,
            store_host,
            properties: reader.short_text()?,
            body,
        })
    }

    /// Writes the record as a broker would.
    pub fn encode(&self) -> Vec<u8> {
        let v6_bit = |host: SocketAddr, bit| if host.is_ipv6() { bit } else { 0 };
        let mut out = vec![0; 4];
        let is_long_topic = self.topic.len() > i8::MAX as usize;
        out.put_u32(if is_long_topic { MAGIC_LONG_TOPIC } else { MAGIC });
        out.put_u32(zlib_rs::crc32::crc32(0, self.body) & 0x7FFF_FFFF);
        out.put_i32(self.queue_id);
        out.put_i32(self.flag);
        out.put_u64(self.queue_offset);
        out.put_u64(self.commit_log_offset);
        out.put_i32(
            self.sys_flag.0
                | v6_bit(self.born_host, SysFlag::BORN_HOST_V6)
                | v6_bit(self.store_host, SysFlag::STORE_HOST_V6),
        );
        out.put_u64(self.born_timestamp);
        write_host(&mut out, self.born_host);
        out.put_u64(self.store_timestamp);
        write_host(&mut out, self.store_host);
        out.put_bytes(0, 12);
        out.put_u32(self.body.len() as u32);
        out.put_slice(self.body);
        out.put_uint(self.topic.len() as u64, if is_long_topic { 2 } else { 1 });
        out.put_slice(self.topic.as_bytes());
        out.put_u16(self.properties.len() as u16);
        out.put_slice(self.properties.as_bytes());
        let size = out.len() as u32;
        out[..4].copy_from_slice(&size.to_be_bytes());
        out
    }
}

impl fmt::Debug for StoredMessage<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoredMessage")
            .field("topic", &self.topic)
            .field("commit_log_offset", &self.commit_log_offset)
            .field("body_len", &self.body.len())
            .finish_non_exhaustive()
    }
}

fn read_host(reader: &mut Reader<'_>, is_v6: bool) -> Result<SocketAddr, DecodeError> {
    let ip = if is_v6 {
        IpAddr::from(reader.array::<16>()?)
    } else {
        IpAddr::from(reader.array::<4>()?)
    };
    Ok(SocketAddr::new(ip, reader.u32()? as u16))
}

fn write_host(out: &mut Vec<u8>, host: SocketAddr) {
    match host.ip() {
        IpAddr::V4(ip) => out.put_slice(&ip.octets()),
        IpAddr::V6(ip) => out.put_slice(&ip.octets()),
    }
    out.put_u32(host.port().into());
}
