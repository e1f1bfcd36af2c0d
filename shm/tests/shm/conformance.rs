//! The conformance suite, over both layers and over geometries that are full most of the time.

use dunlin_backends::conformance_tests;
use dunlin_shm::{Endpoint, Geometry, Options, Polled, Segment, Shm, StaticMemory};

fn bare(ranks: usize, shape: fn(u32) -> Geometry) -> Vec<Endpoint<'static, Polled<32>>> {
    let memory = Box::leak(Box::new(StaticMemory::<{ 256 << 10 }>::new()));
    let ranks = ranks as u32;
    (0..ranks).map(|rank| Endpoint::attach(memory.share(), shape(ranks), rank).unwrap()).collect()
}

pub fn attach_all(ranks: usize, choose: fn(u32, &mut Options)) -> Vec<Shm> {
    let segment = Segment::create(ranks as u32).unwrap();
    let attach = |rank| {
        let mut options = Options::default();
        choose(rank, &mut options);
        Shm::attach(segment.clone(), rank, options).unwrap()
    };
    (0..segment.ranks()).map(attach).collect()
}

mod firmware {
    use super::*;
    conformance_tests!(|ranks| bare(ranks, |ranks| Geometry::new(ranks, 256)));
}

mod smallest {
    use super::*;
    conformance_tests!(|ranks| bare(ranks, |ranks| Geometry::new(ranks, 96).with_inbox(4, 256).with_bulk(0)));
}

mod few_tiny_rings {
    use super::*;
    conformance_tests!(|ranks| bare(ranks, |ranks| {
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
