//! InfiniBand partitions, and which of a port's to use.

use std::fmt;
use std::str::FromStr;

/// Set in the key of a full member of a partition. The other bits name the partition.
const FULL_MEMBER: u16 = 0x8000;

/// An entry in a port's table of partition keys. As text it is `auto`, a key such as `0x8001`, or a decimal index.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Partition {
    /// The first of which the port is a full member, or else the first.
    #[default]
    Auto,
    /// The one with this key, whatever the key's highest bit.
    Key(u16),
    /// The one at this index, which can be another partition on another host.
    Index(u16),
}

impl FromStr for Partition {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_ascii_lowercase();
        let parsed = match text.strip_prefix("0x") {
            Some(digits) => {
                u16::from_str_radix(digits, 16).ok().filter(|key| key & !FULL_MEMBER != 0).map(Self::Key)
            }
            None if text == "auto" => Some(Self::Auto),
            None => text.parse().ok().map(Self::Index),
        };
        parsed.ok_or("use auto, a key from 0x0001 to 0xffff, or a decimal index")
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Key(key) => write!(f, "{key:#06x}"),
            Self::Index(index) => write!(f, "{index}"),
        }
    }
}

/// A port's membership of a partition.
#[cfg(any(feature = "verbs", test))]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PartitionKey(pub u16);

#[cfg(any(feature = "verbs", test))]
impl PartitionKey {
    /// The index and the key. An entry for partition 0 is empty.
    pub fn choose(table: &[u16], wanted: Partition) -> Option<(u16, Self)> {
        let entries = (0..=u16::MAX).zip(table.iter().copied().map(Self));
        let is_wanted = |index, key: Self| match wanted {
            Partition::Auto => true,
            Partition::Key(wanted) => key.partition() == Self(wanted).partition(),
            Partition::Index(wanted) => index == wanted,
        };
        entries
            .filter(|&(index, key)| key.partition() != 0 && is_wanted(index, key))
            .min_by_key(|(_, key)| !key.is_full())
    }

    fn partition(self) -> u16 {
        self.0 & !FULL_MEMBER
    }

    fn is_full(self) -> bool {
        self.0 & FULL_MEMBER != 0
    }

    /// Two limited members cannot talk to each other.
    pub fn reaches(self, other: Self) -> bool {
        self.partition() == other.partition() && (self.is_full() || other.is_full())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(table: &[u16], wanted: &str) -> Option<u16> {
        PartitionKey::choose(table, wanted.parse().unwrap()).map(|(index, _)| index)
    }

    #[test]
    fn the_first_full_membership_is_the_default() {
        assert_eq!(chosen(&[0, 0x7fff, 0x8000, 0x8012, 0xffff], "auto"), Some(3));
        assert_eq!(chosen(&[0, 0x7fff, 0x0012], "auto"), Some(1));
        assert_eq!(chosen(&[0, 0x8000], "auto"), None);
    }

    #[test]
    fn the_setting_is_a_key_in_hexadecimal_or_an_index_in_decimal() {
        let table = [0x7fff, 0x0012, 0, 0x8012];
        let texts = ["0x12", " 0X8012 ", "0xFFFF", "0x13", "0", "1", "2", "4"];
        assert_eq!(
            texts.map(|text| chosen(&table, text)),
            [Some(3), Some(3), Some(0), None, Some(0), Some(1), None, None]
        );
        assert!(
            ["0x", "0x8000", "0x10000", "ffff", "-1"].iter().all(|text| text.parse::<Partition>().is_err())
        );
        for text in ["auto", "0x0012", "3"] {
            assert_eq!(text.parse::<Partition>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_pair_needs_one_partition_and_one_full_member() {
        let pairs = [(0x8012, 0x8012), (0x0012, 0x8012), (0x0012, 0x0012), (0x8012, 0xffff)];
        assert_eq!(pairs.map(|(a, b)| PartitionKey(a).reaches(PartitionKey(b))), [true, true, false, false]);
    }
}
