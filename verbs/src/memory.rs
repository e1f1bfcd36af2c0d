//! Memory whose end is known, so that its registration can be kept.

use std::alloc::{self, Layout};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::{fmt, io, slice};

use dunlin_core::buffers::Elements;
use dunlin_core::datatype::Element;
use dunlin_core::transport::Region;

/// A cache line, so that no message buffer shares its first one.
const MIN_ALIGNMENT: usize = 64;

/// A slice on the heap that stays registered with an RDMA card: the twin of `MPI_Alloc_mem`.
///
/// The first large message from or into it registers it whole, and dropping it ends that. Any other buffer
/// is registered anew for each message. Without verbs it is plain memory. It is aligned to 64 bytes or more.
pub struct Registered<T: Copy> {
    start: NonNull<T>,
    len: usize,
    layout: Layout,
}

// SAFETY: it owns its items, as a `Box<[T]>` does.
unsafe impl<T: Copy + Send> Send for Registered<T> {}
// SAFETY: as above.
unsafe impl<T: Copy + Sync> Sync for Registered<T> {}

impl<T: Copy> Registered<T> {
    /// `len` copies of `value`.
    ///
    /// # Errors
    ///
    /// If there is not that much memory.
    pub fn new(value: T, len: usize) -> io::Result<Self> {
        let mut items = ManuallyDrop::new(Self::uninit(len, 1)?);
        items.fill(MaybeUninit::new(value));
        Ok(Self { start: items.start.cast(), len, layout: items.layout })
    }

    /// Untouched room for `len` items, at a multiple of `alignment`.
    ///
    /// # Errors
    ///
    /// If there is not that much memory, or `alignment` is not a power of two.
    pub fn uninit(len: usize, alignment: usize) -> io::Result<Registered<MaybeUninit<T>>> {
        if !alignment.is_power_of_two() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "the alignment is not a power of two"));
        }
        let layout = Layout::array::<T>(len.max(1))
            .and_then(|items| Layout::from_size_align(items.size().max(1), items.align()))
            .and_then(|items| items.align_to(alignment.max(MIN_ALIGNMENT)))
            .map_err(|_| io::ErrorKind::OutOfMemory)?;
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc(layout) }).ok_or(io::ErrorKind::OutOfMemory)?;
        #[cfg(feature = "verbs")]
        kept::add(start.addr().get(), layout.size());
        Ok(Registered { start: start.cast(), len, layout })
    }
}

impl<T: Copy> Drop for Registered<T> {
    fn drop(&mut self) {
        #[cfg(feature = "verbs")]
        kept::remove(self.start.addr().get());
        // SAFETY: `uninit` allocated it with this layout.
        unsafe { alloc::dealloc(self.start.as_ptr().cast(), self.layout) }
    }
}

impl<T: Copy> Deref for Registered<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: it owns `len` items, which `new` has written unless they are `MaybeUninit`.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<T: Copy> DerefMut for Registered<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and the borrow of `self` is unique.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl<T: Element> Elements for Registered<T> {
    type Item = T;

    fn items(&self) -> &[T] {
        self
    }

    fn items_mut(&mut self) -> &mut [T] {
        self
    }
}

impl<T: Copy + fmt::Debug> fmt::Debug for Registered<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self[..].fmt(f)
    }
}

/// Has memory from another allocator stay registered, as that of a [`Registered`] does, until this is dropped.
#[derive(Debug)]
pub struct KeptRegistered(#[cfg_attr(not(feature = "verbs"), expect(dead_code))] Region);

impl KeptRegistered {
    /// # Safety
    ///
    /// The bytes must stay mapped until the result is dropped, and be part of no other such block.
    pub unsafe fn new(bytes: Region) -> Self {
        #[cfg(feature = "verbs")]
        kept::add(bytes.start().addr(), bytes.len());
        Self(bytes)
    }
}

impl Drop for KeptRegistered {
    fn drop(&mut self) {
        #[cfg(feature = "verbs")]
        kept::remove(self.0.start().addr());
    }
}

/// The live blocks of the process, which may be older than any transport and outlive them all.
#[cfg(feature = "verbs")]
pub(crate) mod kept {
    use std::collections::BTreeMap;
    use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

    use dunlin_core::transport::Region;

    use crate::sys::{Access, Domain, Registration};

    struct Block {
        len: usize,
        /// At most one for each domain.
        registrations: Vec<Arc<Registration>>,
    }

    static BLOCKS: Mutex<BTreeMap<usize, Block>> = Mutex::new(BTreeMap::new());

    fn blocks() -> MutexGuard<'static, BTreeMap<usize, Block>> {
        BLOCKS.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn add(start: usize, len: usize) {
        blocks().insert(start, Block { len, registrations: Vec::new() });
    }

    pub(super) fn remove(start: usize) {
        // Deregistering is slow, so the lock goes first.
        let block = blocks().remove(&start);
        drop(block);
    }

    /// The registration of the block that holds all of `region`, made if this is its first use.
    pub fn registration(domain: &Arc<Domain>, region: Region) -> Option<Arc<Registration>> {
        let (first, mut blocks) = (region.start().addr(), blocks());
        let (&start, block) = blocks.range_mut(..=first).next_back()?;
        if first - start + region.len() > block.len {
            return None;
        }
        if let Some(found) = block.registrations.iter().find(|made| made.is_in(domain)) {
            return Some(found.clone());
        }
        let whole = region.start().wrapping_sub(first - start);
        // SAFETY: the block stays allocated while it is listed. With this access the card touches it only
        // through a window or a read, and those are made for regions that have been lent.
        let made = unsafe { Registration::new(domain, whole, block.len, Access::Windows) }.ok()?;
        block.registrations.push(Arc::new(made));
        block.registrations.last().cloned()
    }

    /// Unpins the blocks of a transport that ends.
    pub fn release(domain: &Arc<Domain>) {
        for block in blocks().values_mut() {
            block.registrations.retain(|made| !made.is_in(domain));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_an_aligned_slice() {
        let mut numbers = Registered::new(7u32, 1000).unwrap();
        numbers[999] = 8;
        assert_eq!((numbers.len(), numbers.iter().sum::<u32>()), (1000, 7001));
        assert_eq!(numbers.as_ptr().addr() % 64, 0);
        assert_eq!(Registered::<u8>::uninit(1, 4096).unwrap().as_ptr().addr() % 4096, 0);
        assert!(Registered::new(0u8, 0).unwrap().is_empty());
    }

    #[test]
    fn what_cannot_be_had_is_an_error() {
        let kind = |len, alignment| Registered::<u64>::uninit(len, alignment).unwrap_err().kind();
        assert_eq!(kind(usize::MAX / 4, 1), io::ErrorKind::OutOfMemory);
        assert_eq!(kind(1, 96), io::ErrorKind::InvalidInput);
    }
}
