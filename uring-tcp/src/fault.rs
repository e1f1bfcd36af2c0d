//! Why a connection ended.

use std::{fmt, io};

use dunlin_backends::handshake::Unproven;
use dunlin_backends::stream::wire::Garbled;
use dunlin_core::transport::Loss;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Closed,
    /// The callee has said goodbye to everybody.
    Left,
    Os(i32),
    Silent,
    /// The address was not tried.
    Shared,
    Unproven,
    Garbled(Garbled),
    Protocol(&'static str),
}

impl Fault {
    /// What it means on a connection whose other end had proved itself.
    pub(crate) fn loss(self) -> Loss {
        match self {
            Self::Closed | Self::Os(libc::ECONNRESET | libc::EPIPE) => Loss::Died,
            Self::Left => Loss::Left,
            Self::Garbled(_) | Self::Protocol(_) => Loss::Garbled,
            Self::Os(_) | Self::Silent | Self::Shared | Self::Unproven => Loss::Unreachable,
        }
    }

    pub(crate) fn is_hang_up(self) -> bool {
        self.loss() == Loss::Died
    }

    /// Describes it for a connection whose other end had not yet proved itself.
    pub(crate) fn before_welcome(self) -> String {
        if !self.is_hang_up() {
            return self.to_string();
        }
        "it hung up without answering (it has ended, belongs to another job, or has reached `ulimit -n`)"
            .into()
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Os(error.raw_os_error().unwrap_or(libc::EIO))
    }
}

impl From<Unproven> for Fault {
    fn from(_: Unproven) -> Self {
        Self::Unproven
    }
}

impl From<Garbled> for Fault {
    fn from(garbled: Garbled) -> Self {
        Self::Garbled(garbled)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Closed => f.write_str("it was closed without a goodbye"),
            Self::Left => f.write_str("it said goodbye"),
            Self::Os(libc::EMFILE) => f.write_str("this process has no descriptor left; raise `ulimit -n`"),
            Self::Os(code) => io::Error::from_raw_os_error(code).fmt(f),
            Self::Silent => {
                f.write_str("no answer within the silence limit (a firewall, or a host or link down)")
            }
            Self::Shared => f.write_str("not tried, since this host has the same address"),
            Self::Unproven => f.write_str("what listens there does not hold the peer's key"),
            Self::Garbled(garbled) => garbled.fmt(f),
            Self::Protocol(what) => f.write_str(what),
        }
    }
}
