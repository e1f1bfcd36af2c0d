//! A copy of a registered buffer in its sender's bulk area, from which the receiver reads without the kernel.

use core::ops::Range;
use core::ptr;

use dunlin_core::transport::{Peer, Region};

use crate::bulk::Bulk;
use crate::memory::Area;

/// Consecutive chunks, which stay the sender's to release.
#[derive(Clone, Copy, Debug)]
pub struct Stage {
    pub first_chunk: u16,
    area: Area,
}

impl Stage {
    /// `None` if it would not lie within the bulk area.
    pub fn at(bulk: &Bulk, first_chunk: u16, len: usize) -> Option<Self> {
        let start = usize::from(first_chunk) * bulk.chunk_bytes;
        (len <= bulk.chunks.len().checked_sub(start)?)
            .then(|| Self { first_chunk, area: bulk.chunks.part(start, len) })
    }

    /// Takes the first free room from the chunk `from` onwards, going round.
    pub fn reserve(bulk: &Bulk, from: u16, len: usize, receiver: Peer) -> Option<Self> {
        let mut stages = (from..bulk.count()).chain(0..from).filter_map(|first| Self::at(bulk, first, len));
        let stage = stages.find(|stage| stage.chunks(bulk).all(|chunk| bulk.is_free(chunk)))?;
        stage.chunks(bulk).for_each(|chunk| bulk.lend(chunk, receiver));
        Some(stage)
    }

    pub fn chunks(self, bulk: &Bulk) -> Range<u16> {
        self.first_chunk..self.first_chunk + self.area.len().div_ceil(bulk.chunk_bytes) as u16
    }

    /// For the sender, which has not yet published `bytes` as staged.
    pub fn write(self, source: Region, bytes: Range<usize>) {
        assert!(bytes.end <= source.len());
        // SAFETY: a registered region may be read, and the assertion keeps within it. The chunks were free when
        // they were reserved, and the receiver reads only what has been published.
        unsafe {
            self.area.part(bytes.start, bytes.len()).write(|to| {
                ptr::copy_nonoverlapping(source.start().add(bytes.start), to.as_mut_ptr(), to.len());
            });
        }
    }

    /// For the receiver, which has seen `bytes` published as staged.
    pub fn read(self, target: Region, bytes: Range<usize>) {
        assert!(bytes.end <= target.len());
        // SAFETY: the target of a move may be written, and the assertion keeps within it. The sender writes each
        // byte once, and releases the chunks only when the receiver has finished with the registration.
        unsafe {
            self.area.part(bytes.start, bytes.len()).read(|from| {
                ptr::copy_nonoverlapping(from.as_ptr(), target.start().add(bytes.start), from.len());
            });
        }
    }
}
