use std::{
    io::{self, Read, Write},
    net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use rmq_proto::{
    ResponseCode,
    frame::{Decoder, Encoder, Frame, Head, Output},
};

/// What a [`Tap`] does with a frame.
#[derive(Debug, Clone, Copy)]
#[allow(dead_code, reason = "each test program uses some")]
pub(crate) enum Fate {
    Pass,
    /// Answers a request as a broker's flow control does, and does not pass it on.
    Busy,
    /// Closes the connection instead of passing it on.
    Cut,
    /// Passes it on late, and what follows it too.
    Hold(Duration),
}

type Judge = Mutex<dyn FnMut(&Frame<'_>) -> Fate + Send>;

/// A relay to a server that shows each frame, in both directions, to a judge.
#[derive(Debug)]
pub(crate) struct Tap {
    pub(crate) address: SocketAddr,
}

impl Tap {
    /// The tap listens until the process ends.
    pub(crate) fn start(
        server: SocketAddr,
        judge: impl FnMut(&Frame<'_>) -> Fate + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let address = listener.local_addr().unwrap();
        let judge: Arc<Judge> = Arc::new(Mutex::new(judge));
        thread::spawn(move || {
            for client in listener.incoming() {
                let judge = judge.clone();
                thread::spawn(move || join(client?, TcpStream::connect(server)?, &judge));
            }
        });
        Self { address }
    }
}

fn join(client: TcpStream, server: TcpStream, judge: &Judge) -> io::Result<()> {
    let ends = [End::new(client)?, End::new(server)?];
    thread::scope(|scope| {
        for (from, to) in [(&ends[0], &ends[1]), (&ends[1], &ends[0])] {
            scope.spawn(move || {
                // An error is one more way for a connection to end.
                let _ = forward(from, to, judge);
                let _ = [from, to].map(|end| end.stream.shutdown(Shutdown::Both));
            });
        }
    });
    Ok(())
}

fn forward(from: &End, to: &End, judge: &Judge) -> io::Result<()> {
    let mut decoder = Decoder::default();
    loop {
        let bytes = from.read()?;
        decoder.feed(&bytes);
        let frame = decoder.next_frame().unwrap().expect("a whole frame was fed");
        let fate = judge.lock().unwrap()(&frame);
        match fate {
            Fate::Pass => to.write(&bytes)?,
            Fate::Busy => {
                let head = Head::response(ResponseCode::BUSY, frame.head.opaque);
                let mut reply = Output::default();
                Encoder::default().encode(head.remark("[OVERLOAD]system busy"), &(), &mut reply);
                from.write(&reply.to_vec())?;
            }
            Fate::Hold(delay) => {
                thread::sleep(delay);
                to.write(&bytes)?;
            }
            Fate::Cut => return Ok(()),
        }
    }
}

struct End {
    stream: TcpStream,
    /// Keeps a busy reply out of the middle of a passing frame.
    writing: Mutex<()>,
}

impl End {
    fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self { stream, writing: Mutex::default() })
    }

    fn read(&self) -> io::Result<Vec<u8>> {
        let mut frame = vec![0; 4];
        (&self.stream).read_exact(&mut frame)?;
        frame.resize(4 + u32::from_be_bytes(*frame.first_chunk().unwrap()) as usize, 0);
        (&self.stream).read_exact(&mut frame[4..]).map(|()| frame)
    }

    fn write(&self, frame: &[u8]) -> io::Result<()> {
        let _writing = self.writing.lock().unwrap();
        (&self.stream).write_all(frame)
    }
}
