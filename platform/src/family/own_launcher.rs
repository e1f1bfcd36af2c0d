//! An `mpirun` of this process's own, for when it has no launcher that can spawn.
//!
//! One serves all spawns. It speaks PMI on its standard input, and ends the children if we die.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{self, Child, Command};
use std::sync::{Arc, Mutex};
use std::{io, thread};

use super::{lock, search};
use crate::rendezvous::Launcher;

pub struct OwnLauncher {
    /// As the settings name it.
    program: Option<PathBuf>,
    running: Mutex<Option<Running>>,
}

struct Running {
    launcher: Arc<Mutex<Launcher>>,
    child: Child,
    /// A process that is forked from its parent has no say in it.
    parent: u32,
}

impl OwnLauncher {
    pub fn new(program: Option<PathBuf>) -> Self {
        Self { program, running: Mutex::new(None) }
    }

    /// Starts it, unless it is running. It ends when one of its ranks fails, and is then started afresh.
    pub fn start(&self) -> Result<Arc<Mutex<Launcher>>, String> {
        let mut running = lock(&self.running);
        running.take_if(|running| !lock(&running.launcher).is_dunlin());
        if let Some(running) = &*running {
            return Ok(running.launcher.clone());
        }
        let program = search::mpirun(self.program.as_deref())?;
        let started = Running::start(Command::new(&program));
        let started =
            started.map_err(|error| format!("cannot spawn through {}: {error}", program.display()))?;
        crate::names::job::join(Some(&started.launcher));
        Ok(running.insert(started).launcher.clone())
    }
}

impl Running {
    fn start(mut command: Command) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut child = command.arg("--dunlin-spawner").stdin(OwnedFd::from(theirs)).spawn()?;
        // It holds the other end, whose closing is how we learn of a failure.
        drop(command);
        match Launcher::greet(ours, 0, 1) {
            Ok(launcher) => {
                Ok(Self { launcher: Arc::new(Mutex::new(launcher)), child, parent: process::id() })
            }
            Err(error) => child.wait().and(Err(io::Error::other(error))),
        }
    }
}

impl Drop for Running {
    /// Waits for all children. During a panic they are killed first.
    fn drop(&mut self) {
        if self.parent == process::id() {
            let mut launcher = lock(&self.launcher);
            if thread::panicking() {
                launcher.hang_up()
            } else {
                launcher.finalize()
            }
            // The program may have collected it, with a `wait` of its own.
            let _ = self.child.wait();
        }
    }
}
