//! Why a job ends badly: an exit status, and the one line that explains it.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

/// How surely a failure is a cause and not an effect, from least to most.
///
/// A rank's death and its peers' reactions race each other to the head, so the order of arrival
/// decides only between equals.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Blame {
    /// A fatal MPI error, which is how a rank reacts to a lost peer.
    MpiError,
    /// The program called `MPI_Abort`.
    Abort,
    /// The program exited in the middle of the job.
    Exit,
    /// Nothing that another rank did explains it.
    Certain,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub status: u8,
    /// Empty if the user needs no line from `mpirun`.
    pub line: String,
    pub blame: Blame,
    /// Whether the other ranks may be about to finish, and deserve a moment for it.
    pub after_finalize: bool,
}

impl Failure {
    pub fn new(status: u8, line: impl Into<String>) -> Self {
        Self { status, line: line.into(), blame: Blame::Certain, after_finalize: false }
    }

    /// The job could not be started or kept together.
    pub fn launch(line: impl Into<String>) -> Self {
        Self::new(1, line)
    }

    /// The command line or a host list is wrong.
    pub fn usage(line: impl Into<String>) -> Self {
        Self::new(2, line)
    }

    pub fn signal(number: i32, line: impl Into<String>) -> Self {
        Self::new(128 + number as u8, line)
    }

    /// `mpirun`'s own output cannot be written. A reader that has had enough, like `head`, needs no line.
    pub fn output(error: &io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::signal(libc::SIGPIPE, ""),
            _ => Self::launch(format!("cannot write the output: {error}")),
        }
    }

    /// Takes the place of the failure that is `kept`, if it is more surely the cause.
    pub fn weigh_against(self, kept: &mut Option<Self>) {
        if kept.as_ref().is_none_or(|first| self.blame > first.blame) {
            *kept = Some(self);
        }
    }

    /// `who` ended with a status other than success.
    pub fn ended(who: &str, status: ExitStatus) -> Self {
        let line = format!("{who} {}", describe(status));
        match status.signal() {
            // A program brings these on itself, as it gives up or writes to a peer that is gone.
            Some(number @ (libc::SIGABRT | libc::SIGPIPE)) => {
                Self { blame: Blame::Exit, ..Self::signal(number, line) }
            }
            Some(number) => Self::signal(number, line),
            None => Self { blame: Blame::Exit, ..Self::new(status.code().unwrap_or(1) as u8, line) },
        }
    }

    /// `who` asked for the job to end. If it has `explained` why, it has printed its own line.
    pub fn aborted(who: &str, code: i64, explained: bool) -> Self {
        // A status has 8 bits, and a code such as 256 must not read as success.
        let status = if code as u8 == 0 { u8::from(code != 0) } else { code as u8 };
        if explained {
            Self { blame: Blame::MpiError, ..Self::new(status, "") }
        } else {
            Self {
                blame: Blame::Abort,
                ..Self::new(status, format!("{who} called MPI_Abort with code {code}"))
            }
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::launch(error.to_string())
    }
}

/// Completes a sentence whose subject is a process.
pub fn describe(status: ExitStatus) -> String {
    match status.signal() {
        Some(number) if status.core_dumped() => {
            format!("was killed by {} and dumped core", signal_name(number))
        }
        Some(number) => format!("was killed by {}", signal_name(number)),
        None => format!("exited with status {}", status.code().unwrap_or(1)),
    }
}

pub fn signal_name(number: i32) -> String {
    match Signal::try_from(number) {
        Ok(signal) => format!("signal {number} ({signal})"),
        Err(_) => format!("signal {number}"),
    }
}
