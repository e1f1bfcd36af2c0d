//! The barrier at which the ranks learn the job's terms, and the handing over of shared memory that follows it.
//!
//! In a job that outlives deaths, the lowest living ranks lead. A second barrier shows that nobody has died meanwhile, or
//! else all begin again.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use dunlin_shm::Segment;

use super::config::JobConfig;
use super::handover::{Card, Handover};
use crate::error::Doing;
use crate::family::lock;
use crate::rendezvous::Kvs;
use crate::{InitError, Settings};

/// How long a rank that has failed waits to hear of a death that would explain it.
const NOTICE_PATIENCE: Duration = Duration::from_secs(2);

pub struct Meeting<'a> {
    pub settings: &'a Settings,
    pub is_job_crowded: bool,
    /// The ranks of this host, if they need a segment.
    pub sharers: &'a [u32],
}

type Outcome = Result<(JobConfig, Option<Segment>), InitError>;

/// Who does what in one attempt.
struct Roles {
    proposer: u32,
    /// The living among the sharers, of whom the first gives the segment.
    sharers: Vec<u32>,
}

impl Meeting<'_> {
    /// `publish` puts what else the others need of this rank.
    pub fn hold(&self, kvs: &mut Kvs, publish: impl Fn(&Kvs) -> Result<(), InitError>) -> Outcome {
        let mut dead = BTreeSet::new();
        loop {
            let is_alive = |rank: &u32| !dead.contains(rank);
            let proposer = (0..kvs.size).find(is_alive).unwrap_or(kvs.rank);
            let roles = Roles { proposer, sharers: self.sharers.iter().copied().filter(is_alive).collect() };
            let handover = self.offer(kvs, &roles)?;
            publish(kvs)?;
            kvs.barrier()?;
            if kvs.dead_at_barrier() == dead {
                let outcome = self.accept(kvs, &roles, handover);
                if !kvs.keeps_going() || outcome.is_err() && !kvs.await_death(None, NOTICE_PATIENCE) {
                    return outcome;
                }
                kvs.barrier()?;
                if kvs.dead_at_barrier() == dead {
                    return outcome;
                }
            }
            dead = kvs.dead_at_barrier();
            kvs.begin_again();
        }
    }

    fn offer(&self, kvs: &Kvs, roles: &Roles) -> Result<Option<Handover>, InitError> {
        let handover =
            roles.sharers.first().map(|&giver| Handover::open(kvs.rank, kvs.rank == giver)).transpose()?;
        if kvs.rank == roles.proposer {
            let mut config = JobConfig::propose(self.settings, kvs.size, self.is_job_crowded)?;
            config.handover.extend(handover.iter().map(Handover::name));
            kvs.put(JobConfig::KEY, &config.to_string())?;
            kvs.launcher
                .iter()
                .try_for_each(|launcher| lock(launcher).identify(config.id))
                .doing("name the job to its launcher")?;
        } else if let Some(handover) = &handover {
            handover.publish(kvs)?;
        }
        Ok(handover)
    }

    fn accept(&self, kvs: &Kvs, roles: &Roles, handover: Option<Handover>) -> Outcome {
        let config = JobConfig::accept(&kvs.get(roles.proposer, JobConfig::KEY)?, self.settings, kvs.size)?;
        let Some((handover, (&giver, others))) = handover.zip(roles.sharers.split_first()) else {
            return Ok((config, None));
        };
        let segment = if giver == kvs.rank {
            let takers: HashMap<_, _> = others
                .iter()
                .map(|&rank| Ok((rank, Card::of(kvs, rank)?)))
                .collect::<Result<_, InitError>>()?;
            let budget = takers.values().map(|card| card.budget).fold(u64::MAX, u64::min);
            let segment = crate::arena::create_segment(self.sharers.len() as u32, self.settings, budget)
                .doing("make this host's shared memory")?;
            let keeps_going = kvs.keeps_going();
            handover.serve(&segment, takers, |socket| {
                !keeps_going || !kvs.await_death(Some(socket), Duration::MAX)
            })?;
            segment
        } else if giver == roles.proposer {
            handover.fetch(&config.handover)?
        } else {
            handover.fetch(&Card::of(kvs, giver)?.name)?
        };
        Ok((config, Some(segment)))
    }
}
