//! Explains hangs and finds deadlocks, from the [reports](dunlin_pmi::report) of idle ranks.
//!
//! Reports stay with each host's [`HostMonitor`] until the head's [`HangDetector`] takes a snapshot. In
//! between, a host says only whether it is *still*: all its ranks that have not ended are stuck, and stay as
//! they are.
//!
//! When all hosts are still and their balances add up to zero, the head has that confirmed. A host confirms
//! once each of its ranks has repeated its report twice after the question came. So every rank was stuck
//! from before the head asked until afterwards, and then polled and found nothing in shared memory. The
//! balances show that nothing was in flight elsewhere. Nothing can then ever move again.

mod detector;
mod diagnosis;
mod fold;
mod monitor;
mod report;

pub use detector::{Finding, HangDetector};
pub use monitor::{HostMonitor, Presence, patience};

use crate::link::Sighting;

/// What a rank is doing, in one line.
pub fn headline(sighting: &Sighting) -> String {
    fold::describe(sighting).lines().next().unwrap_or_default().replace(['{', '}'], "")
}

/// What may be holding up a job that is not known to be deadlocked. `sightings` are by rank.
pub fn hints(sightings: &[&Sighting]) -> Vec<String> {
    diagnosis::lines(sightings, false)
}

/// Rising ranks as the subject of a sentence.
pub fn subject(ranks: &[u32]) -> String {
    /// Scattered ranks could fill a screen.
    const RUNS_MAX: usize = 12;
    let shown: usize = ranks.chunk_by(|a, b| a + 1 == *b).take(RUNS_MAX).map(<[u32]>::len).sum();
    let (noun, ranges) =
        (if ranks.len() == 1 { "rank" } else { "ranks" }, dunlin_pmi::Ranges(&ranks[..shown]));
    match ranks.len() - shown {
        0 => format!("{noun} {ranges}"),
        more => format!("{noun} {ranges} and {more} more"),
    }
}
