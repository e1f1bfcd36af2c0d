//! A large message is registered and read in parts, so that the card reads one while both ends register the next.
//!
//! The remote key has the key of the first part, or of all. Each further key follows it in a note of its own.

use dunlin_core::transport::RemoteKey;

use crate::plain::MARK;

/// Beyond this many at once, in each direction of a link, messages go in frames.
pub(crate) const MAX_MOVES: usize = 64;
/// As many as are read at once, so that a receiver can start them all and go back to its work.
const MAX_PARTS: usize = 8;
/// A shorter part would not make up for the fixed cost of registering it.
const MIN_PART_BITS: u8 = 20;

/// Names a registration whose parts have keys of their own: one of [`MAX_MOVES`] slots, and a bit that tells it
/// from the last offer in that slot to send notes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Label(u8);

impl Label {
    pub fn slot(self) -> usize {
        usize::from(self.0) % MAX_MOVES
    }
}

/// The sender's record of which bit each slot's last notes had.
#[derive(Default)]
pub(crate) struct Labels(u64);

impl Labels {
    pub fn next(&self, slot: usize) -> Label {
        Label((slot + MAX_MOVES * (!self.0 >> slot & 1) as usize) as u8)
    }

    pub fn note_sent(&mut self, label: Label) {
        self.0 ^= u64::from(self.next(label.slot()) == label) << label.slot();
    }
}

/// What the key in a remote key opens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    Whole,
    /// The whole, through a window that the reader revokes.
    Window,
    FirstPart(Label),
}

/// What a remote key says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Source {
    pub address: u64,
    pub key: u32,
    pub reach: Reach,
    part_bits: u8,
}

fn part_bits(len: usize) -> u8 {
    (len.div_ceil(MAX_PARTS).next_power_of_two().ilog2() as u8).max(MIN_PART_BITS)
}

/// The length of all parts but the last of a message of `len` bytes.
pub(crate) fn part_len(len: usize) -> usize {
    1 << part_bits(len)
}

impl Source {
    pub fn new(address: u64, len: usize, key: u32, reach: Reach) -> Self {
        Self { address, key, reach, part_bits: part_bits(len) }
    }

    pub fn part_len(self) -> usize {
        1 << self.part_bits
    }

    pub fn remote_key(self) -> RemoteKey {
        let [kind, label] = match self.reach {
            Reach::Whole => [0, 0],
            Reach::Window => [1, 0],
            Reach::FirstPart(Label(label)) => [2, label],
        };
        let terms = u32::from_le_bytes([kind, label, self.part_bits, 0]);
        RemoteKey([self.address, u64::from(terms) << 32 | u64::from(self.key)])
    }

    /// `None` if it makes no sense, or cannot hold `len` bytes.
    pub fn read(RemoteKey([address, word]): RemoteKey, len: usize) -> Option<Self> {
        let (reach, bits) = match ((word >> 32) as u32).to_le_bytes() {
            [0, 0, bits, 0] => (Reach::Whole, bits),
            [1, 0, bits, 0] => (Reach::Window, bits),
            [2, label, bits, 0] => (Reach::FirstPart(Label(label)), bits),
            _ => return None,
        };
        let fits =
            (part_bits(len)..usize::BITS as u8).contains(&bits) && address.checked_add(len as u64).is_some();
        fits.then_some(Self { address, key: word as u32, reach, part_bits: bits })
    }
}

/// The frame with the key of a later part, or with none if the sender could not register it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct KeyNote {
    pub label: Label,
    pub part: u8,
    pub key: Option<u32>,
}

impl KeyNote {
    pub const LEN: usize = MARK.len() + 7;

    pub fn write(self, out: &mut [u8]) {
        out[..8].copy_from_slice(&MARK);
        out[8..11].copy_from_slice(&[self.label.0, self.part, self.key.is_some().into()]);
        out[11..].copy_from_slice(&self.key.unwrap_or(0).to_le_bytes());
    }

    /// `None` if the frame is anything else.
    #[inline]
    pub fn read(frame: &[u8]) -> Option<Self> {
        let &[label, part, has_key, a, b, c, d] = frame.strip_prefix(&MARK)? else { return None };
        Some(Self {
            label: Label(label),
            part,
            key: (has_key != 0).then_some(u32::from_le_bytes([a, b, c, d])),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Key {
    Awaited,
    Known(u32),
    Refused,
}

/// The notes that have arrived, which may be long before their message is matched.
#[derive(Default)]
pub(crate) struct Keys(Vec<(Label, [Key; MAX_PARTS])>);

impl Keys {
    pub fn note(&mut self, KeyNote { label, part, key }: KeyNote) {
        let fresh = (label, [Key::Awaited; MAX_PARTS]);
        if self.0.len() <= label.slot() {
            self.0.resize(label.slot() + 1, fresh);
        }
        let entry = &mut self.0[label.slot()];
        if entry.0 != label {
            *entry = fresh;
        }
        if let Some(known) = entry.1.get_mut(usize::from(part)) {
            *known = key.map_or(Key::Refused, Key::Known);
        }
    }

    /// The key to the byte at `offset`, which is within the length that `source` was read for.
    pub fn get(&self, source: Source, offset: usize) -> Key {
        match (source.reach, offset / source.part_len()) {
            (Reach::FirstPart(label), part @ 1..) => self
                .0
                .get(label.slot())
                .filter(|entry| entry.0 == label)
                .map_or(Key::Awaited, |entry| entry.1[part]),
            _ => Key::Known(source.key),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn a_message_has_at_most_eight_parts_of_at_least_a_mebibyte() {
        let lens = [1, MIB, MIB + 1, 8 * MIB, 8 * MIB + 1, 5 << 30];
        assert_eq!(lens.map(|len| len.div_ceil(part_len(len))), [1, 1, 2, 8, 5, 5]);
    }

    #[test]
    fn a_ticket_reads_back_unless_it_is_damaged_or_too_short() {
        for reach in [Reach::Whole, Reach::Window, Reach::FirstPart(Label(70))] {
            let source = Source::new(4096, 9 * MIB, u32::MAX, reach);
            let RemoteKey([address, word]) = source.remote_key();
            assert_eq!([5, 9 * MIB].map(|len| Source::read(source.remote_key(), len)), [Some(source); 2]);
            assert_eq!(Source::read(source.remote_key(), 16 * MIB + 1), None);
            for damaged in [[u64::MAX, word], [address, word | 3 << 32], [address, word | 64 << 48]] {
                assert_eq!(Source::read(RemoteKey(damaged), 5), None);
            }
        }
    }

    #[test]
    fn an_offer_never_gets_the_keys_of_an_earlier_one_in_its_slot() {
        let (mut labels, mut keys) = (Labels::default(), Keys::default());
        // Some offers are deregistered before they have sent a note.
        for (round, notes) in (0..).zip([2, 1, 0, 2, 0, 0, 2, 2]) {
            let label = labels.next(63);
            let source = Source::new(0, 3 * MIB, 9, Reach::FirstPart(label));
            assert_eq!(
                [0, 1, 2].map(|part| keys.get(source, part * MIB)),
                [Key::Known(9), Key::Awaited, Key::Awaited]
            );
            for (part, key) in [(1, Some(round)), (2, None)].into_iter().take(notes) {
                let mut frame = [0; KeyNote::LEN];
                KeyNote { label, part, key }.write(&mut frame);
                labels.note_sent(label);
                keys.note(KeyNote::read(&frame).unwrap());
                assert_eq!(keys.get(source, usize::from(part) * MIB), key.map_or(Key::Refused, Key::Known));
            }
        }
    }
}
