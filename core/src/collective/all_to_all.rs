//! Every rank sends a block to every other.

use super::schedule::scratch;
use super::team::{Segments, set_total_bytes};
use super::{Blocks, Collective, Parts, Sides, Team, settle};
use crate::datatype::{Buffer, BufferMut};
use crate::{RequestId, Result};

/// In step `s` a rank sends to the one `s` after it and receives from the one `s` before it, so all ranks
/// take their partners in one order, and any number of steps may be under way. Cost: n − 1 messages.
async fn exchange_steps(
    local: Team,
    targets: Team,
    first_step: u32,
    send: impl Fn(u32) -> Buffer,
    receive: impl Fn(u32) -> BufferMut,
) {
    let mut ring = local;
    ring.size = local.size.max(targets.size);
    for step in first_step..ring.size {
        let (to, from) = (ring.after(step), ring.before(step));
        if to < targets.size {
            targets.send(to, send(to)).await;
        }
        if from < targets.size {
            targets.receive(from, receive(from)).await;
        }
    }
}

/// Exchanges a block with each of `targets`, which may be this rank's own team, and waits for all.
pub async fn exchange_with_all(
    local: Team,
    targets: Team,
    send: impl Fn(u32) -> Buffer,
    receive: impl Fn(u32) -> BufferMut,
) {
    exchange_steps(local, targets, 0, send, receive).await;
    settle().await;
}

async fn all_to_all(sides: Sides, send: Parts<Buffer>, into: Parts<BufferMut>) {
    let team = sides.local;
    if !sides.is_inter {
        team.expect_own_size(send.get(team.me).len(), into.get(team.me).len()).await;
    }
    exchange_steps(team, sides.targets, (!sides.is_inter).into(), |to| send.get(to), |from| into.get(from))
        .await;
    if !sides.is_inter {
        into.get(team.me).copy_from(&send.get(team.me));
    }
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
    #[inline]
    pub fn all_to_all(mut self, send: Option<Blocks<Buffer>>, into: Blocks<BufferMut>) -> Result<RequestId> {
        let (is_intra, targets) = self.comm().map(|comm| (comm.side.is_none(), comm.target_size))?;
        let into = self.hold_blocks(into, targets)?;
        let Some(send) = send else {
            self.hold_unless_in_place::<Buffer>(None, is_intra)?;
            return self.launch(move |sides| swap_with_all(sides.local, into));
        };
        let send = self.hold_blocks(send, targets)?;
        self.wide().launch(move |sides| all_to_all(sides, send, into))
    }
}
