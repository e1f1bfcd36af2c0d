//! Buffers that a collective divides among the ranks.

use core::cell::Cell;
use core::ops::Range;

use super::buffer::{Buffers, Lent, Place, Source, Target};
use super::sealed::Sealed;
use crate::collective::Window;
use crate::datatype::{Buffer, BufferMut, Element};
use crate::{Argument, Error, RequestId, Result, raw};

/// A block of items for each rank, or for each neighbour. It is one of three things:
///
/// - any [`Source`], which is cut into equal blocks;
/// - a [`Varying`], which is cut as it says (MPI's `v` forms);
/// - an array of buffers, one for each block (MPI's `w` forms).
///
/// In a gather, a scatter or an all-gather, either all ranks give equal blocks or none does.
pub trait Blocks: Sealed {
    /// What the blocks hold.
    type Item: Element;

    /// What a request holds, and gives back.
    type Buffers: Buffers;

    #[doc(hidden)]
    fn split<'c>(self) -> (Self::Buffers, Cut<'c>)
    where
        Self: 'c;

    /// The buffer that has this block.
    #[doc(hidden)]
    fn holder(anchor: &<Self::Buffers as Buffers>::Anchor, block: usize) -> Place<'_>;
}

/// [`Blocks`] that can be received into.
///
/// # Safety
///
/// Each of its buffers must be a [`Target`], which a shared reference is not:
///
/// ```compile_fail,E0200
/// # use dunlin_core::buffers::Elements;
/// struct Mine([u8; 1]);
/// # impl Elements for Mine {
/// #     type Item = u8;
/// #     fn items(&self) -> &[u8] { &self.0 }
/// #     fn items_mut(&mut self) -> &mut [u8] { &mut self.0 }
/// # }
/// impl dunlin_core::buffers::BlocksMut for &Mine {}
/// ```
pub unsafe trait BlocksMut: Blocks {}

#[derive(Clone, Copy, Debug)]
pub enum Cut<'c> {
    Even,
    Counts(&'c [usize]),
    Ranges(&'c [Range<usize>]),
    /// This many buffers.
    Separate(usize),
}

/// A buffer that is cut into blocks of different lengths.
///
/// The counts or ranges are read when the operation starts, so no request borrows them. Ranks that do not
/// use the buffer may give none.
///
/// ```
/// use dunlin::Varying;
///
/// let mpi = dunlin::init()?;
/// let world = mpi.world();
/// let counts: Vec<usize> = (1..=world.size() as usize).collect();
/// let mine = vec![world.rank().0; counts[world.rank().index()]];
/// let mut all = vec![0; counts.iter().sum()];
/// world.all_gather(&mine, Varying::counts(&mut all, &counts)).run()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Varying<'c, B>(B, Cut<'c>);

impl<'c, B: Source> Varying<'c, B> {
    /// Blocks of these many items, one after the other.
    pub fn counts(buffer: B, counts: &'c [usize]) -> Self {
        Self(buffer, Cut::Counts(counts))
    }

    /// Blocks at these places. Those that are received into must not overlap, which takes quadratic time
    /// to check unless they are in rising or falling order.
    pub fn ranges(buffer: B, ranges: &'c [Range<usize>]) -> Self {
        Self(buffer, Cut::Ranges(ranges))
    }
}

impl<S: Source> Blocks for S {
    type Item = S::Item;
    type Buffers = S;

    #[cfg_attr(feature = "fast", inline(always))]
    fn split<'c>(self) -> (S, Cut<'c>)
    where
        Self: 'c,
    {
        (self, Cut::Even)
    }

    #[inline]
    fn holder(anchor: &S::Anchor, _: usize) -> Place<'_> {
        S::place(anchor)
    }
}

// SAFETY: it is its one buffer.
unsafe impl<T: Target> BlocksMut for T {}

impl<S> Sealed for Varying<'_, S> {}

impl<S: Source> Blocks for Varying<'_, S> {
    type Item = S::Item;
    type Buffers = S;

    fn split<'c>(self) -> (S, Cut<'c>)
    where
        Self: 'c,
    {
        (self.0, self.1)
    }

    fn holder(anchor: &S::Anchor, _: usize) -> Place<'_> {
        S::place(anchor)
    }
}

// SAFETY: its one buffer is a target.
unsafe impl<T: Target> BlocksMut for Varying<'_, T> {}

impl<S: Source, const N: usize> Blocks for [S; N] {
    type Item = S::Item;
    type Buffers = Self;

    fn split<'c>(self) -> (Self, Cut<'c>)
    where
        Self: 'c,
    {
        (self, Cut::Separate(N))
    }

    fn holder(anchors: &[S::Anchor; N], block: usize) -> Place<'_> {
        S::place(&anchors[block])
    }
}

// SAFETY: each of its buffers is a target.
unsafe impl<T: Target, const N: usize> BlocksMut for [T; N] {}

pub(super) fn count_error(rule: &'static str, value: usize) -> Error {
    Error::invalid_value(Argument::Count, value.try_into().unwrap_or(i32::MAX), rule)
}

fn overlap(ranges: &[Range<usize>]) -> bool {
    let filled = ranges.iter().filter(|range| !range.is_empty());
    let pairs = filled.clone().zip(filled.clone().skip(1));
    let is_ordered = pairs.clone().all(|(one, next)| one.end <= next.start)
        || pairs.clone().all(|(one, next)| next.end <= one.start);
    !is_ordered
        && filled.clone().enumerate().any(|(index, one)| {
            filled.clone().take(index).any(|other| one.start < other.end && other.start < one.end)
        })
}

impl Cut<'_> {
    /// Whether it cuts `items` into `blocks` blocks.
    fn check_uneven(self, blocks: usize, items: usize, is_written: bool) -> Result<()> {
        let (given, end) = match self {
            Self::Even => (blocks, 0),
            Self::Counts(counts) => {
                (counts.len(), counts.iter().fold(0, |sum, &len| len.saturating_add(sum)))
            }
            Self::Ranges(ranges) => (ranges.len(), ranges.iter().map(|range| range.end).max().unwrap_or(0)),
            Self::Separate(buffers) => (buffers, 0),
        };
        if given != blocks {
            return Err(count_error("there must be one block for each rank or neighbour", given));
        }
        if end > items {
            return Err(count_error("the blocks must end within the buffer", end));
        }
        match self {
            Self::Ranges(ranges) if is_written && overlap(ranges) => {
                Err(Error::invalid(Argument::Count, "blocks that are received into must not overlap"))
            }
            _ => Ok(()),
        }
    }

    #[cfg_attr(feature = "fast", inline(always))]
    fn apply<K: Blocks, W: Window>(
        self,
        (blocks, is_written): (u32, bool),
        holder: impl Fn(usize) -> W,
        action: impl FnOnce(raw::Blocks<W>) -> Result<RequestId>,
    ) -> Result<RequestId> {
        let size = K::Item::LAYOUT.size();
        let items = || holder(0).readable().len().checked_div(size).unwrap_or(0) as usize;
        match self {
            Self::Even if items().checked_rem(blocks as usize).is_some_and(|rest| rest > 0) => {
                return Err(count_error("the items must divide into one equal block for each rank", items()));
            }
            Self::Even => return action(raw::Blocks::Even(holder(0))),
            _ if blocks == 0 => {}
            Self::Separate(_) => self.check_uneven(blocks as usize, 0, is_written)?,
            _ => self.check_uneven(blocks as usize, items(), is_written)?,
        }
        // The engine asks in order, so each start follows from the last.
        let last = Cell::new((0, 0));
        action(raw::Blocks::Each(&|block| {
            let (start, len) = match self {
                Self::Counts(counts) => {
                    let (known, start) = Some(last.get()).filter(|last| last.0 <= block).unwrap_or((0, 0));
                    last.set((block, start + counts[known..block].iter().sum::<usize>()));
                    (last.get().1, counts[block])
                }
                Self::Ranges(ranges) if ranges[block].is_empty() => (0, 0),
                Self::Ranges(ranges) => (ranges[block].start, ranges[block].len()),
                Self::Even | Self::Separate(_) => return holder(block),
            };
            holder(block).part(start as u64 * size, len as u64 * size)
        }))
    }
}

/// Gives `make` the blocks to send, of which this rank has the given number.
#[cfg_attr(feature = "fast", inline(always))]
pub(super) fn readable<K: Blocks>(
    lent: Lent<K::Buffers>,
    (cut, blocks): (Cut, u32),
    make: impl FnOnce(raw::Blocks<Buffer>) -> Result<RequestId>,
) -> Result<RequestId> {
    // SAFETY: what `Lent` stands for.
    cut.apply::<K, _>((blocks, false), |block| unsafe { K::holder(lent.0, block).readable() }, make)
}

/// Gives `make` the blocks to receive into, of which this rank has the given number.
#[cfg_attr(feature = "fast", inline(always))]
pub(super) fn writable<K: BlocksMut>(
    lent: Lent<K::Buffers>,
    (cut, blocks): (Cut, u32),
    make: impl FnOnce(raw::Blocks<BufferMut>) -> Result<RequestId>,
) -> Result<RequestId> {
    // SAFETY: what `Lent` stands for, and only targets make `BlocksMut`.
    cut.apply::<K, _>((blocks, true), |block| unsafe { K::holder(lent.0, block).writable() }, make)
}
