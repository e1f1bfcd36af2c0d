//! What the user has said about mapping and binding, in options, variables or the info keys of a spawn.

use crate::binding::{Binding, Domain};
use crate::hosts::{Slots, excerpt, parse_count};
use crate::placement::{Dealer, Mapping};

/// The value of `-map-by`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Map {
    Slot,
    Node,
    Cpu,
    Across(Domain),
}

/// The value of `-bind-to`.
#[derive(Clone, Debug, PartialEq)]
enum Bind {
    None,
    Cpus(Option<u32>),
    Whole(Domain),
    Listed(Vec<u32>),
}

/// What is not set is left to [another policy](Self::or), or to the default.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    pub per_node: Option<u32>,
    pub cpus_per_rank: Option<u32>,
    pub oversubscribe: Option<bool>,
    /// No rank goes to `mpirun`'s host.
    pub no_local: bool,
    map: Option<Map>,
    bind: Option<Bind>,
    overload: bool,
    /// Whether ranks are numbered across the hosts, which only the mapping can bring about.
    ranks_by_node: Option<bool>,
}

fn domain(word: &str) -> Option<Domain> {
    match word {
        "socket" | "package" => Some(Domain::Package),
        "numa" => Some(Domain::Numa),
        _ => None,
    }
}

impl Policy {
    pub fn map_by(&mut self, value: &str) -> Result<(), String> {
        let unknown = || {
            let known = "slot, node, core, package, numa and ppr:N:node";
            format!("{} is not one of {known}, with :pe=N, :[no]oversubscribe or :nolocal", excerpt(value))
        };
        let lower = value.trim().to_ascii_lowercase();
        let mut parts = lower.split([':', ',']);
        match parts.next().unwrap_or_default() {
            "" => {}
            "slot" => self.map = Some(Map::Slot),
            "node" => self.map = Some(Map::Node),
            "core" | "hwthread" => self.map = Some(Map::Cpu),
            "ppr" => match (parts.next(), parts.next()) {
                (Some(count), Some("node")) => self.per_node = Some(parse_count(count)?),
                _ => return Err(unknown()),
            },
            other => self.map = Some(Map::Across(domain(other).ok_or_else(unknown)?)),
        }
        for modifier in parts {
            match modifier {
                "oversubscribe" => self.oversubscribe = Some(true),
                "nooversubscribe" => self.oversubscribe = Some(false),
                "nolocal" => self.no_local = true,
                "hwtcpus" | "inherit" => {}
                _ => {
                    self.cpus_per_rank = Some(parse_count(modifier.strip_prefix("pe=").ok_or_else(unknown)?)?)
                }
            }
        }
        Ok(())
    }

    pub fn bind_to(&mut self, value: &str) -> Result<(), String> {
        let unknown = || format!("{} is not one of package, numa, user:CPUS, core and none", excerpt(value));
        let lower = value.trim().to_ascii_lowercase();
        if let Some(list) = lower.strip_prefix("user:") {
            self.bind = Some(Bind::Listed(parse_cpus(list)?));
            return Ok(());
        }
        let mut parts = lower.split([':', ',']);
        let mut bind = match parts.next().unwrap_or_default() {
            "" => self.bind.take(),
            "none" => Some(Bind::None),
            "core" | "hwthread" => Some(Bind::Cpus(None)),
            other => Some(Bind::Whole(domain(other).ok_or_else(unknown)?)),
        };
        for modifier in parts {
            match (modifier, &mut bind) {
                ("overload-allowed", _) => self.overload = true,
                ("if-supported", _) => {}
                (_, Some(Bind::Cpus(count))) => *count = Some(parse_count(modifier).map_err(|_| unknown())?),
                _ => return Err(unknown()),
            }
        }
        self.bind = bind;
        Ok(())
    }

    pub fn rank_by(&mut self, value: &str) -> Result<(), String> {
        match value.trim().to_ascii_lowercase().as_str() {
            "slot" | "core" | "hwthread" | "fill" => self.ranks_by_node = Some(false),
            "node" => self.ranks_by_node = Some(true),
            _ => return Err(format!("{} is not one of slot and node", excerpt(value))),
        }
        Ok(())
    }

    /// Takes from `other` what this one says nothing about: the mapping, the binding, and so on.
    pub fn or(mut self, other: Self) -> Self {
        if self.per_node.is_none() && self.map.is_none() {
            (self.per_node, self.map) = (other.per_node, other.map);
            self.ranks_by_node = self.ranks_by_node.or(other.ranks_by_node);
        }
        if self.cpus_per_rank.is_none() {
            self.cpus_per_rank = other.cpus_per_rank;
            self.bind = self.bind.or(other.bind);
        }
        self.oversubscribe = self.oversubscribe.or(other.oversubscribe);
        self.no_local |= other.no_local;
        self.overload |= other.overload;
        self
    }

    /// Deals out the slots of `list`.
    pub fn dealer(&self, list: &[Slots]) -> Result<Dealer, String> {
        let by_node = self.map == Some(Map::Node);
        let in_order = matches!(self.map, None | Some(Map::Slot | Map::Cpu));
        let by_node = match self.ranks_by_node {
            Some(true) if by_node || self.per_node.is_some() => true,
            Some(false) if in_order => false,
            Some(_) => {
                return Err("-rank-by cannot renumber this mapping; -map-by alone sets the order".into());
            }
            None => by_node,
        };
        let mut list = list.to_vec();
        list.retain(|slots| !(self.no_local && slots.host.is_local));
        if list.is_empty() {
            return Err("-nolocal leaves no host to run on".into());
        }
        if self.oversubscribe == Some(false) {
            list.iter_mut().for_each(|slots| slots.limit = Some(slots.count));
        }
        let mut dealer = Dealer::new(&list, Mapping { per_node: self.per_node, by_node })?;
        if self.oversubscribe == Some(false) {
            dealer.limited_by = "-nooversubscribe";
        }
        Ok(dealer)
    }

    pub fn binding(&self) -> Option<Binding> {
        let is_crowded = self.oversubscribe == Some(true);
        // As in Open MPI and MPICH, mapping to a part of a host and binding to one imply each other.
        let bind = match (&self.bind, self.map) {
            (Some(bind), _) => bind.clone(),
            _ if self.cpus_per_rank.is_some() => Bind::Cpus(None),
            (None, Some(Map::Cpu)) if !is_crowded => Bind::Cpus(None),
            (None, Some(Map::Across(domain))) => Bind::Whole(domain),
            (None, _) => Bind::None,
        };
        let (count, widen_to, listed) = match bind {
            Bind::None => return None,
            Bind::Cpus(count) => (count, None, Vec::new()),
            Bind::Whole(domain) => (None, Some(domain), Vec::new()),
            Bind::Listed(cpus) => (None, None, cpus),
        };
        let across = match self.map {
            Some(Map::Across(domain)) => Some(domain),
            Some(Map::Slot | Map::Cpu) => None,
            Some(Map::Node) | None => widen_to,
        };
        Some(Binding {
            cpus_per_rank: self.cpus_per_rank.or(count).unwrap_or(1),
            listed,
            across,
            widen_to,
            is_exclusive: self.cpus_per_rank.is_some() && !is_crowded && !self.overload,
        })
    }
}

/// Reads `4,0-2`.
fn parse_cpus(list: &str) -> Result<Vec<u32>, String> {
    let most = nix::sched::CpuSet::count() as u32;
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let (first, last) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
        (first <= last && last < most).then_some(first..=last)
    };
    let ranges = list.split(',').map(range).collect::<Option<Vec<_>>>();
    let ranges = ranges.ok_or_else(|| format!("{} is not a list of CPUs such as 4,0-2", excerpt(list)))?;
    Ok(ranges.into_iter().flatten().collect())
}
