//! The whole description of a job, which the head works out and every agent receives.

use std::ffi::OsString;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::binding::Binding;
use crate::hosts::Host;
use crate::remote::Starter;
use crate::stage::Cargo;
use crate::topology::List;

pub const LINK_TIMEOUT_DEFAULT: u32 = 25;
/// Slurm's `KillWait` gives a job as long.
pub const GRACE_DEFAULT: u32 = 30;

/// A rank in `MPI_COMM_WORLD`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rank {
    pub number: u32,
}

impl Rank {
    pub const FIRST: Self = Self { number: 0 };
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number.fmt(f)
    }
}

/// Worlds are numbered in the order in which they are spawned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WorldId {
    pub number: u32,
}

impl WorldId {
    /// The ranks of the command line.
    pub const FIRST: Self = Self { number: 0 };
}

/// A place in [`Job::hosts`]. Hosts are numbered in the order of their lowest ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HostId {
    pub index: u32,
}

/// The ranks that get `mpirun`'s input.
#[derive(Clone, Serialize, Deserialize)]
pub enum Readers {
    All,
    Listed(List),
}

impl Default for Readers {
    fn default() -> Self {
        Self::Listed(List::from_iter([Rank::FIRST.number]))
    }
}

/// The variables of `mpirun`'s environment that do not go to other hosts.
#[derive(Clone, Serialize, Deserialize)]
pub enum Withheld {
    /// But for Dunlin's settings, on which the ranks must agree.
    All,
    Named(Vec<OsString>),
}

impl Default for Withheld {
    fn default() -> Self {
        Self::Named(Vec::new())
    }
}

impl Withheld {
    pub fn contains(&self, name: &OsString) -> bool {
        match self {
            Self::All => !name.as_encoded_bytes().starts_with(b"DUNLIN_"),
            Self::Named(names) => names.contains(name),
        }
    }
}

/// What the ranks record, for a profile or a timeline.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Recording {
    pub times_calls: bool,
    /// How many events each rank keeps.
    pub events: u32,
}

/// Rows, columns, and the width and height in pixels.
pub type TerminalSize = [u16; 4];

/// One of the programs between the colons of a command line. Its ranks follow the previous one's.
#[derive(Serialize, Deserialize)]
pub struct App {
    pub ranks: u32,
    /// The program and its arguments.
    pub command: Vec<OsString>,
    pub directory: OsString,
    /// The user named the directory, so no other will do.
    pub directory_is_required: bool,
    /// Variables from the command line.
    pub environment: Vec<(OsString, OsString)>,
    pub withheld: Withheld,
    /// Where the program is looked for before the usual places, and after them.
    pub first_folders: Vec<OsString>,
    pub last_folder: Option<OsString>,
}

#[derive(Serialize, Deserialize)]
pub struct Job {
    /// The name of its PMI key-value space.
    pub name: String,
    pub world: WorldId,
    /// What that space holds from the start.
    pub values: Vec<(String, String)>,
    pub apps: Vec<App>,
    pub hosts: Vec<Host>,
    /// How many ranks of other worlds each host has.
    pub other_ranks: Vec<u32>,
    /// Where each rank runs.
    pub placement: Vec<HostId>,
    pub universe_size: Option<u32>,
    /// What other hosts take over from `mpirun`'s environment.
    pub environment: Vec<(OsString, OsString)>,
    /// Programs that were built for another MPI are not made to load Dunlin.
    pub keeps_own_mpi: bool,
    /// A death does not end the job.
    pub keeps_going: bool,
    pub binding: Option<Binding>,
    pub reports_bindings: bool,
    pub recording: Recording,
    /// `mpirun` writes to a terminal, so ranks should buffer their output as they would for one.
    pub terminal: Option<TerminalSize>,
    pub merges_stderr: bool,
    pub readers: Readers,
    pub starter: Starter,
    /// How many agents one process starts.
    pub fanout: u32,
    /// Seconds of silence after which a link counts as cut.
    pub link_timeout: u32,
    /// Seconds that the ranks get after a `SIGTERM` from outside.
    pub grace: u32,
    pub cargo: Option<Cargo>,
}

impl Job {
    pub fn size(&self) -> u32 {
        self.placement.len() as u32
    }

    pub fn host(&self, id: HostId) -> &Host {
        &self.hosts[id.index as usize]
    }

    pub fn host_ids(&self) -> impl Iterator<Item = HostId> + use<> {
        (0..self.hosts.len() as u32).map(|index| HostId { index })
    }

    /// Every rank, with its host and its place in `apps`.
    pub fn ranks(&self) -> impl Iterator<Item = (Rank, HostId, usize)> {
        let apps = self.apps.iter().enumerate().flat_map(|(index, app)| (0..app.ranks).map(move |_| index));
        (0..).zip(&self.placement).zip(apps).map(|((number, &host), app)| (Rank { number }, host, app))
    }

    pub fn reads_input(&self, rank: Rank) -> bool {
        self.world == WorldId::FIRST
            && match &self.readers {
                Readers::All => true,
                Readers::Listed(list) => list.contains(rank.number),
            }
    }

    /// The rank that reads the input, if just one does.
    pub fn sole_reader(&self) -> Option<Rank> {
        match &self.readers {
            Readers::All => (self.size() == 1).then_some(Rank::FIRST),
            Readers::Listed(list) => {
                list.iter().next().filter(|_| list.iter().nth(1).is_none()).map(|number| Rank { number })
            }
        }
    }

    /// Whether a reader gets `mpirun`'s own descriptor, and not a pipe.
    pub fn inherits_input(&self, rank: Rank) -> bool {
        self.sole_reader() == Some(rank) && self.host(self.placement[rank.number as usize]).is_local
    }

    /// What follows a rank's number in messages.
    pub fn of_world(&self) -> String {
        if self.world == WorldId::FIRST { String::new() } else { format!(" of spawn {}", self.world.number) }
    }

    /// How messages name a rank.
    pub fn who(&self, rank: Rank) -> String {
        let of = self.of_world();
        match self.placement.get(rank.number as usize) {
            Some(&host) => format!("rank {rank}{of} on {}", self.host(host)),
            None => format!("rank {rank}{of}"),
        }
    }
}
