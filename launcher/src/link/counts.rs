//! What agents read from their ranks' boards. It is part of the [protocol](super::PROTOCOL). Times are nanoseconds.

use serde::{Deserialize, Serialize};

use super::Sighting;
use crate::job::Rank;

/// What a rank has sent to one peer. A number beyond the job's ranks is a process of another job.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Flow {
    pub peer: u32,
    pub bytes: u64,
    pub messages: u64,
}

/// What a rank has done in some stretch of time.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Traffic {
    pub nanoseconds: u64,
    pub messages_sent: u64,
    /// Within its host, to other hosts, and to other jobs.
    pub bytes_sent: [u64; 3],
    pub bytes_received: u64,
    /// The heaviest few.
    pub flows: Vec<Flow>,
    pub waited: u64,
    /// The few peers that it has waited for longest, each with that time.
    pub awaited: Vec<(u32, u64)>,
}

/// One rank, since it was last sampled.
#[derive(Serialize, Deserialize)]
pub struct Sample {
    pub rank: Rank,
    pub sighting: Sighting,
    /// The call in which it is blocked now, and the ranks that this waits for.
    pub blocked: Option<(String, Vec<u32>)>,
    pub traffic: Traffic,
    pub cpu_time: u64,
    pub unmatched_messages: u64,
    pub queued_sends: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CallTimes {
    pub name: String,
    pub count: u64,
    pub total: u64,
    pub longest: u64,
}

/// One rank, from when it joined the job until it left or died. A rank that joins again has another.
#[derive(Serialize, Deserialize)]
pub struct Record {
    pub rank: Rank,
    pub traffic: Traffic,
    pub calls: Vec<CallTimes>,
    pub counters: Vec<(String, u64)>,
    /// How many events have had to make room for later ones.
    pub lost_events: u64,
}

/// A piece of one rank's timeline.
#[derive(Serialize, Deserialize)]
pub struct Events {
    pub rank: Rank,
    /// The names of the calls, by their places.
    pub calls: Vec<String>,
    /// What turns the events' times into times since 1970, by a wrapping addition.
    pub clock_offset: u64,
    pub words: Vec<[u64; 4]>,
}
