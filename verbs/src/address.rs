//! What two ends tell each other of their ports, and the path that follows from it.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use crate::Options;
use crate::partition::PartitionKey;
use crate::plain::MARK;

/// Of the greeting, and of all that travels on a queue pair.
const VERSION: u8 = 2;
/// Queue pairs and packets are numbered in 24 bits.
pub(crate) const NUMBER_MASK: u32 = 0xff_ffff;

/// In rising order of preference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fabric {
    RoceV1,
    RoceV2,
    InfiniBand,
}

impl fmt::Display for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::RoceV1 => "RoCE v1",
            Self::RoceV2 => "RoCE v2",
            Self::InfiniBand => "InfiniBand",
        })
    }
}

/// An entry in a port's table of GIDs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Gid {
    pub index: u8,
    pub fabric: Fabric,
    pub value: Ipv6Addr,
}

impl Gid {
    /// The first of those most likely to be routed, or on RoCE the first of the `allowed` addresses. RoCE v1 is
    /// used only if it is asked for.
    pub fn choose(table: &[Self], wanted: Option<u8>, allowed: Option<&[(IpAddr, u32)]>) -> Option<Self> {
        if let Some(index) = wanted {
            return table.iter().copied().find(|gid| gid.index == index);
        }
        let reach = |gid: &Self| match gid.value.to_ipv4_mapped() {
            _ if gid.fabric == Fabric::InfiniBand => 0,
            Some(address) if !address.is_link_local() => 1,
            None if !gid.value.is_unicast_link_local() => 2,
            _ => 3,
        };
        let place = |gid: &Self| match (gid.fabric, allowed) {
            (Fabric::RoceV1, _) => None,
            (Fabric::RoceV2, Some(allowed)) => {
                allowed.iter().position(|&(ip, _)| ip == gid.value.to_canonical())
            }
            _ => Some(0),
        };
        table
            .iter()
            .copied()
            .filter(|gid| place(gid).is_some())
            .min_by_key(|gid| (place(gid), reach(gid), gid.index))
    }

    /// The bits that name its subnet. A RoCE address that is not among `addresses` is a subnet of its own.
    pub fn subnet(&self, addresses: &[(IpAddr, u32)]) -> u128 {
        let host_bits = match addresses.iter().find(|&&(ip, _)| ip == self.value.to_canonical()) {
            _ if self.fabric == Fabric::InfiniBand => 64,
            Some(&(ip, prefix)) => if ip.is_ipv4() { 32u32 } else { 128 }.saturating_sub(prefix),
            None => 0,
        };
        self.value.to_bits() & u128::MAX.unbounded_shl(host_bits)
    }
}

/// A port, and what it can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    pub fabric: Fabric,
    pub lid: u16,
    pub gid: Ipv6Addr,
    pub partition: PartitionKey,
    /// Whether packets to it must carry its GID.
    pub is_global: bool,
    pub mtu: u16,
    /// How many reads a queue pair has in flight, in each direction.
    pub reads: u8,
    pub longest_read: u32,
    /// Whether it binds memory windows, and revokes those of its peers.
    pub has_windows: bool,
}

impl Address {
    #[cfg(feature = "verbs")]
    pub fn is_at(&self, other: &Self) -> bool {
        (self.lid, self.gid) == (other.lid, other.gid)
    }

    /// The peer's address, with what both ends can do. The error calls the peer "it".
    pub fn path_to(&self, peer: &Self) -> Result<Self, String> {
        let subnet = |address: &Self| address.gid.to_bits() >> 64;
        let is_v4 = |address: &Self| address.gid.to_ipv4_mapped().is_some();
        if self.fabric != peer.fabric {
            return Err(format!("it is on {}, and this host on {}", peer.fabric, self.fabric));
        }
        if self.fabric == Fabric::InfiniBand && subnet(self) != subnet(peer) {
            return Err(format!("its GID {} is in another subnet than {}", peer.gid, self.gid));
        }
        if !self.partition.reaches(peer.partition) {
            return Err(format!(
                "its partition key {:#06x} does not reach {:#06x}; set DUNLIN_VERBS_PKEY to a partition that both \
                 hosts are in, one of them as a full member",
                peer.partition.0, self.partition.0
            ));
        }
        if is_v4(self) != is_v4(peer) {
            return Err(format!("its GID {} is of another IP version than {}", peer.gid, self.gid));
        }
        Ok(Self {
            is_global: self.is_global || peer.is_global,
            mtu: self.mtu.min(peer.mtu),
            reads: self.reads.min(peer.reads),
            longest_read: self.longest_read.min(peer.longest_read),
            has_windows: self.has_windows && peer.has_windows,
            ..*peer
        })
    }
}

/// The frame on the channel that proposes a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Greeting {
    pub address: Address,
    pub pair: u32,
    pub first_packet: u32,
    /// Whether the sender's queue pair is connected already, and can be sent to.
    pub is_ready: bool,
}

impl Greeting {
    pub const LEN: usize = 46;

    pub fn write(&self, out: &mut [u8]) {
        let Self { address, pair, first_packet, is_ready } = *self;
        let flags =
            u8::from(is_ready) | u8::from(address.is_global) << 1 | u8::from(address.has_windows) << 2;
        out[..8].copy_from_slice(&MARK);
        out[8..12].copy_from_slice(&[VERSION, flags, address.fabric as u8, address.reads]);
        out[12..14].copy_from_slice(&address.lid.to_le_bytes());
        out[14..16].copy_from_slice(&address.mtu.to_le_bytes());
        out[16..28]
            .copy_from_slice([pair, first_packet, address.longest_read].map(u32::to_le_bytes).as_flattened());
        out[28..30].copy_from_slice(&address.partition.0.to_le_bytes());
        out[30..].copy_from_slice(&address.gid.octets());
    }

    /// `None` if it is of another version, or makes no sense.
    pub fn read(frame: &[u8]) -> Option<Self> {
        let ([VERSION, flags, fabric, reads], rest) = frame.strip_prefix(&MARK)?.split_first_chunk()? else {
            return None;
        };
        let (halves, rest) = rest.split_first_chunk::<4>()?;
        let (words, rest) = rest.split_first_chunk::<12>()?;
        let (partition, gid) = rest.split_first_chunk()?;
        let [lid, mtu] = [0, 1].map(|index| u16::from_le_bytes(halves.as_chunks().0[index]));
        let [pair, first_packet, longest_read] =
            [0, 1, 2].map(|index| u32::from_le_bytes(words.as_chunks().0[index]));
        let address = Address {
            fabric: *[Fabric::RoceV1, Fabric::RoceV2, Fabric::InfiniBand].get(usize::from(*fabric))?,
            lid,
            gid: <[u8; 16]>::try_from(gid).ok()?.into(),
            partition: PartitionKey(u16::from_le_bytes(*partition)),
            is_global: flags & 2 != 0,
            mtu,
            reads: *reads,
            longest_read,
            has_windows: flags & 4 != 0,
        };
        (Options::MTUS.contains(&mtu) && longest_read >= mtu.into() && pair | first_packet <= NUMBER_MASK)
            .then_some(Self { address, pair, first_packet, is_ready: flags & 1 != 0 })
    }
}

#[cfg(test)]
mod tests {
    use super::Fabric::*;
    use super::*;

    fn address(fabric: Fabric, gid: &str) -> Address {
        let (gid, is_global) = (gid.parse().unwrap(), fabric != InfiniBand);
        Address {
            fabric,
            lid: 7,
            gid,
            partition: PartitionKey(0xffff),
            is_global,
            mtu: 4096,
            reads: 8,
            longest_read: 1 << 30,
            has_windows: true,
        }
    }

    #[test]
    fn the_gid_that_is_routed_furthest_is_chosen() {
        let values = ["fe80::1", "::ffff:169.254.0.1", "2001:db8::1", "::ffff:192.0.2.1", "::ffff:192.0.2.2"];
        let entries = values.into_iter().flat_map(|value| [(RoceV1, value), (RoceV2, value)]);
        let table = Vec::from_iter((0..).zip(entries).map(|(index, (fabric, value))| Gid {
            index,
            fabric,
            value: value.parse().unwrap(),
        }));
        let chosen = |len: usize, wanted| Gid::choose(&table[..len], wanted, None).map(|gid| gid.index);
        assert_eq!([10, 6, 4, 1].map(|len| chosen(len, None)), [Some(7), Some(5), Some(1), None]);
        assert_eq!([chosen(10, Some(2)), chosen(10, Some(10))], [Some(2), None]);
    }

    fn gid(index: u8, fabric: Fabric, value: &str) -> Gid {
        Gid { index, fabric, value: value.parse().unwrap() }
    }

    fn addresses(list: &[&str]) -> Vec<(IpAddr, u32)> {
        list.iter().map(|ip| (ip.parse().unwrap(), 24)).collect()
    }

    #[test]
    fn roce_keeps_to_the_allowed_addresses_in_their_order() {
        let table = [
            gid(1, RoceV2, "::ffff:192.0.2.1"),
            gid(3, RoceV2, "::ffff:198.51.100.1"),
            gid(5, RoceV2, "2001:db8::1"),
        ];
        let chosen = |table: &[Gid], wanted, allowed: &[&str]| {
            Gid::choose(table, wanted, Some(&addresses(allowed))).map(|gid| gid.index)
        };
        assert_eq!(chosen(&table, None, &["203.0.113.1", "198.51.100.1", "192.0.2.1"]), Some(3));
        assert_eq!(chosen(&table, None, &["2001:db8::1"]), Some(5));
        assert_eq!(chosen(&table, None, &["203.0.113.1"]), None);
        assert_eq!(chosen(&table, Some(1), &["203.0.113.1"]), Some(1));
        assert_eq!(chosen(&[gid(0, InfiniBand, "fe80::1")], None, &["203.0.113.1"]), Some(0));
    }

    #[test]
    fn ports_share_a_subnet_only_if_that_is_known() {
        let known = addresses(&["192.0.2.1", "192.0.2.2", "198.51.100.1"]);
        let share =
            |fabric, one, other| gid(0, fabric, one).subnet(&known) == gid(0, fabric, other).subnet(&known);
        assert!(share(RoceV2, "::ffff:192.0.2.1", "::ffff:192.0.2.2"));
        assert!(!share(RoceV2, "::ffff:192.0.2.1", "::ffff:198.51.100.1"));
        assert!(!share(RoceV2, "fe80::1", "fe80::2"));
        assert!(share(InfiniBand, "fe80::1", "fe80::2") && !share(InfiniBand, "fe80::1", "fec0::2"));
    }

    #[test]
    fn a_path_has_the_lesser_of_both_ends() {
        let here = address(InfiniBand, "fe80::1");
        let there =
            Address { lid: 9, mtu: 2048, reads: 4, longest_read: 1 << 23, has_windows: false, ..here };
        assert_eq!(here.path_to(&there), Ok(there));
        assert_eq!(there.path_to(&here), Ok(Address { lid: 7, ..there }));
        assert!(Address { is_global: true, ..here }.path_to(&there).unwrap().is_global);
    }

    #[test]
    fn ports_that_cannot_meet_have_no_path() {
        let why = |one: Address, other| one.path_to(&other).unwrap_err();
        let (infiniband, roce) = (address(InfiniBand, "fe80::1"), address(RoceV2, "::ffff:192.0.2.1"));
        assert_eq!(why(infiniband, roce), "it is on RoCE v2, and this host on InfiniBand");
        assert!(why(infiniband, address(InfiniBand, "fec0::2")).contains("another subnet"));
        let elsewhere = Address { partition: PartitionKey(0x8012), ..infiniband };
        assert!(why(infiniband, elsewhere).contains("key 0x8012 does not reach 0xffff"));
        assert!(why(roce, address(RoceV2, "2001:db8::2")).contains("another IP version"));
    }

    #[test]
    fn a_greeting_reads_back_unless_it_is_damaged() {
        let address = address(RoceV2, "::ffff:192.0.2.1");
        let greeting = Greeting { address, pair: NUMBER_MASK, first_packet: 5, is_ready: true };
        let mut frame = [0; Greeting::LEN];
        greeting.write(&mut frame);
        assert_eq!(Greeting::read(&frame), Some(greeting));
        assert!((0..frame.len()).all(|len| Greeting::read(&frame[..len]).is_none()));
        // The version, the fabric, the MTU, the queue pair and the longest read.
        for (index, byte) in [(8, 1), (10, 3), (14, 1), (19, 1), (27, 0)] {
            let mut damaged = frame;
            damaged[index] = byte;
            assert_eq!(Greeting::read(&damaged), None, "byte {index}");
        }
    }
}
