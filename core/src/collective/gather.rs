//! Gather, scatter and allgather.

use super::all_to_all::Exchange;
use super::broadcast_small;
use super::reduce::FLAT_SHARE_OF_SEGMENT;
use super::rounds::{Rounds, perform};
use super::team::set_total_bytes;
use super::{Blocks, Collective, Parts, Role, Sides, Team, Tree, Window, settle};
use crate::datatype::{Buffer, BufferMut};
use crate::engine::Across;
use crate::engine::scratch;
use crate::{Rank, RequestId, Result, out_of_line};

/// With no more ranks than this, the root talks to each one itself, whatever the size.
const MAX_DIRECT: u32 = 32;

/// The tree for equal blocks of `each` bytes, and how many bytes of each it carries: all, or none where it only
/// shows that the ranks agree on the size.
fn relay(team: Team, root: u32, each: u64) -> (Tree, u64) {
    let fits = each.saturating_mul(team.size.into()) <= team.segment.into();
    (Tree::new(team.size, root, 4), if fits { each } else { 0 })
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

/// The root exchanges a block with each other rank itself, in one round.
#[derive(Clone, Copy)]
struct Direct<Own, All> {
    sides: Sides,
    role: Role,
    /// `None` if it is in place, or not significant.
    mine: Option<Own>,
    all: Parts<All>,
}

impl<Own: Window, All: Window> Direct<Own, All> {
    #[inline]
    fn is_root(&self) -> bool {
        self.role == Role::Root || self.role == Role::Member(self.sides.local.me)
    }

    #[inline]
    fn leaves(&self) -> u32 {
        if self.is_root() { self.sides.targets.size - u32::from(!self.sides.is_inter) } else { 1 }
    }

    /// A leaf and its block, at the root.
    #[inline]
    fn with_leaf(&self, index: u32) -> Option<(u32, All)> {
        let rank = index + u32::from(!self.sides.is_inter && index >= self.sides.local.me);
        self.is_root().then(|| (rank, self.all.get(rank)))
    }

    /// The root and this rank's block, at a leaf.
    #[cfg_attr(feature = "fast", inline(always))]
    fn with_root(&self) -> Option<(u32, Own)> {
        match self.role {
            Role::Member(root) | Role::Across(root) if !self.is_root() => Some((root, self.mine?)),
            _ => None,
        }
    }

    /// This rank's place among all blocks, at the root of an intracommunicator.
    #[inline]
    fn own(&self) -> Option<All> {
        let me = self.sides.local.me;
        (self.role == Role::Member(me)).then(|| self.all.get(me))
    }

    /// The root and its buffer, if the blocks are equal and the ranks too many to go directly.
    #[cfg_attr(feature = "fast", inline(always))]
    fn relayed(&self) -> Option<(u32, All)> {
        match (self.role, self.all) {
            (Role::Member(root), Parts::Even { all, .. }) if self.sides.local.size > MAX_DIRECT => {
                Some((root, all))
            }
            _ => None,
        }
    }
}

impl Rounds for Direct<Buffer, BufferMut> {
    #[inline]
    fn team(&self) -> Team {
        self.sides.targets
    }

    #[inline]
    fn count(&self) -> u32 {
        1
    }

    #[inline]
    fn width(&self, _: u32) -> u32 {
        self.leaves()
    }

    #[inline]
    fn send(&self, _: u32, _: u32) -> Option<(u32, Buffer)> {
        self.with_root()
    }

    #[inline]
    fn receive(&self, _: u32, index: u32) -> Option<(u32, BufferMut)> {
        self.with_leaf(index)
    }

    #[inline]
    fn own_block(&self) -> Option<(Buffer, BufferMut)> {
        self.mine.zip(self.own())
    }
}

impl Rounds for Direct<BufferMut, Buffer> {
    #[inline]
    fn team(&self) -> Team {
        self.sides.targets
    }

    #[inline]
    fn count(&self) -> u32 {
        1
    }

    #[inline]
    fn width(&self, _: u32) -> u32 {
        self.leaves()
    }

    #[inline]
    fn send(&self, _: u32, index: u32) -> Option<(u32, Buffer)> {
        self.with_leaf(index)
    }

    #[inline]
    fn receive(&self, _: u32, _: u32) -> Option<(u32, BufferMut)> {
        self.with_root()
    }

    #[inline]
    fn own_block(&self) -> Option<(Buffer, BufferMut)> {
        self.own().zip(self.mine)
    }
}

async fn gather_relayed(direct: Direct<Buffer, BufferMut>, (root, all): (u32, BufferMut)) {
    let team = direct.sides.local;
    if let Some((mine, own)) = direct.own_block() {
        team.expect_own_size(mine.len(), own.len()).await;
    }
    let mine = direct.mine.or(direct.own().map(Window::readable)).unwrap_or(Buffer::EMPTY);
    let (tree, each) = relay(team, root, mine.len());
    set_total_bytes(mine.len()).await;
    gather_by_tree(team, tree, each, mine, all).await;
    if each < mine.len() {
        perform(&direct).await;
    }
}

async fn scatter_relayed(direct: Direct<BufferMut, Buffer>, (root, all): (u32, Buffer)) {
    let team = direct.sides.local;
    if let Some((own, mine)) = direct.own_block() {
        team.expect_own_size(own.len(), mine.len()).await;
    }
    let len = direct.own().or(direct.mine.map(Window::readable)).map_or(0, |block| block.len());
    let (tree, each) = relay(team, root, len);
    set_total_bytes(len).await;
    scatter_by_tree(team, tree, each, all, direct.mine).await;
    if each < len {
        perform(&direct).await;
    }
}

/// In each round a rank passes all that it has to the rank as far behind it. Cost: ⌈log₂ n⌉ rounds, and each block
/// is received once, straight into its place.
#[derive(Clone, Copy)]
struct Doubling {
    team: Team,
    /// `None` if it is in place.
    mine: Option<Buffer>,
    all: Parts<BufferMut>,
}

impl Doubling {
    #[inline]
    fn blocks(&self, round: u32) -> u32 {
        (1 << round).min(self.team.size - (1 << round))
    }

    /// One of a round's messages with the blocks from `first` on. Equal blocks are adjacent, and so make one message,
    /// or two where they wrap round.
    #[cfg_attr(feature = "fast", inline(always))]
    fn message(&self, round: u32, index: u32, first: u32) -> Option<BufferMut> {
        let (blocks, to_end) = (self.blocks(round), self.team.size - first);
        let Parts::Even { all, each } = self.all else {
            return Some(self.all.get(index.checked_sub(to_end).unwrap_or(first + index)));
        };
        let (first, blocks) =
            if index == 0 { (first, blocks.min(to_end)) } else { (0, blocks.saturating_sub(to_end)) };
        (blocks > 0).then(|| all.window(u64::from(first) * each, u64::from(blocks) * each))
    }
}

impl Rounds for Doubling {
    #[inline]
    fn team(&self) -> Team {
        self.team
    }

    #[inline]
    fn count(&self) -> u32 {
        (u32::BITS - (self.team.size - 1).leading_zeros()).max(1)
    }

    #[inline]
    fn width(&self, round: u32) -> u32 {
        if matches!(self.all, Parts::Even { .. }) { self.blocks(round).min(2) } else { self.blocks(round) }
    }

    #[cfg_attr(feature = "fast", inline(always))]
    fn send(&self, round: u32, index: u32) -> Option<(u32, Buffer)> {
        let data = match self.mine {
            Some(mine) if round == 0 => mine,
            _ => self.message(round, index, self.team.me)?.as_buffer(),
        };
        Some((self.team.before(1 << round), data))
    }

    #[inline]
    fn receive(&self, round: u32, index: u32) -> Option<(u32, BufferMut)> {
        let from = self.team.after(1 << round);
        Some((from, self.message(round, index, from)?))
    }

    #[inline]
    fn own_block(&self) -> Option<(Buffer, BufferMut)> {
        Some((self.mine?, self.all.get(self.team.me)))
    }
}

/// Every rank's own block is in place.
pub async fn all_gather(team: Team, all: Parts<BufferMut>) {
    perform(&Doubling { team, mine: None, all }).await;
    settle().await;
}

/// Up a flat tree and down again, so that most ranks run once. With long blocks the way up only shows that the ranks
/// agree on the size.
async fn crowded_all_gather(team: Team, mine: Option<Buffer>, all: BufferMut) {
    let blocks = Parts::even(all, team.size);
    let (own, is_small) = (blocks.get(team.me), all.len() <= u64::from(team.segment / FLAT_SHARE_OF_SEGMENT));
    if let Some(mine) = mine {
        team.copy(mine, own).await;
    }
    set_total_bytes(own.len()).await;
    gather_by_tree(team, team.latency_tree(0), if is_small { own.len() } else { 0 }, own.as_buffer(), all)
        .await;
    if is_small {
        broadcast_small(team, 0, all).await;
    } else {
        all_gather(team, blocks).await;
    }
}

impl Collective<'_, '_> {
    /// The blocks of a root's buffer. Elsewhere they are not asked for, and only their kind counts.
    #[cfg_attr(feature = "fast", inline(always))]
    fn hold_root_blocks<B: Window>(&mut self, role: Role, blocks: Blocks<B>) -> Result<(bool, Parts<B>)> {
        let comm = self.comm()?;
        let is_member_root = role == Role::Member(comm.rank.0);
        let count = if is_member_root || role == Role::Root { comm.target_size } else { 0 };
        Ok((is_member_root || matches!(role, Role::Root | Role::Idle), self.hold_blocks(blocks, count)?))
    }

    /// Collects a block from each rank at the root. All ranks give the same kind of [`Blocks`].
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn gather(mut self, send: Option<Buffer>, into: Blocks<BufferMut>, root: Rank) -> Result<RequestId> {
        let role = self.role(root)?;
        let (may_be_in_place, all) = self.hold_root_blocks(role, into)?;
        let mine = self.hold_unless_in_place(send, may_be_in_place)?;
        let direct = Direct { sides: self.sides()?, role, mine, all };
        match direct.relayed() {
            Some(root) => out_of_line(move || self.wide().launch(move |_| gather_relayed(direct, root))),
            None => self.wide().launch_rounds(None, |_| direct),
        }
    }

    /// Gives each rank its block of the root's. All ranks give the same kind of [`Blocks`].
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn scatter(mut self, send: Blocks<Buffer>, into: Option<BufferMut>, root: Rank) -> Result<RequestId> {
        let role = self.role(root)?;
        let (may_be_in_place, all) = self.hold_root_blocks(role, send)?;
        let mine = self.hold_unless_in_place(into, may_be_in_place)?;
        let direct = Direct { sides: self.sides()?, role, mine, all };
        match direct.relayed() {
            Some(root) => out_of_line(move || self.wide().launch(move |_| scatter_relayed(direct, root))),
            None => self.wide().launch_rounds(None, |_| direct),
        }
    }

    /// Collects a block from each rank at every rank. All ranks give the same kind of [`Blocks`].
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn all_gather(mut self, send: Option<Buffer>, into: Blocks<BufferMut>) -> Result<RequestId> {
        let (is_intra, targets) = self.comm().map(|comm| (comm.side.is_none(), comm.target_size))?;
        let (mine, all) = (self.hold_unless_in_place(send, is_intra)?, self.hold_blocks(into, targets)?);
        if let Parts::Even { all, .. } = all
            && let Some(launch) = self.by_hosts()?
        {
            return out_of_line(move || launch(self, &Across::AllGather(mine, all)));
        }
        if let Parts::Even { all, .. } = all
            && is_intra
            && self.comm()?.is_crowded()
            && !self.sides()?.local.is_few()
        {
            return out_of_line(move || {
                self.wide().launch(move |sides| crowded_all_gather(sides.local, mine, all))
            });
        }
        if let Some(mine) = mine.filter(|_| !is_intra) {
            let exchange = move |sides| Exchange::new(sides, move |_| mine, move |from| all.get(from));
            return out_of_line(move || self.wide().launch_rounds(None, exchange));
        }
        let each = if let Parts::Even { each, .. } = all { Some(each) } else { None };
        self.wide().launch_rounds(
            each,
            #[cfg_attr(feature = "fast", inline(always))]
            |sides| Doubling { team: sides.local, mine, all },
        )
    }
}
