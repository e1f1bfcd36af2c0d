//! Messages too long for a frame. The receiver can always pull one by the kernel's copy, with no help.
//!
//! A sender that is polling does help: it stages a shorter message in shared memory, and pushes half of a longer.

use std::collections::VecDeque;
use std::thread;
use std::time::{Duration, Instant};
use std::vec::Vec;

use dunlin_core::transport::{Moved, Peer, Region, RemoteKey, Sink, Transfer};

use super::Options;
use super::doorbell::Doorbell;
use super::identity::Neighbours;
use super::registration::{Help, MAX_BYTES, PART_BYTES, Parts, Progress, Record};
use super::segment::Segment;
use super::stage::Stage;
use super::sys::{self, Remote};
use crate::memory::LINE;

const MIN_FRAGMENT_BYTES: usize = 8 << 10;

/// How many of its oldest sends a poll looks at, so that a backlog does not slow it.
const MAX_HELPED: usize = 64;

/// How long a receiver waits for more to be staged before it pulls the rest. It is about what pulling takes, so a
/// sender that has left MPI at worst doubles the time.
fn staging_timeout(bytes: usize) -> Duration {
    Duration::from_nanos(2000 + bytes as u64 / 8)
}

/// The receiver starts only when the first fragment is whole, so a shorter message has shorter ones.
pub fn fragment_bytes(message_bytes: u64) -> usize {
    (message_bytes.div_ceil(16).clamp(MIN_FRAGMENT_BYTES as u64, 16 << 10) as usize).next_multiple_of(LINE)
}

/// What either rank knows of a message.
#[derive(Clone, Copy, Debug)]
struct Move {
    peer: Peer,
    record: Record,
    buffer: Region,
    help: Help,
    parts: Parts,
    /// Only the sender keeps this.
    stage: Option<Stage>,
    /// How many bytes this rank has copied into the stage, or out of it.
    staged: usize,
}

impl Move {
    fn new(rank: Peer, peer: Peer, record: Record, buffer: Region, help: Help) -> Self {
        let parts = Parts::new(buffer.len(), help, rank, peer);
        Self { peer, record, buffer, help, parts, stage: None, staged: 0 }
    }

    /// Returns once the peer can no longer touch the buffer, and says whether the move had been given up.
    fn end(&self, neighbours: &mut Neighbours) -> bool {
        self.record.prefetch();
        let was_stopped = self.record.stop();
        while self.record.is_copying() && !neighbours.is_gone(self.peer) {
            thread::yield_now();
        }
        was_stopped
    }

    /// Writes the next part to the receiver, if there is one, and says whether the kernel allowed it.
    fn push(&mut self, neighbours: &mut Neighbours) -> Option<bool> {
        let [address, len] = self.record.take_to_push()?;
        self.parts.resize(len.min(self.buffer.len() as u64) as usize);
        let written = (neighbours.verified_pid(self.peer).zip(self.parts.take()))
            .is_some_and(|(pid, part)| sys::push(self.buffer, part, Remote { pid, address }).is_ok());
        self.record.end_push(written);
        Some(written)
    }

    /// Stages the next fragment, and says whether more are wanted.
    fn stage_fragment(&mut self, stage: Stage) -> bool {
        let len = self.buffer.len();
        let end = len.min(self.staged + fragment_bytes(len as u64));
        stage.write(self.buffer, self.staged..end);
        self.record.publish_staged(stage.first_chunk, end);
        self.staged = end;
        end < len
    }
}

#[derive(Clone, Copy, Debug)]
struct Get {
    work: Move,
    source: u64,
    transfer: Transfer,
    /// Whether it counts on the sender's staging, and since when that has brought nothing.
    awaits_staging: bool,
    stalled_since: Option<Instant>,
    /// We have said goodbye to the peer, so it only waits to be forgotten.
    is_closed: bool,
}

impl Get {
    /// Copies what has been staged, or pulls a part once no more is awaited. Returns whether it did either.
    fn advance(&mut self, segment: &Segment, neighbours: &mut Neighbours) -> bool {
        if self.awaits_staging {
            let len = self.work.buffer.len();
            if self.read_staged(segment).is_none() {
                let now = Instant::now();
                if now - *self.stalled_since.get_or_insert(now) < staging_timeout(len) {
                    return false;
                }
            } else if self.work.staged < len {
                return true;
            }
        }
        self.pull(neighbours)
    }

    fn read_staged(&mut self, segment: &Segment) -> Option<()> {
        let Move { peer, record, buffer, staged, .. } = &mut self.work;
        let (first_chunk, end) = record.staged()?;
        let end = Some(end.min(buffer.len())).filter(|end| end > staged)?;
        Stage::at(&segment.layout().bulk(*peer), first_chunk, end)?.read(*buffer, *staged..end);
        (*staged, self.stalled_since) = (end, None);
        Some(())
    }

    /// Copies the next part if there is one, or gives the move up. A staged message is one part.
    fn pull(&mut self, neighbours: &mut Neighbours) -> bool {
        let Self { work: Move { peer, record, buffer, parts, staged, .. }, source, .. } = self;
        if !record.take_to_pull() {
            return false;
        }
        let read = *staged == buffer.len()
            || (neighbours.verified_pid(*peer).zip(parts.take())).is_some_and(|(pid, part)| {
                sys::pull(*buffer, part.start.max(*staged)..part.end, Remote { pid, address: *source })
                    .is_ok()
            });
        record.end_pull(read);
        true
    }
}

/// Its collections never outgrow their first capacity, and touch only as much of it as they need.
pub struct Copier {
    segment: Segment,
    rank: Peer,
    crowded: bool,
    min_single_copy: usize,
    min_exchange_copy: usize,
    serial: u32,
    /// By the index of their records.
    registrations: Vec<Option<Move>>,
    vacant: Vec<usize>,
    /// The registrations that this rank may yet help with, oldest first.
    helping: VecDeque<usize>,
    next_chunk: u16,
    gets: VecDeque<Get>,
}

impl Copier {
    pub fn new(segment: Segment, rank: Peer, options: &Options) -> Self {
        let capacity = segment.records_per_rank();
        Self {
            segment,
            rank,
            crowded: options.crowded,
            min_single_copy: options.min_single_copy.min(PART_BYTES),
            min_exchange_copy: options.min_exchange_copy,
            serial: 0,
            registrations: Vec::with_capacity(capacity),
            vacant: Vec::with_capacity(capacity),
            helping: VecDeque::with_capacity(capacity),
            next_chunk: 0,
            gets: VecDeque::with_capacity(capacity),
        }
    }

    #[inline(always)]
    pub fn is_busy(&self) -> bool {
        self.helping.len() | self.gets.len() != 0
    }

    /// Whether a get can go on without the sender.
    pub fn has_work(&self) -> bool {
        self.gets.iter().any(|get| !get.is_closed && get.work.record.progress() != Progress::Pushing)
    }

    fn help_for(&self, bytes: usize, is_attended: bool) -> Help {
        if bytes >= self.min_single_copy {
            Help::Pushes
        } else if self.crowded
            || bytes <= MIN_FRAGMENT_BYTES
            || !is_attended && bytes >= self.min_exchange_copy
        {
            // The two copies cannot overlap where ranks take turns on a core, with only one fragment, or if the
            // sender has other work.
            Help::None
        } else {
            Help::Stages
        }
    }

    pub fn register(&mut self, peer: Peer, source: Region, is_attended: bool) -> Option<RemoteKey> {
        if source.is_empty() || source.len() as u64 > MAX_BYTES {
            return None;
        }
        let index = self.vacant.pop().unwrap_or(self.registrations.len());
        self.serial = self.serial.wrapping_add(1);
        let record = Record::new(self.segment.records(self.rank), index, self.serial)?;
        if index == self.registrations.len() {
            self.registrations.push(None);
        }
        let help = self.help_for(source.len(), is_attended);
        record.register(peer, source, help);
        self.registrations[index] = Some(Move::new(self.rank, peer, record, source, help));
        if help != Help::None {
            self.helping.push_back(index);
        }
        Some(RemoteKey([index as u64, self.serial.into()]))
    }

    pub fn deregister(
        &mut self,
        peer: Peer,
        RemoteKey([index, serial]): RemoteKey,
        neighbours: &mut Neighbours,
    ) {
        let Ok(index) = usize::try_from(index) else { return };
        let is_it = |it: &mut Move| (it.peer, u64::from(it.record.serial)) == (peer, serial);
        let Some(registration) = self.registrations.get_mut(index).and_then(|it| it.take_if(is_it)) else {
            return;
        };
        if registration.end(neighbours) {
            neighbours.bar(peer);
        }
        self.vacate(index, registration.record);
        if let Some(stage) = registration.stage {
            let bulk = self.segment.layout().bulk(self.rank);
            stage.chunks(&bulk).for_each(|chunk| bulk.release(chunk));
        }
    }

    fn vacate(&mut self, index: usize, record: Record) {
        record.deregister();
        self.vacant.push(index);
        if let Some(place) = self.helping.iter().position(|&other| other == index) {
            self.helping.remove(place);
        }
    }

    pub fn get(
        &mut self,
        peer: Peer,
        RemoteKey([index, serial]): RemoteKey,
        target: Region,
        transfer: Transfer,
        bell: &Doorbell,
    ) -> Option<()> {
        (self.gets.len() < self.segment.records_per_rank()).then_some(())?;
        let record =
            Record::new(self.segment.records(peer), index.try_into().ok()?, serial.try_into().ok()?)?;
        record.prefetch();
        let work = Move::new(self.rank, peer, record, target, record.help());
        let source = record.start(self.rank, target, work.parts.count())?;
        // The two copies of staging overlap only if this rank has no message of its own to stage.
        let is_sending = self.vacant.len() < self.registrations.len();
        let is_exchange = is_sending && target.len() >= self.min_exchange_copy;
        let awaits_staging = work.help == Help::Stages && !self.crowded && !is_exchange;
        self.gets.push_back(Get {
            work,
            source,
            transfer,
            awaits_staging,
            stalled_since: None,
            is_closed: false,
        });
        if awaits_staging || !self.crowded && work.help == Help::Pushes {
            bell.ring_for(peer);
        }
        Some(())
    }

    /// Does one step of this rank's own gets, or of help to its receivers.
    #[inline(never)]
    pub fn work(&mut self, neighbours: &mut Neighbours, doorbell: &Doorbell, sink: &mut impl Sink) -> bool {
        if self.gets.iter().all(|get| get.awaits_staging) {
            // The peer may be waiting in the same way, and would time out.
            self.help(neighbours, doorbell) || self.advance(neighbours, sink)
        } else {
            // Helping while there is a part to pull would only move work from one busy rank to another.
            self.advance(neighbours, sink) || self.help(neighbours, doorbell)
        }
    }

    /// Advances the oldest get that can, and reports it if it has ended.
    #[inline(never)]
    pub fn advance(&mut self, neighbours: &mut Neighbours, sink: &mut impl Sink) -> bool {
        for (place, get) in self.gets.iter_mut().enumerate().filter(|(_, get)| !get.is_closed) {
            let has_copied = get.advance(&self.segment, neighbours);
            let outcome = match get.work.record.progress() {
                Progress::Whole => Moved::Whole,
                Progress::Over => Moved::Refused,
                Progress::Open | Progress::Pushing if has_copied => return true,
                Progress::Open | Progress::Pushing => continue,
            };
            sink.moved(get.transfer, outcome);
            self.gets.remove(place);
            return true;
        }
        false
    }

    /// Pushes at most one part, or stages at most one fragment.
    fn help(&mut self, neighbours: &mut Neighbours, doorbell: &Doorbell) -> bool {
        let (bulk, mut has_room) = (self.segment.layout().bulk(self.rank), true);
        for (place, &index) in self.helping.iter().take(MAX_HELPED).enumerate() {
            let Some(work) = &mut self.registrations[index] else { continue };
            let goes_on = if work.help == Help::Pushes {
                let Some(written) = work.push(neighbours) else { continue };
                doorbell.ring_for(work.peer);
                written
            } else if work.stage.is_none() && !(has_room && work.record.is_started()) {
                continue;
            } else if work.record.progress() != Progress::Open {
                false
            } else if let Some(stage) = work.stage {
                work.stage_fragment(stage)
            } else {
                work.stage = Stage::reserve(&bulk, self.next_chunk, work.buffer.len(), work.peer);
                let Some(stage) = work.stage else {
                    has_room = false;
                    continue;
                };
                self.next_chunk = stage.chunks(&bulk).end % bulk.count();
                work.stage_fragment(stage)
            };
            if !goes_on {
                self.helping.remove(place);
            }
            return true;
        }
        false
    }

    /// Stops copying to and from the peer. It may go on until it has seen our goodbye.
    pub fn stop(&mut self, peer: Peer) {
        self.helping.retain(|&index| self.registrations[index].is_some_and(|it| it.peer != peer));
        for get in self.gets.iter_mut().filter(|get| get.work.peer == peer) {
            get.work.record.stop();
            get.is_closed = true;
        }
    }

    /// Ends the moves with a lost peer. One that was dropped as garbled may still be copying, so it keeps its stages.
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
                self.vacate(index, registration.record);
            }
        }
        for get in self.gets.iter().filter(|get| chosen(get.work.peer)) {
            get.work.end(neighbours);
        }
        self.gets.retain(|get| !chosen(get.work.peer));
    }
}
