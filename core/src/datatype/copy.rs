//! The innermost loops: copying one run of bytes, or many of one length.
//!
//! Overlap gives unspecified bytes but is never undefined, and uninitialised bytes may be copied.

use core::mem::MaybeUninit;
use core::ptr;

/// Without an operating system, small code matters more than the last cycle.
pub(super) const SMALL_CODE: bool = cfg!(target_os = "none");

type Chunk<const N: usize> = MaybeUninit<[u8; N]>;

/// Copies `len` bytes, from `N` to `2 * N` of them, as two chunks that may overlap.
#[inline(always)]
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
#[inline(always)]
pub(super) unsafe fn run(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: each branch touches exactly the `len` bytes, within the limits of `both_ends`.
    unsafe {
        if SMALL_CODE || len > 32 {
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

/// Addresses at a constant distance.
#[derive(Clone, Copy)]
pub(super) struct Steps {
    pub next: *mut u8,
    pub step: isize,
}

impl Steps {
    #[inline(always)]
    fn take(&mut self) -> *mut u8 {
        let address = self.next;
        self.next = address.wrapping_offset(self.step);
        address
    }
}

/// Copies `count` runs of `len` bytes.
///
/// # Safety
///
/// As for [`run`], at each of the first `count` addresses of `from` and `to`.
#[inline(always)]
pub(super) unsafe fn runs(from: Steps, to: Steps, len: usize, count: usize) {
    // SAFETY: each loop touches exactly `len` bytes at each address, within the limits of `both_ends`.
    unsafe {
        match len {
            _ if SMALL_CODE => each(from, to, count, move |from, to| ptr::copy(from, to, len)),
            0 => {}
            1 => exact::<1>(from, to, count),
            2 => exact::<2>(from, to, count),
            4 => exact::<4>(from, to, count),
            8 => exact::<8>(from, to, count),
            16 => exact::<16>(from, to, count),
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

#[inline(never)]
fn each(mut from: Steps, mut to: Steps, count: usize, copy: impl Fn(*mut u8, *mut u8)) {
    for _ in 0..count {
        copy(from.take(), to.take());
    }
}

/// [`runs`] of `N` bytes. Reading four before writing any lets adjacent writes merge into wide ones.
#[inline(never)]
unsafe fn exact<const N: usize>(mut from: Steps, mut to: Steps, count: usize) {
    // SAFETY: there are `count` reads and `count` writes of `N` bytes, each at the next address.
    unsafe {
        let mut read = || from.take().cast::<Chunk<N>>().read();
        if to.step == N as isize {
            for _ in 0..count / 4 {
                to.next.cast::<[Chunk<N>; 4]>().write([read(), read(), read(), read()]);
                to.next = to.next.add(4 * N);
            }
        } else {
            for _ in 0..count / 4 {
                for chunk in [read(), read(), read(), read()] {
                    to.take().cast::<Chunk<N>>().write(chunk);
                }
            }
        }
        for _ in 0..count % 4 {
            to.take().cast::<Chunk<N>>().write(read());
        }
    }
}
