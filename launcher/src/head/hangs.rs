//! The head's part in explaining hangs: the time limit, the snapshots, and the end of a deadlocked job.

use std::time::{Duration, Instant};

use super::Head;
use super::world::World;
use crate::failure::Failure;
use crate::hang::{self, Finding};
use crate::job::WorldId;
use crate::sys;

const TIMED_OUT: u8 = 124;
const DEADLOCKED: u8 = 125;

pub struct TimeLimit {
    limit: Duration,
    at: Instant,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Ahead,
    /// The last snapshot has begun, early enough to end on time even if some ranks never answer.
    Near,
    /// The job has failed, and ends when the snapshot does.
    Passed,
}

impl TimeLimit {
    pub fn new(limit: Duration) -> Self {
        Self { limit, at: sys::now() + limit, stage: Stage::Ahead }
    }

    pub fn deadline(&self) -> Option<Instant> {
        match self.stage {
            Stage::Ahead => Some(self.at - hang::patience(0).min(self.limit)),
            Stage::Near => Some(self.at),
            Stage::Passed => None,
        }
    }
}

impl Head<'_> {
    /// The snapshot shows the ranks as they are after `delay`.
    pub(super) fn want_snapshot(&mut self, delay: Duration) {
        let snapshot_done = self.worlds.values_mut().filter(|world| world.guest.is_none());
        snapshot_done.for_each(|world| world.detector.want_snapshot(delay));
    }

    pub(super) fn attend_to_hangs(&mut self, now: Instant) {
        while let Some(time) =
            self.time_limit.as_mut().filter(|time| time.deadline().is_some_and(|at| at <= now))
        {
            if time.stage == Stage::Ahead {
                time.stage = Stage::Near;
                let left = time.at.saturating_duration_since(now);
                self.want_snapshot(left);
            } else {
                time.stage = Stage::Passed;
                let line = format!("ended the job at its time limit of {} s", time.limit.as_secs_f64());
                self.failure.get_or_insert(Failure::new(TIMED_OUT, line));
                self.ending.impatient_from.get_or_insert(now);
            }
        }
        // Ranks that are being ended show only that.
        if self.ending.is_stopping() {
            return;
        }
        let stage = self.time_limit.as_ref().map(|time| time.stage);
        let findings = self.worlds.iter_mut().filter_map(|(&id, World { detector, job, branches, .. })| {
            Some((id, detector.advance(job, branches)?))
        });
        for (id, finding) in Vec::from_iter(findings) {
            match finding {
                // Its ranks have ended in time.
                Finding::Snapshot(_) if stage == Some(Stage::Near) => {}
                Finding::Snapshot(lines) => self.show(id, "what the ranks are doing", &lines),
                Finding::Deadlock(lines) => {
                    self.show(id, "deadlock: no rank can go on, and no message is under way", &lines);
                    let line =
                        "ended the job, which is deadlocked; DUNLIN_DEADLOCK_CHECK=0 would leave it running";
                    self.fail_in(id, Failure::new(DEADLOCKED, line));
                }
            }
        }
        if stage == Some(Stage::Passed)
            && !self.worlds.values().any(|world| world.detector.is_taking_snapshot())
        {
            self.terminate();
        }
    }

    pub(super) fn show(&mut self, world: WorldId, title: &str, lines: &[String]) {
        let of = if world == WorldId::FIRST { String::new() } else { format!("spawn {}: ", world.number) };
        let indented =
            lines.iter().map(|line| if line.is_empty() { "\n".into() } else { format!("\n  {line}") });
        self.lines.announce(&format!("{of}{title}:{}", String::from_iter(indented)));
    }
}
