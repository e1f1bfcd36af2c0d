//! Memory that the kernel copies to and from at full speed.

const PAGE_LEN: usize = 4096;

/// Zeroed bytes that start in the middle of a page. Pages cost nothing until they are used.
///
/// AMD processors copy several times slower when the target lies 1 to 31 bytes further into its page than the
/// source. The kernel's buffers tend to start at a page, and `malloc` puts large blocks 16 bytes into one.
pub(crate) struct Buffer {
    bytes: Vec<u8>,
    start: usize,
}

impl Buffer {
    pub(crate) fn new(len: usize) -> Self {
        let mut bytes = vec![0; len + PAGE_LEN];
        let start = (PAGE_LEN / 2).wrapping_sub(bytes.as_ptr().addr()) % PAGE_LEN;
        bytes.truncate(start + len);
        Self { bytes, start }
    }
}

impl AsRef<[u8]> for Buffer {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        &self.bytes[self.start..]
    }
}

impl AsMut<[u8]> for Buffer {
    #[inline]
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[self.start..]
    }
}
