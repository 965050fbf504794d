//! A name server and brokers that acknowledge at once and store nothing, so that a run shows the
//! client's own cost. Every topic exists, on every broker.

mod broker;
mod relay;
mod tls;

use std::{
    io,
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    path::Path,
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::Result;
use rmq_proto::{
    RequestCode, ResponseCode, Version,
    frame::{Encoder, Format, Frame, Head, Kind, Output, Payload, Raw},
};
use serde_json::{Value, json};

use crate::wire::Connection;
use broker::Broker;
use tls::{Acceptor, Stream};

/// The queues of each topic on each broker.
pub(crate) const QUEUES: usize = 4;

/// What the sink's routes name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::Args)]
pub struct Shape {
    /// The number of brokers.
    #[arg(long, default_value_t = Self::default().brokers)]
    pub brokers: usize,
    /// Puts a relay with this round trip before each broker.
    #[arg(long, default_value_t = Self::default().round_trip_ms)]
    pub round_trip_ms: u64,
}

impl Default for Shape {
    fn default() -> Self {
        Self { brokers: 1, round_trip_ms: 0 }
    }
}

/// Prints the name server's address, then the count of messages for each line of standard input.
pub fn run(shape: Shape, certificate: Option<&Path>) -> Result<()> {
    let acceptor = Acceptor::new(certificate)?;
    let mut brokers = Vec::new();
    let mut addresses = Vec::new();
    for _ in 0..shape.brokers {
        let (broker, acceptor) = (Arc::new(Broker::default()), acceptor.clone());
        brokers.push(Arc::clone(&broker));
        let address = listen(move |socket| broker.serve(socket, &acceptor))?;
        addresses.push(match shape.round_trip_ms {
            0 => address,
            millis => relay::start(address, Duration::from_millis(millis))?,
        });
    }
    let route = route(&addresses).to_string();
    let name_server = listen(move |socket| {
        serve(acceptor.accept(socket)?, |code, _, reply| {
            match code {
                RequestCode::GET_ROUTE => {
                    reply.succeed(&Raw { fields: &[], body: route.as_bytes() })
                }
                _ => reply.refuse(),
            }
            Ok(())
        })
    })?;
    println!("{name_server}");

    for line in io::stdin().lines() {
        line?;
        println!("{}", brokers.iter().map(|broker| broker.messages()).sum::<u64>());
    }
    Ok(())
}

fn route(brokers: &[SocketAddr]) -> Value {
    let (brokers, queues): (Vec<_>, Vec<_>) = (brokers.iter().enumerate())
        .map(|(index, address)| {
            let name = format!("broker-{index}");
            let broker = json!({
                "cluster": "sink",
                "brokerName": name,
                "brokerAddrs": { "0": address },
                "enableActingMaster": false,
            });
            let queues = json!({
                "brokerName": name,
                "perm": 6,
                "readQueueNums": QUEUES,
                "writeQueueNums": QUEUES,
                "topicSysFlag": 0,
            });
            (broker, queues)
        })
        .unzip();
    json!({ "brokerDatas": brokers, "queueDatas": queues, "filterServerTable": {} })
}

/// Listens on loopback, and gives each connection a thread.
fn listen(
    handle: impl Fn(TcpStream) -> Result<()> + Send + Sync + 'static,
) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let address = listener.local_addr()?;
    thread::spawn(move || {
        thread::scope(|scope| {
            for socket in listener.incoming().flatten() {
                scope.spawn(|| match handle(socket) {
                    // A client that leaves is no news.
                    Err(error) if !error.is::<io::Error>() => eprintln!("sink: {error:#}"),
                    _ => {}
                });
            }
        });
    });
    Ok(address)
}

/// The answer to one request, in the request's own header format.
struct Reply<'a> {
    /// Absent when the request is one-way.
    opaque: Option<i32>,
    encoder: &'a mut Encoder,
    output: &'a mut Output,
}

impl Reply<'_> {
    fn succeed(self, payload: &impl Payload) {
        self.send(ResponseCode::SUCCESS, payload);
    }

    fn refuse(self) {
        self.send(ResponseCode::UNSUPPORTED, &());
    }

    fn send(self, code: ResponseCode, payload: &impl Payload) {
        if let Some(opaque) = self.opaque {
            let head = Head::response(code, opaque);
            self.encoder.encode(head, payload, self.output);
        }
    }
}

/// Answers all the requests of each read with one write.
fn serve(
    socket: Box<dyn Stream>,
    mut answer: impl FnMut(RequestCode, &Frame<'_>, Reply<'_>) -> Result<()>,
) -> Result<()> {
    let mut connection = Connection::new(socket);
    let mut json = Encoder::new(Format::Json, Version::V5_3_3);
    let mut binary = Encoder::new(Format::Binary, Version::V5_3_3);
    let mut output = Output::default();
    loop {
        connection.fill()?;
        while let Some(frame) = connection.decoder.next_frame()? {
            let (code, opaque) = match frame.head.kind {
                Kind::Request(code) => (code, Some(frame.head.opaque)),
                Kind::Oneway(code) => (code, None),
                Kind::Response(_) => continue,
            };
            let reply = Reply {
                opaque,
                encoder: match frame.format {
                    Format::Json => &mut json,
                    Format::Binary => &mut binary,
                },
                output: &mut output,
            };
            answer(code, &frame, reply)?;
        }
        connection.drain(&mut output)?;
    }
}
