//! Turns a rank's request for more processes into a job.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::{Layout, Planner};
use crate::failure::Failure;
use crate::hosts::{self, Host, Slots};
use crate::job::{App, Job, Rank, WorldId};
use crate::placement::Dealer;
use crate::spawn::{Order, Request};

/// How many ranks each host has.
pub type Load = HashMap<Host, u32>;

impl Planner<'_> {
    pub fn children(
        &self,
        request: Request,
        (parent, rank): (&Job, Rank),
        world: WorldId,
        load: &Load,
    ) -> Result<Job, Failure> {
        let place = parent.ranks().nth(rank.number as usize);
        let (_, home, app) = place.ok_or_else(|| Failure::launch("the request comes from no rank"))?;
        let origin = Path::new(request.directory.as_ref().unwrap_or(&parent.apps[app].directory));
        let (mut layout, mut ids, mut taken) = (Layout::default(), HashMap::new(), load.clone());
        let mut apps = Vec::new();
        for order in &request.orders {
            let named = order.hosts.as_ref().map(|list| self.named(list, &request, parent.host(home)));
            let named = named.transpose().map_err(|cause| Failure::usage(format!("`host`: {cause}")))?;
            let mut dealer =
                Dealer::new(&self.pool, self.options.mapping).map_err(Failure::usage)?.after(&taken);
            if let Some(list) = named {
                dealer = dealer.restricted_to(&list).map_err(Failure::usage)?;
            }
            let room = dealer.room();
            let ranks = *order.sizes.iter().rfind(|&&size| size <= room).unwrap_or(&order.sizes[0]);
            let before = layout.placement.len();
            layout.place(ranks, &mut dealer, &mut ids).map_err(Failure::usage)?;
            for host in &layout.placement[before..] {
                *taken.entry(layout.hosts[host.index as usize].clone()).or_default() += 1;
            }
            let mut app = self.app(order, ranks, origin);
            for (key, value) in order.hints.iter().filter(|(key, _)| key == "mpi_initial_errhandler") {
                let variable = crate::options::initial_errhandler(&value.to_string_lossy());
                app.environment.push(variable.map_err(|cause| Failure::usage(format!("`{key}`: {cause}")))?);
            }
            apps.push(app);
        }
        let job = self.assemble(layout, apps)?;
        Ok(Job {
            world,
            values: request.values,
            other_ranks: job.hosts.iter().map(|host| load.get(host).copied().unwrap_or(0)).collect(),
            universe_size: parent.universe_size.map(|size| size.max(taken.values().sum())),
            ..job
        })
    }

    /// The hosts of a `host` key, in which the parent may have named its own, `home`, in its own way.
    fn named(&self, list: &str, request: &Request, home: &Host) -> Result<Vec<Slots>, String> {
        let is_home = |name: &str| {
            name == "localhost"
                || request.host_name.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(name))
        };
        if is_home(list) {
            return Ok(vec![Slots { host: home.clone(), count: 1, limit: None }]);
        }
        let mut list = hosts::file::parse_list(list)?;
        let at_home =
            Vec::from_iter(list.iter().map(|Slots { host, .. }| host.user.is_none() && is_home(&host.name)));
        self.respell(&mut list);
        for (Slots { host, .. }, is_home) in list.iter_mut().zip(at_home) {
            // The job's list may say as which user to reach it.
            let listed = || self.pool.iter().map(|slots| &slots.host).find(|listed| listed.name == host.name);
            if let Some(known) = if is_home { Some(home) } else { listed().filter(|_| host.user.is_none()) } {
                *host = known.clone();
            }
        }
        Ok(list)
    }

    fn app(&self, order: &Order, ranks: u32, origin: &Path) -> App {
        let directory = order.directory.as_ref().map_or_else(|| origin.into(), |named| origin.join(named));
        let path = order.path.iter().flat_map(std::env::split_paths);
        App {
            ranks,
            command: order.command.clone(),
            directory: directory.into(),
            directory_is_required: order.directory.is_some(),
            environment: self.options.environment.clone(),
            first_folders: path.map(|folder| origin.join(folder)).map(PathBuf::into_os_string).collect(),
            last_folder: Some(origin.into()),
        }
    }
}
