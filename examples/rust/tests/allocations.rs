//! Communication allocates nothing, from the first message on.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicU64, Ordering};
use std::{env, hint};

use dunlin::reduce::Sum;
use dunlin::{Communicator, Owned, Rank, StridedMut, Tag, Varying};
use dunlin_tests::{installed, run};

const RANKS: usize = 2;
const ROUNDS: u32 = 10_000;
/// Messages are batched so that a busy machine has few round trips to slow down.
const BATCH: usize = 48;

struct Counting(AtomicU64);

// SAFETY: it passes every call on to the system's allocator. The other methods are built on `alloc`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the contracts are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the contracts are the same.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATIONS: Counting = Counting(AtomicU64::new(0));

pub fn allocations() -> u64 {
    ALLOCATIONS.0.load(Ordering::Relaxed)
}

/// Each round has 51 sends, 51 receives and two collectives on each rank.
fn communicate(world: &Communicator, large: &mut [u32]) -> dunlin::Result<()> {
    let (other, tag) = (Rank(1 - world.rank().0), Tag(0));
    let mut persistent = world.all_reduce_in_place(Owned(0), |a: u32, b: u32| a + b).prepare()?;
    for round in 0..ROUNDS {
        let (owned, mut matrix) = (world.receive(Owned(0), other, tag).start()?, [round, 0, round, 0]);
        world.scope(|scope| {
            let (left, right) = StridedMut::new(&mut matrix, 2).split_at_column(1);
            world.receive(right, other, tag).start_in(scope)?;
            world.send(Owned(round), other, tag).start()?;
            world.send(left, other, tag).start_in(scope)?;
            world.send(&round, other, tag).run()
        })?;
        let mut batch = [0; BATCH];
        world.scope(|scope| {
            for slot in &mut batch {
                world.receive(slot, other, Tag(1)).start_in(scope)?;
                world.send(&round, other, Tag(1)).run()?;
            }
            Ok(())
        })?;
        assert_eq!(batch, [round; BATCH]);
        let (last, _) = world.receive_value::<u32>(other, tag)?;
        assert_eq!((owned.wait()?.0, matrix, last), (Owned(round), [round; 4], round));

        persistent.buffers()?[0] = round;
        persistent.start()?;
        match round % 4 {
            0 => world.barrier().run()?,
            1 => world.broadcast(&mut matrix, Rank(1)).run()?,
            2 => world.all_to_all_in_place(&mut matrix).run()?,
            _ => world.all_gather_in_place(Varying::counts(&mut matrix, &[1, 3])).run()?,
        }
        persistent.wait()?;
        assert_eq!(persistent.buffers()?, [2 * round]);

        if round % 2500 == 0 {
            let (half, copy) = (large.len() / 2, world.duplicate()?);
            let (sent, received) = large.split_at_mut(half);
            copy.send_receive(sent, (other, tag), received, (other, tag)).run()?;
            copy.all_reduce_in_place(&mut *large, Sum).run()?;
        }
    }
    Ok(())
}

#[test]
fn a_million_operations_on_each_rank_allocate_nothing() {
    if env::var_os("PMI_RANK").is_none() {
        let name = "allocations::a_million_operations_on_each_rank_allocate_nothing";
        let mut mpirun = installed("mpirun");
        mpirun.args(["-n", &RANKS.to_string()]).arg(env::current_exe().unwrap());
        let output = run(mpirun.args(["--exact", name, "--test-threads=1"])).succeeds();
        return assert_eq!(output.matches("1 passed").count(), RANKS);
    }
    let mpi = dunlin::init().unwrap();
    let before = allocations();
    let mut large = hint::black_box(vec![1; 1 << 20]);
    communicate(&mpi.world(), &mut large).unwrap();
    assert_eq!(allocations() - before, 1, "only the vector is allocated");
}
