//! Whole jobs of engines over the simulated fabric, in one thread.
//!
//! `DUNLIN_TEST_SCALE=N` runs N times as many seeds, and `DUNLIN_TEST_SEED=S` repeats one.

mod array;
mod call;
mod collectives;
mod communicators;
mod endings;
mod epochs;
mod hosts;
mod job;
mod locks;
mod messages;
mod mismatch;
mod partitions;
mod pressure;
mod recovery;
mod rest;
mod scale;
mod services;
mod tap;
mod window;
mod window_errors;

use std::env;

use fastrand::Rng;

fn setting(name: &str) -> Option<u64> {
    env::var(name).ok().map(|value| value.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// Names the seed of a case that panics.
struct Seed(u64);

impl Drop for Seed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("repeat with DUNLIN_TEST_SEED={}", self.0);
        }
    }
}

fn for_seeds(count: u64, mut case: impl FnMut(u64)) {
    let seeds = match setting("DUNLIN_TEST_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..count * setting("DUNLIN_TEST_SCALE").unwrap_or(1),
    };
    for seed in seeds.map(Seed) {
        case(seed.0);
    }
}

/// A number that depends on all of `parts`, so that every rank can work it out.
fn mix(parts: &[u64]) -> u64 {
    parts.iter().fold(0, |mixed, &part| Rng::with_seed(mixed ^ part).u64(..))
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}
