//! Cuts the lent bytes into typed slices.

use core::mem::{self, MaybeUninit};
use core::ops::{Deref, DerefMut};
use core::slice;

/// What is left of the lent bytes.
pub struct Arena<'m> {
    rest: &'m mut [MaybeUninit<u8>],
    /// How much of each slice is written to as it is taken.
    pretouch: usize,
}

/// No system that pages has smaller ones.
const PAGE: usize = 4096;

impl<'m> Arena<'m> {
    pub fn new(memory: &'m mut [MaybeUninit<u8>]) -> Self {
        Self { rest: memory, pretouch: 0 }
    }

    pub fn pretouching(self, pretouch: usize) -> Self {
        Self { pretouch, ..self }
    }

    /// The most that [`take`](Self::take) uses up, wherever the arena starts.
    pub const fn bytes_for<T>(count: usize) -> usize {
        count.saturating_mul(size_of::<T>()).saturating_add(align_of::<T>() - 1)
    }

    pub fn take_bytes(&mut self, len: usize) -> Option<&'m mut [MaybeUninit<u8>]> {
        let (taken, rest) = mem::take(&mut self.rest).split_at_mut_checked(len)?;
        self.rest = rest;
        for page in taken[..len.min(self.pretouch)].chunks_mut(PAGE) {
            // The slice need not start where a page does.
            for at in [0, page.len() - 1] {
                // SAFETY: it comes from a mutable reference.
                unsafe { page[at].as_mut_ptr().write_volatile(0) };
            }
        }
        Some(taken)
    }

    pub fn take<T>(&mut self, count: usize) -> Option<Prefix<'m, T>> {
        self.take_uninit(count).map(|items| Prefix { items, len: 0 })
    }

    #[inline(always)]
    pub fn take_uninit<T>(&mut self, count: usize) -> Option<&'m mut [MaybeUninit<T>]> {
        self.take_bytes(self.rest.as_ptr().align_offset(align_of::<T>()))?;
        let bytes = self.take_bytes(count.checked_mul(size_of::<T>())?)?;
        // SAFETY: `bytes` is ours alone for 'm, was aligned for `T` just above and holds `count` of
        // them. `MaybeUninit` asks nothing of their contents.
        Some(unsafe { slice::from_raw_parts_mut(bytes.as_mut_ptr().cast(), count) })
    }

    /// Moves a value in. It is never dropped.
    pub fn place<T>(&mut self, value: T) -> Option<&'m mut T> {
        Some(self.take(1)?.items.first_mut()?.write(value))
    }
}

/// The part of a slice that has been written so far. It only grows, and drops nothing.
pub struct Prefix<'m, T> {
    items: &'m mut [MaybeUninit<T>],
    len: usize,
}

impl<T> Prefix<'_, T> {
    pub fn empty() -> Self {
        Self { items: &mut [], len: 0 }
    }

    pub fn capacity(&self) -> usize {
        self.items.len()
    }

    /// `None` when it is full.
    pub fn push(&mut self, item: T) -> Option<()> {
        self.items.get_mut(self.len)?.write(item);
        self.len += 1;
        Some(())
    }
}

impl<T> Deref for Prefix<'_, T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: only `push` raises `len`, after it has written that item.
        unsafe { slice::from_raw_parts(self.items.as_ptr().cast(), self.len) }
    }
}

impl<T> DerefMut for Prefix<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and `self` is borrowed mutably.
        unsafe { slice::from_raw_parts_mut(self.items.as_mut_ptr().cast(), self.len) }
    }
}
