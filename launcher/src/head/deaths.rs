//! The head's part in a job that keeps going, and in evictions.

use dunlin_pmi::Ranges;

use super::Head;
use super::world::Standing;
use crate::failure::Failure;
use crate::job::{HostId, Rank, WorldId};
use crate::link::{Down, Up};

/// What decides the status of a job that deaths have not ended.
#[derive(Default)]
pub struct Toll {
    first_death: Option<u8>,
    pub has_survivor: bool,
}

impl Toll {
    /// Zero if any rank has ended well.
    pub fn status(&self) -> u8 {
        self.first_death.filter(|_| !self.has_survivor).unwrap_or(0)
    }
}

impl Head<'_> {
    /// Reports a failure that the job outlives, and has the ranks of all worlds but `id` look at their peers.
    pub(super) fn outlive(&mut self, id: WorldId, failure: &Failure) {
        self.toll.first_death.get_or_insert(failure.status);
        if !failure.line.is_empty() {
            self.lines.announce(&failure.line);
        }
        let others = self.worlds.iter_mut().filter(|&(&other, _)| other != id);
        others.for_each(|(_, world)| world.tell(&Down::Died { ranks: Vec::new(), is_cut_off: false }));
    }

    pub(super) fn mourn(&mut self, id: WorldId, ranks: Vec<Rank>, is_cut_off: bool, failure: Failure) {
        let Some(world) = self.worlds.get_mut(&id) else { return };
        if !matches!(world.standing, Standing::Member) || self.ending.is_stopping() {
            return self.fail_in(id, failure);
        }
        world.note_deaths(&ranks, is_cut_off);
        self.outlive(id, &failure);
        let orphaned = Vec::from_iter(self.worlds.values().filter_map(|world| match world.standing {
            Standing::OnTrial { parent, ticket, .. } if parent == id && ranks.contains(&ticket.rank) => {
                Some(ticket)
            }
            _ => None,
        }));
        orphaned.into_iter().for_each(|ticket| self.judge(id, ticket, false));
    }

    pub(super) fn lose_hosts(&mut self, id: WorldId, hosts: &[HostId], mut failure: Failure) {
        let Some(world) = self.worlds.get_mut(&id) else { return };
        let is_lost = |&(rank, host, _): &_| {
            hosts.contains(&host) && !world.dead.contains(&rank) && !world.detector.has_vacated(host)
        };
        let ranks = Vec::from_iter(world.job.ranks().filter(is_lost).map(|(rank, ..)| rank));
        for &host in hosts {
            world.note_idleness(host, true);
            world.detector.handle(Up::Vacated { host });
            self.planner.avoid(world.job.host(host));
            if id == WorldId::FIRST {
                self.console.allow_input(self.readers.note(host, false));
            }
        }
        ranks.iter().for_each(|&rank| self.names.withdraw((id, rank)));
        let numbers = Vec::from_iter(ranks.iter().map(|rank| rank.number));
        match numbers[..] {
            [] => {}
            [rank] => failure.line += &format!("; rank {rank} is gone"),
            _ => failure.line += &format!("; ranks {} are gone", Ranges(&numbers)),
        }
        self.mourn(id, ranks, true, failure);
    }
}
