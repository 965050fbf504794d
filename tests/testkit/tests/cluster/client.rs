use std::collections::BTreeMap;
use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use bytes::Bytes;
use rmq_proto::batch::Entry;
use rmq_proto::frame::{Decoder, Encoder, Frame, Head, Output, Payload};
use rmq_proto::request::{Heartbeat, SendHeader, SendMany, SendOne};
use rmq_proto::{MessageId, SysFlag};
use rmq_testkit::{Cluster, Kind, RequestCode};

pub(crate) const HEADER: SendHeader<'_> = SendHeader {
    group: "G",
    topic: "T",
    broker: "a",
    queue_id: 0,
    new_topic_queues: 4,
    sys_flag: SysFlag(0),
    born_timestamp: 1,
    reconsume: None,
    unit_mode: false,
};
pub(crate) static BODY: Bytes = Bytes::from_static(b"hello");

pub(crate) fn one(properties: &str) -> SendOne<'_, [&str; 1]> {
    SendOne { header: HEADER, flag: 0, properties: [properties], body: &BODY }
}

pub(crate) fn many<'a>(
    ids: &'a [MessageId],
    properties: &'a str,
) -> SendMany<'a, impl Iterator<Item = Entry<'a>> + Clone> {
    let entries = ids.iter().map(move |id| Entry { flag: 3, body: &BODY, properties, id });
    SendMany { header: HEADER, wait_for_store: false, message_group: None, entries }
}

pub(crate) fn ids(count: u16) -> Vec<MessageId> {
    (0..count).map(|counter| MessageId::new([0; 10], 0, counter)).collect()
}

#[derive(Debug)]
pub(crate) struct Response {
    pub(crate) code: i32,
    pub(crate) opaque: i32,
    pub(crate) remark: String,
    pub(crate) fields: BTreeMap<String, String>,
    pub(crate) body: Vec<u8>,
}

pub(crate) struct Client {
    pub(crate) stream: TcpStream,
    pub(crate) encoder: Encoder,
    decoder: Decoder,
    opaque: i32,
}

impl Client {
    pub(crate) fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
        Self { stream, encoder: Encoder::default(), decoder: Decoder::default(), opaque: 0 }
    }

    pub(crate) fn of(cluster: &Cluster) -> Self {
        Self::connect(cluster.broker("a").address())
    }

    pub(crate) fn write(&mut self, head: Head<'_>, payload: &impl Payload) {
        let mut output = Output::default();
        self.encoder.encode(head, payload, &mut output);
        self.stream.write_all(&output.to_vec()).unwrap();
    }

    pub(crate) fn start(&mut self, code: RequestCode, payload: &impl Payload) -> i32 {
        self.opaque += 1;
        self.write(Head::request(code, self.opaque), payload);
        self.opaque
    }

    pub(crate) fn call(&mut self, code: RequestCode, payload: &impl Payload) -> Response {
        let opaque = self.start(code, payload);
        let response = self.response();
        assert_eq!(response.opaque, opaque);
        response
    }

    pub(crate) fn send(&mut self, payload: &impl Payload) -> Response {
        self.call(RequestCode::SEND, payload)
    }

    pub(crate) fn heartbeat(&mut self, client_id: &str) -> Response {
        self.call(RequestCode::HEARTBEAT, &Heartbeat { client_id, group: "G" })
    }

    pub(crate) fn response(&mut self) -> Response {
        self.read(|frame| {
            let Kind::Response(code) = frame.head.kind else { panic!("{frame:?}") };
            Response {
                code: code.0,
                opaque: frame.head.opaque,
                remark: frame.head.remark.to_string(),
                fields: frame.fields.iter().map(|(k, v)| (k.into(), v.into())).collect(),
                body: frame.body.to_vec(),
            }
        })
    }

    pub(crate) fn read<R>(&mut self, read: impl FnOnce(&Frame<'_>) -> R) -> R {
        loop {
            if let Some(frame) = self.decoder.next_frame().unwrap() {
                return read(&frame);
            }
            let mut buffer = [0; 4096];
            let len = self.stream.read(&mut buffer).unwrap();
            assert!(len > 0, "the server closed the connection");
            self.decoder.feed(&buffer[..len]);
        }
    }

    #[track_caller]
    pub(crate) fn expect_close(&mut self) {
        match self.stream.read(&mut [0]).map_err(|error| error.kind()) {
            Ok(0) | Err(ErrorKind::ConnectionReset | ErrorKind::ConnectionAborted) => {}
            other => panic!("the connection is open: {other:?}"),
        }
    }
}
