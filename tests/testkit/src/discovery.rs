use std::fmt;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Ipv4Addr;
use std::sync::Arc;

use bytes::Bytes;

use crate::net::{DEFAULT_TIMEOUT, Listener, Monitor, Port, Socket};

const MAX_REQUEST_HEAD: u64 = 64 << 10;

/// An HTTP endpoint that tells producers where the name servers are. It stops on drop.
///
/// ```
/// use rmq_testkit::{Cluster, Discovery};
///
/// let cluster = Cluster::start();
/// let discovery = Discovery::start(&cluster.name_servers());
/// assert!(discovery.url().starts_with("http://127.0.0.1:"));
/// ```
pub struct Discovery {
    listener: Listener,
    state: Arc<Monitor<State>>,
}

#[derive(Default)]
struct State {
    response: Option<Bytes>,
    targets: Vec<String>,
}

impl Discovery {
    /// Starts an endpoint that answers every request with `list`.
    ///
    /// # Panics
    ///
    /// If a loopback port cannot be opened.
    pub fn start(list: &str) -> Self {
        let state = Arc::<Monitor<State>>::default();
        let shared = state.clone();
        let listener =
            Listener::bind(Ipv4Addr::LOCALHOST.into(), move |_, socket| _ = serve(&shared, socket));
        let discovery = Self { listener: listener.expect("a loopback port is free"), state };
        discovery.set_list(list);
        discovery
    }

    /// The URL to give a producer.
    pub fn url(&self) -> String {
        format!("http://{}/rocketmq/nsaddr", self.listener.address())
    }

    /// Answers with this list from now on.
    pub fn set_list(&self, list: &str) {
        self.set_response(200, &format!("{list}\n"));
    }

    /// Answers with this status and body from now on.
    pub fn set_response(&self, status: u16, body: &str) {
        let headers = format!("Content-Length: {}\r\nConnection: close", body.len());
        self.set_raw_response(format!("HTTP/1.1 {status} \r\n{headers}\r\n\r\n{body}"));
    }

    /// Writes these bytes and closes the connection, from now on.
    pub fn set_raw_response(&self, response: impl Into<Bytes>) {
        self.state.update(|state| state.response = Some(response.into()));
    }

    /// Reads requests and never answers, until a response is set again.
    pub fn set_silent(&self) {
        self.state.update(|state| state.response = None);
    }

    /// Refuses connections.
    pub fn stop(&self) {
        self.listener.stop();
    }

    /// Listens again on the same port.
    ///
    /// # Panics
    ///
    /// If something else has taken the port.
    pub fn restart(&self) {
        self.listener.restart().expect("the endpoint's port is free");
    }

    /// The path and query of each request so far.
    pub fn requests(&self) -> Vec<String> {
        self.state.read(|state| state.targets.clone())
    }

    /// Waits up to 10 seconds for at least `count` [requests](Self::requests), and gives them all.
    #[track_caller]
    pub fn wait_for_requests(&self, count: usize) -> Vec<String> {
        self.state.wait_for_count(
            DEFAULT_TIMEOUT,
            format_args!("{count} discovery requests"),
            |state| state.targets.len(),
            count..,
        );
        self.requests()
    }
}

impl fmt::Debug for Discovery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Discovery").field(&self.url()).finish()
    }
}

fn serve(state: &Monitor<State>, mut socket: &Socket) -> io::Result<()> {
    let lines = BufReader::new(socket.take(MAX_REQUEST_HEAD)).lines();
    let head = lines.take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let head = head.collect::<io::Result<Vec<_>>>()?;
    let target = head.first().and_then(|line| line.split(' ').nth(1));
    let target = target.ok_or(io::ErrorKind::InvalidData)?;
    let response = state.update(|state| {
        state.targets.push(target.into());
        state.response.clone()
    });
    match response {
        Some(response) => socket.write_all(&response),
        None => io::copy(&mut socket, &mut io::sink()).map(drop),
    }
}
