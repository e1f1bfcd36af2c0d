//! Large messages, copied once by the kernel: the receiver pulls, and the sender pushes if it is polling.

use std::boxed::Box;
use std::time::Instant;
use std::{thread, vec};

use dunlin_core::transport::{Moved, Peer, Region, RemoteKey, Sink, Transfer};

use super::doorbell::Doorbell;
use super::habit::{self, Habits};
use super::identity::Neighbours;
use super::registration::{MAX_BYTES, OFFERS, Parts, Progress, Record};
use super::segment::Segment;
use super::sys::{self, Remote};
use crate::control::ones;

/// From here up, both ranks can copy half, which always beats pieces.
const MIN_BYTES: usize = 512 << 10;
/// Where ranks take turns on a core, the two copies of pieces do not overlap, and cost the sender a turn.
const MIN_BYTES_CROWDED: usize = 16 << 10;

#[derive(Clone, Copy, Debug)]
struct Move {
    peer: Peer,
    record: Record,
    buffer: Region,
    parts: Parts,
}

impl Move {
    /// Returns once the peer can no longer touch the buffer, and says whether the move had been given up.
    fn end(&self, neighbours: &mut Neighbours) -> bool {
        let was_stopped = self.record.stop();
        while self.record.is_copying() && !neighbours.is_gone(self.peer) {
            thread::yield_now();
        }
        was_stopped
    }
}

#[derive(Clone, Copy, Debug)]
struct Get {
    work: Move,
    source: u64,
    transfer: Transfer,
}

/// Up to 64 moves, some of which are active: they need polling.
struct Moves<T> {
    entries: Box<[Option<T>]>,
    active: u64,
    /// Where searches start, so that no entry waits for ever behind newer ones.
    oldest: usize,
    next: usize,
}

impl<T: Copy> Moves<T> {
    fn new() -> Self {
        Self { entries: vec![None; OFFERS].into(), active: 0, oldest: 0, next: 0 }
    }

    fn vacancy(&self) -> Option<usize> {
        (0..OFFERS).map(|step| (self.next + step) % OFFERS).find(|&index| self.entries[index].is_none())
    }

    fn insert(&mut self, index: usize, entry: T) {
        if self.active == 0 {
            self.oldest = index;
        }
        self.entries[index] = Some(entry);
        self.active |= 1 << index;
        self.next = (index + 1) % OFFERS;
    }

    fn deactivate(&mut self, index: usize) {
        self.active &= !(1 << index);
    }

    fn remove(&mut self, index: usize) {
        self.entries[index] = None;
        self.deactivate(index);
    }

    fn active(&self) -> impl Iterator<Item = usize> + use<T> {
        let oldest = self.oldest;
        ones(self.active.rotate_right(oldest as u32)).map(move |step| (oldest + step) % OFFERS)
    }

    fn take_if(&mut self, index: usize, is_chosen: impl FnOnce(&T) -> bool) -> Option<T> {
        self.entries[index].filter(is_chosen).inspect(|_| self.remove(index))
    }
}

pub struct Copier {
    segment: Segment,
    rank: Peer,
    crowded: bool,
    serial: u32,
    registrations: Moves<Move>,
    gets: Moves<Get>,
    pub habits: Box<Habits>,
}

impl Copier {
    pub fn new(segment: Segment, rank: Peer, crowded: bool) -> Self {
        Self {
            segment,
            rank,
            crowded,
            serial: 0,
            registrations: Moves::new(),
            gets: Moves::new(),
            habits: Box::default(),
        }
    }

    #[inline(always)]
    pub fn is_busy(&self) -> bool {
        self.registrations.active | self.gets.active != 0
    }

    /// Whether a fetch can go on without the sender.
    pub fn has_work(&self) -> bool {
        let mut gets = self.gets.active().filter_map(|index| self.gets.entries[index]);
        gets.any(|get| get.work.record.progress() != Progress::Pushing)
    }

    fn is_worth_registering(&mut self, peer: Peer, bytes: usize) -> bool {
        if self.crowded {
            return bytes >= MIN_BYTES_CROWDED;
        }
        bytes >= MIN_BYTES
            || bytes >= habit::MIN_BYTES && self.habits.registrations(peer, bytes, Instant::now)
    }

    pub fn register(&mut self, peer: Peer, source: Region) -> Option<RemoteKey> {
        if source.len() as u64 > MAX_BYTES || !self.is_worth_registering(peer, source.len()) {
            return None;
        }
        let index = self.registrations.vacancy()?;
        self.serial = self.serial.wrapping_add(1);
        let record = Record::new(self.segment.registrations(self.rank), index, self.serial);
        record.register(peer, source);
        self.registrations
            .insert(index, Move { peer, record, buffer: source, parts: Parts::new(0, self.rank, peer) });
        if source.len() < MIN_BYTES {
            // It is one part, which the receiver takes as soon as it knows of it.
            self.registrations.deactivate(index);
        }
        Some(RemoteKey([index as u64, self.serial.into()]))
    }

    pub fn deregister(
        &mut self,
        peer: Peer,
        RemoteKey([index, serial]): RemoteKey,
        neighbours: &mut Neighbours,
    ) {
        if index < OFFERS as u64
            && let Some(registration) = self.registrations.entries[index as usize]
            && (registration.peer, u64::from(registration.record.serial)) == (peer, serial)
        {
            if registration.end(neighbours) {
                neighbours.bar(peer);
            }
            registration.record.deregister();
            self.registrations.remove(index as usize);
            self.habits.note_match();
        }
    }

    pub fn get(
        &mut self,
        peer: Peer,
        remote_key: RemoteKey,
        target: Region,
        transfer: Transfer,
        bell: &Doorbell,
    ) -> bool {
        let RemoteKey([index, serial]) = remote_key;
        let (Some(vacancy), Ok(serial), true) =
            (self.gets.vacancy(), serial.try_into(), index < OFFERS as u64)
        else {
            return false;
        };
        let record = Record::new(self.segment.registrations(peer), index as usize, serial);
        let parts = Parts::new(target.len(), self.rank, peer);
        let Some(source) = record.start(self.rank, target, parts.count()) else { return false };
        self.gets
            .insert(vacancy, Get { work: Move { peer, record, buffer: target, parts }, source, transfer });
        if peer < self.rank && (habit::MIN_BYTES..MIN_BYTES).contains(&target.len()) {
            self.habits.follow(peer, target.len());
        }
        if !self.crowded && parts.count() > 1 {
            bell.ring_for(peer);
        }
        true
    }

    /// Pulls at most one part, and reports the fetches that have ended.
    #[inline(never)]
    pub fn advance(&mut self, neighbours: &mut Neighbours, sink: &mut impl Sink) -> bool {
        let (mut pulled, mut ended) = (false, false);
        for index in self.gets.active() {
            let Some(get) = &mut self.gets.entries[index] else { continue };
            if !pulled && !ended && pull(get, neighbours) {
                (pulled, self.gets.oldest) = (true, index);
            }
            let outcome = match get.work.record.progress() {
                Progress::Open | Progress::Pushing => continue,
                Progress::Whole => Moved::Whole,
                Progress::Over => Moved::Refused,
            };
            sink.moved(get.transfer, outcome);
            self.gets.remove(index);
            ended = true;
        }
        pulled || ended
    }

    /// Copies at most one part for a receiver.
    #[inline(never)]
    pub fn push(&mut self, neighbours: &mut Neighbours, doorbell: &Doorbell) -> bool {
        for index in self.registrations.active() {
            let Some(Move { peer, record, buffer, parts }) = &mut self.registrations.entries[index] else {
                continue;
            };
            let Some([address, len]) = record.take_to_push() else { continue };
            parts.resize(len.min(buffer.len() as u64) as usize);
            let written = (neighbours.verified_pid(*peer).zip(parts.take()))
                .is_some_and(|(pid, part)| sys::push(*buffer, part, Remote { pid, address }).is_ok());
            record.end_push(written);
            doorbell.ring_for(*peer);
            self.registrations.oldest = index;
            if !written {
                self.registrations.deactivate(index);
            }
            return true;
        }
        false
    }

    /// Stops copying to and from the peer. It may go on until it has seen our goodbye.
    pub fn stop(&mut self, peer: Peer) {
        for index in self.registrations.active() {
            if self.registrations.entries[index].is_some_and(|registration| registration.peer == peer) {
                self.registrations.deactivate(index);
            }
        }
        for index in self.gets.active() {
            if let Some(get) = self.gets.entries[index].filter(|get| get.work.peer == peer) {
                get.work.record.stop();
                self.gets.deactivate(index);
            }
        }
    }

    /// Ends the moves with a lost peer. One that was dropped as garbled may still be copying.
    pub fn forget(&mut self, peer: Peer, neighbours: &mut Neighbours) {
        self.forget_where(|other| other == peer, neighbours);
    }

    pub fn stop_all(&mut self, neighbours: &mut Neighbours) {
        self.forget_where(|_| true, neighbours);
    }

    fn forget_where(&mut self, chosen: impl Fn(Peer) -> bool, neighbours: &mut Neighbours) {
        for index in 0..OFFERS {
            if let Some(registration) =
                self.registrations.take_if(index, |registration| chosen(registration.peer))
            {
                registration.end(neighbours);
                registration.record.deregister();
            }
            if let Some(Get { work, .. }) = self.gets.take_if(index, |get| chosen(get.work.peer)) {
                work.end(neighbours);
            }
        }
    }
}

/// Copies the next part if there is one, or gives the fetch up.
fn pull(Get { work, source, .. }: &mut Get, neighbours: &mut Neighbours) -> bool {
    if !work.record.take_to_pull() {
        return false;
    }
    let read = (neighbours.verified_pid(work.peer).zip(work.parts.take()))
        .is_some_and(|(pid, part)| sys::pull(work.buffer, part, Remote { pid, address: *source }).is_ok());
    work.record.end_pull(read);
    true
}
