//! Static memory for an engine.

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicBool, Ordering};

/// Bytes for a `static` that can be taken once, such as an engine's. They take no room in the image.
///
/// ```
/// use dunlin_core::{Limits, Storage};
///
/// static MEMORY: Storage<{ Limits::SMALL.bytes() }> = Storage::new();
///
/// assert_eq!(MEMORY.take().unwrap().len(), Limits::SMALL.bytes());
/// assert!(MEMORY.take().is_none());
/// ```
#[derive(Debug)]
pub struct Storage<const BYTES: usize> {
    bytes: UnsafeCell<[MaybeUninit<u8>; BYTES]>,
    is_taken: AtomicBool,
}

// SAFETY: the bytes are reached only by the one caller that sets the flag.
unsafe impl<const BYTES: usize> Sync for Storage<BYTES> {}

impl<const BYTES: usize> Storage<BYTES> {
    /// Bytes that have not been taken.
    pub const fn new() -> Self {
        Self { bytes: UnsafeCell::new([MaybeUninit::uninit(); BYTES]), is_taken: AtomicBool::new(false) }
    }

    /// The bytes, the first time.
    #[allow(clippy::mut_from_ref)]
    pub fn take(&self) -> Option<&mut [MaybeUninit<u8>]> {
        // SAFETY: only one swap ever finds the flag clear.
        (!self.is_taken.swap(true, Ordering::Relaxed))
            .then(|| unsafe { &mut *self.bytes.get() }.as_mut_slice())
    }
}

impl<const BYTES: usize> Default for Storage<BYTES> {
    fn default() -> Self {
        Self::new()
    }
}
