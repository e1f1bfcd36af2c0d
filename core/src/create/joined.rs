//! Communicators whose members have been told of each other by the runtime, as those of two jobs are.
//!
//! Making one takes no message. Every member gives the same groups and the same *nonce*, a number that one
//! of them drew at random, from which the context follows.

use crate::comm::{CommId, Side};
use crate::engine::State;
use crate::group::Members;
use crate::matching::{Context, ContextKind};
use crate::transport::{Peer, Transport};
use crate::{Argument, Engine, Error, GroupId, Rank, Result, Tag};

/// The finaliser of SplitMix64, over one more word.
fn mix(hash: u64, word: u64) -> u64 {
    let mixed = (hash ^ word).wrapping_add(0x9e37_79b9_7f4a_7c15);
    let mixed = (mixed ^ mixed >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ mixed >> 31
}

impl State<'_> {
    /// A nonce on which processes agree with no message, if they give the same arguments.
    pub(super) fn nonce_for(&self, comm: CommId, tag: Tag, members: impl Iterator<Item = Peer>) -> u64 {
        let start = mix(self.comms[comm.0].context(ContextKind::Bridge).0, tag.0.into());
        members
            .map(|peer| self.name_of(peer))
            .fold(start, |hash, name| mix(mix(hash, name.job), name.rank.0.into()))
    }
}

impl<T: Transport> Engine<'_, T> {
    /// A communicator that cannot be used until it is [opened](Self::open_comm), but already keeps its
    /// members from being dropped. Errors on it are fatal if they are on `like`.
    ///
    /// With no `high` group it is an intracommunicator. This process must be in one of the groups.
    pub fn reserve_comm(&mut self, like: CommId, low: &[Peer], high: &[Peer]) -> Result<CommId> {
        let state = &mut self.state;
        let errors_are_fatal = state.comms.get(like)?.errors_are_fatal;
        let (local, targets, side) = match (low.contains(&state.me()), high.is_empty()) {
            (true, true) => (low, low, None),
            (true, false) => (low, high, Some(Side::Low)),
            (false, _) => (high, low, Some(Side::High)),
        };
        let is_known = |&peer: &Peer| state.is_known(peer);
        if targets.is_empty() || !local.contains(&state.me()) || !low.iter().chain(high).all(is_known) {
            let rule = "the members must be known peers, and this process one of them";
            return Err(Error::invalid(Argument::Group, rule));
        }
        let members = Members::collect(&mut state.heap, local.iter().copied());
        let local = state.add_group(members)?;
        let targets = match side {
            None => Ok(state.hold_group(local)),
            Some(_) if targets.iter().any(|&peer| state.comms.groups[local].members.contains(peer)) => {
                Err(Error::invalid(Argument::Communicator, "the two groups must have no process in common"))
            }
            Some(_) => {
                let members = Members::collect(&mut state.heap, targets.iter().copied());
                state.add_group(members)
            }
        };
        let targets = targets.inspect_err(|_| state.release_group(local))?;
        let new = state
            .comms
            .add_pending()
            .inspect_err(|_| [local, targets].into_iter().for_each(|group| state.release_group(group)))?;
        state.comms[new].errors_are_fatal = errors_are_fatal;
        state.allow_intercommunicators();
        state.set_groups(new, local, targets, side);
        Ok(CommId(new))
    }

    /// Opens a [reserved](Self::reserve_comm) communicator. All members give the same `nonce`, which no
    /// other communicator of theirs has.
    pub fn open_comm(&mut self, comm: CommId, nonce: u64) -> Result<()> {
        self.state.comms.get(comm)?;
        if self.state.comms.get_made(comm).is_ok() {
            return Err(Error::invalid(Argument::Communicator, "the communicator is open already"));
        }
        // Its members may have been renewed since it was reserved, and opening it looks at them again.
        self.state.comms[comm.0].death = None;
        self.state.open(comm.0, Context::from_nonce(nonce));
        Ok(())
    }

    /// This process and another, in an order that both agree on.
    fn in_order_with(&self, peer: Peer) -> [Peer; 2] {
        let me = self.state.me();
        if self.state.name_of(me) < self.state.name_of(peer) { [me, peer] } else { [peer, me] }
    }

    /// An intercommunicator between this process and one other: the way for the leaders of two jobs to
    /// reach each other for a [`bridge`](Self::bridge). Both give the same `nonce`, drawn at random.
    pub fn pair_with(&mut self, peer: Peer, nonce: u64) -> Result<CommId> {
        let pair = self.in_order_with(peer);
        let comm = self.reserve_comm(CommId::SELF, &pair[..1], &pair[1..])?;
        self.open_comm(comm, nonce).map(|()| comm)
    }

    /// The same with rank `other` of `over`, where both give the same tag. Its messages meet no others.
    pub fn pair_over(&mut self, over: CommId, other: Rank, tag: Tag) -> Result<CommId> {
        let peer = self.peer(over, other)?;
        self.pair_with(peer, self.state.nonce_for(over, tag, self.in_order_with(peer).into_iter()))
    }

    /// The same with rank `other` of a group.
    pub fn pair_in_group(&mut self, group: GroupId, other: Rank, tag: Tag, salt: u64) -> Result<CommId> {
        let members = self.state.group(group)?;
        if other.0 >= members.len() {
            return Err(Error::NoSuchRank { rank: other, size: members.len() });
        }
        let peer = members.peer(other.0);
        self.pair_with(
            peer,
            self.state.nonce_for(CommId::SELF, tag, self.in_order_with(peer).into_iter()) ^ salt,
        )
    }

    /// The members of a communicator; for an intercommunicator, those on this side.
    pub fn members(&self, comm: CommId) -> Result<impl Iterator<Item = Peer>> {
        Ok(self.state.comms.groups[self.state.comms.get(comm)?.local].members.iter())
    }

    /// Whether any member of a communicator, on either side, is of another job.
    pub fn spans_jobs(&self, comm: CommId) -> Result<bool> {
        let (comms, job_size) = (&self.state.comms, self.state.job.size);
        let comm = comms.get(comm)?;
        Ok(![comm.local, comm.targets].iter().all(|&group| comms.groups[group].members.are_below(job_size)))
    }

    /// Whether a peer of another job is in any communicator, even one that only pending operations still keep.
    pub fn is_member(&self, peer: Peer) -> bool {
        self.state.peers.is_held(peer)
    }
}
