//! What can go wrong. An error is plain data until it is printed.

use core::fmt;

use crate::thrift::{Number, Signed, Text};
use crate::transport::{Loss, Peer};
use crate::{Rank, Tag};

/// The result of a call that can fail.
pub type Result<T, E = Error> = core::result::Result<T, E>;

/// Why a call failed.
///
/// It prints as a sentence, with `{:?}` too, since that is how a `main` that returns it prints it. `{:#}` leaves
/// out the failing rank and its call, for a caller that names them itself.
#[derive(Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// A rank that its communicator or group does not have.
    NoSuchRank {
        /// The rank given.
        rank: Rank,
        /// How many ranks there are.
        size: u32,
    },
    /// A root that the communicator does not have.
    NoSuchRoot {
        /// The root given.
        root: Rank,
        /// How many ranks there are.
        size: u32,
    },
    /// A tag above [`Tag::MAX`], or a wildcard in a send.
    BadTag(Tag),
    /// An id whose object was freed or never made.
    Stale(Argument),
    /// An argument breaks a rule of MPI.
    Invalid {
        /// What sort of argument it is.
        argument: Argument,
        /// The offending number, if there is one.
        value: Option<i32>,
        /// The rule.
        rule: &'static str,
    },
    /// A message was longer than the buffer, which holds its beginning.
    Truncated {
        /// The sender.
        source: Rank,
        /// The message's tag.
        tag: Tag,
        /// The message's length.
        message_bytes: u64,
        /// The buffer's length.
        buffer_bytes: u64,
    },
    /// Two ranks called a collective with sizes that disagree. They are the same rank if its own send
    /// and receive sizes do.
    SizeMismatch {
        /// The rank that sends.
        sender: Rank,
        /// The rank that receives.
        receiver: Rank,
        /// The size that the sender gave.
        sent_bytes: u64,
        /// The size that the receiver gave.
        expected_bytes: u64,
    },
    /// Another rank had to give the collective up.
    Abandoned {
        /// That rank.
        rank: Rank,
    },
    /// A process that the call needs is gone.
    PeerLost {
        /// The process; in its own job, its rank in the world.
        peer: Peer,
        /// How it went.
        loss: Loss,
        /// Who needed whom.
        parties: Parties,
    },
    /// A member has [revoked](crate::Communicator::revoke) the communicator, or has evicted this process.
    Revoked,
    /// A pool of this engine is full.
    PoolFull {
        /// Which one.
        pool: Resource,
        /// Its size, in the unit of its [limit](crate::Limits).
        size: u64,
    },
    /// The receiver could not keep one more unmatched message, so this one was not sent.
    ReceiverFull {
        /// The receiver; in its own job, its rank in the world.
        peer: Peer,
        /// Its [`Limits::envelopes`](crate::Limits::envelopes).
        envelopes: u32,
        /// Who sent to whom.
        parties: Parties,
    },
    /// This rank's arena has no room for a loan, beside those that are being written, on their way or being read.
    #[cfg(feature = "fast")]
    ArenaFull {
        /// The loan's length.
        loan_bytes: u64,
        /// The arena's size.
        arena_bytes: u64,
    },
    /// A buffered send does not fit in the attached buffer.
    BufferFull {
        /// The message's length.
        message_bytes: u64,
        /// The buffer's size; zero if none is attached.
        buffer_bytes: u64,
    },
}

/// The two processes of a failed call, by the ranks that the program knows them by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parties {
    /// The world rank whose call failed.
    pub caller: Rank,
    /// What sort of call it was.
    pub call: Call,
    /// The other process's rank in the call's communicator, on whichever side it is.
    pub rank: Rank,
    /// Its rank in the world of its own job.
    pub world_rank: Rank,
    /// Whether that is another job than the caller's.
    pub is_of_other_job: bool,
}

/// The sorts of call that need another process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Call {
    /// A send.
    Send,
    /// A receive.
    Receive,
    /// A probe.
    Probe,
    /// A collective, or the making of a communicator.
    Collective,
}

impl fmt::Display for Parties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { caller, call, rank, world_rank, is_of_other_job } = *self;
        if !f.alternate() {
            write!(
                f,
                "rank {caller}: {}: ",
                Text(["send", "receive", "probe", "collective"][call as usize])
            )?;
        }
        if is_of_other_job {
            write!(f, "rank {world_rank} of another job")
        } else if rank == world_rank {
            write!(f, "rank {rank}")
        } else {
            write!(f, "rank {rank} of the communicator (world rank {world_rank})")
        }
    }
}

/// The sorts of argument that MPI has error classes for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Argument {
    /// A buffer.
    Buffer,
    /// A communicator.
    Communicator,
    /// A number of items or bytes.
    Count,
    /// A grid's dimensions.
    Dimensions,
    /// A group.
    Group,
    /// A claimed message.
    Message,
    /// A rank.
    Rank,
    /// A request.
    Request,
    /// A communicator's grid or graph.
    Topology,
    /// Anything else.
    Other,
}

/// The pools that [`Limits`](crate::Limits) sizes, by the names of its fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Resource {
    /// Operations that have not been finished.
    Requests,
    /// Unmatched messages whose data waits at the sender.
    Envelopes,
    /// Bytes for unmatched messages with their data.
    Budget,
    /// Processes that the engine knows.
    Peers,
    /// Communicators.
    Communicators,
    /// Groups that no communicator has.
    Groups,
    /// Bytes for collectives, started requests, member lists and topologies.
    Heap,
    /// The memory lent for all of them.
    Memory,
}

impl Error {
    pub(crate) const fn invalid(argument: Argument, rule: &'static str) -> Self {
        Self::Invalid { argument, value: None, rule }
    }

    pub(crate) const fn invalid_value(argument: Argument, value: i32, rule: &'static str) -> Self {
        Self::Invalid { argument, value: Some(value), rule }
    }

    pub(crate) const fn full(pool: Resource, size: usize) -> Self {
        Self::PoolFull { pool, size: size as u64 }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::NoSuchRank { rank, size: 0 } => write!(f, "there is no rank {rank} in an empty group"),
            Self::NoSuchRank { rank, size } => {
                write!(f, "there is no rank {rank}; ranks go from 0 to {}", size - 1)
            }
            Self::NoSuchRoot { root, size } => {
                write!(f, "the root cannot be {root}; ranks go from 0 to {}", size.saturating_sub(1))
            }
            Self::BadTag(tag) => write!(f, "the tag cannot be {tag}; tags go from 0 to {}", Tag::MAX),
            Self::Stale(argument) => {
                let noun = match argument {
                    Argument::Communicator => "communicator",
                    Argument::Group => "group",
                    Argument::Message => "message",
                    _ => "request",
                };
                write!(f, "the {} has been freed, or was never made", Text(noun))
            }
            Self::Invalid { value: None, rule, .. } => f.write_str(rule),
            Self::Invalid { value: Some(value), rule, .. } => {
                write!(f, "{} (got {})", Text(rule), Signed(value))
            }
            Self::Truncated { source, tag, message_bytes, buffer_bytes } => write!(
                f,
                "rank {source} sent {message_bytes} bytes (tag {tag}) to a {buffer_bytes}-byte buffer; \
                 raise the receive count, or probe for the size first",
                message_bytes = Number(message_bytes),
                buffer_bytes = Number(buffer_bytes)
            ),
            Self::SizeMismatch { sender, receiver, sent_bytes, expected_bytes } => write!(
                f,
                "rank {sender} sends {sent_bytes} bytes where rank {receiver} expects {expected_bytes}; \
                 counts and types must agree on both sides",
                sent_bytes = Number(sent_bytes),
                expected_bytes = Number(expected_bytes)
            ),
            Self::Abandoned { rank } => write!(f, "the collective failed on rank {rank}"),
            Self::Revoked => f.write_str("the communicator has been revoked"),
            Self::PeerLost { loss, parties, .. } => {
                let fate = match loss {
                    Loss::Left => "has finalized or disconnected, so this call can never complete",
                    Loss::Died => "has died",
                    Loss::Unreachable => "cannot be reached",
                    Loss::Evicted => "has been evicted",
                    Loss::Garbled => "broke the protocol; all ranks must run the same Dunlin and settings",
                };
                parties.fmt(f)?;
                write!(f, " {}", Text(fate))
            }
            Self::PoolFull { pool, size } => {
                let (name, cure) = match pool {
                    Resource::Requests => ("pool of requests", "complete some first"),
                    Resource::Envelopes => ("pool of envelopes", "receive some messages first"),
                    Resource::Budget => ("budget, in bytes,", "lower the first credit"),
                    Resource::Peers => ("pool of peers", "disconnect some first"),
                    Resource::Communicators => ("pool of communicators", "free some first"),
                    Resource::Groups => ("pool of groups", "free some first"),
                    Resource::Heap => ("heap, in bytes,", "complete some collectives first"),
                    Resource::Memory => ("lent memory, in bytes,", "lower the limits"),
                };
                write!(
                    f,
                    "the {} is too small at {}; {}, or enlarge it",
                    Text(name),
                    Number(size),
                    Text(cure)
                )
            }
            Self::ReceiverFull { envelopes, parties, .. } => {
                parties.fmt(f)?;
                write!(
                    f,
                    " has a full pool of envelopes, at {envelopes} unmatched messages; \
                     let it receive some first, or enlarge the pool"
                )
            }
            #[cfg(feature = "fast")]
            Self::ArenaFull { loan_bytes, arena_bytes } => write!(
                f,
                "the arena of {arena_bytes} bytes has no room for a loan of {loan_bytes}; \
                 let receivers free their loans first, or raise DUNLIN_ARENA"
            ),
            Self::BufferFull { message_bytes, buffer_bytes: 0 } => {
                write!(
                    f,
                    "a buffered send of {message_bytes} bytes needs a buffer; attach one first",
                    message_bytes = Number(message_bytes)
                )
            }
            Self::BufferFull { message_bytes, buffer_bytes } => write!(
                f,
                "the attached buffer of {buffer_bytes} bytes has no room for {message_bytes} more; attach a larger one",
                message_bytes = Number(message_bytes),
                buffer_bytes = Number(buffer_bytes)
            ),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")
    }
}

impl core::error::Error for Error {}
