//! Whether a layout takes whole items from an array, and nothing else.

use core::ptr;

use super::Layout;
use super::layout::{Piece, Shape, Strided};

impl Layout<'_> {
    /// Whether all its data is that of copies of `item`, each a multiple of `item`'s extent from the base.
    pub(crate) fn is_made_of(&self, item: &Layout) -> bool {
        if self.size == 0 || self.has_data_of(item) {
            return true;
        }
        let is_whole = |bytes: i64| bytes.checked_rem(item.extent) == Some(0);
        let holds_items =
            |Piece { layout, count }| (count == 1 || is_whole(layout.extent)) && layout.is_made_of(item);
        match self.shape {
            Shape::Primitive(_) => false,
            Shape::Strided(Strided { displacement, stride, count, piece, tail }) => {
                is_whole(displacement)
                    && ((count, tail) == (1, 0) || is_whole(stride))
                    // A cursor steps by this size even where only a tail exists.
                    && piece.count.checked_mul(piece.layout.size).is_some()
                    && holds_items(piece)
            }
            Shape::Blocks { blocks, .. } => blocks.iter().all(|block| {
                block.piece.size() == 0 || (is_whole(block.displacement()) && holds_items(block.piece))
            }),
        }
    }

    /// Whether both were built in the same way, apart from their own bounds.
    fn has_data_of(&self, other: &Layout) -> bool {
        let alike = |one: Piece, other: Piece| {
            (one.count, one.layout.extent) == (other.count, other.layout.extent)
                && (ptr::eq(one.layout, other.layout) || one.layout.has_data_of(other.layout))
        };
        self.size == other.size
            && match (self.shape, other.shape) {
                (Shape::Primitive(one), Shape::Primitive(other)) => one == other,
                (Shape::Strided(one), Shape::Strided(other)) => {
                    let steps = |it: Strided| (it.displacement, it.stride, it.count, it.tail);
                    steps(one) == steps(other) && alike(one.piece, other.piece)
                }
                (Shape::Blocks { blocks, .. }, Shape::Blocks { blocks: others, .. }) => {
                    let mut pairs = blocks.iter().zip(others);
                    blocks.len() == others.len()
                        && pairs.all(|(one, other)| one.data == other.data && alike(one.piece, other.piece))
                }
                _ => false,
            }
    }
}
