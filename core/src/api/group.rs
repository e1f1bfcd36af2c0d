//! Groups.

use core::fmt;

use super::Communicator;
use super::communicator::{ALIVE, expect_same, lend};
use crate::{Comparison, Engine, GroupId, Rank, Result, Runtime};

/// An ordered set of processes, from which communicators are made. Nothing here communicates.
///
/// Methods that take two groups panic if they belong to different runtimes, and iterators that are passed
/// in must not call the runtime.
///
/// ```
/// let mpi = dunlin::init()?;
/// let world = mpi.world();
/// let even = world.group().including(world.ranks().step_by(2))?;
/// if let Some(comm) = world.create(&even)? {
///     assert_eq!(comm.size(), world.size().div_ceil(2));
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Group<'r, R: Runtime> {
    runtime: &'r R,
    id: GroupId,
}

impl<'r, R: Runtime> Communicator<'r, R> {
    /// Its members; for an intercommunicator, on this side.
    pub fn group(&self) -> Group<'r, R> {
        Group::make(self.runtime, |engine| engine.comm_group(self.id)).expect(ALIVE)
    }

    /// The members on the far side, if it is an intercommunicator.
    pub fn remote_group(&self) -> Option<Group<'r, R>> {
        Group::make(self.runtime, |engine| engine.remote_group(self.id)).ok()
    }
}

impl<'r, R: Runtime> Group<'r, R> {
    fn make(
        runtime: &'r R,
        make: impl FnOnce(&mut Engine<'_, R::Transport>) -> Result<GroupId>,
    ) -> Result<Self> {
        lend(runtime, make).map(|id| Self { runtime, id })
    }

    #[track_caller]
    pub(super) fn id_in(&self, runtime: &R) -> GroupId {
        expect_same(self.runtime, runtime);
        self.id
    }

    /// How many members it has.
    pub fn size(&self) -> u32 {
        lend(self.runtime, |engine| engine.group_size(self.id)).expect(ALIVE)
    }

    /// This process's rank, if it is a member.
    pub fn rank(&self) -> Option<Rank> {
        lend(self.runtime, |engine| engine.group_rank(self.id)).expect(ALIVE)
    }

    /// The rank in `other` of the process that has `rank` here, if it is a member.
    pub fn translate(&self, rank: Rank, other: &Group<'_, R>) -> Result<Option<Rank>> {
        let other = other.id_in(self.runtime);
        lend(self.runtime, |engine| engine.translate_rank(self.id, rank, other))
    }

    /// How alike two groups are.
    pub fn compare(&self, other: &Group<'_, R>) -> Comparison {
        let other = other.id_in(self.runtime);
        lend(self.runtime, |engine| engine.compare_groups(self.id, other)).expect(ALIVE)
    }

    /// The listed ranks, in that order.
    pub fn including(&self, ranks: impl IntoIterator<Item = Rank, IntoIter: Clone>) -> Result<Self> {
        let ranks = ranks.into_iter();
        Self::make(self.runtime, |engine| engine.group_including(self.id, ranks))
    }

    /// All but the listed ranks.
    pub fn excluding(&self, ranks: impl IntoIterator<Item = Rank, IntoIter: Clone>) -> Result<Self> {
        let ranks = ranks.into_iter();
        Self::make(self.runtime, |engine| engine.group_excluding(self.id, ranks))
    }

    /// Its members, then those that only `other` has.
    pub fn union(&self, other: &Group<'_, R>) -> Result<Self> {
        let other = other.id_in(self.runtime);
        Self::make(self.runtime, |engine| engine.group_union(self.id, other))
    }

    /// Its members that are also in `other`.
    pub fn intersection(&self, other: &Group<'_, R>) -> Result<Self> {
        let other = other.id_in(self.runtime);
        Self::make(self.runtime, |engine| engine.group_intersection(self.id, other))
    }

    /// Its members that are not in `other`.
    pub fn difference(&self, other: &Group<'_, R>) -> Result<Self> {
        let other = other.id_in(self.runtime);
        Self::make(self.runtime, |engine| engine.group_difference(self.id, other))
    }
}

impl<R: Runtime> Drop for Group<'_, R> {
    fn drop(&mut self) {
        lend(self.runtime, |engine| engine.free_group(self.id)).expect(ALIVE);
    }
}

impl<R: Runtime> fmt::Debug for Group<'_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}
