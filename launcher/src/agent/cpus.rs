//! Which CPUs the ranks may use.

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
