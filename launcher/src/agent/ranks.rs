//! This host's ranks, from their start to their end.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::rc::Rc;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sched::CpuSet;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use super::filters::{self, Groups};
use super::input::Input;
use super::orphans::Ending;
use super::pmi::{Phase, Server};
use super::program::{Program, Site, audit_library, rank_variables};
use super::seats;
use super::streams::Output;
use crate::failure::{Blame, Failure};
use crate::hang::Presence;
use crate::job::{HostId, Job, Rank, Readers};
use crate::link::{Sighting, Stop, Stream, Up};
use crate::sys::{self, Group, Spawn, Spawner, Watch};

/// After a failure, the time between the signal that asks ranks to end and the one that kills them.
const KILL_GRACE: Duration = Duration::from_secs(1);
/// How long ranks are started for before the agent attends to those that run.
const START_SLICE: Duration = Duration::from_millis(10);
/// Standard output, standard error and PMI.
const DESCRIPTORS_PER_RANK: u64 = 3;
const DESCRIPTORS_SPARE: u64 = 32;

pub struct Ranks {
    pub pmi: Server,
    pub output: Output,
    pub stdin: Input,
    /// The [target](sys::target) of the job's standard input, if a rank here reads it.
    pub job_input: Option<PathBuf>,
    pub ending: Ending,
    /// A rank here has failed in a way that ends the job at once.
    has_failed: bool,
    job: Rc<Job>,
    host: HostId,
    /// Each rank with its app, by local rank.
    planned: Vec<(Rank, usize)>,
    /// How many of `planned` have been started, or never will be.
    started: usize,
    running: HashMap<Pid, Running>,
    programs: BTreeMap<usize, Program>,
    spawner: Spawner,
    /// By local rank; empty if the ranks are not bound.
    masks: Vec<CpuSet>,
    /// Set if the agent was forked from the head.
    head_group: Option<Pid>,
    nothing: File,
    kill_at: Option<Instant>,
    has_reported_leaver: bool,
}

struct Running {
    local_rank: usize,
    /// It is in the head's process group, to read the terminal. Any other rank leads a group of its own.
    shares_terminal: bool,
    /// We have asked it to end, so its status means nothing.
    was_stopped: bool,
    evicted_by: Option<String>,
}

impl Ranks {
    pub fn new(
        job: &Rc<Job>,
        host: HostId,
        head_group: Option<Pid>,
        messages: &mut Vec<Up>,
    ) -> Result<Self, Failure> {
        let planned: Vec<_> =
            job.ranks().filter(|&(_, on, _)| on == host).map(|(rank, _, app)| (rank, app)).collect();
        let on_host = |error: io::Error| Failure::launch(format!("on host {}: {error}", job.host(host)));
        let spawner = Spawner::new().map_err(on_host)?;
        if descriptors_needed(planned.len()) > spawner.open_files_max() {
            return Err(descriptor_limit(job, host, planned.len(), &spawner));
        }
        let cargo = job.cargo.as_ref().filter(|_| !job.host(host).is_local);
        let staged = cargo.map(|cargo| cargo.unpack()).transpose().map_err(on_host)?;
        let own = Vec::from_iter(planned.iter().map(|&(rank, _)| rank));
        let (masks, free_cpus) =
            seats::assign(job, host, &own, messages).map_err(|cause| on_host(io::Error::other(cause)))?;
        let audit = audit_library(job, host, staged.as_ref(), messages);
        let site = Site { job, host, ranks: planned.len(), cpus: free_cpus, staged, audit };
        let apps = planned.chunk_by(|a, b| a.1 == b.1).map(|ranks| ranks[0].1);
        let programs =
            apps.map(|app| Ok((app, site.prepare(app, messages)?))).collect::<Result<_, Failure>>()?;
        Ok(Self {
            pmi: Server::new(job, planned.len() as u32).map_err(on_host)?,
            output: Output::new(job.terminal).map_err(on_host)?,
            stdin: Input::new(
                host,
                own.iter().filter(|&&rank| job.reads_input(rank) && !job.inherits_input(rank)).count(),
            ),
            job_input: None,
            ending: Ending::Natural,
            has_failed: false,
            job: job.clone(),
            host,
            planned,
            started: 0,
            running: HashMap::new(),
            programs,
            spawner,
            masks,
            head_group,
            nothing: File::open("/dev/null").map_err(on_host)?,
            kill_at: None,
            has_reported_leaver: false,
        })
    }

    pub fn all_ended(&self) -> bool {
        self.started == self.planned.len() && self.running.is_empty()
    }

    pub fn count(&self) -> usize {
        self.planned.len()
    }

    /// How far each rank has come.
    pub fn roll(&self) -> Vec<Presence> {
        let absent = |(local_rank, &(rank, _))| {
            let sighting = if local_rank < self.started { Sighting::Ended } else { Sighting::NotStarted };
            Presence { rank, process: None, sighting }
        };
        let mut roll: Vec<_> = self.planned.iter().enumerate().map(absent).collect();
        for (&process, &Running { local_rank, .. }) in &self.running {
            roll[local_rank].process = Some(process);
            roll[local_rank].sighting = self.pmi.sighting(local_rank);
        }
        roll
    }

    /// When [`Self::advance`] next has something to do.
    pub fn deadline(&self) -> Option<Instant> {
        if self.started < self.planned.len() { Some(sys::now()) } else { self.kill_at }
    }

    pub fn watch(&self, watch: &mut Watch, may_read_output: bool) {
        watch.readable(&self.pmi.poller);
        self.stdin.watch(watch);
        if may_read_output {
            self.output.watch(watch);
        }
    }

    pub fn serve(&mut self, watch: &Watch, messages: &mut Vec<Up>) {
        if watch.found(&self.pmi.poller) {
            self.pmi.serve(messages);
        }
        if watch.found(&self.output.poller) {
            self.output.read(messages);
        }
    }

    /// Starts some more ranks, feeds those that read, and kills what is overdue.
    pub fn advance(&mut self, messages: &mut Vec<Up>) {
        let now = sys::now();
        while self.started < self.planned.len() && sys::now() < now + START_SLICE {
            match self.start(self.started) {
                Ok(()) => self.started += 1,
                Err(error) => {
                    messages.push(Up::Failed { failure: self.explain_start(&error) });
                    self.started = self.planned.len();
                }
            }
        }
        self.stdin.flush(messages);
        if self.kill_at.take_if(|at| *at <= now).is_some() {
            if self.ending != Ending::Failed && !self.running.is_empty() {
                let (ranks, host, seconds) = (self.running.len(), self.job.host(self.host), self.job.grace);
                let line = format!(
                    "killed {ranks} of the ranks on {host}, still running after {seconds} s (see --grace)"
                );
                messages.push(Up::Notice { line });
            }
            self.running.values_mut().for_each(|running| running.was_stopped = true);
            self.ending = Ending::Failed;
            if !self.running.is_empty() {
                // Their filters are left to end as orphans. A rank may have moved to another group.
                self.warn(Signal::SIGKILL);
                self.running.keys().for_each(|&process| _ = kill(process, Signal::SIGKILL));
            }
        }
    }

    fn start(&mut self, local_rank: usize) -> io::Result<()> {
        let (rank, app) = self.planned[local_rank];
        let stdin: Option<OwnedFd> = match self.job.reads_input(rank) {
            false => None,
            true if self.job.inherits_input(rank) => Some(sys::duplicate(io::stdin())?.into()),
            true => Some(self.stdin.open()?),
        };
        if let Some(stdin) = &stdin {
            self.job_input = sys::own_target(stdin);
        }
        let terminal_group = self.head_group.filter(|_| stdin.as_ref().is_some_and(OwnedFd::is_terminal));
        let stdout = self.output.open(rank, Stream::Stdout)?;
        let stderr = if self.job.merges_stderr {
            stdout.try_clone()?
        } else {
            self.output.open(rank, Stream::Stderr)?
        };
        let (pmi, program) = (self.pmi.connect(rank, app)?, &self.programs[&app]);
        let stdin = stdin.as_ref().map_or(self.nothing.as_fd(), OwnedFd::as_fd);
        let ticket = self.pmi.ticket(rank, &pmi);
        let process = self.spawner.spawn(&Spawn {
            program: &program.path,
            arguments: &program.arguments,
            environment: &[&program.environment, &rank_variables(rank, local_rank), ticket.as_slice()],
            directory: Some(&program.directory),
            descriptors: &[stdin, stdout.as_fd(), stderr.as_fd(), pmi.as_fd()],
            group: terminal_group.map_or(Group::Own, Group::Join),
            cpus: self.masks.get(local_rank).copied(),
        })?;
        let running = Running {
            local_rank,
            shares_terminal: terminal_group.is_some(),
            was_stopped: false,
            evicted_by: None,
        };
        self.running.insert(process, running);
        Ok(())
    }

    fn explain_start(&self, error: &io::Error) -> Failure {
        let ((rank, app), ranks) = (self.planned[self.started], self.planned.len());
        let errno = Errno::from_raw(error.raw_os_error().unwrap_or(0));
        let (status, advice) = match errno {
            Errno::EMFILE => return descriptor_limit(&self.job, self.host, ranks, &self.spawner),
            Errno::ENOENT => (127, "; the interpreter or loader that it names is missing".to_owned()),
            Errno::EAGAIN => (1, process_limits(ranks - self.started)),
            Errno::ENFILE => {
                (1, format!("; raise fs.file-max by {}", 2 * descriptors_needed(ranks - self.started)))
            }
            Errno::ENOMEM | Errno::ENOSPC => (1, String::new()),
            _ => (126, String::new()),
        };
        let (program, who) = (self.job.apps[app].command[0].display(), self.job.who(rank));
        Failure::new(status, format!("cannot run {program} as {who}: {}{advice}", errno.desc()))
    }

    pub fn signal(&self, signal: Signal) {
        self.running.iter().for_each(|(&process, running)| running.signal(process, signal));
    }

    /// Sends a signal that programs may catch, and that is not meant for their filters.
    pub fn warn(&self, signal: Signal) {
        let groups = Groups::find();
        self.running.iter().for_each(|(&process, running)| running.warn(process, signal, &groups));
    }

    /// Kills a rank, if it is on this host and is not about to end anyway.
    pub fn evict(&mut self, rank: Rank, by: &str) {
        for (&process, running) in &mut self.running {
            if self.planned[running.local_rank].0 == rank
                && self.pmi.phase(running.local_rank) != Phase::Finalized
                && !sys::inspect(process).is_some_and(|process| process.is_exiting)
            {
                running.evicted_by = Some(by.into());
                running.warn(process, Signal::SIGKILL, &Groups::find());
            }
        }
    }

    /// Whether the head's order to stop is on its way.
    pub fn awaits_stop(&self) -> bool {
        self.has_failed && self.ending == Ending::Natural
    }

    /// Discounts a time in which the ranks were suspended.
    pub fn postpone(&mut self, pause: Duration) {
        self.kill_at.iter_mut().for_each(|at| *at += pause);
        if let Ending::Signalled(deadline) = &mut self.ending {
            *deadline += pause;
        }
    }

    pub fn processes(&self) -> Vec<Pid> {
        self.running.keys().copied().collect()
    }

    /// Asks the ranks to end, with `signal` unless they have had it, and starts no more.
    pub fn stop(&mut self, stop: Stop, signal: Option<Signal>, messages: &mut Vec<Up>) {
        self.pmi.serve(messages);
        self.pmi.is_stopping = true;
        let grace = match stop.has_grace {
            true => Duration::from_secs(self.job.grace.into()),
            false if stop.number == Signal::SIGKILL as i32 => Duration::ZERO,
            false => KILL_GRACE,
        };
        let kill_at = sys::now() + grace;
        self.ending = if stop.has_grace { Ending::Signalled(kill_at) } else { Ending::Failed };
        (self.started, self.kill_at) = (self.planned.len(), Some(kill_at));
        // Frozen first, no rank sees another die of our signal and reports that as an error.
        self.signal(Signal::SIGSTOP);
        let groups = LazyCell::new(Groups::find);
        for (&process, running) in &mut self.running {
            // A rank that was dying already may be what the reported failure was a reaction to.
            running.was_stopped = !sys::inspect(process).is_some_and(|process| process.is_exiting);
            // One that aborted is on its way out, and may still have output to flush.
            let is_told = self.pmi.phase(running.local_rank) == Phase::Aborted
                || stop.from_terminal && running.shares_terminal;
            if let Some(signal) = signal.filter(|_| !is_told) {
                running.warn(process, signal, &groups);
            }
        }
        self.signal(Signal::SIGCONT);
    }

    /// Takes note of a child process that has ended, if it is a rank.
    pub fn reaped(&mut self, process: Pid, status: ExitStatus, messages: &mut Vec<Up>) {
        let Some(running) = self.running.remove(&process) else { return };
        let Running { local_rank, was_stopped, ref evicted_by, .. } = running;
        if let Ending::Signalled(_) = self.ending {
            // Its socket stays open, since the signal may have killed only a script around the program.
            return messages.extend(self.crash(local_rank, status));
        }
        self.pmi.disconnect(local_rank, messages);
        let (rank, phase) = (self.planned[local_rank].0, self.pmi.phase(local_rank));
        let failure = match phase {
            _ if was_stopped => return,
            Phase::Aborted => return self.has_failed = true,
            Phase::Finalized if !status.success() => Failure {
                blame: Blame::Certain,
                after_finalize: true,
                ..Failure::ended(&self.job.who(rank), status)
            },
            _ if !status.success() => {
                let failure = Failure::ended(&self.job.who(rank), status);
                let line = evicted_by
                    .as_ref()
                    .map(|by| format!("{} was killed, since {by} has evicted it", self.job.who(rank)));
                Failure { line: line.unwrap_or(failure.line), ..failure }
            }
            Phase::Initialized | Phase::InBarrier => {
                let line = format!("{} exited without calling MPI_Finalize", self.job.who(rank));
                Failure { blame: Blame::Exit, ..Failure::launch(line) }
            }
            Phase::Outside | Phase::Finalized => {
                if !std::mem::replace(&mut self.has_reported_leaver, true) || self.job.keeps_going {
                    messages.push(Up::Left { rank, finalized: phase == Phase::Finalized });
                }
                return;
            }
        };
        if self.job.keeps_going && !failure.after_finalize {
            // The rank may have been a script, whose program must not go on in its name.
            if !running.shares_terminal && killpg(process, None).is_ok() {
                running.warn(process, Signal::SIGKILL, &Groups::find());
            }
            return messages.push(Up::Died { rank, failure });
        }
        self.has_failed |= !failure.after_finalize;
        messages.push(Up::Failed { failure });
    }

    /// In the grace period, any other way to end is one that programs choose, and leaves the rest to save.
    fn crash(&self, local_rank: usize, status: ExitStatus) -> Option<Up> {
        use Signal::*;
        let signal = Signal::try_from(status.signal()?).ok()?;
        let has_crashed = matches!(signal, SIGSEGV | SIGBUS | SIGILL | SIGFPE | SIGABRT | SIGKILL)
            && self.pmi.phase(local_rank) != Phase::Finalized;
        let who = self.job.who(self.planned[local_rank].0);
        has_crashed.then(|| Up::Crashed { line: Failure::ended(&who, status).line })
    }
}

impl Running {
    fn warn(&self, process: Pid, signal: Signal, groups: &Groups) {
        let members = if self.shares_terminal { &sys::family(process) } else { groups.led_by(process) };
        let targets = filters::exclude(process, members);
        if self.shares_terminal || targets.len() < members.len() {
            targets.into_iter().for_each(|target| _ = kill(target, signal));
        } else {
            self.signal(process, signal);
        }
    }

    /// Signals the whole group where possible, since the rank may be a script around the real program.
    fn signal(&self, process: Pid, signal: Signal) {
        // A rank may also have moved to another group.
        if self.shares_terminal || killpg(process, signal).is_err() {
            let _ = kill(process, signal);
        }
    }
}

fn descriptors_needed(ranks: usize) -> u64 {
    ranks as u64 * DESCRIPTORS_PER_RANK + DESCRIPTORS_SPARE
}

/// How many ranks an agent can hold with so many descriptors.
pub fn ranks_max(descriptors: u64) -> u64 {
    descriptors.saturating_sub(DESCRIPTORS_SPARE) / DESCRIPTORS_PER_RANK
}

fn descriptor_limit(job: &Job, host: HostId, ranks: usize, spawner: &Spawner) -> Failure {
    let (host, limit) = (job.host(host), spawner.open_files_max());
    // One more for each rank's input, and two for each agent that this one may start.
    let readers = if matches!(job.readers, Readers::All) { ranks as u64 } else { 0 };
    let needed =
        descriptors_needed(ranks) + readers + 2 * u64::from(job.fanout).min(job.hosts.len() as u64 - 1);
    Failure::launch(format!(
        "{ranks} ranks on {host} need {needed} open files, and the hard limit is {limit}; raise `ulimit -Hn` to {needed}"
    ))
}

/// The kernel does not say which of its limits on processes was reached, so this names the lowest.
fn process_limits(missing: usize) -> String {
    match sys::process_limit() {
        Some((limit, name)) => {
            let needed = limit.saturating_add(missing as u64);
            format!("; the lowest limit on processes is {name}, at {limit}: raise it to {needed} or more")
        }
        None => String::new(),
    }
}
