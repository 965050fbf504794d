//! Model servers behind a simulated network.

mod changes;

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::ops::{Index, IndexMut};
use std::time::Duration;

use bytes::{Buf, Bytes};
pub(crate) use changes::Log;
use rmq_producer_core::{Address, ConnectionId, Output};
use rmq_proto::frame::{Decoder, Format, Frame, Head, Kind};
use rmq_proto::properties::CORRELATION_ID;
use rmq_proto::{RequestCode, ResponseCode, batch};
use rmq_testkit::model::{self, Broker, Context, Dialect, NameServer, Packet};

use super::agenda::Agenda;
use super::ledger::label;
use super::server::{BUSY, Reach, Reaction, SHED, Server, Stuck};
use super::{EPOCH, TOPIC};

/// What a socket takes before a write has to wait for the wire.
const SOCKET_BUFFER: usize = 256 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Host {
    NameServer(usize),
    Broker(usize),
}

/// A frame that the producer handed to a socket.
#[derive(Debug, Clone)]
pub(crate) struct Request {
    pub(crate) at: Duration,
    pub(crate) host: Host,
    /// Counts connections from 0.
    pub(crate) link: usize,
    pub(crate) kind: Kind,
    /// The labels of the messages in a send.
    pub(crate) labels: Vec<usize>,
    pub(crate) body_len: usize,
    bytes: Bytes,
}

impl Request {
    pub(crate) fn is(&self, code: RequestCode) -> bool {
        self.kind == Kind::Request(code) || self.kind == Kind::Oneway(code)
    }

    pub(crate) fn field(&self, name: &str) -> String {
        decode(&self.bytes, |frame| frame.fields.get(name).unwrap_or_default().to_owned())
    }
}

/// Where a broker put a message.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Shelf {
    Queue,
    Scheduled,
    Half,
    /// In its queue, by a commit.
    Committed,
}

/// What a server did, for the ledger.
pub(super) enum Fact {
    Stored(Shelf, Box<model::Message>),
    /// A broker turned these labels away unseen, which uses no attempt.
    Rejected(Vec<usize>),
    /// A name server said that it has no route for this topic.
    Denied(String),
}

/// What the network has for the driver.
pub(super) enum Input {
    Connected,
    Written(Output),
    Received(Bytes),
    Closed(ErrorKind),
}

enum Happening {
    Input(Input),
    /// A frame reaches the server, if the socket had taken all of it by `buffered_at`.
    Arrival {
        request: usize,
        buffered_at: Duration,
    },
    Turn {
        request: usize,
        reaction: Reaction,
    },
    Answer(Packet),
}

struct Link {
    id: ConnectionId,
    /// `None` when nothing listens at the address.
    host: Option<Host>,
    /// When either side let go of it.
    cut_at: Option<Duration>,
    /// A relay drops all that either side sends, and tells the producer nothing.
    is_forgotten: bool,
    /// The process that accepted it has ended, and its unserved requests with it.
    is_orphaned: bool,
    is_writing: bool,
    wire_free_at: Duration,
    last_input_at: Duration,
}

pub(crate) struct Cluster {
    pub(crate) brokers: Vec<Broker>,
    pub(crate) name_servers: Vec<NameServer>,
    /// Every frame so far.
    pub(crate) requests: Vec<Request>,
    /// Each attempt to connect.
    pub(crate) dials: Vec<(Duration, Option<Host>)>,
    /// How many sends a full queue has turned away.
    pub(crate) shed: usize,
    /// What servers have done since the harness last looked.
    pub(super) facts: Vec<Fact>,
    /// By broker, its replica as it was when it stopped following.
    lagging: BTreeMap<usize, Broker>,
    /// By name server, the brokers as it last heard of them, if it no longer does.
    views: BTreeMap<usize, Vec<Broker>>,
    servers: BTreeMap<Host, Server>,
    links: Vec<Link>,
    /// The connections that the producer still knows.
    open: BTreeMap<ConnectionId, usize>,
    agenda: Agenda<(usize, Happening)>,
    pub(super) now: Duration,
}

impl Cluster {
    /// Brokers are named `a`, `b` and so on, and each has four queues of [`TOPIC`].
    pub(crate) fn new(name_servers: usize, brokers: usize) -> Self {
        let mut servers = BTreeMap::new();
        for index in 0..name_servers {
            servers.insert(Host::NameServer(index), Server::new(9876 + index as u16));
        }
        let brokers = (0..brokers).zip('a'..).map(|(index, name)| {
            let server = Server::new(broker_port(index));
            let dialect = Dialect { format: Format::Binary, ..Dialect::default() };
            let settings = model::Settings { dialect, ..Default::default() };
            let mut broker = Broker::new(&name.to_string(), server.address, settings);
            broker.create_topic(TOPIC, 4);
            servers.insert(Host::Broker(index), server);
            broker
        });
        Self {
            brokers: brokers.collect(),
            name_servers: vec![NameServer::default(); name_servers],
            requests: Vec::new(),
            dials: Vec::new(),
            shed: 0,
            facts: Vec::new(),
            lagging: BTreeMap::new(),
            views: BTreeMap::new(),
            servers,
            links: Vec::new(),
            open: BTreeMap::new(),
            agenda: Agenda::new(),
            now: Duration::ZERO,
        }
    }

    pub(crate) fn servers(&mut self) -> impl Iterator<Item = &mut Server> {
        self.servers.values_mut()
    }

    pub(crate) fn name_server_list(&self) -> String {
        let address = |index| self[Host::NameServer(index)].address.to_string();
        (0..self.name_servers.len()).map(address).collect::<Vec<_>>().join(";")
    }

    /// The servers that the producer has a connection to, once for each.
    pub(crate) fn peers(&self) -> Vec<Option<Host>> {
        self.open.values().map(|link| self.links[*link].host).collect()
    }

    /// Has a broker ask about each of its open half messages.
    pub(crate) fn check_back(&mut self, index: usize) {
        let now = self.epoch_millis();
        self.brokers[index].check_transactions(now);
        self.push(index);
    }

    /// [`check_back`](Self::check_back), as if the halves were another producer group's.
    pub(crate) fn check_back_for_strangers(&mut self, index: usize) {
        const OURS: &[u8] = b"PGROUP\x01group";
        let now = self.epoch_millis();
        self.brokers[index].check_transactions(now);
        while let Some((link, packet)) = self.brokers[index].poll_push() {
            let mut body = packet.body.to_vec();
            let start = body.windows(OURS.len()).position(|window| window == OURS).unwrap();
            body[start..][..OURS.len()].make_ascii_uppercase();
            self.answer(link as usize, &packet.body(body));
        }
    }

    pub(super) fn next_time(&self) -> Option<Duration> {
        self.agenda.next_time()
    }

    pub(super) fn connect(&mut self, id: ConnectionId, address: &Address) {
        let listener = self.servers.iter().find(|(_, it)| it.address.port() == address.port());
        let (host, reach, latency) = match listener {
            Some((host, server)) if self.now < server.down_until => {
                (Some(*host), Reach::Refusing, server.latency)
            }
            Some((host, server)) => (Some(*host), server.reach, server.latency),
            None => (None, Reach::Refusing, Duration::from_micros(250)),
        };
        let (link, time) = (self.links.len(), self.now + 2 * latency);
        assert!(self.open.insert(id, link).is_none(), "a connection's name is used twice");
        self.dials.push((self.now, host));
        self.links.push(Link {
            id,
            host,
            cut_at: None,
            is_forgotten: false,
            is_orphaned: false,
            is_writing: false,
            wire_free_at: time,
            last_input_at: time,
        });
        match reach {
            Reach::Open => self.plan_input(link, time, Input::Connected),
            Reach::Refusing => {
                self.plan_input(link, time, Input::Closed(ErrorKind::ConnectionRefused));
            }
            Reach::BlackHole => {}
        }
    }

    pub(super) fn disconnect(&mut self, id: ConnectionId) {
        if let Some(link) = self.open.remove(&id) {
            self.sever(link);
        }
    }

    /// Begins a write, and gives the frames in it.
    pub(super) fn transmit(&mut self, id: ConnectionId, mut output: Output) -> &[Request] {
        let (index, first) = (self.open[&id], self.requests.len());
        let link = &mut self.links[index];
        let host = link.host.expect("a write to a connection that was refused");
        assert!(!std::mem::replace(&mut link.is_writing, true), "two writes at once");
        let server = &self.servers[&host];
        let start = self.now.max(server.stalled_until);
        let mut buffered_at = start;
        let mut stream = output.copy_to_bytes(output.len());
        while !stream.is_empty() {
            let bytes = stream.split_to(4 + (&stream[..]).get_u32() as usize);
            link.wire_free_at = link.wire_free_at.max(start) + server.transfer_time(bytes.len());
            buffered_at =
                start.max(link.wire_free_at.saturating_sub(server.transfer_time(SOCKET_BUFFER)));
            let arrival = Happening::Arrival { request: self.requests.len(), buffered_at };
            self.agenda.plan(link.wire_free_at + server.latency, (index, arrival));
            let (kind, labels, body_len) =
                decode(&bytes, |frame| (frame.head.kind, labels(frame), frame.body.len()));
            let at = self.now;
            self.requests.push(Request { at, host, link: index, kind, labels, body_len, bytes });
        }
        self.agenda.plan(buffered_at, (index, Happening::Input(Input::Written(output))));
        &self.requests[first..]
    }

    /// Lets things happen that are due, until one of them concerns the driver.
    pub(super) fn next_input(&mut self) -> Option<(ConnectionId, Input)> {
        while let Some((link, happening)) = self.agenda.pop_due(self.now) {
            let Link { id, cut_at, is_forgotten, .. } = self.links[link];
            match happening {
                Happening::Input(Input::Written(_)) if cut_at.is_some() => {}
                // Input for a connection that the producer has dropped is passed on too, as a
                // driver on another task would.
                Happening::Input(input) => {
                    match input {
                        Input::Written(_) => self.links[link].is_writing = false,
                        Input::Closed(_) => self.disconnect(id),
                        Input::Connected | Input::Received(_) => {}
                    }
                    return Some((id, input));
                }
                Happening::Arrival { request, buffered_at } => {
                    if !is_forgotten && cut_at.is_none_or(|cut_at| buffered_at <= cut_at) {
                        self.arrive(request);
                    }
                }
                Happening::Turn { request, reaction } => self.react(request, reaction),
                Happening::Answer(packet) => self.answer(link, &packet),
            }
        }
        None
    }

    fn arrive(&mut self, index: usize) {
        let (request, now) = (&self.requests[index], self.now);
        let server = self.servers.get_mut(&request.host).expect("every host has a server");
        let is_stuck = |stuck| match stuck {
            Stuck::Topic(topic) => request.field("b") == topic,
            Stuck::Queue(id) => request.field("e") == id.to_string(),
        };
        if server.stuck.is_some_and(is_stuck) {
            return;
        }
        let is_scripted =
            !request.is(RequestCode::HEARTBEAT) && !matches!(request.kind, Kind::Response(_));
        let scripted = is_scripted.then(|| server.script.pop_front()).flatten();
        let (mut reaction, mut time) = (scripted.unwrap_or(server.habit), now);
        if request.is(RequestCode::SEND) {
            let start = server.busy_until.max(now);
            if let Some(limit) = server.queue_limit.filter(|limit| start - now > *limit) {
                (reaction, time) = (BUSY, now + limit);
                self.shed += 1;
            } else {
                server.busy_until = start + server.service_time;
                time = server.busy_until;
            }
        }
        self.agenda.plan(time, (request.link, Happening::Turn { request: index, reaction }));
    }

    fn react(&mut self, request: usize, reaction: Reaction) {
        let Request { link, kind, .. } = self.requests[request];
        let later = |reaction| (link, Happening::Turn { request, reaction });
        let response = match reaction {
            Reaction::Ignore => None,
            Reaction::Serve => self.serve(request),
            Reaction::Refuse(code, remark) => matches!(kind, Kind::Request(_)).then(|| {
                let opaque = decode(&self.requests[request].bytes, |frame| frame.head.opaque);
                let response =
                    Packet::new(Head::response(ResponseCode(code), opaque).remark(remark));
                self.note_refusal(request, &response);
                response
            }),
            Reaction::ServeWithCode(code) | Reaction::ServeWithBareCode(code) => {
                self.serve(request).map(|mut response| {
                    // A refusal stays one: codes 10 to 12 are said only of what is stored.
                    if is_success(&response) {
                        response.head.kind = Kind::Response(ResponseCode(code));
                    }
                    if reaction == Reaction::ServeWithBareCode(code) {
                        response.fields.clear();
                    }
                    response
                })
            }
            Reaction::ServeWithField(name, value) => {
                self.serve(request).map(|response| response.field(name, value))
            }
            Reaction::ServeInPart(kept) => self.serve_in_part(request, kept),
            Reaction::ServeLate(delay) => {
                return self.agenda.plan(self.now + delay, later(Reaction::Serve));
            }
            Reaction::RefuseLate(code, delay) => {
                let refusal = Reaction::Refuse(code, if code == 2 { SHED } else { "" });
                return self.agenda.plan(self.now + delay, later(refusal));
            }
            Reaction::AnswerLate(delay) => {
                if let Some(response) = self.serve(request) {
                    self.agenda.plan(self.now + delay, (link, Happening::Answer(response)));
                }
                None
            }
            Reaction::ServeSilently => self.serve(request).and(None),
            Reaction::HangUp => return self.hang_up(link),
            Reaction::ServeAndHangUp => {
                self.serve(request);
                return self.hang_up(link);
            }
            Reaction::HangUpAndServeLate(delay) => {
                self.agenda.plan(self.now + delay, later(Reaction::Serve));
                return self.hang_up(link);
            }
        };
        if let Some(response) = response {
            self.answer(link, &response);
        }
    }

    fn serve(&mut self, request: usize) -> Option<Packet> {
        let Request { host, link, .. } = self.requests[request];
        if self.links[link].is_orphaned {
            return None;
        }
        let response = decode(&self.requests[request].bytes.clone(), |frame| match host {
            Host::NameServer(index) => {
                let brokers = self.views.get(&index).unwrap_or(&self.brokers);
                self.name_servers[index].handle(frame, brokers)
            }
            Host::Broker(index) => self.serve_at_broker(index, link, frame),
        });
        response.inspect(|response| self.note_refusal(request, response))
    }

    fn serve_in_part(&mut self, request: usize, kept: usize) -> Option<Packet> {
        let Host::Broker(index) = self.requests[request].host else { return self.serve(request) };
        self.brokers[index].fail_send_after = Some(kept);
        let response = self.serve(request);
        self.brokers[index].fail_send_after = None;
        response
    }

    fn note_refusal(&mut self, request: usize, response: &Packet) {
        let request = &self.requests[request];
        let no_master = ["[REJECTREQUEST]", "[PC_SYNCHRONIZED]", "service not available now"];
        if no_master.iter().any(|words| response.head.remark.starts_with(words)) {
            self.facts.push(Fact::Rejected(request.labels.clone()));
        } else if request.is(RequestCode::GET_ROUTE)
            && response.head.kind == Kind::Response(ResponseCode::TOPIC_NOT_EXIST)
        {
            self.facts.push(Fact::Denied(request.field("topic")));
        }
    }

    fn serve_at_broker(&mut self, index: usize, link: usize, frame: &Frame<'_>) -> Option<Packet> {
        let context = Context { connection: link as u64, now: self.epoch_millis() };
        let broker = &mut self.brokers[index];
        let topic = frame.fields.get("b").or(frame.fields.get("topic")).unwrap_or_default();
        let (queued, scheduled, halves) =
            (broker.messages(topic).len(), broker.scheduled().len(), broker.halves().len());
        let response = broker.handle(frame, context);
        if self.links[link].cut_at.is_some() || self.links[link].is_forgotten {
            broker.disconnect(context.connection);
        }

        let is_end = frame.head.kind == Kind::Request(RequestCode::END_TRANSACTION);
        if is_end && response.as_ref().is_some_and(is_success) {
            check_end_names_its_half(broker, frame);
        }
        let shelf = if is_end { Shelf::Committed } else { Shelf::Queue };
        let queued = &broker.messages(topic)[queued..];
        let scheduled = broker.scheduled().iter().skip(scheduled);
        let halves = &broker.halves()[halves..];
        self.facts.extend(
            (queued.iter().map(|message| (shelf, message.clone())))
                .chain(scheduled.map(|item| (Shelf::Scheduled, item.message.clone())))
                .chain(halves.iter().map(|half| (Shelf::Half, half.message.clone())))
                .map(|(shelf, copy)| Fact::Stored(shelf, Box::new(copy))),
        );

        // A consumer echoes each request message, through another master if there is one.
        let question = queued.first().filter(|first| first.property(CORRELATION_ID).is_some());
        if let Some(question) = question.map(|message| message.content.clone()) {
            let other = (index + 1) % self.brokers.len();
            self.brokers[other].reply_to(&question, question.body.clone(), context.now);
            self.push(other);
        }
        response
    }

    fn push(&mut self, broker: usize) {
        while let Some((link, packet)) = self.brokers[broker].poll_push() {
            self.answer(link as usize, &packet);
        }
    }

    fn answer(&mut self, link: usize, packet: &Packet) {
        let Link { host: Some(host), cut_at: None, is_forgotten: false, .. } = self.links[link]
        else {
            return;
        };
        let mut bytes = Bytes::from(packet.encode(match host {
            Host::NameServer(index) => self.name_servers[index].dialect,
            Host::Broker(index) => self.brokers[index].settings.dialect,
        }));
        let Server { latency, pieces, .. } = self[host];
        for left in (1..=pieces).rev() {
            let piece = bytes.split_to(bytes.len() / left);
            self.plan_input(link, self.now + latency, Input::Received(piece));
        }
    }

    fn hang_up(&mut self, link: usize) {
        if let Link { host: Some(host), cut_at: None, is_forgotten: false, .. } = self.links[link] {
            self.sever(link);
            let time = self.now + self[host].latency;
            self.plan_input(link, time, Input::Closed(ErrorKind::ConnectionReset));
        }
    }

    fn sever(&mut self, link: usize) {
        self.links[link].cut_at.get_or_insert(self.now);
        if let Some(Host::Broker(index)) = self.links[link].host {
            self.brokers[index].disconnect(link as u64);
        }
    }

    /// A stream keeps its order, whatever the latency does.
    fn plan_input(&mut self, link: usize, time: Duration, input: Input) {
        let last = &mut self.links[link].last_input_at;
        *last = time.max(*last);
        self.agenda.plan(*last, (link, Happening::Input(input)));
    }

    fn epoch_millis(&self) -> u64 {
        (EPOCH + self.now).as_millis() as u64
    }
}

impl Index<Host> for Cluster {
    type Output = Server;

    fn index(&self, host: Host) -> &Server {
        &self.servers[&host]
    }
}

impl IndexMut<Host> for Cluster {
    fn index_mut(&mut self, host: Host) -> &mut Server {
        self.servers.get_mut(&host).expect("the cluster has no such server")
    }
}

fn broker_port(index: usize) -> u16 {
    10911 + 1000 * index as u16
}

fn is_success(response: &Packet) -> bool {
    response.head.kind == Kind::Response(ResponseCode::SUCCESS)
}

/// A broker goes by the offsets alone, which a master that lost its tail has given out twice.
fn check_end_names_its_half(broker: &Broker, end: &Frame<'_>) {
    let offset: u64 = end.fields.parse("commitLogOffset").unwrap();
    let mut halves = broker.halves().iter().rev().map(|half| &half.message);
    let half = halves.find(|half| half.offset_id.commit_log_offset == offset).unwrap();
    assert_eq!(end.fields.get("msgId"), Some(half.id()), "an end settles another transaction");
}

fn decode<R>(bytes: &[u8], read: impl FnOnce(&Frame<'_>) -> R) -> R {
    let mut decoder = Decoder::default();
    decoder.feed(bytes);
    read(&decoder.next_frame().expect("a readable frame").expect("a whole frame"))
}

fn labels(frame: &Frame<'_>) -> Vec<usize> {
    match frame.fields.get("m") {
        Some("true") => {
            batch::decode(frame.body).flat_map(|it| label(it.unwrap().properties)).collect()
        }
        _ => frame.fields.get("i").and_then(label).into_iter().collect(),
    }
}
