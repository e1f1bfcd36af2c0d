//! Sleeping and waking, on a futex or on a socket.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::time::Duration;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::Arc;

use dunlin_core::transport::Peer;
use rustix::net::{SocketAddrUnix, bind};

use super::identity::Identity;
use super::segment::Segment;
use super::sys;
use crate::control::{Bell, BellFlags};

/// The most wake-ups that are thrown away before one sleep. A stranger can send them too.
const DRAIN_LIMIT: usize = 64;

fn socket_name(number: u64) -> heapless::String<23> {
    heapless::format!("dunlin-{number:016x}").unwrap_or_default()
}

fn unbound_socket() -> io::Result<UnixDatagram> {
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

/// What a rank sleeps on, apart from its transport, so that other threads can use that meanwhile.
///
/// One thread at a time calls [`prepare_sleep`](dunlin_core::transport::Transport::prepare_sleep), polls
/// once more, and then calls either [`wait`](Self::wait) or [`cancel`](Self::cancel).
#[derive(Clone, Debug)]
pub struct Doorbell {
    segment: Segment,
    rank: Peer,
    /// Wakes the peers that sleep on a socket. Once it has a name, they wake us through it.
    socket: Arc<UnixDatagram>,
    always_uses_descriptor: Arc<AtomicBool>,
}

impl Doorbell {
    pub(super) fn new(segment: Segment, rank: Peer) -> io::Result<Self> {
        Ok(Self {
            segment,
            rank,
            socket: Arc::new(unbound_socket()?),
            always_uses_descriptor: Arc::default(),
        })
    }

    fn bell(&self, rank: Peer) -> Bell {
        self.segment.layout().control(rank).bell()
    }

    /// Sleeps until there may be work, or for `timeout`. It returns at once if the bell has rung since
    /// `prepare_sleep`, and may return early for no reason.
    pub fn wait(&self, timeout: impl Into<Option<Duration>>) {
        let bell = self.bell(self.rank);
        let value = bell.get(Acquire);
        if value.contains(BellFlags::ON_SOCKET) {
            sys::wait_readable(self.socket.as_fd(), timeout.into());
        } else if value.contains(BellFlags::ON_FUTEX) {
            sys::futex_wait(bell.0, value.bits(), timeout.into());
        }
        self.cancel();
    }

    /// Says that the rank is awake, which spares the next sender a system call. Call it after waiting on
    /// the descriptor by other means, too.
    pub fn cancel(&self) {
        self.bell(self.rank).take(BellFlags::ASLEEP, Acquire);
    }

    /// Ends the sleep that has been prepared, whether or not it has begun. Otherwise it does nothing.
    pub fn ring(&self) {
        self.ring_for(self.rank);
    }

    /// Makes every later sleep one on the descriptor, whatever [`wake_by_descriptor`](super::Shm::wake_by_descriptor)
    /// is told. It is for a process whose event loop cannot wait on a futex.
    pub fn always_use_descriptor(&self) -> io::Result<()> {
        self.listen().map(|()| self.always_uses_descriptor.store(true, Relaxed))
    }

    pub(super) fn always_uses_descriptor(&self) -> bool {
        self.always_uses_descriptor.load(Relaxed)
    }

    /// Tells the peers that this rank is alive, with no system call. Called about once a second, it spares
    /// those that [trust it](super::Options::trusts_signs_of_life) theirs.
    pub fn show_life(&self) {
        Identity::of(&self.segment, self.rank).mark_seen();
    }

    pub(super) fn ring_for(&self, rank: Peer) {
        let bell = self.bell(rank);
        if let Some(how) = bell.take_sleeper() {
            self.wake(rank, bell, how);
        }
    }

    #[cold]
    pub(super) fn wake(&self, rank: Peer, bell: Bell, how: BellFlags) {
        if how.contains(BellFlags::ON_FUTEX) {
            sys::futex_wake(bell.0);
        }
        if how.contains(BellFlags::ON_SOCKET) {
            let _ = self.send_datagram(rank);
        }
    }

    fn send_datagram(&self, rank: Peer) -> io::Result<usize> {
        let address =
            SocketAddr::from_abstract_name(socket_name(Identity::of(&self.segment, rank).socket.get()))?;
        match self.socket.send_to_addr(&[0], &address) {
            // Unread datagrams count against their sender, so a few hundred slow peers fill our socket.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                unbound_socket()?.send_to_addr(&[0], &address)
            }
            result => result,
        }
    }

    /// Names the socket, at random so that nobody can take the name first.
    pub(super) fn listen(&self) -> io::Result<()> {
        let published = Identity::of(&self.segment, self.rank).socket;
        if published.get() == 0 {
            let number = sys::random()? | 1;
            bind(&self.socket, &SocketAddrUnix::new_abstract_name(socket_name(number).as_bytes())?)?;
            published.set(number);
        }
        Ok(())
    }

    pub(super) fn drained_socket(&self) -> BorrowedFd<'_> {
        for _ in 0..DRAIN_LIMIT {
            if self.socket.recv(&mut [0]).is_err() {
                break;
            }
        }
        self.socket.as_fd()
    }
}
