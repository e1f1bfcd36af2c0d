//! How long a waiter keeps its core before it sleeps.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{hint, thread};

use crate::Wait;

/// Long enough to bridge the gaps in a large transfer, at ten or more times the cost of a wake-up.
const SPIN_TIME: Duration = Duration::from_micros(300);
const SPINS_PER_YIELD: u32 = 256;
const CROWDED_YIELDS: u32 = 4;

/// A yield that takes this long gave a whole time slice to a process that is computing. Sleeping is then
/// far faster, since the kernel favours whoever wakes up.
const SLOW_YIELD: Duration = Duration::from_micros(500);
const REST_FROM_YIELDING: Duration = Duration::from_millis(50);

pub struct Pace {
    wait: Wait,
    /// How many ranks share each core, if more than one.
    crowding: Option<u32>,
    epoch: Instant,
    /// In microseconds after `epoch`.
    no_yields_until: AtomicU64,
}

/// One spell of finding nothing to do.
#[derive(Default)]
pub struct Idle {
    polls: u32,
    since: Option<Instant>,
}

impl Pace {
    pub fn new(wait: Wait, crowding: Option<u32>) -> Self {
        Self { wait, crowding, epoch: Instant::now(), no_yields_until: AtomicU64::new(0) }
    }

    /// How many times a call polls before it sets up for a longer wait.
    pub fn quick_polls(&self) -> u32 {
        if self.wait == Wait::Spin || self.wait == Wait::Auto && self.crowding.is_none() {
            SPINS_PER_YIELD
        } else {
            1
        }
    }

    /// Whether a program that polls in a loop is keeping other ranks from running.
    pub fn polling_should_yield(&self) -> bool {
        self.wait != Wait::Spin && self.crowding.is_some()
    }

    /// Pauses after a poll that found nothing. Returns `false` instead once it is time to sleep.
    pub fn linger(&self, idle: &mut Idle) -> bool {
        idle.polls = idle.polls.saturating_add(1);
        match (self.wait, self.crowding) {
            (Wait::Sleep, _) => return false,
            (Wait::Auto, Some(_)) => return idle.polls <= CROWDED_YIELDS && self.try_yield(),
            (Wait::Auto, None) if idle.polls % SPINS_PER_YIELD == 1 => {
                // Ranks that are not bound can land on one core. If a third process makes yielding slow
                // there, spinning would keep the awaited rank from running.
                if idle.since.get_or_insert_with(Instant::now).elapsed() > SPIN_TIME || !self.try_yield() {
                    idle.polls -= 1;
                    return false;
                }
            }
            _ => hint::spin_loop(),
        }
        true
    }

    /// The same for a thread that waits while another one polls, and may be keeping it from its core.
    pub fn linger_aside(&self, idle: &mut Idle) -> bool {
        idle.polls = idle.polls.saturating_add(1);
        self.wait != Wait::Sleep
            && idle.polls <= if self.crowding.is_some() { 1 } else { 32 }
            && self.try_yield()
    }

    fn try_yield(&self) -> bool {
        let before = self.epoch.elapsed();
        if (before.as_micros() as u64) < self.no_yields_until.load(Relaxed) {
            return false;
        }
        thread::yield_now();
        let after = self.epoch.elapsed();
        // Each rank on the core may take a turn of its own first.
        if after - before > SLOW_YIELD + Duration::from_micros(20) * self.crowding.unwrap_or(0) {
            self.no_yields_until.store((after + REST_FROM_YIELDING).as_micros() as u64, Relaxed);
        }
        true
    }
}
