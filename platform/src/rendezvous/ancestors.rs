//! What `/proc` tells of the processes between a launcher and this one, which all have the same variables.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use dunlin_pmi::door::RANK_MARK;
use dunlin_pmi::stat::Stat;
use rustix::fs::{MemfdFlags, fstat, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::variables::{self, number};

/// The most ancestors that are looked at.
const DEPTH_MAX: usize = 64;
const SHELLS: [&[u8]; 10] =
    [b"sh", b"ash", b"bash", b"csh", b"dash", b"fish", b"ksh", b"mksh", b"tcsh", b"zsh"];

/// The nearest ancestor that has to do with this process's place in a job.
pub enum Ancestor {
    /// It has taken the place itself.
    Rank,
    /// It has the launcher's socket, and has not passed it on.
    Wrapper(i32),
}

fn mark_name() -> String {
    let mut hasher = DefaultHasher::new();
    variables::identity().for_each(|variable| variable.hash(&mut hasher));
    format!("{RANK_MARK}{:016x}", hasher.finish())
}

/// Shows this process's descendants that it has taken its place. A variable would be simpler, but setting one races
/// with other threads, and interpreters pass on a copy from before. A mapping takes no descriptor, and no memory.
pub fn mark_as_rank() {
    if let Ok(file) = memfd_create(mark_name(), MemfdFlags::CLOEXEC) {
        // SAFETY: the kernel picks a free address, which is never used.
        let _ = unsafe { mmap(std::ptr::null_mut(), 1, ProtFlags::empty(), MapFlags::PRIVATE, file, 0) };
    }
}

/// Whether any copy of Dunlin in this process has taken its place.
pub fn is_marked_as_rank() -> bool {
    String::from_utf8_lossy(&read("self", "maps")).contains(RANK_MARK)
}

/// `descriptor` is the number of the launcher's socket, if there is one.
pub fn nearest(descriptor: Option<RawFd>) -> Option<Ancestor> {
    let parent = |process: &str| Some(Stat::parse(&read(process, "stat"))?.parent).filter(|&id| id > 0);
    let mark = mark_name();
    std::iter::successors(parent("self"), |id| parent(&id.to_string())).take(DEPTH_MAX).find_map(|id| {
        if String::from_utf8_lossy(&read(id, "maps")).contains(&mark) {
            return Some(Ancestor::Rank);
        }
        (has_inherited_socket(id, descriptor?) && is_same_task(id)).then_some(Ancestor::Wrapper(id))
    })
}

fn read(process: impl std::fmt::Display, file: &str) -> Vec<u8> {
    fs::read(format!("/proc/{process}/{file}")).unwrap_or_default()
}

fn has_inherited_socket(process: i32, descriptor: RawFd) -> bool {
    let facts = read(process, &format!("fdinfo/{descriptor}"));
    let flags = String::from_utf8_lossy(&facts)
        .lines()
        .find_map(|line| i32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok());
    flags.is_some_and(|flags| flags & libc::O_CLOEXEC == 0) && socket_inode(process, descriptor).is_some()
}

fn socket_inode(process: i32, descriptor: RawFd) -> Option<u64> {
    let file = fs::metadata(format!("/proc/{process}/fd/{descriptor}")).ok()?;
    file.file_type().is_socket().then(|| file.ino())
}

/// Whether no launcher has come between that process and this one.
fn is_same_task(process: i32) -> bool {
    let environment = read(process, "environ");
    variables::identity().all(|(name, value)| {
        let entry = [name.as_bytes(), b"=", value.as_bytes()].concat();
        environment.split(|&byte| byte == 0).any(|other| other == entry)
    })
}

/// A duplicate of a wrapper's socket. The kernel allows it where this process could trace that one.
pub fn borrow_socket(wrapper: i32, descriptor: RawFd) -> Option<OwnedFd> {
    let process = pidfd_open(Pid::from_raw(wrapper)?, PidfdFlags::empty()).ok()?;
    let socket = pidfd_getfd(process, descriptor, PidfdGetfdFlags::empty()).ok()?;
    // `/proc` may number processes as another namespace does.
    (fstat(&socket).ok()?.st_ino == socket_inode(wrapper, descriptor)?).then_some(socket)
}

/// The task to which `srun --pty` has given the terminal, if this process has been started below it, with no launcher.
pub fn terminal_task() -> Option<i32> {
    let task = number("SLURM_PTY_PORT").and(number("SLURM_TASK_PID"))?;
    let task = i32::try_from(task).ok().filter(|_| task != std::process::id())?;
    let has_terminal = fs::read_link(format!("/proc/{task}/fd/0")).ok()?.starts_with("/dev/pts");
    (has_terminal && is_same_task(task)).then_some(task)
}

/// Whether a process is a shell that takes its commands from its input.
pub fn is_interactive_shell(process: i32) -> bool {
    is_interactive(&read(process, "cmdline"))
}

fn is_interactive(command: &[u8]) -> bool {
    let mut words = command.split(|&byte| byte == 0).filter(|word| !word.is_empty());
    let name = words.next().and_then(|path| path.rsplit(|byte| b"/-".contains(byte)).next());
    let mut takes_value = false;
    // A script, or the command of `-c`, is a word that belongs to no option.
    name.is_some_and(|name| SHELLS.contains(&name))
        && words.all(|word| {
            let is_value = std::mem::replace(&mut takes_value, matches!(word, b"--rcfile" | b"--init-file"));
            is_value || word.starts_with(b"-")
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_is_interactive_without_a_script_or_a_command() {
        let is = |command: &str| is_interactive(command.replace(' ', "\0").as_bytes());
        for command in ["bash", "-zsh", "/usr/bin/bash -i -l ", "bash --rcfile mine"] {
            assert!(is(command), "{command}");
        }
        for command in ["", "bash run.sh", "sh -c ./solver", "gdb", "./mesh -v", "bash --rcfile mine run.sh"]
        {
            assert!(!is(command), "{command}");
        }
    }
}
