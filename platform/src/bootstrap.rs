//! Joins the job: finds the other ranks, and sets up the transports that reach them.
//!
//! Every rank publishes what the others need of it, and all meet in one barrier. After that the ranks of
//! a host fetch their shared memory from the lowest among them, and TCP addresses are looked up at first use.
//! Nothing that is published is secret.

mod config;
mod handover;
mod hosts;
mod meeting;

use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::{io, process};

use dunlin_shm::{Segment, Shm};
use dunlin_uring_tcp::{Answer, Identity, Listening, Tcp};

use self::config::JobConfig;
use self::hosts::Hosts;
use self::meeting::Meeting;
use crate::cores::Cores;
use crate::error::{Doing, say};
use crate::network::{Neighbours, Overseer};
use crate::remote::{Rdma, allow_connections};
use crate::rendezvous::{Kvs, Membership, Origin, Rendezvous, defer_to_rank_0};
use crate::reservation::SEGMENT;
use crate::{InitError, Job, Mpi, Network, Rank, Settings, TransportChoice};

/// Joins the job, with the settings in the `DUNLIN_*` variables.
///
/// Once the process has [left](Mpi::leave) it can join again, if all ranks do, under Dunlin's `mpirun` or with no
/// launcher. Under a launcher it is an error while the earlier [`Mpi`] is alive.
pub fn init() -> Result<Mpi, InitError> {
    init_with(&Settings::from_env().inspect_err(|_| defer_to_rank_0())?)
}

/// Joins the job with these settings, whatever the `DUNLIN_*` variables say.
pub fn init_with(settings: &Settings) -> Result<Mpi, InitError> {
    crate::mpi::finish_leaving();
    let Some(kvs) = meet_launcher()? else { return start_alone(settings) };
    join(settings, kvs, None)?.owning_process().meet_parent()
}

/// Not inlined, here and below, so that these frames are not on the stack at once. It may be a small thread's.
#[inline(never)]
fn meet_launcher() -> Result<Option<Kvs>, InitError> {
    let kvs = match Origin::connect()? {
        Origin::None => None,
        Origin::Pmi(launcher) => Some(Kvs::of_launcher(Arc::new(Mutex::new(*launcher)))?),
        Origin::Pmix(pmix) => Some(Kvs::of_pmix(*pmix)?),
    };
    crate::names::job::join(kvs.as_ref().and_then(|kvs| kvs.launcher.as_ref()));
    Ok(kvs)
}

#[inline(never)]
fn start_alone(settings: &Settings) -> Result<Mpi, InitError> {
    settings.warn_of_unknown();
    Rdma::open(settings, false, 0)?;
    let job = JobConfig::propose(settings, 1, false)?.job(0, 1);
    let network = Network::new(None, Neighbours::new(Vec::new()), None, settings, 1);
    start(settings, job, network, Membership::alone()).map(Mpi::owning_process)
}

/// Joins a job that the caller has started, with no launcher. All of its ranks must call this, and it works
/// any number of times. See [`Rendezvous`] for an example.
pub fn init_through(settings: &Settings, rendezvous: impl Rendezvous) -> Result<Mpi, InitError> {
    init_sharing(settings, rendezvous, None)
}

/// The same, for ranks that may have their host's memory already.
pub(crate) fn init_sharing(
    settings: &Settings,
    rendezvous: impl Rendezvous,
    segment: Option<Segment>,
) -> Result<Mpi, InitError> {
    join(settings, Kvs::new(Arc::new(Mutex::new(rendezvous)))?, segment)
}

impl JobConfig {
    fn job(&self, rank: u32, size: u32) -> Job {
        let mut job = Job::new(Rank(rank), size);
        (job.id, job.first_credit, job.segment, job.crowded) =
            (self.id, Some(self.first_credit), SEGMENT, self.crowded);
        job
    }
}

fn join(settings: &Settings, mut kvs: Kvs, segment: Option<Segment>) -> Result<Mpi, InitError> {
    let (rank, size) = (kvs.rank, kvs.size);
    if rank == 0 {
        settings.warn_of_unknown();
    }
    let hosts = Hosts::find(&kvs)?;
    let local = hosts.ranks_beside(rank);
    let (host, is_one_host) = (local[0], local.len() == size as usize);
    let local_rank = local.partition_point(|&other| other < rank);
    let cores = Cores::find(settings);
    let crowding = cores.crowding(local.len());
    crate::wait_policy::share_quota(cores, local.len());
    if settings.transport == TransportChoice::Shm && !is_one_host {
        return Err(InitError::new(
            "DUNLIN_TRANSPORT is shm, but the job has several hosts; use auto or tcp",
        ));
    }
    let neighbours = if settings.transport.shares_memory() && local.len() > 1 { local } else { Vec::new() };
    let rdma = Rdma::open(settings, !is_one_host, local_rank).inspect_err(|_| defer_to_rank_0())?;
    let compares_devices = !is_one_host && settings.transport == TransportChoice::Auto;
    allow_connections(size - neighbours.len().max(1) as u32);
    let listening =
        (size > 1 && neighbours.len() < size as usize).then(|| listen(settings, is_one_host)).transpose()?;
    let publish = |kvs: &Kvs| {
        if compares_devices && rank == host {
            rdma.publish(kvs)?;
        }
        listening
            .iter()
            .try_for_each(|listening| kvs.put(&address_key(rank), &listening.address().to_string()))
    };
    let is_job_crowded = cores.crowding(hosts.most_ranks()).is_some();
    let sharers = if segment.is_some() { &[][..] } else { &neighbours };
    let (config, handed) = Meeting { settings, is_job_crowded, sharers }.hold(&mut kvs, publish)?;
    let settings = &leaving_room_for_queues(settings);
    let index = neighbours.partition_point(|&neighbour| neighbour < rank) as u32;
    let shm = (handed.or(segment).filter(|_| !neighbours.is_empty()))
        .map(|segment| {
            attach(settings, segment, index, crowding.is_some(), listening.is_some() || kvs.keeps_going())
        })
        .transpose()?;
    let kvs = Arc::new(kvs);
    let tcp = listening.map(|listening| {
        join_tcp(listening, &config, AddressBook { kvs: kvs.clone(), neighbours: neighbours.clone() })
    });
    if compares_devices {
        rdma.report(&kvs, host, hosts.by_rank());
    }
    if settings.verbose {
        explain_ways(settings, rank, size, &neighbours, tcp.as_ref(), &rdma);
    }
    let remote = tcp.map(|tcp| rdma.beside(tcp, (rank == host || settings.verbose).then_some(rank)));
    let membership = Membership {
        rank,
        host,
        crowding,
        kvs: Some(kvs),
        listens: remote.is_some(),
        process: process::id(),
    };
    let network = Network::new(shm, Neighbours::new(neighbours), remote, settings, size);
    let mpi = start(settings, config.job(rank, size), network, membership)?;
    mpi.set_hosts(hosts.by_rank()).doing("note the ranks' hosts")?;
    Ok(mpi)
}

fn start(
    settings: &Settings,
    job: Job,
    network: io::Result<Network>,
    membership: Membership,
) -> Result<Mpi, InitError> {
    let mut network = network.doing("make a descriptor to sleep on")?;
    let launcher = membership.kvs.as_ref().and_then(|kvs| kvs.launcher.clone());
    network.overseer = launcher.and_then(|launcher| Overseer::new(launcher, settings));

    let reactor = network.reactor();
    let mut mpi = Mpi::new(settings, job, network, reactor, membership)?;
    mpi.bridge = Some(crate::ports::bridge_raw);
    mpi.attend_with(Network::attend);
    Ok(mpi)
}

/// The transports' queues hold unmatched messages too, so the engine does not get all of the budget.
fn leaving_room_for_queues(settings: &Settings) -> Settings {
    let mut settings = settings.clone();
    settings.limits.budget -= (settings.limits.budget / 8).min(4 << 20);
    settings
}

fn attach(
    settings: &Settings,
    segment: Segment,
    index: u32,
    crowded: bool,
    has_descriptors: bool,
) -> Result<Shm, InitError> {
    let mut options = dunlin_shm::Options::default();
    options.crowded = crowded || settings.wait == crate::Wait::Sleep;
    let spins = settings.wait == crate::Wait::Spin;
    options.cross_process_copy = settings.allows_copy();
    options.sends_by_ring = !settings.is_memory_checked;
    options.min_single_copy = settings.min_single_copy;
    (options.never_sleeps, options.trusts_signs_of_life) = (spins && !settings.progress_thread, spins);
    options.pretouch = settings.pretouch > 0;
    options.trusted_ancestor =
        Some(std::os::unix::process::parent_id()).filter(|&parent| parent > 1 && settings.trusts_parent);
    let mut shm = Shm::attach(segment, index, options).doing("attach to this host's shared memory")?;
    shm.wake_by_descriptor(has_descriptors).doing("make a socket to be woken through")?;
    Ok(shm)
}

fn listen(settings: &Settings, is_one_host: bool) -> Result<Listening, InitError> {
    let mut options = settings.tcp.clone();
    options.loopback_only |= is_one_host && options.interfaces == Default::default();
    Tcp::listen(&options).doing("listen for TCP connections")
}

fn address_key(rank: u32) -> String {
    format!("dunlin-tcp-{rank}")
}

/// Finds the addresses of the ranks that TCP reaches.
struct AddressBook {
    kvs: Arc<Kvs>,
    neighbours: Vec<u32>,
}

impl dunlin_uring_tcp::Directory for AddressBook {
    fn address(&mut self, rank: u32) -> Answer {
        if self.neighbours.binary_search(&rank).is_ok() {
            // So TCP takes no call from it, and never reports a loss while shared memory holds its buffers.
            return Answer::Ready(Err(io::Error::other("it shares memory with this rank")));
        }
        match self.kvs.poll_get(rank, &address_key(rank)) {
            (Poll::Ready(address), _) => {
                Answer::Ready(address.map_err(io::Error::other).and_then(|address| Ok(address.parse()?)))
            }
            (Poll::Pending, descriptor) => Answer::Pending(descriptor),
        }
    }
}

fn join_tcp(listening: Listening, config: &JobConfig, addresses: AddressBook) -> Tcp {
    let identity = Identity { job: config.id.into(), rank: addresses.kvs.rank };
    listening.join(dunlin_uring_tcp::Membership { identity, size: addresses.kvs.size }, addresses)
}

fn explain_ways(
    settings: &Settings,
    rank: u32,
    size: u32,
    neighbours: &[u32],
    tcp: Option<&Tcp>,
    rdma: &Rdma,
) {
    let others = |is_near: bool| {
        let ranks =
            (0..size).filter(|&other| other != rank && neighbours.binary_search(&other).is_ok() == is_near);
        dunlin_pmi::Ranges(&ranks.collect::<Vec<_>>()).to_string()
    };
    if !neighbours.is_empty() {
        say(rank, format_args!("shared memory reaches ranks {}, which are on this host", others(true)));
    }
    if let Some(tcp) = tcp {
        let why = if !settings.transport.shares_memory() {
            "as DUNLIN_TRANSPORT asks"
        } else {
            "which are on other hosts"
        };
        let (driver, sockets) = (tcp.driver(), tcp.address().sockets());
        if let Some(port) = rdma.describe() {
            let rest = if settings.transport.shares_memory() {
                "reaches any without verbs"
            } else {
                "introduces them"
            };
            let tcp = format!("TCP {rest}, is driven by {driver} and listens at {sockets}");
            return say(
                rank,
                format_args!("verbs reaches ranks {}, {why}, through {port}; {tcp}", others(false)),
            );
        }
        say(
            rank,
            format_args!(
                "TCP reaches ranks {}, {why}; it is driven by {driver} and listens at {sockets}",
                others(false)
            ),
        );
    }
}
