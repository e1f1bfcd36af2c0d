//! The sets of members that a record keeps, as bitmaps in one lease.

use core::ops::Range;

use super::frame::Lane;
use crate::memory::{Heap, Lease};

#[derive(Clone, Copy)]
pub enum Set {
    /// They have died or finalized. It only grows.
    Absent,
    /// Those that the last agreement found absent.
    Decided,
    /// They have said that they keep no record.
    Skipped,
    /// A decision for them, or a partner's report, is still queued in the transport.
    Unflushed,
    OwedNews,
    /// They have reported in the round under way.
    Reported(Lane),
    OwedAsk(Lane),
    OwedDecision(Lane),
}

impl Set {
    const COUNT: usize = 5 + 3 * Lane::ALL.len();

    fn index(self) -> usize {
        match self {
            Self::Absent => 0,
            Self::Decided => 1,
            Self::Skipped => 2,
            Self::Unflushed => 3,
            Self::OwedNews => 4,
            Self::Reported(lane) => 5 + 3 * lane as usize,
            Self::OwedAsk(lane) => 6 + 3 * lane as usize,
            Self::OwedDecision(lane) => 7 + 3 * lane as usize,
        }
    }
}

#[derive(Default)]
pub struct Sets {
    words: Lease<u32>,
    /// How many words each set has.
    stride: usize,
    /// So that an empty set, which most are, costs no search.
    lens: [u32; Set::COUNT],
}

impl Sets {
    pub fn new(heap: &mut Heap, members: u32) -> Option<Self> {
        let stride = members.div_ceil(u32::BITS) as usize;
        Some(Self { words: heap.lease(stride * Set::COUNT, |_| 0)?, stride, lens: [0; Set::COUNT] })
    }

    pub fn restore(self, heap: &mut Heap) {
        heap.restore(self.words);
    }

    fn place(&self, set: Set, member: u32) -> (usize, u32) {
        (set.index() * self.stride + (member / u32::BITS) as usize, 1 << (member % u32::BITS))
    }

    pub fn is_empty(&self, set: Set) -> bool {
        self.lens[set.index()] == 0
    }

    pub fn contains(&self, set: Set, member: u32) -> bool {
        let (word, bit) = self.place(set, member);
        self.words[word] & bit != 0
    }

    /// Returns whether it is new.
    pub fn insert(&mut self, set: Set, member: u32) -> bool {
        let (is_new, (word, bit)) = (!self.contains(set, member), self.place(set, member));
        self.words[word] |= bit;
        self.lens[set.index()] += u32::from(is_new);
        is_new
    }

    /// Returns whether it was there.
    pub fn remove(&mut self, set: Set, member: u32) -> bool {
        let (was_there, (word, bit)) = (self.contains(set, member), self.place(set, member));
        self.words[word] &= !bit;
        self.lens[set.index()] -= u32::from(was_there);
        was_there
    }

    /// The lowest member from this one on.
    #[inline]
    pub fn next(&self, set: Set, from: u32) -> Option<u32> {
        if self.is_empty(set) {
            return None;
        }
        let first = from / u32::BITS;
        let words =
            (first..).zip(self.words[set.index() * self.stride..][..self.stride].get(first as usize..)?);
        let mut masked =
            words.map(|(at, &word)| (at, if at == first { word & !0 << (from % u32::BITS) } else { word }));
        masked.find(|&(_, word)| word != 0).map(|(at, word)| at * u32::BITS + word.trailing_zeros())
    }

    pub fn iter(&self, set: Set, from: u32) -> impl Iterator<Item = u32> {
        core::iter::successors(self.next(set, from), move |&member| self.next(set, member + 1))
    }

    pub fn clear(&mut self, set: Set, members: Range<u32>) {
        let mut from = members.start;
        while let Some(member) = self.next(set, from).filter(|&member| member < members.end) {
            self.remove(set, member);
            from = member + 1;
        }
    }

    /// Adds the members of `source` to `target`.
    pub fn extend(&mut self, target: Set, source: Set) {
        let mut from = 0;
        while let Some(member) = self.next(source, from) {
            self.insert(target, member);
            from = member + 1;
        }
    }
}
