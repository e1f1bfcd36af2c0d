//! The head's part: it calls the surveys, and judges them.

use std::time::Duration;

use super::{Question, Sighting, Sightings, Stillness, diagnosis, fold, witness};
use crate::branches::Branches;
use crate::job::{HostId, Job, Rank};
use crate::link::{Down, Up};

/// How many ticks a survey waits for a host, beyond the time that the host gives its ranks.
const TICKS_FOR_THE_LINKS: u32 = 3;

/// What a survey came to, as lines for the user.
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

pub struct Inquiry {
    hosts: Vec<Host>,
    moving_hosts: usize,
    /// What the hosts have said, if it is confirmed, is a deadlock.
    suspects: bool,
    wanted: Option<Question>,
    /// How many ticks a snapshot may take.
    patience: u32,
    last_survey: u32,
    survey: Option<Survey>,
}

struct Survey {
    /// It asks the hosts to confirm that they are still.
    confirms: bool,
    ticks_left: u32,
    /// By host.
    is_awaited: Vec<bool>,
    hosts_left: usize,
    sightings: Sightings,
}

impl Survey {
    fn strike_off(&mut self, host: HostId) {
        let was_awaited = self.is_awaited.get_mut(host.index as usize).is_some_and(std::mem::take);
        self.hosts_left -= usize::from(was_awaited);
    }
}

impl Inquiry {
    pub fn new(job: &Job) -> Self {
        let mut ranks = vec![0; job.hosts.len()];
        job.placement.iter().for_each(|host| ranks[host.index as usize] += 1);
        let longest = witness::patience(ranks.into_iter().max().unwrap_or(0));
        Self {
            hosts: vec![Host::Moving; job.hosts.len()],
            moving_hosts: job.hosts.len(),
            suspects: false,
            wanted: None,
            patience: longest.as_secs() as u32 + TICKS_FOR_THE_LINKS,
            last_survey: 0,
            survey: None,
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

    pub fn is_taking_snapshot(&self) -> bool {
        self.survey.as_ref().is_some_and(|survey| !survey.confirms)
    }

    pub fn handle(&mut self, message: Up) {
        match message {
            Up::Still { host, stillness } => self.note(host, stillness.map_or(Host::Moving, Host::Still)),
            Up::Vacated { host } => {
                self.note(host, Host::Vacated);
                self.survey.iter_mut().for_each(|survey| survey.strike_off(host));
            }
            Up::Surveyed { number, host, sightings } => {
                if let Some(survey) = self.survey.as_mut().filter(|_| number == self.last_survey) {
                    survey.strike_off(host);
                    survey.sightings.extend(sightings);
                }
            }
            _ => {}
        }
    }

    fn note(&mut self, host: HostId, news: Host) {
        let Some(known) = self.hosts.get_mut(host.index as usize) else { return };
        self.moving_hosts += usize::from(news == Host::Moving);
        self.moving_hosts -= usize::from(std::mem::replace(known, news) == Host::Moving);
        self.survey.take_if(|survey| survey.confirms);
        let mut still = self.hosts.iter().filter_map(|&host| match host {
            Host::Still(stillness) => Some(stillness),
            _ => None,
        });
        self.suspects = self.moving_hosts == 0
            && still.clone().map(|still| still.balance).fold(0, u64::wrapping_add) == 0
            && still.any(|still| still.is_stuck);
    }

    pub fn tick(&mut self) {
        self.survey.iter_mut().for_each(|survey| survey.ticks_left = survey.ticks_left.saturating_sub(1));
    }

    /// Starts the survey that is due, and ends the one that is over.
    pub fn advance(&mut self, job: &Job, branches: &mut Branches) -> Option<Finding> {
        let doubt = (self.suspects && self.survey.is_none()).then_some(Question::Confirmation);
        if let Some(question) = self.wanted.take().or(doubt) {
            branches.broadcast(&self.start(question));
        }
        let survey = self.survey.take_if(|survey| survey.hosts_left == 0 || survey.ticks_left == 0)?;
        if !survey.confirms {
            return Some(Finding::Snapshot(self.explain(job, &survey)));
        }
        self.suspects = survey.hosts_left > 0;
        (survey.hosts_left == 0).then(|| Finding::Deadlock(self.explain(job, &survey)))
    }

    fn start(&mut self, question: Question) -> Down {
        let confirms = question == Question::Confirmation;
        self.last_survey = self.last_survey.wrapping_add(1);
        let is_awaited: Vec<_> = self.hosts.iter().map(|&host| host != Host::Vacated).collect();
        self.survey = Some(Survey {
            confirms,
            ticks_left: self.patience * if confirms { 2 } else { 1 },
            hosts_left: is_awaited.iter().filter(|&&is_awaited| is_awaited).count(),
            is_awaited,
            sightings: Vec::new(),
        });
        Down::Survey { number: self.last_survey, question }
    }

    fn explain(&self, job: &Job, survey: &Survey) -> Vec<String> {
        let unheard = |host: &HostId| match self.hosts[host.index as usize] {
            Host::Vacated => &Sighting::Ended,
            _ => &Sighting::Unreached,
        };
        let mut sightings: Vec<&Sighting> = job.placement.iter().map(unheard).collect();
        for (rank, sighting) in &survey.sightings {
            sightings.get_mut(rank.number as usize).into_iter().for_each(|place| *place = sighting);
        }
        let mut lines = fold::lines(&sightings, |number| job.who(Rank { number }));
        lines.extend(diagnosis::lines(&sightings, survey.confirms));
        lines
    }
}
