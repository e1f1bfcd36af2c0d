//! What can go wrong with a window. It is apart from [`Error`], so that a program with no window does not link it.

use core::fmt;

use crate::transport::Loss;
use crate::{Error, Rank};

/// Why a one-sided call failed. Like an [`Error`], it prints as a sentence.
#[derive(Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum WindowError {
    /// What could befall any call.
    Engine(Error),
    /// The window has been freed, or was never made.
    Stale,
    /// An access does not fit in its target's part of the window. Nothing was read or written.
    Range {
        /// The target.
        rank: Rank,
        /// As it was given.
        displacement: i64,
        /// Where the data begins, in bytes from there, and how many bytes it spans.
        span: (i64, u64),
        /// The size of the target's part and its displacement unit. A dynamic window has neither.
        part: Option<(u64, u64)>,
    },
    /// The data is longer than the place that it goes to.
    Truncated {
        /// The length of the data.
        data_bytes: u64,
        /// The length of the place.
        room_bytes: u64,
    },
    /// The operation is not defined on the elements, or the data is no whole number of them.
    Undefined,
    /// The call does not suit the epoch that is open.
    Epoch {
        /// The target, if the call has one.
        rank: Option<Rank>,
        /// What is wrong, and what to do.
        rule: &'static str,
    },
    /// The call does not suit the way in which the window was made.
    Flavor(&'static str),
    /// Memory cannot be attached or detached.
    Attach {
        /// Where it begins.
        address: u64,
        /// What is wrong.
        rule: &'static str,
    },
    /// The target is gone.
    Lost {
        /// Its rank in the window.
        rank: Rank,
        /// How it went.
        loss: Loss,
    },
    /// A process has gone while it held the target's lock, or had a place in the queue for it.
    Broken {
        /// The target.
        rank: Rank,
        /// That process.
        holder: Rank,
    },
    /// The target has no room for one more access or lock.
    Refused(Rank),
    /// The target has freed its side without waiting for the others, as it does after a death or a revocation.
    Abandoned(Rank),
    /// The target has named memory that cannot be read or written.
    BadMemory(Rank),
    /// Some member has no memory for its part.
    NoMemory {
        /// This member's part, in bytes.
        bytes: u64,
    },
    /// The members cannot map each other's memory.
    Unshared,
}

impl From<Error> for WindowError {
    fn from(error: Error) -> Self {
        Self::Engine(error)
    }
}

impl fmt::Display for WindowError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fate = |loss| if loss == Loss::Left { "has finalized" } else { "has died or cannot be reached" };
        match *self {
            Self::Engine(error) => error.fmt(f),
            Self::Stale => f.write_str("the window has been freed, or was never made"),
            Self::Range { rank, displacement, span: (first, len), part: Some((size, unit)) } => {
                let first = i128::from(displacement) * i128::from(unit) + i128::from(first);
                write!(
                    f,
                    "the access covers bytes {first} to {} (displacement {displacement}, unit {unit}), but the \
                     window of rank {rank} has {size} bytes; check the displacement and the count",
                    first + i128::from(len) - 1
                )
            }
            Self::Range { rank, displacement, span: (first, len), part: None } => write!(
                f,
                "the {len} bytes at {:#x} are not all in memory that rank {rank} has attached",
                displacement.wrapping_add(first)
            ),
            Self::Truncated { data_bytes, room_bytes } => write!(
                f,
                "{data_bytes} bytes of data do not fit in {room_bytes}; counts and types must agree on both sides"
            ),
            Self::Undefined => f.write_str("the operation is not defined on these elements"),
            Self::Epoch { rank: Some(rank), rule } => write!(f, "rank {rank} {rule}"),
            Self::Epoch { rank: None, rule } | Self::Flavor(rule) => f.write_str(rule),
            Self::Attach { address, rule } => write!(f, "the memory at {address:#x} {rule}"),
            Self::Lost { rank, loss } => write!(f, "rank {rank} of the window {}", fate(loss)),
            Self::Broken { rank, holder } => write!(
                f,
                "rank {holder} of the window has ended while it held or awaited the lock of rank {rank}, \
                 which can no longer be taken"
            ),
            Self::Refused(rank) => write!(f, "the heap of rank {rank} has no room for more accesses"),
            Self::Abandoned(rank) => {
                write!(f, "rank {rank} has freed the window after a failure; free it here too")
            }
            Self::BadMemory(rank) => {
                write!(f, "the memory of rank {rank} cannot be reached: it has freed or protected its part")
            }
            Self::NoMemory { bytes } => write!(
                f,
                "a rank has no memory for its part of the window, which is {bytes} bytes here; ask for less, or \
                 raise `ulimit -v` and `ulimit -f`"
            ),
            Self::Unshared => {
                f.write_str("the ranks cannot share memory; split the communicator by host first")
            }
        }
    }
}

impl fmt::Debug for WindowError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")
    }
}

impl core::error::Error for WindowError {}
