//! What the head and the agents say to each other. Any change here, or in what it contains, needs a new
//! [`PROTOCOL`](super::PROTOCOL).

use std::rc::Rc;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Events, Record, Sample};
use crate::failure::Failure;
use crate::job::{HostId, Job, Rank, TerminalSize};
use crate::spawn::{News, Request, Ticket};
use crate::topology::Topology;

/// How much output an agent may send ahead of its parent's [`Down::Credit`].
///
/// Links are always read, so a stalled terminal holds back neither a failure nor a heartbeat.
pub const OUTPUT_WINDOW: i64 = 256 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// An order to end the ranks: with this signal, and with `SIGKILL` if they outlast it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Stop {
    pub number: i32,
    pub from_terminal: bool,
    /// The signal came from outside, so the ranks get the job's grace period.
    pub has_grace: bool,
}

/// What a rank asks of the job's published names.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum NameRequest {
    Publish { service: String, port: String },
    Unpublish { service: String },
    LookUp { service: String },
}

#[derive(Serialize, Deserialize)]
pub enum NameAnswer {
    Done,
    Found { port: String },
    Refused { cause: String },
}

/// A spell in which a host is still.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stillness {
    /// Tells it from the host's other spells.
    pub spell: u32,
    pub balance: u64,
    /// Some rank there needs more than that the others finalize.
    pub is_stuck: bool,
}

/// What a snapshot finds of one rank.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Sighting {
    Reported {
        line: String,
    },
    NotStarted,
    BeforeInit,
    InInit,
    Silent,
    Stopped,
    Finalized,
    Ended,
    /// Its host gave no answer.
    Unreached,
}

/// What a snapshot asks.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Question {
    /// What are the ranks doing, this long from now?
    Snapshot { milliseconds: u32 },
    /// Does the host stay still? If it does not, it says so and gives no answer.
    Confirmation,
}

pub type Sightings = Vec<(Rank, Sighting)>;

/// From the head towards the agents.
#[derive(Serialize, Deserialize)]
pub enum Down {
    Heartbeat,
    Job {
        job: Rc<Job>,
    },
    /// Follows the job: run this host's ranks, and start the agents of the hosts below it.
    Start {
        host: HostId,
        below: Vec<HostId>,
    },
    /// A PMI value, to be visible after the next release.
    Put {
        key: String,
        value: String,
    },
    /// Every rank has entered the PMI barrier.
    Release,
    /// Input for the ranks that read it; empty at its end.
    Stdin {
        bytes: ByteBuf,
    },
    Credit {
        bytes: u32,
    },
    Signal {
        number: i32,
    },
    /// A later one only moves the time of the kill.
    Stop {
        stop: Stop,
    },
    /// `mpirun`'s terminal has a new size.
    Resize {
        size: TerminalSize,
    },
    Suspend,
    Resume,
    Snapshot {
        number: u32,
        question: Question,
    },
    /// Asks for [samples](Up::Samples).
    Sample,
    /// A rank has failed after finalizing. From now on, ranks that are stuck count as [idle](Up::Idle).
    Finish,
    /// All has gone well, so detached processes may run on.
    Dismiss,
    Name {
        rank: Rank,
        answer: NameAnswer,
    },
    Children {
        ticket: Ticket,
        news: News,
    },
    /// These ranks have died. With none, a process of another world has.
    Died {
        ranks: Vec<Rank>,
        is_cut_off: bool,
    },
    /// Kill this rank, on which the one with this name has given up.
    Evict {
        rank: Rank,
        by: String,
    },
}

/// From the agents towards the head.
#[derive(Serialize, Deserialize)]
pub enum Up {
    Heartbeat,
    /// What a rank wrote; empty when it closes the stream.
    Output {
        rank: Rank,
        stream: Stream,
        bytes: ByteBuf,
    },
    Put {
        key: String,
        value: String,
    },
    /// More ranks have entered the PMI barrier. A host speaks for its first rank and for its last.
    Entered {
        ranks: u32,
    },
    /// A rank has ended well, and will enter no barrier again. Unless the job keeps going, a host tells only of its first.
    Left {
        rank: Rank,
        finalized: bool,
    },
    Failed {
        failure: Failure,
    },
    Notice {
        line: String,
    },
    /// The readers of a host have taken one piece of the input, or have all closed it.
    StdinTaken {
        host: HostId,
        wants_more: bool,
    },
    /// The answer to a job that has no ranks.
    Topology {
        host: HostId,
        topology: Topology,
    },
    /// The agent and those below it have finished.
    Done,
    /// A host has become still, or has moved.
    Still {
        host: HostId,
        stillness: Option<Stillness>,
    },
    /// All ranks of a host have ended, and it answers no more snapshots.
    Vacated {
        host: HostId,
    },
    SnapshotDone {
        number: u32,
        host: HostId,
        sightings: Sightings,
    },
    Samples {
        host: HostId,
        samples: Vec<Sample>,
    },
    Record {
        record: Record,
    },
    Events {
        events: Events,
    },
    /// Whether a host has nothing left that is worth waiting for.
    Idle {
        host: HostId,
        is_idle: bool,
    },
    /// An agent has caught a signal that is meant for the job.
    Signalled {
        host: HostId,
        number: i32,
        from_slurm: bool,
    },
    /// A rank has crashed or aborted in the grace period.
    Crashed {
        line: String,
    },
    /// The address at which the agent was reached. It goes no further than its parent.
    Address {
        address: String,
    },
    Name {
        rank: Rank,
        request: NameRequest,
    },
    /// A rank that has published names has finalized or gone.
    Withdrawn {
        rank: Rank,
    },
    Spawn {
        ticket: Ticket,
        request: Request,
    },
    /// The end of a trial: the children belong to the job, or are to be killed.
    Verdict {
        ticket: Ticket,
        keeps: bool,
    },
    /// In a job that keeps going, each rank is counted at the barrier by itself.
    Arrived {
        rank: Rank,
    },
    /// In such a job, a rank has failed before `MPI_Finalize`.
    Died {
        rank: Rank,
        failure: Failure,
    },
    /// In such a job, a host that was running has been lost, with those that it had started.
    Lost {
        hosts: Vec<HostId>,
        failure: Failure,
    },
    /// The `job` is that of an [`Identified`](Self::Identified), if the rank is of another world.
    Evict {
        rank: Rank,
        job: Option<u64>,
        by: Rank,
    },
    Identified {
        job: u64,
    },
}

impl Up {
    /// What this message takes from the sender's credit.
    pub fn cost(&self) -> u32 {
        match self {
            Self::Output { bytes, .. } => bytes.len() as u32 + 16,
            Self::Events { events } => size_of_val(&events.words[..]) as u32,
            _ => 0,
        }
    }
}
