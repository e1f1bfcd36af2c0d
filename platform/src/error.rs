//! Why a process could not join its job.

use std::{error, fmt};

/// Why [`init`](crate::init) failed. Its text is one line that says what to do.
#[derive(Clone, PartialEq, Eq)]
pub struct InitError(String);

impl InitError {
    pub(crate) fn new(text: impl fmt::Display) -> Self {
        Self(text.to_string())
    }
}

impl fmt::Display for InitError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The same as `Display`, since that is what a `main` that returns the error should print.
impl fmt::Debug for InitError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl error::Error for InitError {}

pub(crate) trait Doing<T> {
    /// Says what could not be done, before the reason.
    fn doing(self, what: &str) -> Result<T, InitError>;
}

impl<T, E: fmt::Display> Doing<T> for Result<T, E> {
    fn doing(self, what: &str) -> Result<T, InitError> {
        self.map_err(|error| InitError(format!("cannot {what}: {error}")))
    }
}

/// Prints one line in one write, so that it stays whole.
pub(crate) fn say(rank: u32, text: fmt::Arguments) {
    use std::io::Write;
    // With stderr closed there is nobody to tell.
    let _ = std::io::stderr().write_all(format!("rank {rank}: {text}\n").as_bytes());
}
