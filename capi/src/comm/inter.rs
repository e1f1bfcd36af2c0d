//! Making and merging intercommunicators.

use super::ask;
use super::create::{among, discard, give_child, give_orphan, hashed, make};
use crate::prelude::*;
use crate::{engine, group};
use dunlin_core::Rank;
use dunlin_core::raw::CommId;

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
        make(local, |engine, local| engine.bridge(local, leader, over, far_leader, tag))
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
        let made = make(engine::comm_handle(side), |engine, side| {
            engine.bridge(side, leader, CommId::WORLD, far_leader, tag)
        });
        discard(side);
        made
    })
}

pub fn merge(comm: MPI_Comm, high: c_int, new: Out<MPI_Comm>) -> Result {
    give_child(comm, MPI_INFO_NULL, new, || make(comm, |engine, comm| engine.merge(comm, high != 0)))
}
