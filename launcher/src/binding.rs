//! Which CPUs of its host each rank is bound to.

use std::collections::HashMap;
use std::fs;

use dunlin_pmi::Ranges;
use nix::sched::CpuSet;
use serde::{Deserialize, Serialize};

/// A part of a host that has several CPUs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Domain {
    Core,
    Package,
    Numa,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    pub cpus_per_rank: u32,
    /// The CPUs to hand out, in order. If there are none, all that the job may use.
    pub listed: Vec<u32>,
    /// Consecutive ranks go to different ones of these.
    pub across: Option<Domain>,
    /// A rank may use the rest of the one that its CPUs are in.
    pub widen_to: Option<Domain>,
    /// It is an error for two ranks to get the same CPU.
    pub is_exclusive: bool,
}

impl Domain {
    /// A name that the CPUs of one domain share.
    fn of(self, cpu: usize) -> String {
        let folder = format!("/sys/devices/system/cpu/cpu{cpu}");
        let read = |file| fs::read_to_string(format!("{folder}/topology/{file}"));
        match self {
            Self::Core => read("thread_siblings_list").unwrap_or_else(|_| format!("alone {cpu}")),
            Self::Package => read("physical_package_id").unwrap_or_default(),
            Self::Numa => {
                let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
                let mut names = entries.map(|entry| entry.file_name().to_string_lossy().into_owned());
                names.find(|name| name.starts_with("node")).unwrap_or_default()
            }
        }
    }
}

/// Hands out CPUs so that ranks share a physical core only when every core is taken.
pub struct Binder {
    /// Ranks take from these in turn.
    groups: Vec<Vec<usize>>,
    /// The sets that a rank gets whole if it gets any of their CPUs.
    wholes: Vec<Vec<usize>>,
    cpus_per_rank: usize,
}

impl Binder {
    /// For `ranks` ranks that may use the CPUs in `allowed`.
    pub fn new(binding: &Binding, allowed: &[usize], ranks: usize) -> Result<Self, String> {
        Self::with_topology(binding, allowed, ranks, Domain::of)
    }

    fn with_topology(
        binding: &Binding,
        allowed: &[usize],
        ranks: usize,
        domain_of: impl Fn(Domain, usize) -> String,
    ) -> Result<Self, String> {
        let mut order = Vec::from_iter(binding.listed.iter().map(|&cpu| cpu as usize));
        if let Some(cpu) = order.iter().find(|cpu| !allowed.contains(cpu)) {
            let allowed = Vec::from_iter(allowed.iter().map(|&cpu| cpu as u32));
            return Err(format!("cannot bind to CPU {cpu}; the job may use {}", Ranges(&allowed)));
        }
        if order.is_empty() {
            let mut threads_seen = HashMap::<String, u32>::new();
            order.extend(allowed);
            order.sort_by_cached_key(|&cpu| {
                *threads_seen.entry(domain_of(Domain::Core, cpu)).and_modify(|seen| *seen += 1).or_default()
            });
        }
        let split = |domain| {
            let (mut groups, mut places) = (Vec::<Vec<usize>>::new(), HashMap::new());
            for &cpu in &order {
                let place = *places.entry(domain_of(domain, cpu)).or_insert(groups.len());
                groups.resize(groups.len().max(place + 1), Vec::new());
                groups[place].push(cpu);
            }
            groups
        };
        let groups = binding.across.map_or_else(|| vec![order.clone()], split);
        let cpus_per_rank = binding.cpus_per_rank as usize;
        let is_short = |(place, group): (usize, &Vec<usize>)| {
            ranks.saturating_sub(place).div_ceil(groups.len()) * cpus_per_rank > group.len()
        };
        if binding.is_exclusive && groups.iter().enumerate().any(is_short) {
            return Err(format!(
                "pe={cpus_per_rank} for {ranks} ranks does not fit the {} CPUs that the job may use; \
                 put fewer ranks there with -N, or add :oversubscribe",
                order.len()
            ));
        }
        Ok(Self { wholes: binding.widen_to.map(split).unwrap_or_default(), groups, cpus_per_rank })
    }

    pub fn cpus(&self, local_rank: usize) -> CpuSet {
        let group = &self.groups[local_rank % self.groups.len()];
        let count = self.cpus_per_rank.min(group.len());
        let first = local_rank / self.groups.len() * count;
        let own = Vec::from_iter((first..first + count).map(|place| group[place % group.len()]));
        let wholes = self.wholes.iter().filter(|whole| own.iter().any(|cpu| whole.contains(cpu)));
        let mut set = CpuSet::new();
        wholes.flatten().chain(&own).for_each(|&cpu| _ = set.set(cpu));
        set
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Policy;

    /// Each rank's CPUs among 1 to 7, where a core has two and a package four.
    fn bound(options: &str, ranks: usize) -> Result<String, String> {
        let mut policy = Policy::default();
        for option in options.split(' ') {
            let (name, value) = option.split_once('=').unwrap();
            if name == "map" { policy.map_by(value) } else { policy.bind_to(value) }.unwrap();
        }
        let domain_of = |domain, cpu: usize| (cpu / if domain == Domain::Core { 2 } else { 4 }).to_string();
        let binder =
            Binder::with_topology(&policy.binding().unwrap(), &[1, 2, 3, 4, 5, 6, 7], ranks, domain_of)?;
        let show = |rank| {
            (0..8)
                .filter(|&cpu| binder.cpus(rank).is_set(cpu).unwrap())
                .map(|cpu| cpu.to_string())
                .collect::<String>()
        };
        Ok(Vec::from_iter((0..ranks).map(show)).join(" "))
    }

    #[test]
    fn ranks_get_the_cpus_that_the_options_name() {
        for (options, expected) in [
            ("bind=core", "1 2 4 6 3 5 7 1"),
            ("map=core", "1 2 4"),
            ("map=slot:pe=2", "12 46 35"),
            ("bind=core:2", "12 46 35 17"),
            ("bind=socket", "123 4567 123"),
            ("map=numa", "123 4567"),
            ("map=core bind=package", "123 123 4567"),
            ("map=socket bind=core", "1 4 2 6"),
            ("map=socket:pe=2", "12 46"),
            ("bind=user:7,2-3", "7 2 3 7"),
        ] {
            assert_eq!(bound(options, expected.split(' ').count()).unwrap(), expected, "{options}");
        }
    }

    #[test]
    fn cpus_that_are_not_there_are_an_error() {
        assert!(
            bound("map=slot:pe=2", 4).unwrap_err().starts_with("pe=2 for 4 ranks does not fit the 7 CPUs")
        );
        assert!(bound("map=slot:pe=2:oversubscribe", 4).is_ok());
        assert_eq!(bound("bind=user:0", 1).unwrap_err(), "cannot bind to CPU 0; the job may use 1-7");
    }
}
