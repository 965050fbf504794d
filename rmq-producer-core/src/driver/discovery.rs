//! One HTTP GET, for the list of name servers.

use std::future::poll_fn;
use std::io::{self, Error};
use std::time::Duration;

use rmq_proto::Address;
use ureq_proto::BodyMode;
use ureq_proto::client::{Call, RecvResponseResult, SendRequestResult};
use ureq_proto::http::{Request, StatusCode, Uri};

use super::connect::connect_tcp;
use super::runtime::{Network, within};
use crate::socket::{Socket, poll_write_all};

/// The most that is read of a response, head and body together.
const MAX_RESPONSE: usize = 64 << 10;

pub(super) fn parse_url(url: &str) -> io::Result<(Uri, Address)> {
    let uri: Uri = url.trim().parse().map_err(Error::other)?;
    let host = uri.host().filter(|_| uri.scheme_str() == Some("http"));
    let host = host.ok_or_else(|| Error::other("it must start with `http://` and a host"))?;
    // `Uri` takes a port that it cannot read for no port at all.
    let port = uri.authority().and_then(|authority| authority.as_str().strip_prefix(host));
    let port = port.filter(|port| !port.contains('@'));
    let port = port.ok_or_else(|| Error::other("it may not hold a user name or a password"))?;
    let port = if port.is_empty() { ":80" } else { port };
    let address = format!("{host}{port}").parse().map_err(Error::other)?;
    Ok((uri, address))
}

/// The body of a 200 response. Redirects are not followed: only the given host is talked to.
pub(super) async fn fetch(
    runtime: impl Network,
    url: String,
    timeout: Duration,
) -> io::Result<Vec<u8>> {
    within(&runtime, timeout, get(&runtime, &url)).await
}

async fn get(runtime: &impl Network, url: &str) -> io::Result<Vec<u8>> {
    let (uri, address) = parse_url(url)?;
    let request = Request::get(uri).header("connection", "close").body(()).map_err(Error::other)?;
    let mut call = Call::new(request).map_err(Error::other)?.proceed();
    let mut buffer = vec![0; MAX_RESPONSE];
    let len = call.write(&mut buffer).map_err(Error::other)?;

    let mut input =
        Input { socket: connect_tcp(runtime, &address).await?, bytes: Vec::new(), used: 0 };
    let mut head = &buffer[..len];
    poll_fn(|cx| poll_write_all(&mut input.socket, cx, &mut head)).await?;
    let Some(SendRequestResult::RecvResponse(mut call)) = call.proceed().map_err(Error::other)?
    else {
        return Err(Error::other("the URL is too long"));
    };

    let status = loop {
        let (used, response) = call.try_response(input.unused(), false).map_err(Error::other)?;
        input.used += used;
        match response {
            Some(response) => break response.status(),
            None if used > 0 || input.fill().await? => {}
            None => return Err(io::ErrorKind::UnexpectedEof.into()),
        }
    };
    if status != StatusCode::OK {
        return Err(Error::other(format!("the server answered {status}")));
    }
    let Some(RecvResponseResult::RecvBody(mut call)) = call.proceed() else {
        return Ok(Vec::new());
    };

    let ends_at_close = call.body_mode() == BodyMode::CloseDelimited;
    let mut len = 0;
    while ends_at_close || !call.can_proceed() {
        let (used, produced) =
            call.read(input.unused(), &mut buffer[len..]).map_err(Error::other)?;
        (input.used, len) = (input.used + used, len + produced);
        if used == 0 && !input.fill().await? {
            if ends_at_close {
                break;
            }
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    buffer.truncate(len);
    Ok(buffer)
}

struct Input<S> {
    socket: S,
    bytes: Vec<u8>,
    used: usize,
}

impl<S: Socket> Input<S> {
    fn unused(&self) -> &[u8] {
        &self.bytes[self.used..]
    }

    /// Returns false at the end of the stream.
    async fn fill(&mut self) -> io::Result<bool> {
        let mut chunk = [0; 2048];
        let len = poll_fn(|cx| self.socket.poll_read(cx, &mut chunk)).await?;
        if self.bytes.len() + len > MAX_RESPONSE {
            return Err(Error::other("the response is over 64 KiB"));
        }
        self.bytes.extend_from_slice(&chunk[..len]);
        Ok(len > 0)
    }
}
