//! external32, MPI's portable representation: big-endian, with sizes that the standard fixes.

use super::float::{Binary, Format, LongDouble};
use super::layout::{Piece, Shape};
use super::{Layout, Primitive};

impl Layout<'_> {
    /// Writes elements at `base` to `out` in external32, as many as fit whole.
    ///
    /// An integer that is narrower there loses its high bits.
    ///
    /// # Safety
    ///
    /// The data of those elements must be readable, and must not overlap `out`.
    pub unsafe fn pack_external(&self, base: *const u8, mut out: &mut [u8]) {
        self.visit_external(base.cast_mut(), out.len(), &mut |primitive, address| {
            let Some(external) = out.split_off_mut(..primitive.external_size()) else { return };
            let mut bytes = [0; 16];
            // SAFETY: `address` is that of a primitive of the elements, and no part exceeds 16 bytes.
            unsafe { address.copy_to(low_end(&mut bytes, primitive.size()), primitive.size()) };
            let value = to_external(primitive, u128::from_ne_bytes(bytes));
            external.copy_from_slice(&value.to_be_bytes()[16 - external.len()..]);
        });
    }

    /// Reads as many whole elements as `bytes` holds in external32 to their places at `base`.
    ///
    /// # Safety
    ///
    /// The data of those elements must be writable with any bytes, and must not overlap `bytes`.
    pub unsafe fn unpack_external(&self, base: *mut u8, mut bytes: &[u8]) {
        self.visit_external(base, bytes.len(), &mut |primitive, address| {
            let Some(external) = bytes.split_off(..primitive.external_size()) else { return };
            let value = external.iter().fold(0, |value, &byte| value << 8 | u128::from(byte));
            let mut native = from_external(primitive, value).to_ne_bytes();
            // SAFETY: `address` is that of a primitive of the elements, and no part exceeds 16 bytes.
            unsafe { address.copy_from(low_end(&mut native, primitive.size()), primitive.size()) };
        });
    }

    fn visit_external(&self, base: *mut u8, len: usize, visit: &mut impl FnMut(Primitive, *mut u8)) {
        let count = (len as u64).checked_div(self.external_size).unwrap_or(0);
        Piece { layout: self, count }.for_each_primitive(base, visit);
    }
}

impl Piece<'_> {
    /// Visits the type map in order, with a complex number as its two parts.
    fn for_each_primitive(self, base: *mut u8, visit: &mut impl FnMut(Primitive, *mut u8)) {
        let Self { layout, count } = self;
        if layout.size == 0 {
            return;
        }
        let step = |from: *mut u8, times: u64, bytes: i64| {
            from.wrapping_offset(bytes.wrapping_mul(times as i64) as isize)
        };
        for element in (0..count).map(|index| step(base, index, layout.extent)) {
            match layout.shape {
                Shape::Primitive(primitive) => {
                    let part = primitive.part();
                    visit(part, element);
                    if part != primitive {
                        visit(part, element.wrapping_add(part.size()));
                    }
                }
                Shape::Strided(strided) => {
                    let first = step(element, 1, strided.displacement);
                    for index in 0..=strided.count {
                        let count = if index < strided.count { strided.piece.count } else { strided.tail };
                        Piece { count, ..strided.piece }
                            .for_each_primitive(step(first, index, strided.stride), visit);
                    }
                }
                Shape::Blocks { blocks, .. } => {
                    for block in blocks {
                        block.piece.for_each_primitive(step(element, 1, block.displacement()), visit);
                    }
                }
            }
        }
    }
}

/// Where the `len` least significant bytes of a `u128` lie.
fn low_end(bytes: &mut [u8; 16], len: usize) -> *mut u8 {
    bytes[if cfg!(target_endian = "big") { 16 - len } else { 0 }..].as_mut_ptr()
}

fn to_external(primitive: Primitive, value: u128) -> u128 {
    use Primitive::{Bool8, Bool16, Bool32, Bool64, Bool128};
    match primitive {
        Bool8 | Bool16 | Bool32 | Bool64 | Bool128 => u128::from(value != 0),
        Primitive::LongDouble => {
            LongDouble::FORMAT.convert(LongDouble::from_memory(value).bits(), Format::QUAD)
        }
        _ => value,
    }
}

fn from_external(primitive: Primitive, value: u128) -> u128 {
    match primitive {
        Primitive::Long => value as i32 as u128,
        Primitive::LongDouble => {
            LongDouble::with_bits(Format::QUAD.convert(value, LongDouble::FORMAT)).memory()
        }
        _ => to_external(primitive, value),
    }
}
