//! Going on after a death.

use super::buffer::{Lent, Target};
use super::communicator::{ALIVE, lend};
use super::operation::{Form, Launch, gives};
use super::operator::Kept;
use super::point_to_point::Borrowed;
use super::sealed::Sealed;
use super::{Communicator, Construction, Operation};
use crate::transport::Transport;
use crate::{Engine, Rank, RequestId, Result, Runtime};

/// An agreement.
#[derive(Debug)]
pub struct Agreeing<'c>(Borrowed<'c>);

/// Without an operating system, these need [`Engine::enable_recovery`] on every rank.
///
/// ```
/// use dunlin::reduce::Sum;
///
/// let mpi = dunlin::init()?;
/// let mut comm = mpi.world();
/// let survivors = loop {
///     let sum = comm.all_reduce_value(1, Sum).inspect_err(|_| _ = comm.revoke());
///     match comm.agree(sum.is_ok()) {
///         Ok(true) => break sum?,
///         _ => comm = comm.shrink()?,
///     }
/// };
/// assert_eq!(survivors, comm.size());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
impl<'r, R: Runtime> Communicator<'r, R> {
    /// Breaks every rank out of its calls on this communicator, so that all come to recover. One rank calls it, and it does
    /// not block. From then on messages and collectives fail with [`Error::Revoked`](crate::Error::Revoked), and so do the
    /// windows and files that were made from it. Only [`agree`](Self::agree) and [`shrink`](Self::shrink) still work.
    pub fn revoke(&self) -> Result<()> {
        lend(self.runtime, |engine| engine.revoke(self.id))
    }

    /// Polls once, and returns whether this rank has heard of a revocation.
    pub fn is_revoked(&self) -> bool {
        self.runtime.poll();
        lend(self.runtime, |engine| engine.is_revoked(self.id)).expect(ALIVE)
    }

    /// The ranks that this one knows to have died, in the order in which it learnt so; for an intercommunicator, on the far
    /// side. Other ranks may know of more, or of fewer.
    pub fn lost_ranks(&self) -> impl Iterator<Item = Rank> {
        let next = |mark| lend(self.runtime, |engine| engine.next_failed(self.id, mark));
        core::iter::successors(next(0), move |&(mark, _)| next(mark)).map(|(_, rank)| rank)
    }

    /// Accepts the deaths that are known so far, and returns how many they are. Until the next one, receives from
    /// [`Rank::ANY`] work again. Collectives need a [`shrink`](Self::shrink).
    pub fn acknowledge_losses(&self) -> Result<u32> {
        lend(self.runtime, |engine| engine.acknowledge(self.id, u32::MAX))
    }

    /// Whether every survivor says `true`. All of them call it, and all get the same answer, whoever dies meanwhile.
    ///
    /// That answer is [`Error::PeerLost`](crate::Error::PeerLost) if a rank has died and not all had
    /// [acknowledged](Self::acknowledge_losses) it.
    pub fn agree(&self, flag: bool) -> Result<bool> {
        let mut flags = u32::from(flag);
        self.agree_on_flags(&mut flags).run().map(|()| flags != 0)
    }

    /// [`agree`](Self::agree) on the bitwise AND of one `u32`, which gets the result even if the operation fails. In an
    /// intercommunicator that is the far side's.
    pub fn agree_on_flags<B: Target>(&self, flags: B) -> Operation<'r, R, B, Agreeing<'_>> {
        self.describe(flags, Agreeing(self.borrowed()))
    }

    /// A communicator of the survivors, in their old order. All of them call it, and all get the same. No death makes it
    /// fail, but a rank that dies meanwhile may be in it.
    pub fn shrink(&self) -> Result<Self> {
        self.start_shrink()?.wait()
    }

    /// Starts a [`shrink`](Self::shrink) without blocking.
    pub fn start_shrink(&self) -> Result<Construction<'r, R>> {
        let creation = lend(self.runtime, |engine| engine.shrink(self.id))?;
        Ok(Construction { runtime: self.runtime, creation })
    }

    /// Treats a rank that has stalled as dead, for good and in all communicators. It does not block. The other ranks are
    /// told, and `mpirun` kills a rank that it has started, spawned or not.
    pub fn evict(&self, rank: Rank) -> Result<()> {
        lend(self.runtime, |engine| engine.evict(engine.peer(self.id, rank)?))
    }
}

impl Sealed for Agreeing<'_> {}

impl<B: Target> Launch<B> for Agreeing<'_> {
    gives!((): _ => ());

    fn launch<T: Transport>(
        &mut self,
        engine: &mut Engine<'_, T>,
        flags: Lent<B>,
        _: Kept<()>,
        _: Form,
    ) -> Result<Option<RequestId>> {
        engine.agree(self.0.0, flags.writable()).map(Some)
    }
}
