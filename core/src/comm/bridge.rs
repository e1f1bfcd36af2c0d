//! Intercommunicators: two groups, introduced to each other by their leaders.

use super::create::{set_word, word};
use super::{Comm, CommId, Creation, Side};
use crate::collective::{Team, attempt, broadcast, scratch, settle, with};
use crate::datatype::BufferMut;
use crate::engine::{Incoming, Outgoing, State};
use crate::group::Members;
use crate::matching::{Context, Key, Lane};
use crate::memory::Id;
use crate::transport::{Peer, Transport};
use crate::wire::Envelope;
use crate::{Argument, Engine, Error, PeerName, Rank, Result, Tag};

/// How a leader reaches the other.
#[derive(Clone, Copy)]
struct Bridge {
    comm: CommId,
    far_leader: Rank,
    tag: Tag,
}

impl Bridge {
    async fn swap(self, ours: BufferMut, theirs: BufferMut) {
        attempt(|run| {
            let Some((peer, key)) = run.state.comms.destination(self.comm, self.far_leader, self.tag)? else {
                return Err(Error::NoSuchRank {
                    rank: self.far_leader,
                    size: run.state.comms[self.comm.0].target_size,
                });
            };
            let key = Key { context: key.context.lane(Lane::Bridge), ..key };
            // The task's own communicator outlives the steps, which the bridge need not.
            let comm = run.state.requests[run.id].comm.unwrap_or(self.comm.0);
            run.send(&Outgoing {
                comm,
                peer,
                envelope: Envelope { key, claim: ours.len() },
                data: ours.as_buffer(),
            });
            let envelope = Envelope { key: Key { source: self.far_leader, ..key }, claim: theirs.len() };
            run.receive(Incoming { comm, peer, envelope, into: theirs });
            Ok(())
        })
        .await;
        settle().await;
    }
}

fn write_names(state: &State, comm: Id<Comm>, names: BufferMut) {
    for (rank, peer) in (0..).zip(state.comms.targets(comm).iter()) {
        let name = state.name_of(peer);
        set_word(names, 2 * rank, name.job);
        set_word(names, 2 * rank + 1, name.rank.0.into());
    }
}

fn read_names(state: &mut State, comm: Id<Comm>, names: BufferMut) -> Result<Option<Members>> {
    let name = |rank: usize| PeerName {
        job: word(names, 2 * rank as u32),
        rank: Rank(word(names, 2 * rank as u32 + 1) as u32),
    };
    let mut peers =
        state.heap.lease(names.len() as usize / 16, |_| state.job.rank.0).ok_or(state.heap_full())?;
    let found = peers.iter_mut().enumerate().try_for_each(|(rank, slot)| {
        let stranger =
            Error::invalid(Argument::Group, "the far group has a process whose job has not joined this one");
        let peer = state.peer_named(name(rank)).ok_or(stranger)?;
        *slot = peer.0;
        let overlap = Error::invalid(Argument::Communicator, "the two groups must have no process in common");
        if state.comms.targets(comm).contains(peer) { Err(overlap) } else { Ok(()) }
    });
    let members = found.map(|()| Members::collect(&mut state.heap, peers.iter().map(|&peer| Peer(peer))));
    state.heap.restore(peers);
    members
}

async fn connect(team: Team, local: Id<Comm>, new: Id<Comm>, leader: u32, bridge: Bridge) {
    // Our context and size, then theirs.
    let header = scratch(32).await;
    if team.me == leader {
        set_word(header, 0, with(|run| run.state.comms.fresh_context()).await.0);
        set_word(header, 1, team.size.into());
        bridge.swap(header.window(0, 16), header.window(16, 16)).await;
    }
    broadcast(team, leader, header).await;
    let theirs = scratch(word(header, 3).saturating_mul(16)).await;
    if team.me == leader {
        let ours = scratch(16 * u64::from(team.size)).await;
        with(|run| write_names(run.state, local, ours)).await;
        bridge.swap(ours, theirs).await;
    }
    broadcast(team, leader, theirs).await;
    attempt(|run| {
        let state = &mut *run.state;
        let members = read_names(state, local, theirs)?;
        let (targets, local) = (state.add_group(members)?, state.hold_group(state.comms[local].local));
        let (ours, theirs) = (word(header, 0), word(header, 2));
        state.seat(new, local, targets, Some(Side::new(ours >= theirs)));
        state.open(new, Context(ours.min(theirs)));
        Ok(())
    })
    .await;
}

impl<T: Transport> Engine<'_, T> {
    /// An intercommunicator between this process and one other, made without a message: the way for the
    /// leaders of two jobs to reach each other for a [`bridge`](Self::bridge). Both give the same `nonce`,
    /// drawn at random.
    pub fn pair_with(&mut self, peer: Peer, nonce: u64) -> Result<CommId> {
        let state = &mut self.state;
        let (near, far) = (state.name_of(state.me()), state.name_of(peer));
        if near == far || state.peer_named(far) != Some(peer) {
            return Err(Error::invalid(
                Argument::Rank,
                "only another process that is known can be paired with",
            ));
        }
        let new = state.add_unborn()?;
        let targets =
            state.add_group(Some(Members::range(peer.0, 1))).inspect_err(|_| state.free_comm(new))?;
        let local = state.hold_group(state.comms[CommId::SELF.0].local);
        state.seat(new, local, targets, Some(Side::new(near > far)));
        // The top bit keeps it apart from the predefined contexts.
        state.open(new, Context(nonce.wrapping_mul(Context::STEP) | 1 << 63));
        Ok(CommId(new))
    }

    /// Starts to make an intercommunicator between `local` and another group that does the same. The last
    /// three arguments count only on the leader, and say how it reaches the other group's.
    pub fn bridge(
        &mut self,
        local: CommId,
        leader: Rank,
        over: CommId,
        far_leader: Rank,
        tag: Tag,
    ) -> Result<Creation> {
        let &Comm { rank, size, .. } = self.state.comms.get_intra(local)?;
        if leader.0 >= size {
            return Err(Error::NoSuchRank { rank: leader, size });
        }
        if rank == leader {
            self.state.comms.destination(over, far_leader, tag)?;
        }
        let bridge = Bridge { comm: over, far_leader, tag };
        self.create(local, |engine, new| {
            engine.collective(local).launch(move |sides| connect(sides.all(), local.0, new, leader.0, bridge))
        })
    }
}
