//! Pairs receives with messages in MPI's order, in constant time, wildcards included.
//!
//! Each side keeps its newest entries in a plain list and the rest in hash tables. Traffic that matches
//! in order only ever looks at the head of the list. An entry moves to the tables when a search has to
//! pass over it in a list that is not shallow, and all go there while the queue is deep; so each entry
//! moves at most once, and no search passes over more than [`LONGEST_LIST`] of them.

mod index;
mod posted;
#[cfg(test)]
mod tests;
mod unexpected;

pub(crate) use index::Hook;
pub(crate) use posted::{Posted, Receive};
pub(crate) use unexpected::{Arrival, Unexpected};

use crate::{Rank, Tag};

/// A microcontroller has no room for deep queues, and little for the tables' code: it uses the lists alone.
pub(crate) const HAS_TABLES: bool = !crate::SMALL_CODE;
const SHALLOW_LIST: u32 = 4;
/// A power of two, so that two lengths can be compared with it at once.
const LONGEST_LIST: u32 = 128;

/// Keeps one communicator's traffic apart from all others', and its own kinds of traffic from each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Context(pub u64);

/// The low bits of a [`Context`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ContextKind {
    /// Point-to-point messages: the only kind with wildcards.
    User,
    /// Collectives, each under its sequence number.
    Collective,
    /// Communicators made by a subgroup, under the user's tag.
    Subgroup,
    /// The leaders of two groups that make an intercommunicator, under the user's tag.
    Bridge,
}

impl Context {
    /// How far apart two communicators' contexts are.
    pub const STEP: u64 = 4;

    /// The top bit keeps it apart from the predefined contexts.
    pub fn from_nonce(nonce: u64) -> Self {
        Self(nonce.wrapping_mul(Self::STEP) | 1 << 63)
    }

    #[inline]
    pub fn of_kind(self, kind: ContextKind) -> Self {
        Self(self.0 & !(Self::STEP - 1) | kind as u64)
    }

    #[inline]
    pub fn is_user(self) -> bool {
        self.0 % Self::STEP == ContextKind::User as u64
    }
}

/// What a message is matched by. In a receive, the source and the tag may be wildcards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Key {
    pub context: Context,
    pub source: Rank,
    pub tag: Tag,
}

/// Which parts of a key are wildcards: bit 0 for the source, bit 1 for the tag.
#[derive(Clone, Copy)]
struct Kind(usize);

impl Kind {
    const COUNT: usize = 4;

    fn all() -> impl Iterator<Item = Self> {
        (0..Self::COUNT).map(Self)
    }
}

impl Key {
    #[inline]
    fn kind(self) -> Kind {
        Kind(usize::from(self.source == Rank::ANY) | usize::from(self.tag == Tag::ANY) << 1)
    }

    /// The pattern of that kind which accepts this message.
    #[cfg_attr(feature = "fast", inline(always))]
    fn widened(self, kind: Kind) -> Self {
        Self {
            context: self.context,
            source: if kind.0 & 1 == 0 { self.source } else { Rank::ANY },
            tag: if kind.0 & 2 == 0 { self.tag } else { Tag::ANY },
        }
    }

    #[cfg_attr(feature = "fast", inline(always))]
    pub fn accepts(self, message: Self) -> bool {
        self.context == message.context
            && (self.source == message.source || self.source == Rank::ANY)
            && (self.tag == message.tag || self.tag == Tag::ANY)
    }

    /// Tags in a row go to buckets in a row, so they never collide and the processor sees them coming.
    /// Folding their low bits spreads those with a stride as well; all the rest is mixed.
    #[cfg_attr(feature = "fast", inline(always))]
    fn hash(self) -> u32 {
        let (block, low) = (self.tag.0 >> 12, self.tag.0 & 0xfff);
        let spread = self.context.0.wrapping_add(self.source.0.into()).wrapping_mul(0xd6e8_feb8_6659_fd93);
        let mixed = (spread ^ spread >> 32).wrapping_add(block.into()).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        ((mixed >> 32) as u32).wrapping_add(low ^ low >> 4 ^ low >> 8)
    }
}
