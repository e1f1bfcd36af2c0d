//! Making and merging intercommunicators.

use super::ask;
use super::create::{among, discard, give_child, give_orphan, hashed, make};
use super::ports::{borrow, keep};
use crate::prelude::*;
use crate::{engine, group, runtime};
use dunlin_core::raw::CommId;
use dunlin_core::{Rank, Tag};

/// `far` counts only on the leader, and says how it reaches the other group's.
fn bridge(local: MPI_Comm, leader: Rank, far: (CommId, Rank, Tag)) -> Result<Option<CommId>> {
    match make(local, |engine, local| engine.bridge_within_job(local, leader, far.0, far.1, far.2))? {
        None => Ok(Some(keep(runtime::mpi().bridge_jobs(&*borrow(local)?, leader, far)?))),
        made => Ok(made),
    }
}

pub fn create(
    local: MPI_Comm,
    leader: c_int,
    over: MPI_Comm,
    far_leader: c_int,
    tag: c_int,
    new: Out<MPI_Comm>,
) -> Result {
    let ([leader, far_leader], tag) = ([leader, far_leader].map(engine::rank), engine::tag(tag));
    give_child(local, MPI_INFO_NULL, new, || {
        let leads = ask(local, |engine, local| engine.rank(local))? == leader;
        let over = if leads { engine::comm(over)? } else { CommId::WORLD };
        bridge(local, leader, (over, far_leader, tag))
    })
}

/// The rank in the world of a group's leader.
fn world_rank(group: MPI_Group, leader: c_int) -> Result<Rank> {
    let group = group::id(group)?;
    let found = ask(MPI_COMM_WORLD, |engine, world| {
        let world = engine.comm_group(world)?;
        let found = engine.translate_rank(group, engine::rank(leader), world);
        engine.free_group(world).and(found)
    })?;
    found.ok_or_else(|| {
        failure!(MPI_ERR_GROUP, "the remote leader is in another job; use MPI_Intercomm_create")
    })
}

#[expect(clippy::too_many_arguments, reason = "they are those of MPI_Intercomm_create_from_groups")]
pub fn create_from_groups(
    local: MPI_Group,
    leader: c_int,
    far: MPI_Group,
    far_leader: c_int,
    tag: In<c_char>,
    hints: MPI_Info,
    handler: MPI_Errhandler,
    new: Out<MPI_Comm>,
) -> Result {
    give_orphan(hints, handler, new, || {
        if local == MPI_GROUP_EMPTY || far == MPI_GROUP_EMPTY {
            return Ok(None);
        }
        let (local, leader, tag) = (group::id(local)?, engine::rank(leader), hashed(tag)?);
        let leads = engine::with(|engine| engine.group_rank(local))? == Some(leader);
        let far_leader = if leads { world_rank(far, far_leader)? } else { Rank::NULL };
        let Some(side) = among(MPI_COMM_WORLD, local, tag)? else { return Ok(None) };
        let made = bridge(engine::comm_handle(side), leader, (CommId::WORLD, far_leader, tag));
        discard(side);
        made
    })
}

pub fn merge(comm: MPI_Comm, high: c_int, new: Out<MPI_Comm>) -> Result {
    give_child(comm, MPI_INFO_NULL, new, || make(comm, |engine, comm| engine.merge(comm, high != 0)))
}
