//! Ranks as forks of this process, which stays behind to watch over them.

use std::ffi::c_int;
use std::io::{self, Write};
use std::time::{Duration, Instant};
use std::{fs, mem, ptr};

use rustix::process::{
    Pid, Signal, WaitOptions, WaitStatus, getpid, getppid, kill_process, set_parent_process_death_signal,
    wait, waitpid,
};

use super::{SharedKvs, Start};
use crate::ending::exit_now;
use crate::error::say;
use crate::{InitError, Mpi, Settings};

const FORWARDED: [Signal; 6] =
    [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::USR1, Signal::USR2];
/// From the `SIGTERM` that ends a failed job to the `SIGKILL`.
const GRACE: Duration = Duration::from_secs(2);
/// The same once the job has been asked to end, when the first rank to go must not cost the others their
/// checkpoints. It is what Slurm allows by default.
const GRACE_AFTER_SIGNAL: Duration = Duration::from_secs(30);

/// Forks this process into a job of `ranks` ranks, and returns in each of them. It needs no launcher, and no
/// file: not `/proc`, nor the program's own.
///
/// The calling process stays as the ranks' parent, and returns only if it cannot start them. It passes on
/// the signals that end or reload a service, and exits with status 0 when all ranks have. If one fails or
/// aborts, it ends the others and exits with that rank's status, or 128 plus its signal. If it is killed,
/// so are the ranks.
///
/// Call it before starting any thread; it is an error otherwise. The ranks inherit all descriptors.
///
/// ```standalone_crate
/// use dunlin::{Settings, reduce::Sum};
///
/// let mpi = dunlin::init_forked(3, &Settings::from_env()?)?;
/// assert_eq!(mpi.world().all_reduce_value(1, Sum)?, 3);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn init_forked(ranks: u32, settings: &Settings) -> Result<Mpi, InitError> {
    expect_one_thread()?;
    let start = Start::new(ranks, settings)?;
    // Or each rank would print it again.
    let _ = io::stdout().flush();
    // SAFETY: valid at any time; a null stream means all of them.
    unsafe { libc::fflush(ptr::null_mut()) };
    let (parent, signals) = (getpid(), HeldSignals::hold());
    let mut children = Vec::with_capacity(ranks as usize);
    for rank in 0..ranks {
        // SAFETY: this is the only thread, so the child finds no lock taken and no change half made.
        match unsafe { libc::fork() } {
            0 => {
                if set_parent_process_death_signal(Some(Signal::KILL)).is_ok() && getppid() != Some(parent) {
                    exit_now(1);
                }
                drop(signals);
                return start.join(rank).map(Mpi::owning_process);
            }
            child @ 1.. => children.push(Pid::from_raw(child)),
            _ => {
                let error = io::Error::last_os_error();
                signal_all(&children, Signal::KILL);
                for &child in &children {
                    let _ = waitpid(child, WaitOptions::empty());
                }
                return Err(InitError::new(format_args!(
                    "cannot start rank {rank}: {error}; check `ulimit -u`"
                )));
            }
        }
    }
    exit_now(supervise(children, &start.shared_kvs, &signals))
}

fn expect_one_thread() -> Result<(), InitError> {
    let is_alone = match fs::read_dir("/proc/self/task") {
        Ok(threads) => threads.count() == 1,
        // SAFETY: this flag never changes anything. The call succeeds only in a process with one thread.
        Err(_) if unsafe { libc::unshare(libc::CLONE_THREAD) } == 0 => true,
        Err(_) if io::Error::last_os_error().raw_os_error() == Some(libc::EINVAL) => false,
        Err(_) => {
            return Err(InitError::new(
                "cannot tell whether this process is safe to fork; mount /proc, or allow the unshare system call",
            ));
        }
    };
    let has_threads =
        || InitError::new("cannot fork a process that has several threads; start the ranks first");
    is_alone.then_some(()).ok_or_else(has_threads)
}

/// `None` stands for a rank that has been reaped, whose id may be another process's by now.
fn signal_all(ranks: &[Option<Pid>], signal: Signal) {
    for &rank in ranks.iter().flatten() {
        // One that has changed its user cannot be helped.
        let _ = kill_process(rank, signal);
    }
}

/// Returns the job's exit status when all ranks have ended.
fn supervise(mut ranks: Vec<Option<Pid>>, shared_kvs: &SharedKvs, signals: &HeldSignals) -> i32 {
    let (mut failure, mut deadline) = (None, None::<Instant>);
    let mut asked_to_end = None::<Instant>;
    while ranks.iter().any(Option::is_some) {
        match signals.next(deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()))) {
            Some(signal) => {
                if signal == Signal::TERM {
                    asked_to_end.get_or_insert_with(Instant::now);
                }
                signal_all(&ranks, signal);
            }
            None if deadline.take_if(|deadline| *deadline <= Instant::now()).is_some() => {
                signal_all(&ranks, Signal::KILL);
            }
            None => {}
        }
        // As the first process of a container, this one also inherits orphans.
        while let Ok(Some((child, status))) = wait(WaitOptions::NOHANG) {
            let Some(rank) = ranks.iter().position(|&rank| rank == Some(child)) else { continue };
            ranks[rank] = None;
            if failure.is_none() {
                failure = judge(rank as u32, status, shared_kvs);
                if failure.is_some() {
                    let promised =
                        asked_to_end.map(|at| at + GRACE_AFTER_SIGNAL).filter(|&end| end > Instant::now());
                    // A second signal could cut a rank's handler short.
                    if promised.is_none() {
                        signal_all(&ranks, Signal::TERM);
                    }
                    deadline = promised.max(Some(Instant::now() + GRACE));
                }
            }
            shared_kvs.note_ending();
        }
    }
    failure.unwrap_or(0)
}

/// The status that the job ends with, if this rank's end is the end of it.
fn judge(rank: u32, status: WaitStatus, shared_kvs: &SharedKvs) -> Option<i32> {
    let (how, status) = match (status.terminating_signal(), status.exit_status(), shared_kvs.abort_by(rank)) {
        (Some(signal), ..) => (format!("was killed by signal {signal}"), 128 + signal),
        (_, Some(status), Some(true)) => return Some(status),
        (_, Some(status), Some(false)) => (format!("aborted with status {status}"), status),
        (_, Some(status @ 1..), None) => (format!("exited with status {status}"), status),
        _ => return None,
    };
    say(rank, format_args!("{how}, which ends the job"));
    Some(status)
}

/// The signals that the parent waits for, blocked from before the first fork so that none is missed. Dropping
/// it gives the program its own arrangements back.
struct HeldSignals {
    held: libc::sigset_t,
    mask: libc::sigset_t,
    on_child: libc::sigaction,
}

impl HeldSignals {
    fn hold() -> Self {
        // SAFETY: zeros are valid for all of them, and an action of zeros is the default one. The calls write
        // only what they are lent, and cannot fail for these signals.
        unsafe {
            let mut this: Self = mem::zeroed();
            libc::sigemptyset(&mut this.held);
            for signal in FORWARDED.into_iter().chain([Signal::CHILD]) {
                libc::sigaddset(&mut this.held, signal.as_raw());
            }
            libc::sigprocmask(libc::SIG_BLOCK, &this.held, &mut this.mask);
            // If it is ignored, children leave no status.
            libc::sigaction(libc::SIGCHLD, &mem::zeroed(), &mut this.on_child);
            this
        }
    }

    /// Waits for a signal, and returns it if it is to be passed on.
    fn next(&self, most: Option<Duration>) -> Option<Signal> {
        // SAFETY: zeros are valid for both. The call writes only `info`, and takes a null time limit as none.
        let (number, info): (c_int, _) = unsafe {
            let (mut info, mut time): (libc::siginfo_t, libc::timespec) = mem::zeroed();
            let limit = most.map_or(ptr::null(), |most| {
                (time.tv_sec, time.tv_nsec) = (most.as_secs() as _, most.subsec_nanos() as _);
                &raw const time
            });
            (libc::sigtimedwait(&self.held, &mut info, limit), info)
        };
        // A key at the terminal signals the whole group, so the ranks have had it.
        let is_from_key = info.si_code == libc::SI_KERNEL && number != libc::SIGHUP;
        FORWARDED.into_iter().find(|signal| signal.as_raw() == number && !is_from_key)
    }
}

impl Drop for HeldSignals {
    fn drop(&mut self) {
        // SAFETY: both were filled in by the kernel.
        unsafe {
            libc::sigaction(libc::SIGCHLD, &self.on_child, ptr::null_mut());
            libc::sigprocmask(libc::SIG_SETMASK, &self.mask, ptr::null_mut());
        }
    }
}
