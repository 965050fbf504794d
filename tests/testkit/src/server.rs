use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, io};

use rmq_proto::RequestCode;

use crate::connection::Connection;
use crate::model::{ConnectionId, Packet};
use crate::net::{Listener, Monitor, Port};
use crate::script::Script;
use crate::state::{Node, ServerId, State};
use crate::{Reply, Request};

/// What a [`Broker`](crate::Broker) and a [`NameServer`](crate::NameServer) have in common: a
/// port, a script and a log. A clone is another handle to the same server.
///
/// For each request the server asks the [interceptor](Self::intercept), then the
/// [queued replies](Self::script), then the [standing one](Self::always). With none of them it
/// behaves as a real server does.
#[derive(Clone)]
pub struct Server {
    pub(crate) state: Arc<Monitor<State>>,
    pub(crate) port: Arc<dyn Port>,
    pub(crate) timeout: Duration,
    id: ServerId,
}

impl Server {
    pub(crate) fn start(
        state: &Arc<Monitor<State>>,
        id: ServerId,
        ip: IpAddr,
        timeout: Duration,
    ) -> io::Result<Self> {
        state.update(|state| _ = state.node(id));
        let server = |port: Arc<dyn Port>| Self { state: state.clone(), port, timeout, id };
        #[cfg(feature = "tokio")]
        if state.read(|state| state.clock.runtime.is_some()) {
            return Ok(server(Arc::new(crate::memory::MemoryPort::open(state, id))));
        }
        let shared = state.clone();
        let listener = Listener::bind(ip, move |number, socket| {
            Connection { state: &shared, server: id, id: number }.serve(socket);
        })?;
        Ok(server(Arc::new(listener)))
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// Queues one reply for each of the next requests with `code`.
    pub fn script(&self, code: RequestCode, replies: impl IntoIterator<Item = Reply>) {
        let replies: Vec<_> = replies.into_iter().collect();
        self.update(|node| node.script.queued.entry(code).or_default().extend(replies));
    }

    /// Sets the reply to every request with `code` that has no queued one.
    pub fn always(&self, code: RequestCode, reply: Reply) {
        self.update(|node| node.script.standing.insert(code, reply));
    }

    /// Shows every request to `interceptor` first. `None` leaves it to the rest of the script.
    ///
    /// The closure runs on the connection's thread or task, for one request at a time. It may use the
    /// cluster, but must not stop this server or cut its connections: [`Reply::close`] does that.
    /// If it panics, dropping the cluster panics too.
    pub fn intercept(&self, interceptor: impl FnMut(&Request) -> Option<Reply> + Send + 'static) {
        self.update(|node| node.script.interceptor.replace(Arc::new(Mutex::new(interceptor))));
    }

    /// Removes the interceptor and all queued and standing replies. Held answers stay held.
    pub fn clear_script(&self) {
        let _: Script = self.update(|node| std::mem::take(&mut node.script));
    }

    /// Sends every [held](Reply::held) answer, oldest first, and gives their number.
    pub fn release(&self) -> usize {
        self.update(|node| {
            let count = node.held.len();
            for (to, outgoing) in std::mem::take(&mut node.held) {
                node.send(to, Duration::ZERO, outgoing);
            }
            count
        })
    }

    /// Writes any frame to one connection. False if that has closed.
    pub fn push(&self, connection: ConnectionId, packet: &Packet) -> bool {
        self.state.update(|state| state.push(self.id, connection, packet))
    }

    /// Stops reading, as a frozen process does. Connections are still accepted, and a client's
    /// writes block once the socket buffers are full.
    pub fn pause(&self) {
        self.update(|node| node.paused = true);
    }

    /// Reads on after a [`pause`](Self::pause).
    pub fn resume(&self) {
        self.update(|node| {
            node.paused = false;
            node.on_resume.drain(..).for_each(std::task::Waker::wake);
        });
    }

    /// Closes every connection, and goes on accepting new ones.
    pub fn cut_connections(&self) {
        self.port.cut();
    }

    /// Closes every connection and refuses new ones, as after a crash. A broker keeps its
    /// messages, and stays in the routes until it [leaves](crate::Broker::leave).
    pub fn stop(&self) {
        self.port.stop();
    }

    /// Stops if it is running, and listens again on the same port.
    ///
    /// # Panics
    ///
    /// If something else has taken the port.
    pub fn restart(&self) {
        self.port.restart().expect("the server's port is free");
    }

    /// How many connections are open.
    pub fn open_connections(&self) -> usize {
        self.read(|node| node.writers.len())
    }

    /// How many connections it has ever accepted.
    pub fn accepted_connections(&self) -> usize {
        self.read(|node| node.accepted)
    }

    /// Every frame that it has received, oldest first.
    pub fn log(&self) -> Vec<Request> {
        self.read(|node| node.log.clone())
    }

    /// The requests with `code` that it has received, oldest first.
    pub fn requests(&self, code: RequestCode) -> Vec<Request> {
        let has_code = |request: &&Request| request.code() == Some(code);
        self.read(|node| node.log.iter().filter(has_code).cloned().collect())
    }

    /// Waits until it has received at least `count` requests with `code`, and gives them all.
    #[track_caller]
    pub fn wait_for_requests(&self, code: RequestCode, count: usize) -> Vec<Request> {
        let what = format!("{count} requests with code {} at {self:?}", code.0);
        self.wait_for_frames(&what, count, |request| request.code() == Some(code))
    }

    /// Waits for the first frame in the log that `matches`, which must not use the cluster.
    #[track_caller]
    pub fn wait_for_request(&self, matches: impl FnMut(&Request) -> bool) -> Request {
        self.wait_for_frames(&format!("a matching request at {self:?}"), 1, matches).remove(0)
    }

    /// Waits until exactly `count` connections are open.
    #[track_caller]
    pub fn wait_for_open_connections(&self, count: usize) {
        self.state.wait_for_count(
            self.timeout,
            format_args!("{count} open connections at {self:?}"),
            |state| state.nodes[&self.id].writers.len(),
            count..=count,
        );
    }

    #[track_caller]
    fn wait_for_frames(
        &self,
        what: &str,
        count: usize,
        mut matches: impl FnMut(&Request) -> bool,
    ) -> Vec<Request> {
        let (mut found, mut examined) = (Vec::new(), 0);
        let examine_new = |state: &State| {
            let log = &state.nodes[&self.id].log;
            found.extend(log[examined..].iter().filter(|request| matches(request)).cloned());
            examined = log.len();
            found.len()
        };
        self.state.wait_for_count(self.timeout, format_args!("{what}"), examine_new, count..);
        found
    }

    fn read<R>(&self, read: impl FnOnce(&Node) -> R) -> R {
        self.state.read(|state| read(&state.nodes[&self.id]))
    }

    fn update<R>(&self, update: impl FnOnce(&mut Node) -> R) -> R {
        self.state.update(|state| update(state.node(self.id)))
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} on {}", self.id, self.address())
    }
}
