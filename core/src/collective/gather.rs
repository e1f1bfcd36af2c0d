//! Gather, scatter and allgather.

use super::hosts::Across;
use super::schedule::scratch;
use super::team::set_total_bytes;
use super::{Blocks, Collective, Parts, Role, Sides, Team, Tree, Window, exchange_with_all, settle};
use crate::datatype::{Buffer, BufferMut};
use crate::{Rank, RequestId, Result};

/// With no more ranks than this, the root talks to each one itself, whatever the size.
const MAX_DIRECT: u32 = 32;

/// The tree, if equal blocks of `each` bytes go by one, and how many bytes of each it carries: all, or
/// none where it only shows that the ranks agree on the size.
fn relay(team: Team, root: u32, each: u64) -> Option<(Tree, u64)> {
    let fits = each.saturating_mul(team.size.into()) <= team.segment.into();
    (team.size > MAX_DIRECT).then(|| (Tree::new(team.size, root, 4), if fits { each } else { 0 }))
}

/// A child's part of the blocks of its parent's subtree, which are in the order of their places.
fn subtree(tree: Tree, parent: u32, child: u32, blocks: BufferMut, each: u64) -> BufferMut {
    blocks
        .window(u64::from(tree.place(child) - tree.place(parent)) * each, u64::from(tree.span(child)) * each)
}

async fn gather_by_tree(team: Team, tree: Tree, each: u64, mine: Buffer, all: BufferMut) {
    let blocks = scratch(u64::from(tree.span(team.me)) * each).await;
    blocks.window(0, each).copy_from(&mine);
    for child in tree.children(team.me) {
        team.receive(child, subtree(tree, team.me, child, blocks, each)).await;
    }
    settle().await;
    match tree.parent(team.me) {
        Some(parent) => team.send(parent, blocks.as_buffer()).await,
        None if each > 0 => {
            let before = u64::from(team.me) * each;
            all.window(before, u64::MAX).copy_from(&blocks.as_buffer());
            all.window(0, before).copy_from(&blocks.window(blocks.len() - before, before).as_buffer());
        }
        None => {}
    }
}

async fn scatter_by_tree(team: Team, tree: Tree, each: u64, all: Buffer, mine: Option<BufferMut>) {
    let blocks = scratch(u64::from(tree.span(team.me)) * each).await;
    match tree.parent(team.me) {
        Some(parent) => team.receive(parent, blocks).await,
        None => {
            let before = u64::from(team.me) * each;
            blocks.copy_from(&all.window(before, u64::MAX));
            blocks.window(blocks.len() - before, before).copy_from(&all);
        }
    }
    settle().await;
    for child in tree.children(team.me) {
        team.send(child, subtree(tree, team.me, child, blocks, each).as_buffer()).await;
    }
    if let Some(mine) = mine {
        mine.copy_from(&blocks.window(0, each).as_buffer());
    }
}

impl Role {
    fn is_root(self, sides: Sides) -> bool {
        self == Self::Root || self == Self::Member(sides.local.me)
    }

    /// The root that this rank exchanges a block with.
    fn far_root(self, sides: Sides) -> Option<u32> {
        match self {
            Self::Member(root) | Self::Across(root) if !self.is_root(sides) => Some(root),
            _ => None,
        }
    }
}

/// The ranks that a root exchanges a block with.
fn others(sides: Sides) -> impl Iterator<Item = u32> {
    (0..sides.targets.size).filter(move |&rank| sides.is_inter || rank != sides.local.me)
}

async fn gather(sides: Sides, role: Role, mine: Option<Buffer>, all: Parts<BufferMut>) {
    let team = sides.local;
    let own = if role == Role::Member(team.me) { Some(all.get(team.me)) } else { None };
    if let (Some(own), Some(mine)) = (own, mine) {
        team.copy(mine, own).await;
    }
    let mine = mine.or(own.map(Window::readable)).unwrap_or(Buffer::EMPTY);
    if let (Role::Member(root), Parts::Even { all, .. }) = (role, all)
        && let Some((tree, each)) = relay(team, root, mine.len())
    {
        set_total_bytes(mine.len()).await;
        gather_by_tree(team, tree, each, mine, all).await;
        if each == mine.len() {
            return;
        }
    }
    if let Some(root) = role.far_root(sides) {
        sides.targets.send(root, mine).await;
    } else if role.is_root(sides) {
        for rank in others(sides) {
            sides.targets.receive(rank, all.get(rank)).await;
        }
    }
}

async fn scatter(sides: Sides, role: Role, all: Parts<Buffer>, mine: Option<BufferMut>) {
    let team = sides.local;
    let own = if role == Role::Member(team.me) { Some(all.get(team.me)) } else { None };
    // First of all, since a root that gives its whole length as the count must not be believed.
    if let (Some(own), Some(mine)) = (own, mine) {
        team.expect_own_size(own.len(), mine.len()).await;
    }
    let len = own.or(mine.map(Window::readable)).map_or(0, |block| block.len());
    if let (Role::Member(root), Parts::Even { all, .. }) = (role, all)
        && let Some((tree, each)) = relay(team, root, len)
    {
        set_total_bytes(len).await;
        scatter_by_tree(team, tree, each, all, mine).await;
        if each == len {
            return;
        }
    }
    if let Some(root) = role.far_root(sides) {
        sides.targets.receive(root, mine.unwrap_or(BufferMut::EMPTY)).await;
    } else if role.is_root(sides) {
        for rank in others(sides) {
            sides.targets.send(rank, all.get(rank)).await;
        }
        if let (Some(own), Some(mine)) = (own, mine) {
            mine.copy_from(&own);
        }
    }
}

/// The blocks from `first` on that make one message: up to `most` if they are adjacent, or else one.
fn run_of(all: &Parts<BufferMut>, first: u32, most: u32) -> (BufferMut, u32) {
    match *all {
        Parts::Even { all, each } => (all.window(u64::from(first) * each, u64::from(most) * each), most),
        Parts::Each(_) => (all.get(first), 1),
    }
}

/// Every rank's own block is in place. In each round a rank passes all that it has to the rank as far
/// behind it. Cost: ⌈log₂ n⌉ rounds, and each block is received once, straight into its place.
pub async fn all_gather(team: Team, all: Parts<BufferMut>) {
    let mut have = 1;
    while have < team.size {
        let blocks = have.min(team.size - have);
        let (mut sent, mut received) = (0, 0);
        while sent < blocks || received < blocks {
            // Keep sends and receives level, so that two steps are enough.
            let (done, offset) = if sent <= received { (sent, 0) } else { (received, have) };
            let first = team.after(offset + done);
            let (data, count) = run_of(&all, first, (blocks - done).min(team.size - first));
            if offset == 0 {
                team.send(team.before(have), data.as_buffer()).await;
                sent += count;
            } else {
                team.receive(team.after(have), data).await;
                received += count;
            }
        }
        settle().await;
        have += blocks;
    }
}

impl Collective<'_, '_> {
    /// The blocks of a root's buffer. Elsewhere they are not asked for, and only their kind counts.
    fn hold_root_blocks<B: Window>(&mut self, role: Role, blocks: Blocks<B>) -> Result<(bool, Parts<B>)> {
        let comm = self.comm()?;
        let is_member_root = role == Role::Member(comm.rank.0);
        let count = if is_member_root || role == Role::Root { comm.target_size } else { 0 };
        Ok((is_member_root || matches!(role, Role::Root | Role::Idle), self.hold_blocks(blocks, count)?))
    }

    /// Collects a block from each rank at the root. All ranks give the same kind of [`Blocks`].
    pub fn gather(mut self, send: Option<Buffer>, into: Blocks<BufferMut>, root: Rank) -> Result<RequestId> {
        let role = self.role(root)?;
        let (may_be_in_place, all) = self.hold_root_blocks(role, into)?;
        let mine = self.hold_unless_in_place(send, may_be_in_place)?;
        self.wide().launch(move |sides| gather(sides, role, mine, all))
    }

    /// Gives each rank its block of the root's. All ranks give the same kind of [`Blocks`].
    pub fn scatter(mut self, send: Blocks<Buffer>, into: Option<BufferMut>, root: Rank) -> Result<RequestId> {
        let role = self.role(root)?;
        let (may_be_in_place, all) = self.hold_root_blocks(role, send)?;
        let mine = self.hold_unless_in_place(into, may_be_in_place)?;
        self.wide().launch(move |sides| scatter(sides, role, all, mine))
    }

    /// Collects a block from each rank at every rank. All ranks give the same kind of [`Blocks`].
    pub fn all_gather(mut self, send: Option<Buffer>, into: Blocks<BufferMut>) -> Result<RequestId> {
        let (is_intra, targets) = self.comm().map(|comm| (comm.side.is_none(), comm.target_size))?;
        let (mine, all) = (self.hold_unless_in_place(send, is_intra)?, self.hold_blocks(into, targets)?);
        if let Parts::Even { all, .. } = all
            && let Some(launch) = self.by_hosts()?
        {
            return launch(self, &Across::AllGather(mine, all));
        }
        self.wide().launch(move |sides| async move {
            let Sides { local: team, targets, .. } = sides;
            match mine {
                Some(mine) if sides.is_inter => {
                    return exchange_with_all(team, targets, |_| mine, |from| all.get(from)).await;
                }
                Some(mine) => team.copy(mine, all.get(team.me)).await,
                None => {}
            }
            if let Parts::Even { each, .. } = all {
                set_total_bytes(each).await;
            }
            all_gather(team, all).await;
        })
    }
}
