//! Communicators: a group, or two, with a context of their own.
//!
//! A context is a 64-bit number that one member draws from a range that only it uses: the job's id plus
//! its rank's share of all numbers. Within a job no two are ever alike, and nobody has to agree on
//! anything: that member simply tells the others.
//!
//! Collectives address members by *number*. In an intracommunicator that is the rank; in an
//! intercommunicator the two groups are numbered through, the low one first.

mod graph;
mod grid;
mod topology;

use core::mem;
use core::ops::{Index, IndexMut};

pub use graph::{Edge, Graph, Neighbors};
pub use grid::{Axis, Grid, balance_dimensions};
pub(crate) use topology::Shape;
pub use topology::Topology;

use crate::error::Resource;
use crate::group::{Group, GroupId, Members};
use crate::matching::{Context, ContextKind, Key};
use crate::memory::{Arena, Heap, Id, Lease, Pool};
use crate::transport::{Loss, Peer, Region};
use crate::{Argument, Error, Job, Limits, Rank, Result, Tag};

crate::public_id! {
    /// Names a communicator of one [`Engine`](crate::Engine).
    CommId(Comm)
}

impl CommId {
    /// All ranks of the job.
    pub const WORLD: Self = Self(Id::first(0));
    /// This process alone.
    pub const SELF: Self = Self(Id::first(1));
}

const PREDEFINED_CONTEXTS: [Context; 2] = [Context(0), Context(Context::STEP)];
const SCATTERED: u32 = u32::MAX;
const STILL_PENDING: Error =
    Error::invalid(Argument::Communicator, "the communicator is still being made; wait for that first");

/// The bit that sets the tags of persistent collectives apart.
pub(crate) const PERSISTENT_TAG: u32 = 1 << 30;

/// One of an intercommunicator's two groups. The low one's members are numbered first.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    Low,
    High,
}

/// Where buffered sends are copied to.
pub(crate) struct Attached {
    /// The user's memory, and where it was; or none, for the engine's heap.
    pub lent: Option<(Heap<'static>, Region)>,
    pub pending: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Life {
    /// Its constructor has not given it a context.
    Pending,
    Open,
    Revoked,
    /// The user has freed it, and pending operations keep it.
    Freed,
}

/// What recovery has done to a communicator.
#[derive(Default)]
pub(crate) struct Health {
    pub is_revoked: bool,
    /// Its collectives no longer get the chance to end without a dead member.
    pub is_overdue: bool,
    /// Whether all of its dead have been acknowledged.
    pub is_acknowledged: bool,
    /// The last turn on the list of the dead that has been.
    pub acknowledged_until: u32,
    /// The context of the communicator with which it is revoked.
    pub follows: Option<Context>,
}

pub(crate) struct Comm {
    context: Context,
    pub rank: Rank,
    pub size: u32,
    /// How many ranks can be sent to: none unless it is open.
    reach: u32,
    /// The peer of target 0 if the others follow it in order, or `SCATTERED`.
    first_peer: u32,
    pub local: Id<Group>,
    /// The far group of an intercommunicator, or else the same as `local`.
    pub targets: Id<Group>,
    pub target_size: u32,
    /// Only for an intercommunicator.
    pub side: Option<Side>,
    /// Whether its collectives should save wake-ups. Never if it spans jobs, which need not agree on that.
    pub crowded: bool,
    life: Life,
    /// The user, and each pending operation.
    pub ref_count: u32,
    /// How many collectives have been made on it.
    sequence: u32,
    pub shape: Shape,
    pub attached: Lease<Attached>,
    /// The anchor of its session.
    #[cfg(feature = "fast")]
    pub session: Option<Id<Comm>>,
    /// A member that went without a goodbye: one that has not been acknowledged, if there is one.
    pub death: Option<(Peer, Loss)>,
    pub health: Health,
    /// Something waits for any of its members, so the next check should ask after them.
    pub awaited: bool,
    next_to_check: u32,
    pub errors_are_fatal: bool,
    pub has_failed: bool,
    /// A rank whose failure ended all its collectives.
    pub broken_by: Option<Rank>,
}

impl Comm {
    fn pending() -> Self {
        Self {
            context: Context(0),
            rank: Rank(0),
            size: 0,
            reach: 0,
            first_peer: SCATTERED,
            local: GroupId::EMPTY.0,
            targets: GroupId::EMPTY.0,
            target_size: 0,
            side: None,
            crowded: false,
            life: Life::Pending,
            ref_count: 1,
            sequence: 0,
            shape: Shape::None,
            attached: Lease::default(),
            #[cfg(feature = "fast")]
            session: None,
            death: None,
            health: Health::default(),
            awaited: false,
            next_to_check: 0,
            errors_are_fatal: false,
            has_failed: false,
            broken_by: None,
        }
    }

    #[inline]
    pub fn context(&self, kind: ContextKind) -> Context {
        self.context.of_kind(kind)
    }

    /// Whether it has its groups and its context.
    #[inline]
    pub fn is_made(&self) -> bool {
        self.life != Life::Pending && self.size > 0
    }

    #[inline]
    pub fn is_freed(&self) -> bool {
        self.life == Life::Freed
    }

    #[inline]
    pub fn numbers(&self) -> u32 {
        if self.side.is_some() { self.size + self.target_size } else { self.size }
    }

    /// Whether its collectives should save wake-ups. Firmware links none that do.
    #[inline]
    pub fn is_crowded(&self) -> bool {
        !crate::SMALL_CODE && self.crowded
    }

    /// The number of local rank 0.
    #[inline]
    pub fn first_local(&self) -> u32 {
        if self.side == Some(Side::High) { self.target_size } else { 0 }
    }

    /// The number of target 0.
    #[inline]
    pub fn first_target(&self) -> u32 {
        if self.side == Some(Side::Low) { self.size } else { 0 }
    }

    /// A member's rank in its own group.
    pub fn rank_of_number(&self, number: u32) -> Rank {
        let high = self.first_local().max(self.first_target());
        Rank(number.checked_sub(high).unwrap_or(number))
    }

    /// The tag of the next collective. Persistent ones keep theirs, so they are set apart from those that come
    /// round again.
    #[inline]
    pub fn next_tag(&self, persistent: bool) -> Tag {
        Tag(self.next_turn() | if persistent { PERSISTENT_TAG } else { 0 })
    }

    #[inline]
    pub fn take_turn(&mut self, does: bool) {
        self.sequence = self.sequence.wrapping_add(does.into());
    }

    /// How many collectives have been made on it, as far as their tags can tell.
    pub fn next_turn(&self) -> u32 {
        self.sequence % PERSISTENT_TAG
    }

    /// How many collectives ago the one with this tag was made, unless it is persistent or still to come.
    pub fn age(&self, tag: Tag) -> Option<u32> {
        let age = self.sequence.wrapping_sub(tag.0) % PERSISTENT_TAG;
        (tag.0 < PERSISTENT_TAG && (1..PERSISTENT_TAG / 2).contains(&age)).then_some(age)
    }
}

pub(crate) struct Comms<'m> {
    comms: Pool<'m, Comm>,
    pub groups: Pool<'m, Group>,
    last_context: u64,
}

impl<'m> Comms<'m> {
    /// Whose buffer serves a communicator's buffered sends, unless the engine's does.
    pub fn buffer_owner(&self, id: Id<Comm>) -> Option<Id<Comm>> {
        let has_buffer = |id: &Id<Comm>| !self[*id].attached.is_empty();
        let own = Some(id).filter(has_buffer);
        #[cfg(feature = "fast")]
        let own = own.or(self[id].session.filter(has_buffer));
        own
    }

    #[cfg(feature = "fast")]
    pub fn leave_session(&mut self, anchor: Id<Comm>) {
        let mut at = None;
        while let Some(id) = self.comms.next(at) {
            self.comms[id].session.take_if(|session| *session == anchor);
            at = Some(id);
        }
    }

    const fn groups_for(limits: &Limits) -> usize {
        limits.communicators.saturating_mul(2).saturating_add(limits.groups)
    }

    pub const fn bytes_for(limits: &Limits) -> usize {
        Pool::<Comm>::bytes_for(limits.communicators)
            .saturating_add(Pool::<Group>::bytes_for(Self::groups_for(limits)))
    }

    pub fn new(arena: &mut Arena<'m>, limits: &Limits, job: &Job) -> Option<Self> {
        let share = u64::MAX / Context::STEP / u64::from(job.size);
        let mut this = Self {
            comms: Pool::new(arena, limits.communicators)?,
            groups: Pool::new(arena, Self::groups_for(limits))?,
            last_context: job.id.wrapping_add(share * u64::from(job.rank.0)).wrapping_mul(Context::STEP),
        };
        this.groups.insert(Group::new(Members::range(0, 0), 1, 0))?;
        for (context, (first, len)) in PREDEFINED_CONTEXTS.into_iter().zip([(0, job.size), (job.rank.0, 1)]) {
            let group = this.groups.insert(Group::new(Members::range(first, len), 0, 2))?;
            let comm = this.comms.insert(Comm::pending())?;
            this.set_groups(comm, Peer(job.rank.0), group, group);
            this.open(comm, context);
            this[comm].crowded = job.crowded;
        }
        Some(this)
    }

    /// How many communicators there are, and how many groups that none of them has.
    pub fn usage(&self) -> (usize, usize) {
        let has = |group| self.comms.iter().any(|(_, comm)| [comm.local, comm.targets].contains(&group));
        let groups = self.groups.iter().filter(|&(group, _)| group != GroupId::EMPTY.0 && !has(group));
        (self.comms.iter().count(), groups.count())
    }

    /// The most communicators that there have been at once.
    pub fn peak(&self) -> usize {
        self.comms.peak()
    }

    pub fn fresh_context(&mut self) -> Context {
        loop {
            self.last_context = self.last_context.wrapping_add(Context::STEP);
            if !PREDEFINED_CONTEXTS.contains(&Context(self.last_context)) {
                return Context(self.last_context);
            }
        }
    }

    /// Gives a pending communicator its groups, each with a hold of its own.
    pub fn set_groups(&mut self, id: Id<Comm>, me: Peer, local: Id<Group>, targets: Id<Group>) {
        let (comm, members, far) =
            (&mut self.comms[id], &self.groups[local].members, &self.groups[targets].members);
        (comm.local, comm.targets, comm.size, comm.target_size) = (local, targets, members.len(), far.len());
        comm.rank = members.rank_of(me).unwrap_or(Rank::NULL);
        if let Members::Range { first, step: 1, .. } = *far {
            comm.first_peer = first;
        }
    }

    pub fn open(&mut self, id: Id<Comm>, context: Context) {
        let comm = &mut self.comms[id];
        (comm.context, comm.life, comm.reach) =
            (context.of_kind(ContextKind::User), Life::Open, comm.target_size);
    }

    pub fn add_pending(&mut self) -> Result<Id<Comm>> {
        self.comms.insert(Comm::pending()).ok_or(Error::full(Resource::Communicators, self.comms.capacity()))
    }

    /// Takes it from the user. Pending operations may still keep it.
    pub fn close(&mut self, id: Id<Comm>) {
        (self.comms[id].life, self.comms[id].reach) = (Life::Freed, 0);
    }

    /// It must hold nothing any more.
    pub fn remove(&mut self, id: Id<Comm>) {
        self.comms.remove(id);
    }

    /// A communicator that the user has, though perhaps not yet for communication.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn get(&self, id: CommId) -> Result<&Comm> {
        self.comms
            .get(id.0)
            .filter(|comm| comm.life != Life::Freed)
            .ok_or(Error::Stale(Argument::Communicator))
    }

    /// One that can be used for messages and collectives.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn get_open(&self, id: CommId) -> Result<&Comm> {
        self.get(id).and_then(|comm| match comm.life {
            Life::Open => Ok(comm),
            Life::Revoked => Err(Error::Revoked),
            _ => Err(STILL_PENDING),
        })
    }

    /// The same, or one that has been revoked.
    pub fn get_made(&self, id: CommId) -> Result<&Comm> {
        self.get(id).and_then(|comm| if comm.life == Life::Pending { Err(STILL_PENDING) } else { Ok(comm) })
    }

    pub fn revoke(&mut self, id: Id<Comm>) {
        let comm = &mut self.comms[id];
        (comm.health.is_revoked, comm.reach) = (true, 0);
        if comm.life == Life::Open {
            comm.life = Life::Revoked;
        }
    }

    /// The id may be stale.
    pub fn is_revoked(&self, id: Id<Comm>) -> bool {
        self.comms.get(id).is_some_and(|comm| comm.health.is_revoked)
    }

    /// One that is not revoked, though the one that it follows is.
    pub fn unrevoked_follower(&self) -> Option<Id<Comm>> {
        let is_due = |comm: &Comm| {
            let parent = comm.health.follows.filter(|_| !comm.health.is_revoked);
            parent
                .and_then(|context| self.with_context(context))
                .is_some_and(|parent| self.is_revoked(parent))
        };
        self.comms.iter().find(|(_, comm)| is_due(comm)).map(|(id, _)| id)
    }

    pub fn next_made(&self, after: Option<Id<Comm>>) -> Option<Id<Comm>> {
        core::iter::successors(self.comms.next(after), |&id| self.comms.next(Some(id)))
            .find(|&id| self.comms[id].is_made())
    }

    pub fn capacity(&self) -> usize {
        self.comms.capacity()
    }

    pub fn get_inter(&self, id: CommId) -> Result<&Comm> {
        let intra = Error::invalid(Argument::Communicator, "the call needs an intercommunicator");
        self.get(id).and_then(|comm| comm.side.map(|_| comm).ok_or(intra))
    }

    pub fn get_intra(&self, id: CommId) -> Result<&Comm> {
        let inter = Error::invalid(Argument::Communicator, "the call does not take an intercommunicator");
        self.get_open(id).and_then(|comm| if comm.side.is_none() { Ok(comm) } else { Err(inter) })
    }

    pub fn targets(&self, id: Id<Comm>) -> &Members {
        &self.groups[self.comms[id].targets].members
    }

    #[cfg_attr(feature = "fast", inline(always))]
    pub fn target(&self, comm: &Comm, rank: u32) -> Peer {
        if comm.first_peer == SCATTERED {
            self.groups[comm.targets].members.peer(rank)
        } else {
            Peer(comm.first_peer + rank)
        }
    }

    #[cfg_attr(feature = "fast", inline(always))]
    pub fn peer_of_number(&self, id: Id<Comm>, number: u32) -> Peer {
        let comm = &self.comms[id];
        match number.wrapping_sub(comm.first_target()) {
            rank if rank < comm.target_size => self.target(comm, rank),
            _ => self.groups[comm.local].members.peer(number - comm.first_local()),
        }
    }

    pub fn number_of_peer(&self, id: Id<Comm>, peer: Peer) -> Option<u32> {
        let comm = &self.comms[id];
        let sides = [(comm.local, comm.first_local()), (comm.targets, comm.first_target())];
        sides.into_iter().find_map(|(group, first)| Some(first + self.groups[group].members.rank_of(peer)?.0))
    }

    /// Checks a send's arguments. `None` if it is to nobody.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn destination(&self, id: CommId, to: Rank, tag: Tag) -> Result<Option<(Peer, Key)>> {
        match self.plain_destination(id, to, tag) {
            None => self.expect_nobody(id, to, tag, tag <= Tag::MAX).map(|()| None),
            found => Ok(found),
        }
    }

    /// The same, with `None` for bad arguments too.
    #[cfg_attr(feature = "fast", inline(always))]
    fn plain_destination(&self, id: CommId, to: Rank, tag: Tag) -> Option<(Peer, Key)> {
        let comm = self.comms.get(id.0).filter(|comm| to.0 < comm.reach && tag <= Tag::MAX)?;
        // It is of that kind already; saying so lets the compiler drop what only other kinds need.
        Some((
            self.target(comm, to.0),
            Key { context: comm.context(ContextKind::User), source: comm.rank, tag },
        ))
    }

    /// Checks a receive's arguments. `None` if it is from nobody.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn pattern(&self, id: CommId, from: Rank, tag: Tag) -> Result<Option<(Peer, Key)>> {
        match self.plain_pattern(id, from, tag) {
            None => self.expect_nobody(id, from, tag, tag <= Tag::MAX || tag == Tag::ANY).map(|()| None),
            found => Ok(found),
        }
    }

    /// The same, with `None` for bad arguments too.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn plain_pattern(&self, id: CommId, from: Rank, tag: Tag) -> Option<(Peer, Key)> {
        let comm = self.comms.get(id.0).filter(|_| tag <= Tag::MAX || tag == Tag::ANY)?;
        let peer = match from {
            Rank(from) if from < comm.reach => self.target(comm, from),
            Rank::ANY if comm.reach > 0 => Peer(0),
            _ => return None,
        };
        Some((peer, Key { context: comm.context(ContextKind::User), source: from, tag }))
    }

    #[cold]
    fn expect_nobody(&self, id: CommId, rank: Rank, tag: Tag, tag_is_valid: bool) -> Result<()> {
        let size = self.get_open(id)?.target_size;
        match rank {
            _ if !tag_is_valid => Err(Error::BadTag(tag)),
            Rank::NULL => Ok(()),
            _ => Err(Error::NoSuchRank { rank, size }),
        }
    }

    /// Those that have their groups and their context.
    pub fn with_groups(&self) -> impl Iterator<Item = Id<Comm>> {
        self.comms.iter().filter(|(_, comm)| comm.is_made()).map(|(id, _)| id)
    }

    pub fn with_context(&self, context: Context) -> Option<Id<Comm>> {
        let is_it =
            |comm: &Comm| comm.life != Life::Pending && comm.context == context.of_kind(ContextKind::User);
        self.comms.iter().find(|(_, comm)| is_it(comm)).map(|(id, _)| id)
    }

    pub fn note_death(&mut self, id: Id<Comm>, (peer, loss): (Peer, Loss)) {
        let comm = &mut self.comms[id];
        if [comm.local, comm.targets].iter().any(|&group| self.groups[group].members.contains(peer)) {
            comm.death.get_or_insert((peer, loss));
        }
    }

    pub fn note_death_everywhere(&mut self, death: (Peer, Loss)) {
        let mut at = None;
        while let Some(id) = self.comms.next(at) {
            self.note_death(id, death);
            at = Some(id);
        }
    }

    /// Visits up to `most` members of each awaited communicator, going on where the last visit stopped.
    pub fn visit_awaited_members(&mut self, most: u32, mut visit: impl FnMut(Peer)) {
        let mut at = None;
        while let Some(id) = self.comms.next(at) {
            at = Some(id);
            let comm = &mut self.comms[id];
            if mem::take(&mut comm.awaited) && comm.size > 0 {
                // Starting from its own rank, the members of a large job cover it between them at once.
                let (numbers, first) = (comm.numbers(), comm.next_to_check + comm.rank.0);
                comm.next_to_check = (comm.next_to_check + most) % numbers;
                (0..most.min(numbers))
                    .for_each(|offset| visit(self.peer_of_number(id, (first + offset) % numbers)));
            }
        }
    }
}

impl Index<Id<Comm>> for Comms<'_> {
    type Output = Comm;

    #[inline]
    fn index(&self, id: Id<Comm>) -> &Comm {
        &self.comms[id]
    }
}

impl IndexMut<Id<Comm>> for Comms<'_> {
    #[inline]
    fn index_mut(&mut self, id: Id<Comm>) -> &mut Comm {
        &mut self.comms[id]
    }
}
