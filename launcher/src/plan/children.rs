//! Turns a rank's request for more processes into a job.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Layout, Planner};
use crate::binding::Set;
use crate::failure::Failure;
use crate::hosts::{self, Host, Slots, excerpt, parse_count};
use crate::job::{App, Job, Rank, WorldId};
use crate::options::{initial_errhandler, switch};
use crate::placement::Dealer;
use crate::policy::{Map, Policy};
use crate::spawn::{Order, Request};

/// How many ranks each host has.
pub type Load = HashMap<Host, u32>;

/// What the info keys of one program ask for.
#[derive(Default)]
struct Hints {
    hosts: Option<Vec<Slots>>,
    file: Option<Vec<Slots>>,
    added: Vec<Slots>,
    policy: Policy,
    environment: Vec<(OsString, OsString)>,
}

/// The rank that asks.
struct Root<'a> {
    host: &'a Host,
    /// What it calls that host.
    host_name: Option<&'a str>,
    directory: &'a Path,
}

impl Planner<'_> {
    pub fn children(
        &mut self,
        request: Request,
        (parent, rank): (&Job, Rank),
        world: WorldId,
        load: &Load,
    ) -> Result<Job, Failure> {
        let place = parent.ranks().nth(rank.number as usize);
        let (_, home, app) = place.ok_or_else(|| Failure::launch("the request comes from no rank"))?;
        let directory = Path::new(request.directory.as_ref().unwrap_or(&parent.apps[app].directory));
        let root = Root { host: parent.host(home), host_name: request.host_name.as_deref(), directory };
        let (mut layout, mut taken) = (Layout::default(), load.clone());
        let mut pool =
            Vec::from_iter(self.pool.iter().chain(self.added.iter().map(|(_, slots)| slots)).cloned());
        let (mut apps, mut first_policy, known) = (Vec::new(), None, pool.len());
        for order in &request.orders {
            let mut hints = self.hints(order, &root).map_err(Failure::usage)?;
            let listed = HashSet::<_>::from_iter(pool.iter().map(|slots| slots.host.clone()));
            pool.extend(hints.added.drain(..).filter(|slots| !listed.contains(&slots.host)));
            let policy = hints.policy.clone().or(self.bequest());
            let mut dealer = self.dealer(&hints, &policy, &pool, &taken).map_err(Failure::usage)?;
            if first_policy.get_or_insert_with(|| policy.clone()).binding() != policy.binding() {
                return Err(Failure::usage("`bind_to` and `map_by` must bind all programs of a spawn alike"));
            }
            let room = dealer.room();
            let ranks = *order.sizes.iter().rfind(|&&size| size <= room).unwrap_or(&order.sizes[0]);
            let before = layout.placement.len();
            layout.place(ranks, &mut dealer, (&policy, &self.topologies)).map_err(Failure::usage)?;
            for host in &layout.placement[before..] {
                *taken.entry(layout.hosts[host.index as usize].clone()).or_default() += 1;
            }
            let mut app = self.app(order, ranks, directory);
            app.environment.extend(hints.environment);
            apps.push(app);
        }
        let job = self.assemble(layout, apps, first_policy.unwrap_or_default().binding())?;
        self.added.extend(pool.drain(known..).map(|slots| (world, slots)));
        Ok(Job {
            world,
            values: request.values,
            other_ranks: job.hosts.iter().map(|host| load.get(host).copied().unwrap_or(0)).collect(),
            universe_size: parent.universe_size.map(|size| size.max(taken.values().sum())),
            ..job
        })
    }

    /// Puts no more children on a host that has been lost, unless they ask for it.
    pub fn avoid(&mut self, host: &Host) {
        let is_kept = |slots: &Slots| host.is_local || slots.host != *host;
        self.pool.retain(is_kept);
        self.added.retain(|(_, slots)| is_kept(slots));
    }

    /// Takes back the hosts that a failed spawn has added, which may be why it failed.
    pub fn forget_hosts_of(&mut self, world: WorldId) {
        self.added.retain(|&(adder, _)| adder != world);
    }

    /// The policy of children whose keys say nothing. A rankfile is for the first world alone.
    fn bequest(&self) -> Policy {
        if self.policy.spares_children {
            Policy::default()
        } else {
            Policy { rankfile: None, ..self.policy.clone() }
        }
    }

    fn dealer(&self, hints: &Hints, policy: &Policy, pool: &[Slots], taken: &Load) -> Result<Dealer, String> {
        let job = || self.policy.dealer(pool, &self.topologies).map(|dealer| dealer.after(taken));
        let is_filed =
            |host| hints.file.as_ref().is_none_or(|file| file.iter().any(|slots| slots.host == host));
        // A count for each host is of new ranks, and a `host` key is followed to the letter.
        let mut dealer = match (&hints.hosts, &hints.file) {
            (Some(list), _) => match list.iter().find(|slots| !is_filed(slots.host.clone())) {
                Some(slots) => return Err(format!("`host` names {}, and `hostfile` does not", slots.host)),
                None => return Ok(hints.policy.dealer(list, &self.topologies)?.within(&job()?)),
            },
            (None, Some(list)) => hints.policy.dealer(list, &self.topologies)?,
            (None, None) => policy.dealer(pool, &self.topologies)?,
        };
        if hints.policy.per_node.is_none() && !matches!(hints.policy.map, Some(Map::Each(..))) {
            dealer = dealer.after(taken);
        }
        Ok(dealer.within(&job()?))
    }

    fn hints(&self, order: &Order, root: &Root) -> Result<Hints, String> {
        let mut hints = Hints::default();
        let host = order.hosts.as_ref().map(|list| ("host".to_owned(), OsString::from(list)));
        for (key, value) in order.hints.iter().chain(&host) {
            self.hint(&mut hints, (key, value), order, root).map_err(|cause| format!("`{key}`: {cause}"))?;
        }
        Ok(hints)
    }

    fn hint(
        &self,
        hints: &mut Hints,
        (key, value): (&str, &OsStr),
        order: &Order,
        root: &Root,
    ) -> Result<(), String> {
        let text = &*value.to_string_lossy();
        let list = || match root.is(text) {
            // Its name need not be one that a list could hold.
            true => Ok(vec![Slots { host: root.host.clone(), count: 1, limit: None }]),
            false => hosts::file::parse_list(text).map(|list| self.known(list, root)),
        };
        // Dunlin's library sends the contents along, since the file is on the root's host.
        let file = || {
            let list =
                match order.hints.iter().find(|(other, _)| other.strip_suffix("-contents") == Some(key)) {
                    Some((_, contents)) => hosts::file::parse(text, contents.as_bytes(), &self.uncounted()),
                    None => hosts::file::read(&root.directory.join(value), &self.uncounted()),
                };
            list.map(|list| self.known(list, root))
        };
        match key {
            "host" | "hosts" => hints.hosts.get_or_insert_default().extend(list()?),
            "hostfile" => hints.file = Some(file()?),
            "add-host" => hints.added.extend(list()?),
            "add-hostfile" => hints.added.extend(file()?),
            "map_by" => {
                hints.policy.map_by(text)?;
                if hints.policy.rankfile.is_some() || hints.policy.sequence_file.is_some() {
                    return Err("a spawn cannot be placed by this file; use `hostfile`".into());
                }
            }
            "cpu_list" => hints.policy.within = Some(Set::parse_logical(text)?),
            "rank_by" => hints.policy.rank_by(text)?,
            "bind_to" => hints.policy.bind_to(text)?,
            "ppr" => hints.policy.map_by(&format!("ppr:{}", text.trim()))?,
            "npernode" => hints.policy.per_node = Some(parse_count(text.trim())?),
            "pernode" if switch(text)? => hints.policy.per_node = Some(1),
            "mapper" => {
                return Err("Dunlin cannot obey this key; use `map_by` and `bind_to`".into());
            }
            "mpi_initial_errhandler" => hints.environment.push(initial_errhandler(text)?),
            "env" | "ompi_param" => {
                for line in value.as_bytes().split(|&byte| byte == b'\n').filter(|line| !line.is_empty()) {
                    let at = line.iter().position(|&byte| byte == b'=').filter(|&at| at > 0);
                    let at = at.ok_or_else(|| {
                        format!("{} is not NAME=VALUE", excerpt(&String::from_utf8_lossy(line)))
                    })?;
                    let [name, value] = [&line[..at], &line[at + 1..]].map(OsStr::from_bytes);
                    hints.environment.push((name.into(), value.into()));
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Names each host as the job does. The root may have named its own in its own way.
    fn known(&self, mut list: Vec<Slots>, root: &Root) -> Vec<Slots> {
        let at_home =
            Vec::from_iter(list.iter().map(|Slots { host, .. }| host.user.is_none() && root.is(&host.name)));
        self.respell(&mut list);
        self.adopt_users(&mut list);
        list.iter_mut()
            .zip(at_home)
            .filter(|(_, is_home)| *is_home)
            .for_each(|(slots, _)| slots.host = root.host.clone());
        list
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
            withheld: self.options.withheld.clone(),
            first_folders: path.map(|folder| origin.join(folder)).map(PathBuf::into_os_string).collect(),
            last_folder: Some(origin.into()),
        }
    }
}

impl Root<'_> {
    fn is(&self, name: &str) -> bool {
        ["localhost", "127.0.0.1", "::1"]
            .into_iter()
            .chain(self.host_name)
            .any(|own| own.eq_ignore_ascii_case(name))
    }
}
