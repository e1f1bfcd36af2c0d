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
        /// End the job: send the ranks this signal, and kill those that outlast it.
        8 => Stop { number: i32, from_terminal: bool },
        /// Stop the ranks, and expect no heartbeat until they are resumed.
        9 => Suspend,
        10 => Resume,
        11 => Survey { number: u32, question: Question },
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
        /// Nothing is left running on this host or below it.
        8 => Done,
        /// A host has become still, or has moved.
        9 => Still { host: HostId, stillness: Option<Stillness> },
        /// All ranks of a host have ended, and it answers no more surveys.
        10 => Vacated { host: HostId },
        11 => Surveyed { number: u32, host: HostId, sightings: Sightings },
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
