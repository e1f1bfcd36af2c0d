//! Barrier and broadcast.

use super::all_to_all::Exchange;
use super::rounds::{Rounds, perform};
use super::team::set_total_bytes;
use super::{Collective, Role, Sides, Team, Tree, settle, with};
use crate::datatype::{Buffer, BufferMut};
use crate::engine::Across;
use crate::tree::Segments;
use crate::{Rank, RequestId, Result, SMALL_CODE, in_own_frame, out_of_line};

const MAX_OF_FEW: u32 = 4;

impl Team {
    /// Whether crowded ranks do better to tell each other all at once than to wait for a root, which
    /// would need a turn of its own in between.
    #[inline]
    pub(super) fn is_few(self) -> bool {
        self.size <= MAX_OF_FEW
    }

    /// The tree for messages whose size hardly counts.
    #[inline]
    pub(super) fn latency_tree(self, root: u32) -> Tree {
        Tree::new(self.size, root, if self.crowded { Tree::FLAT_BITS } else { 2 })
    }
}

/// A barrier of ⌈log₂ n⌉ rounds, in each of which every rank must run.
#[derive(Clone, Copy)]
struct Dissemination(Team);

impl Rounds for Dissemination {
    #[inline]
    fn team(&self) -> Team {
        self.0
    }

    #[inline]
    fn count(&self) -> u32 {
        u32::BITS - (self.0.size - 1).leading_zeros()
    }

    #[inline]
    fn width(&self, _: u32) -> u32 {
        1
    }

    #[inline]
    fn send(&self, round: u32, _: u32) -> Option<(u32, Buffer)> {
        Some((self.0.after(1 << round), Buffer::EMPTY))
    }

    #[inline]
    fn receive(&self, round: u32, _: u32) -> Option<(u32, BufferMut)> {
        Some((self.0.before(1 << round), BufferMut::EMPTY))
    }
}

pub(super) async fn barrier(team: Team) {
    perform(&Dissemination(team)).await;
    settle().await;
}

/// Up a tree to rank 0 and down again, so that most ranks run once.
#[derive(Clone, Copy)]
struct UpAndDown {
    down: DownTree,
    goes_down: bool,
}

impl UpAndDown {
    #[inline]
    fn new(team: Team, goes_down: bool) -> Self {
        Self { down: DownTree { team, root: 0, data: BufferMut::EMPTY }, goes_down }
    }
}

/// The way up is the way down, backwards.
impl Rounds for UpAndDown {
    #[inline]
    fn team(&self) -> Team {
        self.down.team
    }

    #[inline]
    fn count(&self) -> u32 {
        if self.goes_down { 4 } else { 2 }
    }

    #[inline]
    fn width(&self, round: u32) -> u32 {
        self.down.width(if round < 2 { 1 - round } else { round - 2 })
    }

    #[cfg_attr(feature = "fast", inline(always))]
    fn send(&self, round: u32, index: u32) -> Option<(u32, Buffer)> {
        if round < 2 {
            Some((self.down.receive(1 - round, index)?.0, Buffer::EMPTY))
        } else {
            self.down.send(round - 2, index)
        }
    }

    #[cfg_attr(feature = "fast", inline(always))]
    fn receive(&self, round: u32, index: u32) -> Option<(u32, BufferMut)> {
        if round < 2 {
            Some((self.down.send(1 - round, index)?.0, BufferMut::EMPTY))
        } else {
            self.down.receive(round - 2, index)
        }
    }
}

/// Ends on rank 0 once every rank has begun it.
pub(super) async fn report_up(team: Team) {
    perform(&UpAndDown::new(team, false)).await;
}

/// A round from the parent, and one to the children.
#[derive(Clone, Copy)]
struct DownTree {
    team: Team,
    root: u32,
    data: BufferMut,
}

impl Rounds for DownTree {
    #[inline]
    fn team(&self) -> Team {
        self.team
    }

    #[inline]
    fn count(&self) -> u32 {
        2
    }

    #[cfg_attr(feature = "fast", inline(always))]
    fn width(&self, round: u32) -> u32 {
        if round == 0 { 1 } else { self.team.latency_tree(self.root).child_count(self.team.me) }
    }

    #[inline]
    fn send(&self, round: u32, index: u32) -> Option<(u32, Buffer)> {
        (round == 1)
            .then(|| (self.team.latency_tree(self.root).child(self.team.me, index), self.data.as_buffer()))
    }

    #[cfg_attr(feature = "fast", inline(always))]
    fn receive(&self, round: u32, _: u32) -> Option<(u32, BufferMut)> {
        if round == 0 {
            Some((self.team.latency_tree(self.root).parent(self.team.me)?, self.data))
        } else {
            None
        }
    }
}

/// Leaves its sends posted.
pub async fn broadcast_small(team: Team, root: u32, data: BufferMut) {
    perform(&DownTree { team, root, data }).await;
}

/// Whether so many bytes go down the tree in one piece.
#[inline]
fn is_small(team: Team, bytes: u64, is_one_host: bool) -> bool {
    // Ranks that take turns on the cores of one host do better to copy from the root, all at once.
    bytes <= team.segment.into() || team.size <= 3 || !SMALL_CODE && team.crowded && is_one_host
}

/// Leaves its sends posted. Large data flows down a binary tree in segments, so that no rank sends it
/// more than twice. Cost: (log₂ n + segments) × 2 segment times.
pub async fn broadcast_claimed(team: Team, root: u32, data: BufferMut) {
    let is_small = is_small(team, data.len(), with(|run| run.state.algorithms.hosts.is_none()).await);
    broadcast_small(team, root, if is_small { data } else { BufferMut::EMPTY }).await;
    if is_small {
        return;
    }
    let tree = team.latency_tree(root);
    let place = tree.place(team.me);
    for (start, len) in Segments::new(data.len(), team.segment.into()) {
        if place > 0 {
            // The last segment's sends are still under way.
            team.receive(tree.rank_at((place - 1) / 2), data.window(start, len)).await;
            settle().await;
        }
        for child in (2 * place + 1..team.size).take(2) {
            team.send(tree.rank_at(child), data.window(start, len).as_buffer()).await;
        }
    }
}

/// For a schedule that moves several things in turn, and claims no one size.
pub async fn broadcast(team: Team, root: u32, data: BufferMut) {
    broadcast_claimed(team, root, data).await;
    settle().await;
}

async fn broadcast_as(role: Role, Sides { local, targets, .. }: Sides, data: BufferMut) {
    set_total_bytes(data.len()).await;
    let root = match role {
        Role::Member(root) => root,
        Role::Root => return targets.send(0, data.as_buffer()).await,
        Role::Idle => return,
        Role::Across(root) => {
            if local.me == 0 {
                targets.receive(root, data).await;
                settle().await;
            }
            0
        }
    };
    broadcast_claimed(local, root, data).await;
}

impl Collective<'_, '_> {
    /// Completes once every rank has made it.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn barrier(mut self) -> Result<RequestId> {
        if let Some(launch) = self.by_hosts()? {
            out_of_line(move || launch(self, &Across::Barrier))
        } else if self.comm()?.is_crowded() {
            in_own_frame(move || self.wide().crowded_barrier())
        } else {
            self.launch_rounds(
                None,
                #[cfg_attr(feature = "fast", inline(always))]
                |sides| Dissemination(sides.all()),
            )
        }
    }

    #[cfg_attr(feature = "fast", inline(always))]
    fn crowded_barrier(self) -> Result<RequestId> {
        if self.sides()?.all().is_few() {
            self.launch_rounds(None, |sides| {
                Exchange::within(sides.all(), |_| Buffer::EMPTY, |_| BufferMut::EMPTY)
            })
        } else {
            self.launch_rounds(None, |sides| UpAndDown::new(sides.all(), true))
        }
    }

    /// Copies the root's data to every rank. The root only reads it.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn broadcast(mut self, data: BufferMut, root: Rank) -> Result<RequestId> {
        let (role, data) = (self.role(root)?, self.hold(data)?);
        if let Some(launch) = self.by_hosts()? {
            out_of_line(move || launch(self, &Across::Broadcast(data, root.0)))
        } else if !SMALL_CODE
            && let Role::Member(root) = role
            && is_small(self.sides()?.local, data.len(), self.state.algorithms.hosts.is_none())
        {
            self.launch_rounds(
                Some(data.len()),
                #[cfg_attr(feature = "fast", inline(always))]
                |sides| DownTree { team: sides.local, root, data },
            )
        } else {
            out_of_line(move || self.launch(move |sides| broadcast_as(role, sides, data)))
        }
    }
}
