//! Gives a meeting's shared memory to its members on one host, over abstract Unix sockets.
//!
//! Nobody waits here: the maker leaves the descriptor in each member's queue, and the member looks there
//! after the meeting's next round. One that finds nothing is reached by TCP.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use dunlin_shm::Segment;
use rustix::net::{
    AddressFamily, SocketAddrUnix, SocketFlags, SocketType, accept_with, bind, connect, socket_with,
};

use crate::bootstrap::handover::{is_same_user, receive_descriptor, send_segment};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
/// Any user can call, so this many calls are looked at.
const MAX_CALLS: usize = 64;

fn socket(name: &str) -> io::Result<(OwnedFd, SocketAddrUnix)> {
    let socket = socket_with(AddressFamily::UNIX, SocketType::STREAM, FLAGS, None)?;
    Ok((socket, SocketAddrUnix::new_abstract_name(name.as_bytes())?))
}

pub(super) fn listen(name: &str) -> io::Result<OwnedFd> {
    let (socket, address) = socket(name)?;
    bind(&socket, &address)?;
    // The kernel caps it.
    rustix::net::listen(&socket, i32::MAX)?;
    Ok(socket)
}

/// It succeeds or fails at once.
pub(super) fn call(name: &str) -> io::Result<OwnedFd> {
    let (socket, address) = socket(name)?;
    connect(&socket, &address)?;
    Ok(socket)
}

/// Where a member takes the segment.
pub(super) struct Mailbox(OwnedFd);

impl Mailbox {
    fn name(nonce: u64) -> String {
        format!("dunlin-meeting-{nonce:016x}")
    }

    pub fn open(nonce: u64) -> io::Result<Self> {
        listen(&Self::name(nonce)).map(Self)
    }

    /// Leaves the segment in the mailbox with this nonce, if that is this user's.
    pub fn post(nonce: u64, segment: &Segment) -> io::Result<()> {
        let socket = UnixStream::from(call(&Self::name(nonce))?);
        if !is_same_user(&socket) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok(send_segment(&socket, segment)?)
    }

    pub fn collect(self) -> Option<Segment> {
        let calls = std::iter::from_fn(|| accept_with(&self.0, FLAGS).ok()).take(MAX_CALLS);
        let mut calls = calls.map(UnixStream::from).filter(is_same_user);
        calls.find_map(|call| Segment::open(receive_descriptor(&call)?).ok())
    }
}
