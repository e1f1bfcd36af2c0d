//! A user's buffer, lent to a transport for a bulk move.

/// Contiguous memory that outlives a bulk move.
///
/// The method of [`Transport`](super::Transport) that takes one says whether it may be written, and
/// until when.
#[derive(Clone, Copy, Debug)]
pub struct Region {
    start: *mut u8,
    len: usize,
}

// SAFETY: a region is an address and a length. `new` makes its caller keep the memory valid and out of
// everyone else's hands, whichever thread drives the transport.
unsafe impl Send for Region {}

impl Region {
    /// Describes `len` bytes at `start`.
    ///
    /// # Safety
    ///
    /// The bytes must stay valid, for the access and the time that the receiving method states, and
    /// nothing else may write them (or read them, if the transport writes) meanwhile.
    #[inline]
    pub const unsafe fn new(start: *mut u8, len: usize) -> Self {
        Self { start, len }
    }

    /// The first byte.
    #[inline]
    pub const fn start(self) -> *mut u8 {
        self.start
    }

    /// The length in bytes.
    #[inline]
    pub const fn len(self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    #[inline]
    pub const fn is_empty(self) -> bool {
        self.len == 0
    }
}
