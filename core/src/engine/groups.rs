//! Makes, counts and frees groups.

use core::mem;

use super::{Engine, State};
use crate::comm::CommId;
use crate::error::Resource;
use crate::group::{Comparison, Group, GroupId, Members};
use crate::memory::Id;
use crate::transport::Transport;
use crate::{Argument, Error, Rank, Result};

impl State<'_> {
    pub fn group(&self, group: GroupId) -> Result<&Members> {
        let found = self.comms.groups.get(group.0).filter(|found| found.handles > 0);
        found.map(|found| &found.members).ok_or(Error::Stale(Argument::Group))
    }

    /// A new group with one holder. `None` stands for a full heap.
    pub fn add_group(&mut self, members: Option<Members>) -> Result<Id<Group>> {
        let members = members.ok_or(self.heap_full())?;
        let groups = &mut self.comms.groups;
        if members.len() == 0 {
            return Ok(self.hold_group(GroupId::EMPTY.0));
        }
        match groups.insert(Group::new(Members::range(0, 0), 0, 1)) {
            Some(id) => {
                self.peers.count_group(&members, 1, 1);
                groups[id].members = members;
                Ok(id)
            }
            None => {
                members.restore(&mut self.heap);
                Err(Error::full(Resource::Groups, groups.capacity()))
            }
        }
    }

    pub fn hold_group(&mut self, id: Id<Group>) -> Id<Group> {
        let group = &mut self.comms.groups[id];
        group.ref_count += 1;
        if group.ref_count == 1 {
            self.peers.count_group(&group.members, 0, 1);
        }
        id
    }

    pub fn release_group(&mut self, id: Id<Group>) {
        let group = &mut self.comms.groups[id];
        group.ref_count -= 1;
        if group.ref_count == 0 {
            self.peers.count_group(&group.members, -i32::from(group.handles == 0), -1);
        }
        if group.ref_count == 0 && group.handles == 0 {
            mem::replace(&mut group.members, Members::range(0, 0)).restore(&mut self.heap);
            if let Some(hosts) = &self.algorithms.hosts {
                (hosts.restore)(mem::take(&mut group.placement), &mut self.heap);
            }
            self.comms.groups.remove(id);
        }
    }

    /// Turns a holder into a user's handle.
    fn hand_out(&mut self, id: Id<Group>) -> GroupId {
        self.comms.groups[id].handles += u32::from(id != GroupId::EMPTY.0);
        self.release_group(id);
        GroupId(id)
    }

    /// The listed ranks of a group, which must be distinct.
    fn pick(&mut self, group: GroupId, ranks: impl Iterator<Item = Rank> + Clone) -> Result<Members> {
        // One more than the group has is enough to find a repeat, however many there are.
        let ranks = ranks.take(self.group(group)?.len() as usize + 1);
        let all = &self.comms.groups[group.0].members;
        ranks.clone().try_for_each(|rank| all.checked_peer(rank).map(drop))?;
        let picked =
            Members::collect(&mut self.heap, ranks.map(|rank| all.peer(rank.0))).ok_or(self.heap_full())?;
        let Some(rank) = picked.repeated().and_then(|peer| all.rank_of(peer)) else { return Ok(picked) };
        picked.restore(&mut self.heap);
        Err(Error::invalid_value(Argument::Rank, rank.0 as i32, "a rank may be listed only once"))
    }

    pub(super) fn new_users_group(&mut self, members: Option<Members>) -> Result<GroupId> {
        self.add_group(members).map(|id| self.hand_out(id))
    }

    /// The members of `first` that `keep` accepts given whether they are in `second`, and then perhaps
    /// those of `second` that are not in `first`.
    fn combine(
        &mut self,
        [first, second]: [GroupId; 2],
        keep: fn(bool) -> bool,
        join: bool,
    ) -> Result<GroupId> {
        self.group(first).and(self.group(second))?;
        let [first, second] = [first, second].map(|group| &self.comms.groups[group.0].members);
        let kept = first.iter().filter(|&peer| keep(second.contains(peer)));
        let joined = second.iter().filter(|&peer| join && !first.contains(peer));
        let members = Members::collect(&mut self.heap, kept.chain(joined));
        self.new_users_group(members)
    }
}

impl<T: Transport> Engine<'_, T> {
    /// The communicator's own group.
    pub fn comm_group(&mut self, comm: CommId) -> Result<GroupId> {
        let group = self.state.hold_group(self.state.comms.get(comm)?.local);
        Ok(self.state.hand_out(group))
    }

    /// The far group of an intercommunicator.
    pub fn remote_group(&mut self, comm: CommId) -> Result<GroupId> {
        let group = self.state.hold_group(self.state.comms.get_inter(comm)?.targets);
        Ok(self.state.hand_out(group))
    }

    /// Gives a group's id back. Communicators that were made from it go on.
    pub fn free_group(&mut self, group: GroupId) -> Result<()> {
        self.state.group(group)?;
        self.state.hold_group(group.0);
        self.state.comms.groups[group.0].handles -= u32::from(group != GroupId::EMPTY);
        self.state.release_group(group.0);
        Ok(())
    }

    /// How many members a group has.
    pub fn group_size(&self, group: GroupId) -> Result<u32> {
        Ok(self.state.group(group)?.len())
    }

    /// This process's rank in a group, if it is a member.
    pub fn group_rank(&self, group: GroupId) -> Result<Option<Rank>> {
        Ok(self.state.group(group)?.rank_of(self.state.me()))
    }

    /// The rank in `to` of the process that has `rank` in `from`, if it is a member.
    pub fn translate_rank(&self, from: GroupId, rank: Rank, to: GroupId) -> Result<Option<Rank>> {
        let (from, to) = (self.state.group(from)?, self.state.group(to)?);
        Ok(if rank == Rank::NULL { Some(rank) } else { to.rank_of(from.checked_peer(rank)?) })
    }

    /// Compares the members of two groups.
    pub fn compare_groups(&self, first: GroupId, second: GroupId) -> Result<Comparison> {
        Ok(self.state.group(first)?.comparison(self.state.group(second)?))
    }

    /// A group of the listed ranks, in that order.
    pub fn group_including(
        &mut self,
        group: GroupId,
        ranks: impl Iterator<Item = Rank> + Clone,
    ) -> Result<GroupId> {
        let picked = self.state.pick(group, ranks)?;
        self.state.new_users_group(Some(picked))
    }

    /// A group of all but the listed ranks.
    pub fn group_excluding(
        &mut self,
        group: GroupId,
        ranks: impl Iterator<Item = Rank> + Clone,
    ) -> Result<GroupId> {
        let state = &mut self.state;
        let picked = state.pick(group, ranks)?;
        let kept = state.comms.groups[group.0].members.iter().filter(|&peer| !picked.contains(peer));
        let members = Members::collect(&mut state.heap, kept);
        picked.restore(&mut state.heap);
        state.new_users_group(members)
    }

    /// The members of `first`, then those that only `second` has.
    pub fn group_union(&mut self, first: GroupId, second: GroupId) -> Result<GroupId> {
        self.state.combine([first, second], |_| true, true)
    }

    /// The members of `first` that are also in `second`.
    pub fn group_intersection(&mut self, first: GroupId, second: GroupId) -> Result<GroupId> {
        self.state.combine([first, second], |in_second| in_second, false)
    }

    /// The members of `first` that are not in `second`.
    pub fn group_difference(&mut self, first: GroupId, second: GroupId) -> Result<GroupId> {
        self.state.combine([first, second], |in_second| !in_second, false)
    }
}
