//! Why two groups could not be joined.

use std::{error, fmt, io};

use crate::Error;

/// Why a port could not be opened, or two groups could not be joined. Its text is one line.
///
/// A failure on one member of either group fails the call on all of them.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum PortError {
    /// The name is not a port's, or the port is closed or cannot be reached.
    BadPort(String),
    /// Nobody came to accept, or to connect, in time.
    TimedOut(String),
    /// A process of either group went away during the call. The port can be used again.
    PeerLost(String),
    /// The system refused something, or the two groups do not suit each other.
    System(String),
    /// An argument is wrong, or the engine failed in this process.
    Engine(Error),
}

impl PortError {
    /// For `map_err`: says what could not be done, before the reason.
    pub(crate) fn cannot(what: &str) -> impl FnOnce(io::Error) -> Self {
        move |error| {
            let cure = if error.raw_os_error() == Some(libc::EMFILE) { "; raise `ulimit -n`" } else { "" };
            Self::System(format!("cannot {what}: {error}{cure}"))
        }
    }
}

impl From<Error> for PortError {
    fn from(error: Error) -> Self {
        Self::Engine(error)
    }
}

impl fmt::Display for PortError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BadPort(text) | Self::TimedOut(text) | Self::PeerLost(text) | Self::System(text) => {
                f.write_str(text)
            }
            Self::Engine(error) => error.fmt(f),
        }
    }
}

/// The same as `Display`, since that is what a `main` that returns the error should print.
impl fmt::Debug for PortError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl error::Error for PortError {}
