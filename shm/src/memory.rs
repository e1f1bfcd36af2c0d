//! Views of the shared region that cannot reach outside it.
//!
//! The crate's own views carry no lifetime. Each is stored beside what keeps the region alive: the borrow
//! in an `Endpoint`, or a `Segment`.

use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::ops::Deref;
use core::ptr::NonNull;
#[cfg(not(all(test, loom)))]
pub(crate) use core::sync::atomic::{AtomicU32, compiler_fence, fence};

// A compiler fence here is always paired with `membarrier`, and the two act as a pair of fences.
#[cfg(all(test, loom))]
pub(crate) use loom::sync::atomic::{AtomicU32, fence, fence as compiler_fence};

#[cfg(all(test, loom))]
pub(crate) mod shadow;

/// The bytes in a cache line, and in a slot.
pub(crate) const LINE: usize = 64;

/// The longest frame that travels in its slot, beside the slot's word.
pub(crate) const INLINE: usize = LINE - 4;

/// A region that ranks share.
#[derive(Clone, Copy, Debug)]
pub struct Memory<'a> {
    pub(crate) area: Area,
    borrow: PhantomData<&'a ()>,
}

impl Memory<'_> {
    /// Describes `len` bytes at `start`, such as RAM that two cores share.
    ///
    /// # Safety
    ///
    /// The bytes must be all zero before the first rank attaches, be coherent between the ranks, and stay
    /// valid for the chosen lifetime. Nothing but this crate may touch them.
    pub const unsafe fn from_raw(start: NonNull<u8>, len: usize) -> Self {
        Self { area: Area { start, len }, borrow: PhantomData }
    }
}

/// Zeroed memory for ranks in one program. As a `static` it takes no room in the image.
#[repr(align(64))]
pub struct StaticMemory<const BYTES: usize>(UnsafeCell<[u8; BYTES]>);

// SAFETY: only endpoints reach the bytes, and they hand each byte over through atomics.
unsafe impl<const BYTES: usize> Sync for StaticMemory<BYTES> {}

impl<const BYTES: usize> StaticMemory<BYTES> {
    /// Memory that no rank has used.
    pub const fn new() -> Self {
        Self(UnsafeCell::new([0; BYTES]))
    }

    /// What each rank attaches to.
    pub fn share(&self) -> Memory<'_> {
        // SAFETY: the bytes start as zero, are private to this type, and live as long as the borrow.
        unsafe { Memory::from_raw(NonNull::from(&self.0).cast(), BYTES) }
    }
}

impl<const BYTES: usize> Default for StaticMemory<BYTES> {
    fn default() -> Self {
        Self::new()
    }
}

/// Some bytes of the region.
#[derive(Clone, Copy, Debug)]
pub struct Area {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: the region is made to be shared, and what is not atomic in it is reached by `unsafe` methods.
unsafe impl Send for Area {}
// SAFETY: as above.
unsafe impl Sync for Area {}

impl Area {
    #[inline]
    pub(crate) fn len(self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn address(self) -> usize {
        self.start.addr().get()
    }

    #[inline]
    pub(crate) fn part(self, offset: usize, len: usize) -> Self {
        assert!(offset <= self.len && len <= self.len - offset);
        // SAFETY: the assertion keeps the result inside this area.
        Self { start: unsafe { self.start.add(offset) }, len }
    }

    #[inline]
    pub(crate) fn word(self, index: usize) -> Word {
        assert!(index < self.len / 4 && self.address().is_multiple_of(4));
        Word(self.part(index * 4, 4).start)
    }

    /// # Safety
    ///
    /// Nobody may write these bytes until `read` returns.
    #[cfg_attr(feature = "fast", inline(always))]
    pub(crate) unsafe fn read<T>(self, read: impl FnOnce(&[u8]) -> T) -> T {
        #[cfg(all(test, loom))]
        shadow::access(self, false);
        // SAFETY: the area is inside the live region, and the caller rules out writers.
        read(unsafe { core::slice::from_raw_parts(self.start.as_ptr(), self.len) })
    }

    /// # Safety
    ///
    /// Nobody else may touch these bytes until `write` returns.
    #[cfg_attr(feature = "fast", inline(always))]
    pub(crate) unsafe fn write(self, write: impl FnOnce(&mut [u8])) {
        #[cfg(all(test, loom))]
        shadow::access(self, true);
        // SAFETY: the area is inside the live region, and the caller rules out everyone else.
        write(unsafe { core::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) });
    }

    #[inline]
    fn lines(self) -> impl Iterator<Item = usize> {
        (0..self.len.div_ceil(LINE)).map(move |line| self.address() + line * LINE)
    }

    /// Asks for these cache lines ahead of a write.
    #[inline]
    pub(crate) fn prefetch_to_write(self) {
        self.lines().for_each(dunlin_core::transport::prefetch_to_write);
    }

    /// Asks for these cache lines ahead of a read.
    #[inline]
    pub(crate) fn prefetch_to_read(self) {
        self.lines().for_each(dunlin_core::transport::prefetch_to_read);
    }
}

/// An atomic word of the region.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Word(NonNull<u8>);

// SAFETY: it stands for `&AtomicU32`.
unsafe impl Send for Word {}
// SAFETY: as above.
unsafe impl Sync for Word {}

impl Word {
    /// The word in memory, which under `loom` is not what it dereferences to.
    #[inline]
    pub(crate) fn native(&self) -> &core::sync::atomic::AtomicU32 {
        // SAFETY: `Area::word` and `Slots::new` checked that the word is aligned and inside the region.
        unsafe { self.0.cast().as_ref() }
    }
}

impl Deref for Word {
    type Target = AtomicU32;

    #[cfg(not(all(test, loom)))]
    #[inline]
    fn deref(&self) -> &AtomicU32 {
        self.native()
    }

    #[cfg(all(test, loom))]
    fn deref(&self) -> &AtomicU32 {
        shadow::atomic(self.0.addr().get())
    }
}

/// A circle of slots, indexed by a position that wraps.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slots {
    first: Word,
    mask: u32,
}

impl Slots {
    #[inline]
    pub(crate) fn new(area: Area) -> Self {
        let count = area.len / LINE;
        assert!(count.is_power_of_two());
        Self { first: area.word(0), mask: (count - 1) as u32 }
    }

    #[inline]
    pub(crate) fn count(self) -> u32 {
        self.mask + 1
    }

    #[inline]
    pub(crate) fn at(self, position: u32) -> Slot {
        // SAFETY: `new` made `mask` less than the number of whole lines in the area.
        Slot(unsafe { self.first.0.add((position & self.mask) as usize * LINE) })
    }
}

/// One line: a word that says what the slot holds, then room for a short frame.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slot(NonNull<u8>);

impl Slot {
    #[inline]
    pub(crate) fn word(self) -> Word {
        Word(self.0)
    }

    #[inline]
    pub(crate) fn line(self) -> Area {
        Area { start: self.0, len: LINE }
    }

    #[cfg_attr(feature = "fast", inline(always))]
    pub(crate) fn body(self, len: usize) -> Area {
        self.line().part(LINE - INLINE, len)
    }
}
