//! A collective while it is being described. The algorithms, in the module `collective`, make a task of it.

use core::ptr::NonNull;

use super::{Engine, Holdings, Kept, Looks, Plan, Reduction, RequestId, Run, State, Wire};
use crate::comm::{Comm, CommId};
use crate::datatype::{Buffer, BufferMut};
use crate::group::Placement;
use crate::matching::{ContextKind, Key};
use crate::memory::{Heap, Lease};
use crate::transport::Transport;
use crate::{Rank, Result, Tag};

/// A send and a receive: with these, every schedule but a neighbourhood's can finish.
pub(crate) const MIN_STEPS: u32 = 2;
pub(crate) const MAX_STEPS: u32 = 64;

/// A collective that can make use of hosts.
#[derive(Clone, Copy)]
pub(crate) enum Across {
    Barrier,
    Broadcast(BufferMut, u32),
    /// With no root, to all.
    Reduce(Reduction, Option<u32>),
    AllGather(Option<Buffer>, BufferMut),
}

pub(crate) type Launch = fn(Collective, &Across) -> Result<RequestId>;

/// The host of each rank of the job.
pub(crate) struct Hosts {
    pub ids: Lease<u32>,
    pub spans_hosts: fn(&mut State, CommId) -> Result<bool>,
    /// The member that a team's number stands for.
    pub member: fn(&mut Run, u32) -> u32,
    pub launch: Launch,
    pub restore: fn(Lease<Placement>, &mut Heap),
}

/// Algorithms that few programs need. They are reached through pointers, so that the others do not link them.
#[derive(Default)]
pub(crate) struct Algorithms {
    pub hosts: Option<Hosts>,
    /// Set before the first intercommunicator is made.
    pub all_reduce_across: Option<fn(Collective, Reduction) -> Result<RequestId>>,
}

/// One collective, about to be made. All ranks of the communicator make theirs in the same order.
///
/// Where a send buffer is optional, `None` means that the data is in place in the receive buffer. A buffer
/// that this rank's role does not use is not touched, and may be empty.
#[must_use]
pub struct Collective<'e, 'm> {
    pub(crate) state: &'e mut State<'m>,
    pub(crate) wire: &'e mut dyn Wire,
    pub(crate) comm: CommId,
    persistent: bool,
    pub(crate) blocks: bool,
    /// For one that does not take its turn among the communicator's collectives.
    tagged: Option<(ContextKind, Tag)>,
    pub(crate) needed_steps: u32,
    useful_steps: u32,
    pub(crate) looks: Looks,
    name: Option<&'static &'static str>,
    pub(crate) root: Rank,
    holdings: Holdings,
}

impl<'m, T: Transport> Engine<'m, T> {
    /// Begins to describe a collective on `comm`.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn collective(&mut self, comm: CommId) -> Collective<'_, 'm> {
        Collective {
            state: &mut self.state,
            wire: &mut self.transport,
            comm,
            persistent: false,
            blocks: false,
            tagged: None,
            needed_steps: MIN_STEPS,
            useful_steps: 8,
            looks: Looks::NONE,
            name: None,
            root: Rank::NULL,
            holdings: Holdings::EMPTY,
        }
    }
}

impl Collective<'_, '_> {
    /// Makes the request persistent and inactive, instead of starting it. Each rank may then
    /// [`start`](Engine::start) its persistent collectives in an order of its own. Once a run has
    /// failed, so does every later one.
    #[inline]
    pub fn persistent(mut self) -> Self {
        self.persistent = true;
        self
    }

    /// Says that the caller will block until it ends, so it may poll for the engine's
    /// [spin count](Engine::set_spin_count) to end before this call returns. It then gives [`RequestId::DONE`].
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn blocking(mut self) -> Self {
        self.blocks = true;
        self.looks = self.state.looks_when_blocked();
        self
    }

    /// Gives it a name for its [outcome](crate::raw::Outcome), since a failure may show in a later call.
    #[inline]
    pub fn named(mut self, name: &'static &'static str) -> Self {
        self.name = Some(name);
        self
    }

    pub(crate) fn tagged(mut self, kind: ContextKind, tag: Tag) -> Self {
        self.tagged = Some((kind, tag));
        self
    }

    /// For a schedule that can talk to many ranks at once.
    #[inline]
    pub(crate) fn wide(mut self) -> Self {
        self.useful_steps = MAX_STEPS;
        self
    }

    #[cfg_attr(feature = "fast", inline(always))]
    pub(crate) fn comm(&self) -> Result<&Comm> {
        self.state.comms.get_open(self.comm)
    }

    /// Works on a copy, so that nothing takes the address of `self`, which can then stay in registers.
    #[cfg_attr(feature = "fast", inline(always))]
    pub(crate) fn add_holding<R>(
        &mut self,
        add: impl FnOnce(&mut Holdings, &mut State) -> Option<R>,
    ) -> Result<R> {
        let mut holdings = core::mem::replace(&mut self.holdings, Holdings::EMPTY);
        let added = add(&mut holdings, self.state);
        self.holdings = holdings;
        match added {
            Some(added) => Ok(added),
            None => Err(self.state.heap_full()),
        }
    }

    pub(crate) fn keep<I: Copy>(&mut self, count: u32, item: impl FnMut(usize) -> I) -> Result<Kept<I>> {
        self.add_holding(|holdings, State { heap, .. }| holdings.keep(heap, count as usize, item))
    }

    pub(crate) fn keep_zeroed(&mut self, bytes: u64) -> Result<BufferMut> {
        self.add_holding(|holdings, State { heap, .. }| holdings.keep_zeroed(heap, bytes))
    }

    /// What its messages carry.
    #[inline]
    pub(crate) fn key(&self, comm: &Comm) -> Key {
        let (kind, tag) = self.tagged.unwrap_or((ContextKind::Collective, comm.next_tag(self.persistent)));
        Key { context: comm.context(kind), source: Rank(comm.first_local() + comm.rank.0), tag }
    }

    /// See [`State::vacancy`]. The communicator must have been checked.
    #[cfg_attr(feature = "fast", inline(always))]
    pub(crate) fn vacancy(&self) -> Option<NonNull<u8>> {
        if self.persistent { None } else { self.state.vacancy(self.comm.0, self.needed_steps) }
    }

    /// The communicator must have been checked.
    #[inline]
    pub(crate) fn make_task<F: Future<Output = ()> + 'static>(
        mut self,
        schedule: impl Fn() -> F + Copy + Send + 'static,
    ) -> Result<RequestId> {
        let plan = Plan {
            comm: self.comm.0,
            key: self.key(&self.state.comms[self.comm.0]),
            takes_turn: self.tagged.is_none(),
            is_persistent: self.persistent,
            blocks: self.blocks,
            needed_steps: self.needed_steps,
            useful_steps: self.useful_steps,
            name: self.name,
            given_root: self.root,
        };
        self.state.launch(self.wire, (&plan, &mut self.holdings), self.looks, schedule)
    }
}

impl Drop for Collective<'_, '_> {
    #[cfg_attr(feature = "fast", inline(always))]
    fn drop(&mut self) {
        if !self.holdings.is_empty() {
            core::mem::replace(&mut self.holdings, Holdings::EMPTY).release(&mut self.state.heap);
        }
    }
}
