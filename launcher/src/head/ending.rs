//! The head's part in ending a job: on a failure, on a signal, or because all is done.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::Head;
use super::world::World;
use crate::failure::{Failure, signal_name};
use crate::link::{Down, Stop};
use crate::sys::{self, Caught};

/// A batch system, or `timeout`, signals several of a job's processes at once. Within this time, a signal
/// that comes again by another way is the same one.
const ECHO: Duration = Duration::from_secs(1);
/// How long Slurm gets to reach every node with a signal, so that agents can tell whose ranks have had it.
const SLURM_SPREAD: Duration = Duration::from_millis(300);
/// How long all ranks must stay blocked in MPI to count as stuck. It outlasts a rank's latest report.
const STUCK: Duration = Duration::from_millis(1500);
/// How long the user waits for ranks that have had a signal before being told why.
const NOTICE_DELAY: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Phase {
    #[default]
    Running,
    /// A rank has failed after `MPI_Finalize`, and the others are left to finish.
    Finishing,
    /// The ranks have had a signal from outside, and may be saving their state.
    Grace,
    Killing,
}

#[derive(Default)]
pub struct Ending {
    pub phase: Phase,
    /// From this time on, the job does not wait for a stalled reader of its output.
    pub impatient_from: Option<Instant>,
    /// The first signal to end the job that the head itself has caught.
    interrupt: Option<(Caught, Instant)>,
    /// When each signal was last passed on, and whether the head itself had caught it.
    passed_on: Vec<(Signal, Instant, bool)>,
    /// Signals for the ranks, and when they are due.
    held: Vec<(Instant, Down)>,
    notice_at: Option<Instant>,
    stuck_at: Option<Instant>,
}

impl Ending {
    pub fn is_stopping(&self) -> bool {
        matches!(self.phase, Phase::Grace | Phase::Killing)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.held.iter().map(|&(at, _)| at).chain(self.notice_at).chain(self.stuck_at).min()
    }

    pub fn was_ctrl_c(&self) -> bool {
        matches!(self.interrupt, Some((Caught { signal: Signal::SIGINT, from_terminal: true, .. }, _)))
    }

    fn is_echo(&mut self, signal: Signal, is_own: bool, now: Instant) -> bool {
        self.passed_on.retain(|&(_, at, _)| now < at + ECHO);
        let is_echo = self.passed_on.iter().any(|&(last, _, was_own)| last == signal && !(is_own && was_own));
        if !is_echo {
            self.passed_on.retain(|&(last, ..)| last != signal);
            self.passed_on.push((signal, now, is_own));
        }
        is_echo
    }
}

impl Head<'_> {
    /// Acts on a signal that the head has caught, and tells whether to go on waiting for the job.
    pub(super) fn take_signal(&mut self, caught: Caught) -> bool {
        let now = sys::now();
        if sys::ends_job(caught.signal) {
            match self.ending.interrupt {
                None => self.ending.interrupt = Some((caught, now)),
                Some((_, first)) if now < first + ECHO && !caught.from_terminal => return true,
                // The agents kill the ranks as soon as their links close.
                Some(_) if self.ending.phase == Phase::Killing => return false,
                Some(_) => {
                    self.ending.impatient_from = Some(now);
                    self.kill(Signal::SIGKILL);
                    return true;
                }
            }
        }
        self.pass_on(caught, None);
        true
    }

    /// Gives all ranks a signal that has come to the head, or to the agent on `host`.
    pub(super) fn pass_on(
        &mut self,
        Caught { signal, from_terminal, from_slurm }: Caught,
        host: Option<String>,
    ) {
        let (now, number) = (sys::now(), signal as i32);
        let due = if from_slurm { now + SLURM_SPREAD } else { now };
        if !sys::ends_job(signal) {
            if !self.ending.is_echo(signal, host.is_none(), now) {
                self.ending.held.push((due, Down::Signal { number }));
            }
            return;
        }
        let line = match host {
            None => format!("ended the job on {}", signal_name(number)),
            Some(host) => format!("ended the job on {}, sent to host {host}", signal_name(number)),
        };
        let failure = Failure::signal(number, line);
        // Sent to all processes, the signal may have killed a rank before we heard of it.
        let is_cause = self.failure.as_ref().is_some_and(|first| first.status == failure.status);
        let was_in_grace = self.ending.impatient_from.is_some();
        self.failure.get_or_insert(failure);
        if was_in_grace || self.ending.phase == Phase::Killing && !is_cause {
            self.ending.impatient_from.get_or_insert(now);
            return;
        }
        self.ending.phase = Phase::Grace;
        self.ending.impatient_from = Some(now + self.grace());
        self.ending.notice_at = Some(now + NOTICE_DELAY).filter(|_| self.grace() > NOTICE_DELAY);
        self.ending.held.push((due, Down::Stop { stop: Stop { number, from_terminal, has_grace: true } }));
    }

    fn grace(&self) -> Duration {
        Duration::from_secs(self.planner.options.grace.into())
    }

    pub(super) fn fail(&mut self, failure: Failure) {
        match self.ending.phase {
            // Whatever else has broken, some ranks may still be able to save.
            Phase::Grace | Phase::Killing => {}
            Phase::Running if failure.after_finalize => {
                self.ending.phase = Phase::Finishing;
                self.tell_all(&Down::Finish);
            }
            Phase::Finishing if failure.after_finalize => {}
            Phase::Running | Phase::Finishing => self.terminate(),
        }
        if self.ending.phase != Phase::Grace {
            failure.weigh_against(&mut self.failure);
        }
    }

    pub(super) fn terminate(&mut self) {
        if self.ending.phase != Phase::Killing {
            self.kill(Signal::SIGTERM);
        }
    }

    fn kill(&mut self, signal: Signal) {
        (self.ending.phase, self.ending.notice_at) = (Phase::Killing, None);
        self.ending.held.clear();
        self.worlds.values_mut().for_each(|world| world.terminate(signal));
    }

    /// Whether the job may end without the output that nobody is reading.
    pub(super) fn is_impatient(&self, now: Instant) -> bool {
        self.ending.impatient_from.is_some_and(|from| from <= now)
            || self.ending.was_ctrl_c() && self.worlds.values().all(World::is_idle)
    }

    pub(super) fn advance_ending(&mut self, now: Instant) {
        for (_, message) in Vec::from_iter(self.ending.held.extract_if(.., |(at, _)| *at <= now)) {
            self.tell_all(&message);
        }
        let are_idle = self.worlds.values().all(World::is_idle);
        if self.ending.notice_at.take_if(|at| *at <= now).is_some() && !are_idle {
            let seconds = self.grace().as_secs();
            self.lines.announce(&format!(
                "giving the ranks {seconds} s to end (see --grace); a second signal kills them at once"
            ));
        }
        let is_stuck = self.ending.phase == Phase::Finishing && are_idle;
        self.ending.stuck_at = is_stuck.then(|| self.ending.stuck_at.unwrap_or(now + STUCK));
        let have_ended =
            || self.worlds.values().all(|world| world.guest.is_some() || world.detector.is_vacated());
        if self.ending.stuck_at.is_some_and(|at| at <= now || have_ended()) {
            self.terminate();
        } else if self.ending.phase == Phase::Running {
            self.worlds.values_mut().for_each(World::dismiss_if_idle);
        }
    }
}
