//! The processes that outlive a host's ranks, and how long they are waited for.
//!
//! The agent adopts them, so each is its child or the descendant of one.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{self, Pid};

use super::filters;
use super::ranks::Ranks;
use super::streams::Output;
use crate::branches::Branches;
use crate::sys;

/// How long they get after a failure.
const FAILURE_GRACE: Duration = Duration::from_millis(500);
/// How much longer filters get, such as an `xz` that is catching up. Killing the rest closes their input.
const FILTER_GRACE: Duration = Duration::from_secs(5);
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

#[derive(Clone, Copy)]
struct Orphan {
    process: Pid,
    group: Pid,
    has_own_session: bool,
    ignores_hangup: bool,
    is_exiting: bool,
}

struct Killing {
    since: Instant,
    give_up_at: Instant,
    /// The names of those that were killed.
    victims: BTreeMap<Pid, String>,
}

pub struct Orphans {
    host: String,
    grace: Duration,
    head_group: Option<Pid>,
    /// When the last rank ended, or their output was last held up.
    since: Option<Instant>,
    next_inspection: Option<Instant>,
    killing: Option<Killing>,
    /// At the last inspection, one that is not detached held the ranks' output.
    had_holder: bool,
    has_told_of_wait: bool,
    /// Until the user asks for an end at once.
    pub spares_filters: bool,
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
            killing: None,
            had_holder: false,
            has_told_of_wait: false,
            spares_filters: true,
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
    pub fn advance(&mut self, ending: Ending, ranks: &Ranks, branches: &Branches) -> Option<String> {
        let now = sys::now();
        if self.are_settled || self.next_inspection.is_some_and(|at| now < at) {
            return None;
        }
        self.next_inspection = Some(now + INSPECTION_PERIOD);
        let (since, mut orphans) = (*self.since.get_or_insert(now), find(branches));
        let is_attached = |orphan: &Orphan| {
            !orphan.has_own_session && (ending != Ending::Natural || !orphan.ignores_hangup)
        };
        let attached = Vec::from_iter(orphans.iter().copied().filter(is_attached));
        let is_open = ranks.output.is_open();
        let holders =
            if ending == Ending::Natural && is_open { holders(&attached, &ranks.output) } else { Vec::new() };
        // One inspection can miss a holder that forks and exits meanwhile.
        let had_holder = std::mem::replace(&mut self.had_holder, !holders.is_empty());
        let is_awaited = match ending {
            Ending::Natural if is_open && (had_holder || !holders.is_empty()) => true,
            Ending::Natural => (!attached.is_empty() || is_open) && now < since + self.grace,
            Ending::Signalled(deadline) if !attached.is_empty() => now < deadline.max(since + FAILURE_GRACE),
            Ending::Signalled(_) | Ending::Failed => now < since + FAILURE_GRACE,
        };
        if is_awaited && !orphans.is_empty() && self.killing.is_none() {
            let is_news = ending == Ending::Natural && now >= since + NOTICE_DELAY && !self.has_told_of_wait;
            self.has_told_of_wait |= is_news;
            return is_news.then(|| self.explain_wait(&orphans, &holders));
        }
        if ending == Ending::Natural {
            self.are_detached = attached.len() < orphans.len();
            orphans = attached;
        }
        let spares_filters = self.spares_filters && ending != Ending::Natural;
        let is_spared =
            |process| spares_filters && filters::is_orphaned_filter(process, ranks.job_input.as_deref());
        self.kill(&orphans, is_spared, now)
    }

    fn explain_wait(&self, orphans: &[Orphan], holders: &[Orphan]) -> String {
        let (how_long, awaited) = match holders {
            [] => (format!("for up to {} s (see --grace)", self.grace.as_secs()), orphans),
            _ => ("until their output is closed".to_owned(), holders),
        };
        let awaited = list(awaited.iter().map(|orphan| (orphan.process, sys::name(orphan.process))));
        format!("the ranks on {} have ended; waiting {how_long}, because of {awaited}", self.host)
    }

    /// Kills one generation, and names all after the last. Only our own children are signalled, whose ids
    /// cannot be reused meanwhile.
    fn kill(&mut self, orphans: &[Orphan], is_spared: impl Fn(Pid) -> bool, now: Instant) -> Option<String> {
        let give_up_at = now + KILL_PATIENCE;
        let killing =
            self.killing.get_or_insert(Killing { since: now, give_up_at, victims: BTreeMap::new() });
        for &Orphan { process, is_exiting, .. } in orphans {
            if now < killing.since + FILTER_GRACE && is_spared(process) {
                killing.give_up_at = give_up_at;
                continue;
            }
            let name = sys::name(process);
            if kill(process, Signal::SIGKILL).is_ok() && !is_exiting {
                killing.victims.insert(process, name);
            }
        }
        let Killing { victims, .. } =
            self.killing.take_if(|it| orphans.is_empty() || now >= it.give_up_at)?;
        self.are_settled = true;
        (!victims.is_empty()).then(|| {
            format!("killed what the ranks left running on {}: {}", self.host, list(victims.into_iter()))
        })
    }
}

/// Those that hold the ranks' output, themselves or by a descendant.
fn holders(orphans: &[Orphan], output: &Output) -> Vec<Orphan> {
    let all = LazyCell::new(|| Vec::from_iter(sys::processes()));
    let holds = |orphan: &Orphan| {
        output.is_held_by(orphan.process)
            || sys::family_among(&all, orphan.process)[1..].iter().any(|&it| output.is_held_by(it))
    };
    orphans.iter().copied().filter(holds).collect()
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
        is_exiting: stat.is_exiting,
    });
    orphans.collect()
}

fn list(processes: impl ExactSizeIterator<Item = (Pid, String)>) -> String {
    let more = (processes.len() > MAX_NAMED).then(|| format!("and {} more", processes.len() - MAX_NAMED));
    let named =
        processes.take(MAX_NAMED).map(|(process, name)| format!("{} ({process})", name.escape_debug()));
    Vec::from_iter(named.chain(more)).join(", ")
}
