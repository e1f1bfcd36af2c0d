//! The sizes of everything in a region.

use dunlin_core::transport::MIN_FRAME_LIMIT;

use crate::control::CONTROL_BYTES;
use crate::memory::LINE;

/// How a region is divided. All ranks that share it must use the same.
///
/// Every method is `const`, so a size that is out of range is a compile error in a constant, and a panic
/// elsewhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    pub(crate) ranks: u32,
    pub(crate) frame_limit: u32,
    pub(crate) inbox: Queue,
    pub(crate) rings: u32,
    pub(crate) ring: Queue,
    /// The bounce buffers of each ring.
    pub(crate) bounces: u32,
    pub(crate) chunks: u32,
}

/// The size of an inbox or a ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Queue {
    pub slots: u32,
    /// Room for frames too long for a slot.
    pub bytes: u32,
}

impl Queue {
    const fn new(slots: u32, bytes: u32, frame_limit: u32) -> Self {
        assert!(
            slots.is_power_of_two() && slots >= 4 && slots <= 1 << 15,
            "slots: a power of two, 4 to 32,768"
        );
        assert!(bytes.is_power_of_two() && bytes <= 1 << 24, "bytes: a power of two, up to 16 MiB");
        assert!(bytes >= 2 * frame_limit, "bytes: at least twice the frame limit");
        Self { slots, bytes }
    }

    pub(crate) const fn slot_bytes(self) -> usize {
        self.slots as usize * LINE
    }
}

impl Geometry {
    /// The most ranks that can share a region.
    pub const MAX_RANKS: u32 = 1 << 13;

    /// The largest frame limit.
    pub const MAX_FRAME_LIMIT: u32 = (1 << 16) - 1;

    /// A small geometry: an inbox of 16 slots, 4 bulk chunks and no rings. With a `frame_limit` of 256
    /// that is under 4 KiB for each rank.
    pub const fn new(ranks: u32, frame_limit: u32) -> Self {
        assert!(ranks >= 1 && ranks <= Self::MAX_RANKS, "ranks: 1 to 8,192");
        assert!(
            frame_limit as usize >= MIN_FRAME_LIMIT && frame_limit <= Self::MAX_FRAME_LIMIT,
            "frame limit: 96 to 65,535"
        );
        let bytes = (2 * frame_limit).next_power_of_two();
        let inbox = Queue::new(16, if bytes < 1024 { 1024 } else { bytes }, frame_limit);
        Self { ranks, frame_limit, inbox, rings: 0, ring: inbox, bounces: 0, chunks: 4 }
    }

    /// Gives each inbox `slots` for frames, and `bytes` for those longer than 60 bytes. Both are powers
    /// of two; `bytes` is at least 64 for each slot and twice the frame limit.
    #[must_use]
    pub const fn with_inbox(mut self, slots: u32, bytes: u32) -> Self {
        self.inbox = Queue::new(slots, bytes, self.frame_limit);
        assert!(bytes as usize >= self.inbox.slot_bytes(), "bytes: at least 64 for each slot");
        self
    }

    /// Lets up to `count` busy senders to each rank have a ring of their own, with `slots` and `bytes`
    /// as for an inbox. At most 64.
    #[must_use]
    pub const fn with_rings(mut self, count: u32, slots: u32, bytes: u32) -> Self {
        assert!(count <= 64, "rings: at most 64");
        self.rings = if count < self.ranks { count } else { self.ranks - 1 };
        self.ring = Queue::new(slots, bytes, self.frame_limit);
        self
    }

    #[cfg(any(feature = "linux", all(test, loom)))]
    pub(crate) const fn with_bounces(mut self, count: u32) -> Self {
        assert!(count <= crate::bounce::MAX_BOUNCES);
        self.bounces = count;
        self
    }

    /// Gives each rank a bulk area of up to 1,024 `chunks`, for pieces of matched messages. Each holds a
    /// frame, or 16 KiB and 64 bytes if that is less.
    #[must_use]
    pub const fn with_bulk(mut self, chunks: u32) -> Self {
        assert!(chunks <= 1024, "bulk chunks: at most 1,024");
        self.chunks = chunks;
        self
    }

    /// The size of the region.
    pub const fn bytes(&self) -> usize {
        let bytes = self.wide_bytes();
        assert!(bytes <= isize::MAX as u64, "the region is larger than the address space");
        bytes as usize
    }

    pub(crate) const fn wide_bytes(&self) -> u64 {
        let each = CONTROL_BYTES
            + self.sets_bytes()
            + self.inbox.slot_bytes()
            + self.data_bytes(self.inbox)
            + self.bulk_bytes();
        let rings = self.rings as u64 * self.ring_bytes() as u64;
        HEADER_BYTES as u64 + self.ranks as u64 * (each as u64 + rings)
    }

    /// The longest frame, in whole lines.
    pub(crate) const fn frame_bytes(&self) -> usize {
        (self.frame_limit as usize).next_multiple_of(LINE)
    }

    /// The words in a set of ranks.
    pub(crate) const fn set_words(&self) -> usize {
        self.ranks.div_ceil(32) as usize
    }

    pub(crate) const fn sets_bytes(&self) -> usize {
        (2 * 4 * self.set_words()).next_multiple_of(LINE)
    }

    /// A frame that starts near the end runs on into spare room, so that no frame is ever in two parts.
    pub(crate) const fn data_bytes(&self, queue: Queue) -> usize {
        queue.bytes as usize + self.frame_bytes()
    }

    pub(crate) const fn ring_bytes(&self) -> usize {
        RECEIPT_BYTES + self.ring.slot_bytes() + self.data_bytes(self.ring) + self.bounce_bytes()
    }

    pub(crate) const fn bounce_bytes(&self) -> usize {
        self.bounces as usize * self.chunk_bytes()
    }

    pub(crate) const fn holder_bytes(&self) -> usize {
        (4 * self.chunks as usize).next_multiple_of(LINE)
    }

    pub(crate) const fn chunk_bytes(&self) -> usize {
        if self.frame_bytes() < MAX_CHUNK_BYTES { self.frame_bytes() } else { MAX_CHUNK_BYTES }
    }

    pub(crate) const fn bulk_bytes(&self) -> usize {
        self.holder_bytes() + self.chunks as usize * self.chunk_bytes()
    }

    /// What the region starts with once it is in use. No word is zero.
    pub(crate) const fn header(&self) -> [u32; 9] {
        let Self { ranks, frame_limit, inbox, rings, ring, bounces, chunks } = *self;
        let rings = rings | bounces << 16;
        [VERSION, ranks, frame_limit, inbox.slots, inbox.bytes, rings + 1, ring.slots, ring.bytes, chunks + 1]
    }
}

/// Changes whenever the meaning of any shared byte does.
pub(crate) const VERSION: u32 = u32::from_be_bytes(*b"Dun\x05");

/// Pieces are best at this length, and lying end to end, so that the processor reads on into the next.
const MAX_CHUNK_BYTES: usize = (16 << 10) + LINE;

pub(crate) const HEADER_BYTES: usize = 2 * LINE;

/// Two lines, since processors fetch lines in pairs.
pub(crate) const RECEIPT_BYTES: usize = 2 * LINE;
