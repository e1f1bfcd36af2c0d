//! The one kind of frame that recovery has.
//!
//! | Header word | Holds |
//! |---|---|
//! | 0 | the communicator's context |
//! | 1 | the round's number above a byte with what is said, its lane, and whether the communicator is revoked |
//! | 2, 3 | a [`Vote`] |
//!
//! The data is a range of members and those among them that are absent, each with how it went. A long list takes
//! several frames, and what is said counts only in the last, whose range ends with the communicator.

use core::ops::Range;

use crate::engine::service::Header;
use crate::transport::Loss;
use crate::wire::Reader;

pub const KIND: u8 = 127;
/// The range, and then one entry after another.
pub const RANGE_BYTES: usize = 8;
pub const ENTRY_BYTES: usize = 4;
pub const MAX_DATA_BYTES: usize = 256;
/// An entry leaves three bits for the loss.
pub const MAX_MEMBERS: u32 = 1 << 29;

/// What a series of rounds is for. Each lane numbers its own from 1.
#[derive(Clone, Copy, PartialEq)]
pub enum Lane {
    /// One for each agree or shrink.
    Agreement,
    /// Finds out that all survivors have the decision of that number, so that it can be forgotten.
    Release,
    /// Finds out that all survivors know of the revocation.
    Revocation,
}

impl Lane {
    pub const ALL: [Self; 3] = [Self::Agreement, Self::Release, Self::Revocation];
}

#[derive(Clone, Copy, PartialEq)]
pub enum Say {
    /// Only what every frame tells.
    News,
    /// Report, perhaps again; or else give me the decision.
    Ask,
    /// My whole subtree has voted.
    Report,
    Decision,
    /// I keep no record of that communicator, so go round me.
    Unknown,
}

/// What the members of a subtree have given, or in a decision what comes of it all.
#[derive(Clone, Copy)]
pub struct Vote {
    /// The flags of the low side and of the high one.
    pub flags: [u32; 2],
    /// The least number of deaths that any of them has acknowledged. In a decision, a fresh context, plus 1 if that
    /// number is too low.
    pub word: u64,
}

impl Vote {
    pub const NONE: Self = Self { flags: [!0; 2], word: !0 };

    /// Adding a vote twice changes nothing, so a subtree may report again.
    pub fn add(&mut self, other: Self) {
        self.flags = [self.flags[0] & other.flags[0], self.flags[1] & other.flags[1]];
        self.word = self.word.min(other.word);
    }
}

#[derive(Clone, Copy)]
pub struct Frame {
    pub context: u64,
    pub say: Say,
    pub lane: Lane,
    pub round: u64,
    pub is_revoked: bool,
    pub vote: Vote,
}

impl Frame {
    pub fn new(context: u64, say: Say) -> Self {
        Self { context, say, lane: Lane::Agreement, round: 0, is_revoked: false, vote: Vote::NONE }
    }

    pub fn header(self) -> Header {
        let byte = self.say as u64 | (self.lane as u64) << 3 | u64::from(self.is_revoked) << 5;
        let flags = u64::from(self.vote.flags[0]) | u64::from(self.vote.flags[1]) << 32;
        Header { kind: KIND, words: [self.context, self.round << 8 | byte, flags, self.vote.word] }
    }

    pub fn parse([context, said, flags, word]: [u64; 4]) -> Option<Self> {
        const SAYS: [Say; 5] = [Say::News, Say::Ask, Say::Report, Say::Decision, Say::Unknown];
        Some(Self {
            context,
            say: *SAYS.get(said as usize & 7)?,
            lane: *Lane::ALL.get(said as usize >> 3 & 3)?,
            round: said >> 8,
            is_revoked: said & 1 << 5 != 0,
            vote: Vote { flags: [flags as u32, (flags >> 32) as u32], word },
        })
    }
}

/// A frame's data.
pub struct List<'a> {
    pub range: Range<u32>,
    entries: &'a [[u8; ENTRY_BYTES]],
}

impl<'a> List<'a> {
    /// `None` unless all of it is within a communicator of so many members.
    pub fn parse(data: &'a [u8], members: u32) -> Option<Self> {
        let mut data = Reader(data);
        let (range, (entries, [])) = (data.u32()?..data.u32()?, data.0.as_chunks()) else { return None };
        let is_sound = |entry| Self::entry(entry).is_some_and(|(member, _)| range.contains(&member));
        (range.end <= members && entries.iter().all(is_sound)).then_some(Self { range, entries })
    }

    fn entry(bytes: &[u8; ENTRY_BYTES]) -> Option<(u32, Loss)> {
        let entry = u32::from_le_bytes(*bytes);
        Some((entry >> 3, *Loss::ALL.get(entry as usize & 7)?))
    }

    pub fn entries(&self) -> impl Iterator<Item = (u32, Loss)> {
        self.entries.iter().filter_map(Self::entry)
    }

    /// Writes as many of the entries from `start` on as fit. Returns the data, and the end of its range.
    pub fn write(
        out: &mut [u8],
        Range { start, mut end }: Range<u32>,
        entries: impl Iterator<Item = (u32, Loss)>,
    ) -> (&[u8], u32) {
        let mut len = RANGE_BYTES;
        for (member, loss) in entries {
            let Some(place) = out.get_mut(len..len + ENTRY_BYTES) else {
                end = member;
                break;
            };
            place.copy_from_slice(&(member << 3 | loss as u32).to_le_bytes());
            len += ENTRY_BYTES;
        }
        out[..RANGE_BYTES].copy_from_slice([start, end].map(u32::to_le_bytes).as_flattened());
        (&out[..len], end)
    }
}
