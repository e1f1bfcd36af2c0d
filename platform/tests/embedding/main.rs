//! Ranks with settings, a transport, a start or an event loop of the caller's own.

mod caching;
mod counters;
mod deadlines;
mod events;
mod leaks;
mod starting;

use std::thread;
use std::time::Duration;

use dunlin::reduce::Sum;
use dunlin::{Error, Job, Mpi, Rank, Resource, Settings, Tag, Wait};
use dunlin_backends::fabric::{self, Fabric};

#[test]
fn threads_make_a_job_over_their_own_transport() {
    let mut settings = Settings::default();
    settings.wait = Wait::Sleep;
    let fabric = Fabric::new(3, fabric::Settings::calm());
    thread::scope(|threads| {
        for (rank, endpoint) in (0..).zip(fabric.endpoints()) {
            let settings = &settings;
            threads.spawn(move || {
                let mpi = Mpi::with_transport(settings, Job::new(Rank(rank), 3), endpoint).unwrap();
                let world = mpi.world();
                world.barrier().run().unwrap();
                if rank == 0 {
                    // The others go to sleep meanwhile, on a transport that cannot wake them.
                    thread::sleep(Duration::from_millis(50));
                    for other in world.ranks().skip(1) {
                        world.send(&(other.0 * 10), other, Tag(0)).run().unwrap();
                    }
                } else {
                    let mut value = 0u32;
                    let status = world.receive(&mut value, Rank::ANY, Tag(0)).run().unwrap();
                    assert_eq!((value, status.source), (rank * 10, Rank(0)));
                }
                assert_eq!(world.all_reduce_value(rank + 1, Sum), Ok(6));
            });
        }
    });
}

#[test]
fn a_pool_has_the_size_that_the_settings_give_it() {
    let mut settings = Settings::default();
    settings.limits.communicators = 3;
    let mpi = dunlin::init_with(&settings).unwrap();
    let world = mpi.world();
    let third = world.duplicate().unwrap();
    let error = world.duplicate().unwrap_err();
    assert_eq!(error, Error::PoolFull { pool: Resource::Communicators, size: 3 });
    assert!(error.to_string().contains("pool of communicators is too small at 3"), "{error}");
    drop(third);
    world.duplicate().unwrap();
}
