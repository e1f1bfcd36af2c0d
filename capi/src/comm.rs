//! Communicators: what can be asked of one, and its end.

pub mod create;
pub mod inter;
pub mod ports;
pub mod recovery;
pub mod spawn;
pub mod split_type;

use crate::engine::{self, ask};
use crate::group;
use crate::prelude::*;
use objects::{buffered, comm as record, rust};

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
    let id = engine::comm(comm)?;
    group::give(group, record::session_of(comm), |engine| engine.comm_group(id))
}

pub fn remote_group(comm: MPI_Comm, group: Out<MPI_Group>) -> Result {
    let id = engine::comm(comm)?;
    group::give(group, record::session_of(comm), |engine| engine.remote_group(id))
}

pub fn set_info(comm: MPI_Comm, hints: MPI_Info) -> Result {
    record::set_hints(comm, &Hints::of(hints)?)
}

pub fn get_info(comm: MPI_Comm, used: Out<MPI_Info>) -> Result {
    used.set_with(|| record::hints(comm)?.give())
}

/// Lets go of the buffer and the attributes of a communicator that is about to be freed.
fn empty(comm: MPI_Comm) -> Result {
    if comm.is_predefined() {
        return Err(Failure::invalid(comm));
    }
    rust::expect_owned_by_c(comm)?;
    buffered::take(Some(engine::comm(comm)?))?;
    record::delete_attributes(comm)
}

pub fn free(variable: Out<MPI_Comm>) -> Result {
    variable.free_with(|comm| {
        empty(comm)?;
        record::release(comm)?;
        ask(comm, |engine, comm| engine.free_comm(comm))
    })
}
