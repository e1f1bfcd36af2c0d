//! Messages too long for a frame. The receiver can always pull one by the kernel's copy, with no help.
//!
//! It asks the sender to help, which that does if it is polling: by staging the message in shared memory, or by pushing
//! parts of it. A message that lies in its sender's arena needs no kernel: it is pulled through the mapping, and pushed
//! too if its target lies in the receiver's arena.

use core::hint::black_box;
use core::mem::MaybeUninit;
use std::collections::VecDeque;
use std::time::{Duration, Instant};
use std::vec::Vec;

use dunlin_core::transport::{Peer, Region, RemoteKey, Sink, Span, Transfer};

use super::Options;
use super::doorbell::Doorbell;
use super::identity::Neighbours;
use super::moves::{Fragment, Move, Started, Way};
use super::registration::{MAX_BYTES, Offer, PART_BYTES, Parts, Progress, Record};
use super::segment::Segment;
use crate::slot::{Chunk, Help, Label, Staged};

/// A sender stages so much without being asked, which keeps both ranks busy until the request has come.
const MAX_EARLY_BYTES: usize = 64 << 10;

/// Half of a shorter message takes less time to copy than a system call and the pinning of its pages.
const MIN_HALVED_BYTES: usize = 64 << 10;

/// Between arenas a part costs only an atomic operation, so there are several, and the faster rank takes more of them.
const ARENA_PARTS: usize = 8;
const MIN_ARENA_PART_BYTES: usize = 16 << 10;

/// How long a receiver waits for more to be staged before it pulls the rest. It is about what pulling takes, so a
/// sender that has left MPI at worst doubles the time.
fn staging_timeout(bytes: usize) -> Duration {
    Duration::from_nanos(4000 + bytes as u64 / 8)
}

fn room_for<T>(capacity: usize, options: &Options) -> Vec<T> {
    let mut room = Vec::with_capacity(capacity);
    if options.pretouch {
        black_box(room.spare_capacity_mut()).fill_with(MaybeUninit::zeroed);
    }
    room
}

/// Its collections never outgrow their first capacity, and touch only as much of it as they need.
pub struct Copier {
    segment: Segment,
    rank: Peer,
    crowded: bool,
    min_single_copy: usize,
    serial: u32,
    /// By the index of their records.
    registrations: Vec<Option<Move>>,
    vacant: Vec<usize>,
    /// The registrations that this rank has been asked to push parts of, and to stage.
    pushing: VecDeque<usize>,
    staging: VecDeque<usize>,
    started: VecDeque<Started>,
    /// Fragments that have come before their gets.
    early: VecDeque<(Peer, Staged)>,
    /// The sender of the oldest message that is being staged, and since when nothing has come from it.
    stall: Option<(Peer, Instant)>,
}

impl Copier {
    pub fn new(segment: Segment, rank: Peer, options: &Options) -> Self {
        let (capacity, geometry) = (segment.records_per_rank(), segment.layout().geometry);
        Self {
            segment,
            rank,
            crowded: options.crowded,
            min_single_copy: options.min_single_copy.min(PART_BYTES),
            serial: 0,
            registrations: room_for(capacity, options),
            vacant: room_for(capacity, options),
            pushing: room_for(capacity, options).into(),
            staging: room_for(capacity, options).into(),
            started: room_for(capacity, options).into(),
            early: room_for(2 * (geometry.rings * geometry.bounces) as usize, options).into(),
            stall: None,
        }
    }

    #[inline(always)]
    pub fn is_busy(&self) -> bool {
        self.pushing.len() | self.staging.len() | self.started.len() != 0
    }

    /// Whether a get can go on without the sender.
    pub fn has_work(&self) -> bool {
        self.started.iter().any(|it| match it.way {
            Way::Staged | Way::Withdrawn => true,
            Way::Pulled { .. } => it.work.record.progress() != Progress::Pushing,
            Way::Closed => false,
        })
    }

    /// What to ask of the sender of so many bytes: to stage them all, or to push parts of some length.
    ///
    /// Staging is fastest in bounce buffers. In traffic that `is_one_way` there are none, so it would take each line
    /// across twice.
    fn help_for(&self, bytes: usize, is_one_way: bool) -> Option<(Help, usize)> {
        let halves = (Help::Push, bytes.div_ceil(2).next_multiple_of(4096).min(PART_BYTES));
        if bytes >= self.min_single_copy {
            Some(halves)
        } else if self.crowded {
            // Ranks that take turns on a core cannot copy at the same time.
            None
        } else if is_one_way && bytes <= MIN_HALVED_BYTES && !self.started.is_empty() {
            // Of a stream, each rank can take whole messages.
            Some((Help::Push, PART_BYTES))
        } else if is_one_way && bytes >= MIN_HALVED_BYTES {
            Some(halves)
        } else {
            Some((Help::Stage, bytes))
        }
    }

    /// The same for a message in its sender's arena, whose target is in this rank's.
    fn help_between_arenas(&self, bytes: usize) -> Option<(Help, usize)> {
        let part_bytes =
            bytes.div_ceil(ARENA_PARTS).next_multiple_of(4096).clamp(MIN_ARENA_PART_BYTES, PART_BYTES);
        (!self.crowded && bytes > part_bytes).then_some((Help::Push, part_bytes))
    }

    pub fn offset_in_arena(&self, buffer: Region) -> Option<u64> {
        self.segment.arena(self.rank).offset_of(buffer).map(|offset| offset as u64)
    }

    /// `offset` is the source's in this rank's arena, if it lies there.
    pub fn register(&mut self, peer: Peer, source: Region, offset: Option<u64>) -> Option<RemoteKey> {
        if source.is_empty() || source.len() as u64 > MAX_BYTES {
            return None;
        }
        let index = self.vacant.pop().unwrap_or(self.registrations.len());
        self.serial = self.serial.wrapping_add(1);
        let record = Record::new(self.segment.records(self.rank), index as u32, self.serial)?;
        if index == self.registrations.len() {
            self.registrations.push(None);
        }
        let peers_arena = offset.map(|_| self.segment.arena(peer));
        let work = Move { peers_arena, ..Move::new(self.rank, peer, record, source, PART_BYTES) };
        record.register(peer, offset.map_or(work.span(), |address| Span { address, len: source.len() }));
        self.registrations[index] = Some(work);
        Some(record.key(Offer { len: source.len() as u64, is_in_arena: offset.is_some() }))
    }

    pub fn deregister(&mut self, peer: Peer, remote_key: RemoteKey, neighbours: &mut Neighbours) {
        let Some((record, _)) = Record::named(self.segment.records(self.rank), remote_key) else { return };
        let index = record.index as usize;
        let is_it = |it: &mut Move| (it.peer, it.record.serial) == (peer, record.serial);
        let Some(registration) = self.registrations.get_mut(index).and_then(|it| it.take_if(is_it)) else {
            return;
        };
        if registration.end(neighbours) {
            neighbours.bar(peer);
        }
        self.vacate(record);
    }

    fn vacate(&mut self, record: Record) {
        let index = record.index as usize;
        record.deregister();
        self.vacant.push(index);
        for queue in [&mut self.pushing, &mut self.staging] {
            if let Some(place) = queue.iter().position(|&other| other == index) {
                queue.remove(place);
            }
        }
    }

    /// Starts a get, and gives what to ask of the sender, and under which label. `None` declines.
    pub fn get(
        &mut self,
        peer: Peer,
        remote_key: RemoteKey,
        (target, transfer): (Region, Transfer),
        is_one_way: bool,
        neighbours: &Neighbours,
    ) -> Option<Option<(Help, Label)>> {
        let (record, Offer { len, is_in_arena }) = Record::named(self.segment.records(peer), remote_key)?;
        (self.started.len() < self.segment.records_per_rank() && target.len() as u64 <= len).then_some(())?;
        let offset = self.offset_in_arena(target);
        let help = if is_in_arena {
            offset.and_then(|_| self.help_between_arenas(target.len()))
        } else {
            self.help_for(target.len(), is_one_way)
        };
        let part_bytes = match help {
            Some((Help::Push, _)) if !is_in_arena && neighbours.is_forked() => return None,
            Some((Help::Push, part_bytes)) => part_bytes,
            _ => PART_BYTES,
        };
        let peers_arena = is_in_arena.then(|| self.segment.arena(peer));
        let work = Move { peers_arena, ..Move::new(self.rank, peer, record, target, part_bytes) };
        // A sender that is not asked to push never reads it.
        let span =
            offset.filter(|_| is_in_arena).map_or(work.span(), |address| Span { address, len: target.len() });
        let way = match help {
            Some((Help::Stage, _)) => Way::Staged,
            _ => Way::Pulled { source: record.start(self.rank, span, work.parts.count())? },
        };
        self.stall.take_if(|_| self.started.is_empty());
        self.started.push_back(Started { work, way, transfer });
        Some(help.map(|(help, bytes)| (help, work.label(bytes))))
    }

    /// The receiver asks for help with a message, which it may have pulled since.
    pub fn on_request(&mut self, peer: Peer, help: Help, label: Label) {
        let (index, bytes) = (label.record as usize, label.bytes as usize);
        let queue = if help == Help::Stage { &mut self.staging } else { &mut self.pushing };
        if let Some(Some(work)) = self.registrations.get_mut(index)
            && work.is_named(peer, label)
            && queue.len() < self.segment.records_per_rank()
        {
            match help {
                Help::Stage => work.buffer = work.buffer.part(0..bytes),
                Help::Push => work.parts = Parts::new(work.buffer.len(), bytes, self.rank, peer),
            }
            queue.push_back(index);
        }
    }

    /// What to stage next.
    pub fn next_fragment(&mut self) -> Option<Fragment> {
        loop {
            let work = self.registrations[*self.staging.front()?].as_ref();
            if let Some(fragment) = work.and_then(Move::next_fragment) {
                return Some(fragment);
            }
            self.staging.pop_front();
        }
    }

    /// What to stage of a message that has only been announced.
    pub fn early_fragment(&self, remote_key: RemoteKey) -> Option<Fragment> {
        let (record, _) = Record::named(self.segment.records(self.rank), remote_key)?;
        let work = self.registrations.get(record.index as usize)?.as_ref()?;
        let would_be_staged = work.peers_arena.is_none()
            && matches!(self.help_for(work.buffer.len(), false), Some((Help::Stage, _)));
        work.next_fragment().filter(|_| would_be_staged && work.staged < MAX_EARLY_BYTES)
    }

    /// Keeps a fragment that has come before its get, if its buffer is this rank's to keep.
    pub fn keep(&mut self, peer: Peer, fragment: Staged) -> bool {
        let keeps = matches!(fragment.chunk, Chunk::Bounce { .. })
            && !self.crowded
            && self.early.len() < self.early.capacity()
            && !self.started.iter().any(|it| it.work.is_named(peer, fragment.label));
        self.early.extend(keeps.then_some((peer, fragment)));
        keeps
    }

    /// The oldest fragment that was kept under such a label.
    pub fn take_kept(&mut self, peer: Peer, is_wanted: impl Fn(Label) -> bool) -> Option<Staged> {
        let place = self.early.iter().position(|(from, it)| *from == peer && is_wanted(it.label))?;
        self.early.remove(place).map(|(_, fragment)| fragment)
    }

    pub fn note_staged(&mut self, fragment: &Fragment) {
        if let Some(work) = &mut self.registrations[fragment.label.record as usize] {
            work.staged += fragment.bytes.len();
        }
    }

    /// Where a staged fragment belongs. `None` if it comes too late.
    pub fn place_fragment(&mut self, peer: Peer, label: Label, len: usize) -> Option<Region> {
        self.stall.take_if(|stall| stall.0 == peer);
        let Started { work, way, .. } = self.started.iter_mut().find(|it| it.work.is_named(peer, label))?;
        (matches!(way, Way::Staged) && work.staged == label.bytes as usize).then(|| {
            let part = work.buffer.part(work.staged..work.staged + len);
            work.staged += part.len();
            part
        })
    }

    /// Advances the oldest get that can, and reports it if it has ended.
    pub fn advance(&mut self, neighbours: &mut Neighbours, sink: &mut impl Sink) -> bool {
        for (place, it) in self.started.iter_mut().enumerate() {
            let (has_pulled, outcome) = it.advance(neighbours);
            if let Some(outcome) = outcome {
                sink.moved(it.transfer, outcome);
                self.started.remove(place);
                return true;
            } else if has_pulled {
                return true;
            }
        }
        self.time_out()
    }

    /// Turns to pulling the oldest message that is being staged, if its sender has stalled.
    fn time_out(&mut self) -> bool {
        let Some(Started { work, way, .. }) =
            self.started.iter_mut().find(|it| matches!(it.way, Way::Staged))
        else {
            self.stall = None;
            return false;
        };
        let now = Instant::now();
        self.stall.take_if(|stall| stall.0 != work.peer);
        if now - self.stall.get_or_insert((work.peer, now)).1 < staging_timeout(work.buffer.len()) {
            return false;
        }
        let source = work.record.start(self.rank, work.span(), work.parts.count());
        *way = source.map_or(Way::Withdrawn, |source| Way::Pulled { source });
        true
    }

    /// Pushes at most one part, of the newest message, since the receiver pulls the oldest.
    pub fn push(&mut self, neighbours: &mut Neighbours, doorbell: &Doorbell) -> bool {
        while let Some(index) = self.pushing.pop_back() {
            let Some(work) = &mut self.registrations[index] else { continue };
            let Some(written) = work.push(neighbours) else { continue };
            doorbell.ring_for(work.peer);
            self.pushing.extend(written.then_some(index));
            return true;
        }
        false
    }

    /// Stops copying to and from the peer. It may go on until it has seen our goodbye.
    pub fn stop(&mut self, peer: Peer) {
        for queue in [&mut self.pushing, &mut self.staging] {
            queue.retain(|&index| self.registrations[index].is_some_and(|it| it.peer != peer));
        }
        for it in self.started.iter_mut().filter(|it| it.work.peer == peer) {
            it.work.record.stop();
            it.way = Way::Closed;
        }
    }

    /// Stops all records that are shared with the peer, and returns whether it has let go of them.
    pub fn stop_records(&self, peer: Peer) -> bool {
        let moves = self.registrations.iter().flatten().chain(self.started.iter().map(|it| &it.work));
        moves.filter(|it| it.peer == peer).fold(true, |are_idle, it| {
            it.record.stop();
            are_idle && !it.record.is_copying()
        })
    }

    /// Ends the moves with a lost peer.
    pub fn forget(&mut self, peer: Peer, neighbours: &mut Neighbours) {
        self.forget_where(|other| other == peer, neighbours);
    }

    pub fn stop_all(&mut self, neighbours: &mut Neighbours) {
        self.forget_where(|_| true, neighbours);
    }

    fn forget_where(&mut self, chosen: impl Fn(Peer) -> bool, neighbours: &mut Neighbours) {
        for index in 0..self.registrations.len() {
            if let Some(registration) = self.registrations[index].take_if(|it| chosen(it.peer)) {
                registration.end(neighbours);
                self.vacate(registration.record);
            }
        }
        for it in self.started.iter().filter(|it| chosen(it.work.peer)) {
            it.work.end(neighbours);
        }
        self.started.retain(|it| !chosen(it.work.peer));
        self.early.retain(|&(peer, _)| !chosen(peer));
    }
}
