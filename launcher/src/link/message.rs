//! What the head and the agents say to each other. Any change here, or in what it contains, needs a new
//! [`PROTOCOL`](super::PROTOCOL).

use std::rc::Rc;

use super::wire::wire;
use crate::failure::Failure;
use crate::hang::{Question, Sightings, Stillness};
use crate::job::{HostId, Job, Rank};
use crate::spawn::{News, Request, Ticket};

/// How much output an agent may send ahead of its parent's [`Down::Credit`].
///
/// Links are always read, so a stalled terminal holds back neither a failure nor a heartbeat.
pub const OUTPUT_WINDOW: i64 = 256 * 1024;

wire! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
    pub enum Stream {
        0 => Stdout,
        1 => Stderr,
    }
}

wire! {
    /// An order to end the ranks: with this signal, and with `SIGKILL` if they outlast it.
    #[derive(Clone, Copy)]
    pub struct Stop {
        pub number: i32,
        pub from_terminal: bool,
        /// The signal came from outside, so the ranks get the job's grace period.
        pub has_grace: bool,
    }
}

wire! {
    /// What a rank asks of the job's published names.
    #[derive(Debug, PartialEq)]
    pub enum NameRequest {
        0 => Publish { service: String, port: String },
        1 => Unpublish { service: String },
        2 => LookUp { service: String },
    }
}

wire! {
    pub enum NameAnswer {
        0 => Done,
        1 => Found { port: String },
        2 => Refused { cause: String },
    }
}

wire! {
    /// From the head towards the agents.
    pub enum Down {
        0 => Heartbeat,
        1 => Job { job: Rc<Job> },
        /// Follows the job: run this host's ranks, and start the agents of the hosts below it.
        2 => Start { host: HostId, below: Vec<HostId> },
        /// A PMI value, to be visible after the next release.
        3 => Put { key: String, value: String },
        /// Every rank has entered the PMI barrier.
        4 => Release,
        /// Input for rank 0; empty at its end.
        5 => Stdin { bytes: Box<[u8]> },
        6 => Credit { bytes: u32 },
        7 => Signal { number: i32 },
        /// A later one only moves the time of the kill.
        8 => Stop { stop: Stop },
        9 => Suspend,
        10 => Resume,
        11 => Snapshot { number: u32, question: Question },
        /// A rank has failed after finalizing. From now on, ranks that are stuck count as [idle](Up::Idle).
        12 => Finish,
        /// All has gone well, so detached processes may run on.
        13 => Dismiss,
        14 => Name { rank: Rank, answer: NameAnswer },
        20 => Children { ticket: Ticket, news: News },
    }
}

wire! {
    /// From the agents towards the head.
    pub enum Up {
        0 => Heartbeat,
        /// What a rank wrote; empty when it closes the stream.
        1 => Output { rank: Rank, stream: Stream, bytes: Box<[u8]> },
        2 => Put { key: String, value: String },
        /// More ranks have entered the PMI barrier. A host speaks for its first rank and for its last.
        3 => Entered { ranks: u32 },
        /// The first rank of a host to end well, which will enter no barrier again.
        4 => Left { rank: Rank, finalized: bool },
        5 => Failed { failure: Failure },
        6 => Notice { line: String },
        /// Rank 0 has taken one piece of its input.
        7 => StdinTaken,
        /// The agent and those below it have finished.
        8 => Done,
        /// A host has become still, or has moved.
        9 => Still { host: HostId, stillness: Option<Stillness> },
        /// All ranks of a host have ended, and it answers no more snapshots.
        10 => Vacated { host: HostId },
        11 => SnapshotDone { number: u32, host: HostId, sightings: Sightings },
        /// Whether a host has nothing left that is worth waiting for.
        12 => Idle { host: HostId, is_idle: bool },
        /// An agent has caught a signal that is meant for the job.
        13 => Signalled { host: HostId, number: i32, from_slurm: bool },
        /// A rank has crashed or aborted in the grace period.
        14 => Crashed { line: String },
        /// The address at which the agent was reached. It goes no further than its parent.
        15 => Address { address: String },
        16 => Name { rank: Rank, request: NameRequest },
        /// A rank that has published names has gone.
        17 => Withdrawn { rank: Rank },
        20 => Spawn { ticket: Ticket, request: Request },
        /// The end of a trial: the children belong to the job, or are to be killed.
        21 => Verdict { ticket: Ticket, keeps: bool },
    }
}

impl Up {
    /// What this message takes from the sender's credit.
    pub fn cost(&self) -> u32 {
        match self {
            Self::Output { bytes, .. } => bytes.len() as u32 + 16,
            _ => 0,
        }
    }
}
