//! The agents directly below the head or another agent: starting them, talking to them, losing them.

use std::fs::File;
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::ExitStatus;
use std::rc::Rc;

use nix::sys::signal::{Signal, kill};
use nix::sys::socket::{Shutdown, shutdown};
use nix::unistd::Pid;

use crate::failure::{self, Failure};
use crate::job::{HostId, Job, Rank, WorldId};
use crate::link::liveness::{Network, SUSPICIOUS_SILENCE};
use crate::link::{self, Down, Inbox, OUTPUT_WINDOW, Outbox, Up};
use crate::remote::AGENT_OPTION;
use crate::stage;
use crate::sys::{self, Group, Spawn, Spawner, Watch, c_string};

/// Once the ranks are being killed, a link may be silent for only this many seconds.
const STOPPING_SILENCE: u32 = 5;
/// After this many seconds, the user is told that `srun` has not started an agent yet.
const SRUN_NOTICE_DELAY: u32 = 10;
const COMPLAINT_BYTES_MAX: usize = 1024;

/// Is an agent, given its link and its standard error, and gives the exit status.
type ServeLocal = fn(OwnedFd, OwnedFd) -> u8;

pub struct Branches {
    job: Rc<Job>,
    branches: Vec<Branch>,
    silence_max: u32,
    /// The job has failed, and does not wait for a host that is paused.
    is_killing: bool,
    scratch: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Connecting,
    Running,
    /// The agent is done, or has been given up on, and only its process remains to be collected.
    Over,
}

struct Branch {
    host: HostId,
    /// In rising order.
    below: Vec<HostId>,
    address: Option<IpAddr>,
    /// The remote shell, or the local keeper.
    process: Pid,
    state: State,
    socket: File,
    inbox: Inbox,
    /// The staged agent, which is all that may be sent before the greeting.
    upload: Outbox,
    outbox: Outbox,
    /// Output received and not yet credited.
    owed: u32,
    stderr: Option<File>,
    /// The end of what the process wrote to `stderr`, which explains a loss.
    complaint: Vec<u8>,
}

impl Branches {
    /// Starts agents for `hosts`, all at once. The first world's local one is forked, so there must be no
    /// threads yet, and runs `serve_local`.
    pub fn start(job: &Rc<Job>, hosts: &[HostId], serve_local: ServeLocal) -> Result<Self, Failure> {
        let mut this = Self {
            job: job.clone(),
            branches: Vec::new(),
            silence_max: job.link_timeout,
            is_killing: false,
            scratch: vec![0; 1 << 17],
        };
        if hosts.is_empty() {
            return Ok(this);
        }
        // The job may be large, so it is encoded once for all links.
        let mut frame = Vec::new();
        link::frame(&Down::Job { job: job.clone() }, &mut frame);
        let frame = Rc::new(frame);
        let (local, remote): (Vec<HostId>, Vec<HostId>) =
            hosts.iter().partition(|&&host| job.host(host).is_local);
        for host in local {
            let (mut branch, theirs) = Branch::new(host, &[], frame.clone())?;
            let keeper =
                if job.world == WorldId::FIRST { sys::fork()? } else { Some(theirs.run_local_agent()?) };
            match keeper {
                Some(keeper) => branch.process = keeper,
                None => {
                    drop(branch);
                    std::process::exit(serve_local(theirs.link, theirs.stderr).into());
                }
            }
            this.branches.push(branch);
        }
        if remote.is_empty() {
            return Ok(this);
        }
        let mut spawner = Spawner::new()?;
        let upload = job.cargo.as_ref().map(|_| stage::agent().map(Rc::new)).transpose()?;
        let environment: Vec<_> = job.starter.environment().map(sys::variable).collect();
        for group in split(&remote, job.fanout as usize) {
            let (host, starter) = (job.host(group[0]), job.starter.name());
            let cannot = |error| Failure::launch(format!("cannot run {starter} to reach {host}: {error}"));
            let (mut branch, theirs) = Branch::new(group[0], &group[1..], frame.clone()).map_err(cannot)?;
            upload.iter().for_each(|agent| branch.upload.push_shared(agent.clone()));
            let command: Vec<_> =
                job.starter.command(host, job.cargo.as_ref()).iter().map(c_string).collect();
            let spawned = spawner.spawn(&Spawn {
                program: &command[0],
                arguments: &command,
                environment: &[&environment],
                directory: None,
                descriptors: &[theirs.link.as_fd(), theirs.link.as_fd(), theirs.stderr.as_fd()],
                // `srun` would act on Ctrl-C whatever it inherits, and never prompts.
                group: if job.starter.use_srun { Group::Own } else { Group::Sheltered },
                cpus: None,
            });
            branch.process = spawned.map_err(|errno| cannot(errno.into()))?;
            this.branches.push(branch);
        }
        Ok(this)
    }

    pub fn is_empty(&self) -> bool {
        self.branches.is_empty()
    }

    pub fn has_process(&self, process: Pid) -> bool {
        self.branches.iter().any(|branch| branch.process == process)
    }

    pub fn all_connected(&self) -> bool {
        self.branches.iter().all(|branch| branch.state != State::Connecting)
    }

    pub fn broadcast(&mut self, message: &Down) {
        let listening = self.branches.iter_mut().filter(|branch| branch.state != State::Over);
        listening.for_each(|branch| branch.outbox.send(message));
        if let Down::Stop { stop } = message {
            self.is_killing = !stop.has_grace;
            self.silence_max =
                self.job.link_timeout.min(if self.is_killing { STOPPING_SILENCE } else { u32::MAX });
            for branch in &mut self.branches {
                if branch.state == State::Connecting && !self.job.host(branch.host).is_local {
                    branch.abandon();
                }
            }
        }
    }

    /// Sends towards the agent of `rank`, if that is below this process.
    pub fn send_towards(&mut self, rank: Rank, message: &Down) {
        let Some(host) = self.job.placement.get(rank.number as usize) else { return };
        let leads_there =
            |branch: &&mut Branch| branch.host == *host || branch.below.binary_search(host).is_ok();
        let branch = self.branches.iter_mut().find(leads_there).filter(|branch| branch.state != State::Over);
        branch.into_iter().for_each(|branch| branch.outbox.send(message));
    }

    /// Sends a piece of input on, towards those that read it.
    pub fn send_input(&mut self, message: &Down) {
        match self.job.sole_reader() {
            Some(rank) => self.send_towards(rank, message),
            None => self.broadcast(message),
        }
    }

    /// Lets the agents send more output.
    pub fn grant_credit(&mut self) {
        for branch in self.branches.iter_mut().filter(|branch| i64::from(branch.owed) >= OUTPUT_WINDOW / 2) {
            branch.outbox.send(&Down::Credit { bytes: std::mem::take(&mut branch.owed) });
        }
    }

    pub fn flush(&mut self) {
        for branch in &mut self.branches {
            match branch.state {
                State::Connecting if branch.upload.flush(&branch.socket) => branch.inbox.silence = 0,
                State::Running => _ = branch.outbox.flush(&branch.socket),
                _ => {}
            }
        }
    }

    pub fn watch(&self, watch: &mut Watch) {
        for branch in &self.branches {
            branch.stderr.iter().for_each(|stderr| watch.readable(stderr));
            if branch.state != State::Over && !branch.inbox.closed {
                watch.readable(&branch.socket);
                let outbox = if branch.state == State::Connecting { &branch.upload } else { &branch.outbox };
                outbox.watch(&branch.socket, watch);
            }
        }
    }

    /// Adds to `messages` what the agents have sent for the head.
    pub fn receive(&mut self, watch: &Watch, messages: &mut Vec<Up>) {
        for branch in &mut self.branches {
            if branch.stderr.as_ref().is_some_and(|stderr| watch.found(stderr)) {
                branch.read_stderr(&mut self.scratch);
            }
            if watch.found(&branch.socket) {
                branch.read(&self.job, &mut self.scratch, messages);
            }
        }
    }

    /// Sends heartbeats, and gives up on hosts that do not answer.
    pub fn tick(&mut self, messages: &mut Vec<Up>) {
        let network = Network::new();
        for branch in self.branches.iter_mut().filter(|branch| !self.job.host(branch.host).is_local) {
            branch.inbox.silence += 1;
            if branch.state == State::Over || branch.inbox.closed {
                if branch.inbox.silence > 1 {
                    let _ = kill(branch.process, Signal::SIGKILL);
                }
                continue;
            }
            // A node's prolog has no time limit, and `srun` ends if the step cannot start.
            if branch.state == State::Connecting && self.job.starter.use_srun {
                if branch.inbox.silence == SRUN_NOTICE_DELAY {
                    let host = self.job.host(branch.host);
                    let line = format!("waiting for srun to start on {host}; its prolog may be running");
                    messages.push(Up::Notice { line });
                }
                continue;
            }
            if branch.inbox.silence >= SUSPICIOUS_SILENCE && !self.is_killing && branch.is_paused(&network) {
                branch.inbox.silence = 0;
            }
            if branch.inbox.silence > self.silence_max {
                let cause = format!("no answer for {} s (see --link-timeout)", self.silence_max);
                messages.push(branch.lose(&self.job, &cause));
            } else if branch.state == State::Running {
                branch.outbox.send(&Down::Heartbeat);
            }
        }
    }

    /// Takes note of a child process that has ended, if it is a branch's.
    pub fn reaped(&mut self, process: Pid, status: ExitStatus, messages: &mut Vec<Up>) {
        let Some(place) = self.branches.iter().position(|branch| branch.process == process) else { return };
        let mut branch = self.branches.swap_remove(place);
        // Its id is free for reuse now, and must get no signal.
        branch.process = Branch::NO_PROCESS;
        while branch.read(&self.job, &mut self.scratch, messages) {}
        branch.read_stderr(&mut self.scratch);
        if branch.state == State::Over {
            return;
        }
        let complaint = String::from_utf8_lossy(&branch.complaint);
        let mut parts: Vec<String> = complaint.lines().map(|line| line.trim().to_owned()).collect();
        parts.retain(|line| !line.is_empty());
        if parts.is_empty() {
            let who = if self.job.host(branch.host).is_local {
                "its keeper".into()
            } else {
                self.job.starter.name()
            };
            parts.push(format!("{who} {}", failure::describe(status)));
        }
        if branch.state == State::Connecting && status.code() == Some(127) && self.job.cargo.is_none() {
            parts.push("install Dunlin at the same path there, or use --prefix or --stage".into());
        }
        messages.push(branch.lose(&self.job, &parts.join("; ")));
    }
}

/// The ends of a branch's streams that its process gets.
struct TheirEnds {
    link: OwnedFd,
    stderr: OwnedFd,
}

impl TheirEnds {
    fn run_local_agent(&self) -> io::Result<Pid> {
        let spawned = Spawner::new()?.spawn(&Spawn {
            program: c"/proc/self/exe",
            arguments: &["mpirun", AGENT_OPTION].map(c_string),
            environment: &[&Vec::from_iter(std::env::vars_os().map(sys::variable))],
            directory: None,
            descriptors: &[self.link.as_fd(), self.link.as_fd(), self.stderr.as_fd()],
            group: Group::Own,
            cpus: None,
        });
        spawned.map_err(|errno| io::Error::other(format!("cannot start an agent: {}", errno.desc())))
    }
}

impl Branch {
    const NO_PROCESS: Pid = Pid::from_raw(0);

    fn new(host: HostId, below: &[HostId], job: Rc<Vec<u8>>) -> io::Result<(Self, TheirEnds)> {
        let ((socket, link), (our_stderr, stderr)) = (UnixStream::pair()?, io::pipe()?);
        let mut outbox = Outbox::default();
        outbox.push_shared(job);
        outbox.send(&Down::Start { host, below: below.to_vec() });
        let branch = Self {
            host,
            below: below.to_vec(),
            address: None,
            process: Self::NO_PROCESS,
            state: State::Connecting,
            socket: sys::nonblocking(socket)?,
            inbox: Inbox::default(),
            upload: Outbox::default(),
            outbox,
            owed: 0,
            stderr: Some(sys::nonblocking(our_stderr)?),
            complaint: Vec::new(),
        };
        Ok((branch, TheirEnds { link: link.into(), stderr: stderr.into() }))
    }

    /// Whether its silence is that of a process, while the host is there.
    fn is_paused(&self, network: &Network) -> bool {
        // A login that hangs is answered for too, so the network has no say before the greeting.
        let is_running = self.state == State::Running;
        if let Some(is_answered) = self.address.and_then(|address| network.is_answered(Some(address), &[])) {
            return is_answered;
        }
        let family = sys::family(self.process);
        family.iter().any(|&process| sys::inspect(process).is_some_and(|stat| stat.is_stopped))
            || is_running && network.is_answered(None, &family) == Some(true)
    }

    /// Reads once, and tells whether there may be more.
    fn read(&mut self, job: &Job, scratch: &mut [u8], messages: &mut Vec<Up>) -> bool {
        let more = self.state != State::Over && self.inbox.fill(&self.socket, scratch);
        if more && let Err(cause) = self.take_messages(messages) {
            messages.push(self.lose(job, &cause));
        }
        more
    }

    fn take_messages(&mut self, messages: &mut Vec<Up>) -> Result<(), String> {
        if self.state == State::Connecting && self.inbox.take_greeting()? {
            self.state = State::Running;
            self.complaint.clear();
        }
        while self.state == State::Running {
            match self.inbox.next()? {
                None => break,
                Some(Up::Heartbeat) => {}
                Some(Up::Address { address }) => self.address = address.parse().ok(),
                Some(Up::Done) => self.state = State::Over,
                Some(message) => {
                    self.owed += message.cost();
                    messages.push(message);
                }
            }
        }
        Ok(())
    }

    fn read_stderr(&mut self, scratch: &mut [u8]) {
        match self.stderr.as_ref().and_then(|stderr| sys::read_ready(stderr, scratch)) {
            Some([]) => self.stderr = None,
            Some(bytes) => {
                self.complaint.extend(bytes);
                self.complaint.drain(..self.complaint.len().saturating_sub(COMPLAINT_BYTES_MAX));
            }
            None => {}
        }
    }

    fn lose(&mut self, job: &Job, cause: &str) -> Up {
        let has_run = self.state != State::Connecting;
        let what = if has_run { "lost" } else { "cannot start on" };
        self.abandon();
        let failure = Failure::launch(format!("{what} host {}: {cause}", job.host(self.host)));
        if has_run && job.keeps_going {
            return Up::Lost { hosts: [&[self.host], &self.below[..]].concat(), failure };
        }
        Up::Failed { failure }
    }

    fn abandon(&mut self) {
        (self.state, self.inbox.silence) = (State::Over, 0);
        if self.process != Self::NO_PROCESS {
            // Not SIGKILL yet: an `ssh` that is asking for a password must restore the terminal. A remote
            // shell is sheltered from SIGTERM, and `srun` takes SIGALRM for a timer of its own.
            for signal in [Signal::SIGTERM, Signal::SIGALRM] {
                let _ = kill(self.process, signal);
            }
        }
        // An agent that can still hear takes the end of its link as the end of the job.
        let _ = shutdown(self.socket.as_raw_fd(), Shutdown::Both);
    }
}

/// Divides `hosts` into at most `fanout` groups of nearly equal size. The first of each starts the rest.
fn split(hosts: &[HostId], fanout: usize) -> impl Iterator<Item = &[HostId]> {
    let groups = hosts.len().min(fanout);
    (0..groups).map(move |group| &hosts[group * hosts.len() / groups..(group + 1) * hosts.len() / groups])
}
