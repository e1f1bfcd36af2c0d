//! Parts of arrays of several dimensions: MPI's subarray and darray types.

use super::layout::{Piece, Strided};
use super::{Layout, LayoutError};

/// Which index of an array runs fastest in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The last, as in C and Rust.
    RowMajor,
    /// The first, as in Fortran.
    ColumnMajor,
}

/// How the indices of one dimension are dealt to processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    /// One block each: of this length, or else of the shortest that covers the dimension.
    Block(Option<u64>),
    /// Blocks of this length, to each process in turn.
    Cyclic(u64),
}

/// The indices chosen from one dimension: `block` in every `period`, from `start` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    size: u64,
    start: u64,
    block: u64,
    period: u64,
}

impl Axis {
    /// `len` indices from `start`, of a dimension that has `size`.
    pub const fn range(size: u64, start: u64, len: u64) -> Result<Self, LayoutError> {
        if start > size || len > size - start {
            return Err(LayoutError::OutsideArray { size, start, len });
        }
        Ok(Self { size, start, block: len, period: u64::MAX })
    }

    /// The share of the process at `coordinate` among `processes`, of a dimension that has `size`.
    pub fn share(
        size: u64,
        distribution: Distribution,
        coordinate: u64,
        processes: u64,
    ) -> Result<Self, LayoutError> {
        if coordinate >= processes {
            return Err(LayoutError::OutsideGrid { coordinate, processes });
        }
        let block = match distribution {
            Distribution::Block(None) => size.div_ceil(processes).max(1),
            Distribution::Block(Some(block)) | Distribution::Cyclic(block) => block,
        };
        let period = block.saturating_mul(processes);
        if block == 0 || (matches!(distribution, Distribution::Block(_)) && period < size) {
            return Err(LayoutError::Uncovered { size, block, processes });
        }
        Ok(Self { size, start: block.saturating_mul(coordinate).min(size), block, period })
    }

    /// The chosen elements of a row, with the bounds of the whole row.
    fn select<'a>(self, element: &'a Layout<'a>) -> Result<Layout<'a>, LayoutError> {
        let Self { size, start, block, period } = self;
        let bytes = |elements: u64| {
            i64::try_from(i128::from(elements) * i128::from(element.extent)).or(Err(LayoutError::Overflow))
        };
        let (periods, rest) = ((size - start) / period, (size - start) % period);
        let (count, tail) = if rest >= block { (periods + 1, 0) } else { (periods, rest) };
        let stride = if periods > 0 { bytes(period)? } else { 0 };
        // A block may be far longer than the axis, and its size must not overflow.
        let piece = Piece { layout: element, count: block.min(size.max(1)) };
        Layout::strided(Strided { displacement: bytes(start)?, stride, count, piece, tail })?
            .resized(0, bytes(size)?)
    }
}

impl<'a> Layout<'a> {
    /// The elements of an array that are chosen on every axis, with the bounds of the whole array.
    ///
    /// `storage` needs an entry, of any value, for each axis but one.
    pub fn array(
        axes: &[Axis],
        order: Order,
        mut element: &'a Self,
        storage: &'a mut [Self],
    ) -> Result<Self, LayoutError> {
        let mut axes = axes.iter();
        let mut fastest_first = core::iter::from_fn(|| match order {
            Order::RowMajor => axes.next_back(),
            Order::ColumnMajor => axes.next(),
        });
        let mut storage = storage.iter_mut();
        let mut array = fastest_first.next().ok_or(LayoutError::Dimensions)?.select(element)?;
        for axis in fastest_first {
            let row = storage.next().ok_or(LayoutError::Dimensions)?;
            *row = array;
            element = row;
            array = axis.select(element)?;
        }
        Ok(array)
    }
}
