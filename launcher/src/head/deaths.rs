//! The head's part in a job that keeps going, and in evictions.

use dunlin_pmi::Ranges;

use super::Head;
use super::world::{Standing, World};
use crate::failure::Failure;
use crate::job::{HostId, Rank, WorldId};
use crate::link::{Down, Up};
use crate::spawn::News;

/// What decides the status of a job that deaths have not ended.
#[derive(Default)]
pub struct Toll {
    first_death: Option<u8>,
    /// How many ranks have ended well.
    pub survivors: u32,
}

impl Toll {
    /// Zero if any rank has ended well.
    pub fn status(&self) -> u8 {
        self.first_death.filter(|_| self.survivors == 0).unwrap_or(0)
    }
}

impl Head<'_> {
    /// Reports deaths and tells all ranks of them, if the job keeps going.
    pub(super) fn mourn(&mut self, id: WorldId, ranks: Vec<Rank>, is_cut_off: bool, failure: Failure) {
        let Some(world) = self.worlds.get_mut(&id) else { return };
        if !world.job.keeps_going || matches!(world.standing, Standing::Disowned) || self.ending.is_stopping()
        {
            return self.fail_in(id, failure);
        }
        world.note_deaths(&ranks, is_cut_off);
        self.toll.first_death.get_or_insert(failure.status);
        self.lines.announce(&failure.line);
        // Its parent may have connected already, and keep the others.
        if let Standing::OnTrial { parent, ticket, .. } = world.standing {
            self.report(parent, ticket, News::Failed { line: failure.line });
        }
        let others = self.worlds.iter_mut().filter(|&(&other, _)| other != id);
        others.for_each(|(_, world)| world.tell(&Down::Died { ranks: Vec::new(), is_cut_off: false }));
        let orphaned = Vec::from_iter(self.worlds.values().filter_map(|world| match world.standing {
            Standing::OnTrial { parent, ticket, .. } if parent == id && ranks.contains(&ticket.rank) => {
                Some(ticket)
            }
            _ => None,
        }));
        orphaned.into_iter().for_each(|ticket| self.judge(id, ticket, false));
    }

    /// Of two ranks that give up on each other, the first to say so stays.
    pub(super) fn evict(&mut self, (rank, job): (Rank, Option<u64>), (home, by): (WorldId, Rank)) {
        let Some(asker) = self.worlds.get(&home).filter(|world| !world.evicted.contains(&by)) else { return };
        let by = format!("rank {by}{}", asker.job.of_world());
        let is_meant =
            |world: &&mut World| if job.is_some() { world.identity == job } else { world.job.world == home };
        if let Some(world) = self.worlds.values_mut().find(is_meant)
            && !world.dead.contains(&rank)
            && world.evicted.insert(rank)
        {
            world.branches.send_towards(rank, &Down::Evict { rank, by });
        }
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
        let of = world.job.of_world();
        match numbers[..] {
            [] => {}
            [rank] => failure.line += &format!("; rank {rank}{of} is gone"),
            _ => failure.line += &format!("; ranks {}{of} are gone", Ranges(&numbers)),
        }
        self.mourn(id, ranks, true, failure);
    }
}
