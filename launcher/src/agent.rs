//! The process that looks after one host's ranks, and relays for the hosts below it.

mod filters;
mod input;
mod keeper;
mod orphans;
pub mod pmi;
pub mod program;
mod ranks;
mod seats;
mod streams;

use std::fs::File;
use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use nix::unistd::{self, Pid};

use crate::branches::Branches;
use crate::failure::Failure;
use crate::hang::HostMonitor;
use crate::job::{HostId, Job};
use crate::link::liveness::{self, Network, SUSPICIOUS_SILENCE};
use crate::link::{Down, Inbox, OUTPUT_WINDOW, Outbox, Sighting, Stop, Up};
use crate::sys::{self, Caught, Reaped, Signals, Ticker, Watch};
use crate::watch::{Boards, Sampler};
use orphans::{Ending, Orphans};
use ranks::Ranks;
pub use ranks::ranks_max;

/// A signal from the head within this time is the one that Slurm has given the ranks already.
const SLURM_ECHO: Duration = Duration::from_secs(2);
/// How often ranks that are left to finish are checked on.
const FINISH_PERIOD: Duration = Duration::from_millis(100);

/// Serves as the agent of the head that forked this process, and gives the exit status.
pub fn serve_local(link: OwnedFd, stderr: OwnedFd) -> u8 {
    let (head_group, this) = (unistd::getpgrp(), Pid::from_raw(0));
    // In a group of our own, we outlive a SIGKILL to the head's, and can clean up.
    let _ = (unistd::dup2_stdout(&stderr), unistd::dup2_stderr(&stderr), unistd::setpgid(this, this));
    keeper::guard(|keeper| serve(Parent::new(link.try_clone()?, link)?, keeper, Some(head_group)))
}

/// Serves as an agent whose link is its standard input and output, and gives the exit status.
pub fn serve_remote() -> u8 {
    sys::heed_hangup();
    keeper::guard(|keeper| {
        serve(
            Parent::new(sys::duplicate(io::stdin())?.into(), sys::duplicate(io::stdout())?.into())?,
            keeper,
            None,
        )
    })
}

/// `head_group` is the head's process group, if this agent was forked from it.
fn serve(mut parent: Parent, keeper: Pid, head_group: Option<Pid>) -> io::Result<()> {
    let signals = Signals::catch()?;
    let (job, host, below) = parent.await_start()?;
    if !job.host(host).is_local {
        let [theirs, ours] = liveness::addresses(job.starter.use_srun);
        (parent.silence_max, parent.address) = (Some(job.link_timeout), theirs);
        ours.iter().for_each(|address| parent.send(&Up::Address { address: address.to_string() }));
    }
    let mut spares_detached = false;
    let mut messages = Vec::new();
    let started = Branches::start(&job, &below, serve_local)
        .and_then(|branches| Ok((branches, Ranks::new(&job, host, head_group, &mut messages)?)));
    match started {
        Ok((branches, mut ranks)) => {
            ranks.pmi.boards = Boards::new(&job, host, &mut messages);
            let grace = Duration::from_secs(job.grace.into());
            let mut agent = Agent {
                host,
                keeper,
                parent,
                branches,
                ranks,
                orphans: Orphans::new(job.host(host).to_string(), grace, head_group),
                monitor: HostMonitor::new(&job, host),
                sampler: Sampler::default(),
                job,
                messages,
                from_slurm: Vec::new(),
                finish: None,
                suspended_at: None,
                is_idle: false,
                is_dismissed: false,
            };
            agent.run(&signals)?;
            (parent, spares_detached) =
                (agent.parent, agent.is_dismissed && agent.ranks.ending == Ending::Natural);
        }
        Err(failure) => parent.send(&Up::Failed { failure }),
    }
    if !spares_detached {
        keeper::kill_descendants();
    }
    parent.send(&Up::Done);
    while !parent.flush() {
        parent.wait(Watch::default())?;
        while parent.next()?.is_some() {}
    }
    Ok(())
}

/// The link towards the head. Its methods fail once the other side is gone.
struct Parent {
    input: File,
    output: File,
    inbox: Inbox,
    outbox: Outbox,
    /// How much more output may be sent. What is already read is sent regardless, so it can be negative.
    credit: i64,
    ticker: Ticker,
    /// In ticks; `None` while no heartbeats are due.
    silence_max: Option<u32>,
    /// Without it, only the end of the link tells that the other host is lost.
    address: Option<IpAddr>,
    scratch: Vec<u8>,
}

impl Parent {
    fn new(input: OwnedFd, output: OwnedFd) -> io::Result<Self> {
        let mut outbox = Outbox::default();
        outbox.greet();
        Ok(Self {
            input: sys::nonblocking(input)?,
            output: sys::nonblocking(output)?,
            inbox: Inbox::default(),
            outbox,
            credit: OUTPUT_WINDOW,
            ticker: Ticker::new(),
            silence_max: None,
            address: None,
            scratch: vec![0; 1 << 17],
        })
    }

    fn await_start(&mut self) -> io::Result<(Rc<Job>, HostId, Vec<HostId>)> {
        let mut received = None;
        loop {
            match (self.next()?, &received) {
                (Some(Down::Job { job }), _) => received = Some(job),
                (Some(Down::Start { host, below }), Some(job)) => return Ok((job.clone(), host, below)),
                (Some(_), _) => return Err(io::Error::other("the agent was not told its job")),
                (None, _) => _ = self.wait(Watch::default())?,
            }
        }
    }

    fn send(&mut self, message: &Up) {
        self.credit -= i64::from(message.cost());
        self.outbox.send(message);
    }

    /// Tells whether everything has been written.
    fn flush(&mut self) -> bool {
        self.outbox.flush(&self.output);
        self.outbox.is_empty()
    }

    fn next(&mut self) -> io::Result<Option<Down>> {
        self.inbox.next().map_err(io::Error::other)
    }

    /// Waits for this link or for `watch`, and tells whether a tick has passed.
    fn wait(&mut self, mut watch: Watch) -> io::Result<(Watch, bool)> {
        self.flush();
        watch.readable(&self.input);
        self.outbox.watch(&self.output, &mut watch);
        watch.until(self.ticker.next);
        watch.wait();
        if watch.found(&self.input) {
            self.inbox.fill(&self.input, &mut self.scratch);
        }
        let ticked = self.ticker.struck();
        if ticked {
            self.inbox.silence += 1;
            let is_unanswered = |address| Network::new().is_answered(Some(address), &[]) == Some(false);
            if self.inbox.silence >= SUSPICIOUS_SILENCE && !self.address.is_some_and(is_unanswered) {
                self.inbox.silence = 0;
            }
            if self.outbox.is_empty() && self.silence_max.is_some() {
                self.outbox.send(&Up::Heartbeat);
            }
        }
        if self.inbox.closed || self.silence_max.is_some_and(|max| self.inbox.silence > max) {
            return Err(io::Error::other("the agent lost its link to mpirun"));
        }
        Ok((watch, ticked))
    }
}

/// The time that ranks are left after another has finalized and failed.
struct Finish {
    /// For those that have not finalized by then.
    deadline: Instant,
    next_check: Instant,
}

struct Agent {
    job: Rc<Job>,
    host: HostId,
    keeper: Pid,
    parent: Parent,
    branches: Branches,
    ranks: Ranks,
    orphans: Orphans,
    monitor: HostMonitor,
    sampler: Sampler,
    /// On their way to the parent.
    messages: Vec<Up>,
    /// The signals that Slurm has sent to every process here, and when.
    from_slurm: Vec<(Signal, Instant)>,
    finish: Option<Finish>,
    suspended_at: Option<Instant>,
    /// As the head was last told.
    is_idle: bool,
    is_dismissed: bool,
}

impl Agent {
    fn run(&mut self, signals: &Signals) -> io::Result<()> {
        loop {
            while let Some(message) = self.parent.next()? {
                self.obey(message);
            }
            if self.suspended_at.is_none() {
                self.ranks.advance(&mut self.messages);
            }
            if self.ranks.all_ended() {
                self.monitor.vacate(&mut self.messages);
                self.attend_to_orphans();
            }
            self.report_idleness();
            let is_done = self.has_only_output()
                && self.parent.credit > 0
                && !self.ranks.output.read(&mut self.messages)
                && !self.ranks.pmi.boards.as_mut().is_some_and(|boards| boards.harvest(&mut self.messages));
            if is_done {
                self.ranks.stdin.close(&mut self.messages);
            }
            self.messages.drain(..).for_each(|message| self.parent.send(&message));
            if is_done {
                return Ok(());
            }
            let (watch, ticked) = self.wait(signals)?;
            self.ranks.serve(&watch, &mut self.messages);
            self.branches.receive(&watch, &mut self.messages);
            if watch.found(signals) {
                self.handle_signals(signals)?;
            }
            if ticked {
                self.branches.tick(&mut self.messages);
                self.sampler.tick(self.ranks.pmi.boards.as_mut());
            }
            self.hear_reports();
            let is_due = ticked || self.monitor.deadline().is_some_and(|at| at <= sys::now());
            if is_due && !self.ranks.all_ended() {
                self.monitor.look(&self.ranks.roll(), &mut self.messages);
            }
        }
    }

    fn hear_reports(&mut self) {
        self.ranks.pmi.reports.drain(..).for_each(|(local_rank, line)| self.monitor.hear(local_rank, line));
    }

    fn wait(&mut self, signals: &Signals) -> io::Result<(Watch, bool)> {
        let (mut watch, has_credit) = (Watch::default(), self.parent.credit > 0);
        if has_credit {
            self.branches.grant_credit();
        }
        self.branches.flush();
        self.branches.watch(&mut watch);
        self.ranks.watch(&mut watch, has_credit);
        watch.readable(signals);
        watch.until(self.monitor.deadline());
        watch.until(self.ranks.deadline().filter(|_| self.suspended_at.is_none()));
        watch.until(self.orphans.deadline());
        watch.until(self.finish.as_ref().map(|finish| finish.next_check));
        watch.until((has_credit && self.has_only_output()).then(sys::now));
        self.parent.wait(watch)
    }

    fn obey(&mut self, message: Down) {
        match message {
            Down::Heartbeat | Down::Credit { .. } => {}
            Down::Stdin { .. } => self.branches.send_input(&message),
            Down::Name { rank, .. } | Down::Evict { rank, .. } => self.branches.send_towards(rank, &message),
            _ => self.branches.broadcast(&message),
        }
        match message {
            Down::Put { key, value } => self.ranks.pmi.store(key, value),
            Down::Release => self.ranks.pmi.release(),
            Down::Children { ticket, news } => self.ranks.pmi.note(ticket, news),
            Down::Snapshot { number, question } => {
                self.ranks.pmi.catch_up(&mut self.messages);
                self.hear_reports();
                self.monitor.begin_snapshot(number, question, self.ranks.count());
            }
            Down::Sample => {
                let (ranks, boards) = (self.ranks.roll(), self.ranks.pmi.boards.as_mut());
                let samples = self.sampler.sample(&self.job, &ranks, boards, &self.monitor);
                self.messages.push(Up::Samples { host: self.host, samples });
            }
            Down::Stdin { bytes } => self.ranks.stdin.push(bytes.into_vec()),
            Down::Resize { size } => {
                self.ranks.output.resize(size);
                self.ranks.signal(Signal::SIGWINCH);
            }
            Down::Credit { bytes } => self.parent.credit += i64::from(bytes),
            Down::Name { rank, answer } => self.ranks.pmi.answer(rank, &answer),
            Down::Signal { number } => {
                self.undelivered(number).into_iter().for_each(|it| self.ranks.warn(it))
            }
            Down::Stop { stop } => self.stop(stop),
            Down::Finish => {
                let now = sys::now();
                self.finish = Some(Finish {
                    deadline: now + Duration::from_secs(self.job.grace.into()),
                    next_check: now,
                });
            }
            Down::Dismiss => self.is_dismissed = true,
            Down::Died { ranks, is_cut_off } => self.ranks.pmi.announce_deaths(&ranks, is_cut_off),
            Down::Evict { rank, by } => self.ranks.evict(rank, &by),
            Down::Suspend => {
                self.suspended_at = Some(sys::now());
                self.ranks.signal(Signal::SIGSTOP);
            }
            Down::Resume => {
                let pause = self.suspended_at.take().map_or(Duration::ZERO, |at| sys::now() - at);
                self.ranks.postpone(pause);
                self.finish.iter_mut().for_each(|finish| finish.deadline += pause);
                self.ranks.signal(Signal::SIGCONT);
            }
            Down::Heartbeat | Down::Job { .. } | Down::Start { .. } => {}
        }
    }

    /// The signal of this number, unless the ranks have just had it from Slurm.
    fn undelivered(&mut self, number: i32) -> Option<Signal> {
        self.from_slurm.retain(|&(_, at)| sys::now() < at + SLURM_ECHO);
        Signal::try_from(number).ok().filter(|&signal| self.from_slurm.iter().all(|&(had, _)| had != signal))
    }

    fn stop(&mut self, stop: Stop) {
        // A second signal could cut short what the first has begun.
        let signal = self.undelivered(stop.number).filter(|_| self.ranks.ending == Ending::Natural);
        self.orphans.stop(signal.filter(|_| stop.has_grace), self.ranks.processes(), &self.branches);
        self.orphans.spares_filters &= stop.number != Signal::SIGKILL as i32;
        self.ranks.stop(stop, signal, &mut self.messages);
        (self.finish, self.suspended_at) = (None, None);
    }

    fn handle_signals(&mut self, signals: &Signals) -> io::Result<()> {
        while let Some(Caught { signal, from_slurm, .. }) = signals.next() {
            match signal {
                Signal::SIGCHLD => self.orphans.reconsider(),
                Signal::SIGTSTP | Signal::SIGTTIN | Signal::SIGURG | Signal::SIGWINCH => {}
                // The other hosts go on without this one.
                _ if Pid::parent() != self.keeper && self.job.keeps_going => {
                    return Err(io::Error::other("its keeper was killed"));
                }
                _ if Pid::parent() != self.keeper => {
                    let line = format!("lost host {}: its keeper was killed", self.job.host(self.host));
                    self.messages.push(Up::Failed { failure: Failure::launch(line) });
                }
                _ => {
                    self.from_slurm.extend(from_slurm.then(|| (signal, sys::now())));
                    let from_slurm = from_slurm || self.job.starter.use_srun;
                    self.messages.push(Up::Signalled { host: self.host, number: signal as i32, from_slurm });
                }
            }
        }
        while let Reaped::Ended(process, status) = sys::reap() {
            self.ranks.reaped(process, status, &mut self.messages);
            self.branches.reaped(process, status, &mut self.messages);
        }
        Ok(())
    }

    fn attend_to_orphans(&mut self) {
        if self.parent.credit <= 0 && self.ranks.ending == Ending::Natural {
            self.orphans.postpone();
        }
        let ending = if self.ranks.awaits_stop() { Ending::Failed } else { self.ranks.ending };
        let line = self.orphans.advance(ending, &self.ranks, &self.branches);
        self.messages.extend(line.map(|line| Up::Notice { line }));
    }

    fn report_idleness(&mut self) {
        let now = sys::now();
        let is_idle = match &mut self.finish {
            finish if self.ranks.all_ended() => {
                *finish = None;
                self.orphans.are_settled
            }
            Some(finish) if now < finish.next_check => return,
            Some(finish) => {
                finish.next_check = now + FINISH_PERIOD;
                self.ranks.roll().iter().enumerate().all(|(local_rank, rank)| match rank.sighting {
                    Sighting::Ended => true,
                    Sighting::Finalized => false,
                    _ => now >= finish.deadline || self.monitor.is_waiting(local_rank),
                })
            }
            None => false,
        };
        if std::mem::replace(&mut self.is_idle, is_idle) != is_idle {
            self.messages.push(Up::Idle { host: self.host, is_idle });
        }
    }

    /// Whether nothing is left to do but to pass on unread output.
    fn has_only_output(&self) -> bool {
        let awaits_verdict =
            self.orphans.are_detached && self.ranks.ending == Ending::Natural && !self.is_dismissed;
        self.ranks.all_ended() && self.orphans.are_settled && self.branches.is_empty() && !awaits_verdict
    }
}
