//! Errors as codes and as text. They are kept as data, so only a program that asks for the text links it.

use core::ffi::c_int;
use core::fmt;

use dunlin_core::{Argument, Error};

pub type Result<T = ()> = core::result::Result<T, Failure>;

pub const OK: c_int = 0;
pub const ERR_ARGUMENT: c_int = 1;
const ERR_TRUNCATED: c_int = 2;
const ERR_FULL: c_int = 3;
const ERR_PEER_LOST: c_int = 4;
const ERR_COLLECTIVE: c_int = 5;
const ERR_TRANSPORT: c_int = 6;
const ERR_STATE: c_int = 7;
const ERR_OTHER: c_int = 8;

#[derive(Clone, Copy)]
pub enum Failure {
    Engine(Error),
    /// The argument of this name.
    Pointer(&'static str),
    Memory {
        lent: usize,
        needed: usize,
    },
    /// The rule that the transport broke.
    Transport(&'static str),
    State(&'static str),
}

impl Failure {
    pub const fn argument(rule: &'static str) -> Self {
        Self::Engine(Error::Invalid { argument: Argument::Other, value: None, rule })
    }

    pub const fn value(value: i32, rule: &'static str) -> Self {
        Self::Engine(Error::Invalid { argument: Argument::Other, value: Some(value), rule })
    }

    pub fn code(&self) -> c_int {
        match self {
            Self::Engine(error) => match error {
                Error::NoSuchRank { .. }
                | Error::NoSuchRoot { .. }
                | Error::BadTag(_)
                | Error::Stale(_)
                | Error::Invalid { .. } => ERR_ARGUMENT,
                Error::Truncated { .. } => ERR_TRUNCATED,
                Error::PoolFull { .. } | Error::ReceiverFull { .. } => ERR_FULL,
                Error::PeerLost { .. } => ERR_PEER_LOST,
                Error::SizeMismatch { .. } | Error::Abandoned { .. } => ERR_COLLECTIVE,
                _ => ERR_OTHER,
            },
            Self::Pointer(_) => ERR_ARGUMENT,
            Self::Memory { .. } => ERR_FULL,
            Self::Transport(_) => ERR_TRANSPORT,
            Self::State(_) => ERR_STATE,
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Engine(error)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Formatting a `str` would link the code that pads it.
        let mut join = |parts: &[&str]| parts.iter().try_for_each(|part| f.write_str(part));
        match *self {
            Self::Engine(error) => write!(f, "{error:#}"),
            Self::Pointer(name) => join(&["the pointer `", name, "` is null or misaligned"]),
            Self::Memory { lent, needed } => {
                write!(f, "{lent} bytes were lent, but this job and these limits need {needed}")
            }
            Self::Transport(rule) => {
                join(&["the instance has stopped, because its transport broke a rule: ", rule])
            }
            Self::State(why) => join(&[why]),
        }
    }
}

/// Keeps as much of a text as fits, and counts all of it.
pub struct Clipped<'a> {
    pub room: &'a mut [u8],
    pub len: usize,
}

impl fmt::Write for Clipped<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.room.iter_mut().skip(self.len).zip(text.bytes()).for_each(|(slot, byte)| *slot = byte);
        self.len += text.len();
        Ok(())
    }
}
