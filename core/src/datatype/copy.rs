//! The innermost loops: copying one run of bytes, or many of one length.
//!
//! Overlap gives unspecified bytes but is never undefined, and uninitialised bytes may be copied.

use core::mem::MaybeUninit;
use core::ptr;

use super::Block;
use crate::SMALL_CODE;

type Chunk<const N: usize> = MaybeUninit<[u8; N]>;

/// Copies `len` bytes, from `N` to `2 * N` of them, as two chunks that may overlap.
#[cfg_attr(feature = "fast", inline(always))]
unsafe fn both_ends<const N: usize>(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: both chunks lie within the `len` bytes for which the caller vouches.
    unsafe {
        let head = from.cast::<Chunk<N>>().read();
        let tail = from.add(len - N).cast::<Chunk<N>>().read();
        to.cast::<Chunk<N>>().write(head);
        to.add(len - N).cast::<Chunk<N>>().write(tail);
    }
}

/// Copies `len` bytes, with no call if they are few.
///
/// # Safety
///
/// Unless `len` is zero, that many bytes must be readable at `from` and writable at `to`.
#[cfg_attr(feature = "fast", inline(always))]
pub(super) unsafe fn run(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: each branch touches exactly the `len` bytes, within the limits of `both_ends`.
    unsafe {
        if SMALL_CODE {
            compact(from, to, len);
        } else if len > 32 {
            ptr::copy(from, to, len);
        } else if len >= 8 {
            if len <= 16 { both_ends::<8>(from, to, len) } else { both_ends::<16>(from, to, len) }
        } else if len >= 4 {
            both_ends::<4>(from, to, len);
        } else if len >= 2 {
            both_ends::<2>(from, to, len);
        } else if len == 1 {
            ptr::copy(from, to, 1);
        }
    }
}

/// [`run`] without `memmove`, which takes 1.5 KiB of flash for an overlap that is all but never there.
unsafe fn compact(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: both ways touch only the `len` bytes, and the first is taken only if they are apart.
    unsafe {
        if from.addr().abs_diff(to.addr()) >= len {
            return ptr::copy_nonoverlapping(from, to, len);
        }
        for step in 0..len {
            let at = if to.addr() < from.addr() { step } else { len - 1 - step };
            // Volatile, or the compiler would turn the loop into `memmove`.
            to.add(at).cast::<Chunk<1>>().write_volatile(from.add(at).cast::<Chunk<1>>().read());
        }
    }
}

/// Where each of many runs starts.
pub(super) trait Addresses {
    /// # Safety
    ///
    /// There must be another.
    unsafe fn take(&mut self) -> *mut u8;

    /// Whether each is known to be `len` bytes after the last.
    fn are_adjacent(&self, len: usize) -> bool;
}

/// Addresses at a constant distance.
pub(super) struct Steps {
    pub next: *mut u8,
    pub step: isize,
}

impl Addresses for Steps {
    #[cfg_attr(feature = "fast", inline(always))]
    unsafe fn take(&mut self) -> *mut u8 {
        let address = self.next;
        self.next = address.wrapping_offset(self.step);
        address
    }

    #[inline]
    fn are_adjacent(&self, len: usize) -> bool {
        self.step == len as isize
    }
}

/// The addresses of the data of consecutive blocks.
pub(super) struct Listed<'a> {
    pub base: *mut u8,
    pub next: *const Block<'a>,
}

impl Addresses for Listed<'_> {
    #[cfg_attr(feature = "fast", inline(always))]
    unsafe fn take(&mut self) -> *mut u8 {
        let block = self.next;
        self.next = block.wrapping_add(1);
        // SAFETY: the caller says that there is another block.
        self.base.wrapping_offset(unsafe { (*block).data } as isize)
    }

    #[inline]
    fn are_adjacent(&self, _: usize) -> bool {
        false
    }
}

/// Copies `count` runs of `len` bytes.
///
/// # Safety
///
/// As for [`run`], at each of the first `count` addresses of `from` and `to`.
#[cfg_attr(feature = "fast", inline(always))]
pub(super) unsafe fn runs(from: impl Addresses, to: impl Addresses, len: usize, count: usize) {
    // SAFETY: each loop touches exactly `len` bytes at each address, within the limits of `both_ends`.
    unsafe {
        match len {
            _ if SMALL_CODE => each(from, to, count, move |from, to| compact(from, to, len)),
            0 => {}
            1 => exact::<u8>(from, to, count),
            2 => exact::<u16>(from, to, count),
            4 => exact::<u32>(from, to, count),
            8 => exact::<u64>(from, to, count),
            16 => exact::<u128>(from, to, count),
            // Three floats or three doubles are common, and faster without overlapping writes.
            12 => each(from, to, count, |from, to| ptr::copy(from, to, 12)),
            24 => each(from, to, count, |from, to| ptr::copy(from, to, 24)),
            3 => each(from, to, count, move |from, to| both_ends::<2>(from, to, len)),
            5..8 => each(from, to, count, move |from, to| both_ends::<4>(from, to, len)),
            9..16 => each(from, to, count, move |from, to| both_ends::<8>(from, to, len)),
            17..=32 => each(from, to, count, move |from, to| both_ends::<16>(from, to, len)),
            33..=64 => each(from, to, count, move |from, to| both_ends::<32>(from, to, len)),
            65..=128 => each(from, to, count, move |from, to| both_ends::<64>(from, to, len)),
            _ => each(from, to, count, move |from, to| ptr::copy(from, to, len)),
        }
    }
}

#[cfg_attr(feature = "fast", inline(never))]
unsafe fn each(
    mut from: impl Addresses,
    mut to: impl Addresses,
    count: usize,
    copy: impl Fn(*mut u8, *mut u8),
) {
    for _ in 0..count {
        // SAFETY: the caller has `count` addresses on each side.
        unsafe { copy(from.take(), to.take()) }
    }
}

/// [`runs`] of the size of `T`. Reading four before writing any lets adjacent writes merge into wide ones.
#[cfg_attr(feature = "fast", inline(never))]
unsafe fn exact<T>(mut from: impl Addresses, mut to: impl Addresses, count: usize) {
    // SAFETY: there are `count` reads and `count` writes of that size, each at the next address.
    unsafe {
        let mut read = || from.take().cast::<MaybeUninit<T>>().read_unaligned();
        let write = |to: *mut u8, value: MaybeUninit<T>| to.cast::<MaybeUninit<T>>().write_unaligned(value);
        let adjacent = to.are_adjacent(size_of::<T>());
        for _ in 0..count / 4 {
            let (a, b, c, d) = (read(), read(), read(), read());
            let (first, second, third, fourth) = (to.take(), to.take(), to.take(), to.take());
            if adjacent {
                write(first, a);
                write(first.add(size_of::<T>()), b);
                write(first.add(2 * size_of::<T>()), c);
                write(first.add(3 * size_of::<T>()), d);
            } else {
                write(first, a);
                write(second, b);
                write(third, c);
                write(fourth, d);
            }
        }
        for _ in 0..count % 4 {
            write(to.take(), read());
        }
    }
}
