//! The shared record through which two ranks divide one cross-process copy.
//!
//! The buffer is cut into parts, and one word counts those that nobody has taken. The two ranks take them
//! from opposite ends, so each knows its own next part, and either may end up with all of them.

use core::ops::Range;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use dunlin_core::transport::{Peer, RemoteKey, Span};

use super::identity::Wide;
use crate::memory::{Area, LINE, Word};

/// The most that one poll copies.
pub const PART_BYTES: usize = 512 << 10;

/// The longest buffer whose parts can be counted.
pub const MAX_BYTES: u64 = UNTAKEN as u64 * PART_BYTES as u64;

// The state word: the low bits of the serial number (7), four flags, and the untaken parts (21).
const UNTAKEN: u32 = (1 << 21) - 1;
/// The receiver is reading the source.
const PULLING: u32 = 1 << 21;
/// The receiver has named its target.
const STARTED: u32 = 1 << 22;
/// The sender is writing to the target.
const PUSHING: u32 = 1 << 23;
/// One of the two has given up: no part may be taken.
const STOPPED: u32 = 1 << 24;
const SERIAL_SHIFT: u32 = 25;

/// In a key's length: the source lies in its sender's arena, and the record has offsets in place of addresses.
const IN_ARENA: u64 = 1 << 63;

/// What a key says of the source.
#[derive(Clone, Copy, Debug)]
pub struct Offer {
    pub len: u64,
    pub is_in_arena: bool,
}

/// One rank's progress through the parts of a buffer.
#[derive(Clone, Copy, Debug)]
pub struct Parts {
    len: usize,
    taken: usize,
    part_bytes: usize,
    /// The lower rank works from the front whichever way the data goes. So when a buffer goes back and
    /// forth, each half stays in one core's cache.
    from_front: bool,
}

impl Parts {
    /// `part_bytes` may have come from the peer.
    pub fn new(len: usize, part_bytes: usize, rank: Peer, peer: Peer) -> Self {
        Self { len, taken: 0, part_bytes: part_bytes.clamp(1, PART_BYTES), from_front: rank < peer }
    }

    pub fn resize(&mut self, len: usize) {
        self.len = len;
    }

    pub fn count(&self) -> usize {
        self.len.div_ceil(self.part_bytes)
    }

    /// `None` if the shared count promised more parts than there are.
    pub fn take(&mut self) -> Option<Range<usize>> {
        let behind = self.count().checked_sub(self.taken + 1)?;
        let start = self.part_bytes * if self.from_front { self.taken } else { behind };
        self.taken += 1;
        Some(start..self.len.min(start + self.part_bytes))
    }
}

/// What the receiver sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Some parts are untaken.
    Open,
    /// It depends on a write that the sender is making.
    Pushing,
    Whole,
    /// Given up or deregistered.
    Over,
}

/// One use of a record, which lies in the sender's memory.
#[derive(Clone, Copy, Debug)]
pub struct Record {
    area: Area,
    pub index: u32,
    pub serial: u32,
}

impl Record {
    /// `None` if there is no such record.
    pub fn new(records: Area, index: u32, serial: u32) -> Option<Self> {
        let place = index as usize;
        (place < records.len() / LINE).then(|| Self { area: records.part(place * LINE, LINE), index, serial })
    }

    /// It says all that a receiver needs to ask for staging, which so leaves the record's line with the sender.
    pub fn key(self, Offer { len, is_in_arena }: Offer) -> RemoteKey {
        RemoteKey([
            u64::from(self.serial) << 32 | u64::from(self.index),
            if is_in_arena { len | IN_ARENA } else { len },
        ])
    }

    /// What a [`key`](Self::key) was made from.
    pub fn named(records: Area, RemoteKey([name, len]): RemoteKey) -> Option<(Self, Offer)> {
        let offer = Offer { len: len & !IN_ARENA, is_in_arena: len & IN_ARENA != 0 };
        Some((Self::new(records, name as u32, (name >> 32) as u32)?, offer))
    }

    fn state(self) -> Word {
        self.area.word(0)
    }

    /// The serial number and the receiver.
    fn label(self) -> Wide {
        Wide::at(self.area, 2)
    }

    fn label_for(self, receiver: Peer) -> u64 {
        u64::from(self.serial) << 32 | u64::from(receiver.0)
    }

    /// The address and the length.
    fn source(self) -> [Wide; 2] {
        [4, 6].map(|index| Wide::at(self.area, index))
    }

    fn target(self) -> [Wide; 2] {
        [8, 10].map(|index| Wide::at(self.area, index))
    }

    /// Whether its get has not turned to pulling.
    pub fn may_be_staged(self) -> bool {
        self.state().load(Relaxed) & STARTED == 0
    }

    fn describe([address, len]: [Wide; 2], buffer: Span) {
        address.set(buffer.address);
        len.set(buffer.len as u64);
    }

    fn unstarted(self) -> u32 {
        self.serial << SERIAL_SHIFT
    }

    /// The label has the whole serial number, for a receiver that was dropped and has since missed many offers.
    fn is_current(self, state: u32) -> bool {
        (state ^ self.unstarted()) >> SERIAL_SHIFT == 0 && (self.label().get() >> 32) as u32 == self.serial
    }

    fn is_open(self, state: u32) -> bool {
        self.is_current(state) && state & STOPPED == 0 && state & UNTAKEN != 0
    }

    fn update(self, change: impl FnMut(u32) -> Option<u32>) -> bool {
        self.state().fetch_update(AcqRel, Acquire, change).is_ok()
    }

    pub fn register(self, receiver: Peer, source: Span) {
        self.label().set(self.label_for(receiver));
        Self::describe(self.source(), source);
        self.state().store(self.unstarted(), Release);
    }

    pub fn deregister(self) {
        self.state().store(!self.unstarted(), Release);
    }

    /// Names the target, if this is a fresh offer to `receiver` that can fill it. Returns the source.
    pub fn start(self, receiver: Peer, target: Span, parts: usize) -> Option<u64> {
        // To read the line and then change it would be two cache misses.
        self.area.prefetch_to_write();
        let is_fresh =
            self.state().load(Acquire) == self.unstarted() && self.label().get() == self.label_for(receiver);
        let [address, len] = self.source().map(Wide::get);
        if !is_fresh || target.len as u64 > len.min(MAX_BYTES) {
            return None;
        }
        Self::describe(self.target(), target);
        let started = self.unstarted() | STARTED | parts as u32;
        self.state().compare_exchange(self.unstarted(), started, Release, Relaxed).ok().map(|_| address)
    }

    pub fn progress(self) -> Progress {
        match self.state().load(Acquire) {
            state if !self.is_current(state) => Progress::Over,
            state if self.is_open(state) => Progress::Open,
            state if state & PUSHING != 0 => Progress::Pushing,
            state if state & STOPPED != 0 => Progress::Over,
            _ => Progress::Whole,
        }
    }

    /// `end_pull` must follow.
    pub fn take_to_pull(self) -> bool {
        self.update(|state| self.is_open(state).then(|| (state - 1) | PULLING))
    }

    pub fn end_pull(self, was_read: bool) {
        let stopped = if was_read { 0 } else { STOPPED };
        self.update(|state| self.is_current(state).then_some(state & !PULLING | stopped));
    }

    /// Lets no further part be taken. Returns whether that was so already.
    pub fn stop(self) -> bool {
        !self.update(|state| (self.is_current(state) && state & STOPPED == 0).then_some(state | STOPPED))
    }

    /// Whether either rank is in the middle of a part.
    pub fn is_copying(self) -> bool {
        let state = self.state().load(Acquire);
        self.is_current(state) && state & (PULLING | PUSHING) != 0
    }

    /// Returns the target's address and length. `end_push` must follow.
    pub fn take_to_push(self) -> Option<[u64; 2]> {
        self.update(|state| self.is_open(state).then(|| (state - 1) | PUSHING))
            .then(|| self.target().map(Wide::get))
    }

    /// A part that was not written goes back for the receiver to take.
    pub fn end_push(self, written: bool) {
        self.state().fetch_sub(PUSHING - u32::from(!written), Release);
    }
}
