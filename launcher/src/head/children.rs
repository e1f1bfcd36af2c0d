//! The head's part in spawning: it starts worlds, and reports on those that are on trial.

use std::rc::Rc;

use nix::sys::signal::Signal;

use super::Head;
use super::world::{Standing, World};
use crate::failure::Failure;
use crate::job::WorldId;
use crate::link::Down;
use crate::plan::Load;
use crate::spawn::{News, Request, Ticket};

impl Head<'_> {
    pub(super) fn spawn(&mut self, parent: WorldId, ticket: Ticket, request: Request) {
        let is_on_trial = request.is_on_trial;
        let news = match self.start_world(parent, ticket, request) {
            Ok(sizes) => News::Placed { sizes },
            Err(failure) if is_on_trial => News::Failed { line: failure.line },
            Err(failure) => return self.fail(failure),
        };
        self.report(parent, ticket, news);
    }

    fn start_world(
        &mut self,
        parent: WorldId,
        ticket: Ticket,
        request: Request,
    ) -> Result<Vec<u32>, Failure> {
        let asker = self.worlds.get(&parent).filter(|_| !self.ending.is_stopping());
        let asker = asker.ok_or_else(|| Failure::launch("the job is ending"))?;
        let standing = if request.is_on_trial {
            Standing::OnTrial { parent, ticket, failure: None }
        } else {
            Standing::Member
        };
        self.last_world.number += 1;
        let load = self.load();
        let job = self.planner.children(request, (&asker.job, ticket.rank), self.last_world, &load)?;
        let sizes = job.apps.iter().map(|app| app.ranks).collect();
        self.worlds.insert(job.world, World::start(Rc::new(job), None, standing)?);
        self.lines.expect_others();
        Ok(sizes)
    }

    fn load(&self) -> Load {
        let mut load = Load::new();
        for World { job, dead, .. } in self.worlds.values().filter(|world| !world.has_ended()) {
            for run in job.placement.chunk_by(|a, b| a == b) {
                *load.entry(job.host(run[0]).clone()).or_default() += run.len() as u32;
            }
            for rank in dead {
                load.entry(job.host(job.placement[rank.number as usize]).clone())
                    .and_modify(|ranks| *ranks -= 1);
            }
        }
        load
    }

    pub(super) fn report(&mut self, parent: WorldId, ticket: Ticket, news: News) {
        self.worlds.entry(parent).and_modify(|parent| parent.tell(&Down::Children { ticket, news }));
    }

    /// Gives a world's failure the effect that its standing calls for.
    pub(super) fn fail_in(&mut self, id: WorldId, failure: Failure) {
        let Some(world) = self.worlds.get_mut(&id) else { return };
        match &mut world.standing {
            Standing::Member => self.fail(failure),
            Standing::OnTrial { parent, ticket, failure: kept } => {
                let (parent, ticket, is_fatal) = (*parent, *ticket, !failure.after_finalize);
                let line = match &*failure.line {
                    "" => format!("a child failed with status {}, and has said why", failure.status),
                    line => line.to_owned(),
                };
                failure.weigh_against(kept);
                if is_fatal {
                    world.terminate(Signal::SIGTERM);
                }
                self.report(parent, ticket, News::Failed { line });
            }
            Standing::Disowned => {}
        }
    }

    /// Ends a trial. Children that are kept may have connected and failed since, which now ends the job.
    pub(super) fn judge(&mut self, asker: WorldId, asked: Ticket, keeps: bool) {
        let is_meant = |world: &&mut World| matches!(world.standing, Standing::OnTrial { parent, ticket, .. } if (parent, ticket) == (asker, asked));
        let Some(world) = self.worlds.values_mut().find(is_meant) else { return };
        if !keeps {
            self.planner.forget_hosts_of(world.job.world);
            world.standing = Standing::Disowned;
            world.terminate(Signal::SIGTERM);
        } else if let Standing::OnTrial { failure: Some(failure), .. } =
            std::mem::replace(&mut world.standing, Standing::Member)
        {
            self.fail(failure);
        }
    }

    /// Forgets the worlds that have ended, unless a verdict is still to come.
    pub(super) fn retire_worlds(&mut self) {
        if !self.worlds.values().any(World::has_ended) {
            return;
        }
        let trials = Vec::from_iter(self.worlds.values_mut().filter_map(|world| match world.standing {
            Standing::OnTrial { parent, ticket, .. } => Some((parent, ticket, world.has_just_ended())),
            _ => None,
        }));
        for (parent, ticket, has_just_ended) in trials {
            if self.worlds.get(&parent).is_none_or(World::has_ended) {
                self.judge(parent, ticket, false);
            } else if has_just_ended {
                let line = "the children ended without connecting; they must be built with Dunlin".into();
                self.report(parent, ticket, News::Failed { line });
            }
        }
        self.worlds
            .retain(|_, world| !world.has_ended() || matches!(world.standing, Standing::OnTrial { .. }));
        self.lines.forget_closed();
    }
}
