//! Communicators: what can be asked of one, and its end.

pub mod create;
pub mod inter;
pub mod ports;
pub mod spawn;
pub mod split_type;

use crate::attributes::Caching;
use crate::engine::{self, Engine};
use crate::prelude::*;
use crate::{buffered, comm_record, group};
use dunlin_core::raw::CommId;

/// Asks the engine about a communicator.
#[inline(always)]
pub fn ask<R>(
    comm: MPI_Comm,
    question: impl FnOnce(&mut Engine, CommId) -> dunlin_core::Result<R>,
) -> Result<R> {
    let comm = engine::comm(comm)?;
    Ok(engine::with(|engine| question(engine, comm))?)
}

pub fn rank(comm: MPI_Comm, rank: Out<c_int>) -> Result {
    rank.set(ask(comm, |engine, comm| engine.rank(comm))?.0.cast_signed())
}

pub fn size(comm: MPI_Comm, size: Out<c_int>) -> Result {
    size.set(ask(comm, |engine, comm| engine.size(comm))?.cast_signed())
}

pub fn test_inter(comm: MPI_Comm, flag: Out<c_int>) -> Result {
    flag.set(ask(comm, |engine, comm| engine.remote_size(comm))?.is_some().into())
}

pub fn remote_size(comm: MPI_Comm, size: Out<c_int>) -> Result {
    match ask(comm, |engine, comm| engine.remote_size(comm))? {
        Some(far) => size.set(far.cast_signed()),
        None => bail!(MPI_ERR_COMM, "the call needs an intercommunicator"),
    }
}

pub fn compare(first: MPI_Comm, second: MPI_Comm, result: Out<c_int>) -> Result {
    let second = engine::comm(second)?;
    result.set(group::comparison_code(ask(first, |engine, first| engine.compare(first, second))?))
}

pub fn group(comm: MPI_Comm, group: Out<MPI_Group>) -> Result {
    let comm = engine::comm(comm)?;
    group::give(group, |engine| engine.comm_group(comm))
}

pub fn remote_group(comm: MPI_Comm, group: Out<MPI_Group>) -> Result {
    let comm = engine::comm(comm)?;
    group::give(group, |engine| engine.remote_group(comm))
}

/// Lets go of the buffer and the attributes of a communicator that is about to be freed.
fn empty(comm: MPI_Comm) -> Result {
    if comm.name().is_some() {
        return Err(comm.invalid());
    }
    buffered::flush_and_detach(engine::comm(comm)?)?;
    comm.with_cache(|attributes| attributes.clear(comm))
}

pub fn free(variable: Out<MPI_Comm>) -> Result {
    let comm = variable.get()?;
    let free = || {
        empty(comm)?;
        comm_record::release(comm)?;
        ask(comm, |engine, comm| engine.free_comm(comm))
    };
    free().map_err(|failure| failure.on(comm))?;
    variable.set(MPI_COMM_NULL)
}
