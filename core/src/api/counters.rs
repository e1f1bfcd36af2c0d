//! The counters of a communicator's ranks.

use super::Communicator;
use super::communicator::lend;
use crate::{PeerCounters, Rank, Result, Runtime};

impl<R: Runtime> Communicator<'_, R> {
    /// What has passed between this process and the one that a send to `rank` would reach, on all communicators
    /// together. It makes no system call and no allocation.
    ///
    /// ```
    /// let mpi = dunlin::init()?;
    /// let world = mpi.world();
    /// for rank in world.ranks() {
    ///     println!("{} bytes to rank {rank}", world.peer_counters(rank)?.bytes_sent);
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn peer_counters(&self, rank: Rank) -> Result<PeerCounters> {
        lend(self.runtime, |engine| engine.peer(self.id, rank).map(|peer| engine.peer_counters(peer)))
    }
}
