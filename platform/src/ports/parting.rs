//! How the links to external peers end.
//!
//! A link is closed once its external peer is in no communicator, and the external peer is forgotten once it is
//! in no group either. Both are looked into at each meeting and each disconnect.

use std::time::{Duration, Instant};

use super::PortError;
use super::waiting::{Lent, WaitMode};
use crate::transport::{Peer, Transport};
use crate::{Communicator, Mpi, Rank, Result, Runtime};

/// How long a disconnect waits for its goodbyes to be answered. An external peer that is slower is in no hurry to
/// part, and may not call MPI for a long time.
const TIME_TO_PART: Duration = Duration::from_secs(1);

/// Says goodbye to each of `peers`, and returns whether all their links are closed.
pub(super) fn close(engine: Lent, peers: &[Peer]) -> bool {
    peers.iter().filter(|&&peer| engine.close_peer(peer) == Ok(false)).count() == 0
}

/// Reads the links that `peers` have closed at their ends, until the transport reports each of them lost.
///
/// What they sent before may still be on its way, and [`close`] would fail the receives that wait for it.
pub(super) async fn drain(mode: WaitMode<'_>, peers: &[Peer]) -> Result<(), PortError> {
    if peers.is_empty() {
        return Ok(());
    }
    mode.mpi.lend(|engine| {
        // A peer whose last meeting failed never had the link, and says no goodbye of its own.
        for &peer in peers {
            if engine.is_peer_open(peer) {
                engine.transport().disconnect(peer);
            }
        }
    });
    mode.mpi.with_external_peers(|external| external.has_changed = true)?;
    mode.until(|engine| !peers.iter().any(|&peer| engine.is_peer_open(peer))).await;
    Ok(())
}

/// Closes and forgets what can be, and returns the peers whose goodbyes are under way.
pub(super) fn tidy(engine: Lent) -> Vec<Peer> {
    let mut unneeded =
        Vec::from_iter(engine.transport().external_peers().into_iter().flat_map(|it| it.added()));
    unneeded.retain(|&peer| !engine.is_member(peer));
    for &peer in &unneeded {
        if engine.drop_peer(peer) == Ok(true)
            && let Some(external) = engine.transport().external_peers()
        {
            external.remove(peer);
        }
    }
    unneeded.retain(|&peer| engine.close_peer(peer) == Ok(false));
    unneeded
}

impl Mpi {
    /// Waits for a communicator's operations to end, on all its ranks, and frees it. Jobs that then share no
    /// communicator are independent again: neither's end, or death, concerns the other.
    ///
    /// It is freed even if there is an error, such as that a member has died.
    pub fn disconnect(&self, comm: Communicator<'_>) -> Result<()> {
        let id = comm.as_raw(self);
        self.lend_until(|engine| engine.is_quiet(id).then_some(()));
        let agreed = comm.barrier().run();
        drop(comm);
        let deadline = || Some(Instant::now() + TIME_TO_PART);
        if self.lend(|engine| engine.is_kept_for_recovery(id)) {
            let _ = self.keep_vigil(deadline(), |_| (), |engine: Lent| !engine.is_kept_for_recovery(id));
        }
        let mut closing = self.lend(tidy);
        if !closing.is_empty() {
            let are_closed = |engine: Lent| {
                // Another thread may meanwhile forget one of them, and give its number to a new external peer.
                closing.retain(|&peer| !engine.is_member(peer) && engine.close_peer(peer) == Ok(false));
                closing.is_empty()
            };
            // If it cannot wait, the goodbyes go on in later calls.
            let _ = self.keep_vigil(deadline(), |_| (), are_closed);
            self.lend(tidy);
        }
        agreed.map(drop)
    }

    /// Frees a communicator without waiting for anybody. Its members of other jobs are [evicted](Communicator::evict), and it
    /// is [revoked](Communicator::revoke) for those of this one. As with any eviction, `mpirun` kills those that it has
    /// started too, such as spawned ones.
    pub fn sever(&self, comm: Communicator<'_>) -> Result<()> {
        let (id, job_size) = (comm.as_raw(self), self.world().size());
        let severed = self.lend(|engine| {
            let far =
                (0..engine.remote_size(id)?.unwrap_or(0)).filter_map(|rank| engine.peer(id, Rank(rank)).ok());
            let strangers = Vec::from_iter(engine.members(id)?.chain(far).filter(|peer| peer.0 >= job_size));
            strangers.into_iter().try_for_each(|peer| engine.evict(peer)).and(engine.revoke(id))
        });
        drop(comm);
        Runtime::poll(self);
        self.lend(tidy);
        severed
    }
}
