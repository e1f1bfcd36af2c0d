//! Contiguous room for the data of a few unexpected messages, which is several times faster to fill than cells.
//!
//! It is handed out in order, and starts again once all of it is back. A flood soon goes to cells instead.

use crate::memory::{Arena, Prefix};

const BLOCK_BYTES: usize = 256;
const MAX_BLOCKS: usize = 1024;
/// It adds about 3% to the memory of the cells, until it reaches its largest size.
const CELLS_PER_BLOCK: usize = 64;

/// The first block of a message's data.
#[derive(Clone, Copy)]
#[repr(Rust, packed)]
pub struct Run(u16);

pub struct Runs<'m> {
    blocks: Prefix<'m, [u8; BLOCK_BYTES]>,
    next: usize,
    in_use: usize,
}

const fn blocks_for(cells: usize) -> usize {
    let blocks = if crate::SMALL_CODE { 0 } else { cells / CELLS_PER_BLOCK };
    if blocks < MAX_BLOCKS { blocks } else { MAX_BLOCKS }
}

impl<'m> Runs<'m> {
    pub const fn bytes_for(cells: usize) -> usize {
        Arena::bytes_for::<[u8; BLOCK_BYTES]>(blocks_for(cells))
    }

    pub fn new(arena: &mut Arena<'m>, cells: usize) -> Option<Self> {
        let blocks = if crate::SMALL_CODE { Prefix::empty() } else { arena.take(blocks_for(cells))? };
        Some(Self { blocks, next: 0, in_use: 0 })
    }

    pub fn peak_bytes(&self) -> usize {
        self.blocks.len() * BLOCK_BYTES
    }

    /// Room for `len` bytes, unless they are few or there is none.
    pub fn take(&mut self, len: usize) -> Option<(Run, &mut [u8])> {
        let (first, end) = (self.next, self.next + len.div_ceil(BLOCK_BYTES));
        if crate::SMALL_CODE || len < BLOCK_BYTES || end > self.blocks.capacity() {
            return None;
        }
        while self.blocks.len() < end {
            self.blocks.push([0; BLOCK_BYTES])?;
        }
        (self.next, self.in_use) = (end, self.in_use + 1);
        Some((Run(first as u16), &mut self.blocks[first..end].as_flattened_mut()[..len]))
    }

    /// Frees a run, and gives its first `len` bytes.
    pub fn give_back(&mut self, Run(first): Run, len: usize) -> &[u8] {
        self.in_use -= 1;
        if self.in_use == 0 {
            self.next = 0;
        }
        &self.blocks[first.into()..].as_flattened()[..len]
    }
}
