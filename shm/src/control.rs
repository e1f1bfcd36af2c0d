//! What a rank shows its peers besides frames: whether it is there, and whether it sleeps.

use core::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release, SeqCst};

use dunlin_core::transport::{Loss, Peer};

use crate::memory::{Area, LINE, Word, fence};

/// The bell's line is read at every send and seldom written. The next holds what changes rarely, and the
/// inbox's tail, which every sender writes, has the second pair of lines to itself.
pub(crate) const CONTROL_BYTES: usize = 4 * LINE;

const PRESENT: u32 = 1;
const LEFT: u32 = 2;
const DIED: u32 = 3;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Control(pub Area);

impl Control {
    #[inline]
    pub fn bell(self) -> Bell {
        Bell(self.0.word(0))
    }

    /// Not zero when a peer has said goodbye, or made room.
    #[inline]
    pub fn news(self) -> Word {
        self.0.word(1)
    }

    /// Zero, or one more than the last peer that had no room for the rank since it last set its bell.
    pub fn refused_by(self) -> Word {
        self.0.word(2)
    }

    /// Whether the rank will send to `peer` as soon as it is woken.
    pub fn sleeps_for_room_at(self, peer: Peer) -> bool {
        self.bell().seems_asleep() && self.refused_by().load(Relaxed) == peer.0 + 1
    }

    fn presence(self) -> Word {
        self.0.word(16)
    }

    pub fn rings_taken(self) -> Word {
        self.0.word(17)
    }

    /// Room for the host to say which process this rank is.
    #[cfg(feature = "linux")]
    pub fn identity(self) -> Area {
        self.0.part(18 * 4, 14 * 4)
    }

    #[inline]
    pub fn inbox_tail(self) -> Word {
        self.0.word(32)
    }

    #[inline]
    pub fn inbox_favoured(self) -> Word {
        self.0.word(33)
    }

    /// Takes this rank's place, unless it was ever taken.
    pub fn arrive(self) -> bool {
        self.presence().compare_exchange(0, PRESENT, AcqRel, Acquire).is_ok()
    }

    /// Records how the rank ended. The first record stands.
    pub fn depart(self, loss: Loss) {
        let how = if loss == Loss::Left { LEFT } else { DIED };
        let _ = self.presence().compare_exchange(PRESENT, how, AcqRel, Acquire);
    }

    pub fn departure(self) -> Option<Loss> {
        match self.presence().load(Acquire) {
            0 | PRESENT => None,
            LEFT => Some(Loss::Left),
            DIED => Some(Loss::Died),
            _ => Some(Loss::Garbled),
        }
    }
}

/// The word that a rank sleeps on.
///
/// A sleeper sets the bell and then looks for work; a sender publishes work and then looks at the bell.
/// With a fence in the middle of each, at least one sees the other.
#[derive(Clone, Copy, Debug)]
pub struct Bell(pub(crate) Word);

bitflags::bitflags! {
    /// What a [`Bell`] holds. None holds all of them.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct BellFlags: u32 {
        /// The rank fences on its senders' behalf before it sleeps.
        const FENCES_FOR_ALL = 1;
        const ON_FUTEX = 2;
        const ON_SOCKET = 4;
        /// The rank does not sleep, so there is no wake-up to lose.
        const POLLS = 8;
        const ASLEEP = Self::ON_FUTEX.bits() | Self::ON_SOCKET.bits();
    }
}

impl Bell {
    #[inline]
    pub(crate) fn get(self, order: Ordering) -> BellFlags {
        BellFlags::from_bits_retain(self.0.load(order))
    }

    /// Returns what it held before.
    #[cfg(feature = "linux")]
    pub(crate) fn set(self, flags: BellFlags, order: Ordering) -> BellFlags {
        BellFlags::from_bits_retain(self.0.fetch_or(flags.bits(), order))
    }

    /// Clears the flags, and returns those of them that were set. With none set it writes nothing.
    #[inline]
    pub(crate) fn take(self, flags: BellFlags, order: Ordering) -> Option<BellFlags> {
        let clear = || BellFlags::from_bits_retain(self.0.fetch_and(!flags.bits(), order)) & flags;
        self.get(Relaxed).intersects(flags).then(clear).filter(|taken| !taken.is_empty())
    }

    /// Only a hint, since it does not fence.
    pub(crate) fn seems_asleep(self) -> bool {
        self.get(Relaxed).intersects(BellFlags::ASLEEP)
    }

    /// Marks the rank as awake. Returns how it slept to the one caller that must wake it.
    #[inline]
    pub(crate) fn take_sleeper(self) -> Option<BellFlags> {
        fence(SeqCst);
        self.take(BellFlags::ASLEEP, AcqRel)
    }
}

/// One bit for each rank.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RankSet(pub Area);

impl RankSet {
    fn place(self, rank: Peer) -> (Word, u32) {
        (self.0.word(rank.index() / 32), 1 << (rank.0 % 32))
    }

    /// Returns whether the rank was absent.
    pub fn insert(self, rank: Peer) -> bool {
        let (word, bit) = self.place(rank);
        word.load(Relaxed) & bit == 0 && word.fetch_or(bit, Release) & bit == 0
    }

    /// Returns whether the rank was present.
    pub fn remove(self, rank: Peer) -> bool {
        let (word, bit) = self.place(rank);
        word.load(Relaxed) & bit != 0 && word.fetch_and(!bit, Acquire) & bit != 0
    }

    /// Empties the set, and yields those of its members that are below `ranks`.
    pub fn drain(self, ranks: u32) -> impl Iterator<Item = Peer> {
        (0..self.words()).flat_map(move |index| self.drain_word(index, ranks))
    }

    pub fn words(self) -> u32 {
        (self.0.len() / 4) as u32
    }

    /// The same for the 32 ranks of one word.
    pub fn drain_word(self, index: u32, ranks: u32) -> impl Iterator<Item = Peer> {
        let word = self.0.word(index as usize);
        let bits = if word.load(Relaxed) == 0 { 0 } else { word.swap(0, Acquire) };
        ones(bits.into()).map(move |bit| Peer(index * 32 + bit as u32)).filter(move |rank| rank.0 < ranks)
    }
}

/// The numbers of the bits that are set, lowest first.
pub(crate) fn ones(mut bits: u64) -> impl Iterator<Item = usize> {
    core::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        lowest
    })
}
