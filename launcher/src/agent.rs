//! The process that looks after one host's ranks, and relays for the hosts below it.

pub mod cpus;
mod keeper;
pub mod pmi;
pub mod program;
mod ranks;
mod streams;

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use nix::unistd::{self, Pid};

use crate::branches::Branches;
use crate::failure::{Failure, signal_name};
use crate::hang::Witness;
use crate::job::{HostId, Job, LINK_TIMEOUT_DEFAULT};
use crate::link::{Down, Inbox, OUTPUT_WINDOW, Outbox, Up};
use crate::sys::{self, Reaped, Signals, Ticker, Watch};
use ranks::Ranks;

/// How long the processes that the ranks leave behind may go on, such as a `tee` that is catching up.
const STRAGGLER_GRACE: Duration = Duration::from_millis(500);

/// Serves as the agent of the head that forked this process, and gives the exit status.
pub fn serve_local(link: OwnedFd, stderr: OwnedFd) -> u8 {
    let (head_group, this) = (unistd::getpgrp(), Pid::from_raw(0));
    // In a group of our own, we outlive a SIGKILL to the head's, and can clean up.
    let _ = (unistd::dup2_stdout(&stderr), unistd::dup2_stderr(&stderr), unistd::setpgid(this, this));
    keeper::guard(|| serve(Parent::new(link.try_clone()?, link)?, Some(head_group)))
}

/// Serves as an agent whose link is its standard input and output, and gives the exit status.
pub fn serve_remote() -> u8 {
    keeper::guard(|| {
        serve(Parent::new(sys::duplicate(io::stdin())?.into(), sys::duplicate(io::stdout())?.into())?, None)
    })
}

/// `head_group` is the head's process group, if this agent was forked from it.
fn serve(mut parent: Parent, head_group: Option<Pid>) -> io::Result<()> {
    let signals = Signals::catch()?;
    let (job, host, below) = parent.await_start()?;
    parent.silence_max = (!job.host(host).is_local).then_some(job.link_timeout);
    let mut messages = Vec::new();
    let started = Branches::start(&job, &below)
        .and_then(|branches| Ok((branches, Ranks::new(&job, host, head_group, &mut messages)?)));
    match started {
        Ok((branches, ranks)) => {
            let (name, witness) = (job.host(host).to_string(), Witness::new(&job, host));
            let mut agent = Agent {
                name,
                parent,
                branches,
                ranks,
                witness,
                messages,
                is_suspended: false,
                end: End::Running,
            };
            agent.run(&signals)?;
            parent = agent.parent;
        }
        Err(failure) => parent.send(&Up::Failed { failure }),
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
            silence_max: Some(LINK_TIMEOUT_DEFAULT),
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

/// The steps after the last rank and the last branch have ended.
#[derive(Clone, Copy, PartialEq)]
enum End {
    Running,
    /// Other processes remain, and are killed at this time.
    Stragglers(Instant),
    /// Only unread output remains.
    Draining,
}

struct Agent {
    name: String,
    parent: Parent,
    branches: Branches,
    ranks: Ranks,
    witness: Witness,
    /// On their way to the parent.
    messages: Vec<Up>,
    is_suspended: bool,
    end: End,
}

impl Agent {
    fn run(&mut self, signals: &Signals) -> io::Result<()> {
        let silence_max = self.parent.silence_max;
        loop {
            while let Some(message) = self.parent.next()? {
                self.obey(message);
            }
            self.parent.silence_max = silence_max.filter(|_| !self.is_suspended);
            if !self.is_suspended {
                self.ranks.advance(&mut self.messages);
            }
            if self.ranks.all_ended() {
                self.witness.vacate(&mut self.messages);
            }
            let is_done = self.wind_down();
            self.messages.drain(..).for_each(|message| self.parent.send(&message));
            if is_done {
                return Ok(());
            }
            let (watch, ticked) = self.wait(signals)?;
            self.ranks.serve(&watch, &mut self.messages);
            self.branches.receive(&watch, &mut self.messages);
            if watch.found(signals) {
                self.handle_signals(signals);
            }
            if ticked && !self.is_suspended {
                self.branches.tick(&mut self.messages);
            }
            self.hear_reports();
            let is_due = ticked || self.witness.deadline().is_some_and(|at| at <= Instant::now());
            if is_due && !self.ranks.all_ended() {
                self.witness.look(&self.ranks.roll(), &mut self.messages);
            }
        }
    }

    fn hear_reports(&mut self) {
        self.ranks.pmi.reports.drain(..).for_each(|(local_rank, line)| self.witness.hear(local_rank, line));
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
        watch.until(self.witness.deadline());
        watch.until(match self.end {
            End::Running => self.ranks.deadline().filter(|_| !self.is_suspended),
            End::Stragglers(deadline) => Some(deadline),
            End::Draining => has_credit.then(Instant::now),
        });
        self.parent.wait(watch)
    }

    fn obey(&mut self, message: Down) {
        if !matches!(message, Down::Heartbeat | Down::Stdin { .. } | Down::Credit { .. }) {
            self.branches.broadcast(&message);
        }
        match message {
            Down::Put { key, value } => self.ranks.pmi.store(key, value),
            Down::Release => self.ranks.pmi.release(),
            Down::Children { ticket, news } => self.ranks.pmi.note(ticket, news),
            Down::Survey { number, question } => {
                self.ranks.pmi.catch_up(&mut self.messages);
                self.hear_reports();
                self.witness.begin_survey(number, question, self.ranks.count());
            }
            Down::Stdin { bytes } => self.ranks.stdin.push(bytes),
            Down::Credit { bytes } => self.parent.credit += i64::from(bytes),
            Down::Signal { number } => {
                Signal::try_from(number).into_iter().for_each(|signal| self.ranks.signal(signal))
            }
            Down::Stop { number, from_terminal } => {
                let signal = Signal::try_from(number).unwrap_or(Signal::SIGTERM);
                self.ranks.stop(signal, from_terminal, &mut self.messages);
            }
            Down::Suspend | Down::Resume => {
                self.is_suspended = matches!(message, Down::Suspend);
                self.ranks.signal(if self.is_suspended { Signal::SIGSTOP } else { Signal::SIGCONT });
            }
            Down::Heartbeat | Down::Job { .. } | Down::Start { .. } => {}
        }
    }

    fn handle_signals(&mut self, signals: &Signals) {
        while let Some(caught) = signals.next() {
            if matches!(caught.signal, Signal::SIGHUP | Signal::SIGINT | Signal::SIGQUIT | Signal::SIGTERM) {
                let number = caught.signal as i32;
                let line = format!("the agent on host {} got {}", self.name, signal_name(number));
                self.messages.push(Up::Failed { failure: Failure::signal(number, line) });
            }
        }
        while let Reaped::Ended(process, status) = sys::reap() {
            self.ranks.reaped(process, status, &mut self.messages);
            self.branches.reaped(process, status, &mut self.messages);
        }
    }

    /// Tells whether nothing is left to run or to send.
    fn wind_down(&mut self) -> bool {
        if !(self.ranks.all_ended() && self.branches.is_empty()) {
            return false;
        }
        let (now, has_credit) = (Instant::now(), self.parent.credit > 0);
        self.end = match self.end {
            End::Draining => End::Draining,
            _ if !keeper::has_children() => End::Draining,
            End::Running => End::Stragglers(now + STRAGGLER_GRACE),
            // A straggler whose output we are holding up has not had its chance.
            End::Stragglers(_) if !has_credit && !self.ranks.is_stopping() => {
                End::Stragglers(now + STRAGGLER_GRACE)
            }
            End::Stragglers(deadline) if now < deadline => self.end,
            End::Stragglers(_) => {
                keeper::kill_descendants();
                End::Draining
            }
        };
        self.end == End::Draining && has_credit && !self.ranks.output.read(&mut self.messages)
    }
}
