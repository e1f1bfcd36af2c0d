//! Leaves nothing behind, whichever process is killed.
//!
//! The agent runs as the child of a keeper, and both adopt their orphaned descendants. So whichever of
//! the two survives can find every process that the ranks started, even one in a session of its own.

use std::collections::HashSet;
use std::io::{self, Write};
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::failure::describe;
use crate::sys::{self, Reaped, Signals, Watch};

/// How long to go on killing when processes remain, such as another user's or those stuck in the kernel.
const PERSISTENCE: Duration = Duration::from_secs(1);

/// Runs `agent` in a child process, and gives an exit status in both.
pub fn guard(agent: impl FnOnce() -> io::Result<()>) -> u8 {
    let outcome = split(agent);
    kill_descendants();
    let Err(error) = outcome else { return 0 };
    // The parent quotes this in its own line.
    let _ = writeln!(io::stderr(), "{error}");
    1
}

fn split(agent: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let signals = Signals::catch()?;
    prctl::set_child_subreaper(true)?;
    // Under other names, the two are spared by `killall -9 mpirun`.
    prctl::set_name(c"dunlin-keeper")?;
    let Some(child) = sys::fork()? else {
        prctl::set_name(c"dunlin-agent")?;
        prctl::set_child_subreaper(true)?;
        prctl::set_pdeathsig(Signal::SIGTERM)?;
        return agent();
    };
    match await_child(child, &signals) {
        // With status 1 it has said why.
        status if matches!(status.code(), Some(0 | 1)) => Ok(()),
        status => Err(io::Error::other(format!("its agent {}", describe(status)))),
    }
}

fn await_child(child: Pid, signals: &Signals) -> ExitStatus {
    loop {
        let mut watch = Watch::default();
        watch.readable(signals);
        watch.wait();
        while let Some(caught) = signals.next() {
            if caught.signal != Signal::SIGCHLD {
                let _ = kill(child, caught.signal);
            }
        }
        while let Reaped::Ended(process, status) = sys::reap() {
            if process == child {
                return status;
            }
        }
    }
}

/// Collects the children that have ended, and tells whether any are still running.
pub fn has_children() -> bool {
    loop {
        match sys::reap() {
            Reaped::Ended(..) => {}
            Reaped::AllRunning => return true,
            Reaped::NoChildren => return false,
        }
    }
}

/// Kills one generation after another. Only our own children are signalled, whose ids cannot be reused
/// until we collect them.
pub fn kill_descendants() {
    let (this, mut killed, mut progress) = (Pid::this(), HashSet::new(), Instant::now());
    while has_children() && progress.elapsed() < PERSISTENCE {
        for process in sys::numbered_entries("/proc").map(Pid::from_raw) {
            let is_child = sys::inspect(process).is_some_and(|process| process.parent == this.as_raw());
            if is_child && kill(process, Signal::SIGKILL).is_ok() && killed.insert(process) {
                progress = Instant::now();
            }
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}
