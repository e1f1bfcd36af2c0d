//! The ranks of one `MPI_COMM_WORLD`: the job's first, or some that were spawned.

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;

use nix::sys::signal::Signal;

use super::guest::Guest;
use crate::agent;
use crate::branches::Branches;
use crate::failure::Failure;
use crate::hang::HangDetector;
use crate::job::{HostId, Job, Rank, WorldId};
use crate::link::{Down, Stop, Up};
use crate::spawn::Ticket;
use crate::sys::Watch;

pub struct World {
    pub job: Rc<Job>,
    pub branches: Branches,
    pub detector: HangDetector,
    /// It stands in for the agents, in the first world of an `mpirun` that the library has started.
    pub guest: Option<Guest>,
    pub standing: Standing,
    /// What it has said, and the head has yet to act on.
    pub messages: Vec<Up>,
    in_barrier: u32,
    /// Who those are, in a job that keeps going.
    arrived: BTreeSet<Rank>,
    /// They count as having arrived at every barrier.
    pub dead: BTreeSet<Rank>,
    pub evicted: BTreeSet<Rank>,
    /// What the library calls it.
    pub identity: Option<u64>,
    /// Ranks that have ended well, and whether each had called `MPI_Finalize`.
    left: VecDeque<(Rank, bool)>,
    idle_hosts: BTreeSet<HostId>,
    is_stopping: bool,
    is_dismissed: bool,
    is_end_known: bool,
}

/// What a world's failure means.
pub enum Standing {
    /// It ends the job.
    Member,
    /// The parent is told, and it is kept for the parent's verdict.
    OnTrial { parent: WorldId, ticket: Ticket, failure: Option<Failure> },
    /// Nothing.
    Disowned,
}

impl World {
    /// Starts its agents, unless it has a guest.
    pub fn start(job: Rc<Job>, guest: Option<Guest>, standing: Standing) -> Result<Self, Failure> {
        let branches = Branches::start(
            &job,
            &Vec::from_iter(job.host_ids().filter(|_| guest.is_none())),
            agent::serve_local,
        )?;
        Ok(Self {
            detector: HangDetector::new(&job),
            job,
            branches,
            guest,
            standing,
            messages: Vec::new(),
            in_barrier: 0,
            arrived: BTreeSet::new(),
            dead: BTreeSet::new(),
            evicted: BTreeSet::new(),
            identity: None,
            left: VecDeque::new(),
            idle_hosts: BTreeSet::new(),
            is_stopping: false,
            is_dismissed: false,
            is_end_known: false,
        })
    }

    pub fn has_ended(&self) -> bool {
        self.branches.is_empty() && self.guest.is_none()
    }

    /// True only once.
    pub fn has_just_ended(&mut self) -> bool {
        self.has_ended() && !std::mem::replace(&mut self.is_end_known, true)
    }

    pub fn watch(&mut self, watch: &mut Watch) {
        self.branches.flush();
        self.branches.watch(watch);
        self.guest.iter().for_each(|guest| guest.watch(watch));
    }

    pub fn receive(&mut self, watch: &Watch) {
        self.branches.receive(watch, &mut self.messages);
        self.guest.take_if(|guest| !guest.serve(&mut self.messages));
    }

    pub fn tick(&mut self) {
        self.branches.tick(&mut self.messages);
        self.detector.tick();
    }

    pub fn tell(&mut self, message: &Down) {
        self.branches.broadcast(message);
        self.guest.iter_mut().for_each(|guest| guest.obey(message));
        if let Down::Stop { .. } = message {
            (self.is_stopping, self.guest) = (true, None);
        }
    }

    pub fn tell_rank(&mut self, rank: Rank, message: &Down) {
        self.branches.send_towards(rank, message);
        self.guest.iter_mut().for_each(|guest| guest.obey(message));
    }

    /// Ends it as after a failure.
    pub fn terminate(&mut self, signal: Signal) {
        self.tell(&Down::Stop {
            stop: Stop { number: signal as i32, from_terminal: false, has_grace: false },
        });
    }

    pub fn note_idleness(&mut self, host: HostId, is_idle: bool) {
        _ = if is_idle { self.idle_hosts.insert(host) } else { self.idle_hosts.remove(&host) };
    }

    /// Whether no host has anything left that is worth waiting for.
    pub fn is_idle(&self) -> bool {
        self.branches.is_empty() || self.idle_hosts.len() == self.job.hosts.len()
    }

    /// Only for a job in which nothing has failed.
    pub fn dismiss_if_idle(&mut self) {
        if self.is_idle() && !std::mem::replace(&mut self.is_dismissed, true) {
            self.branches.broadcast(&Down::Dismiss);
        }
    }

    pub fn enter_barrier(&mut self, ranks: u32) {
        self.in_barrier += ranks;
        if self.in_barrier > 0 && self.in_barrier + self.dead.len() as u32 == self.job.size() {
            self.in_barrier = 0;
            self.arrived.clear();
            self.branches.broadcast(&Down::Release);
        }
    }

    pub fn arrive(&mut self, rank: Rank) {
        let is_new = !self.dead.contains(&rank) && self.arrived.insert(rank);
        self.enter_barrier(is_new.into());
    }

    pub fn note_deaths(&mut self, ranks: &[Rank], is_cut_off: bool) {
        self.dead.extend(ranks);
        ranks.iter().for_each(|rank| self.in_barrier -= u32::from(self.arrived.remove(rank)));
        self.tell(&Down::Died { ranks: ranks.to_vec(), is_cut_off });
        self.enter_barrier(0);
    }

    pub fn note_leaver(&mut self, rank: Rank, finalized: bool) {
        self.left.push_back((rank, finalized));
    }

    /// Takes a rank that has ended well, but is waited for, with its failure.
    pub fn take_deserter(&mut self) -> Option<(Rank, Failure)> {
        let &(rank, finalized) = self.left.front().filter(|_| !self.is_stopping)?;
        let how = match finalized {
            false if matches!(self.standing, Standing::OnTrial { .. }) => "exited without calling MPI_Init",
            _ if self.in_barrier == 0 => return None,
            false => "exited without calling MPI_Init, but other ranks wait for it",
            true => "has finalized and exited, but other ranks wait for it",
        };
        self.left.pop_front();
        Some((rank, Failure::launch(format!("{} {how}", self.job.who(rank)))))
    }
}
