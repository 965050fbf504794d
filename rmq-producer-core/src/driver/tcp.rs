//! What an adapter needs of a socket of the operating system.

use std::ffi::c_int;
use std::io::{self, IoSlice};
#[cfg(unix)]
use std::os::fd::AsFd as AsSocket;
#[cfg(windows)]
use std::os::windows::io::AsSocket;

use socket2::SockRef;

const FLAGS: c_int = cfg_select! {
    any(windows, target_vendor = "apple") => 0,
    _ => libc::MSG_NOSIGNAL,
};

/// Writes from the start of `slices` in one system call, for a [`Socket`](super::Socket).
///
/// Unlike `write_vectored` it raises no `SIGPIPE` when the peer has hung up, which would kill a
/// program whose `main` is not Rust's. On Apple's systems that takes `SO_NOSIGPIPE`, which `std`,
/// mio and async-io set on every socket that they open.
#[inline]
pub fn send_vectored(socket: &impl AsSocket, slices: &[IoSlice<'_>]) -> io::Result<usize> {
    let socket = SockRef::from(socket);
    match slices {
        [only] => socket.send_with_flags(only, FLAGS),
        _ => socket.send_vectored_with_flags(slices, FLAGS),
    }
}

/// Sets `SO_RCVLOWAT`, for [`Socket::set_low_water_mark`](super::Socket::set_low_water_mark).
///
/// Gives `false` on all but Linux. Other systems ignore the mark, or refuse to read under it.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub fn set_low_water_mark(socket: &impl AsSocket, bytes: usize) -> bool {
    cfg_select! {
        target_os = "linux" => {
            nix::sys::socket::setsockopt(socket, linux::ReceiveLowWaterMark, &bytes).is_ok()
        }
        _ => false,
    }
}

#[cfg(target_os = "linux")]
#[allow(unreachable_pub, reason = "the macro makes a public type")]
mod linux {
    use nix::{setsockopt_impl, sockopt_impl};

    sockopt_impl!(ReceiveLowWaterMark, SetOnly, libc::SOL_SOCKET, libc::SO_RCVLOWAT, usize);
}
