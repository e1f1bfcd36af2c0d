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
mod reduce;
mod reduce_scatter;
mod reducer;
mod rounds;
mod scan;
mod team;

pub use reduce_scatter::Shares;

pub(crate) use crate::engine::{attempt, scratch, with};
pub(crate) use all_to_all::exchange_with_all;
pub(crate) use broadcast::{broadcast, broadcast_small};
pub(crate) use gather::all_gather;
pub(crate) use team::{Sides, Team, settle};

use crate::datatype::{Buffer, BufferMut};
use crate::engine::{Collective, Combiner, Kept, MAX_STEPS, MIN_STEPS, Piece, Reduction, State};
use crate::tree::Tree;
use crate::{Argument, Error, Rank, RequestId, Result};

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
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn even(all: B, blocks: u32) -> Self {
        Self::Even {
            all,
            each: (all.readable().len() as usize).checked_div(blocks as usize).unwrap_or(0) as u64,
        }
    }

    #[cfg_attr(feature = "fast", inline(always))]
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

impl Collective<'_, '_> {
    #[inline]
    fn sides(&self) -> Result<Sides> {
        Ok(Sides::of(self.comm()?, &self.state.job))
    }

    #[cfg_attr(feature = "fast", inline(always))]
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
    #[cfg_attr(feature = "fast", inline(always))]
    fn hold<B: Window>(&mut self, buffer: B) -> Result<B> {
        let data = buffer.readable();
        if data.region().is_none() {
            self.add_holding(move |holdings, State { heap, .. }| holdings.hold(heap, data))?;
        }
        Ok(buffer)
    }

    /// A send buffer that may be in place only where `may_be_in_place`.
    #[cfg_attr(feature = "fast", inline(always))]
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

    #[cfg_attr(feature = "fast", inline(always))]
    fn hold_blocks<B: Window>(&mut self, blocks: Blocks<B>, count: u32) -> Result<Parts<B>> {
        match blocks {
            Blocks::Even(all) => match Parts::even(self.hold(all)?, count) {
                Parts::Even { each, .. } if count > 0 && each * u64::from(count) != all.readable().len() => {
                    let rule = "the buffer must divide into one equal block for each rank";
                    Err(Error::invalid_value(Argument::Count, count as i32, rule))
                }
                parts => Ok(parts),
            },
            Blocks::Each(block) => self.add_holding(move |holdings, State { heap, .. }| {
                let blocks = holdings.keep(heap, count as usize, block)?;
                (0..count).try_for_each(|index| holdings.hold(heap, blocks.get(index).readable()))?;
                Some(Parts::Each(blocks))
            }),
        }
    }

    /// Makes the request, or gives [`RequestId::DONE`]. `schedule` is called for each run.
    #[inline]
    pub(crate) fn launch<F>(self, schedule: impl Fn(Sides) -> F + Copy + Send + 'static) -> Result<RequestId>
    where
        F: Future<Output = ()> + 'static,
    {
        let sides = self.sides()?;
        self.make_task(move || schedule(sides))
    }
}
