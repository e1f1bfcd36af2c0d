//! A time limit on another process, against which this one's own absence does not count.

use std::time::{Duration, Instant};

/// The longest that a waiter sleeps between two looks.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// If two looks are more than twice their interval apart, this process was stopped meanwhile. The other
/// may have been too, as when a scheduler suspends the job.
#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    left: Duration,
    last_look: Instant,
}

impl Deadline {
    /// With no timeout it never passes.
    pub fn after(timeout: Option<Duration>) -> Self {
        Self { left: timeout.unwrap_or(Duration::MAX), last_look: Instant::now() }
    }

    pub fn has_passed(&mut self) -> bool {
        self.has_passed_at(Instant::now())
    }

    fn has_passed_at(&mut self, now: Instant) -> bool {
        let waited = now - std::mem::replace(&mut self.last_look, now);
        self.left =
            self.left.saturating_sub(if waited > 2 * LOOK_INTERVAL { Duration::ZERO } else { waited });
        self.left.is_zero()
    }

    /// When to look again at the latest.
    pub fn next_look(&self) -> Instant {
        self.last_look + self.left.min(LOOK_INTERVAL)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_time_spent_waiting_counts() {
        let mut deadline = Deadline::after(Some(2 * LOOK_INTERVAL));
        assert!(!deadline.has_passed_at(deadline.next_look()));
        assert!(!deadline.has_passed_at(deadline.next_look() + Duration::from_secs(3600)));
        assert!(deadline.has_passed_at(deadline.next_look()));
    }
}
