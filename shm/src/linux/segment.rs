//! The memory that the ranks of one host share.

use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::vec::Vec;
use std::{format, io};

use dunlin_core::transport::{Peer, Region};
use memmap2::{Advice, MmapOptions, MmapRaw, UncheckedAdvice};

use super::sys;
use crate::error::AttachError;
use crate::geometry::{Geometry, VERSION};
use crate::layout::Layout;
use crate::memory::{Area, LINE, Memory};

pub(super) const FRAME_LIMIT: u32 = (16 << 10) + 64;

/// For ranks that share a core, where a message that waits to be matched costs its sender a second turn. Only
/// the rings of a few ranks have the room.
const CROWDED_FRAME_LIMIT: u32 = (32 << 10) + 64;

const PAGE: usize = 4096;

/// Arenas start and end at multiples of this, which suits any size of page.
const ARENA_UNIT: u64 = 64 << 10;

/// The word of the region's header, after the geometry's, that says how many units each arena has.
const ARENA_WORD: usize = 9;

/// What the largest heap can use.
const MAX_ARENA_BYTES: u64 = 32 << 30;

/// The geometries for so many ranks, fastest first.
fn geometries(ranks: u32) -> [Geometry; 3] {
    let least = Geometry::new(ranks, FRAME_LIMIT).with_inbox(64, 64 << 10).with_bulk(0);
    let plain = least.with_inbox(512, 128 << 10).with_bulk(16);
    let best = match ranks {
        ..=8 => Geometry::new(ranks, CROWDED_FRAME_LIMIT)
            .with_inbox(512, 128 << 10)
            .with_rings(8, 4096, 256 << 10)
            .with_bounces(32)
            .with_bulk(64),
        9..=64 => plain.with_rings(16, 256, 64 << 10).with_bounces(8).with_bulk(64),
        65..=512 => plain.with_rings(8, 256, 64 << 10).with_bounces(4),
        _ => plain.with_rings(4, 64, 64 << 10),
    };
    [best, plain, least]
}

/// One record for each message that a peer's inbox can announce.
fn record_bytes(geometry: &Geometry) -> u64 {
    u64::from(geometry.ranks) * geometry.inbox.slot_bytes() as u64
}

/// The region, then each rank's records, then each rank's arena.
fn file_bytes(geometry: &Geometry, arena_bytes: u64) -> u64 {
    let queues = geometry.wide_bytes() + record_bytes(geometry);
    if arena_bytes == 0 {
        return queues;
    }
    queues.next_multiple_of(ARENA_UNIT) + u64::from(geometry.ranks) * arena_bytes
}

/// The segments that this process has mapped. Closing any descriptor of a file drops all of the process's
/// locks on it, so each file is mapped once and its descriptors are closed together.
static MAPPED: Mutex<Vec<Weak<Mapped>>> = Mutex::new(Vec::new());

#[derive(Debug)]
struct Mapped {
    layout: Layout,
    records: Area,
    arena_bytes: usize,
    map: MmapRaw,
    file: File,
    inode: (u64, u64),
    duplicates: Mutex<Vec<File>>,
}

/// Anonymous shared memory for the ranks of one host. A clone is another handle to the same mapping.
///
/// Its pages cost nothing until they are used, and it is gone when the last process lets go of it.
///
/// Send [`as_fd`](AsFd::as_fd) to the other processes. Once a rank is attached, its process should close no
/// duplicate of that descriptor: this drops the lock that shows it alive to peers that cannot read its
/// memory.
#[derive(Clone, Debug)]
pub struct Segment(Arc<Mapped>);

impl Segment {
    /// Makes a segment for 1 to 8,192 ranks. Under a tight `ulimit -f` or `ulimit -v` it has smaller
    /// queues, and the error names the limit if even the smallest do not fit.
    pub fn create(ranks: u32) -> io::Result<Self> {
        Self::with_arenas(ranks, 0, u64::MAX)
    }

    /// How large a segment should be at most, under this process's limits.
    pub fn budget() -> u64 {
        let [file_limit, address_limit] = sys::size_limits();
        // Most of the address space is for the program.
        file_limit.min(address_limit.min(usize::MAX as u64) / 4)
    }

    /// The same, with an *arena* for each rank: memory for its own use that all can reach. A message from there takes no
    /// system call. Each has `bytes`, rounded down to 64 KiB, or less under those limits. `budget` is the least
    /// [budget](Self::budget) of the other processes.
    pub fn with_arenas(ranks: u32, bytes: u64, budget: u64) -> io::Result<Self> {
        if !(1..=Geometry::MAX_RANKS).contains(&ranks) {
            let what = format!("1 to {} ranks can share memory, not {ranks}", Geometry::MAX_RANKS);
            return Err(io::Error::new(io::ErrorKind::InvalidInput, what));
        }
        let ([file_limit, _], budget) = (sys::size_limits(), Self::budget().min(budget));
        let [best, plain, least] = geometries(ranks);
        let geometry = [best, plain].into_iter().find(|it| file_bytes(it, 0) <= budget).unwrap_or(least);
        let share = budget.saturating_sub(file_bytes(&geometry, 0)) / 8 / u64::from(ranks);
        let arena_bytes = bytes.min(share).min(MAX_ARENA_BYTES) / ARENA_UNIT * ARENA_UNIT;
        let bytes = file_bytes(&geometry, arena_bytes);
        if bytes > file_limit {
            let what = format!(
                "shared memory for {ranks} ranks needs {} KiB, and the file size limit is {} KiB; raise `ulimit -f`",
                bytes.div_ceil(1024),
                file_limit / 1024
            );
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, what));
        }
        let file = sys::sealed_memfd(bytes)
            .map_err(|error| io::Error::new(error.kind(), format!("cannot create shared memory: {error}")))?;
        Self::map(file, |_, _| Ok((geometry, arena_bytes)))
    }

    /// Maps the segment that another process created.
    pub fn open(fd: OwnedFd) -> io::Result<Self> {
        Self::map(File::from(fd), |file, bytes| {
            let foreign =
                || io::Error::new(io::ErrorKind::InvalidData, "the descriptor is not Dunlin's shared memory");
            let mut header = [[0; 4]; ARENA_WORD + 1];
            if !sys::cannot_shrink(file) || file.read_exact_at(header.as_flattened_mut(), 0).is_err() {
                return Err(foreign());
            }
            let [version, ranks, .., arena_units] = header.map(u32::from_ne_bytes);
            if version != VERSION {
                return Err(io::Error::new(io::ErrorKind::InvalidData, AttachError::OtherVersion));
            }
            let known = (1..=Geometry::MAX_RANKS).contains(&ranks).then(|| geometries(ranks));
            let arena_bytes = u64::from(arena_units) * ARENA_UNIT;
            let geometry = known.into_iter().flatten().find(|it| file_bytes(it, arena_bytes) == bytes);
            Ok((geometry.ok_or_else(foreign)?, arena_bytes))
        })
    }

    fn map(file: File, sizes: impl FnOnce(&File, u64) -> io::Result<(Geometry, u64)>) -> io::Result<Self> {
        rustix::io::fcntl_setfd(&file, rustix::io::FdFlags::CLOEXEC)?;
        let metadata = file.metadata()?;
        let (inode, bytes) = ((metadata.dev(), metadata.ino()), metadata.len());
        let mut all = MAPPED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(mapped) = all.iter().filter_map(Weak::upgrade).find(|mapped| mapped.inode == inode) {
            mapped.duplicates.lock().unwrap_or_else(PoisonError::into_inner).push(file);
            return Ok(Self(mapped));
        }
        let (geometry, arena_bytes) = sizes(&file, bytes)?;
        let map = MmapOptions::new().map_raw(&file).map_err(|error| {
            let (ranks, size) = (geometry.ranks, bytes.div_ceil(1024));
            let what = format!(
                "cannot map {size} KiB of shared memory for {ranks} ranks: {error}; check `ulimit -v` and DUNLIN_ARENA"
            );
            io::Error::new(error.kind(), what)
        })?;
        // A core dump would otherwise bring every untouched page into being.
        let _ = map.advise(Advice::DontDump);
        let start = NonNull::new(map.as_mut_ptr()).ok_or(io::ErrorKind::AddrNotAvailable)?;
        // SAFETY: a memfd starts as zeros, its seal keeps every page valid, and `Mapped` keeps the mapping
        // beside the views of it. Whoever copies a view out keeps the `Segment` too.
        let whole = unsafe { Memory::from_raw(start, map.len()) }.area;
        let layout = Layout::new(whole, geometry)
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
        whole.word(ARENA_WORD).store((arena_bytes / ARENA_UNIT) as u32, Relaxed);
        let (records, arena_bytes) =
            (whole.part(geometry.bytes(), record_bytes(&geometry) as usize), arena_bytes as usize);
        let mapped =
            Arc::new(Mapped { layout, records, arena_bytes, map, file, inode, duplicates: Mutex::default() });
        all.retain(|mapped| mapped.strong_count() != 0);
        all.push(Arc::downgrade(&mapped));
        Ok(Self(mapped))
    }

    /// How many ranks it has places for.
    pub fn ranks(&self) -> u32 {
        self.0.layout.geometry.ranks
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.0.layout
    }

    pub(super) fn records_per_rank(&self) -> usize {
        self.0.layout.geometry.inbox.slots as usize
    }

    pub(super) fn records(&self, sender: Peer) -> Area {
        let bytes = self.records_per_rank() * LINE;
        self.0.records.part(sender.index() * bytes, bytes)
    }

    /// The arenas of all ranks, in order. They start as zeros, and stay mapped as long as any clone of the segment.
    ///
    /// # Safety
    ///
    /// Each rank may touch another's arena only with that one's leave.
    pub unsafe fn arenas(&self) -> Region {
        // SAFETY: they are the end of the mapping, and the caller sees to the rest.
        unsafe { Region::new(self.0.map.as_mut_ptr(), self.0.map.len()) }.part(self.first_arena()..usize::MAX)
    }

    fn first_arena(&self) -> usize {
        self.0.map.len() - self.ranks() as usize * self.0.arena_bytes
    }

    pub(super) fn arena(&self, rank: Peer) -> Region {
        let start = rank.index() * self.0.arena_bytes;
        // SAFETY: the copier touches only the parts of a move that the arena's owner has named.
        unsafe { self.arenas() }.part(start..start + self.0.arena_bytes)
    }

    /// Gives the whole pages among these bytes of an arena back to the system. They then read as zeros.
    ///
    /// # Safety
    ///
    /// The bytes must be the caller's, and not in use.
    pub unsafe fn discard(&self, bytes: Region) {
        // SAFETY: only the address is used.
        let Some(offset) = unsafe { self.arenas() }.offset_of(bytes) else { return };
        let unit = ARENA_UNIT as usize;
        let pages = offset.next_multiple_of(unit)..(offset + bytes.len()) / unit * unit;
        if !pages.is_empty() {
            let start = self.first_arena() + pages.start;
            // SAFETY: the pages lie within the caller's bytes. If the kernel refuses, they only stay as they are.
            let _ = unsafe { self.0.map.unchecked_advise_range(UncheckedAdvice::Remove, start, pages.len()) };
        }
    }

    /// Maps the first `bytes` of each arena now, so that using them takes no page fault.
    pub fn pretouch_arenas(&self, bytes: usize) {
        for start in (self.first_arena()..self.0.map.len()).step_by(self.0.arena_bytes.max(1)) {
            self.populate(start, bytes.min(self.0.arena_bytes));
        }
    }

    pub(super) fn pretouch(&self) {
        self.populate(0, self.first_arena());
    }

    fn populate(&self, start: usize, len: usize) {
        let map = &self.0.map;
        if map.advise_range(Advice::PopulateWrite, start, len).is_err() {
            // Linux before 5.14. A read maps a page of shared memory for writing too.
            for offset in (start..start + len).step_by(PAGE) {
                // SAFETY: the byte is inside the mapping, and its value is not used.
                unsafe { map.as_ptr().add(offset).read_volatile() };
            }
        }
    }
}

impl AsFd for Segment {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.file.as_fd()
    }
}
