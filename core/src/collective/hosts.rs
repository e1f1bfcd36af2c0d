//! Collectives for ranks on several hosts. Each host has a *leader*, which alone talks to other hosts:
//! the root on its own host, and elsewhere the lowest rank.
//!
//! They are reached only through what [`Engine::set_hosts`] installs, so a program that does not call it
//! links none of them.

use super::broadcast::{barrier, broadcast_claimed, broadcast_small, report_up};
use super::reduce::{all_reduce, crowded_all_reduce, reduce};
use super::reducer::{Goal, Reducer};
use super::team::set_total_bytes;
use super::{Collective, Combiner, Parts, Reduction, Team, all_gather, scratch, settle, with};
use crate::comm::CommId;
use crate::datatype::{Buffer, BufferMut};
use crate::engine::{Across, Hosts, Launch, Run, State};
use crate::engine::{Arithmetic, ElementsMut};
use crate::group::Group;
use crate::group::{Host, Placement, Step};
use crate::memory::Id;
use crate::transport::Transport;
use crate::{Argument, Engine, Error, RequestId, Result};

/// A team's numbers from here on are places in [`Placement::ranks`].
const BY_PLACE: u32 = 1 << 30;
/// And from here on, the leaders of hosts.
const BY_HOST: u32 = 1 << 31;

/// Beyond this, bytes cost more than messages do, and pieces are not worth bringing together.
const MAX_POOLED_BYTES: u32 = 64 << 10;

impl<T: Transport> Engine<'_, T> {
    /// Says which ranks of the job share a host: those with the same number here. Barrier, broadcast,
    /// reductions and allgather then cross between hosts once for each host instead of each rank.
    ///
    /// Every rank must give the same numbers, once, before its first collective. They take about 16 bytes
    /// of heap for each rank, and as much again for each other group that runs such collectives.
    pub fn set_hosts(&mut self, hosts: &[u32]) -> Result<()> {
        let state = &mut self.state;
        if hosts.len() != state.job.size as usize || state.algorithms.hosts.is_some() {
            return Err(Error::invalid(
                Argument::Other,
                "give the hosts once, with one for each rank of the job",
            ));
        }
        if hosts.iter().all(|&host| host == hosts[0]) {
            return Ok(());
        }
        let ids = state.heap.lease(hosts.len(), |rank| hosts[rank]).ok_or(state.heap_full())?;
        state.algorithms.hosts = Some(Hosts {
            ids,
            spans_hosts,
            member: |run, number| run.placed_member(number),
            launch,
            restore: Placement::restore,
        });
        spans_hosts(state, CommId::WORLD).map(drop)
    }
}

impl State<'_> {
    /// The lowest world rank on this rank's host, if that tells the hosts of a communicator apart.
    pub(crate) fn host_in(&self, comm: CommId) -> Result<u32> {
        let comm = self.comms.get(comm)?;
        let is_ours = |group: Id<Group>| self.comms.groups[group].members.are_below(self.job.size);
        if !(is_ours(comm.local) && is_ours(comm.targets)) {
            return Err(Error::invalid(Argument::Communicator, "the hosts of another job are not known"));
        }
        let lowest = |ids: &[u32]| ids.iter().position(|&id| id == ids[self.job.rank.index()]);
        Ok(self.algorithms.hosts.as_ref().and_then(|hosts| lowest(&hosts.ids)).unwrap_or(0) as u32)
    }
}

/// Works out the placement of a communicator's group, the first time.
fn spans_hosts(state: &mut State, comm: CommId) -> Result<bool> {
    let comm = state.comms.get_open(comm)?;
    let (group, size, me) = (comm.local, comm.size, comm.rank.0);
    let Some(Hosts { ids, .. }) = state.algorithms.hosts.as_ref().filter(|_| comm.side.is_none() && size > 2)
    else {
        return Ok(false);
    };
    let Group { members, placement, .. } = &mut state.comms.groups[group];
    if placement.is_empty() {
        // The hosts of other jobs are not known, so a group with such members counts as on one.
        let is_known = members.are_below(ids.len() as u32);
        let host_of = |rank| if is_known { ids[members.peer(rank).index()] } else { 0 };
        let Some(made) = Placement::new(&mut state.heap, size, me, host_of) else {
            return Err(state.heap_full());
        };
        *placement = made;
    }
    Ok(!placement[0].hosts.is_empty())
}

fn launch(collective: Collective, across: &Across) -> Result<RequestId> {
    let collective = collective.wide();
    match *across {
        Across::Barrier => collective.launch(|sides| barrier_by_hosts(sides.local)),
        Across::Broadcast(data, root) => {
            collective.launch(move |sides| broadcast_by_hosts(sides.local, root, data))
        }
        Across::Reduce(reduction, root) => {
            collective.launch(move |sides| reduce_by_hosts(sides.local, root, reduction))
        }
        Across::AllGather(mine, all) => {
            collective.launch(move |sides| all_gather_by_hosts(sides.local, mine, all))
        }
    }
}

impl Collective<'_, '_> {
    /// How to launch it, if its communicator has several hosts and some of them several ranks.
    #[inline]
    pub(super) fn by_hosts(&mut self) -> Result<Option<Launch>> {
        let Some(Hosts { spans_hosts, launch, .. }) = self.state.algorithms.hosts else { return Ok(None) };
        Ok(spans_hosts(self.state, self.comm)?.then_some(launch))
    }
}

impl Run<'_, '_> {
    fn group(&self) -> Id<Group> {
        self.state.comms[self.comm()].local
    }

    fn placement(&self) -> &Placement {
        &self.state.comms.groups[self.group()].placement[0]
    }

    fn host_of(&self, rank: u32) -> u32 {
        let peer = self.state.comms.groups[self.group()].members.peer(rank);
        self.placement()
            .host_with(self.state.algorithms.hosts.as_ref().map_or(0, |hosts| hosts.ids[peer.index()]))
    }

    /// The member that a team's number stands for.
    #[cfg_attr(feature = "fast", inline(always))]
    pub(super) fn member(&mut self, number: u32) -> u32 {
        match self.state.algorithms.hosts {
            Some(Hosts { member, .. }) if number >= BY_PLACE => member(self, number),
            _ => number,
        }
    }

    fn placed_member(&mut self, number: u32) -> u32 {
        match (number.checked_sub(BY_HOST), self.task().root) {
            (None, _) => self.placement().ranks[(number - BY_PLACE) as usize],
            (Some(host), Some((roots_host, root))) if host == roots_host => root,
            (Some(host), _) => self.placement().ranks_on(host)[0],
        }
    }
}

fn look_up<R>(read: impl Fn(&Placement) -> R) -> impl Future<Output = R> {
    with(move |run| read(run.placement()))
}

/// One rank's view of a collective in two levels.
#[derive(Clone, Copy)]
struct Levels {
    /// The ranks on this host.
    near: Team,
    /// The one among them that leads.
    leader: u32,
    /// The leaders, as this host's leader sees them.
    far: Team,
    /// The root's host.
    root: Option<u32>,
}

impl Levels {
    fn new(team: Team, root: Option<u32>) -> impl Future<Output = Self> {
        with(move |run| {
            let (host, root) = (run.host_of(team.me), root.map(|root| (run.host_of(root), root)));
            run.task().root = root;
            let placement = run.placement();
            let (first, size) = (placement.hosts[host as usize].first_rank, placement.ranks_on(host).len());
            let mut far = team.with_members(BY_HOST, placement.hosts.len() as u32 - 1, host);
            far.crowded = false;
            Self {
                near: team.with_members(BY_PLACE + first, size as u32, placement.index_on(host, team.me)),
                leader: root.filter(|root| root.0 == host).map_or(0, |root| placement.index_on(host, root.1)),
                far,
                root: root.map(|root| root.0),
            }
        })
    }

    fn leads(self) -> bool {
        self.near.me == self.leader
    }

    /// Sends the leader a block, which it puts in that rank's slot.
    async fn collect_near(self, mine: Buffer, slots: BufferMut) {
        let slot = |rank: u32| slots.window(u64::from(rank) * mine.len(), mine.len());
        if self.leads() {
            slot(self.leader).copy_from(&mine);
            for rank in (0..self.near.size).filter(|&rank| rank != self.leader) {
                self.near.receive(rank, slot(rank)).await;
            }
        } else {
            self.near.send(self.leader, mine).await;
        }
        settle().await;
    }

    /// Brings the slots of all hosts to the root's, or else to each. `first` says where a host's slots
    /// begin; in `slots`, this host's come first and the rest follow round a ring. Cost: ⌈log₂ hosts⌉
    /// rounds at most, with one message from each host.
    async fn pool(self, slots: BufferMut, each: u64, first: fn(&Host) -> u32) {
        let far = self.far;
        let run = move |distance: u32, hosts: u32| {
            look_up(move |placement| {
                let at = |host: u32| u64::from(first(&placement.hosts[host as usize]));
                let offset = |distance: u32| match (far.me + distance).checked_sub(far.size) {
                    Some(host) => at(far.size) + at(host) - at(far.me),
                    None => at(far.me + distance) - at(far.me),
                };
                slots.window(offset(distance) * each, (offset(distance + hosts) - offset(distance)) * each)
            })
        };
        if let Some(root) = self.root {
            let tree = far.latency_tree(root);
            for child in tree.children(far.me) {
                far.receive(child, run(tree.place(child) - tree.place(far.me), tree.span(child)).await).await;
            }
            settle().await;
            if let Some(parent) = tree.parent(far.me) {
                far.send(parent, run(0, tree.span(far.me)).await.as_buffer()).await;
            }
            return;
        }
        let mut have = 1;
        while have < far.size {
            let hosts = have.min(far.size - have);
            far.send(far.before(have), run(0, hosts).await.as_buffer()).await;
            far.receive(far.after(have), run(have, hosts).await).await;
            settle().await;
            have += hosts;
        }
    }
}

async fn barrier_by_hosts(team: Team) {
    let levels = Levels::new(team, None).await;
    report_up(levels.near).await;
    if levels.leads() {
        barrier(levels.far).await;
    }
    broadcast_small(levels.near, 0, BufferMut::EMPTY).await;
}

async fn broadcast_by_hosts(team: Team, root: u32, data: BufferMut) {
    let levels = Levels::new(team, Some(root)).await;
    set_total_bytes(data.len()).await;
    if levels.leads() {
        broadcast_claimed(levels.far, levels.root.unwrap_or(0), data).await;
    }
    broadcast_claimed(levels.near, levels.leader, data).await;
}

/// Where the blocks together exceed a segment, the leaders only show that the ranks agree on the size.
async fn all_gather_by_hosts(team: Team, mine: Option<Buffer>, all: BufferMut) {
    let (levels, blocks) = (Levels::new(team, None).await, Parts::even(all, team.size));
    let own = blocks.get(team.me);
    if let Some(mine) = mine {
        team.copy(mine, own).await;
    }
    set_total_bytes(own.len()).await;
    let each = if all.len() <= team.segment.into() { own.len() } else { 0 };
    let slots = scratch(if levels.leads() { each * u64::from(team.size) } else { 0 }).await;
    levels.collect_near(own.window(0, each).as_buffer(), slots).await;
    if levels.leads() {
        levels.pool(slots, each, |host| host.first_rank).await;
        look_up(|placement| {
            let (before, after) =
                placement.ranks.split_at(placement.hosts[levels.far.me as usize].first_rank as usize);
            for (slot, &rank) in (0..).zip(after.iter().chain(before)) {
                blocks.get(rank).copy_from(&slots.window(slot * each, each).as_buffer());
            }
        })
        .await;
    }
    if each == own.len() {
        broadcast_small(levels.near, 0, all).await
    } else {
        all_gather(team, blocks).await
    }
}

/// An inexact reduction of much data goes as on one host, which spreads its bytes over all links. The
/// leaders then only show that the ranks agree on the size.
async fn reduce_by_hosts(team: Team, root: Option<u32>, reduction: Reduction) {
    let (levels, Reduction { arithmetic, input, output }) = (Levels::new(team, root).await, reduction);
    let (is_regular, most_slots) = look_up(|placement| (placement.is_regular, placement.most_slots)).await;
    set_total_bytes(reduction.bytes()).await;
    if is_regular || matches!(arithmetic.combiner, Combiner::Kernel(kernel) if kernel.is_exact()) {
        reduce_in_levels(levels, reduction).await;
    } else if reduction.bytes() <= (team.segment.min(MAX_POOLED_BYTES) / most_slots).into() {
        reduce_pieces(levels, reduction, input.count).await;
    } else {
        reduce_pieces(levels, reduction, 0).await;
        return match root {
            Some(root) => reduce(team, root, reduction).await,
            None if team.crowded => crowded_all_reduce(team, reduction).await,
            None => all_reduce(team, reduction).await,
        };
    }
    if root.is_none() {
        broadcast_claimed(
            levels.near,
            0,
            arithmetic.buffer_mut(arithmetic.part_mut(output, (0, input.count))),
        )
        .await;
    }
}

/// Reduces each segment within the hosts and then among them, into the root's output or every leader's.
async fn reduce_in_levels(levels: Levels, reduction: Reduction) {
    let arithmetic = reduction.arithmetic;
    let mut near = Reducer::new(levels.near, Goal::Root(levels.leader), &reduction).await;
    let mut far = None;
    if levels.leads() {
        far = Some(Reducer::new(levels.far, levels.root.map_or(Goal::All, Goal::Root), &reduction).await);
    }
    let has_output = levels.root.is_none_or(|root| root == levels.far.me && levels.leads());
    let spare = arithmetic.scratch(if has_output { 0 } else { near.per_segment }).await;
    for segment in near.segments(&reduction) {
        near.begin(
            &reduction,
            segment,
            if has_output { arithmetic.part_mut(reduction.output, segment) } else { spare },
        );
        near.reduce().await;
        let Some(far) = &mut far else { continue };
        (far.mine, far.out) = (near.out.0, near.out);
        far.reduce().await;
    }
}

/// Reduces the first `len` elements in the order of one host, into the root's output or every leader's.
/// Each leader makes its host's pieces and passes them on together.
async fn reduce_pieces(levels: Levels, Reduction { arithmetic, input, output }: Reduction, len: u64) {
    let mine = arithmetic.buffer(arithmetic.part(input, (0, len)));
    if !levels.leads() {
        return levels.collect_near(mine, BufferMut::EMPTY).await;
    }
    let first_piece = |host: u32| look_up(move |placement| placement.hosts[host as usize].first_piece);
    let (own, pieces) = (first_piece(levels.far.me).await, first_piece(levels.far.size).await);
    let slots = arithmetic.scratch(u64::from(pieces.max(levels.near.size)) * len).await;
    let slot = move |index: u32| arithmetic.part_mut(slots, (u64::from(index) * len, len));
    levels.collect_near(mine, arithmetic.buffer_mut(slots)).await;
    follow(arithmetic, |placement| &placement.near_steps, slot).await;
    look_up(|placement| {
        (0..).zip(&*placement.near_pieces).for_each(|(to, &from)| arithmetic.copy(slot(from).0, slot(to)))
    })
    .await;
    levels.pool(arithmetic.buffer_mut(slots), mine.len(), |host| host.first_piece).await;
    if levels.root.is_none_or(|root| root == levels.far.me) {
        let result = follow(
            arithmetic,
            |placement| &placement.far_steps,
            |piece| slot((piece + pieces - own) % pieces),
        );
        arithmetic.copy(result.await.0, output);
    }
}

/// Takes the steps, and returns the slot that the last one wrote.
async fn follow(
    arithmetic: Arithmetic,
    steps: fn(&Placement) -> &[Step],
    slot: impl Fn(u32) -> ElementsMut,
) -> ElementsMut {
    let (mut taken, mut result) = (0, slot(0));
    while let Some([left, right]) = look_up(|placement| steps(placement).get(taken).copied()).await {
        (taken, result) = (taken + 1, slot(left));
        arithmetic.combine(result.0, slot(right), false, result).await;
    }
    result
}
