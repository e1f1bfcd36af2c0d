//! Going on after a death: the calls of user-level failure mitigation (ULFM).

use super::create::{give_child, make};
use crate::argument::length;
use crate::engine::{self, ask};
use crate::prelude::*;
use crate::{group, request};
use dunlin::Runtime;
use dunlin::datatype::BufferMut;
use dunlin::raw::RequestId;
use objects::{comm as record, job};

const ALL: u32 = u32::MAX;

pub fn revoke(comm: MPI_Comm) -> Result {
    ask(comm, |engine, comm| engine.revoke(comm))
}

/// It polls, since programs loop on it.
pub fn is_revoked(comm: MPI_Comm, flag: Out<c_int>) -> Result {
    job::mpi().poll();
    flag.set(ask(comm, |engine, comm| engine.is_revoked(comm))?.into())
}

fn give_failed(comm: MPI_Comm, count: u32, group: Out<MPI_Group>) -> Result {
    let id = engine::comm(comm)?;
    group::give(group, record::session_of(comm), |engine| engine.failed_group(id, count))
}

/// It polls too.
pub fn get_failed(comm: MPI_Comm, group: Out<MPI_Group>) -> Result {
    job::mpi().poll();
    give_failed(comm, ALL, group)
}

pub fn ack_failed(comm: MPI_Comm, wanted: c_int, acknowledged: Out<c_int>) -> Result {
    let wanted = length(wanted, "num_to_ack")?.cast_unsigned();
    acknowledged.set_with(|| Ok(ask(comm, |engine, comm| engine.acknowledge(comm, wanted))?.cast_signed()))
}

pub fn failure_ack(comm: MPI_Comm) -> Result {
    job::mpi().poll();
    ask(comm, |engine, comm| engine.acknowledge(comm, ALL)).map(drop)
}

pub fn failure_get_acked(comm: MPI_Comm, group: Out<MPI_Group>) -> Result {
    give_failed(comm, ask(comm, |engine, comm| engine.acknowledge(comm, 0))?, group)
}

/// # Safety
/// The program must keep `flag` until the request is complete.
unsafe fn start_agreement(comm: MPI_Comm, flag: Out<c_int>) -> Result<RequestId> {
    flag.checked()?;
    // SAFETY: it is not null, and the caller's promise.
    let flags = unsafe { BufferMut::bytes(flag.as_ptr().cast(), size_of::<c_int>()) };
    ask(comm, |engine, comm| engine.agree(comm, flags))
}

pub fn agree(comm: MPI_Comm, flag: Out<c_int>) -> Result {
    // SAFETY: the request is complete when this returns.
    request::block(unsafe { start_agreement(comm, flag) }?)
}

/// # Safety
/// As for [`start_agreement`].
pub unsafe fn iagree(comm: MPI_Comm, flag: Out<c_int>, request: Out<MPI_Request>) -> Result {
    // SAFETY: the caller's promise.
    request.set_with(|| unsafe { start_agreement(comm, flag) }.map(engine::request_handle))
}

pub fn shrink(comm: MPI_Comm, new: Out<MPI_Comm>) -> Result {
    give_child(comm, MPI_INFO_NULL, new, || make(comm, |engine, comm| engine.shrink(comm)))
}

pub fn ishrink(comm: MPI_Comm, new: Out<MPI_Comm>, request: Out<MPI_Request>) -> Result {
    request.set(MPI_REQUEST_NULL)?;
    give_child(comm, MPI_INFO_NULL, new, || {
        let creation = ask(comm, |engine, comm| engine.shrink(comm))?;
        request.set(engine::request_handle(creation.request)).map(|()| Some(creation.comm))
    })
}

pub fn evict(comm: MPI_Comm, rank: c_int) -> Result {
    ask(comm, |engine, comm| engine.evict(engine.peer(comm, engine::rank(rank))?))
}
