//! Hands a host's shared memory from its lowest rank to the others, over an abstract Unix socket that
//! exists only while they join. A caller must be the same user, and must send the job's secret.

use std::collections::VecDeque;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use dunlin_shm::Segment;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg, sockopt,
};

use crate::InitError;
use crate::error::Doing;

/// Beyond this many callers that have not spoken, the oldest is dropped. If it is a rank, it calls again.
const MOST_CALLERS: usize = 64;
const MOST_CALLS: usize = 1000;

pub struct Handover {
    name: String,
    listener: UnixListener,
}

pub fn is_same_user(socket: &UnixStream) -> bool {
    sockopt::socket_peercred(socket).is_ok_and(|caller| caller.uid == rustix::process::geteuid())
}

impl Handover {
    /// Under which a host's name for its socket is published.
    pub fn key(host: u32) -> String {
        format!("dunlin-shm-{host}")
    }

    pub fn open() -> Result<Self, InitError> {
        let name = format!("dunlin-{:032x}", u128::from_le_bytes(super::terms::random()?));
        let listener =
            SocketAddr::from_abstract_name(&name).and_then(|address| UnixListener::bind_addr(&address));
        let listener = listener.and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
        Ok(Self { name, listener: listener.doing("open a socket to share memory through")? })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns when `ranks` callers have been given the segment.
    pub fn serve(self, segment: &Segment, secret: &[u8; 32], ranks: usize) -> Result<(), InitError> {
        self.try_serve(segment, secret, ranks).doing("share memory with the other ranks of this host")
    }

    fn try_serve(self, segment: &Segment, secret: &[u8; 32], mut ranks: usize) -> io::Result<()> {
        let mut callers = VecDeque::<UnixStream>::new();
        while ranks > 0 {
            let sockets = callers.iter().map(AsFd::as_fd).chain([self.listener.as_fd()]);
            let mut polled: Vec<_> =
                sockets.map(|socket| PollFd::from_borrowed_fd(socket, PollFlags::IN)).collect();
            retry_on_intr(|| poll(&mut polled, None))?;
            let has_spoken = polled[..callers.len()].iter().position(|polled| !polled.revents().is_empty());
            if let Some(mut caller) = has_spoken.and_then(|index| callers.remove(index)) {
                // A rank sends it in one write, which a Unix socket delivers whole.
                let mut proof = [0; 32];
                let is_whole = caller.read(&mut proof).is_ok_and(|len| len == proof.len());
                let difference = proof.iter().zip(secret).fold(0, |difference, (a, b)| difference | (a ^ b));
                if is_whole && difference == 0 {
                    give(&caller, segment)?;
                    ranks -= 1;
                }
                continue;
            }
            match self.listener.accept() {
                Ok((caller, _)) if is_same_user(&caller) => callers.push_back(caller),
                Err(error)
                    if !matches!(
                        error.kind(),
                        io::ErrorKind::WouldBlock | io::ErrorKind::ConnectionAborted
                    ) =>
                {
                    return Err(error);
                }
                _ => {}
            }
            if callers.len() > MOST_CALLERS {
                callers.pop_front();
            }
        }
        Ok(())
    }
}

pub fn send_segment(socket: &UnixStream, segment: &Segment) -> Result<(), Errno> {
    let descriptors = [segment.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    sendmsg(socket, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL).map(drop)
}

fn give(caller: &UnixStream, segment: &Segment) -> io::Result<()> {
    loop {
        match send_segment(caller, segment) {
            // A user may have only `ulimit -n` descriptors in flight, and earlier callers are taking theirs.
            Err(Errno::TOOMANYREFS | Errno::INTR) => std::thread::sleep(Duration::from_millis(1)),
            result => return Ok(result?),
        }
    }
}

pub fn fetch(name: &str, secret: &[u8; 32]) -> Result<Segment, InitError> {
    let fetched = (0..MOST_CALLS).find_map(|_| call(name, secret).transpose());
    let descriptor = fetched.unwrap_or_else(|| Err(io::Error::other("it sends none; check `ulimit -n`")));
    descriptor.and_then(Segment::open).map_err(|error| {
        InitError::new(format_args!(
            "cannot get shared memory from this host's first rank: {error}; \
             if ranks run in separate containers, set DUNLIN_TRANSPORT=tcp"
        ))
    })
}

/// `None` if the call was dropped.
fn call(name: &str, secret: &[u8; 32]) -> io::Result<Option<OwnedFd>> {
    let mut socket = match UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?) {
        Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(None),
        socket => socket?,
    };
    if !is_same_user(&socket) {
        return Err(io::Error::other("it belongs to another user"));
    }
    Ok(socket.write_all(secret).ok().and_then(|()| receive_descriptor(&socket)))
}

pub fn receive_descriptor(socket: &UnixStream) -> Option<OwnedFd> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_secret_gets_the_memory_and_silent_callers_hold_nobody_up() {
        let (handover, segment) = (Handover::open().unwrap(), Segment::create(2).unwrap());
        let name = handover.name().to_owned();
        std::thread::scope(|scope| {
            scope.spawn(|| handover.serve(&segment, &[7; 32], 1).unwrap());
            let address = SocketAddr::from_abstract_name(&name).unwrap();
            let _silent: Vec<_> =
                (0..2 * MOST_CALLERS).map(|_| UnixStream::connect_addr(&address).unwrap()).collect();
            assert!(call(&name, &[8; 32]).unwrap().is_none());
            assert_eq!(fetch(&name, &[7; 32]).unwrap().ranks(), 2);
        });
    }
}
