//! Rectangles within a matrix that is stored row by row.

use core::marker::PhantomData;
use core::ops::{Bound, Index, IndexMut, Range, RangeBounds};
use core::ptr::{self, NonNull};
use core::{fmt, slice};

use super::buffer::{Buffers, Place, Source, Target};
use super::sealed::Sealed;
use crate::datatype::{Element, Layout, Receivable, normalize_bools};

/// `rows` runs of `columns` items, whose starts are `stride >= columns` items apart in one slice.
#[derive(Clone, Copy)]
pub struct Rectangle<T> {
    start: NonNull<T>,
    rows: usize,
    columns: usize,
    stride: usize,
}

#[track_caller]
fn within(range: impl RangeBounds<usize>, len: usize) -> Range<usize> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&last) => last.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => len,
    };
    assert!(start <= end && end <= len, "{start}..{end} is not within a side of length {len}");
    start..end
}

impl<T: Element> Rectangle<T> {
    #[track_caller]
    fn new(items: NonNull<[T]>, width: usize) -> Self {
        let len = items.len();
        assert!(len.checked_rem(width) == Some(0), "{len} items do not make rows of {width}");
        Self { start: items.cast(), rows: len / width, columns: width, stride: width }
    }

    #[track_caller]
    fn part(self, rows: impl RangeBounds<usize>, columns: impl RangeBounds<usize>) -> Self {
        let (rows, columns) = (within(rows, self.rows), within(columns, self.columns));
        // An empty part may lie beyond the slice, so it stays at the start and its rows coincide.
        let is_empty = rows.is_empty() || columns.is_empty();
        let offset = if is_empty { 0 } else { rows.start * self.stride + columns.start };
        let stride = if columns.is_empty() { 0 } else { self.stride };
        // SAFETY: the offset is zero, or that of an item of this rectangle.
        Self { start: unsafe { self.start.add(offset) }, rows: rows.len(), columns: columns.len(), stride }
    }

    #[track_caller]
    fn row(self, row: usize) -> *mut T {
        self.part(row..=row, ..).start.as_ptr()
    }

    fn anchor(self) -> (Self, Layout<'static>) {
        let Self { rows, columns, stride, .. } = self;
        (self, Layout::expect(Layout::vector(rows as u64, columns as u64, stride as i64, T::LAYOUT)))
    }
}

/// A rectangle of a matrix, such as a column, that is sent row by row without being copied first.
///
/// As with slices, an index or a range that is out of bounds panics.
///
/// ```
/// use dunlin::{Rank, Strided, Tag};
///
/// let mpi = dunlin::init()?;
/// let matrix = [1, 2, 3, 4, 5, 6];
/// let mut column = [0; 2];
/// let me = (Rank(0), Tag(0));
/// mpi.self_comm().send_receive(Strided::new(&matrix, 3).column(1), me, &mut column, me).run()?;
/// assert_eq!(column, [2, 5]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy)]
pub struct Strided<'a, T>(Rectangle<T>, PhantomData<&'a [T]>);

/// A [`Strided`] view that can be written. Split it to send one part while another is received.
///
/// ```
/// use dunlin::{Rank, StridedMut, Tag};
///
/// let mpi = dunlin::init()?;
/// let mut matrix = [0, 1, 2, 0, 3, 4];
/// let (halo, inside) = StridedMut::new(&mut matrix, 3).split_at_column(1);
/// let me = (Rank(0), Tag(0));
/// mpi.self_comm().send_receive(inside.column(1), me, halo, me).run()?;
/// assert_eq!(matrix, [2, 1, 2, 4, 3, 4]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct StridedMut<'a, T>(Rectangle<T>, PhantomData<&'a mut [T]>);

impl<'a, T: Element> Strided<'a, T> {
    /// All of `items`, in rows of `width`, which must divide their number.
    #[track_caller]
    pub fn new(items: &'a [T], width: usize) -> Self {
        Self(Rectangle::new(NonNull::from(items), width), PhantomData)
    }
}

impl<'a, T: Element> StridedMut<'a, T> {
    /// All of `items`, in rows of `width`, which must divide their number.
    #[track_caller]
    pub fn new(items: &'a mut [T], width: usize) -> Self {
        Self(Rectangle::new(NonNull::from(items), width), PhantomData)
    }

    /// The rows before `row`, and the rest.
    #[track_caller]
    pub fn split_at_row(self, row: usize) -> (Self, Self) {
        (Self(self.0.part(..row, ..), PhantomData), Self(self.0.part(row.., ..), PhantomData))
    }

    /// The columns before `column`, and the rest.
    #[track_caller]
    pub fn split_at_column(self, column: usize) -> (Self, Self) {
        (Self(self.0.part(.., ..column), PhantomData), Self(self.0.part(.., column..), PhantomData))
    }

    /// The same rectangle for a while, after which this one can be used again.
    pub fn reborrow(&mut self) -> StridedMut<'_, T> {
        StridedMut(self.0, PhantomData)
    }

    /// The same rectangle, for reading.
    pub fn as_strided(&self) -> Strided<'_, T> {
        Strided(self.0, PhantomData)
    }
}

impl<T: Element> IndexMut<usize> for StridedMut<'_, T> {
    #[track_caller]
    fn index_mut(&mut self, row: usize) -> &mut [T] {
        // SAFETY: the row is within the rectangle, which no other view shares, and `self` is borrowed.
        unsafe { slice::from_raw_parts_mut(self.0.row(row), self.0.columns) }
    }
}

// SAFETY: it comes from an exclusive borrow, and no two views of that share an item.
unsafe impl<T: Receivable> Target for StridedMut<'_, T> {}

macro_rules! views {
    ($($name:ident $($mut:ident)?),*) => {$(
        // SAFETY: it is a borrow of items, which are `Send` and `Sync`.
        unsafe impl<T: Element> Send for $name<'_, T> {}

        // SAFETY: as above.
        unsafe impl<T: Element> Sync for $name<'_, T> {}

        impl<T: Element> $name<'_, T> {
            /// How many rows it has.
            pub fn rows(&self) -> usize {
                self.0.rows
            }

            /// How many columns it has.
            pub fn columns(&self) -> usize {
                self.0.columns
            }

            /// A rectangle within this one.
            #[track_caller]
            pub fn part(self, rows: impl RangeBounds<usize>, columns: impl RangeBounds<usize>) -> Self {
                Self(self.0.part(rows, columns), PhantomData)
            }

            /// One row.
            #[track_caller]
            pub fn row(self, row: usize) -> Self {
                self.part(row..=row, ..)
            }

            /// One column.
            #[track_caller]
            pub fn column(self, column: usize) -> Self {
                self.part(.., column..=column)
            }
        }

        /// A row, so that `view[row][column]` is an item.
        impl<T: Element> Index<usize> for $name<'_, T> {
            type Output = [T];

            #[track_caller]
            fn index(&self, row: usize) -> &[T] {
                // SAFETY: the row is within the rectangle, which nothing writes while `self` is borrowed.
                unsafe { slice::from_raw_parts(self.0.row(row), self.0.columns) }
            }
        }

        impl<T: Element + fmt::Debug> fmt::Debug for $name<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_list().entries((0..self.rows()).map(|row| &self[row])).finish()
            }
        }

        impl<T: Element> Sealed for $name<'_, T> {}

        impl<T: Element> Buffers for $name<'_, T> {
            type View<'a> = $name<'a, T>;
            type Anchor = (Rectangle<T>, Layout<'static>);

            fn anchor(&mut self) -> Self::Anchor {
                self.0.anchor()
            }

            unsafe fn view<'a>(anchor: &Self::Anchor) -> Self::View<'a> {
                $name(anchor.0, PhantomData)
            }

            $(
                unsafe fn settle((rectangle, _): &Self::Anchor) {
                    for row in 0..rectangle.rows {
                        let row: *$mut [T] = ptr::slice_from_raw_parts_mut(rectangle.row(row), rectangle.columns);
                        // SAFETY: the row is within the rectangle, which no other view shares.
                        unsafe { normalize_bools(row) }
                    }
                }
            )?
        }

        impl<T: Element> Source for $name<'_, T> {
            type Item = T;

            #[inline]
            fn place((rectangle, layout): &Self::Anchor) -> Place<'_> {
                Place { base: rectangle.start.as_ptr().cast(), count: 1, layout }
            }
        }
    )*};
}

views!(Strided, StridedMut mut);
