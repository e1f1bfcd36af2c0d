//! Turns the command line and the environment into a job.

mod cargo;
mod children;
mod layout;
mod survey;

use std::cell::OnceCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::binding::Binding;
use crate::failure::Failure;
use crate::hosts::{self, Host, RANKS_MAX, Slots, ThisHost, this_host};
use crate::install;
use crate::job::{App, Job, Readers, WorldId};
use crate::link::Stream;
use crate::options::{HostSource, Launcher, Options, Reach, Segment};
use crate::policy::Policy;
use crate::remote::{self, Starter};
use crate::sys;
use crate::topology::{Topologies, allowed_cpus};
pub use children::Load;
use layout::Layout;

const FANOUT_DEFAULT: u32 = 32;

/// What all worlds of a job have in common.
pub struct Planner<'a> {
    pub options: &'a Options,
    policy: Policy,
    topologies: Topologies,
    use_srun: bool,
    /// The batch system's own remote shell, if the hosts are that system's.
    batch_shell: Option<Vec<OsString>>,
    /// Asked for when the first step is started.
    devices: OnceCell<Vec<(String, String)>>,
    /// The batch system's names for its nodes, by their lower-case forms.
    spellings: HashMap<String, String>,
    /// The job's list of hosts.
    pool: Vec<Slots>,
    /// The hosts that spawns have added to it, each with the spawned world.
    added: Vec<(WorldId, Slots)>,
    /// Nobody has given a list, so the pool is this machine's CPUs.
    is_pool_assumed: bool,
}

impl<'a> Planner<'a> {
    /// Plans the ranks of the command line.
    pub fn with_first_job(options: &'a Options) -> Result<(Self, Job), Failure> {
        let mut planner = Self::new(options).map_err(Failure::usage)?;
        let own_lists = planner.own_lists().map_err(Failure::usage)?;
        if planner.policy.needs_topologies() && !options.dry_run {
            let mut hosts = layout::distinct(planner.pool.iter().chain(own_lists.iter().flatten().flatten()));
            hosts.retain(|host| !host.is_local);
            if !hosts.is_empty() {
                planner.topologies.surveyed =
                    survey::run(planner.assemble(Layout::vacant(hosts), Vec::new(), None)?)?;
            }
        }
        let (layout, binding) = planner.first_layout(&own_lists).map_err(Failure::usage)?;
        if let Readers::Listed(list) = &options.readers
            && let Some(rank) = list.iter().find(|&rank| rank as usize >= layout.placement.len())
        {
            return Err(Failure::usage(format!("-stdin: the job has no rank {rank}")));
        }
        let apps = options.segments.iter().zip(&layout.ranks_by_app);
        let apps = apps.map(|(segment, &ranks)| app(options, segment, ranks)).collect::<Result<_, _>>()?;
        planner.assemble(layout, apps, binding).map(|job| (planner, job))
    }

    /// Plans a first world whose one rank is running here already.
    pub fn with_guest(options: &'a Options) -> Result<(Self, Job), Failure> {
        let planner = Self::new(options).map_err(Failure::usage)?;
        let mut layout = Layout::default();
        layout.add([&this_host()].into_iter());
        let guest = Segment { directory: Some("/".into()), ..Segment::default() };
        planner.assemble(layout, vec![app(options, &guest, 1)?], None).map(|job| (planner, job))
    }

    fn new(options: &'a Options) -> Result<Self, String> {
        let site = &options.site;
        let allocation = site.batch_systems.clone().unwrap_or_default().allocation();
        let in_slurm = allocation.as_ref().is_some_and(|allocation| allocation.is_slurm());
        let nodes = allocation.iter().flat_map(|allocation| &allocation.slots).flatten().rev();
        let mut planner = Self {
            options,
            policy: site.policy.clone(),
            topologies: Topologies::default(),
            use_srun: site.reach.launcher.as_ref().map_or(in_slurm, |launcher| *launcher == Launcher::Srun),
            batch_shell: None,
            devices: OnceCell::new(),
            spellings: nodes
                .map(|Slots { host, .. }| (host.name.to_ascii_lowercase(), host.name.clone()))
                .collect(),
            pool: Vec::new(),
            added: Vec::new(),
            is_pool_assumed: false,
        };
        if allocation.is_none() {
            planner.policy =
                planner.policy.or(Policy { per_node: site.per_listed_node, ..Policy::default() });
        }
        let sequence = site.policy.sequence_file.clone().map(|path| HostSource::File(path, "seq".into()));
        planner.pool = match (sequence.as_ref().or(job_hosts(options)), allocation, &site.default_hosts) {
            (Some(source), ..) | (None, None, Some(source)) => planner.read(source)?,
            (None, Some(allocation), _) => {
                planner.batch_shell = (allocation.system.shell)().filter(|_| !site.reach.avoids_batch_shell);
                let granted = std::env::var("SLURM_CPUS_PER_TASK").ok().and_then(|count| count.parse().ok());
                planner.policy.has_wide_slots = in_slurm && granted >= planner.policy.cpus_per_rank;
                let mut list = allocation.slots?;
                planner.respell(&mut list);
                list
            }
            (None, None, None) => {
                planner.is_pool_assumed = true;
                let count = planner.policy.slots(&this_host(), &planner.topologies);
                let count = count.unwrap_or_else(|| allowed_cpus().len() as u32);
                vec![Slots { host: this_host(), count, limit: None }]
            }
        };
        Ok(planner)
    }

    fn read(&self, source: &HostSource) -> Result<Vec<Slots>, String> {
        let mut list = match source {
            HostSource::File(path, origin) => {
                hosts::file::read(path, &self.uncounted()).map_err(|cause| format!("{origin}: {cause}"))?
            }
            HostSource::List(list) => list.clone(),
        };
        self.respell(&mut list);
        Ok(list)
    }

    fn uncounted(&self) -> hosts::file::Uncounted {
        self.options.site.default_slots.clone().unwrap_or(Ok(1))
    }

    /// Gives each host of a list the one name that the job has for it.
    fn respell(&self, list: &mut [Slots]) {
        // Host lists ignore letter case, and `srun` does not.
        for Slots { host, .. } in &mut *list {
            self.spellings
                .get(&host.name.to_ascii_lowercase())
                .into_iter()
                .for_each(|name| host.name.clone_from(name));
        }
        mark_local(list, self.use_srun);
    }

    /// What `-display-allocation` prints: a line for each entry of the list, such as `node1: 4 slots`.
    pub fn describe_hosts(&self) -> String {
        let line = |Slots { host, count, .. }: &Slots| {
            format!("{host}: {count} slot{}\n", if *count == 1 { "" } else { "s" })
        };
        self.pool.iter().map(line).collect()
    }

    /// How agents are started on `host` and the other hosts, and by how many at a time.
    fn starter(&self, host: &Host) -> Result<(Starter, u32), Failure> {
        let Reach { launcher, command, arguments, obstacle, fanout, .. } = &self.options.site.reach;
        if let (Some(Launcher::Unable(cause)), _) | (_, Some(cause)) = (launcher, obstacle) {
            return Err(Failure::usage(format!("cannot start on host {host}: {cause}")));
        }
        let reach = &self.options.site.reach;
        let (usual, own_arguments) = match &self.batch_shell {
            _ if self.use_srun => (vec!["srun".into()], &reach.srun_arguments[..]),
            Some(shell) if launcher.is_none() => (shell.clone(), &[][..]),
            _ => (vec!["ssh".into()], &reach.shell_arguments[..]),
        };
        let program = [if command.is_empty() { &usual } else { command }, own_arguments, arguments].concat();
        if self.use_srun && !self.options.dry_run && self.devices.get().is_none() {
            let _ = self.devices.set(hosts::slurm::devices().map_err(Failure::launch)?);
        }
        // These work only from the job's first host.
        let is_flat =
            ["qrsh", "blaunch"].iter().any(|name| std::path::Path::new(&program[0]).ends_with(name));
        let named = self.options.prefix.as_ref().map(|prefix| prefix.join("bin/mpirun"));
        let starter = Starter {
            use_srun: self.use_srun,
            program,
            devices: self.devices.get().cloned().unwrap_or_default(),
            agent: named.map_or_else(install::executable, Ok)?.into(),
        };
        // A host that is lost takes with it those that it has started.
        Ok((
            starter,
            fanout.unwrap_or(if is_flat || self.options.keeps_going == Some(true) {
                RANKS_MAX
            } else {
                FANOUT_DEFAULT
            }),
        ))
    }

    fn assemble(
        &self,
        Layout { hosts, placement, .. }: Layout,
        apps: Vec<App>,
        binding: Option<Binding>,
    ) -> Result<Job, Failure> {
        let options = self.options;
        let slots = self.policy.dealer(&self.pool, &self.topologies).map_or(0, |dealer| dealer.slots());
        let ranks = placement.len() as u32;
        // A size that the world fills tells programs that they cannot spawn, and a guess must not say that.
        let universe_size =
            options.universe_size.or((!self.is_pool_assumed || slots > ranks).then_some(slots));
        let (mut starter, mut fanout) = (Starter::default(), FANOUT_DEFAULT);
        let (mut environment, mut cargo) = (Vec::new(), None);
        if let Some(host) = hosts.iter().find(|host| !host.is_local) {
            (starter, fanout) = self.starter(host)?;
            environment = remote::travelling_variables();
            environment.retain(|(name, _)| apps.iter().any(|app| !app.withheld.contains(name)));
            if options.stage && !options.dry_run {
                cargo = Some(cargo::load(&apps, options.keeps_own_mpi)?);
            }
        }
        let started = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Ok(Job {
            name: format!("dunlin_{}_{:x}", std::process::id(), started.as_nanos()),
            universe_size: universe_size.map(|size| size.max(ranks)),
            world: WorldId::FIRST,
            values: Vec::new(),
            apps,
            other_ranks: vec![0; hosts.len()],
            hosts,
            placement,
            environment,
            keeps_own_mpi: options.keeps_own_mpi,
            keeps_going: options.keeps_going == Some(true),
            binding,
            reports_bindings: self.policy.reports_bindings,
            recording: options.recording(ranks),
            terminal: sys::terminal_size(std::io::stdout()).filter(|_| options.output.shows(Stream::Stdout)),
            merges_stderr: options.output.merges_stderr,
            readers: options.readers.clone(),
            starter,
            fanout,
            link_timeout: options.link_timeout,
            grace: options.grace,
            cargo,
        })
    }
}

fn job_hosts(options: &Options) -> Option<&HostSource> {
    options.site.hosts.as_ref().or_else(|| options.segments.first()?.hosts.as_ref())
}

fn app(options: &Options, segment: &Segment, ranks: u32) -> Result<App, Failure> {
    let named = segment.directory.as_ref().or_else(|| options.segments[0].directory.as_ref());
    let directory = match named {
        Some(path) if path.is_absolute() => path.clone(),
        Some(path) => current_directory()?.join(path),
        None => current_directory()?,
    };
    let folders = if segment.folders.is_empty() {
        options.segments.first().map_or(&segment.folders, |first| &first.folders)
    } else {
        &segment.folders
    };
    Ok(App {
        ranks,
        command: segment.command.clone(),
        directory: directory.into(),
        directory_is_required: named.is_some(),
        environment: [&options.environment[..], &segment.environment].concat(),
        withheld: segment.withheld.as_ref().unwrap_or(&options.withheld).clone(),
        first_folders: folders.iter().map(|folder| folder.clone().into()).collect(),
        last_folder: None,
    })
}

/// As the user spells it, since a link such as `/home` may lead elsewhere on another host.
fn current_directory() -> Result<PathBuf, Failure> {
    let real = std::env::current_dir()
        .map_err(|error| Failure::launch(format!("cannot find the current directory: {error}")))?;
    let is_same =
        |spelt: &PathBuf| spelt.is_absolute() && spelt.canonicalize().is_ok_and(|path| path == real);
    Ok(std::env::var_os("PWD").map(PathBuf::from).filter(is_same).unwrap_or(real))
}

/// Replaces every name for this machine by one and the same host.
fn mark_local(list: &mut [Slots], use_srun: bool) {
    let (machine, here) = (ThisHost::discover(), this_host());
    // Only a process that Slurm started is inside the allocation's limits; `salloc`'s shell is not.
    let node = std::env::var("SLURMD_NODENAME").ok();
    for Slots { host, .. } in list {
        let is_local = match &node {
            _ if !use_srun => machine.is(host),
            Some(node) => host.name.eq_ignore_ascii_case(node) || machine.is(host),
            None => false,
        };
        if is_local {
            *host = here.clone();
        }
    }
}
