//! The making of communicators, which is a collective on one that exists.

mod bridge;
mod joined;
mod topology;

use crate::collective::{Parts, Team, all_gather, attempt, broadcast_small, scratch, with};
use crate::comm::{Comm, CommId, Shape, Side};
use crate::datatype::BufferMut;
use crate::engine::service::Event;
use crate::engine::{Operation, State};
use crate::group::{Group, Members};
use crate::matching::{Context, ContextKind};
use crate::memory::Id;
use crate::sort::sort_by_key;
use crate::transport::Transport;
use crate::{Argument, Engine, Error, GroupId, Rank, RequestId, Result, Tag};

/// A communicator that is being made. When `request` has ended, [`Engine::adopt`] tells whether this
/// process has a place in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Creation {
    /// The new communicator.
    pub comm: CommId,
    /// The collective that makes it.
    pub request: RequestId,
}

/// Reads the `index`th little-endian 64-bit word of a schedule's scratch.
fn word(words: BufferMut, index: u32) -> u64 {
    let mut bytes = [0; 8];
    words.as_buffer().pack(8 * u64::from(index), &mut bytes);
    u64::from_le_bytes(bytes)
}

fn set_word(words: BufferMut, index: u32, value: u64) {
    words.unpack(8 * u64::from(index), &value.to_le_bytes());
}

impl State<'_> {
    /// Takes over one hold of each group, and keeps them if this process is a member.
    pub(crate) fn set_groups(
        &mut self,
        id: Id<Comm>,
        local: Id<Group>,
        targets: Id<Group>,
        side: Option<Side>,
    ) {
        let is_wanted = self.comms.get(CommId(id)).is_ok();
        let groups = &self.comms.groups;
        if is_wanted && groups[local].members.contains(self.me()) && groups[targets].members.len() > 0 {
            self.comms.set_groups(id, self.me(), local, targets);
            let is_ours = |group| self.comms.groups[group].members.are_below(self.job.size);
            let crowded = self.job.crowded && is_ours(local) && is_ours(targets);
            (self.comms[id].side, self.comms[id].crowded) = (side, crowded);
        } else {
            self.release_group(local);
            self.release_group(targets);
        }
    }

    fn set_group(&mut self, id: Id<Comm>, members: Option<Members>) -> Result<()> {
        let group = self.add_group(members)?;
        self.hold_group(group);
        self.set_groups(id, group, group, None);
        Ok(())
    }

    /// Opens a communicator, unless this process is no member of it or the user has freed it meanwhile.
    pub(crate) fn open(&mut self, id: Id<Comm>, context: Context) {
        if self.comms.get(CommId(id)).is_ok_and(|comm| comm.size > 0) {
            self.comms.open(id, context);
            for death in self.peers.deaths() {
                self.comms.note_death(id, death);
            }
            self.tell_services(Event::Opened(id));
        }
    }

    fn expect_subgroup(&self, comm: CommId, group: GroupId) -> Result<()> {
        let all = &self.comms.groups[self.comms.get_open(comm)?.local].members;
        let outsider =
            Error::invalid(Argument::Group, "the group has a process that the communicator does not");
        if self.group(group)?.iter().all(|peer| all.contains(peer)) { Ok(()) } else { Err(outsider) }
    }
}

/// Member 0 draws the context, and tells the others.
async fn share_context(team: Team, new: Id<Comm>) {
    let words = scratch(8).await;
    if team.me == 0 {
        set_word(words, 0, with(|run| run.state.comms.fresh_context()).await.0);
    }
    broadcast_small(team, 0, words).await;
    with(|run| run.state.open(new, Context(word(words, 0)))).await;
}

/// Gathers two words from each member: its `choice` and a fresh context.
async fn poll_members(team: Team, choice: u64) -> BufferMut {
    let words = scratch(16 * u64::from(team.size)).await;
    set_word(words, 2 * team.me, choice);
    set_word(words, 2 * team.me + 1, with(|run| run.state.comms.fresh_context()).await.0);
    all_gather(team, Parts::even(words, team.size)).await;
    words
}

const NO_COLOR: u32 = u32::MAX;

/// The members among `numbers` that chose `color`, in the order of their keys.
fn chosen(
    state: &mut State,
    parent: Id<Comm>,
    words: BufferMut,
    numbers: core::ops::Range<u32>,
    color: u32,
) -> Result<Id<Group>> {
    let mut same = numbers.filter(|&number| (word(words, 2 * number) >> 32) as u32 == color);
    let mut sorted =
        state.heap.lease(same.clone().count(), |_| same.next().unwrap_or(0)).ok_or(state.heap_full())?;
    sort_by_key(&mut sorted, &|number| word(words, 2 * number) << 32 | u64::from(number));
    let peers = sorted.iter().map(|&number| state.comms.peer_of_number(parent, number));
    let members = Members::collect(&mut state.heap, peers);
    state.heap.restore(sorted);
    state.add_group(members)
}

async fn split(team: Team, parent: Id<Comm>, new: Id<Comm>, color: u32, key: i32) {
    // Flipping the sign bit makes the keys sort as unsigned numbers.
    let words = poll_members(team, u64::from(color) << 32 | u64::from(key as u32 ^ 1 << 31)).await;
    if color == NO_COLOR {
        return;
    }
    attempt(|run| {
        let (state, comm) = (&mut *run.state, parent);
        let from = |first: u32, len: u32| first..first + len;
        let Comm { side, size, target_size, .. } = state.comms[comm];
        let local = chosen(state, comm, words, from(state.comms[comm].first_local(), size), color)?;
        let targets = match side {
            None => Ok(state.hold_group(local)),
            Some(_) => chosen(state, comm, words, from(state.comms[comm].first_target(), target_size), color),
        };
        let targets = targets.inspect_err(|_| state.release_group(local))?;
        state.set_groups(new, local, targets, side);
        // The groups are disjoint, so all colours can share member 0's context.
        state.open(new, Context(word(words, 1)));
        Ok(())
    })
    .await;
}

async fn merge(team: Team, parent: Id<Comm>, new: Id<Comm>, goes_last: bool) {
    let words = poll_members(team, goes_last.into()).await;
    attempt(|run| {
        let state = &mut *run.state;
        let high = state.comms[parent].first_local().max(state.comms[parent].first_target());
        let first = if word(words, 0) > word(words, 2 * high) { high } else { 0 };
        let peers =
            (first..team.size).chain(0..first).map(|number| state.comms.peer_of_number(parent, number));
        let members = Members::collect(&mut state.heap, peers);
        state.set_group(new, members)?;
        state.open(new, Context(word(words, 1)));
        Ok(())
    })
    .await;
}

impl<'m, T: Transport> Engine<'m, T> {
    /// Makes a pending communicator, has `start` begin to fill it in, and frees it if that fails.
    fn create(
        &mut self,
        parent: CommId,
        start: impl FnOnce(&mut Self, Id<Comm>) -> Result<RequestId>,
    ) -> Result<Creation> {
        let errors_are_fatal = self.state.comms.get_open(parent)?.errors_are_fatal;
        let new = self.state.comms.add_pending()?;
        self.state.comms[new].errors_are_fatal = errors_are_fatal;
        let request = start(self, new).inspect_err(|_| self.state.free_comm(new))?;
        if let Operation::Task(task) = &mut self.state.requests[request.0].operation {
            (task.makes, task.parent) = (Some(new), Some(parent).filter(|&parent| parent != CommId::SELF));
            self.state.comms[new].ref_count += 1;
        }
        Ok(Creation { comm: CommId(new), request })
    }

    /// For a communicator whose groups each member works out alone.
    fn create_known(
        &mut self,
        parent: CommId,
        set_groups: impl FnOnce(&mut State<'m>, Id<Comm>) -> Result<Shape>,
    ) -> Result<Creation> {
        self.create(parent, |engine, new| {
            engine.state.comms[new].shape = set_groups(&mut engine.state, new)?;
            engine.collective(parent).launch(move |sides| share_context(sides.all(), new))
        })
    }

    /// The communicator of a [`Creation`] whose request has ended. If that left this process out, the id is
    /// freed and there is none. After a failure there may be one, which the caller must free unused.
    pub fn adopt(&mut self, comm: CommId) -> Option<CommId> {
        self.state.comms.get(comm).ok()?;
        if self.state.comms.get_made(comm).is_ok() {
            return Some(comm);
        }
        self.state.free_comm(comm.0);
        None
    }

    /// Starts to make a communicator with the same groups and topology.
    pub fn duplicate(&mut self, comm: CommId) -> Result<Creation> {
        self.create_known(comm, |state, new| {
            let Comm { local, targets, side, .. } = state.comms[comm.0];
            let groups = [local, targets].map(|group| state.hold_group(group));
            state.set_groups(new, groups[0], groups[1], side);
            state.comms[comm.0].shape.duplicate(&mut state.heap).ok_or(state.heap_full())
        })
    }

    /// Starts to make one communicator for each colour, with ranks in the order of the keys.
    #[cfg_attr(not(feature = "fast"), inline(never))]
    pub fn split(&mut self, comm: CommId, color: Option<u32>, key: i32) -> Result<Creation> {
        if let Some(color @ 0x8000_0000..) = color {
            return Err(Error::invalid_value(
                Argument::Other,
                color as i32,
                "a color must be from 0 to 2147483647",
            ));
        }
        self.create(comm, |engine, new| {
            engine
                .collective(comm)
                .launch(move |sides| split(sides.all(), comm.0, new, color.unwrap_or(NO_COLOR), key))
        })
    }

    /// Starts to make a communicator of a subgroup. All ranks call it, with equal or disjoint groups.
    pub fn create_from(&mut self, comm: CommId, group: GroupId) -> Result<Creation> {
        self.state.expect_subgroup(comm, group)?;
        if self.state.comms[comm.0].side.is_some() {
            let rank = self.group_rank(group)?;
            return self.split(comm, rank.map(|_| 0), rank.map_or(0, |rank| rank.0 as i32));
        }
        self.create_known(comm, |state, new| {
            let (local, targets) = (state.hold_group(group.0), state.hold_group(group.0));
            state.set_groups(new, local, targets, None);
            Ok(Shape::None)
        })
    }

    /// Like [`create_from`](Self::create_from), but only the group's members take part. The tag keeps
    /// calls apart that run at the same time.
    pub fn create_among(&mut self, comm: CommId, group: GroupId, tag: Tag) -> Result<Creation> {
        self.state.comms.get_intra(comm)?;
        self.state.expect_subgroup(comm, group)?;
        self.create_of_group(comm, group, (tag, 0))
    }

    /// The same with no parent, so the members may be of any jobs that know each other. Creations that run at the same
    /// time differ in their tag or in their `salt`.
    pub fn create_from_group(&mut self, group: GroupId, tag: Tag, salt: u64) -> Result<Creation> {
        self.create_of_group(CommId::SELF, group, (tag, salt))
    }

    /// It runs on the new communicator, so nothing that befalls the parent's other members disturbs it. Until
    /// member 0 has drawn a context, that has one which follows from the arguments.
    fn create_of_group(
        &mut self,
        parent: CommId,
        group: GroupId,
        (tag, salt): (Tag, u64),
    ) -> Result<Creation> {
        self.state.comms.destination(parent, Rank::NULL, tag)?;
        let nonce = self.state.nonce_for(parent, tag, self.state.group(group)?.iter()) ^ salt;
        self.create(parent, |engine, new| {
            let (local, targets) = (engine.state.hold_group(group.0), engine.state.hold_group(group.0));
            engine.state.set_groups(new, local, targets, None);
            engine.state.open(new, Context::from_nonce(nonce));
            if engine.state.comms[new].size == 0 {
                return engine.start_receive(parent, Rank::NULL, tag, BufferMut::EMPTY);
            }
            let collective = engine.collective(CommId(new)).tagged(ContextKind::Subgroup, tag);
            collective.launch(move |sides| share_context(sides.all(), new))
        })
    }

    /// Starts to make one communicator of an intercommunicator's two groups.
    pub fn merge(&mut self, comm: CommId, goes_last: bool) -> Result<Creation> {
        self.state.comms.get_inter(comm)?;
        self.create(comm, |engine, new| {
            engine.collective(comm).launch(move |sides| merge(sides.all(), comm.0, new, goes_last))
        })
    }
}
