//! The system calls that neither `std` nor `socket2` offers.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::time::Duration;
use std::{io, mem, ptr};

use libc::c_int;

fn checked(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// # Safety
///
/// `result` comes straight from a call that makes a new descriptor.
unsafe fn owned(result: c_int) -> io::Result<OwnedFd> {
    // SAFETY: the descriptor is new, so nothing else owns it.
    checked(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Bytes that nobody can guess. Up to 256 come whole.
pub fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    rustix::io::retry_on_intr(|| rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty()))?;
    Ok(bytes)
}

pub(crate) struct Epoll(pub(crate) OwnedFd);

impl Epoll {
    pub(crate) fn new() -> io::Result<Self> {
        // SAFETY: the call takes no pointer and makes a descriptor.
        unsafe { owned(libc::epoll_create1(libc::EPOLL_CLOEXEC)) }.map(Self)
    }

    /// Changes the events that `fd` is watched for. No events means that it is not in the set.
    pub(crate) fn change(&self, fd: RawFd, before: u32, after: u32) -> io::Result<()> {
        let operation = match (before, after) {
            (0, _) => libc::EPOLL_CTL_ADD,
            (_, 0) => libc::EPOLL_CTL_DEL,
            _ => libc::EPOLL_CTL_MOD,
        };
        let mut event = libc::epoll_event { events: after, u64: fd as u64 };
        // SAFETY: the kernel reads `event` only during the call.
        checked(unsafe { libc::epoll_ctl(self.0.as_raw_fd(), operation, fd, &raw mut event) }).map(drop)
    }

    /// Up to `N` descriptors that are ready now.
    pub(crate) fn ready<const N: usize>(&self, mut found: impl FnMut(RawFd)) {
        let mut events = [const { mem::MaybeUninit::<libc::epoll_event>::uninit() }; N];
        // SAFETY: the kernel writes at most `N` events.
        let count =
            unsafe { libc::epoll_wait(self.0.as_raw_fd(), events.as_mut_ptr().cast(), N as c_int, 0) };
        for event in &events[..count.max(0) as usize] {
            // SAFETY: the kernel wrote the first `count` events.
            found(unsafe { event.assume_init() }.u64 as RawFd);
        }
    }
}

/// A descriptor that is readable from `ring` until `silence`.
pub(crate) struct Bell(pub(crate) OwnedFd);

impl Bell {
    pub(crate) fn new() -> io::Result<Self> {
        // SAFETY: the call takes no pointer and makes a descriptor.
        unsafe { owned(libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK)) }.map(Self)
    }

    pub(crate) fn ring(&self) {
        // SAFETY: the call takes no pointer. It fails only if the counter is full, and so readable.
        unsafe { libc::eventfd_write(self.0.as_raw_fd(), 1) };
    }

    pub(crate) fn silence(&self) {
        let mut count = 0;
        // SAFETY: the call writes only `count`.
        unsafe { libc::eventfd_read(self.0.as_raw_fd(), &raw mut count) };
    }
}

/// A descriptor that becomes readable after a delay.
pub(crate) struct Timer(pub(crate) OwnedFd);

impl Timer {
    pub(crate) fn new() -> io::Result<Self> {
        let flags = libc::TFD_CLOEXEC | libc::TFD_NONBLOCK;
        // SAFETY: the call takes no pointer and makes a descriptor.
        unsafe { owned(libc::timerfd_create(libc::CLOCK_MONOTONIC, flags)) }.map(Self)
    }

    /// Replaces any earlier setting or expiry. Zero turns it off.
    pub(crate) fn set(&self, delay: Duration) {
        // SAFETY: the struct holds only integers.
        let mut setting: libc::itimerspec = unsafe { mem::zeroed() };
        setting.it_value.tv_sec = delay.as_secs() as _;
        setting.it_value.tv_nsec = delay.subsec_nanos() as _;
        // SAFETY: the kernel reads `setting` only during the call, which cannot fail on a valid timer.
        unsafe { libc::timerfd_settime(self.0.as_raw_fd(), 0, &raw const setting, ptr::null_mut()) };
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
