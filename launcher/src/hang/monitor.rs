//! An agent's part: it keeps each rank's latest report, says when the host is still, and answers snapshots.

use std::time::{Duration, Instant};

use dunlin_pmi::report::Standing;
use nix::unistd::Pid;

use super::report::Heading;
use crate::job::{HostId, Job, Rank};
use crate::link::{Question, Sighting, Stillness, Up};
use crate::sys;

/// What all the reports of one snapshot may add up to.
const SURVEY_BYTES_MAX: usize = 64 << 20;
/// How often it looks whether a snapshot can be answered.
const SURVEY_STEP: Duration = Duration::from_millis(50);

/// How much longer a rank's first report may take than a repeat.
const SETTLING: Duration = Duration::from_millis(750);

/// How long a rank that is idle in MPI may take to say so, on a host with this many.
pub fn patience(ranks: usize) -> Duration {
    Duration::from_millis(2250 + ranks as u64)
}

/// One rank of this host, as its agent knows it without a report.
pub struct Presence {
    pub rank: Rank,
    /// It may be a wrapper round the program.
    pub process: Option<Pid>,
    /// [`Sighting::Silent`] between `MPI_Init` and the end of `MPI_Finalize`.
    pub sighting: Sighting,
}

struct Heard {
    line: String,
    heading: Heading,
    at: Instant,
    /// How many reports have come since the last snapshot began.
    times: u32,
}

struct Snapshot {
    number: u32,
    confirms: bool,
    /// When it stops waiting for ranks that are silent, unless it `confirms`.
    overdue: Instant,
    /// It is not answered before.
    next_look: Instant,
}

pub struct HostMonitor {
    host: HostId,
    report_bytes_max: usize,
    /// By local rank, as far as the highest that has reported.
    heard: Vec<Option<Heard>>,
    /// Counts the reports that differed from the one before.
    changes: u32,
    announced: Option<Stillness>,
    has_vacated: bool,
    snapshot: Option<Snapshot>,
}

impl HostMonitor {
    pub fn new(job: &Job, host: HostId) -> Self {
        Self {
            host,
            report_bytes_max: SURVEY_BYTES_MAX / job.size().max(1) as usize,
            heard: Vec::new(),
            changes: 0,
            announced: None,
            has_vacated: false,
            snapshot: None,
        }
    }

    pub fn hear(&mut self, local_rank: usize, line: String) {
        if self.heard.len() <= local_rank {
            self.heard.resize_with(local_rank + 1, || None);
        }
        let (place, at) = (&mut self.heard[local_rank], sys::now());
        let times = place.as_ref().map_or(1, |heard| heard.times.saturating_add(1));
        match place {
            Some(heard) if heard.line == line => (heard.at, heard.times) = (at, times),
            _ => {
                *place = Heading::parse(&line).map(|heading| Heard { line, heading, at, times });
                self.changes = self.changes.wrapping_add(1);
            }
        }
    }

    /// All that the ranks have sent so far must have been [heard](Self::hear).
    pub fn begin_snapshot(&mut self, number: u32, question: Question, ranks: usize) {
        self.heard.iter_mut().flatten().for_each(|heard| heard.times = 0);
        let (now, confirms) = (sys::now(), question == Question::Confirmation);
        let delay = if let Question::Snapshot { milliseconds } = question { milliseconds } else { 0 };
        let next_look = now + Duration::from_millis(delay.into());
        self.snapshot = Some(Snapshot { number, confirms, overdue: now + patience(ranks), next_look });
    }

    /// When [`look`](Self::look) is next needed, beside once a tick.
    pub fn deadline(&self) -> Option<Instant> {
        self.snapshot.as_ref().map(|snapshot| snapshot.next_look)
    }

    /// All ranks of this host have ended.
    pub fn vacate(&mut self, messages: &mut Vec<Up>) {
        self.snapshot = None;
        if !std::mem::replace(&mut self.has_vacated, true) {
            messages.push(Up::Vacated { host: self.host });
        }
    }

    /// `ranks` are all of this host's, in order.
    pub fn look(&mut self, ranks: &[Presence], messages: &mut Vec<Up>) {
        let (now, host) = (sys::now(), self.host);
        let stillness = self.stillness(ranks, now);
        if std::mem::replace(&mut self.announced, stillness) != stillness {
            messages.push(Up::Still { host, stillness });
            self.snapshot.take_if(|snapshot| snapshot.confirms);
        }
        // The head asked before it heard that this host has moved.
        self.snapshot.take_if(|snapshot| snapshot.confirms && stillness.is_none());
        let Some(snapshot) = self.snapshot.as_mut().filter(|snapshot| snapshot.next_look <= now) else {
            return;
        };
        snapshot.next_look = now + SURVEY_STEP;
        let Snapshot { number, confirms, overdue, .. } = *snapshot;
        if !confirms && now >= overdue || self.all_have_answered(ranks, now) {
            let sight = |(rank, heard): (&Presence, _)| (rank.rank, self.sight(rank, heard, now));
            let sightings = self.with_reports(ranks).map(sight);
            messages.push(Up::SnapshotDone { number, host, sightings: sightings.collect() });
            self.snapshot = None;
        }
    }

    /// Whether a rank has said within the last second or so that it waits in MPI, with nothing moving.
    pub fn is_waiting(&self, local_rank: usize) -> bool {
        let heard = self.heard.get(local_rank).and_then(Option::as_ref);
        heard.is_some_and(|heard| sys::now() - heard.at < Duration::from_millis(1300))
    }

    /// What it has said then.
    pub fn fresh_report(&self, local_rank: usize) -> Option<String> {
        let heard = self.heard.get(local_rank)?.as_ref().filter(|_| self.is_waiting(local_rank))?;
        Some(self.abridged(&heard.line))
    }

    fn abridged(&self, line: &str) -> String {
        let mut length = 0;
        let fields = line.split_inclusive(' ').take_while(|field| {
            length += field.len();
            length <= self.report_bytes_max
        });
        fields.collect()
    }

    fn with_reports<'a>(
        &'a self,
        ranks: &'a [Presence],
    ) -> impl Iterator<Item = (&'a Presence, Option<&'a Heard>)> {
        ranks.iter().zip(self.heard.iter().map(Option::as_ref).chain(std::iter::repeat(None)))
    }

    fn stillness(&self, ranks: &[Presence], now: Instant) -> Option<Stillness> {
        let mut stillness = Stillness { spell: self.changes, balance: 0, is_stuck: false };
        let mut processes = Vec::new();
        for (rank, heard) in self.with_reports(ranks) {
            if rank.sighting == Sighting::Ended {
                stillness.spell = stillness.spell.wrapping_add(1);
                continue;
            }
            let Heading { process, standing, balance } = heard
                .filter(|heard| rank.sighting == Sighting::Silent && now - heard.at < patience(ranks.len()))
                .map(|heard| heard.heading)
                .filter(|heading| heading.standing != Standing::Free)?;
            stillness.balance = stillness.balance.wrapping_add(balance);
            stillness.is_stuck |= standing == Standing::Stuck;
            processes.push(Pid::from_raw(process));
        }
        // Whoever debugs a rank wants it alive, and can change what it does. That is worth a look only before
        // an answer, or to see whether it is still so.
        let matters = self.announced.is_none() || self.is_confirmed(ranks, now);
        (!(matters && processes.into_iter().any(sys::is_traced))).then_some(stillness)
    }

    fn is_confirmed(&self, ranks: &[Presence], now: Instant) -> bool {
        self.snapshot.as_ref().is_some_and(|snapshot| snapshot.confirms) && self.all_have_answered(ranks, now)
    }

    fn all_have_answered(&self, ranks: &[Presence], now: Instant) -> bool {
        self.with_reports(ranks).all(|(rank, heard)| {
            rank.sighting != Sighting::Silent || heard.is_some_and(|heard| self.is_an_answer(heard, now))
        })
    }

    fn is_an_answer(&self, heard: &Heard, now: Instant) -> bool {
        match self.snapshot {
            Some(Snapshot { confirms: true, .. }) => heard.times >= 2,
            _ => heard.times > 0 && now - heard.at < patience(self.heard.len()) - SETTLING,
        }
    }

    fn sight(&self, rank: &Presence, heard: Option<&Heard>, now: Instant) -> Sighting {
        if let Some(Heard { line, .. }) =
            heard.filter(|heard| self.is_an_answer(heard, now) && rank.sighting == Sighting::Silent)
        {
            return Sighting::Reported { line: self.abridged(line) };
        }
        let program = heard.map(|heard| Pid::from_raw(heard.heading.process));
        let is_stopped = |process| sys::inspect(process).is_some_and(|stat| stat.is_stopped);
        match rank.process {
            Some(process) if is_stopped(process) || program.is_some_and(is_stopped) => Sighting::Stopped,
            _ => rank.sighting.clone(),
        }
    }
}
