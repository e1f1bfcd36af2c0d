//! The items of a slice that a layout picks.

use core::ptr::{self, NonNull};

use super::blocks::count_error;
use super::buffer::{Buffers, Place, Source, Target};
use super::sealed::Sealed;
use crate::datatype::{Element, Layout, Receivable, normalize_bools};
use crate::{Argument, Error, Result};

/// The items of a slice that a [`Layout`] picks, sent in the layout's order without being copied first.
///
/// The layout's displacements count from the start of the slice, and it is applied once.
///
/// ```
/// use dunlin::datatype::{Axis, Element, Layout, Order};
/// use dunlin::{Rank, Selected, Tag};
///
/// let mpi = dunlin::init()?;
/// let cube: Vec<i32> = (0..27).collect();
/// let axes = [Axis::range(3, 1, 2)?, Axis::range(3, 0, 1)?, Axis::range(3, 1, 2)?];
/// let mut storage = [Layout::EMPTY; 2];
/// let face = Layout::array(&axes, Order::RowMajor, i32::LAYOUT, &mut storage)?;
/// let mut cells = [0; 4];
/// let me = (Rank(0), Tag(0));
/// mpi.self_comm().send_receive(Selected::new(&cube, &face)?, me, &mut cells, me).run()?;
/// assert_eq!(cells, [10, 11, 19, 20]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Selected<'a, T> {
    items: &'a [T],
    layout: Layout<'a>,
}

/// A [`Selected`] view that can be received into. The other items stay as they are.
///
/// If the layout picks an item twice, what a receive leaves in it is unspecified.
///
/// A request cannot outlive what the layout borrows:
///
/// ```compile_fail,E0597
/// use dunlin::datatype::{Block, Element, Layout};
/// use dunlin::{Rank, SelectedMut, Tag};
///
/// let mpi = dunlin::init().unwrap();
/// let mut blocks = [Block::new(1, 1, u8::LAYOUT)];
/// let layout = Layout::from_blocks(&mut blocks).unwrap();
/// let view = SelectedMut::new(vec![0u8; 2].leak(), &layout).unwrap();
/// let _ = mpi.world().receive(view, Rank(0), Tag(0)).start();
/// ```
#[derive(Debug)]
pub struct SelectedMut<'a, T> {
    items: &'a mut [T],
    layout: Layout<'a>,
}

/// The layout, if it touches only the data of whole items of the slice: no padding, and nothing outside.
fn checked<'a, T: Element>(items: &[T], layout: &Layout<'a>) -> Result<Layout<'a>> {
    let invalid = |rule| Err(Error::invalid(Argument::Buffer, rule));
    let Ok(start) = u64::try_from(layout.true_lower_bound()) else {
        return invalid("the layout must not reach before the start of the slice");
    };
    if start + layout.true_extent() > size_of_val(items) as u64 {
        return Err(count_error("the slice must have all the items that the layout reaches", items.len()));
    }
    if isize::try_from(layout.size()).is_err() {
        return invalid("the layout's data must fit the address space");
    }
    if !layout.is_made_of(T::LAYOUT) {
        return invalid("the layout must be built from the slice's item type, at multiples of its size");
    }
    // Resizing drops any count of holders, which the borrow makes needless.
    Ok(Layout::expect(layout.resized(0, 0)))
}

impl<'a, T: Element> Selected<'a, T> {
    /// Fails unless `layout` is built from `T::LAYOUT`, and picks whole items within the slice. The check
    /// visits each of the layout's blocks, but no item.
    pub fn new(items: &'a [T], layout: &Layout<'a>) -> Result<Self> {
        Ok(Self { layout: checked(items, layout)?, items })
    }
}

impl<'a, T: Element> SelectedMut<'a, T> {
    /// Fails as [`Selected::new`] does.
    pub fn new(items: &'a mut [T], layout: &Layout<'a>) -> Result<Self> {
        Ok(Self { layout: checked(items, layout)?, items })
    }

    /// Gives the whole slice back.
    pub fn into_items(self) -> &'a mut [T] {
        self.items
    }
}

// SAFETY: it borrows the whole slice exclusively.
unsafe impl<T: Receivable> Target for SelectedMut<'_, T> {}

macro_rules! views {
    ($($name:ident $($mut:ident)?),*) => {$(
        impl<T: Element> Sealed for $name<'_, T> {}

        impl<'l, T: Element> Buffers for $name<'l, T> {
            type View<'a> = &'a $($mut)? [T];
            type Anchor = (NonNull<[T]>, Layout<'l>);

            fn anchor(&mut self) -> Self::Anchor {
                (NonNull::from(&$($mut)? *self.items), self.layout)
            }

            unsafe fn view<'a>((items, _): &Self::Anchor) -> Self::View<'a> {
                // SAFETY: the anchor came from a reference of this kind, and the caller vouches for 'a.
                unsafe { &$($mut)? *items.as_ptr() }
            }

            $(
                unsafe fn settle((items, _): &Self::Anchor) {
                    // SAFETY: the anchor came from an exclusive reference, and the caller has it alone.
                    unsafe { normalize_bools(items.as_ptr() as *$mut [T]) }
                }
            )?
        }

        impl<T: Element> Source for $name<'_, T> {
            type Item = T;

            #[inline]
            fn place((items, layout): &Self::Anchor) -> Place<'_> {
                // SAFETY: only the lifetime of the layout's parts changes. They are borrowed for as long
                // as the items are, and a place is used only while the items are.
                let layout = unsafe { &*ptr::from_ref(layout).cast::<Layout<'static>>() };
                Place { base: items.as_ptr().cast(), count: 1, layout }
            }
        }
    )*};
}

views!(Selected, SelectedMut mut);
