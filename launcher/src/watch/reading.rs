//! The counts on a board at one moment, and what has happened between two such moments.
//!
//! A board is in its rank's memory, where a faulty program may write anything. So no sum here may overflow.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use dunlin_pmi::board::{Board, Column, Word};
use rustix::time::{ClockId, clock_gettime};

use crate::job::{Job, Rank};
use crate::link::{Flow, Traffic};

/// How many of one rank's flows are passed on, and how many of the peers that it waits for.
const PEERS_MAX: usize = 8;
/// Stands for all processes of other jobs.
const OTHER_JOB: u32 = u32::MAX;

/// The time by the boards' clock.
pub fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub fn add(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}

#[derive(Default)]
pub struct Reading {
    pub time: u64,
    waited: u64,
    /// Each at its [`Column`].
    peers: BTreeMap<u32, [u64; 8]>,
}

impl Reading {
    /// A wait that is under way counts up to `time`.
    pub fn of(board: Board, job: &Job, time: u64) -> Self {
        let mut this = Self { time, waited: board.get(Word::Waited), ..Self::default() };
        for row in board.rows {
            let row = row.each_ref().map(|word| word.load(Relaxed));
            let Some(peer) = row[Column::Peer as usize].checked_sub(1) else { break };
            let sums = this.peers.entry(if peer < job.size().into() { peer as u32 } else { OTHER_JOB });
            sums.or_default().iter_mut().zip(row).for_each(|(sum, count)| add(sum, count));
        }
        if let since @ 1.. = board.get(Word::WaitingSince) {
            let (waited, awaited) = (time.saturating_sub(since), Vec::from_iter(board.awaited()));
            add(&mut this.waited, waited);
            for &peer in &awaited {
                let counts = this.peers.entry(peer).or_default();
                add(&mut counts[Column::WaitedNanoseconds as usize], waited / awaited.len() as u64);
            }
        }
        this
    }

    /// A moment at which nothing had been counted.
    pub fn empty(time: u64) -> Self {
        Self { time, ..Self::default() }
    }

    pub fn since(&self, earlier: &Self, job: &Job, rank: Rank) -> Traffic {
        let nanoseconds = self.time.saturating_sub(earlier.time);
        let waited = self.waited.saturating_sub(earlier.waited).min(nanoseconds);
        let mut traffic = Traffic { nanoseconds, waited, ..Traffic::default() };
        for (&peer, counts) in &self.peers {
            let before = earlier.peers.get(&peer).unwrap_or(&[0; 8]);
            let count = |column: Column| counts[column as usize].saturating_sub(before[column as usize]);
            let (bytes, messages) = (count(Column::BytesSent), count(Column::MessagesSent));
            let distance = match job.placement.get(peer as usize) {
                Some(&host) => usize::from(host != job.placement[rank.number as usize]),
                None => 2,
            };
            add(&mut traffic.bytes_sent[distance], bytes);
            add(&mut traffic.messages_sent, messages);
            add(&mut traffic.bytes_received, count(Column::BytesReceived));
            traffic.flows.extend((bytes | messages != 0).then_some(Flow { peer, bytes, messages }));
            let awaited = count(Column::WaitedNanoseconds).min(nanoseconds);
            traffic.awaited.extend((awaited > 0).then_some((peer, awaited)));
        }
        traffic.flows.sort_by_key(|flow| Reverse((flow.bytes, flow.messages)));
        traffic.flows.truncate(PEERS_MAX);
        traffic.awaited.sort_by_key(|&(_, time)| Reverse(time));
        traffic.awaited.truncate(PEERS_MAX);
        traffic
    }
}
