//! Where the messages come from.
//!
//! A read cannot be called off, so it runs on a thread that can be left behind.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::Duration;

use bytes::Bytes;

use crate::args::{Args, is_stdin};
use crate::lines::{Line, TooLong};
use crate::text::{LONGEST_MESSAGE, Text};

pub(crate) struct Input(Receiver<io::Result<Next>>);

pub(crate) enum Next {
    /// Text that has yet to be cut into lines.
    Chunk(Bytes),
    /// Arguments or files: each is one message, whatever it holds.
    Whole(Vec<Line>),
    End,
}

/// The reading thread's end of an [`Input`].
struct Reader(SyncSender<io::Result<Next>>);

impl Input {
    pub(crate) fn start(args: &Args) -> io::Result<Self> {
        let (bodies, files, limit) = (args.bodies.clone(), args.files.clone(), args.max_body_size);
        let (sender, receiver) = mpsc::sync_channel(4);
        thread::Builder::new().spawn(move || {
            let reader = Reader(sender);
            let result = if !bodies.is_empty() {
                let bodies = bodies.into_iter().map(|body| Ok(body.into_encoded_bytes().into()));
                let lines = (1..).zip(bodies).map(|(number, body)| Line { number, body });
                reader.pass_on(Next::Whole(lines.collect()))
            } else if !files.is_empty() {
                (1..).zip(&files).try_for_each(|(number, path)| reader.file(number, path, limit))
            } else {
                reader.stdin()
            };
            let _ = reader.0.send(result.map(|()| Next::End));
        })?;
        Ok(Self(receiver))
    }

    /// Gives `None` if nothing came within `timeout`.
    pub(crate) fn next(&self, timeout: Duration) -> io::Result<Option<Next>> {
        match self.0.recv_timeout(timeout) {
            Ok(next) => next.map(Some),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(error) => Err(io::Error::other(error)),
        }
    }
}

impl Reader {
    fn file(&self, number: u64, path: &Path, limit: usize) -> io::Result<()> {
        let mut body = Vec::new();
        let mut read = |source: &mut dyn Read| source.take(limit as u64 + 1).read_to_end(&mut body);
        let size = if is_stdin(path) {
            read(&mut io::stdin())
        } else {
            File::open(path).and_then(|mut file| read(&mut file))
        };
        let size =
            size.map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?;
        let body = if size > limit { Err(TooLong::File { limit }) } else { Ok(body.into()) };
        self.pass_on(Next::Whole(vec![Line { number, body }]))
    }

    fn stdin(&self) -> io::Result<()> {
        if let Some(file) = stdin_as_file() {
            look_ahead(&file)?;
        }
        let mut text = Text::new(BufReader::with_capacity(64 << 10, io::stdin()))?;
        while let Some(chunk) = text.next_chunk()? {
            self.pass_on(Next::Chunk(chunk))?;
        }
        Ok(())
    }

    fn pass_on(&self, next: Next) -> io::Result<()> {
        self.0.send(Ok(next)).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

/// Refuses a file that was meant as one message before any fragment of it is sent.
fn look_ahead(mut file: &File) -> io::Result<()> {
    let start = file.stream_position()?;
    let mut text = Text::new(BufReader::new(file.take(LONGEST_MESSAGE)))?;
    while text.next_chunk()?.is_some() {}
    file.seek(SeekFrom::Start(start)).map(drop)
}

/// Standard input, if it is a file that can be read twice.
#[cfg(unix)]
fn stdin_as_file() -> Option<File> {
    use std::os::fd::AsFd;
    let file = File::from(io::stdin().as_fd().try_clone_to_owned().ok()?);
    file.metadata().ok()?.is_file().then_some(file)
}

/// Windows calls a pipe a file too.
#[cfg(not(unix))]
fn stdin_as_file() -> Option<File> {
    None
}
