//! Who a message is from or for, and what it is about.

use core::fmt;

/// A position in a communicator or a group, from zero.
///
/// The special ranks have the values of the standard ABI, so C's `int` converts by a cast.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rank(pub u32);

impl Rank {
    /// As a source: whoever sends first.
    pub const ANY: Self = Self(-1i32 as u32);
    /// Nobody: a send to it or a receive from it ends at once.
    pub const NULL: Self = Self(-3i32 as u32);
    /// As the root of a collective on an intercommunicator: this process.
    pub const ROOT: Self = Self(-4i32 as u32);

    /// The rank as an index into a table.
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        crate::thrift::Signed(self.0 as i32).fmt(f)
    }
}

/// A number, up to [`Tag::MAX`], by which a receive picks among messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tag(pub u32);

impl Tag {
    /// In a receive: any tag.
    pub const ANY: Self = Self(-2i32 as u32);
    /// The largest tag.
    pub const MAX: Self = Self(i32::MAX as u32);
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        crate::thrift::Signed(self.0 as i32).fmt(f)
    }
}

/// What a receive or a probe found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The sender.
    pub source: Rank,
    /// The message's tag.
    pub tag: Tag,
    /// How many bytes were received; for a probe, how many the message has.
    pub bytes: u64,
    /// Whether the operation was cancelled instead.
    pub cancelled: bool,
}

impl Status {
    /// The status of an operation that receives no message.
    pub const EMPTY: Self = Self { source: Rank::ANY, tag: Tag::ANY, bytes: 0, cancelled: false };
    /// The status of a receive from [`Rank::NULL`].
    pub const FROM_NULL: Self = Self { source: Rank::NULL, ..Self::EMPTY };
}
