//! The communicator, and what it knows without communicating.

use core::{fmt, mem, ptr};

use super::Operation;
use crate::engine::slots::Detached;
use crate::raw::{CommId, Need};
use crate::{Argument, Comparison, Engine, Error, Grid, Rank, Result, Runtime, Topology};

/// A group of ranks that talk to each other, in a context of their own.
///
/// Methods that move data return an [`Operation`], which is then [run](Operation::run),
/// [started](Operation::start) or [prepared](Operation::prepare). All ranks call collectives and
/// constructors in the same order. Dropping a communicator frees it, and its pending operations go on.
///
/// In an *intercommunicator*, ranks name the members of the far group, and a collective moves data from
/// each group to the other. The root's side gives [`Rank::ROOT`] on the root and [`Rank::NULL`] elsewhere.
///
/// It cannot outlive its runtime:
///
/// ```compile_fail,E0505
/// let mpi = dunlin::init().unwrap();
/// let world = mpi.world();
/// drop(mpi);
/// world.barrier().run();
/// ```
pub struct Communicator<'r, R: Runtime> {
    pub(super) runtime: &'r R,
    pub(super) id: CommId,
    rank: Rank,
    size: u32,
    remote_size: Option<u32>,
}

pub(super) const ALIVE: &str = "only its handle frees an object";

/// Lends the engine for a call that concerns no request, or one that the caller makes or owns.
///
/// The rest of the interface keeps that rule, so that it needs no `unsafe` of its own.
#[cfg_attr(feature = "fast", inline(always))]
pub(super) fn lend<R: Runtime, O>(runtime: &R, action: impl FnOnce(&mut Engine<'_, R::Transport>) -> O) -> O {
    // SAFETY: the rule above.
    unsafe { runtime.with(action) }
}

/// Like [`lend`], until `done` gives a value.
#[cfg_attr(feature = "fast", inline(always))]
pub(super) fn lend_until<R: Runtime, O: Send>(
    runtime: &R,
    (call, needed): (&'static str, Need),
    done: impl FnMut(&mut Engine<'_, R::Transport>) -> Option<O> + Send,
) -> O {
    // SAFETY: the rule above.
    unsafe { runtime.wait_in(call, move |need| need(needed), done) }
}

/// Like [`lend_until`], as a future that waits for no request.
pub(super) fn lend_until_async<R: Runtime, O>(
    runtime: &R,
    mut done: impl FnMut(&mut Engine<'_, R::Transport>) -> Option<O>,
) -> impl Future<Output = O> {
    // SAFETY: the rule above.
    core::future::poll_fn(move |context| unsafe { runtime.poll_until(context, None, &mut done) })
}

/// Panics unless two objects can be used together.
#[cfg_attr(feature = "fast", inline(always))]
#[track_caller]
pub(super) fn expect_same<R>(one: &R, other: &R) {
    assert!(ptr::eq(one, other), "the arguments belong to different runtimes");
}

impl<'r, R: Runtime> Communicator<'r, R> {
    /// All ranks of a runtime's job. Runtimes also have it as a method, `world`.
    pub fn world(runtime: &'r R) -> Self {
        Self::adopt(runtime, CommId::WORLD)
    }

    /// This rank alone. Runtimes also have it as a method, `self_comm`.
    pub fn self_comm(runtime: &'r R) -> Self {
        Self::adopt(runtime, CommId::SELF)
    }

    /// Takes over a communicator that a runtime has made through its engine, and frees it when dropped.
    ///
    /// # Safety
    ///
    /// It must be an open communicator of this runtime, which nothing else frees.
    pub unsafe fn from_raw(runtime: &'r R, id: CommId) -> Self {
        Self::adopt(runtime, id)
    }

    /// The runtime that it belongs to.
    pub fn runtime(&self) -> &'r R {
        self.runtime
    }

    /// Its id in a runtime's engine.
    ///
    /// # Panics
    ///
    /// If it belongs to another runtime.
    #[track_caller]
    pub fn as_raw(&self, runtime: &R) -> CommId {
        expect_same(self.runtime, runtime);
        self.id
    }

    pub(super) fn adopt(runtime: &'r R, id: CommId) -> Self {
        let sizes = lend(runtime, |engine| {
            let comm = engine.state.comms.get(id).ok()?;
            Some((comm.rank, comm.size, comm.side.map(|_| comm.target_size)))
        });
        let (rank, size, remote_size) = sizes.expect(ALIVE);
        Self { runtime, id, rank, size, remote_size }
    }

    #[inline]
    pub(super) fn describe<B, L>(&self, buffers: B, kind: L) -> Operation<'r, R, B, L> {
        Operation { runtime: self.runtime, buffers, kind }
    }

    /// This process's rank.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// How many ranks it has; for an intercommunicator, on this side.
    #[inline]
    pub fn size(&self) -> u32 {
        self.size
    }

    /// How many ranks the far side has, if it is an intercommunicator.
    #[inline]
    pub fn remote_size(&self) -> Option<u32> {
        self.remote_size
    }

    #[inline]
    pub(super) fn targets(&self) -> u32 {
        self.remote_size.unwrap_or(self.size)
    }

    /// The ranks that can be sent to, in order.
    #[inline]
    pub fn ranks(&self) -> impl DoubleEndedIterator<Item = Rank> + ExactSizeIterator + Clone + use<R> {
        (0..self.targets()).map(Rank)
    }

    /// How alike two communicators are.
    ///
    /// # Panics
    ///
    /// If they belong to different runtimes.
    pub fn compare(&self, other: &Communicator<'_, R>) -> Comparison {
        expect_same(self.runtime, other.runtime);
        lend(self.runtime, |engine| engine.compare(self.id, other.id)).expect(ALIVE)
    }

    /// Advances all of the runtime's pending operations a little, and returns whether anything moved.
    ///
    /// Nothing moves between calls, so call it now and then during a long computation.
    pub fn poll(&self) -> bool {
        let moved = self.runtime.poll();
        if moved {
            lend(self.runtime, Detached::sweep_when_due);
        }
        moved
    }

    /// Its topology, if it has one.
    pub fn topology(&self) -> Option<Topology<'_>> {
        lend(self.runtime, |engine| {
            let topology = engine.topology(self.id).expect(ALIVE)?;
            // SAFETY: it points only into the engine's heap, at blocks that stay as they are from when the
            // communicator opens until it is freed, which the borrow of `self` puts off.
            Some(unsafe { mem::transmute::<Topology<'_>, Topology<'_>>(topology) })
        })
    }

    /// Its topology, which must be a grid.
    pub fn grid(&self) -> Result<Grid<'_>> {
        match self.topology() {
            Some(Topology::Grid(grid)) => Ok(grid),
            _ => Err(Error::invalid(Argument::Topology, "the communicator is not Cartesian")),
        }
    }
}

impl<R: Runtime> Drop for Communicator<'_, R> {
    #[inline]
    fn drop(&mut self) {
        if ![CommId::WORLD, CommId::SELF].contains(&self.id) {
            #[cfg(feature = "alloc")]
            self.drop_attributes();
            lend(self.runtime, |engine| engine.free_comm(self.id)).expect(ALIVE);
        }
    }
}

impl<R: Runtime> fmt::Debug for Communicator<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rank, size, remote_size, .. } = self;
        f.debug_struct("Communicator")
            .field("rank", rank)
            .field("size", size)
            .field("remote_size", remote_size)
            .finish()
    }
}
