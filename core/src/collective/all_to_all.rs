//! Every rank sends a block to every other.

use super::rounds::{Rounds, perform};
use super::team::set_total_bytes;
use super::{Blocks, Collective, Parts, Sides, Team, settle};
use crate::datatype::{Buffer, BufferMut};
use crate::engine::scratch;
use crate::tree::Segments;
use crate::{RequestId, Result, out_of_line};

/// In step `s` a rank sends to the one `s` after it and receives from the one `s` before it, so all ranks
/// take their partners in one order, and any number of steps may be under way. Cost: n − 1 messages.
#[derive(Clone, Copy)]
pub(super) struct Exchange<S, R> {
    /// As large as the larger side, with this rank in it.
    ring: Team,
    targets: Team,
    /// Whether `targets` is this rank's own team, whose first step is then a copy.
    is_within: bool,
    send: S,
    receive: R,
}

impl<S: Fn(u32) -> Buffer, R: Fn(u32) -> BufferMut> Exchange<S, R> {
    #[inline]
    pub fn new(Sides { local: mut ring, targets, is_inter }: Sides, send: S, receive: R) -> Self {
        ring.size = ring.size.max(targets.size);
        Self { ring, targets, is_within: !is_inter, send, receive }
    }

    pub fn within(team: Team, send: S, receive: R) -> Self {
        Self::new(Sides { local: team, targets: team, is_inter: false }, send, receive)
    }
}

impl<S: Fn(u32) -> Buffer, R: Fn(u32) -> BufferMut> Rounds for Exchange<S, R> {
    #[inline]
    fn team(&self) -> Team {
        self.targets
    }

    #[inline]
    fn count(&self) -> u32 {
        1
    }

    #[inline]
    fn width(&self, _: u32) -> u32 {
        self.ring.size - u32::from(self.is_within)
    }

    #[cfg_attr(feature = "fast", inline(always))]
    fn send(&self, _: u32, index: u32) -> Option<(u32, Buffer)> {
        let to = self.ring.after(index + u32::from(self.is_within));
        if to < self.targets.size { Some((to, (self.send)(to))) } else { None }
    }

    #[cfg_attr(feature = "fast", inline(always))]
    fn receive(&self, _: u32, index: u32) -> Option<(u32, BufferMut)> {
        let from = self.ring.before(index + u32::from(self.is_within));
        if from < self.targets.size { Some((from, (self.receive)(from))) } else { None }
    }

    #[cfg_attr(feature = "fast", inline(always))]
    fn own_block(&self) -> Option<(Buffer, BufferMut)> {
        if self.is_within { Some(((self.send)(self.ring.me), (self.receive)(self.ring.me))) } else { None }
    }
}

/// Exchanges a block with each member, and waits for all.
pub async fn exchange_with_all(team: Team, send: impl Fn(u32) -> Buffer, receive: impl Fn(u32) -> BufferMut) {
    perform(&Exchange::within(team, send, receive)).await;
    settle().await;
}

/// In step `s` the ranks that add up to `s` swap their blocks, a segment at a time.
async fn swap_with_all(team: Team, blocks: Parts<BufferMut>) {
    let longest = (0..team.size).map(|rank| blocks.get(rank).len()).max().unwrap_or(0);
    let spare = scratch(longest.min(team.segment.into())).await;
    for partner in (0..team.size).map(|step| (step + team.size - team.me) % team.size) {
        if partner == team.me {
            continue;
        }
        let block = blocks.get(partner);
        set_total_bytes(block.len()).await;
        for (start, len) in Segments::new(block.len(), team.segment.into()) {
            spare.copy_from(&block.window(start, len).as_buffer());
            team.send(partner, spare.window(0, len).as_buffer()).await;
            team.receive(partner, block.window(start, len)).await;
            settle().await;
        }
    }
}

impl Collective<'_, '_> {
    /// Sends each rank its block, and receives a block from each.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn all_to_all(mut self, send: Option<Blocks<Buffer>>, into: Blocks<BufferMut>) -> Result<RequestId> {
        let (is_intra, targets) = self.comm().map(|comm| (comm.side.is_none(), comm.target_size))?;
        let into = self.hold_blocks(into, targets)?;
        let Some(send) = send else {
            self.hold_unless_in_place::<Buffer>(None, is_intra)?;
            return out_of_line(move || self.launch(move |sides| swap_with_all(sides.local, into)));
        };
        let send = self.hold_blocks(send, targets)?;
        self.wide().launch_rounds(
            None,
            #[cfg_attr(feature = "fast", inline(always))]
            |sides| {
                Exchange::new(
                    sides,
                    #[cfg_attr(feature = "fast", inline(always))]
                    move |to| send.get(to),
                    #[cfg_attr(feature = "fast", inline(always))]
                    move |from| into.get(from),
                )
            },
        )
    }
}
