//! Whether the ranks of a host share its cores.

mod quota;

use crate::Settings;

/// What the ranks of this host have between them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cores {
    count: usize,
    /// The cgroup's quota in CPUs, if ranks that only wait can use it up.
    quota: Option<f64>,
}

impl Cores {
    pub fn find(settings: &Settings) -> Self {
        // A rank that is bound sees one core, so our launcher says how many it had. Under another launcher,
        // a mask that is smaller than the host is taken as this rank's share of it.
        Self::new(settings.host_cores.map(usize::from), online_cores(), quota::cpus)
    }

    fn new(stated: Option<usize>, online: usize, quota: impl FnOnce() -> Option<f64>) -> Self {
        // Our launcher states all of several cores only if it has found no quota. That spares each rank the search.
        let quota = stated.is_none_or(|stated| stated < online.max(2)).then(quota).flatten();
        // A user who states more cores than the quota knows better, as when each rank has a cgroup of its own.
        let quota = quota.filter(|&quota| {
            quota < online as f64 && stated.is_none_or(|stated| stated as f64 <= quota.ceil())
        });
        Self { count: stated.or(quota.map(|quota| (quota as usize).max(1))).unwrap_or(online), quota }
    }

    /// How many of `ranks` share each core, if more than one.
    pub fn crowding(self, ranks: usize) -> Option<u32> {
        (ranks > self.count).then(|| ranks.div_ceil(self.count) as u32)
    }

    /// Whether so many ranks would be throttled if all of them spun.
    pub fn exceed_quota(self, ranks: usize) -> bool {
        self.quota.is_some_and(|quota| ranks as f64 > quota)
    }
}

#[allow(unsafe_code)]
fn online_cores() -> usize {
    // SAFETY: it has no preconditions.
    usize::try_from(unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }).unwrap_or(1).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quota_counts_unless_it_cannot_be_reached_or_the_user_states_more() {
        let judge = |stated, quota, ranks| {
            let cores = Cores::new(stated, 8, || quota);
            (cores.crowding(ranks), cores.exceed_quota(ranks))
        };
        assert_eq!(judge(None, None, 9), (Some(2), false));
        assert_eq!(judge(None, Some(2.5), 2), (None, false));
        assert_eq!(judge(None, Some(2.5), 6), (Some(3), true));
        assert_eq!(judge(Some(1), Some(0.5), 1), (None, true));
        assert_eq!(judge(None, Some(8.0), 16), (Some(2), false));
        assert_eq!(judge(Some(4), Some(1.0), 4), (None, false));
        assert_eq!(judge(Some(8), Some(7.5), 8), (None, false));
        assert!(Cores::new(Some(1), 1, || Some(0.5)).exceed_quota(1));
    }
}
