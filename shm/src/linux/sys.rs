//! The system calls that `std` lacks.

use core::ffi::{c_int, c_long};
use core::time::Duration;
use core::{mem, ptr};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd};

use dunlin_core::transport::Region;

use crate::memory::Word;

fn checked(result: impl Into<i64>) -> io::Result<usize> {
    usize::try_from(result.into()).map_err(|_| io::Error::last_os_error())
}

/// A file in memory whose size can never change, so that no peer can make a mapping of it fault.
pub fn sealed_memfd(bytes: u64) -> io::Result<File> {
    let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
    // SAFETY: the name is a C string.
    let create = |flags| checked(unsafe { libc::memfd_create(c"dunlin".as_ptr(), flags) });
    // Linux before 6.3 does not know the flag, and a later one may insist on it.
    let fd = create(flags | libc::MFD_NOEXEC_SEAL).or_else(|_| create(flags))?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    let file = unsafe { File::from_raw_fd(fd as c_int) };
    file.set_len(bytes)?;
    // SAFETY: this command takes an integer.
    checked(unsafe {
        libc::fcntl(file.as_raw_fd(), libc::F_ADD_SEALS, libc::F_SEAL_SHRINK | libc::F_SEAL_GROW)
    })?;
    Ok(file)
}

pub fn cannot_shrink(file: &File) -> bool {
    // SAFETY: this command takes no argument.
    checked(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GET_SEALS) })
        .is_ok_and(|seals| seals as c_int & libc::F_SEAL_SHRINK != 0)
}

pub fn close_on_exec(file: &File) -> io::Result<()> {
    // SAFETY: this command takes an integer.
    checked(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETFD, libc::FD_CLOEXEC) }).map(drop)
}

/// The soft limits on the size of a file and of the address space, in bytes.
pub fn size_limits() -> [u64; 2] {
    [libc::RLIMIT_FSIZE, libc::RLIMIT_AS].map(|resource| {
        let mut limit = libc::rlimit64 { rlim_cur: u64::MAX, rlim_max: u64::MAX };
        // SAFETY: the call writes only `limit`.
        unsafe { libc::getrlimit64(resource, &mut limit) };
        limit.rlim_cur
    })
}

fn byte_lock(fd: BorrowedFd<'_>, command: c_int, byte: u32) -> io::Result<bool> {
    // SAFETY: the structure holds only integers.
    let mut lock: libc::flock = unsafe { mem::zeroed() };
    (lock.l_type, lock.l_start, lock.l_len) = (libc::F_WRLCK as _, byte as _, 1);
    // SAFETY: both callers' commands take a `flock`.
    checked(unsafe { libc::fcntl(fd.as_raw_fd(), command, &mut lock) })?;
    Ok(c_int::from(lock.l_type) != libc::F_UNLCK)
}

/// Takes a lock that belongs to this process, and that no child inherits.
pub fn lock_byte(fd: BorrowedFd<'_>, byte: u32) -> io::Result<()> {
    byte_lock(fd, libc::F_SETLK, byte).map(drop)
}

/// Unlike `F_GETLK`, this sees the locks of this process too.
pub fn is_byte_locked(fd: BorrowedFd<'_>, byte: u32) -> io::Result<bool> {
    byte_lock(fd, libc::F_OFD_GETLK, byte)
}

pub fn random() -> io::Result<u64> {
    let mut value = 0u64;
    // SAFETY: the call writes at most the 8 bytes of `value`.
    checked(unsafe { libc::getrandom((&raw mut value).cast(), 8, 0) } as i64)?;
    Ok(value)
}

/// A clock that wraps, ticks every few milliseconds and needs no system call.
pub fn coarse_milliseconds() -> u32 {
    let mut now = timespec(Duration::ZERO);
    // SAFETY: the call writes only `now`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, &mut now) };
    (now.tv_sec as u32).wrapping_mul(1000).wrapping_add(now.tv_nsec as u32 / 1_000_000)
}

fn timespec(duration: Duration) -> libc::timespec {
    // SAFETY: the structure holds only integers.
    let mut time: libc::timespec = unsafe { mem::zeroed() };
    time.tv_sec = duration.as_secs().min(i32::MAX as u64) as _;
    time.tv_nsec = duration.subsec_nanos() as _;
    time
}

pub fn futex_wait(word: Word, expected: u32, timeout: Option<Duration>) {
    let timeout = timeout.map(timespec);
    let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
    // SAFETY: the call only reads the word and the timeout.
    unsafe { libc::syscall(libc::SYS_futex, word.address(), libc::FUTEX_WAIT, expected, timeout) };
}

pub fn futex_wake(word: Word) {
    // SAFETY: the call touches no memory.
    unsafe { libc::syscall(libc::SYS_futex, word.address(), libc::FUTEX_WAKE, c_int::MAX) };
}

pub fn wait_readable(fd: BorrowedFd<'_>, timeout: Option<Duration>) {
    let mut entry = libc::pollfd { fd: fd.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    let timeout = timeout.map(timespec);
    // SAFETY: the call writes only `entry`, and both other pointers may be null.
    unsafe { libc::ppoll(&mut entry, 1, timeout.as_ref().map_or(ptr::null(), ptr::from_ref), ptr::null()) };
}

/// Binds a Unix socket to a name in the abstract namespace.
pub fn bind_abstract(fd: BorrowedFd<'_>, name: &[u8]) -> io::Result<()> {
    // SAFETY: the structure holds only integers.
    let mut address: libc::sockaddr_un = unsafe { mem::zeroed() };
    address.sun_family = libc::AF_UNIX as _;
    address.sun_path[1..=name.len()].iter_mut().zip(name).for_each(|(to, &from)| *to = from as _);
    let len = mem::offset_of!(libc::sockaddr_un, sun_path) + 1 + name.len();
    // SAFETY: the slicing above shows that `len` bytes are inside `address`.
    checked(unsafe { libc::bind(fd.as_raw_fd(), (&raw const address).cast(), len as _) }).map(drop)
}

fn membarrier_command(command: c_int) -> c_long {
    // SAFETY: the call touches no memory.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) }
}

pub fn register_for_membarrier() -> bool {
    membarrier_command(libc::MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED) == 0
}

/// Makes every running thread of every registered process pass through a fence.
pub fn membarrier() -> bool {
    membarrier_command(libc::MEMBARRIER_CMD_GLOBAL_EXPEDITED) == 0
}

/// Fails harmlessly on a kernel without Yama, which has no such restriction to lift.
pub fn allow_tracing_by(ancestor: u32) {
    // SAFETY: this option takes an integer.
    unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::c_ulong::from(ancestor), 0, 0, 0) };
}

/// An address in another process.
#[derive(Clone, Copy, Debug)]
pub struct Remote {
    pub pid: u32,
    pub address: u64,
}

fn copy_with(call: c_long, local: *mut u8, len: usize, remote: Remote) -> io::Result<()> {
    let address = usize::try_from(remote.address).map_err(|_| io::ErrorKind::InvalidInput)?;
    let ours = libc::iovec { iov_base: local.cast(), iov_len: len };
    let theirs = libc::iovec { iov_base: ptr::without_provenance_mut(address), iov_len: len };
    // SAFETY: each caller has the right to `len` bytes at `local` in the direction of its call.
    let copied = checked(unsafe { libc::syscall(call, remote.pid, &ours, 1usize, &theirs, 1usize, 0usize) })?;
    if copied == len { Ok(()) } else { Err(io::Error::from_raw_os_error(libc::EFAULT)) }
}

pub fn read_u64(from: Remote) -> io::Result<u64> {
    let mut value = 0u64;
    copy_with(libc::SYS_process_vm_readv, (&raw mut value).cast(), 8, from).map(|()| value)
}

fn copy_part(call: c_long, local: Region, part: core::ops::Range<usize>, remote: Remote) -> io::Result<()> {
    assert!(part.start <= part.end && part.end <= local.len());
    let remote = Remote { address: remote.address.wrapping_add(part.start as u64), ..remote };
    copy_with(call, local.start().wrapping_add(part.start), part.len(), remote)
}

/// Fills a part of the target of a fetch from the same part of the buffer at `from`.
pub fn pull(target: Region, part: core::ops::Range<usize>, from: Remote) -> io::Result<()> {
    copy_part(libc::SYS_process_vm_readv, target, part, from)
}

/// Copies a part of an registered buffer to the same part of the buffer at `to`.
pub fn push(source: Region, part: core::ops::Range<usize>, to: Remote) -> io::Result<()> {
    copy_part(libc::SYS_process_vm_writev, source, part, to)
}
