//! One long message, as its sender or its receiver knows it, and the steps by which it is copied.

use std::thread;

use dunlin_core::transport::{Direction, Moved, Peer, Region, Span, Transfer};

use super::arena;
use super::identity::Neighbours;
use super::registration::{Parts, Progress, Record};
use super::sys::{self, Remote};
use crate::slot::Label;

/// The receiver starts only when the first fragment is whole, so that one is shorter.
pub const FIRST_FRAGMENT_BYTES: usize = 8 << 10;
pub const FRAGMENT_BYTES: usize = 16 << 10;

/// What either rank knows of a message.
#[derive(Clone, Copy, Debug)]
pub struct Move {
    pub peer: Peer,
    pub record: Record,
    /// As much of it as the receiver is known to want.
    pub buffer: Region,
    pub parts: Parts,
    /// How many bytes this rank has staged, or has been sent in that way.
    pub staged: usize,
    /// The peer's arena, if the two copy through their mappings, and not by the kernel.
    pub peers_arena: Option<Region>,
}

impl Move {
    pub fn new(rank: Peer, peer: Peer, record: Record, buffer: Region, part_bytes: usize) -> Self {
        Self {
            peer,
            record,
            buffer,
            parts: Parts::new(buffer.len(), part_bytes, rank, peer),
            staged: 0,
            peers_arena: None,
        }
    }

    /// How the buffer is named to a peer that copies by the kernel.
    pub fn span(&self) -> Span {
        Span { address: self.buffer.start().expose_provenance() as u64, len: self.buffer.len() }
    }

    /// Copies the next part, between the buffer and the one that the peer has named, and says whether it could. What is
    /// left of a staged message is one part.
    fn copy_part(&mut self, direction: Direction, address: u64, neighbours: &mut Neighbours) -> bool {
        let Some(mut part) = self.parts.take() else { return false };
        if let Some(arena) = self.peers_arena {
            return arena::copy_part(direction, self.buffer, part, arena, address);
        }
        if direction == Direction::Read {
            part.start = part.start.max(self.staged);
        }
        let remote = neighbours.verified_pid(self.peer).map(|pid| Remote { pid, address });
        remote.is_some_and(|remote| sys::copy_part(direction, self.buffer, part, remote).is_ok())
    }

    pub fn label(&self, bytes: usize) -> Label {
        Label { record: self.record.index, serial: self.record.serial, bytes: bytes as u32 }
    }

    pub fn is_named(&self, peer: Peer, label: Label) -> bool {
        (self.peer, self.record.index, self.record.serial) == (peer, label.record, label.serial)
    }

    pub fn next_fragment(&self) -> Option<Fragment> {
        let len = if self.staged == 0 { FIRST_FRAGMENT_BYTES } else { FRAGMENT_BYTES };
        let bytes = self.buffer.part(self.staged..self.staged + len);
        (!bytes.is_empty() && self.record.may_be_staged()).then(|| Fragment {
            peer: self.peer,
            label: self.label(self.staged),
            bytes,
        })
    }

    /// Returns once the peer can no longer touch the buffer, and says whether the move had been given up.
    pub fn end(&self, neighbours: &mut Neighbours) -> bool {
        let was_stopped = self.record.stop();
        while self.record.is_copying() && !neighbours.is_gone(self.peer) {
            thread::yield_now();
        }
        was_stopped
    }

    /// Writes the next part to the receiver, if there is one, and says whether it could.
    pub fn push(&mut self, neighbours: &mut Neighbours) -> Option<bool> {
        let [address, len] = self.record.take_to_push()?;
        self.parts.resize(len.min(self.buffer.len() as u64) as usize);
        let written = self.copy_part(Direction::Write, address, neighbours);
        self.record.end_push(written);
        Some(written)
    }

    /// Copies the next part if there is one, or gives the move up.
    fn pull(&mut self, address: u64, neighbours: &mut Neighbours) -> bool {
        if !self.record.take_to_pull() {
            return false;
        }
        let read = self.copy_part(Direction::Read, address, neighbours);
        self.record.end_pull(read);
        true
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Way {
    /// It has asked the sender to stage the message.
    Staged,
    /// The record is started, and gave this address.
    Pulled { source: u64 },
    /// The record could not be started.
    Withdrawn,
    /// We have said goodbye to the peer, so it only waits to be forgotten.
    Closed,
}

/// A get of this rank's.
#[derive(Clone, Copy, Debug)]
pub struct Started {
    pub work: Move,
    pub way: Way,
    pub transfer: Transfer,
}

impl Started {
    /// Copies a part, unless the sender is staging. Returns whether it did, and how the move has ended.
    pub fn advance(&mut self, neighbours: &mut Neighbours) -> (bool, Option<Moved>) {
        let source = match self.way {
            Way::Pulled { source } => source,
            Way::Staged if self.work.staged == self.work.buffer.len() => return (false, Some(Moved::Whole)),
            Way::Staged | Way::Closed => return (false, None),
            Way::Withdrawn => return (false, Some(Moved::Refused)),
        };
        let has_pulled = self.work.pull(source, neighbours);
        match self.work.record.progress() {
            Progress::Whole => (has_pulled, Some(Moved::Whole)),
            Progress::Over => (has_pulled, Some(Moved::Refused)),
            Progress::Open | Progress::Pushing => (has_pulled, None),
        }
    }
}

/// The next bytes that a sender has to stage.
pub struct Fragment {
    pub peer: Peer,
    pub label: Label,
    pub bytes: Region,
}
