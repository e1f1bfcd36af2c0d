//! The system calls that neither `std` nor `socket2` offers.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};

use rustix::event::{Timespec, epoll};

/// Bytes that nobody can guess. Up to 256 come whole.
pub fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    rustix::io::retry_on_intr(|| rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty()))?;
    Ok(bytes)
}

pub(crate) struct Epoll(pub(crate) OwnedFd);

impl Epoll {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self(epoll::create(epoll::CreateFlags::CLOEXEC)?))
    }

    /// Changes the events that `fd` is watched for. No events means that it is not in the set.
    pub(crate) fn change(&self, fd: RawFd, before: u32, after: u32) -> io::Result<()> {
        let (data, events) =
            (epoll::EventData::new_u64(fd as u64), epoll::EventFlags::from_bits_retain(after));
        // SAFETY: the poller is told to forget a descriptor before it is closed.
        let fd = unsafe { BorrowedFd::borrow_raw(fd) };
        Ok(match (before, after) {
            (0, _) => epoll::add(&self.0, fd, data, events),
            (_, 0) => epoll::delete(&self.0, fd),
            _ => epoll::modify(&self.0, fd, data, events),
        }?)
    }

    /// Up to `N` descriptors that are ready now.
    pub(crate) fn ready<const N: usize>(&self, mut found: impl FnMut(RawFd)) {
        let mut events = [MaybeUninit::uninit(); N];
        if let Ok((events, _)) = epoll::wait(&self.0, &mut events, Some(&Timespec::default())) {
            events.iter().for_each(|event| found(event.data.u64() as RawFd));
        }
    }
}

/// The start of the kernel's `struct tcp_info`, of which some C libraries declare too little.
#[repr(C)]
#[derive(Default)]
pub(crate) struct TcpInfo {
    before: [u32; 13],
    /// Counts from the connection's making until data comes.
    pub(crate) millis_since_data: u32,
    between: [u32; 21],
    /// Every segment counts, keep-alive probes and their answers too. 0 if the kernel does not tell.
    pub(crate) segments_in: u32,
}

impl TcpInfo {
    pub(crate) fn of(socket: &impl AsRawFd) -> Self {
        let (mut info, mut len) = (Self::default(), size_of::<Self>() as libc::socklen_t);
        let (fd, place) = (socket.as_raw_fd(), (&raw mut info).cast());
        // SAFETY: the kernel writes at most `len` bytes, and any bytes are valid integers.
        unsafe { libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_INFO, place, &raw mut len) };
        info
    }
}
