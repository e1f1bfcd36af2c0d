//! The header that the members of one host share: an entry for each, then their sleepers, then their ranks.
//!
//! A member's *place* is its number among them, in the order of the ranks. Each writes its own parts when the window
//! opens, and reads the others' only after a collective.

use core::ptr::NonNull;
use core::slice;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use super::lock::{AtomicU32, Lock, Mutex, Sleeper};
use super::{Result, WindowError};
use crate::Rank;

/// To how many targets an origin can post at a time.
pub const LANES: usize = 8;

/// Memory that the members of a window on one host have all mapped.
#[derive(Clone, Copy, Debug)]
pub struct Sharing {
    /// It begins with [`header_bytes`](Self::header_bytes) for the engines, which need not be zero.
    pub block: NonNull<[u8]>,
    /// How many share it.
    pub members: u32,
    /// How many of them have a lower rank than this one.
    pub place: u32,
}

impl Sharing {
    /// What the engines need of a block: a multiple of 64.
    pub const fn header_bytes(members: u32) -> usize {
        (members as usize * (size_of::<Entry>() + 2 * size_of::<AtomicU32>())).next_multiple_of(64)
    }
}

/// A member's part of the window, which everyone reads.
#[repr(C)]
pub struct Part {
    /// In the block if the window is mapped, or else in the member's own address space.
    pub start: AtomicUsize,
    pub size: AtomicUsize,
    pub unit: AtomicUsize,
    /// A dynamic window has its table of attachments for `start`, and its length for `size`. This is odd while they
    /// change.
    pub version: AtomicU32,
    /// After a failure, a member closes its side without waiting for the others.
    pub closed: AtomicU32,
}

impl Part {
    pub fn expect_open(&self, rank: Rank) -> Result<()> {
        if self.closed.load(SeqCst) == 0 { Ok(()) } else { Err(WindowError::Abandoned(rank)) }
    }
}

/// What different processes write is on different cache lines.
#[repr(C)]
pub struct Entry {
    pub lock: Lock,
    pub mutex: Mutex,
    /// One more than the place whose own memory it is copying to or from, or else 0.
    visit: AtomicU32,
    _first_line: [u8; 40],
    pub part: Part,
    _second_line: [u8; 64 - size_of::<Part>()],
    /// How far the targets of its lanes have carried out what it has posted. Each is used under that target's mutex.
    pub claims: [AtomicU32; LANES],
    pub receipt: Receipt,
    /// A bit for the places, modulo 32, whose lock it holds or awaits.
    pub tickets: AtomicU32,
    pub gate: Gate,
}

#[cfg(not(loom))]
const _: () = assert!(size_of::<Entry>() == 4 * 64);

/// Where a target says that it has carried out an [immediate](super::immediate) access, and what it has read.
#[repr(C)]
pub struct Receipt {
    pub serial: AtomicU32,
    words: [AtomicU32; 6],
    _rest: [u8; 4],
}

impl Receipt {
    pub const BYTES: usize = 24;

    #[inline]
    pub fn write(&self, bytes: [u8; Self::BYTES]) {
        self.words
            .iter()
            .zip(bytes.as_chunks().0)
            .for_each(|(word, bytes)| word.store(u32::from_ne_bytes(*bytes), Relaxed));
    }

    #[inline]
    pub fn read(&self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        bytes
            .as_chunks_mut()
            .0
            .iter_mut()
            .zip(&self.words)
            .for_each(|(bytes, word)| *bytes = word.load(Relaxed).to_ne_bytes());
        bytes
    }
}

/// What a member's epoch lets it do on this host. Only its own process looks.
#[repr(C)]
pub struct Gate {
    state: AtomicU32,
    /// A bit for each of the first places, unless the epoch reaches all.
    places: [AtomicU32; 11],
    /// Whether an access has passed the engine by since the last fence.
    pub has_accessed: AtomicU32,
    /// Whether a thread has yet to look at the [`Receipt`].
    pub awaits_receipt: AtomicU32,
    /// Counts the calls that did not have to wait, so that some of them poll.
    pub synchronizations: AtomicU32,
}

impl Gate {
    const REACHES_ALL: u32 = 1;
    /// An operation is under way, or has a failure to report.
    const IS_BUSY: u32 = 2;

    #[inline]
    pub fn set(&self, reaches_all: bool, is_busy: bool) {
        self.state
            .store(u32::from(reaches_all) * Self::REACHES_ALL + u32::from(is_busy) * Self::IS_BUSY, Relaxed);
    }

    /// The caller has the engine.
    #[inline]
    pub fn set_place(&self, place: u32, is_reached: bool) {
        if let Some(word) = self.places.get(place as usize / 32) {
            word.store(
                word.load(Relaxed) & !(1 << (place % 32)) | u32::from(is_reached) << (place % 32),
                Relaxed,
            );
        }
    }

    pub fn clear_places(&self) {
        self.places.iter().for_each(|word| word.store(0, Relaxed));
    }

    #[inline(always)]
    pub fn lets_all(&self) -> bool {
        self.state.load(Relaxed) == Self::REACHES_ALL
    }

    #[inline(always)]
    pub fn lets(&self, place: u32, must_be_idle: bool) -> bool {
        let state = self.state.load(Relaxed) & if must_be_idle { !0 } else { Self::REACHES_ALL };
        let has_bit = |word: &AtomicU32| word.load(Relaxed) >> (place % 32) & 1 == 1;
        state == Self::REACHES_ALL || state == 0 && self.places.get(place as usize / 32).is_some_and(has_bit)
    }
}

/// One member's view of the header.
#[derive(Clone, Copy, Debug)]
pub struct Host {
    block: NonNull<[u8]>,
    pub members: u32,
    pub place: u32,
    /// Whether the members' parts are in the block.
    pub is_mapped: bool,
    /// The rank at place 0, and how many follow it without a gap. Nearly always that is all.
    first: u32,
    run: u32,
}

// SAFETY: the header consists of atomics.
unsafe impl Send for Host {}

impl Host {
    /// Takes a place, and sets it up.
    ///
    /// # Safety
    ///
    /// The block must hold the header and be aligned to 16 bytes. It must stay valid while the result is in use, and
    /// nothing but other hosts may touch the header.
    pub unsafe fn new(sharing: Sharing, rank: Rank, is_mapped: bool) -> Self {
        let Sharing { block, members, place } = sharing;
        let this = Self { block, members, place, is_mapped, first: 0, run: 0 };
        let Entry { lock, mutex, part, claims, tickets, gate, receipt, visit, .. } = this.entry(place);
        gate.set(false, false);
        gate.clear_places();
        lock.reset();
        mutex.reset();
        claims
            .iter()
            .chain([
                tickets,
                visit,
                &receipt.serial,
                &gate.has_accessed,
                &gate.awaits_receipt,
                &gate.synchronizations,
                &part.version,
                &part.closed,
            ])
            .for_each(|word| word.store(0, Relaxed));
        this.sleepers()[place as usize].reset();
        this.ranks()[place as usize].store(rank.0, Relaxed);
        this
    }

    /// For when all members have taken their places.
    pub fn find_neighbours(&mut self) {
        let (first, last) = (self.rank_at(0).0, self.rank_at(self.members - 1).0);
        (self.first, self.run) =
            (first, if last.wrapping_sub(first) == self.members - 1 { self.members } else { 1 });
    }

    /// One of the header's arrays, which follows so many bytes for each member.
    #[inline]
    fn array<T>(&self, before: usize) -> &[T] {
        let members = self.members as usize;
        // SAFETY: the promise made to `new`, and any bytes are valid atomics.
        unsafe {
            slice::from_raw_parts(self.block.cast::<u8>().add(before * members).cast().as_ptr(), members)
        }
    }

    #[inline]
    pub fn entry(&self, place: u32) -> &Entry {
        &self.array(0)[place as usize]
    }

    #[inline]
    pub fn own(&self) -> &Entry {
        // SAFETY: `new` has looked this place up in the usual way.
        unsafe { self.array(0).get_unchecked(self.place as usize) }
    }

    /// Runs a copy to or from a member's own memory, unless that has closed its side. Each of the two writes before it
    /// reads, so either the copy is refused or [`close`](Self::close) shows it.
    pub fn visit<R>(&self, (rank, place): (Rank, u32), copy: impl FnOnce() -> R) -> Result<R> {
        self.own().visit.store(place + 1, SeqCst);
        let result = self.entry(place).part.expect_open(rank).map(|()| copy());
        self.own().visit.store(0, Release);
        result
    }

    /// Refuses later visits, and gives the members that are on one.
    pub fn close(&self) -> impl Iterator<Item = Rank> {
        self.own().part.closed.store(1, SeqCst);
        let is_visiting = |&place: &u32| self.entry(place).visit.load(SeqCst) == self.place + 1;
        (0..self.members).filter(is_visiting).map(|place| self.rank_at(place))
    }

    pub fn sleepers(&self) -> &[Sleeper] {
        self.array(size_of::<Entry>())
    }

    pub fn own_sleeper(&self) -> &Sleeper {
        &self.sleepers()[self.place as usize]
    }

    fn ranks(&self) -> &[AtomicU32] {
        self.array(size_of::<Entry>() + size_of::<Sleeper>())
    }

    pub fn rank_at(&self, place: u32) -> Rank {
        Rank(self.ranks()[place as usize].load(Relaxed))
    }

    #[cfg_attr(feature = "fast", inline(always))]
    pub fn place_of(&self, rank: Rank) -> Option<u32> {
        match rank.0.wrapping_sub(self.first) {
            place if place < self.run => Some(place),
            _ if self.run == self.members => None,
            _ => self.search(rank),
        }
    }

    /// The same, unless it would take a search.
    #[inline(always)]
    pub fn place_at_once(&self, rank: Rank) -> Option<u32> {
        Some(rank.0.wrapping_sub(self.first)).filter(|&place| place < self.run)
    }

    #[inline(never)]
    fn search(&self, rank: Rank) -> Option<u32> {
        self.ranks().binary_search_by_key(&rank.0, |other| other.load(Relaxed)).ok().map(|place| place as u32)
    }

    pub fn offset_of(&self, address: *mut u8) -> usize {
        address.addr().wrapping_sub(self.block.addr().get())
    }

    /// The address of some bytes of the block, if it has them.
    #[cfg_attr(feature = "fast", inline(always))]
    pub fn mapped(&self, offset: usize, len: usize) -> Option<*mut u8> {
        (offset.checked_add(len)? <= self.block.len())
            .then(|| self.block.cast::<u8>().as_ptr().wrapping_add(offset))
    }
}
