//! A program's agree or shrink: its vote, and what a decision comes to for it.

use super::frame::Vote;
use super::record::Record;
use super::sets::Set;
use crate::comm::{Comm, Side};
use crate::datatype::BufferMut;
use crate::engine::service::Promise;
use crate::engine::{Fault, State};
use crate::group::{Group, Members};
use crate::matching::Context;
use crate::memory::{Id, Links, linked};
use crate::transport::Peer;

/// Set in a decision's word if some member had not acknowledged all of its deaths.
const UNACKNOWLEDGED: u64 = 1;

#[derive(Clone, Copy)]
pub enum Wish {
    /// The flags are in these four bytes, which get the result.
    Agree(BufferMut),
    /// The call holds the communicator that it makes.
    Shrink(Id<Comm>),
}

/// Why a call failed, and because of whom.
pub type Failure = (Fault, Peer);

pub struct Call {
    pub promise: Option<Promise>,
    pub wish: Wish,
    pub vote: Vote,
    /// From the decision until that has been passed on.
    pub outcome: Option<Result<(), Failure>>,
    links: Links<Self>,
}

linked!(Call);

/// Where a side's flags are in a vote. In an intracommunicator both places have them.
fn places(side: Option<Side>) -> core::ops::Range<usize> {
    side.map_or(0..2, |side| side as usize..side as usize + 1)
}

impl Call {
    pub fn new(state: &State, comm: Id<Comm>, wish: Wish, promise: Promise) -> Self {
        let mut vote = Vote { word: state.acknowledged(comm).into(), ..Vote::NONE };
        if let Wish::Agree(flags) = wish {
            let mut bytes = [0; 4];
            flags.as_buffer().pack(0, &mut bytes);
            vote.flags[places(state.comms[comm].side)].fill(u32::from_ne_bytes(bytes));
        }
        Self { promise: Some(promise), wish, vote, outcome: None, links: Links::NONE }
    }
}

impl Record {
    fn decided_deaths<'a>(&'a self, state: &'a State) -> impl Iterator<Item = (Peer, crate::engine::Death)> {
        let peers =
            self.sets.iter(Set::Decided, 0).map(|member| state.comms.peer_of_number(self.comm, member));
        peers.filter_map(|peer| Some((peer, state.death_of(peer)?)))
    }

    /// The root's decision, once all have voted.
    pub fn make_decision(&mut self, state: &mut State) -> Vote {
        self.sets.clear(Set::Decided, 0..self.size);
        self.sets.extend(Set::Decided, Set::Absent);
        // Each member's acknowledged deaths are among these, so counting them is enough.
        let is_unacknowledged = self.votes.word < self.decided_deaths(state).count() as u64;
        let word = state.comms.fresh_context().0 | if is_unacknowledged { UNACKNOWLEDGED } else { 0 };
        Vote { word, ..self.votes }
    }

    /// Gives the decision to a call.
    pub fn grant(&self, state: &mut State, wish: Wish) -> Result<(), Failure> {
        let Vote { flags, word } = self.decision;
        match wish {
            Wish::Agree(into) => {
                into.unpack(0, &flags[1 - places(state.comms[self.comm].side).start].to_ne_bytes());
                let latest = self.decided_deaths(state).max_by_key(|(_, death)| death.turn);
                let culprit = latest.filter(|_| word & UNACKNOWLEDGED != 0);
                culprit.map_or(Ok(()), |(peer, death)| Err((Fault::Lost(death.loss), peer)))
            }
            Wish::Shrink(new) => {
                self.shrink(state, new, Context(word)).map_err(|_| (Fault::HeapFull, state.me()))
            }
        }
    }

    fn shrink(&self, state: &mut State, new: Id<Comm>, context: Context) -> crate::Result<()> {
        let comm = &state.comms[self.comm];
        let (side, far) = (comm.side, (comm.targets, comm.first_target()));
        let local = self.survivors(state, (comm.local, comm.first_local()))?;
        let targets = if side.is_some() { self.survivors(state, far) } else { Ok(state.hold_group(local)) };
        let targets = targets.inspect_err(|_| state.release_group(local))?;
        state.set_groups(new, local, targets, side);
        state.open(new, context);
        Ok(())
    }

    /// Those of a group, whose members are numbered from `first`, that the decision has present.
    fn survivors(&self, state: &mut State, (group, first): (Id<Group>, u32)) -> crate::Result<Id<Group>> {
        let numbered = (first..).zip(state.comms.groups[group].members.iter());
        let present = numbered.filter(|&(member, _)| !self.sets.contains(Set::Decided, member));
        let members = Members::collect(&mut state.heap, present.map(|(_, peer)| peer));
        state.add_group(members)
    }
}
