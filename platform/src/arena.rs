//! The memory that a rank's loans are made in, and its buffers from `MPI_Alloc_mem`.

use std::io;
use std::ptr::NonNull;

use dunlin_core::transport::{Region, Transport};
use dunlin_shm::Segment;
use memmap2::{Advice, MmapOptions, MmapRaw};

use crate::{Engine, Settings};

/// Unless the user says otherwise, each rank of a host gets so much address space, and all together no more than so much.
const DEFAULT_BYTES: u64 = 1 << 30;
const DEFAULT_HOST_BYTES: u64 = 32 << 30;

/// A shorter message travels in a frame, wherever its buffer lies.
const MIN_SHARED_BYTES: usize = 16 << 10;
/// A freed buffer of this size goes back to the system. A smaller one stays for the next, as it would with `malloc`.
const MIN_DISCARDED_BYTES: usize = 32 << 20;

/// Makes the shared memory of a host's ranks, with their arenas, within the least [budget](Segment::budget) of the others.
pub fn create_segment(ranks: u32, settings: &Settings, budget: u64) -> io::Result<Segment> {
    Segment::with_arenas(ranks, wanted_bytes(ranks, settings), budget)
}

fn wanted_bytes(ranks: u32, settings: &Settings) -> u64 {
    let default = DEFAULT_BYTES.min(DEFAULT_HOST_BYTES / u64::from(ranks.max(1)));
    settings.arena.map_or(default, |bytes| bytes as u64)
}

/// What keeps an engine's arenas alive.
pub struct Arenas {
    memory: Memory,
    owners: Vec<u32>,
    /// Whether buffers of ordinary calls should come from there.
    has_buffers: bool,
    is_pretouched: bool,
}

enum Memory {
    Shared(Segment),
    /// The rank shares memory with nobody. `None` if there is no room, so that loans fail and all else works.
    Private(Option<MmapRaw>),
}

impl Arenas {
    /// `owners` are the world ranks that have the segment's places.
    pub fn shared(segment: Segment, owners: Vec<u32>, settings: &Settings) -> Self {
        let (has_buffers, is_pretouched) = (!settings.is_memory_checked, settings.pretouch > 0);
        if is_pretouched {
            segment.pretouch_arenas(settings.pretouch);
        }
        Self { memory: Memory::Shared(segment), owners, has_buffers, is_pretouched }
    }

    /// It takes at most `room` bytes of address space.
    pub fn private(rank: u32, settings: &Settings, room: u64) -> Self {
        let bytes = usize::try_from(wanted_bytes(1, settings).min(room)).unwrap_or(0);
        let map = MmapOptions::new().len(bytes).no_reserve_swap().map_anon().ok().map(MmapRaw::from);
        if let Some(map) = &map {
            // A kernel may know none of this advice.
            let _ = [Advice::NoHugePage, Advice::DontDump].map(|advice| map.advise(advice));
            if settings.pretouch > 0 {
                let _ = map.advise_range(Advice::PopulateWrite, 0, settings.pretouch.min(bytes));
            }
        }
        Self { memory: Memory::Private(map), owners: vec![rank], has_buffers: false, is_pretouched: false }
    }

    /// # Safety
    ///
    /// The engine must be new, be the only one to get these arenas, and be dropped before they are.
    pub unsafe fn give_to<T: Transport>(&self, engine: &mut Engine<'static, T>) {
        // SAFETY: both kinds of memory start as zeros at a page, and stay mapped as long as `self`. Each place in a
        // segment is taken only once, so an arena never has a second owner. The list does not move with `self`.
        unsafe {
            let all = match &self.memory {
                Memory::Shared(segment) => segment.arenas(),
                Memory::Private(Some(map)) => Region::new(map.as_mut_ptr(), map.len()),
                Memory::Private(None) => return,
            };
            engine.set_arenas(all, &*std::ptr::from_ref(self.owners.as_slice()));
        }
    }

    /// A buffer from `allocate`, if one of that length is better off in shared memory.
    pub fn buffer(&self, len: usize, allocate: impl FnOnce() -> Option<NonNull<u8>>) -> Option<SharedBuffer> {
        let Memory::Shared(segment) = &self.memory else { return None };
        // Where the kernel counts pages, it would refuse one of shared memory with a signal, at the first touch.
        if !self.has_buffers || len < MIN_SHARED_BYTES || crate::reservation::is_counted() {
            return None;
        }
        // SAFETY: the engine has given these bytes away, and the clone keeps them mapped.
        let bytes = unsafe { Region::new(allocate()?.as_ptr(), len) };
        let discards = len >= MIN_DISCARDED_BYTES && !self.is_pretouched;
        Some(SharedBuffer { bytes, segment: segment.clone(), discards })
    }
}

/// Bytes in this rank's arena, for a language binding. They stay mapped until this is dropped, even if the job is over.
#[derive(Debug)]
pub struct SharedBuffer {
    bytes: Region,
    segment: Segment,
    discards: bool,
}

impl SharedBuffer {
    /// Where they are.
    pub fn bytes(&self) -> Region {
        self.bytes
    }

    /// # Safety
    ///
    /// Nothing may use the bytes again.
    pub(crate) unsafe fn discard(&self) {
        if self.discards {
            // SAFETY: the caller's promise.
            unsafe { self.segment.discard(self.bytes) };
        }
    }
}
