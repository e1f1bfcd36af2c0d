//! Collectives among the neighbours in a topology.

use super::{Blocks, Collective, Parts, Team, attempt};
use crate::comm::{CommId, Topology};
use crate::datatype::{Buffer, BufferMut};
use crate::engine::Run;
use crate::{Rank, RequestId, Result};

/// A graph has no order in which all ranks could take their neighbours, so every step is posted at once.
async fn exchange(team: Team, comm: CommId, send: impl Fn(u32) -> Buffer, into: Parts<BufferMut>) {
    fn topology<'r>(run: &'r Run, comm: CommId) -> Result<Topology<'r>> {
        run.state.comms[comm.0].topology()
    }
    let me = Rank(team.me);
    let neighbor =
        |index, incoming| attempt(move |run| Ok(topology(run, comm)?.neighbor(me, index, incoming)));
    let ((sources, destinations), is_grid) = attempt(|run| {
        topology(run, comm).map(|found| (found.degrees(me), matches!(found, Topology::Grid(_))))
    })
    .await;
    for index in 0..destinations {
        if let Rank(to @ 0..0x8000_0000) = neighbor(index, false).await {
            team.send(to, send(index)).await;
        }
    }
    // What is sent down an axis arrives from above. The order tells the two apart if one rank is both.
    for index in (0..sources).map(|index| index ^ u32::from(is_grid)) {
        if let Rank(from @ 0..0x8000_0000) = neighbor(index, true).await {
            team.receive(from, into.get(index)).await;
        }
    }
}

impl Collective<'_, '_> {
    /// The numbers of sources and destinations, for all of which there will be steps.
    fn reserve_neighbors(&mut self) -> Result<(u32, u32)> {
        let comm = self.comm()?;
        let (sources, destinations) = comm.topology()?.degrees(comm.rank);
        self.needed_steps = self.needed_steps.max(sources + destinations);
        Ok((sources, destinations))
    }

    /// Sends the same data to each neighbour, and receives a block from each.
    pub fn neighbor_all_gather(mut self, send: Buffer, into: Blocks<BufferMut>) -> Result<RequestId> {
        let (comm, (sources, _)) = (self.comm, self.reserve_neighbors()?);
        let (send, into) = (self.hold(send)?, self.hold_blocks(into, sources)?);
        self.launch(move |sides| exchange(sides.local, comm, move |_| send, into))
    }

    /// Sends each neighbour its block, and receives a block from each.
    pub fn neighbor_all_to_all(mut self, send: Blocks<Buffer>, into: Blocks<BufferMut>) -> Result<RequestId> {
        let (comm, (sources, destinations)) = (self.comm, self.reserve_neighbors()?);
        let (send, into) = (self.hold_blocks(send, destinations)?, self.hold_blocks(into, sources)?);
        self.launch(move |sides| exchange(sides.local, comm, move |index| send.get(index), into))
    }
}
