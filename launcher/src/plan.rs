//! Turns the command line and the environment into a job.

mod children;

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use crate::agent::cpus;
use crate::failure::Failure;
use crate::hosts::{self, Host, Slots, ThisHost, this_host};
use crate::job::{App, HostId, Job, RANKS_MAX, WorldId};
use crate::options::{HostSource, Launcher, Options, Segment};
use crate::placement::Dealer;
use crate::remote::Starter;
use crate::{install, stage};
pub use children::Load;

/// Variables that describe a host, a login or a Slurm step, and so do not travel. A `*` ends a prefix.
const HOST_VARIABLES: &str = "DBUS_SESSION_BUS_ADDRESS DISPLAY HOME HOST HOSTNAME KRB5CCNAME LOGNAME MAIL SSH_* \
    TMPDIR USER XAUTHORITY XDG_RUNTIME_DIR XDG_SESSION_* SLURMD_NODENAME SLURM_CPUS_ON_NODE SLURM_CPU_BIND* \
    SLURM_GTIDS SLURM_LOCALID SLURM_NODEID SLURM_PROCID SLURM_STEP* SLURM_TASK_PID SLURM_TOPOLOGY_*";
/// These name the devices that Slurm granted on this node, which may differ on the next.
const DEVICE_VARIABLES: &str =
    "CUDA_VISIBLE_DEVICES GPU_DEVICE_ORDINAL ROCR_VISIBLE_DEVICES ZE_AFFINITY_MASK";

/// What all worlds of a job have in common.
pub struct Planner<'a> {
    pub options: &'a Options,
    use_srun: bool,
    /// Slurm's names for its nodes, by their lower-case forms.
    spellings: HashMap<String, String>,
    /// The job's list of hosts.
    pool: Vec<Slots>,
    /// Nobody has given a list, so the pool is this machine's CPUs.
    is_pool_assumed: bool,
}

impl<'a> Planner<'a> {
    /// Plans the ranks of the command line.
    pub fn with_first_job(options: &'a Options) -> Result<(Self, Job), Failure> {
        let planner = Self::new(options).map_err(Failure::usage)?;
        let layout = planner.first_layout().map_err(Failure::usage)?;
        let apps = options.segments.iter().zip(&layout.ranks_by_app);
        let apps = apps.map(|(segment, &ranks)| app(options, segment, ranks)).collect::<Result<_, _>>()?;
        planner.assemble(layout, apps).map(|job| (planner, job))
    }

    /// Plans a first world whose one rank is running here already.
    pub fn with_guest(options: &'a Options) -> Result<(Self, Job), Failure> {
        let planner = Self::new(options).map_err(Failure::usage)?;
        let layout =
            Layout { hosts: vec![this_host()], placement: vec![HostId { index: 0 }], ranks_by_app: vec![1] };
        let guest = Segment { directory: Some("/".into()), ..Segment::default() };
        planner.assemble(layout, vec![app(options, &guest, 1)?]).map(|job| (planner, job))
    }

    fn new(options: &'a Options) -> Result<Self, String> {
        let allocation = hosts::slurm::allocation();
        let use_srun = options.launcher.map_or(allocation.is_some(), |launcher| launcher == Launcher::Srun);
        let nodes = allocation.iter().flatten().flatten().map(|Slots { host, .. }| &host.name);
        let spellings = nodes.map(|name| (name.to_ascii_lowercase(), name.clone())).collect();
        let mut planner = Self { options, use_srun, spellings, pool: Vec::new(), is_pool_assumed: false };
        let node_file = std::env::var_os("PBS_NODEFILE").filter(|path| !path.is_empty());
        let mut pool = match (job_hosts(options), allocation, node_file) {
            (Some(source), ..) => read(source)?,
            (None, Some(allocation), _) => allocation?,
            (None, None, Some(path)) => {
                hosts::file::read(Path::new(&path)).map_err(|cause| format!("PBS_NODEFILE: {cause}"))?
            }
            (None, None, None) => {
                let count = (cpus::allowed().len() as u32 / options.cpus_per_rank().max(1)).max(1);
                return Ok(Self {
                    pool: vec![Slots { host: this_host(), count, limit: None }],
                    is_pool_assumed: true,
                    ..planner
                });
            }
        };
        planner.respell(&mut pool);
        planner.pool = pool;
        Ok(planner)
    }

    /// Gives each host of a list the one name that the job has for it.
    fn respell(&self, list: &mut [Slots]) {
        // Host lists ignore letter case, and `srun` does not.
        for Slots { host, .. } in &mut *list {
            self.spellings.get(&host.name).into_iter().for_each(|name| host.name.clone_from(name));
        }
        mark_local(list, self.use_srun);
    }

    fn first_layout(&self) -> Result<Layout, String> {
        let Options { segments, mapping, .. } = self.options;
        // Programs without hosts of their own share the job's list, each going on where the last stopped.
        let mut shared = Dealer::new(&self.pool, *mapping)?;
        let (mut layout, mut ids) = (Layout::default(), HashMap::new());
        for segment in segments {
            let own = segment.hosts.as_ref().filter(|&source| Some(source) != job_hosts(self.options));
            let mut own = own.map(read).transpose()?;
            own.iter_mut().for_each(|list| self.respell(list));
            let mut own = own.map(|list| Dealer::new(&list, *mapping)).transpose()?;
            let dealer = own.as_mut().unwrap_or(&mut shared);
            let ranks = segment.ranks.unwrap_or(if segments.len() == 1 { dealer.slots() } else { 1 });
            layout.place(ranks, dealer, &mut ids)?;
        }
        Ok(layout)
    }

    fn assemble(&self, Layout { hosts, placement, .. }: Layout, apps: Vec<App>) -> Result<Job, Failure> {
        let Self { options, use_srun, .. } = *self;
        let slots = Dealer::new(&self.pool, options.mapping).map_err(Failure::usage)?.slots();
        let ranks = placement.len() as u32;
        // A size that the world fills tells programs that they cannot spawn, and a guess must not say that.
        let universe_size =
            options.universe_size.or((!self.is_pool_assumed || slots > ranks).then_some(slots));
        let is_spread = hosts.iter().any(|host| !host.is_local);
        let mut starter = Starter { use_srun, shell: options.remote_shell(), agent: OsString::new() };
        let (mut environment, mut cargo) = (Vec::new(), None);
        if is_spread {
            let named = options.prefix.as_ref().map(|prefix| prefix.join("bin/mpirun"));
            starter.agent = named.map_or_else(install::executable, Ok)?.into();
            environment
                .extend(std::env::vars_os().filter(|(name, _)| travels(&name.to_string_lossy(), use_srun)));
            if options.stage && !options.dry_run {
                cargo = Some(stage::load(&apps)?);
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
            cpus_per_rank: options.cpus_per_rank(),
            terminal_output: std::io::stdout().is_terminal(),
            starter,
            fanout: options.fanout,
            link_timeout: options.link_timeout,
            grace: options.grace,
            cargo,
        })
    }
}

fn job_hosts(options: &Options) -> Option<&HostSource> {
    options.hosts.as_ref().or_else(|| options.segments.first()?.hosts.as_ref())
}

fn travels(name: &str, use_srun: bool) -> bool {
    let listed = |list: &str| {
        list.split_whitespace()
            .any(|item| item.strip_suffix('*').map_or(item == name, |start| name.starts_with(start)))
    };
    !(listed(HOST_VARIABLES) || use_srun && listed(DEVICE_VARIABLES))
}

fn app(options: &Options, segment: &Segment, ranks: u32) -> Result<App, Failure> {
    let named = segment.directory.as_ref().or_else(|| options.segments[0].directory.as_ref());
    let directory = match named {
        Some(path) if path.is_absolute() => path.clone(),
        Some(path) => current_directory()?.join(path),
        None => current_directory()?,
    };
    Ok(App {
        ranks,
        command: segment.command.clone(),
        directory: directory.into(),
        directory_is_required: named.is_some(),
        environment: [&options.environment[..], &segment.environment].concat(),
        first_folders: Vec::new(),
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

#[derive(Default)]
struct Layout {
    hosts: Vec<Host>,
    placement: Vec<HostId>,
    ranks_by_app: Vec<u32>,
}

impl Layout {
    fn place(
        &mut self,
        ranks: u32,
        dealer: &mut Dealer,
        ids: &mut HashMap<Host, HostId>,
    ) -> Result<(), String> {
        if ranks > RANKS_MAX - self.placement.len() as u32 {
            return Err(format!("a job may have at most {RANKS_MAX} ranks"));
        }
        for _ in 0..ranks {
            let placed = self.placement.len();
            let host =
                dealer.deal().ok_or_else(|| format!("max_slots leaves room for only {placed} ranks"))?;
            let id = ids.get(host).copied().unwrap_or_else(|| {
                let id = HostId { index: self.hosts.len() as u32 };
                ids.insert(host.clone(), id);
                self.hosts.push(host.clone());
                id
            });
            self.placement.push(id);
        }
        self.ranks_by_app.push(ranks);
        Ok(())
    }
}

fn read(source: &HostSource) -> Result<Vec<Slots>, String> {
    match source {
        HostSource::File(path) => hosts::file::read(path),
        HostSource::List(list) => Ok(list.clone()),
    }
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
