//! An agent's part in `--top`: it says what each of its ranks has done since the last sample.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use dunlin_pmi::board::{Board, Word};
use dunlin_pmi::stat::Stat;
use nix::unistd::Pid;

use super::Boards;
use super::reading::{self, Reading};
use crate::hang::{HostMonitor, Presence};
use crate::job::Job;
use crate::link::{Sample, Sighting};
use crate::sys;

/// With no question for this long, the last viewer has gone.
const ABANDONED_AFTER: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Sampler {
    last_asked: Option<Instant>,
    /// By local rank, with the CPU time.
    earlier: HashMap<usize, (Reading, u64)>,
}

impl Sampler {
    /// `ranks` are all of this host's, in order.
    pub fn sample(
        &mut self,
        job: &Job,
        ranks: &[Presence],
        mut boards: Option<&mut Boards>,
        monitor: &HostMonitor,
    ) -> Vec<Sample> {
        self.last_asked = Some(sys::now());
        let samples = ranks.iter().enumerate().map(|(local_rank, presence)| {
            let board = boards.as_mut().and_then(|boards| boards.board(local_rank));
            let mut sample = self.sample_one(job, local_rank, presence, board);
            // A report outlives the wait that it tells of, and what ends a wait is traffic.
            let is_quiet = sample.traffic.messages_sent == 0 && sample.traffic.bytes_received == 0;
            if sample.sighting == Sighting::Silent
                && let Some(line) = monitor.fresh_report(local_rank).filter(|_| is_quiet)
            {
                sample.sighting = Sighting::Reported { line };
            }
            sample
        });
        samples.collect()
    }

    fn sample_one(
        &mut self,
        job: &Job,
        local_rank: usize,
        presence: &Presence,
        board: Option<Board>,
    ) -> Sample {
        board.inspect(|board| board.set(Word::IsWatched, 1));
        // The board of a rank that has died still shows its last wait.
        let board = board.filter(|_| presence.sighting != Sighting::Ended);
        let (now, stat) = (reading::now(), presence.process.and_then(|process| program(process, board)));
        let reading = board.map_or_else(|| Reading::empty(now), |board| Reading::of(board, job, now));
        let cpu_time =
            stat.map_or(0, |stat| stat.cpu_ticks * (1_000_000_000 / rustix::param::clock_ticks_per_second()));
        let (earlier, earlier_cpu_time) =
            self.earlier.get(&local_rank).map_or((&reading, cpu_time), |it| (&it.0, it.1));
        let counter = |name: &str| {
            let entry =
                board.and_then(|board| board.counters.taken().find(|it| it.name().to_string() == name));
            entry.map_or(0, |entry| entry.get()[0])
        };
        let blocked = board.filter(|board| board.get(Word::WaitingSince) != 0);
        let is_stopped = stat.is_some_and(|stat| stat.is_stopped);
        let sample = Sample {
            rank: presence.rank,
            sighting: if is_stopped { Sighting::Stopped } else { presence.sighting.clone() },
            blocked: blocked.map(|board| (board.blocked_call().to_string(), board.awaited().collect())),
            traffic: reading.since(earlier, job, presence.rank),
            cpu_time: cpu_time.saturating_sub(earlier_cpu_time),
            unmatched_messages: counter("unmatched_messages"),
            queued_sends: counter("queued_sends"),
        };
        self.earlier.insert(local_rank, (reading, cpu_time));
        sample
    }

    /// Lets the ranks stop timing their waits once nobody looks.
    pub fn tick(&mut self, boards: Option<&mut Boards>) {
        if self.last_asked.take_if(|at| sys::now() - *at > ABANDONED_AFTER).is_some() {
            let watched = std::mem::take(&mut self.earlier);
            let Some(boards) = boards else { return };
            for local_rank in watched.into_keys() {
                boards.board(local_rank).inspect(|board| board.set(Word::IsWatched, 0));
            }
        }
    }
}

/// The MPI program of a rank whose `process` may be a script round it. In a container, the id on the board is no use.
fn program(process: Pid, board: Option<Board>) -> Option<Stat> {
    let own = board.and_then(|board| sys::inspect(Pid::from_raw(board.get(Word::Process) as i32)));
    own.filter(|own| [own.group, own.parent].contains(&process.as_raw())).or_else(|| sys::inspect(process))
}
