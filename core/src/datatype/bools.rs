//! Makes received `bool`s valid. A peer may send any byte, and as in C all but zero are true.

use super::layout::{Piece, Shape, Strided};
use super::{Element, Layout, Primitive};

impl Layout<'_> {
    const fn has_bools(&self) -> bool {
        match self.shape {
            Shape::Primitive(primitive) => matches!(primitive, Primitive::Bool8),
            Shape::Strided(strided) => strided.piece.layout.has_bools(),
            Shape::Blocks { mut blocks, .. } => {
                while let [block, others @ ..] = blocks
                    && !block.piece.layout.has_bools()
                {
                    blocks = others;
                }
                !blocks.is_empty()
            }
        }
    }
}

/// Sets each `bool` of the items to 0 or 1. For a type that has none, it is no code at all.
///
/// # Safety
///
/// The items' data must be initialised and writable, and nothing else may be using it.
#[inline(always)]
pub(crate) unsafe fn normalize_bools<T: Element>(items: *mut [T]) {
    if const { T::LAYOUT.has_bools() } {
        // SAFETY: the caller's promise, and an element's layout says where its data is.
        unsafe { normalize(items.cast(), Piece { layout: T::LAYOUT, count: items.len() as u64 }) }
    }
}

/// # Safety
///
/// As for [`normalize_bools`], with the elements of `piece` at `base`.
unsafe fn normalize(base: *mut u8, Piece { layout, count }: Piece) {
    if !layout.has_bools() {
        return;
    }
    let elements = (0..count as isize).map(|index| base.wrapping_offset(index * layout.extent as isize));
    // SAFETY: each arm visits just the parts that the layout is made of, and only a `Bool8` gets to be written.
    unsafe {
        match layout.shape {
            Shape::Primitive(_) => elements.for_each(|byte| *byte = u8::from(*byte != 0)),
            Shape::Strided(Strided { displacement, stride, count, piece, tail }) => {
                for element in elements {
                    let row =
                        |index| element.wrapping_offset((displacement + index as i64 * stride) as isize);
                    (0..count).for_each(|index| normalize(row(index), piece));
                    normalize(row(count), Piece { count: tail, ..piece });
                }
            }
            Shape::Blocks { blocks, .. } => {
                for element in elements {
                    for block in blocks {
                        normalize(element.wrapping_offset(block.displacement() as isize), block.piece);
                    }
                }
            }
        }
    }
}
