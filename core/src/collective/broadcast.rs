//! Barrier and broadcast.

use super::hosts::Across;
use super::team::{Segments, set_total_bytes};
use super::{Collective, Role, Team, Tree, settle, with};
use crate::datatype::{Buffer, BufferMut};
use crate::{Rank, RequestId, Result, SMALL_CODE};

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

/// Dissemination: ⌈log₂ n⌉ rounds, in each of which every rank must run.
pub(super) async fn barrier(team: Team) {
    let mut distance = 1;
    while distance < team.size {
        team.send(team.after(distance), Buffer::EMPTY).await;
        team.receive(team.before(distance), BufferMut::EMPTY).await;
        settle().await;
        distance *= 2;
    }
}

/// Ends on rank 0 once every rank has begun it.
pub(super) async fn report_up(team: Team) {
    let tree = team.latency_tree(0);
    for child in tree.children(team.me) {
        team.receive(child, BufferMut::EMPTY).await;
    }
    settle().await;
    if let Some(parent) = tree.parent(team.me) {
        team.send(parent, Buffer::EMPTY).await;
    }
}

/// Up a flat tree and down again, or among few from all to all: most ranks run once.
async fn crowded_barrier(team: Team) {
    if team.is_few() {
        for distance in 1..team.size {
            team.send(team.after(distance), Buffer::EMPTY).await;
            team.receive(team.before(distance), BufferMut::EMPTY).await;
        }
        return;
    }
    report_up(team).await;
    broadcast_small(team, 0, BufferMut::EMPTY).await;
}

/// Leaves its sends posted.
pub async fn broadcast_small(team: Team, root: u32, data: BufferMut) {
    let tree = team.latency_tree(root);
    if let Some(parent) = tree.parent(team.me) {
        team.receive(parent, data).await;
        settle().await;
    }
    for child in tree.children(team.me) {
        team.send(child, data.as_buffer()).await;
    }
}

/// Leaves its sends posted. Large data flows down a binary tree in segments, so that no rank sends it
/// more than twice. Cost: (log₂ n + segments) × 2 segment times.
pub async fn broadcast_claimed(team: Team, root: u32, data: BufferMut) {
    // Ranks that take turns on the cores of one host do better to copy from the root, all at once.
    let is_flat = !SMALL_CODE && team.crowded && with(|run| run.state.hosts.is_none()).await;
    let is_small = team.size <= 3 || is_flat || data.len() <= team.segment.into();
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

impl Collective<'_, '_> {
    /// Completes once every rank has made it.
    #[inline]
    pub fn barrier(mut self) -> Result<RequestId> {
        if let Some(launch) = self.by_hosts()? {
            launch(self, &Across::Barrier)
        } else if self.comm()?.is_crowded() {
            self.wide().launch(|sides| crowded_barrier(sides.all()))
        } else {
            self.launch(|sides| barrier(sides.all()))
        }
    }

    /// Copies the root's data to every rank. The root only reads it.
    #[inline]
    pub fn broadcast(mut self, data: BufferMut, root: Rank) -> Result<RequestId> {
        let (role, data) = (self.role(root)?, self.hold(data)?);
        if let Some(launch) = self.by_hosts()? {
            return launch(self, &Across::Broadcast(data, root.0));
        }
        self.launch(move |sides| async move {
            set_total_bytes(data.len()).await;
            let root = match role {
                Role::Member(root) => root,
                Role::Root => return sides.targets.send(0, data.as_buffer()).await,
                Role::Idle => return,
                Role::Across(root) => {
                    if sides.local.me == 0 {
                        sides.targets.receive(root, data).await;
                        settle().await;
                    }
                    0
                }
            };
            broadcast_claimed(sides.local, root, data).await;
        })
    }
}
