//! Abstract Unix sockets, over which the processes of a host find each other and pass shared memory.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use dunlin_shm::Segment;
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType, recvmsg, sendmsg, sockopt,
};

pub const BLOCKING: SocketFlags = SocketFlags::CLOEXEC;
pub const NONBLOCKING: SocketFlags = BLOCKING.union(SocketFlags::NONBLOCK);

pub fn unbound(flags: SocketFlags) -> io::Result<OwnedFd> {
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?)
}

pub fn bound(name: &str, flags: SocketFlags) -> io::Result<OwnedFd> {
    let socket = unbound(flags)?;
    net::bind(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
    Ok(socket)
}

pub fn listening(name: &str, flags: SocketFlags) -> io::Result<OwnedFd> {
    let socket = bound(name, flags)?;
    // The kernel caps it.
    net::listen(&socket, i32::MAX)?;
    Ok(socket)
}

/// A nonblocking socket succeeds or fails at once.
pub fn connect(socket: OwnedFd, name: &str) -> io::Result<OwnedFd> {
    let address = SocketAddrUnix::new_abstract_name(name.as_bytes())?;
    retry_on_intr(|| net::connect(&socket, &address))?;
    Ok(socket)
}

pub fn is_same_user(socket: &OwnedFd) -> bool {
    sockopt::socket_peercred(socket).is_ok_and(|caller| caller.uid == rustix::process::geteuid())
}

pub fn send_segment(socket: &OwnedFd, segment: &Segment) -> Result<(), Errno> {
    let descriptors = [segment.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    sendmsg(socket, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL).map(drop)
}

pub fn receive_descriptor(socket: &OwnedFd) -> Option<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    retry_on_intr(|| {
        recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)
    })
    .ok()?;
    control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    })
}
