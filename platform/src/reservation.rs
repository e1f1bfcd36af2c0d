//! Address space for an engine's pools. Only the pages that the engine touches become memory.

use std::sync::OnceLock;

use memmap2::{Advice, MmapMut, MmapOptions};
use rustix::process::{Resource, getrlimit};

use crate::{InitError, Limits};

/// How much a collective moves at a time: two segments fit in a core's own cache.
pub(crate) const SEGMENT: usize = 256 << 10;

/// Where the kernel counts address space as if it were memory, a rank starts from this much.
const MAX_WHEN_COUNTED: u64 = 512 << 20;

/// Whether the kernel counts address space as if it were memory.
pub fn is_counted() -> bool {
    static IS_COUNTED: OnceLock<bool> = OnceLock::new();
    *IS_COUNTED.get_or_init(|| {
        std::fs::read("/proc/sys/vm/overcommit_memory").is_ok_and(|mode| mode.starts_with(b"2"))
    })
}

/// How much address space a rank should take at most.
pub fn room() -> u64 {
    // Most of a limited address space is the program's.
    let shares =
        [Resource::As, Resource::Data].map(|resource| getrlimit(resource).current.map(|limit| limit / 4));
    shares.into_iter().flatten().chain(is_counted().then_some(MAX_WHEN_COUNTED)).min().unwrap_or(u64::MAX)
}

/// Reserves the largest pools that fit, up to `wanted`.
pub fn reserve(wanted: Limits) -> Result<(MmapMut, Limits), InitError> {
    let (mut limits, room) = (wanted, room());
    loop {
        let smaller = halved(limits);
        if limits.bytes() as u64 <= room || smaller == limits {
            match MmapOptions::new().len(limits.bytes()).no_reserve_swap().map_anon() {
                Ok(mapping) => {
                    // Otherwise the first entry of each pool could cost a huge page, and a core file would
                    // span it all. A kernel may know neither piece of advice.
                    let _ = [Advice::NoHugePage, Advice::DontDump].map(|advice| mapping.advise(advice));
                    return Ok((mapping, limits));
                }
                Err(error) if smaller == limits => {
                    return Err(InitError::new(format_args!(
                        "cannot reserve {} MiB of address space: {error}; raise `ulimit -v`, or lower DUNLIN_BUDGET",
                        limits.bytes().div_ceil(1 << 20)
                    )));
                }
                Err(_) => {}
            }
        }
        limits = smaller;
    }
}

/// Halves the pool that takes the most room, so that a small one is not cut for a large one's sake.
fn halved(limits: Limits) -> Limits {
    let halve = |size: usize, least: usize| (size / 2).max(least.min(size));
    let choices = [
        limits.with_requests(halve(limits.requests, 16 << 10)),
        limits.with_envelopes(halve(limits.envelopes, 16 << 10)),
        limits.with_communicators(halve(limits.communicators, 4 << 10)),
        limits.with_groups(halve(limits.groups, 4 << 10)),
        limits.with_heap(halve(limits.heap, 16 << 20)),
    ];
    choices.into_iter().min_by_key(Limits::bytes).unwrap_or(limits)
}
