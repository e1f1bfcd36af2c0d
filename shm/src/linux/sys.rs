//! The system calls that `std` lacks.

use core::ffi::c_int;
use core::time::Duration;
use core::{mem, ptr};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use dunlin_core::transport::{Direction, Region, Span};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fcntl_get_seals, memfd_create};
use rustix::process::{PTracer, Pid, Resource, getrlimit, set_ptracer};
use rustix::rand::{GetRandomFlags, getrandom};
use rustix::thread::{MembarrierCommand, futex};

use crate::memory::Word;

fn checked(result: impl Into<i64>) -> io::Result<usize> {
    usize::try_from(result.into()).map_err(|_| io::Error::last_os_error())
}

/// A file in memory whose size can never change, so that no peer can make a mapping of it fault.
pub fn sealed_memfd(bytes: u64) -> io::Result<File> {
    // The kernel's own refusal comes with a signal.
    if bytes > size_limits()[0] {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let create = |more| memfd_create(c"dunlin", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING | more);
    // Linux before 6.3 does not know the flag, and a later one may insist on it.
    let file = File::from(create(MemfdFlags::NOEXEC_SEAL).or_else(|_| create(MemfdFlags::empty()))?);
    file.set_len(bytes)?;
    fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW)?;
    Ok(file)
}

/// Whether a file is sealed so that a mapping of it cannot be made to fault.
pub fn cannot_shrink(file: &File) -> bool {
    fcntl_get_seals(file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK))
}

/// The soft limits on the size of a file and of the address space, in bytes.
pub fn size_limits() -> [u64; 2] {
    [Resource::Fsize, Resource::As].map(|resource| getrlimit(resource).current.unwrap_or(u64::MAX))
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
    let mut bytes = [0; 8];
    getrandom(&mut bytes, GetRandomFlags::empty())?;
    Ok(u64::from_ne_bytes(bytes))
}

/// A clock that wraps, ticks every few milliseconds and needs no system call, which `rustix` would make to
/// find the vDSO.
pub fn coarse_milliseconds() -> u32 {
    // SAFETY: the structure holds only integers.
    let mut now: libc::timespec = unsafe { mem::zeroed() };
    // SAFETY: the call writes only `now`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, &mut now) };
    (now.tv_sec as u32).wrapping_mul(1000).wrapping_add(now.tv_nsec as u32 / 1_000_000)
}

pub fn futex_wait(word: Word, expected: u32, timeout: Option<Duration>) {
    let timeout = timeout.and_then(|timeout| timeout.try_into().ok());
    let _ = futex::wait(word.native(), futex::Flags::empty(), expected, timeout.as_ref());
}

pub fn futex_wake(word: Word) {
    let _ = futex::wake(word.native(), futex::Flags::empty(), i32::MAX as u32);
}

pub fn wait_readable(fd: BorrowedFd<'_>, timeout: Option<Duration>) {
    let timeout = timeout.and_then(|timeout| timeout.try_into().ok());
    let _ = poll(&mut [PollFd::new(&fd, PollFlags::IN)], timeout.as_ref());
}

pub fn register_for_membarrier() -> bool {
    rustix::thread::membarrier(MembarrierCommand::RegisterGlobalExpedited).is_ok()
}

/// Makes every running thread of every registered process pass through a fence.
pub fn membarrier() -> bool {
    rustix::thread::membarrier(MembarrierCommand::GlobalExpedited).is_ok()
}

/// Fails harmlessly on a kernel without Yama, which has no such restriction to lift.
pub fn allow_tracing_by(ancestor: u32) {
    let ancestor = i32::try_from(ancestor).ok().and_then(Pid::from_raw);
    let _ = set_ptracer(ancestor.map_or(PTracer::None, PTracer::ProcessID));
}

/// An address in another process.
#[derive(Clone, Copy, Debug)]
pub struct Remote {
    pub pid: u32,
    pub address: u64,
}

/// The most spans in one call. The kernel would take 1,024, but spends its time on each span and not on the call.
const MAX_SPANS: usize = 256;

fn iovec(Span { address, len }: Span) -> io::Result<libc::iovec> {
    let address = usize::try_from(address).map_err(|_| io::ErrorKind::InvalidInput)?;
    Ok(libc::iovec { iov_base: ptr::without_provenance_mut(address), iov_len: len })
}

fn process_vm(
    pid: u32,
    direction: Direction,
    local: *mut u8,
    len: usize,
    theirs: &[libc::iovec],
) -> io::Result<usize> {
    let call = match direction {
        Direction::Read => libc::SYS_process_vm_readv,
        Direction::Write => libc::SYS_process_vm_writev,
    };
    let ours = libc::iovec { iov_base: local.cast(), iov_len: len };
    // SAFETY: each caller has the right to `len` bytes at `local` in the direction of its call, and the kernel only
    // reads the two lists.
    checked(unsafe { libc::syscall(call, pid, &ours, 1usize, theirs.as_ptr(), theirs.len(), 0usize) })
}

/// Returns how many bytes it copied. It stops after [`MAX_SPANS`], just short of 2 GiB, and at a page that is missing.
pub fn copy_some(
    pid: u32,
    direction: Direction,
    local: Region,
    spans: impl Iterator<Item = Span>,
) -> io::Result<usize> {
    let mut theirs = heapless::Vec::<_, MAX_SPANS>::new();
    for span in spans.take(MAX_SPANS) {
        theirs.extend([iovec(span)?]);
    }
    process_vm(pid, direction, local.start(), local.len(), &theirs)
}

/// Whether a write to a process that can be read gets past the filters. The kernel's own check is the same for both.
pub fn may_write_to(pid: u32) -> bool {
    process_vm(pid, Direction::Write, ptr::null_mut(), 0, &[]).is_ok()
}

fn copy_with(direction: Direction, local: *mut u8, len: usize, remote: Remote) -> io::Result<()> {
    let theirs = iovec(Span { address: remote.address, len })?;
    let copied = process_vm(remote.pid, direction, local, len, &[theirs])?;
    if copied == len { Ok(()) } else { Err(io::Error::from_raw_os_error(libc::EFAULT)) }
}

pub fn read_u64(from: Remote) -> io::Result<u64> {
    let mut value = 0u64;
    copy_with(Direction::Read, (&raw mut value).cast(), 8, from).map(|()| value)
}

/// Copies between a part of `local` and the same part of the buffer at `remote`.
pub fn copy_part(
    direction: Direction,
    local: Region,
    part: core::ops::Range<usize>,
    remote: Remote,
) -> io::Result<()> {
    assert!(part.start <= part.end && part.end <= local.len());
    let remote = Remote { address: remote.address.wrapping_add(part.start as u64), ..remote };
    copy_with(direction, local.start().wrapping_add(part.start), part.len(), remote)
}
