//! The way from a body to the engine, and from C's numbers to its types.

use crate::prelude::*;
use crate::runtime;
use dunlin::raw::{CommId, Need};
use dunlin::{Mpi, Network, Rank, Runtime, Status, Tag};

pub type Engine<'m> = dunlin::Engine<'m, Network>;

/// Lends the engine under its lock, so `action` must not call back into the program.
#[inline(always)]
pub fn with<R>(action: impl FnOnce(&mut Engine) -> R) -> R {
    with_job(runtime::mpi(), action)
}

#[inline(always)]
pub fn with_job<R>(mpi: &Mpi, action: impl FnOnce(&mut Engine) -> R) -> R {
    // SAFETY: every request in this engine is the C program's, which answers for its own buffers.
    unsafe { mpi.with(action) }
}

/// Blocks until `done` gives a value, which depends on nothing but the call's `needs`.
#[inline(always)]
pub fn wait_in<R: Send>(
    call: &'static str,
    needs: impl Fn(&mut dyn FnMut(Need)) + Sync,
    done: impl FnMut(&mut Engine) -> Option<R> + Send,
) -> R {
    // SAFETY: as in `with_job`.
    unsafe { runtime::mpi().wait_in(call, needs, done) }
}

/// Asks `done`, and if it gives nothing, polls once and asks again.
#[inline(always)]
pub fn test<R>(done: impl FnMut(&mut Engine) -> Option<R>) -> Option<R> {
    // SAFETY: as in `with_job`.
    unsafe { runtime::mpi().test(done) }
}

/// The number of this rank's host.
pub fn host() -> u32 {
    runtime::mpi().host()
}

/// The engine finds out whether it is stale.
#[inline(always)]
pub fn comm(handle: MPI_Comm) -> Result<CommId> {
    try_comm(handle).ok_or_else(|| handle.invalid())
}

#[inline(always)]
fn try_comm(handle: MPI_Comm) -> Option<CommId> {
    match handle {
        MPI_COMM_WORLD => Some(CommId::WORLD),
        MPI_COMM_SELF => Some(CommId::SELF),
        _ => CommId::from_bits(handle.engine_id()?),
    }
}

pub fn comm_handle(comm: CommId) -> MPI_Comm {
    let predefined = [(CommId::WORLD, MPI_COMM_WORLD), (CommId::SELF, MPI_COMM_SELF)];
    predefined
        .into_iter()
        .find(|&(id, _)| id == comm)
        .map_or(MPI_Comm::from_id(comm.bits()), |(_, handle)| handle)
}

/// The special ranks have the same values on both sides, and the engine checks the rest.
#[inline(always)]
pub fn rank(rank: c_int) -> Rank {
    Rank(rank.cast_unsigned())
}

#[inline(always)]
pub fn tag(tag: c_int) -> Tag {
    Tag(tag.cast_unsigned())
}

const _: () = assert!(
    Rank::ANY.0 == MPI_ANY_SOURCE as u32
        && Rank::NULL.0 == MPI_PROC_NULL as u32
        && Rank::ROOT.0 == MPI_ROOT as u32
        && Tag::ANY.0 == MPI_ANY_TAG as u32
);

impl From<Status> for MPI_Status {
    #[inline(always)]
    fn from(status: Status) -> Self {
        Self::new(status.source.0.cast_signed(), status.tag.0.cast_signed(), status.bytes)
            .with_cancelled(status.cancelled)
    }
}
