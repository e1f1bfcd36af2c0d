//! The CPU quota of this process's cgroup, which is how `docker --cpus` and Kubernetes limit a job.
//!
//! `available_parallelism` will not do: it gives the lesser of the quota and the affinity mask, which for a
//! bound rank is one CPU.

use std::fs::read_to_string;
use std::path::Path;

/// How many CPUs' worth of time the cgroup gets, if that is limited.
pub fn cpus() -> Option<f64> {
    least_quota(Path::new("/sys/fs/cgroup"), &read_to_string("/proc/self/cgroup").ok()?)
}

/// `groups` is in the format of `/proc/self/cgroup`. Each ancestor's quota binds too.
fn least_quota(mounts: &Path, groups: &str) -> Option<f64> {
    let in_hierarchy = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let quota_of = match controllers {
            "" => quota_v2,
            _ if controllers.split(',').any(|name| name == "cpu") => quota_v1,
            _ => return None,
        };
        let mount = mounts.join(if controllers.is_empty() { "" } else { "cpu" });
        // A container may have only its own part of the tree mounted.
        let tails = group.match_indices('/').map(|(slash, _)| &group[slash + 1..]).chain([""]);
        let own = tails.map(|tail| mount.join(tail)).find(|folder| folder.is_dir())?;
        own.ancestors().take_while(|folder| folder.starts_with(&mount)).filter_map(quota_of).reduce(f64::min)
    };
    groups.lines().filter_map(in_hierarchy).reduce(f64::min)
}

fn quota_v1(folder: &Path) -> Option<f64> {
    let read = |name| read_to_string(folder.join(name)).ok();
    share(&read("cpu.cfs_quota_us")?, &read("cpu.cfs_period_us")?)
}

fn quota_v2(folder: &Path) -> Option<f64> {
    let text = read_to_string(folder.join("cpu.max")).ok()?;
    text.split_once(' ').and_then(|(quota, period)| share(quota, period))
}

/// No limit is written as `-1` or `max`.
fn share(quota: &str, period: &str) -> Option<f64> {
    let number = |text: &str| text.trim().parse::<u64>().ok().map(|number| number as f64);
    Some(number(quota)? / number(period)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quota(groups: &str, files: &[(&str, &str)]) -> Option<f64> {
        let mounts = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = mounts.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, format!("{text}\n")).unwrap();
        }
        least_quota(mounts.path(), groups)
    }

    #[test]
    fn the_least_quota_of_a_group_and_its_ancestors_counts() {
        let files = [
            ("pod/cpu.max", "150000 100000"),
            ("pod/box/cpu.max", "max 100000"),
            ("pod/box/a:b/cpu.max", "400000 100000"),
            ("pod/small/cpu.max", "5000 10000"),
            ("free/cpu.max", "max 100000"),
        ];
        assert_eq!(quota("0::/pod/box/a:b\n", &files), Some(1.5));
        assert_eq!(quota("0::/pod/small\n", &files), Some(0.5));
        assert_eq!(quota("0::/free\n", &files), None);
        assert_eq!(quota("0::/\n", &[("cpu.max", "200000 100000")]), Some(2.0));
    }

    #[test]
    fn version_1_is_read_also_where_only_a_container_is_mounted() {
        let files = [
            ("cpu/cpu.cfs_quota_us", "-1"),
            ("cpu/cpu.cfs_period_us", "100000"),
            ("cpu/job/cpu.cfs_quota_us", "150000"),
            ("cpu/job/cpu.cfs_period_us", "50000"),
        ];
        assert_eq!(quota("3:cpuset:/\n2:cpu,cpuacct:/job\n0::/\n", &files), Some(3.0));
        assert_eq!(quota("2:cpu,cpuacct:/docker/1f3a/job\n", &files), Some(3.0));
        assert_eq!(quota("3:cpuset:/job\n2:cpu:/\n", &files), None);
    }
}
