use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, JoinHandle};

use super::{Port, Socket, lock};

type Handler = dyn Fn(u64, &Socket) + Send + Sync;

/// Accepts connections on one port, and serves each on a thread of its own. Stops on drop.
pub(crate) struct Listener {
    shared: Arc<Shared>,
    port: Mutex<Binding>,
}

struct Shared {
    serve: Box<Handler>,
    stopping: AtomicBool,
    accepted: AtomicU64,
    connections: Mutex<Vec<(Weak<Socket>, JoinHandle<()>)>>,
}

struct Binding {
    address: SocketAddr,
    acceptor: Option<JoinHandle<()>>,
    /// Both ends of one connection. While the server is stopped, they keep the system from
    /// handing its port to another test.
    _reservation: [TcpStream; 2],
}

impl Listener {
    /// Listens on a free port. `serve` gets each connection with its number.
    pub(crate) fn bind(
        ip: IpAddr,
        serve: impl Fn(u64, &Socket) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            serve: Box::new(serve),
            stopping: AtomicBool::new(false),
            accepted: AtomicU64::new(0),
            connections: Mutex::default(),
        });
        Ok(Self { port: Mutex::new(shared.open_port(ip)?), shared })
    }
}

impl Port for Listener {
    fn address(&self) -> SocketAddr {
        lock(&self.port).address
    }

    fn cut(&self) {
        let connections = std::mem::take(&mut *lock(&self.shared.connections));
        let sockets = connections.iter().filter_map(|(socket, _)| socket.upgrade());
        sockets.for_each(|socket| socket.close());
        for (_, thread) in connections {
            // A panic has been printed already.
            thread.join().ok();
        }
    }

    fn stop(&self) {
        let mut port = lock(&self.port);
        if let Some(acceptor) = port.acceptor.take() {
            self.shared.stopping.store(true, Ordering::SeqCst);
            // Only a connection wakes `accept`. If this one fails, another got there first.
            TcpStream::connect(port.address).ok();
            acceptor.join().ok();
        }
        drop(port);
        self.cut();
    }

    fn restart(&self) -> io::Result<()> {
        self.stop();
        let mut port = lock(&self.port);
        port.acceptor = Some(self.shared.accept_on(TcpListener::bind(port.address)?));
        Ok(())
    }

    fn relocate(&self) -> io::Result<SocketAddr> {
        self.stop();
        let mut port = lock(&self.port);
        *port = self.shared.open_port(port.address.ip())?;
        Ok(port.address)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Shared {
    fn open_port(self: &Arc<Self>, ip: IpAddr) -> io::Result<Binding> {
        let listener = TcpListener::bind((ip, 0))?;
        let address = listener.local_addr()?;
        let _reservation = [TcpStream::connect(address)?, listener.accept()?.0];
        Ok(Binding { address, acceptor: Some(self.accept_on(listener)), _reservation })
    }

    fn accept_on(self: &Arc<Self>, listener: TcpListener) -> JoinHandle<()> {
        self.stopping.store(false, Ordering::SeqCst);
        let shared = self.clone();
        thread::spawn(move || {
            let streams = listener.incoming();
            let streams = streams.take_while(|_| !shared.stopping.load(Ordering::SeqCst));
            streams.flatten().flat_map(Socket::new).for_each(|socket| shared.spawn(socket));
        })
    }

    fn spawn(self: &Arc<Self>, socket: Socket) {
        let (shared, socket) = (self.clone(), Arc::new(socket));
        let (number, weak) =
            (self.accepted.fetch_add(1, Ordering::SeqCst), Arc::downgrade(&socket));
        // Locked first, so that a connection that is being served can always be cut.
        let mut connections = lock(&self.connections);
        connections.retain(|(_, thread)| !thread.is_finished());
        connections.push((weak, thread::spawn(move || (shared.serve)(number, &socket))));
    }
}
