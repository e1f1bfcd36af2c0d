//! What a slot holds, in an inbox and in a ring alike.
//!
//! A slot's word gives a length. Up to `INLINE` bytes follow in the same line, and a longer frame lies in
//! the queue's data area. A length of zero means that a [`Note`] follows instead. Slots and data are kept
//! apart so that no old frame's bytes can be mistaken for a slot's word.

use core::sync::atomic::Ordering::{Relaxed, Release};

use crate::memory::{Area, LINE, Slot, Word};

/// The length that announces a note.
pub(crate) const NOTE: usize = 0;

/// Room that a sender has to itself until it publishes it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub frame: Area,
    pub slot: Slot,
    /// What the slot's word becomes.
    pub ready: u32,
}

impl Place {
    #[inline]
    pub fn publish(self) {
        self.slot.word().store(self.ready, Release);
    }
}

/// A message between the transports themselves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Note {
    /// The sender's later frames come by this ring of the receiver, if it has so many.
    Ring { index: u16 },
    /// The frame lies in the sender's bulk area.
    Bulk { chunk: u16, len: u16 },
}

impl Note {
    fn word(slot: Slot) -> Word {
        slot.body(4).word(0)
    }

    pub fn write(self, slot: Slot) {
        let (high, low) = match self {
            Self::Ring { index } => (index, 0),
            Self::Bulk { chunk, len } => (chunk, len),
        };
        Self::word(slot).store(u32::from(high) << 16 | u32::from(low), Relaxed);
    }

    pub fn read(slot: Slot) -> Self {
        let word = Self::word(slot).load(Relaxed);
        match ((word >> 16) as u16, word as u16) {
            (index, 0) => Self::Ring { index },
            (chunk, len) => Self::Bulk { chunk, len },
        }
    }
}

/// The place of a long frame in the lines from `offset` on.
///
/// It ends with its last line. So a payload of whole lines is aligned, whatever header precedes it.
#[inline]
pub(crate) fn long_frame(data: Area, offset: usize, len: usize) -> Area {
    data.part(offset + ((len.wrapping_neg() % LINE) & !3), len)
}
