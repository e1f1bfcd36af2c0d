//! What an endpoint asks of the system around it.

use dunlin_core::transport::Peer;

use crate::control::{Bell, BellFlags};
use crate::slot::{Help, Label, Staged};

/// Not exported, so the only hosts are this crate's.
pub trait Host {
    /// Whether the geometry may have rings. Without, the code for them is not linked.
    const HAS_RINGS: bool = true;

    /// Whether it stages long messages.
    const STAGES: bool = false;

    /// The frames that a peer gets by its inbox before it counts as busy.
    const FRAMES_BEFORE_RING: u8 = 32;

    /// Private storage with an entry for each peer, or for each ring.
    type Table<T>: AsRef<[T]> + AsMut<[T]>;

    /// A table of `len` entries, which is no more than the number of ranks.
    fn table<T>(len: usize, entry: impl Fn() -> T) -> Self::Table<T>;

    /// Ends a peer's sleep. `how` is what its bell held.
    fn wake(&self, _peer: Peer, _bell: Bell, _how: BellFlags) {}

    /// The peer asks for help with a message.
    fn on_request(&mut self, _peer: Peer, _help: Help, _label: Label) {}

    /// A fragment that it kept of an earlier message with the same record, which will never be got.
    fn take_stale(&mut self, _peer: Peer, _label: Label) -> Option<Staged> {
        None
    }

    /// Whether it keeps a fragment where it lies, to have it read later.
    fn keeps(&mut self, _peer: Peer, _fragment: Staged) -> bool {
        false
    }

    /// The peer has staged these bytes of a message.
    fn on_staged(&mut self, _peer: Peer, _label: Label, _bytes: &[u8]) {}

    /// A frame has come from the peer since it was last asked after.
    fn heard_from(&mut self, _peer: Peer) {}

    /// Whether a peer is known to have ended without a word.
    fn has_died(&mut self, _peer: Peer) -> bool {
        false
    }

    /// The peer is about to be told goodbye: its memory must not be touched again.
    fn closing(&mut self, _peer: Peer) {}

    /// Lets the peer begin no further copy to or from this rank. Returns whether it is in the middle of none.
    fn stop_copies(&mut self, _peer: Peer) -> bool {
        true
    }

    /// The peer is about to be reported lost.
    fn lost(&mut self, _peer: Peer) {}

    /// Whether this is a copy made by `fork`, which must not speak for the rank.
    fn is_forked(&self) -> bool {
        false
    }

    /// The rank is about to depart.
    fn departing(&mut self) {}
}

/// The surroundings of an [`Endpoint`](crate::Endpoint) with no operating system, for up to `RANKS`
/// ranks. They never sleep, and a rank counts as dead only once it is dropped.
///
/// A geometry [with rings](crate::Geometry::with_rings) needs `RINGS` to be true, which costs 2 KiB of flash.
#[derive(Debug)]
#[non_exhaustive]
pub struct Polled<const RANKS: usize, const RINGS: bool = false>;

impl<const RANKS: usize, const RINGS: bool> Host for Polled<RANKS, RINGS> {
    const HAS_RINGS: bool = RINGS;

    type Table<T> = heapless::Vec<T, RANKS>;

    fn table<T>(len: usize, entry: impl Fn() -> T) -> Self::Table<T> {
        core::iter::repeat_with(entry).take(len.min(RANKS)).collect()
    }
}
