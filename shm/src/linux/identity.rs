//! Which process a rank is, and whether it lives.
//!
//! A process id proves nothing: it may have been reused, or belong to another namespace. So each rank
//! gives two proofs that need no `/proc`, and that `fork` does not pass on.
//!
//! - It keeps a random token in its private memory, and publishes the token, its address and its process
//!   id. Whoever reads the token there has the right process, and may copy from it.
//! - It holds a record lock on its byte of the segment, which the kernel drops when the process ends. This
//!   works everywhere, but the kernel walks a list of all ranks to answer, so it is asked second.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::boxed::Box;
use std::os::fd::AsFd;
use std::{format, io, process, vec};

use dunlin_core::transport::{Loss, Peer};

use super::Options;
use super::segment::Segment;
use super::sys::{self, Remote};
use crate::memory::{Area, Word};

/// A token that was read this recently still vouches for its process id. Ids take far longer to come round.
const TOKEN_FRESH_MILLISECONDS: u32 = 10;
/// For how many peers that is remembered.
const VERIFIED: usize = 32;

/// How long a rank that trusts signs of life goes by one. They come each second, from a peer that may be late.
const TRUST_MILLISECONDS: u32 = 2500;

/// 64 bits in two words. Some other word says when both are valid.
#[derive(Clone, Copy)]
pub struct Wide(Word, Word);

impl Wide {
    pub fn at(area: Area, index: usize) -> Self {
        Self(area.word(index), area.word(index + 1))
    }

    pub fn get(self) -> u64 {
        u64::from(self.0.load(Relaxed)) | u64::from(self.1.load(Relaxed)) << 32
    }

    pub fn set(self, value: u64) {
        self.0.store(value as u32, Relaxed);
        self.1.store((value >> 32) as u32, Relaxed);
    }
}

/// What a rank publishes about its process.
pub struct Identity {
    /// Zero until the lock is held and the token is published.
    pid: Word,
    /// When anyone last knew it to be alive.
    seen: Word,
    token: Wide,
    /// Zero if it does not allow cross-process copy.
    token_address: Wide,
    /// Names the socket that wakes it.
    pub socket: Wide,
}

impl Identity {
    pub fn of(segment: &Segment, rank: Peer) -> Self {
        let area = segment.layout().control(rank).identity();
        let [token, token_address, socket] = [2, 4, 6].map(|index| Wide::at(area, index));
        Self { pid: area.word(0), seen: area.word(1), token, token_address, socket }
    }

    pub fn mark_seen(&self) {
        self.seen.store(sys::coarse_milliseconds(), Release);
    }
}

/// What a reading of a peer's token has shown.
#[derive(Clone, Copy)]
struct Proof {
    peer: Peer,
    pid: u32,
    when: u32,
    /// `None` until somebody asks.
    can_write: Option<bool>,
}

/// This rank's view of the other ranks' processes.
pub struct Neighbours {
    segment: Segment,
    rank: Peer,
    pid: u32,
    /// `None` if cross-process copy is off.
    token: Option<Box<AtomicU64>>,
    /// The peers that we cannot copy from, or that cannot copy from us.
    barred: Box<[bool]>,
    /// Peers whose tokens were read lately.
    verified: [Option<Proof>; VERIFIED],
    trusts_signs_of_life: bool,
}

impl Neighbours {
    pub fn new(segment: Segment, rank: Peer, options: &Options) -> io::Result<Self> {
        let Options { cross_process_copy, trusts_signs_of_life, .. } = *options;
        let token = cross_process_copy.then(sys::random).transpose()?.map(|it| Box::new(AtomicU64::new(it)));
        let barred = vec![!cross_process_copy; segment.ranks() as usize].into();
        Ok(Self {
            segment,
            rank,
            pid: process::id(),
            token,
            barred,
            verified: [None; VERIFIED],
            trusts_signs_of_life,
        })
    }

    pub fn introduce(&self) -> io::Result<()> {
        sys::lock_byte(self.segment.as_fd(), self.rank.0)
            .map_err(|error| io::Error::new(error.kind(), format!("cannot lock shared memory: {error}")))?;
        let identity = Identity::of(&self.segment, self.rank);
        if let Some(token) = &self.token {
            identity.token.set(token.load(Relaxed));
            identity.token_address.set(token.as_ptr().expose_provenance() as u64);
        }
        identity.mark_seen();
        identity.pid.store(self.pid, Release);
        Ok(())
    }

    pub fn segment(&self) -> &Segment {
        &self.segment
    }

    pub fn is_forked(&self) -> bool {
        process::id() != self.pid
    }

    pub fn may_copy_with(&self, peer: Peer) -> bool {
        !self.barred[peer.index()] && Identity::of(&self.segment, peer).token_address.get() != 0
    }

    pub fn bar(&mut self, peer: Peer) {
        self.barred[peer.index()] = true;
    }

    /// The peer's process id, if it is proved to be the peer's and its memory can be read.
    pub fn verified_pid(&mut self, peer: Peer) -> Option<u32> {
        self.proof(peer).map(|proof| proof.pid)
    }

    /// It makes no system call while the peer's proof is fresh.
    pub fn can_read_and_write(&mut self, peer: Peer) -> bool {
        let own_pid = self.pid;
        self.may_copy_with(peer)
            && self.proof(peer).is_some_and(|Proof { pid, can_write, .. }| {
                *can_write.get_or_insert_with(|| process::id() == own_pid && sys::may_write_to(*pid))
            })
    }

    /// Has the peer proved afresh, after a copy has failed.
    pub fn doubt(&mut self, peer: Peer) {
        self.verified[peer.index() % VERIFIED] = None;
    }

    fn proof(&mut self, peer: Peer) -> Option<&mut Proof> {
        let (now, place) = (sys::coarse_milliseconds(), peer.index() % VERIFIED);
        let is_fresh = |it: Proof| it.peer == peer && now.wrapping_sub(it.when) <= TOKEN_FRESH_MILLISECONDS;
        if !self.verified[place].is_some_and(is_fresh) {
            self.verified[place] =
                Some(Proof { peer, pid: self.read_token(peer)?, when: now, can_write: None });
        }
        self.verified[place].as_mut()
    }

    fn read_token(&mut self, peer: Peer) -> Option<u32> {
        let identity = Identity::of(&self.segment, peer);
        let pid = identity.pid.load(Acquire);
        if pid == 0 || !self.may_copy_with(peer) {
            return None;
        }
        let token = sys::read_u64(Remote { pid, address: identity.token_address.get() });
        if token.ok() != Some(identity.token.get()) {
            self.bar(peer);
            return None;
        }
        Some(pid)
    }

    /// Spares the peers that check on this rank a system call.
    pub fn vouch_for_self(&self) {
        Identity::of(&self.segment, self.rank).mark_seen();
    }

    pub fn heard_from(&self, peer: Peer) {
        if self.trusts_signs_of_life {
            Identity::of(&self.segment, peer).mark_seen();
        }
    }

    pub fn note_death(&self, peer: Peer) {
        let (identity, control) = (Identity::of(&self.segment, peer), self.segment.layout().control(peer));
        if identity.pid.load(Acquire) == 0 {
            control.arrive();
            control.depart(Loss::Died);
        }
        identity.seen.store(sys::coarse_milliseconds().wrapping_sub(TRUST_MILLISECONDS), Relaxed);
    }

    /// A rank that has yet to attach is not dead. One rank's answer serves all for a while, longer in a
    /// larger job, so the cost does not grow with the number of ranks that ask.
    pub fn has_died(&mut self, peer: Peer) -> bool {
        let identity = Identity::of(&self.segment, peer);
        // In this order, so that it was not seen later than now.
        let (pid, seen) = (identity.pid.load(Acquire), identity.seen.load(Acquire));
        let now = sys::coarse_milliseconds();
        let fresh_milliseconds = if self.trusts_signs_of_life {
            TRUST_MILLISECONDS
        } else {
            (self.segment.ranks() / 64 * 16).min(1500)
        };
        if pid == 0 || now.wrapping_sub(seen) < fresh_milliseconds {
            return false;
        }
        let alive = self.read_token(peer).is_some()
            || sys::is_byte_locked(self.segment.as_fd(), peer.0).unwrap_or(true);
        if alive {
            identity.seen.store(now, Relaxed);
        }
        !alive
    }

    /// Whether the peer can no longer be running any code of this crate's.
    pub fn is_gone(&mut self, peer: Peer) -> bool {
        matches!(self.segment.layout().control(peer).departure(), Some(Loss::Left | Loss::Died))
            || self.has_died(peer)
    }
}
