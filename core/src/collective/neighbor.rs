//! Collectives among the neighbours in a topology.

use super::rounds::Rounds;
use super::{Blocks, Collective, Parts, Team};
use crate::comm::Topology;
use crate::datatype::{Buffer, BufferMut};
use crate::engine::Kept;
use crate::{Rank, RequestId, Result};

/// One round. A graph has no order in which all ranks could take their neighbours, so there is a step for each.
#[derive(Clone, Copy)]
struct Exchange<S> {
    team: Team,
    /// The sources, and from `first_destination` on the destinations.
    ranks: Kept<Rank>,
    first_destination: u32,
    sources: u32,
    destinations: u32,
    is_grid: bool,
    send: S,
    into: Parts<BufferMut>,
}

impl<S: Fn(u32) -> Buffer> Rounds for Exchange<S> {
    #[inline]
    fn team(&self) -> Team {
        self.team
    }

    #[inline]
    fn count(&self) -> u32 {
        1
    }

    #[inline]
    fn width(&self, _: u32) -> u32 {
        self.sources.max(self.destinations)
    }

    #[inline]
    fn send(&self, _: u32, index: u32) -> Option<(u32, Buffer)> {
        let to = (index < self.destinations).then(|| self.ranks.get(self.first_destination + index))?;
        (to != Rank::NULL).then(|| (to.0, (self.send)(index)))
    }

    #[inline]
    fn receive(&self, _: u32, index: u32) -> Option<(u32, BufferMut)> {
        // What is sent down an axis arrives from above. The order tells the two apart if one rank is both.
        let index = index ^ u32::from(self.is_grid);
        let from = (index < self.sources).then(|| self.ranks.get(index))?;
        (from != Rank::NULL).then(|| (from.0, self.into.get(index)))
    }
}

impl Collective<'_, '_> {
    /// The numbers of sources and destinations.
    #[inline]
    fn degrees(&self) -> Result<(u32, u32)> {
        let comm = self.comm()?;
        Ok(comm.topology()?.degrees(comm.rank))
    }

    #[inline]
    fn exchange_with_neighbors(
        mut self,
        (sources, destinations): (u32, u32),
        send: impl Fn(u32) -> Buffer + Copy + Send + 'static,
        into: Blocks<BufferMut>,
    ) -> Result<RequestId> {
        let (comm, into) = (self.comm.0, self.hold_blocks(into, sources)?);
        let topology = self.comm()?.topology()?;
        let is_grid = matches!(topology, Topology::Grid(_));
        let first_destination = if matches!(topology, Topology::Distributed(_)) { sources } else { 0 };
        let ranks = self.add_holding(|holdings, state| {
            let (me, topology) = (state.comms[comm].rank, state.comms[comm].topology().ok()?);
            holdings.keep(&mut state.heap, (first_destination + destinations) as usize, |index| {
                let outgoing = (index as u32).checked_sub(first_destination);
                topology.neighbor(me, outgoing.unwrap_or(index as u32), outgoing.is_none())
            })
        })?;
        self.needed_steps = self.needed_steps.max(sources + destinations);
        self.launch_rounds(None, |sides| Exchange {
            team: sides.local,
            ranks,
            first_destination,
            sources,
            destinations,
            is_grid,
            send,
            into,
        })
    }

    /// Sends the same data to each neighbour, and receives a block from each.
    pub fn neighbor_all_gather(mut self, send: Buffer, into: Blocks<BufferMut>) -> Result<RequestId> {
        let (degrees, send) = (self.degrees()?, self.hold(send)?);
        self.exchange_with_neighbors(degrees, move |_| send, into)
    }

    /// Sends each neighbour its block, and receives a block from each.
    pub fn neighbor_all_to_all(mut self, send: Blocks<Buffer>, into: Blocks<BufferMut>) -> Result<RequestId> {
        let degrees = self.degrees()?;
        let send = self.hold_blocks(send, degrees.1)?;
        self.exchange_with_neighbors(degrees, move |index| send.get(index), into)
    }
}
