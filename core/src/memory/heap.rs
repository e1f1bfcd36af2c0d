//! Blocks of any size inside one lent region, for what has no fixed size: member lists, topologies,
//! schedules, their scratch and buffered sends.
//!
//! Each block has a header with its own size and its lower neighbour's, so a freed block joins its free
//! neighbours at once. Free blocks wait in one bin per power of two; above `top` nothing is touched.

use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

/// Sizes and positions count in granules of this many bytes, which is also every block's alignment.
pub const GRANULE: usize = 16;
const NONE: u32 = u32::MAX;
const FREE: u32 = 1 << 31;

#[derive(Clone, Copy)]
#[repr(C, align(16))]
struct Header {
    /// Of the block with its header, and `FREE` if it is.
    size: u32,
    size_below: u32,
    /// In a bin while free, in a [`Chain`] while in use.
    next: u32,
    previous: u32,
}

pub struct Heap<'m> {
    base: NonNull<Header>,
    granules: u32,
    top: u32,
    #[cfg(feature = "fast")]
    highest_top: u32,
    size_below_top: u32,
    bins: [u32; 31],
    filled_bins: u32,
    memory: PhantomData<&'m mut [u8]>,
}

// SAFETY: the heap is the only borrower of its region, like the `&mut [u8]` that it was made from.
unsafe impl Send for Heap<'_> {}

/// Sole ownership of a slice in a heap. Leases are kept only in the engine that owns that heap, so the
/// memory outlives them. One that is dropped instead of returned is leaked.
pub struct Lease<T>(NonNull<[T]>);

// SAFETY: a lease owns its items as a `Box<[T]>` does.
unsafe impl<T: Send> Send for Lease<T> {}

impl<T> Default for Lease<T> {
    fn default() -> Self {
        Self(NonNull::slice_from_raw_parts(NonNull::dangling(), 0))
    }
}

impl<T> Lease<T> {
    /// For access that outlasts a borrow of the lease.
    pub fn as_ptr(&self) -> NonNull<[T]> {
        self.0
    }
}

impl<T> Deref for Lease<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: `Heap::lease` wrote every item, and the block is ours until the lease is consumed.
        unsafe { self.0.as_ref() }
    }
}

impl<T> DerefMut for Lease<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and the lease is borrowed mutably.
        unsafe { self.0.as_mut() }
    }
}

/// Leases that are returned together.
pub struct Chain(u32);

impl Chain {
    pub const EMPTY: Self = Self(NONE);

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0 == NONE
    }
}

impl<'m> Heap<'m> {
    /// Uses at most 32 GiB of `memory`.
    pub fn new(memory: &'m mut [MaybeUninit<u8>]) -> Self {
        let skipped = memory.as_ptr().align_offset(GRANULE).min(memory.len());
        let memory = &mut memory[skipped..];
        Self {
            granules: (memory.len() / GRANULE).min(FREE as usize - 1) as u32,
            base: NonNull::from(memory).cast(),
            top: 0,
            #[cfg(feature = "fast")]
            highest_top: 0,
            size_below_top: 0,
            bins: [NONE; 31],
            filled_bins: 0,
            memory: PhantomData,
        }
    }

    pub fn capacity(&self) -> usize {
        self.granules as usize * GRANULE
    }

    #[cfg(feature = "fast")]
    #[inline]
    pub fn start(&self) -> NonNull<u8> {
        self.base.cast()
    }

    /// The bytes up to the end of the last block in use.
    pub fn used(&self) -> usize {
        self.top as usize * GRANULE
    }

    /// The most that [`used`](Self::used) has been.
    #[cfg(feature = "fast")]
    pub fn peak(&self) -> usize {
        self.highest_top as usize * GRANULE
    }

    /// Gives up its last bytes for good, unless they are in use.
    pub fn split_off(&mut self, bytes: usize) -> Option<&'m mut [MaybeUninit<u8>]> {
        let granules = u32::try_from(bytes.div_ceil(GRANULE)).ok()?;
        self.granules = self.granules.checked_sub(granules).filter(|&left| left >= self.top)?;
        // SAFETY: they were in the region and above `top`, and the heap now ends before them.
        Some(unsafe {
            NonNull::slice_from_raw_parts(self.base.add(self.granules as usize).cast(), bytes).as_mut()
        })
    }

    /// `len` items made by `item`, or `None` if there is no room.
    #[inline]
    pub fn lease<T>(&mut self, len: usize, mut item: impl FnMut(usize) -> T) -> Option<Lease<T>> {
        const { assert!(align_of::<T>() <= GRANULE && size_of::<T>() > 0) };
        if len == 0 {
            return Some(Lease::default());
        }
        let start = self.allocate(len.checked_mul(size_of::<T>())?)?.cast::<T>();
        for index in 0..len {
            // SAFETY: the new block is aligned for `T` and holds `len` of them.
            unsafe { start.add(index).write(item(index)) };
        }
        Some(Lease(NonNull::slice_from_raw_parts(start, len)))
    }

    /// Like [`lease`](Self::lease), without touching the memory.
    #[inline]
    pub fn lease_uninit<T>(&mut self, len: usize) -> Option<Lease<MaybeUninit<T>>> {
        const { assert!(align_of::<T>() <= GRANULE) };
        let start = if len == 0 {
            NonNull::dangling()
        } else {
            self.allocate(len.checked_mul(size_of::<T>())?)?.cast()
        };
        Some(Lease(NonNull::slice_from_raw_parts(start, len)))
    }

    /// Takes a lease back, without dropping its items.
    #[inline]
    pub fn restore<T>(&mut self, lease: Lease<T>) {
        if let Some(block) = self.block_of(&lease) {
            self.release(block);
        }
    }

    /// Moves a lease into `chain`. The memory stays valid until the chain is restored.
    #[inline]
    pub fn chain<T>(&mut self, chain: &mut Chain, lease: Lease<T>) -> NonNull<[T]> {
        if let Some(block) = self.block_of(&lease) {
            self.header(block).next = chain.0;
            chain.0 = block;
        }
        lease.0
    }

    #[inline]
    pub fn restore_chain(&mut self, chain: &mut Chain) {
        while chain.0 != NONE {
            let block = chain.0;
            chain.0 = self.header(block).next;
            self.release(block);
        }
    }

    #[inline]
    fn block_of<T>(&self, lease: &Lease<T>) -> Option<u32> {
        if lease.0.is_empty() {
            return None;
        }
        let granule = lease.0.addr().get().wrapping_sub(self.base.addr().get()) / GRANULE;
        assert!((1..=self.top as usize).contains(&granule), "a lease went back to another heap");
        Some(granule as u32 - 1)
    }

    /// The header of a block that `allocate` has written and no merge has swallowed.
    #[inline]
    fn header(&mut self, block: u32) -> &mut Header {
        debug_assert!(block < self.top);
        // SAFETY: every caller takes `block` from a lease, a chain, a bin or a neighbour's size, and
        // those name only written headers below `top`. No lease covers a header.
        unsafe { self.base.add(block as usize).as_mut() }
    }

    #[cfg_attr(feature = "fast", inline(always))]
    fn write_header(&mut self, block: u32, size: u32, size_below: u32) {
        assert!(block < self.granules);
        // SAFETY: inside the region, as just checked; callers pass a granule that no lease covers.
        unsafe {
            self.base.add(block as usize).write(Header { size, size_below, next: NONE, previous: NONE })
        };
    }

    #[inline]
    fn allocate(&mut self, bytes: usize) -> Option<NonNull<u8>> {
        let size = u32::try_from(bytes.div_ceil(GRANULE) + 1).ok()?;
        let block = match self.filled_bins >> size.ilog2() {
            0 => self.raise_top(size)?,
            _ => self.reuse(size)?,
        };
        // SAFETY: the block lies inside the region, and its contents follow its header.
        Some(unsafe { self.base.add(block as usize + 1) }.cast())
    }

    #[inline]
    fn raise_top(&mut self, size: u32) -> Option<u32> {
        let block = self.top;
        self.top = block.checked_add(size).filter(|&top| top <= self.granules)?;
        #[cfg(feature = "fast")]
        {
            self.highest_top = self.highest_top.max(self.top);
        }
        self.write_header(block, size, self.size_below_top);
        self.size_below_top = size;
        Some(block)
    }

    fn reuse(&mut self, size: u32) -> Option<u32> {
        let bin = size.ilog2();
        let (mut block, larger_bins) = (self.bins[bin as usize], self.filled_bins >> bin >> 1);
        if block == NONE || self.header(block).size & !FREE < size {
            if larger_bins != 0 {
                block = self.bins[(bin + 1 + larger_bins.trailing_zeros()) as usize];
            } else if let Some(block) = self.raise_top(size) {
                return Some(block);
            }
        }
        // Only a heap that is nearly full searches along a bin.
        while block != NONE && self.header(block).size & !FREE < size {
            block = self.header(block).next;
        }
        if block == NONE {
            return None;
        }
        let spare = self.unbin(block) - size;
        self.header(block).size = size;
        if spare > 0 {
            self.bin(block + size, spare, size);
        }
        Some(block)
    }

    #[inline]
    fn release(&mut self, mut block: u32) {
        let Header { mut size, mut size_below, .. } = *self.header(block);
        if block > 0 && self.header(block - size_below).size & FREE != 0 {
            block -= size_below;
            size += self.unbin(block);
            size_below = self.header(block).size_below;
        }
        if block + size == self.top {
            (self.top, self.size_below_top) = (block, size_below);
            return;
        }
        if self.header(block + size).size & FREE != 0 {
            size += self.unbin(block + size);
        }
        self.bin(block, size, size_below);
    }

    /// A free block never touches `top`, so there is a block above it.
    fn bin(&mut self, block: u32, size: u32, size_below: u32) {
        let bin = size.ilog2() as usize;
        let next = self.bins[bin];
        self.write_header(block, size | FREE, size_below);
        self.header(block).next = next;
        self.header(block + size).size_below = size;
        if next != NONE {
            self.header(next).previous = block;
        }
        self.bins[bin] = block;
        self.filled_bins |= 1 << bin;
    }

    /// Returns the block's size.
    fn unbin(&mut self, block: u32) -> u32 {
        let Header { size, next, previous, .. } = *self.header(block);
        let bin = (size & !FREE).ilog2() as usize;
        match previous {
            NONE => self.bins[bin] = next,
            _ => self.header(previous).next = next,
        }
        if next != NONE {
            self.header(next).previous = previous;
        }
        if self.bins[bin] == NONE {
            self.filled_bins &= !(1 << bin);
        }
        size & !FREE
    }
}

#[cfg(test)]
mod tests {
    use std::vec;
    use std::vec::Vec;

    use super::*;

    #[test]
    fn leases_never_overlap_and_all_room_comes_back() {
        let mut memory = vec![MaybeUninit::uninit(); 64 << 10];
        let mut heap = Heap::new(&mut memory[3..]);
        let mut random = fastrand::Rng::with_seed(1);
        let mut live: Vec<(Lease<u32>, u32)> = Vec::new();
        for mark in 0..100_000 {
            let longest = 1 << random.usize(..12);
            match heap.lease(random.usize(..longest), |_| mark) {
                Some(lease) if random.bool() || live.is_empty() => live.push((lease, mark)),
                other => {
                    let (lease, mark) = live.swap_remove(random.usize(..live.len()));
                    assert!(lease.iter().all(|&word| word == mark));
                    heap.restore(lease);
                    live.extend(other.map(|lease| {
                        let mark = lease.first().copied().unwrap_or(0);
                        (lease, mark)
                    }));
                }
            }
        }
        let mut chain = Chain::EMPTY;
        for (lease, _) in live {
            heap.chain(&mut chain, lease);
        }
        heap.restore_chain(&mut chain);
        assert!(heap.lease_uninit::<u8>(heap.capacity() - GRANULE).is_some());
    }
}
