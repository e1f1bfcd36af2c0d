//! The memory of one loan: its bytes, and the two cache lines before them.
//!
//! The first line is a record that only the block's owner touches. The second holds the *ticket*, which the owner sets
//! as it lends the block, and the borrower clears to give it back. So a return takes no frame, and cannot fail.

use core::mem::MaybeUninit;
use core::ptr::NonNull;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::datatype::BufferMut;
use crate::memory::{GRANULE, Heap, Lease};
use crate::transport::{Peer, Region, prefetch_to_read, prefetch_to_write};
use crate::wire::Token;

/// What the bytes of a loan are aligned to: a pair of cache lines, since processors fetch them in pairs.
pub const LOAN_ALIGNMENT: usize = 128;

const HEADER_BYTES: usize = LOAN_ALIGNMENT;
const TICKET_BYTES: usize = 64;
const RETURNED: u32 = 0;

/// What a block's owner has given it to the program for.
#[derive(Clone, Copy)]
pub enum Purpose {
    /// To be written and sent.
    Loan,
    /// It holds a message that came as no loan.
    Copy,
    /// To be the buffer of ordinary calls.
    Buffer,
}

/// It has no padding, so the bytes that it leaves behind are initialised.
#[repr(C)]
pub struct Record {
    lease: Lease<MaybeUninit<u8>>,
    /// Tells a block that the program holds from any other address.
    seal: usize,
    pub len: usize,
    /// The rest is for a block that has been sent.
    pub next: Option<Block>,
    pub peer: Peer,
    pub request: Token,
}

const _: () = assert!(size_of::<Record>() <= HEADER_BYTES - TICKET_BYTES);

/// The address of the bytes. It is aligned, and the header before it is in memory that outlives the engine.
#[derive(Clone, Copy, PartialEq)]
#[repr(Rust, packed)]
pub struct Block(NonNull<u8>);

// SAFETY: it is only an address. Its ticket is atomic, and all else that it reaches takes `unsafe`.
unsafe impl Send for Block {}

impl Block {
    /// A new block of `len` bytes, at a multiple of `alignment`, which is a power of two.
    #[inline]
    pub fn new(heap: &mut Heap, len: usize, alignment: usize, purpose: Purpose) -> Option<Self> {
        let alignment = alignment.max(LOAN_ALIGNMENT);
        let bytes =
            len.checked_next_multiple_of(LOAN_ALIGNMENT)?.checked_add(HEADER_BYTES + alignment - GRANULE)?;
        let lease = heap.lease_uninit::<u8>(bytes)?;
        let first = lease.as_ptr().cast::<u8>();
        let gap = (first.addr().get() + HEADER_BYTES).wrapping_neg() & (alignment - 1);
        // SAFETY: the lease starts at a granule, so the gap is at most `alignment - GRANULE`. That leaves room for the
        // header and the bytes, and the lease is ours alone.
        unsafe {
            let block = Self(first.add(gap + HEADER_BYTES));
            let seal = block.seal(purpose);
            block.header().write(Record { lease, seal, len, next: None, peer: Peer(0), request: 0 });
            block.0.sub(TICKET_BYTES).cast().write(RETURNED);
            Some(block)
        }
    }

    /// The block at an offset that anybody may have given, if one of `len` bytes can be there.
    ///
    /// # Safety
    ///
    /// `memory` must outlive the engine.
    #[inline]
    pub unsafe fn at(memory: Region, offset: usize, len: usize) -> Option<Self> {
        let start = memory.start().wrapping_add(offset);
        let fits = offset >= HEADER_BYTES && len <= memory.len().checked_sub(offset)?;
        NonNull::new(start).filter(|_| fits && start.addr().is_multiple_of(LOAN_ALIGNMENT)).map(Self)
    }

    #[inline]
    pub fn start(self) -> NonNull<u8> {
        self.0
    }

    #[inline]
    fn header(self) -> NonNull<Record> {
        // SAFETY: the header is in the same memory.
        unsafe { self.0.sub(HEADER_BYTES).cast() }
    }

    #[inline]
    fn seal(self, purpose: Purpose) -> usize {
        self.start().addr().get() ^ (0x5ea1_ed01 + purpose as usize)
    }

    /// # Safety
    ///
    /// The block must come from [`new`](Self::new) in the caller's engine, and not be freed. No other reference to
    /// its record may be in use.
    #[inline]
    pub unsafe fn record<'a>(self) -> &'a mut Record {
        // SAFETY: `new` wrote it, and nobody else touches it.
        unsafe { self.header().as_mut() }
    }

    /// Whether the program holds this block for that purpose.
    ///
    /// # Safety
    ///
    /// It must lie in one of the caller's own heaps.
    #[inline]
    pub unsafe fn is_held_as(self, purpose: Purpose) -> bool {
        // SAFETY: the word is aligned and in live memory. The read is volatile, since a C program's wrong pointer may
        // lead to bytes that were never written.
        unsafe { (&raw const (*self.header().as_ptr()).seal).read_volatile() == self.seal(purpose) }
    }

    /// The program holds it no more.
    ///
    /// # Safety
    ///
    /// As for [`record`](Self::record).
    #[inline]
    pub unsafe fn unseal(self) {
        // SAFETY: the contracts are the same.
        unsafe { self.record() }.seal = 0;
    }

    /// # Safety
    ///
    /// As for [`record`](Self::record), and nobody may use the block again.
    #[inline]
    pub unsafe fn free(self, heap: &mut Heap) {
        // SAFETY: the caller's promise.
        let record = unsafe { self.record() };
        record.seal = 0;
        heap.restore(core::mem::take(&mut record.lease));
    }

    #[inline]
    fn ticket(&self) -> &AtomicU32 {
        // SAFETY: the word is aligned and in the header. Once a block can be lent, all touch it only atomically.
        unsafe { self.0.sub(TICKET_BYTES).cast().as_ref() }
    }

    /// No peer's number has the top bit set, so none gives `RETURNED`.
    #[inline]
    fn ticket_for(borrower: Peer) -> u32 {
        0xb077_03ed ^ borrower.0
    }

    /// The frame that follows publishes this.
    #[inline]
    pub fn lend_to(self, borrower: Peer) {
        self.ticket().store(Self::ticket_for(borrower), Relaxed);
    }

    #[inline]
    pub fn is_lent_to(self, borrower: Peer) -> bool {
        self.ticket().load(Relaxed) == Self::ticket_for(borrower)
    }

    /// After a `false`, the owner may write the bytes again.
    #[inline]
    pub fn is_lent(self) -> bool {
        self.ticket().load(Acquire) != RETURNED
    }

    #[inline]
    pub fn give_back(self) {
        self.ticket().store(RETURNED, Release);
    }

    /// Fetches the ticket and the two ends, where messages have their headers and trailers. These cache misses then
    /// overlap with each other, and with the way back to the program.
    #[inline]
    pub fn prefetch(self, len: usize, is_for_writing: bool) {
        let start = self.start().addr().get();
        for end in [start, start + len.saturating_sub(1)] {
            if is_for_writing { prefetch_to_write(end) } else { prefetch_to_read(end) }
        }
        prefetch_to_write(start - TICKET_BYTES);
    }
}

/// A message that has been lent to this rank, and that no receive has taken yet.
#[derive(Clone, Copy)]
#[repr(Rust, packed)]
pub struct Lent {
    pub block: Block,
    len: usize,
}

impl Lent {
    /// # Safety
    ///
    /// The block must have `len` bytes, and stay lent to the caller for as long as the result is used.
    #[inline]
    pub unsafe fn new(block: Block, len: usize) -> Self {
        Self { block, len }
    }

    #[inline]
    pub fn len(self) -> u64 {
        self.len as u64
    }

    /// Copies as much as `target` takes, and gives the block back.
    #[inline(never)]
    pub fn copy_out(self, target: BufferMut) {
        // SAFETY: the constructor's caller vouches for the bytes, and their owner stays out until they are given back.
        target.unpack(0, unsafe { NonNull::slice_from_raw_parts(self.block.start(), self.len).as_ref() });
        self.block.give_back();
    }
}
