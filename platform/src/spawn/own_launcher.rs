//! An `mpirun` of this process's own, for when it has no launcher that can spawn.
//!
//! One serves all spawns. It speaks PMI on its standard input, and ends the children if we die.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{self, Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::{env, fs, io, thread};

use super::lock;
use super::request::{is_dunlin, is_program};
use crate::join::Launcher;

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
        running.take_if(|running| !is_dunlin(&mut lock(&running.launcher)));
        if let Some(running) = &*running {
            return Ok(running.launcher.clone());
        }
        let program = self.find()?;
        let started = Running::start(Command::new(&program));
        let started =
            started.map_err(|error| format!("cannot spawn through {}: {error}", program.display()))?;
        Ok(running.insert(started).launcher.clone())
    }

    /// Other MPIs have programs of the same name.
    fn find(&self) -> Result<PathBuf, String> {
        let is_ours = |program: &PathBuf| {
            is_program(program) && version(program).is_ok_and(|text| text.starts_with("mpirun (Dunlin)"))
        };
        if let Some(program) = &self.program {
            let wrong = || format!("DUNLIN_MPIRUN is {}, which is not Dunlin's mpirun", program.display());
            return Some(program.clone()).filter(is_ours).ok_or_else(wrong);
        }
        let library = this_file().unwrap_or_default();
        let beside = library.ancestors().skip(1).take(3).map(|folder| folder.join("bin"));
        let path = env::var_os("PATH").unwrap_or_default();
        let found = beside.chain(env::split_paths(&path)).map(|folder| folder.join("mpirun")).find(is_ours);
        found.ok_or_else(|| {
            "spawning needs Dunlin's mpirun, which is neither beside the library nor in PATH; name it in DUNLIN_MPIRUN".into()
        })
    }
}

fn version(program: &Path) -> io::Result<String> {
    let mut command = Command::new(program);
    let mut child =
        command.arg("--version").stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let text = child.stdout.take().map_or(Ok(String::new()), io::read_to_string);
    // It has no status in a program that ignores SIGCHLD.
    let _ = child.wait();
    text
}

/// The library or program that this code is part of.
fn this_file() -> Option<PathBuf> {
    let (address, maps) = ((this_file as *const ()).addr(), fs::read("/proc/self/maps").ok()?);
    String::from_utf8_lossy(&maps).lines().find_map(|line| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        range.contains(&address).then_some(line[line.find('/')?..].into())
    })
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
