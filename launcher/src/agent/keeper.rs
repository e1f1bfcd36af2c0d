//! Leaves nothing of a failed job behind, whichever process is killed.
//!
//! The agent runs as the child of a keeper, and both adopt their orphaned descendants. So whichever of
//! the two survives can find every process that the ranks started, even one in a session of its own.

use std::collections::HashSet;
use std::io::{self, Write};
use std::process::ExitStatus;
use std::time::Duration;

use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{self, Pid};

use crate::failure::describe;
use crate::sys::{self, Reaped, Signals, Watch};

/// How long to go on killing when processes remain, such as another user's or those stuck in the kernel.
const PERSISTENCE: Duration = Duration::from_secs(1);

/// How long a signal is held before it is passed on. If the agent gets the same from the sender, the two
/// must not merge, since it goes by who the sender is.
const FORWARDING_DELAY: Duration = Duration::from_millis(50);

/// Runs `agent` in a child process, and gives an exit status in both. It is told its keeper, and cleans up
/// for itself unless it fails.
pub fn guard(agent: impl FnOnce(Pid) -> io::Result<()>) -> u8 {
    let Err(error) = split(agent) else { return 0 };
    kill_descendants();
    // The parent quotes this in its own line.
    let _ = writeln!(io::stderr(), "{error}");
    1
}

fn split(agent: impl FnOnce(Pid) -> io::Result<()>) -> io::Result<()> {
    let signals = Signals::catch()?;
    prctl::set_child_subreaper(true)?;
    // Under other names, the two are spared by `killall -9 mpirun`.
    prctl::set_name(c"dunlin-keeper")?;
    let keeper = Pid::this();
    let Some(child) = sys::fork()? else {
        prctl::set_name(c"dunlin-agent")?;
        prctl::set_child_subreaper(true)?;
        prctl::set_pdeathsig(Signal::SIGTERM)?;
        // So a signal that it gets directly was not sent to the keeper's group, but to every process.
        unistd::setpgid(Pid::this(), Pid::this())?;
        return agent(keeper);
    };
    match await_child(child, &signals) {
        // With status 1 it has said why, and has cleaned up.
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
                std::thread::sleep(FORWARDING_DELAY);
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
fn has_running_children() -> bool {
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
    let (mut killed, mut progress) = (HashSet::new(), sys::now());
    while has_running_children() && sys::now() - progress < PERSISTENCE {
        for (process, _) in sys::children() {
            if kill(process, Signal::SIGKILL).is_ok() && killed.insert(process) {
                progress = sys::now();
            }
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}
