//! The conformance suite, over both layers and over geometries that are full most of the time.

use dunlin_backends::conformance_tests;
use dunlin_shm::{Endpoint, Geometry, Polled, StaticMemory};

use crate::rig::attach_all;

fn bare<const RINGS: bool>(
    ranks: usize,
    shape: fn(u32) -> Geometry,
) -> Vec<Endpoint<'static, Polled<32, RINGS>>> {
    let memory = Box::leak(Box::new(StaticMemory::<{ 256 << 10 }>::new()));
    let ranks = ranks as u32;
    (0..ranks).map(|rank| Endpoint::attach(memory.share(), shape(ranks), rank).unwrap()).collect()
}

mod firmware {
    use super::*;
    conformance_tests!(|ranks| bare::<false>(ranks, |ranks| Geometry::new(ranks, 256)));
}

mod smallest {
    use super::*;
    conformance_tests!(|ranks| bare::<false>(ranks, |ranks| Geometry::new(ranks, 96)
        .with_inbox(4, 256)
        .with_bulk(0)));
}

mod few_tiny_rings {
    use super::*;
    conformance_tests!(|ranks| bare::<true>(ranks, |ranks| {
        Geometry::new(ranks, 127).with_inbox(4, 256).with_rings(2, 4, 256).with_bulk(1)
    }));
}

mod linux {
    use super::*;
    conformance_tests!(|ranks| attach_all(ranks, |_, _| {}));
}

mod linux_with_ranks_that_differ {
    use super::*;
    conformance_tests!(|ranks| attach_all(ranks, |rank, options| {
        options.crowded = rank % 2 == 0;
        options.cross_process_copy = rank % 3 != 1;
    }));
}
