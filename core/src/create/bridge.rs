//! Intercommunicators: two groups, introduced to each other by their leaders.

use super::{Creation, set_word, word};
use crate::collective::{Team, attempt, broadcast, scratch, settle, with};
use crate::comm::{Comm, CommId, Side};
use crate::datatype::BufferMut;
use crate::engine::{Incoming, Outgoing, State};
use crate::group::Members;
use crate::matching::{Context, ContextKind, Key};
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
    /// Whether to make nothing if the groups span jobs.
    is_within_job: bool,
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
            let key = Key { context: key.context.of_kind(ContextKind::Bridge), ..key };
            // The task's own communicator outlives the steps, which the bridge need not.
            let comm = run.comm();
            run.send(Outgoing {
                comm,
                peer,
                envelope: Envelope { key, total_bytes: ours.len() },
                data: ours.as_buffer(),
            });
            let envelope =
                Envelope { key: Key { source: self.far_leader, ..key }, total_bytes: theirs.len() };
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
        let is_ours = |rank| word(theirs, 2 * rank) == state.job.id;
        let is_one_job = || {
            state.comms.targets(local).are_below(state.job.size) && (0..word(header, 3) as u32).all(is_ours)
        };
        if bridge.is_within_job && !is_one_job() {
            return Ok(());
        }
        state.allow_intercommunicators();
        let members = read_names(state, local, theirs)?;
        let (targets, local) = (state.add_group(members)?, state.hold_group(state.comms[local].local));
        let (ours, theirs) = (word(header, 0), word(header, 2));
        state.set_groups(new, local, targets, Some(if ours >= theirs { Side::High } else { Side::Low }));
        state.open(new, Context(ours.min(theirs)));
        Ok(())
    })
    .await;
}

impl<T: Transport> Engine<'_, T> {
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
        self.start_bridge(local, leader, Bridge { comm: over, far_leader, tag, is_within_job: false })
    }

    /// The same, but if the groups are not all of one job, it leaves every member out. They may not all know
    /// each other then, and it is for the runtime to introduce them.
    pub fn bridge_within_job(
        &mut self,
        local: CommId,
        leader: Rank,
        over: CommId,
        far_leader: Rank,
        tag: Tag,
    ) -> Result<Creation> {
        self.start_bridge(local, leader, Bridge { comm: over, far_leader, tag, is_within_job: true })
    }

    fn start_bridge(&mut self, local: CommId, leader: Rank, bridge: Bridge) -> Result<Creation> {
        let &Comm { rank, size, .. } = self.state.comms.get_intra(local)?;
        if leader.0 >= size {
            return Err(Error::NoSuchRank { rank: leader, size });
        }
        if rank == leader {
            self.state.comms.destination(bridge.comm, bridge.far_leader, bridge.tag)?;
        }
        self.create(local, |engine, new| {
            engine.collective(local).launch(move |sides| connect(sides.all(), local.0, new, leader.0, bridge))
        })
    }
}
