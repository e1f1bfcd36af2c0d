//! The head's part: it takes the snapshots, and judges them.

use std::time::Duration;

use super::{diagnosis, fold, monitor};
use crate::branches::Branches;
use crate::job::{HostId, Job, Rank};
use crate::link::{Down, Question, Sighting, Sightings, Stillness, Up};

/// How many ticks a snapshot waits for a host, beyond the time that the host gives its ranks.
const TICKS_FOR_THE_LINKS: u32 = 3;

/// What a snapshot came to, as lines for the user.
pub enum Finding {
    Snapshot(Vec<String>),
    Deadlock(Vec<String>),
}

#[derive(Clone, Copy, PartialEq)]
enum Host {
    Moving,
    Still(Stillness),
    /// All its ranks have ended, so its agent may be gone.
    Vacated,
}

pub struct HangDetector {
    hosts: Vec<Host>,
    moving_hosts: usize,
    /// What the hosts have said, if it is confirmed, is a deadlock.
    suspects: bool,
    wanted: Option<Question>,
    /// How many ticks a snapshot may take.
    patience: u32,
    last_snapshot: u32,
    snapshot: Option<Snapshot>,
}

struct Snapshot {
    /// It asks the hosts to confirm that they are still.
    confirms: bool,
    ticks_left: u32,
    /// By host.
    is_awaited: Vec<bool>,
    hosts_left: usize,
    sightings: Sightings,
}

impl Snapshot {
    fn strike_off(&mut self, host: HostId) {
        let was_awaited = self.is_awaited.get_mut(host.index as usize).is_some_and(std::mem::take);
        self.hosts_left -= usize::from(was_awaited);
    }
}

impl HangDetector {
    pub fn new(job: &Job) -> Self {
        let mut ranks = vec![0; job.hosts.len()];
        job.placement.iter().for_each(|host| ranks[host.index as usize] += 1);
        let longest = monitor::patience(ranks.into_iter().max().unwrap_or(0));
        Self {
            hosts: vec![Host::Moving; job.hosts.len()],
            moving_hosts: job.hosts.len(),
            suspects: false,
            wanted: None,
            patience: longest.as_secs() as u32 + TICKS_FOR_THE_LINKS,
            last_snapshot: 0,
            snapshot: None,
        }
    }

    /// Has [`advance`](Self::advance) take a snapshot.
    pub fn want_snapshot(&mut self, delay: Duration) {
        // Signals that come faster than the answers must not put them off for ever.
        if !(self.is_taking_snapshot() && delay.is_zero()) {
            self.wanted = Some(Question::Snapshot { milliseconds: delay.as_micros().div_ceil(1000) as u32 });
        }
    }

    /// Whether all ranks have ended.
    pub fn is_vacated(&self) -> bool {
        self.hosts.iter().all(|&host| host == Host::Vacated)
    }

    pub fn has_vacated(&self, host: HostId) -> bool {
        self.hosts[host.index as usize] == Host::Vacated
    }

    pub fn is_taking_snapshot(&self) -> bool {
        self.snapshot.as_ref().is_some_and(|snapshot| !snapshot.confirms)
    }

    pub fn handle(&mut self, message: Up) {
        match message {
            Up::Still { host, stillness } => self.note(host, stillness.map_or(Host::Moving, Host::Still)),
            Up::Vacated { host } => {
                self.note(host, Host::Vacated);
                self.snapshot.iter_mut().for_each(|snapshot| snapshot.strike_off(host));
            }
            Up::SnapshotDone { number, host, sightings } => {
                if let Some(snapshot) = self.snapshot.as_mut().filter(|_| number == self.last_snapshot) {
                    snapshot.strike_off(host);
                    snapshot.sightings.extend(sightings);
                }
            }
            _ => {}
        }
    }

    fn note(&mut self, host: HostId, news: Host) {
        let Some(known) = self.hosts.get_mut(host.index as usize) else { return };
        self.moving_hosts += usize::from(news == Host::Moving);
        self.moving_hosts -= usize::from(std::mem::replace(known, news) == Host::Moving);
        self.snapshot.take_if(|snapshot| snapshot.confirms);
        let mut still = self.hosts.iter().filter_map(|&host| match host {
            Host::Still(stillness) => Some(stillness),
            _ => None,
        });
        self.suspects = self.moving_hosts == 0
            && still.clone().map(|still| still.balance).fold(0, u64::wrapping_add) == 0
            && still.any(|still| still.is_stuck);
    }

    pub fn tick(&mut self) {
        self.snapshot
            .iter_mut()
            .for_each(|snapshot| snapshot.ticks_left = snapshot.ticks_left.saturating_sub(1));
    }

    /// Starts the snapshot that is due, and ends the one that is over.
    pub fn advance(&mut self, job: &Job, branches: &mut Branches) -> Option<Finding> {
        let doubt = (self.suspects && self.snapshot.is_none()).then_some(Question::Confirmation);
        if let Some(question) = self.wanted.take().or(doubt) {
            branches.broadcast(&self.start(question));
        }
        let snapshot =
            self.snapshot.take_if(|snapshot| snapshot.hosts_left == 0 || snapshot.ticks_left == 0)?;
        if !snapshot.confirms {
            return Some(Finding::Snapshot(self.explain(job, &snapshot)));
        }
        self.suspects = snapshot.hosts_left > 0;
        (snapshot.hosts_left == 0).then(|| Finding::Deadlock(self.explain(job, &snapshot)))
    }

    fn start(&mut self, question: Question) -> Down {
        let confirms = question == Question::Confirmation;
        self.last_snapshot = self.last_snapshot.wrapping_add(1);
        let is_awaited: Vec<_> = self.hosts.iter().map(|&host| host != Host::Vacated).collect();
        self.snapshot = Some(Snapshot {
            confirms,
            ticks_left: self.patience * if confirms { 2 } else { 1 },
            hosts_left: is_awaited.iter().filter(|&&is_awaited| is_awaited).count(),
            is_awaited,
            sightings: Vec::new(),
        });
        Down::Snapshot { number: self.last_snapshot, question }
    }

    /// What is known of the ranks of a host that has not answered.
    pub fn unheard(&self, host: HostId) -> &'static Sighting {
        match self.hosts[host.index as usize] {
            Host::Vacated => &Sighting::Ended,
            _ => &Sighting::Unreached,
        }
    }

    fn explain(&self, job: &Job, snapshot: &Snapshot) -> Vec<String> {
        let mut sightings: Vec<&Sighting> = job.placement.iter().map(|&host| self.unheard(host)).collect();
        for (rank, sighting) in &snapshot.sightings {
            sightings.get_mut(rank.number as usize).into_iter().for_each(|place| *place = sighting);
        }
        let mut lines = fold::lines(&sightings, |number| job.who(Rank { number }));
        lines.extend(diagnosis::lines(&sightings, snapshot.confirms));
        lines
    }
}
