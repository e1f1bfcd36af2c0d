//! Which CPUs the ranks may use, and which each is bound to.

use std::collections::HashMap;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

/// The CPUs in this process's affinity mask.
pub fn allowed() -> Vec<usize> {
    match sched_getaffinity(Pid::from_raw(0)) {
        Ok(mask) => (0..CpuSet::count()).filter(|&cpu| mask.is_set(cpu) == Ok(true)).collect(),
        // The machine has more CPUs than a `CpuSet` holds.
        Err(_) => (0..CpuSet::count()).collect(),
    }
}

/// How many ranks can run at once: those CPUs, or the cgroup's CPU quota if that is less.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or_else(|_| allowed().len(), usize::from)
}

/// Hands out CPUs so that ranks share a physical core only when every core is taken.
pub struct Binder {
    order: Vec<usize>,
    cpus_per_rank: usize,
}

impl Binder {
    pub fn new(cpus: &[usize], cpus_per_rank: usize) -> Self {
        // All hardware threads of a core have the same list of siblings.
        let core_of = |cpu| {
            let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
            std::fs::read_to_string(path).unwrap_or_else(|_| format!("alone {cpu}"))
        };
        Self::with_topology(cpus, cpus_per_rank, core_of)
    }

    fn with_topology(cpus: &[usize], cpus_per_rank: usize, core_of: impl Fn(usize) -> String) -> Self {
        let (mut order, mut threads_seen) = (cpus.to_vec(), HashMap::<String, u32>::new());
        order.sort_by_cached_key(|&cpu| {
            *threads_seen.entry(core_of(cpu)).and_modify(|seen| *seen += 1).or_default()
        });
        Self { cpus_per_rank: cpus_per_rank.min(order.len()), order }
    }

    pub fn cpus(&self, local_rank: usize) -> CpuSet {
        let mut set = CpuSet::new();
        for place in local_rank * self.cpus_per_rank..(local_rank + 1) * self.cpus_per_rank {
            let _ = set.set(self.order[place % self.order.len()]);
        }
        set
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cores_come_before_their_second_threads_and_ranks_wrap_round() {
        let bound = |cpus_per_rank, rank| {
            let binder = Binder::with_topology(&[1, 2, 3, 4, 5], cpus_per_rank, |cpu| (cpu / 2).to_string());
            Vec::from_iter((0..8).filter(|&cpu| binder.cpus(rank).is_set(cpu).unwrap()))
        };
        assert_eq!(Vec::from_iter((0..7).flat_map(|rank| bound(1, rank))), [1, 2, 4, 3, 5, 1, 2]);
        assert_eq!([bound(2, 0), bound(2, 1)], [[1, 2], [3, 4]]);
    }
}
