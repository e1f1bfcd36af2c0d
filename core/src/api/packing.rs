//! Buffers to and from bytes.

use super::blocks::count_error;
use super::buffer::{Place, Source, Target};
use crate::Result;

/// How a buffer's items are written as bytes. Neither form has padding or a header.
///
/// ```
/// use dunlin::Packing;
///
/// let mut bytes = [0; 16];
/// let mut end = Packing::External32.pack(&7u16, &mut bytes)?;
/// end += Packing::External32.pack(&[1i32, -2], &mut bytes[end..])?;
/// assert_eq!(bytes[..end], [0, 7, 0, 0, 0, 1, 255, 255, 255, 254]);
///
/// let (mut kind, mut pair) = (0u16, [0i32; 2]);
/// let used = Packing::External32.unpack(&bytes, &mut kind)?;
/// Packing::External32.unpack(&bytes[used..], &mut pair)?;
/// assert_eq!((kind, pair), (7, [1, -2]));
/// # Ok::<(), dunlin::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Packing {
    /// As in a message, so that packed bytes can be received as items, and items as packed bytes.
    Native,
    /// MPI's portable form, which is big-endian. `usize` and `isize` keep the width that they have here.
    External32,
}

impl Packing {
    /// How many bytes `buffer` packs into.
    pub fn size<S: Source>(self, mut buffer: S) -> usize {
        self.size_of(&S::place(&buffer.anchor()))
    }

    /// Writes all of `buffer` to the start of `bytes`, and returns how many it took. If there are too few,
    /// it fails and writes nothing.
    pub fn pack<S: Source>(self, mut buffer: S, bytes: &mut [u8]) -> Result<usize> {
        let anchor = buffer.anchor();
        let place = S::place(&anchor);
        let size = self.size_within(&place, bytes)?;
        // SAFETY: the buffer is ours and untouched until we return, so `bytes`, which is borrowed
        // exclusively, is no part of it. `size` bytes hold just the place's elements.
        unsafe {
            match self {
                Self::Native => place.readable().pack(0, bytes),
                Self::External32 => place.layout.pack_external(place.base, &mut bytes[..size]),
            }
        }
        Ok(size)
    }

    /// Fills all of `buffer` from the start of `bytes`, and returns how many it took. If there are too few,
    /// it fails and writes nothing.
    pub fn unpack<T: Target>(self, bytes: &[u8], mut buffer: T) -> Result<usize> {
        let anchor = buffer.anchor();
        let place = T::place(&anchor);
        let size = self.size_within(&place, bytes)?;
        // SAFETY: the buffer is ours and untouched until we return. As a target it is exclusive, and valid
        // for any bytes once it is settled. `size` bytes hold just the place's elements.
        unsafe {
            match self {
                Self::Native => place.writable().unpack(0, bytes),
                Self::External32 => place.layout.unpack_external(place.base, &bytes[..size]),
            }
            T::settle(&anchor);
        }
        Ok(size)
    }

    fn size_of(self, place: &Place) -> usize {
        let each = match self {
            Self::Native => place.layout.size(),
            Self::External32 => place.layout.external_size(),
        };
        place.count.saturating_mul(each).try_into().unwrap_or(usize::MAX)
    }

    fn size_within(self, place: &Place, bytes: &[u8]) -> Result<usize> {
        let rule = "there must be at least as many bytes as the buffer packs into";
        Some(self.size_of(place)).filter(|&size| size <= bytes.len()).ok_or(count_error(rule, bytes.len()))
    }
}
