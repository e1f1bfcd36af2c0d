//! Collectives. An algorithm is arithmetic on [rounds](rounds::Rounds), or else an `async fn`, whose cursor the
//! compiler makes. A program links only those that it calls. One serves the blocking, nonblocking and persistent
//! call.
//!
//! Where the algorithm depends on the size, all choices begin by talking to the same ranks. Every
//! message carries the size that its sender gave, so sizes that disagree end in an error, not a hang.

mod all_to_all;
mod broadcast;
mod exchange;
mod gather;
mod hosts;
mod neighbor;
#[allow(unsafe_code)]
mod operands;
mod placement;
mod reduce;
mod reducer;
mod rounds;
mod scan;
mod team;
mod tree;

pub use operands::{Combiner, Reduction, UserFunction, Work};
pub use reduce::Shares;

pub(crate) use crate::engine::{attempt, scratch, with};
pub(crate) use all_to_all::exchange_with_all;
pub(crate) use broadcast::{broadcast, broadcast_small};
pub(crate) use gather::all_gather;
pub(crate) use hosts::Hosts;
pub(crate) use operands::Piece;
pub(crate) use placement::Placement;
pub(crate) use reduce::all_reduce_across;
pub(crate) use team::{Sides, Team, settle};
pub(crate) use tree::Tree;

use core::ptr::NonNull;

use crate::comm::{Comm, CommId};
use crate::datatype::{Buffer, BufferMut};
use crate::engine::{Holdings, Kept, Looks, Plan, State, Wire};
use crate::matching::{ContextKind, Key};
use crate::memory::Heap;
use crate::transport::Transport;
use crate::{Argument, Engine, Error, Rank, RequestId, Result, Tag};

/// The bit that sets the tags of persistent collectives apart.
pub(crate) const PERSISTENT_TAG: u32 = 1 << 30;

/// A send and a receive: with these, every schedule but a neighbourhood's can finish.
const MIN_STEPS: u32 = 2;
const MAX_STEPS: u32 = 64;

/// A buffer with a block for each rank.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Blocks<'a, B> {
    /// Blocks of one length, one after the other.
    Even(B),
    /// Each block by itself. All are asked for before the call returns.
    Each(&'a dyn Fn(usize) -> B),
}

/// [`Buffer`] or [`BufferMut`].
pub(crate) trait Window: Copy + Send + 'static {
    fn readable(self) -> Buffer;
    fn part(self, start: u64, len: u64) -> Self;
}

impl Window for Buffer {
    fn readable(self) -> Buffer {
        self
    }

    fn part(self, start: u64, len: u64) -> Self {
        self.window(start, len)
    }
}

impl Window for BufferMut {
    fn readable(self) -> Buffer {
        self.as_buffer()
    }

    fn part(self, start: u64, len: u64) -> Self {
        self.window(start, len)
    }
}

/// [`Blocks`] as a schedule keeps them.
#[derive(Clone, Copy)]
pub(crate) enum Parts<B> {
    Even { all: B, each: u64 },
    Each(Kept<B>),
}

impl<B: Window> Parts<B> {
    #[cfg_attr(unix, inline(always))]
    pub fn even(all: B, blocks: u32) -> Self {
        Self::Even {
            all,
            each: (all.readable().len() as usize).checked_div(blocks as usize).unwrap_or(0) as u64,
        }
    }

    #[cfg_attr(unix, inline(always))]
    fn get(&self, index: u32) -> B {
        match *self {
            Self::Even { all, each } => all.part(each * u64::from(index), each),
            Self::Each(blocks) => blocks.get(index),
        }
    }
}

/// The part that this rank plays in a collective with a root.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// In an intracommunicator, with this root.
    Member(u32),
    /// The root, in an intercommunicator.
    Root,
    /// Another rank on the root's side.
    Idle,
    /// Across from this root.
    Across(u32),
}

/// One collective, about to be made. All ranks of the communicator make theirs in the same order.
///
/// Where a send buffer is optional, `None` means that the data is in place in the receive buffer. A buffer
/// that this rank's role does not use is not touched, and may be empty.
#[must_use]
pub struct Collective<'e, 'm> {
    state: &'e mut State<'m>,
    wire: &'e mut dyn Wire,
    comm: CommId,
    persistent: bool,
    blocks: bool,
    /// For one that does not take its turn among the communicator's collectives.
    tagged: Option<(ContextKind, Tag)>,
    needed_steps: u32,
    useful_steps: u32,
    looks: Looks,
    name: Option<&'static &'static str>,
    root: Rank,
    holdings: Holdings,
}

impl<'m, T: Transport> Engine<'m, T> {
    /// Begins to describe a collective on `comm`.
    #[cfg_attr(unix, inline(always))]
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
    #[cfg_attr(unix, inline(always))]
    pub fn persistent(mut self) -> Self {
        self.persistent = true;
        self
    }

    /// Says that the caller will block until it ends, so it may poll for the engine's
    /// [spin count](Engine::set_spin_count) to end before this call returns. It then gives [`RequestId::DONE`].
    #[cfg_attr(unix, inline(always))]
    pub fn blocking(mut self) -> Self {
        self.blocks = true;
        self.looks = Looks { after_yield: Some(0), ..self.state.looks_when_blocked() };
        self
    }

    /// Gives it a name for its [outcome](crate::raw::Outcome), since a failure may show in a later call.
    #[cfg_attr(unix, inline(always))]
    pub fn named(mut self, name: &'static &'static str) -> Self {
        self.name = Some(name);
        self
    }

    pub(crate) fn tagged(mut self, kind: ContextKind, tag: Tag) -> Self {
        self.tagged = Some((kind, tag));
        self
    }

    /// For a schedule that can talk to many ranks at once.
    #[cfg_attr(unix, inline(always))]
    pub(crate) fn wide(mut self) -> Self {
        self.useful_steps = MAX_STEPS;
        self
    }

    #[cfg_attr(unix, inline(always))]
    fn comm(&self) -> Result<&Comm> {
        self.state.comms.get_open(self.comm)
    }

    #[cfg_attr(unix, inline(always))]
    fn sides(&self) -> Result<Sides> {
        Ok(Sides::of(self.comm()?, &self.state.job))
    }

    #[cfg_attr(unix, inline(always))]
    fn role(&mut self, root: Rank) -> Result<Role> {
        self.root = root;
        let comm = self.comm()?;
        match (comm.side, root) {
            (None, _) if root.0 < comm.size => Ok(Role::Member(root.0)),
            (Some(_), Rank::ROOT) => Ok(Role::Root),
            (Some(_), Rank::NULL) => Ok(Role::Idle),
            (Some(_), _) if root.0 < comm.target_size => Ok(Role::Across(root.0)),
            _ => Err(Error::NoSuchRoot { root, size: comm.target_size }),
        }
    }

    /// Keeps a buffer's layout alive as long as the request.
    #[cfg_attr(unix, inline(always))]
    fn hold<B: Window>(&mut self, buffer: B) -> Result<B> {
        let data = buffer.readable();
        if data.region().is_none() {
            self.add_holding(move |holdings, heap| holdings.hold(heap, data))?;
        }
        Ok(buffer)
    }

    /// Works on a copy, so that nothing takes the address of `self`, which can then stay in registers.
    #[cfg_attr(unix, inline(always))]
    fn add_holding<R>(&mut self, add: impl FnOnce(&mut Holdings, &mut Heap) -> Option<R>) -> Result<R> {
        let mut holdings = core::mem::replace(&mut self.holdings, Holdings::EMPTY);
        let added = add(&mut holdings, &mut self.state.heap);
        self.holdings = holdings;
        match added {
            Some(added) => Ok(added),
            None => Err(self.state.heap_full()),
        }
    }

    /// A send buffer that may be in place only where `may_be_in_place`.
    #[cfg_attr(unix, inline(always))]
    fn hold_unless_in_place<B: Window>(
        &mut self,
        buffer: Option<B>,
        may_be_in_place: bool,
    ) -> Result<Option<B>> {
        match buffer {
            Some(buffer) => Ok(Some(self.hold(buffer)?)),
            None if may_be_in_place => Ok(None),
            None => Err(Error::invalid(
                Argument::Buffer,
                "the data cannot be in place on this rank of this communicator",
            )),
        }
    }

    #[cfg_attr(unix, inline(always))]
    fn hold_blocks<B: Window>(&mut self, blocks: Blocks<B>, count: u32) -> Result<Parts<B>> {
        match blocks {
            Blocks::Even(all)
                if all.readable().len().checked_rem(count.into()).is_none_or(|rest| rest == 0) =>
            {
                Ok(Parts::even(self.hold(all)?, count))
            }
            Blocks::Even(_) => {
                let rule = "the buffer must divide into one equal block for each rank";
                Err(Error::invalid_value(Argument::Count, count as i32, rule))
            }
            Blocks::Each(block) => self.add_holding(move |holdings, heap| {
                let blocks = holdings.keep(heap, count as usize, block)?;
                (0..count).try_for_each(|index| holdings.hold(heap, blocks.get(index).readable()))?;
                Some(Parts::Each(blocks))
            }),
        }
    }

    fn keep<I: Copy>(&mut self, count: u32, item: impl FnMut(usize) -> I) -> Result<Kept<I>> {
        self.add_holding(|holdings, heap| holdings.keep(heap, count as usize, item))
    }

    pub(crate) fn keep_zeroed(&mut self, bytes: u64) -> Result<BufferMut> {
        self.add_holding(|holdings, heap| holdings.keep_zeroed(heap, bytes))
    }

    /// What its messages carry.
    #[cfg_attr(unix, inline(always))]
    fn key(&self, comm: &Comm) -> Key {
        let (kind, tag) = self.tagged.unwrap_or((ContextKind::Collective, comm.next_tag(self.persistent)));
        Key { context: comm.context(kind), source: Rank(comm.first_local() + comm.rank.0), tag }
    }

    /// See [`State::vacancy`]. The communicator must have been checked.
    #[cfg_attr(unix, inline(always))]
    fn vacancy(&self) -> Option<NonNull<u8>> {
        if self.persistent { None } else { self.state.vacancy(self.comm.0, self.needed_steps) }
    }

    /// Makes the request, or gives [`RequestId::DONE`]. `schedule` is called for each run.
    #[inline]
    pub(crate) fn launch<F>(
        mut self,
        schedule: impl Fn(Sides) -> F + Copy + Send + 'static,
    ) -> Result<RequestId>
    where
        F: Future<Output = ()> + 'static,
    {
        let comm = self.state.comms.get_open(self.comm)?;
        let sides = Sides::of(comm, &self.state.job);
        let plan = Plan {
            comm: self.comm.0,
            key: self.key(comm),
            takes_turn: self.tagged.is_none(),
            is_persistent: self.persistent,
            blocks: self.blocks,
            needed_steps: self.needed_steps,
            useful_steps: self.useful_steps,
            name: self.name,
            given_root: self.root,
        };
        self.state.launch(self.wire, (&plan, &mut self.holdings), self.looks, move || schedule(sides))
    }
}

impl Drop for Collective<'_, '_> {
    #[cfg_attr(unix, inline(always))]
    fn drop(&mut self) {
        if !self.holdings.is_empty() {
            core::mem::replace(&mut self.holdings, Holdings::EMPTY).release(&mut self.state.heap);
        }
    }
}
