//! The programs `mpirun`, `mpiexec`, `mpicc`, `mpicxx` and `mpifort`.
//!
//! ```text
//!              head ─ ssh ─ keeper ─ agent ─ ranks
//!               │                      └─ ssh ─ keeper ─ agent ─ ranks
//!             keeper ─ agent ─ ranks
//! ```
//!
//! The *head* is the process that the user started. It owns the terminal and takes every decision about
//! the job. Each host has one *agent*, which starts that host's ranks, serves them PMI-1 and passes on
//! their output. Heads and agents form a tree of *links*; the local agent is forked, and speaks the same
//! messages as the others. An agent whose link closes kills all that it started, and its *keeper* does so
//! if the agent itself is killed. Ranks that are spawned later get a tree of their own below the same head.

#![deny(unsafe_code)]

mod agent;
mod audit;
mod binding;
mod branches;
mod compiler;
mod failure;
mod hang;
mod head;
mod help;
mod hosts;
mod info;
mod install;
#[cfg(any(test, fuzzing))]
pub mod invariants;
mod job;
mod link;
mod manual;
mod needed;
mod options;
mod output;
mod placement;
mod plan;
mod policy;
mod rankfile;
mod remote;
mod shell;
mod spawn;
mod stage;
#[allow(unsafe_code)]
mod sys;
mod topology;
mod turns;
mod watch;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use failure::Failure;
use options::Request;
use plan::Planner;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The `main` of `mpirun` and `mpiexec`. It forks, so the process must not have started a thread.
pub fn mpirun() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    ExitCode::from(launch(arguments).unwrap_or_else(|failure| {
        complain("mpirun", &failure.line);
        failure.status
    }))
}

/// The `main` of `mpicc`.
pub fn mpicc() -> ExitCode {
    compiler::main(&compiler::C)
}

/// The `main` of `mpicxx`.
pub fn mpicxx() -> ExitCode {
    compiler::main(&compiler::CXX)
}

/// The `main` of `mpifort`.
pub fn mpifort() -> ExitCode {
    compiler::main(&compiler::FORTRAN)
}

fn launch(arguments: Vec<OsString>) -> Result<u8, Failure> {
    match options::parse(arguments).map_err(Failure::usage)? {
        Request::Help => print(manual::help()),
        Request::Info => print(info::report()?),
        Request::Environment => print(audit::exports()?),
        Request::Manuals(folder) => manual::write(&folder).map(|()| 0),
        Request::Top(process) => watch::view(process),
        Request::Version => print(format!("mpirun (Dunlin) {VERSION}\n")),
        Request::Agent { is_staged } => {
            let _folder = is_staged.then(stage::Folder::adopt);
            Ok(agent::serve_remote())
        }
        Request::Run(options) => {
            if !options.ignored.is_empty() {
                complain("mpirun", &format!("ignoring {}", options.ignored.join(", ")));
            }
            let (planner, job) = Planner::with_first_job(&options)?;
            if options.show_hosts {
                print(planner.describe_hosts())?;
            }
            if options.dry_run || options.show_placement {
                print(placement::describe(&job))?;
            }
            if options.dry_run { Ok(0) } else { head::run(job, planner, false) }
        }
        Request::Spawner(options) => {
            sys::close_inherited();
            let (planner, job) = Planner::with_guest(&options)?;
            head::run(job, planner, true)
        }
    }
}

fn print(text: impl AsRef<[u8]>) -> Result<u8, Failure> {
    let written = std::io::stdout().write_all(text.as_ref());
    written.map(|()| 0).map_err(|error| Failure::output(&error))
}

/// Writes one line to standard error, in one piece. An empty line stands for "nothing to add".
fn complain(program: &str, line: &str) {
    if !line.is_empty() {
        // There is nowhere left to report a failure of this write.
        let _ = std::io::stderr().write_all(format!("{program}: {line}\n").as_bytes());
    }
}
