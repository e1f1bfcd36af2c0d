//! The arenas that an engine can reach, and the blocks that it has sent from its own.

use core::mem::MaybeUninit;
use core::ptr::{self, NonNull};

use super::block::{Block, Record};
use crate::memory::Heap;
use crate::transport::{Peer, Region};
use crate::wire::Token;

pub struct Arenas<'m> {
    /// One arena for each of the `owners`, which are in rising order.
    all: Region,
    owners: &'m [u32],
    each_bytes: usize,
    own: Region,
    pub heap: Heap<'m>,
    /// How much of the own arena is in buffers of ordinary calls.
    pub buffer_bytes: usize,
    /// The oldest and the newest of the blocks that were sent, and are not known to be back.
    sent: Option<(Block, Block)>,
}

impl<'m> Arenas<'m> {
    pub fn none() -> Self {
        // SAFETY: there are no bytes, and nobody owns them.
        unsafe { Self::new(Region::new(ptr::dangling_mut(), 0), &[], Peer(0)) }
    }

    /// # Safety
    ///
    /// As for [`Engine::set_arenas`](crate::Engine::set_arenas).
    pub unsafe fn new(all: Region, owners: &'m [u32], me: Peer) -> Self {
        let each_bytes = all.len() / owners.len().max(1);
        let (own, heap) = (all.part(0..0), Heap::new(&mut []));
        let mut arenas = Self { all, owners, each_bytes, own, heap, buffer_bytes: 0, sent: None };
        if let Some(own) = arenas.of(me) {
            // SAFETY: the caller gives this engine its arena for `'m`, and nothing has been lent from it yet.
            let memory = unsafe {
                &mut *ptr::slice_from_raw_parts_mut(own.start().cast::<MaybeUninit<u8>>(), own.len())
            };
            (arenas.own, arenas.heap) = (own, Heap::new(memory));
        }
        arenas
    }

    /// A peer's arena. It then has this engine's too.
    #[inline]
    pub fn of(&self, peer: Peer) -> Option<Region> {
        let guess = peer.0.wrapping_sub(*self.owners.first()?) as usize;
        let place = if self.owners.get(guess) == Some(&peer.0) {
            guess
        } else {
            self.owners.binary_search(&peer.0).ok()?
        };
        Some(self.all.part(place * self.each_bytes..(place + 1) * self.each_bytes))
    }

    #[inline]
    pub fn own_offset(&self, block: Block) -> usize {
        block.start().addr().get() - self.own.start().addr()
    }

    /// The block that a peer names in its arena, if the numbers allow one.
    #[inline]
    pub fn named_by(&self, peer: Peer, offset: u64, len: u64) -> Option<Block> {
        // SAFETY: the arenas outlive the engine.
        unsafe { Block::at(self.of(peer)?, offset.try_into().ok()?, len.try_into().ok()?) }
    }

    /// The block that may start at an address, in any arena.
    #[inline]
    pub fn block_at(&self, start: *const u8) -> Option<Block> {
        // SAFETY: the arenas outlive the engine.
        unsafe { Block::at(self.all, start.addr().wrapping_sub(self.all.start().addr()), 0) }
    }

    /// Takes over a block from the program.
    ///
    /// # Safety
    ///
    /// It must be a block of the own arena that the program has held until now.
    #[inline]
    pub unsafe fn note_sent(&mut self, block: Block, peer: Peer, request: Token) {
        // SAFETY: the caller's promise.
        unsafe {
            block.unseal();
            let record = block.record();
            (record.peer, record.request) = (peer, request);
            self.append(block);
        }
    }

    /// # Safety
    ///
    /// It must be a block of the own arena that nobody else frees, and not on the list.
    #[inline]
    unsafe fn append(&mut self, block: Block) {
        // SAFETY: the caller vouches for this block, and did for those on the list.
        unsafe {
            block.record().next = None;
            self.sent.inspect(|(_, newest)| newest.record().next = Some(block));
        }
        self.sent = Some((self.sent.map_or(block, |(oldest, _)| oldest), block));
    }

    /// Frees the sent blocks that nobody uses any more, oldest first. Unless it `is_thorough`, it stops at the first that
    /// is in use. That goes to the back, so a block that is never returned holds up no other.
    ///
    /// # Safety
    ///
    /// `is_unused` must be right when it says so.
    #[inline]
    pub unsafe fn reclaim(&mut self, is_thorough: bool, mut is_unused: impl FnMut(Block, &Record) -> bool) {
        let Some((_, last)) = self.sent else { return };
        while let Some((block, newest)) = self.sent {
            // SAFETY: the list holds live blocks of the own arena, and this one is taken off it. It is freed only on
            // the caller's word.
            let goes_on = unsafe {
                let record = block.record();
                self.sent = record.next.map(|next| (next, newest));
                if is_unused(block, record) {
                    // The next loan is likely to be this one again.
                    block.prefetch(record.len, true);
                    block.free(&mut self.heap);
                    true
                } else {
                    self.append(block);
                    is_thorough
                }
            };
            if !goes_on || block == last {
                return;
            }
        }
    }
}

/// The block that may start at an address, in the part of a heap that is in use.
#[inline]
pub fn block_in(heap: &Heap, start: *const u8) -> Option<Block> {
    let base: NonNull<u8> = heap.start();
    // SAFETY: an engine's heaps outlive it, and the region serves only to check the address.
    unsafe {
        Block::at(Region::new(base.as_ptr(), heap.used()), start.addr().wrapping_sub(base.addr().get()), 0)
    }
}
