//! The processes that outlive a host's ranks, and how long they are waited for.
//!
//! The agent adopts them, so each is its child or the descendant of one.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{self, Pid};

use crate::branches::Branches;
use crate::sys;

/// How long they get after a failure, such as a `tee` that is catching up.
const FAILURE_GRACE: Duration = Duration::from_millis(500);
/// How long the user waits before being told why.
const NOTICE_DELAY: Duration = Duration::from_secs(3);
/// Nothing tells of a process that detaches itself, so they are inspected this often.
const INSPECTION_PERIOD: Duration = Duration::from_millis(100);
/// How long one that cannot be killed is waited for, such as another user's.
const KILL_PATIENCE: Duration = Duration::from_secs(1);
const MAX_NAMED: usize = 8;

/// How the ranks came to end.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    /// By themselves.
    Natural,
    /// On a signal from outside, with a grace period until then. The program may be the orphan of a script.
    Signalled(Instant),
    Failed,
}

struct Orphan {
    process: Pid,
    group: Pid,
    has_own_session: bool,
    ignores_hangup: bool,
}

pub struct Orphans {
    host: String,
    grace: Duration,
    head_group: Option<Pid>,
    /// When the last rank ended, or their output was last held up.
    since: Option<Instant>,
    next_inspection: Option<Instant>,
    killing_since: Option<Instant>,
    /// What is killed gets named, unless the ranks were killed as well.
    names_killed: bool,
    has_told_of_wait: bool,
    /// Nothing is waited for any more.
    pub are_settled: bool,
    /// Some are left, and may run on if the job succeeds.
    pub are_detached: bool,
}

impl Orphans {
    pub fn new(host: String, grace: Duration, head_group: Option<Pid>) -> Self {
        Self {
            host,
            grace,
            head_group,
            since: None,
            next_inspection: None,
            killing_since: None,
            names_killed: false,
            has_told_of_wait: false,
            are_settled: false,
            are_detached: false,
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.next_inspection.filter(|_| !self.are_settled)
    }

    /// A child has ended, or the job's fate has changed.
    pub fn reconsider(&mut self) {
        self.next_inspection = None;
    }

    /// Passes on the signal that ends the job, except to the running `ranks` and their groups.
    pub fn stop(&mut self, signal: Option<Signal>, ranks: Vec<Pid>, branches: &Branches) {
        (self.are_settled, self.next_inspection) = (false, None);
        self.postpone();
        let Some(signal) = signal else { return };
        let own = unistd::getpgrp();
        let mut told = HashSet::<Pid>::from_iter(ranks);
        for Orphan { process, group, .. } in find(branches) {
            if told.contains(&process) || told.contains(&group) {
                continue;
            }
            // These two groups hold more than the ranks have started.
            if group == own || Some(group) == self.head_group {
                let _ = kill(process, signal);
            } else {
                told.insert(group);
                let _ = killpg(group, signal);
            }
        }
    }

    /// Those that are waiting for their output to be read have not had their chance.
    pub fn postpone(&mut self) {
        self.since = self.since.map(|_| sys::now());
    }

    /// Once all ranks have ended: kills what is overdue, and gives a line for the user if there is news.
    pub fn advance(&mut self, ending: Ending, hold_output: bool, branches: &Branches) -> Option<String> {
        let now = sys::now();
        if self.are_settled || self.next_inspection.is_some_and(|at| now < at) {
            return None;
        }
        self.next_inspection = Some(now + INSPECTION_PERIOD);
        self.names_killed |= ending != Ending::Failed;
        let (since, mut orphans) = (*self.since.get_or_insert(now), find(branches));
        // Under `nohup mpirun` they all ignore it.
        let is_nohup = sys::inspect(Pid::this()).is_some_and(|this| this.ignores_hangup);
        let is_attached = |orphan: &Orphan| {
            !orphan.has_own_session && (ending != Ending::Natural || is_nohup || !orphan.ignores_hangup)
        };
        let any_attached = orphans.iter().any(is_attached);
        let is_awaited = match ending {
            Ending::Natural if any_attached && hold_output => true,
            Ending::Natural => (any_attached || hold_output) && now < since + self.grace,
            Ending::Signalled(deadline) if any_attached => now < deadline.max(since + FAILURE_GRACE),
            Ending::Signalled(_) | Ending::Failed => now < since + FAILURE_GRACE,
        };
        if is_awaited && !orphans.is_empty() && self.killing_since.is_none() {
            let is_news = ending == Ending::Natural && now >= since + NOTICE_DELAY && !self.has_told_of_wait;
            self.has_told_of_wait |= is_news;
            return is_news.then(|| self.explain_wait(&orphans, any_attached && hold_output));
        }
        if ending == Ending::Natural {
            self.are_detached = !orphans.iter().all(is_attached);
            orphans.retain(is_attached);
        }
        self.kill(&orphans, now)
    }

    fn explain_wait(&self, orphans: &[Orphan], has_no_limit: bool) -> String {
        let how_long = match has_no_limit {
            true => "until their output is closed".to_owned(),
            false => format!("for up to {} s (see --grace)", self.grace.as_secs()),
        };
        format!("the ranks on {} have ended; waiting {how_long}, because of {}", self.host, list(orphans))
    }

    /// Kills one generation. Only our own children are signalled, whose ids cannot be reused meanwhile.
    fn kill(&mut self, orphans: &[Orphan], now: Instant) -> Option<String> {
        let is_first = self.killing_since.is_none();
        if orphans.is_empty() || now >= *self.killing_since.get_or_insert(now) + KILL_PATIENCE {
            (self.are_settled, self.killing_since) = (true, None);
            return None;
        }
        let line = format!("killed what the ranks left running on {}: {}", self.host, list(orphans));
        orphans.iter().for_each(|orphan| _ = kill(orphan.process, Signal::SIGKILL));
        (is_first && self.names_killed).then_some(line)
    }
}

/// The running children of this process, other than its branches.
fn find(branches: &Branches) -> Vec<Orphan> {
    if !sys::has_children() {
        return Vec::new();
    }
    let session = unistd::getsid(None).map(Pid::as_raw);
    let children = sys::children().filter(|&(process, _)| !branches.has_process(process));
    let orphans = children.map(|(process, stat)| Orphan {
        process,
        group: Pid::from_raw(stat.group),
        has_own_session: Ok(stat.session) != session,
        ignores_hangup: stat.ignores_hangup,
    });
    orphans.collect()
}

fn list(orphans: &[Orphan]) -> String {
    let named = orphans.iter().take(MAX_NAMED);
    let named =
        named.map(|Orphan { process, .. }| format!("{} ({process})", sys::name(*process).escape_debug()));
    let more = (orphans.len() > MAX_NAMED).then(|| format!("and {} more", orphans.len() - MAX_NAMED));
    Vec::from_iter(named.chain(more)).join(", ")
}
