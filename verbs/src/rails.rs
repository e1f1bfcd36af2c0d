//! Which of a host's usable ports a rank takes.

use std::cmp::Reverse;

use crate::address::Fabric;

/// Equal for two ports of a host only if the same peers are likely to reach both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Network {
    /// The IP subnet, or the InfiniBand subnet prefix.
    pub prefix: u128,
    /// The LID of the subnet manager. Many separate fabrics keep the default prefix.
    pub manager: u16,
    pub partition: u16,
}

/// A usable port, as far as the choice goes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rail {
    pub fabric: Fabric,
    pub rate: u32,
    pub network: Network,
    /// Whether its card is attached to a CPU that the rank may run on.
    pub is_near: bool,
}

/// The first of the fastest ports, with InfiniBand before RoCE, decides the network for the whole host. Its
/// ranks then take turns at that network's equally fast ports, or at those of them that are near.
pub(crate) fn choose(rails: &[Rail], local_rank: usize) -> Option<usize> {
    let best = rails.iter().min_by_key(|rail| Reverse((rail.fabric, rail.rate)))?;
    let is_equal =
        |rail: &Rail| (rail.fabric, rail.rate, rail.network) == (best.fabric, best.rate, best.network);
    let has_near = rails.iter().any(|rail| is_equal(rail) && rail.is_near);
    let turns =
        Vec::from_iter((0..rails.len()).filter(|&at| is_equal(&rails[at]) && rails[at].is_near == has_near));
    Some(turns[local_rank % turns.len()])
}

/// The CPUs in one of the kernel's lists, such as `0-7,16`.
pub(crate) fn cpus_in(list: &str) -> impl Iterator<Item = usize> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(range).flatten()
}

#[cfg(test)]
mod tests {
    use super::Fabric::*;
    use super::*;

    fn taken(ports: &[(Fabric, u32, u16, bool)]) -> [usize; 4] {
        let rail = |&(fabric, rate, manager, is_near)| Rail {
            fabric,
            rate,
            network: Network { prefix: 0xfe80, manager, partition: 0xffff },
            is_near,
        };
        let rails = Vec::from_iter(ports.iter().map(rail));
        [0, 1, 2, 3].map(|rank| choose(&rails, rank).unwrap())
    }

    #[test]
    fn ranks_spread_over_the_equal_ports_of_one_network() {
        let [ethernet, slow] = [(RoceV2, 4000, 1, true), (InfiniBand, 1000, 1, true)];
        let [fast, elsewhere] = [1, 2].map(|manager| (InfiniBand, 2000, manager, true));
        assert_eq!(taken(&[ethernet, slow, fast, elsewhere, fast]), [2, 4, 2, 4]);
        assert_eq!(choose(&[], 0), None);
    }

    #[test]
    fn near_ports_come_first_but_do_not_change_the_network() {
        let [near, far] = [true, false].map(|is_near| (InfiniBand, 2000, 1, is_near));
        assert_eq!(taken(&[far, near, far, near]), [1, 3, 1, 3]);
        assert_eq!(taken(&[far, (InfiniBand, 2000, 2, true), far]), [0, 2, 0, 2]);
        assert_eq!(Vec::from_iter(cpus_in("0-2,16,18-19\n")), [0, 1, 2, 16, 18, 19]);
    }
}
