//! The system calls that have no safe wrapper elsewhere, and small helpers over those that do.

mod events;
mod spawn;
mod words;

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;

use dunlin_pmi::stat::Stat;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{ForkResult, Pid};
use rustix::termios::{Winsize, tcgetwinsize, tcsetwinsize};

pub use events::{Caught, Signals, Ticker, Watch, ends_job, heed_hangup, now, take_default_action};
pub use spawn::{Group, Spawn, Spawner, c_string, variable};
pub use words::SharedWords;

/// Forks, and gives the child's id to the parent and `None` to the child.
///
/// Only for use before the first thread is started, which the head does after it has forked its agent.
pub fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: the process has one thread (see above), so the child inherits no lock that is held.
    match unsafe { nix::unistd::fork() } {
        Ok(ForkResult::Parent { child }) => Ok(Some(child)),
        Ok(ForkResult::Child) => Ok(None),
        Err(errno) => {
            Err(io::Error::other(format!("cannot start a process: {}; see `ulimit -u`", errno.desc())))
        }
    }
}

/// Closes all but the standard streams. Only for use before this process has opened anything.
pub fn close_inherited() {
    for fd in Vec::from_iter(numbered_entries("/proc/self/fd").filter(|&fd| fd > 2)) {
        // SAFETY: nothing in this process owns a descriptor yet (see above). The listing's own is closed
        // by now, and closing its number again fails harmlessly.
        unsafe { libc::close(fd) };
    }
}

/// What [`reap`] found among this process's children.
pub enum Reaped {
    Ended(Pid, ExitStatus),
    AllRunning,
    NoChildren,
}

/// Collects one child that has ended, without waiting.
pub fn reap() -> Reaped {
    let mut status = 0;
    // SAFETY: `status` is a live integer. (The wrapper in `nix` loses deaths by real-time signals.)
    match unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) } {
        0 => Reaped::AllRunning,
        -1 => Reaped::NoChildren,
        pid => Reaped::Ended(Pid::from_raw(pid), ExitStatus::from_raw(status)),
    }
}

/// Whether this process has children, running or not.
pub fn has_children() -> bool {
    waitid(Id::All, WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT)
        != Err(nix::Error::ECHILD)
}

/// Prepares our end of a pipe or socket for an event loop: it will not block, and it leaves the low
/// numbers free, which keeps [`Spawner::spawn`] cheap.
pub fn nonblocking(fd: impl Into<OwnedFd>) -> io::Result<File> {
    let fd = fd.into();
    fcntl(&fd, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    let Ok(moved) = fcntl(&fd, FcntlArg::F_DUPFD_CLOEXEC(spawn::LOW_DESCRIPTORS)) else {
        return Ok(fd.into());
    };
    // SAFETY: `fcntl` has just made this descriptor, so nothing else owns it.
    Ok(unsafe { File::from_raw_fd(moved) })
}

/// A descriptor of our own for a standard stream, free of the buffering in `std`.
pub fn duplicate(fd: impl AsFd) -> io::Result<File> {
    Ok(fd.as_fd().try_clone_to_owned()?.into())
}

/// Reads what a nonblocking source has: `None` if nothing yet, and an empty slice at its end.
///
/// An error is an end too: that is how sockets and pseudo-terminals tell of a closed peer.
pub fn read_ready<'a>(mut source: &File, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    match source.read(buffer) {
        Ok(count) => Some(&buffer[..count]),
        Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => None,
        Err(_) => Some(&[]),
    }
}

/// Rows, columns, and the width and height in pixels, if this is a terminal.
pub fn terminal_size(fd: impl AsFd) -> Option<[u16; 4]> {
    tcgetwinsize(fd).ok().map(|size| [size.ws_row, size.ws_col, size.ws_xpixel, size.ws_ypixel])
}

/// It does nothing to what is no terminal.
pub fn resize_terminal(fd: impl AsFd, [ws_row, ws_col, ws_xpixel, ws_ypixel]: [u16; 4]) {
    let _ = tcsetwinsize(fd, Winsize { ws_row, ws_col, ws_xpixel, ws_ypixel });
}

/// A time since 1970 in the local zone, as in `Fri Jan  1 09:30:00 2027`.
pub fn local_time(seconds: u64) -> String {
    let (mut text, mut time) = ([0u8; 26], std::mem::MaybeUninit::uninit());
    // SAFETY: `time` is read only if `localtime_r` has filled it in, and `strftime` keeps within `text`.
    unsafe {
        if !libc::localtime_r(&(seconds as _), time.as_mut_ptr()).is_null() {
            libc::strftime(text.as_mut_ptr().cast(), text.len(), c"%a %b %e %T %Y".as_ptr(), time.as_ptr());
        }
    }
    String::from_utf8_lossy(&text).trim_end_matches(['\0', '\n']).into()
}

/// The lowest of the limits on the number of processes, and its name.
pub fn process_limit() -> Option<(u64, &'static str)> {
    let read = |path: &str| std::fs::read_to_string(path).ok()?.trim().parse::<u64>().ok();
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let group = groups.lines().find_map(|line| line.strip_prefix("0::")).unwrap_or_default();
    let group_limits = std::path::Path::new(group).ancestors();
    let limits = [
        ("`ulimit -u`", getrlimit(Resource::RLIMIT_NPROC).ok().map(|(soft, _)| soft)),
        (
            "the cgroup's pids.max",
            group_limits.filter_map(|g| read(&format!("/sys/fs/cgroup{}/pids.max", g.display()))).min(),
        ),
        ("kernel.pid_max", read("/proc/sys/kernel/pid_max")),
        ("kernel.threads-max", read("/proc/sys/kernel/threads-max")),
    ];
    limits.into_iter().filter_map(|(name, limit)| Some((limit?, name))).min()
}

/// What `/proc` says of a process.
pub fn inspect(pid: Pid) -> Option<Stat> {
    Stat::parse(&std::fs::read(format!("/proc/{pid}/stat")).ok()?)
}

/// All processes on this host.
pub fn processes() -> impl Iterator<Item = (Pid, Stat)> {
    numbered_entries("/proc").map(Pid::from_raw).filter_map(|pid| Some((pid, inspect(pid)?)))
}

/// The children of this process.
pub fn children() -> impl Iterator<Item = (Pid, Stat)> {
    let this = Pid::this().as_raw();
    processes().filter(move |(_, stat)| stat.parent == this)
}

/// A process and its descendants.
pub fn family(process: Pid) -> Vec<Pid> {
    family_among(&Vec::from_iter(processes()), process)
}

/// The same from a list of [`processes`].
pub fn family_among(all: &[(Pid, Stat)], process: Pid) -> Vec<Pid> {
    let (mut family, mut next) = (vec![process], 0);
    while let Some(parent) = family.get(next).map(|parent| parent.as_raw()) {
        family.extend(all.iter().filter(|(_, stat)| stat.parent == parent).map(|&(child, _)| child));
        next += 1;
    }
    family
}

/// The descriptors of a process that are of a `kind` such as `pipe` or `socket`, with their inodes.
pub fn descriptors(pid: Pid, kind: &str) -> impl Iterator<Item = (i32, u64)> {
    Vec::from_iter(numbered_entries(&format!("/proc/{pid}/fd"))).into_iter().filter_map(move |fd| {
        let target = target(pid, fd).ok()?;
        Some((fd, target.to_str()?.strip_prefix(kind)?.strip_prefix(":[")?.strip_suffix(']')?.parse().ok()?))
    })
}

/// What a process's descriptor leads to, such as `pipe:[7]` or `/dev/pts/3`.
pub fn target(pid: Pid, fd: i32) -> io::Result<PathBuf> {
    std::fs::read_link(format!("/proc/{pid}/fd/{fd}"))
}

/// The same for a descriptor of ours.
pub fn own_target(fd: impl AsFd) -> Option<PathBuf> {
    target(Pid::this(), fd.as_fd().as_raw_fd()).ok()
}

/// The name that `ps` shows for a process.
pub fn name(pid: Pid) -> String {
    let name = std::fs::read(format!("/proc/{pid}/comm")).unwrap_or_default();
    String::from_utf8_lossy(name.trim_ascii_end()).into_owned()
}

/// Whether a debugger, or anything else that traces, is attached to a process.
pub fn is_traced(pid: Pid) -> bool {
    let status = std::fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    let mut lines = status.split(|&byte| byte == b'\n');
    lines.find_map(|line| line.strip_prefix(b"TracerPid:")).is_some_and(|tracer| tracer.trim_ascii() != b"0")
}

/// The entries of a folder in `/proc` whose names are numbers.
pub fn numbered_entries(folder: &str) -> impl Iterator<Item = i32> {
    let entries = std::fs::read_dir(folder).into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}
