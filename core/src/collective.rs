//! Collectives. Each algorithm is an `async fn`, so the compiler makes its constant-size cursor, and a
//! program links only those that it calls. One schedule serves the blocking, nonblocking and persistent
//! call.
//!
//! Where the algorithm depends on the size, all choices begin by talking to the same ranks. Every
//! message carries the size that its sender gave, so sizes that disagree end in an error, not a hang.

mod all_to_all;
mod broadcast;
mod direct;
mod exchange;
mod gather;
mod hosts;
mod neighbor;
#[allow(unsafe_code)]
mod operands;
mod placement;
mod reduce;
mod scan;
#[allow(unsafe_code)]
mod schedule;
mod team;
mod tree;

pub use operands::{Combiner, Reduction, UserFunction, Work};
pub use reduce::Shares;

pub(crate) use all_to_all::exchange_with_all;
pub(crate) use broadcast::{broadcast, broadcast_small};
pub(crate) use gather::all_gather;
pub(crate) use hosts::Hosts;
pub(crate) use operands::Piece;
pub(crate) use placement::Placement;
pub(crate) use reduce::all_reduce_across;
pub(crate) use schedule::{Holdings, attempt, scratch, with};
pub(crate) use team::{Sides, Team, settle};
pub(crate) use tree::Tree;

use self::schedule::Kept;
use crate::comm::{Comm, CommId};
use crate::datatype::{Buffer, BufferMut};
use crate::engine::{Operation, Phase, Request, State, Task, Wire};
use crate::matching::{ContextKind, Key};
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
    #[inline]
    pub fn even(all: B, blocks: u32) -> Self {
        Self::Even { all, each: all.readable().len().checked_div(blocks.into()).unwrap_or(0) }
    }

    #[inline]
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
    /// For one that does not take its turn among the communicator's collectives.
    tagged: Option<(ContextKind, Tag)>,
    needed_steps: u32,
    useful_steps: u32,
    spin_count: u32,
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
            tagged: None,
            needed_steps: MIN_STEPS,
            useful_steps: 8,
            spin_count: 0,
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

    /// Says that the caller will block until it ends, so it may use the engine's
    /// [spin count](Engine::set_spin_count) to end before this call returns.
    #[cfg_attr(unix, inline(always))]
    pub fn blocking(mut self) -> Self {
        self.spin_count = self.state.spin_count;
        self
    }

    /// Gives it a name for its [outcome](crate::raw::Outcome), since a failure may show in a later call.
    #[cfg_attr(unix, inline(always))]
    pub fn named(mut self, name: &'static &'static str) -> Self {
        self.name = Some(name);
        self
    }

    pub(crate) fn tagged(mut self, of_kind: ContextKind, tag: Tag) -> Self {
        self.tagged = Some((of_kind, tag));
        self
    }

    /// For a schedule that can talk to many ranks at once.
    #[cfg_attr(unix, inline(always))]
    pub(crate) fn wide(mut self) -> Self {
        self.useful_steps = MAX_STEPS;
        // Looking for one rank's message would hold back the steps with all the others.
        if self.comm().is_ok_and(|comm| comm.numbers() > 2) {
            self.spin_count = 0;
        }
        self
    }

    #[cfg_attr(unix, inline(always))]
    fn comm(&self) -> Result<&Comm> {
        self.state.comms.get_open(self.comm)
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
        match self.holdings.hold(&mut self.state.heap, buffer.readable()) {
            Some(()) => Ok(buffer),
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
            Some(buffer) => self.hold(buffer).map(Some),
            None if may_be_in_place => Ok(None),
            None => Err(Error::invalid(
                Argument::Buffer,
                "the data cannot be in place on this rank of this communicator",
            )),
        }
    }

    #[inline]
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
            Blocks::Each(block) => {
                let blocks = self.keep(count, block)?;
                (0..count).try_for_each(|index| self.hold(blocks.get(index)).map(drop))?;
                Ok(Parts::Each(blocks))
            }
        }
    }

    fn keep<I: Copy>(&mut self, count: u32, item: impl FnMut(usize) -> I) -> Result<Kept<I>> {
        self.holdings.keep(&mut self.state.heap, count as usize, item).ok_or_else(|| self.state.heap_full())
    }

    pub(crate) fn keep_zeroed(&mut self, bytes: u64) -> Result<BufferMut> {
        self.holdings.keep_zeroed(&mut self.state.heap, bytes).ok_or_else(|| self.state.heap_full())
    }

    /// Makes the request. `schedule` is called for each run.
    #[cfg_attr(unix, inline(always))]
    pub(crate) fn launch<F>(
        mut self,
        schedule: impl Fn(Sides) -> F + Copy + Send + 'static,
    ) -> Result<RequestId>
    where
        F: Future<Output = ()> + 'static,
    {
        let sides = Sides::of(self.comm()?, &self.state.job);
        if self.holdings.set_schedule(&mut self.state.heap, move || schedule(sides)).is_none() {
            return Err(self.state.heap_full());
        }
        self.submit()
    }

    fn submit(&mut self) -> Result<RequestId> {
        let state = &mut *self.state;
        state.expect_spare_requests(if self.persistent { 1 } else { 1 + self.needed_steps })?;
        let new_task = |_| {
            Task::new(
                core::mem::replace(&mut self.holdings, Holdings::EMPTY),
                self.needed_steps,
                self.useful_steps,
                self.spin_count,
            )
        };
        let mut task = state.heap.lease(1, new_task).ok_or_else(|| state.heap_full())?;
        (task[0].name, task[0].given_root) = (self.name, self.root);
        let comm = &mut state.comms[self.comm.0];
        let (of_kind, tag) = self.tagged.unwrap_or_else(|| {
            task[0].head_start = core::mem::take(&mut comm.head_start);
            (ContextKind::Collective, comm.next_tag(self.persistent))
        });
        let key = Key { context: comm.context(of_kind), source: Rank(comm.first_local() + comm.rank.0), tag };
        let mut request = Request::new(Phase::Inactive, Operation::Task(task)).on(self.comm.0, key);
        request.persistent = self.persistent;
        let id = state.add_request(request);
        if !self.persistent {
            state.start_task(self.wire, id)?;
        }
        Ok(RequestId(id))
    }
}

impl Drop for Collective<'_, '_> {
    #[cfg_attr(unix, inline(always))]
    fn drop(&mut self) {
        if !self.holdings.is_empty() {
            self.holdings.release(&mut self.state.heap);
        }
        if !crate::SMALL_CODE && self.tagged.is_none() {
            self.state.abandon_head_start(self.comm);
        }
    }
}
