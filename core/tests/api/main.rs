//! The safe interface, with ranks as threads on the simulated fabric.

mod collectives;
mod communicators;
mod deadlines;
mod futures;
mod layouts;
mod loans;
mod messages;
mod pools;
mod requests;
mod serialized;
mod soundness;
mod types;
mod windows;

use std::thread;
use std::time::{Duration, Instant};

use dunlin_backends::fabric::{Endpoint, Fabric, Settings};
use dunlin_core::transport::{Peer, Wake};
use dunlin_core::{Communicator, Engine, Error, Idle, Job, Limits, LocalRuntime, Rank, Result, Runtime, Tag};

type Mpi = LocalRuntime<Endpoint>;
type Comm<'r> = Communicator<'r, Mpi>;

const LIMITS: Limits = Limits::SMALL
    .with_requests(2048)
    .with_envelopes(2048)
    .with_budget(64 << 10)
    .with_peers(8)
    .with_communicators(8)
    .with_groups(8)
    .with_heap(1 << 20);

/// Items that no setting of the fabric sends before they are received.
const LARGE: usize = 5000;
const TAG: Tag = Tag(0);

fn idle(idle: Idle<'_, Endpoint>) {
    thread_local!(static DEADLINE: Instant = Instant::now() + Duration::from_secs(60));
    assert!(DEADLINE.with(|&deadline| Instant::now() < deadline), "the job hangs");
    idle.check_peers();
    if idle.prepare_sleep() != Wake::Now {
        thread::yield_now();
    }
}

fn engine(fabric: &Fabric, rank: u32, size: u32, limits: Limits) -> Engine<'static, Endpoint> {
    let memory = Box::leak(Box::new_uninit_slice(limits.bytes()));
    Engine::new(memory, limits, Job::new(Rank(rank), size), fabric.endpoint(Peer(rank))).unwrap()
}

/// The requests, communicators, groups and heap that are in use.
fn usage(mpi: &Mpi) -> [usize; 4] {
    let usage = mpi.usage();
    [usage.requests, usage.communicators, usage.groups, usage.heap]
}

/// Runs `program` on each rank, once on a calm fabric and twice on rough ones, and then leaves the job.
fn job_with(size: u32, limits: Limits, program: &(dyn Fn(&Mpi) -> Result<()> + Sync)) {
    for settings in [Settings::calm(), Settings::random(1), Settings::random(6)] {
        let fabric = &Fabric::new(size as usize, settings);
        thread::scope(|threads| {
            for rank in 0..size {
                threads.spawn(move || {
                    let mpi = Mpi::new(engine(fabric, rank, size, limits), idle);
                    program(&mpi).unwrap();
                    mpi.leave().unwrap();
                });
            }
        });
    }
}

/// Like [`job_with`], and requires that the program gives back all that it takes.
fn job(size: u32, program: impl Fn(&Comm) -> Result<()> + Sync) {
    job_with(size, LIMITS, &|mpi| {
        let before = usage(mpi);
        program(&mpi.world())?;
        assert_eq!(usage(mpi), before);
        Ok(())
    });
}

/// The next rank and the previous one.
fn ring(comm: &Comm) -> (Rank, Rank) {
    let (me, size) = (comm.rank().0, comm.size());
    (Rank((me + 1) % size), Rank((me + size - 1) % size))
}

#[track_caller]
fn refused<T>(result: Result<T, impl Into<Error>>, words: &str) {
    let text = result.err().expect("an error").into().to_string();
    assert!(text.contains(words), "{text:?} does not say {words:?}");
}
