//! Memory that is shared with another process.

use std::fs::File;
use std::sync::atomic::AtomicU64;
use std::{io, slice};

use memmap2::{MmapOptions, MmapRaw};

pub struct SharedWords(MmapRaw);

impl SharedWords {
    /// `offset` must be whole pages. Reading beyond the file's end would end this process with `SIGBUS`.
    pub fn map(file: &File, offset: u64, bytes: u64) -> io::Result<Self> {
        let len = bytes.try_into().map_err(io::Error::other)?;
        let memory = MmapOptions::new().offset(offset).len(len).map_raw(file)?;
        assert!(memory.as_ptr().cast::<AtomicU64>().is_aligned());
        Ok(Self(memory))
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping lives as long as `self`, is aligned, and is reached only as atomics, for which any
        // bytes are valid.
        unsafe { slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / 8) }
    }
}
